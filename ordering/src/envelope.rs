//! The envelope of a matrix: the entries from the first of each row to the diagonal. It holds the factor of the rows
//! as they are numbered: Jennings, Comput. J. 9 (1966). O(n) time.

use cholla_support::memory::{self, OutOfMemory};

use crate::Graph;
use crate::cost::Cost;

/// The cost of a factor that fills the envelope, or `None` if that has more than `most` times as many entries as the
/// lower triangle of the graph. The lists must be sorted.
pub(crate) fn envelope_cost(
    graph: &Graph,
    weights: &[u32],
    most: f64,
) -> Result<Option<Cost>, OutOfMemory> {
    let vertices = graph.vertices();
    let first =
        |row: usize| graph.neighbours(row).first().map_or(row, |&first| row.min(first as usize));
    let (mut entries, limit) = (0, (most * (graph.edges() + vertices) as f64) as usize);
    for row in 0..vertices {
        entries += row + 1 - first(row);
        if entries > limit {
            return Ok(None);
        }
    }
    let mut entering: Vec<u32> = memory::zeroed(vertices)?;
    (0..vertices).for_each(|row| entering[first(row)] += weights[row]);
    let (mut cost, mut below) = (Cost::default(), 0);
    for (entering, &own) in entering.into_iter().zip(weights) {
        below = below + entering - own;
        cost += Cost::of_block(own, below);
    }
    Ok(Some(cost))
}

//! Orders for a matrix that is well numbered already, such as a band.
//!
//! Its *envelope* has the entries from the first of each row to the diagonal. It holds the factor of the rows
//! as they are numbered: Jennings, Comput. J. 9 (1966). O(n) time.

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use crate::Graph;
use crate::cost::Cost;
use crate::dissection::{Weighted, cut_in_numbering, greedy_seconds};
use crate::elimination::Candidate;
use crate::reduction::Compressed;
use crate::stages::StagedOrder;

/// The rows keep their own order only if its factor has at most this many times the entries of the matrix. A band
/// that closes into a ring has twice as many in any order.
const MOST_FILL: f64 = 2.5;

/// A factor of fewer entries takes under a millisecond, and gains little from a second thread.
const LEAST_TWISTED: u64 = 200_000;

/// It may cost this many times as much as the rows' own order.
const MOST_TWISTED_COST: f64 = 1.1;

/// The cost of the rows' own order, if no search could repay its time in `reuse` factorizations. No order has fewer
/// entries than the matrix itself, which bounds what one could save.
pub(crate) fn cost_if_well_numbered(
    whole: &Compressed,
    reuse: usize,
) -> Result<Option<Cost>, OutOfMemory> {
    let Compressed { graph, weights, last, .. } = whole;
    if !last.is_empty() || graph.vertices() == 0 {
        return Ok(None);
    }
    // The least cost is that of columns of equal length, without any fill. It is estimated from the mean weight.
    let part = Weighted::new(graph, weights);
    let columns = f64::from(part.total);
    let of_a_vertex = columns / graph.vertices() as f64;
    let entries =
        of_a_vertex * of_a_vertex * graph.edges() as f64 + columns * (of_a_vertex + 1.0) / 2.0;
    let least = Cost { entries: entries as u64, operations: entries * entries / columns };
    let is_near = |own: &Cost| {
        reuse.max(1) as f64 * (own.seconds() - least.seconds()) < greedy_seconds(part.size())
    };
    Ok(envelope_cost(graph, weights)?.filter(is_near))
}

/// A twisted factorization, which eliminates from both ends towards the middle and so has work for two threads.
/// `None` if the matrix is small, or if that costs noticeably more than its `own` order.
pub(crate) fn from_both_ends(
    whole: &Compressed,
    own: Cost,
    worker: &Worker,
) -> Result<Option<Candidate>, OutOfMemory> {
    if own.entries < LEAST_TWISTED {
        return Ok(None);
    }
    let cut = cut_in_numbering(Weighted::new(&whole.graph, &whole.weights))?;
    let (vertices, point) = (cut.labels.len(), cut.labels.partition_point(|&label| label == 0));
    let mut sides = memory::with_capacity(vertices)?;
    sides.extend(0..point as u32);
    sides.extend(
        (point as u32..vertices as u32).rev().filter(|&vertex| cut.labels[vertex as usize] == 1),
    );
    let mut order = StagedOrder { vertices: memory::with_capacity(vertices)?, stages: Vec::new() };
    order.push_stage([&sides[..point], &sides[point..]])?;
    order.push_stage([&cut.separator[..]])?;
    let twisted = whole.evaluate(order, false, worker)?;
    Ok((twisted.cost.seconds() < MOST_TWISTED_COST * own.seconds()).then_some(twisted))
}

/// The cost of a factor that fills the envelope, or `None` if that is too much fill.
/// The lists must be sorted.
fn envelope_cost(graph: &Graph, weights: &[u32]) -> Result<Option<Cost>, OutOfMemory> {
    let vertices = graph.vertices();
    let first =
        |row: usize| graph.neighbours(row).first().map_or(row, |&first| row.min(first as usize));
    let (mut entries, limit) = (0, (MOST_FILL * (graph.edges() + vertices) as f64) as usize);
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

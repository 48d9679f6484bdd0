//! Graph compression: merges indistinguishable vertices, such as the unknowns of one node of a mesh,
//! into supervariables. Ashcraft, SIAM J. Sci. Comput. 16 (1995). Two vertices are indistinguishable if
//! they are adjacent and have the same other neighbours. O(edges) time.

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use crate::{Graph, NONE, pieces};

/// The graph is compressed if that removes more than one vertex in this many. Otherwise the copy costs
/// more than it saves, and minimum degree finds the supervariables anyway.
const WORTHWHILE: usize = 16;

/// The compressed graph, with one vertex for each supervariable.
pub(crate) struct Supervariables {
    pub(crate) graph: Graph,
    /// The rows of each supervariable, in increasing order.
    pub(crate) members: Jagged<u32>,
    /// The supervariable of each row.
    pub(crate) classes: Vec<u32>,
}

impl Supervariables {
    /// `None` if the graph would hardly shrink. Each vertex of `apart` stays by itself.
    pub(crate) fn find(
        graph: &Graph,
        apart: &[u32],
        worker: &Worker,
    ) -> Result<Option<Self>, OutOfMemory> {
        let mut classes = earlier_indistinguishable(graph, apart, worker)?;
        let vertices = graph.vertices();
        let count = classes.iter().filter(|&&found| found == NONE).count();
        if (vertices - count) * WORTHWHILE <= vertices {
            return Ok(None);
        }
        let mut leaders = memory::with_capacity(count)?;
        let mut local_ids = memory::filled(vertices, NONE)?;
        for vertex in 0..vertices {
            if classes[vertex] == NONE {
                local_ids[vertex] = leaders.len() as u32;
                classes[vertex] = leaders.len() as u32;
                leaders.push(vertex as u32);
            } else {
                classes[vertex] = classes[classes[vertex] as usize];
            }
        }
        let members = Jagged::grouped(count, classes.iter().map(|&class| class as usize).zip(0..))?;
        let graph = graph.induced(&leaders, &local_ids)?;
        Ok(Some(Self { graph, members, classes }))
    }
}

/// For each vertex, some indistinguishable vertex with a lower number, or `NONE`.
fn earlier_indistinguishable(
    graph: &Graph,
    apart: &[u32],
    worker: &Worker,
) -> Result<Vec<u32>, OutOfMemory> {
    let ranges = graph.ranges(worker);
    let mut hashes: Vec<u32> = memory::zeroed(graph.vertices())?;
    pieces::map_parts(
        &ranges,
        &mut hashes,
        |vertex| vertex,
        worker,
        |vertices, hashes| {
            for (vertex, hash) in vertices.zip(hashes) {
                // Plain sums would collide all along a row of a stencil.
                let add = |sum: u32, &other: &u32| sum.wrapping_add(other.wrapping_mul(other | 1));
                *hash = graph.neighbours(vertex).iter().fold(add(0, &(vertex as u32)), add) & !1;
            }
        },
    );
    // Every other hash is even.
    for (odd, &vertex) in (1..).step_by(2).zip(apart) {
        hashes[vertex as usize] = odd;
    }
    let mut matches: Vec<u32> = memory::zeroed(graph.vertices())?;
    pieces::map_parts(
        &ranges,
        &mut matches,
        |vertex| vertex,
        worker,
        |vertices, matches| {
            for (vertex, found) in vertices.zip(matches) {
                let is_match = |&other: &u32| {
                    hashes[other as usize] == hashes[vertex]
                        && are_indistinguishable(graph, other, vertex as u32)
                };
                // The unknowns of a node usually follow one another, which spares the search.
                let earlier = graph.neighbours(vertex).iter().copied();
                let earlier = earlier.take_while(|&other| (other as usize) < vertex);
                let previous = (vertex as u32).checked_sub(1);
                *found = previous.into_iter().chain(earlier).find(is_match).unwrap_or(NONE);
            }
        },
    );
    Ok(matches)
}

/// Whether the sorted lists differ only in that each holds the other's vertex.
fn are_indistinguishable(graph: &Graph, low: u32, high: u32) -> bool {
    let (of_low, of_high) = (graph.neighbours(low as usize), graph.neighbours(high as usize));
    let (Ok(early), Ok(late)) = (of_high.binary_search(&low), of_low.binary_search(&high)) else {
        return false;
    };
    of_low.len() == of_high.len()
        && early <= late
        && of_low[..early] == of_high[..early]
        && of_low[early..late] == of_high[early + 1..=late]
        && of_low[late + 1..] == of_high[late + 1..]
}

//! Merges indistinguishable vertices, such as the unknowns of one node of a mesh: Ashcraft, SIAM J.
//! Sci. Comput. 16 (1995). Two vertices are twins if they are adjacent and have the same other
//! neighbours. O(edges) time.

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use crate::{Graph, NONE, pieces};

/// A new graph is built if at least one vertex in this many would go. Fewer twins save less than
/// the copy costs, and minimum degree finds them anyway.
const WORTHWHILE: usize = 16;

/// A graph with one vertex for each class of twins.
pub(crate) struct Twins {
    pub(crate) graph: Graph,
    /// The rows of each class, in increasing order.
    pub(crate) members: Jagged<u32>,
    /// The class of each row.
    pub(crate) classes: Vec<u32>,
}

impl Twins {
    /// `None` if there are too few twins to matter. Each vertex of `apart` stays by itself.
    pub(crate) fn find(
        graph: &Graph,
        apart: &[u32],
        worker: &Worker,
    ) -> Result<Option<Self>, OutOfMemory> {
        let mut classes = earlier_twins(graph, apart, worker)?;
        let vertices = graph.vertices();
        let count = classes.iter().filter(|&&twin| twin == NONE).count();
        if (vertices - count) * WORTHWHILE <= vertices {
            return Ok(None);
        }
        let mut leaders = memory::with_capacity(count)?;
        let mut renamed = memory::filled(vertices, NONE)?;
        let mut starts: Vec<usize> = memory::zeroed(count + 1)?;
        for vertex in 0..vertices {
            if classes[vertex] == NONE {
                renamed[vertex] = leaders.len() as u32;
                classes[vertex] = leaders.len() as u32;
                leaders.push(vertex as u32);
            } else {
                classes[vertex] = classes[classes[vertex] as usize];
            }
            starts[classes[vertex] as usize] += 1;
        }
        for class in 0..count {
            starts[class + 1] += starts[class];
        }
        let mut members = memory::zeroed(vertices)?;
        for (vertex, &class) in classes.iter().enumerate().rev() {
            starts[class as usize] -= 1;
            members[starts[class as usize]] = vertex as u32;
        }
        let graph = graph.induced(&leaders, &renamed)?;
        Ok(Some(Self { graph, members: Jagged::from_parts(starts, members), classes }))
    }
}

/// For each vertex, some twin with a lower number, or `NONE`.
fn earlier_twins(graph: &Graph, apart: &[u32], worker: &Worker) -> Result<Vec<u32>, OutOfMemory> {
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
    let mut twins: Vec<u32> = memory::zeroed(graph.vertices())?;
    pieces::map_parts(
        &ranges,
        &mut twins,
        |vertex| vertex,
        worker,
        |vertices, twins| {
            for (vertex, twin) in vertices.zip(twins) {
                let is_twin = |&other: &u32| {
                    hashes[other as usize] == hashes[vertex]
                        && are_twins(graph, other, vertex as u32)
                };
                // The unknowns of a node usually follow one another, which spares the search.
                let earlier = graph.neighbours(vertex).iter().copied();
                let earlier = earlier.take_while(|&other| (other as usize) < vertex);
                let previous = (vertex as u32).checked_sub(1);
                *twin = previous.into_iter().chain(earlier).find(is_twin).unwrap_or(NONE);
            }
        },
    );
    Ok(twins)
}

/// Whether the sorted lists differ only in that each holds the other's vertex.
fn are_twins(graph: &Graph, low: u32, high: u32) -> bool {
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

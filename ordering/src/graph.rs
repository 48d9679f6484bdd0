//! The graph of a symmetric matrix: a vertex for each row, an edge for each off-diagonal pair.

mod build;

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use crate::{Form, NONE, Pattern, pieces};

/// An ordering spends about as much on a vertex as on this many ends of edges.
const UNITS_PER_VERTEX: usize = 4;

/// An undirected graph. Each edge is listed once at each of its two distinct ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    /// Runs from 0 to `neighbours.len()`. They have 32 bits, unlike a `Jagged`'s starts, because
    /// ordering is limited by memory bandwidth.
    pub(crate) starts: Vec<u32>,
    /// Sorted within each list in every graph that leaves this crate.
    pub(crate) neighbours: Vec<u32>,
}

impl Graph {
    /// The graph of A + Aᵀ.
    pub fn new(pattern: Pattern, worker: &Worker) -> Result<Self, OutOfMemory> {
        build::build(pattern, worker)
    }

    /// The pattern of a matrix with this graph and no diagonal.
    pub fn pattern(&self) -> Pattern<'_> {
        Pattern { starts: &self.starts, indices: &self.neighbours, form: Form::Symmetric }
    }

    /// The number of vertices.
    #[inline]
    pub fn vertices(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of edges, each counted once.
    #[inline]
    pub fn edges(&self) -> usize {
        self.neighbours.len() / 2
    }

    /// The work of one pass over it, in ends of edges.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.neighbours.len() + UNITS_PER_VERTEX * self.vertices()
    }

    /// The neighbours of a vertex, in increasing order.
    #[inline]
    pub fn neighbours(&self, vertex: usize) -> &[u32] {
        &self.neighbours[self.range(vertex)]
    }

    /// The number of neighbours of a vertex.
    #[inline]
    pub fn degree(&self, vertex: usize) -> usize {
        (self.starts[vertex + 1] - self.starts[vertex]) as usize
    }

    #[inline]
    pub(crate) fn range(&self, vertex: usize) -> Range<usize> {
        self.starts[vertex] as usize..self.starts[vertex + 1] as usize
    }

    /// Prefetches for a loop that is at `order[index]` and reads `table` at each neighbour. Each vertex
    /// costs that loop three dependent cache misses, so those of later vertices are started here, one
    /// stage apart.
    #[inline(always)]
    pub(crate) fn prefetch(&self, order: &[u32], index: usize, table: &[u32]) {
        const STAGE: usize = 6;
        let Some(&farthest) = order.get(index + 3 * STAGE) else { return };
        let start = |stages: usize| self.starts[order[index + stages * STAGE] as usize] as usize;
        memory::prefetch(&self.starts, farthest as usize);
        memory::prefetch(&self.neighbours, start(2));
        if let Some(first) = self.neighbours[start(1)..].first_chunk::<3>() {
            first.iter().for_each(|&neighbour| memory::prefetch(table, neighbour as usize));
        }
    }

    /// The vertices, cut into ranges for a team.
    pub(crate) fn ranges(&self, worker: &Worker) -> Vec<Range<usize>> {
        self.pattern().ranges(worker)
    }

    /// The subgraph on `kept`, in which `kept[i]` becomes `i`. `local_ids` is the inverse of `kept`,
    /// and `NONE` for every other vertex.
    pub(crate) fn induced(
        &self,
        kept: &[u32],
        local_ids: &[u32],
        worker: &Worker,
    ) -> Result<Self, OutOfMemory> {
        self.pattern().induced(kept, local_ids, worker)
    }
}

impl Pattern<'_> {
    /// The lists of `kept`, with each index replaced by its entry in `local_ids`, or dropped if that is `NONE`.
    pub(crate) fn induced(
        self,
        kept: &[u32],
        local_ids: &[u32],
        worker: &Worker,
    ) -> Result<Graph, OutOfMemory> {
        let for_a_vertex = 1 + self.indices.len() / self.vertices().max(1);
        let ranges = pieces::even_ranges(kept.len(), |index| index * for_a_vertex, worker);
        let room =
            |range: Range<usize>| kept[range].iter().map(|&v| self.list(v as usize).len()).sum();
        Graph::from_lists(ranges, room, worker, |index, list| {
            let mut length = 0;
            for &neighbour in self.list(kept[index] as usize) {
                let id = local_ids[neighbour as usize];
                list[length] = id;
                length += usize::from(id != NONE);
            }
            length
        })
    }
}

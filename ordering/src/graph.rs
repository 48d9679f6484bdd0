//! The graph of a symmetric matrix: a vertex for each row, an edge for each off-diagonal pair.

mod build;

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use crate::{Error, NONE, pieces};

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
    /// The graph of a square pattern in compressed columns or rows, counted from 0. The pattern may
    /// hold either triangle or both, in any order and with duplicates.
    ///
    /// The limits are 2³¹ − 1 rows and 1.5·10⁹ entries.
    pub fn from_compressed(
        vertices: usize,
        starts: &[u32],
        indices: &[u32],
        worker: &Worker,
    ) -> Result<Self, Error> {
        build::from_compressed(vertices, starts, indices, worker)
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
        pieces::even_ranges(self.vertices(), |v| self.starts[v] as usize + v, worker)
    }

    /// The subgraph on `kept`, in which `kept[i]` becomes `i`. `local_ids` is the inverse of `kept`,
    /// and `NONE` for every other vertex.
    pub(crate) fn induced(&self, kept: &[u32], local_ids: &[u32]) -> Result<Self, OutOfMemory> {
        let most: usize = kept.iter().map(|&vertex| self.degree(vertex as usize)).sum();
        let mut starts = memory::zeroed(kept.len() + 1)?;
        let mut neighbours = memory::zeroed(most)?;
        let mut length = 0;
        for (&vertex, end) in kept.iter().zip(&mut starts[1..]) {
            for &neighbour in self.neighbours(vertex as usize) {
                let id = local_ids[neighbour as usize];
                neighbours[length] = id;
                length += usize::from(id != NONE);
            }
            *end = length as u32;
        }
        neighbours.truncate(length);
        Ok(Self { starts, neighbours })
    }
}

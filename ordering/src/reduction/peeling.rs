//! Eliminates the vertices that need no search: a simplicial vertex, whose neighbours form a clique
//! already, and a vertex of degree two, which becomes an edge. Ost, Schulz and Strash, arXiv
//! 2004.11315. Only short lists are ever searched, so the time is O(edges).

use cholla_scheduler::memory::{self, OutOfMemory};

use super::SAMPLE_STRIDE;
use crate::{Graph, NONE};

/// Vertices of higher degree are not tested: the test is quadratic in the degree.
const MOST_NEIGHBOURS: usize = 8;

/// Longer lists are not searched, so that a hub costs nothing for each of its spokes.
const LONGEST_SEARCH: usize = 64;

/// Peeling copies the graph, which pays if one vertex of the sample in this many would go at once.
const WORTHWHILE: usize = 16;

/// Whether enough of the first `free` vertices can be peeled to pay for the attempt.
pub(super) fn is_worthwhile(graph: &Graph, free: usize) -> bool {
    let stride = if free < SAMPLE_STRIDE * SAMPLE_STRIDE { 1 } else { SAMPLE_STRIDE };
    let can_go = |&vertex: &usize| {
        let neighbours = graph.neighbours(vertex);
        neighbours.len() <= 2 || is_clique(neighbours, |other| graph.neighbours(other))
    };
    (0..free).step_by(stride).filter(can_go).count() * stride * WORTHWHILE > free
}

/// Whether a few vertices with short lists are all joined to one another.
#[inline]
fn is_clique<'a>(vertices: &[u32], list: impl Fn(usize) -> &'a [u32]) -> bool {
    vertices.len() <= MOST_NEIGHBOURS
        && (1..vertices.len()).all(|index| {
            let list = list(vertices[index] as usize);
            list.len() <= LONGEST_SEARCH && vertices[..index].iter().all(|v| list.contains(v))
        })
}

struct Peeler<'a> {
    graph: Graph,
    weights: &'a [u32],
    /// How much of each vertex's place in the graph is in use. It may still list peeled vertices.
    lengths: Vec<u32>,
    /// The number of neighbours that remain, or `NONE` for a peeled vertex.
    degrees: Vec<u32>,
}

/// Peels vertices below `free`. Returns them in order, then the vertices that remain and their graph.
pub(super) fn peel(
    graph: &Graph,
    weights: &[u32],
    free: usize,
) -> Result<(Vec<u32>, Vec<u32>, Graph), OutOfMemory> {
    let vertices = graph.vertices();
    let degrees = || memory::collect((0..vertices).map(|vertex| graph.degree(vertex) as u32));
    let graph = Graph {
        starts: memory::collect(graph.starts.iter().copied())?,
        neighbours: memory::collect(graph.neighbours.iter().copied())?,
    };
    let mut peeler = Peeler { graph, weights, lengths: degrees()?, degrees: degrees()? };
    let mut peeled = memory::with_capacity(free)?;
    let mut pending = Vec::new();
    // Vertices that cost no fill go first, so that a tree is peeled from its leaves.
    for may_fill in [false, true] {
        for next in 0..free as u32 {
            memory::push(&mut pending, next)?;
            while let Some(vertex) = pending.pop() {
                if peeler.try_peel(vertex as usize, may_fill) {
                    peeled.push(vertex);
                    memory::reserve(&mut pending, MOST_NEIGHBOURS)?;
                    let is_passed = |&other: &u32| other < next;
                    pending.extend(peeler.list(vertex as usize).iter().copied().filter(is_passed));
                }
            }
        }
    }
    let (kept, graph) = peeler.remainder(vertices - peeled.len())?;
    Ok((peeled, kept, graph))
}

impl Peeler<'_> {
    #[inline]
    fn list(&self, vertex: usize) -> &[u32] {
        &self.graph.neighbours[self.graph.starts[vertex] as usize..]
            [..self.lengths[vertex] as usize]
    }

    /// Drops peeled vertices from a list, unless many others remain. Says whether it did.
    #[inline]
    fn tidy(&mut self, vertex: usize, most: usize) -> bool {
        if self.degrees[vertex] as usize > most {
            return false;
        }
        if self.lengths[vertex] != self.degrees[vertex] {
            let list = &mut self.graph.neighbours[self.graph.starts[vertex] as usize..];
            let mut kept = 0;
            for index in 0..self.lengths[vertex] as usize {
                list[kept] = list[index];
                kept += usize::from(self.degrees[list[index] as usize] != NONE);
            }
            self.lengths[vertex] = kept as u32;
        }
        true
    }

    #[inline]
    fn try_peel(&mut self, vertex: usize, may_fill: bool) -> bool {
        if !self.tidy(vertex, MOST_NEIGHBOURS) {
            return false;
        }
        if is_clique(self.list(vertex), |other| self.list(other)) {
            let start = self.graph.starts[vertex] as usize;
            for &neighbour in &self.graph.neighbours[start..][..self.lengths[vertex] as usize] {
                self.degrees[neighbour as usize] -= 1;
            }
        } else if !(may_fill && self.try_bypass(vertex)) {
            return false;
        }
        self.degrees[vertex] = NONE;
        true
    }

    /// Joins the two neighbours of a vertex to each other instead, unless both are heavier than it.
    fn try_bypass(&mut self, vertex: usize) -> bool {
        let &[one, other] = self.list(vertex) else { return false };
        let (one, other) = (one as usize, other as usize);
        if self.weights[vertex] < self.weights[one].min(self.weights[other])
            || !(self.tidy(one, LONGEST_SEARCH) && self.tidy(other, LONGEST_SEARCH))
            || self.list(one).contains(&(other as u32))
        {
            return false;
        }
        for (end, opposite) in [(one, other), (other, one)] {
            let index = self.list(end).iter().position(|&listed| listed as usize == vertex);
            let index = index.expect("each edge is listed at both ends");
            self.graph.neighbours[self.graph.starts[end] as usize + index] = opposite as u32;
        }
        true
    }

    /// The `count` vertices that remain, and their graph, written over the working copy.
    fn remainder(self, count: usize) -> Result<(Vec<u32>, Graph), OutOfMemory> {
        let Self { graph: Graph { starts: old_starts, mut neighbours }, lengths, degrees, .. } =
            self;
        let mut kept = memory::with_capacity(count)?;
        let mut renamed = degrees;
        for (vertex, name) in (0..).zip(&mut renamed).filter(|(_, degree)| **degree != NONE) {
            *name = kept.len() as u32;
            kept.push(vertex);
        }
        let mut starts = memory::zeroed(count + 1)?;
        let mut written = 0;
        for (&vertex, end) in kept.iter().zip(&mut starts[1..]) {
            let start = old_starts[vertex as usize];
            for index in start..start + lengths[vertex as usize] {
                let name = renamed[neighbours[index as usize] as usize];
                neighbours[written] = name;
                written += usize::from(name != NONE);
            }
            *end = written as u32;
        }
        neighbours.truncate(written);
        Ok((kept, Graph { starts, neighbours }))
    }
}

//! Eliminates the vertices that need no search: a simplicial vertex, whose neighbours form a clique
//! already, and a vertex of degree two, which becomes an edge. Ost, Schulz and Strash, arXiv
//! 2004.11315. Only short lists are ever searched, so the time is O(edges).
//!
//! Blocks of consecutive vertices, which depend on the graph alone, are peeled in parallel. A
//! vertex with a neighbour in another block waits until all blocks are done.

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use super::SAMPLE_STRIDE;
use crate::pieces::{self, GRANULARITY};
use crate::stages::StagedOrder;
use crate::{Graph, NONE};

/// Vertices of higher degree are not tested: the test is quadratic in the degree.
const MOST_NEIGHBOURS: usize = 8;

/// Longer lists are not searched, so that a hub costs nothing for each of its neighbours.
const LONGEST_SEARCH: usize = 64;

/// Peeling copies the graph, which pays if one vertex of the sample in this many can be eliminated at once.
const WORTHWHILE: usize = 16;

/// More blocks would leave more vertices waiting.
const MOST_BLOCKS: usize = 16;

/// Whether enough of the first `free` vertices can be peeled to pay for the attempt.
pub(super) fn is_worthwhile(graph: &Graph, free: usize) -> bool {
    let stride = if free < SAMPLE_STRIDE * SAMPLE_STRIDE { 1 } else { SAMPLE_STRIDE };
    let can_go = |&vertex: &usize| {
        let neighbours = graph.neighbours(vertex);
        neighbours.len() <= 2 || is_clique(neighbours, |other| graph.neighbours(other as usize))
    };
    (0..free).step_by(stride).filter(can_go).count() * stride * WORTHWHILE > free
}

/// Whether a few vertices with short lists are all joined to one another.
#[inline]
fn is_clique<'a>(vertices: &[u32], list: impl Fn(u32) -> &'a [u32]) -> bool {
    vertices.len() <= MOST_NEIGHBOURS
        && (1..vertices.len()).all(|index| {
            let list = list(vertices[index]);
            let is_listed =
                |vertex| list.iter().fold(false, |found, other| found | (other == vertex));
            list.len() <= LONGEST_SEARCH && vertices[..index].iter().all(is_listed)
        })
}

#[derive(Clone, Copy)]
struct Vertex {
    /// Its list is this range of the graph's, and may still hold peeled vertices.
    start: u32,
    length: u32,
    /// The number of neighbours that remain, or `NONE` once it is peeled.
    degree: u32,
}

#[derive(Clone, Copy)]
struct Rules<'a> {
    weights: &'a [u32],
    /// No vertex from this one on is peeled.
    free: u32,
    /// Whether vertices of degree two are eliminated, even if they are not simplicial.
    may_fill: bool,
}

/// Works on consecutive vertices and their lists.
struct Peeler<'a> {
    first: u32,
    vertices: &'a mut [Vertex],
    first_end: u32,
    lists: &'a mut [u32],
    rules: Rules<'a>,
    peeled: Vec<u32>,
    waiting: Vec<u32>,
}

/// Peels vertices below `free`. Returns them in order, then the vertices that remain and their
/// graph.
pub(super) fn peel(
    graph: &Graph,
    weights: &[u32],
    free: usize,
    worker: &Worker,
) -> Result<(StagedOrder, Vec<u32>, Graph), OutOfMemory> {
    let mut vertices = memory::collect(graph.starts.windows(2).map(|ends| Vertex {
        start: ends[0],
        length: ends[1] - ends[0],
        degree: ends[1] - ends[0],
    }))?;
    let mut lists = memory::collect(graph.neighbours.iter().copied())?;
    let blocks =
        pieces::cut(free, (graph.neighbours.len() / GRANULARITY).clamp(1, MOST_BLOCKS), |v| v);
    let mut peeled = StagedOrder { vertices: memory::with_capacity(free)?, stages: Vec::new() };
    // Vertices that cost no fill go first, so that a tree is peeled from its leaves.
    for may_fill in [false, true] {
        let rules = Rules { weights, free: free as u32, may_fill };
        let (mut own_vertices, mut own_lists) = (&mut vertices[..], &mut lists[..]);
        let mut peelers = Vec::new();
        for block in &blocks {
            let ends = (graph.starts[block.end] - graph.starts[block.start]) as usize;
            let (vertices, lists);
            (vertices, own_vertices) = own_vertices.split_at_mut(block.len());
            (lists, own_lists) = own_lists.split_at_mut(ends);
            peelers.push(Peeler::new(block.start, vertices, lists, rules));
        }
        let (mut in_blocks, mut waiting) = (Vec::new(), Vec::new());
        for done in worker.map(peelers, |peeler, _| peeler.peel_block()) {
            let (own_peeled, own_waiting) = done?;
            in_blocks.push(own_peeled);
            memory::reserve(&mut waiting, own_waiting.len())?;
            waiting.extend(own_waiting);
        }
        peeled.push_stage(in_blocks.iter().map(Vec::as_slice))?;
        let mut whole = Peeler::new(0, &mut vertices, &mut lists, rules);
        whole.peel_all(&mut waiting, NONE)?;
        peeled.push_stage([&whole.peeled[..]])?;
    }
    let (kept, graph) = remainder(vertices, lists, graph.vertices() - peeled.vertices.len())?;
    Ok((peeled, kept, graph))
}

impl<'a> Peeler<'a> {
    fn new(
        first: usize,
        vertices: &'a mut [Vertex],
        lists: &'a mut [u32],
        rules: Rules<'a>,
    ) -> Self {
        let (first, first_end) = (first as u32, vertices.first().map_or(0, |vertex| vertex.start));
        Self { first, vertices, first_end, lists, rules, peeled: Vec::new(), waiting: Vec::new() }
    }

    /// Returns the vertices peeled and those left waiting.
    fn peel_block(mut self) -> Result<(Vec<u32>, Vec<u32>), OutOfMemory> {
        let mut pending = Vec::new();
        for next in self.first..self.first + self.vertices.len() as u32 {
            // The first round has left no simplicial vertex, so the second starts from degree two.
            if !self.rules.may_fill || self.vertex(next).degree == 2 {
                memory::push(&mut pending, next)?;
                self.peel_all(&mut pending, if self.rules.may_fill { NONE } else { next })?;
            }
        }
        Ok((self.peeled, self.waiting))
    }

    /// Tries the pending vertices and, after each success, its neighbours below `untried`.
    #[inline]
    fn peel_all(&mut self, pending: &mut Vec<u32>, untried: u32) -> Result<(), OutOfMemory> {
        while let Some(vertex) = pending.pop() {
            if vertex >= self.rules.free || !self.tidy(vertex, MOST_NEIGHBOURS) {
                continue;
            }
            let is_own =
                |other: &u32| (other.wrapping_sub(self.first) as usize) < self.vertices.len();
            if !self.list(vertex).iter().all(is_own) {
                memory::push(&mut self.waiting, vertex)?;
            } else if self.try_peel(vertex) {
                memory::push(&mut self.peeled, vertex)?;
                memory::reserve(pending, MOST_NEIGHBOURS)?;
                pending.extend(self.list(vertex).iter().filter(|&&other| other < untried));
            }
        }
        Ok(())
    }

    #[inline]
    fn vertex(&self, vertex: u32) -> Vertex {
        self.vertices[(vertex - self.first) as usize]
    }

    #[inline]
    fn range(&self, vertex: u32) -> std::ops::Range<usize> {
        let Vertex { start, length, .. } = self.vertex(vertex);
        (start - self.first_end) as usize..(start - self.first_end + length) as usize
    }

    #[inline]
    fn list(&self, vertex: u32) -> &[u32] {
        &self.lists[self.range(vertex)]
    }

    /// Drops peeled vertices from a list, unless more than `most` others remain. Says whether it
    /// did.
    #[inline]
    fn tidy(&mut self, vertex: u32, most: usize) -> bool {
        let Vertex { length, degree, .. } = self.vertex(vertex);
        if degree as usize > most {
            return false;
        }
        if length != degree {
            let range = self.range(vertex);
            let list = &mut self.lists[range];
            let mut kept = 0;
            for index in 0..list.len() {
                let other = self.vertices.get(list[index].wrapping_sub(self.first) as usize);
                list[kept] = list[index];
                kept += usize::from(other.is_none_or(|other| other.degree != NONE));
            }
            self.vertices[(vertex - self.first) as usize].length = kept as u32;
        }
        true
    }

    #[inline]
    fn try_peel(&mut self, vertex: u32) -> bool {
        if is_clique(self.list(vertex), |other| self.list(other)) {
            for index in self.range(vertex) {
                self.vertices[(self.lists[index] - self.first) as usize].degree -= 1;
            }
        } else if !(self.rules.may_fill && self.try_bypass(vertex)) {
            return false;
        }
        self.vertices[(vertex - self.first) as usize].degree = NONE;
        true
    }

    /// Joins the two neighbours of a vertex to each other instead, unless both are heavier than it.
    fn try_bypass(&mut self, vertex: u32) -> bool {
        let &[one, other] = self.list(vertex) else { return false };
        let weight = |vertex: u32| self.rules.weights[vertex as usize];
        if weight(vertex) < weight(one).min(weight(other))
            || !(self.tidy(one, LONGEST_SEARCH) && self.tidy(other, LONGEST_SEARCH))
            || self.list(one).contains(&other)
        {
            return false;
        }
        for (end, opposite) in [(one, other), (other, one)] {
            let range = self.range(end);
            for listed in &mut self.lists[range] {
                *listed = if *listed == vertex { opposite } else { *listed };
            }
        }
        true
    }
}

/// The `count` vertices that remain, and their graph, written over the working copy.
fn remainder(
    mut vertices: Vec<Vertex>,
    mut neighbours: Vec<u32>,
    count: usize,
) -> Result<(Vec<u32>, Graph), OutOfMemory> {
    // Each remaining vertex's degree is overwritten by its new number.
    let mut kept = memory::with_capacity(count)?;
    for (id, vertex) in (0..).zip(&mut vertices).filter(|(_, vertex)| vertex.degree != NONE) {
        vertex.degree = kept.len() as u32;
        kept.push(id);
    }
    let mut starts = memory::zeroed(count + 1)?;
    let mut written = 0;
    for (&vertex, end) in kept.iter().zip(&mut starts[1..]) {
        let Vertex { start, length, .. } = vertices[vertex as usize];
        for index in start..start + length {
            let number = vertices[neighbours[index as usize] as usize].degree;
            neighbours[written] = number;
            written += usize::from(number != NONE);
        }
        *end = written as u32;
    }
    neighbours.truncate(written);
    Ok((kept, Graph { starts, neighbours }))
}

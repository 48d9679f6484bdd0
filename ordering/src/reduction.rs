//! Shrinks a graph to the part that needs a search for its order.

mod nodes;
mod peeling;
mod supervariables;

use std::borrow::Cow;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use crate::dissection::breadth_first_order;
use crate::stages::StagedOrder;
use crate::{Graph, NONE, Permutation};

pub(crate) use supervariables::Compressed;

/// A vertex is dense if it has more than this many times √n neighbours, as in AMD, and these are three
/// quarters of all vertices. It then costs little to order it last, and the search does not see it. A
/// sparser one may belong anywhere in the order, and is left to the search as a hub.
const DENSE_FACTOR: f64 = 10.0;

/// One vertex in this many is looked at to decide whether a reduction is worth its time. It is a prime,
/// so that it is unlikely to divide the side of a grid.
const SAMPLE_STRIDE: usize = 61;

/// The lists of about so many vertices fit a second-level cache, however they are numbered.
const CACHED_VERTICES: usize = 8_000;

/// What remains of a graph once the vertices with an obvious position in the order have been taken out.
pub(crate) struct Core<'a> {
    pub(crate) graph: Cow<'a, Graph>,
    pub(crate) weights: Cow<'a, [u32]>,
    /// The vertices from this one on are kept last: a halo, which is seen but not ordered.
    pub(crate) free: usize,
    /// For each vertex of the core, its number in the whole graph. `None` if the numbers are the same.
    global_ids: Option<Vec<u32>>,
    /// The peeled vertices, which precede the core.
    first: StagedOrder,
    /// The dense vertices, which follow the core.
    dense: Vec<u32>,
}

impl<'a> Core<'a> {
    /// Sets aside the dense vertices and those that are kept last.
    pub(crate) fn new(whole: &'a Compressed, worker: &Worker) -> Result<Self, OutOfMemory> {
        let Compressed { graph, weights, last: kept_last, .. } = whole;
        let vertices = graph.vertices();
        let mut core = Self {
            graph: Cow::Borrowed(graph),
            weights: Cow::Borrowed(weights),
            free: vertices,
            global_ids: None,
            first: StagedOrder::default(),
            dense: Vec::new(),
        };
        let most_neighbours =
            ((DENSE_FACTOR * (vertices as f64).sqrt()) as usize).max(vertices - vertices / 4);
        let is_dense = |vertex: usize| graph.degree(vertex) > most_neighbours;
        if kept_last.is_empty() && !(0..vertices).any(is_dense) {
            return Ok(core);
        }
        let mut local_ids: Vec<u32> = memory::zeroed(vertices)?;
        kept_last.iter().for_each(|&vertex| local_ids[vertex as usize] = NONE);
        let mut kept = memory::with_capacity(vertices)?;
        for vertex in (0..vertices).filter(|&vertex| local_ids[vertex] != NONE) {
            memory::push(
                if is_dense(vertex) { &mut core.dense } else { &mut kept },
                vertex as u32,
            )?;
        }
        core.dense.sort_unstable_by_key(|&vertex| (graph.degree(vertex as usize), vertex));
        core.free = kept.len();
        kept.extend(kept_last.iter().filter(|&&vertex| !is_dense(vertex as usize)));
        local_ids.fill(NONE);
        (0..).zip(&kept).for_each(|(id, &vertex)| local_ids[vertex as usize] = id);
        core.shrink_to(graph.induced(&kept, &local_ids, worker)?, kept)?;
        Ok(core)
    }

    /// Eliminates simplicial vertices and those of degree two, if there are enough to matter.
    pub(crate) fn peel(mut self, worker: &Worker) -> Result<Self, OutOfMemory> {
        if peeling::is_worthwhile(&self.graph, self.free) {
            let (mut peeled, kept, graph) =
                peeling::peel(&self.graph, &self.weights, self.free, worker)?;
            self.rename(&mut peeled.vertices);
            self.free -= peeled.vertices.len();
            self.first = peeled;
            self.shrink_to(graph, kept)?;
        }
        Ok(self)
    }

    /// Whether it is the whole graph, but perhaps for its dense vertices.
    pub(crate) fn is_whole(&self) -> bool {
        self.first.vertices.is_empty() && self.free == self.graph.vertices()
    }

    /// The same core with its isolated vertices ordered first, as those of fixed unknowns are. It is `None` unless it is
    /// whole, has such vertices, and the rest has nothing to peel.
    pub(crate) fn without_isolated(&self, worker: &Worker) -> Result<Option<Self>, OutOfMemory> {
        let is_isolated = |vertex: usize| self.graph.degree(vertex) == 0;
        if !self.is_whole() || !(0..self.free).any(is_isolated) {
            return Ok(None);
        }
        let (mut isolated, mut kept) = (Vec::new(), memory::with_capacity(self.free)?);
        let mut local_ids = memory::filled(self.free, NONE)?;
        for vertex in 0..self.free {
            if is_isolated(vertex) {
                memory::push(&mut isolated, vertex as u32)?;
            } else {
                local_ids[vertex] = kept.len() as u32;
                kept.push(vertex as u32);
            }
        }
        let graph = self.graph.induced(&kept, &local_ids, worker)?;
        if peeling::is_worthwhile(&graph, kept.len()) {
            return Ok(None);
        }
        let weights = memory::collect(kept.iter().map(|&vertex| self.weights[vertex as usize]))?;
        self.rename(&mut isolated);
        self.rename(&mut kept);
        Ok(Some(Self {
            graph: Cow::Owned(graph),
            weights: weights.into(),
            free: kept.len(),
            global_ids: Some(kept),
            first: StagedOrder::serial(isolated),
            dense: memory::collect(self.dense.iter().copied())?,
        }))
    }

    /// Renumbers a large graph breadth first if a third of its edges reach far in memory.
    pub(crate) fn localize(mut self, worker: &Worker) -> Result<Self, OutOfMemory> {
        let (mut far, mut sampled) = (0, 0);
        let distance = (self.free / 8).max(CACHED_VERTICES);
        for vertex in (0..self.free).step_by(SAMPLE_STRIDE) {
            let neighbours = self.graph.neighbours(vertex);
            far += neighbours.iter().filter(|&&v| vertex.abs_diff(v as usize) > distance).count();
            sampled += neighbours.len();
        }
        if 3 * far > sampled {
            let mut kept = breadth_first_order(&self.graph)?;
            kept.retain(|&vertex| (vertex as usize) < self.free);
            kept.extend(self.free as u32..self.graph.vertices() as u32);
            let permutation = Permutation::from_order(kept)?;
            let graph = self.graph.induced(permutation.order(), permutation.position(), worker)?;
            self.shrink_to(graph, permutation.into_parts().0)?;
        }
        Ok(self)
    }

    /// The order of the whole graph but for the vertices kept last, given that of the core's free vertices.
    pub(crate) fn complete(&self, mut order: StagedOrder) -> Result<StagedOrder, OutOfMemory> {
        self.rename(&mut order.vertices);
        if !self.first.vertices.is_empty() {
            let length = self.first.vertices.len() + order.vertices.len() + self.dense.len();
            let mut whole =
                StagedOrder { vertices: memory::with_capacity(length)?, stages: Vec::new() };
            whole.append(&self.first)?;
            whole.append(&order)?;
            order = whole;
        }
        order.push_stage([&self.dense[..]]).map(|()| order)
    }

    fn shrink_to(&mut self, graph: Graph, mut kept: Vec<u32>) -> Result<(), OutOfMemory> {
        self.graph = Cow::Owned(graph);
        self.weights = memory::collect(kept.iter().map(|&v| self.weights[v as usize]))?.into();
        self.rename(&mut kept);
        self.global_ids = Some(kept);
        Ok(())
    }

    fn rename(&self, vertices: &mut [u32]) {
        if let Some(global_ids) = &self.global_ids {
            vertices.iter_mut().for_each(|vertex| *vertex = global_ids[*vertex as usize]);
        }
    }
}

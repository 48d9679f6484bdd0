//! A part of the graph together with its halo, the separator vertices adjacent to it, for minimum
//! degree to order: Pellegrini, Roman and Amestoy, Concurrency 12 (2000).

use std::sync::{Mutex, PoisonError};

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::Counts;
use cholla_support::memory::{self, OutOfMemory};

use crate::cost::Cost;
use crate::elimination::Candidate;
use crate::minimum_degree::{Greedy, Score, minimum_degree};
use crate::stages::StagedOrder;
use crate::{Error, Graph};

/// The graph that is being dissected.
pub(super) struct Whole<'a> {
    graph: &'a Graph,
    weights: &'a [u32],
    /// Idle tables with a zero for each vertex: as many as threads have needed at one time.
    tables: Mutex<Vec<Vec<u32>>>,
}

/// A part's vertices, numbered from 0, then their other neighbours. Edges within the halo are left
/// out: they change no column of the part.
pub(super) struct Haloed<'a> {
    graph: Graph,
    weights: Vec<u32>,
    global_ids: &'a [u32],
    /// A candidate order to compare with, in this numbering.
    candidate: Vec<u32>,
}

impl<'a> Whole<'a> {
    pub(super) fn new(graph: &'a Graph, weights: &'a [u32]) -> Self {
        Self { graph, weights, tables: Mutex::default() }
    }

    /// The part with the vertices `global_ids`. `candidate` is empty, or an order of them.
    pub(super) fn haloed<'n>(
        &self,
        global_ids: &'n [u32],
        candidate: &[u32],
    ) -> Result<Haloed<'n>, OutOfMemory> {
        let tables = || self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = tables().pop();
        // One more than each vertex's number in the part.
        let mut table = idle.map_or_else(|| memory::zeroed(self.weights.len()), Ok)?;
        (1..).zip(global_ids).for_each(|(number, &id)| table[id as usize] = number);
        let ends: usize = global_ids.iter().map(|&id| self.graph.degree(id as usize)).sum();
        let mut starts = memory::with_capacity(global_ids.len() + 1)?;
        let mut neighbours = memory::with_capacity(ends + ends / 4)?;
        let (mut halo, mut crossings) = (Vec::new(), Vec::new());
        for (vertex, &id) in (0u32..).zip(global_ids) {
            starts.push(neighbours.len() as u32);
            for &neighbour in self.graph.neighbours(id as usize) {
                let number = &mut table[neighbour as usize];
                if number.wrapping_sub(1) as usize >= global_ids.len() {
                    if *number == 0 {
                        memory::push(&mut halo, neighbour)?;
                        *number = (global_ids.len() + halo.len()) as u32;
                    }
                    memory::push(&mut crossings, (*number - 1 - global_ids.len() as u32, vertex))?;
                }
                neighbours.push(*number - 1);
            }
        }
        starts.push(ends as u32);

        let mut counts = Counts::<u32>::new(halo.len())?;
        crossings.iter().for_each(|&(outer, _)| counts.count(outer as usize));
        let mut cursors = counts.into_cursors();
        memory::reserve(&mut neighbours, crossings.len())?;
        neighbours.resize(ends + crossings.len(), 0);
        for (outer, inner) in crossings {
            neighbours[ends + cursors.next(outer as usize)] = inner;
        }
        memory::reserve(&mut starts, halo.len())?;
        starts.extend(cursors.into_starts()[1..].iter().map(|end| ends as u32 + end));

        let candidate = memory::collect(candidate.iter().map(|&id| table[id as usize] - 1))?;
        let mut weights = memory::with_capacity(global_ids.len() + halo.len())?;
        for &id in global_ids.iter().chain(&halo) {
            weights.push(self.weights[id as usize]);
            table[id as usize] = 0;
        }
        tables().push(table);
        Ok(Haloed { graph: Graph { starts, neighbours }, weights, global_ids, candidate })
    }
}

impl Haloed<'_> {
    /// A greedy order of the part's vertices, in the numbering of the whole graph.
    pub(super) fn greedy_order(
        &self,
        score: Score,
        progress: ProgressCounter,
    ) -> Result<Greedy, Error> {
        let mut greedy =
            minimum_degree(&self.graph, &self.weights, self.global_ids.len(), score, progress)?;
        greedy.order.iter_mut().for_each(|vertex| *vertex = self.global_ids[*vertex as usize]);
        Ok(greedy)
    }

    /// The cost of the part's columns in the candidate order.
    pub(super) fn candidate_cost(&self, worker: &Worker) -> Result<Cost, OutOfMemory> {
        let order = StagedOrder::serial(memory::collect(self.candidate.iter().copied())?);
        let halo = self.global_ids.len() as u32..self.weights.len() as u32;
        Ok(Candidate::new((&self.graph, &self.weights), order, halo, false, worker)?.cost)
    }
}

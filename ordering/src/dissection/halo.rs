//! A part of the graph together with the separators around it, for minimum degree to order.

use std::sync::{Mutex, PoisonError};

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory::{self, OutOfMemory};

use crate::cost::Cost;
use crate::elimination::BlockElimination;
use crate::minimum_degree::{Greedy, Score, minimum_degree};
use crate::pieces::counts_to_starts;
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
    names: &'a [u32],
    /// An order to compare with, in this numbering.
    rival: Vec<u32>,
}

impl<'a> Whole<'a> {
    pub(super) fn new(graph: &'a Graph, weights: &'a [u32]) -> Self {
        Self { graph, weights, tables: Mutex::default() }
    }

    /// The part with the vertices `names`. `rival` is empty, or an order of them.
    pub(super) fn haloed<'n>(
        &self,
        names: &'n [u32],
        rival: &[u32],
    ) -> Result<Haloed<'n>, OutOfMemory> {
        let tables = || self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = tables().pop();
        // One more than each vertex's number in the part.
        let mut table = idle.map_or_else(|| memory::zeroed(self.weights.len()), Ok)?;
        (1..).zip(names).for_each(|(number, &name)| table[name as usize] = number);
        let ends: usize = names.iter().map(|&name| self.graph.degree(name as usize)).sum();
        let mut starts = memory::with_capacity(names.len() + 1)?;
        let mut neighbours = memory::with_capacity(ends + ends / 4)?;
        let (mut halo, mut crossings) = (Vec::new(), Vec::new());
        for (vertex, &name) in (0u32..).zip(names) {
            starts.push(neighbours.len() as u32);
            for &neighbour in self.graph.neighbours(name as usize) {
                let number = &mut table[neighbour as usize];
                if number.wrapping_sub(1) as usize >= names.len() {
                    if *number == 0 {
                        memory::push(&mut halo, neighbour)?;
                        *number = (names.len() + halo.len()) as u32;
                    }
                    memory::push(&mut crossings, (*number - 1 - names.len() as u32, vertex))?;
                }
                neighbours.push(*number - 1);
            }
        }
        starts.push(ends as u32);

        let mut cursors: Vec<u32> = memory::zeroed(halo.len())?;
        crossings.iter().for_each(|&(outer, _)| cursors[outer as usize] += 1);
        counts_to_starts(&mut cursors);
        memory::reserve(&mut neighbours, crossings.len())?;
        neighbours.resize(ends + crossings.len(), 0);
        for (outer, inner) in crossings {
            neighbours[ends + cursors[outer as usize] as usize] = inner;
            cursors[outer as usize] += 1;
        }
        memory::reserve(&mut starts, halo.len())?;
        starts.extend(cursors.iter().map(|end| ends as u32 + end));

        let rival = memory::collect(rival.iter().map(|&name| table[name as usize] - 1))?;
        let mut weights = memory::with_capacity(names.len() + halo.len())?;
        for &name in names.iter().chain(&halo) {
            weights.push(self.weights[name as usize]);
            table[name as usize] = 0;
        }
        tables().push(table);
        Ok(Haloed { graph: Graph { starts, neighbours }, weights, names, rival })
    }
}

impl Haloed<'_> {
    /// A greedy order of the part's vertices, as the whole graph names them.
    pub(super) fn greedy_order(
        &self,
        score: Score,
        progress: ProgressCounter,
    ) -> Result<Greedy, Error> {
        let mut greedy =
            minimum_degree(&self.graph, &self.weights, self.names.len(), score, progress)?;
        greedy.order.iter_mut().for_each(|vertex| *vertex = self.names[*vertex as usize]);
        Ok(greedy)
    }

    /// The cost of the part's columns in the rival order.
    pub(super) fn rival_cost(&self, worker: &Worker) -> Result<Cost, OutOfMemory> {
        let mut order = memory::with_capacity(self.weights.len())?;
        order.extend_from_slice(&self.rival);
        order.extend(self.names.len() as u32..self.weights.len() as u32);
        let elimination = BlockElimination::new(&self.graph, &self.weights, order, 0, "", worker)?;
        Ok(elimination.cost_below(self.names.len(), &self.weights))
    }
}

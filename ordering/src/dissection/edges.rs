//! A separator from a multilevel cut of the edges: Karypis and Kumar, SIAM J. Sci. Comput. 20
//! (1998). O(edges) time.
//!
//! A few long edges across a mesh make its coarse graphs nearly complete, and those have no small
//! vertex separators. The weights of their edges still show where to cut. So the sides are chosen by
//! the edges between them, and a separator is formed only on the finest graph.

use cholla_scheduler::ProgressCounter;
use cholla_support::memory::{self, OutOfMemory};

use super::coarsening::Level;
use super::cut::{Cut, SEPARATOR, Weighted, is_lopsided};
use super::moves::{GainBuckets, MOST_PASSES};
use crate::Error;
use crate::random::Random;

/// The number of initial bisections that are grown on the coarsest graph.
const TRIES: usize = 8;

/// A pass ends after so many moves without a better cut.
const LONGEST_CLIMB: usize = 300;

/// The buckets of gain that all edges of an average vertex span.
const BUCKETS_PER_VERTEX: u64 = 16;

/// A pass has helped if it brings the cost below this fraction of what it was.
const PROGRESS: f64 = 0.995;

/// Two sides of a graph with weighted edges. Empty `edge_weights` stand for ones.
struct Sides<'a> {
    graph: Weighted<'a>,
    edge_weights: &'a [u32],
    labels: Vec<u8>,
    /// For each vertex, the weight of its edges to each side.
    weight_to: Vec<[u32; 2]>,
    sizes: [u32; 2],
    /// The edge cut: the weight of the edges between the sides.
    edge_cut: u64,
    queue: GainBuckets,
}

/// A cut of `finest`, given its coarser `levels`. The separator is one side's whole boundary.
pub(super) fn boundary_cut(
    finest: Weighted,
    levels: &[Level],
    random: &mut Random,
    progress: ProgressCounter,
) -> Result<Cut, Error> {
    let sides = |depth: usize, labels| match levels[..depth].last() {
        Some(level) => Sides::new(level.weighted(), &level.edge_weights, labels),
        None => Sides::new(finest, &[], labels),
    };
    let coarsest = levels.last().map_or(finest, Level::weighted).weights.len();
    let mut grow = || {
        let mut labels = memory::zeroed(coarsest)?;
        labels[random.below(coarsest)] = 1;
        sides(levels.len(), labels)?.refined()
    };
    let mut best = grow()?;
    for _ in 1..TRIES {
        progress.check()?;
        let other = grow()?;
        if other.cost() < best.cost() {
            best = other;
        }
    }
    for (depth, level) in levels.iter().enumerate().rev() {
        progress.check()?;
        let labels = memory::collect(level.aggregates.iter().map(|&v| best.labels[v as usize]))?;
        best = sides(depth, labels)?.refined()?;
    }
    Ok(best.into_cut()?)
}

impl<'a> Sides<'a> {
    fn new(
        graph: Weighted<'a>,
        edge_weights: &'a [u32],
        labels: Vec<u8>,
    ) -> Result<Self, OutOfMemory> {
        let mut weight_to: Vec<[u32; 2]> = memory::filled(labels.len(), [0; 2])?;
        let (mut sizes, mut edge_cut, mut all) = ([0; 2], 0, 1);
        for (vertex, to_side) in weight_to.iter_mut().enumerate() {
            for (other, edge_weight) in edges(graph, edge_weights, vertex) {
                to_side[usize::from(labels[other])] += edge_weight;
            }
            sizes[usize::from(labels[vertex])] += graph.weights[vertex];
            edge_cut += u64::from(to_side[0]) * u64::from(labels[vertex]);
            all += u64::from(to_side[0]) + u64::from(to_side[1]);
        }
        let queue = GainBuckets::new(BUCKETS_PER_VERTEX * labels.len() as u64, all);
        Ok(Self { graph, edge_weights, labels, weight_to, sizes, edge_cut, queue })
    }

    /// Grows as the sides become unbalanced, like the cost of a separator.
    fn cost(&self) -> f64 {
        let [one, other] = self.sizes;
        let penalty = if is_lopsided([one, other, 0]) { f64::from(u32::MAX) } else { 0.1 };
        (self.edge_cut as f64 + penalty) / (f64::from(one) * f64::from(other))
    }

    /// Makes passes to either side in turn until neither helps.
    fn refined(mut self) -> Result<Self, OutOfMemory> {
        let mut side = u8::from(self.sizes[1] < self.sizes[0]);
        let mut failures = 0;
        for _ in 0..MOST_PASSES {
            let before = self.cost();
            self.pass(side)?;
            failures = if self.cost() < before * PROGRESS { 0 } else { failures + 1 };
            if failures == 2 {
                break;
            }
            side ^= 1;
        }
        Ok(self)
    }

    /// Moves vertices to one side, best first, and returns to the best cut that it saw.
    fn pass(&mut self, to: u8) -> Result<(), OutOfMemory> {
        self.queue.clear();
        (0..self.labels.len()).try_for_each(|vertex| self.enqueue(vertex, to))?;
        let (mut best, mut since_best) = (self.cost(), Vec::new());
        while let Some(vertex) = self.queue.pop().filter(|_| since_best.len() < LONGEST_CLIMB) {
            let vertex = vertex as usize;
            if self.labels[vertex] == to {
                continue;
            }
            self.flip(vertex);
            for &other in self.graph.graph.neighbours(vertex) {
                self.enqueue(other as usize, to)?;
            }
            memory::push(&mut since_best, vertex)?;
            if self.cost() < best {
                best = self.cost();
                since_best.clear();
            }
        }
        since_best.into_iter().for_each(|vertex| self.flip(vertex));
        Ok(())
    }

    /// Queues a vertex that borders on the side `to`.
    #[inline]
    fn enqueue(&mut self, vertex: usize, to: u8) -> Result<(), OutOfMemory> {
        let [toward, away] = [to, to ^ 1].map(|side| self.weight_to[vertex][usize::from(side)]);
        if self.labels[vertex] == to || toward == 0 {
            return Ok(());
        }
        self.queue.push(vertex as u32, toward.wrapping_sub(away) as i32)
    }

    fn flip(&mut self, vertex: usize) {
        let from = usize::from(self.labels[vertex]);
        self.labels[vertex] ^= 1;
        self.sizes[from] -= self.graph.weights[vertex];
        self.sizes[from ^ 1] += self.graph.weights[vertex];
        self.edge_cut += u64::from(self.weight_to[vertex][from]);
        self.edge_cut -= u64::from(self.weight_to[vertex][from ^ 1]);
        for (other, edge_weight) in edges(self.graph, self.edge_weights, vertex) {
            self.weight_to[other][from] -= edge_weight;
            self.weight_to[other][from ^ 1] += edge_weight;
        }
    }

    /// The boundary of the heavier side becomes the separator.
    fn into_cut(self) -> Result<Cut, OutOfMemory> {
        let Self { graph, mut labels, weight_to, sizes: [one, other], .. } = self;
        let (heavier, mut sizes, mut separator) =
            (usize::from(other > one), [one, other, 0], vec![]);
        for (vertex, label) in labels.iter_mut().enumerate() {
            if usize::from(*label) == heavier && weight_to[vertex][heavier ^ 1] > 0 {
                *label = SEPARATOR;
                sizes[heavier] -= graph.weights[vertex];
                sizes[2] += graph.weights[vertex];
                memory::push(&mut separator, vertex as u32)?;
            }
        }
        Ok(Cut { labels, separator, sizes })
    }
}

/// The neighbours of a vertex, each with the weight of the edge to it.
#[inline]
fn edges<'a>(
    Weighted { graph, .. }: Weighted<'a>,
    edge_weights: &'a [u32],
    vertex: usize,
) -> impl Iterator<Item = (usize, u32)> + 'a {
    let edge =
        |end: usize| (graph.neighbours[end] as usize, edge_weights.get(end).map_or(1, |&s| s));
    graph.range(vertex).map(edge)
}

//! A separator from a multilevel cut of the edges: Karypis and Kumar, SIAM J. Sci. Comput. 20
//! (1998). O(edges) time.
//!
//! A few long edges across a mesh make its coarse graphs nearly complete, and those have no vertex
//! separators to speak of. The strengths of their edges still show where to cut. So the sides are
//! chosen by the edges between them, and a separator is formed only on the finest graph.

use cholla_scheduler::ProgressCounter;
use cholla_support::memory::{self, OutOfMemory};

use super::coarsening::Level;
use super::cut::{Cut, SEPARATOR, Weighted, is_lopsided};
use super::moves::{Gains, MOST_PASSES};
use crate::Error;
use crate::random::Random;

/// The sides grown on the coarsest graph.
const TRIES: usize = 8;

/// A pass ends after so many moves without a better cut.
const LONGEST_CLIMB: usize = 300;

/// The buckets of gain that all edges of an average vertex span.
const BUCKETS_PER_VERTEX: u64 = 16;

/// A pass has helped if it brings the cost below this share.
const PROGRESS: f64 = 0.995;

/// Two sides of a graph whose edges have strengths, which are ones if there are none.
struct Sides<'a> {
    graph: Weighted<'a>,
    strengths: &'a [u32],
    labels: Vec<u8>,
    /// For each vertex, the strength of its edges to each side.
    pulls: Vec<[u32; 2]>,
    sizes: [u32; 2],
    /// The strength of the edges between the sides.
    crossing: u64,
    queue: Gains,
}

/// A cut of `finest`, given its coarser `levels`. The separator is one side's whole boundary.
pub(super) fn boundary_cut(
    finest: Weighted,
    levels: &[Level],
    random: &mut Random,
    progress: ProgressCounter,
) -> Result<Cut, Error> {
    let sides = |depth: usize, labels| match levels[..depth].last() {
        Some(level) => Sides::new(level.weighted(), &level.strengths, labels),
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
        strengths: &'a [u32],
        labels: Vec<u8>,
    ) -> Result<Self, OutOfMemory> {
        let mut pulls: Vec<[u32; 2]> = memory::filled(labels.len(), [0; 2])?;
        let (mut sizes, mut crossing, mut all) = ([0; 2], 0, 1);
        for (vertex, pull) in pulls.iter_mut().enumerate() {
            for (other, strength) in edges(graph, strengths, vertex) {
                pull[usize::from(labels[other])] += strength;
            }
            sizes[usize::from(labels[vertex])] += graph.weights[vertex];
            crossing += u64::from(pull[0]) * u64::from(labels[vertex]);
            all += u64::from(pull[0]) + u64::from(pull[1]);
        }
        let queue = Gains::new(BUCKETS_PER_VERTEX * labels.len() as u64, all);
        Ok(Self { graph, strengths, labels, pulls, sizes, crossing, queue })
    }

    /// Grows as the sides become uneven, like the cost of a separator.
    fn cost(&self) -> f64 {
        let [one, other] = self.sizes;
        let penalty = if is_lopsided([one, other, 0]) { f64::from(u32::MAX) } else { 0.1 };
        (self.crossing as f64 + penalty) / (f64::from(one) * f64::from(other))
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
        (0..self.labels.len()).try_for_each(|vertex| self.offer(vertex, to))?;
        let (mut best, mut since_best) = (self.cost(), Vec::new());
        while let Some(vertex) = self.queue.pop().filter(|_| since_best.len() < LONGEST_CLIMB) {
            let vertex = vertex as usize;
            if self.labels[vertex] == to {
                continue;
            }
            self.flip(vertex);
            for &other in self.graph.graph.neighbours(vertex) {
                self.offer(other as usize, to)?;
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
    fn offer(&mut self, vertex: usize, to: u8) -> Result<(), OutOfMemory> {
        let [toward, away] = [to, to ^ 1].map(|side| self.pulls[vertex][usize::from(side)]);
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
        self.crossing += u64::from(self.pulls[vertex][from]);
        self.crossing -= u64::from(self.pulls[vertex][from ^ 1]);
        for (other, strength) in edges(self.graph, self.strengths, vertex) {
            self.pulls[other][from] -= strength;
            self.pulls[other][from ^ 1] += strength;
        }
    }

    /// The boundary of the heavier side becomes the separator.
    fn into_cut(self) -> Result<Cut, OutOfMemory> {
        let Self { graph, mut labels, pulls, sizes: [one, other], .. } = self;
        let (heavier, mut sizes, mut separator) =
            (usize::from(other > one), [one, other, 0], vec![]);
        for (vertex, label) in labels.iter_mut().enumerate() {
            if usize::from(*label) == heavier && pulls[vertex][heavier ^ 1] > 0 {
                *label = SEPARATOR;
                sizes[heavier] -= graph.weights[vertex];
                sizes[2] += graph.weights[vertex];
                memory::push(&mut separator, vertex as u32)?;
            }
        }
        Ok(Cut { labels, separator, sizes })
    }
}

/// The neighbours of a vertex, each with the strength of the edge to it.
#[inline]
fn edges<'a>(
    Weighted { graph, .. }: Weighted<'a>,
    strengths: &'a [u32],
    vertex: usize,
) -> impl Iterator<Item = (usize, u32)> + 'a {
    let edge = |end: usize| (graph.neighbours[end] as usize, strengths.get(end).map_or(1, |&s| s));
    graph.range(vertex).map(edge)
}

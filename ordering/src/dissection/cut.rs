//! A vertex separator with its two sides, and how good it is.

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use crate::Graph;

/// A smaller graph is bisected in about 200 µs, which is too little to be worth a second thread.
const PARALLEL_SIZE: usize = 12_000;

/// The label of a separator's vertices. Those of the sides are 0 and 1.
pub(crate) const SEPARATOR: u8 = 2;

/// A graph whose vertices have weights.
#[derive(Clone, Copy)]
pub(crate) struct Weighted<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) weights: &'a [u32],
    /// The sum of the weights.
    pub(crate) total: u32,
}

impl<'a> Weighted<'a> {
    pub(crate) fn new(graph: &'a Graph, weights: &'a [u32]) -> Self {
        Self { graph, weights, total: weights.iter().sum() }
    }

    pub(crate) fn size(self) -> usize {
        self.graph.size()
    }

    /// Runs two jobs on this graph, in parallel if it is large.
    pub(super) fn join<A: Send, B: Send>(
        self,
        worker: &Worker,
        one: impl FnOnce(&Worker) -> A + Send,
        other: impl FnOnce(&Worker) -> B + Send,
    ) -> (A, B) {
        if self.size() >= PARALLEL_SIZE {
            worker.join(one, other)
        } else {
            (one(worker), other(worker))
        }
    }

    /// Runs any number of jobs on this graph, in parallel if it is large.
    pub(crate) fn map<I: Send, R: Send>(
        self,
        worker: &Worker,
        items: Vec<I>,
        job: impl Fn(I, &Worker) -> R + Sync,
    ) -> Vec<R> {
        if self.size() >= PARALLEL_SIZE && items.len() > 1 {
            return worker.map(items, job);
        }
        items.into_iter().map(|item| job(item, worker)).collect()
    }
}

/// Invariant: no edge joins side 0 to side 1.
pub(crate) struct Cut {
    pub(crate) labels: Vec<u8>,
    /// The vertices labelled `SEPARATOR`.
    pub(crate) separator: Vec<u32>,
    /// The weight under each label.
    pub(crate) sizes: [u32; 3],
}

impl Cut {
    pub(super) fn cost(&self) -> f32 {
        cost(self.sizes)
    }

    /// Whether a side is empty, or too small to be worth a separator.
    pub(super) fn is_useless(&self) -> bool {
        let [one, other, separator] = self.sizes;
        one.min(other) == 0 || is_lopsided(self.sizes) && separator > 0
    }

    /// The same cut on a finer graph, whose vertices belong to the `aggregates` of this one's.
    pub(super) fn project(&self, aggregates: &[u32]) -> Result<Self, OutOfMemory> {
        let labels = memory::collect(aggregates.iter().map(|&v| self.labels[v as usize]))?;
        let mut separator = Vec::new();
        // Most chunks hold no vertex of the separator, and one vector operation shows that.
        for (first, chunk) in (0u32..).step_by(32).zip(labels.chunks(32)) {
            if chunk.iter().fold(0, |all, label| all | label) & SEPARATOR != 0 {
                memory::reserve(&mut separator, chunk.len())?;
                let found = (first..).zip(chunk).filter(|(_, label)| **label == SEPARATOR);
                separator.extend(found.map(|(vertex, _)| vertex));
            }
        }
        Ok(Self { labels, separator, sizes: self.sizes })
    }
}

/// The separator's weight, scaled up as the sides become unbalanced: |S| / (|A| · |B|) up to a constant
/// factor. Sides in the ratio 5:2 must save a fifth of the separator, and a lopsided cut loses to any
/// other.
#[inline]
pub(super) fn cost(sizes: [u32; 3]) -> f32 {
    let [one, other, separator] = sizes;
    // The small terms make an empty side very costly, even with an empty separator.
    let (one, other, separator) =
        (one as f32 + 0.001, other as f32 + 0.001, separator as f32 + 0.1);
    let total = one + other + separator;
    let penalty = if is_lopsided(sizes) { 100.0 * total } else { 0.0 };
    separator * total * total / (4.0 * one * other) + penalty
}

/// Whether one side is so small that the cut would waste a level of the dissection.
#[inline]
pub(super) fn is_lopsided([one, other, _]: [u32; 3]) -> bool {
    one.min(other) <= (one + other) / 16
}

/// Keeps at most `count` cuts, the best first, and only one of any that are alike.
pub(super) fn keep_best(cuts: &mut Vec<Cut>, count: usize) {
    cuts.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
    cuts.dedup_by_key(|cut| (cut.sizes[2], cut.sizes[0].min(cut.sizes[1])));
    cuts.truncate(count);
}

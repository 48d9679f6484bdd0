//! Improves a separator by moving vertices, with hill climbing: the one-sided form of Fiduccia and
//! Mattheyses's method in Hendrickson and Rothberg, SIAM J. Sci. Comput. 20 (1998). A pass reads
//! only the lists of the vertices that are in the separator at some moment.
//!
//! A move takes a vertex of the separator to one side, and pulls its neighbours on the other side
//! into the separator. Within a pass all moves go the same way, so no vertex moves twice and no
//! gain ever falls. The pass then returns to the best cut that it saw.

use cholla_support::memory::{self, OutOfMemory};

use super::cut::{Cut, SEPARATOR, Weighted, cost};
use crate::NONE;

/// One bit of a word tells whether each bucket is in use.
const BUCKETS: usize = u64::BITS as usize;

/// The bucket of moves that gain nothing. A move gains at most its own vertex, but may lose many.
const NEUTRAL_BUCKET: i64 = 48;

/// The buckets that the mean weight of a vertex spans. Finer ones gave no better cuts.
const BUCKETS_PER_VERTEX: u64 = 4;

/// Few refinements need more passes, and those only improve the balance slightly.
pub(super) const MOST_PASSES: usize = 10;

/// A pass has helped if it brings the cost below this fraction of what it was.
const PROGRESS: f32 = 0.99;

/// A pass ends after so many moves without a better cut, or at this multiple of the best cost. Hill
/// climbing almost never finds a better cut beyond that.
const LONGEST_CLIMB: usize = 1000;
const HIGHEST_CLIMB: f32 = 1.3;

/// A climb moves at most about 1 / this of the vertices. That bounds the time where a separator is a large part of its graph.
const CLIMB_DIVISOR: usize = 16;

/// The gain buckets. Each is last in first out, so that hill climbing stays in one region of the graph.
/// A vertex whose gain rises is simply pushed again.
pub(super) struct GainBuckets {
    heads: [u32; BUCKETS],
    in_use: u64,
    /// A vertex, and the entry under it in its bucket.
    entries: Vec<(u32, u32)>,
    /// Buckets for each unit of gain, times 2¹⁶.
    scale: i64,
}

impl GainBuckets {
    /// A queue in which so many `buckets` span so many units of `gain`, but none less than one.
    pub(super) fn new(buckets: u64, gain: u64) -> Self {
        let mut queue = Self { heads: [NONE; BUCKETS], in_use: 0, entries: Vec::new(), scale: 0 };
        queue.rescale(buckets, gain);
        queue
    }

    fn rescale(&mut self, buckets: u64, gain: u64) {
        self.scale = ((buckets << 16) / gain).clamp(1, 1 << 16) as i64;
    }

    pub(super) fn clear(&mut self) {
        (self.heads, self.in_use) = ([NONE; BUCKETS], 0);
        self.entries.clear();
    }

    #[inline]
    pub(super) fn push(&mut self, vertex: u32, gain: i32) -> Result<(), OutOfMemory> {
        let bucket = NEUTRAL_BUCKET + ((i64::from(gain) * self.scale) >> 16);
        let bucket = bucket.clamp(0, BUCKETS as i64 - 1) as usize;
        let under = std::mem::replace(&mut self.heads[bucket], self.entries.len() as u32);
        self.in_use |= 1 << bucket;
        memory::push(&mut self.entries, (vertex, under))
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<u32> {
        let bucket = self.in_use.checked_ilog2()? as usize;
        let (vertex, under) = self.entries[self.heads[bucket] as usize];
        self.heads[bucket] = under;
        self.in_use ^= u64::from(under == NONE) << bucket;
        Some(vertex)
    }
}

/// The workspace of Fiduccia–Mattheyses refinement, for graphs up to a given size.
pub(super) struct FmRefiner {
    queue: GainBuckets,
    /// For a vertex of the separator, by how much its move would lighten the separator.
    gains: Vec<i32>,
    moved: Vec<u32>,
}

impl FmRefiner {
    pub(super) fn new(vertices: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            queue: GainBuckets::new(1, 1),
            gains: memory::zeroed(vertices)?,
            moved: Vec::new(),
        })
    }

    /// Makes passes to either side in turn until neither helps.
    pub(super) fn refine(&mut self, graph: Weighted, cut: &mut Cut) -> Result<(), OutOfMemory> {
        self.queue.rescale(BUCKETS_PER_VERTEX * graph.weights.len() as u64, graph.total.into());
        let mut side = u8::from(cut.sizes[1] < cut.sizes[0]);
        let mut failures = 0;
        for _ in 0..MOST_PASSES {
            let before = cut.cost();
            self.pass(graph, cut, side)?;
            failures = if cut.cost() < before * PROGRESS { 0 } else { failures + 1 };
            if failures == 2 {
                break;
            }
            side ^= 1;
        }
        Ok(())
    }

    fn pass(
        &mut self,
        Weighted { graph, weights, .. }: Weighted,
        cut: &mut Cut,
        to: u8,
    ) -> Result<(), OutOfMemory> {
        let Self { queue, gains, moved } = self;
        let Cut { labels, separator, sizes } = cut;
        let labels = &mut labels[..];
        let (weights, gains) = (&weights[..labels.len()], &mut gains[..labels.len()]);
        let from = to ^ 1;
        queue.clear();
        moved.clear();
        for &vertex in separator.iter() {
            let pull = |&v: &u32| weights[v as usize] * u32::from(labels[v as usize] == from);
            let pulled: u32 = graph.neighbours(vertex as usize).iter().map(pull).sum();
            gains[vertex as usize] = weights[vertex as usize] as i32 - pulled as i32;
            queue.push(vertex, gains[vertex as usize])?;
        }

        // Twice the separator lets it shift by two whole layers, which straightening often needs.
        let climb =
            (2 * separator.len() + 4).min(LONGEST_CLIMB).min(8 + labels.len() / CLIMB_DIVISOR);
        let mut now = *sizes;
        let (mut best_cost, mut best_moves, mut best_length) = (cost(now), 0, separator.len());
        while let Some(vertex) = queue.pop() {
            if labels[vertex as usize] != SEPARATOR {
                continue;
            }
            labels[vertex as usize] = to;
            memory::push(moved, vertex)?;
            now[usize::from(to)] += weights[vertex as usize];
            now[2] -= weights[vertex as usize];
            for &pulled in graph.neighbours(vertex as usize) {
                if labels[pulled as usize] != from {
                    continue;
                }
                labels[pulled as usize] = SEPARATOR;
                memory::push(separator, pulled)?;
                let weight = weights[pulled as usize];
                now[usize::from(from)] -= weight;
                now[2] += weight;
                let mut gain = weight as i32;
                for &other in graph.neighbours(pulled as usize) {
                    let label = labels[other as usize];
                    gain -= weights[other as usize] as i32 * i32::from(label == from);
                    if label == SEPARATOR {
                        gains[other as usize] += weight as i32;
                        queue.push(other, gains[other as usize])?;
                    }
                }
                gains[pulled as usize] = gain;
                queue.push(pulled, gain)?;
            }
            let cost = cost(now);
            if cost < best_cost {
                (best_cost, best_moves, best_length) = (cost, moved.len(), separator.len());
                *sizes = now;
            } else if moved.len() - best_moves > climb || cost > best_cost * HIGHEST_CLIMB {
                break;
            }
        }
        moved[best_moves..].iter().for_each(|&vertex| labels[vertex as usize] = SEPARATOR);
        separator.drain(best_length..).for_each(|vertex| labels[vertex as usize] = from);
        separator.retain(|&vertex| labels[vertex as usize] == SEPARATOR);
        Ok(())
    }
}

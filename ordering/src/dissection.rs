//! Nested dissection: George, SIAM J. Numer. Anal. 10 (1973). O(edges · log n) time, O(edges)
//! space.
//!
//! A separator is ordered after its two sides, and each side is treated in the same way, down to
//! leaves that minimum degree orders with the separators around them in view.
//!
//! The sides of a cut run side by side, and so do the candidates for one cut and the blocks of one
//! coarsening. Each part writes only its own stretch of the order, and draws its random numbers
//! from a seed that its parent chose, so the result does not depend on the threads.

mod band;
mod bisection;
mod coarsening;
mod cut;
mod effort;
mod flow;
mod halo;
mod moves;
mod multilevel;
mod sweep;

use cholla_scheduler::{Meter, Worker, memory};

use crate::minimum_degree::{Score, minimum_degree};
use crate::random::Random;
use crate::reduction::Core;
use crate::{Error, NONE};
#[cfg(test)]
pub(crate) use band::lightest_in_band;
pub(crate) use bisection::{Sources, bisect};
pub(crate) use cut::{Cut, SEPARATOR, Weighted};
pub(crate) use effort::Effort;
use halo::Whole;
use sweep::Sweep;
pub(crate) use sweep::breadth_first_order;

/// Bounds the recursion. Even cuts of 5 to 2 bring 2³¹ vertices down to a leaf in 51 levels.
const DEEPEST: usize = 64;

/// Minimum degree is tried on a part's parent too if it came within this factor on the part.
const CLOSE: f64 = 1.03;

/// How a part was ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// By minimum degree alone.
    Greedy,
    /// By a cut, but minimum degree may do as well.
    Doubtful,
    /// By a cut.
    Dissected,
}

/// Orders the free vertices of a core.
pub(crate) fn nested_dissection(
    core: &Core,
    effort: Effort,
    seed: u64,
    meter: Meter,
    worker: &Worker,
) -> Result<(Vec<u32>, Verdict), Error> {
    let root = Weighted::new(&core.graph, &core.weights);
    if !effort.cuts(core.free, root.size(), None) {
        let (order, _) =
            minimum_degree(root.graph, root.weights, core.free, effort.score(), meter)?;
        return Ok((order, Verdict::Greedy));
    }
    let mut order: Vec<u32> = memory::zeroed(core.free)?;
    let names = &memory::collect(0..root.weights.len() as u32)?;
    let dissection = Dissection { whole: Whole::new(root.graph, root.weights), effort };
    let lineage = Lineage { depth: 0, seed, sources: Sources::Both, separator: None, meter };
    let verdict = if core.free == names.len() {
        dissection.dissect(root, names, lineage, &mut order, worker)?
    } else {
        let mut labels = memory::filled(names.len(), SEPARATOR)?;
        labels[..core.free].fill(0);
        dissection.order_side(
            Side { parent: root, names, labels: &labels, label: 0 },
            lineage,
            &mut order,
            worker,
        )?
    };
    Ok((order, verdict))
}

/// A guess at how much of a part's work its own cut is: every level takes as long, they go down to
/// leaves of a thousand vertices, and the leaves take as long as three levels.
fn share_of_a_cut(vertices: usize) -> f64 {
    1.0 / f64::from(4 + (vertices / 2000).max(1).ilog2())
}

struct Dissection<'a> {
    whole: Whole<'a>,
    effort: Effort,
}

/// What a part learns from its parent.
#[derive(Clone, Copy)]
struct Lineage<'a> {
    depth: usize,
    seed: u64,
    sources: Sources,
    /// A guess at the weight of the part's separator.
    separator: Option<u32>,
    /// Counts the work on the part and on all within it.
    meter: Meter<'a>,
}

/// The vertices of a graph that have one label.
#[derive(Clone, Copy)]
struct Side<'a> {
    parent: Weighted<'a>,
    /// The vertex of the whole graph behind each of the parent's.
    names: &'a [u32],
    labels: &'a [u8],
    label: u8,
}

impl Dissection<'_> {
    /// Fills `order` with `names`, the vertices of the whole graph behind those of `part`.
    fn dissect(
        &self,
        part: Weighted,
        names: &[u32],
        lineage: Lineage,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<Verdict, Error> {
        let meter = lineage.meter;
        let mut random = Random(lineage.seed);
        let (Cut { labels, separator, sizes }, sources) = match self.effort {
            Effort::Components => (Sweep::from(part, 0)?.into_components(part), lineage.sources),
            _ => bisect(part, lineage.sources, self.effort, &mut random, meter, worker)?,
        };
        if sizes[0].min(sizes[1]) == 0 || cut::is_lopsided(sizes) && !separator.is_empty() {
            return self.order_leaf(names, order, meter);
        }
        let spent = share_of_a_cut(names.len());
        meter.advance(spent);
        let for_a_vertex = (1.0 - spent) / (names.len() - separator.len()) as f64;
        let (sides, last) = order.split_at_mut(names.len() - separator.len());
        last.iter_mut().zip(&separator).for_each(|(slot, &vertex)| *slot = names[vertex as usize]);
        let (one, other) = sides.split_at_mut(labels.iter().filter(|&&label| label == 0).count());
        let seeds = [random.next(), random.next()];
        let side = |label: u8, order: &mut [u32], worker: &Worker| {
            // Separators grow as the square root of a plane mesh, and a little faster in space.
            let share = sizes[usize::from(label)] as f32 / part.total as f32;
            // A cut at a thin waist says little about the sides, so the last guess still counts.
            let guess =
                (sizes[2] > 0).then_some(sizes[2]).max(lineage.separator.map(|old| old - old / 5));
            let lineage = Lineage {
                depth: lineage.depth + 1,
                seed: seeds[usize::from(label)],
                sources,
                separator: guess.map(|weight| (weight as f32 * share.sqrt()) as u32),
                meter: meter.part(for_a_vertex * order.len() as f64),
            };
            self.order_side(
                Side { parent: part, names, labels: &labels, label },
                lineage,
                order,
                worker,
            )
        };
        let (one, other) = part.join(worker, |w| side(0, one, w), |w| side(1, other, w));
        let sides = [one?, other?];

        if separator.is_empty() {
            let larger = sides[usize::from(sizes[1] > sizes[0])];
            let is_mixed = larger == Verdict::Greedy && sides[0] != sides[1];
            Ok(if is_mixed { Verdict::Doubtful } else { larger })
        } else if self.effort.is_thorough() && sides != [Verdict::Dissected; 2] && lineage.depth > 0
        {
            self.challenge(names, order, meter.part(0.0), worker)
        } else {
            // No mesh, even in space, has a separator of several times n^⅔ vertices.
            let is_mesh = (separator.len() as u128).pow(3) <= 27 * (names.len() as u128).pow(2);
            Ok(if is_mesh { Verdict::Dissected } else { Verdict::Doubtful })
        }
    }

    fn order_side(
        &self,
        Side { parent, names, labels, label }: Side,
        lineage: Lineage,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<Verdict, Error> {
        lineage.meter.check()?;
        let mut kept: Vec<u32> = memory::zeroed(order.len() + 1)?;
        let mut count = 0;
        for (vertex, &found) in (0..).zip(labels) {
            kept[count] = vertex;
            count += usize::from(found == label);
        }
        kept.pop();
        let pick = |from: &[u32]| memory::collect(kept.iter().map(|&vertex| from[vertex as usize]));
        let names = &pick(names)?;
        let size = (parent.size() as u128 * count as u128 / labels.len() as u128) as usize;
        if lineage.depth == DEEPEST || !self.effort.cuts(count, size, lineage.separator) {
            return self.order_leaf(names, order, lineage.meter);
        }
        let mut renamed = memory::filled(labels.len(), NONE)?;
        (0..).zip(&kept).for_each(|(name, &vertex)| renamed[vertex as usize] = name);
        let (graph, weights) = (parent.graph.induced(&kept, &renamed)?, pick(parent.weights)?);
        drop((kept, renamed));
        self.dissect(Weighted::new(&graph, &weights), names, lineage, order, worker)
    }

    fn order_leaf(&self, names: &[u32], order: &mut [u32], meter: Meter) -> Result<Verdict, Error> {
        let part = self.whole.haloed(names, &[])?;
        order.copy_from_slice(&part.greedy_order(self.effort.score(), meter)?.0);
        Ok(Verdict::Greedy)
    }

    /// Replaces a dissected part's order by a greedy one, if that costs less.
    fn challenge(
        &self,
        names: &[u32],
        order: &mut [u32],
        meter: Meter,
        worker: &Worker,
    ) -> Result<Verdict, Error> {
        let part = self.whole.haloed(names, order)?;
        let (greedy, cost) = part.greedy_order(Score::MeanFill, meter)?;
        let ratio = cost.seconds() / part.rival_cost(worker)?.seconds();
        if ratio < 1.0 {
            order.copy_from_slice(&greedy);
            return Ok(Verdict::Greedy);
        }
        Ok(if ratio < CLOSE { Verdict::Doubtful } else { Verdict::Dissected })
    }
}

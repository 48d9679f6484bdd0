//! Nested dissection: George, SIAM J. Numer. Anal. 10 (1973). O(edges · log n) time, O(edges)
//! space.
//!
//! A separator is ordered after its two sides, and each side is treated in the same way, down to
//! leaves that minimum degree orders with the separators around them in view. A leaf that turns out
//! costly is dissected as well, a costly cut that is unlike a mesh's meets minimum degree as a
//! rival, and the cheaper order is kept.
//!
//! The sides of a cut run side by side, and so do the candidates for one cut and the blocks of one
//! coarsening. Each part writes only its own stretch of the order, and draws its random numbers
//! from a seed that its parent chose, so the result does not depend on the threads.

mod band;
mod bisection;
mod coarsening;
mod cut;
mod edges;
mod effort;
mod flow;
mod halo;
mod hubs;
mod moves;
mod multilevel;
mod sweep;

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory;

use crate::minimum_degree::{Greedy, Score, minimum_degree};
use crate::random::Random;
use crate::reduction::Core;
use crate::{Error, NONE};
use effort::Shape;
use halo::Whole;
use sweep::Sweep;

#[cfg(test)]
pub(crate) use band::lightest_in_band;
pub(crate) use bisection::{Sources, bisect};
#[cfg(test)]
pub(crate) use cut::SEPARATOR;
pub(crate) use cut::{Cut, Weighted};
pub(crate) use effort::Effort;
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
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<(Vec<u32>, Verdict), Error> {
    let root = Weighted::new(&core.graph, &core.weights);
    let mut greedy = None;
    let is_leaf = !effort.cuts(core.free, root.size(), None, 0)
        || effort.is_frugal() && hubs::dominate(root.graph);
    if is_leaf {
        let found = minimum_degree(root.graph, root.weights, core.free, effort.score(0), progress)?;
        let weight = core.weights[..core.free].iter().sum();
        if !effort.doubts_leaf(Shape { vertices: core.free, size: root.size(), weight }, &found) {
            return Ok((found.order, Verdict::Greedy));
        }
        greedy = Some(found);
    }
    let progress = if greedy.is_some() { progress.part(0.0) } else { progress };
    let mut order: Vec<u32> = memory::zeroed(core.free)?;
    let names = &memory::collect(0..root.weights.len() as u32)?;
    let dissection = Dissection { whole: Whole::new(root.graph, root.weights), effort };
    let lineage = Lineage {
        depth: 0,
        seed,
        sources: Sources::Both,
        separator: None,
        hubs: 0,
        has_rival: greedy.is_some(),
        progress,
    };
    let verdict = if core.free == names.len() {
        dissection.dissect(root, names, lineage, &mut order, worker)?
    } else {
        let kept = memory::collect(0..core.free as u32)?;
        dissection.dissect_within(root, kept, &names[..core.free], lineage, &mut order, worker)?
    };
    let Some(greedy) = greedy else { return Ok((order, verdict)) };
    let verdict = dissection.keep_cheaper(&names[..core.free], &greedy, &mut order, worker)?;
    Ok((order, if verdict == Verdict::Greedy { verdict } else { Verdict::Dissected }))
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
    /// The weight of the hubs in the separators of its ancestors.
    hubs: u32,
    /// Whether minimum degree orders an ancestor too, and the cheaper order will be kept.
    has_rival: bool,
    /// Counts the work on the part and on all within it.
    progress: ProgressCounter<'a>,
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
        let progress = lineage.progress;
        let mut random = Random(lineage.seed);
        let (cut, sources) = self.cut(part, lineage, &mut random, worker)?;
        if cut.is_useless() {
            let score = self.effort.score(lineage.hubs);
            order.copy_from_slice(&self.greedy_order(names, score, progress)?.order);
            return Ok(Verdict::Greedy);
        }
        let hubs = hubs::weight_in(part, &cut.separator);
        let is_doubted = !lineage.has_rival && self.effort.doubts_cut(part, &cut, hubs);
        let Cut { labels, separator, sizes } = cut;
        let spent = share_of_a_cut(names.len());
        progress.advance(spent);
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
                hubs: lineage.hubs + hubs,
                has_rival: lineage.has_rival || is_doubted,
                progress: progress.part(for_a_vertex * order.len() as f64),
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
        } else if lineage.depth > 0
            && (is_doubted || self.effort.is_thorough() && sides != [Verdict::Dissected; 2])
        {
            let greedy = self.greedy_order(names, Score::MeanFill, progress.part(0.0))?;
            self.keep_cheaper(names, &greedy, order, worker)
        } else {
            // No mesh, even in space, has a separator of several times n^⅔ vertices.
            let is_mesh = (separator.len() as u128).pow(3) <= 27 * (names.len() as u128).pow(2);
            Ok(if is_mesh && !is_doubted { Verdict::Dissected } else { Verdict::Doubtful })
        }
    }

    fn cut(
        &self,
        part: Weighted,
        Lineage { sources, separator: guess, progress, .. }: Lineage,
        random: &mut Random,
        worker: &Worker,
    ) -> Result<(Cut, Sources), Error> {
        if matches!(self.effort, Effort::Components) {
            return Ok((Sweep::from(part, 0)?.into_components(part), sources));
        }
        let found = bisect(part, sources, self.effort, random, progress, worker)?;
        let is_heavy = guess.is_some_and(|guess| found.0.sizes[2] > guess + guess / 2);
        // A part need not be a stencil because its parent looked like one.
        if sources == Sources::Frontiers && (is_heavy || found.0.is_useless()) {
            return bisect(part, Sources::Both, self.effort, random, progress, worker);
        }
        Ok(found)
    }

    fn order_side(
        &self,
        Side { parent, names, labels, label }: Side,
        lineage: Lineage,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<Verdict, Error> {
        lineage.progress.check()?;
        let mut kept: Vec<u32> = memory::zeroed(order.len() + 1)?;
        let mut count = 0;
        for (vertex, &found) in (0..).zip(labels) {
            kept[count] = vertex;
            count += usize::from(found == label);
        }
        kept.pop();
        let names = &memory::collect(kept.iter().map(|&vertex| names[vertex as usize]))?;
        let size = (parent.size() as u128 * count as u128 / labels.len() as u128) as usize;
        if lineage.depth < DEEPEST && self.effort.cuts(count, size, lineage.separator, lineage.hubs)
        {
            return self.dissect_within(parent, kept, names, lineage, order, worker);
        }
        let greedy = self.greedy_order(names, self.effort.score(lineage.hubs), lineage.progress)?;
        let weight = kept.iter().map(|&vertex| parent.weights[vertex as usize]).sum();
        let shape = Shape { vertices: count, size, weight };
        if lineage.depth == DEEPEST || !self.effort.doubts_leaf(shape, &greedy) {
            order.copy_from_slice(&greedy.order);
            return Ok(Verdict::Greedy);
        }
        let progress = lineage.progress.part(0.0);
        let lineage = Lineage {
            sources: Sources::Both,
            separator: None,
            has_rival: true,
            progress,
            ..lineage
        };
        self.dissect_within(parent, kept, names, lineage, order, worker)?;
        self.keep_cheaper(names, &greedy, order, worker)
    }

    /// Dissects the subgraph of `parent` on the vertices `kept`, which have these `names`.
    fn dissect_within(
        &self,
        parent: Weighted,
        kept: Vec<u32>,
        names: &[u32],
        lineage: Lineage,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<Verdict, Error> {
        let mut renamed = memory::filled(parent.weights.len(), NONE)?;
        (0..).zip(&kept).for_each(|(name, &vertex)| renamed[vertex as usize] = name);
        let graph = parent.graph.induced(&kept, &renamed)?;
        let weights = memory::collect(kept.iter().map(|&vertex| parent.weights[vertex as usize]))?;
        drop((kept, renamed));
        self.dissect(Weighted::new(&graph, &weights), names, lineage, order, worker)
    }

    fn greedy_order(
        &self,
        names: &[u32],
        score: Score,
        progress: ProgressCounter,
    ) -> Result<Greedy, Error> {
        self.whole.haloed(names, &[])?.greedy_order(score, progress)
    }

    /// Replaces a dissected part's order by the greedy one, if that costs less.
    fn keep_cheaper(
        &self,
        names: &[u32],
        greedy: &Greedy,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<Verdict, Error> {
        let dissected = self.whole.haloed(names, order)?.rival_cost(worker)?;
        let ratio = greedy.cost.seconds() / dissected.seconds();
        if ratio < 1.0 {
            order.copy_from_slice(&greedy.order);
            return Ok(Verdict::Greedy);
        }
        Ok(if ratio < CLOSE { Verdict::Doubtful } else { Verdict::Dissected })
    }
}

//! Nested dissection: George, SIAM J. Numer. Anal. 10 (1973). O(edges · log n) time, O(edges)
//! space.
//!
//! A separator is ordered after its two sides, and each side is treated in the same way. The leaves of
//! this recursion are ordered by minimum degree with a halo: the separators around them. Two kinds of
//! part are ordered both ways, and keep the cheaper order: a leaf whose factor turns out to be costly,
//! and a part whose separator is costly and larger than a mesh would have.
//!
//! The two sides of a cut are ordered in parallel. So are the candidates for one cut, and the blocks of
//! one coarsening. Each part writes only its own range of the order, and draws its random numbers from
//! a seed that its parent chose, so the result does not depend on the threads.

mod band;
mod bisection;
mod breadth_first;
mod coarsening;
mod cut;
mod edges;
mod effort;
mod flow;
mod halo;
mod hubs;
mod lattice;
mod moves;
mod multilevel;
mod numbering;
mod splits;

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory;

use crate::minimum_degree::{Greedy, Score, minimum_degree};
use crate::random::Random;
use crate::reduction::Core;
use crate::stages::StagedOrder;
use crate::{Error, NONE};
use breadth_first::{BreadthFirstSearch, estimate_separator};
use effort::PartSize;
use halo::Whole;
use multilevel::Hierarchy;
use splits::Splits;

#[cfg(test)]
pub(crate) use band::lightest_in_band;
pub(crate) use bisection::{Sources, bisect};
pub(crate) use breadth_first::breadth_first_order;
#[cfg(test)]
pub(crate) use cut::SEPARATOR;
pub(crate) use cut::{Cut, Weighted};
pub(crate) use effort::{Effort, greedy_seconds};
pub(crate) use lattice::{dissect_lattice, has_degrees_of_a_lattice};
pub(crate) use numbering::cut_in_numbering;

/// Bounds the recursion. Even cuts with sides in the ratio 5:2 bring 2³¹ vertices down to a leaf in 51
/// levels.
const DEEPEST: usize = 64;

/// Minimum degree is tried on a part's parent too if it came within this factor on the part.
const CLOSE: f64 = 1.03;

/// Minimum degree does well enough on a smaller part, even of a solid.
const FEWEST_MEASURED: usize = 3000;

/// How a part was ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartOutcome {
    /// By minimum degree alone.
    Greedy,
    /// By a cut, but minimum degree may do as well.
    Inconclusive,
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
) -> Result<(StagedOrder, PartOutcome), Error> {
    let root = Weighted::new(&core.graph, &core.weights);
    let mut greedy = None;
    let is_leaf = !effort.cuts(core.free, root.size(), None, 0)
        || effort.is_frugal() && (hubs::dominate(root.graph) || hubs::have_heavy_tail(root.graph));
    if is_leaf {
        let found = minimum_degree(root.graph, root.weights, core.free, effort.score(0), progress)?;
        let weight = core.weights[..core.free].iter().sum();
        if !effort.should_also_dissect(
            PartSize { vertices: core.free, size: root.size(), weight },
            &found,
        ) {
            return Ok((StagedOrder::serial(found.order), PartOutcome::Greedy));
        }
        greedy = Some(found);
    }
    let progress = if greedy.is_some() { progress.part(0.0) } else { progress };
    let mut order: Vec<u32> = memory::zeroed(core.free)?;
    let global_ids = &memory::collect(0..root.weights.len() as u32)?;
    let dissection = Dissection {
        whole: Whole::new(root.graph, root.weights),
        effort,
        splits: Splits::new(&order),
    };
    let inherited = Inherited {
        depth: 0,
        seed,
        sources: Sources::Both,
        separator: None,
        hubs: 0,
        is_compared: greedy.is_some(),
        progress,
    };
    let outcome = if core.free == global_ids.len() {
        dissection.dissect(root, Hierarchy::new(), global_ids, inherited, &mut order, worker)?
    } else {
        let kept = memory::collect(0..core.free as u32)?;
        dissection.dissect_within(
            (root, &[]),
            kept,
            &global_ids[..core.free],
            inherited,
            &mut order,
            worker,
        )?
    };
    let Some(greedy) = greedy else { return Ok((dissection.splits.staged(order)?, outcome)) };
    let outcome = dissection.keep_cheaper(&global_ids[..core.free], &greedy, &mut order, worker)?;
    let outcome = if outcome == PartOutcome::Greedy { outcome } else { PartOutcome::Dissected };
    Ok((dissection.splits.staged(order)?, outcome))
}

/// Estimates the fraction of a part's work that its own cut takes. The model is that all levels take
/// equally long, that the leaves have a thousand vertices, and that ordering them takes as long as
/// three levels.
fn fraction_for_cut(vertices: usize) -> f64 {
    1.0 / f64::from(4 + (vertices / 2000).max(1).ilog2())
}

struct Dissection<'a> {
    whole: Whole<'a>,
    effort: Effort,
    splits: Splits,
}

/// What a part inherits from its parent.
#[derive(Clone, Copy)]
struct Inherited<'a> {
    depth: usize,
    seed: u64,
    sources: Sources,
    /// A guess at the weight of the part's separator.
    separator: Option<u32>,
    /// The weight of the hubs in the separators of its ancestors.
    hubs: u32,
    /// Whether minimum degree orders an ancestor too, and the cheaper order will be kept.
    is_compared: bool,
    /// Counts the work on the part and on all within it.
    progress: ProgressCounter<'a>,
}

/// The vertices of a graph that have one label.
#[derive(Clone, Copy)]
struct Side<'a> {
    parent: Weighted<'a>,
    levels: &'a [coarsening::Level],
    /// For each vertex of the parent, its number in the whole graph.
    global_ids: &'a [u32],
    labels: &'a [u8],
    label: u8,
}

impl Dissection<'_> {
    /// Fills `order` with a permutation of `global_ids`, which are the numbers in the whole graph of
    /// the vertices of `part`.
    fn dissect(
        &self,
        part: Weighted,
        mut levels: Hierarchy,
        global_ids: &[u32],
        inherited: Inherited,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<PartOutcome, Error> {
        let progress = inherited.progress;
        let mut random = Random(inherited.seed);
        let (cut, sources) = self.cut(part, &mut levels, inherited, &mut random, worker)?;
        if cut.is_useless() {
            let score = self.effort.score(inherited.hubs);
            order.copy_from_slice(&self.greedy_order(global_ids, score, progress)?.order);
            return Ok(PartOutcome::Greedy);
        }
        let hubs = hubs::weight_in(part, &cut.separator);
        let also_greedy =
            !inherited.is_compared && self.effort.should_also_try_greedy(part, &cut, hubs);
        let Cut { labels, separator, sizes } = cut;
        let spent = fraction_for_cut(global_ids.len());
        progress.advance(spent);
        let for_a_vertex = (1.0 - spent) / (global_ids.len() - separator.len()) as f64;
        let (sides, last) = order.split_at_mut(global_ids.len() - separator.len());
        last.iter_mut()
            .zip(&separator)
            .for_each(|(slot, &vertex)| *slot = global_ids[vertex as usize]);
        let (one, other) = sides.split_at_mut(labels.iter().filter(|&&label| label == 0).count());
        self.splits.record(one, other, last);
        let seeds = [random.next(), random.next()];
        let side = |label: u8, order: &mut [u32], worker: &Worker| {
            // A separator grows as the square root of the size of a 2D mesh, and a little faster in 3D.
            let fraction = sizes[usize::from(label)] as f32 / part.total as f32;
            // A cut at a narrow neck says little about the sides, so the previous guess still counts.
            let guess = (sizes[2] > 0)
                .then_some(sizes[2])
                .max(inherited.separator.map(|old| old - old / 5));
            let inherited = Inherited {
                depth: inherited.depth + 1,
                seed: seeds[usize::from(label)],
                sources,
                separator: guess.map(|weight| (weight as f32 * fraction.sqrt()) as u32),
                hubs: inherited.hubs + hubs,
                is_compared: inherited.is_compared || also_greedy,
                progress: progress.part(for_a_vertex * order.len() as f64),
            };
            self.order_side(
                Side { parent: part, levels: &levels, global_ids, labels: &labels, label },
                inherited,
                order,
                worker,
            )
        };
        let (one, other) = part.join(worker, |w| side(0, one, w), |w| side(1, other, w));
        let sides = [one?, other?];

        if separator.is_empty() {
            let larger = sides[usize::from(sizes[1] > sizes[0])];
            let is_mixed = larger == PartOutcome::Greedy && sides[0] != sides[1];
            Ok(if is_mixed { PartOutcome::Inconclusive } else { larger })
        } else if inherited.depth > 0
            && (also_greedy || self.effort.is_thorough() && sides != [PartOutcome::Dissected; 2])
        {
            let greedy = self.greedy_order(global_ids, Score::MeanFill, progress.part(0.0))?;
            self.keep_cheaper(global_ids, &greedy, order, worker)
        } else {
            // No mesh, even in 3D, has a separator of several times n^⅔ vertices.
            let is_mesh =
                (separator.len() as u128).pow(3) <= 27 * (global_ids.len() as u128).pow(2);
            Ok(if is_mesh && !also_greedy {
                PartOutcome::Dissected
            } else {
                PartOutcome::Inconclusive
            })
        }
    }

    fn cut(
        &self,
        part: Weighted,
        levels: &mut Hierarchy,
        Inherited { sources, separator: guess, progress, .. }: Inherited,
        random: &mut Random,
        worker: &Worker,
    ) -> Result<(Cut, Sources), Error> {
        if matches!(self.effort, Effort::Components) {
            return Ok((BreadthFirstSearch::from(part, 0)?.into_components(part), sources));
        }
        let found = bisect(part, levels, sources, self.effort, random, progress, worker)?;
        let is_heavy = guess.is_some_and(|guess| found.0.sizes[2] > guess + guess / 2);
        // A part need not be a stencil because its parent looked like one.
        if sources == Sources::Frontiers && (is_heavy || found.0.is_useless()) {
            return bisect(part, levels, Sources::Both, self.effort, random, progress, worker);
        }
        Ok(found)
    }

    fn order_side(
        &self,
        Side { parent, levels, global_ids, labels, label }: Side,
        inherited: Inherited,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<PartOutcome, Error> {
        inherited.progress.check()?;
        let mut kept: Vec<u32> = memory::zeroed(order.len() + 1)?;
        let mut count = 0;
        for (vertex, &found) in (0..).zip(labels) {
            kept[count] = vertex;
            count += usize::from(found == label);
        }
        kept.pop();
        let global_ids = &memory::collect(kept.iter().map(|&vertex| global_ids[vertex as usize]))?;
        let size = (parent.size() as u128 * count as u128 / labels.len() as u128) as usize;
        let cuts = |separator| {
            inherited.depth < DEEPEST && self.effort.cuts(count, size, separator, inherited.hubs)
        };
        // The inherited guess is too low if the ancestors were cut at narrow necks.
        let measured = || {
            estimate_separator(parent, labels, kept[count / 2], count)
                .map(|weight| weight - weight / 5)
        };
        if cuts(inherited.separator) || count >= FEWEST_MEASURED && cuts(Some(measured()?)) {
            return self.dissect_within(
                (parent, levels),
                kept,
                global_ids,
                inherited,
                order,
                worker,
            );
        }
        let greedy =
            self.greedy_order(global_ids, self.effort.score(inherited.hubs), inherited.progress)?;
        let weight = kept.iter().map(|&vertex| parent.weights[vertex as usize]).sum();
        let leaf = PartSize { vertices: count, size, weight };
        if inherited.depth == DEEPEST || !self.effort.should_also_dissect(leaf, &greedy) {
            order.copy_from_slice(&greedy.order);
            return Ok(PartOutcome::Greedy);
        }
        let progress = inherited.progress.part(0.0);
        let inherited = Inherited {
            sources: Sources::Both,
            separator: None,
            is_compared: true,
            progress,
            ..inherited
        };
        self.dissect_within((parent, levels), kept, global_ids, inherited, order, worker)?;
        self.keep_cheaper(global_ids, &greedy, order, worker)
    }

    /// Dissects the subgraph of `parent` on the vertices `kept`, which have these `global_ids`.
    fn dissect_within(
        &self,
        (parent, levels): (Weighted, &[coarsening::Level]),
        kept: Vec<u32>,
        global_ids: &[u32],
        inherited: Inherited,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<PartOutcome, Error> {
        let mut local_ids = memory::filled(parent.weights.len(), NONE)?;
        (0..).zip(&kept).for_each(|(id, &vertex)| local_ids[vertex as usize] = id);
        let graph = parent.graph.induced(&kept, &local_ids, worker)?;
        let weights = memory::collect(kept.iter().map(|&vertex| parent.weights[vertex as usize]))?;
        drop(local_ids);
        // Fresh coarse graphs give 1.5% fewer operations.
        let levels = if self.effort.is_frugal() { levels } else { &[] };
        let levels = multilevel::restrict(levels, kept, &weights, worker)?;
        self.dissect(Weighted::new(&graph, &weights), levels, global_ids, inherited, order, worker)
    }

    fn greedy_order(
        &self,
        global_ids: &[u32],
        score: Score,
        progress: ProgressCounter,
    ) -> Result<Greedy, Error> {
        self.whole.haloed(global_ids, &[])?.greedy_order(score, progress)
    }

    /// Replaces a dissected part's order by the greedy one, if that costs less.
    fn keep_cheaper(
        &self,
        global_ids: &[u32],
        greedy: &Greedy,
        order: &mut [u32],
        worker: &Worker,
    ) -> Result<PartOutcome, Error> {
        let dissected = self.whole.haloed(global_ids, order)?.candidate_cost(worker)?;
        let ratio = greedy.cost.seconds() / dissected.seconds();
        if ratio < 1.0 {
            self.splits.forget(order);
            order.copy_from_slice(&greedy.order);
            return Ok(PartOutcome::Greedy);
        }
        Ok(if ratio < CLOSE { PartOutcome::Inconclusive } else { PartOutcome::Dissected })
    }
}

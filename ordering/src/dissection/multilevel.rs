//! One multilevel run: Karypis and Kumar, SIAM J. Sci. Comput. 20 (1998), with vertex separators at
//! every level. O(edges) time.
//!
//! The graph is coarsened until it is tiny, and several separators are grown there. Each is projected
//! back level by level and refined; the worse half drops out at each level. If the tiny graph is nearly
//! complete, a cut of the edges competes with them.
//!
//! Coarsening is most of the time, so the two sides of a cut inherit their parts of its coarse graphs.

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory::OutOfMemory;

use super::breadth_first::BreadthFirstSearch;
use super::coarsening::{Grouping, Level};
use super::cut::{Cut, Weighted, keep_best};
use super::edges::boundary_cut;
use super::moves::FmRefiner;
use crate::Error;
use crate::random::Random;

/// Coarsening stops at this many vertices. More gave no better cuts.
const COARSEST: usize = 60;

/// An aggregate may weigh at most 1 / this of the graph, which is three times the mean weight of a
/// vertex of the coarsest graph.
const HEAVIEST_DIVISOR: u32 = COARSEST as u32 / 3;

/// One separator is grown for so many vertices of the finest graph, which keeps the tries to a small
/// fraction of the run.
const VERTICES_PER_TRY: usize = 200;
const MOST_TRIES: usize = 12;

/// The coarsest graph of a mesh has a lower mean degree than this, even with a wide stencil in 3D. That
/// of a mesh with enough long edges to mislead vertex separators has 25 to 40.
const SMALL_WORLD_DEGREE: u64 = 20;

/// The coarse graphs of a part, from the finest on.
pub(crate) type Hierarchy = Vec<Level>;

/// The hierarchy of a subgraph with the vertices `kept` and these `weights`. It is empty unless it reaches a tiny graph.
pub(super) fn restrict(
    levels: &[Level],
    mut kept: Vec<u32>,
    weights: &[u32],
    worker: &Worker,
) -> Result<Hierarchy, OutOfMemory> {
    let mut own = Hierarchy::new();
    for level in levels {
        if kept.len() <= COARSEST {
            break;
        }
        let restricted;
        (restricted, kept) = level.restricted(
            &kept,
            own.last().map_or(weights, |last| last.weighted().weights),
            worker,
        )?;
        own.push(restricted);
    }
    let serves = |coarsest: Weighted| {
        let heaviest = coarsest.weights.iter().fold(0, |most, &weight| weight.max(most));
        kept.len() <= COARSEST
            && heaviest <= 2 * (coarsest.total / HEAVIEST_DIVISOR)
            && !is_small_world(coarsest)
    };
    Ok(if own.last().is_some_and(|last| serves(last.weighted())) { own } else { Hierarchy::new() })
}

/// A run with a seed shuffles the vertices and so differs from others; one without reads memory in
/// the best order. It coarsens the graph unless it is given `levels`, and leaves there those that the sides may inherit.
pub(super) fn multilevel_cut(
    graph: Weighted,
    levels: &mut Hierarchy,
    seed: Option<u64>,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Cut, Error> {
    let mut random = Random(seed.unwrap_or(0));

    loop {
        let (fine, edge_weights) =
            levels.last().map_or((graph, &[][..]), |l| (l.weighted(), &l.edge_weights));
        if fine.weights.len() <= COARSEST {
            break;
        }
        progress.check()?;
        let shuffle = seed.map_or(0, |_| random.next());
        let grouping = Grouping { heaviest: graph.total / HEAVIEST_DIVISOR, shuffle };
        let Some(level) = Level::new(fine, edge_weights, grouping, worker)? else { break };
        levels.push(level);
    }

    let mut refiner = FmRefiner::new(graph.weights.len())?;
    let mut by_edges = None;
    if levels.last().is_some_and(|level| is_small_world(level.weighted())) {
        let mut cut = boundary_cut(graph, levels, &mut Random(seed.unwrap_or(0)), progress)?;
        refiner.refine(graph, &mut cut)?;
        by_edges = Some(cut);
    }
    let tries = (graph.weights.len() / VERTICES_PER_TRY).clamp(2, MOST_TRIES);
    let mut cuts = grown_cuts(levels.last().map_or(graph, Level::weighted), tries, &mut random)?;
    for coarse in (0..=levels.len()).rev() {
        let level = levels[..coarse].last();
        for cut in &mut cuts {
            progress.check()?;
            refiner.refine(level.map_or(graph, Level::weighted), cut)?;
        }
        let half = cuts.len().div_ceil(2);
        keep_best(&mut cuts, half);
        if let Some(level) = level {
            cuts.iter_mut()
                .try_for_each(|cut| cut.project(&level.aggregates).map(|finer| *cut = finer))?;
        }
    }
    levels.iter_mut().for_each(|level| level.edge_weights = Vec::new());
    if by_edges.is_some() {
        levels.clear();
    }
    cuts.extend(by_edges);
    keep_best(&mut cuts, 1);
    Ok(cuts.swap_remove(0))
}

/// Whether a coarsest graph is far denser than a mesh's. Each vertex counts by its weight, so that
/// stray components do not hide the rest.
fn is_small_world(Weighted { graph, weights, total }: Weighted) -> bool {
    let degrees = weights.iter().enumerate().map(|(v, &w)| graph.degree(v) as u64 * u64::from(w));
    let nearly_complete = 3 * weights.len() as u64 / 4;
    degrees.sum::<u64>() > SMALL_WORLD_DEGREE.min(nearly_complete) * u64::from(total)
}

/// Frontiers around random vertices or, if no component dominates, a cut between components.
fn grown_cuts(graph: Weighted, tries: usize, random: &mut Random) -> Result<Vec<Cut>, OutOfMemory> {
    let heaviest = (0..graph.weights.len()).max_by_key(|&vertex| graph.weights[vertex]);
    let first = BreadthFirstSearch::from(graph, heaviest.unwrap_or(0) as u32)?;
    if !first.reached_most(graph) {
        return Ok(vec![first.into_components(graph)]);
    }
    let mut starts = vec![first.farthest()];
    starts.extend((1..tries).map(|_| first.reached()[random.below(first.reached().len())]));
    starts.into_iter().map(|start| BreadthFirstSearch::from(graph, start)?.into_cut()).collect()
}

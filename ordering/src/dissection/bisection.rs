//! Finds one separator: the best of multilevel runs and of breadth-first frontiers, refined by minimum
//! cuts where that pays. O(edges) time for each candidate.

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory::OutOfMemory;

use super::band::lightest_in_band;
use super::breadth_first::BreadthFirstSearch;
use super::cut::{Cut, Weighted, keep_best};
use super::effort::{Effort, Search};
use super::hubs::cut_around_hubs;
use super::moves::FmRefiner;
use super::multilevel::{Hierarchy, multilevel_cut};
use super::numbering::cut_in_numbering;
use crate::Error;
use crate::random::Random;

/// A frontier is refined only if it costs at most this many times the multilevel cut. On irregular
/// meshes it costs about twice as much, and never catches up.
const NEAR: f32 = 1.4;

/// A frontier that costs at most this fraction of the multilevel cut shows that the graph is a regular
/// grid (a stencil).
const AHEAD: f32 = 0.97;

/// A band leaves each side at least this fraction of the graph, so that its cuts are of some use.
const KEPT_FRACTION: f32 = 0.22;

/// Which methods to try for a separator. A part resembles its parent, so a method that did much worse
/// there is not tried again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sources {
    Both,
    Frontiers,
    /// Multilevel runs, and the frontiers of just one breadth-first search, which find the straight
    /// cuts of a structured mesh.
    Multilevel,
}

/// A cut of a graph with two vertices or more, and the sources to use on its sides. Unless the
/// component of vertex 0 dominates, the graph is cut between components. A side may be empty, as
/// for a clique.
pub(crate) fn bisect(
    graph: Weighted,
    levels: &mut Hierarchy,
    sources: Sources,
    effort: Effort,
    random: &mut Random,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<(Cut, Sources), Error> {
    cut_around_hubs(graph, worker, |rest| {
        let levels = if rest.weights.len() == graph.weights.len() {
            &mut *levels
        } else {
            &mut Hierarchy::new()
        };
        best_cut(rest, levels, sources, effort, random, progress, worker)
    })
}

fn best_cut(
    graph: Weighted,
    levels: &mut Hierarchy,
    sources: Sources,
    effort: Effort,
    random: &mut Random,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<(Cut, Sources), Error> {
    if sources == Sources::Both && effort.is_frugal() {
        let cut = cut_in_numbering(graph)?;
        // Refinement seldom takes more than a third off a separator.
        if effort.is_good_enough(graph, cut.sizes[2] - cut.sizes[2] / 3) {
            let cut = refined(graph, cut)?;
            if effort.is_good_enough(graph, cut.sizes[2]) && !cut.is_useless() {
                return Ok((cut, sources));
            }
        }
    }
    let (mut cuts, next_sources) = if sources == Sources::Multilevel && effort.is_frugal() {
        progress.check()?;
        (vec![multilevel_cut(graph, levels, None, progress, worker)?], sources)
    } else {
        let first = BreadthFirstSearch::from(graph, 0)?;
        if !first.reached_most(graph) {
            return Ok((first.into_components(graph), sources));
        }
        progress.check()?;
        frontier_or_multilevel(graph, levels, first, sources, progress, worker)?
    };
    keep_best(&mut cuts, 2);
    let search = match next_sources {
        // No search has been seen to improve a stencil's diagonal cuts.
        Sources::Frontiers => Search::default(),
        _ => effort.search(graph, cuts[0].sizes[2]),
    };
    let seeds = (0..search.extra_runs).map(|_| random.next()).collect();
    for cut in graph.map(worker, seeds, |seed, worker| {
        multilevel_cut(graph, &mut Hierarchy::new(), Some(seed), progress, worker)
    }) {
        cuts.push(cut?);
    }
    keep_best(&mut cuts, 1 + search.extra_runs / 3);
    let cuts = graph.map(worker, cuts, |cut, _| straightened(graph, cut, search, progress));
    let mut cuts = cuts.into_iter().collect::<Result<Vec<Cut>, _>>()?;
    keep_best(&mut cuts, 1);
    Ok((cuts.swap_remove(0), if effort.is_thorough() { sources } else { next_sources }))
}

/// The cuts that are worth improving, given a first search, and the sources to use on their sides.
fn frontier_or_multilevel(
    graph: Weighted,
    levels: &mut Hierarchy,
    first: BreadthFirstSearch,
    sources: Sources,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<(Vec<Cut>, Sources), Error> {
    if sources == Sources::Frontiers {
        return Ok((vec![refined(graph, best_frontier(graph, first, true)?)?], sources));
    }
    let (frontier, multilevel) = graph.join(
        worker,
        |_| best_frontier(graph, first, sources == Sources::Both),
        |worker| multilevel_cut(graph, levels, None, progress, worker),
    );
    let (frontier, multilevel) = (frontier?, multilevel?);
    if frontier.cost() > NEAR * multilevel.cost() {
        return Ok((vec![multilevel], Sources::Multilevel));
    }
    let frontier = refined(graph, frontier)?;
    Ok(if frontier.cost() < AHEAD * multilevel.cost() {
        (vec![frontier], Sources::Frontiers)
    } else {
        (vec![multilevel, frontier], Sources::Both)
    })
}

/// The best frontier of the first search and, if `twice`, of another that starts from the first one's
/// farthest vertex, which is pseudo-peripheral.
fn best_frontier(
    graph: Weighted,
    first: BreadthFirstSearch,
    twice: bool,
) -> Result<Cut, OutOfMemory> {
    if !twice {
        return first.into_cut();
    }
    let second = BreadthFirstSearch::from(graph, first.farthest())?;
    if first.cost() <= second.cost() { first.into_cut() } else { second.into_cut() }
}

pub(super) fn refined(graph: Weighted, mut cut: Cut) -> Result<Cut, OutOfMemory> {
    FmRefiner::new(graph.weights.len())?.refine(graph, &mut cut)?;
    Ok(cut)
}

/// Replaces a cut by the lightest in a band around it. If that one is too unbalanced to be better, the
/// next band is narrower.
fn straightened(
    graph: Weighted,
    mut cut: Cut,
    search: Search,
    progress: ProgressCounter,
) -> Result<Cut, Error> {
    let mut scale = 1.0;
    for _ in 0..search.flows {
        progress.check()?;
        let reach = [0, 1].map(|side| {
            let spare = cut.sizes[side] as f32 - KEPT_FRACTION * graph.total as f32;
            (scale * spare.min(search.band * cut.sizes[2] as f32)) as u32
        });
        let Some(lightest) = lightest_in_band(graph, &cut, reach)? else { break };
        let is_lighter = lightest.sizes[2] < cut.sizes[2];
        let lightest = refined(graph, lightest)?;
        if lightest.cost() < cut.cost() {
            cut = lightest;
        } else {
            scale /= 2.0;
        }
        if !is_lighter {
            break;
        }
    }
    Ok(cut)
}

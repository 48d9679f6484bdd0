//! Separators of a graph with *hubs* (quasi-dense rows): vertices with far more neighbours than the
//! rest have, after Dollar and Scott, Numer. Linear Algebra Appl. 17 (2010).
//!
//! A few hubs bring all vertices close together, which spoils both coarsening and breadth-first
//! search. So the graph is cut without them. They then join the separator, and refinement releases
//! those that touch one side only. If the hubs that stay are a small fraction of the separator, no cut
//! of the whole graph can be much lighter. Otherwise the search is repeated with fewer hubs.

use std::cmp::Reverse;

use cholla_scheduler::Worker;
use cholla_support::memory;

use super::bisection::{Sources, refined};
use super::cut::{Cut, SEPARATOR, Weighted};
use crate::{Error, Graph, NONE};

/// The vertices of an irregular mesh may have so many neighbours, however few the others have.
const PLAIN_DEGREE: usize = 24;

/// A hub has more than this many times the mean degree of the vertices that are not hubs.
const HUB_OVER_MEAN: usize = 4;

/// A separator is accepted if hubs make up at most 1 / this of its weight.
const HARMLESS_DIVISOR: u32 = 4;

/// Each round leaves out the hubs found so far. The mean hardly falls after so many.
const MOST_ROUNDS: usize = 4;

/// The highest degree of a vertex that is not a hub.
fn plain_degree(graph: &Graph) -> usize {
    let degrees = || graph.starts.windows(2).map(|ends| (ends[1] - ends[0]) as usize);
    let mut limit = degrees().max().unwrap_or(0);
    let (mut ends, mut count) = (graph.neighbours.len(), graph.vertices());
    for _ in 0..MOST_ROUNDS {
        let lower = PLAIN_DEGREE.max(HUB_OVER_MEAN * ends / count.max(1));
        if lower >= limit {
            break;
        }
        limit = lower;
        let plain = degrees().filter(|&degree| degree <= limit);
        (ends, count) = plain.fold((0, 0), |(ends, count), degree| (ends + degree, count + 1));
    }
    limit
}

/// Whether four fifths of the other vertices' neighbours are hubs, as for observations and their
/// effects.
pub(super) fn dominate(graph: &Graph) -> bool {
    let limit = plain_degree(graph);
    let (mut plain_ends, mut to_hubs) = (graph.neighbours.len(), 0);
    for hub in (0..graph.vertices()).filter(|&vertex| graph.degree(vertex) > limit) {
        let neighbours = graph.neighbours(hub).iter();
        plain_ends -= neighbours.len();
        to_hubs += neighbours.filter(|&&other| graph.degree(other as usize) <= limit).count();
    }
    to_hubs > plain_ends - plain_ends / 5
}

/// Whether the degrees have a heavy tail, as in a social network: the hubs are more than a mesh's separator would hold,
/// have an eighth of all ends of edges, and range over more than a factor of 16. Minimum degree is usually better there
/// than dissection.
pub(super) fn have_heavy_tail(graph: &Graph) -> bool {
    let limit = plain_degree(graph);
    let hubs = || {
        (0..graph.vertices()).map(|vertex| graph.degree(vertex)).filter(|&degree| degree > limit)
    };
    hubs().count() > graph.vertices().isqrt()
        && 8 * hubs().sum::<usize>() > graph.neighbours.len()
        && hubs().any(|degree| degree > 16 * limit)
}

/// The weight of the hubs in a separator.
pub(super) fn weight_in(Weighted { graph, weights, .. }: Weighted, separator: &[u32]) -> u32 {
    let limit = plain_degree(graph);
    let hubs = separator.iter().filter(|&&vertex| graph.degree(vertex as usize) > limit);
    hubs.map(|&hub| weights[hub as usize]).sum()
}

/// The best cut that `bisect` finds with some or none of the hubs left out.
pub(super) fn cut_around_hubs(
    graph: Weighted,
    worker: &Worker,
    mut bisect: impl FnMut(Weighted) -> Result<(Cut, Sources), Error>,
) -> Result<(Cut, Sources), Error> {
    let (limit, mut hubs) = (plain_degree(graph.graph), Vec::new());
    for hub in (0..graph.weights.len()).filter(|&vertex| graph.graph.degree(vertex) > limit) {
        memory::push(&mut hubs, hub as u32)?;
    }
    hubs.sort_unstable_by_key(|&hub| (Reverse(graph.graph.degree(hub as usize)), hub));
    let mut best: Option<(Cut, Sources)> = None;
    loop {
        let found = if hubs.is_empty() {
            bisect(graph)?
        } else {
            cut_without(graph, &hubs, worker, &mut bisect)?
        };
        let weight = |hub: &u32| graph.weights[*hub as usize];
        let stayed = hubs.iter().filter(|&&hub| found.0.labels[hub as usize] == SEPARATOR);
        let stayed: u32 = stayed.map(weight).sum();
        let is_sure = stayed <= found.0.sizes[2] / HARMLESS_DIVISOR;
        let kept = best.filter(|best| best.0.cost() <= found.0.cost()).unwrap_or(found);
        if is_sure {
            return Ok(kept);
        }
        let mut budget = (kept.0.sizes[2] / HARMLESS_DIVISOR).min(stayed / 2);
        let fits = |hub: &&u32| budget.checked_sub(weight(hub)).map(|left| budget = left).is_some();
        hubs.truncate(hubs.iter().take_while(fits).count());
        best = Some(kept);
    }
}

fn cut_without(
    graph: Weighted,
    hubs: &[u32],
    worker: &Worker,
    bisect: &mut impl FnMut(Weighted) -> Result<(Cut, Sources), Error>,
) -> Result<(Cut, Sources), Error> {
    let vertices = graph.weights.len();
    let mut local_ids: Vec<u32> = memory::zeroed(vertices)?;
    hubs.iter().for_each(|&hub| local_ids[hub as usize] = NONE);
    let mut kept = memory::with_capacity(vertices - hubs.len())?;
    for (vertex, id) in (0..).zip(&mut local_ids).filter(|(_, id)| **id != NONE) {
        *id = kept.len() as u32;
        kept.push(vertex);
    }
    let rest = graph.graph.induced(&kept, &local_ids, worker)?;
    let weights = memory::collect(kept.iter().map(|&vertex| graph.weights[vertex as usize]))?;
    let rest = Weighted::new(&rest, &weights);
    let (Cut { labels, mut separator, mut sizes }, sources) = bisect(rest)?;

    let label = |&id: &u32| labels.get(id as usize).copied().unwrap_or(SEPARATOR);
    let labels = memory::collect(local_ids.iter().map(label))?;
    separator.iter_mut().for_each(|vertex| *vertex = kept[*vertex as usize]);
    memory::reserve(&mut separator, hubs.len())?;
    separator.extend_from_slice(hubs);
    sizes[2] += graph.total - rest.total;
    Ok((refined(graph, Cut { labels, separator, sizes })?, sources))
}

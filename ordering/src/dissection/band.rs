//! The lightest separator within a band around a given one, as a minimum cut: Sanders and Schulz,
//! "Advanced multilevel node separator algorithms", SEA 2016. This flow-based refinement straightens
//! bends that are too wide for moves of single vertices.
//!
//! Each vertex of the band becomes an entrance node and an exit node, joined by an arc whose capacity
//! is the vertex's weight. Each edge becomes two arcs of unlimited capacity, from the exit of either
//! end to the entrance of the other.

use cholla_support::Counts;
use cholla_support::memory::{self, OutOfMemory};

use super::cut::{Cut, SEPARATOR, Weighted, cost};
use super::flow::{Arc, Network};
use crate::NONE;

/// More than all weights together, yet it cannot overflow when flow is added to it.
const UNLIMITED: u32 = 1 << 31;

/// A minimum-weight separator within a band that takes up to `reach` of weight from each side of `cut`.
/// Of the two minimum cuts nearest to the sources and to the sinks, it is the one of lower cost. It may
/// be less balanced than `cut`, and so cost more.
pub(crate) fn lightest_in_band(
    graph: Weighted,
    cut: &Cut,
    reach: [u32; 2],
) -> Result<Option<Cut>, OutOfMemory> {
    let (band, numbers) = band(graph, cut, reach)?;
    let Some(network) = network(graph, cut, &band, &numbers)? else { return Ok(None) };
    let label = |with_sources: &[bool], index: usize| match with_sources[2 * index..][..2] {
        [true, false] => SEPARATOR,
        [_, exit] => u8::from(!exit),
        _ => unreachable!(),
    };
    let [one, other] = network.minimum_cuts()?.map(|with_sources| {
        let mut sizes = cut.sizes;
        for (index, &vertex) in band.iter().enumerate() {
            sizes[usize::from(cut.labels[vertex as usize])] -= graph.weights[vertex as usize];
            sizes[usize::from(label(&with_sources, index))] += graph.weights[vertex as usize];
        }
        (sizes, with_sources)
    });
    let (sizes, with_sources) = if cost(one.0) <= cost(other.0) { one } else { other };
    let mut labels = memory::collect(cut.labels.iter().copied())?;
    for (index, &vertex) in band.iter().enumerate() {
        labels[vertex as usize] = label(&with_sources, index);
    }
    let mut separator = band;
    separator.retain(|&vertex| labels[vertex as usize] == SEPARATOR);
    Ok(Some(Cut { labels, separator, sizes }))
}

/// The band's vertices in breadth-first order, and the number in it of each vertex, or `NONE`.
fn band(
    graph: Weighted,
    cut: &Cut,
    mut reach: [u32; 2],
) -> Result<(Vec<u32>, Vec<u32>), OutOfMemory> {
    let mut band = memory::collect(cut.separator.iter().copied())?;
    let mut numbers = memory::filled(cut.labels.len(), NONE)?;
    (0..).zip(&band).for_each(|(number, &vertex)| numbers[vertex as usize] = number);
    let mut next = 0;
    while let Some(&vertex) = band.get(next) {
        for &neighbour in graph.graph.neighbours(vertex as usize) {
            let other = neighbour as usize;
            if numbers[other] == NONE {
                let reach = &mut reach[usize::from(cut.labels[other])];
                if let Some(left) = reach.checked_sub(graph.weights[other]) {
                    (*reach, numbers[other]) = (left, band.len() as u32);
                    memory::push(&mut band, neighbour)?;
                }
            }
        }
        next += 1;
    }
    Ok((band, numbers))
}

/// Nodes `2i` and `2i + 1` are the entrance and the exit of `band[i]`. `None` if the arcs are too
/// many to number.
fn network(
    Weighted { graph, weights, .. }: Weighted,
    cut: &Cut,
    band: &[u32],
    numbers: &[u32],
) -> Result<Option<Network>, OutOfMemory> {
    let mut counts = Counts::<u32>::new(2 * band.len())?;
    let mut excess: Vec<i64> = memory::zeroed(2 * band.len())?;
    let mut total = 0;
    for (index, &vertex) in band.iter().enumerate() {
        // More than can flow through the vertex, so that no minimum cut falls outside the band.
        let plenty = i64::from(weights[vertex as usize]) + 1;
        let mut arcs = 1;
        for &neighbour in graph.neighbours(vertex as usize) {
            match (numbers[neighbour as usize], cut.labels[neighbour as usize]) {
                (NONE, 0) => excess[2 * index] = plenty,
                (NONE, _) => excess[2 * index + 1] = -plenty,
                _ => arcs += 1,
            }
        }
        counts.add(2 * index, arcs as u32);
        counts.add(2 * index + 1, arcs as u32);
        total += 2 * arcs;
    }
    if total > u32::MAX as usize {
        return Ok(None);
    }
    let (mut cursors, mut arcs) = (counts.into_cursors(), memory::filled(total, Arc::default())?);
    let mut add = |tail: u32, head: u32, capacity: u32| {
        let (forward, backward) = (cursors.next(tail as usize), cursors.next(head as usize));
        arcs[forward] = Arc { head, reverse: backward as u32, capacity };
        arcs[backward] = Arc { head: tail, reverse: forward as u32, capacity: 0 };
    };
    for (number, &vertex) in (0..).zip(band) {
        add(2 * number, 2 * number + 1, weights[vertex as usize]);
        let others = graph.neighbours(vertex as usize).iter().map(|&other| numbers[other as usize]);
        for other in others.filter(|&other| other != NONE) {
            add(2 * number + 1, 2 * other, UNLIMITED);
        }
    }
    Ok(Some(Network { starts: cursors.into_starts(), arcs, excess }))
}

//! Coarsening by heavy-edge matching and aggregation. It contracts small groups of neighbours into
//! single vertices: Karypis and Kumar, SIAM J. Sci. Comput. 20 (1998). O(edges) time.
//!
//! Vertices are visited nearly in storage order, so that memory is read in order. A large graph is cut
//! into blocks of consecutive vertices, which no aggregate crosses and which are processed in parallel.
//! The blocks depend on the graph alone.

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use super::cut::Weighted;
use crate::{Graph, NONE, pieces};

/// The least number of vertices in a block. Smaller blocks would cut too many of a mesh's edges.
const BLOCK_VERTICES: usize = 1 << 15;

/// Each block has a table over all aggregates, so their number is bounded.
const MOST_BLOCKS: usize = 32;

/// Vertices are shuffled within windows of this many, which stay in the cache.
const WINDOW: usize = 256;

/// The finest graph has no heavy edges to follow and is the costliest to copy, so its aggregates
/// have up to this many members. Later ones are pairs.
const FIRST_MEMBERS: usize = 6;

/// A coarser graph.
pub(crate) struct Level {
    graph: Graph,
    weights: Vec<u32>,
    total: u32,
    /// For each end of an edge, its weight: the number of edges of the finest graph that it stands for.
    pub(super) edge_weights: Vec<u32>,
    /// For each vertex of the finer graph, the vertex here that holds it.
    pub(super) aggregates: Vec<u32>,
}

/// How to form aggregates.
#[derive(Clone, Copy)]
pub(super) struct Grouping {
    /// The most that an aggregate may weigh.
    pub(super) heaviest: u32,
    /// Chooses the order of visits. Zero is storage order.
    pub(super) shuffle: u64,
}

/// The aggregates of one block: the members of each are a list through `next`.
struct Block {
    vertices: Range<usize>,
    leaders: Vec<u32>,
    weights: Vec<u32>,
    next: Vec<u32>,
}

impl Level {
    /// `None` if the graph hardly shrinks. Empty `edge_weights` stand for ones.
    pub(super) fn new(
        fine: Weighted,
        edge_weights: &[u32],
        grouping: Grouping,
        worker: &Worker,
    ) -> Result<Option<Self>, OutOfMemory> {
        let vertices = fine.weights.len();
        let mut aggregates = memory::zeroed(vertices)?;
        let mut try_grouping = |count: usize, adopts: bool| {
            aggregates.fill(NONE);
            let ranges = pieces::cut(vertices, count, |vertex| vertex);
            let group =
                |block, ids: &mut _| group(fine, edge_weights, grouping, adopts, block, ids);
            let blocks =
                pieces::map_parts(&ranges, &mut aggregates, |vertex| vertex, worker, group);
            let blocks = blocks.into_iter().collect::<Result<Vec<Block>, OutOfMemory>>()?;
            let left: usize = blocks.iter().map(|block| block.leaders.len()).sum();
            Ok::<_, OutOfMemory>((4 * left <= 3 * vertices).then_some(blocks))
        };
        let mut blocks = try_grouping((vertices / BLOCK_VERTICES).clamp(1, MOST_BLOCKS), false)?;
        if blocks.is_none() {
            // Most neighbours were in other blocks, as in an expander, or matched already, as around a hub.
            blocks = try_grouping(1, true)?;
        }
        let Some(blocks) = blocks else { return Ok(None) };
        let mut size = blocks[0].leaders.len();
        for block in &blocks[1..] {
            aggregates[block.vertices.clone()].iter_mut().for_each(|id| *id += size as u32);
            size += block.leaders.len();
        }

        let contract = |block, _: &Worker| contract(fine, edge_weights, &aggregates, size, block);
        let mut parts = fine.map(worker, blocks, contract).into_iter();
        let mut level = parts.next().expect("there is a block")?;
        for part in parts {
            level.append(part?)?;
        }
        level.aggregates = aggregates;
        Ok(Some(level))
    }

    pub(super) fn weighted(&self) -> Weighted<'_> {
        Weighted { graph: &self.graph, weights: &self.weights, total: self.total }
    }

    /// This level for a subgraph of the finer one, whose vertices are `kept` and have these `weights`. Also returns the
    /// vertices of this level that remain. An edge may remain that only vertices outside the subgraph made, which
    /// is harmless to a separator. The result has no edge weights.
    pub(super) fn restricted(
        &self,
        kept: &[u32],
        weights: &[u32],
        worker: &Worker,
    ) -> Result<(Self, Vec<u32>), OutOfMemory> {
        let mut aggregates =
            memory::collect(kept.iter().map(|&vertex| self.aggregates[vertex as usize]))?;
        // First the weight that each vertex keeps, and then its new number.
        let mut table: Vec<u32> = memory::zeroed(self.weights.len())?;
        aggregates
            .iter()
            .zip(weights)
            .for_each(|(&aggregate, &weight)| table[aggregate as usize] += weight);
        let most = table.len().min(kept.len()) + 1;
        let (mut remaining, mut weights, mut count) =
            (memory::zeroed(most)?, memory::zeroed(most)?, 0);
        for (vertex, entry) in (0..).zip(&mut table) {
            (remaining[count], weights[count]) = (vertex, *entry);
            let remains = *entry > 0;
            *entry = if remains { count as u32 } else { NONE };
            count += usize::from(remains);
        }
        remaining.truncate(count);
        weights.truncate(count);
        aggregates.iter_mut().for_each(|aggregate| *aggregate = table[*aggregate as usize]);
        let (graph, total) =
            (self.graph.induced(&remaining, &table, worker)?, weights.iter().sum());
        Ok((Self { graph, weights, total, edge_weights: Vec::new(), aggregates }, remaining))
    }

    fn append(&mut self, part: Self) -> Result<(), OutOfMemory> {
        let offset = self.graph.neighbours.len() as u32;
        memory::reserve(&mut self.graph.starts, part.weights.len())?;
        self.graph.starts.extend(part.graph.starts[1..].iter().map(|end| end + offset));
        for (whole, part) in [
            (&mut self.graph.neighbours, part.graph.neighbours),
            (&mut self.edge_weights, part.edge_weights),
            (&mut self.weights, part.weights),
        ] {
            memory::reserve(whole, part.len())?;
            whole.extend(part);
        }
        Ok(())
    }
}

/// Numbers the aggregates of a block from 0, in `ids`. If it `adopts`, a vertex whose neighbours are
/// all matched joins one of their aggregates, which costs some quality on meshes.
fn group(
    Weighted { graph, weights, .. }: Weighted,
    edge_weights: &[u32],
    Grouping { heaviest, shuffle }: Grouping,
    adopts: bool,
    vertices: Range<usize>,
    ids: &mut [u32],
) -> Result<Block, OutOfMemory> {
    let (first, size) = (vertices.start, ids.len());
    let weights = &weights[first..][..size];
    let mut block = Block {
        vertices,
        leaders: memory::with_capacity(size)?,
        weights: memory::with_capacity(size)?,
        next: memory::filled(size, NONE)?,
    };
    let window = WINDOW.min(size.next_power_of_two());
    let (stride, shift) = (shuffle as usize | 1, (shuffle >> 32) as usize);
    for visit in 0..size.next_multiple_of(window) {
        let leader =
            visit & !(window - 1) | visit.wrapping_mul(stride).wrapping_add(shift) & (window - 1);
        if ids.get(leader) != Some(&NONE) {
            continue;
        }
        let (id, range) = (block.leaders.len() as u32, graph.range(first + leader));
        let neighbours = &graph.neighbours[range.clone()];
        let local = |neighbour: u32| (neighbour as usize).wrapping_sub(first);
        let mut weight = weights[leader];
        let mut add_member = |member: usize, leader: usize| {
            block.next[member] = std::mem::replace(&mut block.next[leader], member as u32);
        };
        if edge_weights.is_empty() {
            let mut vacancies = FIRST_MEMBERS - 1;
            for member in neighbours.iter().map(|&neighbour| local(neighbour)) {
                if ids.get(member) == Some(&NONE) && weight + weights[member] <= heaviest {
                    (ids[member], weight, vacancies) =
                        (id, weight + weights[member], vacancies - 1);
                    add_member(member, leader);
                    if vacancies == 0 {
                        break;
                    }
                }
            }
        } else {
            let (mut best, mut best_rating) = (usize::MAX, 0.0);
            for (&neighbour, &edge_weight) in neighbours.iter().zip(&edge_weights[range.clone()]) {
                let member = local(neighbour);
                if member < size {
                    let is_free = (ids[member] == NONE) & (weight + weights[member] <= heaviest);
                    let rating = (edge_weight * u32::from(is_free)) as f32
                        / (weight + weights[member]) as f32;
                    (best, best_rating) =
                        if rating > best_rating { (member, rating) } else { (best, best_rating) };
                }
            }
            if best < size {
                (ids[best], weight) = (id, weight + weights[best]);
                add_member(best, leader);
            }
        }
        if adopts && weight == weights[leader] {
            let (mut best, mut best_rating) = (usize::MAX, 0.0);
            for (index, &neighbour) in range.zip(neighbours) {
                let id = ids.get(local(neighbour)).map_or(usize::MAX, |&id| id as usize);
                if let Some(&host) = block.weights.get(id).filter(|&&w| w + weight <= heaviest) {
                    let rating = edge_weights.get(index).map_or(1.0, |&s| s as f32) / host as f32;
                    if rating > best_rating {
                        (best, best_rating) = (id, rating);
                    }
                }
            }
            if let Some(host) = block.weights.get_mut(best) {
                (ids[leader], *host) = (best as u32, *host + weight);
                add_member(leader, block.leaders[best] as usize);
                continue;
            }
        }
        ids[leader] = id;
        block.leaders.push(leader as u32);
        block.weights.push(weight);
    }
    Ok(block)
}

/// The lists of one block's aggregates, in a coarse graph of `size` vertices.
fn contract(
    fine: Weighted,
    fine_edge_weights: &[u32],
    aggregates: &[u32],
    size: usize,
    Block { vertices, leaders, weights, next }: Block,
) -> Result<Level, OutOfMemory> {
    let graph = fine.graph;
    let most = (graph.starts[vertices.end] - graph.starts[vertices.start]) as usize;
    let mut starts = memory::zeroed(leaders.len() + 1)?;
    // The final entry collects the edges inside aggregates.
    let mut neighbours: Vec<u32> = memory::zeroed(most + 1)?;
    let mut edge_weights: Vec<u32> = memory::zeroed(most + 1)?;
    // One past where each aggregate was last listed.
    let mut positions: Vec<u32> = memory::zeroed(size)?;
    let mut length = 0;
    for (&leader, end) in leaders.iter().zip(&mut starts[1..]) {
        let (own, start) = (aggregates[vertices.start + leader as usize] as usize, length);
        positions[own] = most as u32 + 1;
        let mut add = |neighbour: u32, edge_weight: u32| {
            let aggregate = aggregates[neighbour as usize];
            let position = &mut positions[aggregate as usize];
            let is_new = *position <= start;
            length += u32::from(is_new);
            *position = std::hint::select_unpredictable(is_new, length, *position);
            let index = *position as usize - 1;
            neighbours[index] = aggregate;
            edge_weights[index] = edge_weights[index].wrapping_add(edge_weight);
        };
        let mut member = leader;
        while member != NONE {
            let range = graph.range(vertices.start + member as usize);
            let list = graph.neighbours[range.clone()].iter();
            if fine_edge_weights.is_empty() {
                list.for_each(|&neighbour| add(neighbour, 1));
            } else {
                list.zip(&fine_edge_weights[range]).for_each(|(&neighbour, &s)| add(neighbour, s));
            }
            member = next[member as usize];
        }
        (positions[own], *end) = (0, length);
    }
    neighbours.truncate(length as usize);
    edge_weights.truncate(length as usize);
    let graph = Graph { starts, neighbours };
    Ok(Level { graph, weights, total: fine.total, edge_weights, aggregates: Vec::new() })
}

//! Variables with long lists, such as quasi-dense rows, whose updates are deferred.
//!
//! To update a *hub* costs the length of its list at each step that touches it, which is quadratic in
//! all. So a hub joins cliques and counts in its neighbours' degrees like any variable, but its own
//! list goes stale, and its score rests on a lower bound for its degree. Both are brought up to date
//! when that score is the least. A hub is thus eliminated as early as its true degree allows.

use cholla_support::memory::{self, OutOfMemory};

use super::{ABSORBED, HUB, Node, QuotientGraph};
use crate::Graph;

/// A list of at most this many entries is always updated at once.
const SHORT_LIST: usize = 32;

/// A hub's list is more than this many times as long as the mean.
const LONG_OVER_MEAN: usize = 4;

#[derive(Default)]
pub(super) struct Hubs {
    /// For each vertex, how many updates its list has missed. Empty if there are no hubs.
    missed: Vec<u32>,
    /// The hubs of the pivot's clique.
    pub(super) in_clique: Vec<u32>,
    /// The variables of a list, while its elements are being rewritten.
    variables: Vec<u32>,
}

impl Hubs {
    /// Finds the hubs, and marks their nodes.
    pub(super) fn new(graph: &Graph, nodes: &mut [Node]) -> Result<Self, OutOfMemory> {
        let ends = graph.neighbours.len();
        let longest_plain_list = SHORT_LIST.max(LONG_OVER_MEAN * ends / nodes.len().max(1));
        let long = || (0..nodes.len()).map(|v| graph.degree(v)).filter(|&d| d > longest_plain_list);
        let Some(longest) = long().max() else { return Ok(Self::default()) };
        let in_clique = memory::with_capacity(long().count())?;
        let variables = memory::with_capacity(longest)?;
        for node in nodes.iter_mut().filter(|node| node.length as usize > longest_plain_list) {
            node.elements = HUB;
        }
        Ok(Self { missed: memory::zeroed(nodes.len())?, in_clique, variables })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.missed.is_empty()
    }
}

/// The weight of those of an element's hubs that are in the pivot's clique.
#[inline]
pub(super) fn weight_in_clique(element: Node, nodes: &[Node], pool: &[u32]) -> u64 {
    let listed = &pool[element.start as usize..][..element.elements as usize];
    let weight = |&variable: &u32| {
        let Node { elements, weight, .. } = nodes[variable as usize];
        u64::from(weight.min(0).unsigned_abs() * u32::from(elements == HUB))
    };
    listed.iter().map(weight).sum()
}

impl QuotientGraph {
    /// Lists the clique's hubs at the start of the new element, and queues them again. Each has lost no
    /// more than the `eliminated` weight, and has the rest of the clique as neighbours.
    pub(super) fn requeue_hubs(&mut self, pivot: u32, eliminated: u32, clique_weight: u32) {
        for &hub in &self.hubs.in_clique {
            let node = &mut self.nodes[hub as usize];
            node.weight = -node.weight;
            let weight = node.weight as u32;
            node.degree = node.degree.saturating_sub(eliminated).max(clique_weight - weight);
            if hub < self.free {
                self.queue.insert(hub, self.score.of(node.degree, clique_weight - weight, weight));
            }
            self.hubs.missed[hub as usize] += 1;
            self.pool.push(hub);
        }
        self.nodes[pivot as usize].elements = self.hubs.in_clique.len() as u32;
    }

    /// Brings a hub's list and degree up to date, and queues it again. It becomes a plain variable if
    /// deferring its updates has saved less work than this refresh took.
    pub(super) fn refresh(&mut self, hub: u32) {
        let Self { nodes, pool, hubs, clock, .. } = self;
        let Node { start, weight, .. } = nodes[hub as usize];
        let (mut end, mut degree, mut largest, mut work) = (start as usize, 0, weight as u32, 0);
        hubs.variables.clear();
        let is_new = |nodes: &mut [Node], node: u32| {
            std::mem::replace(&mut nodes[node as usize].mark, *clock) != *clock
        };
        is_new(nodes, hub);
        for index in nodes[hub as usize].list() {
            if let Some(&[.., near, _, _, _, far]) = pool[index..].first_chunk::<9>() {
                memory::prefetch(nodes, far as usize);
                memory::prefetch(pool, nodes[near as usize].start as usize);
            }
            let listed = covering(nodes, pool[index]);
            let node = nodes[listed as usize];
            if node.weight > 0 {
                hubs.variables.push(listed);
            } else if node.length > 0 && is_new(nodes, listed) {
                pool[end] = listed;
                (end, largest) = (end + 1, largest.max(node.degree));
                work += u64::from(node.length);
                for &variable in &pool[node.list()] {
                    let weight = nodes[variable as usize].weight as u32;
                    degree += weight * u32::from(is_new(nodes, variable));
                }
            }
        }
        let elements = end as u32 - start;
        for &variable in &hubs.variables {
            if is_new(nodes, variable) {
                pool[end] = variable;
                end += 1;
                degree += nodes[variable as usize].weight as u32;
            }
        }
        *clock += 1;
        self.work += work as usize;

        let length = end - start as usize;
        let saved = u64::from(std::mem::take(&mut hubs.missed[hub as usize])) * length as u64;
        let node = &mut nodes[hub as usize];
        (node.length, node.degree) = (length as u32, degree);
        if length <= SHORT_LIST || saved <= work {
            node.elements = elements;
        }
        self.queue.insert(hub, self.score.of(degree, largest - weight as u32, weight as u32));
    }
}

/// The live element that covers an absorbed one. Any other node stands for itself.
#[inline]
fn covering(nodes: &mut [Node], mut node: u32) -> u32 {
    let mut root = node;
    while nodes[root as usize].mark == ABSORBED {
        root = nodes[root as usize].elements;
    }
    while node != root {
        node = std::mem::replace(&mut nodes[node as usize].elements, root);
    }
    root
}

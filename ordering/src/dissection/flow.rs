//! Maximum flow by the FIFO push-relabel method, with global relabelling: Goldberg and Tarjan, J. ACM
//! 35 (1988). O(nodes³) at worst, and a few dozen passes on a band of a mesh.

use std::collections::VecDeque;

use cholla_support::memory::{self, OutOfMemory};

use crate::NONE;

#[derive(Clone, Copy, Default)]
pub(super) struct Arc {
    pub(super) head: u32,
    /// The index of the opposite arc.
    pub(super) reverse: u32,
    /// The residual capacity: how much more flow it can carry.
    pub(super) capacity: u32,
}

/// A residual network with any number of sources and sinks.
pub(super) struct Network {
    /// The arcs out of node `v` are `arcs[starts[v]..starts[v + 1]]`.
    pub(super) starts: Vec<u32>,
    pub(super) arcs: Vec<Arc>,
    /// Each node's excess flow. A negative value marks a sink, and is the flow that it can still absorb.
    pub(super) excess: Vec<i64>,
}

impl Network {
    /// Moves as much excess as possible to the sinks. Returns, for the two extreme minimum cuts,
    /// whether each node lies on the side of the sources.
    pub(super) fn minimum_cuts(mut self) -> Result<[Vec<bool>; 2], OutOfMemory> {
        let nodes = self.excess.len();
        let mut heights = memory::zeroed(nodes)?;
        let mut queue = memory::with_capacity(nodes)?;
        let mut active = VecDeque::from(memory::with_capacity(nodes)?);
        loop {
            self.distances(true, &mut heights, &mut queue);
            active.clear();
            active.extend(queue.iter().rev().filter(|&&node| self.excess[node as usize] > 0));
            if active.is_empty() {
                break;
            }
            // Local relabelling underestimates the distances more and more, so a global one follows.
            let mut relabels = queue.len().div_ceil(2);
            while let Some(node) = active.pop_front().filter(|_| relabels > 0) {
                relabels -= usize::from(self.discharge(node as usize, &mut heights, &mut active));
            }
        }
        let nearest_sinks = memory::collect(heights.iter().map(|&height| height == NONE))?;
        self.distances(false, &mut heights, &mut queue);
        Ok([nearest_sinks, memory::collect(heights.iter().map(|&height| height != NONE))?])
    }

    /// Pushes a node's excess downhill, and raises the node if any is left. Says whether it did.
    #[inline]
    fn discharge(&mut self, node: usize, heights: &mut [u32], active: &mut VecDeque<u32>) -> bool {
        let (height, mut lowest) = (heights[node], NONE);
        for index in self.starts[node] as usize..self.starts[node + 1] as usize {
            let Arc { head, reverse, capacity } = self.arcs[index];
            let head_height = if capacity > 0 { heights[head as usize] } else { NONE };
            if head_height >= height {
                lowest = lowest.min(head_height);
                continue;
            }
            let amount = self.excess[node].min(i64::from(capacity));
            self.arcs[index].capacity -= amount as u32;
            self.arcs[reverse as usize].capacity += amount as u32;
            self.excess[node] -= amount;
            self.excess[head as usize] += amount;
            if (1..=amount).contains(&self.excess[head as usize]) {
                active.push_back(head);
            }
            if self.excess[node] == 0 {
                return false;
            }
        }
        heights[node] = lowest.saturating_add(1);
        if heights[node] != NONE {
            active.push_back(node as u32);
        }
        true
    }

    /// Distances along arcs with residual capacity, to the sinks or from the excess, and `NONE` where
    /// there is no path. Leaves the nodes reached in `queue`, the nearest first.
    fn distances(&self, to_sinks: bool, distances: &mut [u32], queue: &mut Vec<u32>) {
        queue.clear();
        for (node, (distance, &excess)) in (0..).zip(distances.iter_mut().zip(&self.excess)) {
            *distance = NONE;
            if if to_sinks { excess < 0 } else { excess > 0 } {
                *distance = 0;
                queue.push(node);
            }
        }
        let mut next = 0;
        while let Some(&node) = queue.get(next) {
            let node = node as usize;
            for arc in &self.arcs[self.starts[node] as usize..self.starts[node + 1] as usize] {
                if distances[arc.head as usize] == NONE {
                    let capacity = if to_sinks {
                        self.arcs[arc.reverse as usize].capacity
                    } else {
                        arc.capacity
                    };
                    if capacity > 0 {
                        distances[arc.head as usize] = distances[node] + 1;
                        queue.push(arc.head);
                    }
                }
            }
            next += 1;
        }
    }
}

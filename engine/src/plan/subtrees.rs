//! The leaf subtrees of a postordered forest: the largest ones under a bound on their work. They lie
//! under the layer of Geist and Ng (Int. J. Parallel Program. 18, 1989). O(n) time.

use std::ops::Range;

use cholla_ordering::NONE;
use cholla_support::memory;

use crate::Result;

/// Panels, or other nodes of a tree, that one task takes in turn, as ascending runs.
#[derive(Clone, Debug, Default)]
pub struct PanelRuns {
    pub runs: Vec<Range<u32>>,
    pub weight: f64,
}

impl PanelRuns {
    pub(super) fn add(&mut self, nodes: Range<u32>, weight: f64) -> Result<()> {
        self.weight += weight;
        match self.runs.last_mut() {
            Some(last) if last.end == nodes.start => last.end = nodes.end,
            _ => memory::push(&mut self.runs, nodes)?,
        }
        Ok(())
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.runs.iter().flat_map(|run| run.start as usize..run.end as usize)
    }
}

/// For each node, the sum of the weights in its subtree.
pub(crate) fn subtree_weights(parents: &[u32], weights: &[f64]) -> Result<Vec<f64>> {
    let mut subtree = memory::collect(weights.iter().copied())?;
    for (node, &parent) in parents.iter().enumerate() {
        if parent != NONE {
            subtree[parent as usize] += subtree[node];
        }
    }
    Ok(subtree)
}

/// Tasks of whole subtrees that weigh at most `granularity` each, and the task of every node. The
/// nodes whose subtree is heavier have `NONE`. No task depends on another.
pub(crate) fn leaf_subtrees(
    parents: &[u32],
    weights: &[f64],
    granularity: f64,
) -> Result<(Vec<PanelRuns>, Vec<u32>)> {
    let subtree = subtree_weights(parents, weights)?;
    let mut subtrees: Vec<PanelRuns> = Vec::new();
    let mut task_of = memory::filled(parents.len(), NONE)?;
    let mut first = 0;
    for (node, &parent) in parents.iter().enumerate() {
        if subtree[node] <= granularity {
            if parent != NONE && subtree[parent as usize] <= granularity {
                continue;
            }
            let is_inside = |&parent: &u32| parent as usize <= node;
            assert!(parents[first..node].iter().all(is_inside), "the forest is not postordered");
            if subtrees.last().is_none_or(|last| last.weight + subtree[node] > granularity) {
                memory::push(&mut subtrees, PanelRuns::default())?;
            }
            let last = subtrees.len() - 1;
            subtrees[last].add(first as u32..node as u32 + 1, subtree[node])?;
            task_of[first..=node].fill(last as u32);
        }
        first = node + 1;
    }
    Ok((subtrees, task_of))
}

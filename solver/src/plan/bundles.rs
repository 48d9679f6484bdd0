//! Cuts the light subtrees off a postordered forest, and bundles them. O(n) time.

use std::ops::Range;

use cholla_ordering::NONE;
use cholla_support::memory;

use crate::Result;

/// Nodes that one task takes in turn, as ascending runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bundle {
    pub runs: Vec<Range<u32>>,
    pub weight: f64,
}

impl Bundle {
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

/// Bundles of whole subtrees that weigh at most `grain` each, and the bundle of every node. The
/// nodes whose subtree is heavier have `NONE`. No bundle depends on another.
pub(crate) fn light_subtrees(
    parents: &[u32],
    weights: &[f64],
    grain: f64,
) -> Result<(Vec<Bundle>, Vec<u32>)> {
    let mut subtree = memory::collect(weights.iter().copied())?;
    for (node, &parent) in parents.iter().enumerate() {
        if parent != NONE {
            subtree[parent as usize] += subtree[node];
        }
    }
    let mut bundles: Vec<Bundle> = Vec::new();
    let mut bundle_of = memory::filled(parents.len(), NONE)?;
    let mut first = 0;
    for (node, &parent) in parents.iter().enumerate() {
        if subtree[node] <= grain {
            if parent != NONE && subtree[parent as usize] <= grain {
                continue;
            }
            let is_inside = |&parent: &u32| parent as usize <= node;
            assert!(parents[first..node].iter().all(is_inside), "the forest is not postordered");
            if bundles.last().is_none_or(|last| last.weight + subtree[node] > grain) {
                bundles.push(Bundle::default());
            }
            let last = bundles.len() - 1;
            bundles[last].add(first as u32..node as u32 + 1, subtree[node])?;
            bundle_of[first..=node].fill(last as u32);
        }
        first = node + 1;
    }
    Ok((bundles, bundle_of))
}

//! Subforest-to-subcube mapping: Gupta, Karypis and Kumar, IEEE Trans. Parallel Distrib. Syst. 8(5), 1997. About O(panels) time,
//! and O(ranks) more for each shared panel.
//!
//! A group of ranks divides its forest in two, and itself in proportion. Where no cut is even enough, the whole group shares the
//! top of one tree, and tries again with that tree's branches. A group of one rank keeps its forest. So the ranks have equal work in
//! their subtrees, and equal work above them. Equal totals would not do, since all take the sources in one order.
//!
//! The panels between two branch points form a *chain*, and are dealt to the ranks of its group in turn. The turn always goes to the
//! rank that is furthest below its share, so what rounding gives a rank low in the tree is taken from it higher up.
//!
//! A large group forms a grid. Each of its rows gets some pieces of every large panel, so that a rank receives only a fraction of
//! each source: Rothberg and Schreiber, Supercomputing 1994.

use std::ops::Range;

use cholla_support::{Jagged, memory};

use super::Owners;
use crate::Result;
use crate::plan::{MOST_PIECES, Panels, Pieces, subtree_weights};

/// What a fraction of the factor's entries weighs beside the same fraction of its work. At 0.05 a rank of 16 got over 1.5 times its share
/// of a cube's entries, and at 0.5 the replay on 64 ranks took a tenth longer.
const MEMORY_WEIGHT: f64 = 0.25;

/// A cut is even enough if it gives no rank more than this fraction beyond its share of the forest.
const TOLERANCE: f64 = 0.01;

/// The weights that follow are fractions of a rank's share. A subtree below the top of the tree is cut only above this weight. Its
/// shared panels would have to wait for all that comes before them in the order of memory.
const LARGEST_LOW_SUBTREE: f64 = 0.5;

/// Subtrees that together weigh less than this make no branch point. They stay with their parent.
const LEAST_BRANCH: f64 = 0.005;

/// A panel with less work, about 60 µs, is not worth a message of its own. Such panels are dealt in runs of this weight.
const LIGHT_WORK: f64 = 2e6;
const RUN_WEIGHT: f64 = 0.05;

/// The tree of the panels, with their weights.
struct Tree<'a> {
    /// The roots are the children of one more panel.
    children: Jagged<u32>,
    is_top: &'a [bool],
    own: Vec<f64>,
    subtree: Vec<f64>,
}

/// Panels from the top down, each with its weight and that of the children that stay with it.
type Chain = Vec<(usize, f64)>;

impl Tree<'_> {
    fn may_share(&self, panel: usize) -> bool {
        self.is_top[panel] || self.subtree[panel] > LARGEST_LOW_SUBTREE
    }

    fn weight(&self, forest: &[u32]) -> f64 {
        forest.iter().map(|&root| self.subtree[root as usize]).sum()
    }

    /// The chain that starts at a root, and the branches under it.
    fn chain(&self, mut panel: usize) -> Result<(Chain, &[u32])> {
        let mut chain = Vec::new();
        loop {
            let children = self.children.list(panel);
            let all = children.iter().map(|&child| child as usize);
            let heaviest = all.max_by(|&a, &b| self.subtree[a].total_cmp(&self.subtree[b]));
            let rest = |child: usize| self.subtree[panel] - self.subtree[child];
            let continues = |&child: &usize| {
                self.may_share(child) && rest(child) - self.own[panel] < LEAST_BRANCH
            };
            let Some(next) = heaviest.filter(continues) else {
                return Ok(memory::push(&mut chain, (panel, self.own[panel]))
                    .map(|()| (chain, children))?);
            };
            memory::push(&mut chain, (panel, rest(next)))?;
            panel = next;
        }
    }

    /// The best cut of a forest for so many ranks, if it has several trees: the trees and the ranks before it, and the greatest load of
    /// a rank beyond its share. Of the cuts that are even enough it takes the one that is nearest to halves.
    fn best_cut(&self, forest: &[u32], ranks: usize) -> Option<(usize, usize, f64)> {
        let (share, mut before) = (self.weight(forest) / ranks as f64, 0.0);
        let cuts = (1..forest.len()).map(|trees| {
            before += self.subtree[forest[trees - 1] as usize] / share;
            let first = (before.round() as usize).clamp(1, ranks - 1);
            let loads = [before / first as f64, (ranks as f64 - before) / (ranks - first) as f64];
            (trees, first, loads[0].max(loads[1]) - 1.0)
        });
        let key = |&(_, first, excess): &(usize, usize, f64)| {
            (
                excess.max(TOLERANCE).to_bits(),
                (2 * first).abs_diff(ranks) / 2,
                excess.abs().to_bits(),
            )
        };
        cuts.min_by_key(key)
    }

    /// The index of the tree at this fraction of a forest's weight.
    fn tree_at(&self, forest: &[u32], fraction: f64) -> usize {
        let mut left = fraction * self.weight(forest);
        let is_past = |&root: &u32| {
            left -= self.subtree[root as usize];
            left < 0.0
        };
        forest.iter().position(is_past).unwrap_or(forest.len() - 1)
    }
}

/// For each rank, the weight that it has been dealt.
struct Loads(Vec<f64>);

impl Loads {
    /// Gives a weight to the one of these ranks that has least.
    fn deal(&mut self, ranks: Range<usize>, weight: f64) -> usize {
        let least = ranks.min_by(|&a, &b| self.0[a].total_cmp(&self.0[b]));
        let rank = least.expect("a group has ranks");
        self.0[rank] += weight;
        rank
    }

    /// Deals the panels of a chain to a group, from the bottom up.
    fn deal_chain(
        &mut self,
        (panels, work): (&Panels, &[f64]),
        (mut chain, group): (Chain, Range<usize>),
        owners: &mut Owners,
    ) -> Result<()> {
        chain.reverse();
        let (mut rest, rows) = (&chain[..], grid_rows(group.len()));
        while let Some(&(first, mut total)) = rest.first() {
            let mut count = 1;
            if let Some(pieces) = Pieces::cyclic(panels.infos[first].shape()).filter(|_| rows > 1) {
                // Where the rows would be uneven, a rank at the end of one is also in the next.
                let mut ranks = [0; MOST_PIECES];
                for row in 0..rows {
                    let (start, end) =
                        (group.len() * row / rows, (group.len() * (row + 1)).div_ceil(rows));
                    ranks[row] =
                        self.deal(group.start + start..group.start + end, total / rows as f64);
                }
                owners.set_pieces(first, pieces, |piece| ranks[piece % rows])?;
            } else {
                let is_light = |index: usize| {
                    rest.get(index).is_some_and(|&(panel, _)| work[panel] < LIGHT_WORK)
                };
                while is_light(0) && is_light(count) && total < RUN_WEIGHT {
                    (count, total) = (count + 1, total + rest[count].1);
                }
                let rank = self.deal(group.clone(), total);
                rest[..count].iter().for_each(|&(panel, _)| owners.set(panel, rank));
            }
            rest = &rest[count..];
        }
        Ok(())
    }
}

pub(super) fn map(
    panels: &Panels,
    parents: &[u32],
    work: &[f64],
    is_top: &[bool],
    ranks: usize,
) -> Result<Owners> {
    let mut owners = Owners::new(panels.len())?;
    if ranks == 1 {
        return Ok(owners);
    }
    let (all_work, all_entries): (f64, f64) =
        (work.iter().sum(), panels.infos.iter().map(|info| info.entries()).sum());
    let weight = |(info, work): (&crate::PanelInfo, &f64)| {
        (work / all_work + MEMORY_WEIGHT * info.entries() / all_entries) / (1.0 + MEMORY_WEIGHT)
            * ranks as f64
    };
    let own = memory::collect(panels.infos.iter().zip(work).map(weight))?;
    let edges =
        (0..).zip(parents).map(|(panel, &parent)| ((parent as usize).min(panels.len()), panel));
    let children = Jagged::grouped(panels.len() + 1, edges)?;
    let tree = Tree { children, is_top, subtree: subtree_weights(parents, &own)?, own };

    // Any other panel goes with its parent.
    let mut is_placed: Vec<bool> = memory::zeroed(panels.len())?;
    let (mut loads, mut chains) = (Loads(memory::zeroed(ranks)?), Vec::new());
    let mut groups =
        vec![(memory::collect(tree.children.list(panels.len()).iter().copied())?, 0..ranks)];
    while let Some((mut forest, group)) = groups.pop() {
        let mut cut = None;
        while group.len() > 1 && !forest.is_empty() {
            cut = tree.best_cut(&forest, group.len());
            let middle = tree.tree_at(&forest, (group.len() / 2) as f64 / group.len() as f64);
            if cut.is_some_and(|(.., excess)| excess <= TOLERANCE)
                || !tree.may_share(forest[middle] as usize)
            {
                break;
            }
            let (chain, branches) = tree.chain(forest[middle] as usize)?;
            chain.iter().for_each(|&(panel, _)| is_placed[panel] = true);
            memory::push(&mut chains, (chain, group.clone()))?;
            memory::reserve(&mut forest, branches.len())?;
            forest.splice(middle..=middle, branches.iter().copied());
            cut = None;
        }
        if let Some((trees, first, _)) = cut {
            let (later, middle) = (memory::collect(forest.drain(trees..))?, group.start + first);
            memory::push(&mut groups, (later, middle..group.end))?;
            memory::push(&mut groups, (forest, group.start..middle))?;
            continue;
        }
        for root in forest.into_iter().map(|root| root as usize) {
            owners.set(root, loads.deal(group.clone(), tree.subtree[root]));
            is_placed[root] = true;
        }
    }
    chains
        .into_iter()
        .rev()
        .try_for_each(|chain| loads.deal_chain((panels, work), chain, &mut owners))?;
    for panel in (0..panels.len()).rev().filter(|&panel| !is_placed[panel]) {
        owners.set(panel, owners.of(parents[panel] as usize));
    }
    Ok(owners)
}

/// The rows of the grid for so many ranks: a power of two that leaves at least as many columns.
fn grid_rows(ranks: usize) -> usize {
    (1 << ranks.isqrt().ilog2()).min(MOST_PIECES)
}

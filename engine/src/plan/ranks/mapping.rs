//! Proportional mapping with fractions of ranks: Pothen and Sun, SIAM J. Sci. Comput. 14(5), 1993. O(panels) time, and
//! O(ranks) more for each shared panel.
//!
//! Rank r stands for the interval from r to r + 1. The children of a branch point divide its interval by their weights,
//! and a subtree whose interval lies within one rank goes to that rank. The panels between two branch points form a *chain*,
//! and are dealt to the ranks of its interval in turn. The turn always goes to the rank that is furthest below its share, so what
//! rounding gives a rank low in the tree is taken from it higher up.
//!
//! Where the interval has many ranks, they form a grid. Each of its rows gets some pieces of every large panel, so that a
//! rank receives only a fraction of each source: Rothberg and Schreiber, Supercomputing 1994.

use std::ops::Range;

use cholla_ordering::NONE;
use cholla_support::{Jagged, memory};

use super::Owners;
use crate::Result;
use crate::plan::{MOST_PIECES, Panels, Pieces, subtree_weights};

/// What a fraction of the factor's entries weighs beside the same fraction of its work. Where the two differ most, a rank then
/// gets 1.5 times an even share of the work, or three times one of the entries.
const MEMORY_WEIGHT: f64 = 0.5;

/// A subtree goes to one rank even if its interval reaches so far into the next.
const TOLERANCE: f64 = 0.05;

/// A rank takes no part in a chain of which it has less than this, since it would receive nearly as much as the others.
const LEAST_OVERLAP: f64 = 0.25;

/// Subtrees that together weigh less than this fraction of a rank make no branch point. They stay with their parent.
const LEAST_BRANCH: f64 = 0.005;

/// A panel with less work, about 60 µs, is not worth a message of its own. Such panels are dealt in runs of this weight.
const LIGHT_WORK: f64 = 2e6;
const RUN_WEIGHT: f64 = 0.05;

/// What has been decided about a panel on the way down.
#[derive(Clone, Copy)]
enum Place {
    Rank(u32),
    Chain(u32),
    WithParent,
}

struct Chain {
    interval: Range<f64>,
    /// Where the intervals of the children of its branch point begin, as far as they have been given out.
    given: f64,
}

/// For each rank, the weight that it has been dealt beyond its share.
struct Excess(Vec<f64>);

impl Excess {
    /// The ranks in an interval, and how much of each it has.
    fn overlaps(
        &self,
        Range { start, end }: Range<f64>,
    ) -> impl Iterator<Item = (usize, f64)> + use<> {
        let last = self.0.len() - 1;
        let ranks = (start as usize).min(last)..=(end as usize).min(last);
        ranks
            .map(move |rank| (rank, (end.min(rank as f64 + 1.0) - start.max(rank as f64)).max(0.0)))
    }

    /// Deals a weight that an interval should share to the `given` rank, or else to the one whose turn it is.
    fn deal(&mut self, interval: Range<f64>, weight: f64, given: Option<usize>) -> usize {
        let length = (interval.end - interval.start).max(f64::MIN_POSITIVE);
        for (rank, overlap) in self.overlaps(interval.clone()) {
            self.0[rank] -= weight * (overlap / length);
        }
        let rank = given.unwrap_or_else(|| {
            let members = self
                .overlaps(interval)
                .filter(|&(_, overlap)| overlap >= LEAST_OVERLAP * length.min(1.0));
            let least = members.min_by(|a, b| self.0[a.0].total_cmp(&self.0[b.0]));
            least.expect("some rank has half of a short interval, or of its own").0
        });
        self.0[rank] += weight;
        rank
    }
}

pub(super) fn map(panels: &Panels, parents: &[u32], work: &[f64], ranks: usize) -> Result<Owners> {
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
    let subtree = subtree_weights(parents, &own)?;
    let mut heaviest = memory::filled(panels.len(), NONE)?;
    for (panel, &parent) in parents.iter().enumerate().filter(|&(_, &parent)| parent != NONE) {
        let best = &mut heaviest[parent as usize];
        if *best == NONE || subtree[panel] > subtree[*best as usize] {
            *best = panel as u32;
        }
    }
    // The weight of the children that stay with a panel, unless it is a branch point.
    let side = |panel: usize| {
        let others =
            subtree[panel] - own[panel] - subtree.get(heaviest[panel] as usize).unwrap_or(&0.0);
        (others < LEAST_BRANCH).then_some(others)
    };

    // The first chain has no panels, and the roots are its children.
    let mut chains = vec![Chain { interval: 0.0..ranks as f64, given: ranks as f64 }];
    let (mut places, mut excess) =
        (memory::filled(panels.len(), Place::WithParent)?, Excess(memory::zeroed(ranks)?));
    for panel in (0..panels.len()).rev() {
        let parent = Some(parents[panel] as usize).filter(|_| parents[panel] != NONE);
        places[panel] = match (parent.map_or(Place::Chain(0), |parent| places[parent]), parent) {
            (Place::Chain(chain), Some(parent)) if side(parent).is_some() => {
                if heaviest[parent] as usize == panel {
                    Place::Chain(chain)
                } else {
                    Place::WithParent
                }
            }
            (Place::Chain(chain), _) => {
                let Chain { interval, given } = &mut chains[chain as usize];
                let siblings = parent.map_or(ranks as f64, |parent| subtree[parent] - own[parent]);
                let start = (*given - (interval.end - interval.start) * subtree[panel] / siblings)
                    .max(interval.start);
                let interval = start..std::mem::replace(given, start);
                if (interval.end - TOLERANCE).floor() <= (interval.start + TOLERANCE).floor() {
                    let rank = (interval.start.midpoint(interval.end) as usize).min(ranks - 1);
                    Place::Rank(excess.deal(interval, subtree[panel], Some(rank)) as u32)
                } else {
                    memory::push(&mut chains, Chain { given: interval.end, interval })?;
                    Place::Chain(chains.len() as u32 - 1)
                }
            }
            (inherited, _) => inherited,
        };
    }

    let in_chain = |(panel, place): (usize, &Place)| {
        if let Place::Chain(chain) = *place { Some((chain as usize, panel)) } else { None }
    };
    let members = Jagged::grouped(chains.len(), places.iter().enumerate().filter_map(in_chain))?;
    let weight = |panel: usize| own[panel] + side(panel).unwrap_or(0.0);
    for (index, Chain { interval, .. }) in chains.iter().enumerate().rev() {
        let (mut rest, grid_rows) = (members.list(index), grid_rows(interval.end - interval.start));
        while let Some(&first) = rest.first() {
            let (mut count, mut total) = (1, weight(first));
            if let Some(pieces) =
                Pieces::cyclic(panels.infos[first].shape()).filter(|_| grid_rows > 1)
            {
                let (length, mut ranks) =
                    ((interval.end - interval.start) / grid_rows as f64, [0; MOST_PIECES]);
                for row in 0..grid_rows {
                    let start = interval.start + length * row as f64;
                    ranks[row] = excess.deal(start..start + length, total / grid_rows as f64, None);
                }
                owners.set_pieces(first, pieces, |piece| ranks[piece % grid_rows])?;
            } else {
                let is_light =
                    |index: usize| rest.get(index).is_some_and(|&panel| work[panel] < LIGHT_WORK);
                while is_light(0) && is_light(count) && total < RUN_WEIGHT {
                    (count, total) = (count + 1, total + weight(rest[count]));
                }
                let rank = excess.deal(interval.clone(), total, None);
                rest[..count].iter().for_each(|&panel| owners.set(panel, rank));
            }
            rest = &rest[count..];
        }
    }
    for panel in (0..panels.len()).rev() {
        match places[panel] {
            Place::Rank(rank) => owners.set(panel, rank as usize),
            Place::WithParent => owners.set(panel, owners.of(parents[panel] as usize)),
            Place::Chain(_) => {}
        }
    }
    Ok(owners)
}

/// The rows of the grid for so many ranks: a power of two that leaves at least about twice as many columns.
fn grid_rows(ranks: f64) -> usize {
    (1 << (((ranks + 0.5) / 2.0).sqrt() as usize).max(1).ilog2()).min(MOST_PIECES)
}

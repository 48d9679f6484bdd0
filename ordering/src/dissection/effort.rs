//! How much work each part of a dissection deserves.
//!
//! Everything follows from one ratio, the *payoff*: the time that one more level of dissection is
//! expected to save in all factorizations, over the time that it takes. Both come from a model of
//! the graph alone.

use std::ops::RangeInclusive;

use super::cut::{Cut, Weighted};
use crate::cost::{Cost, SECONDS_PER_OPERATION};
use crate::minimum_degree::{Greedy, Score};

/// The time of one plain bisection for each unit of [`size`](crate::Graph::size), measured on meshes.
const SECONDS_PER_UNIT: f64 = 20e-9;

/// A part of at most so many vertices is a leaf: minimum degree orders it as well as any cut would.
const ALWAYS_A_LEAF: usize = 80;

/// A larger part is cut whatever the payoff. Minimum degree is serial, and slows down once its
/// graph has outgrown the second-level cache.
const LARGEST_LEAF: usize = 600_000;

/// From this size on, a first cut repays itself: minimum degree takes about four times as long as a
/// bisection, and then runs on two cores.
const SMALLEST_ROOT: usize = 60_000;

/// The payoff from which a part is cut to save time in all. It is below 1 because the sides of cuts
/// run in parallel, and because minimum degree is faster on smaller leaves.
const FRUGAL_PAYOFF: f64 = 0.3;

/// The payoff from which a full dissection cuts a part. Leaves of 2D meshes then have about 1,000
/// vertices; smaller ones save under 2% of the operations, for a third more time.
const FULL_PAYOFF: f64 = 0.02;

/// The payoff at which it is worth searching for as long as one more bisection takes. That search saves
/// about a twentieth of what the first bisection does.
const EXTRA_PAYOFF: f64 = 20.0;

/// The same for a thorough search. It is far lower, because a better separator also shortens every
/// column of its descendants, and a program that refactors often also solves often.
const THOROUGH_PAYOFF: f64 = 0.5;

/// The least extra work for a separator of a full dissection, in plain bisections. It pays for a narrow
/// band around the top separators of a 2D mesh, which saves a fifth of the operations on a
/// triangulation.
const SMALLEST_BUDGET: f64 = 0.6;

/// The most extra work for one separator, in plain bisections. More brought under 1%.
const LARGEST_BUDGET: f64 = 8.0;

/// A minimum cut takes as long as this many bisections of its band.
const FLOW_COST: f64 = 10.0;

/// The range of a band's weight, as a multiple of the separator's. Below it, moves of single vertices
/// do as well. Above it, nothing more is found.
const BANDS: RangeInclusive<f64> = 2.0..=24.0;

/// A leaf is dissected as well if its operations take as long as this many bisections, which is
/// about three whole dissections.
const COSTLY_LEAF: f64 = 20.0;

/// The same threshold for the operations that the leaf would take with one row for each vertex. The
/// leaves of 2D meshes stay below 0.8. 3D meshes (solids) pass this value at about 4,000 vertices,
/// where minimum degree begins to take 1.7 times the operations of a dissection.
const SOLID_LEAF: f64 = 1.3;

/// If the cube of the tallest column is this many times the operations, two thirds of them are in
/// one dense block, as in an expander. Dissection has not been seen to win there.
const ONE_BLOCK: f64 = 2.0;

/// Minimum degree takes about as long as this many bisections.
const GREEDY_COST: f64 = 4.0;

/// A compact stencil or mesh in 3D has separators of no more than this many times n^⅔ vertices.
const WIDEST_IN_A_MESH: f64 = 1.2;

/// With so many hubs around it, a part is dissected in full. Minimum degree is slow there, and its
/// cliques soon hold all of the hubs.
const MANY_HUBS: u32 = 8;

/// The time that minimum degree takes for a graph of this [`size`](crate::Graph::size).
pub(crate) fn greedy_seconds(size: usize) -> f64 {
    GREEDY_COST * size as f64 * SECONDS_PER_UNIT
}

/// How large a part is.
#[derive(Clone, Copy)]
pub(super) struct PartSize {
    pub(super) vertices: usize,
    /// As [`size`](crate::Graph::size) counts.
    pub(super) size: usize,
    pub(super) weight: u32,
}

/// What a dissection is for.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Only to hand the components of a large graph to minimum degree in parallel.
    Components,
    /// The least total time, with this many factorizations.
    Balanced(usize),
    /// A full dissection, whose search is sized for this many factorizations.
    Full(usize),
}

/// How hard to search for one separator, given the weight of a first one.
#[derive(Clone, Copy, Default)]
pub(super) struct Search {
    /// Further multilevel runs.
    pub(super) extra_runs: usize,
    /// The most minimum cuts to solve for each candidate.
    pub(super) flows: usize,
    /// The weight of their band on each side, as a multiple of the separator's.
    pub(super) band: f32,
}

impl Effort {
    /// From so many factorizations on, dissection and minimum degree are both run on the whole graph.
    const THOROUGH: usize = 10;

    pub(crate) fn reuse(self) -> usize {
        match self {
            Self::Components => 1,
            Self::Balanced(reuse) | Self::Full(reuse) => reuse.max(1),
        }
    }

    /// Whether to order parts both ways and keep the better.
    pub(crate) fn is_thorough(self) -> bool {
        self.reuse() >= Self::THOROUGH
    }

    /// Whether the time of the ordering itself is a main concern.
    pub(super) fn is_frugal(self) -> bool {
        !matches!(self, Self::Full(_)) && !self.is_thorough()
    }

    /// How leaves are ordered, given the weight of the hubs around them. The least fill comes from
    /// growing one clique that holds all the hubs, which makes every column tall.
    pub(super) fn score(self, hubs: u32) -> Score {
        let is_plain = matches!(self, Self::Components) || hubs >= MANY_HUBS;
        if is_plain { Score::Degree } else { Score::MeanFill }
    }

    /// On meshes, one more level saves about as much as the columns of its separator cost when they
    /// have 1.3 times as many rows below them.
    fn payoff(self, size: usize, separator: u32) -> f64 {
        let saved = Cost::of_block(separator, separator + separator / 3).seconds();
        self.reuse() as f64 * saved / (size as f64 * SECONDS_PER_UNIT)
    }

    /// Whether to cut a part of so many `vertices` and this `size`. There is a guess at the weight of
    /// its separator if an ancestor has had one, and `hubs` is the weight of the hubs in all the
    /// ancestors' separators.
    pub(super) fn cuts(
        self,
        vertices: usize,
        size: usize,
        separator: Option<u32>,
        hubs: u32,
    ) -> bool {
        let payoff = separator.map(|weight| self.payoff(size, weight));
        let pays = match self {
            Self::Components => false,
            _ if self.is_frugal() && hubs < MANY_HUBS => {
                payoff.map_or(size > SMALLEST_ROOT, |found| found > FRUGAL_PAYOFF)
            }
            _ => payoff.is_none_or(|found| found > FULL_PAYOFF),
        };
        vertices > ALWAYS_A_LEAF && (pays || size > LARGEST_LEAF)
    }

    /// Whether a separator of this weight costs so little that a bisection could not repay its time by finding a lighter one.
    pub(super) fn is_good_enough(self, part: Weighted, separator: u32) -> bool {
        self.payoff(part.size(), separator) < FRUGAL_PAYOFF
    }

    /// Whether a leaf has turned out so costly that it should be dissected as well. The halo is
    /// left out of account, since a cut saves little of it.
    pub(super) fn should_also_dissect(self, leaf: PartSize, greedy: &Greedy) -> bool {
        if matches!(self, Self::Components) || leaf.vertices <= ALWAYS_A_LEAF {
            return false;
        }
        // The operations that take as long as a bisection.
        let price = |size: usize| size as f64 * SECONDS_PER_UNIT / SECONDS_PER_OPERATION;
        let operations = greedy.inner_cost.operations;
        // A solid that is a small part of the leaf still shows in the tallest column.
        let peak = f64::from(greedy.tallest).powi(3);
        let rows_of_a_vertex = f64::from(leaf.weight) / leaf.vertices as f64;
        let fraction = operations / greedy.cost.operations;
        let is_solid = fraction * operations.max(peak) / rows_of_a_vertex.powi(3)
            > SOLID_LEAF * price(leaf.size.min(LARGEST_LEAF));
        is_solid && peak < ONE_BLOCK * operations
            || self.reuse() as f64 * operations > COSTLY_LEAF * price(leaf.size)
    }

    /// Whether minimum degree should order a part as well. It should if the cut is unlike a mesh's, and
    /// factoring the separator alone takes longer than running minimum degree. `hubs` is the weight of
    /// the separator's hubs.
    pub(super) fn should_also_try_greedy(self, part: Weighted, cut: &Cut, hubs: u32) -> bool {
        let widest = WIDEST_IN_A_MESH * (part.weights.len() as f64).powf(2.0 / 3.0);
        let price = greedy_seconds(part.size());
        let is_costly = self.reuse() as f64 * Cost::of_block(cut.sizes[2], 0).seconds() > price;
        let is_unlike_a_mesh = cut.separator.len() as f64 > widest || hubs > cut.sizes[2] / 2;
        matches!(self, Self::Balanced(_)) && is_costly && is_unlike_a_mesh
    }

    pub(super) fn search(self, part: Weighted, separator: u32) -> Search {
        let per_bisection = if self.is_thorough() { THOROUGH_PAYOFF } else { EXTRA_PAYOFF };
        let worth = self.payoff(part.size(), separator) / per_bisection;
        let least = if self.is_frugal() { 0.0 } else { SMALLEST_BUDGET };
        // The extra work, in plain bisections. Its returns diminish.
        let budget = worth.min(worth.sqrt()).clamp(least, LARGEST_BUDGET);
        let band = budget / FLOW_COST * f64::from(part.total) / (2.0 * f64::from(separator));
        Search {
            extra_runs: budget as usize / 2,
            flows: if band < *BANDS.start() { 0 } else { 1 + budget as usize / 4 },
            band: band.min(*BANDS.end()) as f32,
        }
    }
}

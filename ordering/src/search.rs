//! cholla's own orderings: reduce the graph, order its core in one or more ways, keep the cheapest.

use cholla_scheduler::{ProgressCounter, Worker};

use crate::cost::Cost;
use crate::dissection::{
    Effort, PartOutcome, Weighted, dissect_lattice, greedy_seconds, nested_dissection,
};
use crate::envelope::envelope_cost;
use crate::minimum_degree::{Score, minimum_degree};
use crate::reduction::{Compressed, Core};
use crate::stages::StagedOrder;
use crate::{Elimination, Error};

/// The fraction of a factorization's time that one more dissection, from another seed, may save.
const GAIN_OF_A_RETRY: f64 = 0.01;

/// The time of a thorough dissection on two cores, for each vertex and each end of an edge.
const SECONDS_OF_A_RETRY: f64 = 2e-6;

/// The best of more than four dissections is hardly better.
const MOST_RETRIES: usize = 3;

/// The most seconds to plan for retries. Large graphs vary little from seed to seed, since their
/// separators are searched for harder.
const LONGEST_RETRIES: f64 = 1.0;

/// Minimum degree is not tried as a candidate if the factor has more entries than this. Few machines
/// can hold such a factor, so the analysis should fail soon, and minimum degree may take quadratic
/// time.
const LARGEST_COMPARED: u64 = 1 << 35;

/// For the progress counter: the first candidate's fraction of the work in a plain search, which seldom
/// has a second candidate, and in a thorough one.
const FRACTIONS_OF_THE_FIRST: [f64; 2] = [0.9, 0.6];

/// The rows keep their own order only if its factor has at most this many times the entries of the matrix. A band
/// that closes into a ring has twice as many in any order.
const MOST_FILL: f64 = 2.5;

/// A candidate ordering of the core.
#[derive(Clone, Copy)]
enum Attempt {
    Greedy(Score),
    Dissection { seed: u64 },
}

/// Whether the rows should be eliminated as they are numbered, as those of a band should. No order has fewer entries
/// than the matrix itself, which bounds what a search could save.
pub(crate) fn is_well_numbered(whole: &Compressed, reuse: usize) -> Result<bool, Error> {
    let Compressed { graph, weights, last, .. } = whole;
    let part = Weighted::new(graph, weights);

    if !last.is_empty() || graph.vertices() == 0 {
        return Ok(false);
    }
    let Some(natural) = envelope_cost(graph, weights, MOST_FILL)? else { return Ok(false) };
    // The least cost is that of columns of equal length, without any fill. It is estimated from the mean weight.
    let columns = f64::from(part.total);
    let of_a_vertex = columns / graph.vertices() as f64;
    let entries =
        of_a_vertex * of_a_vertex * graph.edges() as f64 + columns * (of_a_vertex + 1.0) / 2.0;
    let least = Cost { entries: entries as u64, operations: entries * entries / columns };
    Ok(reuse.max(1) as f64 * (natural.seconds() - least.seconds()) < greedy_seconds(part.size()))
}

pub(crate) fn search(
    graph: Compressed,
    effort: Effort,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Elimination, Error> {
    progress.check()?;
    let mut core = Core::new(&graph, worker)?.peel(worker)?;
    progress.check()?;
    if !matches!(effort, Effort::Components) {
        core = core.localize(worker)?;
    }
    let mut lattice = None;
    if !matches!(effort, Effort::Components)
        && core.is_whole()
        && let Some(order) = dissect_lattice(&core.graph, progress, worker)?
    {
        progress.check()?;
        let found = graph.evaluate(core.complete(order)?, false, worker)?;
        if !effort.is_thorough() {
            progress.advance(1.0);
            drop(core);
            return Ok(found.chosen(graph, "nd"));
        }
        lattice = Some(found);
    }
    let attempt = |candidate, progress: ProgressCounter, worker: &Worker| -> Result<_, Error> {
        let (order, outcome) = match candidate {
            Attempt::Dissection { seed } => {
                nested_dissection(&core, effort, seed, progress, worker)?
            }
            Attempt::Greedy(score) => (
                StagedOrder::serial(
                    minimum_degree(&core.graph, &core.weights, core.free, score, progress)?.order,
                ),
                PartOutcome::Greedy,
            ),
        };
        progress.check()?;
        let name = match (effort, outcome) {
            (Effort::Components, _) | (Effort::Balanced(_), PartOutcome::Greedy) => "amd",
            _ => "nd",
        };
        Ok((graph.evaluate(core.complete(order)?, false, worker)?, name, outcome))
    };

    let first = FRACTIONS_OF_THE_FIRST[usize::from(effort.is_thorough())];
    let (mut best, mut name, outcome) =
        attempt(Attempt::Dissection { seed: 0 }, progress.part(first), worker)?;
    if let Some(lattice) = lattice.filter(|lattice| lattice.cost.seconds() < best.cost.seconds()) {
        (best, name) = (lattice, "nd");
    }
    let mut candidates = Vec::new();
    if matches!(effort, Effort::Balanced(_)) && best.cost.entries <= LARGEST_COMPARED {
        if effort.is_thorough() {
            candidates.extend([Score::MeanFill, Score::Degree].map(Attempt::Greedy));
        } else if outcome == PartOutcome::Inconclusive {
            candidates.push(Attempt::Greedy(Score::MeanFill));
        }
    }
    if effort.is_thorough() {
        let gain = GAIN_OF_A_RETRY * effort.reuse() as f64 * best.cost.seconds();
        let price = SECONDS_OF_A_RETRY * (core.free + core.graph.neighbours.len()) as f64;
        let retries = ((gain.min(LONGEST_RETRIES) / price) as usize).min(MOST_RETRIES);
        candidates.extend((1..=retries as u64).map(|seed| Attempt::Dissection { seed }));
    }
    let each = progress.part((1.0 - first) / candidates.len().max(1) as f64);
    let attempt = |candidate, worker: &Worker| attempt(candidate, each, worker);
    for candidate in Weighted::new(&core.graph, &core.weights).map(worker, candidates, attempt) {
        let (candidate, its_name, _) = candidate?;
        if candidate.cost.seconds() < best.cost.seconds() {
            (best, name) = (candidate, its_name);
        }
    }
    drop(core);
    Ok(best.chosen(graph, name))
}

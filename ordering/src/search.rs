//! cholla's own orderings: reduce the graph, order its core in one or more ways, keep the cheapest.

use cholla_scheduler::{ProgressCounter, Worker};

use crate::dissection::{
    Effort, PartOutcome, Weighted, dissect_lattice, has_degrees_of_a_lattice, nested_dissection,
};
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

/// A candidate ordering of the core.
#[derive(Clone, Copy)]
enum Attempt {
    Greedy(Score),
    Dissection { seed: u64 },
}

pub(crate) fn search(
    graph: Compressed,
    effort: Effort,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Elimination, Error> {
    progress.check()?;
    let (mut core, dissects) = (Core::new(&graph, worker)?, !matches!(effort, Effort::Components));
    let as_lattice = |core: &Core| -> Result<_, Error> {
        let order = dissect_lattice(&core.graph, progress, worker)?;
        progress.check()?;
        let Some(order) = order else { return Ok(None) };
        Ok(Some(graph.evaluate(core.complete(order)?, false, worker)?))
    };
    let mut lattice = None;
    if dissects
        && has_degrees_of_a_lattice(&core.graph)
        && let Some(connected) = core.without_isolated(worker)?
    {
        lattice = as_lattice(&connected.localize(worker)?)?;
    }
    if lattice.is_none() || effort.is_thorough() {
        core = core.peel(worker)?;
        progress.check()?;
        if dissects {
            core = core.localize(worker)?;
        }
    }
    if dissects && lattice.is_none() && core.is_whole() {
        lattice = as_lattice(&core)?;
    }
    if let Some(found) = lattice.take_if(|_| !effort.is_thorough()) {
        progress.advance(1.0);
        drop(core);
        return Ok(found.chosen(graph, "nd"));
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

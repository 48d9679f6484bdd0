//! cholla's own orderings: reduce the graph, order its core in one or more ways, keep the cheapest.

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory;

use crate::dissection::{Effort, PartOutcome, Weighted, nested_dissection};
use crate::elimination::BlockElimination;
use crate::minimum_degree::{Score, minimum_degree};
use crate::reduction::{Core, Supervariables};
use crate::{Elimination, Error, Graph};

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
enum Candidate {
    Greedy(Score),
    Dissection { seed: u64 },
}

pub(crate) fn search(
    graph: &Graph,
    effort: Effort,
    last: &[u32],
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Elimination, Error> {
    let supervariables = Supervariables::find(graph, last, worker)?;
    let (graph, weights, last) = match &supervariables {
        Some(Supervariables { graph, members, classes }) => (
            graph,
            memory::collect((0..members.len()).map(|class| members.range(class).len() as u32))?,
            memory::collect(last.iter().map(|&row| classes[row as usize]))?,
        ),
        None => {
            (graph, memory::filled(graph.vertices(), 1)?, memory::collect(last.iter().copied())?)
        }
    };
    progress.check()?;
    let mut core = Core::new(graph, &weights, &last)?.peel(worker)?;
    progress.check()?;
    if !matches!(effort, Effort::Components) {
        core = core.localize()?;
    }
    let attempt = |candidate, progress: ProgressCounter, worker: &Worker| -> Result<_, Error> {
        let (order, outcome) = match candidate {
            Candidate::Dissection { seed } => {
                nested_dissection(&core, effort, seed, progress, worker)?
            }
            Candidate::Greedy(score) => (
                minimum_degree(&core.graph, &core.weights, core.free, score, progress)?.order,
                PartOutcome::Greedy,
            ),
        };
        progress.check()?;
        let name = match (effort, outcome) {
            (Effort::Components, _) | (Effort::Balanced(_), PartOutcome::Greedy) => "amd",
            _ => "nd",
        };
        Ok((
            BlockElimination::new(
                graph,
                &weights,
                core.complete(order)?,
                last.len(),
                name,
                worker,
            )?,
            outcome,
        ))
    };

    let first = FRACTIONS_OF_THE_FIRST[usize::from(effort.is_thorough())];
    let (mut best, outcome) =
        attempt(Candidate::Dissection { seed: 0 }, progress.part(first), worker)?;
    let mut candidates = Vec::new();
    if matches!(effort, Effort::Balanced(_)) && best.cost.entries <= LARGEST_COMPARED {
        if effort.is_thorough() {
            candidates.extend([Score::MeanFill, Score::Degree].map(Candidate::Greedy));
        } else if outcome == PartOutcome::Inconclusive {
            candidates.push(Candidate::Greedy(Score::MeanFill));
        }
    }
    if effort.is_thorough() {
        let gain = GAIN_OF_A_RETRY * effort.reuse() as f64 * best.cost.seconds();
        let price = SECONDS_OF_A_RETRY * (core.free + core.graph.neighbours.len()) as f64;
        let retries = ((gain.min(LONGEST_RETRIES) / price) as usize).min(MOST_RETRIES);
        candidates.extend((1..=retries as u64).map(|seed| Candidate::Dissection { seed }));
    }
    let each = progress.part((1.0 - first) / candidates.len().max(1) as f64);
    let attempt = |candidate, worker: &Worker| attempt(candidate, each, worker);
    for candidate in Weighted::new(&core.graph, &core.weights).map(worker, candidates, attempt) {
        let (candidate, _): (BlockElimination, _) = candidate?;
        if candidate.cost.seconds() < best.cost.seconds() {
            best = candidate;
        }
    }
    drop(core);
    Ok(best.expand(supervariables.as_ref(), false)?)
}

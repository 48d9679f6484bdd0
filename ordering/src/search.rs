//! cholla's own orderings: reduce the graph, order its core in one or more ways, keep the cheapest.

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory;

use crate::dissection::{Effort, Verdict, Weighted, nested_dissection};
use crate::elimination::BlockElimination;
use crate::minimum_degree::{Score, minimum_degree};
use crate::reduction::{Core, Twins};
use crate::{Elimination, Error, Graph};

/// The share of a factorization's time that one more dissection, from another seed, may save.
const GAIN_OF_A_RETRY: f64 = 0.01;

/// The time of a thorough dissection on two cores, for each vertex and each end of an edge.
const SECONDS_OF_A_RETRY: f64 = 2e-6;

/// The best of more than four dissections is hardly better.
const MOST_RETRIES: usize = 3;

/// The most seconds to plan for retries. Large graphs vary little from seed to seed, since their
/// separators are searched for harder.
const LONGEST_RETRIES: f64 = 1.0;

/// Minimum degree is no rival for a factor of more entries than this, which few machines can hold.
/// It may take quadratic time, and the refusal should come soon.
const LARGEST_WITH_A_RIVAL: u64 = 1 << 35;

/// For the progress counter: the first attempt's share of a plain search, which seldom has a rival, and of a
/// thorough one.
const SHARES_OF_THE_FIRST: [f64; 2] = [0.9, 0.6];

#[derive(Clone, Copy)]
enum Rival {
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
    let twins = Twins::find(graph, last, worker)?;
    let (graph, weights, last) = match &twins {
        Some(Twins { graph, members, classes }) => (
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
    let attempt = |rival, progress: ProgressCounter, worker: &Worker| -> Result<_, Error> {
        let (order, verdict) = match rival {
            Rival::Dissection { seed } => nested_dissection(&core, effort, seed, progress, worker)?,
            Rival::Greedy(score) => (
                minimum_degree(&core.graph, &core.weights, core.free, score, progress)?.order,
                Verdict::Greedy,
            ),
        };
        progress.check()?;
        let name = match (effort, verdict) {
            (Effort::Components, _) | (Effort::Balanced(_), Verdict::Greedy) => "amd",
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
            verdict,
        ))
    };

    let first = SHARES_OF_THE_FIRST[usize::from(effort.is_thorough())];
    let (mut best, verdict) = attempt(Rival::Dissection { seed: 0 }, progress.part(first), worker)?;
    let mut rivals = Vec::new();
    if matches!(effort, Effort::Balanced(_)) && best.cost.entries <= LARGEST_WITH_A_RIVAL {
        if effort.is_thorough() {
            rivals.extend([Score::MeanFill, Score::Degree].map(Rival::Greedy));
        } else if verdict == Verdict::Doubtful {
            rivals.push(Rival::Greedy(Score::MeanFill));
        }
    }
    if effort.is_thorough() {
        let gain = GAIN_OF_A_RETRY * effort.reuse() as f64 * best.cost.seconds();
        let price = SECONDS_OF_A_RETRY * (core.free + core.graph.neighbours.len()) as f64;
        let retries = ((gain.min(LONGEST_RETRIES) / price) as usize).min(MOST_RETRIES);
        rivals.extend((1..=retries as u64).map(|seed| Rival::Dissection { seed }));
    }
    let each = progress.part((1.0 - first) / rivals.len().max(1) as f64);
    let attempt = |rival, worker: &Worker| attempt(rival, each, worker);
    for rival in Weighted::new(&core.graph, &core.weights).map(worker, rivals, attempt) {
        let (rival, _): (BlockElimination, _) = rival?;
        if rival.cost.seconds() < best.cost.seconds() {
            best = rival;
        }
    }
    drop(core);
    Ok(best.expand(twins.as_ref(), false)?)
}

//! What to do about many delayed columns: scale the matrix otherwise, or order it again with pairs of rows that make good 2 × 2 pivots.
//!
//! Pairs remove most delays, but may add several times the fill, and no rule tells beforehand which is worse. So the remedies are
//! tried, from the cheapest, and a trial stops once it costs more than the next remedy would. All costs are counts of operations, so the
//! choice depends on the numbers and never on timing. It stands until a later matrix does much worse under it.

use cholla_engine::Error::{FactorTooLarge, OverBudget};
use cholla_engine::{Balancing, Kept, Matching, ThresholdPivoting};
use cholla_support::system_memory::release_freed;

use crate::numeric::{Factor, blame};
use crate::{Analysis, Error, Phase, Result, Scalar};

/// Delays that add less than this fraction to the planned work are left alone.
const HARMLESS: f64 = 0.25;

/// Nor is so little work worth a search: about 30 µs.
const LEAST_WORK: f64 = 1e6;

/// What a matching costs for each entry of A, in operations: about 80 ns. A default analysis costs as much again.
const MATCHING: f64 = 3000.0;

/// What the passes in the 1-norm cost, as a fraction of that.
const SUMS: f64 = 0.03;

/// The last choice.
#[derive(Clone, Copy, Debug)]
pub(super) struct Remedy {
    pub balancing: Balancing,
    /// The added work that starts no new search, because the last one found nothing much better.
    pub tolerated: f64,
}

impl Default for Remedy {
    fn default() -> Self {
        Self { balancing: Balancing::Maxima, tolerated: 0.0 }
    }
}

/// A factorization that ran to its end.
#[derive(Clone)]
struct Trial {
    analysis: Analysis,
    balancing: Balancing,
    added: f64,
}

impl Trial {
    fn cost(&self) -> f64 {
        let fraction = match self.balancing {
            Balancing::Maxima => 0.0,
            Balancing::Sums => SUMS,
            Balancing::Matching => 1.0,
        };
        let scaling = fraction * matching_cost(&self.analysis);
        planned_cost(&self.analysis) + self.added + scaling
    }
}

fn planned_cost(analysis: &Analysis) -> f64 {
    analysis.plan().dag().total_cost()
}

fn matching_cost(analysis: &Analysis) -> f64 {
    MATCHING * (analysis.nnz_a() + analysis.order()) as f64
}

/// The trials on one matrix.
struct Search<'a, 'b, T: Scalar> {
    factor: &'a mut Factor<T>,
    values: &'a [T],
    kept: Option<Kept<'a, T>>,
    pivoting: ThresholdPivoting<'b, T::Real>,
    matching: Option<Matching>,
    best: Option<Trial>,
    /// Whether the factor is that of the best trial.
    holds_best: bool,
}

impl Remedy {
    /// Factors numbers in the analysed storage order, under this choice or a better one.
    pub fn factorize<'a, T: Scalar>(
        &mut self,
        factor: &'a mut Factor<T>,
        (values, kept): (&'a [T], Option<Kept<'a, T>>),
        pivoting: ThresholdPivoting<T::Real>,
    ) -> Result<()> {
        let analysis = factor.analysis.clone();
        let (planned, reordering) = (planned_cost(&analysis), 2.0 * matching_cost(&analysis));
        // A search takes a few factorizations beside the ordering, and only those after the first can repay it.
        let harmless = (HARMLESS * planned)
            .max((reordering + 3.0 * planned) / (analysis.reuse() - 1) as f64)
            .max(LEAST_WORK);
        let patience = planned.max(reordering).max(LEAST_WORK).max(4.0 * self.tolerated);
        let mut search = Search {
            factor,
            values,
            kept,
            pivoting,
            matching: None,
            best: None,
            holds_best: false,
        };
        let added = search.run(&analysis, self.balancing, patience)?;
        if added.is_finite() && added <= harmless.max(self.tolerated) {
            return Ok(());
        }
        if self.balancing == Balancing::Maxima {
            search.run(
                &analysis,
                Balancing::Sums,
                if added.is_finite() { (1.0 - HARMLESS) * added } else { patience / 4.0 },
            )?;
        }
        if search.best.as_ref().is_none_or(|best| best.added > harmless) {
            search.try_pairs(&analysis, patience)?;
        }
        let Trial { analysis, balancing, added } =
            search.best.clone().expect("the last trial has no budget");
        if !search.holds_best {
            search.run(&analysis, balancing, f64::INFINITY)?;
        }
        drop(search);
        release_freed();
        *self = Self { balancing, tolerated: 2.0 * added + HARMLESS * planned_cost(&analysis) };
        Ok(())
    }
}

impl<T: Scalar> Search<'_, '_, T> {
    /// Factors, and returns the work that delays have added. That is infinite if the trial stopped at its budget.
    fn run(&mut self, analysis: &Analysis, balancing: Balancing, budget: f64) -> Result<f64> {
        self.factor.follow(analysis)?;
        let (pivoting, scaling) =
            (ThresholdPivoting { budget, ..self.pivoting }, (balancing, self.matching.as_ref()));
        let (may_use_disk, mut has_made_room) = (self.kept.is_none(), false);
        let added = self.factor.compute_with(self.values, &mut |engine, a, options| loop {
            match engine.factorize_pivoted((a, self.kept.as_mut()), pivoting, scaling, options) {
                Err(FactorTooLarge { .. }) if may_use_disk && analysis.make_room(engine)? => {
                    has_made_room = true
                }
                // Another remedy may need less memory too.
                Err(OverBudget | FactorTooLarge { .. }) if budget.is_finite() => {
                    break Ok(f64::INFINITY);
                }
                result => break result,
            }
        });
        let added = added.map_err(|error| match (error, analysis.scratch()) {
            (error, None) if may_use_disk => error.unless_on_disk(),
            (Error::FactorTooLarge { needed, limit, .. }, _) if may_use_disk => {
                Error::TooLittleMemory { needed, limit, is_lower_bound: true }
            }
            (error, _) => error,
        })?;
        if added.is_infinite() && has_made_room {
            self.factor.reallocate(analysis, true)?;
        }
        let trial = Trial { analysis: analysis.clone(), balancing, added };
        if added.is_infinite() {
            release_freed();
        }
        self.holds_best = added.is_finite() && trial.cost() <= self.best_cost();
        if self.holds_best {
            self.best = Some(trial);
        }
        Ok(added)
    }

    fn best_cost(&self) -> f64 {
        self.best.as_ref().map_or(f64::INFINITY, Trial::cost)
    }

    /// Tries the remedies that need a matching. One trial at least then has run to its end.
    fn try_pairs(&mut self, analysis: &Analysis, patience: f64) -> Result<()> {
        let (values, kept) = match &self.kept {
            Some(kept) => (kept.interior, analysis.order() - kept.first),
            None => (self.values, 0),
        };
        let (a, shifts) = (analysis.pattern().with(values), self.pivoting.shifts);
        let matching = analysis.public_executor().in_phase(Phase::Ordering, |progress| {
            let found = analysis.executor().enter(analysis.plan().is_one_task(), |worker| {
                Matching::new(a, shifts, worker, progress)
            });
            found.map_err(|error| blame(analysis, self.values, error.into()))
        })?;
        let pairs = self.matching.insert(matching).pairs()?;
        let paired = if pairs.is_empty() { None } else { analysis.with_pairs(pairs, kept)? };
        let complement = (kept * kept * size_of::<T>()) as u64;
        let paired = match paired {
            Some(own)
                if own.fits::<T>(complement) || kept == 0 && own.ldlt_fits_on_disk::<T>()? =>
            {
                Some(own)
            }
            _ => None,
        };
        let (planned, with_pairs) =
            (planned_cost(analysis), paired.as_ref().map_or(f64::INFINITY, planned_cost));

        // Where pairs add much fill, or are not to be had, the scaling alone comes first.
        let spare = self.best_cost().min(with_pairs) - planned - matching_cost(analysis);
        if with_pairs > 4.0 * (planned + patience) && spare > 0.0 {
            self.run(analysis, Balancing::Matching, spare)?;
        }
        let Some(paired) = paired.filter(|_| with_pairs < self.best_cost()) else { return Ok(()) };
        // A matching for each later matrix is worth avoiding only if there will be some.
        if analysis.reuse() > 1 {
            let budget = (self.best_cost() - with_pairs)
                .min(matching_cost(analysis) + HARMLESS * with_pairs);
            if self.run(&paired, Balancing::Maxima, budget)?.is_finite() {
                return Ok(());
            }
        }
        let spare = self.best_cost() - with_pairs - matching_cost(analysis);
        if spare > 0.0 {
            self.run(&paired, Balancing::Matching, spare)?;
        }
        Ok(())
    }
}

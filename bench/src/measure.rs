//! What the benchmarks share: the clock, the check and the table.

use crate::Result;
use cholla::{Analysis, Cholesky, Executor, Real, Scalar, SparseMatrix};
use std::time::{Duration, Instant};

/// A sample repeats its step for this long, so that reading the clock (some 30 ns) does not count.
const SAMPLE: Duration = Duration::from_millis(1);
const LEAST_SAMPLES: usize = 3;

/// The least time of one `step`, in seconds, over samples that take about `budget` seconds in all.
pub fn fastest(budget: f64, mut step: impl FnMut() -> cholla::Result<()>) -> Result<f64> {
    let start = Instant::now();
    let (mut best, mut steps, mut samples) = (f64::INFINITY, 1, 0);
    while samples < LEAST_SAMPLES || start.elapsed().as_secs_f64() < budget {
        let before = Instant::now();
        (0..steps).try_for_each(|_| step())?;
        let taken = before.elapsed();
        if taken < SAMPLE {
            steps *= 2;
        } else {
            best = best.min(taken.as_secs_f64() / f64::from(steps));
            samples += 1;
        }
    }
    Ok(best)
}

/// A pool of `threads` workers, or one for each core.
pub fn executor(threads: Option<usize>) -> Result<Executor> {
    Ok(threads
        .map_or(Ok(Executor::default()), |threads| Executor::builder().threads(threads).build())?)
}

/// The analysis that the comparison with other solvers uses for its refactorizations.
pub fn analyze_for_reuse(a: &SparseMatrix<f64>, executor: &Executor) -> Result<Analysis> {
    Ok(Analysis::builder().executor(executor).reuse(100).analyze(a)?)
}

/// Refuses a factor that does not solve its matrix, so that no figure describes a wrong result.
pub fn check<T: Scalar>(a: &SparseMatrix<T>, factor: &Cholesky<T>) -> Result<()> {
    let b = vec![T::ONE; a.rows()];
    check_solution(a, &factor.solve(&b)?, &b)
}

/// The same for the solution from any factor.
pub fn check_solution<T: Scalar>(a: &SparseMatrix<T>, x: &[T], b: &[T]) -> Result<()> {
    let error = cholla::backward_error(a, x, b)?;
    // In double precision this is the 1e-13 of the regression suite.
    if error <= 450.0 * T::Real::EPSILON.to_f64() {
        Ok(())
    } else {
        Err(format!("backward error {error:e}").into())
    }
}

pub fn print_row(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}

pub fn print_head(cells: impl IntoIterator<Item = String>) {
    let cells: Vec<String> = cells.into_iter().collect();
    let rule = "---: | ".repeat(cells.len() - 1);
    print_row(cells);
    println!("| --- | {}", rule.trim_end());
}

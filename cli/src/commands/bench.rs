//! `cholla bench`: the time of every phase, by the protocol that `bench/peers/peer.h` sets for other solvers.

use crate::failure::Result;
use crate::input::MatrixOptions;
use crate::planning::{Job, PlanOptions, real_flops, timed, write_trace};
use crate::progress;
use crate::report::Report;
use crate::units::{seconds, seconds_and_rate};
use cholla::io::{Field, MatrixFile};
use cholla::{Cholesky, Complex64, DenseMatrix, Scalar};
use std::path::PathBuf;

const BLOCK_COLUMNS: usize = 16;

/// Time the analysis, the first factorization, refactorizations and solves
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla bench stiffness.mtx --reuse 100 --repeat 5
  cholla bench stiffness.mtx --threads 8 --trace tasks.json")]
pub struct Bench {
    /// Take the best of R refactorizations, R solves with 16 columns and 3R solves with one
    #[arg(long, value_name = "R", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Factor once more, and write that run's tasks in the Chrome trace format, for Perfetto
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
}

/// The least time of `runs` runs of `step`. Progress is told between them, outside the times.
fn fastest(name: &str, runs: u64, mut step: impl FnMut() -> cholla::Result<()>) -> Result<f64> {
    (0..runs).try_fold(f64::INFINITY, |best, run| {
        progress::show(name, Some(run as f64 / runs as f64));
        let (outcome, taken) = timed(&mut step);
        Ok(outcome.map(|()| best.min(taken))?)
    })
}

impl Bench {
    pub fn run(&self) -> Result<Report> {
        let mut job = Job::unwatched(&self.matrix, &self.plan, None)?;
        let file = job.read(&self.matrix.path)?;
        match file.field() {
            Field::Complex => self.bench::<Complex64>(&mut job, file)?,
            _ => self.bench::<f64>(&mut job, file)?,
        }
        Ok(job.report)
    }

    fn bench<T: Scalar>(&self, job: &mut Job, file: MatrixFile) -> Result<()> {
        let a = job.lower_triangle::<T>(file)?;
        let (n, repeat) = (a.rows(), u64::from(self.repeat));
        let b = DenseMatrix::from_fn(n, BLOCK_COLUMNS, |row, column| {
            T::from_f64(1.0 + ((row + column * n) % 7) as f64 / 7.0)
        })?;
        let mut x = DenseMatrix::zeros(n, BLOCK_COLUMNS)?;
        // Each check leaves zeros behind, so that no run can pass on the result of an earlier one.
        let mut time_one_column = |factor: &Cholesky<T>, runs| -> Result<(f64, f64)> {
            let best = fastest("solves", runs, || factor.solve_into(b.column(0), x.column_mut(0)))?;
            let error = cholla::checked_backward_error(&a, &x.column(0), &b.column(0))?;
            x.column_mut(0).fill(T::ZERO);
            Ok((best, error))
        };

        progress::show("first factor", None);
        let mut factor = job.factor(&a)?;
        let (_, first_error) = time_one_column(&factor, 1)?;
        let refactor_s = fastest("refactoring", repeat, || factor.refactor(&a))?;
        let (solve_s, single_error) = time_one_column(&factor, 3 * repeat)?;
        let solve16_s = fastest("block solves", repeat, || factor.solve_into(&b, &mut x))?;
        if let Some(path) = &self.trace {
            write_trace(path, &mut factor, &a)?;
        }
        let (log_det, flops) = (factor.log_det()?, real_flops(&factor));
        drop(factor);

        let error = cholla::checked_backward_error(&a, &x, &b)?.max(first_error).max(single_error);
        job.report
            .key("refactor_s", refactor_s)
            .key("solve_s", solve_s)
            .key("solve16_s", solve16_s);
        job.report.line("refactor", seconds_and_rate(refactor_s, flops));
        job.report.line(
            "solve",
            format!("{} (1 column), {} (16 columns)", seconds(solve_s), seconds(solve16_s)),
        );
        job.accuracy(error, log_det);
        Ok(())
    }
}

//! `cholla bench`: the time of every phase, by the protocol that `bench/peers/peer.h` sets for other solvers.

use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame};
use crate::pivoting::{Method, PivotOptions, add_product, describe_pivots};
use crate::planning::{Job, PlanOptions, operations, real_flops, timed, write_trace};
use crate::progress;
use crate::report::Report;
use crate::units::{seconds, seconds_and_rate};
use cholla::io::{Field, MatrixFile};
use cholla::{Complex64, DenseMatrix, Ldlt, Scalar, SparseMatrix};
use std::path::PathBuf;

const BLOCK_COLUMNS: usize = 16;

/// The untimed steps before the backward error of LDLᵀ is taken.
const REFINEMENT_STEPS: usize = 2;

/// Time the analysis, the first factorization, refactorizations and solves
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla bench stiffness.mtx --reuse 100 --repeat 5
  cholla bench kkt.mtx --method ldlt --json
  cholla bench stiffness.mtx --threads 8 --trace tasks.json")]
pub struct Bench {
    /// How to factor
    #[arg(long, value_enum, default_value_t = Method::Direct)]
    method: Method,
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
    #[command(flatten)]
    pivots: PivotOptions,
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
        self.pivots.check(self.method == Method::Ldlt)?;
        if self.method == Method::Ldlt && self.trace.is_some() {
            return Err(Failure::usage("--trace needs --method direct"));
        }
        let mut job = Job::unwatched(&self.matrix, &self.plan, None)?;
        job.needs_memory = self.trace.as_ref().map(|_| "a trace");
        let file = job.read(&self.matrix.path)?;
        match (self.method, file.field() == Field::Complex) {
            (Method::Direct, false) => self.cholesky::<f64>(&mut job, file),
            (Method::Direct, true) => self.cholesky::<Complex64>(&mut job, file),
            (Method::Ldlt, false) => self.ldlt::<f64>(&mut job, file),
            (Method::Ldlt, true) => self.ldlt::<Complex64>(&mut job, file),
        }?;
        Ok(job.finish())
    }

    fn cholesky<T: Scalar>(&self, job: &mut Job, file: MatrixFile) -> Result<()> {
        let a = job.lower_triangle::<T>(file)?;
        let (mut sides, repeat) = (Sides::new(a.rows())?, u64::from(self.repeat));
        progress::show("first factor", None);
        let mut factor = job.factor(&a)?;
        let check = |x: &[T], b: &[T]| cholla::checked_backward_error(&a, x, b);
        let (_, first_error) = sides.time_one(1, |b, x| factor.solve_into(b, x), check)?;
        let refactor_s = fastest("refactoring", repeat, || factor.refactor(&a))?;
        let (solve_s, single_error) =
            sides.time_one(3 * repeat, |b, x| factor.solve_into(b, x), check)?;
        let Sides { b, mut x } = sides;
        let solve16_s = fastest("block solves", repeat, || factor.solve_into(&b, &mut x))?;
        if let Some(path) = &self.trace {
            write_trace(path, &mut factor, &a)?;
        }
        let (log_det, flops) = (factor.log_det()?, real_flops(&factor));
        drop(factor);

        let error = cholla::checked_backward_error(&a, &x, &b)?.max(first_error).max(single_error);
        report_times(job, flops, [refactor_s, solve_s, solve16_s]);
        job.accuracy(error, log_det);
        Ok(())
    }

    fn ldlt<T: Scalar>(&self, job: &mut Job, file: MatrixFile) -> Result<()> {
        let explain = blame(&self.matrix.path);
        let a = self.matrix.any_symmetric::<T>(file).map_err(&explain)?;
        let (mut sides, repeat) = (Sides::new(a.rows())?, u64::from(self.repeat));
        progress::show("first factor", None);
        let mut factor = self.pivots.factor(job, &a, &explain)?;
        if factor.rank()? < a.rows() {
            sides.make_consistent(&a);
        }
        let check = |x: &[T], b: &[T]| cholla::backward_error(&a, x, b);
        let (_, first_error) = sides.time_one(1, |b, x| factor.solve_into(b, x), check)?;
        let refactor_s = fastest("refactoring", repeat, || factor.refactor(&a))?;
        let (solve_s, (single_error, refined_error)) = sides.time_one(
            3 * repeat,
            |b, x| factor.solve_into(b, x),
            |x, b| Ok((check(x, b)?, check(&refined(&factor, &a, x, b)?, b)?)),
        )?;
        let Sides { b, mut x } = sides;
        let solve16_s = fastest("block solves", repeat, || factor.solve_into(&b, &mut x))?;
        describe_pivots(job, &factor)?;
        let (log_det, flops) = (factor.log_det()?, operations::<T>(factor.analysis()));
        drop(factor);

        let error = cholla::backward_error(&a, &x, &b)?.max(first_error).max(single_error);
        report_times(job, flops, [refactor_s, solve_s, solve16_s]);
        job.report.key("unrefined_backward_error", error);
        job.report.line("unrefined", format!("backward error {error:.1e}"));
        job.accuracy(refined_error, log_det);
        Ok(())
    }
}

/// The right-hand sides, and room for their solutions.
struct Sides<T> {
    b: DenseMatrix<T>,
    x: DenseMatrix<T>,
}

impl<T: Scalar> Sides<T> {
    fn new(order: usize) -> Result<Self> {
        let b = DenseMatrix::from_fn(order, BLOCK_COLUMNS, |row, column| {
            T::from_f64(1.0 + ((row + column * order) % 7) as f64 / 7.0)
        })?;
        Ok(Self { b, x: DenseMatrix::zeros(order, BLOCK_COLUMNS)? })
    }

    /// Replaces B by A·B, which a singular A can solve for.
    fn make_consistent(&mut self, a: &SparseMatrix<T>) {
        for column in 0..BLOCK_COLUMNS {
            add_product(self.x.column_mut(column), 1.0, a, self.b.column(column));
        }
        std::mem::swap(&mut self.b, &mut self.x);
        self.x.values_mut().fill(T::ZERO);
    }

    /// The least time of a solve with one column, and what `check` finds of its x and b.
    fn time_one<R>(
        &mut self,
        runs: u64,
        solve: impl Fn(&[T], &mut [T]) -> cholla::Result<()>,
        check: impl Fn(&[T], &[T]) -> cholla::Result<R>,
    ) -> Result<(f64, R)> {
        let (b, x) = (self.b.column(0), self.x.column_mut(0));
        let best = fastest("solves", runs, || solve(b, x))?;
        let found = check(x, b)?;
        // So that no run can pass on the result of an earlier one.
        x.fill(T::ZERO);
        Ok((best, found))
    }
}

/// The solution after the same plain refinement that the peers' drivers do.
fn refined<T: Scalar>(
    factor: &Ldlt<T>,
    a: &SparseMatrix<T>,
    x: &[T],
    b: &[T],
) -> cholla::Result<Vec<T>> {
    let (mut x, mut residual, mut step) = (x.to_vec(), b.to_vec(), b.to_vec());
    for _ in 0..REFINEMENT_STEPS {
        residual.copy_from_slice(b);
        add_product(&mut residual, -1.0, a, &x);
        factor.generalized_inverse_into(&residual, &mut step)?;
        x.iter_mut().zip(&step).for_each(|(entry, &change)| *entry += change);
    }
    Ok(x)
}

fn report_times(job: &mut Job, flops: f64, [refactor_s, solve_s, solve16_s]: [f64; 3]) {
    job.report.key("refactor_s", refactor_s).key("solve_s", solve_s).key("solve16_s", solve16_s);
    job.report.line("refactor", seconds_and_rate(refactor_s, flops));
    job.report.line(
        "solve",
        format!("{} (1 column), {} (16 columns)", seconds(solve_s), seconds(solve16_s)),
    );
}

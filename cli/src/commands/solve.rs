//! `cholla solve`: A·X = B.

use crate::failure::Result;
use crate::input::{MatrixOptions, blame};
use crate::iteration::MethodOptions;
use crate::planning::{Job, PlanOptions, backward_error, timed, write_trace};
use crate::report::Report;
use crate::units::{counted, seconds};
use cholla::io::{Field, MatrixFile};
use cholla::{Complex64, DenseMatrix, Scalar};
use std::path::PathBuf;

/// Solve A·X = B for a symmetric or Hermitian positive definite A
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla solve stiffness.mtx --rhs loads.csv -o displacements.csv
  cholla solve laplacian.mtx.gz --shift 1e-6 --json
  cholla solve huge.mtx --method pcg --tolerance 1e-8")]
pub struct Solve {
    /// The right-hand sides: Matrix Market, or plain columns of numbers [default: a column of ones]
    #[arg(long, value_name = "B")]
    rhs: Option<PathBuf>,
    /// Write the solution: plain columns to a name that ends in .txt or .csv, Matrix Market to any other
    #[arg(short, long, value_name = "X")]
    pub output: Option<PathBuf>,
    /// Factor once more, and write that run's tasks in the Chrome trace format, for Perfetto
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    method: MethodOptions,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
}

impl Solve {
    pub fn run(&self) -> Result<Report> {
        let is_iterative = self.method.is_iterative(self.trace.is_some())?;
        let mut job = Job::new(&self.matrix, &self.plan, self.rhs.as_deref())?;
        let a = job.read(&self.matrix.path)?;
        let b = self.rhs.as_ref().map(|path| job.read(path)).transpose()?;
        if b.iter().chain([&a]).any(|file| file.field() == Field::Complex) {
            self.solve::<Complex64>(&mut job, a, b, is_iterative)?;
        } else {
            self.solve::<f64>(&mut job, a, b, is_iterative)?;
        }
        Ok(job.report)
    }

    fn solve<T: Scalar>(
        &self,
        job: &mut Job,
        a: MatrixFile,
        b: Option<MatrixFile>,
        is_iterative: bool,
    ) -> Result<()> {
        let a = job.lower_triangle::<T>(a)?;
        let b = match b.zip(self.rhs.as_ref()) {
            Some((file, path)) => file.into_right_hand_side(a.rows()).map_err(blame(path))?,
            None => DenseMatrix::from_fn(a.rows(), 1, |_, _| T::ONE)?,
        };
        if is_iterative {
            let x = self.method.iterate(job, &self.matrix.path, &a, &b)?;
            return job.write(self.output.as_deref(), &x);
        }
        let mut factor = job.factor(&a)?;
        let (x, solve_s) = timed(|| factor.solve(&b));
        let x = x?;
        job.report.key("rhs_columns", b.columns()).key("solve_s", solve_s);
        job.report
            .line("solve", format!("{} ({})", seconds(solve_s), counted(b.columns(), "column")));
        job.accuracy(backward_error(&a, &x, &b)?, factor.log_det()?);

        job.write(self.output.as_deref(), &x)?;
        self.trace.as_ref().map_or(Ok(()), |path| write_trace(path, &mut factor, &a))
    }
}

//! `cholla factor`: a factor saved for later solves.

use super::solve::auto::choose;
use super::solve::direct::{describe_mixed, report_precision};
use super::solve::ldlt::describe_checked;
use super::solve::singular::{CHEAP_NULLITY, describe_rank, factor_semidefinite};
use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame};
use crate::output;
use crate::pivoting::PivotOptions;
use crate::planning::{Job, PlanOptions, timed};
use crate::report::Report;
use cholla::io::{Field, MatrixFile};
use cholla::{CholeskyOrLdlt, Complex32, Complex64, DoubleScalar, ErrorKind, Scalar};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// A Cholesky factor
    Direct,
    /// Direct if A is definite, and otherwise ldlt
    Auto,
    /// LDLᵀ with pivoting, for an A that is indefinite, singular or complex symmetric
    Ldlt,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Precision {
    /// About 16 digits
    Double,
    /// About 7 digits, in half the space
    Single,
    /// A factor in single precision whose solutions are refined to double, or else a factor in double
    Mixed,
}

/// Factor A, and save the factor with A for `cholla solve`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla factor stiffness.mtx -o stiffness.cholla
  cholla solve stiffness.cholla --rhs loads.csv -o displacements.csv
  cholla factor kkt.mtx --method ldlt -o kkt.cholla")]
pub struct Factor {
    /// Write the factor
    #[arg(short, long, value_name = "F")]
    output: PathBuf,
    /// How to factor
    #[arg(long, value_enum, default_value_t = Method::Direct)]
    method: Method,
    /// Allow a singular, positive semidefinite A: fix the unknown of each null pivot at zero
    #[arg(long)]
    singular: bool,
    /// The arithmetic of the factor
    #[arg(long, value_enum, default_value_t = Precision::Double)]
    precision: Precision,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
    #[command(flatten)]
    pivots: PivotOptions,
}

impl Factor {
    pub fn run(&self) -> Result<Report> {
        let may_pivot = self.method != Method::Direct;
        self.pivots.check(may_pivot)?;
        if may_pivot && self.singular {
            return Err(Failure::usage(
                "--singular needs --method direct; --method ldlt and auto take a singular matrix without it",
            ));
        } else if self.precision == Precision::Mixed && (may_pivot || self.singular) {
            return Err(Failure::usage(
                "--precision mixed needs --method direct without --singular",
            ));
        } else if self.precision == Precision::Single && self.singular {
            return Err(Failure::usage(
                "--precision single needs --method ldlt or auto, or direct without --singular",
            ));
        }
        let mut job = Job::new(&self.matrix, &self.plan, None)?;
        let file = job.read(&self.matrix.path)?;
        match (self.precision, file.field() == Field::Complex) {
            (_, false) if self.singular => self.semidefinite::<f64>(&mut job, file),
            (_, true) if self.singular => self.semidefinite::<Complex64>(&mut job, file),
            (Precision::Mixed, false) => self.mixed::<f64>(&mut job, file),
            (Precision::Mixed, true) => self.mixed::<Complex64>(&mut job, file),
            (Precision::Double, false) => self.by_method::<f64>(&mut job, file),
            (Precision::Double, true) => self.by_method::<Complex64>(&mut job, file),
            (Precision::Single, false) => self.by_method::<f32>(&mut job, file),
            (Precision::Single, true) => self.by_method::<Complex32>(&mut job, file),
        }?;
        job.report.line("written", output::name(&self.output));
        Ok(job.finish())
    }

    fn by_method<T: Scalar>(&self, job: &mut Job, file: MatrixFile) -> Result<()> {
        let explain = blame(&self.matrix.path);
        let (factor, a) = match self.method {
            Method::Direct => {
                let a = job.lower_triangle::<T>(file)?;
                (CholeskyOrLdlt::Cholesky(job.factor(&a)?), a)
            }
            Method::Ldlt => {
                let a = self.matrix.any_symmetric::<T>(file).map_err(&explain)?;
                (CholeskyOrLdlt::Ldlt(self.pivots.factor(job, &a, &explain)?), a)
            }
            Method::Auto => {
                let (singletons, a) = self.matrix.with_singletons::<T>(file).map_err(&explain)?;
                if let Some(row) = singletons.rows().first() {
                    let message = format!(
                        "the fixed unknown of row {} makes the matrix unsymmetric, and only a symmetric one can be saved; \
                         solve --method auto takes it, with any number of right-hand sides",
                        row + 1
                    );
                    return Err(
                        Failure::new(ErrorKind::Unsuitable, message).in_file(&self.matrix.path)
                    );
                }
                (choose(job, &a, 0, &self.pivots, &explain)?, a)
            }
        };
        match factor {
            CholeskyOrLdlt::Cholesky(factor) => {
                job.report.key("method", "direct").key("log_det", factor.log_det()?);
                output::save(&self.output, |output| factor.write_with_matrix_to(output, &a))
            }
            CholeskyOrLdlt::Ldlt(factor) => {
                describe_checked(job, &factor, &a).map_err(&explain)?;
                output::save(&self.output, |output| factor.write_with_matrix_to(output, &a))
            }
        }
    }

    fn mixed<T: DoubleScalar>(&self, job: &mut Job, file: MatrixFile) -> Result<()> {
        let a = job.lower_triangle::<T>(file)?;
        let (analysis, analyze_s) = job.analyze(&a)?;
        let (factor, factor_s) = timed(|| analysis.factor_mixed(&a));
        let factor = factor.map_err(blame(&self.matrix.path))?;
        describe_mixed(job, &factor, [analyze_s, factor_s])?;
        report_precision(job, &factor);
        job.report.key("log_det", factor.log_det_if_known()?);
        output::save(&self.output, |output| factor.write_with_matrix_to(output, &a))
    }

    fn semidefinite<T: Scalar>(&self, job: &mut Job, file: MatrixFile) -> Result<()> {
        let explain = blame(&self.matrix.path);
        let a = self.matrix.hermitian::<T>(file).map_err(&explain)?;
        let factor = factor_semidefinite(job, &a, &explain)?;
        describe_rank(job, &factor, CHEAP_NULLITY)?;
        output::save(&self.output, |output| factor.write_with_matrix_to(output, &a))
    }
}

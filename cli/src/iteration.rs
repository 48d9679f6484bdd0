//! What the iterative commands share: their limits, a mass matrix, and conjugate gradients.

use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame, check_one_dash};
use crate::planning::{Job, backward_error, timed};
use crate::units::{count, counted, parse_finite, seconds};
use cholla::iterative::{ConjugateGradients, HermitianOperator};
use cholla::{DenseMatrix, Error, ErrorKind, IncompleteCholesky, Scalar, SparseMatrix};
use clap::value_parser;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Limits {
    /// On ‖r‖₂/‖b‖₂ [default: 1e-10]
    #[arg(long, value_name = "TOL", help_heading = "Iteration", value_parser = parse_fraction, allow_hyphen_values = true)]
    pub tolerance: Option<f64>,
    /// Give up after so many iterations [default: 10000]
    #[arg(long, value_name = "N", help_heading = "Iteration", value_parser = value_parser!(u32).range(1..))]
    pub max_iterations: Option<u32>,
}

fn parse_fraction(text: &str) -> Result<f64, String> {
    let is_fraction = |&value: &f64| value > 0.0 && value < 1.0;
    Some(parse_finite(text)?).filter(is_fraction).ok_or("it must be above 0 and below 1".into())
}

#[derive(clap::Args)]
pub struct Mass {
    /// The mass matrix [default: the identity]
    #[arg(long, value_name = "M")]
    mass: Option<PathBuf>,
}

impl Mass {
    /// K and M.
    pub fn read(
        &self,
        job: &Job,
        k: &MatrixOptions,
        initial: Option<&Path>,
    ) -> Result<(SparseMatrix<f64>, Option<SparseMatrix<f64>>)> {
        check_one_dash(&[
            ("K", Some(&k.path)),
            ("--mass", self.mass.as_deref()),
            ("--initial", initial),
        ])?;
        let stiffness = k.hermitian(job.read(&k.path)?).and_then(|a| k.shifted(a));
        let read_mass = |path: &PathBuf| k.hermitian(job.read(path)?).map_err(blame(path));
        Ok((stiffness.map_err(blame(&k.path))?, self.mass.as_ref().map(read_mass).transpose()?))
    }

    /// Names the file at fault, where one is.
    pub fn blame(&self, k: &MatrixOptions, error: Error) -> Failure {
        match (&error, &self.mass) {
            (Error::Indefinite { .. } | Error::SizeMismatch { .. }, Some(mass)) => {
                blame(mass)(error)
            }
            (Error::NotPositiveDefinite { .. }, _) => blame(&k.path)(error),
            _ => error.into(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// An exact factor
    Direct,
    /// Conjugate gradients with an incomplete factor, where an exact one would not fit
    Pcg,
}

#[derive(clap::Args)]
pub struct MethodOptions {
    /// How to solve
    #[arg(long, value_enum, default_value_t = Method::Direct)]
    method: Method,
    /// The highest level of fill in the incomplete factor [default: 1]
    #[arg(long, value_name = "K", help_heading = "Iteration")]
    fill_level: Option<u32>,
    #[command(flatten)]
    limits: Limits,
}

impl MethodOptions {
    /// Refuses the options that the chosen method would ignore.
    pub fn is_iterative(&self, is_traced: bool) -> Result<bool> {
        let given = [
            ("--fill-level", self.fill_level.is_some()),
            ("--tolerance", self.limits.tolerance.is_some()),
            ("--max-iterations", self.limits.max_iterations.is_some()),
        ];
        match (self.method, given.iter().find(|option| option.1)) {
            (Method::Direct, Some((name, _))) => {
                Err(Failure::usage(format!("{name} needs --method pcg")))
            }
            (Method::Pcg, _) if is_traced => Err(Failure::usage("--trace needs --method direct")),
            (method, _) => Ok(method == Method::Pcg),
        }
    }

    /// Solves by conjugate gradients, and reports.
    pub fn iterate<T: Scalar>(
        &self,
        job: &mut Job,
        path: &Path,
        a: &SparseMatrix<T>,
        b: &DenseMatrix<T>,
    ) -> Result<DenseMatrix<T>> {
        let level = self.fill_level.unwrap_or(1);
        let builder = IncompleteCholesky::builder()
            .analysis(job.cpu_options(a.rows(), "--method pcg")?)
            .fill_level(level as usize);
        let (factor, factor_s) = timed(|| builder.factor(a));
        let factor = factor.map_err(|error| match error {
            Error::FactorTooLarge { limit, .. } => {
                let limit = crate::units::bytes(limit);
                let message = format!("the incomplete factor needs more memory than the limit of {limit} (see --fill-level and --memory-limit)");
                Failure::new(ErrorKind::Resources, message)
            }
            error => blame(path)(error),
        })?;
        let mut method = ConjugateGradients::new().executor(job.executor());
        if let Some(tolerance) = self.limits.tolerance {
            method = method.tolerance(tolerance);
        }
        if let Some(iterations) = self.limits.max_iterations {
            method = method.max_iterations(iterations as usize);
        }
        let (solved, solve_s) = timed(|| {
            method.solve(&HermitianOperator::with_executor(a, job.executor())?, &factor, b)
        });
        let (x, convergence) = solved?;

        let (error, residual) = (backward_error(a, &x, b)?, convergence.residual());
        let shift = factor.shift().filter(|&shift| shift > 0.0);
        let shifted =
            shift.map(|shift| format!(", diagonal times 1 + {shift}")).unwrap_or_default();
        let (entries, ordering) = (count(factor.nnz_l()), factor.ordering());
        job.report.key("n", a.rows()).key("nnz_a", a.stored()).key("method", "pcg");
        job.report.line(
            "matrix",
            format!("order {}, {} entries in one triangle", count(a.rows()), count(a.stored())),
        );
        job.report.line(
            "factor",
            format!("IC({level}), {entries} entries, {ordering} ordering{shifted}"),
        );
        job.machine::<T>();
        let report = &mut job.report;
        report.key("nnz_l", factor.nnz_l()).key("ordering", ordering).key("fill_level", level);
        report.key("shift", factor.shift()).key("factor_s", factor_s).key("solve_s", solve_s);
        report.key("rhs_columns", b.columns()).key("iterations", convergence.iterations());
        report.key("residual", residual).key("backward_error", error);
        let (columns, iterations) =
            (counted(b.columns(), "column"), counted(convergence.iterations(), "iteration"));
        report.line("factorize", seconds(factor_s));
        report.line("solve", format!("{} ({columns}, {iterations})", seconds(solve_s)));
        report.line(
            "result",
            format!("relative residual {residual:.1e}, backward error {error:.1e}"),
        );
        Ok(x)
    }
}

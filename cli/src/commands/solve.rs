//! `cholla solve`: its options, and the steps that its methods share. Each method has a file.

pub mod auto;
mod compressed;
pub mod direct;
pub mod ldlt;
mod normal;
mod pcg;
mod ranks;
mod saved;
mod single;
pub mod singular;

use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame};
use crate::iteration::Limits;
use crate::pivoting::PivotOptions;
use crate::planning::{Job, PlanOptions};
use crate::ranks::MpiOption;
use crate::report::Report;
use crate::units::{counted, parse_finite, seconds};
use cholla::io::{Field, MatrixFile, SavedFile};
use cholla::{Complex32, Complex64, DenseMatrix, DoubleScalar, Error, Scalar, SparseMatrix};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Method {
    /// An exact Cholesky factor
    Direct,
    /// Direct if A is definite, and otherwise ldlt; A may have the rows of fixed unknowns, which make it unsymmetric
    Auto,
    /// LDLᵀ with pivoting, for an A that is indefinite, singular or complex symmetric; always refined
    Ldlt,
    /// The least ‖A·x − b‖ for a tall A, by the normal equations; always refined
    Normal,
    /// Conjugate gradients with an incomplete factor, where an exact one would not fit
    Pcg,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Precision {
    /// About 16 digits
    Double,
    /// About 7 digits, in half the memory
    Single,
    /// A factor in single precision and a solution refined to double, or else a factor in double
    Mixed,
    /// A block low-rank factor and a solution iterated to double, for large 3-D problems
    Compressed,
}

/// Solve A·X = B for a symmetric or Hermitian A, or by least squares for a tall one
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla solve stiffness.mtx --rhs loads.csv -o displacements.csv
  cholla solve stiffness.cholla --rhs loads.csv      # saved by cholla factor
  cholla solve stiffness.mtx --precision mixed --condition --json
  cholla solve solid.mtx --precision compressed --rhs loads.csv -o x.csv
  cholla solve system.mtx --method auto --rhs b.txt -o x.txt
  cholla solve kkt.mtx --method ldlt --rhs b.txt -o x.txt
  cholla solve laplacian.mtx.gz --singular --null-space components.csv
  cholla solve design.mtx --method normal --rhs observed.csv -o fit.csv
  cholla solve huge.mtx --method pcg --tolerance 1e-8
  mpiexec -n 4 cholla solve huge.mtx --mpi --rhs b.txt -o x.txt")]
pub struct Solve {
    /// The right-hand sides: Matrix Market, plain columns, or those in an archive or a Harwell-Boeing file [default: a column of ones]
    #[arg(long, value_name = "B")]
    rhs: Option<PathBuf>,
    /// Write the solution: Matrix Market, unless the name ends in .txt, .csv, .tsv or .npy
    #[arg(short, long, value_name = "X")]
    output: Option<PathBuf>,
    /// How to solve [default: direct]
    #[arg(long, value_enum)]
    method: Option<Method>,
    /// Allow a singular, positive semidefinite A: fix the unknown of each null pivot at zero
    #[arg(long)]
    singular: bool,
    /// With --singular or --method ldlt, write a basis of the null space; without --rhs and -o, nothing is solved
    #[arg(long, value_name = "FILE")]
    null_space: Option<PathBuf>,
    /// The arithmetic of the factor [default: double]
    #[arg(long, value_enum, help_heading = "Accuracy")]
    precision: Option<Precision>,
    /// With --precision compressed, the most that is dropped from a block; the solution is as accurate with any [default: 1e-4, or less if needed]
    #[arg(long, value_name = "TOL", help_heading = "Accuracy", value_parser = parse_finite, allow_hyphen_values = true)]
    compression_tolerance: Option<f64>,
    /// With --precision compressed, compress every supernode with so many columns, in blocks of that size
    #[arg(long, value_name = "N", help_heading = "Accuracy", value_parser = clap::value_parser!(u16).range(16..=256))]
    block_size: Option<u16>,
    /// Refine the solution until each equation holds to the rounding of its own terms
    #[arg(long, help_heading = "Accuracy")]
    refine: bool,
    /// Estimate the condition number in the 1-norm, from about five more solves
    #[arg(long, help_heading = "Accuracy")]
    condition: bool,
    /// Factor once more, and write that run's tasks in the Chrome trace format, for Perfetto
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    trace: Option<PathBuf>,
    /// The highest level of fill in the incomplete factor [default: 1]
    #[arg(long, value_name = "K", help_heading = "Iteration")]
    fill_level: Option<u32>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
    #[command(flatten)]
    pub ranks: MpiOption,
    #[command(flatten)]
    pivots: PivotOptions,
}

/// A and B as they were read.
struct Files {
    a: MatrixFile,
    b: Option<MatrixFile>,
}

impl Solve {
    pub fn run(&self) -> Result<Report> {
        self.check_options()?;
        let mut job = Job::new(&self.matrix, &self.plan, self.rhs.as_deref())?;
        job.needs_memory = self.trace.as_ref().map(|_| "a trace");
        if SavedFile::is_at(&self.matrix.path) {
            return self.saved(&mut job).map(|()| job.finish());
        }
        let a = job.read(&self.matrix.path)?;
        let b = job.read_rhs(self.rhs.as_deref())?;
        let is_complex = b.iter().chain([&a]).any(|file| file.field() == Field::Complex);
        let files = Files { a, b };
        match (self.precision(), is_complex) {
            (Precision::Single, false) => self.in_any_precision::<f32>(&mut job, files),
            (Precision::Single, true) => self.in_any_precision::<Complex32>(&mut job, files),
            (_, false) => self.in_double::<f64>(&mut job, files),
            (_, true) => self.in_double::<Complex64>(&mut job, files),
        }?;
        Ok(job.finish())
    }

    fn method(&self) -> Method {
        self.method.unwrap_or(Method::Direct)
    }

    fn precision(&self) -> Precision {
        self.precision.unwrap_or(Precision::Double)
    }

    fn in_double<T: DoubleScalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        match self.method() {
            Method::Direct if self.singular => self.singular::<T>(job, files),
            Method::Direct if self.precision() == Precision::Mixed => self.mixed::<T>(job, files),
            Method::Direct if self.precision() == Precision::Compressed => {
                self.compressed::<T>(job, files)
            }
            Method::Direct | Method::Auto | Method::Ldlt => self.in_any_precision::<T>(job, files),
            Method::Normal => self.normal::<T>(job, files),
            Method::Pcg => self.pcg::<T>(job, files),
        }
    }

    fn in_any_precision<T: Scalar>(&self, job: &mut Job, files: Files) -> Result<()> {
        match self.method() {
            Method::Auto => self.auto::<T>(job, files),
            Method::Ldlt => self.ldlt::<T>(job, files),
            _ => self.direct::<T>(job, files),
        }
    }

    fn may_pivot(&self) -> bool {
        matches!(self.method(), Method::Auto | Method::Ldlt)
    }

    /// Refuses an option that the others would leave without effect.
    fn check_options(&self) -> Result<()> {
        let (method, singular, precision) = (self.method(), self.singular, self.precision());
        let (is_direct, is_pcg) = (method == Method::Direct, method == Method::Pcg);
        let (is_definite, is_square) = (is_direct && !singular, method != Method::Normal);
        let (definite, pcg) = ("--method direct without --singular", "--method pcg");
        let square = "a symmetric matrix, and --method normal takes A as it is";
        let (is_ldlt, is_compressed) = (method == Method::Ldlt, precision == Precision::Compressed);
        let compressed = "--precision compressed";
        let iteration = if is_compressed {
            "--method pcg; the factor has --compression-tolerance"
        } else {
            pcg
        };
        self.pivots.check(self.may_pivot())?;
        // Each option, whether it was given, whether it may be, and what it needs.
        let rules = [
            ("--fill-level", self.fill_level.is_some(), is_pcg, pcg),
            ("--tolerance", self.limits.tolerance.is_some(), is_pcg, iteration),
            ("--max-iterations", self.limits.max_iterations.is_some(), is_pcg, pcg),
            (
                "--singular",
                singular,
                is_direct,
                "--method direct; --method ldlt and auto take a singular matrix without it",
            ),
            (
                "--null-space",
                self.null_space.is_some(),
                singular || is_ldlt,
                "--singular or --method ldlt",
            ),
            ("--precision mixed", precision == Precision::Mixed, is_definite, definite),
            (compressed, is_compressed, is_definite, definite),
            (
                "--compression-tolerance",
                self.compression_tolerance.is_some(),
                is_compressed,
                compressed,
            ),
            ("--block-size", self.block_size.is_some(), is_compressed, compressed),
            (
                "--precision single",
                precision == Precision::Single,
                is_definite || self.may_pivot(),
                "--method ldlt or auto, or direct without --singular",
            ),
            ("--refine", self.refine, !is_pcg, "an exact factor; --method pcg has --tolerance"),
            (
                "--scratch",
                self.plan.scratch.is_some(),
                !is_pcg,
                "an exact factor, and that of --method pcg stays in memory",
            ),
            ("--condition", self.condition, is_square, square),
            ("--trace", self.trace.is_some(), is_definite, definite),
            (
                "--trace",
                self.trace.is_some(),
                precision != Precision::Mixed && !is_compressed,
                "--precision double or single",
            ),
            ("--shift", self.matrix.shift.is_some(), is_square, square),
            ("--triangle", self.matrix.triangle.is_some(), is_square, square),
        ];
        match rules.iter().find(|&&(_, is_given, is_allowed, _)| is_given && !is_allowed) {
            Some((option, _, _, need)) => Err(Failure::usage(format!("{option} needs {need}"))),
            None => Ok(()),
        }
    }

    fn right_hand_side<T: Scalar>(
        &self,
        file: Option<MatrixFile>,
        rows: usize,
    ) -> Result<DenseMatrix<T>> {
        match file.zip(self.rhs.as_ref()) {
            Some((file, path)) => file.into_right_hand_side(rows).map_err(blame(path)),
            None => Ok(DenseMatrix::from_fn(rows, 1, |_, _| T::ONE)?),
        }
    }

    /// A's lower triangle, and B. Only a definite A must have its whole diagonal.
    fn system<T: Scalar>(&self, files: Files) -> Result<(SparseMatrix<T>, DenseMatrix<T>)> {
        let a = if self.singular {
            self.matrix.hermitian(files.a)
        } else {
            self.matrix.lower_triangle(files.a)
        };
        let a = a.map_err(|error| self.explain(error))?;
        let b = self.right_hand_side(files.b, a.rows())?;
        Ok((a, b))
    }

    /// Names A's file, and the options that would take such a matrix.
    fn explain(&self, error: Error) -> Failure {
        let is_single = self.precision() == Precision::Single;
        let advice = match error {
            // It has no options to offer, and B is as much its cause as A.
            Error::NotConverged(_) => return Failure::new(error.kind(), error.to_string()),
            Error::NotFinite { what: "the solution", .. } => return error.into(),
            Error::Overflow => {
                let message =
                    "the solution overflows; scale the right-hand side down or the matrix up";
                return Failure::new(error.kind(), message);
            }
            Error::Underflow { .. } | Error::NotFinite { .. } | Error::PivotOverflow { .. }
                if is_single && self.may_pivot() =>
            {
                " (--precision double)"
            }
            Error::NotPositiveDefinite { .. } if is_single && self.may_pivot() => {
                "; if single precision is the cause, use --precision double"
            }
            Error::Underflow { .. } => " (--precision double or mixed)",
            Error::NotPositiveDefinite { .. } | Error::NotFinite { .. } if is_single => {
                "; if single precision is the cause, use --precision mixed"
            }
            Error::NotPositiveDefinite { pivot, .. }
                if pivot > 0.0 && self.method() == Method::Direct =>
            {
                "; --method auto also solves a singular system that is consistent"
            }
            Error::NotSquare { rows, columns } if rows > columns => {
                "; for least squares use --method normal"
            }
            Error::Inconsistent { .. } if self.rhs.is_none() => {
                "; without --rhs it is a column of ones"
            }
            Error::FactorTooLarge { follows_failure: true, .. } => {
                "; check the boundary conditions"
            }
            Error::FactorTooLarge { .. } if self.precision() == Precision::Compressed => {
                "; solve --method pcg needs far less"
            }
            Error::FactorTooLarge { .. } if self.method() == Method::Direct && !self.singular => {
                "; --precision compressed may fit, and solve --method pcg needs far less"
            }
            _ => "",
        };
        let mut failure = blame(&self.matrix.path)(error);
        failure.message += advice;
        failure
    }
}

/// Reports a solve, with the steps of its refinement if it had one.
pub fn report_solve(job: &mut Job, columns: usize, solve_s: f64, steps: Option<usize>) {
    job.report.key("rhs_columns", columns).key("solve_s", solve_s).key("refinement_steps", steps);
    let refined = steps.map(|steps| format!(", {} of refinement", counted(steps, "step")));
    let work = counted(columns, "column") + &refined.unwrap_or_default();
    job.report.line("solve", format!("{} ({work})", seconds(solve_s)));
}

pub fn report_condition(job: &mut Job, condition: f64) {
    // JSON has no infinity.
    job.report.key("condition", condition.min(f64::MAX));
    job.report.line("condition", format!("{condition:.1e} (an estimate, in the 1-norm)"));
}

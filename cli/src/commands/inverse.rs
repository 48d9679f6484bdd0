//! `cholla inverse`: the entries of A⁻¹ on the pattern of A.

use super::solve::singular::{describe_rank, factor_semidefinite};
use crate::failure::{Failure, Result};
use crate::input::{MatrixOptions, blame, check_one_dash};
use crate::output;
use crate::pivoting::{Method, PivotOptions, describe_pivots};
use crate::planning::{Job, PlanOptions, timed};
use crate::report::Report;
use crate::units::{count, seconds};
use cholla::io::{Field, MatrixFile, Symmetry};
use cholla::{
    Complex64, Constrained, Constraints, DenseMatrix, Error, ErrorKind, Scalar, SelectedInverse,
    SparseMatrix,
};
use std::path::PathBuf;

/// Write the entries of A⁻¹ where A has one, or its diagonal
#[derive(clap::Args)]
#[command(after_help = "To get an entry where A has none, list it in A as a zero.

Examples:
  cholla inverse precision.mtx --diagonal -o variances.csv
  cholla inverse precision.mtx -o covariances.mtx --json
  cholla inverse besag.mtx --singular --diagonal -o variances.csv
  cholla inverse posterior.mtx --constraints sums.mtx --diagonal -o variances.csv
  cholla inverse helmholtz.mtx --method ldlt --diagonal -o green.npy")]
pub struct Inverse {
    /// The file to write: the lower triangle as Matrix Market, or both if the name ends in .npz
    #[arg(short, long, value_name = "Z")]
    output: PathBuf,
    /// Write the diagonal alone, as one column: Matrix Market, unless the name ends in .txt, .csv, .tsv or .npy
    #[arg(long)]
    diagonal: bool,
    /// How to factor A
    #[arg(long, value_enum, default_value_t = Method::Direct)]
    method: Method,
    /// Allow a singular, positive semidefinite A, and write entries of its pseudo-inverse
    #[arg(long)]
    singular: bool,
    /// Write the covariances given C·x = e, where A is the precision; the file has a row of C for each constraint
    #[arg(long, value_name = "C")]
    constraints: Option<PathBuf>,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
    #[command(flatten)]
    pivots: PivotOptions,
}

impl Inverse {
    pub fn run(&self) -> Result<Report> {
        self.pivots.check(self.method == Method::Ldlt)?;
        if self.method == Method::Ldlt && (self.singular || self.constraints.is_some()) {
            return Err(Failure::usage("--singular and --constraints need --method direct"));
        }
        let constraints = self.constraints.as_deref();
        for other in self.plan.inputs().into_iter().chain([("A", Some(&*self.matrix.path))]) {
            check_one_dash(&[other, ("--constraints", constraints)])?;
        }
        let mut job = Job::new(&self.matrix, &self.plan, None)?;
        job.needs_memory = Some("the selected inverse");
        let a = job.read(&self.matrix.path)?;
        let c = constraints.map(|path| job.read(path)).transpose()?;
        let outcome = if c.iter().chain([&a]).any(|file| file.field() == Field::Complex) {
            self.invert::<Complex64>(&mut job, a, c)
        } else {
            self.invert::<f64>(&mut job, a, c)
        };
        // This command has that option too.
        outcome.map_err(|own| {
            Failure::new(own.kind, own.message.replace("solve --singular", "--singular"))
        })?;
        Ok(job.finish())
    }

    fn invert<T: Scalar<Real = f64>>(
        &self,
        job: &mut Job,
        a: MatrixFile,
        c: Option<MatrixFile>,
    ) -> Result<()> {
        let explain = blame(&self.matrix.path);
        if self.method == Method::Ldlt {
            let a = self.matrix.any_symmetric::<T>(a).map_err(&explain)?;
            let factor = self.pivots.factor(job, &a, &explain)?;
            describe_pivots(job, &factor)?;
            let ((inverse, inverse_s), log_det) =
                (timed(|| factor.selected_inverse()), factor.log_det()?);
            drop(factor);
            return self.write(job, &a, (&inverse.map_err(explain)?, inverse_s), log_det);
        }
        let a = match self.singular {
            true => self.matrix.hermitian(a).map_err(&explain)?,
            false => job.lower_triangle::<T>(a)?,
        };
        let constraints = c.map(|file| self.read_constraints(file, a.rows())).transpose()?;
        let ((inverse, inverse_s), log_det) = if self.singular {
            let factor = factor_semidefinite(job, &a, &explain)?;
            describe_rank(job, &factor, usize::MAX)?;
            let invert = || match &constraints {
                Some(c) => self.covariances(job, c, factor.constrained(c)),
                None => factor.selected_inverse().map_err(&explain),
            };
            (timed(invert), factor.log_det()?)
        } else {
            let factor = job.factor(&a)?;
            let invert = || match &constraints {
                Some(c) => self.covariances(job, c, factor.constrained(c)),
                None => factor.selected_inverse().map_err(&explain),
            };
            (timed(invert), factor.log_det()?)
        };
        self.write(job, &a, (&inverse?, inverse_s), log_det)
    }

    /// Names the file of the constraints.
    fn blame_constraints(&self, failure: impl Into<Failure>) -> Failure {
        failure.into().in_file(self.constraints.as_ref().unwrap_or(&self.matrix.path))
    }

    /// The covariances do not depend on e, so it is zero. A single column is one row.
    fn read_constraints<T: Scalar>(
        &self,
        file: MatrixFile,
        order: usize,
    ) -> Result<Constraints<T>> {
        let (rows, columns) = (file.rows(), file.columns());
        let is_column = (rows, columns) == (order, 1);
        if !is_column && (columns != order || rows > order) {
            let message = format!(
                "C is {rows} x {columns}, but it needs a column for each of the {order} unknowns, and at most as many rows"
            );
            return Err(self.blame_constraints(Failure::new(ErrorKind::Unsuitable, message)));
        }
        let read = || -> Result<_, Error> {
            let mut c = file.into_sparse::<T>()?;
            if is_column {
                c = SparseMatrix::from_triplets(
                    1,
                    order,
                    c.triplets().map(|(i, j, value)| (j, i, value)),
                )?;
            }
            Constraints::new(&c, DenseMatrix::zeros(c.rows(), 1)?.values())
        };
        read().map_err(|error| self.blame_constraints(error))
    }

    /// Reports the constraints, and gives the covariances under them.
    fn covariances<T: Scalar>(
        &self,
        job: &mut Job,
        constraints: &Constraints<T>,
        field: cholla::Result<Constrained<T>>,
    ) -> Result<SelectedInverse<T>> {
        let (field, rows) =
            (field.map_err(|error| self.blame_constraints(error))?, constraints.rows());
        let log_det = field.log_det();
        job.report.key("constraints", rows).key("constrained_log_det", log_det);
        job.report
            .line("given", format!("{} rows of C; log det under them {log_det}", count(rows)));
        field.selected_inverse().map_err(blame(&self.matrix.path))
    }

    /// Reports and writes the inverse of `a`.
    fn write<T: Scalar<Real = f64>>(
        &self,
        job: &mut Job,
        a: &SparseMatrix<T>,
        (inverse, inverse_s): (&SelectedInverse<T>, f64),
        log_det: f64,
    ) -> Result<()> {
        let is_hermitian = inverse.symmetry() == cholla::Symmetry::Hermitian;
        let diagonal = inverse.complex_diagonal()?;
        let trace = diagonal.iter().fold(T::ZERO, |sum, &entry| sum + entry);
        let entries = if self.diagonal { a.rows() } else { a.stored() };
        let report = &mut job.report;
        report.key("inverse_s", inverse_s).key("entries", entries);
        let (re, im) = (trace.re(), trace.im());
        let trace = if is_hermitian {
            report.key("trace", re);
            format!("{re:e}")
        } else {
            report.key("trace", [re, im]);
            format!("{re:e}{im:+e}i")
        };
        report.key("log_det", log_det);
        report.line("invert", seconds(inverse_s));
        report.line(
            "result",
            format!("{} entries, trace {trace}, log det of A {log_det}", count(entries)),
        );
        if self.diagonal && is_hermitian {
            let real = DenseMatrix::from_vec(inverse.diagonal()?, a.rows(), 1)?;
            return job.write(Some(&self.output), &real);
        } else if self.diagonal {
            return job.write(Some(&self.output), &DenseMatrix::from_vec(diagonal, a.rows(), 1)?);
        }
        let z = inverse.on_pattern(a)?;
        let symmetry = if is_hermitian { Symmetry::Hermitian } else { Symmetry::Symmetric };
        output::write_sparse(&self.output, &z, symmetry)?;
        job.report.line("written", output::name(&self.output));
        Ok(())
    }
}

//! `cholla inverse`: the entries of A⁻¹ on the pattern of A.

use super::factor::Method;
use crate::failure::Result;
use crate::input::{MatrixOptions, blame};
use crate::output;
use crate::pivoting::{PivotOptions, describe_pivots};
use crate::planning::{Job, PlanOptions, timed};
use crate::report::Report;
use crate::units::{count, seconds};
use cholla::io::{Field, MatrixFile, Symmetry, write_matrix_to};
use cholla::{Complex64, DenseMatrix, Scalar, SelectedInverse, SparseMatrix};
use std::path::PathBuf;

/// Write the entries of A⁻¹ where A has one, or its diagonal
#[derive(clap::Args)]
#[command(after_help = "To get an entry where A has none, list it in A as a zero.

Examples:
  cholla inverse precision.mtx --diagonal -o variances.csv
  cholla inverse precision.mtx -o covariances.mtx --json
  cholla inverse helmholtz.mtx --method ldlt --diagonal -o green.npy")]
pub struct Inverse {
    /// The file to write: the lower triangle, as Matrix Market
    #[arg(short, long, value_name = "Z")]
    output: PathBuf,
    /// Write the diagonal alone, as one column: Matrix Market, unless the name ends in .txt, .csv, .tsv or .npy
    #[arg(long)]
    diagonal: bool,
    /// How to factor A
    #[arg(long, value_enum, default_value_t = Method::Direct)]
    method: Method,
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
        let mut job = Job::new(&self.matrix, &self.plan, None)?;
        let a = job.read(&self.matrix.path)?;
        if a.field() == Field::Complex {
            self.invert::<Complex64>(&mut job, a)?;
        } else {
            self.invert::<f64>(&mut job, a)?;
        }
        Ok(job.report)
    }

    fn invert<T: Scalar<Real = f64>>(&self, job: &mut Job, a: MatrixFile) -> Result<()> {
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
        let a = job.lower_triangle::<T>(a)?;
        let factor = job.factor(&a)?;
        let ((inverse, inverse_s), log_det) =
            (timed(|| factor.selected_inverse()), factor.log_det()?);
        drop(factor);
        self.write(job, &a, (&inverse.map_err(explain)?, inverse_s), log_det)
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
        output::write(&self.output, |output| write_matrix_to(output, &z, symmetry))?;
        job.report.line("written", output::name(&self.output));
        Ok(())
    }
}

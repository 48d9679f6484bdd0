//! `cholla inverse`: the entries of A⁻¹ on the pattern of A.

use crate::failure::Result;
use crate::input::{MatrixOptions, blame};
use crate::output;
use crate::planning::{Job, PlanOptions, timed};
use crate::report::Report;
use crate::units::{count, seconds};
use cholla::io::{Field, MatrixFile, Symmetry, write_matrix_to};
use cholla::{Complex64, DenseMatrix, Scalar};
use std::path::PathBuf;

/// Write the entries of A⁻¹ where A has one, or its diagonal
#[derive(clap::Args)]
#[command(after_help = "To get an entry where A has none, list it in A as a zero.

Examples:
  cholla inverse precision.mtx --diagonal -o variances.csv
  cholla inverse precision.mtx -o covariances.mtx --json")]
pub struct Inverse {
    /// The file to write: the lower triangle, as Matrix Market
    #[arg(short, long, value_name = "Z")]
    output: PathBuf,
    /// Write the diagonal alone, as one column: Matrix Market, unless the name ends in .txt, .csv, .tsv or .npy
    #[arg(long)]
    diagonal: bool,
    #[command(flatten)]
    matrix: MatrixOptions,
    #[command(flatten)]
    plan: PlanOptions,
}

impl Inverse {
    pub fn run(&self) -> Result<Report> {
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
        let a = job.lower_triangle::<T>(a)?;
        let factor = job.factor(&a)?;
        let (inverse, inverse_s) = timed(|| factor.selected_inverse());
        let inverse = inverse.map_err(blame(&self.matrix.path))?;
        let (diagonal, log_det) = (inverse.diagonal()?, factor.log_det()?);
        drop(factor);

        let trace = diagonal.iter().fold(0.0, |sum, entry| sum + entry);
        let entries = if self.diagonal { a.rows() } else { a.stored() };
        let report = &mut job.report;
        report.key("inverse_s", inverse_s).key("entries", entries);
        report.key("trace", trace).key("log_det", log_det);
        report.line("invert", seconds(inverse_s));
        report.line(
            "result",
            format!("{} entries, trace {trace:e}, log det of A {log_det}", count(entries)),
        );
        if self.diagonal {
            return job.write(Some(&self.output), &DenseMatrix::from_vec(diagonal, a.rows(), 1)?);
        }
        let z = inverse.on_pattern(&a)?;
        output::write(&self.output, |output| write_matrix_to(output, &z, Symmetry::Hermitian))?;
        job.report.line("written", output::name(&self.output));
        Ok(())
    }
}

//! `cholla info`: what a file holds, and whether anything short of a factorization speaks against it.

use crate::failure::{Failure, Result};
use crate::input::{self, MatrixOptions};
use crate::report::Report;
use crate::units::count;
use cholla::io::{Field, MatrixFile, Reader};
use cholla::{Complex64, Error, ErrorKind, Scalar, Symmetry};

/// Describe any readable matrix, and say whether it looks factorable
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cholla info bcsstk14.tar.gz")]
pub struct Info {
    #[command(flatten)]
    matrix: MatrixOptions,
}

/// Adds what a file declares of itself.
pub fn describe(file: &MatrixFile, report: &mut Report) {
    let (rows, columns, field, symmetry) =
        (file.rows(), file.columns(), file.field(), file.symmetry());
    report.key("format", file.format().to_string()).key("rows", rows).key("columns", columns);
    report
        .key("entries", file.entries())
        .key("field", field.to_string())
        .key("symmetry", symmetry.to_string());
    report.line("file", format!("{}, {field}, {symmetry}", file.format()));
    report.line(
        "size",
        format!("{} x {}, {} entries listed", count(rows), count(columns), count(file.entries())),
    );
}

impl Info {
    pub fn run(&self) -> Result<Report> {
        let file = input::read(&Reader::new(), &self.matrix.path)?;
        let mut report = Report::default();
        describe(&file, &mut report);
        let outcome = match file.field() {
            Field::Complex => self.check::<Complex64>(file, &mut report),
            _ => self.check::<f64>(file, &mut report),
        };
        match outcome {
            Ok(None) => {
                let summary =
                    "it looks so; only a factorization shows whether it is positive definite";
                report.key("factorable", true).key("factorable_by_ldlt", true);
                report.key("reason", ()).line("factorable", summary)
            }
            Ok(Some(reason)) => {
                report.key("factorable", false).key("factorable_by_ldlt", true);
                report
                    .line("factorable", format!("only with --method ldlt: {reason}"))
                    .key("reason", reason)
            }
            Err(Failure { kind: ErrorKind::Unsuitable, message }) => {
                report.key("factorable", false).key("factorable_by_ldlt", false);
                report.line("factorable", format!("no: {message}")).key("reason", message)
            }
            Err(failure) => return Err(failure),
        };
        Ok(report)
    }

    /// Fails for a matrix that no method takes. Of another it tries the conditions for a Cholesky factor that
    /// cost one pass, Hermitian and a positive diagonal, and returns the one that does not hold.
    fn check<T: Scalar<Real = f64>>(
        &self,
        file: MatrixFile,
        report: &mut Report,
    ) -> Result<Option<String>> {
        let is_shifted = self.matrix.shift.is_some_and(|shift| shift != 0.0);
        let gap = file.check_factorable().err().filter(|_| !is_shifted);
        let (a, gap) = match (self.matrix.any_symmetric::<T>(file), gap) {
            // Nearly all its rows are empty, which is no reason not to describe the file.
            (Err(Error::TooLarge { .. }), Some(gap)) => return Err(Failure::without_shift(gap)),
            (a, gap) => (a?, gap),
        };
        let bandwidth = a.triplets().map(|(row, column, _)| row - column).max().unwrap_or(0);
        report.key("n", a.rows()).key("nnz_a", a.stored()).key("bandwidth", bandwidth);
        report.line(
            "triangle",
            format!(
                "{} entries, at most {} from the diagonal",
                count(a.stored()),
                count(bandwidth)
            ),
        );

        if a.symmetry() == Symmetry::Symmetric {
            return Ok(Some("the matrix is complex symmetric, and not Hermitian".into()));
        }
        let diagonal = (0..a.rows()).map(|row| a.get(row, row).map_or(0.0, T::re));
        if let Some((least, most)) =
            diagonal.clone().reduce(f64::min).zip(diagonal.clone().reduce(f64::max))
        {
            report.key("diagonal_min", least).key("diagonal_max", most);
            report.line("diagonal", format!("from {least:.3e} to {most:.3e}"));
        }
        let not_positive = diagonal.enumerate().find(|&(_, value)| value <= 0.0).map(|(row, value)| {
            format!("the matrix is not positive definite: the diagonal entry of row {} is {value:e}", row + 1)
        });
        Ok(gap.map(|gap| gap.to_string()).or(not_positive))
    }
}

//! `cholla convert`: any readable file as Matrix Market, or for NumPy and SciPy.

use super::info::describe;
use crate::failure::{Failure, Result};
use crate::report::Report;
use crate::{input, output};
use cholla::io::{DenseFormat, Field, MatrixFile, Reader, SparseFormat, Symmetry, write_dense_to};
use cholla::{Complex64, ErrorKind, Scalar, SparseMatrix};
use std::path::PathBuf;

/// The zeros that a dense array may add to what a file lists. They take 800 MB.
const MOST_ZEROS: usize = 100_000_000;

/// Rewrite any readable matrix or vector as Matrix Market, losing no digit or comment and checking nothing; or for NumPy
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cholla convert bcsstk01.rsa -o bcsstk01.mtx\n  cholla convert loads.csv -o -\n  cholla convert bcsstk01.rsa -o bcsstk01.npz"
)]
pub struct Convert {
    /// The file to read
    #[arg(value_name = "A")]
    path: PathBuf,
    /// The file to write: Matrix Market, compressed if its name ends in .gz or .bz2; or .npz or .npy, in double precision
    #[arg(short, long, value_name = "B")]
    output: PathBuf,
}

impl Convert {
    pub fn run(&self) -> Result<Report> {
        let is_numpy = SparseFormat::of_path(&self.output) == SparseFormat::Npz || self.is_dense();
        let file = input::read(&Reader::new().keep_digits(!is_numpy), &self.path)?;
        let mut report = Report::default();
        describe(&file, &mut report);
        match file.field() {
            _ if !is_numpy => output::write(&self.output, |output| file.write_to(output)),
            Field::Complex => self.write_for_numpy::<Complex64>(file),
            _ => self.write_for_numpy::<f64>(file),
        }?;
        report.line("written", output::name(&self.output));
        Ok(report)
    }

    fn is_dense(&self) -> bool {
        DenseFormat::of_path(&self.output) == DenseFormat::Npy
    }

    /// NumPy's formats declare no symmetry, so they get the whole matrix.
    fn write_for_numpy<T: Scalar>(&self, file: MatrixFile) -> Result<()> {
        let blame = input::blame(&self.path);
        let unsuitable =
            |message: &str| Failure::new(ErrorKind::Unsuitable, message).in_file(&self.path);
        input::check_untouched(file.columns(), &file).map_err(&blame)?;
        if file.symmetry() != Symmetry::General && lists_a_pair_twice(&file).map_err(&blame)? {
            return Err(unsuitable(
                "the file declares a symmetry but lists an entry and its mirror image, so its matrix is \
                 ambiguous; mark it `general`, or remove one triangle",
            ));
        } else if !self.is_dense() {
            return output::write_sparse(
                &self.output,
                &file.into_sparse::<T>().map_err(blame)?,
                Symmetry::General,
            );
        } else if file.rows().saturating_mul(file.columns()) > 2 * file.entries() + MOST_ZEROS {
            return Err(unsuitable(
                "it is too sparse to write as a dense array; end the name in .npz",
            ));
        }
        let format = if file.has_one_axis() { DenseFormat::NpyVector } else { DenseFormat::Npy };
        let dense = file.into_dense::<T>().map_err(blame)?;
        output::write(&self.output, |output| write_dense_to(output, &dense, format))
    }
}

fn lists_a_pair_twice(file: &MatrixFile) -> cholla::Result<bool> {
    let entries = file.listed().map(|(row, column, _)| (row, column, 0f32));
    let listed = SparseMatrix::from_triplets(file.rows(), file.columns(), entries)?;
    Ok(listed.triplets().any(|(row, column, _)| row < column && listed.get(column, row).is_some()))
}

//! Matrix Market and plain columns, with the fewest digits that read back to the same bits.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::file::{Field, MatrixFile, Symmetry};
use super::number::{push_count, push_real};
use super::output::{has_extension, write_file};
use super::text::words;
use crate::error::widen;
use crate::{AsDense, Complex64, Result, Scalar, SparseMatrix};

/// How a dense matrix is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DenseFormat {
    /// A Matrix Market `array`.
    MatrixMarket,
    /// A line for each row, with blanks between the numbers. Complex ones look like `1-2j`.
    Text,
    /// The same with commas.
    Csv,
}

impl DenseFormat {
    /// Plain columns for a name that ends in `.txt` or `.csv`, before any `.gz` or `.bz2`, and
    /// Matrix Market for any other.
    pub fn of_path(path: impl AsRef<Path>) -> Self {
        let mut path = path.as_ref().to_owned();
        if has_extension(&path, "gz") || has_extension(&path, "bz2") {
            path.set_extension("");
        }
        if has_extension(&path, "txt") {
            Self::Text
        } else if has_extension(&path, "csv") {
            Self::Csv
        } else {
            Self::MatrixMarket
        }
    }
}

/// Writes a sparse matrix to a Matrix Market file, as [`write_matrix_to`] and [`write_file`] do.
pub fn write_matrix<T: Scalar>(
    path: impl AsRef<Path>,
    matrix: &SparseMatrix<T>,
    symmetry: Symmetry,
) -> Result<()> {
    write_file(path, |output| write_matrix_to(output, matrix, symmetry))
}

/// Writes a sparse matrix as Matrix Market.
///
/// `General` lists the stored entries. Any other symmetry lists a lower triangle: the stored one,
/// or the mirror image of the upper one if nothing is stored below the diagonal. A real Hermitian
/// matrix is marked `symmetric`.
pub fn write_matrix_to<T: Scalar>(
    output: impl Write,
    matrix: &SparseMatrix<T>,
    symmetry: Symmetry,
) -> io::Result<()> {
    if symmetry != Symmetry::General && matrix.rows() != matrix.columns() {
        let reason = format!("a {symmetry} matrix must be square");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    }
    let has_lower = matrix.triplets().any(|(row, column, _)| row > column);
    let listed =
        matrix.triplets().filter_map(|(row, column, value)| match symmetry.mirror(value) {
            Some(mirror) if row < column => (!has_lower).then_some((column, row, mirror)),
            _ => Some((row, column, value)),
        });
    let symmetry = match symmetry {
        Symmetry::Hermitian if !T::IS_COMPLEX => Symmetry::Symmetric,
        other => other,
    };
    let (shape, count) = ((matrix.rows(), matrix.columns()), Some(listed.clone().count()));
    let mut output = LineWriter::market(output, field_of::<T>(), symmetry, shape, count)?;
    for (row, column, value) in listed {
        output.push_place(row, column);
        output.push_value(widen(value), field_of::<T>());
        output.end_line()?;
    }
    output.finish()
}

/// Writes a vector or a dense matrix in the format that [`DenseFormat::of_path`] picks, as
/// [`write_file`] does.
pub fn write_dense<T: Scalar>(
    path: impl AsRef<Path>,
    matrix: &(impl AsDense<T> + ?Sized),
) -> Result<()> {
    let format = DenseFormat::of_path(&path);
    write_file(path, |output| write_dense_to(output, matrix, format))
}

/// Writes a vector or a dense matrix.
pub fn write_dense_to<T: Scalar>(
    output: impl Write,
    matrix: &(impl AsDense<T> + ?Sized),
    format: DenseFormat,
) -> io::Result<()> {
    let matrix = matrix.as_dense();
    let (rows, columns) = (matrix.rows(), matrix.columns());
    if format == DenseFormat::MatrixMarket {
        let field = field_of::<T>();
        let mut output =
            LineWriter::market(output, field, Symmetry::General, (rows, columns), None)?;
        for column in 0..columns {
            for row in 0..rows {
                output.push_value(widen(matrix[(row, column)]), field);
                output.end_line()?;
            }
        }
        return output.finish();
    }
    let mut output = LineWriter::new(output);
    for row in 0..rows {
        for column in 0..columns {
            let (line, value) = (&mut output.line, widen(matrix[(row, column)]));
            push_real(line, value.re);
            if T::IS_COMPLEX {
                line.push(if value.im.is_sign_negative() { b'-' } else { b'+' });
                push_real(line, value.im.abs());
                line.push(b'j');
            }
            line.push(if format == DenseFormat::Csv { b',' } else { b' ' });
        }
        output.end_line()?;
    }
    output.finish()
}

impl MatrixFile {
    /// Writes the listed entries as a Matrix Market `matrix`, in their order and judging nothing.
    /// With [`Reader::keep_digits`](super::Reader::keep_digits) each number keeps all its digits;
    /// without, it keeps its value in double precision.
    pub fn write_to(&self, output: impl Write) -> io::Result<()> {
        let (shape, count) = ((self.rows, self.columns), (!self.is_dense).then(|| self.entries()));
        let mut output = LineWriter::market(output, self.field, self.symmetry, shape, count)?;
        let mut digits = words(&self.entries.digits);
        for (row, column, value) in self.listed() {
            if !self.is_dense {
                output.push_place(row, column);
            }
            let before = output.line.len();
            for word in digits.by_ref().take(self.field.width()) {
                output.line.extend_from_slice(word);
                output.line.push(b' ');
            }
            let is_whole = || output.line[before..].iter().all(|byte| !b".eE".contains(byte));
            if output.line.len() == before || (self.field == Field::Integer && !is_whole()) {
                output.line.truncate(before);
                output.push_value(value, self.field);
            }
            output.end_line()?;
        }
        output.finish()
    }
}

fn field_of<T: Scalar>() -> Field {
    if T::IS_COMPLEX { Field::Complex } else { Field::Real }
}

/// Builds each line from words that end in a separator.
struct LineWriter<W: Write> {
    output: BufWriter<W>,
    line: Vec<u8>,
}

impl<W: Write> LineWriter<W> {
    fn new(output: W) -> Self {
        Self { output: BufWriter::with_capacity(1 << 16, output), line: Vec::new() }
    }

    /// Starts a Matrix Market file: `coordinate` with a count of entries, `array` without.
    fn market(
        output: W,
        field: Field,
        symmetry: Symmetry,
        (rows, columns): (usize, usize),
        count: Option<usize>,
    ) -> io::Result<Self> {
        let mut writer = Self::new(output);
        let (layout, count) = match count {
            Some(count) => ("coordinate", format!(" {count}")),
            None => ("array", String::new()),
        };
        writeln!(writer.output, "%%MatrixMarket matrix {layout} {field} {symmetry}")?;
        writeln!(writer.output, "{rows} {columns}{count}")?;
        Ok(writer)
    }

    fn push_place(&mut self, row: usize, column: usize) {
        for index in [row, column] {
            push_count(&mut self.line, index + 1);
            self.line.push(b' ');
        }
    }

    fn push_value(&mut self, value: Complex64, field: Field) {
        for &part in &[value.re, value.im][..field.width()] {
            match field {
                Field::Integer => self.line.extend_from_slice(format!("{part:.0}").as_bytes()),
                _ => push_real(&mut self.line, part),
            }
            self.line.push(b' ');
        }
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.line.pop();
        self.line.push(b'\n');
        self.output.write_all(&self.line)?;
        self.line.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.output.flush()
    }
}

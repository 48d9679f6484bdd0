//! Matrix Market and plain columns, with the fewest digits that read back to the same bits, and
//! the choice between those and NumPy's formats.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use cholla_kernels::magnitude::widen;

use super::comments::CommentLines;
use super::file::{Field, MatrixFile, Symmetry};
use super::grouping::is_ambiguous;
use super::names::{Name, OutputKind};
use super::number::push_real;
use super::output::write_file;
use super::text::words;
use super::write_numpy::{kind, write_npy, write_npz};
use crate::{AsDense, Complex64, Error, Result, Scalar, SparseMatrix};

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
    /// The same with tabs.
    Tsv,
    /// NumPy's binary `.npy`, with two axes and the matrix's own scalar type.
    Npy,
    /// The same, but one column is written with one axis.
    NpyVector,
}

impl DenseFormat {
    /// The format of a name that ends in `.txt`, `.csv`, `.tsv` or `.npy`, before any `.gz` or
    /// `.bz2`, and Matrix Market for any other.
    pub fn of_path(path: impl AsRef<Path>) -> Self {
        match &*Name::of(path.as_ref()).extension {
            "txt" => Self::Text,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "npy" => Self::Npy,
            _ => Self::MatrixMarket,
        }
    }
}

/// How a sparse matrix is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SparseFormat {
    /// Matrix Market's `coordinate`.
    MatrixMarket,
    /// A compressed `csc_array` for `scipy.sparse.load_npz`, with both triangles.
    Npz,
}

impl SparseFormat {
    /// `Npz` for a name that ends in `.npz`, before any `.gz` or `.bz2`, and Matrix Market for any other.
    pub fn of_path(path: impl AsRef<Path>) -> Self {
        if Name::of(path.as_ref()).extension == "npz" { Self::Npz } else { Self::MatrixMarket }
    }
}

/// Writes a sparse matrix in the format that [`SparseFormat::of_path`] picks, as [`write_sparse_to`] and
/// [`write_file`] do, unless [`OutputKind::check`] refuses the name.
pub fn write_matrix<T: Scalar>(
    path: impl AsRef<Path>,
    matrix: &SparseMatrix<T>,
    symmetry: Symmetry,
) -> Result<()> {
    OutputKind::Sparse.check(&path)?;
    let format = SparseFormat::of_path(&path);
    write_file(path, |output| write_sparse_to(output, matrix, symmetry, format))
}

/// Writes a sparse matrix as Matrix Market.
///
/// `General` lists the stored entries. Any other symmetry lists a lower triangle: the stored one,
/// or the mirror image of the upper one if nothing is stored below the diagonal.
///
/// `Hermitian` gives the banner `symmetric` to a real matrix and to a complex symmetric one. The latter
/// is one triangle with that [`symmetry`](SparseMatrix::symmetry), or two that are nearer to being
/// transposes than conjugate transposes.
pub fn write_matrix_to<T: Scalar>(
    output: impl Write,
    matrix: &SparseMatrix<T>,
    symmetry: Symmetry,
) -> io::Result<()> {
    write_sparse_to(output, matrix, symmetry, SparseFormat::MatrixMarket)
}

/// Writes the matrix that [`write_matrix_to`] would, in any format. One that cannot declare a symmetry
/// gets the mirror images too.
pub fn write_sparse_to<T: Scalar>(
    output: impl Write,
    matrix: &SparseMatrix<T>,
    symmetry: Symmetry,
    format: SparseFormat,
) -> io::Result<()> {
    if symmetry != Symmetry::General && matrix.rows() != matrix.columns() {
        let reason = format!("a {symmetry} matrix must be square");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    }
    let has_lower = matrix.triplets().any(|(row, column, _)| row > column);
    let has_upper = || matrix.triplets().any(|(row, column, _)| row < column);
    let symmetry = match symmetry {
        Symmetry::Hermitian if !T::IS_COMPLEX => Symmetry::Symmetric,
        Symmetry::Hermitian if has_lower && has_upper() => matrix.nearer_symmetry().into(),
        Symmetry::Hermitian => matrix.symmetry().into(),
        other => other,
    };
    let as_listed = |(row, column, value)| match symmetry.mirror::<T>(value) {
        Some(mirror) if row < column => (!has_lower).then_some((column, row, mirror)),
        _ => Some((row, column, value)),
    };
    let listed = matrix.triplets().filter_map(as_listed);
    if format == SparseFormat::Npz && symmetry == Symmetry::General {
        return write_npz(output, matrix);
    } else if format == SparseFormat::Npz {
        let below = listed.clone().filter(|(row, column, _)| row != column);
        let images = below.filter_map(|(i, j, value)| Some((j, i, symmetry.mirror(value)?)));
        let whole =
            SparseMatrix::from_triplets(matrix.rows(), matrix.columns(), listed.chain(images));
        let too_large = |error: Error| io::Error::new(io::ErrorKind::OutOfMemory, error);
        return write_npz(output, &whole.map_err(too_large)?);
    }
    let (shape, count) = ((matrix.rows(), matrix.columns()), Some(listed.clone().count()));
    let mut output = LineWriter::market(output, field_of::<T>(), symmetry, &[], shape, count)?;
    for (row, column, value) in listed {
        output.push_indices(row, column);
        output.push_value(widen(value), field_of::<T>());
        output.end_line()?;
    }
    output.finish()
}

/// Writes a vector or a dense matrix in the format that [`DenseFormat::of_path`] picks, as
/// [`write_file`] does, unless [`OutputKind::check`] refuses the name.
pub fn write_dense<T: Scalar>(
    path: impl AsRef<Path>,
    matrix: &(impl AsDense<T> + ?Sized),
) -> Result<()> {
    OutputKind::Dense.check(&path)?;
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
            LineWriter::market(output, field, Symmetry::General, &[], (rows, columns), None)?;
        for column in 0..columns {
            for row in 0..rows {
                output.push_value(widen(matrix[(row, column)]), field);
                output.end_line()?;
            }
        }
        return output.finish();
    }
    let separator = match format {
        DenseFormat::Npy | DenseFormat::NpyVector => {
            let axes = if format == DenseFormat::NpyVector && columns == 1 { 1 } else { 2 };
            let items =
                (0..columns).flat_map(|column| (0..rows).map(move |row| matrix[(row, column)]));
            return write_npy(output, kind::<T>(), &[rows, columns][..axes], items);
        }
        DenseFormat::Csv => b',',
        DenseFormat::Tsv => b'\t',
        _ => b' ',
    };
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
            line.push(separator);
        }
        // Write `1.0,234.5` for `1,234.5` on the first line, so that no reader takes it for one number.
        let line = &mut output.line;
        if row == 0
            && columns > 1
            && is_ambiguous(&line[..line.len() - 1])
            && let Some(end) = line.iter().position(|&byte| byte == separator)
        {
            let zero: &[u8] = if line[..end].contains(&b'.') { b"0" } else { b".0" };
            line.splice(end..end, zero.iter().copied());
        }
        output.end_line()?;
    }
    output.finish()
}

impl MatrixFile {
    /// Writes the listed entries as a Matrix Market `matrix`, in their order and without checking them.
    /// With [`Reader::keep_digits`](super::Reader::keep_digits) each number keeps all its digits, and
    /// every comment, title and label follows the banner. Without, each number keeps its value in
    /// double precision, and the [opening comments](Self::comments) follow the banner.
    pub fn write_to(&self, output: impl Write) -> io::Result<()> {
        let (shape, count) = ((self.rows, self.columns), (!self.is_dense).then(|| self.entries()));
        let (mut comments, mut opening) = (&self.entries.comments, CommentLines::default());
        if comments.0.is_empty() {
            for line in self.comments.lines() {
                opening.push(line.as_bytes()).map_err(io::Error::other)?;
            }
            comments = &opening;
        }
        let mut output =
            LineWriter::market(output, self.field, self.symmetry, &comments.0, shape, count)?;
        let mut digits = words(&self.entries.digits);
        for (row, column, value) in self.listed() {
            if !self.is_dense {
                output.push_indices(row, column);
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
        comments: &[u8],
        (rows, columns): (usize, usize),
        count: Option<usize>,
    ) -> io::Result<Self> {
        let mut writer = Self::new(output);
        let (layout, count) = match count {
            Some(count) => ("coordinate", format!(" {count}")),
            None => ("array", String::new()),
        };
        writeln!(writer.output, "%%MatrixMarket matrix {layout} {field} {symmetry}")?;
        writer.output.write_all(comments)?;
        writeln!(writer.output, "{rows} {columns}{count}")?;
        Ok(writer)
    }

    fn push_indices(&mut self, row: usize, column: usize) {
        for index in [row, column] {
            self.line.extend_from_slice(itoa::Buffer::new().format(index + 1).as_bytes());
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

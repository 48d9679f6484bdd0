//! The entries that a file lists, before any check of their symmetry or their values.

use std::fmt;
use std::path::PathBuf;

use cholla_kernels::magnitude::nearest;
use cholla_support::memory;

use super::Part;
use super::comments::CommentLines;
use crate::matrix::release;
use crate::{Complex64, DenseMatrix, Error, Result, Scalar, SparseMatrix};

/// The syntax of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Matrix Market.
    MatrixMarket,
    /// Harwell-Boeing or Rutherford-Boeing.
    HarwellBoeing,
    /// Plain columns of numbers.
    Columns,
    /// NumPy's `.npy` or `.npz`, with an array or one of SciPy's sparse matrices.
    NumPy,
}

/// The kind of number that a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// Real numbers.
    Real,
    /// Whole numbers.
    Integer,
    /// Complex numbers.
    Complex,
    /// Positions without numbers.
    Pattern,
}

/// What a listed entry says about its mirror image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Symmetry {
    /// Nothing: every entry is listed.
    General,
    /// It is the same.
    Symmetric,
    /// It is the conjugate.
    Hermitian,
    /// It is the negative.
    SkewSymmetric,
}

impl Field {
    /// The real numbers in one entry.
    #[inline]
    pub(super) fn width(self) -> usize {
        match self {
            Self::Pattern => 0,
            Self::Real | Self::Integer => 1,
            Self::Complex => 2,
        }
    }

    pub(super) fn holds(self, value: f64) -> bool {
        self != Self::Integer || value == value.trunc()
    }
}

impl Symmetry {
    pub(super) fn mirror<T: Scalar>(self, value: T) -> Option<T> {
        match self {
            Self::General => None,
            Self::Symmetric => Some(value),
            Self::Hermitian => Some(value.conj()),
            Self::SkewSymmetric => Some(-value),
        }
    }
}

impl From<crate::Symmetry> for Symmetry {
    fn from(symmetry: crate::Symmetry) -> Self {
        match symmetry {
            crate::Symmetry::Hermitian => Self::Hermitian,
            crate::Symmetry::Symmetric => Self::Symmetric,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::MatrixMarket => "Matrix Market",
            Self::HarwellBoeing => "Harwell-Boeing or Rutherford-Boeing",
            Self::Columns => "plain columns",
            Self::NumPy => "NumPy",
        })
    }
}

/// The word of a Matrix Market banner.
impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Real => "real",
            Self::Integer => "integer",
            Self::Complex => "complex",
            Self::Pattern => "pattern",
        })
    }
}

/// The word of a Matrix Market banner.
impl fmt::Display for Symmetry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::General => "general",
            Self::Symmetric => "symmetric",
            Self::Hermitian => "hermitian",
            Self::SkewSymmetric => "skew-symmetric",
        })
    }
}

/// Entries in the order of the file. A dense file has no coordinates.
#[derive(Clone, Debug, Default)]
pub(super) struct EntryList {
    pub count: usize,
    pub row_of: Vec<u32>,
    pub column_of: Vec<u32>,
    /// `Field::width` numbers for each entry.
    pub parts: Vec<f64>,
    /// The text of each part, followed by a blank, if the digits are kept.
    pub digits: Vec<u8>,
    /// Every comment, title and label, if the digits are kept.
    pub comments: CommentLines,
}

impl EntryList {
    pub fn push_digits(&mut self, digits: &[u8]) {
        self.digits.extend_from_slice(digits);
        self.digits.push(b' ');
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.row_of.clear();
        self.column_of.clear();
        self.parts.clear();
        self.digits.clear();
        self.comments.0.clear();
    }

    pub fn append(&mut self, more: &Self) -> Result<()> {
        self.count += more.count;
        memory::extend(&mut self.row_of, &more.row_of)?;
        memory::extend(&mut self.column_of, &more.column_of)?;
        memory::extend(&mut self.parts, &more.parts)?;
        memory::extend(&mut self.digits, &more.digits)?;
        self.comments.append(&more.comments)
    }
}

/// The contents of a file, in memory proportional to what it lists, whatever its header claims.
#[derive(Clone, Debug)]
pub struct MatrixFile {
    pub(super) format: Format,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
    pub(super) is_dense: bool,
    /// Whether the file stores its numbers in single precision or less.
    pub(super) is_single: bool,
    pub(super) has_one_axis: bool,
    pub(super) entries: EntryList,
    pub(super) comments: String,
    pub(super) part: Option<Part>,
    pub(super) doubts: Doubts,
}

/// The ambiguities that the reader noticed, which rule out some uses of the file.
#[derive(Clone, Debug, Default)]
pub(super) struct Doubts {
    /// Why plain columns cannot serve as a list of rows.
    pub as_rows: Option<String>,
    /// The file and line of a row of empty cells, which in a list of rows is a missing number.
    pub empty_row: Option<(PathBuf, u64)>,
    /// The file and what it holds, if this is the matrix of a whole problem.
    pub as_vectors: Option<(PathBuf, &'static str)>,
    /// Whether two columns may be one with decimal commas.
    pub decimal_commas: bool,
}

impl MatrixFile {
    /// A file of coordinates that declares no symmetry.
    pub(super) fn new(format: Format, shape: [u64; 2], field: Field, entries: EntryList) -> Self {
        let [rows, columns] = shape.map(|size| size as usize);
        let (symmetry, is_dense, part) = (Symmetry::General, false, None);
        let (comments, doubts) = (String::new(), Doubts::default());
        Self {
            format,
            rows,
            columns,
            field,
            symmetry,
            is_dense,
            is_single: false,
            has_one_axis: false,
            entries,
            comments,
            part,
            doubts,
        }
    }

    /// Which part of an archive or a Harwell-Boeing file this is. Other files have no parts.
    pub fn part(&self) -> Option<Part> {
        self.part
    }

    /// The syntax of the file.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The comments that open the file, without their signs, or the title of a Harwell-Boeing file.
    /// After 8,192 characters they are cut, and end in `…`. A line that is not UTF-8 is taken as Latin-1.
    pub fn comments(&self) -> &str {
        &self.comments
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns. A vector has one.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Whether it is one of NumPy's vectors, whose shape is `(n,)` and not `(n, 1)`.
    pub fn has_one_axis(&self) -> bool {
        self.has_one_axis
    }

    /// The kind of number.
    pub fn field(&self) -> Field {
        self.field
    }

    /// The symmetry that the file declares.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    /// The number of entries that the file lists.
    pub fn entries(&self) -> usize {
        self.entries.count
    }

    /// Whether it was read as two columns of whole numbers, such as `1,5`, that may be one column
    /// with decimal commas. A header of two names, or a decimal point, rules that out.
    pub fn may_have_decimal_commas(&self) -> bool {
        self.doubts.decimal_commas
    }

    /// Each `(row, column, value)` that the file lists, in its order. A pattern's values are 1.
    pub fn listed(&self) -> impl ExactSizeIterator<Item = (usize, usize, Complex64)> {
        let first_row = |column| match self.symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric | Symmetry::Hermitian => column,
            Symmetry::SkewSymmetric => column + 1,
        };
        let EntryList { row_of, column_of, parts, .. } = &self.entries;
        let mut next = (first_row(0), 0);
        (0..self.entries.count).map(move |entry| {
            let (row, column) = if self.is_dense {
                let (row, column) = next;
                let is_last = row + 1 == self.rows;
                next =
                    if is_last { (first_row(column + 1), column + 1) } else { (row + 1, column) };
                (row, column)
            } else {
                (row_of[entry] as usize, column_of[entry] as usize)
            };
            let value = match self.field {
                Field::Pattern => Complex64::ONE,
                Field::Real | Field::Integer => parts[entry].into(),
                Field::Complex => Complex64::new(parts[2 * entry], parts[2 * entry + 1]),
            };
            (row, column, value)
        })
    }

    /// The listed entries, each followed by the mirror image that the symmetry implies.
    pub fn mirrored(&self) -> impl Iterator<Item = (usize, usize, Complex64)> {
        self.listed().flat_map(|(row, column, value)| {
            let mirror = self.symmetry.mirror(value).filter(|_| row != column);
            std::iter::once((row, column, value)).chain(mirror.map(|value| (column, row, value)))
        })
    }

    /// The whole matrix, of any shape and symmetry, with 1 for each entry of a pattern and without
    /// the zeros of a dense file.
    pub fn into_sparse<T: Scalar>(self) -> Result<SparseMatrix<T>> {
        self.check_fits::<T>()?;
        self.check_range::<T>()?;
        let stored = self.mirrored().filter(|entry| !self.is_dense || entry.2 != Complex64::ZERO);
        let triplets = stored.map(|(row, column, value)| (row, column, nearest(value)));
        SparseMatrix::from_triplets(self.rows, self.columns, triplets)
    }

    /// The whole matrix, of any shape and symmetry.
    pub fn into_dense<T: Scalar>(mut self) -> Result<DenseMatrix<T>> {
        self.check_has_values()?;
        self.check_fits::<T>()?;
        self.check_range::<T>()?;
        if self.is_dense && self.symmetry == Symmetry::General {
            return DenseMatrix::from_vec(self.take_values()?, self.rows, self.columns);
        }
        let mut dense = DenseMatrix::zeros(self.rows, self.columns)?;
        for (row, column, value) in self.mirrored() {
            dense[(row, column)] += nearest(value);
        }
        Ok(dense)
    }

    pub(super) fn check_has_values(&self) -> Result<()> {
        if self.field == Field::Pattern { Err(Error::NoValues) } else { Ok(()) }
    }

    pub(super) fn check_fits<T: Scalar>(&self) -> Result<()> {
        let would_drop = self.field == Field::Complex && !T::IS_COMPLEX;
        let is_lost = would_drop && self.listed().any(|entry| entry.2.im != 0.0);
        if is_lost { Err(Error::NotReal) } else { Ok(()) }
    }

    /// The listed values, without a copy where `T` is what was parsed.
    pub(super) fn take_values<T: Scalar>(&mut self) -> Result<Vec<T>> {
        let width = 1 + usize::from(T::IS_COMPLEX);
        if size_of::<T::Real>() == size_of::<f64>() && width == self.field.width() {
            self.entries.parts.shrink_to_fit();
            match bytemuck::allocation::try_cast_vec(std::mem::take(&mut self.entries.parts)) {
                Ok(values) => return Ok(values),
                Err((_, parts)) => self.entries.parts = parts,
            }
        }
        let values = memory::collect(self.listed().map(|entry| nearest(entry.2)))?;
        release(std::mem::take(&mut self.entries.parts));
        Ok(values)
    }
}

//! Sparse matrices as C describes them.

use std::any::Any;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{
    Error, MatrixRef, PatternRef, Result, Scalar, SparseMatrix, Symmetry, MAX_ENTRIES, MAX_ORDER,
};
use cholla_support::memory;

use crate::arguments::{array, given, invalid, size};
use crate::scalar::ScalarType;
use crate::status::{call, Status};

/// The type of a matrix's starts and indices: CHOLLA_INT32 or CHOLLA_INT64.
pub type IndexType = i32;

/// Index: int32_t.
pub const CHOLLA_INT32: IndexType = 201;
/// Index: int64_t.
pub const CHOLLA_INT64: IndexType = 202;

/// What a matrix's starts are the starts of, and what a single triangle of complex numbers stands for:
/// a Hermitian matrix with CHOLLA_COLUMNS or CHOLLA_ROWS.
pub type Layout = i32;

/// Layout: compressed columns.
pub const CHOLLA_COLUMNS: Layout = 301;
/// Layout: compressed rows.
pub const CHOLLA_ROWS: Layout = 302;
/// Layout: compressed columns, of which a single triangle stands for a complex symmetric matrix.
pub const CHOLLA_SYMMETRIC_COLUMNS: Layout = 303;
/// Layout: compressed rows, of which a single triangle stands for a complex symmetric matrix.
pub const CHOLLA_SYMMETRIC_ROWS: Layout = 304;

/// A symmetric or Hermitian matrix in the caller's arrays. It may hold its lower triangle, its upper
/// triangle or both, which must then agree. Indices may be unsorted, and duplicates are summed. Only
/// an LDLT factor or a Schur complement takes a complex symmetric matrix, which it recognizes if both
/// triangles are stored.
#[repr(C)]
pub struct Matrix {
    /// The number of rows, and of columns.
    order: i64,
    /// Where each column (or row) starts among the entries: order + 1 integers, the first 0 and the
    /// last the number of entries.
    starts: *const c_void,
    /// The row (or column) of each entry.
    indices: *const c_void,
    /// The number at each entry. It is not read where only a pattern is wanted.
    values: *const c_void,
    /// The type of the values.
    scalar: ScalarType,
    /// The type of the starts and of the indices.
    index: IndexType,
    /// Compressed columns or rows.
    layout: Layout,
}

// Only C and `OwnedMatrix` can make a `Matrix`, and both promise that its arrays are as described.
impl Matrix {
    pub fn scalar(&self) -> ScalarType {
        self.scalar
    }

    pub fn pattern(&self) -> Result<PatternRef<'_>> {
        self.first_lists(self.checked_order()?)
    }

    /// The pattern of a rank that stores only so many rows.
    pub fn own_pattern(&self, rows: usize) -> Result<PatternRef<'_>> {
        if matches!(self.layout, CHOLLA_COLUMNS | CHOLLA_SYMMETRIC_COLUMNS) {
            return Err(invalid(
                "layout",
                "must be CHOLLA_ROWS or CHOLLA_SYMMETRIC_ROWS under MPI",
            ));
        }
        match self.checked_order()? {
            order if rows <= order => self.first_lists(rows),
            order => Err(invalid("order", format!("is {order}, but this rank has {rows} rows"))),
        }
    }

    fn checked_order(&self) -> Result<usize> {
        within("rows", size("order", self.order)?, MAX_ORDER)
    }

    /// The pattern of so many columns or rows, which are at most the order.
    fn first_lists(&self, lists: usize) -> Result<PatternRef<'_>> {
        match self.index {
            CHOLLA_INT32 => self.pattern_of::<i32>(lists),
            CHOLLA_INT64 => self.pattern_of::<i64>(lists),
            other => Err(invalid("index", format!("is {other}, not CHOLLA_INT32 or CHOLLA_INT64"))),
        }
    }

    /// `T` must be the type that `scalar` names, as it is inside `with_scalar!(self.scalar(), …)`.
    pub fn view<T: Scalar>(&self) -> Result<MatrixRef<'_, T>> {
        self.with_values(self.pattern()?)
    }

    /// The same for a rank that stores only so many rows.
    pub fn own_view<T: Scalar>(&self, rows: usize) -> Result<MatrixRef<'_, T>> {
        self.with_values(self.own_pattern(rows)?)
    }

    fn with_values<'a, T: Scalar>(&'a self, pattern: PatternRef<'a>) -> Result<MatrixRef<'a, T>> {
        // SAFETY: There is a value for each entry.
        let values = unsafe { array("values", self.values.cast(), pattern.stored()) }?;
        Ok(pattern.with_values(values).with_symmetry(match self.layout {
            CHOLLA_SYMMETRIC_COLUMNS | CHOLLA_SYMMETRIC_ROWS => Symmetry::Symmetric,
            _ => Symmetry::Hermitian,
        }))
    }

    /// Calls `visit(position, row, column)` for each entry of a pattern that the library accepted.
    pub fn for_each_entry(&self, visit: &mut dyn FnMut(usize, usize, usize)) -> Result<()> {
        match self.index {
            CHOLLA_INT32 => self.for_each_entry_of::<i32>(visit),
            _ => self.for_each_entry_of::<i64>(visit),
        }
    }

    fn for_each_entry_of<I: Copy + Into<i64>>(
        &self,
        visit: &mut dyn FnMut(usize, usize, usize),
    ) -> Result<()> {
        let (starts, indices) = self.arrays::<I>(self.checked_order()?)?;
        for (major, ends) in starts.windows(2).enumerate() {
            for position in ends[0].into() as usize..ends[1].into() as usize {
                let minor = indices[position].into() as usize;
                let by_rows = matches!(self.layout, CHOLLA_ROWS | CHOLLA_SYMMETRIC_ROWS);
                let (row, column) = if by_rows { (major, minor) } else { (minor, major) };
                visit(position, row, column);
            }
        }
        Ok(())
    }

    fn pattern_of<I: cholla::Index + Into<i64> + 'static>(
        &self,
        lists: usize,
    ) -> Result<PatternRef<'_>> {
        let view = match self.layout {
            CHOLLA_COLUMNS | CHOLLA_SYMMETRIC_COLUMNS => PatternRef::from_columns,
            CHOLLA_ROWS | CHOLLA_SYMMETRIC_ROWS => PatternRef::from_rows,
            other => {
                return Err(invalid(
                    "layout",
                    format!("is {other}, not CHOLLA_COLUMNS or another layout"),
                ))
            }
        };
        let (starts, indices) = self.arrays::<I>(lists)?;
        Ok(view(lists, self.checked_order()?, starts, indices))
    }

    /// The starts and the indices. Each size is checked before anything is read on its word.
    fn arrays<I: Copy + Into<i64>>(&self, lists: usize) -> Result<(&[I], &[I])> {
        // SAFETY: There are so many starts, and `I` is the type that `index` names.
        let starts: &[I] = unsafe { array("starts", self.starts.cast(), lists + 1) }?;
        let (first, last): (i64, i64) = (starts[0].into(), starts[lists].into());
        if first != 0 || last < 0 {
            let reason = format!("the starts must rise from 0, but run from {first} to {last}");
            return Err(Error::InvalidStorage { reason });
        }
        let stored = within("stored entries", size("starts", last)?, MAX_ENTRIES)?;
        // SAFETY: The last start is the number of indices.
        Ok((starts, unsafe { array("indices", self.indices.cast(), stored) }?))
    }
}

fn within(what: &'static str, size: usize, limit: usize) -> Result<usize> {
    if size <= limit {
        return Ok(size);
    }
    Err(Error::TooLarge { what, size: size as u64, limit: limit as u64 })
}

/// A matrix with its arrays. C is given a pointer to it as one to its first field.
#[repr(C)]
pub struct OwnedMatrix {
    matrix: Matrix,
    arrays: Box<dyn Any>,
}

impl OwnedMatrix {
    /// `scalar` must name `T`.
    pub fn new<T: Scalar>(scalar: ScalarType, matrix: SparseMatrix<T>) -> Result<Self> {
        let widened = |list: Vec<u32>| memory::collect(list.into_iter().map(i64::from));
        let (starts, indices, values) = matrix.into_parts();
        let arrays = Box::new((widened(starts)?, widened(indices)?, values));
        let matrix = Matrix {
            order: arrays.0.len() as i64 - 1,
            starts: arrays.0.as_ptr().cast(),
            indices: arrays.1.as_ptr().cast(),
            values: arrays.2.as_ptr().cast(),
            scalar,
            index: CHOLLA_INT64,
            layout: CHOLLA_COLUMNS,
        };
        Ok(Self { matrix, arrays })
    }
}

/// Runs a call that makes a matrix for cholla_l_free, which is null after a failure.
pub fn make_matrix(
    name: &str,
    matrix: Option<&mut MaybeUninit<*mut Matrix>>,
    body: impl FnOnce() -> Result<OwnedMatrix>,
) -> Status {
    call(|| {
        let matrix = given(name, matrix)?.write(std::ptr::null_mut());
        *matrix = Box::into_raw(Box::new(body()?)).cast();
        Ok(())
    })
}

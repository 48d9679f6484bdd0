//! NumPy's arrays as the library's views, and the library's results as NumPy's arrays.
//!
//! # What the views rest on
//!
//! An [`Array`] owns a reference to a contiguous, aligned array, which keeps its memory in place. The
//! Python package never passes an [`Output`] that overlaps another argument. That no other thread
//! writes to an argument during a call, or frees it by `resize(refcheck=False)`, cannot be checked: it
//! is the user's part, as with any NumPy routine that releases the interpreter's lock, and the manual
//! says so.

use std::ptr::NonNull;

use bytemuck::Pod;
use cholla::{
    DenseMatrix, DenseMut, DenseRef, Error, MatrixRef, PatternRef, Result, Scalar, SparseMatrix,
    Symmetry,
};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::prelude::*;
use numpy::{Element, PyArray1, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::typed::{ScalarType, Typed};

/// A contiguous array of one or two dimensions, which may be read without the interpreter's lock.
pub struct Array {
    _owner: Py<PyUntypedArray>,
    data: *mut u8,
    /// NumPy's letter for the kind of an item, and its bytes.
    item: (u8, usize),
    rows: usize,
    columns: usize,
    by_columns: bool,
    is_writable: bool,
}

// SAFETY: the pointer is to plain numbers, which `_owner` keeps alive on whatever thread.
unsafe impl Send for Array {}
// SAFETY: likewise, and a shared `Array` only reads them.
unsafe impl Sync for Array {}

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let array = object.cast::<PyUntypedArray>()?;
        let dtype = array.dtype();
        let is_plain = array.is_contiguous() && dtype.is_native_byteorder() != Some(false);
        let (rows, columns) = match *array.shape() {
            [rows] if is_plain => (rows, 1),
            [rows, columns] if is_plain => (rows, columns),
            _ => return Err(PyTypeError::new_err("expected a contiguous 1-D or 2-D array")),
        };
        // SAFETY: the pointer is to a live array, and this thread holds the interpreter's lock.
        let fields = unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        Ok(Self {
            data: fields.data.cast(),
            item: (dtype.kind(), dtype.itemsize()),
            rows,
            columns,
            by_columns: array.is_fortran_contiguous(),
            is_writable: fields.flags & NPY_ARRAY_WRITEABLE != 0,
            _owner: array.to_owned().unbind(),
        })
    }
}

fn wrong_type() -> Error {
    Error::InvalidStorage { reason: "an array has the wrong type or alignment".into() }
}

fn kind_of<T: Scalar>() -> u8 {
    if T::IS_COMPLEX { b'c' } else { b'f' }
}

impl Array {
    pub fn scalar_type(&self) -> Result<ScalarType> {
        match self.item {
            (b'f', 4) => Ok(Typed::Single(())),
            (b'f', 8) => Ok(Typed::Double(())),
            (b'c', 8) => Ok(Typed::ComplexSingle(())),
            (b'c', 16) => Ok(Typed::ComplexDouble(())),
            _ => Err(wrong_type()),
        }
    }

    /// All the items, if they are aligned and of this kind and size.
    fn place<T: Pod>(&self, kind: u8) -> Result<NonNull<[T]>> {
        let len = self.rows * self.columns;
        // An empty array may have any address.
        let first =
            if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(self.data.cast()) };
        let first = first.filter(|first| first.is_aligned() && self.item == (kind, size_of::<T>()));
        Ok(NonNull::slice_from_raw_parts(first.ok_or_else(wrong_type)?, len))
    }

    fn items<T: Pod>(&self, kind: u8) -> Result<&[T]> {
        // SAFETY: any bits are a `Pod`, and see "What the views rest on".
        Ok(unsafe { self.place(kind)?.as_ref() })
    }

    pub fn numbers<T: Scalar>(&self) -> Result<&[T]> {
        self.items(kind_of::<T>())
    }

    /// Rows or columns from an array of `intp`. A negative one reads as a huge one.
    pub fn indices(&self) -> Result<&[usize]> {
        self.items(b'i')
    }

    pub fn dense<T: Scalar>(&self) -> Result<DenseRef<'_, T>> {
        let view = if self.by_columns { DenseRef::column_major } else { DenseRef::row_major };
        view(self.numbers()?, self.rows, self.columns)
    }
}

/// An [`Array`] to write to.
pub struct Output(Array);

impl FromPyObject<'_, '_> for Output {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let writable = Some(object.extract::<Array>()?).filter(|array| array.is_writable);
        writable.map(Self).ok_or_else(|| PyTypeError::new_err("expected a writable array"))
    }
}

impl Output {
    pub fn scalar_type(&self) -> Result<ScalarType> {
        self.0.scalar_type()
    }

    pub fn numbers<T: Scalar>(&mut self) -> Result<&mut [T]> {
        // SAFETY: the array is writable, and see "What the views rest on".
        Ok(unsafe { self.0.place(kind_of::<T>())?.as_mut() })
    }

    pub fn dense<T: Scalar>(&mut self) -> Result<DenseMut<'_, T>> {
        let Array { rows, columns, by_columns, .. } = self.0;
        let view = if by_columns { DenseMut::column_major } else { DenseMut::row_major };
        view(self.numbers()?, rows, columns)
    }
}

/// Compressed columns or rows: the tuple (rows, columns, by rows, starts, indices, values, is symmetric).
#[derive(FromPyObject)]
pub struct Sparse(usize, usize, bool, Array, Array, Array, bool);

impl Sparse {
    pub fn scalar_type(&self) -> Result<ScalarType> {
        self.5.scalar_type()
    }

    pub fn pattern(&self) -> Result<PatternRef<'_>> {
        if self.4.item.1 == size_of::<i32>() {
            self.pattern_of::<i32>()
        } else {
            self.pattern_of::<i64>()
        }
    }

    fn pattern_of<I: cholla::Index + Pod>(&self) -> Result<PatternRef<'_>> {
        let Self(rows, columns, by_rows, starts, indices, ..) = self;
        let view = if *by_rows { PatternRef::from_rows } else { PatternRef::from_columns };
        Ok(view(*rows, *columns, starts.items::<I>(b'i')?, indices.items::<I>(b'i')?))
    }

    pub fn matrix<T: Scalar>(&self) -> Result<MatrixRef<'_, T>> {
        Ok(self.pattern()?.with_values(self.5.numbers()?).with_symmetry(self.symmetry()))
    }

    /// What a single triangle stands for.
    pub fn symmetry(&self) -> Symmetry {
        if self.6 { Symmetry::Symmetric } else { Symmetry::Hermitian }
    }
}

/// The scalar type of the first matrix, or `f64` if there is none.
pub fn common_type(matrices: &[Sparse]) -> Result<ScalarType> {
    matrices.first().map_or(Ok(Typed::Double(())), Sparse::scalar_type)
}

pub fn all_matrices<T: Scalar>(matrices: &[Sparse]) -> Result<Vec<MatrixRef<'_, T>>> {
    matrices.iter().map(Sparse::matrix).collect()
}

type Maker = dyn FnOnce(Python<'_>) -> PyResult<Bound<'_, PyAny>> + Send;

/// A result of any scalar type, which NumPy will take over without a copy.
pub struct Owned(Box<Maker>);

impl Owned {
    pub fn vector<T: Element + 'static>(items: Vec<T>) -> Self {
        Self(Box::new(|py| Ok(PyArray1::from_vec(py, items).into_any())))
    }

    /// As an array of `intp`.
    pub fn indices(indices: Vec<usize>) -> Self {
        Self::vector(bytemuck::cast_vec::<usize, isize>(indices))
    }

    pub fn dense<T: Scalar + Element>(matrix: DenseMatrix<T>) -> Self {
        let transposed = (matrix.columns(), matrix.rows());
        let items = Self::vector(matrix.into_vec());
        Self(Box::new(move |py| items.0(py)?.call_method1("reshape", transposed)?.getattr("T")))
    }

    /// As a `scipy.sparse.csc_array`.
    pub fn sparse<T: Scalar + Element>(matrix: SparseMatrix<T>) -> Self {
        let rows = matrix.rows();
        let (starts, indices, values) = matrix.into_parts();
        let parts = (rows, Self::vector(starts), Self::vector(indices), Self::vector(values));
        Self(Box::new(|py| py.import("cholla._arguments")?.call_method1("from_columns", parts)))
    }
}

impl<'py> IntoPyObject<'py> for Owned {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        self.0(py)
    }
}

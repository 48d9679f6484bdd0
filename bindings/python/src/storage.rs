//! The triangles of a matrix.

use cholla::{Real, Triangle};
use pyo3::prelude::*;

use crate::arrays::{Owned, Sparse};
use crate::call::run;
use crate::typed::with;

/// "lower" or "upper", for a triangular matrix that is not diagonal.
#[pyfunction]
pub fn only_triangle(py: Python, a: Sparse) -> PyResult<Option<String>> {
    let found = run(py, || with!(a.scalar_type()?, () => a.matrix::<T>()?.only_triangle()))?;
    Ok(found.map(|triangle| triangle.to_string()))
}

/// Whether there are entries, even zeros, both above and below the diagonal.
#[pyfunction]
pub fn has_both_triangles(py: Python, a: Sparse) -> PyResult<bool> {
    run(py, || a.pattern()?.has_both_triangles())
}

/// A copy of one triangle.
#[pyfunction]
pub fn triangle(py: Python, a: Sparse, is_lower: bool) -> PyResult<Owned> {
    let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
    run(
        py,
        || with!(a.scalar_type()?, () => a.matrix::<T>()?.to_matrix()?.triangle(triangle).map(Owned::sparse)),
    )
}

/// A copy of one triangle of A + shift·I, with the whole diagonal.
#[pyfunction]
pub fn shifted_triangle(py: Python, a: Sparse, is_lower: bool, shift: f64) -> PyResult<Owned> {
    let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
    run(py, || {
        with!(a.scalar_type()?, () => {
            a.matrix::<T>()?.shifted_triangle(triangle, Real::nearest(shift)).map(Owned::sparse)
        })
    })
}

/// The lower triangle of the Hermitian matrix that `a` stands for.
#[pyfunction]
pub fn hermitian(py: Python, a: Sparse) -> PyResult<Owned> {
    run(py, || with!(a.scalar_type()?, () => a.matrix::<T>()?.to_hermitian().map(Owned::sparse)))
}

/// The whole matrix that the solver of `auto` takes `a` for.
#[pyfunction]
pub fn symmetrized(py: Python, a: Sparse) -> PyResult<Owned> {
    run(py, || with!(a.scalar_type()?, () => a.matrix::<T>()?.symmetrized().map(Owned::sparse)))
}

/// Both triangles of the Hermitian or complex symmetric matrix that `a` stands for.
#[pyfunction]
pub fn whole(py: Python, a: Sparse) -> PyResult<Owned> {
    run(py, || {
        with!(a.scalar_type()?, () => {
            a.matrix::<T>()?.to_symmetric_or_hermitian()?.mirrored().map(Owned::sparse)
        })
    })
}

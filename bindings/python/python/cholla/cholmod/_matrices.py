"""The matrices that are factored: one triangle in CSC form, with its whole diagonal. None is ever changed."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from .. import _native
from .._arguments import Array, DType, Matrix, pattern, real
from .._errors import warn
from ._errors import CholmodTypeConversionWarning

# A sparse right side is solved in dense blocks of about so many numbers, which take 32 MiB in double precision.
_BLOCK = 1 << 22


def columns_of(A: Matrix, dtype: DType) -> Matrix:
    """A `csc_array` of this type, which shares the caller's arrays where it can."""
    view = pattern(A).astype(dtype)
    form = sp.csr_array if view.by_rows else sp.csc_array
    return form((view.values, view.indices, view.starts), shape=(view.rows, view.columns)).tocsc()


def warn_unless_csc(A: Matrix) -> None:
    if not sp.issparse(A) or A.format != "csc":
        warn(f"converting a {type(A).__name__} to CSC format", CholmodTypeConversionWarning)


def triangle(A: Matrix, dtype: DType, is_lower: bool, beta: float = 0) -> Matrix:
    """A copy of one triangle of `A + beta * I`."""
    return _native.shifted_triangle(pattern(A).astype(dtype), is_lower, real(beta, "beta"))


def product(A: Matrix, dtype: DType, *, of_columns: bool = False, is_structural: bool = False) -> Matrix:
    """`A @ A.conj().T`, or `A.conj().T @ A`.

    SciPy drops the zeros of a product, so an analysis that serves later matrices takes the product of the pattern.
    """
    A = columns_of(A, dtype)
    if is_structural:
        A = with_values(A, np.ones_like(A.data))
    adjoint = A.conj(copy=False).T
    return adjoint @ A if of_columns else A @ adjoint


def with_values(A: Matrix, values: Array) -> Matrix:
    return sp.csc_array((values, A.indices, A.indptr), shape=A.shape)


def summed(A: Matrix, B: Matrix) -> Matrix:
    """`A + B` with the patterns of both. SciPy's own sum drops zeros."""
    A, B = A.tocoo(copy=False), B.tocoo(copy=False)
    values, rows, columns = (np.concatenate(both) for both in [(A.data, B.data), (A.row, B.row), (A.col, B.col)])
    return sp.coo_array((values, (rows, columns)), shape=A.shape).tocsc()


def by_blocks(step: Callable[[Array], Array], B: Matrix, dtype: DType) -> Matrix:
    """`step(B)` as a `csc_array`, for a linear map of dense columns that keeps their shape."""
    B = columns_of(B, dtype)
    width = max(_BLOCK // max(B.shape[0], 1), 16)
    blocks = [sp.csc_array(step(B[:, first : first + width].toarray())) for first in range(0, B.shape[1], width)]
    return sp.hstack(blocks, format="csc") if blocks else B.copy()


def index_type_of(A: Matrix) -> DType:
    """The type of the permutation that CHOLMOD gives for this matrix."""
    indices = getattr(A, "indices", getattr(A, "row", None))
    return np.dtype(np.int64 if indices is not None and indices.itemsize > 4 else np.int32)

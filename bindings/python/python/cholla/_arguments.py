"""Whatever users pass, as the contiguous arrays of four scalar types that the extension takes."""

import operator
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
# SciPy ships no types for its sparse classes.
Matrix: TypeAlias = Any
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_INDEX_TYPES = np.dtype(np.int32), np.dtype(np.int64)


def scalar_type(*dtypes: DTypeLike) -> DType:
    """The type to compute in: single precision if all of these are, and otherwise double."""
    kinds = [np.dtype(dtype) for dtype in dtypes]
    for dtype in kinds:
        if dtype.kind not in "biufc":
            raise TypeError(f"expected numbers, found the dtype {dtype}")
    single = bool(kinds) and all(dtype.char in "efF" for dtype in kinds)
    letter = "f" if single else "d"
    return np.dtype(letter.upper() if any(dtype.kind == "c" for dtype in kinds) else letter)


def plain(array: Array, dtype: DType) -> Array:
    """The same array if it is contiguous, aligned and of this type, and otherwise such a copy."""
    flags = array.flags
    if array.dtype == dtype and flags.forc and flags.aligned:
        return array
    if scalar_type(array.dtype).kind == "c" and dtype.kind != "c":
        raise TypeError(f"complex numbers do not fit the dtype {dtype}")
    return array.astype(dtype)


def _as_array(given: ArrayLike | Matrix, name: str) -> Array:
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked entries; fill them first")
    return np.asarray(given.toarray() if sp.issparse(given) else given)  # type: ignore[union-attr]


def dense(array: ArrayLike | Matrix, name: str) -> Array:
    """A vector, or a matrix of columns."""
    if type(array) is not np.ndarray:
        array = _as_array(array, name)
    if not 1 <= array.ndim <= 2:
        raise ValueError(f"{name} must have one or two dimensions, not {array.ndim}")
    return array


def vector(array: ArrayLike, dtype: DTypeLike, name: str, length: int | None = None) -> Array:
    """One dimension. With a `length`, a single number stands for so many."""
    array = _as_array(array, name)
    if array.ndim == 0 and length is not None:
        array = np.broadcast_to(array, length)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not {array.ndim}")
    return plain(array, np.dtype(dtype))


def count(number: SupportsIndex, name: str) -> int:
    """An integer that fits the extension's unsigned ones."""
    if not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(number).__name__}")
    if not 0 <= (value := operator.index(number)) <= np.iinfo(np.uintp).max:
        raise ValueError(f"{name} is {value}, which is negative or far too large")
    return value


def _checked_indices(listed: ArrayLike, name: str, length: int | None) -> Array:
    array = _as_array(listed, name)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    limit = np.iinfo(np.int32).max if length is None else length
    if (outside := array[(array < 0) | (array >= limit)]).size:
        raise IndexError(f"{name} holds {outside[0]}, but an index must be from 0 to {limit - 1}")
    return array.astype(np.intp)


def indices(listed: ArrayLike, name: str, length: int | None = None) -> Array:
    """A list of rows or columns, counted from 0."""
    return vector(_checked_indices(listed, name, length), np.intp, name)


def places(rows: ArrayLike, columns: ArrayLike, order: int | None = None) -> tuple[Array, Array]:
    """The rows and the columns of some entries, in one shape."""
    both = np.broadcast_arrays(_checked_indices(rows, "rows", order), _checked_indices(columns, "columns", order))
    return both[0].copy(), both[1].copy()


def several(matrices: Iterable[Matrix], name: str) -> Iterable[Matrix]:
    """Refuses one matrix, which would pass for a list of its rows."""
    if sp.issparse(matrices) or (isinstance(matrices, np.ndarray) and matrices.ndim == 2):
        raise TypeError(f"{name} must be a list of matrices, not one matrix")
    return matrices


class Sparse(NamedTuple):
    """Compressed columns or rows, as the extension reads them."""

    rows: int
    columns: int
    by_rows: bool
    starts: Array
    indices: Array
    values: Array

    def copy(self) -> "Sparse":
        return self._replace(starts=self.starts.copy(), indices=self.indices.copy(), values=self.values.copy())

    def astype(self, dtype: DType) -> "Sparse":
        values = plain(self.values, dtype)
        return self if values is self.values else self._replace(values=values)


def pattern(matrix: Matrix) -> Sparse:
    """The arrays of a CSC or CSR matrix themselves, or those of any other's conversion. Values keep their type."""
    if isinstance(matrix, Sparse):
        return matrix
    if not sp.issparse(matrix):
        array = _as_array(matrix, "the matrix")
        if array.dtype.kind not in "biufc":
            raise TypeError(f"expected a sparse or dense matrix of numbers, found {type(matrix).__name__}")
        matrix = sp.csc_array(array.astype(scalar_type(array.dtype))) if array.ndim == 2 else array
    if len(shape := matrix.shape) != 2:
        raise ValueError(f"a matrix must have two dimensions, not {len(shape)}")
    if matrix.format not in ("csc", "csr"):
        matrix = matrix.tocsc()
    starts, minors, values = matrix.indptr, matrix.indices, matrix.data
    # SciPy allows unused room after the last entry.
    if len(starts) and 0 <= (stored := starts[-1]) < max(len(minors), len(values)):
        minors, values = minors[:stored], values[:stored]
    index_type = _INDEX_TYPES[starts.itemsize > 4 or minors.itemsize > 4]
    starts, minors = plain(starts, index_type), plain(minors, index_type)
    values = plain(values, values.dtype if values.dtype.isnative else values.dtype.newbyteorder())
    return Sparse(shape[0], shape[1], matrix.format == "csr", starts, minors, values)


def sparse(matrix: Matrix, dtype: DType | None = None) -> Sparse:
    """Like `pattern`, with values of this type, or by default of the nearest of the four."""
    view = pattern(matrix)
    return view.astype(scalar_type(view.values.dtype) if dtype is None else dtype)


def all_sparse(*matrices: Matrix) -> list[Sparse]:
    """Matrices of one scalar type."""
    views = [pattern(matrix) for matrix in matrices]
    dtype = scalar_type(*(view.values.dtype for view in views))
    return [view.astype(dtype) for view in views]


def from_columns(rows: int, starts: Array, minors: Array, values: Array) -> Matrix:
    """A `csc_array` from the library's unsigned indices. The extension calls this."""
    if len(values) <= np.iinfo(np.int32).max:
        starts, minors = starts.view(np.int32), minors.view(np.int32)
    else:
        starts, minors = starts.astype(np.int64), minors.astype(np.int64)
    return sp.csc_array((values, minors, starts), shape=(rows, len(starts) - 1))

"""Whatever users pass, as the contiguous arrays of four scalar types that the extension takes."""

import copy
import operator
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
# SciPy ships no types for its sparse classes.
Matrix: TypeAlias = Any
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_INDEX_TYPES = np.dtype(np.int32), np.dtype(np.int64)
_SCALAR_TYPES = tuple(np.dtype(letter) for letter in "dfDF")
_BY_ROWS = {sp.csc_array: False, sp.csc_matrix: False, sp.csr_array: True, sp.csr_matrix: True}


def scalar_type(*dtypes: DTypeLike) -> DType:
    """The type to compute in: single precision if all of these are, and otherwise double."""
    kinds = [np.dtype(dtype) for dtype in dtypes]
    for dtype in kinds:
        if dtype.kind not in "biufc":
            raise TypeError(f"expected numbers, found the dtype {dtype}")
    single = bool(kinds) and all(dtype.char in "efF" for dtype in kinds)
    letter = "f" if single else "d"
    return np.dtype(letter.upper() if any(dtype.kind == "c" for dtype in kinds) else letter)


def narrows(given: DType, dtype: DType) -> bool:
    """Whether the first is a floating-point type of a higher precision than the second."""
    return given.kind in "fc" and given.itemsize >> (given.kind == "c") > dtype.itemsize >> (dtype.kind == "c")


def largest(array: Array) -> Array:
    """The greatest modulus in a vector, or in each column of a matrix."""
    return np.asarray(abs(array).max(axis=0, initial=0))


def rounded(array: Array, dtype: DType) -> Array | None:
    """A copy in a lower precision, or None if a number overflows or underflows."""
    try:
        with np.errstate(over="raise", under="raise"):
            return array.astype(dtype)
    except FloatingPointError:
        return None


def plain(
    array: Array, dtype: DType, name: str = "an argument", scale: Callable[[Array], ArrayLike] = largest
) -> Array:
    """The same array if it is contiguous, aligned and of this type, and otherwise such a copy.

    A number may underflow only if that costs less than rounding does in its `scale`, which is found from the array.
    """
    flags = array.flags
    if array.dtype == dtype and flags.forc and flags.aligned:
        return array
    if scalar_type(array.dtype).kind == "c" and dtype.kind != "c":
        raise TypeError(f"complex numbers do not fit the dtype {dtype}")
    if not narrows(array.dtype, dtype):
        return array.astype(dtype)
    if (result := rounded(array, dtype)) is not None:
        return result
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        is_lost = abs(result - array) > np.finfo(dtype).eps * np.maximum(abs(array), scale(array))
        is_lost |= np.isfinite(array) & ~np.isfinite(result)
    if is_lost.any():
        raise ValueError(
            f"{name} holds {array[is_lost][0]!s}, which is outside the finite range of {dtype}; scale the problem, or "
            "factor a matrix of a higher precision"
        )
    return result


def _check_unmasked(given: object, name: str) -> None:
    """NumPy drops a mask without a word, also from the rows of a list."""
    parts: Iterable[object] = [given]
    if isinstance(given, list | tuple) and given and isinstance(given[0], np.ndarray | list | tuple):
        parts = given
    if any(map(np.ma.is_masked, parts)):
        raise ValueError(f"{name} has masked entries; fill them first")


def as_array(given: ArrayLike | Matrix, name: str) -> Array:
    """Any number of dimensions."""
    _check_unmasked(given, name)
    return np.asarray(_summable(given).toarray() if sp.issparse(given) else given)


def _summable(matrix: Matrix) -> Matrix:
    """The same matrix, in floating point if it holds integers or booleans whose sums could wrap around."""
    if matrix.dtype.kind not in "biu" or matrix.format not in ("bsr", "coo", "csc", "csr"):
        return matrix
    # SciPy's `astype` would sum the duplicates first, and in the caller's own arrays.
    triplets = copy.copy(matrix.tocoo(copy=False))
    integers = triplets.data
    if not _exceeds_double(integers):
        triplets.data = integers.astype(np.float64)
        return triplets
    # The upper and lower halves of the bits are summed apart, which is exact, so a sum is rounded once.
    triplets.data = (integers >> 32) + 1j * (integers & 0xFFFFFFFF)
    triplets.sum_duplicates()
    triplets.data = triplets.data.real * 2.0**32 + triplets.data.imag
    return triplets


def _exceeds_double(values: Array) -> bool:
    """Whether they are integers of which a sum of a few thousand may be rounded in double precision."""
    is_wide = values.dtype.kind in "iu" and values.itemsize > 4
    return is_wide and max(int(values.max(initial=0)), -int(values.min(initial=0))) > 2**40


def dense(array: ArrayLike | Matrix, name: str) -> Array:
    """A vector, or a matrix of columns."""
    if type(array) is not np.ndarray:
        array = as_array(array, name)
    if not 1 <= array.ndim <= 2:
        raise ValueError(f"{name} must have one or two dimensions, not {array.ndim}")
    return array


def vector(array: ArrayLike, dtype: DTypeLike, name: str, length: int | None = None) -> Array:
    """One dimension. With a `length`, a single number stands for so many. None of them may underflow."""
    array = as_array(array, name)
    if array.ndim == 0 and length is not None:
        array = np.broadcast_to(array, length)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not {array.ndim}")
    return plain(array, np.dtype(dtype), name, np.zeros_like)


def real(number: SupportsFloat, name: str, dtype: DTypeLike = np.float64) -> float:
    """A real number that the type can hold. `float` would drop the imaginary part of one of NumPy's."""
    if np.iscomplexobj(number):  # type: ignore[arg-type]
        raise TypeError(f"{name} must be real, not complex")
    vector([float(number)], dtype, name)
    return float(number)


def count(number: SupportsIndex, name: str) -> int:
    """An integer that fits the extension's unsigned ones."""
    if not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(number).__name__}")
    if not 0 <= (value := operator.index(number)) <= np.iinfo(np.uintp).max:
        raise ValueError(f"{name} is {value}, which is negative or far too large")
    return value


def _checked_indices(listed: ArrayLike, name: str, length: int | None) -> Array:
    array = as_array(listed, name)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    limit = np.iinfo(np.int32).max if length is None else length
    if (outside := array[(array < 0) | (array >= limit)]).size:
        raise IndexError(f"{name} holds {outside[0]}, but an index must be from 0 to {limit - 1}")
    return array.astype(np.intp)


def indices(listed: ArrayLike, name: str, length: int | None = None) -> Array:
    """A list of rows or columns, counted from 0."""
    return vector(_checked_indices(listed, name, length), np.intp, name)


def positions(rows: ArrayLike, columns: ArrayLike, order: int | None = None) -> tuple[Array, Array]:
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
    # Whether one triangle stands for a complex symmetric matrix, and not for a Hermitian one.
    is_symmetric: bool = False

    def copy(self) -> "Sparse":
        return self._replace(starts=self.starts.copy(), indices=self.indices.copy(), values=self.values.copy())

    def astype(self, dtype: DType) -> "Sparse":
        values = plain(self.values, dtype, "the matrix", self._scales)
        return self if values is self.values else self._replace(values=values)

    def _scales(self, values: Array) -> Array:
        """An entry may underflow beside a larger one in its row, unless it is on the diagonal of a square matrix."""
        majors = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        rows, sizes = majors if self.by_rows else self.indices, np.zeros(self.rows, values.real.dtype)
        np.maximum.at(sizes, rows, abs(values))
        return np.where((majors == self.indices) & (self.rows == self.columns), 0, sizes[rows])


def pattern(matrix: Matrix) -> Sparse:
    """The arrays of a CSC or CSR matrix themselves, or those of any other's conversion. Floats keep their type."""
    if isinstance(matrix, Sparse):
        return matrix
    if type(matrix) in _BY_ROWS and (view := _as_it_is(matrix)):
        return view
    if not sp.issparse(matrix):
        array = as_array(matrix, "the matrix")
        if array.dtype.kind not in "biufc":
            raise TypeError(f"expected a sparse or dense matrix of numbers, found {type(matrix).__name__}")
        dtype = np.promote_types(array.dtype, scalar_type(array.dtype))
        matrix = sp.csc_array(array.astype(dtype)) if array.ndim == 2 else array
    if len(shape := matrix.shape) != 2:
        raise ValueError(f"a matrix must have two dimensions, not {len(shape)}")
    if matrix.format not in ("csc", "csr"):
        _check_unmasked(getattr(matrix, "data", None), "the matrix")
        matrix = _summable(matrix).tocsc()
    elif type(matrix.data) is not np.ndarray:
        _check_unmasked(matrix.data, "the matrix")
    if _exceeds_double(matrix.data) and not copy.copy(matrix).has_canonical_format:
        matrix = _summable(matrix).asformat(matrix.format)
    return compressed(shape, matrix.format == "csr", matrix.indptr, matrix.indices, matrix.data)


def _as_it_is(matrix: Matrix) -> Sparse | None:
    """The usual CSC or CSR matrix needs no conversion. This sees that in a fraction of the time of a tiny solve."""
    starts, minors, values, shape = matrix.indptr, matrix.indices, matrix.data, matrix.shape
    is_usual = (
        type(values) is np.ndarray
        and values.dtype in _SCALAR_TYPES
        and starts.dtype == minors.dtype in _INDEX_TYPES
        and len(shape) == 2
        and starts.flags.carray
        and minors.flags.carray
        and values.flags.carray
        and len(starts) > 0
        and starts.item(-1) == len(minors) == len(values)
    )
    return Sparse(shape[0], shape[1], _BY_ROWS[type(matrix)], starts, minors, values) if is_usual else None


def compressed(shape: tuple[int, int], by_rows: bool, starts: Array, minors: Array, values: Array) -> Sparse:
    """The arrays themselves, if the extension can read them."""
    # SciPy allows unused space after the last entry.
    if len(starts) and 0 <= (stored := starts[-1]) < max(len(minors), len(values)):
        minors, values = minors[:stored], values[:stored]
    index_type = _INDEX_TYPES[starts.itemsize > 4 or minors.itemsize > 4]
    starts, minors = plain(starts, index_type), plain(minors, index_type)
    values = plain(values, values.dtype if values.dtype.isnative else values.dtype.newbyteorder())
    return Sparse(shape[0], shape[1], by_rows, starts, minors, values)


def sparse(matrix: Matrix, dtype: DType | None = None) -> Sparse:
    """Like `pattern`, with values of the nearest of the four types. A Hermitian matrix may be given a `dtype`."""
    view = pattern(matrix)
    if dtype is None:
        return view.astype(scalar_type(view.values.dtype))
    return (pattern(_native.hermitian(view)) if is_compared_first(view, dtype) else view).astype(dtype)


def is_compared_first(view: Sparse, dtype: DType) -> bool:
    """What was rounded in single precision must be compared with its mirror image in that precision."""
    given = view.values.dtype.char
    return dtype.char in "dD" and (given == "F" or (given == "f" and not _native.only_triangle(view)))


def is_named_symmetric(symmetry: Literal["hermitian", "symmetric"]) -> bool:
    if symmetry not in ("hermitian", "symmetric"):
        raise ValueError(f"symmetry must be 'hermitian' or 'symmetric', not {symmetry!r}")
    return symmetry == "symmetric"


def of_either_symmetry(matrix: Matrix, is_symmetric: bool, dtype: DType | None = None) -> Sparse:
    """Like `sparse`, for a matrix that may be complex symmetric. `is_symmetric` says what one triangle stands for."""
    view = pattern(matrix)._replace(is_symmetric=is_symmetric)
    if dtype is None:
        return sparse(view)
    if is_compared_first(view, dtype):
        view = pattern(_native.whole(view))._replace(is_symmetric=is_symmetric)
    return view.astype(dtype)


def all_sparse(*matrices: Matrix) -> list[Sparse]:
    """Hermitian matrices of one scalar type."""
    views = [pattern(matrix) for matrix in matrices]
    dtype = scalar_type(*(view.values.dtype for view in views))
    return [sparse(view, dtype) for view in views]


def from_columns(rows: int, starts: Array, minors: Array, values: Array) -> Matrix:
    """A `csc_array` from the library's unsigned indices. The extension calls this."""
    if len(values) <= np.iinfo(np.int32).max:
        starts, minors = starts.view(np.int32), minors.view(np.int32)
    else:
        starts, minors = starts.astype(np.int64), minors.astype(np.int64)
    return sp.csc_array((values, minors, starts), shape=(rows, len(starts) - 1))

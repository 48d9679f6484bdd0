"""The Hermitian matrix that a list of stored entries stands for, as a linear map of their values."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ._arguments import Array, Matrix, Sparse, count, indices


class StoredEntries:
    """Positions in a square matrix, in any order and with duplicates.

    With M the matrix that has `weights * values` at these positions, they stand for `A = M + M.conj().T`. A weight is 1
    for an entry that stands for both triangles, 1/2 for any other, and 0 for one that `is_padding` marks.
    """

    def __init__(self, rows: ArrayLike, columns: ArrayLike, order: int, is_padding: Array | None = None) -> None:
        self.order = order = count(order, "order")
        self.rows, self.columns = indices(rows, "rows", order), indices(columns, "columns", order)
        if len(self.rows) != len(self.columns):
            raise ValueError(f"there are {len(self.rows)} rows but {len(self.columns)} columns; each entry needs both")
        self.rows.flags.writeable = self.columns.flags.writeable = False
        is_lower, self._is_upper = self.rows > self.columns, self.rows < self.columns
        lesser, greater = np.minimum(self.rows, self.columns), np.maximum(self.rows, self.columns)
        # The slot of an entry is its position in the sorted lower triangle.
        places, self._slots = np.unique(lesser.astype(np.int64) * order + greater, return_inverse=True)
        majors, self._minors = np.divmod(places, max(order, 1))
        self._starts = np.searchsorted(majors, np.arange(order + 1)).astype(np.int64)
        self._diagonal = np.flatnonzero(majors == self._minors)

        self.weights: Array = np.full(len(self.rows), 0.5, np.float32)
        self._has_both_triangles = is_lower.any() and self._is_upper.any()
        if self._has_both_triangles:
            self._check_mirrored(is_lower)
        else:
            self.weights[lesser != greater] = 1
        self._padding = np.flatnonzero([] if is_padding is None else is_padding)
        self.weights[self._padding] = 0
        # The matrix that sums the values into their slots, unless each is in its own already.
        self._sum: Matrix | None = None
        if len(self._padding) or not np.array_equal(self._slots, np.arange(len(self.rows))):
            used = np.flatnonzero(self.weights)
            shares = np.where(lesser == greater, 1.0, self.weights)[used].astype(np.float64)
            self._sum = sp.csr_array((shares, (self._slots[used], used)), shape=(len(places), len(self.rows)))

    def _check_mirrored(self, is_lower: Array) -> None:
        """The mean of the triangles would halve an entry without a mirror image, which is seldom what was meant."""
        in_lower, in_upper = np.zeros((2, len(self._minors)), bool)
        in_lower[self._slots[is_lower]] = in_upper[self._slots[self._is_upper]] = True
        if (alone := np.flatnonzero((in_lower != in_upper)[self._slots])).size:
            row, column = self.rows[alone[0]], self.columns[alone[0]]
            raise ValueError(
                f"the pattern has entries in both triangles, and ({row}, {column}), counted from 0, without "
                f"({column}, {row}); store each entry in both triangles, or all entries in the same one"
            )

    def pattern(self) -> Sparse:
        """The lower triangle of A, without numbers."""
        return Sparse(self.order, self.order, False, self._starts, self._minors, np.empty(0))

    def lower(self, values: Array) -> Sparse:
        """The lower triangle of A."""
        is_complex = values.dtype.kind == "c"
        summed = np.where(self._is_upper, values.conj(), values) if is_complex else values
        if self._sum is not None:
            with np.errstate(over="ignore"):
                summed = (self._sum @ summed).astype(values.dtype, copy=False)
        if is_complex:
            summed.imag[self._diagonal] = 0
        return self.pattern()._replace(values=summed)

    def gradient(self, lower: Array, out: Array) -> None:
        """Sets `out` to the gradient of `trace(Z @ A)` by the values. Z is on the `lower` triangle, which is spoilt."""
        if not self._has_both_triangles:
            diagonal = lower[self._diagonal]
            lower *= 2
            lower[self._diagonal] = diagonal
        if self._sum is None:
            out[:] = lower
        else:
            # The slots are in range, and the default mode would go through a buffer.
            np.take(lower, self._slots, out=out, mode="clip")
        if out.dtype.kind == "c":
            np.conjugate(out, out=out, where=self._is_upper)
        out[self._padding] = 0


def order_of(shape: tuple[int, ...]) -> int:
    """That of a square matrix."""
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"expected one square matrix, found the shape {tuple(shape)}")
    return shape[0]


def expanded(starts: Array) -> Array:
    """The major index of each entry of compressed rows or columns."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def entries_of(A: Matrix) -> StoredEntries:
    """Those of a SciPy matrix, in the order of its `data`."""
    if not sp.issparse(A):
        raise TypeError(f"expected a sparse matrix, found {type(A).__name__}; see also Pattern.from_indices")
    if A.format not in ("coo", "csc", "csr"):
        raise TypeError(f"the format {A.format} has no plain list of values; convert it with tocsr, tocsc or tocoo")
    order, triplets = order_of(A.shape), A.tocoo(copy=False)
    return StoredEntries(triplets.row, triplets.col, order)

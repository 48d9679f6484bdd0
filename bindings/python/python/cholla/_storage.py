"""In which order numbers come that have no pattern with them.

The library takes them in the order of the analysed arrays. The caller's order may be another: triplets are converted,
SciPy sorts a matrix in place during operations such as `abs`, and the matrix last factored may be stored differently
from the analysed one. So each of those two matrices leaves a `Source`.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from . import _native
from ._arguments import Array, Matrix, Sparse, compressed, pattern


class Storage(NamedTuple):
    """How the analysed pattern is stored."""

    native: _native.Analysis
    is_sorted: bool
    has_both_triangles: bool
    stored: int


class _Positions(NamedTuple):
    """The index arrays of a CSC, CSR or COO matrix, not copied."""

    format: str
    shape: tuple[int, int]
    first: Array
    second: Array

    @classmethod
    def of(cls, A: Matrix) -> "_Positions":
        return cls(A.format, A.shape, *((A.row, A.col) if A.format == "coo" else (A.indptr, A.indices)))

    def stored(self) -> int:
        return len(self.first) if self.format == "coo" else int(self.first[-1])

    def with_values(self, values: Array) -> Sparse:
        if self.format == "coo":
            return pattern(sp.coo_array((values, (self.first, self.second)), shape=self.shape))
        return compressed(self.shape, self.format == "csr", self.first, self.second, values)

    def is_like(self, analysis: Storage, is_real: bool) -> bool:
        """Whether the same numbers mean the same matrix here and there. A real matrix is its own transpose."""
        forms = [(self.format == "csr", self.first, self.second)]
        if self.format == "coo":
            bounds = np.arange(self.shape[0] + 1)
            sides = (True, self.first, self.second), (False, self.second, self.first)
            forms = [(by, np.searchsorted(i, bounds), j) for by, i, j in sides if (i[:-1] <= i[1:]).all()]
        return any(
            analysis.native.is_stored_like(compressed(self.shape, way, starts, minors, np.empty(0)))
            for by_rows, starts, minors in forms
            for way in ((by_rows, not by_rows) if is_real else (by_rows,))
        )


class Source:
    """How a matrix was stored. It keeps the index arrays alive, but neither the matrix nor its numbers."""

    def __init__(self, A: Matrix, is_analysed: bool) -> None:
        self.is_analysed = is_analysed
        has_order = sp.issparse(A) and A.format in ("csc", "csr", "coo")
        self.positions = _Positions.of(A) if has_order else None
        self._matrix = weakref.ref(A) if has_order else None
        # Whether it is known to have the analysed order, which is sorted and so stays as it is.
        self.is_settled = False
        # Whether the arrays are copies, which do not show what becomes of the caller's.
        self.is_copy = False

    def matrix(self) -> Matrix | None:
        return self._matrix and self._matrix()

    def owns(self, values: Array) -> bool:
        """Whether these are the very numbers of the matrix."""
        matrix = self.matrix()
        return matrix is not None and values.__array_interface__ == matrix.data.__array_interface__

    def settle(self, analysis: Storage, is_real: bool) -> None:
        """Lets go of compressed arrays that can be in no other order than the analysed one."""
        positions = self.positions
        if positions and positions.format != "coo" and analysis.is_sorted and positions.is_like(analysis, is_real):
            self.is_settled, self.positions = True, None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_matrix": None, "is_copy": True}


def placed(values: Array, analysis: Storage, sources: Sequence[Source], is_real: bool) -> Sparse | None:
    """The matrix that a vector of numbers stands for, or None if they are in the analysed order."""
    # The analysed order is known to a caller who has a matrix that witnesses it. Without one it is taken on trust if it
    # is sorted, or if the comparison of two triangles guards it, unless it came from a conversion.
    is_known, is_witnessed, candidates = analysis.is_sorted or analysis.has_both_triangles, False, []
    for source in sources:
        source.settle(analysis, is_real)
        positions, matrix = source.positions, source.matrix()
        if positions is None:
            is_witnessed |= source.is_settled
            is_known &= source.is_settled or not source.is_analysed
            continue
        present = positions if matrix is None else _Positions.of(matrix)
        if source.owns(values):
            return pattern(matrix)
        is_known &= positions.format != "coo" or not source.is_analysed
        # SciPy sorts compressed arrays in place, and gives triplets new ones.
        for order in (
            [present] if present.first is positions.first or positions.format != "coo" else [positions, present]
        ):
            if order.stored() != len(values):
                is_witnessed |= source.is_analysed and order.format != "coo"  # Its duplicates have been summed since.
            elif order.is_like(analysis, is_real):
                is_witnessed |= analysis.is_sorted or not source.is_copy
            else:
                candidates.append((order, source.is_analysed or order.format == "coo"))

    if len(values) != analysis.stored and len(candidates) == 1 and candidates[0][1]:
        return candidates[0][0].with_values(values)
    if not candidates and (is_known or is_witnessed or len(values) != analysis.stored):
        return None
    if any(source.owns(values) for source in sources):
        return None
    cause = "no CSC or CSR matrix shows the order that was analysed"
    if candidates:
        cause = "the matrix was converted, sorted by SciPy, or stored unlike the analysed one"
    raise ValueError(
        f"the order of the values is in doubt, since {cause}; pass the whole matrix to refactor, or analyse and factor "
        "a CSC or CSR matrix after its sum_duplicates()"
    )

"""An analysis, and the permutation that the caller sees.

cholla postorders even a given order. Both orders have one elimination tree, so the factor in one is the factor in the
other with its rows and columns moved. That is undone here, so that `natural` is the identity, and so that a factor
keeps its permutation when its pattern grows.
"""

import functools

import numpy as np
import scipy.sparse as sp

from .._analysis import Analysis
from .._arguments import Array, Matrix, pattern

MODES = "simplicial", "supernodal", "auto"

# cholla's counterpart of each of CHOLMOD's orderings.
ORDERINGS = {
    "natural": "natural",
    "postordered": "natural",
    "amd": "amd",
    "colamd": "amd",
    "metis": "nd",
    "nesdis": "nd",
    "default": "auto",
    "best": "auto",
}

# The factorizations that an ordering is chosen for: by an analysis that is asked for by itself, and by `best`.
REUSE_OF_AN_ANALYSIS = 10
_REUSE_OF_THE_BEST = 1000

# CHOLMOD's mode `auto` is supernodal from so many operations for each entry of L.
_SUPERNODAL_SWITCH = 40


class Symbolic:
    """It never changes, so copies of a factor share it."""

    def __init__(self, analysis: Analysis, permutation: Array | None, is_automatic: bool = False) -> None:
        self.analysis, self._is_automatic = analysis, is_automatic
        own = analysis.permutation
        self.permutation = own if permutation is None else permutation
        self._is_supernodal: bool | None = None
        # For each of cholla's columns, its place in the caller's order. None if the two orders are the same.
        is_same = permutation is None or np.array_equal(own, permutation)
        self.places = None if is_same else self.positions[own]

    @classmethod
    def of(cls, matrix: Matrix, method: str, reuse: int) -> "Symbolic":
        """Orders a triangle by one of `ORDERINGS`."""
        reuse = _REUSE_OF_THE_BEST if method == "best" else reuse
        analysis = Analysis(pattern(matrix), ordering=ORDERINGS[method], reuse=reuse, allow_singular=True)
        return cls(analysis, np.arange(matrix.shape[0]) if method == "natural" else None, ORDERINGS[method] == "auto")

    def for_pattern(self, matrix: Matrix) -> "Symbolic":
        """The analysis of another pattern in the same order."""
        return Symbolic(Analysis(pattern(matrix), ordering=self.permutation, allow_singular=True), self.permutation)

    @functools.cached_property
    def positions(self) -> Array:
        """The inverse of the permutation."""
        positions = np.empty_like(self.permutation)
        positions[self.permutation] = np.arange(len(positions))
        return positions

    def is_supernodal(self, mode: str, matrix: Matrix) -> bool:
        """Whether CHOLMOD would be, and so would refuse a negative pivot. Its default ordering starts with AMD."""
        if mode != "auto":
            return mode == "supernodal"
        if self._is_supernodal is None:
            is_other = self._is_automatic and self.analysis.ordering != "amd"
            analysis = Analysis(pattern(matrix), ordering="amd") if is_other else self.analysis
            self._is_supernodal = analysis.flops >= _SUPERNODAL_SWITCH * max(analysis.nnz_l, 1)
        return self._is_supernodal

    def to_own(self, x: Array) -> Array:
        """A copy of some rows in the caller's order, in cholla's."""
        return x.copy(order="K") if self.places is None else np.take(x, self.places, axis=0)

    def from_own(self, x: Array) -> Array:
        """Rows in cholla's order, in the caller's."""
        if self.places is None:
            return x
        moved = np.empty_like(x)
        moved[self.places] = x
        return moved

    def lower_from_own(self, lower: Matrix) -> Matrix:
        """A triangle in cholla's order, in the caller's."""
        if self.places is None:
            return lower
        lower = lower[:, np.argsort(self.places)]
        rows = self.places.astype(lower.indices.dtype)[lower.indices]
        moved = sp.csc_array((lower.data, rows, lower.indptr), shape=lower.shape)
        moved.sort_indices()
        return moved

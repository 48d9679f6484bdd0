"""Many factors of one pattern."""

from collections.abc import Iterable
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import Array, Matrix, Sparse, all_sparse, several, sparse
from ._columns import all_mapped
from ._errors import warn_of_weak_pivot
from ._pickling import Recomputed


class CholeskyBatch(Recomputed):
    """The factors of many matrices of one pattern, which keep all threads busy even if each is small.

    Parameters
    ----------
    matrices
        Positive definite matrices. The `matrix` of a `NotPositiveDefiniteError` tells which one is not.
    analysis
        That of a pattern which holds all of theirs. By default the first matrix is analysed.
    **options
        Those of the new analysis; see `Options`.
    """

    def __init__(
        self, matrices: Iterable[Matrix], analysis: Analysis | None = None, **options: Unpack[Options]
    ) -> None:
        views = [view.copy() for view in all_sparse(*several(matrices, "matrices"))]
        if not views:
            raise ValueError("a batch needs at least one matrix")
        if analysis is None:
            options.setdefault("reuse", len(views))
        self.analysis = chosen_analysis(views[0], analysis, options)
        self.dtype, self._length = views[0].values.dtype, len(views)
        self._native = _native.Batch(self.analysis._native, views)
        self._finish(views)

    def _finish(self, views: list[Sparse]) -> None:
        self._remember(views, self.analysis)
        for index, row in enumerate(self._native.weak_rows()):
            if row is not None:
                warn_of_weak_pivot(f"the pivot of row {row} of matrix {index}")

    def __len__(self) -> int:
        return self._length

    def refactor(self, matrices: Iterable[Matrix]) -> None:
        """Factors as many other matrices. If one cannot be factored, the batch refuses to solve until this succeeds."""
        views = [sparse(A, self.dtype).copy() for A in several(matrices, "matrices")]
        with self._refactoring(self._native.log_det):
            self._native.refactor(views)
        self._finish(views)

    def solve(self, sides: Iterable[ArrayLike]) -> list[Array]:
        """Solves with each matrix for its own vector, or matrix of columns."""

        def step(solutions: list[Array]) -> list[Array]:
            self._native.solve(solutions)
            return solutions

        return all_mapped(step, sides, self.dtype)

    def log_det(self) -> Array:
        """The natural logarithm of each matrix's determinant."""
        return np.array(self._native.log_det())

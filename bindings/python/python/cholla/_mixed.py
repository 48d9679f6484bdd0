"""A factor in single precision that solves to double."""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import Array, Matrix, pattern, scalar_type, sparse
from ._columns import mapped
from ._errors import warn_of_weak_row
from ._operator import Inverse
from ._pickling import Recomputed


class MixedCholesky(Recomputed, Inverse):
    """A Cholesky factor in single precision, whose solutions are refined to double.

    It pays where the factorization takes much longer than a solve, and there are few right-hand sides. Where single
    precision does not do, it factors again in double. The arguments are those of `cholesky`.
    """

    def __init__(self, A: Matrix, analysis: Analysis | None = None, **options: Unpack[Options]) -> None:
        matrix = pattern(A)
        matrix = sparse(matrix, scalar_type(matrix.values.dtype, np.float64)).copy()
        self.analysis = chosen_analysis(matrix, analysis, options)
        self._native = _native.Mixed(self.analysis._native, matrix)
        Inverse.__init__(self, matrix.values.dtype, matrix.rows)
        self._remember(matrix, self.analysis)
        warn_of_weak_row(self._native.weak_row())

    def refactor(self, A: Matrix) -> None:
        """Factors another matrix within the analysed pattern, and tries single precision again."""
        matrix = sparse(A, self.dtype).copy()
        with self._refactoring(lambda: self.solve(np.empty((self.shape[0], 0)))):
            self._native.refactor(matrix)
        self._remember(matrix, self.analysis)
        warn_of_weak_row(self._native.weak_row())

    def solve(self, b: ArrayLike | Matrix) -> Array:
        """Solves `A @ x = b` to double precision. It may replace the factor, so threads take turns."""
        x = mapped(self._native.solve, b, self.dtype)
        warn_of_weak_row(self._native.weak_row())
        return x

    @property
    def fallback(self) -> str | None:
        """Why the factor is now in double precision: "breakdown", "overflow" or "stall". None if it is not."""
        return self._native.fallback()

    def log_det(self) -> float:
        """The natural logarithm of the determinant of A.

        Where single precision cannot give it to six digits and to within 0.01, this factors in double for the moment.
        """
        return self._native.log_det()

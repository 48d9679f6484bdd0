"""Normal equations, and least squares."""

from typing import Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, native_options
from ._arguments import Array, Matrix, indices, pattern, real, sparse, vector
from ._columns import mapped
from ._errors import warn_of_weak_row
from ._operator import Inverse
from ._pickling import Recomputed, Savable, Saved


class NormalEquations(Saved, Inverse):
    """The factor of `A @ diag(d) @ A.conj().T + delta * I`, for a sparse A of any shape.

    The product's pattern is analysed once, and a few dense columns of A do not fill the factor. As a `LinearOperator`
    it is the inverse of that matrix.

    Parameters
    ----------
    d
        A number, or one for each column of A. None of them is negative, and nor is `delta`.
    dense_columns
        The columns of A to keep out of the sparse factor. By default as many of the longest as save work.
    **options
        See `Options`.
    """

    _native: _native.Normal

    def __init__(
        self,
        A: Matrix,
        d: ArrayLike = 1.0,
        delta: float = 0.0,
        *,
        dense_columns: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        matrix = sparse(A)
        dtype, apart = matrix.values.dtype, _apart(dense_columns, "dense_columns", matrix.columns)
        d, delta = vector(d, np.finfo(dtype).dtype, "d", matrix.columns), real(delta, "delta", dtype)
        native = _native.Normal(matrix, d, delta, apart, native_options(options))
        self._adopt(native, Analysis.__new__(Analysis)._adopt(native.analysis(), options))
        warn_of_weak_row(self._native.weak_row())

    def _adopt(self, native: Savable, analysis: Analysis) -> Self:
        Saved._adopt(self, native, analysis)
        matrix, self._d, self._delta = self._native.terms()
        self._matrix, self._has_failed = pattern(matrix), False
        return self

    def refactor(self, d: ArrayLike | None = None, delta: float | None = None, *, A: Matrix | None = None) -> None:
        """Factors again. What is not given stays as in the last success. A new A lies within the first pattern."""
        d = self._d if d is None else vector(d, self._d.dtype, "d", len(self._d)).copy()
        delta = self._delta if delta is None else real(delta, "delta", self.dtype)
        matrix = None if A is None else pattern(A).astype(self.dtype).copy()
        # After a failure the library may hold the A that failed, so the last good one is given again.
        given = self._matrix if matrix is None and self._has_failed else matrix
        self._has_failed = True
        self._native.refactor(d, delta, given)
        self._matrix, self._d, self._delta, self._has_failed = given or self._matrix, d, delta, False
        warn_of_weak_row(self._native.weak_row())

    def solve(self, b: ArrayLike | Matrix, *, refine: bool = False) -> Array:
        """Solves for a vector, or for each column of a matrix. `refine` improves x by residuals from A and d."""
        return mapped(lambda columns: self._native.solve(columns, bool(refine)), b, self.dtype)

    def condition(self) -> float:
        """An estimate of the 1-norm condition number, from about five solves. It takes the norm from `abs(A)`."""
        return self._native.condition()

    def log_det(self) -> float:
        """The natural logarithm of the determinant."""
        return self._native.log_det()

    @property
    def dense_columns(self) -> Array:
        """The columns of A that are kept out of the sparse factor, ascending."""
        return self._native.dense_columns()


class LeastSquares(Recomputed):
    """Minimises `norm(A @ x - b)` for a sparse A with independent columns, by refined normal equations.

    That serves while A, with its columns scaled alike, has a condition number below about 1e7, or 1e3 in single
    precision. Rows of far greater weight than the rest do not count toward that if they can all be met. A dependent
    column raises `LinAlgError`.

    Parameters
    ----------
    dense_rows
        The rows of A to keep out of the sparse factor. By default as many of the longest as save work.
    **options
        See `Options`.
    """

    def __init__(self, A: Matrix, *, dense_rows: ArrayLike | None = None, **options: Unpack[Options]) -> None:
        matrix = sparse(A).copy()
        self.dtype, self.shape = matrix.values.dtype, (matrix.rows, matrix.columns)
        apart = _apart(dense_rows, "dense_rows", matrix.rows)
        self._native = _native.LeastSquares(matrix, apart, native_options(options))
        self._remember(matrix, dense_rows=apart, **options)

    def solve(self, b: ArrayLike | Matrix) -> Array:
        """The minimiser for a vector, or for each column of a matrix."""
        return mapped(self._native.solve, b, self.dtype)


def _apart(listed: ArrayLike | None, name: str, length: int) -> Array | None:
    return None if listed is None else indices(listed, name, length)

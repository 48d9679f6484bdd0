"""Normal equations, and least squares."""

import functools
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Options, native_options
from ._arguments import Array, Matrix, indices, pattern, real, sparse, vector
from ._columns import mapped
from ._errors import warn_of_weak_row
from ._operator import Inverse
from ._pickling import Recomputed, refactored


class NormalEquations(Recomputed, Inverse):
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

    def __init__(
        self,
        A: Matrix,
        d: ArrayLike = 1.0,
        delta: float = 0.0,
        *,
        dense_columns: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._matrix = matrix = sparse(A).copy()
        Inverse.__init__(self, matrix.values.dtype, matrix.rows)
        d, apart = self._diagonal(d), _apart(dense_columns, "dense_columns", matrix.columns)
        delta = real(delta, "delta", self.dtype)
        self._native = _native.Normal(matrix, d, delta, apart, native_options(options))
        self._remember(matrix, d, delta, dense_columns=apart, **options)
        self._first_recipe, self._d, self._delta = self._recipe, d, delta
        warn_of_weak_row(self._native.weak_row())

    def _diagonal(self, d: ArrayLike) -> Array:
        return vector(d, np.finfo(self.dtype).dtype, "d", self._matrix.columns).copy()

    def refactor(self, d: ArrayLike | None = None, delta: float | None = None, *, A: Matrix | None = None) -> None:
        """Factors again. What is not given stays as in the last success. A new A lies within the first pattern."""
        d = self._d if d is None else self._diagonal(d)
        delta = self._delta if delta is None else real(delta, "delta", self.dtype)
        matrix = None if A is None else pattern(A).astype(self.dtype).copy()
        # A new A that came with a failed refactorization is given again, in case the library refused it.
        given = self._matrix if matrix is None and self._recipe is None else matrix
        with self._refactoring(self._native.log_det):
            self._native.refactor(d, delta, given)
        self._matrix, self._d, self._delta = given or self._matrix, d, delta
        assert self._first_recipe
        self._recipe = functools.partial(refactored, self._first_recipe, d, delta, A=self._matrix)
        warn_of_weak_row(self._native.weak_row())

    def solve(self, b: ArrayLike | Matrix, *, refine: bool = False) -> Array:
        """Solves for a vector, or for each column of a matrix. `refine` improves x by residuals from A and d."""
        return mapped(lambda columns: self._native.solve(columns, bool(refine)), b, self.dtype)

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

"""A Gaussian field under linear constraints."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from . import _native
from ._arguments import Array, DType, Matrix, Sparse, as_array, dense, pattern, plain, vector
from ._inverse import Entries, Selecting


class Constraining(Selecting):
    """A factor of a precision matrix, which can be conditioned on linear constraints."""

    _native: _native.Cholesky | _native.Semidefinite

    def constrained(self, C: ArrayLike | Matrix, e: ArrayLike = 0) -> "Constrained":
        """The Gaussian distribution with precision A, given that `C @ x == e`; see `Constrained`.

        Parameters
        ----------
        C
            A dense or sparse matrix with a row for each constraint, in any units. A vector is one row, so
            `np.ones(n)` asks for a sum of zero.
        e
            A number for each row of C, or one for all.

        Raises
        ------
        LinAlgError
            If the rows of C are not independent, or if a null vector of A satisfies `C @ x == 0`, which leaves the
            density improper.
        """
        if not sp.issparse(C) or np.ndim(C) == 1:
            C = np.atleast_2d(as_array(C, "C"))
        matrix = pattern(C).astype(self.dtype).copy()
        return Constrained(self, matrix, vector(e, self.dtype, "e", matrix.rows).copy())


class Constrained(Entries):
    """The density proportional to `exp(-x @ A @ x / 2 + b @ x)` on the points with `C @ x == e`.

    A factor's `constrained` makes it, by conditioning by kriging. With an orthonormal basis Z of the null space of C,
    the covariance is `Z @ inv(Z.T @ A @ Z) @ Z.T`, which stands for the inverse in `inverse_diagonal`,
    `selected_inverse` and `inverse_entries`.

    It belongs to the factor as that was. After a `refactor`, an `update` or a `downdate`, every call raises
    `ValueError`; call `constrained` again.

    Attributes
    ----------
    dtype, shape
        Those of the factor.
    """

    _native: _native.Constrained
    dtype: DType

    def __init__(self, factor: Constraining, C: Sparse, e: Array) -> None:
        self._native, self._arguments = _native.Constrained(factor._native, C, e), (factor, C, e)
        self.dtype, self.shape = factor.dtype, factor.shape

    def __reduce__(self) -> tuple[Any, ...]:
        self.log_det()  # A factor that has changed would give another distribution.
        return type(self), self._arguments

    def mean(self, b: ArrayLike | Matrix | None = None) -> Array:
        """The mean for a canonical vector `b`, or for each column of a matrix. By default `b` is zero.

        It minimises `x @ A @ x / 2 - b @ x` where `C @ x == e`. If the mean without constraints is `mu`, pass `A @ mu`.
        """
        return self._affine(self._native.mean, np.zeros(self.shape[0], self.dtype) if b is None else b, "b")

    def sample(self, draws: ArrayLike, b: ArrayLike | None = None) -> Array:
        """Turns each column of independent standard normal `draws` into a draw that satisfies `C @ x == e`.

        A column has one number for each unknown. The draws have the mean `mean(b)`, so add no mean to them.
        """
        canonical = None if b is None else plain(_one_column(b), self.dtype, "b")
        return self._affine(lambda columns: self._native.sample(columns, canonical), draws, "draws")

    def log_det(self) -> float:
        """The natural logarithm of the determinant of `Z.T @ A @ Z`. The units of the rows of C do not change it."""
        return self._native.log_det()

    def _affine(self, step: Callable[[Array], Array], given: ArrayLike | Matrix, name: str) -> Array:
        """The map is not linear, so its argument cannot be scaled or split as a right-hand side is."""
        array = dense(given, name)
        return step(plain(array, self.dtype, name)).reshape(array.shape)


def _one_column(b: ArrayLike) -> Array:
    array = dense(b, "b")
    if array.size != len(array):
        raise ValueError(f"b must be one vector, which all the draws share, but it has the shape {array.shape}")
    return array

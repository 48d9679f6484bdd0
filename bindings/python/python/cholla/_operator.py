"""Solvers and products as linear operators."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from ._arguments import Array, DType, as_array


def _along(apply: Callable[[Array], Array], given: ArrayLike, axis: int) -> Array:
    """Applies a map of columns to the vectors that lie along one axis of an array."""
    array = np.moveaxis(as_array(given, "the right-hand side"), axis, 0)
    result = apply(array.reshape(len(array), -1) if array.ndim > 2 and len(array) else array)
    return np.moveaxis(result.reshape(array.shape), 0, axis)


class Hermitian(LinearOperator, abc.ABC):  # type: ignore[misc]
    """A `LinearOperator` that is its own adjoint, unless a subclass overrides `_adjoint`.

    Since SciPy 1.18 its `matvec` and `matmat` also take batches, in leading axes.
    """

    dtype: DType
    shape: tuple[int, int]

    def __init__(self, dtype: DType, order: int) -> None:
        LinearOperator.__init__(self, dtype, (order, order))

    @abc.abstractmethod
    def _apply(self, x: Array) -> Array:
        """The product with a vector, or with each column of a matrix."""

    def dot(self, x: object) -> object:
        """As for any `LinearOperator`. A sparse `x` gives a dense result."""
        return LinearOperator.dot(self, _operand(x))

    def __rmul__(self, x: object) -> object:
        return LinearOperator.__rmul__(self, _operand(x))

    def _matvec(self, x: Array) -> Array:
        if np.ndim(x) == 1:
            return self._apply(x)
        # Either one column, or a batch of rows.
        return _along(self._apply, x, -1 if x.shape[-1] == self.shape[1] else 0)

    def _matmat(self, x: Array) -> Array:
        return self._apply(x) if np.ndim(x) == 2 else _along(self._apply, x, -2)

    def _adjoint(self) -> "Hermitian":
        return self


def _operand(x: object) -> object:
    """SciPy would drop a mask."""
    return as_array(x, "the right-hand side") if issparse(x) or isinstance(x, np.ma.MaskedArray) else x


class Inverse(Hermitian):
    """The inverse of a Hermitian matrix as a `LinearOperator`, so that `factor @ b` solves."""

    # The factor in the compiled module, which `pcg` takes as a preconditioner.
    _native: Any

    @abc.abstractmethod
    def solve(self, b: ArrayLike) -> Array:
        """Solves for a vector, or for each column of a matrix."""

    def _apply(self, x: Array) -> Array:
        return self.solve(x)


class Product(Hermitian):
    """A Hermitian matrix that a function multiplies by."""

    def __init__(self, multiply: Callable[[Array], Array], dtype: DType, order: int) -> None:
        Hermitian.__init__(self, dtype, order)
        self._multiply = multiply

    def _apply(self, x: Array) -> Array:
        return self._multiply(x)


class Adjoint(Product):
    """The adjoint of an operator that need not be Hermitian, as a function that multiplies by it."""

    def __init__(self, operator: Hermitian, multiply: Callable[[Array], Array]) -> None:
        Product.__init__(self, multiply, operator.dtype, operator.shape[0])
        self._operator = operator

    def _adjoint(self) -> Hermitian:
        return self._operator

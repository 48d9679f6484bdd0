"""A solver as a linear operator."""

import abc
from typing import Self

from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from ._arguments import Array, DType, dense


class Inverse(LinearOperator, abc.ABC):  # type: ignore[misc]
    """The inverse of a Hermitian matrix as a `LinearOperator`, so that `factor @ b` solves."""

    dtype: DType
    shape: tuple[int, int]

    def __init__(self, dtype: DType, order: int) -> None:
        LinearOperator.__init__(self, dtype, (order, order))

    @abc.abstractmethod
    def solve(self, b: ArrayLike) -> Array:
        """Solves for a vector, or for each column of a matrix."""

    def dot(self, x: object) -> object:
        """As for any `LinearOperator`. A sparse `x` gives a dense result."""
        return LinearOperator.dot(self, dense(x, "the right-hand side") if issparse(x) else x)

    def _matvec(self, x: Array) -> Array:
        return self.solve(x)

    _matmat = _matvec

    def _adjoint(self) -> Self:
        return self

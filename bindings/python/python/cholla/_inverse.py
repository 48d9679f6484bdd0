"""What the solvers share: they are linear operators, and they pickle."""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any, Self

from numpy.linalg import LinAlgError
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


class Recomputed:
    """Pickles as its inputs, from which the same bits follow. It holds copies of them, which nothing changes."""

    # Makes an equal object. None after a failed refactorization.
    _recipe: Callable[[], Any] | None

    def _remember(self, *arguments: object, **options: object) -> None:
        """Notes the arguments of the constructor."""
        copies = {name: copy.deepcopy(value) for name, value in options.items()}
        self._recipe = functools.partial(type(self), *arguments, **copies)

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        if self._recipe is None:
            raise LinAlgError("the last factorization failed, so there is no factor to pickle")
        return self._recipe, ()


def refactored(make: Callable[[], Any], *arguments: object, **keywords: object) -> object:
    """The recipe of a factor whose pattern is that of an earlier matrix."""
    factor = make()
    factor.refactor(*arguments, **keywords)
    return factor

"""Matrices with Kronecker structure, which are never formed."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from . import _native
from ._analysis import Options, native_options
from ._arguments import Array, Matrix, all_sparse, count, dense, plain, scalar_type, several
from ._columns import by_vectors, mapped, solve_with
from ._errors import warn_of_weak_pivot
from ._operator import Inverse, Product
from ._pickling import Recomputed

# A sum has no sparse factor to order, or to put on a device.
_OF_A_SUM = "threads", "memory_limit", "allow_singular"


class Kronecker(Recomputed, Inverse):
    """A solver for a positive definite Q with Kronecker structure; see `product`, `sum` and `pair`.

    The index of the last factor varies fastest, as in `numpy.kron`. Each factor is Hermitian, and sparse or dense. As a
    `LinearOperator` it is the inverse of Q.
    """

    _native: _native.Kronecker

    def __init__(
        self, form: Literal["product", "sum", "pair"], factors: Iterable[Matrix], **options: Unpack[Options]
    ) -> None:
        views = [view.copy() for view in all_sparse(*several(factors, "factors"))]
        choices = native_options(options, _OF_A_SUM) if form == "sum" else native_options(options)
        self._native = _native.Kronecker(form, views, choices)
        Inverse.__init__(self, views[0].values.dtype, self._native.order())
        self._remember(form, views, **options)
        if self._native.has_weak_pivot():
            warn_of_weak_pivot("a pivot or an eigenvalue of a factor")

    @classmethod
    def product(cls, factors: Iterable[Matrix], **options: Unpack[Options]) -> Self:
        """`Q = A₁ ⊗ … ⊗ A_d`, for one to six positive definite matrices."""
        return cls("product", factors, **options)

    @classmethod
    def sum(cls, factors: Iterable[Matrix], **options: Unpack[Options]) -> Self:
        """`Q = Σ I ⊗ … ⊗ Aₖ ⊗ … ⊗ I`, for one to six matrices of order at most 4096.

        Of the options it takes `threads` and `memory_limit`.
        """
        return cls("sum", factors, **options)

    @classmethod
    def pair(cls, A1: Matrix, B2: Matrix, B1: Matrix, A2: Matrix, **options: Unpack[Options]) -> Self:
        """`Q = A₁ ⊗ B₂ + B₁ ⊗ A₂`. A₁ and the positive definite B₁ have an order of at most 4096."""
        return cls("pair", [A1, B2, B1, A2], **options)

    def solve(self, b: ArrayLike | Matrix, *, out: Array | None = None) -> Array:
        """Solves `Q @ x = b`, with the arguments of `Cholesky.solve`."""
        return solve_with(self._native.solve, b, self.dtype, out)

    def solve_refined(self, b: ArrayLike | Matrix) -> Array:
        """Solves `Q @ x = b`, and refines x until each equation holds to the rounding of its own terms."""
        return mapped(self._native.solve_refined, b, self.dtype)

    def condition(self) -> float:
        """An estimate of the 1-norm condition number of Q, from about five solves."""
        return self._native.condition()

    def log_det(self) -> float:
        """The natural logarithm of the determinant of Q."""
        return self._native.log_det()

    @property
    def operator(self) -> LinearOperator:
        """Q itself."""

        def multiply(x: Array) -> Array:
            return by_vectors(self._native.multiply, x, self.dtype)

        return Product(multiply, self.dtype, self.shape[0])


def kronmult(factors: Iterable[ArrayLike], x: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> Array:
    """`(A₁ ⊗ … ⊗ A_d) @ x`, for one to six dense factors of any shapes, and a vector or a matrix of columns."""
    return kronmult_batch([(factors, x, 0)], threads=threads, device=device)[0]


def kronmult_batch(
    items: Iterable[tuple[Iterable[ArrayLike], ArrayLike, int]], *, threads: int | None = None, device: str = "cpu"
) -> list[Array]:
    """Sums of many small products, on all threads.

    Each item `(factors, x, k)` adds `kronmult(factors, x)` to result k. The results are counted from 0, and each needs
    at least one item.
    """
    terms = [(_dense_factors(factors), dense(x, "x"), count(k, "the number of a result")) for factors, x, k in items]
    dtype = scalar_type(*{array.dtype for factors, x, _ in terms for array in (*factors, x)})
    shapes = {k: (math.prod(len(factor) for factor in factors), *x.shape[1:]) for factors, x, k in terms}
    if missing := set(range(len(shapes))) - shapes.keys():
        raise ValueError(f"no item adds to result {min(missing)}")
    results = [np.zeros(shapes[k], dtype, order="F") for k in range(len(shapes))]
    terms = [([plain(factor, dtype) for factor in factors], plain(x, dtype), k) for factors, x, k in terms]
    _native.kronmult(terms, results, native_options({"threads": threads, "device": device}))
    return results


def _dense_factors(factors: Iterable[ArrayLike]) -> Sequence[Array]:
    arrays = [dense(factor, "a factor") for factor in factors]
    if any(array.ndim != 2 for array in arrays):
        raise ValueError("each factor must have two dimensions")
    return arrays

"""Incomplete factors, and conjugate gradients."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from . import _native
from ._analysis import Options, native_options
from ._arguments import Array, DType, Matrix, Sparse, count, dense, pattern, plain, scalar_type, sparse
from ._auto import Factorized
from ._columns import Columns, alike, mapped, solve_with
from ._operator import Inverse
from ._pickling import Recomputed, refactored


class IncompleteCholesky(Recomputed, Inverse):
    """An incomplete factor `A[p][:, p] ≈ L @ L.conj().T`, to precondition `pcg` or SciPy's iterations.

    As a `LinearOperator` it is the inverse of that approximation.

    Parameters
    ----------
    A
        As for `cholesky`.
    fill_level
        The highest level of fill to keep. Level 0 keeps the pattern of A.
    **options
        `threads`, `memory_limit` and `ordering`, whose default is the matrix's own order here.
    """

    _native: _native.Incomplete

    def __init__(self, A: Matrix, *, fill_level: int = 1, **options: Unpack[Options]) -> None:
        matrix = sparse(A).copy()
        choices = native_options(options, ("threads", "memory_limit", "ordering"))
        self._native = _native.Incomplete(matrix, count(fill_level, "fill_level"), choices)
        Inverse.__init__(self, matrix.values.dtype, matrix.rows)
        self._remember(matrix, fill_level=fill_level, **options)
        self._first_recipe = self._recipe

    def refactor(self, A: Matrix) -> None:
        """Factors another matrix whose pattern lies within the first one's."""
        matrix = sparse(A, self.dtype).copy()
        with self._refactoring(self._native.shift):
            self._native.refactor(matrix)
        assert self._first_recipe
        self._recipe = functools.partial(refactored, self._first_recipe, matrix)

    def solve(self, b: ArrayLike | Matrix) -> Array:
        """Solves with the approximation, and not with A."""
        return solve_with(self._native.solve, b, self.dtype, None)

    def solve_refined(self, A: Matrix, b: ArrayLike) -> Array:
        """Solves `A @ x = b` as `Cholesky.solve_refined` does, in at most 300 steps. `pcg` is usually faster."""
        matrix = sparse(A, self.dtype)
        return mapped(lambda columns: self._native.solve_refined(matrix, columns), b, self.dtype)

    def condition(self, A: Matrix) -> float:
        """An estimate of the 1-norm condition number of A itself, from about five refined solves."""
        return self._native.condition(sparse(A, self.dtype))

    @property
    def shift(self) -> float:
        """The α of `A + α·diag(A)`, which was factored: 0 unless a pivot failed without it."""
        return self._native.shift()

    @property
    def nnz_l(self) -> int:
        """The entries of L, with its diagonal."""
        return self._native.nnz_l()

    @property
    def L(self) -> Matrix:
        """A new `csc_array` of L, in elimination order."""
        return self._native.lower()

    @property
    def permutation(self) -> Array:
        """The rows in elimination order."""
        return self._native.permutation()


@dataclass(frozen=True, eq=False)
class PcgResult:
    """The solution, and for its worst column the iterations and `norm(b - A @ x) / norm(b)`."""

    x: Array
    iterations: int
    residual: float


def pcg(
    A: Matrix | LinearOperator | Callable[[Array], ArrayLike],
    b: ArrayLike,
    preconditioner: Literal["auto"] | Matrix | LinearOperator | Callable[[Array], ArrayLike] | None = "auto",
    *,
    x0: ArrayLike | None = None,
    tolerance: float = 1e-10,
    max_iterations: int = 10_000,
    threads: int | None = None,
) -> PcgResult:
    """Solves `A @ x = b` by preconditioned conjugate gradients, one column at a time.

    Parameters
    ----------
    A
        A positive definite matrix as for `cholesky`, a `LinearOperator`, or a function from x to `A @ x`.
    preconditioner
        A positive definite guess at the inverse of A: any factor of cholla, even of an earlier matrix, or any other
        `LinearOperator`, matrix or function. "auto" is `IncompleteCholesky(A)` if A is a matrix, and otherwise None.
        An `Ldlt` of the same dtype stands for `L @ abs(D) @ L.conj().T`, with the moduli of D's eigenvalues.
        None scales A by its diagonal where that is very uneven.
    x0
        The first guess; by default zero.
    tolerance
        It stops when the residual that it updates is at most this times b, in the 2-norm, and each equation holds to
        this fraction of its own terms.

    Raises
    ------
    NotConvergedError
        Its `best` is the last iterate.
    """
    b, options = dense(b, "the right-hand side"), native_options({"threads": threads})
    operator: Sparse | Callable[[Array], Array]
    if callable(A):
        dtype = scalar_type(getattr(A, "dtype", None) or b.dtype, b.dtype)
        operator = _function(A, dtype)
    else:
        matrix = pattern(A)
        # A real matrix stays real, and takes the parts of a complex b in turn.
        dtype = scalar_type(matrix.values.dtype, np.finfo(scalar_type(b.dtype)).dtype)
        operator = sparse(matrix, dtype)

    inverse: object = None
    if isinstance(preconditioner, str):
        if preconditioner != "auto":
            raise ValueError(f"the only preconditioner with a name is 'auto', not {preconditioner!r}")
        if isinstance(operator, Sparse):
            inverse = _native.Incomplete(operator, 1, options)
    elif isinstance(preconditioner, Factorized):
        inverse = _function(preconditioner.solve, dtype)
    elif isinstance(preconditioner, Inverse) and preconditioner.dtype == dtype:
        inverse = preconditioner._native
    elif callable(apply := getattr(preconditioner, "dot", preconditioner)):
        inverse = _function(apply, dtype)
    elif preconditioner is not None:
        raise TypeError(f"the preconditioner must be an operator, a matrix or a function, not {type(apply).__name__}")

    if x0 is None:
        columns = Columns(b, dtype)
        x = np.zeros_like(columns.array, order="F")
    else:
        columns, guess = alike(b, x0, dtype, "the first guess")
        x = guess.array.copy(order="F")
    with columns:
        limits = tolerance, count(max_iterations, "max_iterations")
        iterations, residual = _native.pcg(operator, inverse, columns.array, x, limits, options)
    return PcgResult(columns.result(x), iterations, residual)


def _function(apply: Callable[[Array], ArrayLike], dtype: DType) -> Callable[[Array], Array]:
    return lambda x: plain(np.asarray(apply(x)).reshape(-1), dtype)

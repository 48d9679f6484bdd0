"""The Cholesky factor."""

from typing import Unpack

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import Array, Matrix, Sparse, dense, indices, pattern, places, plain, scalar_type, sparse, vector
from ._columns import Columns, solve_with
from ._errors import warn_of_weak_row
from ._pickling import Saved


class Cholesky(Saved):
    """The factor `A[p][:, p] = L @ L.conj().T` of a Hermitian positive definite matrix; see `cholesky`.

    As a `LinearOperator` it is the inverse of A. Any number of threads may solve at once. A call that changes the
    factor waits for those that came before it, and later ones wait for it.

    Attributes
    ----------
    analysis
        The `Analysis` that it follows.
    dtype
        The type that it computes in.
    """

    _native: _native.Cholesky

    def __init__(self, A: Matrix, analysis: Analysis | None = None, **options: Unpack[Options]) -> None:
        matrix = sparse(A)
        analysis = chosen_analysis(matrix, analysis, options)
        self._adopt(_native.Cholesky(analysis._native, matrix), analysis)
        warn_of_weak_row(self._native.weak_row())

    def solve(self, b: ArrayLike | Matrix, *, out: Array | None = None) -> Array:
        """Solves `A @ x = b`.

        Parameters
        ----------
        b
            A vector, or a matrix with a right-hand side in each column, in any strides. It may be complex even if the
            factor is real, and it may be sparse.
        out
            An array for the result, with its shape and dtype. It may be `b` itself.

        Returns
        -------
        A dense array with the shape of `b`, in the factor's precision.
        """
        return solve_with(self._native.solve, b, self.dtype, out)

    def refactor(self, A: Matrix, *, changed: ArrayLike | None = None) -> None:
        """Factors another matrix, whose pattern lies within the analysed one.

        That is fastest for a matrix stored just as the analysed one was. After a failure or an interruption the factor
        refuses to solve until a refactorization succeeds.

        Parameters
        ----------
        changed
            If given, A differs from the factor's matrix only in these columns and their rows, and only what depends
            on them is computed. A change that is not listed is not noticed.
        """
        if changed is None:
            self._native.refactor(sparse(A, self.dtype))
        else:
            self._native.refactor_columns(sparse(A, self.dtype), indices(changed, "changed", self.shape[0]))
        warn_of_weak_row(self._native.weak_row())

    def refactor_values(self, values: ArrayLike) -> None:
        """Like `refactor`, from numbers in the order of the analysed CSC or CSR matrix's `data`.

        It saves the checks of the pattern and of symmetry.
        """
        self._native.refactor_values(vector(values, self.dtype, "values"))
        warn_of_weak_row(self._native.weak_row())

    def log_det(self) -> float:
        """The natural logarithm of the determinant of A."""
        return self._native.log_det()

    @property
    def L(self) -> Matrix:
        """A new `csc_array` of L, in elimination order and without the entries that are zero."""
        return self._native.lower()

    @property
    def permutation(self) -> Array:
        """The rows in elimination order: L is the factor of `A[p][:, p]`."""
        return self.analysis.permutation

    @property
    def device(self) -> str:
        """The device that shares its factorizations, or "cpu" if none does."""
        return self._native.device()

    def solve_l(self, b: ArrayLike, *, permute: bool = False) -> Array:
        """Solves `L @ x = b`, or with `permute` `L @ x = b[p]`, which whitens draws whose covariance is A."""
        return self._half_solve(b, True, permute)

    def solve_lh(self, b: ArrayLike, *, unpermute: bool = False) -> Array:
        """Solves `L.conj().T @ x = b`, or with `unpermute` `L.conj().T @ x[p] = b`."""
        return self._half_solve(b, False, unpermute)

    def sample(self, draws: ArrayLike) -> Array:
        """Turns each column of independent standard normal `draws` into a draw with mean zero and precision A."""
        return self._half_solve(draws, False, True)

    def _half_solve(self, b: ArrayLike, forward: bool, permuted: bool) -> Array:
        def step(b: Array, x: Array) -> None:
            x[...] = b
            self._native.half_solve(x, forward, bool(permuted))

        return solve_with(step, b, self.dtype, None)

    def solve_rows(self, b: ArrayLike | Matrix, rows: ArrayLike) -> Array:
        """`solve(b)[rows]`, from only the part of L that those rows depend on. A sparse `b` saves more."""
        rows = indices(rows, "rows", self.shape[0])
        if sp.issparse(b) and np.ndim(b) == 2 and (self.dtype.kind == "c" or not np.iscomplexobj(b)):
            return self._native.solve_rows(sparse(b, self.dtype), rows)
        columns = Columns(b, self.dtype)
        return columns.result(self._native.solve_rows(columns.array, rows))

    def solve_refined(self, A: Matrix, b: ArrayLike) -> Array:
        """Solves `A @ x = b`, and refines x until each equation holds to the rounding of its own terms.

        A may differ a little from the matrix that was factored. It is taken in the factor's precision; `MixedCholesky`
        refines from single to double. If refinement stalls, `NotConvergedError` holds the best x.
        """
        with Columns(b, self.dtype) as columns:
            return columns.result(self._native.solve_refined(sparse(A, self.dtype), columns.array))

    def condition(self, A: Matrix) -> float:
        """An estimate of the 1-norm condition number of A, the matrix that was factored, from about five solves."""
        return self._native.condition(sparse(A, self.dtype))

    def update(self, W: ArrayLike | Matrix) -> None:
        """Becomes the factor of `A + W @ W.conj().T`, for a vector or a matrix W.

        The change must lie within the factor's pattern, as the entries of A and the option `future_entries` always
        do. Otherwise a `ValueError` names an entry outside it. After any error the factor is unchanged.
        """
        self._native.update(self._change(W))

    def downdate(self, W: ArrayLike | Matrix) -> None:
        """Becomes the factor of `A - W @ W.conj().T`, by the rules of `update`.

        If that matrix is not positive definite it raises `NotPositiveDefiniteError`, and the factor is unchanged.
        """
        self._native.downdate(self._change(W))
        warn_of_weak_row(self._native.weak_row())

    def _change(self, W: ArrayLike | Matrix) -> Sparse:
        return sparse(dense(W, "W")[:, np.newaxis] if np.ndim(W) == 1 else W, self.dtype)

    def selected_inverse(self, on: Matrix | None = None) -> Matrix:
        """Entries of the inverse of A as a `csc_array`, for about twice the work of a factorization.

        Parameters
        ----------
        on
            A matrix that stores an entry wherever one is wanted, such as A itself. Its pattern must lie within the
            factor's. By default all that L or its transpose stores is wanted, in the numbering of A.
        """
        if on is not None:
            return self._native.selected_inverse(pattern(on))
        lower = self._native.selected_inverse(None)
        return sp.csc_array(lower + sp.tril(lower, -1).conj().T)

    def inverse_diagonal(self) -> Array:
        """The diagonal of the inverse of A: the marginal variances, where A is a precision matrix."""
        return self._native.inverse_diagonal()

    def inverse_entries(self, rows: ArrayLike, columns: ArrayLike) -> Array:
        """`inv(A)[rows, columns]` for arrays that broadcast together, anywhere. Each distinct column costs a solve."""
        rows, columns = places(rows, columns, self.shape[0])
        return self._native.inverse_entries(rows.ravel(), columns.ravel()).reshape(rows.shape)


def cholesky(A: Matrix, analysis: Analysis | None = None, **options: Unpack[Options]) -> Cholesky:
    """Factors a Hermitian (or real symmetric) positive definite matrix.

    Parameters
    ----------
    A
        Any SciPy sparse array or matrix, or a dense array, with its lower triangle, its upper triangle or both. CSC and
        CSR of float32, float64, complex64 or complex128 are read in place. Other types become float64 or complex128.
    analysis
        That of a pattern which holds A's. By default one is made.
    **options
        Those of the new analysis, such as `threads`, `ordering`, `reuse` and `device`; see `Options`.

    Raises
    ------
    NotPositiveDefiniteError
        Its `row` is that of the first pivot that failed.
    ValueError
        If A is not square, not symmetric or not finite.
    MemoryError
        If the factor would not fit.

    Warns
    -----
    WeakPivotWarning
        If a pivot is positive only by rounding.
    """
    return Cholesky(A, analysis, **options)


def solve(A: Matrix, b: ArrayLike | Matrix, **options: Unpack[Options]) -> Array:
    """Solves `A @ x = b` once, as `scipy.sparse.linalg.spsolve` does, for a positive definite A.

    It computes in double precision unless both are single, and x has the shape of b.
    See `cholesky` and `Cholesky.solve`.
    """
    matrix, b = pattern(A), dense(b, "the right-hand side")
    dtype = scalar_type(matrix.values.dtype, np.finfo(scalar_type(b.dtype)).dtype)
    return Cholesky(matrix.astype(dtype), **options).solve(b)


def backward_error(A: Matrix, x: ArrayLike, b: ArrayLike) -> float:
    """`‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖)` in the infinity norm, the worst over the columns, for a Hermitian A."""
    matrix, x, b = pattern(A), dense(x, "the solution"), dense(b, "the right-hand side")
    dtype = scalar_type(matrix.values.dtype, x.dtype, b.dtype)
    return _native.backward_error(matrix.astype(dtype), plain(x, dtype), plain(b, dtype))

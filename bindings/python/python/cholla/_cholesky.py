"""The Cholesky factor."""

from collections.abc import Iterable
from typing import Any, Literal, Unpack, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import (
    Array,
    Matrix,
    Sparse,
    as_array,
    dense,
    indices,
    is_named_symmetric,
    narrows,
    pattern,
    plain,
    scalar_type,
    sparse,
    vector,
)
from ._columns import mapped, solve_with
from ._constrained import Constraining
from ._dlpack import is_on_gpu, solve_on_gpu, to_host
from ._errors import warn_of_weak_row
from ._machine import OnDevices
from ._pickling import Saved
from ._storage import Source, placed


class Cholesky(Saved, OnDevices, Constraining):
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
    # The matrix that was last given, if it is known and is not the analysed one.
    _sources: tuple[Source, ...] = ()

    def __init__(self, A: Matrix, analysis: Analysis | None = None, **options: Unpack[Options]) -> None:
        matrix = sparse(A)
        source = Source(A, is_analysed=analysis is None)
        analysis = chosen_analysis(matrix, analysis, options)
        self._keep([source], analysis)
        self._adopt(_native.Cholesky(analysis._native, matrix), analysis)
        warn_of_weak_row(self._native.weak_row())

    def _keep(self, sources: Iterable[Source], analysis: Analysis) -> None:
        for source in sources:
            (analysis if source.is_analysed else self)._sources = (source,)

    def __getstate__(self) -> tuple[Any, ...]:
        sources = *self.analysis._sources, *self._sources
        for source in sources:
            source.settle(self.analysis._storage, self.dtype.kind != "c")
        return *Saved.__getstate__(self), *sources

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Saved.__setstate__(self, state)
        self._keep((item for item in state if isinstance(item, Source)), self.analysis)

    def solve(self, b: ArrayLike | Matrix, *, out: Array | None = None) -> Array:
        """Solves `A @ x = b`.

        Parameters
        ----------
        b
            A vector, or a matrix with a right-hand side in each column, in any strides. It may be complex even if the
            factor is real, and it may be sparse. It may also be an array of PyTorch, CuPy or JAX on a CUDA GPU. The
            solve then follows the work of the caller's stream, and the result is such an array on that GPU.
        out
            An array for the result, with its shape and dtype. It may be `b` itself.

        Returns
        -------
        A dense array with the shape of `b`, in the factor's precision, or in that of `b` if only that can hold it.
        """
        if is_on_gpu(b):
            return cast(Array, solve_on_gpu(b, out, self.solve, (self.dtype, self._native.solve_on_device)))
        return solve_with(self._native.solve, b, self.dtype, out)

    def refactor(self, A: Matrix, *, changed: ArrayLike | None = None) -> None:
        """Factors another matrix, whose pattern lies within the analysed one.

        That is fastest for a matrix stored just as the analysed one was. A matrix that is refused for its shape,
        pattern or symmetry leaves the factor as it was. After any other failure, or an interruption, the factor refuses
        to solve until a refactorization succeeds.

        Parameters
        ----------
        changed
            If given, A differs from the factor's matrix only in these columns and their rows, and only what depends
            on them is computed. A change that is not listed is found too.
        """
        matrix, self._sources = sparse(A, self.dtype), (Source(A, is_analysed=False),)
        if changed is None:
            self._native.refactor(matrix)
        else:
            self._native.refactor_columns(matrix, indices(changed, "changed", self.shape[0]))
        warn_of_weak_row(self._native.weak_row())

    def refactor_values(self, values: ArrayLike) -> None:
        """Like `refactor`, from numbers in the order of the analysed CSC or CSR matrix's `data`.

        It saves the comparison of the patterns. The `data` array itself of the matrix that was analysed or last
        factored is always read in its present order, and so are triplets with duplicates. Where the order is in doubt,
        as after SciPy has sorted that matrix in place, it raises `ValueError`.

        The numbers may lie on a CUDA GPU. They are then copied to the host, whose threads factor the leaf subtrees.
        """
        values = to_host(values) if is_on_gpu(values) else values
        values, sources = as_array(values, "values"), (*self.analysis._sources, *self._sources)
        matrix = placed(values, self.analysis._storage, sources, self.dtype.kind != "c") if values.ndim == 1 else None
        if matrix is None:
            self._native.refactor_values(vector(values, self.dtype, "values"))
        else:
            self._native.refactor(sparse(matrix, self.dtype))
        warn_of_weak_row(self._native.weak_row())

    def log_det(self) -> float:
        """The natural logarithm of the determinant of A."""
        return self._native.log_det()

    @property
    def L(self) -> Matrix:
        """A new `csc_array` of L, in elimination order and without the entries that are zero."""
        return self._native.lower()

    def l_diagonal(self) -> Array:
        """The diagonal of L as a real vector, without a copy of L. Its squares are the pivots."""
        return self._native.l_diagonal()

    @property
    def permutation(self) -> Array:
        """The rows p in elimination order. L is the factor of `A[p][:, p]`."""
        return self.analysis.permutation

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
            matrix = pattern(b)
            if not narrows(matrix.values.dtype, self.dtype):
                return self._native.solve_rows(matrix.astype(self.dtype), rows)
            if _is_of_one_size(matrix.values):
                # As one column, the numbers are all scaled alike.
                def step(values: Array) -> Array:
                    return self._native.solve_rows(matrix._replace(values=values[:, 0]), rows)

                return mapped(step, matrix.values[:, np.newaxis], self.dtype)
        return mapped(lambda columns: self._native.solve_rows(columns, rows), b, self.dtype)

    def solve_refined(self, A: Matrix, b: ArrayLike) -> Array:
        """Solves `A @ x = b`, and refines x until each equation holds to the rounding of its own terms.

        A may differ a little from the matrix that was factored. It is taken in the factor's precision; `MixedCholesky`
        refines from single to double. If refinement stalls, `NotConvergedError` holds the best x.
        """
        matrix = sparse(A, self.dtype)
        return mapped(lambda columns: self._native.solve_refined(matrix, columns), b, self.dtype)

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
        matrix = pattern(dense(W, "W")[:, np.newaxis] if np.ndim(W) == 1 else W)
        # An entry that underflows is far below the rounding of L, whose diagonal has the square root of A's range.
        return matrix._replace(values=plain(matrix.values, self.dtype, "W", lambda _: np.inf))


def _is_of_one_size(values: Array) -> bool:
    sizes = abs(values[values != 0])
    return bool(sizes.max(initial=0) / 2.0**32 <= sizes.min(initial=np.inf))


def cholesky(A: Matrix, analysis: Analysis | None = None, **options: Unpack[Options]) -> Cholesky:
    """Factors a Hermitian (or real symmetric) positive definite matrix.

    Parameters
    ----------
    A
        Any SciPy sparse array or matrix, or a dense array, with its lower triangle, its upper triangle or both. CSC and
        CSR of float32, float64, complex64 or complex128 are read in place. float16 becomes float32, and other types
        become float64 or complex128.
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
        If the factor would not fit. With the option `scratch` it may keep the rest on a disk.
    OSError
        If the scratch folder cannot be used, or has failed.

    Warns
    -----
    WeakPivotWarning
        With `allow_singular`, if a pivot is positive only by rounding.
    """
    return Cholesky(A, analysis, **options)


def backward_error(
    A: Matrix, x: ArrayLike, b: ArrayLike, *, symmetry: Literal["hermitian", "symmetric"] = "hermitian"
) -> float:
    """`‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖)` in the infinity norm, the worst over the columns.

    A is Hermitian or complex symmetric, and `symmetry` says which of them a single triangle stands for.
    """
    matrix = pattern(A)._replace(is_symmetric=is_named_symmetric(symmetry))
    x, b = dense(x, "the solution"), dense(b, "the right-hand side")
    dtype = scalar_type(matrix.values.dtype, x.dtype, b.dtype)
    return _native.backward_error(matrix.astype(dtype), plain(x, dtype), plain(b, dtype))

"""One factorization across the ranks of an mpi4py communicator, with the bits of one process.

Each rank passes its own consecutive rows of A, with all the columns, and the same rows of b. It gets those rows of x.
The ranges of the ranks follow each other, and may be empty. Together the ranks hold the lower triangle of A, its upper
triangle or both.

All ranks must make each *collective* call, in the same order. If it fails on one rank, all raise that exception.
"""

from collections.abc import Callable
from typing import Any, NoReturn, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._analysis import Options, native_options
from ._arguments import Array, DType, Matrix, Sparse, count, dense, narrows, pattern, plain, real, scalar_type, vector
from ._columns import Columns, mapped
from ._errors import NotConvergedError, warn_of_weak_row
from ._indefinite import Inertia, checked_signs
from ._ranks import Comm, Ranks, collective

__all__ = ["Analysis", "Cholesky", "Ldlt", "backward_error", "cholesky", "even_rows"]

_OPTIONS = "threads", "ordering", "reuse", "keep_last", "allow_singular", "memory_limit"


@collective
def even_rows(order: int, comm: Comm | None = None) -> slice:
    """This rank's rows, if so many are divided evenly. Collective. `comm` is by default `MPI.COMM_WORLD`."""
    ranks = Ranks(comm)
    return slice(*ranks.each(lambda: ranks.native.even_rows(count(order, "order"))))


class _Distributed:
    def __getstate__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} across ranks cannot be pickled or copied")


class Analysis(_Distributed):
    """The ordering and the plan for one pattern. It serves any number of factors, of any kind and dtype. Collective.

    Parameters
    ----------
    A
        This rank's rows. Only the positions of the stored entries are read.
    comm
        An intracommunicator, by default `MPI.COMM_WORLD`. It must not be freed while this or a factor is in use.
    **options
        Of `cholla.Options`, `threads` and `memory_limit` are each rank's own, and by default its share of its machine.
        `ordering`, `reuse`, `keep_last` and `allow_singular` are those of rank 0, with the rows of the whole matrix.

    Attributes
    ----------
    rows
        The slice of this rank's rows.
    shape, nnz_a, nnz_l, flops, ordering
        Those of the whole matrix, as in `cholla.Analysis`.
    """

    @collective
    def __init__(self, A: Matrix, comm: Comm | None = None, **options: Unpack[Options]) -> None:
        self._ranks = ranks = Ranks(comm)
        if options.get("threads") is None:
            options["threads"] = ranks.native.threads()
        arguments = ranks.each(lambda: (pattern(A), native_options(options, _OPTIONS)))
        self._native = ranks.each(lambda: _native.MpiAnalysis(ranks.native, *arguments))
        self._serial = next(ranks.serials)
        order, self.nnz_a, self.nnz_l, self.flops, self.ordering = self._native.figures()
        self.shape, self.rows = (order, order), slice(*self._native.rows())

    @property
    def comm(self) -> Comm:
        """Its communicator."""
        return self._ranks.comm

    @property
    def permutation(self) -> Array:
        """All rows in elimination order."""
        return self._native.permutation()

    def factor_bytes(self, dtype: DTypeLike = np.float64) -> int:
        """The bytes that L will take on all ranks together."""
        return self._native.bytes(np.empty(0, scalar_type(dtype)))[0]

    def rank_factor_bytes(self, dtype: DTypeLike = np.float64) -> int:
        """The most of those bytes on any rank."""
        return self._native.bytes(np.empty(0, scalar_type(dtype)))[1]

    def own_bytes(self, dtype: DTypeLike = np.float64) -> int:
        """The bytes that count against this rank's `memory_limit`: its rows of L, and a buffer for those of others."""
        return self._native.bytes(np.empty(0, scalar_type(dtype)))[2]

    def __repr__(self) -> str:
        order, rows = self.shape[0], f"{self.rows.start}:{self.rows.stop}"
        return f"<rows {rows} of a {order}x{order} mpi.Analysis with ordering={self.ordering}, nnz_l={self.nnz_l}>"


class _Factor(_Distributed):
    _native: _native.MpiFactor

    def _begin(self, A: Matrix, analysis: Analysis | None, comm: Comm | None, options: Options) -> Sparse:
        """Finds the ranks, the dtype and the analysis, and returns this rank's rows in that dtype."""
        if isinstance(comm, Analysis) or not isinstance(analysis, Analysis | None):
            raise TypeError("analysis must be a cholla.mpi.Analysis, and comm a communicator of mpi4py")
        self._ranks = Ranks(comm) if analysis is None else analysis._ranks

        def given() -> Sparse:
            if analysis is not None and (options or comm not in (None, analysis.comm)):
                raise TypeError(f"{', '.join(options) or 'comm'} must be given to the analysis, which is made already")
            return pattern(A)

        matrix, self.dtype = self._ranks.typed(given, lambda matrix: matrix.values)
        self.analysis = analysis or Analysis(matrix, comm, **options)
        self.shape, self.rows, self._serial = self.analysis.shape, self.analysis.rows, next(self._ranks.serials)
        return self._matrix(matrix)

    def _matrix(self, A: Matrix) -> Sparse:
        def converted() -> Sparse:
            matrix = pattern(A)
            return matrix.astype(self.dtype) if matrix.values.size else matrix._replace(values=np.empty(0, self.dtype))

        return self._ranks.each(converted)

    def _plain(self, b: Array) -> Array:
        x = np.empty_like(b)
        self._native.solve(b, x)
        return x

    def _solve(self, step: Callable[[Array], Array], b: ArrayLike | Matrix) -> Array:
        """Applies a collective linear map to a right-hand side of any form, as one process does."""
        ranks = self._ranks
        given, dtype = ranks.typed(lambda: self._own_rows(b), lambda array: array)
        if not narrows(dtype, self.dtype):
            columns = ranks.each(lambda: Columns(_as_type(given, dtype), self.dtype))
            with columns:
                return columns.result(ranks.each(lambda: step(columns.array)))

        # Whether it fits a lower precision, and how it is scaled, depends on all its rows.
        def on_whole(columns: Array) -> Array:
            own = ranks.each(lambda: np.ascontiguousarray(columns[self.rows]))
            try:
                return ranks.whole(ranks.each(lambda: step(own)))
            except NotConvergedError as error:
                error.best = None
                raise

        return mapped(on_whole, ranks.whole(ranks.each(lambda: _as_type(given, dtype))), self.dtype)[self.rows].copy()

    def _own_rows(self, b: ArrayLike | Matrix) -> Array:
        array, rows = dense(b, "the right-hand side"), self.rows.stop - self.rows.start
        if len(array) != rows:
            raise ValueError(f"the right-hand side has {len(array)} rows on this rank, where the matrix has {rows}")
        return array

    def log_det(self) -> float:
        """The natural logarithm of the determinant's magnitude, with any shifts and replaced pivots."""
        return self._native.log_det()

    def __repr__(self) -> str:
        order, rows = self.shape[0], f"{self.rows.start}:{self.rows.stop}"
        return f"<rows {rows} of a {order}x{order} mpi.{type(self).__name__} with dtype={self.dtype}>"


def _as_type(array: Array, dtype: DType) -> Array:
    """In the type that the ranks have agreed on, in which an empty array has had no say."""
    return plain(array, dtype) if array.size else np.empty(array.shape, dtype)


class Cholesky(_Factor):
    """The factor of a Hermitian positive definite matrix across ranks; see `cholesky`.

    Attributes
    ----------
    analysis
        The `Analysis` that it follows.
    dtype
        The type that it computes in, which holds the numbers of all ranks.
    shape, rows
        The shape of the whole matrix, and the slice of this rank's rows.
    """

    @collective
    def __init__(
        self, A: Matrix, analysis: Analysis | None = None, *, comm: Comm | None = None, **options: Unpack[Options]
    ) -> None:
        matrix = self._begin(A, analysis, comm, options)
        self._native = self._ranks.each(lambda: _native.MpiFactor(self.analysis._native, matrix, None, None))
        warn_of_weak_row(self._native.weak_row())

    @collective
    def refactor(self, A: Matrix) -> None:
        """Factors another matrix within the analysed pattern, by the rules of `cholla.Cholesky`. Collective."""
        matrix = self._matrix(A)
        self._ranks.each(lambda: self._native.refactor(matrix, None))
        warn_of_weak_row(self._native.weak_row())

    @collective
    def solve(self, b: ArrayLike | Matrix) -> Array:
        """This rank's rows of x in `A @ x = b`, from its rows of a vector or of a matrix of columns. Collective."""
        return self._solve(self._plain, b)

    @collective
    def solve_refined(self, A: Matrix, b: ArrayLike | Matrix) -> Array:
        """Like `solve`, and refines x until each equation holds to the rounding of its own terms. Collective."""
        matrix = self._matrix(A)
        return self._solve(lambda columns: self._native.solve_refined(matrix, columns), b)

    @collective
    def condition(self, A: Matrix) -> float:
        """An estimate of the 1-norm condition number of A, the matrix that was factored. Collective."""
        matrix = self._matrix(A)
        return self._ranks.each(lambda: self._native.condition(matrix))


def cholesky(
    A: Matrix, analysis: Analysis | None = None, *, comm: Comm | None = None, **options: Unpack[Options]
) -> Cholesky:
    """Factors a Hermitian (or real symmetric) positive definite matrix. Collective.

    Parameters
    ----------
    A
        This rank's rows, as any SciPy sparse array or matrix, or a dense array.
    analysis
        That of a pattern which holds A's. By default one is made.
    comm, **options
        Those of the new `Analysis`.

    Raises
    ------
    NotPositiveDefiniteError, ValueError, MemoryError
        As `cholla.cholesky` does, on all ranks, and with the rows of the whole matrix.
    """
    return Cholesky(A, analysis, comm=comm, **options)


class Ldlt(_Factor):
    """The factor of a quasi-definite Hermitian matrix across ranks, by static pivoting. Collective.

    Threshold pivoting is not available across ranks, so it needs `signs`, `pivot_threshold` or `pivot_replacement`.

    Parameters
    ----------
    A, analysis, comm, **options
        As for `cholesky`. Diagonal entries may be absent.
    signs, shifts
        As for `cholla.Ldlt`, for this rank's rows.
    pivot_threshold, pivot_replacement
        As for `cholla.Ldlt`, and the same on all ranks.
    """

    @collective
    def __init__(
        self,
        A: Matrix,
        analysis: Analysis | None = None,
        *,
        comm: Comm | None = None,
        signs: ArrayLike | None = None,
        shifts: ArrayLike | None = None,
        pivot_threshold: float | None = None,
        pivot_replacement: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        matrix = self._begin(A, analysis, comm, options)

        def pivoting() -> dict[str, Any]:
            bounds = {"pivot_threshold": pivot_threshold, "pivot_replacement": pivot_replacement}
            return {name: None if bound is None else real(bound, name) for name, bound in bounds.items()} | {
                "signs": checked_signs(signs, matrix.rows),
                "stability_threshold": None,
                "null_threshold": None,
            }

        arguments = self._ranks.each(lambda: (matrix.copy(), self._shifts(shifts), pivoting()))
        self._native = self._ranks.each(lambda: _native.MpiFactor(self.analysis._native, *arguments))
        self._kept = arguments[0]

    def _shifts(self, shifts: ArrayLike | None) -> Array | None:
        rows = self.rows.stop - self.rows.start
        return None if shifts is None else vector(shifts, np.finfo(self.dtype).dtype, "shifts", rows)

    @collective
    def refactor(self, A: Matrix, *, shifts: ArrayLike | None = None) -> None:
        """Factors another matrix within the analysed pattern, with the same options and these shifts. Collective."""
        matrix = self._matrix(A)
        arguments = self._ranks.each(lambda: (matrix.copy(), self._shifts(shifts)))

        def compute() -> None:
            self._native.refactor(*arguments)
            self._kept = arguments[0]

        self._ranks.each(compute)

    @collective
    def solve(self, b: ArrayLike | Matrix, *, refine: bool = True) -> Array:
        """This rank's rows of x in `A @ x = b`, from its rows of a vector or of a matrix of columns. Collective.

        By default x is refined against A itself, and `NotConvergedError` says if that fails. Without `refine` the
        factor is used as it is, with any shifted or replaced pivots.
        """
        return self._solve((lambda b: self._native.solve_refined(self._kept, b)) if refine else self._plain, b)

    @collective
    def condition(self) -> float:
        """An estimate of the 1-norm condition number of A. Collective."""
        return self._ranks.each(lambda: self._native.condition(self._kept))

    def inertia(self) -> Inertia:
        """The inertia of A, with any shifts and replaced pivots."""
        return Inertia(*self._native.inertia())

    @property
    def perturbed_pivots(self) -> int:
        """How many pivots were replaced in the last factorization, on all ranks."""
        return self._native.perturbed_pivots()


@collective
def backward_error(A: Matrix, x: ArrayLike, b: ArrayLike, comm: Comm | None = None) -> float:
    """`cholla.backward_error` of a Hermitian system, from this rank's rows of A, x and b. Collective."""
    ranks = Ranks(comm)
    (matrix, solution, side), dtype = ranks.typed(
        lambda: (pattern(A), dense(x, "the solution"), dense(b, "the right-hand side")),
        lambda given: given[0].values,
        lambda given: given[1],
        lambda given: given[2],
    )
    values, *sides = ranks.each(lambda: [_as_type(array, dtype) for array in (matrix.values, solution, side)])
    return ranks.each(lambda: ranks.native.backward_error(matrix._replace(values=values), *sides))

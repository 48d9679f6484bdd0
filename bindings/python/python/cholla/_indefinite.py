"""Factors of indefinite and of singular matrices."""

from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import Array, Matrix, count, real, sparse, vector
from ._columns import Columns, mapped, solve_with
from ._operator import Inverse
from ._pickling import Saved


class Inertia(NamedTuple):
    """How many eigenvalues have each sign."""

    positive: int
    negative: int
    zero: int


@dataclass(frozen=True, eq=False)
class Refined:
    """The best iterate of a refinement, and for its worst column the solves after the first and the backward errors.

    `backward_error` is normwise. The componentwise one is the greatest `abs(b - A @ x) / (abs(A) @ abs(x) + abs(b))`,
    with a floor under the rows whose terms vanish.
    """

    x: Array
    steps: int
    backward_error: float
    componentwise_backward_error: float


class _Refining(Saved, Inverse):
    """A factor that may be that of a nearby matrix, and so keeps a copy of its own to refine against."""

    _native: _native.Ldlt | _native.Semidefinite

    def solve(self, b: ArrayLike | Matrix, *, refine: bool = True) -> Array:
        """Solves `A @ x = b` for a vector, or for each column of a matrix.

        Parameters
        ----------
        refine
            By default x is refined against A itself, and `NotConvergedError` says if that fails. Without it the factor
            is used as it is, with any shifted, replaced or null pivots, and nothing is checked.
        """
        if not refine:
            return solve_with(self._native.solve, b, self.dtype, None)
        # A part of a consistent right-hand side need not be consistent.
        return mapped(self._native.solve_refined, b, self.dtype, may_split=isinstance(self._native, _native.Ldlt))

    def condition(self) -> float:
        """An estimate of the 1-norm condition number of A, without any fixed unknowns, from about five solves."""
        return self._native.condition()

    @property
    def permutation(self) -> Array:
        """The rows in elimination order."""
        return self.analysis.permutation


class Ldlt(_Refining):
    """The factor `A[p][:, p] = L @ diag(D) @ L.conj().T` of a Hermitian matrix that may be indefinite.

    There is no numerical pivoting, which suits the quasi-definite systems of interior point methods. A pivot that is
    too small or has the wrong sign is replaced, and `solve` refines. As a `LinearOperator` it is the inverse of A.

    Parameters
    ----------
    A, analysis, **options
        As for `cholesky`. Diagonal entries may be absent.
    signs
        For each row 1 or -1, the sign that its pivot should have, or 0 for either.
    shifts
        A number, or one for each row, to add to the diagonal. Refinement takes them out again.
    pivot_threshold
        A pivot is too small if it is at most this fraction of its diagonal entry; by default 4ε.
    pivot_replacement
        The least magnitude of a replaced pivot, as a fraction of its row's scale; by default √ε.
    """

    _native: _native.Ldlt

    def __init__(
        self,
        A: Matrix,
        analysis: Analysis | None = None,
        *,
        signs: ArrayLike | None = None,
        shifts: ArrayLike | None = None,
        pivot_threshold: float | None = None,
        pivot_replacement: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        matrix = sparse(A).copy()
        Inverse.__init__(self, matrix.values.dtype, matrix.rows)
        if signs is not None:
            if np.asarray(signs).dtype.kind == "b" or not np.isin(signs, (-1, 0, 1)).all():
                raise ValueError("each of the signs must be 1, -1 or 0")
            signs = vector(signs, np.float64, "signs", matrix.rows)
        self.analysis, shifts = chosen_analysis(matrix, analysis, options), self._shifts(shifts)
        self._native = _native.Ldlt(self.analysis._native, matrix, shifts, signs, pivot_threshold, pivot_replacement)

    def _shifts(self, shifts: ArrayLike | None) -> Array | None:
        return None if shifts is None else vector(shifts, np.finfo(self.dtype).dtype, "shifts", self.shape[0])

    def refactor(self, A: Matrix, *, shifts: ArrayLike | None = None) -> None:
        """Factors another matrix within the analysed pattern, with the same signs and with these shifts, if any."""
        self._native.refactor(sparse(A, self.dtype).copy(), self._shifts(shifts))

    def solve_within(self, b: ArrayLike | Matrix, tolerance: float = 1e-10, max_steps: int = 10) -> Refined:
        """Solves `A @ x = b`, and refines only as far as an interior point method needs for its step.

        Each column is refined until its componentwise backward error is at most `tolerance`, or it stops improving, or
        it has taken `max_steps` solves after the first. The result is the best iterate, whether or not that meets the
        tolerance, and also if A is singular. It is `solve` that vouches for its result.
        """
        columns = Columns(b, self.dtype)
        limits = real(tolerance, "tolerance"), count(max_steps, "max_steps")
        x, steps, normwise, componentwise = self._native.solve_within(columns.array, *limits)
        return Refined(columns.result(x), steps, normwise, componentwise)

    def inertia(self, *, verify: bool = False) -> Inertia:
        """The inertia as factored, with the shifts and the replaced pivots.

        With `verify` it is that of A itself, for a few solves, or a `LinAlgError` if it is in doubt.
        """
        return Inertia(*self._native.inertia(bool(verify)))

    def check_inertia(self) -> float:
        """Raises `LinAlgError` if the inertia is in doubt, by the rule of the command line.

        Unlike `inertia(verify=True)`, it accepts a quasi-definite matrix that is too ill-conditioned to verify, if no
        pivot was replaced. It returns the fraction of an error that a step of refinement leaves, which is then 1.
        """
        return self._native.check_inertia()

    @property
    def perturbed_pivots(self) -> int:
        """How many pivots of the last factorization were replaced."""
        return self._native.perturbed_pivots()

    def growth(self) -> float:
        """The greatest entry of `|L| @ |D| @ |L|.T` over the greatest of A. Rounding errors grow by this much."""
        return self._native.growth()

    def log_det(self) -> float:
        """The logarithm of the determinant's magnitude, as factored. Its sign is `(-1) ** inertia().negative`."""
        return self._native.log_det()

    @property
    def L(self) -> Matrix:
        """A new `csc_array` of L with its unit diagonal, in elimination order."""
        return self._native.lower()

    @property
    def D(self) -> Array:
        """The diagonal of D, in elimination order."""
        return self._native.diagonal()


class SemidefiniteCholesky(_Refining):
    """The factor of a positive semidefinite matrix, such as a floating structure's stiffness or a graph Laplacian.

    The unknown of each null pivot is fixed at zero. That solves a consistent system, and `solve` raises `LinAlgError`
    for any other.

    Parameters
    ----------
    A, analysis, **options
        As for `cholesky`. Diagonal entries may be absent.
    pivot_threshold
        A pivot is null if it is at most this fraction of its diagonal entry. By default it is null if rounding could
        have made it, which does not suit a matrix whose entries have larger errors.
    """

    _native: _native.Semidefinite

    def __init__(
        self,
        A: Matrix,
        analysis: Analysis | None = None,
        *,
        pivot_threshold: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        matrix = sparse(A).copy()
        analysis = chosen_analysis(matrix, analysis, options)
        self._adopt(_native.Semidefinite(analysis._native, matrix, pivot_threshold), analysis)

    def refactor(self, A: Matrix) -> None:
        """Factors another matrix within the analysed pattern."""
        self._native.refactor(sparse(A, self.dtype).copy())

    @property
    def pinned_rows(self) -> Array:
        """The fixed unknowns, one for each null pivot, ascending. Which they are depends on the ordering."""
        return self._native.pinned_rows()

    @property
    def rank(self) -> int:
        """The order minus the number of fixed unknowns."""
        return self.shape[0] - len(self.pinned_rows)

    def null_space(self) -> Array:
        """A basis of the null space, as columns. Column k is 1 in fixed unknown k, and 0 in the other fixed ones."""
        return self._native.null_space()

    def log_det(self) -> float:
        """The natural logarithm of the determinant without the rows and columns of the fixed unknowns."""
        return self._native.log_det()

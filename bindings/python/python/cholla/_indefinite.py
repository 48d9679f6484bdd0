"""Factors of indefinite and of singular matrices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import Array, Matrix, count, is_named_symmetric, of_either_symmetry, real, sparse, vector
from ._columns import Columns, mapped, solve_with
from ._constrained import Constraining
from ._inverse import Selecting
from ._operator import Adjoint, Hermitian, Inverse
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


def checked_signs(signs: ArrayLike | None, rows: int) -> Array | None:
    if signs is None:
        return None
    if np.asarray(signs).dtype.kind == "b" or not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError("each of the signs must be 1, -1 or 0")
    return vector(signs, np.float64, "signs", rows)


class _Refining(Saved, Inverse):
    """A factor that may be that of a nearby matrix, and so keeps a copy of its own to refine against."""

    _native: _native.Ldlt | _native.Semidefinite

    def solve(self, b: ArrayLike | Matrix, *, refine: bool = True) -> Array:
        """Solves `A @ x = b` for a vector, or for each column of a matrix.

        Parameters
        ----------
        refine
            By default x is refined against A itself, and `NotConvergedError` says if that fails. Without it the factor
            is used as it is, with any shifted or replaced pivots. An `Ldlt` then still refuses a singular system that
            has no solution, and a `SemidefiniteCholesky` checks nothing.
        """
        # A part of a consistent right-hand side need not be consistent.
        may_split = self._native.rank() == self.shape[0] if isinstance(self._native, _native.Ldlt) else not refine
        if not refine:
            return solve_with(self._native.solve, b, self.dtype, None, may_split)
        return mapped(self._native.solve_refined, b, self.dtype, may_split)

    def condition(self) -> float:
        """An estimate of the 1-norm condition number of A, without any fixed unknowns, from about five solves."""
        return self._native.condition()


class Ldlt(_Refining, Selecting):
    """The factor `A[p][:, p] = L @ D @ L.conj().T` of a Hermitian matrix, or `L @ D @ L.T` of a complex symmetric one.

    By default it uses threshold pivoting, so D has 1 × 1 and 2 × 2 blocks and p depends on the numbers. The solves are
    then backward stable, and the inertia and the determinant are those of A. A singular matrix gets its `rank`: the
    unknown of each null pivot is fixed at zero, and `solve` raises `LinAlgError` if the system has no solution.

    `signs`, `pivot_threshold` or `pivot_replacement` ask for static pivoting of a Hermitian matrix, as regularised
    interior point methods use. The order is the analysed one, D is diagonal, and a pivot that is too small or has the
    wrong sign is replaced.

    As a `LinearOperator` it is the inverse of A.

    Parameters
    ----------
    A, analysis, **options
        As for `cholesky`. Diagonal entries may be absent.
    symmetry
        What a single triangle of complex numbers stands for, here and in `refactor`. If both triangles are stored, the
        numbers decide.
    shifts
        A real number, or one for each row, to add to the diagonal. Refinement takes them out again.
    stability_threshold
        The threshold u, above 0 and at most 0.5: no entry of L exceeds 1/u in the scaled matrix. By default 0.01, or
        0.1 in single precision. A greater one gives smaller errors and more delays.
    null_threshold
        A pivot is null if no entry of its column exceeds this, in the matrix scaled to entries of about one. By default
        it is null if rounding could have made it.
    signs
        Static pivoting, with 1 or -1 for the sign that each row's pivot should have, or 0 for either.
    pivot_threshold
        Static pivoting, in which a pivot is too small if it is at most this fraction of its diagonal entry; else 4ε.
    pivot_replacement
        Static pivoting, with this least magnitude of a replaced pivot, as a fraction of its row's scale; else √ε.
    """

    _native: _native.Ldlt

    def __init__(
        self,
        A: Matrix,
        analysis: Analysis | None = None,
        *,
        symmetry: Literal["hermitian", "symmetric"] = "hermitian",
        shifts: ArrayLike | None = None,
        stability_threshold: float | None = None,
        null_threshold: float | None = None,
        signs: ArrayLike | None = None,
        pivot_threshold: float | None = None,
        pivot_replacement: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        matrix = of_either_symmetry(A, is_named_symmetric(symmetry)).copy()
        Inverse.__init__(self, matrix.values.dtype, matrix.rows)
        pivoting = {
            "stability_threshold": stability_threshold,
            "null_threshold": null_threshold,
            "signs": checked_signs(signs, matrix.rows),
            "pivot_threshold": pivot_threshold,
            "pivot_replacement": pivot_replacement,
        }
        self.analysis, shifts = chosen_analysis(matrix, analysis, options), self._shifts(shifts)
        self._native = _native.Ldlt(self.analysis._native, matrix, shifts, pivoting)

    def _shifts(self, shifts: ArrayLike | None) -> Array | None:
        return None if shifts is None else vector(shifts, np.finfo(self.dtype).dtype, "shifts", self.shape[0])

    def refactor(self, A: Matrix, *, shifts: ArrayLike | None = None) -> None:
        """Factors another matrix within the analysed pattern, with the same options and with these shifts, if any.

        If delays add much work, the factor orders the matrix again for itself and keeps that order. The last bits of a
        result may therefore depend on the matrices that came before.
        """
        matrix = of_either_symmetry(A, self._native.is_marked_symmetric(), self.dtype)
        self._native.refactor(matrix.copy(), self._shifts(shifts))

    def set_stability_threshold(self, threshold: float) -> None:
        """Changes the option `stability_threshold` for later factorizations."""
        self._native.set_stability_threshold(real(threshold, "threshold"))

    @property
    def symmetry(self) -> Literal["hermitian", "symmetric"]:
        """Whether the last matrix was taken as Hermitian, which every real one is, or as complex symmetric."""
        return "symmetric" if self._native.is_symmetric() else "hermitian"

    def _adjoint(self) -> Hermitian:
        # A later matrix may have the other symmetry.
        return Adjoint(self, self._solve_adjoint) if self.dtype.kind == "c" else self

    def _solve_adjoint(self, b: Array) -> Array:
        return self.solve(b.conj()).conj() if self._native.is_symmetric() else self.solve(b)

    def generalized_inverse(self, b: ArrayLike | Matrix) -> Array:
        """Multiplies b by the generalized inverse that is zero in the rows and columns of the null pivots.

        That is the unrefined solution where there is one, but any b is taken.
        """
        return solve_with(self._native.generalized_inverse, b, self.dtype, None)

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
        """The inertia of A, with any shifts and replaced pivots. A complex symmetric matrix raises `ValueError`.

        With `verify` it is that of A itself, for a few solves, or a `LinAlgError` if it is in doubt. The rows of null
        pivots are left out of that test.
        """
        return Inertia(*self._native.inertia(bool(verify)))

    def check_inertia(self) -> float:
        """Raises `LinAlgError` if the inertia is in doubt, by the rule of the command line.

        Unlike `inertia(verify=True)`, it accepts a matrix that is too ill-conditioned to verify if the factor is
        stable: under threshold pivoting without shifts, or for a quasi-definite matrix with no replaced pivot. It
        returns the fraction of an error that a step of refinement leaves, which is then 1.
        """
        return self._native.check_inertia()

    @property
    def rank(self) -> int:
        """The order minus the number of null pivots. Static pivoting finds none, since it replaces them."""
        return self._native.rank()

    def null_space(self) -> Array:
        """A basis of the null space, as columns. Each is 1 in the row of one null pivot, and 0 in other such rows."""
        return self._native.null_space()

    @property
    def perturbed_pivots(self) -> int:
        """How many pivots static pivoting replaced in the last factorization."""
        return self._native.perturbed_pivots()

    @property
    def perturbed_rows(self) -> Array:
        """The rows of A that those pivots belong to, ascending."""
        return self._native.perturbed_rows()

    @property
    def delayed_pivots(self) -> int:
        """How often the last factorization delayed a column to a later panel. A column may count several times."""
        return self._native.delayed_pivots()

    @property
    def two_by_two_pivots(self) -> int:
        """How many 2 × 2 blocks D has."""
        return self._native.two_by_two_pivots()

    @property
    def stored_entries(self) -> int:
        """The entries of L that are stored, with those that delays have added."""
        return self._native.stored_entries()

    def factor_bytes(self) -> int:
        """The bytes that L and D take now, with any part that is in the scratch folder."""
        return self._native.factor_bytes()

    def _whole_bytes(self) -> int:
        return self.factor_bytes()

    def growth(self) -> float:
        """The greatest entry of `|L| @ |D| @ |L|.T` over the greatest of A, which threshold pivoting scales first.

        Rounding errors grow by this much.
        """
        return self._native.growth()

    def log_det(self) -> float:
        """The logarithm of the determinant's magnitude, with any shifts and replaced pivots; `-inf` if it is zero."""
        return self._native.log_det()

    def determinant_sign(self) -> float | complex:
        """The determinant over its magnitude, or zero for a singular matrix, as `numpy.linalg.slogdet` gives it."""
        sign: float | complex = self._native.determinant_sign().item()
        return sign

    @property
    def permutation(self) -> Array:
        """The rows in elimination order. Under threshold pivoting it changes with each factorization."""
        return self._native.permutation()

    @property
    def L(self) -> Matrix:
        """A new `csc_array` of L with its unit diagonal, in the order of this factor's `permutation`."""
        return self._native.lower()

    def block_diagonal(self) -> Matrix:
        """A new `csc_array` of D in elimination order, with both triangles of its 2 × 2 blocks."""
        return self._native.block_diagonal()

    @property
    def D(self) -> Array:
        """The diagonal of D in elimination order, where D is diagonal and real, as it is under static pivoting.

        Any other D raises `ValueError`; `block_diagonal` gives every one.
        """
        return self._native.diagonal()


class SemidefiniteCholesky(_Refining, Constraining):
    """The factor of a positive semidefinite matrix, such as a floating structure's stiffness or a graph Laplacian.

    The unknown of each null pivot is fixed at zero. That solves a consistent system, and `solve` raises `LinAlgError`
    for any other. As the precision of an intrinsic prior it gives the draws, the variances and the entries of the
    pseudo-inverse, and `constrained` gives those under other constraints.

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
    def permutation(self) -> Array:
        """The rows in elimination order."""
        return self.analysis.permutation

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
        """The natural logarithm of the determinant without the rows and columns of the fixed unknowns.

        It depends on the ordering, and `log_pseudo_det` does not.
        """
        return self._native.log_det()

    def log_pseudo_det(self) -> float:
        """The natural logarithm of the generalised determinant: the product of the eigenvalues that are not zero."""
        return self._native.log_pseudo_det()

    def solve_minimum_norm(self, b: ArrayLike | Matrix) -> Array:
        """`pinv(A) @ b`: the least squares solution of least norm, for any `b`."""
        return mapped(self._native.solve_minimum_norm, b, self.dtype)

    def sample(self, draws: ArrayLike) -> Array:
        """Turns each column of independent standard normal `draws` into a draw with mean zero and covariance `pinv(A)`.

        A column has one number for each row of A. The draws are orthogonal to the null space.
        """
        return mapped(self._native.sample, draws, self.dtype)

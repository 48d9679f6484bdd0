"""The factor L·D·Lᴴ of one matrix, with diagonal D, in the order that the caller sees.

It is a `Cholesky` where every pivot is positive, and otherwise an `Ldlt` with static pivoting. Parts and solves take a
`power`, and then mean the triangle L·D^power: 0 for the unit triangle, ½ for that of Cholesky, and 1 for L·D.
"""

import abc
import contextlib
import functools
from collections.abc import Callable

import numpy as np
from numpy.linalg import LinAlgError
from scipy.sparse.linalg import spsolve_triangular

from .. import _native
from .._analysis import saved_bytes
from .._arguments import Array, Matrix, pattern
from .._indefinite import Ldlt
from .._pickling import read_saved
from ._errors import bad_pivot
from ._matrices import summed, with_values
from ._symbolic import Symbolic


def by_row(factors: Array, x: Array) -> Array:
    """A number for each row, in the shape that multiplies those of x."""
    return factors if x.ndim == 1 else factors[:, np.newaxis]


def _solved(step: Callable[[Array, Array], None], b: Array) -> Array:
    """Calls `step(b, x)`. The library refuses numbers that are not finite, but CHOLMOD passes them on."""
    x = np.empty_like(b)
    try:
        step(b, x)
    except ValueError as error:
        if isinstance(error, LinAlgError):
            raise
        is_finite = np.isfinite(b).all(axis=0)
        # A solve that overflows has still written all of its result.
        with contextlib.suppress(ValueError):
            step(np.where(is_finite, b, 0), x)
        x[...] = np.where(is_finite, x, np.nan)
    return x


class Numeric(abc.ABC):
    """Right sides are contiguous, of the factor's type and of its order. They are never changed."""

    symbolic: Symbolic

    @property
    @abc.abstractmethod
    def pivots(self) -> Array:
        """The real diagonal of D."""

    @abc.abstractmethod
    def lower(self, power: float) -> Matrix:
        """A new `csc_array`, which also stores the structural entries that are zero."""

    @abc.abstractmethod
    def solve(self, b: Array) -> Array:
        """Solves with the matrix, in its own numbering."""

    @abc.abstractmethod
    def solve_triangle(self, b: Array, power: float, is_adjoint: bool) -> Array:
        """Solves with the triangle or with its adjoint."""

    @abc.abstractmethod
    def has_weak_pivot(self) -> bool:
        """Whether rounding alone could have made a pivot of a zero."""

    @functools.cached_property
    def rcond(self) -> float:
        """The least magnitude of a pivot over the greatest."""
        sizes = abs(self.pivots)
        return float(sizes.min() and sizes.min() / sizes.max()) if len(sizes) else 1.0

    def powers(self, power: float) -> Array:
        """The diagonal of D^power."""
        if power == 0.5 and (negative := np.flatnonzero(self.pivots < 0)).size:
            raise bad_pivot(int(negative[0]), "negative")
        return self.pivots**power

    def _exported(self, lower: Matrix) -> Matrix:
        analysis = self.symbolic.analysis
        if lower.nnz != analysis.nnz_l:
            lower = summed(lower, analysis.l_pattern() * 0)
        return self.symbolic.lower_from_own(lower)


def _scaled(lower: Matrix, factors: Array) -> Matrix:
    """With each column multiplied by its factor."""
    return with_values(lower.copy(), lower.data * np.repeat(factors, np.diff(lower.indptr)))


class Definite(Numeric):
    """It must be made anew after its native factor has changed."""

    def __init__(self, symbolic: Symbolic, native: _native.Cholesky) -> None:
        self.symbolic, self.native = symbolic, native

    def copy(self) -> "Definite":
        native = read_saved(saved_bytes(self.native.save), {"allow_singular": True})[1]
        assert isinstance(native, _native.Cholesky)
        return Definite(self.symbolic, native)

    @functools.cached_property
    def _roots(self) -> Array:
        return self.symbolic.from_own(self.native.l_diagonal())

    @property
    def pivots(self) -> Array:
        return self._roots**2

    def lower(self, power: float) -> Matrix:
        lower = self._exported(self.native.lower())
        if power != 0.5:
            lower = _scaled(lower, self._roots ** (2 * power - 1))
            lower.data[lower.indptr[:-1]] = self.powers(power)
        return lower

    def solve(self, b: Array) -> Array:
        return _solved(self.native.solve, b)

    def solve_triangle(self, b: Array, power: float, is_adjoint: bool) -> Array:
        def step(b: Array, x: Array) -> None:
            x[...] = b
            self.native.half_solve(x, not is_adjoint, False)

        def scaled(x: Array) -> Array:
            return x if power == 0.5 else x * by_row(self._roots ** (1 - 2 * power), x)

        x = self.symbolic.from_own(_solved(step, self.symbolic.to_own(scaled(b) if is_adjoint else b)))
        return x if is_adjoint else scaled(x)

    def has_weak_pivot(self) -> bool:
        return self.native.weak_row() is not None


class Signed(Numeric):
    """Pivots of either sign. Only an exact zero is replaced, and a factor that has one is never solved with."""

    def __init__(self, symbolic: Symbolic, matrix: Matrix, earlier: "Signed | None" = None) -> None:
        self.symbolic, self._matrix = symbolic, matrix
        if earlier is None:
            self.ldlt: Ldlt = Ldlt(pattern(matrix), symbolic.analysis, signs=0, pivot_threshold=0, pivot_replacement=1)
        else:
            self.ldlt = earlier.ldlt
            self.ldlt.refactor(matrix)
        self._pivots = symbolic.from_own(self.ldlt.D)
        self._pivots[symbolic.positions[self.ldlt.perturbed_rows]] = 0

    @property
    def pivots(self) -> Array:
        return self._pivots

    @functools.cached_property
    def _unit(self) -> Matrix:
        return self._exported(self.ldlt.L)

    def lower(self, power: float) -> Matrix:
        return _scaled(self._unit, self.powers(power))

    def solve(self, b: Array) -> Array:
        return _solved(self.ldlt._native.solve, b)

    def solve_triangle(self, b: Array, power: float, is_adjoint: bool) -> Array:
        divisors = by_row(self.powers(power), b)
        if is_adjoint:
            x = spsolve_triangular(self._unit.conj().T, b / divisors, lower=False, unit_diagonal=True)
        else:
            x = spsolve_triangular(self._unit.tocsr(), b, unit_diagonal=True) / divisors
        return np.asarray(x, b.dtype)

    def has_weak_pivot(self) -> bool:
        # The level of the library's `WeakPivot::is_rounding`.
        epsilon = np.finfo(self._pivots.dtype).eps
        level = min(4 * epsilon * len(self._pivots), np.sqrt(epsilon))
        return bool((abs(self._pivots) <= level * abs(self._matrix.diagonal()[self.symbolic.permutation])).any())


class Partial(Numeric):
    """What a failed factorization leaves: the columns before the failure, which are computed when they are needed."""

    def __init__(self, symbolic: Symbolic, matrix: Matrix, column: int, flaw: str) -> None:
        self.symbolic, self._matrix, self.column, self.flaw = symbolic, matrix, column, flaw

    @functools.cached_property
    def _whole(self) -> Signed:
        try:
            return Signed(self.symbolic, self._matrix)
        except ValueError as error:
            raise bad_pivot(self.column, self.flaw) from error

    @property
    def pivots(self) -> Array:
        return np.where(np.arange(self._matrix.shape[0]) < self.column, self._whole.pivots, 0)

    def lower(self, power: float) -> Matrix:
        return _scaled(self._whole.lower(0), np.where(self.pivots == 0, 0, self.powers(power)))

    def solve(self, b: Array) -> Array:
        raise bad_pivot(self.column, self.flaw)

    def solve_triangle(self, b: Array, power: float, is_adjoint: bool) -> Array:
        raise bad_pivot(self.column, self.flaw)

    def has_weak_pivot(self) -> bool:
        return True

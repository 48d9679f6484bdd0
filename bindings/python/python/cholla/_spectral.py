"""Modes and exponentials of a stiffness and a mass matrix, from one factor."""

import functools
from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _native
from ._analysis import Options, native_options
from ._arguments import Array, Matrix, pattern, real, scalar_type, sparse, vector
from ._columns import Columns
from ._pickling import Recomputed

_DOUBLE = np.dtype(np.float64)
_double = functools.partial(sparse, dtype=_DOUBLE)


@dataclass(frozen=True, eq=False)
class Modes:
    """Eigenpairs of `K @ x = λ * M @ x`.

    The eigenvalues ascend. The vectors are columns, with `X.conj().T @ M @ X = I` and the largest entry of each real
    and positive. Each pair has a relative residual in the infinity norm, and `iterations` counts the solves with a
    block. `is_verified` says whether a count by inertia has shown that no mode was missed. `is_buckling` says that M is
    not positive semidefinite; a negative eigenvalue then has -1 in place of 1 on the diagonal of that product.
    """

    eigenvalues: Array
    vectors: Array
    residuals: Array
    iterations: int
    is_verified: bool
    is_buckling: bool


def modes(
    K: Matrix,
    count: int,
    M: Matrix | None = None,
    *,
    near: float | None = None,
    verify: bool | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 10_000,
    block_size: int | None = None,
    start: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Modes:
    """The `count` lowest eigenpairs of `K @ x = λ * M @ x`, by shift-invert block Lanczos in double precision.

    A repeated eigenvalue is there as often as it is repeated.

    Parameters
    ----------
    K, M
        Real symmetric or complex Hermitian, and positive semidefinite. M is the identity by default, and its rank
        bounds `count`. If K is positive definite, M may be indefinite, as in buckling, and the least positive
        eigenvalues are then found.
    near
        If given, the eigenvalues nearest to this are wanted, and K may be indefinite if M is not.
    verify
        Whether to count by inertia that no mode was missed, for one or two more factorizations. By default it counts
        with `near` and for buckling, and otherwise where the search took longer than that.
    tolerance
        The relative residual for the inverted problem. The error in λ is nearer to its square.
    block_size
        The vectors in each solve; by default `count`, up to 8.
    start
        A vector to start from, in place of the first random one.
    **options
        Those of the one factorization; see `Options`.
    """
    count = _arguments.count(count, "count")
    k, m = pattern(K), None if M is None else pattern(M)
    dtype = scalar_type(_DOUBLE, *(view.values.dtype for view in (k, m) if view is not None))
    search = {
        "count": count,
        "near": None if near is None else real(near, "near"),
        "verify": None if verify is None else bool(verify),
        "tolerance": float(tolerance),
        "max_iterations": _arguments.count(max_iterations, "max_iterations"),
        "block_size": None if block_size is None else _arguments.count(block_size, "block_size"),
        "start": None if start is None else vector(start, dtype, "start"),
    }
    return Modes(
        *_native.modes(sparse(k, dtype), None if m is None else sparse(m, dtype), search, native_options(options))
    )


class Evolution(Recomputed):
    """The solution of `M @ y' = -K @ y` over a fixed time, from one factor and about fifteen solves for each vector.

    Parameters
    ----------
    K, M
        Real and symmetric. K is positive semidefinite. M is positive definite, and the identity by default.
    tolerance
        The bound on the estimated error, relative to the initial state, or to the result where that has decayed.
    max_iterations
        The most solves for one vector.
    **options
        Those of the one factorization; see `Options`.
    """

    def __init__(
        self,
        K: Matrix,
        time: float,
        M: Matrix | None = None,
        *,
        tolerance: float = 1e-8,
        max_iterations: int = 100,
        **options: Unpack[Options],
    ) -> None:
        stiffness, mass = _double(K).copy(), None if M is None else _double(M).copy()
        limits = tolerance, _arguments.count(max_iterations, "max_iterations")
        self._native = _native.Evolution(stiffness, mass, real(time, "time"), limits, native_options(options))
        self._remember(stiffness, time, mass, tolerance=tolerance, max_iterations=max_iterations, **options)

    def apply(self, v: ArrayLike, *, phi: int = 0) -> Array:
        """`expm(-time * inv(M) @ K) @ v`, for a vector or a matrix of columns.

        With `phi=k`, up to 8, φₖ takes the place of the exponential φ₀, where `φₖ₊₁(z) = (φₖ(z) − 1/k!)/z`.
        """
        with Columns(v, _DOUBLE, "the initial state") as columns:
            y = np.zeros_like(columns.array, order="F")
            self._native.phi(_arguments.count(phi, "phi"), columns.array, y)
            return columns.result(y)


def evolve(
    K: Matrix,
    v: ArrayLike,
    time: float,
    M: Matrix | None = None,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 100,
    **options: Unpack[Options],
) -> Array:
    """`y(time)` for `M @ y' = -K @ y` and `y(0) = v`. `Evolution` describes the arguments, and keeps the factor."""
    return Evolution(K, time, M, tolerance=tolerance, max_iterations=max_iterations, **options).apply(v)

"""A block low-rank factor that solves to double precision."""

from typing import NoReturn, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from . import _native
from ._analysis import Analysis, Options, chosen_analysis, native_options
from ._arguments import Array, Matrix, Path, count, pattern, real, scalar_type, sparse
from ._columns import by_vectors, mapped
from ._errors import warn_of_weak_row
from ._operator import Inverse, Product

_CANNOT_BE_KEPT = (
    "a CompressedCholesky cannot be saved, pickled or copied; keep the matrix and factor it again, or use a "
    "MixedCholesky, which can be saved"
)


class CompressedCholesky(Inverse):
    """A Cholesky factor whose large blocks have low rank, and whose solves iterate to the accuracy of a direct one.

    It pays for large three-dimensional problems with few right-hand sides, and where the exact factor would not fit.
    If the factorization breaks down or a solve stalls, it factors again with a smaller tolerance, and in the end
    exactly. Without `tolerance` and `block_size`, a matrix that would not gain is factored as by `MixedCholesky`.

    As a `LinearOperator` it is the inverse of A. `pcg` applies the factor as it is, and `preconditioner` does the same
    for SciPy's iterations. It cannot be saved or pickled.

    Parameters
    ----------
    A, **options
        As for `cholesky`. The factor's `dtype` is float64 or complex128.
    analysis
        That of a pattern which holds A's. By default one is made. The `analysis` of another compressed factor brings
        that one's tolerance and block size, unless either is given here.
    tolerance
        The most that is dropped from each block, in the Frobenius norm, with A scaled to a unit diagonal. It is above 0
        and at most 1. A greater one gives a cheaper factor and more iterations, and `solve` is as accurate with any.
    block_size
        The columns of a block, from 16 to 256, rounded down to a multiple of 16. By default it grows with the
        supernode.

    Attributes
    ----------
    analysis
        The `Analysis` that it follows. It is a new object, with the clusters of rows that other factors can share.
    """

    _native: _native.Compressed

    def __init__(
        self,
        A: Matrix,
        analysis: Analysis | None = None,
        *,
        tolerance: float | None = None,
        block_size: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        matrix = pattern(A)
        matrix = sparse(matrix, scalar_type(matrix.values.dtype, np.float64))
        tolerance = None if tolerance is None else real(tolerance, "tolerance")
        block_size = None if block_size is None else count(block_size, "block_size")
        start = native_options(options) if analysis is None else chosen_analysis(matrix, analysis, options)._native
        self._native = _native.Compressed(start, matrix, tolerance, block_size)
        self.analysis = Analysis.__new__(Analysis)._adopt(self._native.analysis(), options)
        if analysis is not None:
            self.analysis._options, self.analysis._sources = analysis._options, analysis._sources
        Inverse.__init__(self, matrix.values.dtype, matrix.rows)
        warn_of_weak_row(self._native.weak_row())

    def refactor(self, A: Matrix) -> None:
        """Factors another matrix within the analysed pattern, with the same clusters and the first tolerance."""
        self._native.refactor(sparse(A, self.dtype))
        warn_of_weak_row(self._native.weak_row())

    def solve(self, b: ArrayLike | Matrix) -> Array:
        """Solves `A @ x = b` to double precision. The columns of b iterate together.

        It may replace the factor, so threads take turns.
        """
        x = mapped(self._native.solve, b, self.dtype)
        warn_of_weak_row(self._native.weak_row())
        return x

    @property
    def preconditioner(self) -> LinearOperator:
        """A `LinearOperator` that applies the present factor once, without iterating, as `M` of SciPy's `cg`.

        It only approximates the inverse of A. Any number of threads may apply it at once.
        """
        return Product(self._precondition, self.dtype, self.shape[0])

    def _precondition(self, r: Array) -> Array:
        return by_vectors(self._native.precondition, r, self.dtype)

    def condition(self) -> float:
        """An estimate of the 1-norm condition number of A, from a few solves. It may replace the factor."""
        return self._native.condition()

    def log_det(self) -> float:
        """The natural logarithm of the determinant of A.

        A compressed factor does not give it, so this makes an exact one temporarily. It raises `MemoryError` if the
        two do not fit together.
        """
        return self._native.log_det()

    @property
    def tolerance(self) -> float | None:
        """The tolerance of the present factor, or None if that is not compressed."""
        return summary[0] if (summary := self._native.summary()) else None

    @property
    def entries_kept(self) -> float | None:
        """Its entries over those that the exact factor stores, or None if it is not compressed."""
        return summary[1] if (summary := self._native.summary()) else None

    @property
    def operations_kept(self) -> float | None:
        """The operations that made it over those of the exact factorization, or None if it is not compressed.

        Those that compress the blocks count too, so this may be above one.
        """
        return summary[2] if (summary := self._native.summary()) else None

    def factor_bytes(self) -> int | None:
        """The memory that it takes, or None if it is not compressed. `Analysis.factor_bytes` gives an exact one's."""
        return summary[3] if (summary := self._native.summary()) else None

    @property
    def fallback(self) -> str | None:
        """Why the first factor was given up: "breakdown", "overflow" or "stall". None if it was not.

        The present factor then has a smaller `tolerance`, or is exact and in double precision.
        """
        return self._native.fallback()

    @property
    def iterations(self) -> int | None:
        """The steps of refinement that the last `solve` took with its final factor, for the worst column.

        It is None until a solve has succeeded, and again after `refactor`.
        """
        return self._native.iterations()

    def save(self, path: Path) -> NoReturn:
        """Raises `TypeError`, because no file format holds a compressed factor."""
        raise TypeError(_CANNOT_BE_KEPT)

    def __reduce__(self) -> NoReturn:
        raise TypeError(_CANNOT_BE_KEPT)

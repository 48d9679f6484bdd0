"""Stand-ins for SciPy's `spsolve` and `factorized`, which choose their own method."""

import functools
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Options, native_options
from ._arguments import (
    Array,
    DType,
    Matrix,
    Sparse,
    dense,
    is_compared_first,
    is_named_symmetric,
    pattern,
    plain,
    scalar_type,
    sparse,
)
from ._columns import mapped, solve_with
from ._errors import warn_of_rank, warn_of_weak_row
from ._operator import Adjoint, Hermitian, Inverse
from ._pickling import Recomputed

Triangle = Literal["lower", "upper"] | None
Symmetry = Literal["hermitian", "symmetric"]


def solve(
    A: Matrix,
    b: ArrayLike | Matrix,
    *,
    triangle: Triangle = None,
    symmetry: Symmetry = "hermitian",
    **options: Unpack[Options],
) -> Array:
    """Solves `A @ x = b` once, as `scipy.sparse.linalg.spsolve` does, for any symmetric or Hermitian A.

    It tries a Cholesky factor, and otherwise takes LDLᵀ with pivoting and refines the solution. A may also be symmetric
    but for the rows of fixed unknowns, which hold only a diagonal entry, or be the transpose of such a matrix. It
    computes in double precision unless A and b are both single, and x has the shape of b.

    Parameters
    ----------
    triangle
        If given, this triangle of A stands for the whole matrix, and the other is ignored. Without it A is taken as it
        is, and one that stores only a triangle raises `ValueError`.
    symmetry
        What that triangle of complex numbers stands for. Without `triangle` the numbers decide.
    **options
        Those of the analysis, such as `threads` and `ordering`; see `Options`.

    Raises
    ------
    ValueError
        If A is not square, not finite, or unsymmetric in any other way.
    InconsistentError
        If A is singular to working precision and the system has no solution. With `allow_singular=True`, an A whose
        pivots are all positive is factored all the same, but x may then have no correct digit.
    NotConvergedError
        If A is so near to a singular matrix that refinement does not settle.

    Warns
    -----
    scipy.sparse.linalg.MatrixRankWarning
        If A is singular to working precision, and x is one of many solutions.
    """
    matrix, b = pattern(A), dense(b, "the right-hand side")
    dtype = _solving_type(matrix.values.dtype, b.dtype)
    if not matrix.values.dtype == b.dtype == dtype:
        return Factorized.__new__(Factorized)._factor(_whole(sparse(matrix), triangle, symmetry), dtype, options)(b)
    matrix, b = _whole(matrix, triangle, symmetry), plain(b, dtype)
    x = np.empty_like(b)
    rank, weak_row = _native.solve(matrix, b, x, native_options(options))
    if rank < matrix.rows or weak_row is not None:
        _warn(matrix.rows, rank, weak_row)
    return x


@functools.lru_cache
def _solving_type(of_matrix: DType, of_side: DType) -> DType:
    return scalar_type(of_matrix, np.finfo(scalar_type(of_side)).dtype)


def _whole(matrix: Sparse, triangle: Triangle, symmetry: Symmetry) -> Sparse:
    """The matrix for the library, in which one triangle stands for both."""
    is_symmetric = symmetry != "hermitian" and is_named_symmetric(symmetry)
    if triangle in ("lower", "upper"):
        return pattern(_native.triangle(matrix, triangle == "lower"))._replace(is_symmetric=is_symmetric)
    if triangle is not None:
        raise ValueError(f"triangle must be 'lower', 'upper' or None, not {triangle!r}")
    only = matrix.rows == matrix.columns and _native.only_triangle(matrix)
    if only and not _native.has_both_triangles(matrix):
        raise ValueError(
            f"the matrix is {only} triangular, and so not symmetric; if that triangle stands for a symmetric or "
            f"Hermitian matrix, pass triangle={only!r}, and if not, use scipy.sparse.linalg.spsolve_triangular"
        )
    return matrix


def _warn(order: int, rank: int, weak_row: int | None) -> None:
    warn_of_rank(rank, order)
    warn_of_weak_row(weak_row)


class Factorized(Recomputed, Inverse):
    """What `factorized` returns: a function that solves with one matrix. As a `LinearOperator` it is the inverse.

    Attributes
    ----------
    method
        "cholesky" if the matrix is positive definite, and otherwise "ldlt".
    symmetry
        "hermitian", which every real matrix is, or "symmetric" for a complex symmetric one.
    rank
        The order minus the number of null pivots.
    fixed_rows
        The fixed unknowns that made the matrix unsymmetric, ascending.
    """

    _native: _native.Auto

    def __init__(
        self, A: Matrix, *, triangle: Triangle = None, symmetry: Symmetry = "hermitian", **options: Unpack[Options]
    ) -> None:
        matrix = sparse(A).copy()
        self._factor(_whole(matrix, triangle, symmetry), matrix.values.dtype, options)
        self._remember(matrix, triangle=triangle, symmetry=symmetry, **options)

    def _factor(self, matrix: Sparse, dtype: DType, options: Options) -> "Factorized":
        if is_compared_first(matrix, dtype):
            matrix = pattern(_native.symmetrized(matrix))
        self._native = _native.Auto(matrix.astype(dtype), native_options(options))
        Inverse.__init__(self, dtype, matrix.rows)
        self.method: Literal["cholesky", "ldlt"] = "cholesky" if self._native.is_cholesky() else "ldlt"
        self.symmetry: Symmetry = "symmetric" if self._native.is_symmetric() else "hermitian"
        self.fixed_rows = self._native.fixed_rows()
        self.rank, weak_row = self._native.singularity()
        _warn(matrix.rows, self.rank, weak_row)
        return self

    def solve(self, b: ArrayLike | Matrix, trans: Literal["N", "T", "H"] = "N") -> Array:
        """Solves `A @ x = b` for a vector or a matrix of columns, or with `trans` for `A.T` or `A.conj().T`."""
        # A part of a consistent right-hand side need not be consistent.
        may_split = self.rank == self.shape[0]
        if trans == "N":
            return solve_with(self._native.solve, b, self.dtype, None, may_split)
        if trans == "H":
            return mapped(self._native.solve_adjoint, b, self.dtype, may_split)
        if trans == "T":
            return self.solve(dense(b, "the right-hand side").conj(), "H").conj()
        raise ValueError(f"trans must be 'N', 'T' or 'H', not {trans!r}")

    __call__ = solve

    def _adjoint(self) -> Hermitian:
        return Adjoint(self, functools.partial(self.solve, trans="H"))


def factorized(
    A: Matrix, *, triangle: Triangle = None, symmetry: Symmetry = "hermitian", **options: Unpack[Options]
) -> Factorized:
    """Factors A and returns a function that solves with it, as `scipy.sparse.linalg.factorized` does.

    It takes the matrices and the arguments that `solve` takes, and computes in the precision of A.
    """
    return Factorized(A, triangle=triangle, symmetry=symmetry, **options)

"""The Schur complement."""

from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._analysis import Analysis, Options, chosen_analysis
from ._arguments import Array, Matrix, Sparse, dense, indices, is_named_symmetric, narrows, of_either_symmetry
from ._columns import alike, mapped
from ._errors import warn_of_weak_row
from ._pickling import Saved


class Schur(Saved):
    """`S = A₂₂ − A₂₁·A₁₁⁻¹·A₁₂`, where 2 stands for the kept rows of A, and 1 for the others.

    A is Hermitian or complex symmetric. A₁₁ must be nonsingular, and is factored with pivoting unless it is positive
    definite. S may be singular. To solve `A @ x = b`, `condense` b, solve with S by any means, and `expand` that
    solution.

    Parameters
    ----------
    A, **options
        As for `cholesky`.
    keep
        The kept rows. Row k of S stands for row `keep[k]` of A.
    analysis
        One that was made with `keep_last=keep`. By default one is made.
    symmetry
        As for `Ldlt`.
    """

    _native: _native.Schur
    _is_named_symmetric = False

    def __init__(
        self,
        A: Matrix,
        keep: ArrayLike,
        analysis: Analysis | None = None,
        *,
        symmetry: Literal["hermitian", "symmetric"] = "hermitian",
        **options: Unpack[Options],
    ) -> None:
        self._is_named_symmetric = is_named_symmetric(symmetry)
        matrix = of_either_symmetry(A, self._is_named_symmetric)
        kept = indices(keep, "keep", matrix.rows)
        if "keep_last" in options:
            raise TypeError("the option keep_last does not apply, since the rows of `keep` come last")
        if analysis is None:
            options["keep_last"] = kept
        analysis = chosen_analysis(matrix, analysis, options)
        self._adopt(_native.Schur(analysis._native, matrix, kept), analysis)
        warn_of_weak_row(self._native.weak_row())

    def refactor(self, A: Matrix) -> None:
        """Becomes the Schur complement of another matrix within the analysed pattern."""
        self._native.refactor(self._marked(A))
        warn_of_weak_row(self._native.weak_row())

    def _marked(self, A: Matrix) -> Sparse:
        """A single triangle has the symmetry that was named, or else that of the last matrix."""
        return of_either_symmetry(A, self._is_named_symmetric or self._native.is_symmetric(), self.dtype)

    @property
    def symmetry(self) -> Literal["hermitian", "symmetric"]:
        """Whether the last matrix, and so S, was Hermitian or complex symmetric."""
        return "symmetric" if self._native.is_symmetric() else "hermitian"

    @property
    def kept_rows(self) -> Array:
        """The rows of A that those of S stand for."""
        return self._native.kept_rows()

    @property
    def complement(self) -> Array:
        """A new dense array of S, with both triangles."""
        return self._native.complement()

    def condition(self, A: Matrix) -> float:
        """An estimate of the 1-norm condition number of A₁₁, from about five solves. A is the whole matrix."""
        return self._native.condition(self._marked(A))

    def condense(self, b: ArrayLike | Matrix) -> Array:
        """`b₂ − A₂₁·A₁₁⁻¹·b₁`, the right-hand side for S. `b` has a row for each of A's."""
        return mapped(self._native.condense, b, self.dtype)

    def expand(self, b: ArrayLike | Matrix, kept_solution: ArrayLike) -> Array:
        """The whole x, from the `b` that was condensed and x on the kept rows, which may also be prescribed values."""
        name = "the solution on the kept rows"
        b, kept_solution = dense(b, "the right-hand side"), dense(kept_solution, name)
        is_wide = narrows(b.dtype, self.dtype) or narrows(kept_solution.dtype, self.dtype)
        if is_wide and b.shape[1:] == kept_solution.shape[1:]:
            # The result is linear in both together, so they are scaled as one.
            def step(both: Array) -> Array:
                return self._native.expand(*map(np.ascontiguousarray, np.split(both, [len(b)])))

            return mapped(step, np.concatenate([b, kept_solution]), self.dtype)
        columns, kept = alike(b, kept_solution, self.dtype, name)
        return columns.result(self._native.expand(columns.array, kept.array))

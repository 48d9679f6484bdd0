"""Entries of the inverse."""

import scipy.sparse as sp
from numpy.typing import ArrayLike

from . import _native
from ._arguments import Array, Matrix, pattern, positions
from ._operator import Inverse


class Entries:
    """What gives entries of an inverse, or of the pseudo-inverse or the covariance that stands for one."""

    _native: _native.Cholesky | _native.Ldlt | _native.Semidefinite | _native.Constrained
    shape: tuple[int, int]

    def selected_inverse(self, on: Matrix | None = None) -> Matrix:
        """Entries of the inverse of A as a `csc_array`, for about twice the work of a factorization.

        For an `Ldlt`, here and in the other calls for entries, A includes any shifts and replaced pivots, and a
        singular one raises `LinAlgError`. A `SemidefiniteCholesky` gives entries of the pseudo-inverse, and a
        `Constrained` those of its covariance.

        Parameters
        ----------
        on
            A matrix that stores an entry wherever one is wanted, such as A itself. Its pattern must lie within the
            factor's. By default all that L or its transpose stores is wanted, in the numbering of A. For an `Ldlt` that
            is the L which was planned, before any interchanges.
        """
        if on is not None:
            return self._native.selected_inverse(pattern(on))
        lower = self._native.selected_inverse(None)
        upper = sp.tril(lower, -1).T
        is_symmetric = isinstance(self._native, _native.Ldlt) and self._native.is_symmetric()
        return sp.csc_array(lower + (upper if is_symmetric else upper.conj()))

    def inverse_diagonal(self) -> Array:
        """The diagonal of the inverse of A: the marginal variances, where A is a precision matrix.

        It is real unless A is complex symmetric.
        """
        return self._native.inverse_diagonal()

    def inverse_entries(self, rows: ArrayLike, columns: ArrayLike) -> Array:
        """`inv(A)[rows, columns]` for arrays that broadcast together, anywhere. Each distinct column costs a solve."""
        rows, columns = positions(rows, columns, self.shape[0])
        return self._native.inverse_entries(rows.ravel(), columns.ravel()).reshape(rows.shape)


class Selecting(Entries, Inverse):
    """A factor that gives entries of the inverse of its matrix."""

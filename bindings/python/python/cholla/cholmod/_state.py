"""What the factors of both versions hold: an analysis, a matrix, and its factor.

The matrix is kept for the changes that the library cannot make to L in place: one that adds entries, one to or from an
indefinite matrix, and a new row. Such a change is made to the matrix, which is factored again in the same order when
the factor is next used. So a series of them costs one factorization.
"""

import contextlib
import threading
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError

from .. import _native
from .._arguments import Array, DType, Matrix, pattern, plain
from .._errors import NotPositiveDefiniteError
from ._errors import CholmodInvalidError, bad_pivot, memory_errors
from ._matrices import by_blocks, columns_of, summed, triangle, with_values
from ._numeric import Definite, Numeric, Partial, Signed, by_row
from ._symbolic import Symbolic

# A kept update counts as so many more entries than it has, for the memory of SciPy's object.
_OVERHEAD_OF_AN_UPDATE = 100

# An update of up to this rank is tried in place, however cheap a factorization is.
_LOW_RANK = 8


class State:
    """Matrices that it is given are those of `triangle`, all of the same side."""

    def __init__(self, symbolic: Symbolic, matrix: Matrix, mode: str, is_lower: bool) -> None:
        self.symbolic, self.mode, self.is_lower = symbolic, mode, is_lower
        self.order: int = matrix.shape[0]
        self.is_numeric = False
        # The factor stands for the matrix with these updates and downdates.
        self._matrix = matrix
        self._changes: list[tuple[Matrix, bool]] = []
        self._size_of_changes = 0
        self._numeric: Numeric | None = None
        self._is_stale = False
        self._lock = threading.Lock()

    @classmethod
    @memory_errors()
    def analysed(cls, matrix: Matrix, mode: str, is_lower: bool, method: str, reuse: int = 1) -> "State":
        return cls(Symbolic.of(matrix, method, reuse), matrix, mode, is_lower)

    @property
    def dtype(self) -> DType:
        dtype: DType = self._matrix.dtype
        return dtype

    def is_supernodal(self) -> bool:
        return self.symbolic.is_supernodal(self.mode, self._matrix)

    def check_rows(self, given: Array | Matrix, name: str) -> None:
        if given.shape[0] != self.order:
            raise CholmodInvalidError(f"{name} has {given.shape[0]} rows, but the factor has {self.order}")

    def without_numbers(self) -> "State":
        return State(self.symbolic, self._matrix, self.mode, self.is_lower)

    @memory_errors()
    def copy(self) -> "State":
        with self._lock:
            other = self.without_numbers()
            other.is_numeric = self.is_numeric
            other._changes, other._size_of_changes = self._changes.copy(), self._size_of_changes
            if isinstance(self._numeric, Partial):
                other._numeric = self._numeric
            elif isinstance(self._numeric, Definite) and not self._is_stale:
                other._numeric = self._numeric.copy()
            else:
                other._is_stale = self.is_numeric
            return other

    @memory_errors()
    def factorize(self, matrix: Matrix, allows_negative: bool) -> None:
        """Negative pivots are accepted only if they are allowed here, and CHOLMOD would be simplicial."""
        self.check_rows(matrix, "the matrix")
        if matrix.dtype != self.dtype:
            self._numeric = None
        self._matrix, self._changes, self._size_of_changes = matrix, [], 0
        self._is_stale, self.is_numeric = False, True
        if self.dtype.kind == "c":
            self._drop_imaginary_diagonal()
        self._numeric = self._computed(lambda: allows_negative and not self.is_supernodal(), is_whole=True)
        if isinstance(self._numeric, Partial):
            raise bad_pivot(self._numeric.column, self._numeric.flaw)

    def _drop_imaginary_diagonal(self) -> None:
        """CHOLMOD's supernodal factor ignores it, and its simplicial one refuses it."""
        matrix = self._matrix
        diagonal = matrix.indptr[:-1] if self.is_lower else matrix.indptr[1:] - 1
        if matrix.data.imag[diagonal].any() and self.is_supernodal():
            self._matrix = with_values(matrix, matrix.data.copy())
            self._matrix.data.imag[diagonal] = 0

    def numeric(self) -> Numeric:
        """The factor, with all changes."""
        with self._lock:
            if self._is_stale:
                with memory_errors():
                    self._apply_changes()
                    numeric = self._computed(lambda: True, is_whole=False)
                if isinstance(numeric, Partial):
                    raise bad_pivot(numeric.column, numeric.flaw)
                self._numeric, self._is_stale = numeric, False
            if self._numeric is None:
                raise CholmodInvalidError("the factor has no numbers; factor a matrix with it first")
            return self._numeric

    def _computed(self, allows_negative: Callable[[], bool], is_whole: bool) -> Numeric:
        """Factors the matrix, in the memory of the present factor if it can."""
        try:
            return self._attempt(allows_negative, is_whole)
        except ValueError:
            entries = self._matrix.tocoo()
        is_flawed = ~np.isfinite(entries.data)
        if not is_flawed.any():
            # The matrix has entries outside the analysed pattern, or else a diagonal that is not real.
            self.symbolic = self.symbolic.for_pattern(self._matrix)
            try:
                return self._attempt(allows_negative, is_whole)
            except ValueError:
                is_flawed = (entries.row == entries.col) & (entries.data.imag != 0)
                if not is_flawed.any():
                    raise
        later = np.maximum(*(self.symbolic.positions[index[is_flawed]] for index in (entries.row, entries.col)))
        return Partial(self.symbolic, self._matrix, int(later.min()), "not a finite real number")

    def _attempt(self, allows_negative: Callable[[], bool], is_whole: bool) -> Numeric:
        symbolic, matrix, earlier, self._numeric = self.symbolic, self._matrix, self._numeric, None
        if isinstance(earlier, Signed) and allows_negative():
            with contextlib.suppress(LinAlgError):
                signed = Signed(symbolic, matrix, earlier)
                if signed.pivots.all() and (signed.pivots < 0).any():
                    return signed
        try:
            if not isinstance(earlier, Definite):
                return Definite(symbolic, _native.Cholesky(symbolic.analysis._native, pattern(matrix)))
            if is_whole:
                earlier.native.refactor(pattern(matrix))
            else:
                earlier.native.refactor_columns(pattern(matrix), np.empty(0, np.intp))
            return Definite(symbolic, earlier.native)
        except NotPositiveDefiniteError as error:
            column = int(symbolic.positions[error.row or 0])
        del earlier
        return self._after_failure(column, allows_negative())

    def _after_failure(self, column: int, allows_negative: bool) -> Numeric:
        """What follows from a pivot that is not positive, and is the first such one in cholla's order."""
        symbolic, matrix = self.symbolic, self._matrix
        if allows_negative or symbolic.places is not None:
            # If the pivots after that one overflow, it remains the one to blame.
            with contextlib.suppress(LinAlgError):
                signed = Signed(symbolic, matrix)
                if not allows_negative:
                    column = int(np.flatnonzero(signed.pivots <= 0).min(initial=column))
                elif signed.pivots.all():
                    return signed
                else:
                    return Partial(symbolic, matrix, int(np.argmin(abs(signed.pivots))), "zero")
        return Partial(symbolic, matrix, column, "zero or negative")

    @memory_errors()
    def solve(self, b: Array | Matrix, system: str, power: float = 0) -> Array | Matrix:
        """Solves for a vector or a matrix, dense or sparse.

        The system is "A", "LDLt", "D", "P" or "Pt", or else "L" or "Lt" with the `power` of `Numeric`.
        """
        self.check_rows(b, "the right side")
        numeric = self.numeric()
        if system in ("P", "Pt"):
            rows = self.symbolic.permutation if system == "P" else self.symbolic.positions
            return (columns_of(b, self.dtype) if sp.issparse(b) else plain(b, self.dtype))[rows]

        def step(b: Array) -> Array:
            if system == "A":
                return numeric.solve(b)
            if system == "LDLt":
                return numeric.solve(plain(b[self.symbolic.positions], b.dtype))[self.symbolic.permutation]
            if system == "D":
                return np.asarray(b / by_row(numeric.powers(1 - 2 * power), b))
            return numeric.solve_triangle(b, power, system == "Lt")

        return by_blocks(step, b, self.dtype) if sp.issparse(b) else step(plain(b, self.dtype))

    @memory_errors()
    def lower(self, power: float) -> Matrix:
        """See `Numeric`."""
        return self.numeric().lower(power)

    def combined(self) -> Matrix:
        """The unit triangle, with D in place of its diagonal."""
        lower = self.lower(0)
        lower.data[lower.indptr[:-1]] = self.pivots()
        return lower

    def pivots(self) -> Array:
        """A copy of the diagonal of D, in the factor's type."""
        return self.numeric().pivots.astype(self.dtype)

    def _check_changeable(self) -> None:
        if isinstance(self._numeric, Partial):
            raise bad_pivot(self._numeric.column, self._numeric.flaw)

    @memory_errors()
    def modify(self, W: Matrix, subtracts: bool) -> None:
        """Adds or subtracts `W @ W.conj().T`. A factor without numbers counts as that of the identity."""
        self.check_rows(W, "the update")
        self._check_changeable()
        W = columns_of(W, self.dtype).copy()
        if not self.is_numeric:
            self._matrix = triangle(
                with_values(self._matrix, np.zeros_like(self._matrix.data)), self.dtype, self.is_lower, 1
            )
            self.is_numeric = self._is_stale = True
        numeric, was_stale, self._is_stale = self._numeric, self._is_stale, True
        self._changes.append((W, subtracts))
        self._size_of_changes += W.nnz + _OVERHEAD_OF_AN_UPDATE
        # A vector reads much of L, and a factorization costs as much as a vector for each row of an average column.
        analysis = self.symbolic.analysis
        is_low_rank = W.shape[1] <= max(_LOW_RANK, analysis.flops / max(analysis.nnz_l, 1))
        if isinstance(numeric, Definite) and not was_stale and is_low_rank:
            # The library refuses a change that it cannot make, and leaves the factor as it was.
            with contextlib.suppress(ValueError):
                (numeric.native.downdate if subtracts else numeric.native.update)(pattern(W))
                self._numeric, self._is_stale = Definite(numeric.symbolic, numeric.native), False
        if self._size_of_changes > self._matrix.nnz:
            self._apply_changes()

    def _apply_changes(self) -> None:
        if not self._changes:
            return
        W = sp.hstack([W for W, _ in self._changes], format="csc")
        signs = np.repeat([-1 if subtracts else 1 for _, subtracts in self._changes], [W.nnz for W, _ in self._changes])
        change = with_values(W, W.data * signs.astype(np.int8)) @ W.conj().T
        self._matrix = summed(self._matrix, triangle(change, self.dtype, self.is_lower))
        self._changes, self._size_of_changes = [], 0

    def _in_triangle(self, rows: Array, columns: Array, values: Array) -> Matrix:
        """Entries of a Hermitian matrix, each from either side of the diagonal, on the side that is kept."""
        is_kept = (rows >= columns) == self.is_lower
        places = np.where(is_kept, rows, columns), np.where(is_kept, columns, rows)
        return sp.coo_array((np.where(is_kept, values, values.conj()), places), shape=self._matrix.shape)

    @memory_errors()
    def replace_row(self, k: int, C: Matrix) -> None:
        """Makes C the kth column, and its adjoint the kth row. Both count in the permuted order."""
        self._check_changeable()
        self._apply_changes()
        C, permutation, matrix = columns_of(C, self.dtype), self.symbolic.permutation, self._matrix
        row = permutation[k]
        values = np.where(matrix.indices == row, 0, matrix.data)
        values[matrix.indptr[row] : matrix.indptr[row + 1]] = 0
        added = self._in_triangle(permutation[C.indices], np.full(C.nnz, row), C.data)
        self._matrix, self._is_stale = summed(with_values(matrix, values), added), True

    @memory_errors()
    def restrict(self, rows: Array, columns: Array) -> None:
        """Analyses these entries afresh. Of the others it drops those that are only what downdates have left."""
        self._check_changeable()
        self._apply_changes()
        wanted = self._in_triangle(rows, columns, np.ones(len(rows), self.dtype)).tocsc()
        entries, roots = self._matrix.tocoo(), np.sqrt(abs(self._matrix.diagonal()))
        is_kept = abs(entries.data) > np.finfo(self.dtype).eps ** 0.75 * roots[entries.row] * roots[entries.col]
        is_kept |= np.isin(*(np.ravel_multi_index((A.row, A.col), A.shape) for A in (entries, wanted.tocoo())))
        kept = self._in_triangle(entries.row[is_kept], entries.col[is_kept], entries.data[is_kept])
        matrix = triangle(summed(kept, wanted * 0), self.dtype, self.is_lower)
        self.symbolic = self.symbolic.for_pattern(matrix)
        self._matrix, self._numeric, self._is_stale = matrix, None, True

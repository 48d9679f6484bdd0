"""What the patterns of `cholla.torch` and `cholla.jax` have in common."""

import abc
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ._analysis import Analysis, Options
from ._arguments import Array, Matrix
from ._factor_cache import FactorCache
from ._stored_entries import StoredEntries

Tensor = TypeVar("Tensor")
Own = TypeVar("Own", bound="DifferentiablePattern[Any]")

SECOND_DERIVATIVE = (
    "cholla has no second derivative of a log-determinant by the values, since that needs the whole inverse; take "
    "differences of the gradient, or call solve alone if only the solution is needed"
)

# A pattern is made for a loop of many steps, which repays the search for a good ordering.
_REUSE = 100
# The patterns that the calls on sparse tensors remember. Each keeps at least one factor alive.
_RECENT_PATTERNS = 4


class DifferentiablePattern(abc.ABC, Generic[Tensor]):
    """An analysed pattern, and the shapes of the calls. A subclass has the tensors and the derivatives."""

    def __init__(self, A: Matrix, *, indefinite: bool = False, **options: Unpack[Options]) -> None:
        """Analyses the pattern of A.

        The entries may come in any order, and duplicates are summed. One triangle stands for both. If both are stored,
        the matrix is the mean of the stored one and its adjoint.

        Parameters
        ----------
        A
            A sparse matrix of the framework or of SciPy, in COO, CSR or CSC format. Its numbers are not read. The calls
            take `values` in the order in which it stores its own now. See also `from_indices`.
        indefinite
            Whether to factor by `Ldlt`, which takes any nonsingular Hermitian matrix.
        **options
            Those of the analysis; see `cholla.Options`. Here `reuse` is 100 by default.

        Attributes
        ----------
        shape, nnz
            The shape of the matrix, and the number of values.
        rows, columns
            The position of each value, as NumPy's arrays.
        analysis
            The `Analysis` of the lower triangle.
        """
        entries = A if isinstance(A, StoredEntries) else self._entries_of(A)
        options.setdefault("reuse", _REUSE)
        self._adopt(FactorCache(entries, Analysis(entries.pattern(), **options), bool(indefinite)))

    @classmethod
    def from_indices(
        cls, rows: ArrayLike, columns: ArrayLike, order: int, *, indefinite: bool = False, **options: Unpack[Options]
    ) -> Self:
        """The pattern whose value k lies at `(rows[k], columns[k])`, in a matrix with `order` rows."""
        return cls(StoredEntries(cls._on_host(rows), cls._on_host(columns), order), indefinite=indefinite, **options)

    def _adopt(self, cache: FactorCache) -> None:
        self._cache = cache
        self.analysis, self.shape, self.nnz = cache.analysis, cache.analysis.shape, len(cache.entries.rows)
        self.rows, self.columns = cache.entries.rows, cache.entries.columns

    @staticmethod
    @abc.abstractmethod
    def _entries_of(A: Matrix) -> StoredEntries:
        """Those of a sparse matrix of the framework or of SciPy."""

    @staticmethod
    @abc.abstractmethod
    def _on_host(indices: ArrayLike) -> ArrayLike:
        """Indices that NumPy can read."""

    @staticmethod
    @abc.abstractmethod
    def _promoted(values: Tensor, b: Tensor | None) -> tuple[Any, Any]:
        """Both in the type to compute in. Without `b` the second is an empty vector."""

    @abc.abstractmethod
    def _evaluate(self, values: Tensor, b: Tensor, with_log_det: bool) -> tuple[Any, Any]:
        """The solution and the log-determinant, for arguments with the same number of batch axes."""

    def solve(self, values: Tensor, b: Tensor) -> Tensor:
        """Solves `A @ x = b`, for `values` of shape `(..., nnz)`.

        As in `numpy.linalg.solve`, `b` is one vector of shape `(n,)`, or else has the shape `(..., n, k)`. Its leading
        axes broadcast with those of `values`. For a batch of vectors, pass `b[..., None]`.
        """
        return self._call(values, b, False)[0]

    def log_det(self, values: Tensor) -> Tensor:
        """The natural logarithm of the magnitude of the determinant, with the shape of `values` less its last axis."""
        return self._call(values, None, True)[1]

    def solve_and_log_det(self, values: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The results of `solve` and of `log_det`, from one factorization."""
        return self._call(values, b, True)

    def _call(self, given: Tensor, side: Tensor | None, with_log_det: bool) -> tuple[Tensor, Tensor]:
        (values, b), order = self._promoted(given, side), self.shape[0]
        if values.ndim == 0 or values.shape[-1] != self.nnz:
            raise ValueError(f"values must have the shape (..., {self.nnz}), not {tuple(values.shape)}")
        is_vector = side is not None and b.ndim == 1
        if side is None:
            b = b.reshape((order, 0))
        elif b.ndim == 0 or b.shape[0 if is_vector else -2] != order:
            raise ValueError(
                f"b must have the shape ({order},) or (..., {order}, k), not {tuple(b.shape)}; for a batch of vectors, "
                "pass b[..., None]"
            )
        b = b[:, None] if is_vector else b
        axes = max(values.ndim - 1, b.ndim - 2)
        padded, b = values[(None,) * (axes + 1 - values.ndim)], b[(None,) * (axes + 2 - b.ndim)]
        for own, other in zip(padded.shape[:-1], b.shape[:-2], strict=True):
            if own != 1 and other != 1 and own != other:
                shapes = f"{tuple(values.shape[:-1])} of values and {tuple(b.shape[:-2])} of b"
                raise ValueError(f"the batch shapes {shapes} do not broadcast")
        x, log_det = self._evaluate(padded, b, with_log_det)
        return x[..., 0] if is_vector else x, log_det.reshape(values.shape[:-1])

    @property
    def factorizations(self) -> int:
        """How many factorizations it has begun."""
        return self._cache.factorizations

    def clear_cache(self) -> None:
        """Frees the factors and the workspace that are kept for later calls. No result changes."""
        self._cache.clear()

    def __getstate__(self) -> tuple[StoredEntries, Analysis, bool]:
        return self._cache.entries, self.analysis, self._cache.is_indefinite

    def __setstate__(self, state: tuple[StoredEntries, Analysis, bool]) -> None:
        self._adopt(FactorCache(*state))

    def __repr__(self) -> str:
        return f"<{self.shape[0]}x{self.shape[1]} Pattern with nnz={self.nnz}>"


class RecentPatterns(Generic[Own]):
    """The patterns of the last few sparse tensors, so that a loop analyses each of its patterns once."""

    # It is replaced as a whole, so threads can at worst make it forget a pattern.
    _recent: tuple[tuple[object, list[Array], Own], ...] = ()

    def find(self, form: object, indices: list[Array], make: Callable[[], Own]) -> Own:
        """The pattern that was made for an equal `form` and equal `indices`, or else a new one."""
        equal = (known for known in self._recent if known[0] == form and all(map(np.array_equal, known[1], indices)))
        found = next(equal, None) or (form, [array.copy() for array in indices], make())
        self._recent = (found, *(known for known in self._recent if known is not found))[:_RECENT_PATTERNS]
        return found[2]

    def clear(self) -> None:
        self._recent = ()

"""The exceptions and warnings of both versions of scikit-sparse."""

import contextlib
from collections.abc import Iterator
from typing import Any

from scipy.sparse import SparseEfficiencyWarning


class CholmodError(Exception):
    """The base of this module's exceptions."""


class CholmodNotPositiveDefiniteError(CholmodError):
    """A pivot is zero or not finite, or is negative where it must be positive.

    Attributes
    ----------
    column
        The first such pivot, counted from 0 in the order of the factor's permutation.
    factor
        The `Factor` whose factorization failed. Its L and D hold the columns before that one, and zeros after them.
    """

    def __init__(self, message: str, column: int | None = None, factor: Any = None) -> None:  # noqa: ANN401
        super().__init__(message)
        self.column, self.factor = column, factor

    def __reduce__(self) -> tuple[Any, ...]:
        """A factor does not pickle, but the error must be able to leave a worker process."""
        return type(self), (*self.args, self.column)


class CholmodInvalidError(CholmodError):
    """An argument has the wrong size, or the factor holds only an analysis."""


class CholmodOutOfMemoryError(MemoryError, CholmodError):
    """The work does not fit in memory, or exceeds one of cholla's limits on size."""


class CholmodTooLargeError(CholmodError):
    """CHOLMOD's error for an overflow of its indices. It is never raised here."""


class CholmodNotInstalledError(CholmodError):
    """CHOLMOD's error for a method that was not built. It is never raised here."""


class CholmodGpuProblemError(CholmodError):
    """CHOLMOD's error for a GPU. It is never raised here."""


# Their names in 0.5.
CholmodInvalidInputError = CholmodInvalidError
CholmodOverflowError = CholmodTooLargeError


class CholmodWarning(UserWarning):
    """The base of this module's warnings. It is itself the warning of a matrix that is nearly singular."""


class CholmodTypeConversionWarning(CholmodWarning, SparseEfficiencyWarning):  # type: ignore[misc]
    """A matrix was not in CSC format, and has been converted."""


class CholmodSmallDiagonalWarning(CholmodWarning):
    """CHOLMOD's warning of a pivot that it has replaced. No pivot is replaced here."""


def bad_pivot(column: int, flaw: str) -> CholmodNotPositiveDefiniteError:
    message = f"the matrix is not positive definite: pivot {column}, counted from 0 in the permuted order, is {flaw}"
    return CholmodNotPositiveDefiniteError(message, column)


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Makes a `MemoryError` one that `except CholmodError` catches too."""
    try:
        yield
    except MemoryError as error:
        if isinstance(error, CholmodError):
            raise
        raise CholmodOutOfMemoryError(str(error)) from error

"""Exceptions and warnings."""

import errno as codes
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from numpy.linalg import LinAlgError
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning
from scipy.sparse.linalg import MatrixRankWarning


class NotPositiveDefiniteError(LinAlgError):
    """A matrix that must be positive definite is not, or is singular to working precision.

    Attributes
    ----------
    row
        The row whose pivot failed first, counted from 0 in the caller's numbering. None if no one row is to blame.
    pivot
        The number whose square root was needed, if it is known. It is positive only for a singular matrix.
    matrix
        Which of several matrices it is, in a batch or a Kronecker form. Otherwise None.
    """

    def __init__(
        self, message: str, row: int | None = None, pivot: float | None = None, matrix: int | None = None
    ) -> None:
        super().__init__(message)
        self.row, self.pivot, self.matrix = row, pivot, matrix


class InconsistentError(NotPositiveDefiniteError):
    """A matrix is singular, and the system has no solution. The `row` is that of an equation which cannot hold."""


class NotConvergedError(LinAlgError):
    """An iteration stopped short of its tolerance.

    Attributes
    ----------
    iterations
        How many it made.
    reached
        The figure that the tolerance bounds.
    best
        The best iterate, shaped like the result.
    """

    def __init__(
        self, message: str, iterations: int = 0, reached: float = float("nan"), best: NDArray[Any] | None = None
    ) -> None:
        super().__init__(message)
        self.iterations, self.reached, self.best = iterations, reached, best


class DeviceError(RuntimeError):
    """The CUDA device is missing, is short of memory, or failed. The CPU can still be used."""


class WeakPivotWarning(LinAlgWarning):  # type: ignore[misc]
    """With `allow_singular`, a pivot is positive only by rounding: the matrix is singular to working precision."""


_PLAIN: dict[str, type[Exception]] = {
    "argument": ValueError,
    "cancelled": InterruptedError,
    "device": DeviceError,
    "memory": MemoryError,
    "numerical": LinAlgError,
    "resources": RuntimeError,
}

# The library's words for some remedies, and Python's.
_REMEDIES = {
    "marked as symmetric": "marked with symmetry='symmetric'",
    "the automatic choice of a method": "cholla.solve or cholla.factorized",
    "an LU factorization": "an LU factorization (scipy.sparse.linalg.spsolve or splu)",
}


def exception(cause: str, message: str, **fields: Any) -> Exception:  # noqa: ANN401
    """The exception for an error of the library. The extension calls this."""
    error: Exception
    if cause == "indefinite":
        message = message.replace("the semidefinite factor", "the semidefinite factor (cholla.SemidefiniteCholesky)")
        error = NotPositiveDefiniteError(message, **fields)
    elif cause == "unconverged":
        error = NotConvergedError(message, fields["iterations"], fields["reached"], fields["best"])
    elif cause == "inconsistent":
        error = InconsistentError(message, **fields)
    elif cause == "blocks":
        error = ValueError(f"{message}, which block_diagonal() gives")
    elif cause == "file":
        return _file_error(message, **fields)
    elif cause == "scratch":
        # With a code, `OSError` turns itself into the right subclass.
        code = fields.get("errno") or getattr(codes, fields["nearest"])
        return OSError(code, message, fields["filename"], fields.get("winerror"))
    elif cause == "no scratch":
        error = MemoryError(f"{message} (the option scratch=)")
    elif cause == "low limit":
        error = MemoryError(f"{message} (the option memory_limit=)")
    else:
        for remedy, name in _REMEDIES.items():
            message = message.replace(remedy, name)
        error = _PLAIN[cause](message)
    return error


def _file_error(message: str, filename: str, errno: int | None = None, winerror: int | None = None) -> OSError:
    """With a code, `OSError` turns itself into the right subclass."""
    if winerror is not None:
        return OSError(None, message, filename, winerror)
    return OSError(message) if errno is None else OSError(errno, os.strerror(errno), filename)


def warn(message: str, category: type[Warning]) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_rank(rank: int, order: int) -> None:
    if rank < order:
        warn(
            f"the matrix is singular to working precision, with rank {rank} and order {order}; a solution is one of "
            "many, with the unknown of each null pivot fixed at zero",
            MatrixRankWarning,
        )


def warn_of_weak_pivot(where: str) -> None:
    message = f"{where} is positive only by rounding: the matrix is singular, or too badly conditioned for its dtype"
    warn(message, WeakPivotWarning)


def warn_of_weak_row(row: int | None) -> None:
    if row is not None:
        warn_of_weak_pivot(f"the pivot of row {row}")

"""A stand-in for `sksparse.cholmod`: all of scikit-sparse 0.4, and the factors of 0.5.

>>> import scipy.sparse
>>> from cholla.cholmod import cholesky
>>> factor = cholesky(scipy.sparse.csc_matrix([[4.0, 2.0], [2.0, 5.0]]))
>>> factor([8.0, 12.0])
array([1., 2.])

`cholesky` is that of 0.4 unless it is given a keyword of 0.5. The manual's page `cholmod.md` lists what differs.
"""

from typing import Any

from .._arguments import Matrix
from . import _version4, _version5
from ._errors import (
    CholmodError,
    CholmodGpuProblemError,
    CholmodInvalidError,
    CholmodInvalidInputError,
    CholmodNotInstalledError,
    CholmodNotPositiveDefiniteError,
    CholmodOutOfMemoryError,
    CholmodOverflowError,
    CholmodSmallDiagonalWarning,
    CholmodTooLargeError,
    CholmodTypeConversionWarning,
    CholmodWarning,
)
from ._symbolic import MODES
from ._version4 import Factor, analyze, analyze_AAt, cholesky_AAt
from ._version5 import CholeskyFactor, cho_factor, cho_solve, ldl, ldl_factor

__all__ = [
    "CholeskyFactor",
    "CholmodError",
    "CholmodGpuProblemError",
    "CholmodInvalidError",
    "CholmodInvalidInputError",
    "CholmodNotInstalledError",
    "CholmodNotPositiveDefiniteError",
    "CholmodOutOfMemoryError",
    "CholmodOverflowError",
    "CholmodSmallDiagonalWarning",
    "CholmodTooLargeError",
    "CholmodTypeConversionWarning",
    "CholmodWarning",
    "Factor",
    "analyze",
    "analyze_AAt",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cholesky_AAt",
    "ldl",
    "ldl_factor",
]

# Programs list the choices of 0.4 from the keys of these two.
_modes = dict.fromkeys(MODES)
_ordering_methods = dict(_version4.METHODS)


def cholesky(A: Matrix, beta: float = 0, *arguments: Any, **keywords: Any) -> Any:  # noqa: ANN401
    """Factors `A + beta * I`, in the manner of the version whose keywords it is given.

    By default it is `cholesky(A, beta=0, mode="auto", ordering_method="default", use_long=None)` of 0.4, which reads
    the lower triangle and returns a `Factor`. See `analyze` for the options.

    With `lower`, `order`, `sym_kind` or `supernodal_mode` it is that of 0.5, which returns the triangle and the
    permutation of a `cho_factor`: R and p, or L and p if `lower`. With `order=None` it returns the triangle alone.
    """
    is_later = not keywords.keys().isdisjoint(("lower", "order", "sym_kind", "supernodal_mode"))
    return (_version5.cholesky if is_later else _version4.cholesky)(A, beta, *arguments, **keywords)


# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

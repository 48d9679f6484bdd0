"""Loading whatever a file holds."""

import os
from typing import Unpack

from . import _native
from ._analysis import Analysis, Options
from ._arguments import Path
from ._cholesky import Cholesky
from ._indefinite import Ldlt
from ._pickling import read_saved


def load(path: Path, **options: Unpack[Options]) -> Cholesky | Ldlt | Analysis:
    """Reads what the `save` of a `Cholesky`, an `Ldlt` or an `Analysis`, or the command `cholla factor`, wrote.

    Unlike a pickle, such a file cannot run code, and a damaged one raises `ValueError`. Of the options, those for
    threads, memory and the device apply, and `allow_singular` for later refactorizations. An `Ldlt` that the Rust
    library saved without its matrix solves only with `refine=False`, until it is refactored.
    """
    analysis, factor = read_saved(os.fsdecode(path), options)
    if factor is None:
        return analysis
    if isinstance(factor, _native.Ldlt):
        return Ldlt.__new__(Ldlt)._adopt(factor, analysis)
    return Cholesky.__new__(Cholesky)._adopt(factor, analysis)

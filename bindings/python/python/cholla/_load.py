"""Loading whatever a file holds."""

import os
from typing import Any, Unpack

from . import _native
from ._analysis import Analysis, Options
from ._arguments import Path
from ._cholesky import Cholesky
from ._indefinite import Ldlt, SemidefiniteCholesky
from ._mixed import MixedCholesky
from ._normal import NormalEquations
from ._pickling import Saved, read_saved
from ._schur import Schur

_CLASSES: dict[type, type[Saved]] = {
    _native.Cholesky: Cholesky,
    _native.Ldlt: Ldlt,
    _native.Semidefinite: SemidefiniteCholesky,
    _native.Schur: Schur,
    _native.Mixed: MixedCholesky,
    _native.Normal: NormalEquations,
}


def load(path: Path, **options: Unpack[Options]) -> Cholesky | Ldlt | Analysis:
    """Reads what the `save` of a factor or an `Analysis`, or the command `cholla factor`, wrote.

    The result has the class that was saved. Besides those of the annotation, that may be `SemidefiniteCholesky`,
    `Schur`, `MixedCholesky` or `NormalEquations`, so code that is type-checked narrows it with `isinstance`.

    Unlike a pickle, such a file cannot run code, and a damaged one raises `ValueError`. Of the options, those for
    threads, memory, the scratch folder and the device apply, and `allow_singular` for later refactorizations. An `Ldlt`
    or a `SemidefiniteCholesky` that the Rust library saved without its matrix solves only with `refine=False`, until it
    is refactored.
    """
    analysis, factor = read_saved(os.fsdecode(path), options)
    if factor is None:
        return analysis
    kind: Any = _CLASSES[type(factor)]
    return kind.__new__(kind)._adopt(factor, analysis)  # type: ignore[no-any-return]

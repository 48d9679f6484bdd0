"""The two ways in which a solver pickles: as its saved factor, or as its inputs."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.linalg import LinAlgError

from . import _native
from ._analysis import Analysis, Options, native_options, saved_bytes, usable_here, with_absolute_scratch
from ._arguments import Path, sparse
from ._operator import Inverse

Savable = _native.Cholesky | _native.Ldlt | _native.Semidefinite | _native.Schur | _native.Mixed | _native.Normal


class Saved:
    """A factor that the library can save. It pickles as the bytes of such a file."""

    _native: Savable
    analysis: Analysis

    def _adopt(self, native: Savable, analysis: Analysis) -> Self:
        self._native, self.analysis, self.dtype = native, analysis, np.dtype(native.dtype())
        if isinstance(self, Inverse):
            Inverse.__init__(self, self.dtype, analysis.shape[0])
        return self

    def save(self, path: Path) -> None:
        """Writes a file for `cholla.load` or the command line. It appears whole or not at all."""
        self._native.save(os.fsdecode(path))

    def _whole_bytes(self) -> int:
        """The size of the factor, in memory and on disk together."""
        return self.analysis.factor_bytes(self.dtype)

    def __getstate__(self) -> tuple[Any, ...]:
        if self.analysis.scratch is not None and self._whole_bytes() > self.analysis._native.memory_limit():
            raise MemoryError(
                "a pickle or a copy needs the factor in memory, but it passes the memory limit and can be kept only in "
                "the scratch folder; use its save method and cholla.load"
            )
        return saved_bytes(self._native.save), self.analysis._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        analysis, factor = read_saved(state[0], usable_here(state[1]))
        if factor is None:
            raise ValueError("the pickle of a factor holds only an analysis")
        self._adopt(factor, analysis)


def read_saved(source: bytes | str, options: Options) -> tuple[Analysis, Savable | None]:
    """What some bytes hold, or the file that a string names."""
    analysis, factor, marked = _native.load(source, native_options(options))
    if isinstance(factor, _native.Ldlt | _native.Semidefinite) and marked is not None:
        matrix, is_symmetric = marked
        factor.keep(sparse(matrix)._replace(is_symmetric=is_symmetric))
    return Analysis.__new__(Analysis)._adopt(analysis, options), factor


class Recomputed:
    """Pickles as its inputs, from which the same bits follow. It holds copies of them, which nothing changes."""

    # Makes an equal object. None after a failed refactorization.
    _recipe: Callable[[], Any] | None

    def _remember(self, *arguments: object, **options: object) -> None:
        """Notes the arguments of the constructor."""
        copies = {name: copy.deepcopy(value) for name, value in with_absolute_scratch(options).items()}
        self._recipe = functools.partial(type(self), *arguments, **copies)

    @contextlib.contextmanager
    def _refactoring(self, use: Callable[[], object]) -> Iterator[None]:
        """Forgets the recipe, unless the arguments are refused and `use` shows that the factor is as it was."""
        recipe, self._recipe = self._recipe, None
        try:
            yield
        except (TypeError, ValueError):
            with contextlib.suppress(LinAlgError):
                use()
                self._recipe = recipe
            raise

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        if self._recipe is None:
            raise LinAlgError("the last factorization failed, so there is no factor to pickle")
        return self._recipe, ()


def refactored(make: Callable[[], Any], *arguments: object, **keywords: object) -> object:
    """The recipe of a factor whose pattern is that of an earlier matrix."""
    factor = make()
    factor.refactor(*arguments, **keywords)
    return factor

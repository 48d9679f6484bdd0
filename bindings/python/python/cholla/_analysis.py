"""The options that all solvers share, and the analysis of a pattern."""

import functools
import io
import os
import pathlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arguments import Array, Matrix, Path, Sparse, count, indices, pattern, positions, scalar_type
from ._errors import DeviceError
from ._storage import Source, Storage


class Options(TypedDict, total=False):
    """The keyword arguments of the solvers.

    Attributes
    ----------
    threads
        The number of workers, the calling thread included. By default ``CHOLLA_NUM_THREADS``, or else
        ``OMP_NUM_THREADS``, or else one for each core that the process may use.
    ordering
        "auto" (the default), "amd", "nd" or "natural"; or the rows in the order to eliminate them; or the `Analysis`
        of a matrix that has since gained rows at its end, whose order is kept with the new rows last. Even a
        natural or given order keeps only its fill: independent rows may move, so always use `permutation` with L.
    reuse
        How many factorizations will share the analysis; by default 1. More buy a better ordering.
    keep_last
        Rows to eliminate after all others, in this order.
    future_entries
        `(rows, columns)` of entries that the matrix does not store yet, but that an update or `refactor` may bring.
    allow_singular
        Whether definite factors accept a matrix that is singular to working precision while its pivots are positive,
        as an interior point method needs. By default they raise `NotPositiveDefiniteError`.
    memory_limit
        The most bytes of memory that a factor may take. By default what the system allows, or with `scratch` three
        quarters of the memory that is free.
    scratch
        A folder on a disk, in which a factor that passes `memory_limit` keeps the rest. The results have the same bits
        as in memory, unless pivoting must skip a trial that does not fit even so. The files have no names, and vanish
        with the factor or the process. Work that needs the whole factor in memory, such as an update, the selected
        inverse or a pickle, then raises `MemoryError`.
    device
        Where to factor and solve: "cpu" (the default), "auto", "cuda" or "cuda:N".
    device_memory
        The most bytes to take on the device. By default four fifths of its memory.
    device_streams
        The CUDA streams that compute, from 1 to 32; by default 4.
    device_threshold
        Overrules the cost model: subtrees of more operations than this go to the device.
    """

    threads: int | None
    ordering: "str | ArrayLike | Analysis"
    reuse: int
    keep_last: ArrayLike
    future_entries: tuple[ArrayLike, ArrayLike]
    allow_singular: bool
    memory_limit: int | None
    scratch: Path | None
    device: str
    device_memory: int | None
    device_streams: int | None
    device_threshold: float | None


_OF_THE_PATTERN = {"ordering", "keep_last", "future_entries"}
_COUNTS = "threads", "memory_limit", "device_memory", "device_streams"

# Solvers that ask for the same number of threads share them.
_executor = functools.cache(_native.Executor)


def native_options(options: Options, known: Collection[str] = tuple(Options.__annotations__)) -> _native.Options:
    """Converting them takes longer than a tiny solve, so the defaults are converted once."""
    return _converted(options, known) if options else _defaults()


@functools.cache
def _defaults() -> _native.Options:
    return _converted({}, ())


def _converted(options: Options, known: Collection[str]) -> _native.Options:
    for name in options.keys() - set(known):
        raise TypeError(f"unknown option {name!r}; the options here are {', '.join(known)}")
    given: dict[str, Any] = dict(options)
    counts = {name: None if given.get(name) is None else count(given[name], name) for name in _COUNTS}
    ordering = given.get("ordering", "auto")
    if isinstance(ordering, Analysis):
        ordering = ordering._native
    elif not isinstance(ordering, str):
        ordering = indices(ordering, "ordering")
    future = given.get("future_entries", ((), ()))
    if not isinstance(future, tuple) or len(future) != 2:
        raise TypeError("future_entries must be a tuple (rows, columns), as `nonzero` gives")
    threshold, scratch = given.get("device_threshold"), given.get("scratch")
    if not isinstance(scratch, str | bytes | os.PathLike | None):
        raise TypeError(f"scratch must be the path of a folder, not {type(scratch).__name__}")
    choices = {
        "executor": _executor(counts.pop("threads")),
        "ordering": ordering,
        "reuse": count(given.get("reuse", 1), "reuse"),
        "keep_last": indices(given.get("keep_last", ()), "keep_last"),
        "future_entries": tuple(each.ravel() for each in positions(*future)),
        "allow_singular": bool(given.get("allow_singular", False)),
        "scratch": None if scratch is None else os.fsdecode(scratch),
        "device": str(given.get("device", "cpu")),
        "device_threshold": None if threshold is None else float(threshold),
    }
    return _native.Options(choices | counts)


def with_absolute_scratch(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options to keep for a pickle, which may be loaded in another working folder."""
    scratch = options.get("scratch")
    return dict(options) if scratch is None else {**options, "scratch": os.path.realpath(os.fsdecode(scratch))}


class Analysis:
    """The ordering and the plan for one pattern. It serves any number of factors, of any kind and dtype.

    Parameters
    ----------
    A
        A square matrix. Only the positions of its stored entries are read, stored zeros included.
    **options
        See `Options`.

    Attributes
    ----------
    shape
        That of the matrix.
    nnz_a, nnz_l
        The entries of one triangle of the matrix, and those of the exact factor.
    flops
        The sum of the squares of the factor's column counts: very nearly the operations of a factorization.
    ordering
        The ordering that was used: "amd", "nd", "metis", "natural" or "given".
    """

    # The analysed matrix, if it is known.
    _sources: tuple[Source, ...] = ()

    def __init__(self, A: Matrix, **options: Unpack[Options]) -> None:
        self._adopt(_native.Analysis(pattern(A), native_options(options)), options)
        if not isinstance(A, Sparse):
            self._sources = (Source(A, is_analysed=True),)

    def _adopt(self, native: _native.Analysis, options: Options) -> Self:
        self._native = native
        kept = with_absolute_scratch(options)
        self._options: Any = {name: value for name, value in kept.items() if name not in _OF_THE_PATTERN}
        order, self.nnz_a, self.nnz_l, self.flops, self.ordering = native.figures()
        self.shape = order, order
        return self

    @functools.cached_property
    def _storage(self) -> Storage:
        return Storage(self._native, *self._native.storage())

    @property
    def permutation(self) -> Array:
        """The rows p in elimination order. A Cholesky L is the factor of `A[p][:, p]`. An `Ldlt` has its own order."""
        return self._native.permutation()

    def l_pattern(self) -> Matrix:
        """A `csc_array` with a one in each place where a Cholesky L is structurally nonzero, in elimination order."""
        return self._native.l_pattern()

    def factor_bytes(self, dtype: DTypeLike = np.float64) -> int:
        """The bytes that a whole factor will take on this processor."""
        return self._native.factor_bytes(np.empty(0, scalar_type(dtype)))

    def least_memory(self, dtype: DTypeLike = np.float64, *, ldlt: bool = False) -> int:
        """The least `memory_limit` under which a factor can be made with `scratch`, on this analysis's threads.

        It is that of a `Cholesky`, or with `ldlt` that of an `Ldlt`, whose fronts and delayed columns may need more.
        """
        return self._native.least_memory(np.empty(0, scalar_type(dtype)), bool(ldlt))

    def disk_bytes(self, dtype: DTypeLike = np.float64) -> int:
        """The bytes of disk that a `Cholesky` takes under `memory_limit`, which are none if it fits.

        It raises `MemoryError` if the limit is below `least_memory`.
        """
        return self._native.disk_bytes(np.empty(0, scalar_type(dtype)))

    @property
    def scratch(self) -> str | None:
        """The folder of the option `scratch`, or None."""
        return self._native.scratch()

    @property
    def disk_written_bytes(self) -> int:
        """The bytes that all its factors have written to the scratch folder so far."""
        return self._native.disk_written_bytes()

    @property
    def disk_read_bytes(self) -> int:
        """The bytes that all its factors have read from the scratch folder so far."""
        return self._native.disk_read_bytes()

    def save(self, path: Path) -> None:
        """Writes a file for `cholla.load` or the command line. It appears whole or not at all."""
        self._native.save(os.fsdecode(path))

    def __getstate__(self) -> tuple[Any, ...]:
        for source in self._sources:
            source.settle(self._storage, is_real=False)
        return saved_bytes(self._native.save), self._options, *self._sources

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        options, self._sources = usable_here(state[1]), state[2:]
        self._adopt(_native.load(state[0], native_options(options))[0], options)

    def __repr__(self) -> str:
        order = self.shape[0]
        return f"<{order}x{order} Analysis with ordering={self.ordering}, nnz_l={self.nnz_l}, flops={self.flops:.3g}>"


def usable_here(options: Options) -> Options:
    """The options of a pickle, which may have been made on a machine with other folders or another GPU."""
    if (scratch := options.get("scratch")) is not None and not pathlib.Path(os.fsdecode(scratch)).is_dir():
        options = options | Options(scratch=None)
    device = str(options.get("device", "cpu"))
    if device.startswith("cuda"):
        try:
            gpus = [gpu[0] for gpu in _native.devices()]
        except DeviceError:
            gpus = []
        if f"cuda:{int(device.partition(':')[2] or 0)}" not in gpus:
            return options | Options(device="cpu")
    return options


def saved_bytes(save: Callable[[Callable[[bytes], object]], None]) -> bytes:
    stream = io.BytesIO()
    save(stream.write)
    return stream.getvalue()


def chosen_analysis(A: Matrix, analysis: Analysis | None, options: Options) -> Analysis:
    """The one given, or else a new one."""
    if analysis is None:
        return Analysis(A, **options)
    if not isinstance(analysis, Analysis):
        raise TypeError(f"analysis must be a cholla.Analysis, not {type(analysis).__name__}")
    if options:
        raise TypeError(f"{', '.join(options)} must be given to the analysis, which is made already")
    return analysis

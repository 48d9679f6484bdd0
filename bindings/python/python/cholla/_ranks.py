"""The ranks of an mpi4py communicator, and steps that succeed or fail on all of them.

A rank that raised by itself would leave the others waiting. So whatever may raise runs inside `Ranks.each`, Ctrl-C
waits for the next such step, and whatever depends on an argument's dtype is decided from the dtypes of all ranks.
"""

import functools
import itertools
import pickle
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from . import _native
from ._arguments import Array, DType, scalar_type

try:
    from mpi4py import MPI
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("cholla.mpi needs mpi4py: pip install 'cholla[mpi]'", name=missing.name) from missing

Comm: TypeAlias = Any
_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S")


class _Call(threading.local):
    """The public call that this thread is in."""

    # Its name, and the numbers of the objects that it was given. All ranks must have the same.
    identity: tuple[object, ...] | None = None
    is_in_step = False
    # The handler of a Ctrl-C that came between two steps.
    interrupt: Callable[[], object] | None = None

    def deliver(self) -> None:
        interrupt, self.interrupt = self.interrupt, None
        if interrupt is not None:
            interrupt()


_call = _Call()


def collective(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks a public call that is made of steps."""

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if _call.identity is not None:
            return function(*arguments, **keywords)
        # Only the main thread hears signals.
        handler = signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None

        def defer(number: int, frame: FrameType | None) -> None:
            assert callable(handler)
            _call.interrupt = functools.partial(handler, number, frame)
            if _call.is_in_step:
                _call.deliver()

        if callable(handler):
            signal.signal(signal.SIGINT, defer)
        given = (*arguments, *keywords.values())
        _call.identity = function.__qualname__, *(each._serial for each in given if hasattr(each, "_serial"))
        try:
            return function(*arguments, **keywords)
        finally:
            _call.identity = None
            if callable(handler):
                signal.signal(signal.SIGINT, handler)
            _call.deliver()

    return call


@functools.cache
def _keyval() -> int:
    """The attribute under which a communicator keeps the extension's copy of it, until it is freed."""
    return int(MPI.Comm.Create_keyval())


def _sendable(error: BaseException) -> BaseException:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return error


class Ranks:
    """Every method is collective."""

    def __init__(self, comm: Comm | None) -> None:
        self.comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(self.comm, MPI.Intracomm) or not self.comm:
            raise TypeError(f"comm must be an intracommunicator of mpi4py that this process is in, not {comm!r}")
        self._check_running()
        if self.comm.Get_attr(_keyval()) is None:
            self.comm.Set_attr(_keyval(), (_native.Communicator(self.comm.handle), itertools.count()))
        kept: tuple[_native.Communicator, itertools.count[int]] = self.comm.Get_attr(_keyval())
        # The second numbers the analyses and the factors.
        self.native, self.serials = kept

    def _check_running(self) -> None:
        if not MPI.Is_initialized() or MPI.Is_finalized():
            raise RuntimeError("MPI is not initialized, or is finalized already")
        if not self.comm:
            raise RuntimeError("the communicator has been freed")

    def each(self, step: Callable[[], _R]) -> _R:
        """This rank's result, unless the step raises on any rank. All then raise what the lowest of those did."""
        return self.sharing(step, lambda _: None)[0]

    def sharing(self, step: Callable[[], _R], summary: Callable[[_R], _S]) -> tuple[_R, list[_S]]:
        """Like `each`, with a summary of the result of every rank."""
        self._check_running()
        own = None
        try:
            try:
                _call.is_in_step = True
                _call.deliver()
                result = step()
                outcome: tuple[BaseException | None, _S | None] = None, summary(result)
            finally:
                _call.is_in_step = False
        except BaseException as error:
            own, outcome = error, (_sendable(error), None)
        identities, outcomes = zip(*self.comm.allgather((_call.identity, outcome)), strict=True)
        if len(set(identities)) > 1:
            raise ValueError("the ranks differ in their call, or in its factor or analysis")
        # A rank that was only told to stop does not know why.
        failures = [(type(e) is InterruptedError, rank, e) for rank, (e, _) in enumerate(outcomes) if e is not None]
        if not failures:
            return result, [shared for _, shared in outcomes]
        _, rank, first = min(failures)
        if own is not None and (rank == self.comm.rank or (type(own), str(own)) == (type(first), str(first))):
            raise own
        first.add_note(f"This was raised on rank {rank}.")
        raise first

    def typed(self, step: Callable[[], _R], *arrays: Callable[[_R], Array]) -> tuple[_R, DType]:
        """Like `each`, with the scalar type for some arrays of the results. Empty ones count only if all are."""

        def types(result: _R) -> list[tuple[DType, int]]:
            return [(scalar_type(array.dtype), array.size) for array in (of(result) for of in arrays)]

        result, found = self.sharing(step, types)
        every = [pair for own in found for pair in own]
        return result, scalar_type(*([dtype for dtype, size in every if size] or [dtype for dtype, _ in every]))

    def whole(self, rows: Array) -> Array:
        """The rows of all ranks, one range after another."""
        parts = self.comm.allgather(rows)
        return self.each(lambda: np.concatenate(parts))

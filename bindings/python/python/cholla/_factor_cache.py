"""The factors of one pattern, kept from a forward pass to its backward pass.

A factor is found by the values that it was computed from, bit for bit, so it cannot be stale. What is kept only decides
how often a matrix is factored.

A call that will be differentiated asks for a ticket. While that lives, the factors of the call stay as they are. Any
other factor is idle: it can still be found, but the next new matrix is refactored into its memory. So there are never
more factors than were once needed at the same time.
"""

import os
import threading
import weakref
from collections import OrderedDict, deque
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from . import _native
from ._analysis import Analysis
from ._arguments import Array, plain
from ._cholesky import Cholesky
from ._indefinite import Ldlt
from ._stored_entries import StoredEntries


class Results(NamedTuple):
    """`gradient` is that of `log_det` by the values, as PyTorch defines it. It is empty unless it was asked for."""

    x: Array
    log_det: Array
    gradient: Array
    ticket: Array


class _Key:
    """Contiguous values, which are equal to others if they have the same type and bits."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._hash = int(values.view(np.uint32).sum(dtype=np.uint32))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Key) or self.values.dtype != other.values.dtype:
            return False
        return np.array_equal(self.values.view(np.uint32), other.values.view(np.uint32))


class _Kept:
    """A factor with its values, and the number of uses that living tickets have of it."""

    def __init__(self, key: _Key, factor: Cholesky | Ldlt) -> None:
        self.key, self.factor, self.log_det, self.uses = key, factor, factor.log_det(), 0
        own = factor.factor_bytes() if isinstance(factor, Ldlt) else factor.analysis.factor_bytes(factor.dtype)
        self.bytes = own + key.values.nbytes


class FactorCache:
    """Solves and log-determinants on NumPy's arrays. Calls from several threads take turns."""

    def __init__(self, entries: StoredEntries, analysis: Analysis, is_indefinite: bool) -> None:
        self.entries, self.analysis, self.is_indefinite = entries, analysis, is_indefinite
        self.factorizations = 0
        self.restart()
        _ALL.add(self)

    def restart(self) -> None:
        """Forgets everything. No call may be running."""
        self._lock = threading.Lock()
        self._kept: dict[_Key, _Kept] = {}
        # From the least recently used.
        self._idle: OrderedDict[_Kept, None] = OrderedDict()
        # A ticket may die on any thread and inside any call, so it only leaves its factors here.
        self._returned: deque[list[_Kept]] = deque()
        # The memory of a factorization that has failed.
        self._spare: Cholesky | Ldlt | None = None
        self._inverter = _native.Inverter()
        self._held_bytes = 0

    def clear(self, waits: bool = True) -> None:
        """Frees all that no ticket holds. Unless it `waits`, it does nothing while a call is running."""
        if not self._lock.acquire(waits):
            return
        try:
            self._collect()
            while self._idle:
                self._evict()
            self._spare, self._inverter = None, _native.Inverter()
        finally:
            self._lock.release()

    def held_bytes(self) -> int:
        """The memory of the factors that tickets hold."""
        with self._lock:
            self._collect()
            return self._held_bytes

    def evaluate(self, values: Array, b: Array, *, with_gradient: bool, holds: bool, raises: bool) -> Results:
        """For `b` of shape `(..., n, k)`, and `values` of its type and of a shape `(..., nnz)` that broadcasts to it.

        Unless it `holds`, the ticket keeps no factor. Unless it `raises`, a matrix that cannot be factored gives NaN.
        """
        batch = values.shape[:-1]
        x, log_det = np.empty(b.shape, b.dtype), np.empty(batch, values.real.dtype)
        gradient = np.empty(values.shape if with_gradient else (*batch, 0), values.dtype)
        # The right-hand sides that share a matrix are solved together, as more columns.
        shared = [axis for axis, length in enumerate(batch) if length == 1]
        last = range(-len(shared) - 1, -1)
        sides, solutions = np.moveaxis(b, shared, last), np.moveaxis(x, shared, last)
        ticket, used = np.zeros(1, np.uint8), list[_Kept]()
        with self._lock:
            give_back = weakref.finalize(ticket, self._give_back, self._returned, used)
            for index in np.ndindex(batch):
                own = tuple(at for at, length in zip(index, batch, strict=True) if length != 1)
                try:
                    kept = self._find(values[index])
                    if holds:
                        used.append(self._hold(kept))
                    log_det[index] = kept.log_det
                    if with_gradient:
                        self.entries.gradient(self._inverter.stored_values(kept.factor._native), gradient[index])
                    if x.size:
                        side = sides[own]
                        solutions[own] = _solve(kept.factor, side.reshape(len(side), -1), raises).reshape(side.shape)
                except (ValueError, LinAlgError) as error:
                    if raises:
                        # The traceback would keep the ticket alive.
                        give_back()
                        if own:
                            error.add_note(f"It is the matrix at {list(own)} in the batch, counted from 0.")
                        raise
                    log_det[index] = gradient[index] = solutions[own] = np.nan
        return Results(x, log_det, gradient, ticket)

    def _give_back(self, returned: deque[list[_Kept]], used: list[_Kept]) -> None:
        """As a method, this keeps the cache alive for as long as any ticket is."""
        returned.append(used)

    def _collect(self) -> None:
        while self._returned:
            for kept in self._returned.popleft():
                kept.uses -= 1
                if not kept.uses:
                    self._idle[kept] = None
                    self._held_bytes -= kept.bytes

    def _evict(self) -> Cholesky | Ldlt:
        kept, _ = self._idle.popitem(last=False)
        del self._kept[kept.key]
        return kept.factor

    def _hold(self, kept: _Kept) -> _Kept:
        if not kept.uses:
            del self._idle[kept]
            self._held_bytes += kept.bytes
        kept.uses += 1
        return kept

    def _find(self, values: Array) -> _Kept:
        """The factor of these values, which is computed if there is none."""
        self._collect()
        key = _Key(np.ascontiguousarray(values))
        if (kept := self._kept.get(key)) is None:
            key.values = key.values.copy()
            kept = self._kept[key] = _Kept(key, self._factor(key.values))
        if not kept.uses:
            self._idle[kept] = None
            self._idle.move_to_end(kept)
        return kept

    def _factor(self, values: Array) -> Cholesky | Ldlt:
        matrix = self.entries.lower(values)
        self.factorizations += 1
        if self._spare is None and self._idle:
            self._spare = self._evict()
        if self._spare is not None and self._spare.dtype == values.dtype:
            self._spare.refactor(matrix)
        else:
            self._spare = None
            self._spare = (Ldlt if self.is_indefinite else Cholesky)(matrix, self.analysis)
        if isinstance(self._spare, Ldlt) and self._spare.rank < matrix.rows:
            raise LinAlgError(f"the matrix is singular: it has rank {self._spare.rank} and order {matrix.rows}")
        factor, self._spare = self._spare, None
        return factor


def _solve(factor: Cholesky | Ldlt, b: Array, raises: bool) -> Array:
    """A column that is not finite gives NaN and leaves the others alone, as in any other operation on tensors."""
    try:
        return factor.solve(plain(b, factor.dtype))
    except (ValueError, LinAlgError):
        if b.shape[1] > 1:
            return np.hstack([_solve(factor, column[:, np.newaxis], raises) for column in b.T])
        if raises and np.isfinite(b).all():
            raise
        return np.full_like(b, np.nan)


_ALL: weakref.WeakSet[FactorCache] = weakref.WeakSet()


def _restart_interrupted() -> None:
    """The child of a fork does not have the thread that would finish a call and release its lock."""
    for cache in _ALL:
        if cache._lock.locked():
            cache.restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_interrupted)

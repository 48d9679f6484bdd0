"""Sparse solves and log-determinants that JAX can differentiate.

>>> import cholla.jax, jax
>>> pattern = cholla.jax.Pattern.from_indices([0, 1, 1], [0, 0, 1], 2)
>>> jax.grad(pattern.log_det)(jax.numpy.array([4.0, 2.0, 5.0])).tolist()
[0.3125, -0.25, 0.25]
"""

import itertools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arguments import Array, Matrix, count
from ._differentiable import SECOND_DERIVATIVE, DifferentiablePattern, RecentPatterns
from ._factor_cache import FactorCache
from ._stored_entries import StoredEntries, entries_of, expanded, order_of

try:
    import jax
except ModuleNotFoundError as error:
    error.add_note("cholla.jax needs JAX, which `pip install 'cholla[jax]'` installs.")
    raise
import jax.numpy as jnp
from jax.core import ShapedArray, Tracer
from jax.experimental.sparse import BCOO, BCSR
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

__all__ = ["Pattern", "clear_cache", "log_det", "solve", "solve_and_log_det"]

# The number of no ticket.
_NO_TICKET = np.zeros((), np.int32)
# About what Python takes for a ticket itself.
_TICKET_BYTES = 1024


class _Host:
    """The side of a pattern that runs on NumPy's arrays.

    Compiled code cannot own a Python object. So the tickets of a forward pass wait here, and the code passes their
    numbers to the solves of the backward pass, which drop them. Since that pass may never come, the oldest are also
    dropped when too much is held.
    """

    def __init__(self, cache: FactorCache) -> None:
        self.cache, self.limit = cache, 2**31
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self._tickets: OrderedDict[int, Array] = OrderedDict()
        # Unsigned indices spare JAX a test for negative ones.
        self._rows, self._columns = cache.entries.rows.astype(np.uint32), cache.entries.columns.astype(np.uint32)

    def keep(self, ticket: Array) -> Array:
        """Keeps a ticket, and gives its number."""
        with self._lock:
            tickets = self._tickets
            while tickets and self.cache.held_bytes() + _TICKET_BYTES * len(tickets) > self.limit:
                tickets.popitem(last=False)
            number = 1 + next(self._numbers) % np.iinfo(np.int32).max
            tickets[number] = ticket
        return np.array(number, np.int32)

    def drop(self, numbers: Array) -> None:
        with self._lock:
            for number in numbers.ravel().tolist():
                self._tickets.pop(number, None)

    def clear(self, waits: bool = True) -> None:
        """The garbage collector may call this from within any other method, and then it must not wait for a lock."""
        self._tickets = OrderedDict()
        self.cache.clear(waits)

    def product(self, values: jax.Array, x: jax.Array) -> jax.Array:
        """`A @ x`. See `StoredEntries` for the weights."""
        entries, result = (self.cache.entries.weights.astype(values.dtype) * values)[..., None], jnp.zeros_like(x)
        for to, of, numbers in (self._rows, self._columns, entries), (self._columns, self._rows, entries.conj()):
            terms = numbers * x.at[..., of, :].get(mode="promise_in_bounds")
            result = result.at[..., to, :].add(terms, mode="promise_in_bounds")
        return result


@dataclass(frozen=True)
class _Request:
    """The parameter of the primitive, which is `FactorCache.evaluate`.

    Its operands are the values, b with the whole batch shape, and the number of a ticket to drop. Its results are x,
    the log-determinant, its gradient if that is asked for, and the number of a ticket for each derivative of the solve.
    """

    host: _Host
    # Whether the log-determinant is used, and so must have a derivative.
    with_log_det: bool = False
    with_gradient: bool = False
    tickets: int = 0

    def shapes(self, values: Any, b: Any) -> list[ShapedArray]:  # noqa: ANN401
        results = [ShapedArray(b.shape, b.dtype), ShapedArray(values.shape[:-1], np.finfo(values.dtype).dtype)]
        results += [ShapedArray(values.shape, values.dtype)] * self.with_gradient
        return results + [ShapedArray((), _NO_TICKET.dtype)] * self.tickets

    def run(self, *operands: ArrayLike) -> tuple[list[Array], Array]:
        """The results before the tickets, and the ticket itself."""
        values, b, dropped = map(np.asarray, operands)
        holds = self.tickets > 0
        results = self.host.cache.evaluate(values, b, with_gradient=self.with_gradient, holds=holds, raises=False)
        self.host.drop(dropped)
        return list(results[: 2 + self.with_gradient]), results.ticket

    def __call__(self, *operands: ArrayLike) -> list[Array]:
        results, ticket = self.run(*operands)
        return results + [self.host.keep(ticket) for _ in range(self.tickets)]


_primitive = Primitive("cholla_evaluate")
_primitive.multiple_results = True


def _bind(request: _Request, values: jax.Array, b: jax.Array, ticket: ArrayLike = _NO_TICKET) -> list[jax.Array]:
    b = jnp.broadcast_to(b, jnp.broadcast_shapes(values.shape[:-1], b.shape[:-2]) + b.shape[-2:])
    return list(_primitive.bind(values, b, ticket, request=request))


def _abstract(values: ShapedArray, b: ShapedArray, ticket: ShapedArray, *, request: _Request) -> list[ShapedArray]:
    # The results of a callback count as equal on all shards, which would give wrong gradients. JAX 0.10 renamed this.
    for each in values, b:
        if each.manual_axis_type.varying if hasattr(each, "manual_axis_type") else getattr(each, "vma", None):
            raise NotImplementedError("cholla.jax works inside shard_map only with check_vma=False")
    return request.shapes(values, b)


def _eager(*operands: jax.Array, request: _Request) -> list[jax.Array]:
    """Outside compiled code, an array can own its ticket."""
    results, ticket = request.run(*operands)
    placed = [each.devices() for each in operands[:2] if isinstance(each, jax.Array) and each.committed]
    device = next(iter(placed[0])) if placed and len(placed[0]) == 1 else None
    numbers = [jax.device_put(_NO_TICKET) for _ in range(request.tickets)]
    for number in numbers:
        weakref.finalize(number, id, ticket)
    return [jax.device_put(result, device) for result in results] + numbers


def _compiled(values: jax.Array, b: jax.Array, ticket: jax.Array, *, request: _Request) -> list[jax.Array]:
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in request.shapes(values, b)]
    return list(jax.pure_callback(request, shapes, values, b, ticket))


def _zero_tangent(primal: jax.Array) -> ad.Zero:
    return ad.Zero(ShapedArray(primal.shape, jax.dtypes.float0 if primal.dtype == _NO_TICKET.dtype else primal.dtype))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, request: _Request) -> tuple[list[Any], list[Any]]:
    (values, b, dropped), (of_values, of_b, _) = primals, tangents
    by_values, by_b = not isinstance(of_values, ad.Zero), not isinstance(of_b, ad.Zero)
    if request.with_gradient and by_values:
        raise NotImplementedError(SECOND_DERIVATIVE)
    solves, inverts = (by_values or by_b) and b.shape[-1] > 0, request.with_log_det and by_values
    wider = replace(request, with_gradient=request.with_gradient or inverts, tickets=request.tickets + solves)
    results = _bind(wider, values, b, dropped)
    ticket, gradient = results.pop() if solves else _NO_TICKET, results.pop(2) if inverts else None
    derivatives: list[Any] = [_zero_tangent(result) for result in results]
    if solves:
        side = of_b
        if by_values:
            # Without the checkpoint a backward pass would keep nnz × k entries of x, and not x itself.
            change = jax.checkpoint(request.host.product, prevent_cse=False)(of_values, results[0])
            side = of_b - change if by_b else -change
        derivatives[0] = _bind(_Request(request.host), values, side, ticket)[0]
    if gradient is not None:
        derivatives[1] = (gradient.conj() * of_values).real.sum(-1)
    return results, derivatives


def _transpose(cotangents: Sequence[Any], *operands: Any, request: _Request) -> list[Any]:  # noqa: ANN401
    values, b, ticket = operands
    if ad.is_undefined_primal(values):
        raise TypeError("a solve is not linear in the values, so it cannot be transposed by them")
    if isinstance(cotangents[0], ad.Zero):
        return [None, ad.Zero(b.aval), None]
    ticket = _NO_TICKET if ad.is_undefined_primal(ticket) else ticket
    return [None, _bind(_Request(request.host), values, jnp.conj(cotangents[0]), ticket)[0].conj(), None]


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, request: _Request) -> tuple[list[Any], list[int | None]]:
    if axes[0] is None and axes[1] is None:
        results = _bind(request, *operands)
        return results, [None] * len(results)
    values, b = (operands[at][None] if axes[at] is None else jnp.moveaxis(operands[at], axes[at], 0) for at in (0, 1))
    x, *others = _bind(request, values, b, operands[2])
    own, tickets = others[: 1 + request.with_gradient], others[1 + request.with_gradient :]
    own, axis = ([each[0] for each in own], None) if axes[0] is None else (own, 0)
    return [x, *own, *tickets], [0, *[axis] * len(own), *[None] * len(tickets)]


def _prune(is_used: list[bool], equation: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    """Computes no gradient that is not used, and holds no factor for a backward pass that has been removed."""
    if not any(is_used):
        return [False] * 3, None
    request = equation.params["request"]
    with_gradient, tickets = request.with_gradient and is_used[2], sum(is_used[2 + request.with_gradient :])
    results = [*equation.outvars[:2], *itertools.compress(equation.outvars[2:], is_used[2:])]
    parameters = {"request": replace(request, with_gradient=with_gradient, tickets=tickets)}
    return [True] * 3, equation.replace(outvars=results, params=parameters)


_primitive.def_impl(_eager)
_primitive.def_abstract_eval(_abstract)
mlir.register_lowering(_primitive, mlir.lower_fun(_compiled, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
partial_eval.dce_rules[_primitive] = _prune


class Pattern(DifferentiablePattern[jax.Array]):
    """The positions of the entries of a Hermitian matrix, analysed once for any number of values; see `__init__`.

    Make it outside `jit`, and let the function refer to it or take it as a static argument. A matrix that is not
    positive definite gives NaN. Arrays may be on any device: they are copied to the CPU, and the results back.
    """

    def _adopt(self, cache: FactorCache) -> None:
        super()._adopt(cache)
        self._host = _Host(cache)
        # JAX's caches of traced and compiled functions keep the host alive.
        weakref.finalize(self, self._host.clear, waits=False).atexit = False

    @property
    def cache_bytes(self) -> int:
        """The most memory for factors that wait for a backward pass in compiled code; 2 GiB unless it is set.

        Beyond it the oldest are given up, and computed again if that pass comes. Those of the last call always stay.
        """
        return self._host.limit

    @cache_bytes.setter
    def cache_bytes(self, limit: int) -> None:
        self._host.limit = count(limit, "cache_bytes")

    def clear_cache(self) -> None:
        """Frees the factors and the workspace that are kept for later calls. No result changes."""
        self._host.clear()

    @staticmethod
    def _entries_of(A: Matrix) -> StoredEntries:
        if not isinstance(A, BCOO | BCSR):
            return entries_of(A)
        (first, second), order = _indices(A), A.shape[0]
        rows = (
            first
            if isinstance(A, BCOO)
            else np.pad(expanded(first), (0, len(second) - first[-1]), constant_values=order)
        )
        # JAX pads its matrices with entries outside them.
        is_padding = (rows >= order) | (second >= order)
        return StoredEntries(np.where(is_padding, 0, rows), np.where(is_padding, 0, second), order, is_padding)

    @staticmethod
    def _on_host(indices: ArrayLike) -> ArrayLike:
        if isinstance(indices, Tracer):
            raise TypeError(
                "the indices of the matrix are traced, so they cannot be analysed; make a cholla.jax.Pattern outside "
                "the transformed function, and pass it only the values"
            )
        return indices

    @staticmethod
    def _promoted(values: jax.Array, b: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        values = jnp.asarray(values)
        b = jnp.zeros(0, values.dtype) if b is None else jnp.asarray(b)
        dtype = jnp.promote_types(jnp.result_type(values, b, float), jnp.float32)
        return values.astype(dtype), b.astype(dtype)

    def _evaluate(self, values: jax.Array, b: jax.Array, with_log_det: bool) -> tuple[jax.Array, jax.Array]:
        x, log_det = _bind(_Request(self._host, with_log_det), values, b)
        return x, log_det


def _indices(A: BCOO | BCSR) -> list[Array]:
    """The rows and the columns of a sparse matrix, or its starts and its columns."""
    if not isinstance(A, BCOO | BCSR):
        raise TypeError(f"expected a BCOO or a BCSR of jax.experimental.sparse, found {type(A).__name__}")
    order_of(A.shape)
    if A.n_batch or A.n_dense:
        raise ValueError("both dimensions of the matrix must be sparse")
    if isinstance(A, BCOO):
        return list(np.asarray(Pattern._on_host(A.indices)).T)
    return [np.asarray(Pattern._on_host(each)) for each in (A.indptr, A.indices)]


_RECENT = RecentPatterns[Pattern]()


def _pattern(A: BCOO | BCSR, indefinite: bool) -> Pattern:
    indices = _indices(A)
    return _RECENT.find((type(A), A.shape, indefinite), indices, lambda: Pattern(A, indefinite=indefinite))


def solve(A: BCOO | BCSR, b: jax.Array, *, indefinite: bool = False) -> jax.Array:
    """`Pattern.solve` for a sparse matrix whose indices are not traced. The last four patterns are remembered.

    `jax.experimental.sparse.grad` gives the gradient by A as a sparse matrix.
    """
    return _pattern(A, indefinite).solve(A.data, b)


def log_det(A: BCOO | BCSR, *, indefinite: bool = False) -> jax.Array:
    """`Pattern.log_det` for a sparse matrix; see `solve`."""
    return _pattern(A, indefinite).log_det(A.data)


def solve_and_log_det(A: BCOO | BCSR, b: jax.Array, *, indefinite: bool = False) -> tuple[jax.Array, jax.Array]:
    """`Pattern.solve_and_log_det` for a sparse matrix; see `solve`."""
    return _pattern(A, indefinite).solve_and_log_det(A.data, b)


def clear_cache() -> None:
    """Forgets the patterns that the calls on sparse matrices have remembered, with their factors."""
    _RECENT.clear()

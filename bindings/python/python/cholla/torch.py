"""Sparse solves and log-determinants that PyTorch can differentiate.

>>> import cholla.torch, torch
>>> pattern = cholla.torch.Pattern.from_indices([0, 1, 1], [0, 0, 1], 2)
>>> values = torch.tensor([4.0, 2.0, 5.0], requires_grad=True)
>>> pattern.log_det(values).backward()
>>> values.grad
tensor([ 0.3125, -0.2500,  0.2500])
"""

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from ._arguments import Array, Matrix
from ._differentiable import SECOND_DERIVATIVE, DifferentiablePattern, RecentPatterns
from ._factor_cache import FactorCache
from ._stored_entries import StoredEntries, entries_of, expanded, order_of

try:
    import torch
except ModuleNotFoundError as error:
    error.add_note("cholla.torch needs PyTorch, which `pip install 'cholla[torch]'` installs.")
    raise
from torch import Tensor
from torch.autograd import forward_ad

__all__ = ["Pattern", "clear_cache", "log_det", "solve", "solve_and_log_det"]

# An operator takes only tensors and numbers, so it finds its cache by a number.
_CACHES: weakref.WeakValueDictionary[int, FactorCache] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()

# The derivatives of a solve make tensors of nnz × k numbers, so they take this many right-hand sides at a time.
_COLUMNS_AT_ONCE = 16

_Function = TypeVar("_Function", bound=Callable[..., object])
_Results = tuple[Tensor, Tensor, Tensor, Tensor]


@torch.library.custom_op("cholla::evaluate", mutates_args=())
def _operator(
    values: Tensor, b: Tensor, ticket: Tensor | None, handle: int, with_gradient: bool, holds: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`FactorCache.evaluate`. It takes the `ticket` of an earlier call so that a compiled graph keeps that alive."""
    if (cache := _CACHES.get(handle)) is None:
        raise RuntimeError("the cholla.torch.Pattern of this graph no longer exists; keep a reference to it")
    arrays = values.numpy(force=True), b.numpy(force=True)
    results = cache.evaluate(*arrays, with_gradient=with_gradient, holds=holds, raises=True)
    x, log_det, gradient = (torch.from_numpy(array).to(values.device) for array in results[:3])
    # The tensor owns NumPy's array, so the factors are held until autograd frees what it has saved.
    return x, log_det, gradient, torch.from_numpy(results.ticket)


@_operator.register_fake
def _(values: Tensor, b: Tensor, ticket: Tensor | None, handle: int, with_gradient: bool, holds: bool) -> _Results:
    batch = values.shape[:-1]
    log_det = values.new_empty(batch, dtype=values.dtype.to_real())
    gradient = values.new_empty(values.shape if with_gradient else (*batch, 0))
    return b.new_empty(b.shape), log_det, gradient, torch.empty(1, dtype=torch.uint8, device="cpu")


@dataclass(frozen=True)
class _Structure:
    """A pattern as its derivatives need it. See `StoredEntries` for the weights."""

    handle: int
    rows: Tensor
    columns: Tensor
    weights: Tensor

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        return self.rows.to(device), self.columns.to(device), self.weights.to(device)

    def product(self, values: Tensor, x: Tensor) -> Tensor:
        """`A @ x`."""
        rows, columns, weights = self._on(x.device)
        entries, parts = (weights * values)[..., None], []
        for part in x.split(_COLUMNS_AT_ONCE, -1):
            terms, mirrored = entries * part.index_select(-2, columns), entries.conj() * part.index_select(-2, rows)
            parts.append(torch.zeros_like(part).index_add(-2, rows, terms).index_add(-2, columns, mirrored))
        return torch.cat(parts, -1)

    def outer(self, y: Tensor, x: Tensor) -> Tensor:
        """The gradient of the real part of `trace(y.mH @ A @ x)` by the values."""
        rows, columns, weights = self._on(x.device)
        total = x.new_zeros(())
        for left, right in zip(*(torch.split(each, _COLUMNS_AT_ONCE, -1) for each in (y, x)), strict=True):
            terms = left.index_select(-2, rows) * right.index_select(-2, columns).conj()
            mirrored = right.index_select(-2, rows) * left.index_select(-2, columns).conj()
            total = total + (terms + mirrored).sum(-1)
        return weights * total


@dataclass(frozen=True)
class _Request:
    """Which results a call needs beside the solution, and whether its derivatives may follow."""

    structure: _Structure
    with_log_det: bool = False
    with_gradient: bool = False
    holds: bool = False


def _apply(request: _Request, values: Tensor, b: Tensor, ticket: Tensor | None) -> _Results:
    # A tensor under `torch.func` does not tell whether an outer transform will differentiate it.
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_transformed or (torch.is_grad_enabled() and (values.requires_grad or b.requires_grad)):
        request = replace(request, holds=True)
    b = b.expand(*torch.broadcast_shapes(values.shape[:-1], b.shape[:-2]), -1, -1)
    results: _Results = _Evaluation.apply(values, b, ticket, request)  # type: ignore[no-untyped-call]
    return results


class _Evaluation(torch.autograd.Function):
    """The operator with its derivatives. Those call it again, so they share its factors and can be differentiated."""

    @staticmethod
    def forward(values: Tensor, b: Tensor, ticket: Tensor | None, request: _Request) -> _Results:
        results: _Results = _operator(values, b, ticket, request.structure.handle, request.with_gradient, request.holds)
        return results

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: _Results) -> None:  # noqa: ANN401
        (values, _, _, request), (x, _, _, ticket) = inputs, output
        ctx.request, handle = request, request.structure.handle
        # Hooks such as those of checkpointing drop the ticket, but the backward pass still needs the cache.
        ctx.cache = _CACHES.get(handle) if isinstance(handle, int) else None
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(ticket)
        ctx.save_for_backward(values, x, ticket)
        ctx.save_for_forward(values, x, ticket)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        (values, x, ticket), structure = ctx.saved_tensors, ctx.request.structure
        (of_x, of_log_det, of_gradient, _), (by_values, by_b, _, _) = cotangents, ctx.needs_input_grad
        if by_values and ctx.request.with_gradient and of_gradient is not None:
            raise NotImplementedError(SECOND_DERIVATIVE)
        of_values = y = None
        if by_values and ctx.request.with_log_det and of_log_det is not None:
            no_columns = values.new_empty((*values.shape[:-1], x.shape[-2], 0))
            gradient = _apply(_Request(structure, with_gradient=True), values, no_columns, ticket)[2]
            of_values = of_log_det[..., None] * gradient
        if of_x is not None and x.shape[-1]:
            y = _apply(_Request(structure), values, of_x, ticket)[0]
            if by_values:
                of_solve = structure.outer(-y, x).sum_to_size(values.shape)
                of_values = of_solve if of_values is None else of_values + of_solve
        return of_values, y if by_b else None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        (values, x, ticket), request, (of_values, of_b, _, _) = ctx.saved_tensors, ctx.request, tangents
        if request.with_gradient and of_values is not None:
            raise NotImplementedError(SECOND_DERIVATIVE)
        # PyTorch calls this with forward mode off, which would make an outer `jacfwd` see a constant and give zero.
        with forward_ad._set_fwd_grad_enabled(True):
            values, x = (forward_ad.unpack_dual(each, level=0).primal for each in (values, x))
            side = torch.zeros_like(x) if of_b is None else of_b
            if of_values is not None and x.shape[-1]:
                side = side - request.structure.product(of_values, x)
            with_gradient = request.with_log_det and of_values is not None
            inner = _Request(request.structure, with_gradient=with_gradient)
            of_x, log_det, gradient, _ = _apply(inner, values, side, ticket)
            of_log_det = torch.zeros_like(log_det)
            if with_gradient and of_values is not None:
                of_log_det = (gradient.conj() * of_values).sum(-1).real
        return of_x, of_log_det, torch.zeros_like(values if request.with_gradient else values[..., :0]), None

    @staticmethod
    def vmap(
        info: object, axes: tuple[Any, ...], values: Tensor, b: Tensor, ticket: Tensor | None, request: _Request
    ) -> tuple[_Results, tuple[int | None, ...]]:
        values = values[None] if axes[0] is None else values.movedim(axes[0], 0)
        b = b[None] if axes[1] is None else b.movedim(axes[1], 0)
        x, log_det, gradient, held = _apply(request, values, b, ticket)
        if axes[0] is None:
            return (x, log_det[0], gradient[0], held), (0, None, None, None)
        return (x, log_det, gradient, held), (0, 0, 0, None)


# Dynamo cannot trace a function that has its own forward mode. The later stages of the compiler can.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _traced(
    handle: int, rows: Tensor, columns: Tensor, weights: Tensor, values: Tensor, b: Tensor, with_log_det: bool
) -> tuple[Tensor, Tensor]:
    return _apply(_Request(_Structure(handle, rows, columns, weights), with_log_det), values, b, None)[:2]


class Pattern(DifferentiablePattern[Tensor]):
    """The positions of the entries of a Hermitian matrix, analysed once for any number of values; see `__init__`.

    The factors of a call live as long as its graph does. A matrix that is not positive definite raises
    `NotPositiveDefiniteError`. Tensors may be on any device: they are copied to the CPU, and the results back.
    """

    def _adopt(self, cache: FactorCache) -> None:
        super()._adopt(cache)
        self._handle, entries = next(_HANDLES), cache.entries
        _CACHES[self._handle] = cache
        # These outlive whatever mode or transform the pattern is made in.
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            self._tensors = [torch.tensor(a, device="cpu") for a in (entries.rows, entries.columns, entries.weights)]

    @staticmethod
    def _entries_of(A: Matrix) -> StoredEntries:
        if not isinstance(A, Tensor):
            return entries_of(A)
        first, second = _indices(A)
        if A.layout == torch.sparse_csc:
            return StoredEntries(second, expanded(first), A.shape[0])
        return StoredEntries(expanded(first) if A.layout == torch.sparse_csr else first, second, A.shape[0])

    @staticmethod
    def _on_host(indices: ArrayLike) -> ArrayLike:
        return _array(indices) if isinstance(indices, Tensor) else indices

    @staticmethod
    def _promoted(values: Tensor, b: Tensor | None) -> tuple[Tensor, Tensor]:
        for name, given in ("values", values), ("b", values if b is None else b):
            if not isinstance(given, Tensor) or given.layout != torch.strided:
                found = given.layout if isinstance(given, Tensor) else type(given).__name__
                raise TypeError(f"{name} must be a dense tensor, not {found}")
        b = values.new_empty(0) if b is None else b
        if b.device != values.device:
            raise ValueError(f"values is on the device {values.device}, but b is on {b.device}")
        dtype = torch.promote_types(torch.promote_types(values.dtype, b.dtype), torch.float32)
        return values.to(dtype), b.to(dtype)

    def _evaluate(self, values: Tensor, b: Tensor, with_log_det: bool) -> tuple[Tensor, Tensor]:
        results: tuple[Tensor, Tensor] = _traced(self._handle, *self._tensors, values, b, with_log_det)
        return results


def _array(indices: Tensor) -> Array:
    """Under `torch.func` even constant indices come in a wrapper, which NumPy cannot read."""
    with torch._C._DisableFuncTorch():
        return torch.func.debug_unwrap(indices).numpy(force=True)


def _indices(A: Tensor) -> list[Array]:
    """The rows and the columns of a sparse tensor, or its starts and its minor indices."""
    if not isinstance(A, Tensor) or A.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        found = A.layout if isinstance(A, Tensor) else type(A).__name__
        raise TypeError(f"expected a sparse tensor in COO, CSR or CSC layout, found {found}")
    order_of(A.shape)
    if A.dense_dim():
        raise ValueError("both dimensions of the tensor must be sparse")
    if A.layout == torch.sparse_coo:
        return list(_array(A._indices()))
    both = (A.crow_indices(), A.col_indices()) if A.layout == torch.sparse_csr else (A.ccol_indices(), A.row_indices())
    return [_array(each) for each in both]


_RECENT = RecentPatterns[Pattern]()


def _split(A: Tensor, indefinite: bool) -> tuple[Pattern, Tensor]:
    """The pattern of a sparse tensor, and its values."""
    if isinstance(A, Tensor) and A.layout == torch.sparse_coo:
        A = A.coalesce()
    indices = _indices(A)
    pattern = _RECENT.find((A.layout, A.shape, indefinite), indices, lambda: Pattern(A, indefinite=indefinite))
    return pattern, A.values()


# The compiler cannot trace sparse tensors, so these functions run between its graphs.
_uncompiled: Callable[[_Function], _Function] = torch.compiler.disable


@_uncompiled
def solve(A: Tensor, b: Tensor, *, indefinite: bool = False) -> Tensor:
    """`Pattern.solve` for a sparse tensor, whose gradient is sparse too. The last four patterns are remembered."""
    pattern, values = _split(A, indefinite)
    return pattern.solve(values, b)


@_uncompiled
def log_det(A: Tensor, *, indefinite: bool = False) -> Tensor:
    """`Pattern.log_det` for a sparse tensor; see `solve`."""
    pattern, values = _split(A, indefinite)
    return pattern.log_det(values)


@_uncompiled
def solve_and_log_det(A: Tensor, b: Tensor, *, indefinite: bool = False) -> tuple[Tensor, Tensor]:
    """`Pattern.solve_and_log_det` for a sparse tensor; see `solve`."""
    pattern, values = _split(A, indefinite)
    return pattern.solve_and_log_det(values, b)


def clear_cache() -> None:
    """Forgets the patterns that the calls on sparse tensors have remembered, with their factors."""
    _RECENT.clear()

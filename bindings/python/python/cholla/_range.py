"""A linear map that computes in one precision, applied to columns of a higher one.

Columns that fit the lower precision are only rounded. Where they or their results leave its range, each is scaled by a
power of two, which changes no digit, and its result is scaled back. Entries too far below the largest of their column
to be scaled with it make a column of their own.
"""

import contextlib
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ._arguments import Array, DType, largest, rounded
from ._errors import NotConvergedError

# It takes a list of matrices of columns, which it may overwrite, and gives a result for each.
LinearMap: TypeAlias = Callable[[list[Array]], list[Array]]


def in_range(step: LinearMap, sides: list[Array], dtype: DType, may_split: bool) -> list[Array]:
    """The results in the type `dtype`, except one that it cannot hold, which keeps the type of its side.

    Without `may_split` the entries far below the largest are rounded to zero, for a map that takes only some columns.
    """
    failure, as_given = None, [array for side in sides if (array := rounded(side, dtype)) is not None]
    if len(as_given) == len(sides):
        try:
            results = step(as_given)
            limit = np.finfo(dtype).tiny ** 0.5
            if not any(_is_small(x, b, limit).any() for x, b in zip(results, sides, strict=True)):
                return results
        except ValueError as error:
            failure = error
    try:
        with np.errstate(all="ignore"):
            results = _scaled(step, sides, dtype, may_split)
    except ValueError as error:
        raise (failure or error) from None
    if not all(np.isfinite(x).all() for x in results):
        raise ValueError("the solution is not finite: it overflows; scale the right-hand side down or the matrix up")
    return [x if (narrow := rounded(x, dtype)) is None else narrow for x in results]


def _is_small(x: Array, b: Array, limit: float) -> Array:
    """For each column of b, whether it is not zero and has a result that is nowhere above the limit."""
    is_small: Array = (largest(x) < limit) & (len(x) > 0)
    if x.shape[1] != b.shape[1]:
        is_small = np.array([is_small.any()])
    return np.asarray(is_small & b.any(axis=0) if is_small.any() else is_small)


def _times_power(array: Array, exponents: Array) -> Array:
    if array.dtype.kind != "c":
        return np.asarray(np.ldexp(array, exponents))
    result = np.empty_like(array)
    result.real, result.imag = np.ldexp(array.real, exponents), np.ldexp(array.imag, exponents)
    return result


def _scaled(step: LinearMap, sides: list[Array], dtype: DType, may_split: bool) -> list[Array]:
    info = np.finfo(dtype)
    sizes = [np.frexp(largest(side))[1] for side in sides]

    def attempt(levels: list[Array]) -> tuple[list[Array], list[Array], list[Array]]:
        """With each column's largest entry at its power of two: results, entries left out, columns that underflow."""
        shifts = [level - size for level, size in zip(levels, sizes, strict=True)]
        scaled = [_times_power(side, shift) for side, shift in zip(sides, shifts, strict=True)]
        lost = [(abs(side) < info.tiny) & may_split for side in scaled]
        try:
            found = step([np.where(out, 0, side).astype(dtype) for side, out in zip(scaled, lost, strict=True)])
        except NotConvergedError as error:
            if error.best is not None:
                error.best = _times_power(error.best.astype(sides[0].dtype), -shifts[0])
            raise
        if not all(np.isfinite(x).all() for x in found):
            raise ValueError("the result is not finite: it overflows")
        results = [_times_power(x.astype(b.dtype), -shift) for x, b, shift in zip(found, sides, shifts, strict=True)]
        rests = [np.where(out, side, 0) for side, out in zip(sides, lost, strict=True)]
        return results, rests, [_is_small(x, b, info.tiny / info.eps) for x, b in zip(found, sides, strict=True)]

    # A high level loses least to underflow. The lowest one overflows with no matrix that is within the range.
    high, top = info.maxexp // 4, info.maxexp - info.nmant
    for least, most in (high, top), (0, 0), (-high, -high):
        levels = [np.clip(size, least, most) for size in sizes]
        try:
            results, rests, underflows = attempt(levels)
            break
        except ValueError:
            if most < 0:
                raise
    if any(columns.any() for columns in underflows):
        # The columns differ in their units, or a Kronecker product lies outside the range that its factors are in.
        raised = [level + columns * (top - high) for level, columns in zip(levels, underflows, strict=True)]
        with contextlib.suppress(ValueError):
            results, rests, _ = attempt([np.minimum(level, top) for level in raised])

    def matters(rest: Array, x: Array) -> bool:
        return bool(largest(rest).max(initial=0) / info.smallest_subnormal > info.eps * abs(x).min(initial=np.inf))

    if any(map(matters, rests, results)):
        results = [x + more for x, more in zip(results, _scaled(step, rests, dtype, True), strict=True)]
    return results

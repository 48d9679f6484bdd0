"""Right-hand sides of any shape, strides and type, and results in the same form."""

from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ._arguments import Array, DType, Matrix, dense, narrows, plain, scalar_type
from ._errors import NotConvergedError
from ._range import LinearMap, in_range

_COMPLEX_OF: dict[str, DType] = {letter: np.dtype(letter.upper()) for letter in "fdg"}


class Columns:
    """A vector or matrix as columns of the type `dtype`, for a linear map that computes in that type.

    If the type is real, a complex column becomes two real ones. As a context it gives the `best` of a
    `NotConvergedError` the shape of the result.
    """

    def __init__(self, b: ArrayLike | Matrix, dtype: DType, name: str = "the right-hand side") -> None:
        array = dense(b, name)
        self.is_vector, self.is_split = array.ndim == 1, array.dtype.kind == "c" and dtype.kind != "c"
        array = array[:, np.newaxis] if self.is_vector else array
        if self.is_split:
            parts = np.ascontiguousarray(plain(array, _COMPLEX_OF[dtype.char], name)).reshape(-1).view(dtype)
            array = parts.reshape(len(array), 2 * array.shape[1])
        self.array = plain(array, dtype, name)

    def result(self, x: Array) -> Array:
        """Columns that correspond to these, in the form in which these came."""
        if self.is_split:
            x = np.ascontiguousarray(x).reshape(-1).view(_COMPLEX_OF[x.dtype.char]).reshape(len(x), x.shape[1] // 2)
        return x[:, 0] if self.is_vector else x

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, NotConvergedError) and error.best is not None:
            error.best = self.result(error.best)


def _wide_columns(b: ArrayLike | Matrix, dtype: DType) -> Columns:
    """Columns of the kind of `dtype`, real or complex, that keep their precision if it is higher."""
    b = dense(b, "the right-hand side")
    return Columns(b, np.promote_types(dtype, b.real.dtype) if narrows(b.dtype, dtype) else dtype)


def mapped(step: Callable[[Array], Array], b: ArrayLike | Matrix, dtype: DType, may_split: bool = True) -> Array:
    """`step(b)`, for a linear map of columns that computes in the type `dtype`. See `in_range`."""
    with _wide_columns(b, dtype) as columns:
        if columns.array.dtype == dtype:
            return columns.result(step(columns.array))
        return columns.result(in_range(lambda sides: [step(sides[0])], [columns.array], dtype, may_split)[0])


def all_mapped(step: LinearMap, sides: Iterable[ArrayLike], dtype: DType) -> list[Array]:
    """Like `mapped`, for a batch of maps."""
    all_columns = [_wide_columns(b, dtype) for b in sides]
    arrays = [columns.array for columns in all_columns]
    if all(array.dtype == dtype for array in arrays):
        results = step([array.copy(order="K") for array in arrays])
    else:
        results = in_range(step, arrays, dtype, True)
    return [columns.result(x) for columns, x in zip(all_columns, results, strict=True)]


def alike(b: ArrayLike | Matrix, other: ArrayLike, dtype: DType, name: str) -> tuple[Columns, Columns]:
    """A right-hand side and another argument whose columns correspond: if either is complex, both are."""
    both = dense(b, "the right-hand side"), dense(other, name)
    common = scalar_type(dtype, both[0].dtype, both[1].dtype)
    return Columns(plain(both[0], common), dtype), Columns(plain(both[1], common), dtype, name)


def by_vectors(step: Callable[[Array, Array], None], b: ArrayLike | Matrix, dtype: DType) -> Array:
    """Calls `step(b, x)` for each column."""

    def each(columns: Array) -> Array:
        given = np.asfortranarray(columns)
        x = np.empty_like(given)
        for column in range(given.shape[1]):
            step(given[:, column], x[:, column])
        return x

    return mapped(each, b, dtype)


def solve_with(
    step: Callable[[Array, Array], None], b: ArrayLike | Matrix, dtype: DType, out: Array | None, may_split: bool = True
) -> Array:
    """Calls `step(b, x)`, which sets all of x. An ordinary `b` is not copied, and nothing is cleared."""
    b = dense(b, "the right-hand side")
    is_split = b.dtype.kind == "c" and dtype.kind != "c"
    is_converted = is_split or (b.dtype != dtype and narrows(b.dtype, dtype))
    if out is not None:
        wanted = _COMPLEX_OF[dtype.char] if is_split else dtype
        if not isinstance(out, np.ndarray) or out.dtype != wanted:
            raise TypeError(f"out must be an array of {wanted}")
        flags = out.flags
        if out.shape != b.shape or not flags.writeable:
            raise ValueError(f"out must be writable and have the shape {b.shape}")
        if is_converted or not (flags.forc and flags.aligned) or np.may_share_memory(b, out):
            out[...] = plain(solve_with(step, b, dtype, None, may_split), wanted, "the solution")
        else:
            step(plain(b, dtype), out)
        return out
    if is_converted:
        return mapped(lambda columns: solve_with(step, columns, dtype, None), b, dtype, may_split)
    b = plain(b, dtype)
    x = np.empty_like(b)
    step(b, x)
    return x

"""Every form in which a matrix may come."""

import tracemalloc

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from cholla._arguments import sparse
from problems import assert_close, definite, grid, numbers, solution

COMPRESSED = [sp.csc_array, sp.csr_array, sp.csc_matrix, sp.csr_matrix]


def with_indices(A, index_type):
    A.indices, A.indptr = A.indices.astype(index_type), A.indptr.astype(index_type)
    return A


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_format(form, kind, dtype):
    A, later, b = definite(dtype), definite(dtype, seed=1), numbers(30, dtype)
    convert = getattr(sp, f"{form}_{kind}")
    factor = cholla.cholesky(convert(A))
    assert factor.dtype == factor.solve(b).dtype == dtype
    assert_close(factor.solve(b), solution(A, b), dtype)
    factor.refactor(convert(later))
    assert_close(factor.solve(b), solution(later, b), dtype)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("form", ["csc", "csr"])
@pytest.mark.parametrize("part", [sp.tril, sp.triu, sp.coo_array])
def test_either_triangle_or_both(part, form, index_type, dtype):
    A, b = definite(dtype), numbers(30, dtype)
    given = with_indices(part(A).asformat(form), index_type)
    assert_close(cholla.cholesky(given).solve(b), solution(A, b), dtype)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("convert", COMPRESSED)
def test_the_extension_gets_the_arrays_of_a_compressed_matrix(convert, index_type, dtype):
    A = with_indices(convert(definite(dtype)), index_type)
    view = sparse(A)
    assert view.values is A.data and view.indices is A.indices and view.starts is A.indptr


@pytest.mark.parametrize("convert", [*COMPRESSED, sp.coo_array])
def test_only_other_formats_make_numpy_allocate(convert):
    A = convert(grid(60, 60))
    b, x = numbers(3600), np.empty(3600)
    tracemalloc.start()
    try:
        factor = cholla.cholesky(A)
        factor.refactor(A)
        factor.solve(b, out=x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    smallest_array = 4 * 3600
    assert (peak > smallest_array) == (A.format == "coo")


def untidy(A):
    """Each entry in two halves, in descending order, with a stored zero, spare room, and nothing writable."""
    columns = [np.tile(np.arange(A.indptr[j], A.indptr[j + 1])[::-1], 2) for j in range(A.shape[1])]
    places = np.concatenate(columns)
    given = sp.csc_array((A.data[places] / 2, A.indices[places], 2 * A.indptr), shape=A.shape)
    given.data, given.indices = np.append(given.data, [0, np.nan]), np.append(given.indices, [0, -7])
    given.indptr[-1] += 1
    for array in given.data, given.indices, given.indptr:
        array.flags.writeable = False
    return given


@pytest.mark.parametrize(
    "make",
    [cholla.cholesky, cholla.Ldlt, cholla.SemidefiniteCholesky, cholla.MixedCholesky, cholla.CompressedCholesky],
    ids=lambda f: f.__name__,
)
def test_an_untidy_matrix_is_read_and_left_as_it_was(make):
    A, b = definite(), numbers(30)
    given = untidy(A)
    before = [array.tobytes() for array in (given.data, given.indices, given.indptr)]
    factor = make(given)
    factor.refactor(given)
    assert_close(factor.solve(b), solution(A, b))
    assert [array.tobytes() for array in (given.data, given.indices, given.indptr)] == before


def test_triplets_are_summed_and_left_as_they_were():
    A = sp.coo_array(([1.0, 2.0, 3.0, 5.0], ([1, 0, 1, 0], [1, 0, 1, 0])))
    assert_close(cholla.solve(A, [7, 4]), [1, 1])
    assert A.data.tolist() == [1, 2, 3, 5] and A.row.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("given", [np.int8, np.int64, np.uint16, np.longdouble, bool])
def test_other_numbers_become_double(given):
    A = sp.csr_array(np.diag([1, 2, 4]).astype(given))
    factor = cholla.cholesky(A)
    assert factor.dtype == np.float64
    assert_close(factor.solve([1, 1, 1]), 1 / A.diagonal().astype(float))


def test_strided_swapped_and_mismatched_arrays():
    A, b = definite(), numbers(30)
    given = A.copy()
    given.data = np.repeat(A.data, 2).astype(A.dtype.newbyteorder())[::2]
    given.indices = np.repeat(A.indices.astype(np.int64), 3)[::3]
    assert_close(cholla.solve(given, b), solution(A, b))


def test_a_dense_matrix():
    A, b = definite().toarray(), numbers(30)
    assert_close(cholla.solve(A, b), solution(A, b))
    assert_close(cholla.solve([[4, 2], [2, 5]], [8, 12]), [1, 2])


def test_an_empty_matrix():
    factor = cholla.cholesky(sp.csc_array((0, 0)))
    assert factor.solve([]).shape == (0,) and factor.log_det() == 0 and factor.L.shape == (0, 0)


def test_a_factor_does_not_depend_on_its_matrix_afterwards():
    A, b = definite(), numbers(30)
    expected = solution(A, b)
    factors = [cholla.cholesky(A), cholla.Ldlt(A), cholla.SemidefiniteCholesky(A), cholla.MixedCholesky(A)]
    factors.append(cholla.CompressedCholesky(A, block_size=16))
    A.data[:], A.indices[:] = np.nan, 0
    for factor in factors:
        assert_close(factor.solve(b), expected)

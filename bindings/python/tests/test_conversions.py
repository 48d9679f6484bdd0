"""Conversions of types and of storage, which must change no result."""

import copy
import pickle

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import assert_close, chain, definite, exact, numbers, solution
from test_sides import SOLVERS


def repeated(form, values):
    """The 1 x 1 matrix whose entry is the sum of these."""
    zeros = np.zeros(len(values), int)
    if form == "coo":
        return sp.coo_array((values, (zeros, zeros)))
    data = values.reshape(-1, 1, 1) if form == "bsr" else values
    return getattr(sp, f"{form}_array")((data, zeros, [0, len(values)]))


@pytest.mark.parametrize("form", ["coo", "csc", "csr", "bsr"])
@pytest.mark.parametrize(
    "values",
    [
        np.int8([100, 100, 100]),
        np.uint8([128, 128]),
        np.ones(3, bool),
        np.int32([2**30] * 5),
        np.int64([2**62] * 5),
        np.uint64([2**63 + 1] * 2),
        np.int64([2**60 + 3, -(2**60)]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_duplicate_integers_are_summed_as_numbers(form, values):
    given, total = repeated(form, values.copy()), float(sum(map(int, values)))
    assert_allclose(cholla.solve(given, [1]), 1 / total, rtol=1e-15)
    factor = cholla.cholesky([[1.0]])
    assert factor.solve(given) == total and factor @ given == total and factor.solve_rows(given, [0]) == total
    factor.update(given)
    assert_allclose(factor.solve([1]), 1 / (1 + total**2), rtol=1e-15)
    assert given.data.dtype == values.dtype and (given.data.ravel() == values).all()


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("solver", sorted(SOLVERS.keys() - {"once", "mixed", "compressed", "pcg", "schur"}))
def test_a_double_side_of_any_size_for_a_single_factor(solver, dtype):
    for unit, sizes in (1e-12, [1e-46, 1e-20]), (1e15, [1e50, 1]), (1e15, [1e-30, 1e-30]), (1, [1e-300, 1e300]):
        A, b = definite(dtype) * dtype(unit), numbers((30, 2), complex) * sizes
        x, expected = SOLVERS[solver](A)(b), solution(A, b)
        fits = abs(expected).min() > 1e-37 and abs(expected).max() < 1e37
        assert x.dtype == (np.complex64 if fits else np.complex128)
        for column in range(2):
            assert_close(x[:, column], expected[:, column], np.float32)


def test_rows_whose_units_differ_by_more_than_the_range():
    diagonal, b = np.float32([1e30, 1e-12, 1e-30]), np.array([1e45, 1e-46, 1e-60])
    factor = cholla.cholesky(sp.diags_array(diagonal))
    assert_allclose(factor.solve(b), b / diagonal, rtol=1e-6)
    assert_allclose(factor.solve(b, out=np.empty(3, np.float32)), b / diagonal, rtol=1e-6)
    for given in np.diag(b), np.eye(3) * 1e-46:
        assert_allclose(factor.solve_rows(sp.csc_array(given), [0, 1, 2]), given / diagonal[:, None], rtol=1e-6)
    with pytest.raises(ValueError, match="range of float32"):
        factor.solve(b * 1e-100, out=np.empty(3, np.float32))
    with pytest.raises(ValueError, match="overflows"):
        factor.solve([0, 0, 1e300])


def test_other_maps_of_a_single_factor():
    A, b = definite(np.float32), 1e-60 * numbers(30)
    schur, expected = cholla.Schur(A, [3, 1]), solution(A, b)
    assert_close(schur.expand(b, solution(schur.complement, schur.condense(b))), expected, np.float32)
    assert_close(cholla.Kronecker.product([A]).operator @ expected, b, np.float32)
    assert_close(cholla.pcg(exact(A), b, cholla.cholesky(A), tolerance=1e-14).x, expected)
    huge = cholla.Kronecker.product([np.float32([[1e30]])] * 2)
    assert_allclose(huge.solve([1e60]), 1, rtol=1e-6)


def test_what_a_single_factor_cannot_hold_is_refused():
    A = sp.csc_array(chain(3), dtype=np.float32)
    factor = cholla.cholesky(A)
    for call in [
        lambda: factor.refactor(chain(3) * 3e-45),
        lambda: factor.refactor(chain(3) * 1e40),
        lambda: factor.refactor_values(chain(3).data * 3e-45),
        lambda: factor.update([1e40, 0, 0]),
        lambda: cholla.Ldlt(A, shifts=1e-46),
        lambda: cholla.NormalEquations(A, [1, 1, 1e-46]),
        lambda: cholla.NormalEquations(A, delta=1e-46),
    ]:
        with pytest.raises(ValueError, match="range of float32"):
            call()
    factor.refactor(sp.diags_array([1e-50, 2, 1e-50], offsets=[-1, 0, 1], shape=(3, 3)))
    factor.update([1e-50, 0, 0])
    assert_allclose(factor.solve([2, 2, 2]), 1, rtol=1e-6)


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="long double has the range of double")
def test_long_double_below_the_range_of_double():
    tiny = np.longdouble("1e-400")
    assert_allclose(cholla.solve([[1e-200]], np.array([tiny])), 1e-200, rtol=1e-15)
    with pytest.raises(ValueError, match="range of float64"):
        cholla.cholesky(np.array([[tiny * 1e78]]))


def test_half_precision():
    x = cholla.solve(np.float16([[60000, 30000], [30000, 60000]]), np.float16([1e-4, 1e-4]))
    assert_allclose(x, float(np.float16(1e-4)) / 90000, rtol=1e-6)


def test_masks_and_imaginary_parts_are_not_dropped():
    factor, masked = cholla.cholesky(chain(2)), np.ma.masked_less([1.0, -1.0], 0)
    for call in (
        lambda: factor @ masked,
        lambda: masked @ factor,
        lambda: factor.matvec(masked),
        lambda: factor.solve([masked, masked]),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()
    for call in (
        lambda z: cholla.evolve(chain(2), [1, 1], z),
        lambda z: cholla.modes(chain(2), 1, near=z),
        lambda z: cholla.NormalEquations(chain(2), delta=z),
    ):
        with pytest.raises(TypeError, match="real"):
            call(np.complex128(1 + 1j))


def test_triangles_are_judged_in_the_precision_that_they_have():
    B = numbers((40, 30), np.float32)
    A, b = (B.T * abs(numbers(40, np.float32))) @ B, numbers(30)
    assert (A != A.T).any()
    expected = solution((exact(A) + exact(A).T) / 2, b)
    for x in cholla.solve(A, b), cholla.MixedCholesky(A).solve(b), cholla.pcg(A, b).x:
        assert_close(x, expected, np.float32)
    with pytest.raises(ValueError, match="not symmetric"):
        cholla.solve(exact(A), b)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array, sp.coo_array])
@pytest.mark.parametrize("name", ["lower", "upper"])
def test_one_call_mirrors_a_triangle_only_when_told(name, convert, dtype):
    A, b = definite(dtype).toarray(), numbers(30, dtype)
    part = np.tril(A) if name == "lower" else np.triu(A)
    with pytest.raises(ValueError, match=f"triangle='{name}'"):
        cholla.solve(convert(part), b)
    for given in part, 3 * A - 2 * part:
        given = np.where(part != 0, A, given)
        assert_close(cholla.solve(convert(given), b, triangle=name), solution(A, b), dtype)
    assert_close(cholla.solve(convert(np.diag(np.diag(A))), b), b / np.diag(A), dtype)
    with pytest.raises(ValueError, match="triangle must be"):
        cholla.solve(A, b, triangle="both")


LOWER, B = sp.csc_array(sp.tril(definite())), numbers(30)
X = solution(definite(), B)


def unsorted(A):
    places = np.concatenate([np.arange(start, end)[::-1] for start, end in zip(A.indptr, A.indptr[1:], strict=False)])
    return sp.csc_array((A.data[places], A.indices[places], A.indptr), shape=A.shape)


def triplets(A, copies=1):
    A, order = A.tocoo(), np.random.default_rng(0).permutation(copies * A.nnz) % A.nnz
    return sp.coo_array((A.data[order] / copies, (A.row[order], A.col[order])), shape=A.shape)


def assert_takes(factor, values, scale=1):
    factor.refactor_values(values)
    assert_close(factor.solve(B), X / scale)


def assert_doubts(factor, values):
    with pytest.raises(ValueError, match="order of the values"):
        factor.refactor_values(values)
    factor.solve(B)


def test_values_alone_after_triplets():
    A = triplets(LOWER)
    factor = cholla.cholesky(A)
    A.data *= 2
    assert_takes(factor, A.data, 2)
    assert_doubts(factor, 2 * A.data)
    assert_doubts(pickle.loads(pickle.dumps(factor)), A.data)

    A = triplets(LOWER, 2)
    factor, values = cholla.cholesky(A), 3 * A.data
    for each in factor, copy.copy(factor), pickle.loads(pickle.dumps(factor)):
        assert_takes(each, values, 3)
    A.sum_duplicates()
    assert_takes(factor, A.data)
    assert_takes(factor, values, 3)
    assert_doubts(factor, 2 * A.data)

    for A in LOWER.tocoo(), sp.coo_array(definite().toarray()):
        assert_takes(cholla.cholesky(A), 2 * A.data, 2)


@pytest.mark.parametrize("convert", [sp.csc_array.toarray, sp.lil_array, sp.dok_array, sp.bsr_array])
def test_values_alone_after_a_format_without_their_order(convert):
    factor = cholla.cholesky(convert(LOWER))
    assert_doubts(factor, LOWER.tocsr().data)
    factor.refactor(LOWER)
    assert_takes(factor, 2 * LOWER.data, 2)


def test_values_alone_after_scipy_sorts_in_place():
    A = unsorted(LOWER)
    factor, before = cholla.cholesky(A), 2 * A.data
    assert_takes(factor, before, 2)
    restored = pickle.loads(pickle.dumps(factor))
    A.sort_indices()
    for each in factor, copy.copy(factor):
        assert_takes(each, A.data)
        assert_doubts(each, before)
        assert_doubts(each, 2 * A.data)
    assert_doubts(restored, A.data)


def test_values_alone_of_a_matrix_stored_unlike_the_analysed_one():
    by_rows = LOWER.tocsr()
    factor = cholla.cholesky(by_rows, cholla.Analysis(LOWER))
    assert_takes(factor, by_rows.data)
    assert_takes(factor, LOWER.data)
    assert_doubts(factor, 2 * by_rows.data)
    factor.refactor(LOWER.T)
    assert_takes(factor, 2 * LOWER.data, 2)
    assert_takes(pickle.loads(pickle.dumps(factor)), 2 * LOWER.data, 2)


def test_values_alone_in_the_wrong_order_fail_the_comparison_of_two_triangles():
    with pytest.raises(ValueError, match="not symmetric"):
        cholla.cholesky(unsorted(definite())).refactor_values(definite().data)


OPERATORS = {
    "cholesky": cholla.cholesky,
    "ldlt": cholla.Ldlt,
    "semidefinite": cholla.SemidefiniteCholesky,
    "mixed": cholla.MixedCholesky,
    "compressed": lambda A: cholla.CompressedCholesky(A, block_size=16),
    "incomplete": lambda A: cholla.IncompleteCholesky(A, fill_level=4),
    "normal": lambda A: cholla.NormalEquations(np.linalg.cholesky(A.toarray())),
    "kronecker": lambda A: cholla.Kronecker.product([A]),
    "product": lambda A: cholla.Kronecker.product([np.linalg.inv(A.toarray())]).operator,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_batches_of_vectors(name):
    A = sp.csc_array(definite(complex)[:4, :4] + chain(4) + 1j * (sp.eye_array(4, k=1) - sp.eye_array(4, k=-1)))
    operator, inverse = OPERATORS[name](A), np.linalg.inv(A.toarray())
    # Before 1.18 SciPy refuses a batch, so the methods that it would pass one to are called.
    has_batches = hasattr(operator, "_shared_matvec")
    matvecs = [operator.matvec, operator.rmatvec] if has_batches else [operator._matvec]
    matmats = [operator.matmat, operator.rmatmat, operator.dot] if has_batches else [operator._matmat]
    for shape in (4, 4), (1, 4), (3, 4), (4, 4, 4), (0, 4), (2, 0, 4):
        x = numbers(shape, complex)
        for matvec in matvecs:
            assert_close(matvec(x), x @ inverse.T)
        if has_batches:
            assert_close(operator.T.matvec(x), x @ inverse)
    for shape in (4, 4), (4, 1), (4, 4, 4), (2, 3, 4, 1), (0, 4, 2):
        x = numbers(shape, complex)
        for matmat in matmats:
            assert_close(matmat(x), inverse @ x)
    assert_close(operator._matvec(x := numbers((4, 1))), inverse @ x)

"""The block low-rank factor. A small matrix is compressed only if a tolerance or a block size is given."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from problems import assert_close, definite, grid, log_det, numbers, solution
from scipy.sparse.linalg import cg

SIDE = 16
ORDER = SIDE**3
CUBE = grid(SIDE, SIDE, SIDE)
EIGENVALUES = sum(np.ix_(*[4 * np.sin(np.pi / 2 * np.arange(1, SIDE + 1) / (SIDE + 1)) ** 2] * 3))


@pytest.fixture(params=[np.float64, np.complex128])
def A(request):
    """The Laplacian, or a complex matrix that is similar to it."""
    if request.param is np.float64:
        return CUBE
    phases = sp.diags_array(np.exp(1j * numbers(ORDER)))
    turned = phases @ CUBE @ phases.conj()
    return sp.csc_array(turned + turned.conj().T) / 2


def assert_solves(A, x, b):
    assert x.shape == b.shape
    assert (abs(b - A @ x).max(axis=0) <= 1e-14 * abs(A).sum(axis=0).max() * abs(x).max(axis=0)).all()


def figures(factor):
    return factor.tolerance, factor.entries_kept, factor.operations_kept, factor.factor_bytes()


def test_it_is_smaller_than_the_exact_factor_and_as_accurate(A):
    factor, b = cholla.CompressedCholesky(A, block_size=32), numbers((ORDER, 3), complex)
    assert factor.dtype == A.dtype and factor.iterations is None
    assert_solves(A, factor.solve(b), b)
    assert_solves(A, factor @ b[:, 0], b[:, 0])
    assert 0 < factor.iterations < 10 and factor.fallback is None
    assert 0 < factor.tolerance < 1e-2 and 0.3 < factor.entries_kept < 1
    assert factor.analysis.nnz_l < factor.factor_bytes() < factor.analysis.factor_bytes(A.dtype)
    assert_close(factor.log_det(), np.log(EIGENVALUES).sum())
    assert factor.condition() == pytest.approx(12 * cholla.solve(CUBE, np.ones(ORDER)).max(), rel=0.5)

    factor.refactor(3 * A)
    assert factor.iterations is None
    assert_solves(3 * A, factor.solve(b), b)
    with pytest.raises(AttributeError):
        factor.tolerance = 0.1


def test_a_greater_tolerance_gives_a_cheaper_factor_and_more_iterations():
    b = numbers(ORDER)
    fine, rough = (cholla.CompressedCholesky(CUBE, tolerance=size, block_size=32) for size in (1e-5, 1e-2))
    assert_solves(CUBE, fine.solve(b), b)
    assert_solves(CUBE, rough.solve(b), b)
    assert (fine.tolerance, rough.tolerance) == (1e-5, 1e-2) and fine.iterations < rough.iterations
    assert all(less < more for less, more in zip(figures(rough)[1:], figures(fine)[1:], strict=True))


def test_as_a_preconditioner_it_is_applied_once(A):
    factor, b = cholla.CompressedCholesky(A, tolerance=1e-2, block_size=32), numbers((ORDER, 2), A.dtype)
    M = factor.preconditioner
    assert 1e-5 < np.linalg.norm(b - A @ (M @ b)) / np.linalg.norm(b) < 0.5
    assert (M @ b[:, 1] == (M.H @ b)[:, 1]).all()

    steps = []
    x, status = cg(A, b[:, 0], M=M, rtol=1e-10, callback=steps.append)
    own = cholla.pcg(A, b[:, 0], factor)
    assert status == 0 and 2 < len(steps) < 20 and 2 < own.iterations < 20
    assert_close(A @ x, b[:, 0], tolerance=1e-8)
    assert_close(A @ own.x, b[:, 0], tolerance=1e-8)


def test_a_matrix_that_would_not_gain_is_not_compressed(dtype):
    A, b = definite(dtype), numbers(30)
    factor = cholla.CompressedCholesky(A)
    assert factor.dtype == np.result_type(dtype, np.float64)
    assert_close(factor.solve(b), solution(A, b))
    assert_close(factor.log_det(), log_det(A), np.float32)
    assert_close(factor.preconditioner @ b, solution(A, b), np.float32)
    assert figures(factor) == (None,) * 4 and factor.fallback is None


def test_an_analysis_is_given_clusters_and_passes_them_on():
    plain, b = cholla.Analysis(CUBE, threads=1), numbers(ORDER)
    first = cholla.CompressedCholesky(CUBE, plain, tolerance=1e-3, block_size=32)
    assert first.tolerance == 1e-3 and cholla.CompressedCholesky(CUBE, plain).tolerance is None
    assert (first.analysis.permutation != plain.permutation).any()
    second = cholla.CompressedCholesky(CUBE, first.analysis)
    assert figures(second) == figures(first)
    assert cholla.CompressedCholesky(CUBE, first.analysis, tolerance=1e-2).tolerance == 1e-2
    assert_solves(CUBE, second.solve(b), b)
    for analysis in first.analysis, pickle.loads(pickle.dumps(first.analysis)):
        exact = cholla.cholesky(CUBE, analysis)
        L, p = exact.L, exact.permutation
        assert_close(L @ (L.T @ b), CUBE[p][:, p] @ b)
    with pytest.raises(TypeError, match="must be given to the analysis"):
        cholla.CompressedCholesky(CUBE, plain, threads=2)


def test_a_tolerance_that_is_too_great_is_tightened_until_the_next_matrix():
    nearly_singular, b = CUBE - (1 - 1e-4) * EIGENVALUES.min() * sp.eye_array(ORDER), numbers(ORDER)
    factor = cholla.CompressedCholesky(nearly_singular @ nearly_singular + 1e-6 * CUBE, tolerance=0.1, block_size=16)
    assert factor.fallback == "breakdown" and (factor.tolerance or 0) < 0.1
    factor.refactor(CUBE)
    assert_solves(CUBE, factor.solve(b), b)
    assert factor.fallback is None and factor.tolerance == 0.1


def test_a_refused_matrix_leaves_the_factor_and_a_failed_one_leaves_none():
    factor, b = cholla.CompressedCholesky(CUBE, block_size=32), numbers(ORDER)
    with pytest.raises(ValueError, match="outside"):
        factor.refactor(CUBE @ CUBE)
    assert_solves(CUBE, factor.solve(b), b)
    with pytest.raises(cholla.NotPositiveDefiniteError) as caught:
        factor.refactor(CUBE - sp.diags_array(12.0 * (np.arange(ORDER) == 77)))
    assert caught.value.row == 77
    for use in factor.solve, factor.preconditioner.dot:
        with pytest.raises(np.linalg.LinAlgError, match="last factorization failed"):
            use(b)
    factor.refactor(2 * CUBE)
    assert_solves(2 * CUBE, factor.solve(b), b)


def test_a_singular_matrix_is_refused_unless_it_is_allowed():
    singular = sp.block_diag([CUBE, [[1, 1], [1, 1 + 2.0**-50]]])
    with pytest.raises(cholla.NotPositiveDefiniteError, match="singular to working precision"):
        cholla.CompressedCholesky(singular, block_size=32)
    with pytest.warns(cholla.WeakPivotWarning):
        factor = cholla.CompressedCholesky(singular, block_size=32, allow_singular=True)
    assert factor.tolerance is None and factor.fallback == "breakdown"


@pytest.mark.parametrize("is_analysed", [False, True])
def test_it_is_tried_where_the_exact_factor_would_not_fit(is_analysed):
    A, b, choices = grid(20, 20, 20), numbers(8000), {"tolerance": 1e-2, "block_size": 32}

    def within(limit):
        if is_analysed:
            return cholla.CompressedCholesky(A, cholla.Analysis(A, memory_limit=limit), **choices)
        return cholla.CompressedCholesky(A, memory_limit=limit, **choices)

    # The numbers of the exact factor pass this limit even in single precision.
    limit = 4 * cholla.Analysis(A).nnz_l - 1
    with pytest.raises(MemoryError):
        cholla.MixedCholesky(A, memory_limit=limit)
    factor = within(limit)
    assert factor.factor_bytes() <= limit
    with pytest.raises(MemoryError):
        factor.log_det()
    assert_solves(A, factor.solve(b), b)
    with pytest.raises(MemoryError):
        within(factor.factor_bytes() // 2)


def test_the_bits_are_the_same_on_any_threads():
    b = numbers(ORDER)
    alone, shared = (cholla.CompressedCholesky(CUBE, block_size=32, threads=threads) for threads in (1, 3))
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(call, b) for call in [shared.solve, shared.preconditioner.dot] * 3]
    for job, expected in zip(jobs, [alone.solve(b), alone.preconditioner @ b] * 3, strict=True):
        assert (job.result() == expected).all()


@pytest.mark.parametrize(
    ("choice", "kind", "words"),
    [
        ({"tolerance": 0}, ValueError, "above 0 and at most 1"),
        ({"tolerance": np.nan}, ValueError, "above 0 and at most 1"),
        ({"tolerance": 0.1j}, TypeError, "tolerance must be real"),
        ({"block_size": 8}, ValueError, "from 16 to 256"),
        ({"block_size": -1}, ValueError, "block_size is -1"),
        ({"block_size": 32.0}, TypeError, "block_size must be an integer"),
    ],
)
def test_a_bad_option(choice, kind, words):
    for analysis in None, cholla.Analysis(definite()):
        with pytest.raises(kind, match=words):
            cholla.CompressedCholesky(definite(), analysis, **choice)


def test_it_says_that_it_cannot_be_saved(tmp_path):
    factor = cholla.CompressedCholesky(definite(), block_size=16)
    for keep in pickle.dumps, copy.deepcopy, lambda factor: factor.save(tmp_path / "a.cholla"):
        with pytest.raises(TypeError, match="keep the matrix and factor it again"):
            keep(factor)
    assert not list(tmp_path.iterdir())

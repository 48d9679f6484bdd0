"""Tests of `cholla.mpi`, which every rank of a job runs. `test_package.py` starts the jobs."""

import copy
import os
import signal
import threading
import time

import cholla
import cholla.mpi
import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
IS_LAST = WORLD.rank == WORLD.size - 1


def cube(side, dtype=np.float64):
    line = sp.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    A = sp.kronsum(sp.kronsum(line, line), line)
    if np.dtype(dtype).kind == "c":
        lower = sp.tril(A, -1) * np.exp(0.3j)
        A = lower + lower.conj().T + sp.diags_array(A.diagonal())
    return sp.csr_array(A, dtype=dtype)


def loads(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def uneven_rows(order):
    """Rank 0 has none, unless it is the only one."""
    bounds = np.r_[0, (order * np.linspace(0, 1, WORLD.size) ** 2).astype(int)] if WORLD.size > 1 else [0, order]
    return slice(int(bounds[WORLD.rank]), int(bounds[WORLD.rank + 1]))


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def raised_everywhere(kind, match, call):
    with pytest.raises(kind, match=match) as raised:
        call()
    assert len(set(WORLD.allgather(str(raised.value)))) == 1
    return raised.value


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.complex64])
@pytest.mark.parametrize("part", [sp.csr_array, sp.tril, sp.triu])
def test_a_solution_has_the_bits_of_one_process(dtype, part):
    A, b = cube(14, dtype), loads(14**3, 3).astype(dtype)
    rows, one = uneven_rows(len(b)), cholla.cholesky(A)
    factor = cholla.mpi.cholesky(sp.csr_array(part(A))[rows])
    assert (factor.rows, factor.shape, factor.dtype, factor.log_det()) == (rows, A.shape, dtype, one.log_det())
    assert_same_bits(factor.solve(b[rows]), one.solve(b)[rows])
    x = factor.solve(b[rows, 0])
    assert_same_bits(x, one.solve(b[:, 0])[rows])
    whole = np.concatenate(WORLD.allgather(x))
    assert abs(A @ whole - b[:, 0]).max() < 300 * np.finfo(dtype).eps
    assert 0 < cholla.mpi.backward_error(A[rows], x, b[rows, 0]) < 10 * np.finfo(dtype).eps


def test_one_analysis_serves_many_matrices():
    A, b, rows = cube(12), loads(12**3), cholla.mpi.even_rows(12**3)
    analysis, one = cholla.mpi.Analysis(A[rows], WORLD, reuse=10, threads=2), cholla.Analysis(A, reuse=10)
    assert (analysis.nnz_a, analysis.nnz_l, analysis.flops) == (one.nnz_a, one.nnz_l, one.flops)
    assert (analysis.permutation == one.permutation).all() and analysis.comm is WORLD
    most = analysis.rank_factor_bytes()
    assert (
        most
        <= analysis.factor_bytes()
        <= WORLD.size * most
        <= WORLD.size * WORLD.allreduce(analysis.own_bytes(), MPI.MAX)
    )
    factor, shifted = cholla.mpi.cholesky(A[rows], analysis), A + sp.eye_array(len(b), format="csr")
    for given in shifted[rows], shifted[rows].tocoo(), shifted[rows].tocsc():
        factor.refactor(given)
        assert_same_bits(factor.solve(b[rows]), cholla.cholesky(shifted, one).solve(b)[rows])
    assert factor.condition(shifted[rows]) == pytest.approx(np.linalg.cond(shifted.toarray(), 1), rel=0.1)
    near = 1.001 * shifted
    np.testing.assert_allclose(
        factor.solve_refined(near[rows], b[rows]), np.linalg.solve(near.toarray(), b)[rows], 1e-9
    )


def test_the_ranks_agree_on_the_types():
    A, b, rows = cube(5), loads(125), uneven_rows(125)
    # An empty array says nothing of the precision.
    single = cholla.mpi.cholesky(A[rows].astype(np.float32) if rows.stop else np.zeros((0, 125)))
    assert single.dtype == np.float32
    one = cholla.cholesky(A.astype(np.float32))
    for wide in b, b * 1e200, b * np.logspace(-150, 150, 125), b * (1 + 1e60j):
        assert_same_bits(single.solve(wide[rows]), one.solve(wide)[rows])

    factor, whole = cholla.mpi.cholesky(A[rows]), b + 1j * (np.arange(125) == 124)
    assert_same_bits(factor.solve(whole[rows] if IS_LAST else b[rows]), cholla.cholesky(A).solve(whole)[rows])
    assert cholla.mpi.cholesky(A[rows].astype(complex) if IS_LAST else A[rows]).dtype == complex


def test_a_quasi_definite_matrix():
    H, J = cube(8), sp.random_array((100, 512), density=0.01, format="csr", random_state=1)
    K = sp.block_array([[H, J.T], [J, -1e-3 * sp.eye_array(100)]], format="csr")
    signs, b, rows = np.r_[np.ones(512), -np.ones(100)], loads(612, 2), uneven_rows(612)
    factor, one = cholla.mpi.Ldlt(K[rows], signs=signs[rows] if rows.stop else None), cholla.Ldlt(K, signs=signs)
    assert (factor.inertia(), factor.perturbed_pivots, factor.log_det()) == ((512, 100, 0), 0, one.log_det())
    assert_same_bits(factor.solve(b[rows], refine=False), one.solve(b, refine=False)[rows])

    factor.refactor(2 * K[rows], shifts=1e-6 * signs[rows])
    one.refactor(2 * K, shifts=1e-6 * signs)
    assert_same_bits(factor.solve(b[rows], refine=False), one.solve(b, refine=False)[rows])
    np.testing.assert_allclose(factor.solve(b[rows]), np.linalg.solve(2 * K.toarray(), b)[rows], 1e-8)
    assert factor.condition() == pytest.approx(one.condition(), rel=1e-6)
    raised_everywhere(ValueError, "pivoting is not available across ranks", lambda: cholla.mpi.Ldlt(K[rows]))


def test_more_ranks_than_rows():
    rows = cholla.mpi.even_rows(1)
    assert cholla.mpi.cholesky(np.array([[4]])[rows]).solve(np.array([8])[rows]).tolist() == [2.0][rows]


def test_groups_of_ranks_solve_their_own_systems():
    half = WORLD.Split(WORLD.rank % 2)
    A = cube(4 + WORLD.rank % 2)
    b, rows = loads(A.shape[0]), cholla.mpi.even_rows(A.shape[0], half)
    factor = cholla.mpi.cholesky(A[rows], comm=half)
    assert_same_bits(factor.solve(b[rows]), cholla.cholesky(A).solve(b)[rows])
    half.Free()
    with pytest.raises(RuntimeError, match="freed"):
        factor.solve(b[rows])
    with pytest.raises(TypeError, match="intracommunicator"):
        cholla.mpi.cholesky(A[rows], comm=half)


def test_many_factors_share_one_copy_of_a_communicator():
    # MPICH has about 2000 communicators.
    A = sp.eye_array(1, format="csr")
    assert len([cholla.mpi.Analysis(A, MPI.COMM_SELF) for _ in range(2500)]) == 2500


def test_a_failure_on_one_rank_is_raised_on_all():
    A, b, rows = cube(6), loads(216), cholla.mpi.even_rows(216)
    factor, own = cholla.mpi.cholesky(A[rows]), b[rows]

    def last(bad, good):
        return bad if IS_LAST else good

    raised_everywhere(TypeError, "numbers", lambda: cholla.mpi.cholesky(last("text", A[rows])))
    raised_everywhere(TypeError, "scratch", lambda: cholla.mpi.cholesky(A[rows], **last({"scratch": "."}, {})))
    raised_everywhere(MemoryError, "limit", lambda: cholla.mpi.cholesky(A[rows], memory_limit=last(100, None)))
    raised_everywhere(ValueError, "signs", lambda: cholla.mpi.Ldlt(A[rows], signs=last(2, 1)))
    raised_everywhere(TypeError, "complex", lambda: factor.refactor(A[rows] * last(1j, 1)))
    raised_everywhere(ValueError, "rows", lambda: factor.solve(last(own[1:], own)))
    raised_everywhere(ValueError, "dimensions", lambda: factor.solve(last(1.0, own)))
    raised_everywhere(ValueError, "finite", lambda: factor.solve(own * last(np.nan, 1)))
    raised_everywhere(TypeError, "pickled", lambda: copy.copy(factor))
    assert_same_bits(factor.solve(own), cholla.cholesky(A).solve(b)[rows])

    spoiled = A.copy()
    spoiled[215, 215] = -1
    with pytest.raises(cholla.NotPositiveDefiniteError) as alone:
        cholla.cholesky(spoiled)
    error = raised_everywhere(cholla.NotPositiveDefiniteError, None, lambda: factor.refactor(spoiled[rows]))
    assert (str(error), error.row, error.pivot) == (str(alone.value), 215, alone.value.pivot)
    raised_everywhere(np.linalg.LinAlgError, None, lambda: factor.solve(own))
    factor.refactor(A[rows])
    assert_same_bits(factor.solve(own), cholla.cholesky(A).solve(b)[rows])


def test_a_signal_on_one_rank_stops_all():
    # In the natural order this takes far longer than a signal needs to be heard.
    A, rows = cube(42), cholla.mpi.even_rows(42**3)
    analysis = cholla.mpi.Analysis(A[rows], ordering="natural", threads=1)
    own = A[rows]
    sender = threading.Thread(target=lambda: (time.sleep(0.3), os.kill(os.getpid(), signal.SIGINT)))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    WORLD.Barrier()
    if IS_LAST:
        sender.start()
    raised_everywhere(KeyboardInterrupt, None, lambda: cholla.mpi.cholesky(own, analysis))
    signal.signal(signal.SIGINT, handler)


def test_a_signal_reaches_all_while_a_rank_waits_for_another():
    if WORLD.size == 1:
        pytest.skip("it needs several ranks")
    A, rows = cube(4), cholla.mpi.even_rows(64)
    factor = cholla.mpi.cholesky(A[rows])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def send():
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)

    WORLD.Barrier()
    if IS_LAST:
        threading.Thread(target=send).start()
    else:
        time.sleep(0.6)
    raised_everywhere(KeyboardInterrupt, None, lambda: factor.solve(loads(64)[rows]))
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def test_ranks_in_different_calls_are_refused():
    if WORLD.size == 1:
        pytest.skip("it needs several ranks")
    A, rows = cube(4), cholla.mpi.even_rows(64)
    one, other, b = cholla.mpi.cholesky(A[rows]), cholla.mpi.cholesky(2 * A[rows]), loads(64)[rows]
    raised_everywhere(ValueError, "ranks differ", lambda: one.refactor(A[rows]) if IS_LAST else one.solve(b))
    raised_everywhere(ValueError, "ranks differ", lambda: (one if IS_LAST else other).solve(b))
    np.testing.assert_allclose(one.solve(b), 2 * other.solve(b))

"""The direct solvers other than `Cholesky`."""

import functools

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from problems import assert_close, chain, definite, exact, floating, log_det, numbers, rectangle, saddle, solution


def test_ldlt(dtype):
    A, b = saddle(dtype), numbers(40, dtype)
    factor = cholla.Ldlt(A, signs=np.repeat([1, -1], [30, 10]))
    L, p = exact(factor.L), factor.permutation
    assert_close(L * factor.D @ L.conj().T, A[p][:, p], dtype)
    assert (L.diagonal() == 1).all() and factor.perturbed_pivots == 0
    assert factor.inertia() == factor.inertia(verify=True) == cholla.Inertia(30, 10, 0)
    assert_close(factor.growth(), (abs(L) * abs(factor.D) @ abs(L).T).max() / abs(A).max(), dtype)
    assert_close(factor.log_det(), log_det(A), dtype)
    assert_close(factor @ b, solution(A, b), dtype)
    factor.refactor(saddle(dtype, seed=1))
    assert_close(factor.solve(b), solution(saddle(dtype, seed=1), b), dtype)


def test_refinement_within_a_tolerance(dtype):
    A, B, signs = saddle(dtype), numbers((40, 2), dtype), np.repeat([1, -1], [30, 10])
    factor = cholla.Ldlt(A, signs=signs, shifts=0.01 * signs)
    plain, loose, full = factor.solve_within(B, 0, 0), factor.solve_within(B, 1e-3), factor.solve_within(B, 0, 100)
    assert np.array_equal(plain.x, factor.solve(B, refine=False)) and plain.steps == 0 < loose.steps < full.steps
    error = (abs(B - A @ plain.x) / (abs(A) @ abs(plain.x) + abs(B))).max()
    assert plain.componentwise_backward_error == pytest.approx(error, rel=0.1)
    assert loose.backward_error <= loose.componentwise_backward_error <= 1e-3
    assert_close(full.x, solution(A, B), dtype)
    assert_close(factor.solve_within(1j * B[:, 0], 0, 100).x, 1j * solution(A, B[:, 0]), dtype)


def test_refinement_within_a_tolerance_refuses_only_bad_input():
    factor = cholla.Ldlt(np.diag([2.0, 0.0]), signs=[1, 1], shifts=1e-8)
    found = factor.solve_within([2, 1e-9])
    assert found.x[0] == pytest.approx(1) and found.componentwise_backward_error > 0.01
    for options in {"tolerance": -1}, {"max_steps": -1}:
        with pytest.raises(ValueError, match=next(iter(options))):
            factor.solve_within([2, 0], **options)


def test_refinement_takes_out_shifts_and_replaced_pivots():
    A, b = saddle(), numbers(40)
    shifts = np.repeat([1e-4, -1e-4], [30, 10])
    factor = cholla.Ldlt(A, shifts=shifts)
    assert_close(factor.solve(b, refine=False), solution(A + np.diag(shifts), b))
    assert_close(factor.solve(b), solution(A, b))
    factor.refactor(A, shifts=1e-3)
    assert_close(factor.solve(b, refine=False), solution(A + 1e-3 * np.eye(40), b))
    swap = cholla.Ldlt([[0, 1], [1, 0]], signs=0)
    assert swap.perturbed_pivots == 1
    assert_close(swap.solve([1, 2]), [2, 1])


def test_a_singular_system(dtype):
    A, b = floating(10).astype(dtype), np.arange(10) - 4.5
    factor = cholla.SemidefiniteCholesky(A)
    (fixed,) = factor.pinned_rows
    x = factor.solve(b)
    assert factor.rank == 9 and x[fixed] == 0
    assert_close(A @ x, b, dtype)
    assert_close(factor.null_space(), np.ones((10, 1)), dtype)
    factor.refactor(2 * A)
    assert_close(factor.log_det(), 9 * np.log(2), dtype)
    with pytest.raises(np.linalg.LinAlgError, match="no solution"):
        factor.solve(np.ones(10))


def test_the_schur_complement(dtype):
    keep = [17, 2, 29]
    rest, b = np.setdiff1d(range(30), keep), numbers(30, dtype)
    schur = cholla.Schur(definite(dtype, seed=1), keep)
    schur.refactor(definite(dtype))
    A = exact(definite(dtype))
    coupling = A[np.ix_(keep, rest)] @ np.linalg.inv(A[np.ix_(rest, rest)])
    assert schur.kept_rows.tolist() == keep
    assert_close(schur.complement, A[np.ix_(keep, keep)] - coupling @ A[np.ix_(rest, keep)], dtype)
    assert_close(schur.condense(b), b[keep] - coupling @ b[rest], dtype)
    assert_close(schur.expand(b, solution(A, b)[keep]), solution(A, b), dtype)
    assert_close(cholla.Schur(definite(dtype), keep, schur.analysis).complement, schur.complement, dtype)


def test_the_schur_complement_of_an_indefinite_or_complex_symmetric_interior():
    swapped = sp.csc_array(np.array([[0.0, 2, 1], [2, 0, 3], [1, 3, 0]]))
    assert_close(cholla.Schur(swapped, [2]).complement, np.array([[-3.0]]))
    with pytest.raises(np.linalg.LinAlgError, match="not kept is singular"):
        cholla.Schur(swapped, [1, 2])
    lower = sp.csc_array(np.array([[1j, 0], [1j, 1]]))
    schur = cholla.Schur(lower, [1], symmetry="symmetric")
    schur.refactor(2 * lower)
    assert schur.symmetry == "symmetric"
    assert_close(schur.complement, np.array([[2 - 2j]]))


def test_a_batch(dtype):
    matrices, sides = [definite(dtype, seed) for seed in range(3)], [numbers(30), numbers((30, 2)), numbers(30, dtype)]
    batch = cholla.CholeskyBatch(matrices[::-1])
    batch.refactor(iter(matrices))
    assert len(batch) == 3
    assert_close(batch.log_det(), [log_det(A) for A in matrices], dtype)
    for A, b, x in zip(matrices, sides, batch.solve(sides), strict=True):
        assert_close(x, solution(A, b), dtype)


def test_mixed_precision_and_its_fallback():
    A, b = definite(), numbers(30)
    factor = cholla.MixedCholesky(A)
    assert_close(factor.solve(b), solution(A, b))
    assert factor.fallback is None
    assert_close(factor.log_det(), log_det(A), np.float32)
    factor = cholla.MixedCholesky([[1, 1], [1, 1 + 2.0**-30]])
    assert_close(factor.solve([1, 1 + 2.0**-30]), [0, 1], tolerance=1e-6)
    assert factor.fallback in ("breakdown", "stall")


def test_normal_equations(dtype):
    A, other, b = rectangle(12, 30, dtype), rectangle(12, 30, dtype, seed=1), numbers(12, dtype)
    d = np.linspace(1, 2, 30)
    factor = cholla.NormalEquations(A, d, 0.5, dense_columns=[4])
    product = exact(A) * d @ exact(A).conj().T + 0.5 * np.eye(12)
    assert factor.dense_columns.tolist() == [4]
    assert_close(factor.solve(b), solution(product, b), dtype)
    assert_close(factor.log_det(), log_det(product), dtype)
    factor.refactor(2.0, A=other)
    assert_close(factor.solve(b, refine=True), solution(2 * other @ other.conj().T + np.eye(12) / 2, b), dtype)
    factor.refactor(delta=0.0)
    assert_close(factor.solve(b), solution(2 * other @ other.conj().T, b), dtype)


def test_least_squares(dtype):
    A, b = rectangle(30, 12, dtype), numbers(30, dtype)
    assert_close(cholla.LeastSquares(A, dense_rows=[20]).solve(b), np.linalg.lstsq(exact(A), b, rcond=None)[0], dtype)


@pytest.mark.parametrize("form", ["product", "sum", "pair"])
def test_kronecker_solvers(form, dtype):
    A1, B1, A2, B2 = definite(dtype, order=9), chain(9).astype(dtype), definite(dtype, 1, 7), chain(7).astype(dtype)
    if form == "product":
        solver, Q = cholla.Kronecker.product([A1, A2.toarray()]), sp.kron(A1, A2)
    elif form == "sum":
        solver, Q = cholla.Kronecker.sum([A1, A2]), sp.kron(A1, np.eye(7)) + sp.kron(np.eye(9), A2)
    else:
        solver, Q = cholla.Kronecker.pair(A1, B2, B1, A2), sp.kron(A1, B2) + sp.kron(B1, A2)
    b = numbers((63, 2), dtype)
    assert solver.dtype == dtype
    assert_close(solver @ b, solution(Q, b), dtype)
    assert_close(solver.operator @ b, Q @ b, dtype)
    assert_close(solver.log_det(), log_det(Q), dtype)


def test_kronmult(dtype):
    factors = [numbers((2, 3), dtype), numbers((4, 2), dtype, 1).T, numbers((6, 2), dtype, 2)[::-2]]
    K, x = functools.reduce(np.kron, factors), numbers((24, 2), dtype)
    assert_close(cholla.kronmult(factors, x), K @ x, dtype)
    first, second = cholla.kronmult_batch([(factors, x[:, 0], 1), ([K], x, 0), ([K], x[:, 1], 1)])
    assert_close(first, K @ x, dtype)
    assert_close(second, K @ x.sum(axis=1), dtype)


def test_options_without_effect_are_refused():
    with pytest.raises(TypeError, match="keep_last"):
        cholla.IncompleteCholesky(np.eye(2), keep_last=[0])
    with pytest.raises(TypeError, match="ordering"):
        cholla.Kronecker.sum([np.eye(2)], ordering="amd")

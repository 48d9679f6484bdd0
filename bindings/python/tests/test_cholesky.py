"""The analysis, and all that a Cholesky factor offers."""

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from problems import assert_close, definite, exact, grid, log_det, numbers, solution


@pytest.mark.parametrize("ordering", ["auto", "amd", "nd", "natural", range(29, -1, -1)])
def test_l_is_the_dense_factor_of_the_permuted_matrix(ordering, dtype):
    A = definite(dtype)
    factor = cholla.cholesky(A, ordering=ordering)
    p = factor.permutation
    assert sorted(p) == list(range(30))
    assert isinstance(factor.L, sp.csc_array) and factor.L.dtype == dtype
    factor.L.check_format()
    assert_close(factor.L, np.linalg.cholesky(exact(A[p][:, p])), dtype)
    assert_close(factor.log_det(), log_det(A), dtype)


def test_the_figures_of_an_analysis():
    A = definite()
    analysis = cholla.Analysis(A, ordering="natural")
    counts = np.count_nonzero(np.linalg.cholesky(exact(A)), axis=0)
    assert (analysis.nnz_a, analysis.nnz_l, analysis.flops) == (sp.tril(A).nnz, counts.sum(), (counts**2).sum())
    assert (analysis.shape, analysis.ordering) == ((30, 30), "natural")
    assert analysis.factor_bytes(complex) > analysis.factor_bytes() >= 8 * analysis.nnz_l
    assert f"nnz_l={counts.sum()}" in repr(analysis)


def test_one_analysis_serves_every_type_and_kind(dtype):
    analysis, A, b = cholla.Analysis(definite().astype(bool), reuse=10), definite(dtype, seed=2), numbers(30)
    for make in cholla.cholesky, cholla.Ldlt, cholla.SemidefiniteCholesky, cholla.MixedCholesky:
        factor = make(A, analysis)
        assert factor.analysis is analysis
        assert_close(factor.solve(b), solution(A, b), dtype)


def test_rows_may_be_kept_last_and_a_matrix_may_grow():
    A = definite()
    assert cholla.Analysis(A, keep_last=[4, 2]).permutation[-2:].tolist() == [4, 2]
    factor = cholla.cholesky(A, ordering=cholla.Analysis(A[:28, :28]))
    assert set(factor.permutation[-2:]) == {28, 29}
    assert_close(factor.log_det(), log_det(A))


def test_the_bits_do_not_depend_on_the_threads():
    A, b = grid(14, 14, 14), numbers(14**3)
    one, three = (cholla.solve(A, b, threads=threads) for threads in (1, 3))
    assert one.tobytes() == three.tobytes()
    assert_close(A @ one, b)


def test_the_ways_to_refactor(dtype):
    A, later, b = definite(dtype), definite(dtype, seed=1), numbers(30)
    factor = cholla.cholesky(A)
    factor.refactor_values(later.data)
    assert_close(factor.solve(b), solution(later, b), dtype)
    later[7, 7] += 5
    factor.refactor(later, changed=[7])
    assert_close(factor.solve(b), solution(later, b), dtype)
    factor.refactor(2 * sp.eye_array(30, dtype=int))
    assert_close(factor.solve(b), b / 2, dtype)


def test_half_solves(dtype):
    factor, b = cholla.cholesky(definite(dtype)), numbers((30, 2), dtype)
    L, p = exact(factor.L), factor.permutation
    assert_close(factor.solve_l(b), solution(L, b), dtype)
    assert_close(factor.solve_l(b, permute=True), solution(L, b[p]), dtype)
    assert_close(factor.solve_lh(b), solution(L.conj().T, b), dtype)
    assert_close(factor.solve_lh(b, unpermute=True)[p], solution(L.conj().T, b), dtype)
    root = factor.sample(np.eye(30))
    assert_close(root @ root.conj().T, np.linalg.inv(exact(definite(dtype))), dtype)


def test_some_rows_of_a_solution(dtype):
    A, b = definite(dtype), sp.csr_array(np.eye(30, 2, -9))
    for side in b, b.toarray():
        assert_close(cholla.cholesky(A).solve_rows(side, [20, 9, 3]), solution(A, b)[[20, 9, 3]], dtype)


def test_refinement_against_a_nearby_matrix():
    A, b = definite(), numbers(30)
    near = A + 1e-4 * sp.eye_array(30)
    assert_close(cholla.cholesky(A).solve_refined(near, b), solution(near, b))


def test_condition_and_backward_error(dtype):
    A, x, b = definite(dtype), numbers(30, dtype), numbers(30, dtype, seed=1)
    assert 0.3 < cholla.cholesky(A).condition(A) / abs(np.linalg.cond(exact(A), 1)) < 1.001
    expected = abs(b - A @ x).max() / (np.linalg.norm(exact(A), np.inf) * abs(x).max() + abs(b).max())
    assert_close(cholla.backward_error(A, x, b), expected, dtype)


def test_updates_and_downdates(dtype):
    A, b, W = definite(dtype), numbers(30), np.zeros((30, 2), dtype)
    W[[0, 29], 0], W[5, 1] = numbers(2, dtype), 2
    factor = cholla.cholesky(A, future_entries=([29], [0]))
    factor.update(sp.coo_array(W))
    assert_close(factor.solve(b), solution(A + W @ W.conj().T, b), dtype)
    factor.downdate(W[:, 0])
    factor.downdate(W[:, 1:])
    assert_close(factor.solve(b), solution(A, b), dtype)


def test_a_refused_change_leaves_the_factor_as_it_was():
    A, b = grid(5, 6), numbers(30)
    factor = cholla.cholesky(A)
    with pytest.raises(ValueError, match="outside the pattern"):
        factor.update(np.ones(30))
    with pytest.raises(cholla.NotPositiveDefiniteError):
        factor.downdate(10 * np.eye(30)[3])
    assert_close(factor.solve(b), solution(A, b))


def test_entries_of_the_inverse(dtype):
    A = definite(dtype)
    factor, inverse = cholla.cholesky(A), np.linalg.inv(exact(A))
    assert_close(factor.inverse_diagonal(), inverse.diagonal().real, dtype)
    assert_close(factor.inverse_entries([[3], [29]], [0, 5, 3]), inverse[np.ix_([3, 29], [0, 5, 3])], dtype)
    assert_close(factor.inverse_entries(2, 1), inverse[2, 1], dtype)
    for on in A, A.tocsr(), sp.triu(A, format="csr"), sp.tril(A).astype(bool):
        assert_close(factor.selected_inverse(on), inverse * (on.toarray() != 0), dtype)
    selected = factor.selected_inverse()
    assert selected.nnz >= 2 * factor.analysis.nnz_l - 30
    assert_close(selected, inverse * (selected.toarray() != 0), dtype)


def test_a_factor_is_the_inverse_as_a_linear_operator(dtype):
    A, b = definite(dtype), numbers((30, 2), dtype)
    factor, inverse = cholla.cholesky(A), np.linalg.inv(exact(A))
    assert spla.aslinearoperator(factor) is factor and factor.shape == (30, 30)
    assert_close(factor @ b, inverse @ b, dtype)
    assert_close(factor(b[:, 0]), inverse @ b[:, 0], dtype)
    assert_close(factor.rmatvec(b[:, 0]), inverse.conj().T @ b[:, 0], dtype)
    assert_close(factor.T @ b, inverse.T @ b, dtype)
    assert_close(b.T @ factor, b.T @ inverse, dtype)
    assert_close((2 * factor @ factor) @ b, 2 * inverse @ inverse @ b, dtype)


def test_scipy_iterates_with_a_factor():
    A, b = grid(9, 11), numbers(99)
    factor, steps = cholla.cholesky(A), []
    x, status = spla.cg(A, b, M=factor, rtol=1e-10, callback=steps.append)
    assert (status, len(steps)) == (0, 1)
    assert_close(x, solution(A, b))
    found = spla.eigsh(A, 3, sigma=0, OPinv=factor, return_eigenvectors=False)
    assert_close(np.sort(found), np.linalg.eigvalsh(exact(A))[:3])


def test_python_keeps_its_subnormal_numbers():
    tiny = np.finfo(float).smallest_normal
    cholla.solve(definite(), numbers(30))
    assert 4 * (tiny / 4) == tiny

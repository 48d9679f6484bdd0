"""`Ldlt` with threshold pivoting, against dense answers."""

import copy
import pickle

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from problems import DTYPES, assert_close, definite, exact, grid, numbers, rectangle, solution

COMPLEX = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
EITHER_SYMMETRY = pytest.mark.parametrize(
    ("dtype", "is_symmetric"), [*((dtype, False) for dtype in DTYPES), (np.complex64, True), (np.complex128, True)]
)


def hollow(dtype=np.float64, seed=0):
    """It has no diagonal, and 15 eigenvalues of each sign."""
    B = sp.triu(definite(dtype, seed, 15))
    return sp.csc_array(sp.block_array([[None, B.conj().T], [B, None]]))


def symmetric(dtype=np.complex128, seed=0, diagonal=1e-3j):
    B = sp.triu(definite(dtype, seed, 15)) * (0.6 + 0.8j)
    A = sp.block_array([[None, B.T], [B, None]])
    return sp.csc_array(A + diagonal * sp.eye_array(30), dtype=dtype)


def repeated(A):
    """Singular, with rows and columns 2 and 20 once more at its end."""
    rows = np.r_[: A.shape[0], 2, 20]
    return sp.csc_array(A[rows][:, rows])


def inertia(A, tolerance=1e-6):
    values = np.linalg.eigvalsh(exact(A))
    return (values > tolerance).sum(), (values < -tolerance).sum(), (abs(values) <= tolerance).sum()


def assert_factor_of(factor, A):
    dtype, b = factor.dtype, numbers((A.shape[0], 2), factor.dtype)
    L, D, p = exact(factor.L), factor.block_diagonal(), factor.permutation
    assert_close(L @ D @ (L.T if factor.symmetry == "symmetric" else L.conj().T), A[p][:, p], dtype)
    assert D.nnz == A.shape[0] + 2 * factor.two_by_two_pivots and factor.perturbed_pivots == 0
    assert np.count_nonzero(L) <= factor.stored_entries <= factor.factor_bytes() / dtype.itemsize
    for x in factor.solve(b), factor.solve(b, refine=False), factor.generalized_inverse(b):
        assert_close(x, solution(A, b), dtype)
    sign, log_det = np.linalg.slogdet(exact(A))
    assert_close(factor.determinant_sign(), sign, dtype)
    assert_close(factor.log_det(), log_det, dtype)
    assert factor.rank == A.shape[0] and factor.null_space().shape == (A.shape[0], 0)


def copies(factor, path):
    factor.save(path / "a.cholla")
    return cholla.load(path / "a.cholla"), pickle.loads(pickle.dumps(factor)), copy.copy(factor)


def test_it_pivots_by_default(dtype):
    factor = cholla.Ldlt(hollow(dtype))
    assert_factor_of(factor, hollow(dtype))
    assert factor.inertia() == factor.inertia(verify=True) == inertia(hollow(dtype)) == (15, 15, 0)
    assert factor.two_by_two_pivots == 15 and factor.symmetry == "hermitian"
    with pytest.raises(ValueError, match=r"block_diagonal\(\)"):
        _ = factor.D
    factor.refactor(sp.tril(hollow(dtype, seed=1)))
    assert_factor_of(factor, hollow(dtype, seed=1))


def test_the_permutation_follows_the_numbers():
    A = grid(12, 12)
    factor = cholla.Ldlt(A)
    assert factor.delayed_pivots == 0 and np.array_equal(factor.permutation, factor.analysis.permutation)
    assert_close(exact(factor.L) * factor.D @ exact(factor.L).T, A[factor.permutation][:, factor.permutation])
    B = sp.csc_array(A - sp.diags_array(4 + 1e-4 * numbers(144)) + sp.diags_array(3.0 * (np.arange(144) % 5 == 0)))
    factor.refactor(B)
    L, p = exact(factor.L), factor.permutation
    assert factor.delayed_pivots > 0 and not np.array_equal(p, factor.analysis.permutation)
    assert_close(L @ factor.block_diagonal() @ L.T, B[p][:, p], tolerance=1e-11)
    assert factor.inertia() == inertia(B, 1e-10)


@pytest.mark.parametrize("option", [{"signs": 0}, {"pivot_threshold": 1e-15}, {"pivot_replacement": 1e-8}])
def test_static_pivoting_is_asked_for(option):
    factor = cholla.Ldlt(hollow(), **option)
    assert factor.perturbed_pivots > 0 == factor.two_by_two_pivots and factor.D.shape == (30,)
    assert np.array_equal(factor.permutation, factor.analysis.permutation)
    for name in "stability_threshold", "null_threshold":
        with pytest.raises(ValueError, match="for threshold pivoting"):
            cholla.Ldlt(hollow(), **option, **{name: 0.1})
    with pytest.raises(ValueError, match="static pivoting"):
        factor.set_stability_threshold(0.1)
    with pytest.raises(ValueError, match="not Hermitian"):
        cholla.Ldlt(symmetric(), **option)


def test_the_thresholds():
    A = np.array([[1 / 16, 1], [1, 1]])
    factor = cholla.Ldlt(A, stability_threshold=0.5, ordering="natural")
    assert abs(factor.L).max() <= 2
    factor.set_stability_threshold(0.01)
    factor.refactor(A)
    assert abs(factor.L).max() == 16
    with pytest.raises(ValueError, match=r"at most 0\.5"):
        factor.set_stability_threshold(0.75)
    nearly = [[1, 1], [1, 1 + 1e-6]]
    assert cholla.Ldlt(nearly).rank == 2 and cholla.Ldlt(nearly, null_threshold=1e-4).rank == 1


@EITHER_SYMMETRY
def test_a_singular_matrix(dtype, is_symmetric, tmp_path):
    A = repeated(symmetric(dtype, diagonal=0.5j) if is_symmetric else hollow(dtype))
    first, b = cholla.Ldlt(A), A @ numbers(32, A.dtype)
    for factor in first, *copies(first, tmp_path):
        assert factor.rank == 30 and factor.log_det() == -np.inf and factor.determinant_sign() == 0
        assert is_symmetric or factor.inertia() == inertia(A, 1e-4) == (15, 15, 2)
        Z, G = factor.null_space(), factor.generalized_inverse(np.eye(32))
        assert np.linalg.matrix_rank(Z) == 2 and abs(A @ Z).max() < 1000 * np.finfo(dtype).eps
        assert_close(A @ G @ A, A, dtype)
        assert factor.solve(b).tobytes() == first.solve(b).tobytes()
        for refine in True, False:
            assert_close(A @ factor.solve(b, refine=refine), b, dtype)
            with pytest.raises(LinAlgError, match="no solution"):
                factor.solve(np.eye(32)[2], refine=refine)


@pytest.mark.parametrize("refine", [True, False])
def test_a_consistent_side_is_not_split_into_parts_that_are_not(refine):
    factor = cholla.Ldlt(np.float32([[1, 1, 0], [1, 1, 0], [0, 0, -1]]))
    x = factor.solve([1e-60, 1e-60 * (1 + 1e-12), 0], refine=refine)
    assert_close(x.sum(), 1e-60, np.float32)
    x = factor.solve([1, 1, 1e-60], refine=refine)
    assert_close(x.sum(), 1, np.float32)


@COMPLEX
@pytest.mark.parametrize("form", [sp.csc_array, sp.csr_array, sp.coo_array])
def test_a_complex_symmetric_matrix(dtype, form):
    A, b = symmetric(dtype), numbers(30, dtype)
    for part, options in (lambda A: A, {}), (sp.tril, {"symmetry": "symmetric"}), (sp.triu, {"symmetry": "symmetric"}):
        factor = cholla.Ldlt(form(part(A)), **options)
        assert factor.symmetry == "symmetric"
        assert_factor_of(factor, A)
        assert cholla.backward_error(form(part(A)), factor.solve(b), b, **options) < 10 * np.finfo(dtype).eps
        assert factor.condition() == pytest.approx(np.linalg.cond(exact(A), 1), rel=0.5)
        factor.refactor(form(part(symmetric(dtype, seed=1))))
        assert_factor_of(factor, symmetric(dtype, seed=1))
    with pytest.raises(ValueError, match="no inertia"):
        factor.inertia()
    with pytest.raises(ValueError, match="block_diagonal"):
        _ = factor.D


def test_one_triangle_is_hermitian_unless_the_caller_says_otherwise():
    lower = sp.tril(symmetric(diagonal=0))
    assert_factor_of(cholla.Ldlt(lower), sp.csc_array(lower + lower.conj().T))
    with pytest.raises(ValueError, match="symmetry='symmetric'"):
        cholla.Ldlt(sp.tril(symmetric()))
    with pytest.raises(ValueError, match="symmetry must be"):
        cholla.Ldlt(lower, symmetry="skew")
    with pytest.raises(ValueError, match="not symmetric|not Hermitian"):
        cholla.Ldlt(rectangle(30, 30, complex))
    assert cholla.Ldlt(sp.tril(hollow()), symmetry="symmetric").inertia() == (15, 15, 0)
    assert cholla.Ldlt(hollow(complex), symmetry="symmetric").inertia() == (15, 15, 0)


@pytest.mark.parametrize("symmetry", ["hermitian", "symmetric"])
@pytest.mark.parametrize("first", [hollow(complex), symmetric(diagonal=0)], ids=["hollow", "symmetric"])
def test_a_copy_takes_a_triangle_as_its_original_does(first, symmetry, tmp_path):
    lower = sp.tril(symmetric(seed=1, diagonal=0))
    later = sp.csc_array(lower + (lower.T if symmetry == "symmetric" else lower.conj().T))
    original = cholla.Ldlt(first, symmetry=symmetry)
    for factor in *copies(original, tmp_path), original:
        assert_factor_of(factor, first)
        factor.refactor(lower)
        assert_factor_of(factor, later)


def test_a_saved_triangle_keeps_its_symmetry(tmp_path):
    A = symmetric(diagonal=0)
    for factor in copies(cholla.Ldlt(sp.triu(A, format="csr"), symmetry="symmetric"), tmp_path):
        assert_factor_of(factor, A)


def test_a_later_matrix_in_single_precision():
    factor, A = cholla.Ldlt(symmetric(), symmetry="symmetric"), symmetric(np.complex64, seed=1)
    for given in sp.tril(A), A, sp.csc_array(A + 1e-7 * sp.tril(A, -1)):
        factor.refactor(given)
        assert_close(factor.solve(np.ones(30)), solution(A, np.ones(30)), np.float32)
        assert factor.symmetry == "symmetric"


@COMPLEX
def test_the_adjoint_and_the_transpose_follow_the_symmetry(dtype):
    factor, B = cholla.Ldlt(symmetric(dtype)), numbers((30, 3), dtype)
    adjoint, transpose = factor.H, factor.T
    for A in symmetric(dtype, seed=1), hollow(dtype):
        factor.refactor(A)
        assert_close(adjoint @ B, solution(A.conj().T, B), dtype)
        assert_close(transpose @ B, solution(A.T, B), dtype)
        assert_close(factor.rmatvec(B[:, 0]), solution(A.conj().T, B[:, 0]), dtype)
        assert_close(factor.rmatmat(B), solution(A.conj().T, B), dtype)
        assert_close(B.T @ factor, solution(A.T, B).T, dtype)
        assert_close(adjoint.T @ B, solution(A.conj(), B), dtype)
        assert_close(adjoint.H @ B, solution(A, B), dtype)


@EITHER_SYMMETRY
def test_entries_of_the_inverse(dtype, is_symmetric, tmp_path):
    corner = sp.diags_array(np.r_[np.arange(15) % 3, np.zeros(15)])
    A = sp.csc_array((symmetric(dtype, diagonal=0) if is_symmetric else hollow(dtype)) + corner, dtype=dtype)
    first, Z = cholla.Ldlt(A), np.linalg.inv(exact(A))
    assert first.two_by_two_pivots > 0
    for factor in first, *copies(first, tmp_path):
        assert_close(factor.inverse_diagonal(), Z.diagonal(), dtype)
        assert factor.inverse_diagonal().dtype == (dtype if is_symmetric else np.finfo(dtype).dtype)
        assert_close(factor.selected_inverse(A), Z * (exact(A) != 0), dtype)
        selected = exact(factor.selected_inverse())
        assert_close(selected, Z * ((selected != 0) | (exact(A) != 0)), dtype)
        assert_close(factor.inverse_entries(np.arange(30)[:, np.newaxis], [0, 17]), Z[:, [0, 17]], dtype)
    singular = cholla.Ldlt(repeated(A))
    for call in singular.inverse_diagonal, singular.selected_inverse, lambda: singular.inverse_entries(0, 0):
        with pytest.raises(LinAlgError, match="singular"):
            call()


@EITHER_SYMMETRY
def test_a_schur_complement_with_an_indefinite_interior(dtype, is_symmetric, tmp_path):
    make, symmetry = (symmetric, "symmetric") if is_symmetric else (hollow, "hermitian")
    keep, b = [29, 3, 14, 18], numbers(30, dtype)
    rest = np.setdiff1d(np.arange(30), keep)

    def check(schur, A):
        whole, x = exact(A), solution(A, b)
        S = whole[keep][:, keep] - whole[keep][:, rest] @ solution(whole[rest][:, rest], whole[rest][:, keep])
        assert schur.symmetry == symmetry
        assert_close(schur.complement, S, dtype)
        assert_close(schur.condense(b), S @ x[keep], dtype)
        assert_close(schur.expand(b, x[keep].astype(dtype)), x, dtype)

    check(cholla.Schur(make(dtype), keep), make(dtype))
    first = cholla.Schur(sp.tril(make(dtype)), keep, symmetry=symmetry)
    expected = np.linalg.cond(exact(make(dtype))[rest][:, rest], 1)
    assert first.condition(sp.tril(make(dtype))) == pytest.approx(expected, rel=0.5)
    for schur in *copies(first, tmp_path), first:
        check(schur, make(dtype))
        schur.refactor(sp.triu(make(dtype, seed=1)))
        check(schur, make(dtype, seed=1))
    with pytest.raises(LinAlgError, match="singular"):
        cholla.Schur(hollow(dtype), [0])

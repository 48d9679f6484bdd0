"""Conjugate gradients, modes and exponentials."""

import cholla
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from problems import assert_close, definite, exact, grid, numbers, solution

K, M, V = grid(7, 9), sp.diags_array(np.linspace(1, 2, 63)), numbers(63)


def test_an_incomplete_factor_of_level_0_matches_the_matrix_on_its_pattern(dtype):
    A, b = definite(dtype), numbers(30, dtype)
    factor = cholla.IncompleteCholesky(definite(dtype, seed=1), fill_level=0)
    factor.refactor(A)
    p, product = factor.permutation, exact(factor.L @ factor.L.conj().T)
    permuted = exact(A[p][:, p])
    assert (factor.nnz_l, factor.shift) == (sp.tril(A).nnz, 0)
    assert_close(product * (permuted != 0), permuted, dtype)
    assert_close(factor.solve(b)[p], solution(product, b[p]), dtype)


@pytest.mark.parametrize(
    "A", [K, sp.tril(K), spla.aslinearoperator(K), K.dot], ids=["both", "lower", "operator", "dot"]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda: "auto",
        lambda: None,
        lambda: cholla.cholesky(K + M),
        lambda: cholla.IncompleteCholesky(K),
        lambda: cholla.Ldlt(K + M),
        lambda: M,
        lambda: lambda r: r / 4,
    ],
)
def test_pcg_with_every_operator_and_preconditioner(A, make):
    result = cholla.pcg(A, V, make())
    assert_close(result.x, solution(K, V), tolerance=1e-8)
    assert_close(result.residual, np.linalg.norm(V - K @ result.x) / np.linalg.norm(V), tolerance=1e-2)


def test_pcg_in_every_type(dtype):
    A, b = definite(dtype), numbers(30, dtype)
    x = cholla.pcg(A, b, tolerance=1e-5).x
    assert x.dtype == dtype
    assert_close(x, solution(A, b), tolerance=1e-3)


def test_a_better_preconditioner_or_guess_saves_iterations():
    counts = [cholla.pcg(K, V, inverse).iterations for inverse in (None, "auto", cholla.cholesky(K))]
    assert counts[0] > counts[1] > counts[2] == 1
    guess = solution(K, V)
    assert cholla.pcg(K, V, x0=guess).iterations == 0
    cholla.pcg(K, 2 * V, x0=guess)
    assert (guess == solution(K, V)).all()


@pytest.mark.parametrize("b", [V, numbers(63, complex), numbers((63, 2))])
def test_an_unfinished_iteration_gives_its_best(b):
    with pytest.raises(cholla.NotConvergedError) as caught:
        cholla.pcg(K, b, max_iterations=3)
    error = caught.value
    assert error.iterations == 3 and 1e-10 < error.reached < 0.5
    assert error.best.shape == b.shape and np.linalg.norm(b - K @ error.best) < 0.5 * np.linalg.norm(b)


def test_what_a_callback_raises_comes_out_of_pcg():
    with pytest.raises(ZeroDivisionError):
        cholla.pcg(K, V, lambda r: 1 / 0)
    with pytest.raises(ValueError, match="expected 63, found 62"):
        cholla.pcg(lambda x: x[1:], V)
    assert_close(cholla.pcg(K, V).x, solution(K, V), tolerance=1e-8)


@pytest.mark.parametrize("mass", [None, M])
def test_the_lowest_modes(mass):
    dense_mass = np.eye(63) if mass is None else exact(mass)
    found = cholla.modes(K, 5, mass, verify=True, block_size=2, start=V)
    X = found.vectors
    assert_close(found.eigenvalues, scipy.linalg.eigvalsh(exact(K), dense_mass)[:5], tolerance=1e-10)
    assert_close(K @ X, dense_mass @ X * found.eigenvalues, tolerance=1e-6)
    assert_close(X.T @ dense_mass @ X, np.eye(5), tolerance=1e-10)
    assert found.is_verified and found.residuals.shape == (5,) and found.residuals.max() < 1e-6
    assert not cholla.modes(K, 1, mass, verify=False).is_verified


def test_the_modes_near_a_target():
    all_of_them = scipy.linalg.eigvalsh(exact(K), exact(M))
    nearest = np.sort(all_of_them[np.argsort(abs(all_of_them - 1.3))[:4]])
    assert_close(cholla.modes(K, 4, M, near=1.3).eigenvalues, nearest, tolerance=1e-10)


@pytest.mark.parametrize(("k_type", "m_type"), ["DD", "dD", "Dd", "FF", "fF"])
def test_the_modes_of_a_hermitian_pencil(k_type, m_type):
    def turned(matrix, dtype):
        upper = np.triu(exact(matrix), 1) * (np.exp(0.4j) if dtype in "DF" else 1)
        return sp.csr_array((np.diag(matrix.diagonal()) + upper + upper.conj().T).astype(dtype))

    stiffness, mass = turned(K, k_type), turned(M + sp.eye_array(63), m_type)
    expected, vectors = scipy.linalg.eigh(stiffness.toarray().astype(complex), mass.toarray().astype(complex))
    found = cholla.modes(stiffness, 4, mass, start=V)
    assert found.vectors.dtype == np.complex128 and not found.is_buckling
    assert_close(found.eigenvalues, expected[:4], tolerance=1e-10)
    assert_close(abs(vectors[:, :4].conj().T @ (mass @ found.vectors)), np.eye(4), tolerance=1e-6)


def test_a_square_plate_buckles_in_shear():
    """Finite differences for a simply supported plate, whose buckling coefficient is 9.3245 in the limit."""

    def coefficient(n):
        second = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
        first = sp.diags_array([-0.5, 0.5], offsets=[-1, 1], shape=(n, n)) * (n + 1)
        laplacian = sp.kronsum(second, second)
        found = cholla.modes(laplacian @ laplacian, 2, 2 * sp.kron(first, first))
        assert found.is_buckling and found.is_verified
        return found.eigenvalues[0] / np.pi**2

    assert (4 * coefficient(39) - coefficient(19)) / 3 == pytest.approx(9.3245, abs=5e-3)


@pytest.mark.parametrize("count", [5, 12])
@pytest.mark.parametrize("n", [300, 1000])
def test_a_slender_beam_that_is_loaded_in_two_short_stretches(n, count):
    """M has a low rank and K is ill-conditioned, so that new Lanczos vectors are soon nothing but rounding."""
    slopes = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(n + 1, n)).tocsr()
    second, loaded = slopes.T @ slopes, np.r_[n // 3 : n // 3 + 14, n // 2 : n // 2 + 14]
    B, forces = slopes[loaded], np.repeat([1.0, -1.0], 14)
    found = cholla.modes(second @ second, count, B.T @ sp.diags_array(forces) @ B)
    half = spla.spsolve(second.tocsc(), B.T.toarray())
    root = np.linalg.qr(half, mode="r")
    expected = 1 / np.linalg.eigvalsh(root * forces @ root.T)[::-1][:count]
    assert found.is_verified and np.allclose(found.eigenvalues, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("v", [V, V[::-1], numbers((63, 2), complex), np.ones(63, int)])
def test_evolve(v):
    assert_close(cholla.evolve(K, v, 0.7), scipy.linalg.expm(-0.7 * exact(K)) @ v, tolerance=1e-6)
    Z = -0.7 * solution(M, K)
    evolution = cholla.Evolution(K, 0.7, M, tolerance=1e-10)
    assert_close(evolution.apply(v), scipy.linalg.expm(Z) @ v, tolerance=1e-8)
    assert_close(evolution.apply(v, phi=1), solution(Z, scipy.linalg.expm(Z) @ v - v), tolerance=1e-8)


@pytest.mark.parametrize("penalty", [1e8, 1e30])
@pytest.mark.parametrize("wrap", [sp.csr_array, spla.aslinearoperator])
@pytest.mark.parametrize("preconditioner", ["auto", None])
def test_a_penalty_does_not_end_pcg_early(penalty, wrap, preconditioner):
    held = penalty * (np.arange(63) < 7)
    A, expected = K + sp.diags_array(held), V + 2
    assert_close(cholla.pcg(wrap(A), A @ expected, preconditioner).x, expected, tolerance=1e-8)


@pytest.mark.parametrize("digits", [15, 12, 9])
def test_modes_with_a_singular_mass_that_was_rounded(digits):
    blocks = np.random.default_rng(0).normal(size=(21, 3, 2))
    mass = scipy.linalg.block_diag(*(block @ block.T for block in blocks)).round(digits)
    expected = 1 / scipy.linalg.eigvalsh(mass, exact(K))[::-1]
    assert_close(cholla.modes(K, 30, mass).eigenvalues, expected[:30], tolerance=1e-6)
    # Rounding leaves a few of the 21 null vectors with a tiny mass of their own.
    with pytest.raises((ValueError, np.linalg.LinAlgError), match=r"only 4\d finite"):
        cholla.modes(K, 60, mass)


def test_every_factor_preconditions_and_estimates_its_condition_number():
    A, b, line = grid(5, 6), numbers(30), grid(5)
    root = sp.csc_array(np.linalg.cholesky(exact(A)))
    incomplete, kronecker = cholla.IncompleteCholesky(A, fill_level=30), cholla.Kronecker.sum([grid(6), line])
    keeping = cholla.Ldlt(A), cholla.SemidefiniteCholesky(A), cholla.MixedCholesky(A), kronecker
    for factor in *keeping, incomplete, cholla.NormalEquations(root):
        result = cholla.pcg(A, b, factor)
        assert result.iterations <= 3
        assert_close(result.x, solution(A, b), tolerance=1e-9)
    for estimate in *(factor.condition() for factor in keeping), incomplete.condition(A):
        assert estimate == pytest.approx(np.linalg.cond(exact(A), 1))
    assert cholla.Schur(A, [0]).condition(A) == pytest.approx(np.linalg.cond(exact(A)[1:, 1:], 1))
    squared = exact(abs(A) @ abs(A))
    assert 1 / 3 < cholla.NormalEquations(abs(A)).condition() / np.linalg.cond(squared, 1) < 1.001
    assert_close(kronecker.solve_refined(b), solution(A, b))
    assert_close(cholla.IncompleteCholesky(A, fill_level=0).solve_refined(A, b), solution(A, b))

    # The factor of -A has negative pivots, and their moduli give A.
    negated = cholla.Ldlt(-A)
    assert cholla.pcg(A, b, negated).iterations == 1 and negated.check_inertia() < 1e-10
    with pytest.raises(np.linalg.LinAlgError, match="in doubt"):
        cholla.Ldlt(-A, signs=1).check_inertia()

"""`solve` and `factorized`, which choose their own method."""

import pickle
import warnings

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
import skfem
from problems import assert_close, chain, definite, floating, grid, numbers, rectangle, saddle, solution
from scipy.sparse.linalg import MatrixRankWarning, spsolve
from skfem.helpers import ddot, div, grad
from skfem.models.poisson import laplace, mass, unit_load

FIXED = [0, 3, 17, 29]


def late_indefinite(dtype):
    """Its diagonal is positive, so only a factorization shows that it is indefinite."""
    A = definite(dtype)
    return sp.csc_array(3 * A - 2 * sp.diags_array(A.diagonal()), dtype=dtype)


def complex_symmetric(dtype):
    half = sp.tril(definite(np.result_type(dtype, np.complex64)), -1)
    return sp.csc_array(half + half.T + (9 + 2j) * sp.eye_array(30), dtype=half.dtype)


def without_diagonal(dtype):
    B = rectangle(15, 15, dtype)
    return sp.csc_array(sp.block_array([[None, B.conj().T], [B, None]]))


KINDS = {
    definite: "cholesky",
    late_indefinite: "ldlt",
    saddle: "ldlt",
    without_diagonal: "ldlt",
    complex_symmetric: "ldlt",
}


def with_fixed_rows(A, rows=FIXED, diagonal=1, keep_zeros=False):
    """As finite element codes make it: the rows are replaced, and the columns stay."""
    dense = A.toarray()
    dense[rows] = 0
    dense[rows, rows] = diagonal
    i, j = (abs(A.toarray()) + np.eye(len(dense)) if keep_zeros else dense).nonzero()
    return sp.csr_array((dense[i, j], (i, j)), shape=A.shape)


@pytest.mark.parametrize("kind", KINDS)
def test_any_symmetric_system_is_solved(kind, dtype):
    A = kind(dtype)
    b, solver = numbers((A.shape[0], 3), dtype), cholla.factorized(A)
    assert (solver.method, solver.rank, len(solver.fixed_rows)) == (KINDS[kind], A.shape[0], 0)
    assert solver.symmetry == ("symmetric" if kind is complex_symmetric else "hermitian")
    for x in cholla.solve(A, b), cholla.solve(A.tocsr(), b), cholla.solve(A.toarray(), b), solver(b), solver @ b:
        assert x.dtype == A.dtype
        assert_close(x, solution(A, b), dtype)


@pytest.mark.parametrize("keep_zeros", [False, True])
@pytest.mark.parametrize("kind", [definite, late_indefinite, saddle, complex_symmetric])
def test_the_rows_of_fixed_unknowns(kind, keep_zeros, dtype):
    A = with_fixed_rows(kind(dtype), keep_zeros=keep_zeros)
    b, before = numbers((A.shape[0], 2), A.dtype), A.copy()
    for given in A, A.tocsc(), A.T, A.T.tocoo():
        x = cholla.solve(given, b)
        assert_close(x, solution(given, b), dtype)
    assert (cholla.solve(A, b)[FIXED] == b[FIXED]).all()
    assert set(cholla.factorized(A).fixed_rows) == {row for row in FIXED if abs(A[:, [row]]).sum() > 1}
    assert (A.data == before.data).all() and (A.indices == before.indices).all()


@pytest.mark.parametrize("kind", [definite, saddle, complex_symmetric])
def test_transposed_solves_with_both_kinds_of_singleton(kind, dtype):
    A = with_fixed_rows(with_fixed_rows(kind(dtype), [5, 6, 20], -2).T, diagonal=3).toarray()
    A[5, 0] = 7
    solver, b = cholla.factorized(A), numbers(len(A), np.result_type(dtype, np.complex64))
    for trans, matrix, operator in ("N", A, solver), ("T", A.T, solver.T), ("H", A.conj().T, solver.H):
        assert_close(solver(b, trans), solution(matrix, b), dtype)
        assert_close(operator @ b, solution(matrix, b), dtype)
    with pytest.raises(ValueError, match="trans must be"):
        solver(b, "C")


def test_a_matrix_assembled_in_single_precision_with_a_double_right_side():
    A = definite(np.float32)
    A = with_fixed_rows(A + sp.tril(A, -1) * np.float32(2e-7))
    x = cholla.solve(A, numbers(30))
    assert x.dtype == np.float64
    assert_close(x, solution(A, numbers(30)), np.float32)


@pytest.mark.parametrize("single", [False, True])
def test_what_is_left_beside_the_fixed_rows_is_never_mirrored(single):
    # Without its first row and column, and with no stored zero there, this is a lower triangle.
    A = sp.csr_array([[1.0, 0, 0, 0], [1, 4, 0, 0], [0, 1, 4, 0], [0, 1, 1, 4]])
    A = sp.block_diag([A, sp.csr_array([[1.0, 1], [0, 1]]), sp.csr_array(np.tri(4))], format="csr")
    with pytest.raises(ValueError, match="not symmetric"):
        cholla.solve(A.astype(np.float32) if single else A, np.ones(10))


def test_a_stored_zero_shows_that_a_triangular_matrix_is_whole():
    A = with_fixed_rows(chain(2), [0], keep_zeros=True)
    assert_close(cholla.solve(A, [1, 1]), [1, 1])
    with pytest.raises(ValueError, match="spsolve_triangular"):
        cholla.solve(A.toarray(), [1, 1])


def test_one_triangle_of_a_complex_symmetric_matrix():
    A, b = complex_symmetric(np.complex128), numbers(30)
    assert_close(cholla.solve(sp.triu(A), b, triangle="upper", symmetry="symmetric"), solution(A, b))
    with pytest.raises(ValueError, match="symmetry='symmetric'"):
        cholla.solve(sp.triu(A), b, triangle="upper")


def test_each_refusal_of_an_unsymmetric_matrix_names_a_call_that_solves_it():
    fixed = with_fixed_rows(grid(6, 5))
    for factor in cholla.cholesky, cholla.Ldlt, cholla.SemidefiniteCholesky:
        with pytest.raises(ValueError, match="cholla.solve") as refusal:
            factor(fixed)
        assert "triangle" not in str(refusal.value)
    for flow in 0.5, 1.0:
        upwind = with_fixed_rows(grid(6, 5) + flow * sp.eye_array(30, k=1))
        with pytest.raises(ValueError, match="scipy.sparse.linalg.spsolve") as refusal:
            cholla.solve(upwind, np.ones(30))
        assert "cholla.solve" not in str(refusal.value)


def test_a_singular_system_is_solved_with_a_warning_or_refused():
    A, balanced = floating(30), numbers(30) - numbers(30).mean()
    with pytest.warns(MatrixRankWarning, match="rank 29") as caught:
        assert_close(A @ cholla.solve(A, balanced), balanced, tolerance=1e-12)
    assert caught[0].filename == __file__
    with pytest.raises(cholla.InconsistentError, match="no solution") as refusal:
        cholla.solve(A, np.ones(30))
    assert isinstance(refusal.value, cholla.NotPositiveDefiniteError) and 0 <= refusal.value.row < 30


def test_no_load_on_a_floating_structure_passes_for_balanced():
    rng = np.random.default_rng(0)
    for order, decades in zip(rng.integers(2, 200, 200), rng.uniform(0, 9, 200), strict=True):
        springs = sp.eye_array(order - 1, order) - sp.eye_array(order - 1, order, k=1)
        A = springs.T @ sp.diags_array(10 ** rng.uniform(0, decades, order - 1)) @ springs
        for sign in 1, -1:
            with pytest.raises(np.linalg.LinAlgError):
                cholla.solve(sign * A, np.ones(order))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_numbers_that_are_not_finite_are_named(bad):
    for row, column in (1, 0), (0, 0), (7, 7), (7, 8):
        A = with_fixed_rows(grid(6, 5)).tolil()
        A[row, column] = bad
        with pytest.raises(ValueError, match=rf"entry \({row}, {column}\) of the matrix"):
            cholla.solve(A, np.ones(30))
    with pytest.raises(ValueError, match=r"entry \(0, 0\) of the right-hand side"):
        cholla.solve(with_fixed_rows(grid(6, 5)), np.r_[bad, np.ones(29)])
    with pytest.raises(ValueError, match="the solution"):
        cholla.solve(with_fixed_rows(grid(6, 5), diagonal=1e-200), np.full(30, 1e200))


def test_a_solver_owns_its_matrix_and_pickles():
    A = with_fixed_rows(saddle())
    solver, b = cholla.factorized(A, threads=2), numbers(40)
    expected = solution(A, b)
    A.data[:] = 0
    assert_close(solver(b), expected)
    assert (pickle.loads(pickle.dumps(solver))(b) == solver(b)).all()


def test_a_solver_preconditions_conjugate_gradients():
    A, b = definite(np.float64), numbers(30)
    result = cholla.pcg(A, b, cholla.factorized(1.5 * A))
    assert result.iterations <= 2
    assert_close(result.x, solution(A, b))


def test_a_definite_matrix_that_is_too_ill_conditioned_can_be_allowed():
    A = sp.csc_array([[1, -1], [-1, 1 + 2.0**-50]])
    with pytest.raises(cholla.InconsistentError, match="too ill-conditioned"):
        cholla.solve(A, [0.0, 1.0])
    with pytest.warns(cholla.WeakPivotWarning):
        assert_close(cholla.solve(A, [0.0, 1.0], allow_singular=True, ordering="natural"), [2.0**50] * 2)


def test_empty_systems():
    assert cholla.solve(sp.csc_array((0, 0)), np.zeros(0)).shape == (0,)
    assert cholla.factorized(with_fixed_rows(saddle()))(np.zeros((40, 0))).shape == (40, 0)


def poisson(mesh):
    basis = skfem.Basis(mesh, skfem.ElementTriP2())
    return laplace.assemble(basis), unit_load.assemble(basis), basis.get_dofs(), basis.doflocs[0]


def helmholtz(mesh):
    K, b, fixed, x = poisson(mesh)
    return K - (90 + 5j) * mass.assemble(skfem.Basis(mesh, skfem.ElementTriP2())), b + 0j, fixed, x + 0j


def stokes(mesh):
    velocity = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP2()))
    K = skfem.BilinearForm(lambda u, v, _: ddot(grad(u), grad(v))).assemble(velocity)
    B = skfem.BilinearForm(lambda u, q, _: div(u) * q).assemble(velocity, velocity.with_element(skfem.ElementTriP1()))
    A = sp.csr_matrix(sp.block_array([[K, B.T], [B, None]]))
    return (
        A,
        np.zeros(A.shape[0]),
        velocity.get_dofs(mesh.facets_satisfying(lambda x: x[0] < 1, boundaries_only=True)),
        numbers(A.shape[0]),
    )


@pytest.mark.parametrize("constrain", [skfem.condense, skfem.enforce, skfem.penalize])
@pytest.mark.parametrize("problem", [poisson, helmholtz, stokes])
def test_scikit_fem_changes_only_its_solver(problem, constrain):
    A, b, fixed, values = problem(skfem.MeshTri().refined(3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sp.SparseEfficiencyWarning)
        system = constrain(A, b, x=values, D=fixed)
    assert_close(skfem.solve(*system, solver=cholla.solve), skfem.solve(*system, solver=spsolve), tolerance=1e-10)


def test_rounding_in_a_block_off_the_diagonal_is_told_from_asymmetry_in_any_units():
    K = grid(6, 5).tolil()
    K[0, 7], K[7, 0] = 3e-16, -5e-16
    observed = sp.diags_array(np.eye(30)[29])
    b = numbers(60)
    for corner in None, -observed:
        A = sp.block_array([[observed, K], [K, corner]], format="csr")
        assert_close(cholla.solve(A, b), solution(A, b), tolerance=1e-12)
    K[0, 7] = 1e-3
    A, rng = sp.block_array([[observed, K], [K, None]]), np.random.default_rng(0)
    for _ in range(100):
        units = sp.diags_array(10 ** rng.uniform(-12, 12, 60))
        with pytest.raises(ValueError, match="not symmetric"):
            cholla.solve(units @ A @ units, b)

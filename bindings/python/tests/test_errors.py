"""Bad input gets an ordinary exception that names the cause."""

import pickle

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from problems import assert_close, definite, floating, grid, numbers, solution

A, B = definite(), numbers(30)


def spoiled(**changes):
    """A copy of A in which each named array has one item changed."""
    matrix = A.copy()
    for name, (place, value) in changes.items():
        getattr(matrix, name)[place] = value
    return matrix


def with_diagonal(row, value):
    matrix = A.tolil()
    matrix[row, row] = value
    return matrix.tocsc()


def replaced(**arrays):
    matrix = A.copy()
    vars(matrix).update(arrays)
    return matrix


@pytest.mark.parametrize("value", [-1, 0])
@pytest.mark.parametrize("row", [0, 13, 29])
def test_the_error_holds_the_row_and_pickles(row, value):
    with pytest.raises(LinAlgError, match=f"row {row} ") as caught:
        cholla.cholesky(with_diagonal(row, value))
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert type(error) is cholla.NotPositiveDefiniteError and str(error) == str(caught.value)
        assert (error.row, error.matrix) == (row, None) and (value == 0 or error.pivot <= value)


def test_the_error_names_the_matrix_of_a_batch():
    with pytest.raises(cholla.NotPositiveDefiniteError, match="matrix 2: .* row 4 ") as caught:
        cholla.CholeskyBatch([A, A, with_diagonal(4, -1)])
    assert (caught.value.matrix, caught.value.row) == (2, 4)


def test_an_unfinished_iteration_pickles():
    with pytest.raises(cholla.NotConvergedError) as caught:
        cholla.pcg(A, B, None, max_iterations=2)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.iterations, error.reached) == (2, caught.value.reached) and (error.best == caught.value.best).all()


def test_a_singular_matrix_is_refused_or_if_allowed_warns_at_the_callers_line():
    a = floating(10) + sp.diags_array(np.r_[np.zeros(9), 2.0**-51])
    with pytest.raises(cholla.NotPositiveDefiniteError, match="singular to working precision") as refusal:
        cholla.cholesky(a, ordering="natural")
    assert refusal.value.row == 9 and "SemidefiniteCholesky" in str(refusal.value)
    with pytest.warns(cholla.WeakPivotWarning, match="row 9 ") as caught:
        factor = cholla.cholesky(a, ordering="natural", allow_singular=True)
    assert caught[0].filename == __file__
    with pytest.warns(cholla.WeakPivotWarning):
        pickle.loads(pickle.dumps(factor)).refactor(a)


BAD_MATRICES = {
    "not square": (A[:, :29], ValueError, "square|expected 30"),
    "unsymmetric": (A + sp.tril(A, -1), ValueError, "symmetric"),
    "nan": (spoiled(data=(0, np.nan)), ValueError, "finite"),
    "infinite": (with_diagonal(3, np.inf), ValueError, "finite"),
    "index too large": (spoiled(indices=(3, 30)), ValueError, "storage"),
    "negative index": (spoiled(indices=(3, -1)), ValueError, "storage"),
    "falling starts": (spoiled(indptr=(3, 0)), ValueError, "storage"),
    "starts past the end": (spoiled(indptr=(30, 10**6)), ValueError, "storage"),
    "negative start": (spoiled(indptr=(30, -1)), ValueError, "storage"),
    "no starts": (replaced(indptr=A.indptr[:0]), ValueError, "storage"),
    "few values": (replaced(data=A.data[:-1]), ValueError, "storage|expected"),
    "text": ("A.mtx", TypeError, "str"),
    "vector": (B, ValueError, "two dimensions"),
    "masked": (np.ma.masked_greater(A.toarray(), 3), ValueError, "masked"),
}
REFACTORED = {
    "cholesky": cholla.cholesky,
    "ldlt": cholla.Ldlt,
    "semidefinite": cholla.SemidefiniteCholesky,
    "mixed": cholla.MixedCholesky,
    "incomplete": lambda matrix: cholla.IncompleteCholesky(matrix, fill_level=30),
}
OTHERS = {
    "compressed": lambda matrix: cholla.CompressedCholesky(matrix, block_size=16),
    "schur": lambda matrix: cholla.Schur(matrix, [1]),
    "batch": lambda matrix: cholla.CholeskyBatch([A, matrix]),
    "kronecker product": lambda matrix: cholla.Kronecker.product([matrix]),
    "kronecker sum": lambda matrix: cholla.Kronecker.sum([matrix, A]),
    "pcg": lambda matrix: cholla.pcg(matrix, B, None),
    "modes": lambda matrix: cholla.modes(matrix, 1),
    "mass": lambda matrix: cholla.evolve(A, B, 1, matrix),
}


@pytest.mark.parametrize("name", BAD_MATRICES)
@pytest.mark.parametrize("solver", REFACTORED | OTHERS)
def test_a_bad_matrix(solver, name):
    matrix, kind, words = BAD_MATRICES[name]
    with pytest.raises(kind, match=words):
        (REFACTORED | OTHERS)[solver](matrix)


@pytest.mark.parametrize("solver", REFACTORED)
def test_a_failed_refactorization_never_leaves_a_wrong_solution(solver):
    factor = REFACTORED[solver](A)
    outside = sp.csc_array(np.ones((30, 30))) + 40 * sp.eye_array(30), ValueError, "outside"
    others = {"outside": outside, "smaller": (A[:9, :9], ValueError, "expected 30")}
    for name, (matrix, kind, words) in (BAD_MATRICES | others).items():
        with pytest.raises(kind, match=words):
            factor.refactor(matrix)
        # Only a factorization finds this one. The NaN is met when the triangles are compared.
        if name == "infinite":
            with pytest.raises(LinAlgError, match="last factorization failed"):
                factor.solve(B)
            with pytest.raises(LinAlgError, match="last factorization failed"):
                pickle.dumps(factor)
            factor.refactor(A)
        assert_close(factor.solve(B), solution(A, B))
        assert_close(pickle.loads(pickle.dumps(factor)).solve(B), solution(A, B))


BAD_CALLS = [
    (lambda f: f.solve(B[1:]), ValueError, "expected 30, found 29"),
    (lambda f: f.solve(np.ones((2, 30))), ValueError, "expected 30, found 2"),
    (lambda f: f.solve(1.0), ValueError, "dimensions"),
    (lambda f: f.solve(np.ones((30, 1, 1))), ValueError, "dimensions"),
    (lambda f: f.solve(["one"] * 30), TypeError, "numbers"),
    (lambda f: f.solve([None] * 30), TypeError, "numbers"),
    (lambda f: f.solve(B * np.inf), ValueError, "finite"),
    (lambda f: f.solve(np.ma.masked_less(B, 0)), ValueError, "masked"),
    (lambda f: f.solve(B, out=np.empty(30, np.float32)), TypeError, "float64"),
    (lambda f: f.solve(B, out=np.empty(29)), ValueError, "shape"),
    (lambda f: f.solve(B, out=np.broadcast_to(0.0, 30)), ValueError, "writable"),
    (lambda f: f.solve_l(B[1:]), ValueError, "expected 30"),
    (lambda f: f.solve_rows(B, [30]), IndexError, "30"),
    (lambda f: f.solve_rows(B, [0.5]), TypeError, "integers"),
    (lambda f: f.solve_refined(A[:9, :9], B), ValueError, "expected"),
    (lambda f: f.refactor(A * 1j), TypeError, "complex"),
    (lambda f: f.refactor(A, changed=[-1]), IndexError, "-1"),
    (lambda f: f.refactor_values(A.data[1:]), ValueError, "expected"),
    (lambda f: f.update(B[1:]), ValueError, "expected 30"),
    (lambda f: f.update(spoiled(indices=(3, 30))), ValueError, "storage"),
    (lambda f: f.update(np.r_[np.nan, np.zeros(29)]), ValueError, "finite"),
    (lambda f: f.condition(A[:9, :9]), ValueError, "expected"),
    (lambda f: f.inverse_entries([0], [30]), IndexError, "30"),
    (lambda f: f.selected_inverse(np.ones((30, 30))), ValueError, "outside|not selected"),
    (lambda f: f.selected_inverse(spoiled(indices=(3, 30))), ValueError, "storage"),
    (lambda f: cholla.cholesky(A, f.analysis, threads=1), TypeError, "threads"),
    (lambda f: cholla.cholesky(A, f), TypeError, "Analysis"),
    (lambda f: cholla.cholesky(A[:9, :9], f.analysis), ValueError, "expected 30"),
    (lambda f: cholla.cholesky(A, thread=1), TypeError, "unknown option 'thread'"),
    (lambda f: cholla.cholesky(A, threads=0), ValueError, "threads"),
    (lambda f: cholla.cholesky(A, threads=-1), ValueError, "threads"),
    (lambda f: cholla.cholesky(A, threads=1.5), TypeError, "threads"),
    (lambda f: cholla.cholesky(A, ordering="best"), ValueError, "best"),
    (lambda f: cholla.cholesky(A, ordering=[0] * 30), ValueError, "ordering"),
    (lambda f: cholla.cholesky(A, ordering=[0]), ValueError, "ordering"),
    (lambda f: cholla.cholesky(A, keep_last=[30]), ValueError, "rows"),
    (lambda f: cholla.cholesky(A, future_entries=([30], [0])), ValueError, "future"),
    (lambda f: cholla.cholesky(A, future_entries=[(1, 0), (2, 0), (3, 0)]), TypeError, "rows, columns"),
    (lambda f: cholla.cholesky(A, device="tpu"), ValueError, "device"),
    (lambda f: cholla.cholesky(A, device="cuda:999"), cholla.DeviceError, "CUDA"),
    (lambda f: cholla.cholesky(grid(30, 30), memory_limit=1000), MemoryError, "limit"),
    (lambda f: cholla.cholesky(sp.coo_array((2**31, 2**31))), MemoryError, "limit"),
    (lambda f: cholla.backward_error(A, B[1:], B), ValueError, "expected 30"),
    (lambda f: cholla.Ldlt(A, signs=[2] * 30), ValueError, "signs"),
    (lambda f: cholla.Ldlt(A, signs=[1]), ValueError, "expected 30"),
    (lambda f: cholla.Ldlt(A, shifts=[1, 2]), ValueError, "expected 30"),
    (lambda f: cholla.Ldlt(A, pivot_threshold=-1), ValueError, "threshold"),
    (lambda f: cholla.SemidefiniteCholesky(-A), cholla.NotPositiveDefiniteError, "definite"),
    (lambda f: cholla.Schur(A, [1, 1]), ValueError, "twice"),
    (lambda f: cholla.Schur(A, [1], f.analysis), ValueError, "last"),
    (lambda f: cholla.Schur(A, [1]).expand(B, [1, 2]), ValueError, "expected 1"),
    (lambda f: cholla.CholeskyBatch([]), ValueError, "at least one"),
    (lambda f: cholla.CholeskyBatch(A), TypeError, "list of matrices"),
    (lambda f: cholla.CholeskyBatch([A, A]).solve([B]), ValueError, "expected 2"),
    (lambda f: cholla.NormalEquations(A, -1), ValueError, "negative"),
    (lambda f: cholla.NormalEquations(spoiled(indices=(3, 30))), ValueError, "storage"),
    (lambda f: cholla.LeastSquares(np.ones((3, 2))), LinAlgError, "rank deficient"),
    (lambda f: cholla.LeastSquares(np.ones((2, 3))), ValueError, "rows"),
    (lambda f: cholla.Kronecker.product([]), ValueError, "factors"),
    (lambda f: cholla.Kronecker("pair", [A]), ValueError, "four matrices"),
    (lambda f: cholla.kronmult([], [1]), ValueError, "factors"),
    (lambda f: cholla.kronmult([np.eye(2)], B), ValueError, "expected 2"),
    (lambda f: cholla.kronmult_batch([([np.eye(30)], B, 1)]), ValueError, "result 0"),
    (lambda f: cholla.pcg(A, B[1:]), ValueError, "expected"),
    (lambda f: cholla.pcg(A, B, "jacobi"), ValueError, "jacobi"),
    (lambda f: cholla.pcg(A, B, 3), TypeError, "preconditioner"),
    (lambda f: cholla.pcg(A, B, x0=B[1:]), ValueError, "expected"),
    (lambda f: cholla.pcg(A, B, tolerance=np.nan), ValueError, "tolerance"),
    (lambda f: cholla.pcg(A[:9, :9], B[:9], f), ValueError, "expected"),
    (lambda f: cholla.pcg(-A, B, None), cholla.NotPositiveDefiniteError, "definite"),
    (lambda f: cholla.modes(A, 31), ValueError, "modes"),
    (lambda f: cholla.modes(A, 1, start=B[1:]), ValueError, "expected 30"),
    (lambda f: cholla.modes(A, 1, start=1j * B), TypeError, "complex"),
    (lambda f: cholla.modes(A, 1, -A), ValueError, "no positive eigenvalues"),
    (lambda f: cholla.modes(-A, 1, -A), cholla.NotPositiveDefiniteError, "K must be"),
    (lambda f: cholla.evolve(A, B, -1), ValueError, "time"),
    (lambda f: cholla.Evolution(A, 1).apply(B, phi=9), ValueError, "8"),
]


@pytest.mark.parametrize(("call", "kind", "words"), BAD_CALLS)
def test_a_bad_call(call, kind, words):
    with pytest.raises(kind, match=words):
        call(cholla.cholesky(A))

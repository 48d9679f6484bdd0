"""Pickles, copies, files and other processes."""

import copy
import multiprocessing
import pickle
from pathlib import Path

import cholla
import numpy as np
import pytest
from problems import assert_close, definite, grid, numbers, solution

A, LATER, B = definite(), definite(seed=1), numbers(30)


def refactored(factor, *arguments, **options):
    factor.refactor(*arguments, **options)
    return factor


def solve(factor):
    return factor.solve(B)


USES = {
    "analysis": (lambda: cholla.Analysis(A, ordering="nd", threads=1), lambda a: cholla.cholesky(A, a).solve(B)),
    "cholesky": (lambda: refactored(cholla.cholesky(A), LATER), solve),
    "ldlt": (lambda: refactored(cholla.Ldlt(A, signs=1), LATER, shifts=1), lambda f: f.solve(B, refine=False)),
    "semidefinite": (lambda: refactored(cholla.SemidefiniteCholesky(A), LATER), solve),
    "mixed": (lambda: refactored(cholla.MixedCholesky(A), LATER), solve),
    "incomplete": (lambda: refactored(cholla.IncompleteCholesky(A, fill_level=0, ordering="amd"), LATER), solve),
    "normal": (lambda: refactored(cholla.NormalEquations(A, dense_columns=[2]), 2, 1, A=LATER), solve),
    "least squares": (lambda: cholla.LeastSquares(A[:, :9]), solve),
    "schur": (lambda: refactored(cholla.Schur(A, [5, 1]), LATER), lambda schur: schur.complement),
    "batch": (lambda: refactored(cholla.CholeskyBatch([A, A]), [A, LATER]), lambda batch: batch.solve([B, B])[1]),
    "kronecker": (lambda: cholla.Kronecker.sum([A[:5, :5], A[:6, :6]]), solve),
    "evolution": (lambda: cholla.Evolution(A, 0.1, LATER), lambda evolution: evolution.apply(B)),
}


@pytest.mark.parametrize("name", USES)
def test_a_pickle_or_a_copy_gives_the_same_bits(name):
    make, use = USES[name]
    original = make()
    for again in pickle.loads(pickle.dumps(original)), copy.copy(original), copy.deepcopy(original):
        assert type(again) is type(original)
        assert use(again).tobytes() == use(original).tobytes()


def test_a_copy_keeps_an_update_and_goes_its_own_way(dtype):
    factor, w = cholla.cholesky(definite(dtype)), np.eye(30)[3]
    factor.update(w)
    again = copy.copy(factor)
    factor.refactor(definite(dtype, seed=1))
    assert again.dtype == dtype
    assert_close(again @ B, solution(definite(dtype) + np.outer(w, w), B), dtype)
    again.refactor(definite(dtype, seed=2))
    assert_close(again @ B, solution(definite(dtype, seed=2), B), dtype)


def test_a_pickle_is_of_the_arguments_as_they_were():
    matrix, shifts = A.copy(), np.ones(30)
    factor = cholla.Ldlt(matrix, shifts=shifts)
    matrix.data[:], shifts[:] = 0, 0
    assert_close(pickle.loads(pickle.dumps(factor)).solve(B, refine=False), solution(A + np.eye(30), B))


def test_files(tmp_path, dtype):
    factor, path = cholla.cholesky(definite(dtype)), tmp_path / "a é.cholla"
    factor.save(path)
    assert cholla.load(str(path), threads=1).solve(B).tobytes() == factor.solve(B).tobytes()
    factor.analysis.save(bytes(path))
    assert_close(cholla.cholesky(A, cholla.load(path)).solve(B), solution(A, B))


@pytest.mark.parametrize("name", ["cholesky", "ldlt", "semidefinite", "mixed", "normal", "schur"])
def test_every_factor_that_holds_l_has_a_file(tmp_path, name):
    make, use = USES[name]
    factor = make()
    factor.save(tmp_path / "a.cholla")
    loaded = cholla.load(tmp_path / "a.cholla")
    assert type(loaded) is type(factor) and use(loaded).tobytes() == use(factor).tobytes()


def test_loaded_normal_equations_keep_their_terms():
    loaded = copy.copy(cholla.NormalEquations(A, 2, 3))
    loaded.refactor(delta=1)
    assert_close(loaded.solve(B), solution(2 * (A @ A.T) + np.eye(30), B))


def test_files_that_the_library_wrote():
    saved = Path(__file__).resolve().parents[3] / "tests/saved"
    assert isinstance(cholla.load(saved / "version1-analysis.cholla"), cholla.Analysis)
    assert cholla.load(saved / "version1-complex-single.cholla").dtype == np.complex64
    assert isinstance(cholla.load(saved / "version1-ldlt.cholla"), cholla.Ldlt)


def test_an_ldlt_file_keeps_the_matrix_and_the_rule_for_pivots(tmp_path, dtype):
    matrix, path = definite(dtype), tmp_path / "a.cholla"
    factor = cholla.Ldlt(matrix, signs=1, shifts=0.5)
    factor.save(path)
    loaded = cholla.load(path)
    assert loaded.dtype == dtype and loaded.solve(B, refine=False).tobytes() == factor.solve(B, refine=False).tobytes()
    assert_close(loaded.solve(B), solution(matrix, B), dtype)
    loaded.refactor(-matrix)
    assert loaded.inertia().negative == 0 and loaded.perturbed_pivots > 0


def test_files_that_are_missing_or_damaged(tmp_path):
    factor, path = cholla.cholesky(A), tmp_path / "a.cholla"
    with pytest.raises(FileNotFoundError) as caught:
        cholla.load(path)
    assert caught.value.filename == str(path)
    with pytest.raises(FileNotFoundError):
        factor.save(tmp_path / "no folder" / "a.cholla")
    factor.save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="cannot be loaded"):
        cholla.load(path)


def test_factors_and_errors_cross_to_a_new_process_and_back():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        factor = pool.apply_async(cholla.cholesky, (A,)).get(60)
        assert_close(pool.apply_async(factor.solve, (B,)).get(60), solution(A, B))
        with pytest.raises(cholla.NotPositiveDefiniteError) as caught:
            pool.apply_async(cholla.cholesky, (np.diag([1, -1, 1]),)).get(60)
    assert caught.value.row == 1


@pytest.mark.parametrize("threads", [None, 3])
def test_a_factor_works_after_fork(threads, in_fork):
    matrix, b = grid(14, 14, 14), numbers((14**3, 4))
    factor = cholla.cholesky(matrix, threads=threads)
    x = factor.solve(b)

    def child():
        assert (factor.solve(b) == x).all()
        factor.refactor(4 * matrix)
        assert_close(factor.solve(b), x / 4)
        assert (cholla.solve(matrix, b, threads=threads) == x).all()

    in_fork(child)
    assert (factor.solve(b) == x).all()


def test_a_pickle_loads_without_its_gpu():
    factor = cholla.cholesky(4 * np.eye(2))
    factor.analysis._options["device"] = "cuda:99"
    assert pickle.loads(pickle.dumps(factor)).solve([4, 8]).tolist() == [1, 2]
    assert pickle.loads(pickle.dumps(factor.analysis)).nnz_l == 2

"""The plug-in's operations against NumPy's dense ones. Every rank runs this file, and holds the whole of each array."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from petsc4py import PETSc

from support import need

WORLD = PETSc.COMM_WORLD
IS_COMPLEX = np.issubdtype(PETSc.ScalarType, np.complexfloating)
TOLERANCE = 1e4 * np.finfo(PETSc.RealType).eps
N = 60
DIRECT = {"ksp_type": "preonly", "pc_type": "cholesky", "pc_factor_mat_solver_type": "cholla"}

one_rank = pytest.mark.skipif(WORLD.size > 1, reason="needs one rank")
several_ranks = pytest.mark.skipif(WORLD.size == 1, reason="needs several ranks")
complex_scalars = pytest.mark.skipif(not IS_COMPLEX, reason="needs a complex PETSc")


def numbers(seed, *shape):
    rng = np.random.default_rng(seed)
    drawn = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if IS_COMPLEX else 0)
    return drawn.astype(PETSc.ScalarType)


def definite(seed=0, n=N):
    """A sparse Hermitian matrix with a dominant diagonal, whose pattern depends on the seed."""
    lower = np.tril(numbers(seed, n, n) * (np.random.default_rng(seed + 100).uniform(size=(n, n)) < 0.1), -1)
    a = lower + lower.conj().T
    return a + np.diag(abs(a).sum(axis=1) + 1)


def indefinite():
    """The same with a zero block, so that it needs pivoting."""
    a = definite()
    a[-10:, -10:] = 0
    a[range(10), range(N - 10, N)] = a[range(N - 10, N), range(10)] = 5
    return a


def assign(matrix, a):
    """Sets the entries that are not zero, and zeroes the others that are stored."""
    if matrix.assembled:
        matrix.zeroEntries()
    for row in range(*matrix.getOwnershipRange()):
        columns = np.flatnonzero(a[row]).astype(PETSc.IntType)
        matrix.setValues([row], columns, a[row, columns])
    matrix.assemble()


def sparse(a, kind="aij", block=1, rows=None, hermitian=True):
    matrix = PETSc.Mat().create()
    matrix.setSizes([(rows, len(a))] * 2, block)
    matrix.setType(kind)
    matrix.setPreallocationNNZ((1, 1))
    matrix.setOption(PETSc.Mat.Option.NEW_NONZERO_ALLOCATION_ERR, False)
    assign(matrix, a)
    if kind == "sbaij" and hermitian and IS_COMPLEX:
        matrix.setOption(PETSc.Mat.Option.HERMITIAN, True)
    return matrix


@pytest.fixture
def solver():
    """Makes a KSP whose options have a prefix of its own."""
    made = []

    def make(matrix, **options):
        ksp = PETSc.KSP().create(matrix.comm)
        ksp.setOptionsPrefix(f"k{len(made)}_")
        for name, value in (DIRECT | options).items():
            PETSc.Options(ksp.prefix)[name] = value
        made.append((ksp, ksp.prefix, DIRECT | options))
        ksp.setOperators(matrix)
        ksp.setFromOptions()
        return ksp

    yield make
    for ksp, prefix, options in made:
        ksp.destroy()
        for name in options:
            del PETSc.Options(prefix)[name]


def solve(ksp, b, transposed=False):
    x, right = ksp.getOperators()[0].createVecs()
    right.array[:] = b[slice(*right.owner_range)]
    (ksp.solveTranspose if transposed else ksp.solve)(right, x)
    scatter, whole = PETSc.Scatter.toAll(x)
    scatter.scatter(x, whole)
    return whole.array.copy()


def check(ksp, a, transposed=False):
    b = numbers(7, len(a))
    expected = np.linalg.solve(a.T if transposed else a, b)
    np.testing.assert_allclose(solve(ksp, b, transposed), expected, rtol=0, atol=TOLERANCE * abs(expected).max())
    assert ksp.getConvergedReason() > 0


def refused(words, call, *arguments):
    with pytest.raises(PETSc.Error) as caught:
        call(*arguments)
    # PETSc keeps the text of a collective error on the first rank alone.
    assert WORLD.rank > 0 or words in str(caught.value)


def refused_twice(words, ksp):
    """The second solve does not factor again, and must not use the old factor."""
    x, b = ksp.getOperators()[0].createVecs()
    refused(words, ksp.pc.setUp)
    refused(words, ksp.pc.getFactorMatrix().solve, b, x)


def viewed(ksp, folder):
    """The text of -ksp_view, which only the first rank has."""
    viewer = PETSc.Viewer().createASCII(str(folder / "view.txt"))
    ksp.view(viewer)
    viewer.destroy()
    return (folder / "view.txt").read_text() if WORLD.rank == 0 else None


def assert_viewed(ksp, folder, *phrases):
    text = viewed(ksp, folder)
    assert text is None or all(phrase in text for phrase in phrases), text


FORMATS = [("aij", 1), ("aij", 3), ("baij", 2), ("sbaij", 1), ("sbaij", 2), ("sbaij", 5)]


@pytest.mark.parametrize(("kind", "block"), FORMATS)
def test_solves_in_every_format(solver, tmp_path, kind, block):
    # PETSc has no Hermitian sbaij matrix with blocks.
    hermitian = kind != "sbaij" or block == 1
    a = definite() if hermitian else definite().real
    ksp = solver(sparse(a, kind, block, hermitian=hermitian))
    check(ksp, a)
    check(ksp, a, transposed=True)
    assert ksp.pc.getFactorMatrix().getInertia() == (0, 0, N)
    assert_viewed(ksp, tmp_path, "factorization: cholla", "Cholesky, operations", "ordering auto")


@pytest.mark.parametrize("transposed", [False, True])
def test_solves_many_columns_with_a_leading_dimension(solver, transposed):
    a, b = definite(), numbers(1, N, 5)
    matrix = sparse(a)
    own = slice(*matrix.getOwnershipRange())
    right, x = (PETSc.Mat().create() for _ in range(2))
    for dense, gap in ((right, 2), (x, 3)):
        dense.setSizes([matrix.getSizes()[0], 5])
        dense.setType("dense")
        dense.setDenseLDA(own.stop - own.start + gap)
        dense.setUp()
        dense.assemble()
    right.getDenseArray()[:] = b[own]
    ksp = solver(matrix)
    (ksp.matSolveTranspose if transposed else ksp.matSolve)(right, x)
    np.testing.assert_allclose(x.getDenseArray(), np.linalg.solve(a.T if transposed else a, b)[own], atol=TOLERANCE)
    np.testing.assert_array_equal(right.getDenseArray(), b[own])
    ksp.pc.getFactorMatrix().matSolve(right, right)
    np.testing.assert_allclose(right.getDenseArray(), np.linalg.solve(a, b)[own], atol=TOLERANCE)
    refused("must be dense", ksp.pc.getFactorMatrix().matSolve, matrix, matrix.copy())


@pytest.mark.parametrize("kind", ["aij", "sbaij"])
def test_refactors_with_the_same_pattern_and_a_new_one(solver, tmp_path, kind):
    a = definite()
    matrix = sparse(a, kind)
    ksp = solver(matrix, mat_cholla_ordering="amd", mat_cholla_reuse=9, mat_cholla_threads=2)
    for shift in range(3):
        assign(matrix, a + shift * np.eye(N))
        check(ksp, a + shift * np.eye(N))
    assert_viewed(ksp, tmp_path, "ordering amd, reuse 9, threads 2", "factorizations 3")
    assign(matrix, definite(1))
    check(ksp, definite(1))
    assert_viewed(ksp, tmp_path, "factorizations 1")


def test_a_numeric_factorization_alone_takes_another_pattern_but_not_other_ranges(solver):
    def factor_numeric(matrix):
        """Neither a KSP nor petsc4py makes this call without the symbolic one."""
        handles = (ctypes.c_void_p(own.handle) for own in (ksp.pc.getFactorMatrix(), matrix))
        return ctypes.CDLL(PETSc.__file__).MatCholeskyFactorNumeric(*handles, None)

    ksp = solver(sparse(definite()))
    check(ksp, definite())
    for a in (definite(1), np.diag(np.diag(definite()))):
        assert factor_numeric(sparse(a)) == 0
        check(ksp, a)
    if WORLD.size > 1:
        assert factor_numeric(sparse(a, rows=N if WORLD.rank == 0 else 0)) != 0


def test_the_solvers_of_petsc_remain(solver):
    a = definite()
    options = {"redundant_pc_type": "lu", "redundant_pc_factor_mat_solver_type": "petsc"}
    check(solver(sparse(a), pc_type="redundant", **options), a)


def test_the_ordering_changes_the_fill(solver):
    arrow = N * np.eye(N)
    arrow[0, 1:] = arrow[1:, 0] = 1
    for ordering, entries in (("natural", N * (N + 1) // 2), ("amd", 2 * N - 1)):
        ksp = solver(sparse(arrow), mat_cholla_ordering=ordering)
        check(ksp, arrow)
        assert ksp.pc.getFactorMatrix().getInfo(PETSc.Mat.InfoType.GLOBAL_SUM)["nz_used"] == entries


@pytest.mark.parametrize("n", [1, 2, N])
def test_ranks_may_have_no_rows(solver, n):
    a = definite(n=n)
    check(solver(sparse(a, rows=n if WORLD.rank == WORLD.size - 1 else 0)), a)


def test_a_matrix_may_have_no_rows(solver):
    assert len(solve(solver(sparse(np.zeros((0, 0)))), np.zeros(0))) == 0


@one_rank
@pytest.mark.parametrize("kind", ["aij", "sbaij"])
def test_pivots_when_cholesky_fails(solver, tmp_path, kind):
    a = indefinite()
    eigenvalues = np.linalg.eigvalsh(a)
    matrix = sparse(a + 100 * np.eye(N), kind)
    ksp = solver(matrix, mat_cholla_stability_threshold=0.3)
    for shift in (100, 0, -eigenvalues[30:32].mean(), 100):
        assign(matrix, a + shift * np.eye(N))
        check(ksp, a + shift * np.eye(N))
        check(ksp, a + shift * np.eye(N), transposed=True)
        negative = (eigenvalues + shift < 0).sum()
        assert ksp.pc.getFactorMatrix().getInertia() == (negative, 0, N - negative)
    assert_viewed(ksp, tmp_path, "LDLT with pivoting", "factorizations 4", "inertia: negative 0, zero 0, positive 60")
    check(solver(sparse(a, kind)), a)


@one_rank
def test_a_singular_system_is_solved_only_if_it_is_consistent(solver):
    a = 2 * np.eye(N) - np.roll(np.eye(N), 1, axis=0) - np.roll(np.eye(N), -1, axis=0)
    ksp, b = solver(sparse(a)), a @ numbers(2, N)
    np.testing.assert_allclose(a @ solve(ksp, b), b, atol=TOLERANCE)
    assert ksp.pc.getFactorMatrix().getInertia() == (0, 1, N - 1)
    refused("no solution", solve, ksp, b + 1)
    x = solve(solver(sparse(a), mat_cholla_generalized_inverse=True), b + 1)
    assert (abs(a @ x - b - 1) > N * N * TOLERANCE).sum() == 1


@several_ranks
def test_pivoting_across_ranks_is_refused(solver):
    a = indefinite()
    matrix = sparse(a + 100 * np.eye(N))
    ksp = solver(matrix)
    check(ksp, a + 100 * np.eye(N))
    assign(matrix, a)
    refused_twice("pivoting across ranks is not available", ksp)
    refused("pivoting across ranks is not available", ksp.pc.getFactorMatrix().getInertia)
    assign(matrix, a + 100 * np.eye(N))
    check(ksp, a + 100 * np.eye(N))
    refused("diagonal entry (rows count from 1 here)\nSuch a matrix needs pivoting", solve, solver(sparse(a)), a[0])
    check(solver(sparse(a), pc_type="redundant", **{f"redundant_{name}": DIRECT[name] for name in DIRECT}), a)


@complex_scalars
@pytest.mark.parametrize(("kind", "block"), [("aij", 1), ("sbaij", 1), ("sbaij", 2)])
def test_a_complex_symmetric_matrix(solver, kind, block):
    a = np.tril(definite()) + np.tril(definite(), -1).T
    matrix = sparse(a.real, kind, block, hermitian=False)
    ksp = solver(matrix)
    check(ksp, a.real)
    assign(matrix, a)
    for either in (ksp, solver(matrix)):
        if WORLD.size > 1:
            refused("pivoting across ranks is not available", solve, either, np.ones(N))
        else:
            check(either, a)
            check(either, a, transposed=True)
            refused("inertia", either.pc.getFactorMatrix().getInertia)


@pytest.mark.parametrize("kind", ["aij", "baij"])
@pytest.mark.parametrize("fault", ["entry", "pattern", "upper", "lower", "row"])
def test_an_unsymmetric_matrix_is_refused_although_it_is_marked_as_symmetric(solver, kind, fault):
    good = definite()
    good[0, -1] = good[-1, 0] = 0.5
    a = {"upper": np.triu, "lower": np.tril}.get(fault, np.copy)(good)
    if fault == "row":
        a[-1] = np.eye(N)[-1]
    elif fault in ("entry", "pattern"):
        a[-1, 0] = 0.501 if fault == "entry" else 0
    marked = sparse(a, kind)
    marked.setOption(PETSc.Mat.Option.SYMMETRIC, True)
    words = "triangular" if fault in ("upper", "lower") else "MatZeroRowsColumns"
    refused(words, solve, solver(marked), np.ones(N))

    matrix = sparse(good, kind)
    ksp = solver(matrix)
    check(ksp, good)
    assign(matrix, a)
    refused_twice("cholla", ksp)
    assign(matrix, good)
    check(ksp, good)


def test_numbers_that_are_not_finite_set_the_flag_of_petsc(solver, tmp_path):
    a, bad = definite(), definite()
    bad[-1, -1] = np.nan
    matrix = sparse(bad)
    ksp = solver(matrix)
    for _ in range(2):
        assign(matrix, bad)
        assert not np.isfinite(solve(ksp, np.ones(N))).any()
        assert ksp.getConvergedReason() == PETSc.KSP.ConvergedReason.DIVERGED_PCSETUP_FAILED
        assert_viewed(ksp, tmp_path, "no factor", "NaN")
        assign(matrix, a)
        check(ksp, a)
    assert not np.isfinite(solve(ksp, bad[-1])).any()
    check(ksp, a)
    refused("NaN", solve, solver(sparse(bad), ksp_error_if_not_converged=True), np.ones(N))


@pytest.mark.parametrize(
    ("name", "value", "words"), [("ordering", "best", "best"), ("threads", 0, "threads"), ("reuse", -1, "negative")]
)
def test_a_bad_option_on_one_rank_is_an_error_on_all(solver, name, value, words):
    options = {f"mat_cholla_{name}": value} if WORLD.rank == WORLD.size - 1 else {}
    refused(words, solve, solver(sparse(definite()), **options), np.ones(N))
    check(solver(sparse(definite())), definite())


def test_subdomains_share_one_pool_of_threads(solver):
    tasks = Path("/proc/self/task")
    if not tasks.exists():
        pytest.skip("needs Linux")
    a, before = definite(), len(list(tasks.iterdir()))
    options = {f"sub_{name}": DIRECT[name] for name in DIRECT} | {"sub_mat_cholla_threads": 3}
    ksp = solver(sparse(a), ksp_type="cg", ksp_rtol=TOLERANCE / 100, pc_type="bjacobi", pc_bjacobi_blocks=12, **options)
    check(ksp, a)
    assert len(list(tasks.iterdir())) <= before + 2


@one_rank
@pytest.mark.parametrize("kind", ["aij", "sbaij"])
def test_spectrum_slicing_finds_every_eigenvalue_of_an_interval(tmp_path, kind):
    need("slepc4py")
    from slepc4py import SLEPc

    a = definite(n=300)
    eigenvalues = np.linalg.eigvalsh(a)
    eps = SLEPc.EPS().create()
    eps.setOperators(sparse(a, kind))
    eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
    eps.setOptionsPrefix(f"{kind}_")
    options = PETSc.Options(eps.prefix)
    options["eps_interval"] = f"{eigenvalues[99:101].mean()},{eigenvalues[199:201].mean()}"
    options["st_type"] = "sinvert"
    for name, value in DIRECT.items():
        options[f"st_{name}"] = value
    eps.setFromOptions()
    eps.solve()
    found = [eps.getEigenvalue(k).real for k in range(eps.getConverged())]
    np.testing.assert_allclose(sorted(found), eigenvalues[100:200], rtol=TOLERANCE**0.5)
    shifts, inertias = eps.getKrylovSchurInertias()
    assert len(shifts) > 2 and list(inertias) == [(eigenvalues < shift).sum() for shift in shifts]
    assert "factorization: cholla" in viewed(eps.getKrylovSchurKSP(), tmp_path)

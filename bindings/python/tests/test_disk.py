"""Factors that keep what passes the memory limit in a scratch folder."""

import contextlib
import copy
import errno
import multiprocessing
import os
import pickle
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from frameworks import need
from problems import assert_close, definite, grid, numbers

A, B = grid(28, 28, 28), numbers((28**3, 2))
ORDER = A.shape[0]
INDEFINITE = sp.csc_array(A - 1.3 * sp.eye_array(ORDER))
# The least memory depends on the threads.
THREADS = {"threads": 2}


@pytest.fixture
def folder():
    """It is in the build folder, since the temporary one may be memory. No file in it may ever have a name."""
    parent = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parents[3] / "target")) / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch é ", dir=parent) as name:
        yield Path(name).resolve()
        assert not any(Path(name).iterdir())


@pytest.fixture(scope="module")
def whole():
    return cholla.cholesky(A, **THREADS)


@pytest.fixture
def quarter(whole, folder):
    """The options for a quarter of the factor's size."""
    return {"memory_limit": whole.analysis.factor_bytes() // 4, "scratch": folder, **THREADS}


@pytest.fixture
def half(quarter):
    """An LDLᵀ factor of this size needs more than a quarter."""
    return quarter | {"memory_limit": 2 * quarter["memory_limit"]}


def same(found, expected):
    return found.dtype == expected.dtype and found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("share", ["least", "quarter"])
def test_cholesky_has_the_bits_of_a_run_in_memory(share, dtype, folder):
    matrix, b = A.astype(dtype), numbers((ORDER, 2), dtype)
    whole = cholla.cholesky(matrix, **THREADS)
    size = whole.analysis.factor_bytes(dtype)
    limit = whole.analysis.least_memory(dtype) if share == "least" else size // 4
    analysis = cholla.Analysis(matrix, memory_limit=limit, scratch=folder, **THREADS)
    assert size - limit <= analysis.disk_bytes(dtype) < 1.25 * size and analysis.disk_written_bytes == 0
    factor = cholla.cholesky(matrix, analysis)
    written, read = analysis.disk_written_bytes, analysis.disk_read_bytes
    assert size - limit <= written <= analysis.disk_bytes(dtype) and not any(folder.iterdir())
    assert same(factor.solve(b), whole.solve(b)) and factor.log_det() == whole.log_det()
    assert analysis.disk_written_bytes == written and analysis.disk_read_bytes >= read + size - limit

    factor.refactor(3 * matrix)
    whole.refactor(3 * matrix)
    assert same(factor.solve(b), whole.solve(b)) and analysis.disk_written_bytes == 2 * written


@pytest.mark.parametrize("share", ["least", "quarter"])
def test_pivoted_ldlt_has_the_bits_of_a_run_in_memory(share, folder):
    if share == "least":
        # The least memory allows for no delayed column, so this matrix has a dominant diagonal of both signs.
        matrix = A - sp.diags_array(12.0 * (np.arange(ORDER) % 3 == 0))
    else:
        matrix = grid(44, 44, 44) - 1.3 * sp.eye_array(44**3)
    whole, b = cholla.Ldlt(matrix, **THREADS), numbers(matrix.shape[0])
    assert share == "least" or whole.two_by_two_pivots
    limit = whole.analysis.least_memory(ldlt=True) if share == "least" else whole.analysis.factor_bytes() // 4
    factor = cholla.Ldlt(matrix, memory_limit=limit, scratch=folder, **THREADS)
    assert factor.analysis.disk_written_bytes and factor.inertia() == whole.inertia() and whole.inertia().negative
    assert same(factor.solve(b), whole.solve(b)) and factor.log_det() == whole.log_det()
    factor.refactor(-3 * matrix)
    whole.refactor(-3 * matrix)
    assert same(factor.solve(b), whole.solve(b))


@pytest.mark.parametrize("matrix", [A, INDEFINITE], ids=["definite", "indefinite"])
def test_the_automatic_choice(matrix, half):
    x = cholla.solve(matrix, B, **THREADS)
    assert same(cholla.solve(matrix, B, **half), x)
    assert same(pickle.loads(pickle.dumps(cholla.factorized(matrix, **half)))(B), x)
    with pytest.raises(MemoryError, match=r"scratch folder with .* of free disk.*scratch="):
        cholla.solve(matrix, B, **half | {"scratch": None})


@pytest.mark.parametrize("spelling", [str, os.fsencode, Path])
def test_a_factor_that_fits_writes_nothing(spelling, folder):
    factor = cholla.cholesky(definite(), scratch=spelling(folder))
    analysis = factor.analysis
    assert analysis.scratch == str(folder) and analysis.least_memory() == analysis.factor_bytes()
    assert same(factor.inverse_diagonal(), cholla.cholesky(definite()).inverse_diagonal())
    assert analysis.disk_bytes() == analysis.disk_written_bytes == analysis.disk_read_bytes == 0


def test_the_option_is_a_path_and_only_for_exact_factors(folder):
    assert cholla.Analysis(definite()).scratch is cholla.Analysis(definite(), scratch=None).scratch is None
    with pytest.raises(TypeError, match="scratch must be the path of a folder, not bool"):
        cholla.cholesky(definite(), scratch=True)
    with pytest.raises(TypeError, match="unknown option 'scratch'"):
        cholla.IncompleteCholesky(definite(), scratch=folder)


@pytest.mark.parametrize("kind", [cholla.Cholesky, cholla.Ldlt, cholla.MixedCholesky])
def test_a_factor_on_disk_is_saved_and_loaded_but_not_pickled(kind, quarter, half, tmp_path):
    (matrix, options), path = (INDEFINITE, half) if kind is cholla.Ldlt else (A, quarter), tmp_path / "a.cholla"
    factor, x = kind(matrix, **options), kind(matrix, **THREADS).solve(B)
    for duplicate in pickle.dumps, copy.copy, copy.deepcopy:
        with pytest.raises(MemoryError, match=r"needs the factor in memory.*cholla\.load"):
            duplicate(factor)
    assert same(factor.solve(B), x)
    factor.save(path)
    loaded = cholla.load(path, **options)
    assert type(loaded) is kind and loaded.analysis.disk_written_bytes and same(loaded.solve(B), x)
    with pytest.raises(MemoryError, match="scratch="):
        cholla.load(path, **options | {"scratch": None})


def test_a_mixed_factor_pickles_if_it_fits_in_single_precision(quarter):
    factor = cholla.MixedCholesky(A, **quarter | {"memory_limit": 3 * quarter["memory_limit"]})
    assert same(copy.copy(factor).solve(B), factor.solve(B))


def test_a_pickle_finds_its_folder_from_elsewhere_and_loads_without_it(folder, monkeypatch):
    (folder / "own").mkdir()
    monkeypatch.chdir(folder)
    factor = cholla.cholesky(definite(), scratch="own")
    pickles = [pickle.dumps(each) for each in (factor, factor.analysis, cholla.factorized(definite(), scratch="own"))]
    monkeypatch.chdir(folder.parent)
    again, analysis, solve = map(pickle.loads, pickles)
    assert again.analysis.scratch == analysis.scratch == str(folder / "own")
    assert_close(solve(B[:30]), factor.solve(B[:30]))
    (folder / "own").rmdir()
    again = pickle.loads(pickles[0])
    assert again.analysis.scratch is None and same(again.solve(B[:30]), factor.solve(B[:30]))


@pytest.mark.parametrize("kind", [cholla.Cholesky, cholla.Ldlt])
def test_one_byte_less_than_the_least_memory_is_refused(kind, whole, quarter):
    least = whole.analysis.least_memory(ldlt=kind is cholla.Ldlt)
    analysis = cholla.Analysis(A, **quarter | {"memory_limit": least - 1})
    with pytest.raises(MemoryError, match=r"even with a scratch folder.*memory_limit="):
        kind(A, analysis)
    if kind is cholla.Cholesky:
        with pytest.raises(MemoryError, match="even with a scratch folder"):
            analysis.disk_bytes()


def test_work_that_needs_memory_is_refused_and_leaves_the_factor(whole, quarter):
    factor = cholla.cholesky(A, **quarter)
    for words, call in {
        "selected inverse": factor.inverse_diagonal,
        "update": lambda: factor.update(np.eye(1, ORDER)[0]),
        "batch": lambda: cholla.CholeskyBatch([A], factor.analysis),
    }.items():
        with pytest.raises(MemoryError, match=f"{words}.* needs the factor in memory.*memory_limit="):
            call()
    assert same(factor.solve(B), whole.solve(B))


@contextlib.contextmanager
def fault_of(folder, code, words):
    """Expects an `OSError` that has this code, and names the folder."""
    with pytest.raises(OSError, match=words) as caught:
        yield
    error = caught.value
    assert type(error) is type(OSError(code, "")) and (error.errno, error.filename) == (code, str(folder))
    assert f"scratch folder {os.fsencode(folder).decode(errors='replace')}: " in error.strerror


@pytest.mark.skipif(os.name != "posix", reason="the messages and the names of files are those of Unix")
def test_a_folder_that_is_missing_or_is_a_file(folder):
    missing = folder / os.fsdecode(b"missing \xff")
    with fault_of(missing, errno.ENOENT, "No such file"):
        cholla.solve(definite(), B[:30], scratch=os.fsencode(missing))
    with fault_of(__file__, errno.ENOTDIR, "not a directory"):
        cholla.Analysis(definite(), scratch=__file__)


def test_a_folder_in_memory():
    mounts = Path("/proc/mounts")
    if not mounts.exists() or " /dev/shm tmpfs " not in mounts.read_text():
        pytest.skip("/dev/shm is not tmpfs here")
    with fault_of("/dev/shm", errno.EINVAL, "itself memory"):
        cholla.cholesky(definite(), scratch="/dev/shm")


def test_a_file_that_cannot_grow(whole, quarter, folder):
    resource = pytest.importorskip("resource")
    analysis, before = cholla.Analysis(A, **quarter), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (analysis.disk_bytes() - 1, before[1]))
    try:
        with fault_of(folder, errno.EFBIG, "cannot write the factor"):
            cholla.cholesky(A, analysis)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert same(cholla.cholesky(A, analysis).solve(B), whole.solve(B))


def arrow(order):
    """In its own order its factor is dense."""
    rows, columns = np.r_[0:order, 1:order], np.r_[0:order, np.zeros(order - 1, int)]
    return sp.csc_array((np.where(rows == columns, order, 1j), (rows, columns)))


@pytest.mark.skipif(not hasattr(os, "statvfs"), reason="this system does not tell the free space")
def test_a_factor_that_is_larger_than_the_disk(folder):
    disk = os.statvfs(folder)
    # Even in single precision, this factor is eight times as large as the free space.
    matrix = arrow(int(2 * (disk.f_bavail * disk.f_frsize) ** 0.5))
    with fault_of(folder, errno.ENOSPC, "of disk, but only .* is free"):
        cholla.cholesky(matrix, ordering="natural", memory_limit=2**24, scratch=folder)


def test_a_forked_child_refactors_while_its_parent_solves(whole, quarter, in_fork):
    factor, x = cholla.cholesky(A, **quarter), whole.solve(B)
    may_solve = multiprocessing.get_context("fork").Event()

    def child():
        may_solve.set()
        assert same(factor.solve(B), x)
        for scale in 4, 16:
            factor.refactor(scale * A)
            assert same(factor.solve(B), x / scale)

    with ThreadPoolExecutor(1) as pool:
        forked = pool.submit(in_fork, child)
        assert may_solve.wait(60)
        while not forked.done():
            assert same(factor.solve(B), x)
        forked.result()
    assert same(factor.solve(B), x)


def test_a_fork_in_the_middle_of_a_solve_leaves_the_child_a_usable_factor(whole, quarter, in_fork):
    factor, x = cholla.cholesky(A, **quarter), whole.solve(B)
    has_forked = multiprocessing.get_context("fork").Event()

    def child():
        has_forked.set()
        assert same(factor.solve(B), x)
        factor.refactor(4 * A)
        assert same(factor.solve(B), x / 4)

    with ThreadPoolExecutor(1) as pool:
        forked = pool.submit(in_fork, child)
        while not has_forked.is_set() and not forked.done():
            assert same(factor.solve(B), x)
        forked.result()


def open_files(folder):
    """The descriptors of this process that lead into a folder."""
    links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return [link for link in links if link.startswith(f"{folder}/")]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="this system does not list its descriptors")
def test_an_interrupted_factorization_leaves_no_open_file(folder):
    # A call first looks for a signal after 0.1 s, and this takes 9e10 operations.
    matrix = arrow(4000)
    analysis = cholla.Analysis(matrix, ordering="natural", threads=1, memory_limit=2**25, scratch=folder)

    def handler(number, frame):
        if open_files(folder):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        # The traceback stays alive, as in an interactive session.
        with pytest.raises(KeyboardInterrupt) as caught:
            cholla.cholesky(matrix, analysis)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert caught.traceback and not open_files(folder)
    assert analysis.disk_written_bytes < 0.9 * analysis.disk_bytes(complex)


def test_torch_differentiates_a_solve_on_disk_but_not_a_determinant(whole, quarter):
    need("torch")
    import cholla.torch
    import torch

    pattern = cholla.torch.Pattern(A, reuse=1, **quarter)
    values, b = torch.tensor(A.data, requires_grad=True), torch.tensor(B, requires_grad=True)
    pattern.solve(values, b).sum().backward()
    assert_close(b.grad.numpy(), whole.solve(np.ones_like(B)))
    with pytest.raises(MemoryError, match="selected inverse needs the factor in memory"):
        pattern.log_det(values).backward()
    assert pattern.analysis.disk_written_bytes and pattern.factorizations == 1

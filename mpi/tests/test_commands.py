"""What `solve`, `bench` and `analyze` compute and report across ranks."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
from launching import CHOLLA, MPIEXEC, alone, assert_like_one_process, library_of, on_ranks, run

# One process has these, and they describe the tasks of a single rank.
ALONE_ONLY = {"tasks", "parallelism"}
RANKS_ONLY = {"ranks", "mpi_library", "rank_factor_bytes", "rank_memory_bytes", "analyze_sent_bytes"}


@pytest.mark.parametrize(
    ("ranks", "arguments"),
    [
        (3, "cube.mtx --rhs loads.txt --threads 2"),
        (2, "cube.mtx --precision single --shift 0.5 --ordering amd"),
        (5, "complex.mtx --ordering nd --reuse 10"),
        (2, "complex.mtx --rhs loads.txt --precision single --triangle lower --ordering order.txt"),
    ],
)
def test_every_scalar_type_has_the_bits_of_one_process(ranks, arguments, counts):
    assert assert_like_one_process(counts(ranks), arguments).status == 0


def test_a_complex_load_makes_the_arithmetic_complex():
    scipy.io.mmwrite("load.mtx", np.array([[1j], [2], [3], [4 - 1j]]))
    assert assert_like_one_process([3], "clean.mtx --rhs load.mtx").json()["scalar"] == "complex"


def test_single_precision_scales_its_loads():
    Path("load.txt").write_text("1e200\n1\n1e-200\n1\n")
    assert assert_like_one_process([2], "clean.mtx --rhs load.txt --precision single").status == 0


def test_a_weak_pivot_is_one_warning():
    Path("weak.mtx").write_text(
        "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 1\n2 1 1\n2 2 1.0000000000000002\n"
    )
    assert assert_like_one_process([2], "weak.mtx --allow-singular").stderr.count("warning: ") == 1


def test_a_refined_solution_and_its_report():
    arguments = "solve cube.mtx --rhs loads.txt --refine --condition --json -o x.txt"
    one, report = alone(arguments).json(), on_ranks(3, f"{arguments} --threads 2").json()
    a, x, b = scipy.io.mmread("cube.mtx", spmatrix=False), np.loadtxt("x.txt"), np.loadtxt("loads.txt")
    assert (abs(b - a @ x) <= 1e-15 * (abs(a) @ abs(x) + abs(b))).all()
    assert report.keys() == one.keys() - ALONE_ONLY | RANKS_ONLY | {"sent_bytes", "solve_sent_bytes"}
    assert report["condition"] == pytest.approx(one["condition"], rel=1e-10)
    assert (report["ranks"], report["threads"], report["rhs_columns"]) == (3, 2, 3) and report["refinement_steps"] >= 0
    assert "MPI" in report["mpi_library"]
    assert report["factor_bytes"] / 3 <= report["rank_factor_bytes"] < report["factor_bytes"] / 2
    assert report["rank_factor_bytes"] <= report["rank_memory_bytes"] <= report["memory_limit"]
    # At least the top separator, of 20² rows, goes from one rank to another.
    assert 8 * 400**2 / 2 < report["sent_bytes"] < 4 * report["factor_bytes"]


def test_bench():
    arguments = "bench complex.mtx --repeat 1 --json"
    one, report = alone(arguments).json(), on_ranks(2, arguments, CHOLLA_NUM_THREADS="3").json()
    sent = {"sent_bytes", "solve_sent_bytes", "solve16_sent_bytes"}
    assert report.keys() == one.keys() - ALONE_ONLY | RANKS_ONLY | sent
    assert (report["log_det"], report["threads"]) == (one["log_det"], 3) and 0 < report["backward_error"] < 1e-15
    assert 0 < 8 * report["solve_sent_bytes"] < report["solve16_sent_bytes"] <= 16 * report["solve_sent_bytes"]
    assert all(0 < report[f"{step}_s"] < 100 for step in ("analyze", "factor", "refactor", "solve", "solve16"))


def test_analyze_reports_the_share_that_a_rank_needs():
    one, report = alone("analyze cube.mtx --json").json(), on_ranks(3, "analyze cube.mtx --json").json()
    assert report.keys() == {key for key in one if "least" not in key} - ALONE_ONLY - {"disk_bytes"} | RANKS_ONLY
    assert all(report[key] == one[key] for key in ("n", "nnz_a", "nnz_l", "flops", "ordering", "supernodes", "fits"))

    needed = report["rank_memory_bytes"]
    alone(f"solve cube.mtx --memory-limit {needed}").fails(5)
    assert on_ranks(3, f"solve cube.mtx --memory-limit {needed} --json").json()["fits"]
    on_ranks(3, f"solve cube.mtx --memory-limit {needed - 1}").fails(5, "--memory-limit", "more ranks")
    assert not on_ranks(3, f"analyze cube.mtx --memory-limit {needed - 1} --json").json()["fits"]

    hopeless = on_ranks(2, "analyze cube.mtx --memory-limit 1K --json").json()
    assert (hopeless["fits"], hopeless["rank_factor_bytes"], hopeless["memory_limit"]) == (False, None, 1024)
    assert hopeless["nnz_l"] == one["nnz_l"]


def test_rank_zero_has_the_standard_streams():
    arguments, matrix = "solve - --rhs b.mtx -o -", Path("clean.mtx").read_text()
    outcome = on_ranks(3, arguments, stdin=matrix)
    assert (outcome.status, outcome.stdout) == (0, alone(arguments, stdin=matrix).stdout)
    assert outcome.stderr.count("factorize ") == outcome.stderr.count("3 ranks of ") == 1


def test_without_a_launcher_there_is_one_rank():
    report = alone("solve cube.mtx --mpi --json").json()
    assert (report["ranks"], report["sent_bytes"], report["rank_factor_bytes"]) == (1, 0, report["factor_bytes"])
    assert report["log_det"] == alone("solve cube.mtx --json").json()["log_det"]


def test_the_launcher_adds_nothing_to_a_success():
    outcome = run([MPIEXEC, "-n", "2", CHOLLA, "analyze", "pattern.mtx", "--mpi", "--json"])
    assert outcome.json()["ranks"] == 2 and not outcome.stderr


def test_the_standard_abi():
    if not (library := library_of(MPIEXEC, "libmpi_abi.so")).exists():
        pytest.skip("this MPI has no library with the standard ABI")
    outcome = on_ranks(3, "solve cube.mtx --json -o x.txt", CHOLLA_MPI_LIBRARY=str(library))
    assert outcome.json()["log_det"] == alone("solve cube.mtx --json -o y.txt").json()["log_det"]
    assert Path("x.txt").read_bytes() == Path("y.txt").read_bytes()

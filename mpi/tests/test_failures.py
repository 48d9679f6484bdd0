"""A failure is printed once, gives every rank the status of one process, and leaves none waiting."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from launching import (
    CHOLLA,
    MPIEXEC,
    SECONDS,
    alone,
    assert_like_one_process,
    library_of,
    on_each,
    on_ranks,
    run,
    started,
    with_mpi,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's devices or limits")


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (1, "solve absent.mtx"),
        (1, "solve clean.mtx --rhs absent.txt"),
        (1, "analyze clean.mtx --ordering absent.txt"),
        (1, "solve clean.mtx -o absent/x.txt"),
        pytest.param(1, "solve clean.mtx -o /dev/full", marks=linux_only),
        (2, "solve clean.mtx --threads 0"),
        (2, "solve clean.mtx --fill-level 2"),
        (3, "bench truncated.mtx"),
        (4, "analyze rectangular.mtx"),
        (4, "solve clean.mtx --rhs b_short.txt"),
        (4, "solve cube.mtx --shift -0.1"),
        (4, "bench cube.mtx --shift -3"),
    ],
)
def test_the_message_and_the_status_are_those_of_one_process(status, arguments):
    outcome = on_ranks(3, arguments)
    outcome.fails(status)
    assert outcome == alone(arguments)


@pytest.mark.parametrize(("entry", "load", "word"), [("1e300", "1e-300", "underflow"), ("1e-300", "1e300", "overflow")])
def test_a_solution_outside_the_range(entry, load, word):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 {entry}\n2 2 {entry}\n")
    Path("loads.csv").write_text(f"a,b\n1,{load}\n1,{load}\n")
    assert_like_one_process([2], "a.mtx --rhs loads.csv").fails(4, word)


def test_what_needs_one_process_is_refused():
    on_ranks(2, "solve clean.mtx --method ldlt").fails(2, "pivoting", "across ranks")
    assert alone("factor clean.mtx -o saved.cholla").status == 0
    on_ranks(2, "solve saved.cholla").fails(2, "saved.cholla", "saved factor", "across ranks")


def test_the_help_is_printed_once():
    assert on_ranks(3, "solve --help") == alone("solve --help")


@pytest.mark.parametrize(
    ("status", "word", "last"),
    [
        (2, "--bogus", "solve cube.mtx --bogus"),
        (2, "ranks differ", "solve cube.mtx --precision single"),
        (5, "--memory-limit", "solve cube.mtx --memory-limit 1K"),
    ],
)
def test_a_failure_of_the_last_rank_alone(status, word, last):
    on_each([with_mpi("solve cube.mtx")] * 2 + [with_mpi(last)]).fails(status, word)


@linux_only
def test_a_rank_that_the_system_refuses_memory():
    # In the natural order this band of 10⁵ by 10³ fills 400 MB on each rank.
    assert alone("generate poisson3d 44 -o large.mtx").status == 0
    command = with_mpi("solve large.mtx --ordering natural --threads 1")
    on_each([command, ["sh", "-c", 'ulimit -d 300000 && exec "$@"', "sh", *command]]).fails(5, "memory")


def test_the_launcher_gives_the_status():
    outcome = run([MPIEXEC, "-n", "3", *with_mpi("solve indefinite.mtx")])
    assert (outcome.status, outcome.stdout) == (4, "")
    assert outcome.stderr.count(alone("solve indefinite.mtx").stderr) == 1


def test_a_missing_library():
    outcome = run([MPIEXEC, "-n", "3", *with_mpi("solve clean.mtx")], CHOLLA_MPI_LIBRARY="./absent.so")
    assert outcome.status == 5 and outcome.stderr.count("error: cannot use MPI") == 1, outcome
    assert "absent.so" in outcome.stderr


def test_a_library_that_is_not_the_launchers():
    if "CHOLLA_OTHER_MPIEXEC" not in os.environ:
        pytest.skip("CHOLLA_OTHER_MPIEXEC is not set")
    library = library_of(os.environ["CHOLLA_OTHER_MPIEXEC"])
    outcome = on_ranks(2, "solve clean.mtx -o x.txt", CHOLLA_MPI_LIBRARY=str(library))
    # Open MPI prints a note of its own first.
    assert (outcome.status, outcome.stdout, outcome.stderr.count("error: cannot use MPI")) == (5, "", 1), outcome
    assert "2 processes" in outcome.stderr and "CHOLLA_MPI_LIBRARY" in outcome.stderr
    assert not Path("x.txt").exists()


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def wait_for(condition):
    end = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


@linux_only
def test_an_interrupt_ends_every_rank():
    os.mkfifo("pipe.mtx")
    endless = ["sh", "-c", 'echo $$ >> processes; exec "$@"', "sh", CHOLLA, "bench", "pipe.mtx", "--mpi"]
    with started([MPIEXEC, "-n", "3", *endless, "--repeat", "1000000"]) as launcher:
        # Rank 0 reads only once all are connected.
        Path("pipe.mtx").write_bytes(Path("cube.mtx").read_bytes())
        time.sleep(0.5)
        assert launcher.poll() is None
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(SECONDS) != 0
    processes = Path("processes").read_text().split()
    assert len(processes) == 3
    wait_for(lambda: all(map(has_ended, processes)))

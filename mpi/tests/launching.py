"""Starts jobs under mpiexec, and collects what each rank did."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MPIEXEC = Path(os.environ["MPIEXEC"]).absolute()
CHOLLA = str(Path(os.environ["CHOLLA_COMMAND"]).absolute())

# A job that takes longer is taken to hang.
SECONDS = 300

ENVIRONMENT = os.environ | {
    # cholla takes the library of the first mpiexec on the path.
    "PATH": f"{MPIEXEC.parent}{os.pathsep}{os.environ['PATH']}",
    # Open MPI 4 and 5, as root and with more ranks than cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # On one machine it need not look for networks, which takes most of its start.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    # A waiting rank then gives up its core.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "50",
}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def json(self):
        assert self.status == 0, self
        return json.loads(self.stdout)

    def fails(self, status, *words):
        """It has printed one error with these words, and nothing else."""
        assert (self.status, self.stdout) == (status, ""), self
        assert self.stderr.startswith("error: ") and self.stderr.count("error: ") == 1, self
        assert all(word in self.stderr for word in words), self


def library_of(mpiexec, name="libmpi.so"):
    return Path(mpiexec).resolve().parent.parent / "lib" / name


@contextmanager
def started(command, **variables):
    """A process that does not outlive the block. A launcher that is ended ends its ranks."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=ENVIRONMENT | variables, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def run(command, stdin="", **variables):
    with started(command, **variables) as process:
        stdout, stderr = process.communicate(stdin, SECONDS)
        return Outcome(process.returncode, stdout, stderr)


def alone(arguments, **options):
    """One process without a launcher."""
    return run([CHOLLA, *arguments.split()], **options)


def on_each(commands, **options):
    """One rank for each command. All must exit with the same status, which the launcher does not see."""
    with tempfile.NamedTemporaryFile("r") as record:
        noting = ["sh", "-c", '"$@"; echo $? >> "$0"', record.name]
        parts = [word for command in commands for word in [":", "-n", "1", *noting, *command]]
        outcome = run([MPIEXEC, *parts[1:]], **options)
        statuses = [int(line) for line in record]
    assert outcome.status == 0 and len(statuses) == len(commands) and len(set(statuses)) == 1, (statuses, outcome)
    return Outcome(statuses[0], outcome.stdout, outcome.stderr)


def with_mpi(arguments):
    return [CHOLLA, *arguments.split(), "--mpi"]


def on_ranks(ranks, arguments, **options):
    return on_each([with_mpi(arguments)] * ranks, **options)


def assert_like_one_process(counts, arguments):
    """Solves alone and on each of these numbers of ranks, and compares. Returns the outcome of the one process."""
    arguments, written = f"solve {arguments} --json -o x.mtx", Path("x.mtx")

    def result(outcome):
        solution = written.read_bytes() if written.exists() else None
        written.unlink(missing_ok=True)
        report = outcome.json() if outcome.status == 0 else {"stdout": outcome.stdout}
        return report, solution

    one = alone(arguments)
    expected, solution = result(one)
    for ranks in counts:
        several = on_ranks(ranks, arguments)
        report, found = result(several)
        assert (several.status, several.stderr) == (one.status, one.stderr), f"{ranks} ranks"
        # If the figures of the analysis differ, the ordering is the cause.
        keys = [
            "stdout",
            "n",
            "nnz_a",
            "ordering",
            "nnz_l",
            "flops",
            "supernodes",
            "stored_entries",
            "weak_pivot_row",
            "log_det",
        ]
        assert {key: report.get(key) for key in keys} == {key: expected.get(key) for key in keys}, f"{ranks} ranks"
        is_same = found == solution
        assert is_same, f"the solution differs on {ranks} ranks"
        if one.status == 0:
            assert report["ranks"] == ranks
            # The residual is summed in another order.
            rounding = 2.0 ** (-52 if report["precision"] == "double" else -23)
            assert abs(report["backward_error"] - expected["backward_error"]) <= 4 * rounding
    return one

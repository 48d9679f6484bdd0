"""The Python package under mpi4py, and the manual's page on MPI."""

import importlib.util
import os
import re
import sys
from pathlib import Path

import pytest
from launching import CHOLLA, ENVIRONMENT, MPIEXEC, ROOT, run

PAGE = (ROOT / "docs/mpi.md").read_text()


@pytest.fixture
def package():
    for name in "mpi4py", "cholla":
        if importlib.util.find_spec(name) is None:
            (pytest.fail if "CHOLLA_NEED_MPI4PY" in os.environ else pytest.skip)(f"{name} cannot be imported")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_checks_on_every_rank(package, counts):
    # A rank whose check fails ends the job, since mpi4py aborts it.
    checks = ["-m", "mpi4py", "-m", "pytest", "-qx", "--noconftest", "-p", "no:cacheprovider", "-W", "error"]
    for ranks in counts(3):
        outcome = run(
            [MPIEXEC, "-n", str(ranks), sys.executable, *checks, Path(__file__).with_name("package_checks.py")]
        )
        assert outcome.status == 0 and outcome.stdout.count(" passed") == ranks, outcome.stdout + outcome.stderr


def test_the_commands_of_the_manual(package):
    """Slurm is played by a function that passes its command to mpiexec."""
    (program,) = blocks("python")
    Path("poisson.py").write_text(program)
    scripts = [script for script in blocks("sh") if not script.startswith("micromamba ")]
    assert len(scripts) == 3
    start = 'srun() { shift; mpiexec -n 2 "$@"; }; module() { :; }; SLURM_CPUS_PER_TASK=1\n'
    path = os.pathsep.join([str(Path(CHOLLA).parent), str(Path(sys.executable).parent), ENVIRONMENT["PATH"]])
    for script in scripts:
        outcome = run(["bash", "-euo", "pipefail", "-c", start + script], PATH=path)
        assert (outcome.status, outcome.stderr) == (0, "") and outcome.stdout, (script, outcome)

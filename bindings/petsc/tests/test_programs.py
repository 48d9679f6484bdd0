"""Unchanged programs under mpiexec, with only their options changed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import need

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = ROOT / "bindings/petsc/examples"
IS_COMPLEX = "complex" in subprocess.check_output(
    [sys.executable, "-c", "from petsc4py import PETSc; print(PETSc.ScalarType)"], text=True
)


def direct(solver, prefix=""):
    return f"-{prefix}ksp_type preonly -{prefix}pc_type cholesky -{prefix}pc_factor_mat_solver_type {solver} "


def run(ranks, program, options, **variables):
    command = ["timeout", "120", "mpiexec", "-n", str(ranks), sys.executable, EXAMPLES / program, *options.split()]
    env = {name: value for name, value in os.environ.items() if name not in ("OMP_NUM_THREADS", "CHOLLA_NUM_THREADS")}
    done = subprocess.run(command, env=env | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def poisson(ranks, solver, path, options=""):
    printed = run(ranks, "poisson.py", f"{direct(solver)} -ksp_view -solution binary:{path} {options}")
    assert f"package used to perform factorization: {solver}" in printed
    return np.fromfile(path, ">c16" if IS_COMPLEX else ">f8", offset=8)


def test_poisson_agrees_with_mumps_and_has_the_same_bits_on_any_ranks(tmp_path):
    expected = poisson(4, "mumps", tmp_path / "mumps")
    alone = poisson(1, "cholla", tmp_path / "1")
    assert len(alone) == 16**3
    np.testing.assert_allclose(alone, expected, rtol=1e-12)
    assert poisson(2, "cholla", tmp_path / "2", "-mat_cholla_threads 2").tobytes() == alone.tobytes()
    assert poisson(4, "cholla", tmp_path / "4").tobytes() == alone.tobytes()


def test_fenicsx_agrees_with_mumps():
    need("dolfinx")

    def beam(ranks, solver):
        printed = run(ranks, "elasticity.py", direct(solver, "beam_") + "-beam_ksp_view")
        assert f"package used to perform factorization: {solver}" in printed
        return [float(figure) for figure in re.findall(r"^(?:compliance|norm|deflection) (\S+)", printed, re.M)]

    expected = beam(1, "mumps")
    # Beam theory gives a deflection of w·L⁴/(8·E·I), and linear tetrahedra are somewhat stiffer.
    assert len(expected) == 3 and 0.7 < -expected[2] / (1e-3 * 5**4 / (8 * 2.6 / 12)) < 1
    for ranks in (1, 4):
        np.testing.assert_allclose(beam(ranks, "cholla"), expected, rtol=1e-9)


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_the_ranks_of_block_jacobi_share_the_cores():
    def threads(ranks, **variables):
        options = f"-side 6 -ksp_type cg -pc_type bjacobi {direct('cholla', 'sub_')} -ksp_view"
        return int(re.findall(r"cholla \S+ .*threads (\d+)", run(ranks, "poisson.py", options, **variables))[0])

    cores = threads(1)
    assert threads(2) == max(cores // 2, 1)
    assert threads(2, CHOLLA_NUM_THREADS="3") == 3


def test_the_commands_of_the_manual(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/petsc.md").read_text(), re.S))
    commands = commands.replace("bindings/petsc/build", 'bindings/petsc/build --from "$CHOLLA_BUILT"')
    env = os.environ | {"HOME": str(tmp_path), "PETSC_OPTIONS": ""}
    printed = subprocess.check_output(["timeout", "120", "bash", "-ec", commands], cwd=ROOT, env=env, text=True)
    assert float(re.findall(r"relative residual (\S+)", printed)[0]) < 1e-13


def test_the_build_names_a_petsc_that_is_missing(tmp_path):
    env = os.environ | {"PETSC_DIR": str(tmp_path), "PETSC_ARCH": "arch"}
    done = subprocess.run([ROOT / "bindings/petsc/build", tmp_path], env=env, capture_output=True, text=True)
    assert done.returncode == 2 and f"{tmp_path}/arch/lib/pkgconfig/PETSc.pc does not exist" in done.stderr

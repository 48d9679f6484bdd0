"""The library for Ipopt, in the Ipopt of CasADi, against the same Ipopt with MUMPS."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import cholla
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from cholla import _ipopt

ROOT = Path(__file__).resolve().parents[3]
CALLS = ["default_control", "analyse", "factor", "solve", "factor_solve", "finalise", "free_akeep"]


@pytest.fixture
def casadi():
    return __import__("casadi") if os.environ.get("CHOLLA_NEED_IPOPT") else pytest.importorskip("casadi")


@pytest.fixture
def benchmark(casadi, monkeypatch):
    """Makes a small instance of one of the programs that `bench/ipopt` times."""
    monkeypatch.syspath_prepend(ROOT / "bench")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from programs import PROGRAMS

    def make(name, scale=0.03):
        program = PROGRAMS[name](scale)
        arguments = {"x0": program.start, "lbx": program.bounds[0], "ubx": program.bounds[1], "lbg": 0, "ubg": 0}
        return {"x": program.x, "f": program.cost, "g": program.equations}, arguments

    return make


def solved(casadi, program, arguments, derivatives=None, **options):
    """The optimal cost and the iterations, by default with cholla."""
    options = {"print_level": 0, "sb": "yes", "linear_solver": "ma97", "hsllib": cholla.ipopt_library(), **options}
    solver = casadi.nlpsol("program", "ipopt", program, {"print_time": False, "ipopt": options, **(derivatives or {})})
    cost = float(solver(**arguments)["f"])
    assert solver.stats()["success"], (options, solver.stats()["return_status"])
    return cost, solver.stats()["iter_count"]


def assert_as_with_mumps(*problem, **options):
    expected, most = solved(*problem, linear_solver="mumps", **options)
    cost, iterations = solved(*problem, **options)
    print(f"{cost} in {iterations} iterations, and with MUMPS {expected} in {most}")
    assert cost == pytest.approx(expected, rel=1e-6, abs=1e-8)
    assert iterations <= 1.2 * most + 3


@pytest.mark.parametrize("name", ["plate", "block", "rocket", "steering", "quadratic", "power"])
def test_the_programs_of_the_benchmark(casadi, benchmark, name):
    assert_as_with_mumps(casadi, *benchmark(name))


@pytest.mark.parametrize(
    "options",
    [
        *({"ma97_order": order} for order in ("best", "amd", "metis", "matched-auto", "matched-amd", "matched-metis")),
        {"ma97_order": "matched-amd", "ma97_scaling": "mc64"},
        {"ma97_scaling": "mc77"},
        {"ma97_u": 0.0},
        {"ma97_u": 0.5, "ma97_umax": 0.5},
        {"neg_curv_test_tol": 1e-12},
        {"hessian_approximation": "limited-memory"},
        {"start_with_resto": "yes"},
    ],
    ids=str,
)
def test_ipopts_options(casadi, benchmark, options):
    assert_as_with_mumps(casadi, *benchmark("block"), **options)


def test_the_order_for_the_first_matrix_does_not_spoil_later_ones(casadi, benchmark, tmp_path):
    """The first matrix has the identity for a Hessian, and the later ones of this program have mostly zeros there."""
    solved(casadi, *benchmark("steering", 0.2), output_file=str(tmp_path / "log"), file_print_level=6)
    entries = [int(count) for count in re.findall(r"delays \d+, nfactor (\d+)", (tmp_path / "log").read_text())]
    assert len(entries) > 5 and max(entries) <= 3 * entries[0]


@pytest.mark.parametrize("factor", [1.0, 0.1, 1 / 3])
def test_dependent_constraints(casadi, factor):
    x = casadi.SX.sym("x", 6)
    first, second = casadi.sum1(x) - 6, x[0] - x[1]
    program = {"x": x, "f": casadi.sum1(x**4), "g": casadi.vertcat(first, second, factor * first + 0.7 * second)}
    cost, _ = solved(casadi, program, {"x0": np.linspace(0.3, 4, 6), "lbx": 0, "lbg": 0, "ubg": 0})
    assert cost == pytest.approx(6)


@pytest.mark.parametrize("name", ["CONT-101", "Q25FV47", "QETAMACR", "QGROW7", "QSC205", "QSHELL"])
def test_public_quadratic_programs(casadi, name):
    if "CHOLLA_INDEFINITE" not in os.environ:
        pytest.skip("CHOLLA_INDEFINITE is not set")
    data = scipy.io.loadmat(Path(os.environ["CHOLLA_INDEFINITE"], f"programs/{name}.mat"))
    q, lower, upper = (data[key].ravel().astype(float) for key in "qlu")
    # The last rows of A are those of the identity.
    x, rows = casadi.MX.sym("x", len(q)), len(lower) - len(q)
    # CasADi needs sorted indices.
    P, A = (casadi.DM(sp.csr_matrix(matrix).tocsc()) for matrix in (data["P"], data["A"].tocsr()[:rows]))
    program = {"x": x, "f": casadi.bilin(P, x, x) / 2 + casadi.dot(q, x), "g": casadi.densify(A @ x)}
    bounds = {"lbg": lower[:rows], "ubg": upper[:rows], "lbx": lower[rows:], "ubx": upper[rows:]}
    # CasADi would take much longer to find these derivatives than Ipopt takes to solve.
    none, weight, y = casadi.MX.sym("p", 0), casadi.MX.sym("weight"), casadi.MX.sym("y", rows)
    derivatives = {
        "jac_g": casadi.Function("jac_g", [x, none], [program["g"], A]),
        "hess_lag": casadi.Function("hess_lag", [x, none, weight, y], [weight * casadi.triu(P)]),
    }
    # With the default strategy these two take hundreds of iterations under either solver.
    strategy = "adaptive" if name in ("Q25FV47", "QSHELL") else "monotone"
    assert_as_with_mumps(casadi, program, bounds, derivatives, mu_strategy=strategy)


@pytest.mark.parametrize("tool", ["casadi", "cyipopt", "pyomo"])
def test_the_code_of_the_manual(tool):
    pytest.importorskip(tool)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/ipopt.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    (block,) = [block for block in blocks if re.search(rf"^(import|from) {tool}\b", block, re.MULTILINE)]
    # Each tool has an Ipopt of its own, and they cannot share a process.
    subprocess.run([sys.executable, "-c", block], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on RTLD_NOLOAD")
def test_the_library_has_every_call_and_stays_in_memory_once_closed():
    code = """if True:
        import _ctypes, ctypes, os, sys
        _ctypes.dlclose(ctypes.CDLL(sys.argv[1])._handle)
        ctypes.CDLL(sys.argv[1], mode=os.RTLD_NOLOAD)"""
    subprocess.run([sys.executable, "-c", code, cholla.ipopt_library()], check=True)
    assert all(hasattr(ctypes.CDLL(cholla.ipopt_library()), f"ma97_{call}_d") for call in CALLS)


def test_a_missing_library_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(_ipopt, "__file__", str(tmp_path / "_ipopt.py"))
    with pytest.raises(FileNotFoundError, match="no library for Ipopt"):
        cholla.ipopt_library()

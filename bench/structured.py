"""Times the Kronecker and Krylov methods, and updates of a factor, beside what people would use in their place.

A ratio is the other method's time over cholla's, so above 1 cholla is ahead. No time includes reading a file.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from compare import HOME, prepare, read
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from workloads import grid_laplacian

PROGRAMS = Path(__file__).resolve().parent.parent / "target/release"
Array = np.ndarray


def print_table(head: list[str], rows: list[list[Any]]) -> None:
    for row in [head, ["---"] * len(head), *rows]:
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")


def fastest(repeat: int, *command: object) -> dict[str, Any]:
    """The report of the fastest run, with the sum of its phases as `total_s`."""
    reports = [json.loads(subprocess.check_output(list(map(str, command)))) for _ in range(repeat)]
    for report in reports:
        report.setdefault("total_s", sum(report.get(key, 0) for key in ("analyze_s", "factor_s", "solve_s")))
    return dict(min(reports, key=lambda report: report["total_s"]))


def cholla(repeat: int, *arguments: object) -> dict[str, Any]:
    return fastest(repeat, PROGRAMS / "cholla", *arguments, "--json")


def bench_rows(*arguments: object) -> list[list[str]]:
    """The cells of the table that `cholla-bench` prints, without its head."""
    text = subprocess.check_output([PROGRAMS / "cholla-bench", *map(str, arguments)], text=True)
    return [line.strip("| ").split(" | ") for line in text.splitlines()[2:]]


def saved(name: str, build: Callable[[], sp.sparray]) -> Path:
    path = HOME / "structured" / f"{name}.mtx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        scipy.io.mmwrite(path, sp.tril(build()), symmetry="symmetric")
    return path


def workload(name: str, scale: float) -> tuple[Path, Path]:
    return prepare(name, argparse.Namespace(scale=scale, seed=0))


def rotating(factors: Array, x: Array) -> Array:
    """One batched product for each factor, which also moves its index from first to last."""
    count, d, n, _ = factors.shape
    for k in range(d):
        x = x.reshape(count, n, -1).transpose(0, 2, 1) @ factors[:, k].transpose(0, 2, 1)
    return x


def rotating_back(factors: Array, x: Array) -> Array:
    """The same from last to first."""
    count, d, n, _ = factors.shape
    for k in reversed(range(d)):
        x = factors[:, k] @ x.reshape(count, -1, n).transpose(0, 2, 1)
    return x


def in_place_order(factors: Array, x: Array) -> Array:
    """Broadcast products that move no index."""
    count, d, n, _ = factors.shape
    for k in range(d - 1):
        x = factors[:, k, None] @ x.reshape(count, n**k, n, -1)
    return np.asarray(x.reshape(count, -1, n) @ factors[:, -1].transpose(0, 2, 1))


def by_einsum(factors: Array, x: Array) -> Array:
    count, d, n, _ = factors.shape
    rows, columns = "abcdef"[:d], "ijklmn"[:d]
    formula = f"z{columns}," + ",".join(f"z{i}{j}" for i, j in zip(rows, columns, strict=True)) + f"->z{rows}"
    return np.asarray(np.einsum(formula, x.reshape(count, *[n] * d), *factors.swapaxes(0, 1), optimize="greedy"))


def numpy_seconds(form: Callable[[Array, Array], Array], factors: Array, x: Array, y: Array, group: int) -> float:
    start = time.perf_counter()
    for first in range(0, len(x), group):
        items = slice(first, first + group)
        y[items] += form(factors[items], x[items]).reshape(y[items].shape)
    return time.perf_counter() - start


def kronmult(args: argparse.Namespace) -> None:
    """Batches of 2²² scalars. NumPy tries each form on the whole batch and in groups that stay in cache."""
    table = bench_rows("kronmult")
    rng, rows = np.random.default_rng(0), []
    numbers, forms = rng.uniform(size=2**22), (rotating, rotating_back, in_place_order, by_einsum)
    for cells in table:
        (d, n, count), seconds = map(int, cells[:3]), float(cells[3])
        factors, x = rng.uniform(size=(count, d, n, n)), numbers[: count * n**d].reshape(count, -1)
        y = np.ones_like(x)
        if not all(
            np.allclose(form(factors[:1], x[:1]).ravel(), rotating(factors[:1], x[:1]).ravel()) for form in forms
        ):
            sys.exit("NumPy's forms disagree")
        timers = {
            f"{form.__name__}, {group} at a time": partial(numpy_seconds, form, factors, x, y, group)
            for form in forms
            for group in (count, max(1, 2**15 // n**d))
        }
        best = min(timers, key=lambda name: timers[name]())
        peer = min(timers[best]() for _ in range(args.repeat))
        rows.append([d, n, count, 1e3 * seconds, cells[4], 1e3 * peer, best, peer / seconds])
    print_table(["factors", "order", "items", "cholla ms", "GFLOP/s", "NumPy ms", "NumPy's best form", "ratio"], rows)


def pair(args: argparse.Namespace) -> None:
    """64 time steps on a 100 x 100 mesh. Both masses are lumped, which favours the assembled matrix."""
    a1, a2 = grid_laplacian(64), grid_laplacian(100, 100)
    b1, b2 = (sp.diags_array(np.linspace(1, 2, a.shape[0])) for a in (a1, a2))
    files = [saved(name, matrix.copy) for name, matrix in {"a1": a1, "b2": b2, "b1": b1, "a2": a2}.items()]
    assembled = saved("assembled", lambda: sp.kron(a1, b2, format="csr") + sp.kron(b1, a2, format="csr"))
    if args.prepare:
        return
    ours, whole = cholla(args.repeat, "kron", "pair", *files), cholla(1, "solve", assembled)
    if abs(ours["log_det"] / whole["log_det"] - 1) > 1e-12:
        sys.exit("the determinants disagree")
    rows = [
        [name, run.get("analyze_s", "in factor"), run["factor_s"], run["solve_s"], run["backward_error"]]
        + [run["total_s"], run["total_s"] / ours["total_s"]]
        for name, run in {"kron pair": ours, "solve, assembled": whole}.items()
    ]
    print_table(["method", "analyze s", "factor s", "solve s", "backward error", "total s", "ratio"], rows)


def pcg(args: argparse.Namespace) -> None:
    """The 100³ Laplacian, to a relative residual of 1e-8."""
    text, binary = workload("poisson3d", 5.7)
    source, driver = Path(__file__).parent / "peers/eigen_cg.cpp", HOME / "bin/eigen_cg"
    if not driver.exists() or driver.stat().st_mtime < source.stat().st_mtime:
        flags = ["-O3", "-march=native", "-DNDEBUG", "-fopenmp", f"-I{args.eigen}"]
        subprocess.run(["c++", *flags, source, "-o", driver], check=True)
    if args.prepare:
        return
    solve = partial(cholla, args.repeat, "solve", text, "--method", "pcg", "--tolerance", 1e-8)
    runs = {"cholla IC(1)": solve(), "cholla IC(1), one thread": solve("--threads", 1)}
    runs["Eigen, natural order"] = fastest(args.repeat, driver, binary, 1e-8, "natural")
    runs["Eigen, its default AMD order"] = fastest(1, driver, binary, 1e-8, "amd")
    keys, ours = ["iterations", "residual", "factor_s", "solve_s", "total_s"], runs["cholla IC(1)"]["total_s"]
    rows = [[name, *(run[key] for key in keys), run["total_s"] / ours] for name, run in runs.items()]
    print_table(["method", *keys, "ratio"], rows)


def modes(args: argparse.Namespace) -> None:
    """The 20 lowest modes of `elasticity`, to a tolerance of 1e-8."""
    text, _ = workload("elasticity", 1)
    if args.prepare:
        return
    ours, k = cholla(1, "modes", text, "--count", 20), sp.csc_array(read(text))
    print(f"cholla: {ours['total_s']:.2f} s, {ours['iterations']} block solves, residual {max(ours['residuals']):.1e}")
    sys.stdout.flush()
    start, inverse = time.perf_counter(), None
    if args.symmetric_lu:
        factor = splu(k, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        inverse = LinearOperator(k.shape, factor.solve, dtype=k.dtype)
    values = np.sort(eigsh(k, 20, sigma=0, tol=1e-8, OPinv=inverse)[0])
    seconds, gap = time.perf_counter() - start, np.abs(values / ours["eigenvalues"] - 1).max()
    print(f"SciPy: {seconds:.1f} s, ratio {seconds / ours['total_s']:.1f}, eigenvalues agree to {gap:.1e}")


def update(args: argparse.Namespace) -> None:
    """The mean time of a rank-1 update and downdate, by the same 20 springs. CHOLMOD orders by METIS."""
    keys, rows = ["setup_s", "update_s", "downdate_s", "log_det"], []
    for name in ("gmrf", "poisson3d"):
        text, binary = workload(name, 1)
        if args.prepare:
            continue
        peer = fastest(1, HOME / "bin/cholmod_update", binary, args.repeat)
        runs = {"CHOLMOD": peer}
        for label, threads in {"cholla": [], "cholla, one thread": ["--threads", "1"]}.items():
            (cells,) = bench_rows("update", text, "--repeat", args.repeat, *threads)
            runs[label] = dict(zip(keys, map(float, cells[-4:]), strict=True))
            if abs(runs[label]["log_det"] / peer["log_det"] - 1) > 1e-11:
                sys.exit("the updated determinants disagree")
        for label, run in runs.items():
            ratios = [peer[key] / run[key] for key in keys[1:3]]
            rows.append([name, label, *(run[key] for key in keys[:3]), *ratios])
    print_table(["matrix", "method", *keys[:3], "update ratio", "downdate ratio"], rows)


def main() -> None:
    races = {race.__name__: race for race in (kronmult, pair, pcg, modes, update)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("--repeat", type=int, default=3, help="runs of each method that takes under ten seconds")
    parser.add_argument("--prepare", action="store_true", help="only write the matrices and build the peers")
    parser.add_argument("--eigen", default=os.environ.get("EIGEN", "/usr/include/eigen3"), help="Eigen's headers")
    parser.add_argument("--symmetric-lu", action="store_true", help="give eigsh a SuperLU factor in symmetric mode")
    args = parser.parse_args()
    races[args.race](args)


if __name__ == "__main__":
    main()

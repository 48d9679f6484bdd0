"""Times cholla beside MUMPS through PETSc, on ranks of one thread each.

A ratio is MUMPS's best figure, over its orderings and two BLAS libraries, divided by cholla's. So above 1 cholla is
ahead. The first run installs PETSc from conda-forge, once for each BLAS.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from compare import HOME, WORST_BACKWARD_ERROR, Figures, Results, environment, finish, prepare, print_ratios, print_row

ROOT = Path(__file__).resolve().parent.parent
MATRICES = ["poisson3d", "elasticity", "shell"]
BLASES = ["openblas", "mkl"]
# The values of ICNTL(7). Minimum degree is far behind on these matrices.
ORDERINGS = {"metis": 5, "scotch": 3, "pord": 4}
# Each column, and the run of cholla that is judged on it, as in `compare`.
JUDGED = {
    "analyze_s": "cholla",
    "factor_s": "cholla",
    "refactor_s": "cholla:reuse",
    "solve_s": "cholla:reuse",
    "peak_mb": "cholla:reuse",
}
SHOWN = [*JUDGED, "nnz_l", "error"]
MAT_FILE_CLASSID = 1211216


def install(blas: str) -> Path:
    """An environment with PETSc, MUMPS and this BLAS, in which the driver is built."""
    prefix = HOME / f"petsc-{blas}"
    if not prefix.exists():
        packages = ["petsc=3.25=real*", "mpich", f"libblas=*=*{blas}", f"liblapack=*=*{blas}"]
        subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", *packages], check=True)
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lpetsc", "-lmpi", "-lm"]
    subprocess.run(["cc", "-O2", ROOT / "bench/peers/petsc.c", "-o", prefix / "bin/peer", *flags], check=True)
    return prefix


def build_plugin(prefix: Path, built: Path | None) -> Path:
    folder = prefix / "cholla"
    command = [str(ROOT / "bindings/petsc/build"), *(["--from", str(built)] if built else []), str(folder)]
    env = os.environ | {"PETSC_DIR": str(prefix), "PETSC_ARCH": ""}
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return folder / "libcholla_petsc.so"


def petsc_file(name: str, args: argparse.Namespace) -> Path:
    """Both triangles of the matrix, in PETSc's binary format."""
    binary = prepare(name, args)[1]
    path = binary.with_suffix(".petsc")
    if not path.exists() or path.stat().st_mtime < binary.stat().st_mtime:
        with binary.open("rb") as file:
            n, entries = np.fromfile(file, np.int64, 2)
            starts, rows = np.fromfile(file, np.int32, n + 1), np.fromfile(file, np.int32, entries)
            lower = sp.csc_array((np.fromfile(file, np.float64, entries), rows, starts), shape=(n, n)).tocoo()
        # A sum of the triangles would drop the stored zeros.
        off = lower.row != lower.col
        places = np.r_[lower.row, lower.col[off]], np.r_[lower.col, lower.row[off]]
        a = sp.csr_array((np.r_[lower.data, lower.data[off]], places), shape=(n, n))
        integers = np.r_[MAT_FILE_CLASSID, n, n, a.nnz, np.diff(a.indptr), a.indices]
        path.write_bytes(integers.astype(">i4").tobytes() + a.data.astype(">f8").tobytes())
    return path


def measure(prefix: Path, matrix: Path, options: str, args: argparse.Namespace) -> Figures:
    launcher = [str(prefix / "bin/mpiexec"), "-n", str(args.ranks), "-bind-to", "core", str(prefix / "bin/peer")]
    command = [*launcher, "-matrix", str(matrix), "-mat_type", args.format, "-repeat", str(args.repeat)]
    env = environment(1) | {"PETSC_OPTIONS": options}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"failed: {' '.join(command)} {options}")
    figures: Figures = json.loads(done.stdout)
    figures["error"] = figures.pop("backward_error")
    if not figures["error"] <= WORST_BACKWARD_ERROR:
        sys.exit(f"backward error {figures['error']}: {' '.join(command)} {options}")
    return figures


def race(name: str, prefixes: list[Path], plugin: Path | None, args: argparse.Namespace) -> Results:
    """MUMPS runs every ordering with the first BLAS, and the one that refactors fastest with the second."""
    matrix, results = petsc_file(name, args), Results()
    print_row(Path(name).name, SHOWN)

    def run(label: str, prefix: Path, options: str) -> float:
        runs = [measure(prefix, matrix, options, args) for _ in range(args.rounds)]
        results[label] = {key: min(figures[key] for figures in runs) for key in SHOWN}
        print_row(f"  {label}", (f"{figure:.4g}" for figure in results[label].values()))
        return results[label]["refactor_s"]

    mumps = {ordering: f"-solver mumps -mat_mumps_icntl_7 {number}" for ordering, number in ORDERINGS.items()}
    best = min(mumps, key=lambda ordering: run(f"mumps:{ordering}", prefixes[0], mumps[ordering]))
    run(f"mumps:{BLASES[1]}", prefixes[1], mumps[best])
    if plugin:
        cholla = f'-dll_append "{plugin}" -solver cholla -mat_cholla_threads 1'
        run("cholla", prefixes[0], cholla)
        run("cholla:reuse", prefixes[0], f"{cholla} -mat_cholla_reuse 100")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="*", default=MATRICES, help="workloads, public matrices or files")
    parser.add_argument("--from", dest="built", type=Path, help="a folder with libcholla_c.a; without it Cargo builds")
    parser.add_argument("--only-mumps", action="store_true", help="neither build nor run cholla")
    parser.add_argument("--format", choices=["aij", "sbaij"], default="aij", help="the type of PETSc's matrix")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeat", type=int, default=3, help="refactorizations in one run")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each solver")
    parser.add_argument("--scale", type=float, default=1.0, help="size of the synthetic workloads")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write every figure here too")
    args = parser.parse_args(namespace=argparse.Namespace(cholla=None))
    prefixes = [install(blas) for blas in BLASES]
    plugin = None if args.only_mumps else build_plugin(prefixes[0], args.built)
    results, ratios = {}, {}
    for name in args.matrices:
        found = results[name] = race(name, prefixes, plugin, args)
        if plugin:
            mumps = [row for label, row in found.items() if label.startswith("mumps")]
            ratios[name] = {key: min(row[key] for row in mumps) / found[run][key] for key, run in JUDGED.items()}
            print_ratios("  ratio", ratios[name])
    finish({"ranks": args.ranks, "format": args.format, "results": results}, ratios, args.json)


if __name__ == "__main__":
    main()

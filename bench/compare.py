"""Times cholla beside CHOLMOD, MKL PARDISO, MUMPS and faer, on the same matrices in one run.

A ratio is the best peer's figure over cholla's, so above 1 cholla is ahead. The best peer
is chosen anew for every matrix and every column, over all of its orderings.
"""

import argparse
import csv
import gzip
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from saddles import SADDLES
from shapes import SHAPES
from workloads import WORKLOADS

HOME = Path(os.environ.get("YARDSTICK_HOME", Path.home() / ".cache/cholla-yardstick"))
DATA = Path(__file__).resolve().parent.parent / "data"
# Each list of public matrices, and the variable that names their folder.
LISTS = {"reference.tsv": "CHOLLA_MATRICES", "indefinite.tsv": "CHOLLA_INDEFINITE"}
COLLECTION = [
    "bcsstk17",
    "bcsstk38",
    "s1rmq4m1",
    "crystm02",
    "wathen100",
    "bundle1",
    "cvxbqp1",
    "shallow_water1",
    "G2_circuit",
    "apache1",
    "fe_rotor",
    "fe_ocean",
]
BUILDERS = WORKLOADS | SHAPES | SADDLES
PEERS = ["cholmod:amd", "cholmod:nd", "pardiso:nd", "pardiso:pnd", "pardiso:2l-pnd", "mumps:nd", "faer:amd"]
METIS = "cholmod:nd"  # the peer whose operation count stands for METIS
WORST_BACKWARD_ERROR = 1e-13
CONTENDER_MARGIN = 1.3

# Each column, and the run of cholla that is judged on it.
JUDGED = {
    "total_s": "cholla",
    "analyze_s": "cholla:nd",
    "flops": "cholla:nd",
    "refactor_s": "cholla:reuse",
    "solve_s": "cholla:reuse",
    "solve16_s": "cholla:reuse",
    "peak_mb": "cholla:reuse",
}
SHOWN = [*JUDGED, "nnz_l"]

Figures = dict[str, float]
Results = dict[str, Figures]


def locate(name: str, cholla: str | None) -> Path:
    """A file of that name, a public matrix in its folder, or else what `cholla fetch` downloads."""
    candidates = [Path(name)]
    for folder in filter(None, map(os.environ.get, LISTS.values())):
        candidates += [Path(folder) / f"{name}{suffix}" for suffix in (".mtx.gz", ".mtx", ".tar.gz")]
    for path in candidates:
        if path.is_file():
            return path
    sources: dict[str, tuple[str, str]] = {}
    for file, variable in LISTS.items():
        with (DATA / file).open(newline="") as table:
            sources |= {row["name"]: (row["group"], variable) for row in csv.DictReader(table, delimiter="\t")}
    if name not in sources:
        sys.exit(f"{name} is neither a workload, a file nor a matrix that is listed in {DATA}")
    group, variable = sources[name]
    if not cholla:
        sys.exit(f"{name} is not in {variable}; give --cholla to download it")
    fetched = subprocess.run([cholla, "fetch", f"{group}/{name}"], stdout=subprocess.PIPE, check=False)
    if fetched.returncode:
        sys.exit(f"could not fetch {name}; put it in a folder and set {variable}")
    return Path(os.fsdecode(fetched.stdout).strip())


def matrix_market(path: Path) -> bytes:
    """The text of a plain or gzipped file, or of NAME/NAME.mtx in the collection's NAME.tar.gz."""
    if not path.name.endswith(".tar.gz"):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    name = path.name.removesuffix(".tar.gz")
    with tarfile.open(path) as archive:
        member = archive.extractfile(f"{name}/{name}.mtx")
        return member.read() if member else sys.exit(f"{path}: {name}.mtx is not a file")


def read(path: Path) -> sp.csr_array:
    """A pattern file has no values, so it stands for its graph's Laplacian plus the identity."""
    text = matrix_market(path)
    a = sp.csr_array(scipy.io.mmread(io.BytesIO(text)))
    if scipy.io.mminfo(io.BytesIO(text))[4] == "pattern":
        a = sp.diags_array(a.sum(axis=1) + 1.0) - a
    return a


def prepare(name: str, args: argparse.Namespace) -> tuple[Path, Path]:
    """Returns the matrix as a Matrix Market file and in the peers' binary form."""
    stem = f"{name}-{args.scale:g}-{args.seed}" if name in BUILDERS else Path(name).name.split(".")[0]
    text, binary = HOME / "matrices" / f"{stem}.mtx", HOME / "matrices" / f"{stem}.csc"
    if not binary.exists() or Path(name).is_file():  # The user's own file may have changed.
        text.parent.mkdir(exist_ok=True)
        if name in BUILDERS:
            a = BUILDERS[name](np.random.default_rng(args.seed), args.scale)
        else:
            a = read(locate(name, args.cholla))
        lower = sp.csc_array(sp.tril(a), dtype=np.float64)
        lower.sum_duplicates()
        scipy.io.mmwrite(text, lower, symmetry="symmetric")
        head = np.array([lower.shape[0], lower.nnz], dtype=np.int64)
        parts = [head, lower.indptr.astype(np.int32), lower.indices.astype(np.int32), lower.data]
        binary.write_bytes(b"".join(part.tobytes() for part in parts))
    return text, binary


def environment(threads: int) -> dict[str, str]:
    """Drops any setting that would force OpenBLAS to use a slower kernel."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    return env | {f"{prefix}_NUM_THREADS": str(threads) for prefix in ("OMP", "MKL", "OPENBLAS")}


def measure(command: list[str], threads: int, keys: Iterable[str] = SHOWN) -> Figures:
    """Runs one solver once. Peak memory is the whole process's, as the system counts it."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "-f", "%M", "-o", usage.name, *command]
        done = subprocess.run(timed, env=environment(threads), stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            sys.exit(f"failed: {' '.join(command)}")
        figures: Figures = json.loads(done.stdout) | {"peak_mb": int(usage.read()) / 1024}
    if "factor_s" in figures:
        if not figures["backward_error"] <= WORST_BACKWARD_ERROR:
            sys.exit(f"backward error {figures['backward_error']}: {' '.join(command)}")
        figures["total_s"] = figures["analyze_s"] + figures["factor_s"] + figures["solve_s"]
    return {key: figures[key] for key in keys if key in figures}


def entrants(results: Results, column: str) -> Figures:
    """Analysis is judged against the peers that dissect, since minimum degree is a cheaper job."""
    suffix = {"flops": METIS, "analyze_s": "nd"}.get(column, "")
    return {peer: row[column] for peer, row in results.items() if peer in PEERS and peer.endswith(suffix)}


def best_peer(results: Results, column: str) -> float:
    return min(entrants(results, column).values())


def contenders(results: Results) -> list[str]:
    """The peers that come near the best in some column."""
    near = {
        peer
        for column in JUDGED
        for peer, figure in entrants(results, column).items()
        if figure <= CONTENDER_MARGIN * best_peer(results, column)
    }
    return [peer for peer in PEERS if peer in near]


def race(name: str, args: argparse.Namespace) -> Results:
    """Runs the solvers in turn, round after round, and keeps each one's best figures."""
    text, binary = prepare(name, args)
    record = binary.with_suffix(f".peers-{args.threads}.json")
    earlier: Results = json.loads(record.read_text()) if record.exists() and not args.all_peers else {}
    kept = earlier if args.kept else {}
    commands = {}
    for peer in [] if kept else contenders(earlier) if earlier else PEERS:
        program, ordering = peer.split(":")
        commands[peer] = [str(HOME / "bin" / program), str(binary), ordering, str(args.repeat)]
    if args.cholla:
        common = [str(text), "--json", "--threads", str(args.threads)]
        commands["cholla"] = [args.cholla, "bench", *common, "--repeat", "1"]
        commands["cholla:reuse"] = [args.cholla, "bench", *common, "--repeat", str(args.repeat), "--reuse", "100"]
        commands["cholla:nd"] = [args.cholla, "analyze", *common, "--ordering", "nd"]
    results = kept | {solver: measure(command, args.threads) for solver, command in commands.items()}
    behind = set(PEERS) - set(contenders(results))
    for _ in range(args.rounds - 1):
        for solver, command in commands.items():
            if solver not in behind:
                again = measure(command, args.threads)
                results[solver] = {key: min(figure, results[solver][key]) for key, figure in again.items()}
    record.write_text(json.dumps(earlier | {peer: row for peer, row in results.items() if peer in PEERS}))
    return results


def print_row(label: str, cells: Iterable[str]) -> None:
    print(f"{label:16}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def print_ratios(label: str, ratios: Figures) -> None:
    print_row(label, (f"{ratio:.2f}x" for ratio in ratios.values()))


def finish(figures: dict[str, Any], ratios: dict[str, Figures], path: Path | None) -> None:
    """Prints the geometric mean and the worst of each column of ratios, and writes everything to any path."""
    report = {**figures, "ratios": ratios}
    if ratios:
        rows = list(ratios.values())
        for label, summary in (("geomean", statistics.geometric_mean), ("worst", min)):
            report[label] = {key: summary([row[key] for row in rows]) for key in rows[0]}
            print_ratios(label, report[label])
    if path:
        path.write_text(json.dumps(report, indent=1))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="*", help="workloads, collection names or files (default: the suite)")
    parser.add_argument("--cholla", help="the cholla binary; without it only the peers run")
    parser.add_argument("--shapes", action="store_true", help="the matrices that are no meshes, in place of the suite")
    parser.add_argument("--kept", action="store_true", help="reuse the peers' last figures: quick, for tuning only")
    parser.add_argument("--all-peers", action="store_true", help="also run peers that were far behind last time")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeat", type=int, default=3, help="refactorizations in one process")
    parser.add_argument("--rounds", type=int, default=2, help="processes for each solver")
    parser.add_argument("--scale", type=float, default=1.0, help="size of the synthetic workloads")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write every figure here too")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    ceilings = json.loads(subprocess.check_output(HOME / "bin/ceilings", env=environment(args.threads)))
    print(f"{args.threads} threads; dgemm {ceilings['dgemm_gflops']} GFLOP/s; reading {ceilings['read_gbytes']} GB/s")
    results: dict[str, Results] = {}
    ratios: dict[str, Figures] = {}
    suite = [*SHAPES] if args.shapes else [*WORKLOADS, *COLLECTION]
    for name in args.matrices or suite:
        found = results[name] = race(name, args)
        print_row(Path(name).name, SHOWN)
        for solver, row in found.items():
            print_row(f"  {solver}", (f"{row[key]:.4g}" if key in row else "" for key in SHOWN))
        if args.cholla:
            ratios[name] = {key: best_peer(found, key) / found[run][key] for key, run in JUDGED.items()}
            print_ratios("  ratio", ratios[name])
    finish({"threads": args.threads, **ceilings, "results": results}, ratios, args.json)


if __name__ == "__main__":
    main()

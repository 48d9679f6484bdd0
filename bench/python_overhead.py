"""Times `refactor` and `solve` from Python beside `cholla bench`, on the same matrices and by the same protocol.

A ratio is Python's best time over the command's. `solve` makes a new array for its result, and `solve_out` writes into
one that exists, as the command does. Both sides run in fresh processes and in turn, since the place of a factor in
memory and the drift of a machine's speed move a time by more than the overhead does.

It needs a release build of the package (`pip install bindings/python`), and scikit-fem for the workloads.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cholla
import numpy as np
import scipy.sparse as sp
from compare import COLLECTION, HOME, WORST_BACKWARD_ERROR, Figures, prepare, print_row
from workloads import WORKLOADS

# Each of Python's times, and the command's that it is judged against.
JUDGED = {"refactor": "refactor_s", "solve": "solve_s", "solve_out": "solve_s", "solve16": "solve16_s"}
REUSE = 100


def read_lower_triangle(binary: Path) -> sp.csc_array:
    """Reads the form that `prepare` writes for the peers."""
    with binary.open("rb") as file:
        order, stored = np.fromfile(file, np.int64, 2)
        starts, rows = np.fromfile(file, np.int32, order + 1), np.fromfile(file, np.int32, stored)
        return sp.csc_array((np.fromfile(file, np.float64, stored), rows, starts), shape=(order, order))


def fastest(runs: int, step: Callable[[], object]) -> float:
    best = math.inf
    for _ in range(runs):
        start = time.perf_counter()
        step()
        best = min(best, time.perf_counter() - start)
    return best


def time_python(binary: Path, threads: int, repeat: int) -> Figures:
    a = read_lower_triangle(binary)
    order = a.shape[0]
    block = (1 + np.arange(16 * order) % 7 / 7).reshape((order, 16), order="F")
    solutions = np.zeros_like(block)
    b, x = block[:, 0], np.zeros(order)
    factor = cholla.cholesky(a, reuse=REUSE, threads=threads)
    times = {
        "refactor": fastest(repeat, lambda: factor.refactor(a)),
        "solve": fastest(3 * repeat, lambda: factor.solve(b)),
        "solve_out": fastest(3 * repeat, lambda: factor.solve(b, out=x)),
        "solve16": fastest(repeat, lambda: factor.solve(block, out=solutions)),
    }
    for solution, right_side in (factor.solve(b), b), (x, b), (solutions, block):
        if not (error := cholla.backward_error(a, solution, right_side)) <= WORST_BACKWARD_ERROR:
            raise ArithmeticError(f"a solution for {binary} has a backward error of {error}")
    return times


def race(name: str, args: argparse.Namespace) -> Figures:
    """The best of each time over the rounds."""
    text, binary = prepare(name, args)
    options = ["--json", "--threads", str(args.threads), "--repeat", str(args.repeat), "--reuse", str(REUSE)]
    rounds = []
    for _ in range(args.rounds):
        command = json.loads(subprocess.check_output([args.cholla, "bench", text, *options]))
        with multiprocessing.get_context("spawn").Pool(1) as process:
            rounds.append(command | process.apply(time_python, (binary, args.threads, args.repeat)))
    return {key: min(times[key] for times in rounds) for key in [*JUDGED, *JUDGED.values()]}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="*", help="workloads, collection names or files (default: the suite)")
    parser.add_argument("--cholla", required=True, help="a release build of the command")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeat", type=int, default=5, help="refactorizations in one process")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each side")
    parser.add_argument("--json", type=Path, help="write every figure here too")
    parser.set_defaults(scale=1.0, seed=0)
    args = parser.parse_args()
    if min(args.repeat, args.rounds) < 1:
        parser.error("--repeat and --rounds must be at least 1")
    return args


def main() -> None:
    args = arguments()
    HOME.mkdir(parents=True, exist_ok=True)
    print(f"{args.threads} threads; Python {sys.version.split()[0]}; {Path(cholla.__file__).parent}")
    print_row("", ["refactor_s", "solve_s", *JUDGED])
    results: dict[str, Figures] = {}
    ratios: dict[str, list[float]] = {key: [] for key in JUDGED}
    for name in args.matrices or [*WORKLOADS, *COLLECTION]:
        times = results[name] = race(name, args)
        for key, baseline in JUDGED.items():
            ratios[key].append(times[key] / times[baseline])
        baselines = [f"{times['refactor_s']:.3g}", f"{times['solve_s']:.3g}"]
        print_row(Path(name).name, [*baselines, *(f"{column[-1]:.3f}x" for column in ratios.values())])
    print_row("geomean", ["", "", *(f"{statistics.geometric_mean(column):.3f}x" for column in ratios.values())])
    print_row("worst", ["", "", *(f"{max(column):.3f}x" for column in ratios.values())])
    if args.json:
        args.json.write_text(json.dumps({"threads": args.threads, "results": results}, indent=1))


if __name__ == "__main__":
    main()

"""Times cholla's compressed factor on large 3-D problems, beside its own mixed precision and MUMPS's block low rank.

`work_s` is one factorization and one solve to full accuracy. A ratio is the better peer's figure over that of
`--precision compressed`, so above 1 it is ahead.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from compare import HOME, Figures, measure, prepare, print_ratios, print_row

PROBLEMS = ["poisson3d:3", "elasticity:3", "poisson3d:10", "elasticity:6"]
SIZES = [f"poisson3d:{scale}" for scale in (1, 3, 10, 30)] + [f"elasticity:{scale}" for scale in (1, 3, 6, 12)]
JUDGED = ["work_s", "peak_mb"]
TIMES = ["analyze_s", "factor_s", "solve_s", "peak_mb"]
COUNTS = ["n", "flops", "stored_entries", "operations_kept", "entries_kept", "factor_bytes", "refinement_steps"]


def files(problem: str, args: argparse.Namespace) -> tuple[Path, Path]:
    name, _, scale = problem.partition(":")
    return prepare(name, argparse.Namespace(**vars(args), scale=float(scale or 1)))


def solve(matrix: Path, precision: str, args: argparse.Namespace) -> list[str]:
    return [args.cholla, "solve", str(matrix), "--json", "--threads", str(args.threads), "--precision", precision]


def fastest(command: list[str], args: argparse.Namespace) -> Figures:
    runs = [measure(command, args.threads, TIMES + COUNTS) for _ in range(args.rounds)]
    return min((run | {"work_s": run["factor_s"] + run["solve_s"]} for run in runs), key=lambda run: run["work_s"])


def race(problem: str, args: argparse.Namespace) -> None:
    text, binary = files(problem, args)
    commands = {precision: solve(text, precision, args) for precision in ("compressed", "mixed")}
    commands["mumps"] = [str(HOME / "bin/mumps-lowrank"), str(binary), "1e-4", "1"]
    found = {solver: fastest(command, args) for solver, command in commands.items()}
    print_row(problem, ["work_s", *TIMES])
    for solver, row in found.items():
        print_row(f"  {solver}", (f"{row[key]:.4g}" for key in ["work_s", *TIMES]))
    own = found.pop("compressed")
    print_ratios("  ratio", {key: min(row[key] for row in found.values()) / own[key] for key in JUDGED})


def growth(problems: list[str], args: argparse.Namespace) -> None:
    """Prints the operations and the entries of both factors, and for each workload the power of n that they follow."""
    shown = ["n", "flops", "kept_flops", "entries", "kept_entries", "factor_mb", "steps", "work_s", "peak_mb"]
    print_row("", shown)
    workloads: dict[str, list[Figures]] = {}
    for problem in problems:
        row = fastest(solve(files(problem, args)[0], "compressed", args), args)
        row |= {"entries": row["stored_entries"], "steps": row["refinement_steps"]}
        row |= {"kept_flops": row["operations_kept"] * row["flops"], "factor_mb": row["factor_bytes"] / 2**20}
        row |= {"kept_entries": row["entries_kept"] * row["entries"]}
        print_row(problem, (f"{row[key]:.4g}" for key in shown))
        workloads.setdefault(problem.partition(":")[0], []).append(row)
    for name, rows in workloads.items():
        logs = np.log([[row[key] for key in shown] for row in rows])
        if len(rows) > 1:
            print_row(f"{name} power", (f"{power:.2f}" for power in np.polyfit(logs[:, 0], logs, 1)[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="each as WORKLOAD:SCALE, a public matrix or a file")
    parser.add_argument("--cholla", required=True, help="the cholla binary")
    parser.add_argument("--growth", action="store_true", help="run the compressed factor alone, on growing problems")
    parser.add_argument("--rounds", type=int, default=1, help="keep the fastest of so many processes")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.growth:
        growth(args.problems or SIZES, args)
    else:
        for problem in args.problems or PROBLEMS:
            race(problem, args)


if __name__ == "__main__":
    main()

"""Times cholla's LDLT beside MUMPS, MKL PARDISO and SPRAL SSIDS, on indefinite matrices.

A run counts only if it is right: its backward error after two steps of refinement is small, and it
finds as many negative eigenvalues as MUMPS and SSIDS do. A ratio is the best right peer's figure
over cholla's, so above 1 cholla is ahead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import HOME, Figures, environment, finish, prepare, print_ratios, print_row
from saddles import SADDLES

PUBLIC = [
    "cvxqp3",
    "mario001",
    "c-48",
    "hangGlider_3",
    "linverse",
    "ACTIVSg200_AC_00",
    "CRESC132_0000",
    "Lshape_matrices4",
    "kkt_CONT-101",
    "kkt_DTOC3",
    "kkt_CVXQP2_L",
]
PEERS = ["mumps:nd", "mumps:amd", "ssids:nd", "ssids:matched", "pardiso:nd", "pardiso:matched"]
WORST_BACKWARD_ERROR = 1e-13
LONGEST_RUN_S = 60
JUDGED = {"total_s": "cholla", "refactor_s": "cholla:reuse", "solve_s": "cholla:reuse", "peak_mb": "cholla:reuse"}
SHOWN = [*JUDGED, "negatives", "error"]


def measure(command: list[str], threads: int) -> Figures | None:
    """Runs one solver once; None if it fails or takes too long."""
    env = environment(threads)
    if "ssids" in command[0]:
        env |= {"OMP_CANCELLATION": "true", "OMP_PROC_BIND": "true"}
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "-f", "%M", "-o", usage.name, "timeout", str(LONGEST_RUN_S), *command]
        done = subprocess.run(timed, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            return None
        found = json.loads(done.stdout) | {"peak_mb": int(usage.read()) / 1024}
    found["total_s"] = found["analyze_s"] + found["factor_s"] + found["solve_s"]
    found["negatives"] = found["inertia"][1] if "inertia" in found else found["negatives"]
    found["error"] = found["backward_error"]
    return {key: found[key] for key in SHOWN}


def race(name: str, args: argparse.Namespace) -> dict[str, Figures | None]:
    text, binary = prepare(name, args)
    record = binary.with_suffix(f".pivoted-{args.threads}.json")
    results = json.loads(record.read_text()) if args.kept and record.exists() else {}
    commands = {}
    for peer in [] if results else PEERS:
        program, ordering = peer.split(":")
        commands[peer] = [str(HOME / "bin" / f"{program}-pivoted"), str(binary), ordering, "3"]
    if args.cholla:
        common = [args.cholla, "bench", str(text), "--method", "ldlt", "--json", "--threads", str(args.threads)]
        commands["cholla"] = [*common, "--repeat", "1"]
        commands["cholla:reuse"] = [*common, "--repeat", "3", "--reuse", "100"]
    results |= {solver: measure(command, args.threads) for solver, command in commands.items()}
    record.write_text(json.dumps({peer: results[peer] for peer in PEERS}))
    return results


def right_runs(results: dict[str, Figures | None]) -> dict[str, Figures]:
    stable = {solver: row for solver, row in results.items() if row and row["error"] <= WORST_BACKWARD_ERROR}
    votes = [row["negatives"] for solver, row in stable.items() if solver.startswith(("mumps", "ssids"))]
    return {solver: row for solver, row in stable.items() if row["negatives"] == statistics.mode(votes)}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="*", help="workloads, public matrices or files (default: the suite)")
    parser.add_argument("--cholla", help="the cholla binary; without it only the peers run")
    parser.add_argument("--kept", action="store_true", help="reuse the peers' last figures: quick, for tuning only")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--scale", type=float, default=1.0, help="size of the synthetic workloads")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write every figure here too")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    results, ratios = {}, {}
    for name in args.matrices or [*SADDLES, *PUBLIC]:
        found = results[name] = race(name, args)
        right = right_runs(found)
        print_row(Path(name).name[:15], SHOWN)
        for solver, row in found.items():
            cells = [f"{row[key]:.6g}" if key == "negatives" else f"{row[key]:.3g}" for key in SHOWN] if row else []
            print_row(f" {solver}", [*cells, "" if solver in right else "wrong" if row else "failed"])
        if args.cholla:
            if not set(JUDGED.values()) <= set(right):
                sys.exit(f"cholla is not right on {name}")
            best = {key: min(right[peer][key] for peer in PEERS if peer in right) for key in JUDGED}
            ratios[name] = {key: best[key] / right[run][key] for key, run in JUDGED.items()}
            print_ratios(" ratio", ratios[name])
    finish({"threads": args.threads, "results": results}, ratios, args.json)


if __name__ == "__main__":
    main()

"""Times cholla with its factor on disk at several memory limits, beside the out-of-core modes of MUMPS and PARDISO.

`speed` is the time of a solver's own factorization in memory over that of the run, so 1 means that the disk costs
nothing.
"""

import argparse
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from compare import HOME, WORST_BACKWARD_ERROR, Figures, environment, measure
from lowrank import files, solve

MIB = 2**20
PROBLEMS = ["poisson3d:4", "elasticity:3"]
BLOCK_SIZES = [MIB, 8 * MIB, 64 * MIB]
# A control group is also charged for page tables, and for pages on their way to the disk.
GROUP_MARGIN = 64 * MIB
REFUSED = 5  # The exit status of cholla, and of the PARDISO driver, for a limit that is too small.
FORMATS = {
    "limit_mb": ".0f",
    "factor_s": ".2f",
    "speed": ".2f",
    "peak_mb": ".0f",
    "added_mb": ".0f",
    "written": ".2f",
    "read": ".2f",
    "solve_s": ".3f",
    "solve_rate": ".2f",
    "backward_error": ".1e",
}

# The figures of one process. If it did not finish, `failure` says why.
Run = dict[str, Any]


def disk_rates(folder: Path, size: int) -> Figures:
    """The best rates of writing a new file of about that size and of reading it, in bytes a second."""
    writing, reading = [], []
    for block in BLOCK_SIZES:
        offsets = range(0, size, block)
        with tempfile.NamedTemporaryFile(dir=folder) as file, mmap.mmap(-1, block) as aligned:
            aligned.write(os.urandom(block))
            descriptor = os.open(file.name, os.O_RDWR | os.O_DIRECT)
            start = time.perf_counter()
            written = sum(os.pwritev(descriptor, [aligned], offset) for offset in offsets)
            os.fsync(descriptor)
            middle = time.perf_counter()
            read = sum(os.preadv(descriptor, [aligned], offset) for offset in offsets)
            reading.append(read / (time.perf_counter() - middle))
            writing.append(written / (middle - start))
            os.close(descriptor)
    return {"write_rate": max(writing), "read_rate": max(reading)}


@contextmanager
def control_group(limit: int) -> Iterator[list[str]]:
    """Makes a child of this process's memory control group, and yields the words that start a command in it."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    controller, setting = ("memory", "memory.limit_in_bytes") if "memory" in paths else ("", "memory.max")
    group = Path(f"/sys/fs/cgroup/{controller}{paths[controller]}") / f"cholla-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / setting).write_text(str(limit))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def run(command: list[str], args: argparse.Namespace, **variables: str) -> Run:
    """Like `measure`, but it survives a failure, and adds the kernel's counts of the bytes to and from the disk."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "-f", "%M %I %O", "-o", usage.name, *command]
        env = environment(args.threads) | variables
        done = subprocess.run(timed, env=env, stdout=subprocess.PIPE, text=True, check=False)
        peak_kb, sectors_read, sectors_written = map(int, usage.read().split()[-3:])
    found: Run = {}
    for line in done.stdout.splitlines():
        found |= json.loads(line) if line.startswith("{") else {}  # MKL prints its warnings here too.
    if done.returncode:
        return found | {"failure": "refused" if done.returncode == REFUSED else f"exit {done.returncode}"}
    if not found["backward_error"] <= WORST_BACKWARD_ERROR:
        sys.exit(f"backward error {found['backward_error']}: {' '.join(command)}")
    counts = {"kernel_read_bytes": 512 * sectors_read, "kernel_written_bytes": 512 * sectors_written}
    return found | counts | {"peak_mb": peak_kb / 1024}


def fastest(once: Callable[[], Run], args: argparse.Namespace) -> Run:
    """The round with the fastest factorization, or else the first that fails."""
    runs = []
    for _ in range(args.rounds):
        runs.append(once())
        if "failure" in runs[-1]:
            return runs[-1]
    return min(runs, key=lambda found: found["factor_s"])


def cholla_runs(text: Path, analysis: Figures, read_rate: float, args: argparse.Namespace) -> Iterator[tuple[str, Run]]:
    size = analysis["factor_bytes"]
    for share in [None, *args.shares]:
        command, label, row = solve(text, "double", args), "in memory", {}
        if share:
            command += ["--scratch", str(args.folder), "--memory-limit", str(int(share * size))]
            label, row = str(share), {"limit_mb": float(share) * size / MIB}
        row |= fastest(partial(run, command, args), args)
        if "failure" not in row:
            row["added_mb"] = row["peak_mb"] - analysis["peak_mb"]
            if share:
                row["written"], row["read"] = row["disk_written_bytes"] / size, row["disk_read_bytes"] / size
                row["solve_rate"] = row["solve_disk_read_bytes"] / row["solve_s"] / read_rate
        yield label, row


def out_of_core(command: list[str], limit_mb: int | None, group_limit: int | None, args: argparse.Namespace) -> Run:
    """One run of a peer, in a folder of its own, since the drivers leave their files behind."""
    group = control_group(group_limit) if group_limit else nullcontext(list[str]())
    with tempfile.TemporaryDirectory(dir=args.folder) as folder, group as prefix:
        variables = {"MUMPS_OOC_TMPDIR": folder, "MKL_PARDISO_OOC_PATH": folder}
        if limit_mb is not None:
            variables["MKL_PARDISO_OOC_MAX_CORE_SIZE"] = str(limit_mb)
        row = run([*prefix, *command], args, **variables)
    if "failure" not in row:
        row |= {way: row[f"kernel_{way}_bytes"] / (8 * row["nnz_l"]) for way in ("written", "read")}
    return row | {"limit_mb": limit_mb, "group_limit_bytes": group_limit}


def peer_runs(peer: str, binary: Path, size: float, args: argparse.Namespace) -> Iterator[tuple[str, Run]]:
    inside, outside = ([str(HOME / f"bin/{peer}-once"), str(binary), mode, "1"] for mode in ("nd", "ooc-nd"))
    yield "in memory", fastest(partial(run, inside, args), args)
    limits: dict[str, int | None] = {"its choice": None}
    if peer == "pardiso":
        limits = {str(share): int(share * size / MIB) for share in args.shares}
        least = out_of_core(outside, 1, None, args)["least_mb"]
        if args.least:
            limits["least"] = least
        else:
            yield "least", {"limit_mb": least, "failure": "not run"}
    for label, limit in limits.items():
        cached = fastest(partial(out_of_core, outside, limit, None, args), args)
        yield f"{label}, page cache", cached
        if args.cgroup and "failure" not in cached:
            group_limit = int(cached["peak_mb"] * MIB) + GROUP_MARGIN
            yield f"{label}, cgroup", fastest(partial(out_of_core, outside, limit, group_limit, args), args)


def print_cells(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def record(row: Run, args: argparse.Namespace) -> None:
    if args.json:
        with args.json.open("a") as file:
            print(json.dumps(row), file=file)


def race(problem: str, args: argparse.Namespace) -> None:
    text, binary = files(problem, args)
    analyze = [args.cholla, "analyze", str(text), "--json", "--threads", str(args.threads)]
    analysis = measure(analyze, args.threads, ["n", "factor_bytes", "peak_mb"])
    size = analysis["factor_bytes"]
    rates = disk_rates(args.folder, int(size))
    record({"problem": problem, **analysis, **rates}, args)
    print(f"\n`{problem}` has {analysis['n']} unknowns and a factor of {size / MIB:.0f} MiB.")
    print(f"The disk writes {rates['write_rate'] / MIB:.0f} MiB/s and reads {rates['read_rate'] / MIB:.0f} MiB/s.\n")
    print_cells(["solver", "memory", *FORMATS])
    print_cells(["---"] * (2 + len(FORMATS)))
    solvers = {"cholla": cholla_runs(text, analysis, rates["read_rate"], args)}
    if not args.no_peers:
        solvers |= {peer: peer_runs(peer, binary, size, args) for peer in ("mumps", "pardiso")}
    for solver, runs in solvers.items():
        in_memory_s = None
        for label, row in runs:
            if label == "in memory":
                in_memory_s = row.get("factor_s")
            if in_memory_s and "failure" not in row:
                row["speed"] = in_memory_s / row["factor_s"]
            record({"problem": problem, "solver": solver, "memory": label, **row}, args)
            cells = {key: "" if row.get(key) is None else format(row[key], form) for key, form in FORMATS.items()}
            cells["factor_s"] = row.get("failure", cells["factor_s"])
            print_cells([solver, label, *cells.values()])


def fractions(text: str) -> list[Fraction]:
    shares = [Fraction(word) for word in text.split(",")]
    if min(shares) <= 0:
        raise argparse.ArgumentTypeError("every share must be positive")
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder on the disk to be measured")
    parser.add_argument("problems", nargs="*", help="each as WORKLOAD:SCALE, a public matrix or a file")
    parser.add_argument("--cholla", required=True, help="the cholla binary")
    parser.add_argument("--shares", type=fractions, default="1/2,1/4,1/10,1/20", help="limits, over the factor's size")
    parser.add_argument("--no-peers", action="store_true", help="run cholla alone")
    parser.add_argument("--cgroup", action="store_true", help="also run the peers with no room for the page cache")
    parser.add_argument("--least", action="store_true", help="also run PARDISO in its least memory, which is slow")
    parser.add_argument("--rounds", type=int, default=1, help="keep the fastest of so many processes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="append every run here, as a line of JSON")
    args = parser.parse_intermixed_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    if args.cgroup:
        try:
            with control_group(GROUP_MARGIN) as prefix:
                subprocess.run([*prefix, "true"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"cannot use a memory control group: {error}")
    for problem in args.problems or PROBLEMS:
        race(problem, args)


if __name__ == "__main__":
    main()

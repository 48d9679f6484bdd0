"""Compares the public interface with its snapshots, or with --renew writes them again. See README.md."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import c_headers
import command_line
import python_package
import rust_crate

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()

PARTS: dict[str, Callable[[], Iterable[str]]] = {
    "rust": lambda: rust_crate.describe(TARGET / "doc/cholla", ROOT / "solver/Cargo.toml"),
    "python": lambda: python_package.describe(ROOT / "bindings/python/python/cholla"),
    "c": lambda: c_headers.describe(ROOT / "bindings/c/include"),
    "cli": lambda: command_line.describe(TARGET / "debug/cholla-under-test", ROOT / "cli/src"),
}

# What a part is read from. These choose the features that .ci/run does, so that its builds are reused.
BUILDS = {
    "rust": "cargo doc --locked --workspace --all-features --no-deps --lib",
    "cli": "cargo build --locked --workspace --bin cholla-under-test --test process",
}


def compare(name: str, old: list[str], new: list[str]) -> bool:
    """Says what differs, and returns whether nothing does."""
    removed, added = sorted(set(old) - set(new)), sorted(set(new) - set(old))
    print(f"api/{name}.txt: {len(new)} lines, {len(removed)} removed, {len(added)} added")
    for sign, lines in ("-", removed), ("+", added):
        for line in lines:
            print(f"  {sign} {line}")
    if removed:
        print("  A removed or changed line breaks the promise that released names stay. Bring it back.")
    if added:
        print(
            f"  An added line only needs the snapshot renewed, and is promised from then on: api/check --renew {name}"
        )
    return not (removed or added)


def main() -> int:
    parser = argparse.ArgumentParser(prog="api/check", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--renew", action="store_true", help="write the snapshots")
    parser.add_argument("--built", action="store_true", help="take the documentation and the binary as they are")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {name!r}")

    is_same = True
    for name in arguments.parts or PARTS:
        if name in BUILDS and not arguments.built:
            subprocess.run(BUILDS[name].split(), cwd=ROOT, check=True)
        snapshot, lines = HERE / f"{name}.txt", sorted(set(PARTS[name]()))
        if arguments.renew:
            snapshot.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        is_same &= compare(name, snapshot.read_text("utf-8").splitlines(), lines)
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())

"""Writes THIRD-PARTY-NOTICES from the licence files of every crate that a released binary links, on any of its systems.

With --check it fails if the file is out of date.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICES = ROOT / "THIRD-PARTY-NOTICES"
RELEASED = "cholla-c", "cholla-cli", "cholla-ipopt", "cholla-python"
TARGETS = (
    "aarch64-apple-darwin",
    "aarch64-unknown-linux-gnu",
    "x86_64-apple-darwin",
    "x86_64-pc-windows-msvc",
    "x86_64-unknown-linux-gnu",
)
HEAD = """\
cholla's binaries, libraries and wheels have code from the crates below, whose source is published under those names and
versions. They also have Rust's standard library, Copyright (c) The Rust Project Developers, under MIT OR Apache-2.0.
No released binary has METIS. A build with the feature `metis` does, and its notices are in the crate metis-sys.

release/notices.py generates this file.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, encoding="utf-8")


def linked() -> set[str]:
    options = [*(f"--package={name}" for name in RELEASED), *(f"--target={name}" for name in TARGETS)]
    tree = cargo("tree", *options, "--no-default-features", "--edges=normal,no-proc-macro", "--prefix=none")
    return set(re.findall(r"^(?!cholla)\S+ v\S+", tree, re.MULTILINE))


def notices() -> str:
    names, listed, users = linked(), [], defaultdict(list)
    packages = json.loads(cargo("metadata", "--format-version=1"))["packages"]
    for name, crate in sorted((f"{each['name']} v{each['version']}", each) for each in packages if each["source"]):
        if name not in names:
            continue
        folder = Path(crate["manifest_path"]).parent
        files = [file for file in folder.rglob("*") if re.match("licen[cs]e|copying|copyright|notice", file.name, re.I)]
        texts = {file.read_text("utf-8").strip("\n") for file in files if file.is_file()}
        authors = (
            "" if texts else f", with no licence file of its own; by {', '.join(crate['authors']) or 'its authors'}"
        )
        listed.append(f"{name}: {crate['license']}{authors}\n")
        for text in sorted(texts):
            users[text].append(name)
    sections = (f"{'=' * 100}\nFrom {', '.join(crates)}:\n\n{text}\n" for text, crates in users.items())
    return "\n".join([HEAD, "".join(listed), *sections])


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        NOTICES.write_text(notices(), "utf-8")
    elif NOTICES.read_text("utf-8") != notices():
        sys.exit(f"{NOTICES.name} is out of date: run release/notices.py")

"""The command line's interface: commands and options from its help, and JSON keys and exit statuses from runs."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

Run = Callable[[str], subprocess.CompletedProcess[str]]

BANNER = "%%MatrixMarket matrix coordinate real symmetric\n"
FILES = {
    "keep.txt": "1\n2\n",
    "v.txt": "1\n" * 16,
    "indefinite.mtx": BANNER + "2 2 2\n1 1 1\n2 2 -1\n",
    "malformed.mtx": BANNER + "2 2 2\n1 1 1\n",
    "cache/G/N.tar.gz": "",
}

# In order, since some read what others write.
RUNS = """
generate poisson2d 4 -o a.mtx
info a.mtx
info indefinite.mtx
convert a.mtx -o b.mtx
analyze a.mtx
solve a.mtx
solve a.mtx --refine --condition --precision mixed
solve a.mtx --precision compressed --block-size 16
solve a.mtx --singular
solve a.mtx --method ldlt
solve a.mtx --method auto
solve a.mtx --method normal
solve a.mtx --method pcg
factor a.mtx -o a.cholla
factor a.mtx --method ldlt -o b.cholla
solve a.cholla
factor a.mtx --singular -o c.cholla
factor a.mtx --precision mixed -o d.cholla
report a.mtx -o a.html
bench a.mtx --repeat 1
bench a.mtx --repeat 1 --method ldlt
inverse a.mtx -o z.mtx
inverse a.mtx --method ldlt -o z.mtx
inverse a.mtx --singular --constraints v.txt -o z.mtx
schur a.mtx --keep keep.txt -o s.mtx
kron product a.mtx a.mtx
kron product a.mtx a.mtx --refine --condition
modes a.mtx --count 1 --verify
evolve a.mtx --initial v.txt --time 1 -o y.txt
fetch G/N --cache cache --offline
completions bash
solve missing.mtx
solve a.mtx --threads 0
solve malformed.mtx
solve indefinite.mtx
solve a.mtx --memory-limit 1
solve a.mtx --scratch missing
solve a.mtx --method pcg --fill-level 0 --max-iterations 1
"""


def options(run: Run, command: str) -> Iterator[str]:
    """A command's arguments and options with their values and defaults, and then those of its own commands."""
    text, name = run(f"{command} -h").stdout, f"cholla {command}".strip()
    yield name
    entries = re.findall(r"^ {2,6}((?:-\w, )?--[\w-]+(?: <\S+>)?|[<\[]\S+)(.*?)(?=^ {0,6}\S|\Z)", text, re.M | re.S)
    for position, (entry, meaning) in enumerate(entries, 1):
        # A value's name is no part of the interface, but an argument's place is.
        entry = re.sub(r"<\S+>", "VALUE", entry) if entry.startswith("-") else f"argument {position} {entry}"
        yield f"{name} | {entry}"
        for kind, values in re.findall(r"\[(default|env|possible values): (.*?)=?\]", " ".join(meaning.split())):
            if kind == "possible values":
                yield from (f"{name} | {entry} | takes {value}" for value in values.split(", "))
            elif " " not in values:
                yield f"{name} | {entry} | {kind} {values}"
    listed = re.search(r"^Commands:\n(.*?)\n\n", text, re.M | re.S)
    for inner in re.findall(r"^  (\w+)", listed[1] if listed else "", re.M):
        if inner != "help":
            yield from options(run, f"{command} {inner}".strip())


def kind_of(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {kind_of(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + " or ".join(sorted({kind_of(item) for item in value})) + "]"
    return {bool: "boolean", int: "integer", float: "number", str: "string"}.get(type(value), "null")


def describe(binary: Path, source: Path) -> Iterator[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CHOLLA_")}
    seen: set[str] = set()
    with tempfile.TemporaryDirectory() as folder:

        def run(arguments: str) -> subprocess.CompletedProcess[str]:
            command = [str(binary), *arguments.split()]
            return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")

        for name, text in FILES.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        yield from options(run, "")
        for arguments in RUNS.strip().splitlines():
            outcome = run(f"{arguments} --json")
            keys = json.loads(outcome.stdout or "{}")
            seen.update(keys, (key for inner in keys.get("orderings", ()) for key in inner))
            yield f"run {arguments} | exits with {outcome.returncode}"
            yield from (f"run {arguments} | {key}: {kind_of(value)}" for key, value in keys.items())

    # The keys that show only with a GPU are read from the source.
    for path in source.rglob("*.rs"):
        text = path.read_text("utf-8")
        nested = "".join(re.findall(r"json!\(\{.*?\}\)", text, re.S))
        named = re.findall(r'\.key\(\s*"(\w+)"', text) + re.findall(r'"(\w+)":', nested)
        yield from (f"with a card | {key}" for key in named if key not in seen)

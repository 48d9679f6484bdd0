"""Spoils the source in one place at a time, and reports the changes that no test notices.

    python tests/checks/mutants.py --every 4 engine/src/store/*.rs

A build for each mutant would take minutes. So all mutants are compiled into one copy of the workspace, and a variable
of the environment turns one on: the mutant schemata of Untch, Offutt and Harrold (1993). Each test is first run alone,
to learn its time and which mutants it reaches. It needs Linux, and `pip install tree-sitter tree-sitter-rust`.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/mutants"
TREE = WORK / "tree"

SWAPS = {b"+": b"-", b"-": b"+", b"*": b"+", b"/": b"*", b"%": b"/", b"&&": b"||", b"||": b"&&"}
SWAPS |= {b"==": b"!=", b"!=": b"==", b"<": b">=", b"<=": b">", b">": b"<=", b">=": b"<"}
EFFECTS = {"assignment_expression", "call_expression", "compound_assignment_expr", "try_expression"}

SWITCH = """
#[doc(hidden)]
#[inline]
pub fn is_mutant(id: usize) -> bool {
    use std::io::Write;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    static REACHED: [AtomicBool; 1 << 16] = [const { AtomicBool::new(false) }; 1 << 16];
    #[cold]
    #[inline(never)]
    fn record(id: usize) {
        REACHED[id].store(true, Relaxed);
        if let Some(path) = option_env!("MUTANT_LOG").filter(|_| CHOSEN.is_none()) {
            _ = std::fs::File::options().append(true).open(path).map(|mut log| log.write(&(id as u16).to_le_bytes()));
        }
    }
    if !REACHED[id].load(Relaxed) {
        record(id);
    }
    *CHOSEN == Some(id)
}
"""


@dataclass
class Mutant:
    path: Path
    node: Node
    # What takes the node's place, which is nothing for a statement.
    text: bytes

    def __str__(self) -> str:
        old, new = (" ".join(text.decode().split())[:100] for text in (self.node.text or b"", self.text))
        return f"{self.path}:{self.node.start_point.row + 1}: `{old}` -> `{new}`"


@dataclass
class Test:
    command: list[str]
    folder: Path
    seconds: float = 0
    reached: set[int] = field(default_factory=set)

    def passes(self, mutant: int | None, deadline: float) -> bool:
        """A mutant may loop or allocate without end, also in a child process."""
        environment = os.environ | {"MUTANT": str(mutant), "RUST_BACKTRACE": "0"}
        command, null = ["prlimit", "--data=6000000000", "--core=0", *self.command], subprocess.DEVNULL
        with subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=null, stderr=null, process_group=0
        ) as run:
            with suppress(subprocess.TimeoutExpired):
                run.wait(deadline)
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
        return run.returncode == 0


def mutants_in(path: Path, node: Node) -> Iterator[Mutant]:
    """Swaps an operator, drops a negation, or leaves a statement out. Tests and constants stay as they are."""
    if node.type in ("const_item", "mod_item", "static_item"):
        return
    text = node.text or b""
    if node.type == "binary_expression" and (operator := node.child_by_field_name("operator")):
        if new := SWAPS.get(operator.text or b""):
            start, end = operator.start_byte - node.start_byte, operator.end_byte - node.start_byte
            yield Mutant(path, node, text[:start] + new + text[end:])
    elif node.type == "unary_expression" and text[:1] in b"!-":
        yield Mutant(path, node, text[1:])
    elif node.type == "expression_statement" and node.children[0].type in EFFECTS:
        yield Mutant(path, node, b"")
    for child in node.children:
        yield from mutants_in(path, child)


def write_schemata(path: Path, mutants: dict[int, Mutant]) -> list[tuple[range, int]]:
    """Writes a file with a switch around each mutant, and returns the bytes that each switch spans."""
    source, edits = (ROOT / path).read_bytes(), []
    for number, mutant in mutants.items():
        if mutant.path == path:
            before, after = (b"(", b")") if mutant.text else (b"", b"")
            switch = b"%sif crate::is_mutant(%d) { %s } else { " % (before, number, mutant.text)
            # At one place, inner switches close first and open last.
            edits += [(mutant.node.start_byte, number, switch), (mutant.node.end_byte, -number, b" }" + after)]
    text, done, starts, spans = b"", 0, {}, []
    for place, number, insert in sorted(edits):
        text += source[done:place]
        starts[number], done = len(text), place
        text += insert
        spans += [(range(starts[-number], len(text)), -number)] if number < 0 else []
    (TREE / path).write_bytes(text + source[done:])
    return spans


def build(mutants: dict[int, Mutant], paths: list[Path], packages: list[str]) -> list[Test]:
    """Drops the mutants that do not compile, and returns all the tests that are not ignored."""
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.splitlines():
        (TREE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, TREE / name)
    for crate in {path.parts[0] for path in paths}:
        (TREE / crate / "src/lib.rs").write_text((ROOT / crate / "src/lib.rs").read_text() + SWITCH)
    os.environ["MUTANT_LOG"] = str(WORK / "reached")
    for command in ["check"], ["test", "--no-run"]:
        while True:
            spans = {str(path): write_schemata(path, mutants) for path in paths}
            cargo = ["cargo", *command, *packages, "--message-format=json"]
            done = subprocess.run(cargo, cwd=TREE, stdout=subprocess.PIPE, text=True)
            messages = [json.loads(line) for line in done.stdout.splitlines()]
            if done.returncode == 0:
                break
            count = len(mutants)
            for error in (each["message"] for each in messages if each.get("message", {}).get("level") == "error"):
                # The innermost switch around a place that the error names is taken to be its cause.
                places = sorted(error["spans"], key=lambda place: not place["is_primary"])
                around = (n for at in places for span, n in spans.get(at["file_name"], []) if at["byte_start"] in span)
                mutants.pop(next(around, 0), None)
            if len(mutants) == count:
                raise SystemExit(f"the copy in {TREE} does not compile")
    tests = []
    for artifact in (each for each in messages if each.get("executable") and each["profile"]["test"]):
        program, folder = artifact["executable"], Path(artifact["manifest_path"]).parent
        names, ignored = (
            set(re.findall("(.*): test", subprocess.check_output([program, "--list", *only], text=True)))
            for only in ([], ["--ignored"])
        )
        tests += [Test([program, "--exact", name], folder) for name in sorted(names - ignored)]
    return tests


def measure(test: Test) -> bool:
    log, start = WORK / "reached", time.monotonic()
    log.write_bytes(b"")
    passes = test.passes(None, 600)
    test.seconds, test.reached = time.monotonic() - start, set(memoryview(log.read_bytes()).cast("H"))
    if not passes:
        print(f"left out, since it fails without a mutant: {test.command[-1]}", flush=True)
    return passes


def verdict(number: int, tests: list[Test], catches: Counter[str], budget: float) -> str:
    """Tries first the tests that are quick and have caught other mutants."""
    reaching = [test for test in tests if number in test.reached]
    for test in sorted(reaching, key=lambda test: test.seconds / (1 + 4 * catches[test.command[-1]])):
        if budget < 0:
            return "survived the quickest tests"
        if not test.passes(number, 5 + 5 * test.seconds):
            catches[test.command[-1]] += 1
            return "caught"
        budget -= test.seconds
    return "survived" if reaching else "not reached"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, help="try only one mutant in so many")
    parser.add_argument("--tests", default="", help="a regular expression that the names of the tests must contain")
    parser.add_argument("--package", help="build and run only this crate's tests, which is much quicker")
    parser.add_argument("--seconds", type=float, default=10, help="the time of the tests for one mutant")
    options = parser.parse_args()

    rust, paths = Parser(Language(tree_sitter_rust.language())), [f.resolve().relative_to(ROOT) for f in options.files]
    found = [mutant for path in paths for mutant in mutants_in(path, rust.parse((ROOT / path).read_bytes()).root_node)]
    mutants = dict(enumerate(found[:: options.every], 1))
    packages = ["--package", options.package] if options.package else ["--workspace", "--exclude", "cholla-bench"]
    built = build(mutants, paths, packages)
    tests = [test for test in built if re.search(options.tests, test.command[-1]) and measure(test)]
    catches: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    for number, mutant in mutants.items():
        outcome = verdict(number, tests, catches, options.seconds)
        verdicts[outcome] += 1
        if outcome != "caught":
            print(f"{outcome}: MUTANT={number} {mutant}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in verdicts.most_common()))


if __name__ == "__main__":
    main()

"""Copies the pages of the table of contents into mdBook's source folder, each to its place in the repository.

A link to any other file leads to the repository, if `Cargo.toml` has its address. Otherwise the site gets a copy of
that file, and a link to a folder becomes plain text.
"""

import re
import shutil
import sys
import tomllib
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONTENTS = ROOT / "docs/SUMMARY.md"
LINK = re.compile(r"\[([^\[\]]*)\]\(([\w./-]+)\)")
REPOSITORY = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))["workspace"]["package"]["repository"]


def target(page: Path, link: re.Match[str]) -> Path:
    return (page.parent / link[2]).resolve().relative_to(ROOT)


def place(path: Path, source: Path) -> Path:
    (source / path).parent.mkdir(parents=True, exist_ok=True)
    return source / path


def relinked(page: Path, source: Path, link: re.Match[str]) -> str:
    path = target(page, link)
    if path.suffix == ".md" or path.is_relative_to("docs/images"):
        return link[0]
    if REPOSITORY:
        return f"[{link[1]}]({REPOSITORY}/blob/main/{path.as_posix()})"
    if (ROOT / path).is_dir():
        return link[1]
    # With this suffix a browser shows the file, and does not download it.
    shutil.copy(ROOT / path, f"{place(path, source)}.txt")
    return f"[{link[1]}]({link[2]}.txt)"


def main(source: Path) -> None:
    shutil.copytree(ROOT / "docs/images", source / "docs/images")
    contents = CONTENTS.read_text("utf-8")
    from_root = LINK.sub(lambda link: f"[{link[1]}]({target(CONTENTS, link).as_posix()})", contents)
    (source / "SUMMARY.md").write_text(from_root, "utf-8")
    for path in (target(CONTENTS, link) for link in LINK.finditer(contents)):
        text = LINK.sub(partial(relinked, ROOT / path, source), (ROOT / path).read_text("utf-8"))
        place(path, source).write_text(text, "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The declarations of the C header, and the public members of the classes for Eigen."""

import re
from collections.abc import Iterator
from pathlib import Path


def code(path: Path) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text("utf-8"), flags=re.DOTALL)


def declarations(text: str) -> Iterator[tuple[str, str]]:
    """Each one outside all braces, as its head and what its own braces hold."""
    head, body, depth = "", "", 0
    for character in re.sub(r"^#.*", "", text, flags=re.MULTILINE):
        depth -= character == "}"
        if depth > 0:
            body += character
        elif character in ";}":
            if head.strip():
                yield " ".join(head.split()), body
            head, body = "", ""
        elif character != "{":
            head += character
        depth += character == "{"


def c(text: str) -> Iterator[str]:
    """A struct is one line, since a new field changes its size. The names of parameters are left out."""
    yield from re.findall(r"^#define \w+ \S.*", text, flags=re.MULTILINE)
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())
    for statement in re.findall(r"\w(?:[^;{]|\{[^}]*\})*;", text):
        yield re.sub(r"(?<=[ *])\w+(?=[,)])", "", statement).replace(" ,", ",").replace(" )", ")")


def eigen(text: str) -> Iterator[str]:
    """Of the namespace `detail`, only the classes' common base shows."""
    for head, body in declarations(text):
        name = re.search(r"\bclass (LLT|LDLT|Solver)\b", head)
        if head.startswith("namespace"):
            yield from eigen(body)
        elif name:
            yield f"eigen {name[1]} | {head}"
            for public in re.findall(r"public:(.*?)(?:protected:|private:|\Z)", body, flags=re.DOTALL):
                for member, inside in declarations(public):
                    values = f" {{ {' '.join(inside.split())} }}" if member == "enum" else ""
                    yield f"eigen {name[1]} | {member}{values}"


def describe(include: Path) -> Iterator[str]:
    yield from c(code(include / "cholla.h"))
    yield from eigen(code(include / "cholla/eigen.hpp"))

"""The crate's interface, from the pages that `cargo doc` writes. Their declarations are plain Rust on any toolchain."""

import re
import tomllib
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

# The sections of a page that list impls. Blanket ones come from other crates.
LISTS = {"implementations", "trait-implementations", "synthetic-implementations", "implementors", "foreign-impls"}
# The other auto traits come and go with the toolchain.
AUTO_TRAITS = re.compile(r"\b(Send|Sync) for ")


class Page(HTMLParser):
    """Collects each piece of code as (the id of its section, its tag, its text)."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.pieces: list[tuple[str, str, str]] = []
        self.section, self.tag, self.text, self.is_summary = "", "", "", False
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        classes = (dict(attrs).get("class") or "").split()
        if tag == "h2" and "section-header" in classes:
            self.section = dict(attrs).get("id") or ""
        elif "item-decl" in classes or "code-header" in classes:
            self.tag, self.text = tag, ""
        elif tag == "summary" and self.tag:
            self.is_summary = True
        elif tag == "div":
            self.text += "\n"

    def handle_endtag(self, tag: str) -> None:
        if tag == self.tag:
            self.pieces.append((self.section, tag, tidy(self.text)))
            self.tag = ""
        self.is_summary &= tag != "summary"

    def handle_data(self, data: str) -> None:
        if self.tag and not self.is_summary:
            self.text += data


def tidy(code: str) -> str:
    """One line, without comments, trailing commas or the marks of tooltips."""
    code = " ".join(re.sub(r"//.*|ⓘ", "", code).replace("/* private fields */", "..").split())
    code = re.sub(r"\( ", "(", re.sub(r",? (?=\))|,(?= }|$|;| \{)", "", code))
    return re.sub(r"(#\[\w+\]) ?", r"\1 ", code)


def split(code: str, separator: str) -> list[str]:
    """At the separators that are outside all brackets."""
    parts, depth = [""], 0
    for token in re.findall(r"->|.", code):
        depth += (token in "([{<") - (token in ")]}>")
        parts += [""] if token == separator and depth == 0 else []
        parts[-1] += "" if token == separator and depth == 0 else token
    return [part.strip() for part in parts if part.strip()]


def unnamed(code: str) -> str:
    """Without the names of parameters, on which no caller depends."""
    return re.sub(r"(\(|, )[a-z_]\w*: ", r"\1", code) if "fn " in code else code


def declaration(code: str) -> Iterator[str]:
    """What may grow has a line for each member. Anything else is one line, which a new member changes."""
    head, _, body = code.removesuffix(" }").partition(" { ")
    if "pub trait " in head:
        members = split(body.replace("{ ... }", "{ ... };"), ";")
        provided = [member for member in members if member.endswith("}")]
        yield f"{head} {{ {'; '.join(unnamed(member) for member in members if member not in provided)} }}"
        yield from map(unnamed, provided)
    elif head.startswith("#[non_exhaustive]") and body:
        yield head
        for member in split(body, ","):
            if "pub " in head:
                yield from declaration(member)
            else:
                yield f"{head} {{ {member} }}"
    else:
        yield re.sub(r" \{ \.\. \}$|\(\.\.\);$", " { .. }", unnamed(code))


def item(path: Path) -> Iterator[str]:
    impl = ""
    for section, tag, code in Page(path).pieces:
        if tag == "pre":
            yield from declaration(code)
        elif section == "implementations":
            impl = code if tag == "h3" else impl
            if tag == "h4":
                yield f"{impl} | {unnamed(code)}"
        elif section in LISTS and tag == "h3":
            impl = code
            if section != "synthetic-implementations" or (AUTO_TRAITS.search(code) and "!" not in code):
                yield code
        elif section in LISTS and code.startswith("type "):
            yield f"{impl} | {code}"


def describe(pages: Path, manifest: Path) -> Iterator[str]:
    for feature in tomllib.loads(manifest.read_text("utf-8"))["features"]:
        yield f"feature {feature}"
    index = (pages / "all.html").read_text("utf-8")
    for link, name in re.findall(r'<li><a href="([\w/]+\.\w+\.html)">([\w:]+)</a>', index):
        yield from (f"{name} | {line}" for line in item(pages / link))
    for module in pages.rglob("index.html"):
        exports = re.findall(r'id="reexport\.(\w+)"', module.read_text("utf-8"))
        yield from ("::".join([*module.parent.relative_to(pages).parts, name]) + " | pub use" for name in exports)

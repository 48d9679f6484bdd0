"""The Python package's interface, from its source: what `__all__` lists, with what it inherits within the package."""

import ast
import copy
from collections.abc import Iterator
from pathlib import Path

Definition = ast.ClassDef | ast.FunctionDef


def is_public(name: str) -> bool:
    return not name.startswith("_") or name in ("__init__", "__len__")


def function(name: str, node: ast.FunctionDef) -> Iterator[str]:
    """Each optional keyword has a line of its own, so that a new one changes no other."""
    arguments = copy.copy(node.args)
    keywords = list(zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True))
    arguments.kwonlyargs = [keyword for keyword, default in keywords if default is None]
    arguments.kw_defaults = [None] * len(arguments.kwonlyargs)
    kinds = {ast.unparse(decorator) for decorator in node.decorator_list} & {"property", "classmethod", "staticmethod"}
    result = ast.unparse(node.returns) if node.returns else ""
    yield " ".join([f"{name}({ast.unparse(arguments)}) -> {result}", *sorted(kinds)])
    for keyword, default in keywords:
        if default is not None:
            yield f"{name}(*, {ast.unparse(keyword)} = {ast.unparse(default)})"


def members(node: ast.ClassDef, definitions: dict[str, Definition]) -> dict[str, ast.AST]:
    """By name: methods, annotated fields, attributes that are set, and bases from other packages."""
    found: dict[str, ast.AST] = {}
    for base in reversed(node.bases):
        own = definitions.get(ast.unparse(base.value if isinstance(base, ast.Subscript) else base))
        found |= members(own, definitions) if isinstance(own, ast.ClassDef) else {f"base {ast.unparse(base)}": base}
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store) and ast.unparse(part.value) == "self":
            found.setdefault(part.attr, part)
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef) and "abstractmethod" not in ast.unparse(statement):
            is_setter = any(ast.unparse(decorator).endswith(".setter") for decorator in statement.decorator_list)
            found[statement.name + ".setter" * is_setter] = statement
        elif isinstance(statement, ast.AnnAssign):
            found[ast.unparse(statement.target)] = statement
    return found


def class_(node: ast.ClassDef, definitions: dict[str, Definition]) -> Iterator[str]:
    found = {name: member for name, member in members(node, definitions).items() if is_public(name)}
    found.pop("base abc.ABC", None)
    found.pop("base Generic[Tensor]", None)
    yield f"{node.name} class"
    for name, member in found.items():
        if isinstance(member, ast.FunctionDef):
            yield from function(f"{node.name}.{name}", member)
        elif name.startswith("base "):
            yield f"{node.name} {name}"
        elif isinstance(member, ast.AnnAssign) and member in node.body:
            yield f"{node.name}.{name}: {ast.unparse(member.annotation)}"
        else:
            yield f"{node.name}.{name}"
    if "base NamedTuple" in found:
        yield f"{node.name} unpacks as {', '.join(name for name in found if name.isidentifier())}"


def module(path: Path, private: list[ast.stmt]) -> Iterator[str]:
    """What one module's `__all__` lists, from that module or from the `private` ones."""
    own = ast.parse(path.read_text("utf-8")).body
    definitions: dict[str, Definition] = {node.name: node for node in private + own if isinstance(node, Definition)}
    assigned = {ast.unparse(node.targets[0]): node.value for node in private + own if isinstance(node, ast.Assign)}
    for name in ast.literal_eval(assigned["__all__"]):
        if (node := definitions.get(name)) is None:
            yield f"{name} = {ast.unparse(assigned[name])}"
        else:
            yield from class_(node, definitions) if isinstance(node, ast.ClassDef) else function(name, node)


def describe(package: Path) -> Iterator[str]:
    private = [node for path in package.glob("_*.py") for node in ast.parse(path.read_text("utf-8")).body]
    for path in sorted(package.glob("*/__init__.py")):
        yield from (f"{path.parent.name}.{line}" for line in describe(path.parent))
    yield from module(package / "__init__.py", private)
    for path in sorted(package.glob("[!_]*.py")):
        yield from (f"{path.stem}.{line}" for line in module(path, private))

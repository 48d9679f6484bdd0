"""Stubs, docstrings, the manual and the example."""

import ast
import doctest
import inspect
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import cholla
import pytest
import skfem
from cholla import _native
from problems import assert_close, definite, numbers

BINDING = Path(__file__).resolve().parent.parent
ROOT = BINDING.parent.parent
MANUAL = ROOT / "docs/python.md"


def public(names):
    return {name for name in names if not name.startswith("_") or name.startswith("__dlpack")}


def declared(body):
    """Each public name in a stub, with its parameters or its members."""
    found = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = declared(node.body)
        elif isinstance(node, ast.FunctionDef):
            found[node.name] = [each.arg for each in node.args.args + node.args.kwonlyargs if each.arg != "cls"]
        elif isinstance(node, ast.AnnAssign) and public([node.target.id]):
            found[node.target.id] = None
    return found


def compiled(thing):
    """The same, for what is in the extension."""
    if not callable(thing):
        return None
    parameters = list(inspect.signature(thing).parameters)
    if not inspect.isclass(thing):
        return parameters
    return {"__new__": parameters} | {name: compiled(getattr(thing, name)) for name in public(vars(thing))}


def test_the_stub_matches_the_extension():
    package = Path(cholla.__file__).parent
    stub = declared(ast.parse((package / "_native.pyi").read_text("utf-8")).body)
    assert stub == {name: compiled(getattr(_native, name)) for name in public(vars(_native))}
    assert (package / "py.typed").is_file()


def test_everything_public_is_listed_and_has_a_docstring():
    assert {name for name in public(vars(cholla)) if not inspect.ismodule(getattr(cholla, name))} == set(cholla.__all__)
    manual = MANUAL.read_text("utf-8")
    for name in cholla.__all__:
        thing = getattr(cholla, name)
        assert thing.__doc__ and not thing.__doc__.startswith(f"{name}(")
        assert re.search(rf"(`|cholla\.){name}\b", manual), name
        for base in getattr(thing, "__mro__", ()):
            for member in public(vars(base)) if base.__module__.startswith("cholla") else ():
                assert getattr(base, member).__doc__, f"{name}.{member}"


def test_the_version_and_the_kernels():
    manifest = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))
    assert cholla.__version__ == manifest["workspace"]["package"]["version"]
    assert cholla.simd_level() in ("avx512", "avx2", "neon", "portable")


def test_the_example_in_the_docstring():
    results = doctest.testmod(cholla)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "bindings/python/README.md",
        "docs/finite-elements.md",
        "docs/optimization.md",
        "docs/priors.md",
        "docs/python.md",
        "docs/slam.md",
        "docs/spatial-statistics.md",
        "docs/start.md",
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {"A": definite(), "b": numbers(30)} if page == "README.md" else {})


def test_cholmod_is_imported_when_it_is_first_used_and_its_page_runs():
    use, switch = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/cholmod.md").read_text("utf-8"), re.S | re.M)
    before = "import sys, cholla; assert 'cholla.cholmod' not in sys.modules and not hasattr(cholla, 'amd')"
    after = "import sksparse.cholmod; from sksparse.cholmod import Factor; assert Factor is cholla.cholmod.Factor"
    subprocess.run([sys.executable, "-c", "\n".join([before, switch, after, use])], check=True)


def test_the_scikit_fem_example_agrees_with_the_default_solver():
    example = runpy.run_path(str(BINDING / "examples/scikit_fem.py"))
    assert_close(example["u"], skfem.solve(*example["system"]), tolerance=1e-10)
    # The centre of a unit square under a unit load, from its Fourier series.
    assert_close(example["u"].max(), 0.0736713, tolerance=1e-4)

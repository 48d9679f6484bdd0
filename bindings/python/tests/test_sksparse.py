"""`cholla.cholmod` beside an installed scikit-sparse. With `CHOLLA_NEED_SKSPARSE` set, its absence is a failure."""

import importlib.util
import os
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from cholla import cholmod
from problems import assert_close, definite, grid, numbers, rectangle, saddle

# Both packages warn of conversions and of the logarithms of negative pivots.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def real():
    if os.environ.get("CHOLLA_NEED_SKSPARSE"):
        return importlib.import_module("sksparse.cholmod")
    return pytest.importorskip("sksparse.cholmod")


@pytest.fixture
def version4(real):
    if not hasattr(real, "analyze"):
        pytest.skip("the installed scikit-sparse is not 0.4")
    return real


@pytest.fixture
def version5(real):
    if not hasattr(real, "cho_factor"):
        pytest.skip("the installed scikit-sparse is not 0.5")
    return real


def assert_same(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        return
    assert type(found) is type(expected) and getattr(found, "dtype", None) == getattr(expected, "dtype", None)
    if isinstance(expected, str | np.dtype):
        assert found == expected
    elif np.isscalar(expected) and np.isnan(expected):
        assert np.isnan(found)
    else:
        is_single = getattr(found, "dtype", None) in (np.float32, np.complex64)
        assert_close(found, expected, tolerance=1e-4 if is_single else 1e-10)


def assert_alike(factors, call):
    assert_same(*(call(factor) for factor in factors))


def test_the_own_tests_of_version_4_pass(version4, monkeypatch):
    monkeypatch.setitem(sys.modules, "sksparse.cholmod", cholmod)
    spec = importlib.util.find_spec("sksparse.test_cholmod")
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    names = vars(module)
    tests = [test for name, test in names.items() if name.startswith("test_") and callable(test)]
    assert names["cholesky"] is cholmod.cholesky and len(tests) > 5
    for test in tests:
        test()


def test_every_public_name_is_served(real):
    kind = "Factor" if hasattr(real, "Factor") else "CholeskyFactor"
    names = [name for name in dir(real) if name.lower().startswith(("cho", "ldl", "analyze"))]
    assert len(names) > 10 and set(names) <= set(cholmod.__all__)
    assert {name for name in dir(getattr(real, kind)) if not name.startswith("_")} <= set(dir(getattr(cholmod, kind)))


@pytest.mark.parametrize("make", [definite, saddle])
def test_the_results_of_version_4(version4, make, dtype):
    A = sp.csc_matrix(make(dtype))
    order, given = A.shape[0], sp.csc_matrix(sp.tril(A) + 3 * sp.triu(A, 1))
    factors = [module.cholesky(given, 0.25, ordering_method="natural") for module in (cholmod, version4)]
    sides = numbers(order, dtype), numbers((order, 3), dtype), sp.csc_matrix(rectangle(order, 2, dtype))
    solves = "solve_A", "solve_LDLt", "solve_LD", "solve_DLt", "solve_L", "solve_Lt", "solve_D", "apply_P", "apply_Pt"
    for step in range(1 if A.dtype.kind == "c" else 3):
        if step:
            for factor in factors:
                factor.update_inplace(sp.csc_matrix(rectangle(order, 3, seed=step)) / 4, subtract=step == 2)
        for name in "P", "D", "LD", "L_D", "inv", "logdet", "slogdet", "det", *(["L"] if make is definite else []):
            assert_alike(factors, lambda factor, name=name: getattr(factor.copy(), name)())
        for name, b in ((name, b) for name in solves for b in sides):
            assert_alike(factors, lambda factor, name=name, b=b: getattr(factor, name)(b))
        assert step or factors[0].LD().nnz == factors[1].LD().nnz


def test_an_update_counts_in_the_rows_of_the_matrix(version4):
    factors = [module.cholesky(sp.csc_matrix(grid(6, 5)), ordering_method="amd") for module in (cholmod, version4)]
    for factor in factors:
        factor.update_inplace(sp.csc_matrix(rectangle(30, 2)))
    assert_alike(factors, lambda factor: factor(numbers(30)))


def test_the_same_matrices_are_refused_at_the_same_column(version4):
    def outcome(module, A, mode):
        try:
            return module.cholesky(A, mode=mode, ordering_method="natural").D()
        except module.CholmodNotPositiveDefiniteError as error:
            return error.column, error.factor.D()[: error.column]

    full = [np.ones((order, order)) + np.diag(2.25 - np.arange(order) / 2) for order in (59, 60)]
    for A in saddle(), np.ones((3, 3)), *full:
        for mode in "auto", "simplicial", "supernodal":
            assert_same(*(outcome(module, sp.csc_matrix(A), mode) for module in (cholmod, version4)))


@pytest.mark.parametrize("name", ["cho_factor", "ldl_factor"])
def test_the_results_of_version_5(version5, name, dtype):
    A = definite(dtype)
    given = sp.csc_array(sp.tril(A) + 0.5 * sp.triu(A, 1))
    factors = [getattr(module, name)(given, 0.25, order="natural") for module in (cholmod, version5)]
    W, column = rectangle(30, 2, dtype), sp.csc_array(np.eye(30, 1, dtype=dtype) + np.eye(30, 1, -7, dtype=dtype) * 9)
    changes = [lambda f: f.change_factor(), lambda f: f.factorize(2 * A, beta=1.0)]
    if A.dtype.kind != "c":
        changes += [lambda f: f.update(W), lambda f: f.rowdel(7), lambda f: f.rowadd(7, column)]
    for change in [lambda f: f, *changes]:
        factors = [change(factor) for factor in factors]
        for part in "is_ll", "is_super", "is_lower", "N", "dtype", "itype", "order", "perm", "L", "R", "D", "factor":
            assert_alike(factors, lambda factor, part=part: getattr(factor, part))
        for method in "get_factor", "inv", "slogdet":
            assert_alike(factors, lambda factor, method=method: getattr(factor, method)())
        for system, b in (
            (system, b) for system in ("A", "LDLt", "LD", "DLt", "L", "Lt", "D") for b in (W, W.toarray())
        ):
            assert_alike(factors, lambda factor, system=system, b=b: factor.solve(b, system))

"""PyTorch and JAX behind one interface, and problems with dense answers for both."""

import functools
import gc
import importlib
import importlib.util
import os
from types import SimpleNamespace

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from problems import definite, numbers


@functools.cache
def _loaded(name):
    own = importlib.import_module(f"cholla.{name}")
    base = importlib.import_module(name)
    if name == "jax":
        base.config.update("jax_num_cpu_devices", 2)
        base.config.update("jax_enable_x64", True)
        # Most of the time of these tests goes to compiling tiny functions.
        base.config.update("jax_disable_most_optimizations", True)
        return SimpleNamespace(name=name, base=base, cholla=own, xp=base.numpy, func=base, numpy=np.asarray)
    return SimpleNamespace(
        name=name, base=base, cholla=own, xp=base, func=base.func, numpy=lambda t: t.numpy(force=True)
    )


def need(name):
    """The framework. Without it the test is skipped, or fails if CHOLLA_NEED_FRAMEWORKS is set."""
    if importlib.util.find_spec(name) is None:
        if os.environ.get("CHOLLA_NEED_FRAMEWORKS"):
            pytest.fail(f"CHOLLA_NEED_FRAMEWORKS is set, but {name} is not installed")
        pytest.skip(f"{name} is not installed")
    return _loaded(name)


def stored(form, dtype=np.float64, order=6, seed=0):
    """A definite matrix as triplets. Both triangles differ a little, and the diagonal is not quite real."""
    A = definite(dtype, seed, order) + sp.diags_array([0.25, 1, 0.25], offsets=[-1, 0, 1], shape=(order, order))
    A = sp.coo_array({"lower": sp.tril, "upper": sp.triu}.get(form, sp.coo_array)(A))
    rows, columns, values = A.row, A.col, A.data
    if form == "assembled":
        shuffled = np.random.default_rng(5).permutation(2 * A.nnz)
        rows, columns, values = (np.tile(each, 2)[shuffled] for each in (rows, columns, values / 2))
    values = values + 0.02 * numbers(len(values), dtype, seed + 1)
    return sp.coo_array((values.astype(dtype), (rows, columns)), shape=A.shape)


class Dense:
    """The calls of a pattern, by the framework's own dense linear algebra."""

    def __init__(self, framework, A):
        self.xp, self.order = framework.xp, A.shape[0]
        self.places = np.eye(self.order**2)[A.row * self.order + A.col]
        has_both = (A.row > A.col).any() and (A.row < A.col).any()
        self.shares = np.full(A.shape, 0.5) if has_both else 1 - np.eye(self.order) / 2

    def matrix(self, values):
        places, shares = (self.xp.asarray(each, dtype=values.dtype) for each in (self.places, self.shares))
        half = (values @ places).reshape((*values.shape[:-1], self.order, self.order)) * shares
        return half + half.mT.conj()

    def solve(self, values, b):
        return self.xp.linalg.inv(self.matrix(values)) @ b

    def log_det(self, values):
        return self.xp.log(abs(self.xp.linalg.det(self.matrix(values))))

    def solve_and_log_det(self, values, b):
        return self.solve(values, b), self.log_det(values)


def problem(framework, form="lower", dtype=np.float64, order=6):
    """A pattern, its dense counterpart, values and a right-hand side."""
    A, array = stored(form, dtype, order), framework.xp.asarray
    return framework.cholla.Pattern(A), Dense(framework, A), array(A.data), array(numbers(order, dtype))


def loss(pattern, values, b):
    x, log_det = pattern.solve_and_log_det(values, b)
    return ((x + 1) * x.conj() * x).real.sum() + (log_det**2).sum()


def cube(pattern, values, b):
    """A loss that has second derivatives."""
    return (pattern.solve(values, b) ** 3).real.sum()


def count_calls(monkeypatch):
    """A list that gets the name of each analysis, factorization and refactorization."""
    calls = []
    for kind, name in (cholla.Analysis, "__init__"), (cholla.Cholesky, "__init__"), (cholla.Cholesky, "refactor"):
        original = getattr(kind, name)

        def counted(*arguments, method=original, **options):
            calls.append(method.__qualname__)
            return method(*arguments, **options)

        monkeypatch.setattr(kind, name, counted)
    return calls


def living_factors(pattern):
    factors = (each for each in gc.get_objects() if type(each) is cholla.Cholesky)
    return sum(getattr(factor, "analysis", None) is pattern.analysis for factor in factors)

"""What is alike in `cholla.torch` and `cholla.jax`, against dense derivatives and by counting factorizations."""

import copy
import doctest
import pickle
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from frameworks import Dense, count_calls, cube, living_factors, loss, need, problem, stored
from problems import assert_close, chain, grid, log_det, numbers, solution


@pytest.fixture(params=["torch", "jax"])
def fw(request):
    return need(request.param)


def run(fw, function, *arguments):
    """JAX compiles each operation that it runs alone, so it is faster to compile the whole."""
    return (fw.base.jit(function) if fw.name == "jax" else function)(*arguments)


def leaves(fw, tree):
    return [leaf for part in tree for leaf in leaves(fw, part)] if isinstance(tree, tuple) else [fw.numpy(tree)]


def assert_alike(fw, make, pattern, dense, *arguments, tolerance=1e-11):
    """`make(pattern)` gives the results of `make(dense)`."""
    found, expected = (leaves(fw, run(fw, make(each), *arguments)) for each in (pattern, dense))
    for own, other in zip(found, expected, strict=True):
        assert own.dtype == other.dtype
        assert_close(own, other, tolerance=tolerance)


def gradients(fw, function=loss):
    return lambda pattern: fw.func.grad(partial(function, pattern), argnums=(0, 1))


def test_importing_cholla_loads_no_framework():
    code = "import sys, cholla; assert not {'torch', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_missing_framework_names_its_extra(name):
    code = f"import sys; sys.modules[{name!r}] = None; import cholla.{name}"
    assert f"cholla[{name}]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_the_code_of_the_docstring_and_of_the_manual_runs(fw):
    results = doctest.testmod(fw.cholla)
    assert results.attempted and not results.failed
    page = (Path(__file__).resolve().parents[3] / "docs/derivatives.md").read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert all(block.startswith(("import cholla.torch", "import cholla.jax")) for block in blocks)
    own = [block for block in blocks if block.startswith(f"import cholla.{fw.name}")]
    assert own
    exec("\n".join(own), {})


@pytest.mark.parametrize(
    ("form", "dtype"),
    [("lower", "f"), ("upper", "D"), ("both", "d"), ("both", "F"), ("assembled", "d"), ("assembled", "D")],
)
def test_results_and_gradients_agree_with_dense_ones(fw, form, dtype):
    def everything(pattern):
        def results(v, b):
            forward = fw.func.jvp(pattern.solve_and_log_det, (v, b), (v**2, b**2))
            return pattern.solve(v, b), pattern.log_det(v), forward, gradients(fw)(pattern)(v, b)

        return results

    assert_alike(fw, everything, *problem(fw, form, np.dtype(dtype)), tolerance=2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("of_values", "of_b"), [((3,), (6,)), ((), (2, 6, 3)), ((6,), (6, 6)), ((2, 1), (3, 6, 2)), ((), (6, 17))]
)
def test_batches_broadcast_and_each_matrix_is_factored_once(fw, of_values, of_b):
    pattern, dense, values, _ = problem(fw)
    values = values * fw.xp.asarray(1.0 + np.arange(np.prod(of_values)).reshape(*of_values, 1))
    b = fw.xp.asarray(numbers(of_b))
    assert_alike(fw, gradients(fw), pattern, dense, values, b)
    assert pattern.factorizations == np.prod(of_values)
    x, log_dets = pattern.solve_and_log_det(values, b)
    assert_close(fw.numpy(x), np.linalg.solve(fw.numpy(dense.matrix(values)), fw.numpy(b)))
    assert log_dets.shape == of_values


def test_empty_batches_and_sides(fw):
    pattern, _, values, b = problem(fw)
    x, log_dets = pattern.solve_and_log_det(values[None][:0], b)
    assert (x.shape, log_dets.shape, pattern.factorizations) == ((0, 6), (0,), 0)
    assert pattern.solve(values, b[:, None][:, :0]).shape == (6, 0)


def test_types_are_promoted(fw):
    pattern, array = fw.cholla.Pattern(sp.csr_array(chain(5))), fw.xp.asarray
    for of_values, of_b, common in "fdd", "dFD", "fFF", "eef", "idd":
        b = numbers(5, np.dtype(of_b))
        x = fw.numpy(pattern.solve(array(chain(5).data.astype(of_values)), array(b)))
        assert x.dtype == common
        assert_close(x, solution(chain(5), b), x.dtype)


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd"])
def test_jacobians_take_one_factorization(fw, transform):
    pattern, dense, values, b = problem(fw, "both")
    assert_alike(fw, lambda p: getattr(fw.func, transform)(p.solve_and_log_det, (0, 1)), pattern, dense, values, b)
    assert pattern.factorizations == 1


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (1, 0)])
def test_vmap_inside_and_outside_a_gradient(fw, axes):
    pattern, dense, *single = problem(fw)
    arguments = [a if at is None else fw.xp.stack([a, 2 * a, 3 * a], at) for a, at in zip(single, axes, strict=True)]
    assert_alike(fw, lambda p: fw.func.vmap(gradients(fw)(p), axes), pattern, dense, *arguments)
    assert pattern.factorizations == (1 if axes[0] is None else 3)
    pattern.clear_cache()
    mapped = gradients(fw, lambda p, v, b: fw.func.vmap(partial(loss, p), axes)(v, b).sum())
    assert_alike(fw, mapped, pattern, dense, *arguments)
    assert pattern.factorizations == (2 if axes[0] is None else 6)


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_second_derivatives_are_right_or_refused(fw, outer, inner):
    pattern, dense, values, b = problem(fw)

    def twice(function, argnums=(0,)):
        return getattr(fw.func, outer)(getattr(fw.func, inner)(function, argnums), argnums)

    def make(p):
        return twice(lambda v, b: cube(p, 2 * v, p.solve(v, b)), (0, 1))

    assert_alike(fw, make, pattern, dense, values, b)
    assert pattern.factorizations == 2
    for function in pattern.log_det, lambda v: loss(pattern, v, b):
        with pytest.raises(NotImplementedError, match="second derivative of a log-determinant"):
            run(fw, twice(function), values)


def test_a_second_derivative_by_b_may_pass_through_a_log_determinant(fw):
    def make(p):
        return fw.func.jacfwd(fw.func.grad(partial(loss, p)), 1), fw.func.hessian(partial(loss, p), 1)

    for which in 0, 1:
        assert_alike(fw, lambda p, which=which: make(p)[which], *problem(fw))


def test_a_loop_analyses_once_and_reuses_the_memory_of_its_factors(fw, monkeypatch):
    calls = count_calls(monkeypatch)
    pattern, dense, values, b = problem(fw)

    def several(p, v, b):
        return loss(p, v, p.solve(3 * v, p.solve(2 * v, b)))

    step = gradients(fw, several)(pattern)
    step = fw.base.jit(step) if fw.name == "jax" else step
    for scale in np.linspace(1, 1.4, 20):
        found = leaves(fw, step(values * float(scale), b))
    assert calls == ["Analysis.__init__"] + 3 * ["Cholesky.__init__"] + 57 * ["Cholesky.refactor"]
    assert (pattern.factorizations, living_factors(pattern)) == (60, 3)
    assert_close(found[0], fw.numpy(run(fw, gradients(fw, several)(dense), values * 1.4, b)[0]))
    pattern.clear_cache()
    assert living_factors(pattern) == 0


def test_without_derivatives_one_factor_serves_a_whole_batch(fw):
    pattern, _, values, b = problem(fw)
    pattern.solve_and_log_det(fw.xp.stack([values, 2 * values, 3 * values]), b)
    pattern.log_det(3 * values)
    assert (pattern.factorizations, living_factors(pattern)) == (3, 1)


def test_backward_passes_in_any_order_use_their_own_matrix(fw):
    pattern, dense, values, b = problem(fw)
    pullbacks = [fw.func.vjp(pattern.solve, scale * values, b)[1] for scale in (1, 2, 3)]
    x = fw.numpy(dense.solve(values, b))
    for step, which in enumerate([1, 0, 2, 0, 1]):
        pattern.log_det((4 + step) * values)
        pattern.clear_cache()
        assert_close(fw.numpy(pullbacks[which](b)[1]), x / (which + 1))
    assert pattern.factorizations == 3 + 5
    del pullbacks
    pattern.clear_cache()
    assert living_factors(pattern) == 0


def test_values_that_differ_only_in_their_order_are_told_apart(fw):
    pattern = fw.cholla.Pattern.from_indices([0, 1], [0, 1], 2)
    for values in [1.0, 4.0], [4.0, 1.0]:
        x = pattern.solve(fw.xp.asarray(np.array(values)), fw.xp.asarray(np.ones(2)))
        assert_close(fw.numpy(x), 1 / np.array(values))


def test_threads_share_a_pattern(fw):
    A = sp.csr_array(grid(30, 30))
    pattern, b = fw.cholla.Pattern(A), numbers(900)
    x, gradient = solution(A, b), fw.func.grad(lambda v, b: pattern.solve(v, b) @ b, 1)
    gradient = fw.base.jit(gradient) if fw.name == "jax" else gradient

    def work(step):
        scale = 1 + step % 5
        assert_close(fw.numpy(gradient(fw.xp.asarray(scale * A.data), fw.xp.asarray(b))), 2 * x / scale)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


def test_a_large_matrix_is_never_dense(fw):
    # A dense one would take 320 GB. The inverse of a chain has the diagonal i·(n + 1 − i) / (n + 1).
    order = 200_000
    A = sp.coo_array(chain(order))
    pattern = fw.cholla.Pattern(A)
    gradient = fw.func.grad(lambda v, b: pattern.log_det(v) + pattern.solve(v, b).sum())
    found = fw.numpy(run(fw, gradient, fw.xp.asarray(A.data), fw.xp.asarray(np.zeros(order))))
    rows = 1.0 + np.arange(order)
    assert_close(found[A.row == A.col], rows * rows[::-1] / (order + 1), tolerance=1e-5)


def test_a_long_loop_keeps_no_more_memory(fw):
    A = sp.coo_array(chain(3000))
    pattern, b = fw.cholla.Pattern(A), fw.xp.asarray(numbers(3000))
    step = gradients(fw)(pattern)
    step = fw.base.jit(step) if fw.name == "jax" else step
    leaves(fw, step(fw.xp.asarray(A.data), b))
    tracemalloc.start()
    for scale in range(2, 42):
        leaves(fw, step(fw.xp.asarray(scale * A.data), b))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 10 * A.data.nbytes


@pytest.mark.parametrize("dtype", "dD")
def test_an_indefinite_matrix(fw, dtype):
    A = stored("assembled", np.dtype(dtype))
    # Half of the diagonal is absent, and the rest is negative.
    is_kept = (A.row != A.col) | (A.row % 2 == 0)
    A = sp.coo_array((-A.data[is_kept], (A.row[is_kept], A.col[is_kept])), shape=A.shape)
    pattern, arguments = fw.cholla.Pattern(A, indefinite=True), (A.data, numbers(6, np.dtype(dtype)))
    assert_alike(fw, gradients(fw), pattern, Dense(fw, A), *map(fw.xp.asarray, arguments), tolerance=1e-9)
    assert pattern.factorizations == 1


def test_a_side_that_is_not_finite_spoils_only_its_own_column(fw):
    pattern, dense, values, b = problem(fw)
    x = fw.numpy(pattern.solve(values, fw.xp.stack([b * np.inf, b], 1)))
    assert np.isnan(x[:, 0]).all()
    assert_close(x[:, 1], fw.numpy(dense.solve(values, b)))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_pattern_follows_the_data_of_a_scipy_matrix_and_can_be_copied(fw, form):
    A = stored("lower", np.complex128).asformat(form)
    pattern, whole = fw.cholla.Pattern(A, ordering="natural"), sp.tril(A, -1) + sp.diags_array(A.diagonal().real / 2)
    assert (A.toarray()[pattern.rows, pattern.columns] == A.data).all()
    assert (pattern.shape, pattern.nnz, pattern.analysis.ordering) == (A.shape, A.nnz, "natural")
    for each in pattern, copy.deepcopy(pattern), pickle.loads(pickle.dumps(pattern)):
        x, found = each.solve_and_log_det(fw.xp.asarray(A.data), fw.xp.asarray(numbers(6)))
        assert_close(fw.numpy(x), solution(whole + whole.T.conj(), numbers(6)))
        assert_close(fw.numpy(found), log_det(whole + whole.T.conj()))


def test_wrong_arguments_are_refused(fw):
    (pattern, _, values, b), Pattern, stack = problem(fw), fw.cholla.Pattern, fw.xp.stack
    for error, message, call in [
        (ValueError, "values must have the shape", lambda: pattern.log_det(values[1:])),
        (ValueError, "values must have the shape", lambda: pattern.log_det(values[0])),
        (ValueError, "b must have the shape", lambda: pattern.solve(values, b[0])),
        (ValueError, "for a batch of vectors", lambda: pattern.solve(values, stack([b, b]))),
        (ValueError, "do not broadcast", lambda: pattern.solve(stack([values] * 2), stack([b[:, None]] * 3))),
        (ValueError, "square", lambda: Pattern(sp.csr_array((2, 3)))),
        (TypeError, "tocsr", lambda: Pattern(sp.eye_array(3, format="dia"))),
        (TypeError, "sparse", lambda: Pattern(np.eye(3))),
        (TypeError, "found", lambda: fw.cholla.solve(stack([b] * 6), b)),
        (TypeError, "unknown option", lambda: Pattern(chain(3), order=3)),
        (IndexError, "from 0 to 1", lambda: Pattern.from_indices([0, 2], [0, 1], 2)),
        (ValueError, "each entry needs both", lambda: Pattern.from_indices([0, 1], [0], 2)),
        (ValueError, r"\(1, 0\).*without \(0, 1\)", lambda: Pattern.from_indices([1, 0], [0, 2], 3)),
    ]:
        with pytest.raises(error, match=message):
            call()

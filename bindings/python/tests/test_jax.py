"""What only `cholla.jax` has: JAX's checks, loops, sparse matrices, devices and NaN."""

import gc
import importlib
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from frameworks import Dense, count_calls, cube, living_factors, loss, need, problem, stored
from problems import assert_close


@pytest.fixture
def fw():
    return need("jax")


@pytest.fixture
def jax(fw):
    return fw.base


@pytest.fixture
def sparse(fw):
    return importlib.import_module("jax.experimental.sparse")


@pytest.mark.parametrize(("form", "dtype"), [("lower", "d"), ("assembled", "D")])
def test_check_grads(fw, form, dtype):
    check_grads = importlib.import_module("jax.test_util").check_grads
    pattern, _, values, b = problem(fw, form, np.dtype(dtype))
    check_grads(pattern.solve, (values, b), order=2)
    check_grads(pattern.log_det, (values,), order=1)
    check_grads(fw.base.jit(pattern.solve_and_log_det), (values, b), order=1)


def stepped(jax, pattern, wrap=lambda step: step):
    """A loss over five implicit steps, each with another matrix."""

    def function(values, b):
        def step(state, scale):
            return pattern.solve_and_log_det(scale * values, state)

        state, log_dets = jax.lax.scan(wrap(step), b, np.arange(1.0, 6.0))
        return state @ state + log_dets.sum()

    return jax.jit(jax.value_and_grad(function))


def test_a_scan_factors_each_matrix_once(fw, jax):
    pattern, dense, values, b = problem(fw)
    step, expected = stepped(jax, pattern), stepped(jax, dense)
    for scale in 1.0, 1.1, 1.2:
        assert_close(step(scale * values, b)[1], expected(scale * values, b)[1])
    assert (pattern.factorizations, living_factors(pattern)) == (15, 5)

    # With less memory it factors again, and the gradient stays right.
    pattern.clear_cache()
    pattern.cache_bytes = 0
    assert_close(step(values, b)[1], expected(values, b)[1])
    assert pattern.factorizations > 20 and living_factors(pattern) == 2

    # A checkpoint asks for that too.
    pattern = problem(fw)[0]
    assert_close(stepped(jax, pattern, jax.checkpoint)(values, b)[1], expected(values, b)[1])
    assert (pattern.factorizations, living_factors(pattern)) == (9, 1)


def test_both_branches_of_a_condition(fw, jax):
    pattern, dense, values, b = problem(fw)

    def gradient(p):
        def either(values, is_first):
            return jax.lax.cond(is_first, lambda: loss(p, values, b), lambda: cube(p, 2 * values, b))

        return jax.jit(
            lambda v, flags: (jax.grad(either)(v, flags[0]), jax.vmap(jax.grad(either), (None, 0))(v, flags))
        )

    flags = np.array([False, True])
    for found, expected in zip(gradient(pattern)(values, flags), gradient(dense)(values, flags), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_solution_that_the_loss_ignores_holds_no_factor(fw, jax, is_compiled):
    pattern, _, values, b = problem(fw)
    step = jax.grad(lambda v: pattern.solve_and_log_det(v, b)[::-1], has_aux=True)
    step = jax.jit(step) if is_compiled else step
    for scale in range(1, 9):
        jax.block_until_ready(step(scale * values))
    assert (pattern.factorizations, living_factors(pattern)) == (8, 1)


def test_forward_passes_without_a_backward_one_stay_within_the_limit(fw, jax):
    pattern, _, values, b = problem(fw)
    pattern.cache_bytes = 5 * pattern.analysis.factor_bytes() + 5000
    forward = jax.jit(lambda v: jax.vjp(lambda v: pattern.solve(v, b), v))
    for scale in range(1, 50):
        jax.block_until_ready(forward(scale * values))
    assert 2 < living_factors(pattern) < 9


def test_a_pattern_frees_its_factors_although_compiled_code_lives_on(fw, jax):
    pattern, dense, values, b = problem(fw)
    compiled = jax.jit(pattern.solve).lower(values, b).compile()
    jax.block_until_ready(compiled(values, b))
    like = SimpleNamespace(analysis=pattern.analysis)
    del pattern
    gc.collect()
    assert living_factors(like) == 0
    assert_close(compiled(values, b), dense.solve(values, b))


def test_a_matrix_that_cannot_be_factored_gives_nan_and_leaves_the_others(fw, jax):
    pattern, dense, values, b = problem(fw)
    batch = jax.numpy.stack([-values, values, values * np.nan])
    for run in jax.jit, lambda function: function:
        for function in pattern.log_det, jax.grad(pattern.log_det), jax.grad(lambda v: cube(pattern, v, b)):
            results = np.asarray(run(jax.vmap(function))(batch))
            assert np.isnan(results[::2]).all() and np.isfinite(results[1]).all()
    assert_close(pattern.solve(batch, b)[1], dense.solve(values, b))


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
def test_a_sparse_matrix_gets_a_sparse_gradient(fw, jax, sparse, kind, padding, monkeypatch):
    fw.cholla.clear_cache()
    A, calls, b = stored("lower"), count_calls(monkeypatch), np.arange(6.0)
    dense = Dense(fw, A)
    for scale in 1, 2:
        matrix = getattr(sparse, kind).fromdense(scale * A.toarray(), nse=A.nnz + padding)
        gradient = sparse.grad(partial(loss, fw.cholla))(matrix, b)
        assert type(gradient) is type(matrix) and not gradient.data[A.nnz :].any()
        assert_close(gradient.todense()[A.row, A.col], jax.grad(partial(loss, dense))(scale * A.data, b))
        assert_close(jax.jit(partial(fw.cholla.solve, matrix))(b), dense.solve(scale * A.data, b))
        assert_close(fw.cholla.log_det(matrix), dense.log_det(scale * A.data))
    assert calls == ["Analysis.__init__", "Cholesky.__init__", "Cholesky.refactor"]
    with pytest.raises(TypeError, match="make a cholla.jax.Pattern outside"):
        jax.jit(fw.cholla.log_det)(matrix)


def test_results_and_gradients_are_on_the_device_of_the_arguments(fw, jax):
    pattern, dense, values, b = problem(fw)
    device = jax.devices("cpu")[1]
    for function in pattern.solve, jax.jit(pattern.solve), jax.grad(partial(cube, pattern)):
        assert function(jax.device_put(values, device), b).devices() == {device}
    assert_close(pattern.solve(jax.device_put(values, device), b), dense.solve(values, b))


def test_shards_give_the_right_gradient_or_an_error(fw, jax):
    if not hasattr(jax, "shard_map"):
        pytest.skip("this JAX has no shard_map")
    pattern, dense, values, b = problem(fw)
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("i",)), jax.sharding.PartitionSpec
    sides = np.stack([b, b * b])[..., np.newaxis]

    def gradient(check_vma):
        layout = {"mesh": mesh, "in_specs": (spec(), spec("i")), "out_specs": spec(), "check_vma": check_vma}
        total = jax.shard_map(lambda v, b: jax.lax.psum(cube(pattern, v, b), "i"), **layout)
        return jax.jit(jax.grad(total))(values, sides)

    assert_close(gradient(False), jax.jit(jax.grad(partial(cube, dense)))(values, sides))
    with pytest.raises(NotImplementedError, match="check_vma=False"):
        gradient(True)

"""What only `cholla.torch` has: autograd's checks, its compiler, sparse tensors and exceptions."""

import runpy
import threading
from functools import partial
from pathlib import Path

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from frameworks import Dense, count_calls, cube, living_factors, loss, need, problem, stored
from problems import assert_close
from scipy.optimize import minimize


@pytest.fixture
def fw():
    return need("torch")


@pytest.fixture
def torch(fw):
    return fw.base


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def assert_same_gradients(torch, function, other, *arguments):
    found, expected = (torch.autograd.grad(each(*arguments), arguments) for each in (function, other))
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(("form", "dtype"), [("lower", "d"), ("assembled", "d"), ("upper", "D"), ("both", "D")])
def test_gradcheck_and_gradgradcheck(fw, torch, form, dtype):
    pattern, _, values, b = problem(fw, form, np.dtype(dtype), order=3)
    arguments = leaf(values), leaf(b)
    everything = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(pattern.solve_and_log_det, arguments, **everything)
    assert torch.autograd.gradcheck(pattern.log_det, arguments[0], **everything)
    assert torch.autograd.gradgradcheck(pattern.solve, arguments, check_fwd_over_rev=True, check_batched_grad=True)


def test_a_second_backward_pass_through_a_log_determinant_is_refused(fw, torch):
    pattern, _, values, _ = problem(fw)
    (gradient,) = torch.autograd.grad(pattern.log_det(values.requires_grad_()), values, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradient.sum().backward()
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.functional.hessian(pattern.log_det, values)


def test_forward_mode_by_two_backward_passes_is_no_second_derivative(fw, torch):
    pattern, dense, values, b = problem(fw)
    found, expected = (
        torch.autograd.functional.jvp(partial(loss, p), (values, b), (values, b)) for p in (pattern, dense)
    )
    torch.testing.assert_close(found, expected)


def test_a_backward_pass_frees_its_factors_while_the_losses_are_kept(fw, torch):
    pattern, _, values, b = problem(fw)
    losses, optimizer = [], torch.optim.SGD([values.requires_grad_()], lr=1e-4)
    for _ in range(10):
        losses.append(pattern.log_det(values) + pattern.log_det(2 * values) + pattern.solve(values, b) @ b)
        losses[-1].backward()
        optimizer.step()
    assert (pattern.factorizations, living_factors(pattern)) == (20, 2)


def test_values_that_change_behind_autograd_are_factored_again(fw, torch):
    pattern, _, values, b = problem(fw)
    x = pattern.solve(values, b)
    values.numpy()[:] *= 2
    torch.testing.assert_close(pattern.solve(values, b), x / 2)


def test_a_graph_outlives_its_pattern(fw, torch):
    for hooks in torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        with torch.inference_mode():
            pattern = problem(fw)[0]
        _, dense, values, b = problem(fw)
        with hooks:
            result = loss(pattern, values.requires_grad_(), b)
        del pattern
        (found,) = torch.autograd.grad(result, values, create_graph=True)
        torch.testing.assert_close(found, torch.autograd.grad(loss(dense, values, b), values)[0])


# The default back end also compiles C++, which takes most of the time of these tests.
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_function_has_one_graph_and_factors_each_matrix_once(fw, torch, backend):
    def several(pattern, values, b):
        return loss(pattern, values, pattern.solve(2 * values, b))

    torch.compiler.reset()
    compiled = torch.compile(several, backend=backend, fullgraph=True)
    for form in ["lower", "both"] if backend == "aot_eager" else ["lower"]:
        pattern, dense, values, b = problem(fw, form)
        for scale in 1.0, 1.25, 1.5:
            arguments = leaf(scale * values), leaf(b)
            assert_same_gradients(torch, partial(compiled, pattern), partial(several, dense), *arguments)
        assert (pattern.factorizations, living_factors(pattern)) == (6, 2)
    with pytest.raises(cholla.NotPositiveDefiniteError):
        compiled(pattern, leaf(-values), leaf(b))


def test_transforms_inside_a_compiled_function(fw, torch):
    pattern, dense, values, b = problem(fw)
    values = torch.stack([values, 2 * values])

    def gradients(p):
        return torch.vmap(torch.func.grad(lambda v: loss(p, v, b)))

    found = torch.compile(lambda v: gradients(pattern)(v), backend="aot_eager")(values)
    torch.testing.assert_close(found, gradients(dense)(values))
    assert pattern.factorizations == 2

    def hessian(p):
        return torch.func.hessian(lambda v: cube(p, v, b))

    found = torch.compile(lambda v: hessian(pattern)(v), backend="aot_eager")(values[0])
    torch.testing.assert_close(found, hessian(dense)(values[0]))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_sparse_tensor_gets_a_sparse_gradient(fw, torch, layout, monkeypatch):
    fw.cholla.clear_cache()
    A, calls = stored("both", np.complex128), count_calls(monkeypatch)
    dense, b = Dense(fw, A), torch.arange(6.0).to(torch.complex128)
    for scale in 1, 2:
        values = leaf(torch.tensor(scale * A.data))
        tensor = leaf(torch.tensor(scale * A.toarray()).to_sparse(layout=getattr(torch, f"sparse_{layout}")))
        (gradient,) = torch.autograd.grad(loss(fw.cholla, tensor, b), tensor)
        loss(dense, values, b).backward()
        assert gradient.layout == tensor.layout and gradient._nnz() == A.nnz
        assert_close(gradient.to_dense().numpy()[A.row, A.col], values.grad.numpy())
        torch.testing.assert_close(fw.cholla.solve(tensor, b), dense.solve(values, b))
        torch.testing.assert_close(fw.cholla.log_det(tensor), dense.log_det(values))
    assert calls == ["Analysis.__init__", "Cholesky.__init__", "Cholesky.refactor"]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_assembled_triplets_as_a_tensor(fw, torch):
    for A in stored("assembled"), stored("lower"), stored("upper"):
        dense, values, b = Dense(fw, A), leaf(torch.tensor(A.data)), leaf(torch.ones(6, dtype=torch.float64))

        def assembled(values, A=A):
            return torch.sparse_coo_tensor(np.stack([A.row, A.col]), values, A.shape)

        through_pattern = partial(loss, fw.cholla.Pattern(assembled(values)))
        for function in through_pattern, lambda v, b, assembled=assembled: loss(fw.cholla, assembled(v), b):
            assert_same_gradients(torch, function, partial(loss, dense), values, b)

    compiled = torch.compile(lambda A: fw.cholla.log_det(A) ** 2, backend="aot_eager")
    assert_same_gradients(torch, lambda v: compiled(assembled(v)), lambda v: dense.log_det(v) ** 2, values)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_under_a_transform(fw, torch):
    A, (_, dense, values, b) = stored("assembled"), problem(fw, "assembled")
    assembled = partial(torch.sparse_coo_tensor, np.stack([A.row, A.col]), size=A.shape)
    try:
        torch.func.grad(lambda v: assembled(v).coalesce().values().sum())(values)
    except RuntimeError:
        pytest.skip("this PyTorch has no sparse tensors under torch.func")
    fw.cholla.clear_cache()
    found = torch.func.grad(lambda v: loss(fw.cholla, assembled(v), b))(values)
    torch.testing.assert_close(found, torch.func.grad(partial(loss, dense))(values, b))


def test_a_matrix_that_cannot_be_factored_raises(fw, torch):
    pattern, dense, values, b = problem(fw)
    with pytest.raises(cholla.NotPositiveDefiniteError) as caught:
        pattern.log_det(leaf(torch.stack([values, -values])))
    assert "at [1] in the batch" in caught.value.__notes__[-1]
    with pytest.raises(ValueError, match="finite"):
        pattern.solve(values * np.nan, b)
    torch.testing.assert_close(pattern.solve(2 * values, b), dense.solve(2 * values, b))
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        fw.cholla.Pattern(sp.coo_array(np.ones((2, 2))), indefinite=True).log_det(torch.ones(4))
    with pytest.raises(TypeError, match="b must be a dense tensor"):
        pattern.solve(values, b.numpy())


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_results_and_gradients_are_on_the_device_of_the_arguments(fw, torch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    pattern, dense, values, b = problem(fw)
    moved = leaf(values.to(device))
    result = loss(pattern, moved, b.to(device))
    result.backward()
    assert result.device == moved.grad.device == moved.device
    if device == "cuda":
        torch.testing.assert_close(moved.grad.cpu(), torch.func.grad(partial(loss, dense))(values, b))
    with pytest.raises(ValueError, match="device"):
        pattern.solve(moved, b)


def test_a_fork_during_a_call_leaves_the_pattern_usable(fw, torch, in_fork, monkeypatch):
    pattern, dense, values, b = problem(fw)
    expected, inside, forked = dense.solve(values, b), threading.Event(), threading.Event()
    solve = cholla.Cholesky.solve

    def waiting(factor, side):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return solve(factor, side)

    monkeypatch.setattr(cholla.Cholesky, "solve", waiting)
    thread = threading.Thread(target=pattern.solve, args=(values, b))
    thread.start()
    try:
        assert inside.wait(60)
        in_fork(lambda: assert_close(pattern.solve(values, b).numpy(), expected.numpy()))
    finally:
        forked.set()
        thread.join()


def test_the_spatial_model_agrees_with_a_dense_fit(fw):
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/spatial_model.py"))
    assert max(example["errors"]) < 1e-9
    sites, y = example["sites"], example["y"]
    assert 0 < len(sites) < example["n"] and example["pattern"].factorizations <= 101
    # In the eigenvectors of their covariance, the observations are independent.
    covariance = np.linalg.pinv(example["R"].toarray(), rcond=1e-10, hermitian=True)
    spectrum, vectors = np.linalg.eigh(covariance[np.ix_(sites, sites)])

    def deviance(logarithms):
        variances = spectrum / np.exp(logarithms[0]) + 1 / np.exp(logarithms[1])
        return (np.log(2 * np.pi * variances) + (y @ vectors) ** 2 / variances).sum()

    best = minimize(deviance, [0, 0], method="Nelder-Mead", options={"xatol": 1e-8})
    assert_close([example["tau"], example["kappa"]], np.exp(best.x), tolerance=1e-4)
    assert_close(example["fitted"], -best.fun / 2, tolerance=1e-9)

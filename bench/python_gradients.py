"""Times the gradients of `cholla.torch` and `cholla.jax`, in refactorizations of the same matrix.

A time is that of a whole step of a training loop, on new values: the factorization, the result and its gradient. The
refactorization is `Cholesky.refactor` on the lower triangle, with the same analysis. They run in turn, since a
machine's speed drifts, and the best time of each counts.

It needs a release build of the package with its extras (`pip install './bindings/python[torch,jax]'`), and scikit-fem.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import cholla
import cholla.jax
import cholla.torch
import jax
import numpy as np
import scipy.sparse as sp
import torch
from compare import print_row
from numpy.typing import NDArray
from workloads import WORKLOADS

Array = NDArray[np.float64]
# From the values to the gradient by them.
Step = Callable[[Array], Array]
Steps = tuple[cholla.Analysis, dict[str, Step]]


def torch_steps(a: sp.sparray, b: Array, threads: int | None) -> Steps:
    pattern, side = cholla.torch.Pattern(a, threads=threads), torch.from_numpy(b)

    def step(loss: Callable[[torch.Tensor], torch.Tensor], values: Array) -> Array:
        tensor = torch.from_numpy(values).requires_grad_()
        return torch.autograd.grad(loss(tensor), tensor)[0].numpy()

    solve = partial(step, lambda values: pattern.solve(values, side) @ side)
    return pattern.analysis, {"log_det": partial(step, pattern.log_det), "solve": solve}


def jax_steps(a: sp.sparray, b: Array, threads: int | None) -> Steps:
    pattern, side = cholla.jax.Pattern(a, threads=threads), jax.numpy.asarray(b)

    def step(loss: Callable[[jax.Array], jax.Array]) -> Step:
        compiled = jax.jit(jax.value_and_grad(loss))
        return lambda values: np.asarray(compiled(values)[1])

    return pattern.analysis, {"log_det": step(pattern.log_det), "solve": step(lambda v: pattern.solve(v, side) @ side)}


def rested_start() -> float:
    """OpenMP's threads may spin for 0.2 s after an operation of PyTorch, which would slow whatever is timed next."""
    time.sleep(0.3)
    return time.perf_counter()


def race(a: sp.sparray, b: Array, analysis: cholla.Analysis, steps: dict[str, Step], repeat: int) -> dict[str, float]:
    lower = sp.csc_array(sp.tril(a))
    factor = cholla.cholesky(lower, analysis)
    # Scaling A by t adds n·log t to the log-determinant, and divides the solution by t.
    slopes = {"log_det": a.shape[0], "solve": -factor.solve(b) @ b}
    best, scale = dict.fromkeys(["refactor", *steps], math.inf), 1.0
    for _ in range(repeat + 1):
        start = rested_start()
        factor.refactor(lower)
        best["refactor"] = min(best["refactor"], time.perf_counter() - start)
        for name, step in steps.items():
            # Values that it has seen would need no factorization.
            scale += 0.125
            values, start = scale * a.data, rested_start()
            gradient = step(values)
            best[name] = min(best[name], time.perf_counter() - start)
            slope = (gradient * values).sum() * (scale if name == "solve" else 1)
            if not math.isclose(slope, slopes[name], rel_tol=1e-6):
                raise ArithmeticError(f"the gradient of {name} has the slope {slope} along A, not {slopes[name]}")
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["gmrf"], help="by default gmrf")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="the size of the workloads")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(WORKLOADS)}")
    jax.config.update("jax_enable_x64", True)
    print_row("", ["framework", "triangles", "refactor_s", "log_det", "solve"])
    for name in args.workloads:
        whole = sp.csc_array(WORKLOADS[name](np.random.default_rng(0), args.scale))
        b = 1 + np.arange(whole.shape[0]) % 7 / 7
        for framework, make in ("torch", torch_steps), ("jax", jax_steps):
            for triangles, a in ("one", sp.csc_array(sp.tril(whole))), ("both", sp.csc_array(whole + whole.T) / 2):
                times = race(a, b, *make(a, b, args.threads), args.repeat)
                ratios = [f"{times[step] / times['refactor']:.2f}x" for step in ("log_det", "solve")]
                print_row(name, [framework, triangles, f"{times['refactor']:.3g}", *ratios])


if __name__ == "__main__":
    main()

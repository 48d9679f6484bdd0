"""A CUDA GPU, or the stand-in for NVIDIA's libraries that the Rust tests build."""

import os
import pickle
import subprocess
import sys

import cholla
import numpy as np
import pytest
from problems import assert_close, grid, numbers, solution

A, B = grid(6, 6, 6), numbers(216)


def use_the_first_card():
    gpu = cholla.devices()[0]
    assert gpu.device == "cuda:0" and gpu.name and gpu.memory > 0
    factor = cholla.cholesky(A, device="cuda", device_threshold=0, device_streams=2, device_memory=1 << 28)
    factor.refactor(2 * A)
    for each in factor, pickle.loads(pickle.dumps(factor)):
        assert each.device == "cuda:0"
        assert_close(each.solve(B), solution(2 * A, B))
    factors = numbers((12, 12)), numbers((18, 18))
    assert_close(cholla.kronmult(factors, B, device="cuda"), np.kron(*factors) @ B)


def test_on_a_card():
    try:
        cholla.devices()
    except cholla.DeviceError as error:
        pytest.skip(str(error))
    use_the_first_card()


def test_on_the_stand_in():
    if not (folder := os.environ.get("CHOLLA_STAND_IN")):
        pytest.skip("CHOLLA_STAND_IN is not set; bindings/python/test sets it once `cargo test` has built the stand-in")
    # A process loads its CUDA libraries once.
    subprocess.run([sys.executable, __file__], env=os.environ | {"LD_LIBRARY_PATH": folder}, check=True, timeout=300)


def test_auto_needs_no_card():
    assert cholla.cholesky(A).device == "cpu"
    assert_close(cholla.solve(A, B, device="auto"), solution(A, B))


if __name__ == "__main__":
    use_the_first_card()

import multiprocessing
import os
import warnings

import pytest
from problems import DTYPES


@pytest.fixture(params=DTYPES)
def dtype(request):
    return request.param


@pytest.fixture
def in_fork():
    """Runs a function in a forked child, and fails if that raises or hangs."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system has no fork")

    def run(body):
        def whole():
            body()
            # After the tests of PyTorch and JAX, a child that a second thread has forked hangs in Python's shutdown.
            os._exit(0)

        child = multiprocessing.get_context("fork").Process(target=whole, daemon=True)
        # Python warns of any fork in a process that has threads, and so does JAX once it has run.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            warnings.filterwarnings("ignore", r"os\.fork", RuntimeWarning)
            child.start()
        child.join(60)
        assert child.exitcode == 0

    return run

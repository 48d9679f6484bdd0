"""The interpreter's lock, threads that share a factor, and Ctrl-C."""

import contextlib
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from problems import assert_close, chain, definite, grid, numbers, solution


def arrow(order):
    """In its own order its factor is dense, so a small matrix takes long."""
    rows, columns = np.r_[0:order, 1:order], np.r_[0:order, np.zeros(order - 1, int)]
    return sp.csc_array((np.where(rows == columns, order, 1j), (rows, columns)))


# A call first looks for a signal after 0.1 s. This takes 3e10 operations, or 0.3 s at 100 GFLOP/s.
SLOW = arrow(2800)
SERIAL = {"ordering": "natural", "threads": 1}


@pytest.fixture(scope="module")
def slow_factor():
    return cholla.cholesky(SLOW, **SERIAL)


@contextlib.contextmanager
def meanwhile(action):
    """Runs `action` on another thread, which gets the interpreter's lock only when the block gives it up."""
    gate, results, interval = threading.Event(), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: gate.wait() and results.append(action()))
    sys.setswitchinterval(1000)
    thread.start()
    try:
        gate.set()
        yield results
    finally:
        thread.join()
        sys.setswitchinterval(interval)


def rung_twice_in_one_call(call):
    """Interrupts `call` once a timer's handler has run twice at one instruction, which must then be a native call."""
    places = []

    def handler(number, frame):
        places.append((frame.f_code, frame.f_lasti))
        if places[-2:-1] == places[-1:] and frame.f_globals["__name__"].startswith("cholla."):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
    try:
        call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


LONG_CALLS = {
    "analysis": lambda f: cholla.Analysis(grid(50, 50, 50), ordering="nd", reuse=10**6, threads=1),
    "cholesky": lambda f: cholla.cholesky(arrow(4000), **SERIAL),
    "cholesky on threads": lambda f: cholla.cholesky(arrow(4500), ordering="natural", threads=2),
    "ldlt": lambda f: cholla.Ldlt(arrow(4000), **SERIAL),
    "static ldlt": lambda f: cholla.Ldlt(arrow(4000), signs=1, **SERIAL),
    "ldlt with delays": lambda f: cholla.Ldlt(sp.tril(arrow(4000), -1) + sp.eye_array(4000, k=-1), **SERIAL),
    "compressed": lambda f: cholla.CompressedCholesky(grid(40, 40, 40), block_size=32, **SERIAL),
    "solve": lambda f: f.solve(np.ones((2800, 1500), complex)),
    "inverse": lambda f: f.inverse_diagonal(),
    "pcg": lambda f: cholla.pcg(chain(50_000), np.ones(50_000), None, max_iterations=10**6),
    "modes": lambda f: cholla.modes(chain(5000), 600),
}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no interval timer")
@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_signal_stops_a_long_call(name, slow_factor):
    with pytest.raises(KeyboardInterrupt):
        rung_twice_in_one_call(lambda: LONG_CALLS[name](slow_factor))
    assert slow_factor.log_det() > 0


@pytest.fixture
def ctrl_c_raises():
    """A shell's background job starts with SIGINT ignored, and Python then installs no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_from_a_thread_that_runs_meanwhile_stops_a_refactorization(slow_factor):
    with pytest.raises(KeyboardInterrupt), meanwhile(lambda: signal.raise_signal(signal.SIGINT)):
        slow_factor.refactor(SLOW)
    # So the other thread ran during the call, and the work did not reach its end.
    with pytest.raises(np.linalg.LinAlgError, match="last factorization failed"):
        slow_factor.log_det()
    slow_factor.refactor(SLOW)
    assert_close(slow_factor.log_det(), 2799 * np.log(2800) + np.log(2800 - 2799 / 2800))


def test_other_threads_run_during_a_solve_and_may_solve_too(slow_factor):
    b = np.ones((2800, 100), complex)
    x = np.empty_like(b)
    with meanwhile(lambda: None) as results:
        slow_factor.solve(b, out=x)
        assert results
    with meanwhile(lambda: slow_factor.solve(b)) as results:
        slow_factor.solve(b)
    assert (results[0] == x).all()


def test_a_fork_in_the_middle_of_a_change_gives_an_error_and_no_half_factor(slow_factor, in_fork):
    def child():
        with pytest.raises(RuntimeError, match="forked"):
            slow_factor.log_det()

    with meanwhile(lambda: in_fork(child)) as results:
        slow_factor.refactor(SLOW)
    assert results


def test_a_solve_sees_one_factor_or_the_other_while_threads_refactor():
    A, b = grid(12, 12), numbers(144)
    factor, x = cholla.cholesky(A), solution(A, b)
    matrices = [A, 4 * A]

    def work(step):
        if step % 3 == 0:
            factor.refactor(matrices[step % 2])
        return factor.solve(b)

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(work, range(120)):
            assert_close(found, x if found[0] / x[0] > 0.5 else x / 4)


def test_a_callback_may_read_the_factor_in_use_but_not_change_it():
    A, b = definite(), numbers(30)
    factor = cholla.cholesky(A)
    assert_close(cholla.pcg(lambda x: A @ (A @ factor.solve(x)), b, factor).x, solution(A, b))
    with pytest.raises(RuntimeError, match="in use"):
        cholla.pcg(lambda x: factor.refactor(A), b, factor)
    factor.refactor(2 * A)
    assert_close(factor.solve(b), solution(2 * A, b))

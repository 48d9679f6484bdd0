"""Small matrices, and the comparison with a dense answer."""

import numpy as np
import scipy.sparse as sp

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def numbers(shape, dtype=np.float64, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape)))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def rectangle(rows, columns, dtype=np.float64, seed=0):
    """Its pattern does not depend on the seed."""
    is_stored = np.random.default_rng(99).random((rows, columns)) < 0.08
    return sp.csc_array(numbers((rows, columns), dtype, seed) * is_stored + 3 * np.eye(rows, columns, dtype=dtype))


def definite(dtype=np.float64, seed=0, order=30):
    """Both triangles of a diagonally dominant matrix, whose pattern does not depend on the seed."""
    half = np.tril(rectangle(order, order, dtype, seed).toarray(), -1)
    off = half + half.conj().T
    return sp.csc_array((off + np.diag(1 + abs(off).sum(axis=0))).astype(dtype))


def chain(order):
    return sp.csc_array(sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(order, order)))


def grid(*sides):
    matrix = chain(sides[0])
    for side in sides[1:]:
        matrix = sp.kronsum(matrix, chain(side))
    return sp.csc_array(matrix)


def floating(order):
    """The Laplacian of a path, which is singular."""
    return sp.csc_array(chain(order) - sp.diags_array(chain(order).sum(axis=0)))


def saddle(dtype=np.float64, seed=0):
    """A quasi-definite matrix with 30 positive and 10 negative eigenvalues."""
    B = rectangle(10, 30, dtype, seed)
    return sp.csc_array(sp.block_array([[definite(dtype, seed), B.conj().T], [B, -sp.eye_array(10)]]), dtype=dtype)


def exact(matrix):
    """Dense, and in double precision."""
    array = matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)
    return array.astype(np.result_type(array.dtype, np.float64))


def solution(A, b):
    return np.linalg.solve(exact(A), exact(b))


def log_det(A):
    return np.linalg.slogdet(exact(A))[1]


def assert_close(found, expected, dtype=np.float64, tolerance=None):
    found, expected = exact(found), exact(expected)
    assert found.shape == expected.shape
    tolerance = tolerance or 500 * np.finfo(dtype).eps
    assert abs(found - expected).max(initial=0) <= tolerance * abs(expected).max(initial=0)

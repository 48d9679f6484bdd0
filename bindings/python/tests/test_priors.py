"""Intrinsic priors and linear constraints, against dense pseudo-inverses and bases of null spaces."""

import copy
import pickle

import cholla
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from problems import DTYPES, assert_close, definite, exact, floating, log_det, numbers


def islands(dtype=np.float64):
    """A grid, a path and a lone node. A complex one has a phase at each node."""
    A = sp.block_diag([sp.kronsum(floating(4), floating(5)), floating(6), sp.csc_array((1, 1))])
    phases = sp.diags_array(np.exp(1j * np.arange(27)) if np.dtype(dtype).kind == "c" else np.ones(27))
    return sp.csc_array(phases @ A @ phases.conj(), dtype=dtype)


def check_covariance(field, A, covariance, dtype, centre=0):
    order = len(covariance)
    assert field.inverse_diagonal().dtype == np.finfo(dtype).dtype
    assert_close(field.inverse_diagonal(), covariance.diagonal().real, dtype)
    assert_close(field.selected_inverse(A), covariance * (exact(A) != 0), dtype)
    selected = exact(field.selected_inverse())
    assert_close(selected, covariance * ((selected != 0) | (exact(A) != 0)), dtype)
    assert_close(field.inverse_entries(*np.indices((order, order))), covariance, dtype)
    root = exact(field.sample(np.eye(order))) - centre
    assert_close(root @ root.conj().T, covariance, dtype)


@pytest.mark.parametrize("ordering", ["amd", "natural"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_semidefinite_factor_gives_the_pseudo_inverse(dtype, ordering):
    A, whole = islands(dtype), exact(islands(np.result_type(dtype, np.float64)))
    factor, inverse = cholla.SemidefiniteCholesky(A, ordering=ordering), scipy.linalg.pinvh(whole, atol=1e-9)
    check_covariance(factor, A, inverse, dtype)
    assert_close(factor.log_pseudo_det(), np.log(np.linalg.eigvalsh(whole)[3:]).sum(), dtype)
    b = numbers((27, 2), np.complex128)
    assert_close(factor.solve_minimum_norm(b), inverse @ b, dtype)
    assert factor.sample(b[:, 0].real).shape == (27,)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.coo_matrix])
@pytest.mark.parametrize("is_singular", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_constraints_agree_with_a_basis_of_their_null_space(dtype, is_singular, form):
    A = islands(dtype) if is_singular else definite(dtype, order=27)
    factor = cholla.SemidefiniteCholesky(A) if is_singular else cholla.cholesky(A)
    C, e, b = numbers((5, 27), dtype, 1), numbers(5, dtype, 2), numbers(27, dtype, 3)
    field = factor.constrained(form(C), e)
    Z, start = scipy.linalg.null_space(exact(C)), np.linalg.pinv(exact(C)) @ e
    reduced = Z.conj().T @ exact(A) @ Z
    covariance = Z @ np.linalg.solve(reduced, Z.conj().T)
    centre = start - covariance @ (exact(A) @ start)
    check_covariance(field, A, covariance, dtype, centre[:, np.newaxis])
    assert_close(field.log_det(), log_det(reduced), dtype)
    assert_close(field.mean(), centre, dtype)
    assert_close(field.mean(b), centre + covariance @ b, dtype)
    z = numbers((27, 3), dtype, 4)
    assert_close(field.sample(z, b), field.sample(z) + (covariance @ b)[:, np.newaxis], dtype)
    assert field.dtype == field.mean(b).dtype == field.sample(z).dtype == dtype


def test_a_vector_is_one_row_and_a_number_serves_every_row():
    factor = cholla.SemidefiniteCholesky(floating(4))
    for ones in [1, 1, 1, 1], np.ones(4, bool), np.ones((1, 4)), sp.csr_array(np.ones((1, 4), np.int8)):
        assert_close(factor.constrained(ones, 8).mean(), [2, 2, 2, 2])
    assert_close(factor.constrained(np.eye(4)[[0, 3]], 5).mean(), [5, 5, 5, 5])
    assert_close(factor.constrained(np.ones(4)).inverse_diagonal(), factor.inverse_diagonal())


def test_unsuitable_constraints_are_refused():
    factor, ones = cholla.SemidefiniteCholesky(floating(4)), np.ones(4)
    for C, e, error, message in [
        ([1, -1, 0, 0], 0, LinAlgError, "improper"),
        (np.zeros((0, 4)), 0, LinAlgError, "improper"),
        ([ones, 0.1 * ones], 0, LinAlgError, "row 1 of C"),
        (np.ones((4, 1)), 0, ValueError, "columns of the matrix of the constraints"),
        (np.ones((1, 1, 4)), 0, ValueError, "two dimensions"),
        (ones, [1, 2], ValueError, "expected 1, found 2"),
        (ones, np.nan, ValueError, "finite"),
        (np.inf * ones, 0, ValueError, "finite"),
        (1j * ones, 0, TypeError, "complex"),
    ]:
        with pytest.raises(error, match=message):
            factor.constrained(C, e)
    field = factor.constrained(ones, 1)
    with pytest.raises(TypeError, match="complex"):
        field.mean(1j * ones)
    with pytest.raises(ValueError, match="one vector"):
        field.sample(ones, np.ones((4, 2)))
    with pytest.raises(ValueError, match="rows of the draws"):
        field.sample(np.ones(3))


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (cholla.SemidefiniteCholesky, lambda factor, A: factor.refactor(2 * A)),
        (cholla.cholesky, lambda factor, A: factor.refactor(2 * A)),
        (cholla.cholesky, lambda factor, A: factor.refactor_values(2 * A.data)),
        (cholla.cholesky, lambda factor, A: factor.refactor(2 * A, changed=[0])),
        (cholla.cholesky, lambda factor, A: factor.update(np.eye(30)[0])),
        (cholla.cholesky, lambda factor, A: factor.downdate(np.eye(30)[0] / 2)),
    ],
)
def test_a_factor_that_has_changed_is_not_used(make, change):
    factor = make(A := definite())
    field = factor.constrained(np.ones(30))
    before = field.log_det()
    change(factor, A)
    for call in field.log_det, field.mean, field.inverse_diagonal, lambda: pickle.dumps(field):
        with pytest.raises(ValueError, match="has changed"):
            call()
    assert factor.constrained(np.ones(30)).log_det() != before


def test_it_keeps_its_factor_and_its_own_constraints_and_pickles(tmp_path):
    C, e, z = sp.csr_array(numbers((4, 27))), numbers(4), numbers(27)
    cholla.SemidefiniteCholesky(islands()).save(tmp_path / "a.cholla")
    field, loaded = (
        factor.constrained(C, e)
        for factor in (cholla.SemidefiniteCholesky(islands()), cholla.load(tmp_path / "a.cholla"))
    )
    expected = field.sample(z)
    C.data[:], e[:] = 1, 0
    for other in field, loaded, copy.deepcopy(field), pickle.loads(pickle.dumps(field)):
        assert (other.sample(z) == expected).all()


@pytest.mark.parametrize(("order", "points"), [(2, range(80, 200, 5)), (3, range(40, 90, 3))])
def test_no_walk_is_served_with_a_wrong_rank(order, points):
    for n, scale in ((n, scale) for n in points for scale in (0.1, 0.37, 1)):
        steps = sp.csr_array(np.diff(np.eye(n), order, axis=0))
        factor = cholla.SemidefiniteCholesky((steps.T @ steps * scale).astype(np.float32), ordering="natural")
        if factor.rank != n - order:
            with pytest.raises(np.linalg.LinAlgError, match="rank is in doubt"):
                factor.log_pseudo_det()

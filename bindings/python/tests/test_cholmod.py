"""`cholla.cholmod` against dense answers."""

import copy
import doctest
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from cholla import _native, cholmod
from cholla.cholmod import CholmodError, CholmodInvalidError, CholmodNotPositiveDefiniteError, CholmodWarning
from problems import assert_close, chain, definite, exact, floating, grid, numbers, rectangle, saddle, solution

DOUBLES = [np.float64, np.complex128]
METHODS = ["natural", "amd", "colamd", "metis", "nesdis", "default", "best"]


def dense_ldl(A, p):
    """The unit triangle and the pivots, by elimination without interchanges."""
    left = exact(A)[np.ix_(p, p)]
    L, d = np.zeros_like(left), np.zeros(len(p))
    for j in range(len(p)):
        d[j] = left[j, j].real
        L[j:, j] = left[j:, j] / d[j]
        left = left - d[j] * np.outer(L[:, j], L[:, j].conj())
    return L, d


def close(found, expected):
    assert_close(found, expected, tolerance=1e-10)


def assert_is_factor(factor, A):
    """Every part and every solve of a `Factor`."""
    p, b = factor.P(), numbers((A.shape[0], 2), A.dtype)
    L, d = dense_ldl(A, p)
    D, Lh = np.diag(d), L.conj().T
    close(factor.D(), d)
    close(factor.LD(), np.tril(L, -1) + D)
    for found, expected in zip(factor.L_D(), (L, D), strict=True):
        close(found, expected)
    P = np.eye(len(p))[p]
    systems = {"solve_A": A, "solve_LDLt": L @ D @ Lh, "solve_LD": L @ D, "solve_DLt": D @ Lh, "solve_L": L}
    for name, matrix in (systems | {"solve_Lt": Lh, "solve_D": D, "apply_P": P.T, "apply_Pt": P}).items():
        close(getattr(factor, name)(b), solution(matrix, b))
        close(getattr(factor, name)(b[:, 1]), solution(matrix, b[:, 1]))
    assert (b == numbers(b.shape, A.dtype)).all()
    if (d < 0).any():
        for call in factor.L, lambda: factor.solve_L(b, use_LDLt_decomposition=False):
            with pytest.raises(CholmodNotPositiveDefiniteError):
                call()
        return
    close(factor.L(), L * d**0.5)
    close(factor.solve_L(b, use_LDLt_decomposition=False), solution(L * d**0.5, b))
    close(factor.solve_Lt(b, use_LDLt_decomposition=False), solution((L * d**0.5).conj().T, b))
    close(factor.slogdet(), (1, np.log(d).sum()))
    close(factor.det(), d.prod())


def spring(order, i, j, size=1.0):
    return sp.csc_array(([size, -size], ([i, j], [0, 0])), shape=(order, 1))


def scrambled(A):
    """In an order that is no postorder."""
    p = np.random.default_rng(1).permutation(A.shape[0])
    return sp.csc_array(A[p][:, p])


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("method", METHODS)
def test_parts_and_solves(method, dtype):
    for A in definite(dtype), saddle(dtype):
        factor = cholmod.cholesky(A, ordering_method=method)
        assert_is_factor(factor, A)
        if method == "natural":
            assert (factor.P() == np.arange(A.shape[0])).all() and factor._state.symbolic.places is not None


def test_only_the_lower_triangle_is_read_and_nothing_is_changed():
    A = definite()
    given = sp.csc_array(sp.tril(A) + np.nan * sp.triu(A, 1))
    twice = sp.csc_array((np.repeat(given.data / 2, 2), np.repeat(given.indices, 2), 2 * given.indptr))
    factor = cholmod.cholesky(twice, beta=2)
    assert twice.nnz == 2 * given.nnz
    twice.data[:] = 0
    factor.update_inplace(W := spring(30, 0, 29))
    assert_is_factor(factor, A + 2 * sp.eye_array(30) + W @ W.T)


def test_beta_supplies_a_missing_diagonal():
    A = sp.csc_array([[0.0, 1], [1, 0]])
    assert_is_factor(cholmod.cholesky(A, 2), A + 2 * sp.eye_array(2))
    assert_is_factor(cholmod.cholesky(B := sp.csc_array([[1.0, 1], [1, 0]]), ordering_method="natural"), B)


@pytest.mark.parametrize("dtype", DOUBLES)
def test_products(dtype):
    A, B = rectangle(20, 35, dtype), rectangle(20, 50, dtype, seed=1)
    assert_is_factor(cholmod.cholesky_AAt(A, 0.5), A @ A.conj().T + 0.5 * sp.eye_array(20))
    analysis = cholmod.analyze_AAt(A)
    factor = analysis.cholesky_AAt(A)
    assert_is_factor(factor, A @ A.conj().T)
    factor.cholesky_AAt_inplace(B)
    assert_is_factor(factor, B @ B.conj().T)
    assert (factor.P() == analysis.P()).all()


def test_types_of_results():
    A, B = definite(np.float32), rectangle(30, 3)
    factor = cholmod.cholesky(A)
    for found, expected in (factor(B), solution(A, B)), (factor.inv(), np.linalg.inv(exact(A))):
        assert type(found) is sp.csc_matrix and found.dtype == np.float64
        close(found, expected)
    close(factor.apply_P(B), exact(B)[factor.P()])
    assert type(factor.L()) is type(factor.LD()) is sp.csc_matrix
    assert factor(list(range(30))).shape == (30,) and factor(np.ones((30, 1))).shape == (30, 1)
    assert factor(B[:, :0]).shape == factor(np.ones((30, 0))).shape == (30, 0)
    assert factor.P().dtype == np.int32 and cholmod.cholesky(A, use_long=True).P().dtype == np.int64
    assert cholmod.cholesky(sp.csc_array((0, 0))).L().shape == (0, 0)
    with pytest.warns(cholmod.CholmodTypeConversionWarning) as caught:
        close(cholmod.cholesky(A.tocsr()).L(), factor.L())
    assert caught[0].filename == __file__


def test_a_sparse_right_side_of_several_blocks(monkeypatch):
    monkeypatch.setattr(cholmod._matrices, "_BLOCK", 1)
    close(cholmod.cholesky(A := definite(order=40)).inv(), np.linalg.inv(exact(A)))


def test_l_keeps_its_pattern_where_entries_are_zero():
    A = scrambled(grid(5, 5))
    factor = cholmod.cholesky(A, ordering_method="natural")
    full = factor.L()
    A.data[A.data < 0] = 0
    factor.cholesky_inplace(A)
    assert factor.L().nnz == full.nnz == np.count_nonzero(full.data) and (factor.L().indices == full.indices).all()
    close(factor.L(), 2 * np.eye(25))


def test_a_refactorization_keeps_its_analysis_and_its_memory():
    factor = cholmod.analyze(definite())
    factor.cholesky_inplace(definite())
    symbolic, native = factor._state.symbolic, factor._state.numeric().native
    factor.cholesky_inplace(A := definite(seed=1))
    factor.update_inplace(W := spring(30, *sp.tril(A, -1).tocoo().row[:1], *sp.tril(A, -1).tocoo().col[:1]))
    assert not factor._state._is_stale
    assert_is_factor(factor, A + W @ W.T)
    assert factor._state.symbolic is symbolic and factor._state.numeric().native is native


def test_any_sequence_of_patterns_and_signs():
    factor = cholmod.analyze(chain(40))
    p, indefinite = factor.P(), saddle()
    for A in chain(40), definite(order=40), indefinite, saddle(seed=1), chain(40), indefinite, -chain(40):
        other = factor.cholesky(2 * A)
        factor.cholesky_inplace(A)
        assert_is_factor(factor, A)
        close(other.D(), 2 * factor.D())
        assert (factor.P() == p).all()


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("method", ["natural", "default"])
def test_updates_that_grow_the_pattern_or_change_signs(method, dtype):
    rng, A = np.random.default_rng(0), scrambled(grid(6, 6)).astype(dtype)
    factor = cholmod.cholesky(A, ordering_method=method, mode="supernodal")
    p, signs = factor.P(), set()
    for step in range(24):
        W = spring(36, *rng.choice(36, 2, replace=False)).astype(dtype)
        W.data *= numbers(2, dtype, step) * (3 if step == 17 else 0.3)
        before, earlier, subtracts = factor.copy(), A, step % 3 == 2
        factor.update_inplace(W, subtract=subtracts)
        A = A + (-1 if subtracts else 1) * W @ W.conj().T
        if step % 4 != 1:
            assert_is_factor(factor, A)
            close(before.D(), dense_ldl(earlier, p)[1])
            signs.add(bool((factor.D().real > 0).all()))
    assert (factor.P() == p).all() and signs == {True, False}


def test_a_series_of_updates_takes_one_factorization(monkeypatch):
    A, made, make = grid(8, 8), [], _native.Cholesky
    factor = cholmod.cholesky(A)
    monkeypatch.setattr(_native, "Cholesky", lambda *arguments: made.append(1) or make(*arguments))
    for row in range(32):
        factor.update_inplace(W := spring(64, row, 63 - row))
        A = A + W @ W.T
    assert_is_factor(factor, A)
    assert len(made) == 1


def test_a_downdate_may_cancel_an_update():
    factor, W = cholmod.cholesky(A := definite()), sp.csc_array(1e4 * np.eye(30, 1))
    factor.update_inplace(W)
    factor.update_inplace(W, subtract=True)
    assert_is_factor(factor, A)


def test_an_update_of_an_analysis_starts_from_the_identity():
    factor = cholmod.analyze_AAt(W := rectangle(20, 30))
    factor.update_inplace(W)
    assert_is_factor(factor, W @ W.T + sp.eye_array(20))


def test_a_downdate_to_a_zero_pivot_is_reported_and_can_be_undone():
    factor, W = cholmod.cholesky(A := sp.csc_array(4 * np.eye(3))), sp.csc_array(2 * np.eye(3, 1))
    factor.update_inplace(W, subtract=True)
    for call in factor.D, lambda: factor(np.ones(3)):
        with pytest.raises(CholmodNotPositiveDefiniteError):
            call()
    factor.update_inplace(W)
    assert_is_factor(factor, A)


@pytest.mark.parametrize("method", ["natural", "amd"])
def test_the_error_names_the_first_bad_pivot_and_keeps_the_columns_before_it(method):
    good = scrambled(grid(6, 6))
    for seed in range(12):
        A = good.copy()
        A.setdiag(np.where(np.isin(np.arange(36), np.random.default_rng(seed).choice(36, 4)), -3, 4))
        with pytest.raises(CholmodNotPositiveDefiniteError) as caught:
            cholmod.cholesky(A, mode="supernodal", ordering_method=method)
        column, factor = caught.value.column, caught.value.factor
        L, d = dense_ldl(A, factor.P())
        assert column == np.flatnonzero(d < 0)[0] == pickle.loads(pickle.dumps(caught.value)).column
        d[column:] = 0
        close(factor.D(), d)
        close(factor.L(), L * d**0.5)
    for call in lambda: factor(np.ones(36)), lambda: factor.copy().update_inplace(spring(36, 0, 1)):
        with pytest.raises(CholmodNotPositiveDefiniteError):
            call()
    factor.cholesky_inplace(good)
    assert_is_factor(factor, good)


def test_a_zero_pivot_is_never_replaced():
    for rows, column in ([[-1, 0, 0], [0, 1, 1], [0, 1, 1]], 2), ([[-1, 0, 0], [0, 0, 1], [0, 1, 1]], 1):
        with pytest.raises(CholmodNotPositiveDefiniteError) as caught:
            cholmod.cholesky(sp.csc_array(rows), mode="simplicial", ordering_method="natural")
        assert caught.value.column == column


def test_the_automatic_mode_refuses_negative_pivots_only_for_long_columns():
    for order in 30, 90:
        A = sp.csc_array(np.ones((order, order)) - 2.5 * np.eye(order))
        assert_is_factor(cholmod.cholesky(A, mode="simplicial"), A)
        assert cholmod.CholeskyFactor(A).is_super == (order == 90)
    with pytest.raises(CholmodNotPositiveDefiniteError):
        cholmod.cholesky(A)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_pivot_at_the_level_of_rounding_is_kept_with_a_warning(sign):
    A = floating(20)
    A[19, 19] += sign * 2.0**-50
    with pytest.warns(CholmodWarning, match="singular"):
        factor = cholmod.cholesky(A, ordering_method="natural")
    close(factor.D()[-1], sign * 2.0**-50)


def test_numbers_that_are_not_finite():
    for A in definite(), saddle():
        factor, b = cholmod.cholesky(A), numbers((A.shape[0], 2))
        b[3, 0] = np.nan
        for solve in factor, factor.solve_L:
            assert np.isnan(solve(b)[:, 0]).any() and np.isnan(solve(b[:, 0])).any()
            close(solve(b)[:, 1], solve(b[:, 1]))
        A[7, 7] = np.nan
        with pytest.raises(CholmodNotPositiveDefiniteError) as caught:
            factor.cholesky_inplace(A)
        assert factor.P()[caught.value.column] == 7
    assert cholmod.cholesky(sp.csc_array([[1e-200]]))([1e200]) == np.inf


def test_the_imaginary_part_of_the_diagonal():
    A = definite(np.complex128)
    assert_is_factor(cholmod.cholesky(A + 1j * sp.eye_array(30), mode="supernodal"), A)
    with pytest.raises(CholmodNotPositiveDefiniteError):
        cholmod.cholesky(A + 1j * sp.eye_array(30), mode="simplicial")


def test_wrong_arguments_leave_the_factor_as_it_was():
    factor, analysis = cholmod.cholesky(A := definite()), cholmod.analyze(A)
    invalid = [
        lambda: factor(np.ones(31)),
        lambda: factor.cholesky_inplace(chain(31)),
        lambda: factor.update_inplace(spring(31, 0, 1)),
        lambda: analysis.apply_P(np.ones(30)),
        analysis.L,
    ]
    others = [
        lambda: factor(1j * np.ones(30)),
        lambda: factor(np.ones((30, 1, 1))),
        lambda: factor.cholesky_inplace(1j * A),
        lambda: factor.update_inplace(1j * spring(30, 0, 1)),
        lambda: cholmod.cholesky(rectangle(3, 4)),
        lambda: cholmod.cholesky(A, mode="fast"),
        lambda: cholmod.cholesky(A, ordering_method="fast"),
    ]
    for call in invalid + others:
        with pytest.raises(CholmodInvalidError if call in invalid else CholmodError):
            call()
    assert_is_factor(factor, A)


def test_running_out_of_memory_is_an_error_of_both_kinds(monkeypatch):
    monkeypatch.setattr(_native, "Cholesky", lambda *_: np.empty(2**59))
    with pytest.raises(cholmod.CholmodOutOfMemoryError) as caught:
        cholmod.cholesky(definite())
    assert isinstance(caught.value, MemoryError) and isinstance(caught.value, CholmodError)


# The factors of 0.5.


def assert_is_later_factor(factor, A, dtype=np.float64):
    L, d = dense_ldl(A, factor.perm)
    L, D = (L * d**0.5, np.eye(len(d))) if factor.is_ll else (L, np.diag(d))
    Lh, b = L.conj().T, numbers((len(d), 2), dtype)
    pairs = [(factor.L, L), (factor.R, Lh), (factor.D, D), (factor.factor, L if factor.is_ll else np.tril(L, -1) + D)]
    for system, matrix in {"A": A, "LDLt": L @ D @ Lh, "LD": L @ D, "DLt": D @ Lh, "L": L, "Lt": Lh, "D": D}.items():
        pairs += [(factor.solve(side, system), solution(matrix, side)) for side in (b, b[:, 0], sp.csc_array(b))]
    for found, expected in [*pairs, (factor.inv(), np.linalg.inv(exact(A)))]:
        assert found.dtype == dtype and not sp.isspmatrix(found)
        assert_close(found, expected, dtype)
    assert_close(factor.rcond, abs(d).min() / abs(d).max(), dtype)
    if (d > 0).all():
        assert_close(factor.slogdet(), (1, np.log(d).sum()), dtype)


@pytest.mark.parametrize("order", [None, "postordered", "amd"])
def test_later_factors(order, dtype):
    A, K = definite(dtype), saddle(dtype)
    spoilt = sp.csc_array(sp.triu(A) + 7 * sp.tril(A, -1))
    factor = cholmod.cho_factor(spoilt, order=order)
    assert factor.is_ll and not factor.is_lower and factor.order == (order or "natural")
    assert_is_later_factor(factor, A, dtype)
    assert (factor.colcount == np.diff(factor.L.indptr)).all() and factor.nnz == factor.L.nnz
    assert_is_later_factor(factor.change_factor(), A, dtype)
    assert not factor.is_ll
    assert_is_later_factor(cholmod.ldl_factor(sp.tril(K, format="csc"), order=order), K, dtype)
    with pytest.raises(CholmodNotPositiveDefiniteError):
        cholmod.cho_factor(K, order=order, supernodal_mode="simplicial")
    with pytest.raises(CholmodNotPositiveDefiniteError):
        cholmod.ldl_factor(K, order=order).change_factor("LL")


def test_later_functions():
    A, B, b = definite(np.complex128), rectangle(20, 30, np.complex128), numbers(30)
    R, p = cholmod.cholesky(A, order="amd")
    close(R.conj().T @ R, exact(A)[np.ix_(p, p)])
    close(cholmod.cholesky(A, 1, lower=True, order=None), np.linalg.cholesky(exact(A) + np.eye(30)))
    L, D, p = cholmod.ldl(A)
    close(L @ D @ L.conj().T, exact(A)[np.ix_(p, p)])
    R, D = cholmod.ldl(A, lower=False, order=None)
    close(R.conj().T @ D @ R, A)
    close(cholmod.cho_solve(sp.triu(A, format="csc"), b), solution(A, b))
    assert_is_later_factor(cholmod.cho_factor(B, sym_kind="row"), B @ B.conj().T, B.dtype)
    factor = cholmod.CholeskyFactor(B, sym_kind="col")
    assert factor.rcond == -1 and not factor.is_numeric
    assert_is_later_factor(factor.factorize(B, beta=2), B.conj().T @ B + 2 * sp.eye_array(30), B.dtype)
    with pytest.raises(TypeError):
        cholmod.cholesky(A, lower=True, mode="auto")


@pytest.mark.parametrize("lower", [True, False])
def test_later_changes(lower, dtype):
    A = exact(definite(dtype))
    factor = cholmod.cho_factor(definite(dtype), lower=lower, order="amd")
    first, p, W = copy.copy(factor), factor.perm, sp.csc_array(numbers((30, 1), dtype) / 2)
    assert not factor.update(W).is_ll
    assert_is_later_factor(factor, A + exact(W @ W.conj().T), dtype)
    assert factor.downdate(W).L.nnz > first.L.nnz == factor.resymbol(sp.csc_array(A[np.ix_(p, p)])).L.nnz
    assert_is_later_factor(factor, A, dtype)
    # A pattern that lacks entries of the matrix loses none of them.
    assert_is_later_factor(factor.resymbol(chain(30), is_permuted=False), A, dtype)
    for k in 3, 28:
        A[p[k]] = A[:, p[k]] = np.eye(30)[p[k]]
        assert_is_later_factor(factor.rowdel(k), A, dtype)
        column = numbers(30, dtype, k) / 8
        column[k] = 9
        A[p, p[k]], A[p[k], p] = column, column.conj()
        assert_is_later_factor(factor.rowadd(k, sp.csc_array(column[:, np.newaxis])), A, dtype)
    assert_is_later_factor(first, definite(dtype), dtype)


def test_later_errors_and_warnings():
    factor, analysis = cholmod.cho_factor(A := definite(np.float32)), cholmod.CholeskyFactor(A)
    for error, call in [
        (TypeError, lambda: factor.solve(np.ones(30))),
        (TypeError, lambda: factor.update(1j * spring(30, 0, 1))),
        (ValueError, lambda: factor.solve(np.ones(31, np.float32))),
        (ValueError, lambda: factor.solve(np.ones(30, np.float32), "P")),
        (ValueError, lambda: factor.update(spring(31, 0, 1))),
        (ValueError, lambda: factor.get_factor("LU")),
        (ValueError, lambda: analysis.L),
        (ValueError, lambda: cholmod.cho_factor(rectangle(3, 4))),
        (ValueError, lambda: cholmod.cho_factor(A, order="fast")),
        (IndexError, lambda: factor.rowdel(30)),
        (CholmodError, lambda: factor.rowadd(0, rectangle(30, 2))),
        (CholmodError, analysis.logdet),
        (cholmod.CholmodInvalidInputError, lambda: factor.factorize(chain(31), ldl=True)),
        (CholmodNotPositiveDefiniteError, lambda: cholmod.CholeskyFactor(sp.csc_array((3, 3)))),
    ]:
        with pytest.raises(error):
            call()
    assert factor.is_ll
    assert_is_later_factor(factor, A, np.float32)
    with pytest.warns(CholmodWarning, match="nearly singular"):
        close(cholmod.cho_solve(sp.csc_array(np.diag([1, 1e-20])), np.ones(2)), [1, 1e20])


def test_docstrings():
    results = doctest.testmod(cholmod)
    assert results.attempted and not results.failed
    for thing in (getattr(cholmod, name) for name in cholmod.__all__):
        members = [member for name, member in vars(thing).items() if not name.startswith("_")]
        assert all(each.__doc__ for each in [thing, *members]), thing

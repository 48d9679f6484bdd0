"""Right-hand sides of any shape, strides and type, for every solver."""

import cholla
import numpy as np
import pytest
import scipy.sparse as sp
from problems import assert_close, definite, numbers, solution


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


B, Z = numbers((60, 6)), numbers((60, 6), complex)
SIDES = {
    "vector": B[:30, 0].copy(),
    "list": B[:30, 0].tolist(),
    "strided vector": B[::2, 1],
    "reversed vector": B[:29:-1, 1],
    "constant vector": np.broadcast_to(2.0, 30),
    "one column": B[:30, :1],
    "by rows": B[:30],
    "by columns": np.asfortranarray(B[:30]),
    "block of a larger": np.asfortranarray(B)[5:35, 1:4],
    "reversed both ways": B[::-2, ::-2],
    "repeated column": np.broadcast_to(B[:30, :1], (30, 3)),
    "repeated row": np.broadcast_to(B[0], (30, 6)),
    "integers": np.arange(60).reshape(30, 2),
    "booleans": B[:30, 0] > 0,
    "single": B[:30].astype(np.float32),
    "swapped bytes": B[:30].astype(B.dtype.newbyteorder()),
    "unaligned": unaligned(B[:30]),
    "complex vector": Z[::2, 0],
    "complex by rows": Z[:30],
    "complex by columns": np.asfortranarray(Z[:30]),
    "complex single reversed": Z.astype(np.complex64)[::-2, ::-1],
    "zeros": np.zeros((30, 2)),
    "no columns": np.empty((30, 0)),
    "no complex columns": np.empty((30, 0), complex),
    "sparse": sp.csc_array(np.eye(30, 3)),
}


def schur_solver(A):
    schur = cholla.Schur(A, [3, 1])
    return lambda b: schur.expand(b, np.linalg.solve(schur.complement, schur.condense(b)))


SOLVERS = {
    "solve": lambda A: cholla.cholesky(A).solve,
    "once": lambda A: lambda b: cholla.solve(A, b),
    "refined": lambda A: lambda b: cholla.cholesky(A).solve_refined(A, b),
    "rows": lambda A: lambda b: cholla.cholesky(A).solve_rows(b, range(30)),
    "halves": lambda A: lambda b: (f := cholla.cholesky(A)).solve_lh(f.solve_l(b, permute=True), unpermute=True),
    "batch": lambda A: lambda b: cholla.CholeskyBatch([A]).solve([b])[0],
    "ldlt": lambda A: cholla.Ldlt(A).solve,
    "unrefined ldlt": lambda A: lambda b: cholla.Ldlt(A).solve(b, refine=False),
    "semidefinite": lambda A: cholla.SemidefiniteCholesky(A).solve,
    "mixed": lambda A: cholla.MixedCholesky(A).solve,
    "compressed": lambda A: cholla.CompressedCholesky(A, block_size=16).solve,
    "incomplete": lambda A: cholla.IncompleteCholesky(A, fill_level=30).solve,
    "kronecker": lambda A: cholla.Kronecker.product([A]).solve,
    "normal": lambda A: cholla.NormalEquations(np.linalg.cholesky(A.toarray())).solve,
    "least squares": lambda A: cholla.LeastSquares(A).solve,
    "pcg": lambda A: lambda b: cholla.pcg(A, b, tolerance=1e-14).x,
    "schur": schur_solver,
}


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_takes_every_side(solver, dtype):
    A = definite(dtype)
    solve = SOLVERS[solver](A)
    for name, b in SIDES.items():
        before = b.toarray() if sp.issparse(b) else np.array(b)
        try:
            x = solve(b)
            assert type(x) is np.ndarray and x.dtype == np.result_type(dtype, before.dtype) and x.flags.writeable
            assert_close(x, solution(A, before))
            assert not np.any(before != b)
        except Exception as error:
            error.add_note(f"with the right-hand side {name!r}")
            raise


@pytest.mark.parametrize("name", SIDES)
def test_a_single_precision_factor_gives_single_precision(name):
    A, b = definite(np.float32), SIDES[name]
    x = cholla.cholesky(A).solve(b)
    assert x.dtype == (np.complex64 if np.iscomplexobj(b) else np.float32)
    assert_close(x, solution(A, b), np.float32)


def test_one_solve_is_in_single_precision_only_if_both_are():
    A, b = definite(np.float32), numbers(30)
    assert_close(cholla.solve(A, b), solution(A, b))
    assert cholla.solve(A, b.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(
    "choose",
    [
        lambda room: room[:30].copy(),
        lambda room: room[:30].copy(order="F"),
        lambda room: room[::-2].copy()[::-1],
        lambda room: room[:30],
        lambda room: room[1:31],
        lambda room: room[::2],
    ],
)
def test_out_may_have_any_strides_and_overlap_b(choose, dtype):
    A, room = definite(), numbers((60, 3), dtype)
    expected, out = solution(A, room[:30]), choose(room)
    assert cholla.cholesky(A).solve(room[:30], out=out) is out
    assert_close(out, expected)


def test_a_refused_solve_in_place_keeps_b():
    b = np.r_[np.ones(29), np.nan]
    with pytest.raises(ValueError, match="finite"):
        cholla.cholesky(definite()).solve(b, out=b)
    assert (b[:29] == 1).all()


def test_the_operator_takes_one_sparse_column():
    x = cholla.cholesky(4 * np.eye(2)) @ sp.csc_array([[4.0], [8.0]])
    assert x.tolist() == [[1.0], [2.0]]

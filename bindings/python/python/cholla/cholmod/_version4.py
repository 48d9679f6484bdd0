"""The interface of scikit-sparse 0.4. It reads the lower triangle, and computes in double precision."""

from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from .._arguments import Array, DType, Matrix
from .._errors import warn
from ._errors import CholmodError, CholmodNotPositiveDefiniteError, CholmodWarning
from ._matrices import index_type_of, product, triangle, warn_unless_csc
from ._state import State
from ._symbolic import MODES, ORDERINGS, REUSE_OF_AN_ANALYSIS

# The orderings that this version has.
METHODS = {name: ordering for name, ordering in ORDERINGS.items() if name != "postordered"}


class Factor:
    """The factor `A[p][:, p] = L @ D @ L.conj().T`, where p is `P()`. `analyze` and `cholesky` make one.

    A right side may be a vector, a matrix of columns or a sparse matrix, which gives a `csc_matrix`. Only `solve_A`
    applies the permutation.
    """

    def __init__(self, state: State, index_type: DType) -> None:
        self._state, self._index_type = state, index_type

    def cholesky_inplace(self, A: Matrix, beta: float = 0) -> None:
        """Becomes the factor of `A + beta * I`, in the same order. That is fastest for the analysed pattern."""
        self._factorize(_lower_triangle(A, beta, self._state.dtype))

    def cholesky_AAt_inplace(self, A: Matrix, beta: float = 0) -> None:
        """Becomes the factor of `A @ A.conj().T + beta * I`, in the same order."""
        self._factorize(_lower_product(A, beta, self._state.dtype))

    def _factorize(self, matrix: Matrix) -> None:
        try:
            self._state.factorize(matrix, allows_negative=True)
        except CholmodNotPositiveDefiniteError as error:
            error.factor = self
            raise
        if self._state.numeric().has_weak_pivot():
            warn("a pivot is nonzero only by rounding: the matrix is singular to working precision", CholmodWarning)

    def cholesky(self, A: Matrix, beta: float = 0) -> Self:
        """A new factor of `A + beta * I` with this one's analysis."""
        factor = type(self)(self._state.without_numbers(), self._index_type)
        factor.cholesky_inplace(A, beta)
        return factor

    def cholesky_AAt(self, A: Matrix, beta: float = 0) -> Self:
        """A new factor of `A @ A.conj().T + beta * I` with this one's analysis."""
        factor = type(self)(self._state.without_numbers(), self._index_type)
        factor.cholesky_AAt_inplace(A, beta)
        return factor

    def copy(self) -> Self:
        """An equal factor that changes independently of this one."""
        return type(self)(self._state.copy(), self._index_type)

    __copy__ = copy

    def update_inplace(self, C: Matrix, subtract: bool = False) -> None:
        """Becomes the factor of `A + C @ C.conj().T`, or with `subtract` of `A - C @ C.conj().T`, in the same order.

        The pattern may grow, and the matrix may become indefinite.
        """
        warn_unless_csc(C)
        self._state.modify(_checked(C, self._state.dtype), bool(subtract))

    def P(self) -> Array:
        """The permutation p, as a vector of rows."""
        return self._state.symbolic.permutation.astype(self._index_type)

    def D(self) -> Array:
        """The diagonal of D, as a vector."""
        return self._state.pivots()

    def L(self) -> Matrix:
        """The triangle of `A[p][:, p] = L @ L.conj().T`, which is not that of `L_D`. No pivot may be negative."""
        return sp.csc_matrix(self._state.lower(0.5))

    def LD(self) -> Matrix:
        """The triangle of `L_D`, with D in place of its unit diagonal."""
        return sp.csc_matrix(self._state.combined())

    def L_D(self) -> tuple[Matrix, Matrix]:
        """L with its unit diagonal as a `csr_matrix`, and D as a `dia_matrix`."""
        lower = sp.csr_matrix(self._state.lower(0))
        return lower, sp.dia_matrix((self.D()[np.newaxis], [0]), shape=lower.shape)

    def _solve(self, b: ArrayLike | Matrix, system: str, power: float = 0) -> Array | Matrix:
        if sp.issparse(b):
            warn_unless_csc(b)
            return sp.csc_matrix(self._state.solve(_checked(b, self._state.dtype), system, power))
        b = np.asarray(b)
        if not 1 <= b.ndim <= 2:
            raise CholmodError(f"the right side must have one or two dimensions, not {b.ndim}")
        _check_type(b, self._state.dtype)
        return self._state.solve(b.astype(self._state.dtype, copy=False), system, power)

    def solve_A(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """Solves `A @ x = b`. Calling the factor does the same."""
        return self._solve(b, "A")

    __call__ = solve_A

    def solve_LDLt(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """Solves `L @ D @ L.conj().T @ x = b`."""
        return self._solve(b, "LDLt")

    def solve_LD(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """Solves `L @ D @ x = b`."""
        return self._solve(b, "L", 1)

    def solve_DLt(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """Solves `D @ L.conj().T @ x = b`."""
        return self._solve(b, "Lt", 1)

    def solve_L(self, b: ArrayLike | Matrix, use_LDLt_decomposition: bool = True) -> Array | Matrix:
        """Solves `L @ x = b`, with the unit triangle of `L_D()` or else with `L()`."""
        return self._solve(b, "L", 0 if use_LDLt_decomposition else 0.5)

    def solve_Lt(self, b: ArrayLike | Matrix, use_LDLt_decomposition: bool = True) -> Array | Matrix:
        """Solves `L.conj().T @ x = b`, with the unit triangle of `L_D()` or else with `L()`."""
        return self._solve(b, "Lt", 0 if use_LDLt_decomposition else 0.5)

    def solve_D(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """Solves `D @ x = b`."""
        return self._solve(b, "D")

    def apply_P(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """`b[p]`."""
        return self._solve(b, "P")

    def apply_Pt(self, b: ArrayLike | Matrix) -> Array | Matrix:
        """The x with `x[p] = b`."""
        return self._solve(b, "Pt")

    def logdet(self) -> float:
        """The sum of the logarithms of the pivots. For a real matrix it is NaN if one is negative."""
        total: float = np.log(self.D()).sum()
        return total

    def slogdet(self) -> tuple[float, float]:
        """1.0 and `logdet()`."""
        return 1.0, self.logdet()

    def det(self) -> float:
        """The exponential of `logdet()`."""
        determinant: float = np.exp(self.logdet())
        return determinant

    def inv(self) -> Matrix:
        """The inverse of A as a `csc_matrix`, which is usually full."""
        return self.solve_A(sp.identity(self._state.order, format="csc"))


def _check_type(given: Array | Matrix, dtype: DType) -> None:
    if given.dtype.kind == "c" and dtype.kind != "c":
        raise CholmodError("a real factor takes no complex numbers; analyse a complex matrix")


def _checked(A: Matrix, dtype: DType) -> Matrix:
    """A sparse matrix whose numbers the factor can take."""
    A = A if sp.issparse(A) else sp.csc_array(A)
    _check_type(A, dtype)
    return A


def _lower_triangle(A: Matrix, beta: float, dtype: DType) -> Matrix:
    warn_unless_csc(A)
    A = _checked(A, dtype)
    if A.shape[0] != A.shape[1]:
        raise CholmodError(f"a symmetric matrix must be square, and this one has the shape {A.shape}")
    return triangle(A, dtype, True, beta)


def _lower_product(A: Matrix, beta: float, dtype: DType, is_structural: bool = False) -> Matrix:
    warn_unless_csc(A)
    return triangle(product(_checked(A, dtype), dtype, is_structural=is_structural), dtype, True, beta)


def _double(A: Matrix) -> DType:
    return np.dtype(np.complex128 if np.iscomplexobj(A) else np.float64)


def _analysed(A: Matrix, matrix: Matrix, mode: str, method: str | None, use_long: bool | None, reuse: int) -> Factor:
    """The analysis of a triangle that was made from the caller's A."""
    method = "default" if method is None else method
    if mode not in MODES:
        raise CholmodError(f"mode is {mode!r}, not one of {', '.join(MODES)}")
    if method not in METHODS:
        raise CholmodError(f"ordering_method is {method!r}, not one of {', '.join(METHODS)}")
    index_type = index_type_of(A) if use_long is None else np.dtype(np.int64 if use_long else np.int32)
    return Factor(State.analysed(matrix, mode, True, method, reuse), index_type)


def _factored(A: Matrix, matrix: Matrix, mode: str, method: str | None, use_long: bool | None) -> Factor:
    """The factor of such a triangle."""
    factor = _analysed(A, matrix, mode, method, use_long, 1)
    factor._factorize(matrix)
    return factor


def analyze(A: Matrix, mode: str = "auto", ordering_method: str = "default", use_long: bool | None = None) -> Factor:
    """Orders the pattern of A's lower triangle. The `Factor` has no numbers until it is given a matrix.

    Parameters
    ----------
    A
        Only its pattern is read, and whether it is complex.
    mode
        "simplicial" accepts negative pivots and "supernodal" refuses them. "auto" is supernodal where CHOLMOD would
        be, which is for a factor with long columns. The mode does not change the speed.
    ordering_method
        "natural" for the identity, "amd" or "colamd" for minimum degree, "metis" or "nesdis" for nested dissection,
        "default" for cholla's choice, or "best" for a longer search.
    use_long
        Whether `P()` has 64 bits. By default it has as many as the indices of A.
    """
    return _analysed(A, _lower_triangle(A, 0, _double(A)), mode, ordering_method, use_long, REUSE_OF_AN_ANALYSIS)


def analyze_AAt(
    A: Matrix, mode: str = "auto", ordering_method: str = "default", use_long: bool | None = None
) -> Factor:
    """Like `analyze`, for the pattern of `A @ A.conj().T`."""
    matrix = _lower_product(A, 0, _double(A), is_structural=True)
    return _analysed(A, matrix, mode, ordering_method, use_long, REUSE_OF_AN_ANALYSIS)


def cholesky(
    A: Matrix, beta: float = 0, mode: str = "auto", ordering_method: str = "default", use_long: bool | None = None
) -> Factor:
    """Factors `A + beta * I` from the lower triangle of A. See `analyze` for the options."""
    return _factored(A, _lower_triangle(A, beta, _double(A)), mode, ordering_method, use_long)


def cholesky_AAt(
    A: Matrix, beta: float = 0, mode: str = "auto", ordering_method: str = "default", use_long: bool | None = None
) -> Factor:
    """Factors `A @ A.conj().T + beta * I`. See `analyze` for the options."""
    return _factored(A, _lower_product(A, beta, _double(A)), mode, ordering_method, use_long)

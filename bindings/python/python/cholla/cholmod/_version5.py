"""The factors of scikit-sparse 0.5. They read either triangle, and keep single precision."""

import operator
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from .._arguments import Array, DType, Matrix, scalar_type
from .._errors import warn
from ._errors import CholmodInvalidError, CholmodNotPositiveDefiniteError, CholmodWarning
from ._matrices import index_type_of, product, triangle, warn_unless_csc
from ._state import State
from ._symbolic import MODES, ORDERINGS, REUSE_OF_AN_ANALYSIS

_SYSTEMS = "A", "LDLt", "LD", "DLt", "L", "Lt", "D"
# CHOLMOD's name for each ordering that cholla may choose.
_CHOSEN = {"amd": "amd", "nd": "nesdis", "natural": "postordered"}


class CholeskyFactor:
    """The factor `A[p][:, p] = L @ L.conj().T`, or `L @ D @ L.conj().T`, where p is `perm`.

    The constructor only analyses, and `factorize` gives it numbers. `cho_factor` and `ldl_factor` do both.

    Parameters
    ----------
    A
        A sparse or dense matrix, of which only the pattern is read.
    lower
        Whether the lower triangle is read, here and in `factorize`, or else the upper. `get_factor` gives that side.
    order
        "natural" or None for the identity, "postordered" for its postorder, "amd" or "colamd" for minimum degree,
        "metis" or "nesdis" for nested dissection, "default" for cholla's choice, or "best" for a longer search.
    sym_kind
        "sym" (the default) for A itself, "row" for `A @ A.conj().T`, or "col" for `A.conj().T @ A`.
    supernodal_mode
        With "simplicial" an LDLᵀ accepts negative pivots, and with "supernodal" it refuses them. "auto" (the default)
        is supernodal where CHOLMOD would be, which is for a factor with long columns. It does not change the speed.
    """

    def __init__(
        self,
        A: Matrix,
        *,
        lower: bool = True,
        order: str | None = "default",
        sym_kind: str | None = None,
        supernodal_mode: str | None = None,
    ) -> None:
        self._analyse(A, None, lower, order, sym_kind, supernodal_mode)

    def _analyse(
        self, A: Matrix, beta: float | None, lower: bool, order: str | None, sym_kind: str | None, mode: str | None
    ) -> Matrix:
        """With a `beta`, the triangle that it returns is the one to factor."""
        self._sym_kind = _chosen("sym_kind", sym_kind or "sym", ("sym", "row", "col"))
        order = _chosen("order", order or "natural", tuple(ORDERINGS))
        mode = _chosen("supernodal_mode", mode or "auto", MODES)
        A = _as_sparse(A)
        matrix = self._triangle(A, bool(lower), beta)
        if matrix.shape[0] and not A.nnz and not beta:
            raise CholmodNotPositiveDefiniteError("the matrix has no entries, and so is not positive definite", 0)
        self._state = State.analysed(matrix, mode, bool(lower), order, REUSE_OF_AN_ANALYSIS if beta is None else 1)
        self._order = _CHOSEN[self._state.symbolic.analysis.ordering] if ORDERINGS[order] == "auto" else order
        self._itype, self._is_ll = index_type_of(A), True
        return matrix

    def _triangle(self, A: Matrix, is_lower: bool, beta: float | None) -> Matrix:
        """Without a `beta`, only its pattern has a meaning."""
        dtype = scalar_type(np.promote_types(A.dtype, np.float32))
        if self._sym_kind != "sym":
            A = product(A, dtype, of_columns=self._sym_kind == "col", is_structural=beta is None)
        elif A.shape[0] != A.shape[1]:
            raise ValueError(f"a symmetric matrix must be square, and this one has the shape {A.shape}")
        return triangle(A, dtype, is_lower, beta or 0)

    def factorize(self, A: Matrix, ldl: bool | None = None, beta: float = 0.0) -> Self:
        """Becomes the factor of `A + beta * I` in the same order, as LDLᵀ if `ldl`, and by default in its last form."""
        return self._factorize(self._triangle(_as_sparse(A), self.is_lower, beta or 0), ldl)

    def _factorize(self, matrix: Matrix, ldl: bool | None) -> Self:
        self._state.check_rows(matrix, "the matrix")
        self._is_ll = self._is_ll if ldl is None else not ldl
        self._state.factorize(matrix, allows_negative=not self._is_ll)
        return self

    def copy(self) -> Self:
        """An equal factor that changes independently of this one."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _state=self._state.copy())
        return other

    __copy__ = copy

    def __repr__(self) -> str:
        figures = f"N={self.N}, nnz={self.nnz}, is_ll={self.is_ll}, is_super={self.is_super}"
        return f"CholeskyFactor({figures}, itype=np.{self.itype}, dtype=np.{self.dtype}, order={self.order})"

    @property
    def N(self) -> int:
        """The number of rows."""
        return self._state.order

    @property
    def is_numeric(self) -> bool:
        """Whether it has been given numbers."""
        return self._state.is_numeric

    @property
    def is_super(self) -> bool:
        """Whether CHOLMOD's analysis would be supernodal. As in scikit-sparse, it is False once there are numbers."""
        return not self.is_numeric and self._state.is_supernodal()

    @property
    def is_ll(self) -> bool:
        """Whether it has the form LLᵀ, and not LDLᵀ."""
        return self._is_ll if self.is_numeric else self.is_super

    @property
    def is_lower(self) -> bool:
        """Whether it reads the lower triangle."""
        return self._state.is_lower

    @property
    def sym_kind(self) -> str:
        """Which matrix is factored: "sym", "row" or "col"."""
        return self._sym_kind

    @property
    def order(self) -> str:
        """The name of the ordering that was used."""
        return self._order

    @property
    def itype(self) -> DType:
        """The type of `perm` and `colcount`, which is that of the indices of A."""
        return self._itype

    @property
    def dtype(self) -> DType:
        """The type of its numbers, or `bool` while it has none."""
        return self._state.dtype if self.is_numeric else np.dtype(bool)

    @property
    def nnz(self) -> int:
        """The entries of L in the analysis."""
        return self._state.symbolic.analysis.nnz_l

    @property
    def colcount(self) -> Array:
        """Those of each column."""
        symbolic = self._state.symbolic
        return _frozen(symbolic.from_own(np.diff(symbolic.analysis.l_pattern().indptr)).astype(self.itype))

    @property
    def perm(self) -> Array:
        """The permutation p, which cannot be written to."""
        return _frozen(self.get_perm())

    def get_perm(self) -> Array:
        """A copy of the permutation p."""
        return self._state.symbolic.permutation.astype(self.itype)

    @property
    def rcond(self) -> float:
        """The least magnitude of a pivot over the greatest, or -1 while it has no numbers."""
        return self._state.numeric().rcond if self.is_numeric else -1.0

    def _with_numbers(self, error: type[Exception] = CholmodInvalidError) -> State:
        if not self.is_numeric:
            raise error("the factor has no numerical values; call factorize first")
        return self._state

    @property
    def _power(self) -> float:
        """See `Numeric`."""
        return 0.5 if self._is_ll else 0

    @property
    def L(self) -> Matrix:
        """A new `csc_array` of the lower triangle, which has a unit diagonal in the form LDLᵀ."""
        return self._with_numbers(ValueError).lower(self._power)

    @property
    def R(self) -> Matrix:
        """The adjoint of `L`."""
        return self.L.conj(copy=False).T

    @property
    def D(self) -> Matrix:
        """A new `dia_array` of D, which is the identity in the form LLᵀ."""
        pivots = self._with_numbers(ValueError).pivots()
        return sp.dia_array(([np.ones_like(pivots) if self._is_ll else pivots], [0]), shape=(self.N, self.N))

    @property
    def factor(self) -> Matrix:
        """`L`, with D in place of its unit diagonal in the form LDLᵀ."""
        return self.L if self._is_ll else self._with_numbers(ValueError).combined()

    def change_factor(self, kind: str | None = None) -> Self:
        """Takes the form "LL" or "LDL", or by default the one that it does not have."""
        state = self._with_numbers()
        is_ll = not self._is_ll if kind is None else _chosen("kind", kind, ("LL", "LDL")) == "LL"
        if is_ll:
            state.numeric().powers(0.5)  # It raises if a pivot is negative.
        self._is_ll = is_ll
        return self

    def get_factor(self, kind: str | None = None, lower: bool | None = None) -> Any:  # noqa: ANN401
        """`L` if `lower`, or else `R`; and also `D` in the form LDLᵀ. A `kind` is first given to `change_factor`."""
        self._with_numbers(ValueError)
        if kind is not None:
            self.change_factor(kind)
        side = self.L if (self.is_lower if lower is None else lower) else self.R
        return side if self._is_ll else (side, self.D)

    def solve(self, b: ArrayLike | Matrix, system: str = "A") -> Array | Matrix:
        """Solves for a vector or a matrix, dense or sparse, whose type the factor's can hold.

        The system is "A", or without the permutation one of "LDLt", "LD", "DLt", "L", "Lt" and "D", of the present `L`
        and `D`. It warns with `CholmodWarning` if `rcond` is at the level of rounding.
        """
        state, system = self._with_numbers(), _chosen("system", system, _SYSTEMS)
        side: Matrix = b if sp.issparse(b) else np.asarray(b)
        if not 1 <= side.ndim <= 2 or side.shape[0] != self.N:
            raise ValueError(f"b must be a vector or a matrix with {self.N} rows, but has the shape {side.shape}")
        if not np.can_cast(side.dtype, self.dtype):
            raise TypeError(f"b has the dtype {side.dtype}, which cannot be safely cast to {self.dtype}")
        power = 1 - self._power if system in ("LD", "DLt") else self._power
        system = {"LD": "L", "DLt": "Lt"}.get(system, system)
        if sp.issparse(side) and side.ndim == 1:
            x = sp.coo_array(state.solve(side.toarray(), system, power))
        else:
            x = state.solve(side, system, power)
        if self.rcond < self.N * np.finfo(self.dtype).eps:
            warn("the matrix is nearly singular, so the solution may be inaccurate", CholmodWarning)
        return x

    def _columns(self, C: Matrix) -> Matrix:
        """A change as a sparse matrix with the rows of A."""
        C = C if sp.issparse(C) else np.asarray(C)
        if not 1 <= C.ndim <= 2 or C.shape[0] != self.N:
            raise ValueError(f"C must be a vector or a matrix with {self.N} rows, but has the shape {C.shape}")
        return sp.csc_array(C.reshape((self.N, 1)) if C.ndim == 1 else C)

    def update(self, C: Matrix) -> Self:
        """Becomes the LDLᵀ of `A + C @ C.conj().T`, in the same order. The pattern may grow."""
        self._with_numbers().modify(self._columns(C), subtracts=False)
        return self.change_factor("LDL")

    def downdate(self, C: Matrix) -> Self:
        """Becomes the LDLᵀ of `A - C @ C.conj().T`, in the same order. It may be indefinite."""
        self._with_numbers().modify(self._columns(C), subtracts=True)
        return self.change_factor("LDL")

    def _checked_row(self, k: int) -> int:
        if not 0 <= operator.index(k) < self.N:
            raise IndexError(f"k is {k}, but a row must be from 0 to {self.N - 1}")
        return k

    def rowadd(self, k: int, C: Matrix) -> Self:
        """Becomes the LDLᵀ of the matrix whose kth column is C. Both k and the rows of C are in the permuted order."""
        state, k, C = self._with_numbers(), self._checked_row(k), self._columns(C)
        if C.shape[1] != 1:
            raise CholmodInvalidError(f"C must have one column, not {C.shape[1]}")
        state.replace_row(k, C)
        return self.change_factor("LDL")

    def rowdel(self, k: int) -> Self:
        """Becomes the LDLᵀ of the matrix whose kth row and column, in the permuted order, are those of the identity."""
        return self.rowadd(k, sp.csc_array(([1.0], [self._checked_row(k)], [0, 1]), shape=(self.N, 1)))

    def resymbol(self, A: Matrix, is_permuted: bool = True) -> Self:
        """Drops the fill that downdates have left, given the present matrix, of which the lower pattern is read."""
        state, A = self._with_numbers(), _as_sparse(A)
        if A.shape != (self.N, self.N):
            raise ValueError(f"A must have the shape {(self.N, self.N)}, not {A.shape}")
        entries, names = sp.tril(A, format="coo"), self.perm if is_permuted else np.arange(self.N)
        state.restrict(names[entries.row], names[entries.col])
        return self

    def logdet(self) -> float:
        """The sum of the logarithms of the pivots. For a real matrix it is NaN if one is negative."""
        total: float = np.log(self._with_numbers().pivots()).sum()
        return total

    def slogdet(self) -> tuple[float, float]:
        """One and `logdet()`."""
        return self.dtype.type(1), self.logdet()

    def det(self) -> float:
        """The exponential of `logdet()`."""
        determinant: float = np.exp(self.logdet())
        return determinant

    def inv(self) -> Matrix:
        """The inverse of A as a `csc_array`, which is usually full."""
        return self.solve(sp.eye_array(self.N, dtype=self.dtype, format="csc"))


def _chosen(name: str, choice: str, choices: tuple[str, ...]) -> str:
    if choice not in choices:
        raise ValueError(f"{name} is {choice!r}, not one of {', '.join(choices)}")
    return choice


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _as_sparse(A: Matrix) -> Matrix:
    if np.ndim(A) != 2:
        raise ValueError(f"a matrix must have two dimensions, not {np.ndim(A)}")
    warn_unless_csc(A)
    return A if sp.issparse(A) else sp.csc_array(A)


def _factored(A: Matrix, beta: float, ldl: bool, *options: Any) -> CholeskyFactor:  # noqa: ANN401
    factor = object.__new__(CholeskyFactor)
    return factor._factorize(factor._analyse(A, beta or 0, *options), ldl)


def cho_factor(
    A: Matrix,
    beta: float = 0.0,
    *,
    lower: bool = False,
    order: str | None = "default",
    sym_kind: str | None = None,
    supernodal_mode: str | None = None,
) -> CholeskyFactor:
    """The LLᵀ factor of `A + beta * I`, by default from the upper triangle. See `CholeskyFactor` for the options."""
    return _factored(A, beta, False, lower, order, sym_kind, supernodal_mode)


def ldl_factor(
    A: Matrix,
    beta: float = 0.0,
    *,
    lower: bool = True,
    order: str | None = "default",
    sym_kind: str | None = None,
    supernodal_mode: str | None = None,
) -> CholeskyFactor:
    """The LDLᵀ factor of `A + beta * I`, by default from the lower triangle. See `CholeskyFactor` for the options."""
    return _factored(A, beta, True, lower, order, sym_kind, supernodal_mode)


def cho_solve(
    A: Matrix, b: ArrayLike | Matrix, *, lower: bool = False, order: str | None = "default"
) -> Array | Matrix:
    """Solves `A @ x = b` with a `cho_factor`."""
    return cho_factor(A, lower=lower, order=order).solve(b)


def cholesky(A: Matrix, beta: float = 0.0, *, order: str | None = "default", **options: Any) -> Any:  # noqa: ANN401
    """R and p of a `cho_factor`, or L and p if `lower`. With `order=None` there is no p."""
    factor = cho_factor(A, beta, order=order, **options)
    return factor.get_factor() if order is None else (factor.get_factor(), factor.get_perm())


def ldl(
    A: Matrix,
    beta: float = 0.0,
    *,
    lower: bool = True,
    order: str | None = "default",
    sym_kind: str | None = None,
    supernodal_mode: str | None = None,
) -> tuple[Any, ...]:
    """L, D and p of an `ldl_factor`, or R, D and p unless `lower`. With `order=None` there is no p."""
    factor = _factored(A, beta, True, lower, order, sym_kind, supernodal_mode)
    return (*factor.get_factor(), *([] if order is None else [factor.get_perm()]))

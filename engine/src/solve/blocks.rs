//! The division by the blocks of D, between the two sweeps.

use std::cell::Cell;

use cholla_kernels::magnitude::modulus;
use cholla_kernels::{Mirror, Real, Scalar, reciprocal};

/// Which middle factor a backward sweep divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divisor {
    /// D or S itself. The unknown of a null pivot is zero.
    Signed,
    /// The positive definite one with the same eigenvectors, which makes a preconditioner: Gill, Murray, Ponceleón and
    /// Saunders, SIAM J. Matrix Anal. Appl. 13 (1992). A complex symmetric D has none, and is taken itself.
    Definite,
}

/// Writes D⁻¹·y to `to`, whose rows have `columns` scalars each. For L·D·Lᵀ it is conjugated, so that the sweep with Lᴴ gives conj(x).
#[inline(always)]
pub(super) fn divide<'a, T: Scalar>(
    (d, mirror, divisor): (&[[T; 2]], Mirror, Divisor),
    y: impl Fn(usize) -> &'a [Cell<T>],
    (to, columns): (&[Cell<T>], usize),
) {
    let is_symmetric = mirror.is_complex_symmetric::<T>();
    let is_definite = divisor == Divisor::Definite && !is_symmetric;
    let finish = |x: T| if is_symmetric { x.conj() } else { x };
    let mut k = 0;
    while let Some(&[pivot, off]) = d.get(k) {
        let to = &to[k * columns..];
        if off == T::ZERO {
            let pivot = if is_definite { T::from_real(pivot.abs()) } else { pivot };
            let factor = if pivot == T::ZERO { T::ZERO } else { reciprocal(pivot) };
            to.iter().zip(y(k)).for_each(|(to, y)| to.set(finish(y.get() * factor)));
            k += 1;
        } else {
            let block = [d[k], d[k + 1]];
            let inverse = mirror.invert(if is_definite { magnitude(block) } else { block });
            for (column, (first, second)) in y(k).iter().zip(y(k + 1)).enumerate() {
                let (first, second) = (first.get(), second.get());
                to[column].set(finish(inverse[0] * first + inverse[2] * second));
                to[columns + column].set(finish(inverse[1] * first + inverse[3] * second));
            }
            k += 2;
        }
    }
}

/// |E| = (E² + |det E|·I) / √(trace E² + 2·|det E|) for a Hermitian block E.
#[cold]
fn magnitude<T: Scalar>([[a, off], [c, _]]: [[T; 2]; 2]) -> [[T; 2]; 2] {
    let (a, b, c) = (a.re().to_f64(), modulus(off), c.re().to_f64());
    let determinant = (a * c - b * b).abs();
    let root = (a * a + 2.0 * b * b + c * c + 2.0 * determinant).sqrt();
    let diagonal = |own: f64| T::from_f64((own * own + b * b + determinant) / root);
    [[diagonal(a), off.scale(Real::nearest((a + c) / root))], [diagonal(c), T::ZERO]]
}

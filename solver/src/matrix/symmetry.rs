//! Tells a Hermitian matrix from a complex symmetric one by its numbers.

use cholla_kernels::magnitude::modulus;

use super::{Mirrored, SparseMatrix};
use crate::{Error, Result, Scalar, Symmetry};

/// The first symmetry that `check` accepts, Hermitian before symmetric, with the result of that check.
/// If it accepts neither, the error is that of the one which is `nearer`.
pub(crate) fn either_symmetry<R>(
    mut check: impl FnMut(Symmetry) -> Result<R>,
    nearer: impl FnOnce() -> Result<Symmetry>,
) -> Result<(R, Symmetry)> {
    let as_hermitian = match check(Symmetry::Hermitian) {
        Err(error @ Error::NotSymmetric { .. }) => error,
        result => return Ok((result?, Symmetry::Hermitian)),
    };
    match check(Symmetry::Symmetric) {
        Err(Error::NotSymmetric { .. }) if nearer()? == Symmetry::Hermitian => Err(as_hermitian),
        result => Ok((result?, Symmetry::Symmetric)),
    }
}

/// Symmetric if these entries of A − Aᵀ have a smaller sum of moduli than those of A − Aᴴ.
pub(crate) fn nearer_symmetry<T: Scalar>(entries: impl Iterator<Item = Mirrored<T>>) -> Symmetry {
    let gain = |Mirrored { value, mirror, .. }: Mirrored<T>| {
        modulus(value - mirror.conj()) - modulus(value - mirror)
    };
    if entries.map(gain).sum::<f64>() > 0.0 { Symmetry::Symmetric } else { Symmetry::Hermitian }
}

impl<T: Scalar> SparseMatrix<T> {
    /// The [`nearer_symmetry`] of a matrix with both triangles.
    pub(crate) fn nearer_symmetry(&self) -> Symmetry {
        let lower = self.triplets().filter(|&(row, column, _)| row >= column);
        nearer_symmetry(lower.map(|(row, column, value)| {
            let mirror = self.get(column, row).unwrap_or(T::ZERO);
            Mirrored { row, column, value, mirror }
        }))
    }
}

//! The mean of the triangles of M in a pencil K·x = λ·M·x, where M alone does not show that they agree.
//!
//! In a geometric stiffness under shear or bending, the diagonal entries cancel as well as others. The test of
//! `agreement` then has no size to measure their rounding by, but K gives the units of each row. So in the matrix
//! with the entries mᵢⱼ/√(kᵢᵢ·kⱼⱼ), a pair may differ by the tolerance times the greatest entry off the diagonal
//! in either of its rows. The diagonal is left out, so that a huge mass excuses nothing.

use cholla_kernels::magnitude::modulus;
use cholla_support::memory;

use super::{Mirrored, SparseMatrix};
use crate::{Real, Result, Scalar, Symmetry};

/// The roots of K's diagonal entries, or none unless all are positive.
pub(crate) fn diagonal_roots<T: Scalar>(k: &SparseMatrix<T>) -> Result<Vec<f64>> {
    let root = |row| k.get(row, row).map_or(0.0, |entry| entry.re().to_f64().sqrt());
    let roots = memory::collect((0..k.rows()).map(root))?;
    Ok(if roots.iter().all(|&root| root > 0.0) { roots } else { Vec::new() })
}

/// Gives each such pair of a square M with both triangles its mean, or zero if only one of the two is stored.
/// Other pairs stay as they are, and so does all of M without one of the [`diagonal_roots`] for each row.
pub(crate) fn take_close_means<T: Scalar>(
    m: &mut SparseMatrix<T>,
    roots: &[f64],
    tolerance: f64,
) -> Result<()> {
    if roots.len() != m.rows() {
        return Ok(());
    }
    let scaled = |i: usize, j: usize, value: T| modulus(value) / roots[i] / roots[j];
    let mut sizes = memory::zeroed::<f64>(m.rows())?;
    for (i, j, value) in m.triplets().filter(|(i, j, _)| i != j) {
        let size = scaled(i, j, value);
        (sizes[i], sizes[j]) = (sizes[i].max(size), sizes[j].max(size));
    }
    for column in 0..m.columns() {
        for at in m.positions(column) {
            let (row, value) = (m.row_indices()[at] as usize, m.values()[at]);
            let image = m.position(column, row);
            let mirror = image.map_or(T::ZERO, |image| m.values()[image]);
            let difference = scaled(row, column, value - mirror.conj());
            if difference > 0.0 && difference / sizes[row].max(sizes[column]) <= tolerance {
                let mean = Mirrored { row, column, value, mirror }.mean(Symmetry::Hermitian);
                match image {
                    Some(image) => {
                        (m.values_mut()[at], m.values_mut()[image]) = (mean, mean.conj())
                    }
                    None => m.values_mut()[at] = T::ZERO,
                }
            }
        }
    }
    Ok(())
}

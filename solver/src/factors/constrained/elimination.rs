//! Gauss–Jordan elimination with partial pivoting, for a small matrix with at least as many rows as columns.

use cholla_kernels::magnitude::modulus;
use cholla_kernels::reciprocal;

use super::tall::Small;
use crate::{Complex64, Result};

/// The row operations E that turn D⁻¹·M into the identity over rows of zeros, for a diagonal D. For a square M, E·D⁻¹
/// is its inverse.
pub(super) struct Elimination {
    pub operations: Small,
    /// The logarithm of the product of the moduli of the pivots.
    pub log_det: f64,
    /// The first column without a pivot. The elimination stopped there.
    pub singular: Option<usize>,
}

/// `scales` is the diagonal of D.
pub(super) fn eliminate(matrix: &Small, scales: &[f64]) -> Result<Elimination> {
    let (rows, columns) = (matrix.rows(), matrix.columns());
    // Each row of [D⁻¹·M  I] is stored as a column.
    let width = columns + rows;
    let mut work = Small::from_fn(width, rows, |at, row| match at.checked_sub(columns) {
        None => matrix[(row, at)] / scales[row],
        Some(at) => Complex64::from(f64::from(at == row)),
    })?;
    let (mut log_det, mut singular) = (0.0, None);
    for step in 0..columns {
        let size = |row: usize| modulus(work[(step, row)]);
        let best = (step..rows).max_by(|&a, &b| size(a).total_cmp(&size(b)));
        let Some(best) = best.filter(|&best| size(best).is_normal()) else {
            singular = Some(step);
            break;
        };
        log_det += size(best).ln();
        (0..width).for_each(|at| work.values_mut().swap(step * width + at, best * width + at));
        let (above, rest) = work.values_mut().split_at_mut(step * width);
        let (own, below) = rest.split_at_mut(width);
        let inverse = reciprocal(own[step]);
        own.iter_mut().for_each(|entry| *entry *= inverse);
        for row in above.chunks_exact_mut(width).chain(below.chunks_exact_mut(width)) {
            let multiplier = row[step];
            if multiplier != Complex64::ZERO {
                row.iter_mut().zip(&*own).for_each(|(entry, own)| *entry -= multiplier * own);
            }
        }
    }
    let operations = Small::from_fn(rows, rows, |row, column| work[(columns + column, row)])?;
    Ok(Elimination { operations, log_det, singular })
}

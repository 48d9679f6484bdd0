//! The gain H of kriging, the determinant, and the tests that the constraints are suitable.
//!
//! Write G = F·Fᴴ for the inverse of A with the fixed unknowns at zero, so that F = Pᵀ·L⁻ᴴ. Let N be a basis
//! of the null space, and C₂ those combinations of the constraints for which C₂·N = 0. Let U be an
//! orthonormal basis of Fᴴ·C₂ᴴ. The columns of B = [N  F·U] span what is A-orthogonal to the null space of C, so
//!
//! ```text
//! H = B·(C·B)⁻¹,    log det Zᴴ·A·Z = d + 2·log |det C·B| − log det C·Cᴴ,
//! ```
//!
//! where d is the log-determinant without the fixed unknowns, and N is the identity in their rows. For a definite A this H
//! is W·S⁻¹, with W = A⁻¹·Cᴴ and S = C·W. But S is never formed, since it has the square of the condition number of Fᴴ·Cᴴ.

use cholla_engine::Stages;
use cholla_kernels::magnitude::{largest, length, modulus, nearest, widen};
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::elimination::eliminate;
use super::groups::{Group, Groups};
use super::tall::{Small, add_product, block, orthonormalize, product};
use crate::factors::fixed::FixedColumns;
use crate::numeric::Factor;
use crate::{AsDense, DenseMatrix, Error, Real, Result, Scalar};

/// A row of C depends on the earlier ones if its angle with their span is under ε to this power: 2e-10 in
/// double precision, and 5e-5 in single. Results would lose as many digits.
const LEAST_ANGLE: f64 = 0.625;

/// The bound on the errors of a null vector is for the worst case. So a constraint always counts as acting on one if
/// this fraction of its terms is left after they cancel.
const CLEAR_FRACTION: f64 = 0.01;

/// The tolerance of the fixed columns is this many times their likely rounding errors.
const TOLERANCE_MARGIN: f64 = 16.0;

/// C·H may differ from the identity by so much before H is refined.
const MOST_DEVIATION: f64 = 1e-3;

/// The constraints nearly determine a component of z if its row of U has at least this squared length.
const HIGH_LEVERAGE: f64 = 0.9;

/// What is kept for one group.
pub(super) struct Gain<T> {
    pub h: DenseMatrix<T>,
    /// The rows whose component of z the constraints nearly determine.
    pub determined: Vec<u32>,
}

/// The gains, and what the constraints add to the log-determinant.
pub(super) fn gains<T: Scalar>(
    factor: &Factor<T>,
    fixed: &FixedColumns<T>,
    groups: &Groups<T>,
    progress: ProgressCounter,
) -> Result<(Vec<Gain<T>>, f64)> {
    let (mut log_det, part) = (0.0, progress.part(0.25));
    for group in &groups.list {
        log_det -= log_gram_of_independent_rows(group)?;
        progress.check()?;
    }
    // Too few constraints are refused before the null vectors take their memory.
    if let Some(group) = groups.list.iter().find(|own| own.equations.len() < own.fixed.len()) {
        return Err(improper(group, group.equations.len(), fixed));
    }
    let mut nulls = groups.null_vectors(factor, fixed, part)?;
    let mut bases = groups.map(|_, group| group.adjoint())?;
    groups.solve(factor, &mut bases, Stages::FORWARD, part)?;
    let mut responses = groups.map(|number, group| match group.fixed.len() {
        0 => DenseMatrix::zeros(0, 0),
        _ => bases[number].as_dense().to_matrix(),
    })?;
    groups.solve(factor, &mut responses, Stages::BACKWARD, part)?;

    let mut determined = groups.map(|number, group| {
        let (null, basis) = (&mut nulls[number], &mut bases[number]);
        if !group.fixed.is_empty() {
            let weights = weights(group, fixed)?;
            log_det += orthonormalize_with(null, &weights)?;
            let errors = errors(group, null, &responses[number], &weights, fixed.tolerance)?;
            *basis = product(basis, &remaining_combinations(group, null, &errors, fixed)?)?;
        }
        orthonormalize(basis)?;
        progress.check()?;
        high_leverages(basis)
    })?;
    drop(responses);
    groups.solve(factor, &mut bases, Stages::BACKWARD, part)?;

    let gains = groups.map(|number, group| {
        let mut b = std::mem::replace(&mut nulls[number], DenseMatrix::zeros(0, 0)?).into_vec();
        let basis = std::mem::replace(&mut bases[number], DenseMatrix::zeros(0, 0)?);
        memory::extend(&mut b, &basis.into_vec())?;
        let b = DenseMatrix::from_vec(b, group.rows.len(), group.equations.len())?;
        let (h, log_modulus) = right_inverse(group, b)?;
        log_det += 2.0 * log_modulus;
        progress.check()?;
        Ok(Gain { h, determined: std::mem::take(&mut determined[number]) })
    })?;
    Ok((gains, log_det))
}

/// log det C·Cᴴ.
fn log_gram_of_independent_rows<T: Scalar>(group: &Group<T>) -> Result<f64> {
    let lengths = orthonormalize(&mut group.adjoint()?)?;
    let least = T::Real::EPSILON.to_f64().powf(LEAST_ANGLE);
    match lengths.sines.iter().position(|&sine| sine < least) {
        Some(row) => Err(Error::DependentConstraints { row: group.equations[row].index }),
        None => Ok(lengths.log_gram),
    }
}

/// The error for a group's null vector of this number.
fn improper<T>(group: &Group<T>, vector: usize, fixed: &FixedColumns<T>) -> Error {
    let row = group.rows[group.fixed[vector] as usize] as usize;
    Error::ImproperDensity { row, nullity: fixed.rows.len() }
}

/// The scale of each row of a group. A row of zeros has none, and takes the median of the others.
pub(super) fn weights<T>(group: &Group<T>, fixed: &FixedColumns<T>) -> Result<Vec<f64>> {
    let mut weights = memory::collect(group.rows.iter().map(|&row| fixed.weights[row as usize]))?;
    let mut known = memory::collect(weights.iter().copied())?;
    known.retain(|&weight| weight > 0.0);
    let median = match known.len() {
        0 => 1.0,
        len => *known.select_nth_unstable_by(len / 2, f64::total_cmp).1,
    };
    weights.iter_mut().filter(|weight| **weight == 0.0).for_each(|weight| *weight = median);
    Ok(weights)
}

/// Makes the columns orthonormal in the norm with these weights, and returns the logarithm of their Gram determinant there.
pub(super) fn orthonormalize_with<T: Scalar>(
    null: &mut DenseMatrix<T>,
    weights: &[f64],
) -> Result<f64> {
    let scale = |null: &mut DenseMatrix<T>, power: i32| {
        let entries = null.values_mut().iter_mut().zip(weights.iter().cycle());
        entries.for_each(|(entry, weight)| *entry = nearest(widen(*entry) * weight.powi(power)));
    };
    scale(null, 1);
    let log_gram = orthonormalize(null)?.log_gram;
    scale(null, -1);
    Ok(log_gram)
}

/// For each constraint c, a bound on the error of c·z for a null vector z of weighted length one.
///
/// Rounding changes A by some E, and so z by −G·E·z, and c·z by −(G·cᴴ)ᴴ·E·z. `responses` holds G·Cᴴ. Rows in which
/// all null vectors are exactly zero belong to other trees of the factor, and bring no error.
fn errors<T: Scalar>(
    group: &Group<T>,
    null: &DenseMatrix<T>,
    responses: &DenseMatrix<T>,
    weights: &[f64],
    tolerance: f64,
) -> Result<Vec<f64>> {
    let moves = |row: usize| (0..null.columns()).any(|column| null[(row, column)] != T::ZERO);
    let moves = memory::collect((0..null.rows()).map(moves))?;
    let rows = (0..null.rows()).filter(|&row| moves[row]);
    let count = rows.clone().count() as f64;
    Ok(memory::collect(group.equations.iter().enumerate().map(|(column, equation)| {
        let response = rows.clone().map(|row| modulus(responses[(row, column)]) * weights[row]);
        let terms = equation.entries.iter().filter(|entry| moves[entry.0 as usize]);
        let terms = terms.map(|&(row, value)| modulus(value) / weights[row as usize]);
        let clear = CLEAR_FRACTION * terms.clone().sum::<f64>() / count.sqrt();
        let bound = (tolerance / TOLERANCE_MARGIN * length(response)).min(clear);
        let bound = bound.max(4.0 * T::Real::EPSILON.to_f64() * length(terms));
        if bound > 0.0 { bound } else { 1.0 }
    }))?)
}

/// The W for which C₂ᴴ = Cᴴ·W. It refuses a C·N that a change within its `errors` could make rank deficient.
fn remaining_combinations<T: Scalar>(
    group: &Group<T>,
    null: &DenseMatrix<T>,
    errors: &[f64],
    fixed: &FixedColumns<T>,
) -> Result<Small> {
    let (count, nullity) = (errors.len(), null.columns());
    let elimination = eliminate(&group.times(null)?, errors)?;
    let e = &elimination.operations;
    // The first rows of E are a left inverse, whose norm bounds the least singular value.
    let is_large = |&vector: &usize| length((0..count).map(|at| modulus(e[(vector, at)]))) >= 1.0;
    if let Some(vector) = elimination.singular.or_else(|| (0..nullity).rfind(is_large)) {
        return Err(improper(group, vector, fixed));
    }
    let entry = |row: usize, column: usize| e[(nullity + column, row)].conj() / errors[row];
    let size = |column: usize| largest((0..count).map(|row| modulus(entry(row, column))));
    let sizes = memory::collect((0..count - nullity).map(size))?;
    Small::from_fn(count, count - nullity, |row, column| entry(row, column) / sizes[column])
}

/// The rows of U that are nearly of unit length. Their squared lengths sum to its columns, so they are few.
fn high_leverages<T: Scalar>(u: &DenseMatrix<T>) -> Result<Vec<u32>> {
    let (mut squares, mut rows) = (memory::zeroed::<f64>(u.rows())?, Vec::new());
    for column in 0..u.columns() {
        let entries = squares.iter_mut().zip(u.column(column));
        entries.for_each(|(sum, &entry)| *sum += widen(entry).norm_sqr());
    }
    for row in (0..u.rows()).filter(|&row| squares[row] >= HIGH_LEVERAGE) {
        memory::push(&mut rows, row as u32)?;
    }
    Ok(rows)
}

/// H = B·(C·B)⁻¹ and log |det C·B|. One step of Newton's method makes C·H the identity to rounding.
fn right_inverse<T: Scalar>(
    group: &Group<T>,
    mut b: DenseMatrix<T>,
) -> Result<(DenseMatrix<T>, f64)> {
    let (cb, count) = (group.times(&b)?, b.columns());
    let size = |row: usize| largest((0..count).map(|column| modulus(cb[(row, column)])));
    let scales = memory::collect((0..count).map(size))?;
    let dependent = |row: usize| Error::DependentConstraints { row: group.equations[row].index };
    let elimination = eliminate(&cb, &scales)?;
    if let Some(row) = elimination.singular {
        return Err(dependent(row));
    }
    let inverse = |row, column| elimination.operations[(row, column)] / scales[column];
    let h = product(&b, &Small::from_fn(count, count, inverse)?)?;

    let mut deviation = group.times(&h)?;
    (0..count).for_each(|row| deviation[(row, row)] -= 1.0);
    let is_small = |row: usize, column: usize| {
        modulus(deviation[(row, column)]) * scales[column] <= MOST_DEVIATION * scales[row]
    };
    if let Some(row) = (0..count).rfind(|&row| !(0..count).all(|column| is_small(row, column))) {
        return Err(dependent(row));
    }
    b.values_mut().copy_from_slice(h.values());
    add_product(b.values_mut(), -1.0, block(&h), &deviation)?;
    Ok((b, scales.iter().fold(elimination.log_det, |sum, scale| sum + scale.ln())))
}

//! Right-hand sides in double precision for a factor in single, whose range is far smaller.
//!
//! A column whose entries, or whose solution, might leave that range is split into bands of entries
//! of about one size. Each band is scaled by a power of two and solved for as a column of its own,
//! and their solutions are scaled back and summed in double precision.

use super::Solve;
use super::direct::precision;
use crate::failure::{Failure, Result};
use crate::planning::Job;
use cholla::io::MatrixFile;
use cholla::{Complex64, DenseMatrix, ErrorKind, Real, Scalar, SparseMatrix};
use std::collections::BTreeMap;
use std::path::Path;

/// A column stays as it is if each bᵢ and bᵢ/aᵢᵢ is zero or within 2^±this. That leaves a factor of
/// 1/ε to either end of the range, for the condition number.
const SAFE_EXPONENT: f64 = 100.0;

/// The binary orders of magnitude of |bᵢ|/√aᵢᵢ in one band. As √aᵢᵢ lies within 2^±64, a band
/// around 1 is safe.
const BAND_WIDTH: f64 = 64.0;

/// The columns to solve for.
pub struct Sides<T> {
    pub b: DenseMatrix<T>,
    /// How many the user gave.
    pub given: usize,
    /// For each column of `b`, the given one that it is a band of, and the exponent that scales it
    /// back. `None` if they are the given columns.
    bands: Option<Vec<(usize, i32)>>,
}

impl Solve {
    /// B for a factor in `T`. `diagonal` gives the size of A's diagonal entry in a row.
    pub(super) fn sides<T: Scalar>(
        &self,
        file: Option<MatrixFile>,
        rows: usize,
        diagonal: &dyn Fn(usize) -> f64,
    ) -> Result<Sides<T>> {
        if precision::<T>() == "single" {
            return Sides::split(&self.right_hand_side(file, rows)?, diagonal);
        }
        let b = self.right_hand_side::<T>(file, rows)?;
        Ok(Sides { given: b.columns(), b, bands: None })
    }
}

impl<T: Scalar> Sides<T> {
    fn split(b: &DenseMatrix<Complex64>, diagonal: &dyn Fn(usize) -> f64) -> Result<Self> {
        let units = DenseMatrix::from_fn(b.rows(), 1, |row, _| diagonal(row).log2())?;
        // Each entry that is not zero, with its row and the binary logarithms of it and of aᵢᵢ.
        let entries = |column| {
            let all = b.column(column).iter().zip(units.values()).enumerate();
            all.filter(|(_, (entry, _))| **entry != Complex64::ZERO)
                .map(|(row, (entry, &unit))| (row, entry.re.abs().max(entry.im.abs()).log2(), unit))
        };
        let is_safe = |(_, size, unit): (usize, f64, f64)| {
            size.abs().max((size - unit).abs()) <= SAFE_EXPONENT
        };
        let exponents = |column| {
            let width = if entries(column).all(is_safe) { 0.0 } else { BAND_WIDTH };
            entries(column).map(move |(row, size, unit)| {
                (row, (((size - unit / 2.0) / BAND_WIDTH).round() * width) as i32)
            })
        };

        let mut places = BTreeMap::new();
        for column in 0..b.columns() {
            let before = places.len();
            places.extend(exponents(column).map(|(_, exponent)| ((column, exponent), 0)));
            if places.len() == before {
                places.insert((column, 0), 0);
            }
        }
        places.values_mut().enumerate().for_each(|(index, place)| *place = index);
        let mut scaled = DenseMatrix::zeros(b.rows(), places.len())?;
        for column in 0..b.columns() {
            for (row, exponent) in exponents(column) {
                let entry = times_power(b[(row, column)], -exponent);
                scaled[(row, places[&(column, exponent)])] =
                    T::from_parts(Real::nearest(entry.re), Real::nearest(entry.im));
            }
        }
        let is_scaled = places.keys().any(|&(_, exponent)| exponent != 0);
        let bands = is_scaled.then(|| places.into_keys().collect());
        Ok(Self { b: scaled, given: b.columns(), bands })
    }

    /// Writes the solutions for the given columns, from those for [`b`](Self::b).
    pub fn write(&self, job: &mut Job, path: Option<&Path>, x: &DenseMatrix<T>) -> Result<()> {
        match &self.bands {
            None => job.write(path, x),
            Some(bands) if T::IS_COMPLEX => job.write(path, &self.join::<Complex64>(bands, x)?),
            Some(bands) => job.write(path, &self.join::<f64>(bands, x)?),
        }
    }

    fn join<D: Scalar<Real = f64>>(
        &self,
        bands: &[(usize, i32)],
        x: &DenseMatrix<T>,
    ) -> Result<DenseMatrix<D>> {
        let mut sums = DenseMatrix::<D>::zeros(x.rows(), self.given)?;
        for (band, &(column, exponent)) in bands.iter().enumerate() {
            for (sum, entry) in sums.column_mut(column).iter_mut().zip(x.column(band)) {
                let entry = Complex64::new(entry.re().to_f64(), entry.im().to_f64());
                let entry = times_power(entry, exponent);
                *sum += D::from_parts(entry.re, entry.im);
            }
        }
        if !sums.values().iter().all(|sum| sum.is_finite()) {
            return Err(out_of_range("overflows; scale the right-hand side down or the matrix up"));
        }
        let is_lost = |&(column, exponent): &(usize, i32)| {
            exponent < 0 && sums.column(column).iter().all(|sum| sum.abs() < f64::MIN_POSITIVE)
        };
        if bands.iter().any(is_lost) {
            return Err(out_of_range(
                "underflows; scale the right-hand side up or the matrix down",
            ));
        }
        Ok(sums)
    }
}

/// The size of a diagonal entry, or 1 where it is zero.
pub fn diagonal<T: Scalar>(a: &SparseMatrix<T>, row: usize) -> f64 {
    a.get(row, row).map(|entry| entry.abs().to_f64()).filter(|&size| size > 0.0).unwrap_or(1.0)
}

fn out_of_range(how: &str) -> Failure {
    Failure::new(ErrorKind::Unsuitable, format!("the solution {how}"))
}

/// In two steps, since the power itself may be out of range.
fn times_power(number: Complex64, exponent: i32) -> Complex64 {
    number * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
}

//! The null vectors of a semidefinite factor, and the checks on the equations of its fixed unknowns.
//!
//! Let p stand for the rows of the fixed unknowns (the *fixed rows*) and r for the others. A null vector has any z_p, and
//! z_r = −A_rr⁻¹·A_rp·z_p, which takes one solve.

use std::ops::Range;

use cholla_engine::{Stages, relative_noise};
use cholla_kernels::magnitude::{infinity_norm, modulus, widen};
use cholla_kernels::random_entry;
use cholla_ordering::NONE;
use cholla_support::memory;

use crate::numeric::Factor;
use crate::{Complex64, DenseMatrix, DenseRef, Error, Result, Scalar};

/// Before it returns an error, a test allows this multiple of the bound on rounding errors.
pub(super) const WIDE_MARGIN: f64 = 256.0;

/// The columns of each tree of the forest, from the last. `firsts` has the first column of each
/// column's subtree.
pub(super) fn trees(firsts: &[u32]) -> impl Iterator<Item = Range<usize>> {
    let before = |end: usize| Some(firsts[end.checked_sub(1)?] as usize..end);
    std::iter::successors(before(firsts.len()), move |tree| before(tree.start))
}

/// The rows of A that have a null pivot in the factor, in ascending order.
pub(super) fn fixed_rows<T: Scalar>(factor: &Factor<T>) -> Result<Vec<usize>> {
    let (mut rows, order) = (Vec::new(), factor.analysis.plan().permutation.order());
    for (_, &row) in factor.diagonal()?.zip(order).filter(|(entry, _)| entry.is_infinite()) {
        memory::push(&mut rows, row as usize)?;
    }
    rows.sort_unstable();
    Ok(rows)
}

/// The columns of A that belong to the fixed unknowns.
#[derive(Debug)]
pub(super) struct FixedColumns<T> {
    /// Ascending.
    pub rows: Vec<usize>,
    /// The summands of their entries: the row, the column as an index into `rows`, and the value.
    pub entries: Vec<(u32, u32, T)>,
    /// For every row, the square root of its entry of the rounding bound N, divided by the least relative
    /// rounding error. That is about the square root of its diagonal entry.
    pub weights: Vec<f64>,
    /// With those weights, yᴴ·A·z may differ from zero by this times ‖y‖·‖z‖ if y is a null vector.
    pub tolerance: f64,
    /// With those weights, about the greatest length of a null vector whose fixed entry is one.
    pub reach: f64,
}

impl<T: Scalar> FixedColumns<T> {
    pub fn empty() -> Self {
        Self { rows: vec![], entries: vec![], weights: vec![], tolerance: 0.0, reach: 0.0 }
    }

    /// Takes them from the matrix just factored. `roots` are the square roots of the diagonal of N. Every
    /// pivot up to `threshold` was taken as null. `longest` is the greatest squared length of a null vector.
    pub fn new(
        factor: &Factor<T>,
        values: &[T],
        mut roots: Vec<f64>,
        threshold: f64,
        longest: f64,
    ) -> Result<Self> {
        let mut fixed = Self { rows: fixed_rows(factor)?, ..Self::empty() };
        if fixed.rows.is_empty() {
            return Ok(fixed);
        }
        let (least, pattern) = (relative_noise::<T>(0.0), factor.analysis.pattern());
        roots.iter_mut().for_each(|root| *root /= least.sqrt());
        fixed.weights = roots;
        fixed.tolerance = WIDE_MARGIN * least + 16.0 * threshold;
        fixed.reach = longest.max(pattern.order() as f64).sqrt();
        let mut index_of = memory::filled(pattern.order(), NONE)?;
        fixed.rows.iter().enumerate().for_each(|(index, &row)| index_of[row] = index as u32);
        let mut result = Ok(());
        let mut add = |row: u32, column: u32, value: T| {
            let index = index_of[column as usize];
            if index != NONE && value != T::ZERO && result.is_ok() {
                result = memory::push(&mut fixed.entries, (row, index, value));
            }
        };
        pattern.slices().for_each_used_entry(0..pattern.order(), |position, row, column| {
            add(row, column, values[position as usize]);
            if row != column {
                add(column, row, values[position as usize].conj());
            }
        });
        Ok(result.map(|()| fixed)?)
    }

    /// Null vectors. `setting` gives, for each fixed row in turn, the one vector in which it is not
    /// zero, and its value there.
    pub fn null_vectors(
        &self,
        factor: &Factor<T>,
        count: usize,
        setting: &dyn Fn(usize) -> (usize, T),
    ) -> Result<DenseMatrix<T>> {
        let mut z = DenseMatrix::zeros(factor.analysis.order(), count)?;
        for &(row, index, entry) in &self.entries {
            let (vector, value) = setting(index as usize);
            z[(row as usize, vector)] -= entry * value;
        }
        factor.in_place(&mut z, Stages::WHOLE)?;
        for (index, &row) in self.rows.iter().enumerate() {
            let (vector, value) = setting(index);
            z[(row, vector)] = value;
        }
        Ok(z)
    }

    /// Refuses a matrix such as [0 1; 1 0], whose fixed rows do not depend linearly on the others.
    ///
    /// For a null vector z, the fixed rows of A·z are S·z_p, where S is the Schur complement on those
    /// rows. One random z tries all of S at once. `firsts` has the first column of each column's subtree.
    pub fn check_semidefinite(&self, factor: &Factor<T>, firsts: &[u32]) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        // An entry in a row with a zero diagonal is never a rounding error, however small it is.
        let mut rows = self.entries.iter().map(|&(_, index, _)| self.rows[index as usize]);
        if let Some(row) = rows.find(|&row| self.weights[row] == 0.0) {
            return Err(Error::NotSemidefinite { row });
        }
        let setting = |index: usize| {
            let (draw, weight) = (random_entry(index), self.weights[self.rows[index]]);
            (0, T::from_f64(if weight == 0.0 { 0.0 } else { (draw + draw.signum()) / weight }))
        };
        let z = self.null_vectors(factor, 1, &setting)?.into_vec();

        // Rounding reaches a row only from its own connected component.
        let permutation = &factor.analysis.plan().permutation;
        let mut squares: Vec<f64> = memory::zeroed(z.len())?;
        for tree in trees(firsts) {
            let rows = permutation.order()[tree.clone()].iter().map(|&row| row as usize);
            let sum: f64 = rows.map(|row| (modulus(z[row]) * self.weights[row]).powi(2)).sum();
            squares[tree].fill(sum);
        }
        for (&row, product) in self.rows.iter().zip(self.rows_times(&z)?) {
            let squares = squares[permutation.position()[row] as usize];
            if product.norm() > self.tolerance * squares * self.weights[row] {
                return Err(Error::NotSemidefinite { row });
            }
        }
        Ok(())
    }

    /// Refuses a solution that misses the equation of a fixed row by more than rounding.
    pub fn check_consistent(&self, b: DenseRef<T>, x: DenseRef<T>) -> Result<()> {
        for column in 0..if self.rows.is_empty() { 0 } else { b.columns() } {
            let (b, x) = (b.column(column)?, x.column(column)?);
            let sizes = || x.iter().zip(&self.weights).map(|(&x, weight)| modulus(x) * weight);
            let unit = sizes().fold(f64::MIN_POSITIVE, f64::max);
            let length = unit * sizes().map(|size| (size / unit).powi(2)).sum::<f64>().sqrt();
            let largest = infinity_norm(&b);
            for (&row, product) in self.rows.iter().zip(self.rows_times(&x)?) {
                // A row of zeros has no scale, so its residual is compared with the rest of b.
                let weight = self.weights[row];
                let size = if weight == 0.0 { largest } else { self.reach * length * weight };
                let residual = (widen(b[row]) - product).norm();
                if residual > self.tolerance * size {
                    return Err(Error::Inconsistent { row, column, residual });
                }
            }
        }
        Ok(())
    }

    /// The fixed rows of A·x.
    fn rows_times(&self, x: &[T]) -> Result<Vec<Complex64>> {
        let mut products = memory::filled(self.rows.len(), Complex64::ZERO)?;
        for &(row, index, entry) in &self.entries {
            products[index as usize] += widen(entry).conj() * widen(x[row as usize]);
        }
        Ok(products)
    }
}

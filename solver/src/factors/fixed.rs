//! The unknowns that a singular factor fixes at zero: its null vectors, and the checks on the equations that are left out.
//!
//! Let p stand for the rows of the fixed unknowns (the *fixed rows*) and r for the others. A null vector has any z_p, and
//! z_r = −A_rr⁻¹·A_rp·z_p, which takes one solve.

mod consistency;

use cholla_engine::Stages;
use cholla_kernels::Mirror;
use cholla_kernels::magnitude::{infinity_norm, length, modulus, widen};
use cholla_ordering::NONE;
use cholla_support::memory;

use crate::accuracy::solve_out_of_place;
use crate::numeric::Factor;
use crate::saved::{Sink, Source};
use crate::{
    AsDense, AsDenseMut, Complex64, DenseMatrix, DenseMut, DenseRef, Error, Result, Scalar,
};

/// The columns of A that belong to the fixed unknowns.
#[derive(Debug)]
pub(crate) struct FixedColumns<T> {
    /// Ascending.
    pub rows: Vec<usize>,
    /// The summands of their entries: the row, the column as an index into `rows`, and the value.
    pub entries: Vec<(u32, u32, T)>,
    /// For every row, its scale: about the square root of its diagonal entry in a semidefinite matrix, and zero for a row of zeros.
    pub weights: Vec<f64>,
    /// With those weights, yᴴ·A·z may differ from zero by this times ‖y‖·‖z‖ if y is a null vector.
    pub tolerance: f64,
    /// With those weights, about the greatest length of a null vector whose fixed entry is one.
    pub reach: f64,
    pub mirror: Mirror,
}

impl<T: Scalar> FixedColumns<T> {
    pub fn empty() -> Self {
        Self {
            rows: vec![],
            entries: vec![],
            weights: vec![],
            tolerance: 0.0,
            reach: 0.0,
            mirror: Mirror::Conjugate,
        }
    }

    /// The entries of these columns of the matrix just factored. The caller sets the weights and the bounds.
    pub fn of_rows(factor: &Factor<T>, rows: Vec<usize>, values: &[T]) -> Result<Self> {
        let (pattern, mirror) = (factor.analysis.pattern(), factor.store()?.mirror());
        let mut fixed = Self { rows, mirror, ..Self::empty() };
        if fixed.rows.is_empty() {
            return Ok(fixed);
        }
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
                add(column, row, mirror.of(values[position as usize]));
            }
        });
        Ok(result.map(|()| fixed)?)
    }

    /// Writes the sections `FWGT`, `FIDX` and `FVAL` of a saved factor.
    pub fn write(&self, sink: &mut Sink) -> std::io::Result<()> {
        let values = memory::collect(self.entries.iter().map(|entry| entry.2))
            .map_err(std::io::Error::other)?;
        sink.array(b"FWGT", &self.weights)?;
        sink.items(b"FIDX", self.entries.iter().flat_map(|&(row, index, _)| [row, index]))?;
        sink.scalars(b"FVAL", &values)
    }

    /// Reads them for these fixed rows of a factor.
    pub fn read(
        source: &mut Source,
        factor: &Factor<T>,
        rows: Vec<usize>,
        [tolerance, reach]: [f64; 2],
    ) -> Result<Self> {
        let weights: Vec<f64> =
            source.scalars(b"FWGT", if rows.is_empty() { 0 } else { factor.analysis.order() })?;
        let indices: Vec<u32> = source.array(b"FIDX")?;
        let (indices, odd) = indices.as_chunks();
        let values: Vec<T> = source.scalars(b"FVAL", indices.len())?;
        let is_inside = |&[row, index]: &[u32; 2]| {
            (row as usize) < weights.len() && (index as usize) < rows.len()
        };
        let is_sound = odd.is_empty()
            && indices.iter().all(is_inside)
            && weights.iter().chain(&[tolerance, reach]).all(|&number| number >= 0.0);
        source.require(is_sound, "the columns of its fixed unknowns are impossible")?;
        let entries = memory::collect(
            indices.iter().zip(values).map(|(&[row, index], value)| (row, index, value)),
        )?;
        Ok(Self { rows, entries, weights, tolerance, reach, mirror: factor.store()?.mirror() })
    }

    /// The basis of the null space that is the identity in the fixed rows.
    pub fn null_space(&self, factor: &Factor<T>) -> Result<DenseMatrix<T>> {
        factor.store()?;
        let (order, limit) = (factor.analysis.order(), factor.analysis.memory_limit());
        let bytes = (order as u64 * self.rows.len() as u64).saturating_mul(size_of::<T>() as u64);
        Error::check_limit("bytes for the null space", bytes, limit as usize)?;
        self.null_vectors(factor, self.rows.len(), &|index| (index, T::ONE))
    }

    /// A plain solve that refuses an inconsistent system.
    pub fn solve(&self, factor: &Factor<T>, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        let mut solver = factor.solver()?;
        // Like every solve in place, it neither reports nor stops.
        solver.reporter = solver.reporter.filter(|_| b.is_some());
        solve_out_of_place(factor.analysis.order(), b, x, &|b, mut x| {
            solver.solve(Some(b), x.as_dense_mut(), Stages::WHOLE)?;
            self.check_consistent(b, x.as_dense())
        })
    }

    /// The generalized inverse is singular, so as a preconditioner it gives each fixed unknown a step of Jacobi's method.
    pub fn jacobi_step(&self, r: &[T], z: &mut [T]) {
        for &row in &self.rows {
            let weight = self.weights[row];
            let inverse = T::from_f64(if weight > 0.0 { 1.0 / weight } else { 1.0 });
            z[row] = r[row] * inverse * inverse;
        }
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

    /// Refuses a solution that misses the equation of a fixed row by more than rounding.
    fn check_consistent(&self, b: DenseRef<T>, x: DenseRef<T>) -> Result<()> {
        for column in 0..if self.rows.is_empty() { 0 } else { b.columns() } {
            let (b, x) = (b.column(column)?, x.column(column)?);
            let length =
                length(x.iter().zip(&self.weights).map(|(&x, weight)| modulus(x) * weight));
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
    pub fn rows_times(&self, x: &[T]) -> Result<Vec<Complex64>> {
        let mut products = memory::filled(self.rows.len(), Complex64::ZERO)?;
        for &(row, index, entry) in &self.entries {
            products[index as usize] += self.mirror.of(widen(entry)) * widen(x[row as usize]);
        }
        Ok(products)
    }
}

//! The parts of P·A·Pᵀ = L·D·Lᴴ in the units of A, and the determinant.

use cholla_engine::DiagonalBlock;
use cholla_kernels::magnitude::{Scale, nearest};
use cholla_support::memory;

use super::Ldlt;
use crate::{Complex64, Error, MAX_ENTRIES, Result, Scalar, SparseMatrix, Symmetry};

impl<T: Scalar> Ldlt<T> {
    /// The rows in elimination order: row `k` of L stands for row `permutation()[k]` of A. Under threshold pivoting
    /// it depends on the numbers, and so changes with each factorization.
    pub fn permutation(&self) -> Result<Vec<usize>> {
        if let super::Strategy::Static(_) = self.strategy {
            return self.analysis().permutation();
        }
        let mut order = memory::with_capacity(self.analysis().order())?;
        self.factor
            .store()?
            .for_each_block(&mut |block, rows| order.extend(&rows[..block.order()]));
        Ok(order)
    }

    /// L with its unit diagonal, in elimination order, without the entries that are zero.
    pub fn l(&self) -> Result<SparseMatrix<T>> {
        let (store, order, mut count) = (
            self.factor.store()?.in_memory(crate::numeric::AS_MATRIX)?,
            self.analysis().order(),
            0,
        );
        store.for_each_unit_entry(&mut |_, _, entry| count += usize::from(entry != T::ZERO))?;
        Error::check_limit("entries for a sparse matrix", count as u64, MAX_ENTRIES)?;
        let mut position = memory::zeroed::<u32>(order)?;
        (0..).zip(self.permutation()?).for_each(|(step, row)| position[row] = step);
        let (mut starts, mut entries) =
            (memory::with_capacity(order + 1)?, memory::with_capacity(count)?);
        store.for_each_unit_entry(&mut |row, column, entry| {
            if row == column {
                starts.push(entries.len() as u32);
            }
            if entry != T::ZERO {
                entries.push((position[row], entry));
            }
        })?;
        starts.push(count as u32);
        for ends in starts.windows(2) {
            entries[ends[0] as usize..ends[1] as usize].sort_unstable_by_key(|entry| entry.0);
        }
        let rows = memory::collect(entries.iter().map(|entry| entry.0))?;
        SparseMatrix::from_columns(
            order,
            order,
            starts,
            rows,
            memory::collect(entries.iter().map(|entry| entry.1))?,
        )
    }

    /// D in elimination order, with both triangles of its 2 × 2 blocks. A null pivot is a stored zero.
    pub fn block_diagonal(&self) -> Result<SparseMatrix<T>> {
        let (store, order) = (self.factor.store()?, self.analysis().order());
        let exponent = |row: usize| store.exponents().map_or(0, |all| i32::from(all[row]));
        let mut starts: Vec<u32> = memory::with_capacity(order + 1)?;
        let (mut rows, mut values) =
            (memory::with_capacity(2 * order)?, memory::with_capacity(2 * order)?);
        store.for_each_block(&mut |block, own| {
            let (first, count) = (starts.len() as u32, block.order());
            for j in 0..count {
                starts.push(rows.len() as u32);
                for i in 0..count {
                    let entry = match block {
                        DiagonalBlock::Single(pivot) => pivot,
                        DiagonalBlock::Pair(entries) => entries[2 * j + i],
                    };
                    rows.push(first + i as u32);
                    values
                        .push(nearest(Scale::new(-exponent(own[i]) - exponent(own[j])).of(entry)));
                }
            }
        });
        starts.push(rows.len() as u32);
        SparseMatrix::from_columns(order, order, starts, rows, values)
    }

    /// The diagonal of D in elimination order, where D is diagonal and real, as it always is under static pivoting. Any
    /// other D gives [`Error::BlockDiagonal`]: take it from [`block_diagonal`](Self::block_diagonal).
    pub fn d(&self) -> Result<Vec<T::Real>> {
        let d = self.block_diagonal()?;
        if d.values().len() > d.rows() || self.symmetry == Symmetry::Symmetric {
            return Err(Error::BlockDiagonal);
        }
        Ok(memory::collect(d.values().iter().map(|pivot| pivot.re()))?)
    }

    /// The natural logarithm of the magnitude of the determinant, with any shifts and replaced pivots. It is −∞ for a
    /// singular matrix.
    pub fn log_det(&self) -> Result<f64> {
        self.factor.log_det_of_blocks()
    }

    /// The determinant over its magnitude: 1 or −1, a complex number of modulus one for a complex symmetric matrix, or
    /// zero for a singular one.
    pub fn determinant_sign(&self) -> Result<T> {
        let mut sign = Complex64::ONE;
        self.factor.store()?.for_each_block(&mut |block, _| {
            let own = block.relative_determinant();
            sign *= if self.symmetry == Symmetry::Hermitian { own.re.into() } else { own };
            sign /= sign.norm().max(f64::MIN_POSITIVE);
        });
        Ok(nearest(sign))
    }
}

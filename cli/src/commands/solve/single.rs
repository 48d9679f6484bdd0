//! Right-hand sides for a factor of either precision. For one in single precision they are read in
//! double, and the library scales them into its range. The columns of any fixed unknowns are moved to them first.

use super::Solve;
use super::direct::precision;
use crate::failure::Result;
use crate::planning::Job;
use cholla::io::MatrixFile;
use cholla::{
    Complex64, DenseMatrix, Real, Scalar, ScaledRightHandSides, Singletons, SparseMatrix,
};
use std::cell::LazyCell;
use std::path::Path;

pub struct Sides<T> {
    columns: Columns<T>,
    /// Present only if there are some.
    singletons: Option<Singletons>,
}

enum Columns<T> {
    Plain(DenseMatrix<T>),
    /// With the columns before scaling.
    Scaled(ScaledRightHandSides<T>, DenseMatrix<Complex64>),
}

impl Solve {
    /// B for a factor in `T`. `diagonal` gives the size of A's diagonal entry in a row.
    pub(super) fn sides<T: Scalar>(
        &self,
        file: Option<MatrixFile>,
        rows: usize,
        diagonal: &dyn Fn(usize) -> f64,
    ) -> Result<Sides<T>> {
        self.reduced_sides(None, file, rows, diagonal)
    }

    /// B for a matrix that may be indefinite, and may be the rest of one beside its `singletons`.
    pub(super) fn sides_for_ldlt<T: Scalar>(
        &self,
        singletons: Option<Singletons>,
        file: Option<MatrixFile>,
        a: &SparseMatrix<T>,
    ) -> Result<Sides<T>> {
        // Only single precision needs them.
        let sizes = LazyCell::new(|| row_sizes(a));
        let singletons = singletons.filter(|own| !own.rows().is_empty());
        self.reduced_sides(singletons, file, a.rows(), &|row| sizes[row])
    }

    fn reduced_sides<T: Scalar>(
        &self,
        singletons: Option<Singletons>,
        file: Option<MatrixFile>,
        rows: usize,
        diagonal: &dyn Fn(usize) -> f64,
    ) -> Result<Sides<T>> {
        let columns = if precision::<T>() == "double" {
            let mut b = self.right_hand_side(file, rows)?;
            singletons.iter().try_for_each(|own| own.reduce(&mut b))?;
            Columns::Plain(b)
        } else {
            let mut b = self.right_hand_side::<Complex64>(file, rows)?;
            singletons.iter().try_for_each(|own| own.reduce(&mut b))?;
            Columns::Scaled(ScaledRightHandSides::new(&b, diagonal)?, b)
        };
        Ok(Sides { columns, singletons })
    }
}

impl<T: Scalar> Sides<T> {
    /// The columns to solve for.
    pub fn columns(&self) -> &DenseMatrix<T> {
        match &self.columns {
            Columns::Plain(b) => b,
            Columns::Scaled(b, _) => b.columns(),
        }
    }

    /// How many columns the user gave.
    pub fn given(&self) -> usize {
        if let Columns::Scaled(_, given) = &self.columns {
            given.columns()
        } else {
            self.columns().columns()
        }
    }

    /// Writes the solutions for the given columns, from those for [`columns`](Self::columns).
    pub fn write(&self, job: &mut Job, path: Option<&Path>, x: &DenseMatrix<T>) -> Result<()> {
        match &self.columns {
            Columns::Scaled(b, given) if b.is_scaled() || self.singletons.is_some() => {
                if T::IS_COMPLEX {
                    return self.complete(job, path, given, &b.unscale(x)?);
                }
                let real =
                    DenseMatrix::from_fn(given.rows(), given.columns(), |i, j| given[(i, j)].re)?;
                self.complete(job, path, &real, &b.unscale(x)?)
            }
            _ => self.complete(job, path, self.columns(), x),
        }
    }

    /// Writes X with the unknowns of the singletons.
    fn complete<U: Scalar>(
        &self,
        job: &mut Job,
        path: Option<&Path>,
        b: &DenseMatrix<U>,
        x: &DenseMatrix<U>,
    ) -> Result<()> {
        let Some(singletons) = &self.singletons else { return job.write(path, x) };
        let mut x = cholla::AsDense::as_dense(x).to_matrix()?;
        singletons.complete(b, &mut x)?;
        job.write(path, &x)
    }
}

/// The diagonal may be zero, so the greatest entry of each row stands for it.
fn row_sizes<T: Scalar>(a: &SparseMatrix<T>) -> Vec<f64> {
    let mut sizes = vec![0.0f64; a.rows()];
    for (row, column, value) in a.triplets() {
        let size = value.abs().to_f64();
        (sizes[row], sizes[column]) = (sizes[row].max(size), sizes[column].max(size));
    }
    sizes
}

/// The size of a diagonal entry.
pub fn diagonal<T: Scalar>(a: &SparseMatrix<T>, row: usize) -> f64 {
    a.get(row, row).map_or(0.0, |entry| entry.abs().to_f64())
}

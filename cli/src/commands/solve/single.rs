//! Right-hand sides for a factor of either precision. For one in single precision they are read in
//! double, and the library scales them into its range.

use super::Solve;
use super::direct::precision;
use crate::failure::Result;
use crate::planning::Job;
use cholla::io::MatrixFile;
use cholla::{Complex64, DenseMatrix, Real, Scalar, ScaledRightHandSides, SparseMatrix};
use std::path::Path;

pub enum Sides<T> {
    Plain(DenseMatrix<T>),
    /// With the number of columns that the user gave.
    Scaled(ScaledRightHandSides<T>, usize),
}

impl Solve {
    /// B for a factor in `T`. `diagonal` gives the size of A's diagonal entry in a row.
    pub(super) fn sides<T: Scalar>(
        &self,
        file: Option<MatrixFile>,
        rows: usize,
        diagonal: &dyn Fn(usize) -> f64,
    ) -> Result<Sides<T>> {
        if precision::<T>() == "double" {
            return Ok(Sides::Plain(self.right_hand_side(file, rows)?));
        }
        let b = self.right_hand_side::<Complex64>(file, rows)?;
        Ok(Sides::Scaled(ScaledRightHandSides::new(&b, diagonal)?, b.columns()))
    }
}

impl<T: Scalar> Sides<T> {
    /// The columns to solve for.
    pub fn columns(&self) -> &DenseMatrix<T> {
        match self {
            Self::Plain(b) => b,
            Self::Scaled(b, _) => b.columns(),
        }
    }

    /// How many columns the user gave.
    pub fn given(&self) -> usize {
        if let Self::Scaled(_, given) = self { *given } else { self.columns().columns() }
    }

    /// Writes the solutions for the given columns, from those for [`columns`](Self::columns).
    pub fn write(&self, job: &mut Job, path: Option<&Path>, x: &DenseMatrix<T>) -> Result<()> {
        match self {
            Self::Scaled(b, _) if b.is_scaled() && T::IS_COMPLEX => {
                job.write(path, &b.unscale::<Complex64>(x)?)
            }
            Self::Scaled(b, _) if b.is_scaled() => job.write(path, &b.unscale::<f64>(x)?),
            _ => job.write(path, x),
        }
    }
}

/// The size of a diagonal entry.
pub fn diagonal<T: Scalar>(a: &SparseMatrix<T>, row: usize) -> f64 {
    a.get(row, row).map_or(0.0, |entry| entry.abs().to_f64())
}

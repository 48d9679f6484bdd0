//! The public types that an [`Error`](super::Error) carries.

use std::any::Any;
use std::fmt;

use cholla_kernels::Scalar;

/// One half of a square matrix, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The entries whose row is at least their column.
    Lower,
    /// The entries whose row is at most their column.
    Upper,
}

impl Triangle {
    /// Whether the entry lies in this triangle.
    #[inline]
    pub fn contains(self, row: usize, column: usize) -> bool {
        match self {
            Self::Lower => row >= column,
            Self::Upper => row <= column,
        }
    }
}

impl fmt::Display for Triangle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Lower => "lower",
            Self::Upper => "upper",
        })
    }
}

/// How far an iteration got before it gave up.
#[derive(Debug)]
pub struct Unfinished {
    pub(crate) message: String,
    pub(crate) iterations: usize,
    pub(crate) reached: f64,
    /// A `DenseMatrix` of any scalar type.
    pub(crate) best: Box<dyn Any + Send + Sync>,
}

impl Unfinished {
    /// The iterations or steps that it made.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// The error or residual that it reached, or for an [`Integrator`](crate::iterative::Integrator)
    /// the time.
    pub fn reached(&self) -> f64 {
        self.reached
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// How the entries of one triangle of a complex matrix give those of the other.
///
/// Only [`Ldlt`](crate::Ldlt) and [`Schur`](crate::Schur) take a complex symmetric matrix. The two cases are the same for real
/// numbers. The word in the header of a file is an [`io::Symmetry`](crate::io::Symmetry).
///
/// ```
/// use cholla::{Complex64, SparseMatrix, Symmetry};
///
/// let lower = SparseMatrix::from_triplets(2, 2, [(1, 0, Complex64::I)])?;
/// assert_eq!(lower.mirrored()?.get(0, 1), Some(-Complex64::I));
/// assert_eq!(lower.with_symmetry(Symmetry::Symmetric).mirrored()?.get(0, 1), Some(Complex64::I));
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Symmetry {
    /// A = Aᴴ. Mirror images are conjugates, and the diagonal is real.
    #[default]
    Hermitian,
    /// A = Aᵀ. Mirror images are equal, and the diagonal may be complex.
    Symmetric,
}

impl Symmetry {
    /// `A[j, i]`, if `value` is `A[i, j]`.
    #[inline(always)]
    pub(crate) fn mirror<T: Scalar>(self, value: T) -> T {
        if self == Self::Hermitian { value.conj() } else { value }
    }

    /// This symmetry for complex numbers, and Hermitian for real ones.
    pub(crate) fn for_scalar<T: Scalar>(self) -> Self {
        if T::IS_COMPLEX { self } else { Self::Hermitian }
    }
}

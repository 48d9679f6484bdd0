//! The public types that an [`Error`](super::Error) carries.

use std::any::Any;
use std::fmt;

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

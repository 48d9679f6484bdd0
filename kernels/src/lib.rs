//! The SIMD leaf operations of the cholla sparse Cholesky solver.

mod scalar;

pub use scalar::{Real, Scalar};

//! A fast, reproducible sparse Cholesky solver.

mod dense;
mod error;
mod executor;
pub mod generate;
pub mod io;
mod matrix;
mod residual;

pub use cholla_kernels::{Real, Scalar};
pub use num_complex::{Complex32, Complex64};

pub use dense::{AsDense, AsDenseMut, DenseMatrix, DenseMut, DenseRef};
pub use error::{Error, ErrorKind, Result};
pub use executor::{Executor, ExecutorBuilder};
pub use matrix::{
    AsMatrix, AsPattern, Index, MAX_ENTRIES, MAX_ORDER, MatrixRef, PatternRef, SparseMatrix,
    Triangle,
};
pub use residual::backward_error;

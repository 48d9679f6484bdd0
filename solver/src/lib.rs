//! A fast, reproducible sparse Cholesky solver.

mod analysis;
mod cholesky;
mod dense;
mod error;
mod executor;
mod factor;
pub mod generate;
pub mod io;
mod matrix;
mod memory_limit;
mod plan;
mod residual;
mod trace;

pub use cholla_kernels::{Real, Scalar};
pub use num_complex::{Complex32, Complex64};

pub use analysis::{Analysis, AnalysisBuilder, Ordering, PlanSummary};
pub use cholesky::{Cholesky, WeakPivot};
pub use dense::{AsDense, AsDenseMut, DenseMatrix, DenseMut, DenseRef};
pub use error::{Error, ErrorKind, Result};
pub use executor::{Executor, ExecutorBuilder};
pub use matrix::{
    AsMatrix, AsPattern, Index, MAX_ENTRIES, MAX_ORDER, MatrixRef, PatternRef, SparseMatrix,
    Triangle,
};
pub use residual::backward_error;
pub use trace::Trace;

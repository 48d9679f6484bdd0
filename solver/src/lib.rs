//! A fast, reproducible sparse Cholesky and LDLᵀ solver.
//!
//! It solves A·X = B for a sparse symmetric or Hermitian A, definite or not, in `f64`, `f32` or
//! their complex types. Results have the same bits on any number of threads.
//!
//! ```
//! use cholla::{Analysis, Cholesky, backward_error};
//!
//! // Once.
//! let a = cholla::generate::poisson3d::<f64>(10)?;
//! let b = vec![1.0; a.rows()];
//! let mut x = Cholesky::new(&a)?.solve(&b)?;
//! assert!(backward_error(&a, &x, &b)? < 1e-14);
//!
//! // Many times on one pattern: Newton steps, time steps, interior point iterations.
//! let mut factor = Analysis::builder().reuse(10).analyze(&a)?.factor(&a)?;
//! for step in 1..=10 {
//!     factor.refactor(&a.shifted(f64::from(step))?)?;
//!     factor.solve_in_place(&mut x)?;
//! }
//! # Ok::<(), cholla::Error>(())
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | pass a matrix without copying it | [`MatrixRef`], [`DenseRef`], or `sprs` and `faer` types behind their features |
//! | read or write one | [`io`] |
//! | choose the ordering, threads or device | [`AnalysisBuilder`] |
//! | solve for arrays that lie on a GPU | [`Cholesky::solve_on_device`], [`DeviceArray`] |
//! | solve any symmetric system, also with the rows of fixed unknowns | [`AutoFactor`] |
//! | factor an indefinite or a singular matrix | [`Ldlt`], [`SemidefiniteCholesky`] |
//! | change a factor, or solve for a few entries | [`Cholesky::update`], [`Cholesky::refactor_columns`], [`Cholesky::solve_sparse_rows`] |
//! | show progress, or stop early | [`Executor::with_progress`] |
//! | look at the tree and the tasks | [`Analysis::supernodes`], [`Analysis::write_dot`], [`Trace`] |
//! | factor many matrices with one pattern | [`CholeskyBatch`] |
//! | get entries of the inverse, or a Schur complement | [`SelectedInverse`], [`Schur`] |
//! | use an intrinsic prior, or condition on linear constraints | [`SemidefiniteCholesky::sample`], [`Constrained`] |
//! | refine a solution, or factor in half the memory | [`Cholesky::solve_refined`], [`MixedCholesky`] |
//! | factor A·D·Aᴴ + δ·I, or minimise ‖A·x − b‖ | [`NormalEquations`], [`LeastSquares`] |
//! | factor a large 3-D problem in less memory, or on a disk | [`CompressedCholesky`], [`AnalysisBuilder::scratch`] |
//! | factor on a cluster | [`mpi`] |
//! | solve a system too large to factor | [`IncompleteCholesky`] and [`iterative`] |
//! | solve one too large to form | [`Kronecker`] |
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `cuda`, on by default | NVIDIA GPUs, whose libraries are loaded at run time. |
//! | `metis` | METIS itself, as [`Ordering::Metis`]. It needs a C compiler, and one of its headers is LGPL. |
//! | `numpy` | Reading `.npy` and `.npz` files. It needs a C compiler. |
//! | `faer-0_24`, `sprs-0_11` | The matrices of these libraries as arguments, without a copy. |

#![cfg_attr(docsrs, feature(doc_cfg))]

/// Implements `Debug` with a few figures, for a type whose fields are too large to print.
macro_rules! debug_summary {
    ($type:ident $(<$scalar:ident: $bound:ident>)?, |$own:ident| $($name:ident: $value:expr),*) => {
        impl$(<$scalar: $bound>)? std::fmt::Debug for $type$(<$scalar>)? {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let ($own, mut fields) = (self, formatter.debug_struct(stringify!($type)));
                fields$(.field(stringify!($name), &$value))*.finish_non_exhaustive()
            }
        }
    };
}

// Each module imports only those above it, which `tests/product/layout.rs` checks. The blank lines
// keep rustfmt from sorting them.
mod error;

mod runtime;

mod matrix;

mod files;

mod analysis;

mod numeric;

mod accuracy;

mod saved;

mod factors;

mod methods;

pub mod mpi;

pub mod io;

pub use cholla_kernels::{Real, Scalar};
pub use num_complex::{Complex32, Complex64};

pub use accuracy::range::{ScaledRightHandSides, check_underflow, checked_backward_error};
pub use accuracy::refinement::Refined;
pub use accuracy::residual::backward_error;
pub use analysis::compression::Compression;
pub use analysis::device_options::Device;
pub use analysis::device_summary::DeviceSummary;
pub use analysis::devices::{
    CudaLibrary, DeviceInfo, cuda_libraries, devices, search_cuda_wheels_in, unusable_devices,
};
pub use analysis::structure::Supernode;
pub use analysis::trace::{Trace, TracedTask};
pub use analysis::{Analysis, AnalysisBuilder, Ordering, PlanSummary};
pub use error::{Error, ErrorKind, Result, Symmetry, Triangle};
pub use factors::auto::{AutoFactor, CholeskyOrLdlt};
pub use factors::cholesky::Work;
pub use factors::cholesky::{Cholesky, CholeskyBatch, WeakPivot};
pub use factors::compressed::{CompressedCholesky, CompressionSummary};
pub use factors::constrained::{Constrained, Constraints, DetachedConstrained};
pub use factors::incomplete::{IncompleteCholesky, IncompleteCholeskyBuilder};
pub use factors::inverse::{Invertible, SelectedInverse};
pub use factors::ldlt::{Inertia, Ldlt, LdltBuilder, Sign};
pub use factors::mixed::{Fallback, MixedCholesky};
pub use factors::schur::Schur;
pub use factors::semidefinite::{SemidefiniteCholesky, SemidefiniteCholeskyBuilder};
pub use matrix::dense::{AsDense, AsDenseMut, DenseMatrix, DenseMut, DenseRef};
pub use matrix::{
    AsMatrix, AsPattern, DoubleScalar, Index, MAX_ENTRIES, MAX_ORDER, MatrixRef, PatternRef,
    Singletons, SparseMatrix, generate,
};
pub use methods::iterative;
pub use methods::kronecker::{Kronecker, KroneckerBuilder, Kronmult, KronmultItem};
pub use methods::normal::{
    LeastSquares, LeastSquaresBuilder, LeastSquaresSolution, NormalEquations,
    NormalEquationsBuilder,
};
pub use numeric::{CudaStream, DeviceArray, DeviceMatrix};
pub use runtime::{Executor, ExecutorBuilder, Phase, Progress};

/// The instruction set of the kernels in use: `"avx512"`, `"avx2"`, `"neon"` or `"portable"`.
///
/// It is the best that the processor has, unless the environment variable `CHOLLA_SIMD` names
/// another that it has. Results may differ in their last bits from one to another.
pub fn simd_level() -> &'static str {
    cholla_kernels::Kernels::<f64>::best().level().name()
}

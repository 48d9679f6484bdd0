//! One factorization across the ranks of an MPI job, with the bits of one process.
//!
//! Each rank passes its own consecutive rows of A, of B and of X, and the ranges of the ranks follow each other. MPI is
//! loaded at run time, so a program that does not use this module needs none. The manual's page on MPI says how to run a job.
//!
//! ```no_run
//! use cholla::SparseMatrix;
//! use cholla::mpi::{Analysis, Communicator};
//!
//! let world = Communicator::world()?;
//! // This rank's rows of the lower triangle of a tridiagonal matrix.
//! let (order, rows) = (1000, world.even_rows(1000));
//! let diagonal = rows.clone().map(|row| (row - rows.start, row, 4.0));
//! let beside = rows.clone().filter(|&row| row > 0).map(|row| (row - rows.start, row - 1, -1.0));
//! let a = SparseMatrix::from_triplets(rows.len(), order, diagonal.chain(beside))?;
//!
//! let factor = Analysis::new(&world, &a)?.factor(&a)?;
//! let x: Vec<f64> = factor.solve(&vec![1.0; rows.len()])?;
//! # Ok::<(), cholla::Error>(())
//! ```
//!
//! A call that is marked *collective* must be made by all ranks, in the same order. If it fails on one rank, it returns that
//! error on all. The other calls send nothing.

mod analysis;
mod communicator;
mod errors;
mod factor;
mod residual;
mod routes;
mod rows;
mod symmetry;

pub use analysis::Analysis;
pub use communicator::{Communicator, default_threads};
pub use factor::Factor;
pub use residual::{backward_error, checked_backward_error};

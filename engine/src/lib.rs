//! The supernodal engine of the cholla sparse Cholesky solver.
//!
//! It takes a supernode tree and slices of numbers. It knows nothing of files, or of the matrices and
//! the errors that cholla's users see. A [`Plan`] is made once for a pattern, and a [`Factor`] follows it.
//!
//! Each module imports only those above it:
//!
//! | module | its job |
//! | --- | --- |
//! | `error` | What can go wrong. |
//! | `underflow` | The rule for tiny numbers. |
//! | `plan` | Panels, updates and task DAGs, from the pattern alone. |
//! | `store` | The panel store, which owns L. |
//! | `placement` | Which panels a device computes, and which leave its memory when that is full. |
//! | `cuda` | The operations on a GPU, and the streams that run them. |
//! | `factorize` | The driver, assembly, updates, pivot strategies and scaling. |
//! | `solve` | Forward and backward substitution, and the test for a singular matrix. |
//! | `inverse` | The selected inverse. |
//! | `modify` | Updates and downdates. |
//! | `factor` | One factor, with its state between calls. |

// A test checks this order. The blank lines keep rustfmt from sorting it.
mod error;

mod underflow;

mod plan;

mod store;

mod placement;

mod cuda;

mod factorize;

mod solve;

mod inverse;

mod modify;

mod factor;

pub use cuda::{Offload, Schedule};
pub use error::{Error, Result};
pub use factor::{Batch, Factor};
pub use factorize::Pivoting;
pub use inverse::Inverse;
pub use placement::Cut;
pub use plan::{Matrix, PanelInfo, Panels, Pattern, Plan, UNUSED, WorkDone, supernode_cost};
pub use solve::{
    DenseLayout, InverseIteration, LeastEigenvalue, Solver, SparseColumns, Stages, Sweeps,
    noise_roots, relative_noise,
};
pub use store::PanelStore;

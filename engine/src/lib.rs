//! The supernodal engine of the cholla sparse Cholesky solver.
//!
//! It takes a supernode tree and slices of numbers. It knows nothing of files, or of the matrices and
//! the errors that cholla's users see. A [`Plan`] is made once for a pattern, and a [`Factor`] follows it.

// Each module imports only those above it, which `tests/product/layout.rs` checks. The blank lines
// keep rustfmt from sorting them.
mod error;

mod underflow;

mod plan;

mod store;

mod placement;

mod cuda;

mod balance;

mod factorize;

mod solve;

mod inverse;

mod modify;

mod factor;

pub use balance::Matching;
pub use cuda::{Offload, Schedule};
pub use error::{Error, Result, check_finite};
pub use factor::{Balancing, Batch, Factor, Kept, Scratch, Shares, Version};
pub use factorize::{Pivoting, ThresholdPivoting};
pub use inverse::Inverse;
pub use placement::Cut;
pub use plan::{
    Distribution, Matrix, Message, PanelInfo, Panels, Pattern, Plan, UNUSED, WorkDone,
    cluster_widths, squared_lengths, supernode_cost,
};
pub use solve::{
    Divisor, InverseIteration, LeastEigenvalue, Solver, SparseColumns, Stages, Sweeps, noise_roots,
    relative_noise,
};
pub use store::{Counts, DiagonalBlock, Interchanges, PanelStore};

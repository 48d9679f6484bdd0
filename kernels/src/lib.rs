//! The leaf operations of the cholla sparse Cholesky solver.
//!
//! A factor is made of dense panels ([`Panel`]). A block of a panel lies by columns while it is
//! assembled and updated ([`Kernels::update`]). potrf or trsm then factors it into the layout
//! that every later kernel reads. One source serves the four [`Scalar`] types and every [`Level`]
//! of instruction set, chosen at run time. Nothing here knows of threads or trees.

mod dense;
mod dispatch;
pub mod general;
pub mod kronecker;
mod level;
pub mod low_rank;
pub mod magnitude;
pub mod masked;
mod scalar;
mod self_check;
mod simd;
#[cfg(test)]
mod tests;
pub mod vectors;

pub use dense::column::{Tail, factor_column, update_column, update_from_column};
pub use dense::factor::Assembled;
pub use dense::growth::is_narrow_bounded;
pub use dense::middle::{Middle, Mirror, SIGNED_LEN, Signed};
pub use dense::negligible::drop_negligible;
pub use dense::pack::pack;
pub use dense::panel::{MAX_NARROW_WIDTH, MAX_WIDTH, Panel, Shape};
pub use dense::pivots::{Diagonal, Pivot, PivotRule, Pivots};
pub use dense::probe::{ProbeSubstitution, random_entry};
pub use dense::rotations::{Direction, Rotation, RotationSweep};
pub use dense::slivers::{Slivers, SliversMut};
pub use dense::substitute::{Substitution, backward_narrow, forward_narrow};
pub use dense::update::{UpdateSource, UpdateTarget};
pub use dispatch::Kernels;
pub use level::Level;
pub use scalar::{Real, Scalar, reciprocal};
pub use simd::{MAX_LANES, prefetch};

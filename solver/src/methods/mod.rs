//! Methods that are built on the factors.

pub mod iterative;
pub(crate) mod kronecker;
pub(crate) mod normal;

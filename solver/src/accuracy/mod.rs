//! How good a solution is, and how to improve it.

pub(crate) mod condition;
pub(crate) mod refinement;
pub(crate) mod residual;

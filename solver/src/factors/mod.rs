//! The public factors.

pub(crate) mod auto;
pub(crate) mod cholesky;
pub(crate) mod compressed;
pub(crate) mod constrained;
mod fixed;
pub(crate) mod incomplete;
mod inexact;
pub(crate) mod inverse;
pub(crate) mod ldlt;
pub(crate) mod mixed;
mod rounded;
pub(crate) mod schur;
pub(crate) mod semidefinite;

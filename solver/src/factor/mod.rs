//! The numbers of a factor, and the engine that computes and uses them.

pub(crate) mod buffer;
pub(crate) mod numeric;
pub(crate) mod scratch;
pub(crate) mod solve;
pub(crate) mod storage;
pub(crate) mod sweeps;

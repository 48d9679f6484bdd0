//! Kernels on the dense panels of a supernodal factor.

mod chunk;
pub(crate) mod column;
pub(crate) mod factor;
pub(crate) mod growth;
pub(crate) mod middle;
pub(crate) mod negligible;
pub(crate) mod pack;
pub(crate) mod panel;
pub(crate) mod pivots;
pub(crate) mod probe;
pub(crate) mod rotations;
pub(crate) mod sliver_sweeps;
pub(crate) mod slivers;
pub(crate) mod substitute;
pub(crate) mod substitute_many;
pub(crate) mod tile;
pub(crate) mod update;

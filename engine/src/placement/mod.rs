//! Who computes and holds which panel, where a device takes the top of the tree and the CPU the leaf subtrees.
//!
//! `cut` chooses that top. `split` lists the CPU's tasks and the device's rows. `arena` plans eviction
//! from the device's memory to the host's.

mod arena;
mod cut;
mod split;

pub(crate) use arena::Arena;
pub use cut::Cut;
pub(crate) use split::{Gather, Split, Supernode};

//! The numeric factorization: left-looking and supernodal, by following the plan.
//!
//! | file | its job |
//! | --- | --- |
//! | `driver` | Runs the tasks of a whole, partial, stopped, batched or device factorization. |
//! | `ranks` | The messages of a run on several ranks, and how its failures spread. |
//! | `tasks`, `gather` | What one task does, for the CPU's panels and for a device's. |
//! | `assembly`, `update`, `pivoting` | The three stages of every block. |
//! | `threshold`, `front`, `small_front` | Threshold pivoting: the test of each panel, delayed columns, and the search for pivots. |
//! | `compression`, `low_rank_update` | Block low rank: how a block is compressed, and how it updates others. |
//! | `scaling` | The scaling of a tiny matrix, and the threshold for negligible entries. |
//! | `stale`, `fingerprints` | Which panels a partial refactorization must compute. |
//! | `complement` | What a stopped factorization does with the panels that it keeps. |
//! | `probe` | The first step of the test for a singular matrix. |
//! | `workspace` | Each worker's scratch. |

mod assembly;
mod complement;
mod compression;
mod delayed;
mod driver;
mod fingerprints;
mod front;
mod gather;
mod low_rank_update;
mod pivoting;
mod probe;
mod ranks;
mod scaling;
mod small_front;
mod stale;
mod tasks;
#[cfg(test)]
mod tests;
mod threshold;
mod update;
mod workspace;

pub(crate) use compression::Compression;
pub(crate) use driver::{Factorization, Selection, Summary, TaskGraph, run};
pub(crate) use fingerprints::Fingerprints;
pub use pivoting::Pivoting;
pub(crate) use probe::ProbeVectors;
pub(crate) use scaling::Scaling;
pub(crate) use stale::{panels_with_entries, work_of};
pub use threshold::ThresholdPivoting;
pub(crate) use threshold::{DelayBuffers, Delays};
pub(crate) use workspace::Workspace;

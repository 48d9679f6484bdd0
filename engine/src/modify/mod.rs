//! Updates and downdates: the rotations along the paths, and what a factor must then remember.

mod rotate;
mod state;

pub(crate) use rotate::{PathSweep, WorkVectors};
pub(crate) use state::ModificationState;

//! What each worker needs beside the factor while it factors.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cholla_kernels::SIGNED_ROOM;
use cholla_support::{Buffer, memory};

use crate::plan::Plan;
use crate::{Result, Scalar};

/// A worker's scratch.
pub(crate) struct Scratch<T> {
    /// For each row of the block at hand, its place there. Other rows hold stale places.
    pub row_map: Vec<u32>,
    /// The block at hand, while it is open.
    pub block: Buffer<T>,
    /// For L·S·Lᴴ, room for part of a source times its signs.
    pub signed: Buffer<T>,
}

/// The scratch of each worker.
pub(crate) struct Workspace<T>(Vec<Mutex<Scratch<T>>>);

impl<T: Scalar> Workspace<T> {
    pub fn new(threads: usize) -> Result<Self> {
        let scratch = |_| {
            Mutex::new(Scratch {
                row_map: Vec::new(),
                block: Buffer::default(),
                signed: Buffer::default(),
            })
        };
        Ok(Self(memory::collect((0..threads).map(scratch))?))
    }

    /// Allocates for every worker, so that one who first joins a later run need not. Pages that a
    /// worker never touches take no memory.
    pub fn prepare(&self, plan: &Plan) -> Result<()> {
        (0..self.0.len()).try_for_each(|worker| self.scratch(worker, plan).map(drop))
    }

    /// Gives every worker the room that signs need.
    pub fn prepare_signs(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|scratch| {
            Ok(scratch
                .get_mut()
                .unwrap_or_else(PoisonError::into_inner)
                .signed
                .grow(SIGNED_ROOM)?)
        })
    }

    /// A worker's scratch, allocated if this is its first use.
    pub fn scratch(&self, worker: usize, plan: &Plan) -> Result<MutexGuard<'_, Scratch<T>>> {
        let mut scratch = self.0[worker].lock().unwrap_or_else(PoisonError::into_inner);
        if scratch.row_map.is_empty() {
            scratch.block.grow(plan.tasks.scratch_len)?;
            scratch.row_map = memory::zeroed(plan.panels.order())?;
        }
        Ok(scratch)
    }
}

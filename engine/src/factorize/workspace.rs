//! What each worker needs beside the factor while it factors.

use std::sync::{Mutex, MutexGuard};

use cholla_kernels::{SIGNED_LEN, Scalar};
use cholla_support::{Buffer, lock, memory};

use super::compression::OPERANDS_LEN;
use super::threshold::FrontScratch;
use crate::Result;
use crate::plan::Plan;

/// A worker's scratch.
pub(crate) struct Scratch<T> {
    /// For each row of the block at hand, its relative index there. Other rows hold stale ones.
    pub row_map: Vec<u32>,
    /// The block at hand, while it is assembled and updated.
    pub block: Buffer<T>,
    /// For L·S·Lᴴ, a copy of part of a source times its signs. For a compressed factor, the factors of
    /// its low-rank products.
    pub operands: Buffer<T>,
    pub(super) front: FrontScratch<T>,
}

/// The scratch of each worker.
pub(crate) struct Workspace<T>(Vec<Mutex<Scratch<T>>>);

impl<T: Scalar> Workspace<T> {
    pub fn new(threads: usize, has_signs: bool, is_compressed: bool) -> Result<Self> {
        let mut all = memory::with_capacity(threads)?;
        for _ in 0..threads {
            let operands = match (has_signs, is_compressed) {
                (true, _) => Buffer::new(SIGNED_LEN)?,
                (_, true) => Buffer::new(OPERANDS_LEN)?,
                _ => Buffer::default(),
            };
            let (row_map, block, front) = Default::default();
            all.push(Mutex::new(Scratch { row_map, block, operands, front }));
        }
        Ok(Self(all))
    }

    /// Allocates for every worker, so that a worker that first joins a later run need not. Pages that a
    /// worker never touches take no memory.
    pub fn prepare(&self, plan: &Plan) -> Result<()> {
        (0..self.0.len()).try_for_each(|worker| self.scratch(worker, plan).map(drop))
    }

    /// Gives back all that grows with the matrix.
    pub fn release(&self) {
        for mut scratch in self.0.iter().map(lock) {
            (scratch.row_map, scratch.block, scratch.front) = Default::default();
        }
    }

    /// Gives back the memory of the fronts.
    pub fn release_fronts(&self) {
        self.0.iter().for_each(|scratch| lock(scratch).front = FrontScratch::default());
    }

    /// A worker's scratch, allocated if this is its first use.
    pub fn scratch(&self, worker: usize, plan: &Plan) -> Result<MutexGuard<'_, Scratch<T>>> {
        let mut scratch = lock(&self.0[worker]);
        if scratch.row_map.is_empty() {
            scratch.block.grow(plan.scratch_len())?;
            scratch.row_map = memory::zeroed(plan.panels.order())?;
        }
        Ok(scratch)
    }
}

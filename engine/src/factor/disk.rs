//! How a factor on disk divides its memory limit.
//!
//! The limit must hold the panels that are in memory, the schedule that moves them, and the workspace of a
//! factorization. The schedule grows as the panels' share shrinks, so that share is found by trying.

use std::sync::Arc;

use cholla_kernels::{Kernels, SIGNED_LEN, Scalar};
use cholla_scheduler::Executor;
use cholla_support::scratch::{PAGE, ScratchFolder};
use cholla_support::system_memory::release_freed;

use super::Factor;
use crate::placement::windows::{least_memory, schedule};
use crate::plan::Plan;
use crate::store::{Format, LEAST_SPARE, PanelStore, Schedule};
use crate::{Error, Result};

/// For each try at a factor with signs: the part of the free memory that its panels take, and the spare room of its
/// segments. Fronts, D and the delayed columns that have no room take the rest of the memory.
const WITH_SIGNS: [(f64, f64); 4] = [(0.75, LEAST_SPARE), (0.5, 0.5), (0.25, 2.0), (0.0, 4.0)];

/// The part of that rest that is set aside for the gaps which many growing vectors leave in the heap.
const HEAP_GAPS: f64 = 0.25;

/// Where the part of a factor goes that passes a limit.
#[derive(Clone, Copy)]
pub struct Scratch<'a> {
    /// The folder.
    pub folder: &'a Arc<ScratchFolder>,
    /// The bytes of memory for the factor and its workspace.
    pub limit: u64,
}

/// A factor on disk, before it is known how much memory its panels get.
struct Budget<'a> {
    plan: &'a Plan,
    format: Format,
    scalar_bytes: u64,
    /// The bytes of all but those panels and the schedule, and the part of them that outlasts a factorization.
    workspace: u64,
    kept: u64,
    /// The part of the workspace for the blocks of a panel, which threshold pivoting keeps until all have passed.
    for_blocks: u64,
}

impl<'a> Budget<'a> {
    fn new<T: Scalar>(plan: &'a Plan, threads: usize, spare: Option<f64>) -> Self {
        let format = Format::new::<T>(Kernels::<T>::best().lanes(), spare);
        let (order, panels) = (plan.panels.order(), plan.panels.len());
        let (scalar, real) = (size_of::<T>(), size_of::<T::Real>());
        // The offsets and the addresses, the diagonal, and a checksum for each page.
        let whole = PanelStore::<T>::bytes(plan, false) as usize;
        let checksums = whole / PAGE * size_of::<u32>();
        let mut kept = 2 * panels * size_of::<usize>() + order * real + checksums * 9 / 8;
        // Large buffers end inside a huge page.
        kept += (whole / 128).min(2 << 20);
        // Each worker's map of rows and block, and the vectors of the probe.
        let mut factoring = threads * (order * size_of::<u32>() + plan.scratch_len() * scalar);
        if spare.is_some() || Factor::<T>::can_probe(order) {
            factoring += (threads + 1) * order * scalar;
        }
        // The test for a singular matrix comes afterwards: its roots, its iterate and a solve.
        let mut testing = order * (size_of::<f64>() + scalar) + plan.solve_tasks.unknowns * scalar;
        let for_blocks = spare.map_or(0, |_| format.largest_segment(plan) * scalar);
        if spare.is_some() {
            // The signs and the scaling, what became of each panel, and the operands of each worker.
            kept += order * (3 + real) + panels * 24 + threads * SIGNED_LEN * scalar + checksums;
            factoring += for_blocks;
            testing += 8 * order * scalar;
        }
        let workspace = (kept + factoring.max(testing)) as u64;
        Self {
            plan,
            format,
            scalar_bytes: scalar as u64,
            workspace,
            kept: kept as u64,
            for_blocks: for_blocks as u64,
        }
    }

    /// The schedule for panels with so many bytes, or with the least that will do. Its `budget` is set.
    fn schedule(&self, bytes: u64) -> Result<Schedule> {
        let scalars = usize::try_from(bytes / self.scalar_bytes).unwrap_or(usize::MAX);
        let memory = scalars.max(least_memory(self.plan, self.format));
        let mut schedule = schedule(self.plan, self.format, memory)?;
        schedule.budget =
            self.workspace + schedule.bytes() as u64 + schedule.memory as u64 * self.scalar_bytes;
        Ok(schedule)
    }

    /// A schedule within a limit, whose panels take about this `part` of what they could.
    fn schedule_within(&self, limit: u64, part: f64) -> Result<Schedule> {
        let mut for_schedule = 2 * self.plan.tasks.bytes() as u64;
        loop {
            let free = limit.saturating_sub(self.workspace + for_schedule);
            let schedule = self.schedule((part * free as f64) as u64)?;
            if schedule.budget <= limit {
                return Ok(schedule);
            }
            if schedule.memory == least_memory(self.plan, self.format) {
                return Err(Error::TooLittleMemory { needed: schedule.budget, limit });
            }
            for_schedule = for_schedule.max(schedule.bytes() as u64) * 5 / 4;
        }
    }
}

impl<T: Scalar> Factor<T> {
    /// Like [`allocate`](Self::allocate), for a factor that keeps within a limit by using a disk. The file is made when the
    /// factor is computed or loaded.
    pub fn allocate_on_disk(
        plan: &Arc<Plan>,
        executor: &Executor,
        has_signs: bool,
        scratch: Scratch,
    ) -> Result<Self> {
        Self::with_shares(plan, executor, has_signs.then_some(0), scratch)
    }

    /// `attempt` is the index among [`WITH_SIGNS`] of a factor with signs.
    fn with_shares(
        plan: &Arc<Plan>,
        executor: &Executor,
        attempt: Option<usize>,
        Scratch { folder, limit }: Scratch,
    ) -> Result<Self> {
        let (part, spare) = attempt.map(|index| WITH_SIGNS[index]).unzip();
        let budget = Budget::new::<T>(plan, executor.threads(), spare);
        let mut schedule = budget.schedule_within(limit, part.unwrap_or(1.0))?;
        schedule.budget += (HEAP_GAPS * (limit - schedule.budget) as f64) as u64;
        // A run counts these as it takes them.
        schedule.budget -= budget.for_blocks;
        release_freed();
        let store = PanelStore::on_disk(plan, attempt.is_some(), (schedule, folder))?;
        Ok(Self {
            next_attempt: attempt.map_or(0, |own| own + 1),
            ..Self::with_store(store, executor)?
        })
    }

    /// The least limit under which a factor on disk can be made with so many threads, if no column is delayed.
    pub fn least_memory(plan: &Plan, threads: usize, has_signs: bool) -> Result<u64> {
        let budget = Budget::new::<T>(plan, threads, has_signs.then_some(LEAST_SPARE));
        Ok(budget.schedule(0)?.budget)
    }

    /// The bytes of the file of a factor without signs under this limit.
    pub fn file_bytes(plan: &Plan, threads: usize, limit: u64) -> Result<u64> {
        let schedule = Budget::new::<T>(plan, threads, None).schedule_within(limit, 1.0)?;
        Ok(schedule.file_pages as u64 * PAGE as u64)
    }

    /// Leaves more of the limit to the delayed columns of a factor with signs, by putting more of its panels on disk.
    /// It is then invalid. The result is false if it can do no more, and is as it was.
    pub fn make_room(&mut self, scratch: Scratch) -> Result<bool> {
        if self.next_attempt == WITH_SIGNS.len() {
            return Ok(false);
        }
        match Self::with_shares(&self.store.plan, &self.executor, Some(self.next_attempt), scratch)
        {
            Err(Error::TooLittleMemory { .. }) => Ok(false),
            other => {
                *self = Self { refuses_singular: self.refuses_singular, ..other? };
                release_freed();
                Ok(true)
            }
        }
    }

    /// The bytes of memory that count against its limit.
    pub fn memory_bytes(&self) -> u64 {
        self.store.memory_bytes()
    }

    /// Whether a part of it is kept in a scratch file.
    pub fn is_on_disk(&self) -> bool {
        self.store.disk.is_some()
    }

    /// Makes a factor on disk write out all its panels, until it is next computed. Returns the bytes of memory that it keeps.
    pub fn give_up_memory(&self) -> Result<u64> {
        let Some(disk) = &self.store()?.disk else { return Ok(self.memory_bytes()) };
        disk.give_up_memory()?;
        let (schedule, threads) = (&disk.schedule, self.executor.threads());
        let kept = Budget::new::<T>(&self.store.plan, threads, schedule.segments.format.spare).kept;
        Ok(kept + (schedule.bytes() + schedule.buffer * size_of::<T>()) as u64)
    }

    /// On disk, the workspaces of a factorization and of the tests after it take turns in the same part of the limit.
    pub(super) fn release_workspaces(&mut self) {
        if self.is_on_disk() {
            self.workspace.release();
            (self.pool, self.probe, self.inverse_iteration) = Default::default();
            release_freed();
        }
    }
}

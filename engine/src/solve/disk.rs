//! The sweeps of a factor on disk. Each segment is read once in a sweep, for all the columns.
//!
//! # Who owns what
//!
//! The steps of one task follow each other, so they own what that task would. A step has waited for its read, and the next
//! read into the same memory waits for the step.

use std::sync::Arc;

use cholla_kernels::Scalar;
use cholla_scheduler::RunOptions;

use super::sweeps::{Swept, Unknowns};
use super::{Solver, Sweeps};
use crate::Result;
use crate::placement::sweep_schedule;
use crate::store::{Disk, Step};

impl<T: Scalar> Solver<'_, T> {
    pub(super) fn sweep_on_disk(
        &self,
        disk: &Disk<T>,
        passes: &[Unknowns<T>],
        (sweeps, swept): Swept,
        options: RunOptions,
    ) -> Result<()> {
        let (plan, held) = (self.plan(), &mut *disk.hold());
        let schedule = match held.sweeps.clone() {
            Some(schedule) => schedule,
            None => {
                let memory = (&disk.pages(held), disk.schedule.buffer);
                let schedule = Arc::new(sweep_schedule(plan, memory, self.executor.threads())?);
                held.sweeps.insert(schedule).clone()
            }
        };
        let (pages, tasks) = (&disk.pages(held), &plan.solve_tasks.list);
        let options = RunOptions { serial: false, ..options };
        Ok(self.executor.run(&schedule.dag, options, |index, worker| {
            let Step { node, ref panels, ref extent, is_read } = schedule.steps[index];
            let skipped = if node < tasks.len() { Sweeps::Backward } else { Sweeps::Forward };
            if sweeps == skipped {
                return Ok(());
            }
            if is_read {
                let runs = &mut tasks[node % tasks.len()].runs_among(panels, swept);
                // SAFETY: see "Who owns what".
                return unsafe { self.store.read_runs((pages, extent), runs) };
            }
            // SAFETY: likewise. The passes have different workspaces.
            unsafe {
                let l = self.store.view_of(pages, extent);
                match passes {
                    [only] => self.substitute((l, panels), only, (node, swept), worker),
                    _ => worker.team(passes.len(), |pass, worker| {
                        self.substitute((l, panels), &passes[pass], (node, swept), worker)
                    }),
                }
            }
            Ok(())
        })?)
    }
}

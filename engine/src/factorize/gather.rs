//! Assembles one of a device's panels on the CPU: its entries of A, less the updates of its sources
//! in the leaf subtrees. Only the rows that those touch are held, and a team shares a tall panel.

use std::ops::Range;
use std::ptr::null;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use cholla_gpu::ChunkOrder;
use cholla_kernels::{MAX_LANES, Scalar, UpdateTarget};
use cholla_ordering::NONE;
use cholla_scheduler::Worker;
use cholla_support::{Shared, lock};

use super::driver::ReadyTask;
use super::workspace::Scratch;
use crate::Result;
use crate::placement::{Gather, Split};
use crate::plan::{LARGEST_BLOCK, Update};

impl<T: Scalar> ReadyTask<'_, T> {
    /// Leaves a panel's touched rows in the store for the device to fetch, and its diagonal of A in `diagonal`.
    pub(super) fn gather(
        self,
        split: &Split,
        gather: &Gather,
        diagonal: Shared<T::Real>,
        worker: &Worker,
    ) -> Result<()> {
        let info = self.l.plan.panels.infos[gather.panel];
        if info.first_column() > self.failed_column.load(Relaxed) {
            return Ok(());
        }
        // Whole vectors of rows, so that the padding fits too.
        let (size, vectors) = (MAX_LANES * info.width(), gather.relative.len().div_ceil(MAX_LANES));
        let chunks = || ChunkOrder::Forward.chunks(0..vectors, size, LARGEST_BLOCK - MAX_LANES);
        let failure = Mutex::new(Ok(()));
        worker.team(chunks().count(), |piece, worker| {
            let chunk = chunks().nth(piece).expect("each piece is a chunk");
            let rows = chunk.start * MAX_LANES..gather.relative.len().min(chunk.end * MAX_LANES);
            match self.workspace.scratch(worker.index(), self.l.plan) {
                Ok(mut scratch) => self.gather_rows((split, gather), rows, diagonal, &mut scratch),
                Err(error) => *lock(&failure) = Err(error),
            }
        });
        std::mem::replace(&mut lock(&failure), Ok(()))
    }

    /// Some of a gather's rows: the whole diagonal block, or none of it.
    fn gather_rows(
        &self,
        (split, gather): (&Split, &Gather),
        rows: Range<usize>,
        diagonal: Shared<T::Real>,
        scratch: &mut Scratch<T>,
    ) {
        let (plan, panel) = (self.l.plan, gather.panel);
        let (info, relative) =
            (plan.panels.infos[panel], &split.indices[gather.relative.clone()][rows.clone()]);
        let row_at = |index: usize| plan.panels.row(info, index);
        let (width, stride) = (info.width(), rows.len().next_multiple_of(self.l.kernels.lanes()));
        let (values, row_map) = (&mut scratch.block[..stride * width], &mut scratch.row_map[..]);
        values.fill(T::ZERO);
        for (own, &index) in relative.iter().enumerate() {
            row_map[row_at(index as usize) as usize] = own as u32;
        }
        let held = relative[0] as usize..=relative[relative.len() - 1] as usize;
        let row_in_block =
            |index| held.contains(&index).then(|| row_map[row_at(index) as usize] as usize);
        self.assemble((panel, plan.entries.range(panel)), (values, stride), row_in_block);
        if rows.start == 0 {
            // SAFETY: this piece owns these columns' entries.
            let diagonal = unsafe { diagonal.write(gather.first_pivot, width) };
            (0..width).for_each(|column| diagonal[column] = values[column * stride + column].re());
        }

        let mut target = UpdateTarget { values, stride, columns: info.columns(), row_map };
        let is_on_cpu = |update: &&Update| split.task_of[update.source as usize] != NONE;
        for update in plan.updates.list(panel).iter().filter(is_on_cpu) {
            let (source, tail) = (update.source as usize, update.source_rows(&plan.panels));
            let from_end = |row: u32| (tail.len() - tail.partition_point(|&own| own < row)) as u32;
            let part = [from_end(row_at(*held.start())), from_end(row_at(*held.end()) + 1)];
            if part[0] > part[1] {
                self.update(&mut target, source, (update.rows, part), null(), &mut []);
            }
        }

        // SAFETY: the gather owns its panel, and this piece these rows.
        let stored = |row, column, len| unsafe {
            self.l.for_upload(panel, gather.relative.len(), (row, column), len)
        };
        for row in rows.start..width {
            for (column, entry) in stored(row, 0, row + 1).iter_mut().enumerate() {
                *entry = target.values[column * stride + row];
            }
        }
        let top = rows.start.max(width);
        for (column, values) in target.values.chunks(stride).enumerate() {
            stored(top, column, rows.end - top)
                .copy_from_slice(&values[top - rows.start..rows.len()]);
        }
    }
}

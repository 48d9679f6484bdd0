//! The update: a factored source is subtracted from an assembled block.

use std::ptr::null;

use cholla_kernels::{
    Middle, Scalar, Signed, Tail, UpdateSource, UpdateTarget, prefetch, update_column,
    update_from_column,
};

use super::driver::ReadyTask;
use crate::plan::{BlockTask, PanelInfo};
use crate::store::PivotedPanel;

/// The most rows for which a single column's update is faster in scalars than in the kernel.
const SHORT_COLUMN: u32 = 8;

/// How many updates lie between a prefetch and its use.
const UPDATES_AHEAD: usize = 3;

/// Whether a panel is one column without padding, which is done in scalars.
#[inline(always)]
pub(super) fn is_column(info: PanelInfo) -> bool {
    info.width() == 1 && !info.shape().packed
}

impl<T: Scalar> ReadyTask<'_, T> {
    /// Applies one source of the task. `first_column` and `rows` count back from the source's last row.
    /// `upcoming` is prefetched meanwhile. An exact L·Lᴴ needs no workspace for `operands`.
    #[inline(always)]
    pub(super) fn update(
        &self,
        target: &mut UpdateTarget<T>,
        source: usize,
        (first_column, rows): (u32, [u32; 2]),
        upcoming: *const T,
        operands: &mut [T],
    ) {
        if source >= self.first_kept {
            return;
        }
        if self.is_pivoted(source) {
            return self.update_from_pivoted(target, source, (first_column, rows), operands);
        }
        let info = self.l.plan.panels.infos[source];
        if is_column(info) && rows == [first_column, 0] && first_column <= SHORT_COLUMN {
            return update_from_column(target, self.column_tail(source, first_column as usize));
        }
        if self.is_compressed(info) {
            return self.update_from_compressed(
                target,
                source..source + 1,
                (first_column, rows),
                operands,
            );
        }
        // SAFETY: a source of a ready task is factored.
        let (panel, negative) =
            unsafe { (self.l.source(source, info.shape(), first_column), self.l.signs(info)) };
        let below = self.l.plan.panels.below(info);
        let relative = |from_end: u32| below.len() - from_end as usize;
        let (first_column, rows) = (relative(first_column), relative(rows[0])..relative(rows[1]));
        let source = UpdateSource { panel, below, first_column, rows, upcoming };
        let Some(negative) = negative else { return self.l.kernels.update(target, &source) };
        let middle = Middle::Signs(negative);
        self.l.kernels.update_signed(target, &source, &mut Signed { middle, workspace: operands });
    }

    /// Applies the last `rows` of a source to a target that [is one column](is_column).
    #[inline(always)]
    pub(super) fn update_one_column(
        &self,
        target: &mut UpdateTarget<T>,
        (source, rows): (usize, u32),
        operands: &mut [T],
    ) {
        if is_column(self.l.plan.panels.infos[source]) && !self.is_pivoted(source) {
            update_column(target.values, target.row_map, self.column_tail(source, rows as usize));
        } else {
            self.update(target, source, (rows, [rows, 0]), null(), operands);
        }
    }

    /// Whether pivoted panels stand in place of a source.
    #[inline(always)]
    pub(super) fn is_pivoted(&self, source: usize) -> bool {
        // SAFETY: a source of a ready task is factored.
        unsafe { self.l.outcome(source) }.arena().is_some()
    }

    #[inline(never)]
    fn update_from_pivoted(
        &self,
        target: &mut UpdateTarget<T>,
        source: usize,
        (first_column, rows): (u32, [u32; 2]),
        workspace: &mut [T],
    ) {
        let mirror = self.delays.as_ref().map(|delays| delays.options.mirror).unwrap_or_default();
        // SAFETY: a source of a ready task is factored, and nothing is stored meanwhile.
        let Some(parts) = (unsafe { self.l.pivoted_panels(source) }) else { return };
        for PivotedPanel { l: panel, d, below, .. } in parts {
            let relative = |from_end: u32| below.len() - from_end as usize;
            let (first_column, rows) =
                (relative(first_column), relative(rows[0])..relative(rows[1]));
            let source = UpdateSource { panel, below, first_column, rows, upcoming: null() };
            self.l.kernels.update_signed(
                target,
                &source,
                &mut Signed { middle: Middle::Blocks(d, mirror), workspace },
            );
        }
    }

    /// The last `count` entries of a source that [is one column](is_column).
    #[inline(always)]
    pub(super) fn column_tail(&self, source: usize, count: usize) -> Tail<'_, T> {
        let info = self.l.plan.panels.infos[source];
        // SAFETY: a source of a ready task is factored.
        let (values, negative) =
            unsafe { (self.l.column_tail(source, info, count), self.l.signs(info).is_some()) };
        Tail { values, rows: &self.l.plan.panels.below(info)[info.below() - count..], negative }
    }

    /// Applies the sources of a block's task. Other tasks factored them long ago, so they are prefetched.
    #[inline(always)]
    pub(super) fn update_block(
        &self,
        target: &mut UpdateTarget<T>,
        task: &BlockTask,
        operands: &mut [T],
    ) {
        let updates = &self.l.tasks.block_updates[task.updates.clone()];
        if is_column(self.l.plan.panels.infos[task.panel as usize]) {
            for update in updates {
                for source in update.sources.clone() {
                    self.update_one_column(
                        target,
                        (source as usize, update.first_column),
                        operands,
                    );
                }
            }
            return;
        }
        for (index, update) in updates.iter().enumerate() {
            if let Some(later) = updates.get(index + 2 * UPDATES_AHEAD) {
                self.l.prefetch_address(later.sources.start as usize);
            }
            if let Some(later) = updates.get(index + UPDATES_AHEAD) {
                let source = later.sources.start as usize;
                self.prefetch_source(source, [later.first_column, later.rows[0]]);
            }
            let (mut sources, rows) = (update.sources.clone(), (update.first_column, update.rows));
            if self.compression.is_some() {
                let infos = &self.l.plan.panels.infos[sources.start as usize..sources.end as usize];
                let first = sources.start as usize;
                let count = infos.iter().take_while(|info| info.is_cluster()).count();
                if count > 0 {
                    self.update_from_compressed(target, first..first + count, rows, operands);
                    sources.start += count as u32;
                }
            }
            for source in sources {
                let next = if source + 1 < update.sources.end {
                    Some((source + 1, update.rows[0]))
                } else {
                    updates.get(index + 1).map(|next| (next.sources.start, next.rows[0]))
                };
                // SAFETY: it is a source of this task.
                let upcoming = next
                    .map_or(null(), |(next, row)| unsafe { self.l.address(next as usize, row) });
                self.update(target, source as usize, rows, upcoming, operands);
            }
        }
    }

    /// Prefetches the start of both operands in a small source.
    #[inline(always)]
    fn prefetch_source(&self, source: usize, first_rows: [u32; 2]) {
        let info = self.l.plan.panels.infos[source];
        for from_end in first_rows {
            prefetch(&self.l.plan.panels.rows[info.rows().end - from_end as usize]);
            // SAFETY: it is a source of this task.
            let first = unsafe { self.l.address(source, from_end) };
            let stride = if info.shape().packed { self.l.kernels.lanes() } else { info.below() };
            for column in 0..info.width().min(16) {
                prefetch(first.wrapping_add(column * stride));
            }
        }
    }
}

//! Assembly: the entries of A go into a block that lies by columns.

use std::hint::select_unpredictable;
use std::ops::Range;

use cholla_kernels::{Scalar, prefetch};

use super::Factorization;
use super::fingerprints::visit_and_hash;

/// How many entries of A lie between a prefetch and its use.
const ENTRIES_AHEAD: usize = 24;

impl<T: Scalar> Factorization<'_, T> {
    /// Adds some of a panel's entries to a block of zeros, and returns their hash if that is wanted.
    /// `row_in_block` maps a relative index in the panel to one in the block, if the block has that row.
    #[inline(always)]
    pub(super) fn assemble(
        &self,
        (panel, entries): (usize, Range<usize>),
        (block, stride): (&mut [T], usize),
        row_in_block: impl Fn(usize) -> Option<usize>,
    ) -> u64 {
        let all = self.l.plan.entries.items();
        let runs = entries.map(|index| {
            if let Some(later) = all.get(index + ENTRIES_AHEAD) {
                prefetch(self.a.as_ptr().wrapping_add(later.position()));
            }
            all[index]
        });
        let mut add = |row: usize, column: usize, value| {
            if let Some(row) = row_in_block(row) {
                block[column * stride + row] += value;
            }
        };
        let mut hash = 0u64;
        if let Some(delays) = &self.delays {
            let (panels, info) = (&self.l.plan.panels, self.l.plan.panels.infos[panel]);
            let (first, width, below) = (info.first_column(), info.width(), panels.below(info));
            let (a, scales, mirror) = (self.a, self.l.scales, delays.options.mirror);
            let scale = |index: usize| scales[index];
            for run in runs {
                run.for_each_mirrored(a, mirror, |row, column, value| {
                    let under = below.get(row.saturating_sub(width)).map_or(0, |&row| row as usize);
                    let index = select_unpredictable(row < width, first + row, under);
                    add(row, column, value.scale(scale(index)).scale(scale(first + column)));
                });
            }
            if let Some(shifts) = delays.options.shifts {
                for (column, index) in (first..first + width).enumerate() {
                    let shift = shifts[self.l.plan.row_of(index)] * scale(index) * scale(index);
                    add(column, column, T::from_real(shift));
                }
            }
        } else if self.hashes.is_some() {
            for run in runs {
                let own = visit_and_hash(run, self.a, &mut add);
                // A run that is in two blocks counts in the first.
                hash = hash.wrapping_add(if row_in_block(run.row()).is_some() { own } else { 0 });
            }
        } else {
            for run in runs {
                run.for_each(self.a, &mut add);
            }
        }
        hash
    }
}

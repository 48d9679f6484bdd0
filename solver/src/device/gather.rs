//! Prepares one of the device's panels on the CPU: its entries of A, less the updates of its sources
//! in the light subtrees. Only the rows that those touch are held, and a team shares a tall panel.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use cholla_gpu::ChunkOrder;
use cholla_kernels::{MAX_LANES, Shape, Target};
use cholla_ordering::NONE;
use cholla_scheduler::Worker;
use cholla_support::Shared;

use super::split::{GATHERED_AT_ONCE, Gather, Split};
use crate::factor::numeric::Factorization;
use crate::factor::scratch::Scratch;
use crate::{Result, Scalar};

pub(super) struct Gatherer<'a, T: Scalar> {
    pub factorization: &'a Factorization<'a, T>,
    pub split: &'a Split,
    /// Receives the diagonal of A in the device's columns.
    pub diagonal: Shared<'a, T::Real>,
}

impl<T: Scalar> Gatherer<'_, T> {
    /// Leaves a panel's touched rows in its own place in L, without padding, for the device to fetch.
    pub fn gather(&self, gather: &Gather, worker: &Worker) -> Result<()> {
        let run = &self.factorization.run;
        let info = run.plan.panels.infos[gather.panel];
        if info.first_column() > run.failed_column.load(Relaxed) {
            return Ok(());
        }
        // Whole vectors of rows, so that the padding fits too.
        let (size, vectors) = (MAX_LANES * info.width(), gather.places.len().div_ceil(MAX_LANES));
        let chunks = || ChunkOrder::Forward.chunks(0..vectors, size, GATHERED_AT_ONCE - MAX_LANES);
        let failure = Mutex::new(Ok(()));
        worker.team(chunks().count(), |piece, worker| {
            let chunk = chunks().nth(piece).expect("each piece is a chunk");
            let rows = chunk.start * MAX_LANES..gather.places.len().min(chunk.end * MAX_LANES);
            match self.factorization.workspace.scratch(worker.index(), run.plan) {
                Ok(mut scratch) => self.gather_rows(gather, rows, &mut scratch),
                Err(error) => *failure.lock().unwrap_or_else(PoisonError::into_inner) = Err(error),
            }
        });
        failure.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Some of a gather's rows: the whole triangle, or none of it.
    fn gather_rows(&self, gather: &Gather, rows: Range<usize>, scratch: &mut Scratch<T>) {
        let run = &self.factorization.run;
        let panels = &run.plan.panels;
        let info = panels.infos[gather.panel];
        let places = &self.split.indices[gather.places.clone()][rows.clone()];
        let (width, stride) = (info.width(), rows.len().next_multiple_of(run.kernels.lanes()));
        let (values, row_map) = (&mut scratch.block[..stride * width], &mut scratch.row_map[..]);
        values.fill(T::ZERO);
        for (own, &place) in places.iter().enumerate() {
            row_map[panels.row(info, place as usize) as usize] = own as u32;
        }

        let held = places[0] as usize..=places[places.len() - 1] as usize;
        for entries in run.plan.entries.list(gather.panel) {
            entries.for_each(run.a, |place, column, value| {
                if held.contains(&place) {
                    let own = row_map[panels.row(info, place) as usize] as usize;
                    values[column * stride + own] += value;
                }
            });
        }
        if rows.start == 0 {
            // SAFETY: this piece owns these columns' entries.
            let diagonal = unsafe { self.diagonal.write(gather.first_pivot, width) };
            (0..width).for_each(|column| diagonal[column] = values[column * stride + column].re());
        }

        let (first, last) = (panels.row(info, *held.start()), panels.row(info, *held.end()));
        let mut target = Target { values, stride, columns: info.columns(), row_map };
        for update in run.plan.updates.list(gather.panel) {
            let source = update.source as usize;
            if self.split.bundle_of[source] == NONE {
                continue;
            }
            let below = panels.below(panels.infos[source]);
            let tail = &below[below.len() - update.rows as usize..];
            let from_end = |row: u32| (tail.len() - tail.partition_point(|&own| own < row)) as u32;
            let part = [from_end(first), from_end(last + 1)];
            if part[0] > part[1] {
                run.update(&mut target, source, update.rows, part, std::ptr::null(), &mut []);
            }
        }

        let shape = Shape { width, height: gather.places.len(), packed: false };
        // SAFETY: the gather owns its panel, which is no shorter than `shape`, and this piece these rows.
        let home = |row, column, len| unsafe {
            run.l.write(run.offsets[gather.panel] + shape.index(row, column, 1), len)
        };
        for row in rows.start..width {
            for (column, entry) in home(row, 0, row + 1).iter_mut().enumerate() {
                *entry = target.values[column * stride + row];
            }
        }
        let top = rows.start.max(width);
        for (column, values) in target.values.chunks(stride).enumerate() {
            home(top, column, rows.end - top)
                .copy_from_slice(&values[top - rows.start..rows.len()]);
        }
    }
}

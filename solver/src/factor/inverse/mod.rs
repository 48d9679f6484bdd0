//! The selected inverse: Z = (L·Lᴴ)⁻¹ on the pattern of L. Erisman and Tinney, Comm. ACM 18(3),
//! 1975; by supernodes as in Lin and others, ACM TOMS 37(4), 2011. It takes twice the operations of
//! the factorization, and about the memory of the factor.
//!
//! For a panel with columns J and rows R under them, let M = `L[J, J]`⁻¹ and U = `L[R, J]`·M. Then
//!
//! ```text
//! G = Z[R, R]·U,    Z[R, J] = −G,    Z[J, J] = Mᴴ·M + Uᴴ·G,
//! ```
//!
//! and all of `Z[R, R]` lies in the panel's ancestors. So the tree is walked from its root, by the
//! tasks of the backward sweep.
//!
//! # Who owns what
//!
//! A region writes its own panels of Z. It reads those of its ancestors, which it finished earlier
//! or waited for. `dense` says how a team shares one panel.

mod ancestors;
mod dense;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cholla_kernels::general::Products;
use cholla_scheduler::{ProgressCounter, RunOptions, Worker};
use cholla_support::{Buffer, Shared, memory};

use super::storage::Storage;
use crate::plan::{PanelInfo, Panels};
use crate::{Analysis, Error, Phase, Real, Result, Scalar};
use ancestors::Ancestors;
use dense::{Step, TILE, scratch_lens};

/// The least multiply-adds in a panel that a team shares: about 100 µs, against four starts of a
/// team and a second reading of `Z[R, R]`.
const LEAST_SHARED: usize = 1 << 21;

/// The multiply-adds between two reports to the progress counter, which all workers write: about 50 µs.
const REPORTED_WORK: f64 = 1e6;

/// The numbers of Z, in elimination order, and the room to compute them again.
pub(crate) struct Inverse<T> {
    pub analysis: Analysis,
    /// Where each panel starts. It lies by columns, with unused room above its diagonal.
    offsets: Vec<usize>,
    /// The panel of each column.
    owners: Vec<u32>,
    /// The sum of [`work_of`] over the panels.
    work: f64,
    values: Buffer<T>,
    scratch: Vec<Scratch<T>>,
}

/// What a worker needs beside Z.
struct Scratch<T> {
    /// For the panel that it leads.
    strips: Mutex<Buffer<T>>,
    /// For the piece at hand, which may be part of another worker's panel.
    tile: Mutex<Buffer<T>>,
}

/// About the multiply-adds of a panel. Finding a row among its ancestors counts as a hundred.
fn work_of(info: &PanelInfo) -> f64 {
    let (width, below) = (info.width() as f64, info.below() as f64);
    width * (below + width).powi(2) + 100.0 * (below + 1.0)
}

fn lock<T>(buffer: &Mutex<Buffer<T>>) -> MutexGuard<'_, Buffer<T>> {
    buffer.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Scalar> Inverse<T> {
    /// Room for the inverse of any factor with this analysis, if the two fit its memory limit.
    pub fn allocate(analysis: &Analysis) -> Result<Self> {
        let plan = analysis.plan();
        let mut len = 0;
        let offsets = memory::collect(plan.panels.infos.iter().map(|info| {
            let start = len;
            len += info.width() * info.shape().height;
            start
        }))?;
        analysis.check_room_beside_factor::<T>(len)?;
        let (strips, tile) = scratch_lens(&plan.panels);
        let workers = if plan.regions.list.len() > 1 { analysis.executor().threads() } else { 1 };
        let mut scratch = memory::with_capacity(workers)?;
        for _ in 0..workers {
            let (strips, tile) = (Buffer::new(strips)?.into(), Buffer::new(tile)?.into());
            scratch.push(Scratch { strips, tile });
        }
        let (owners, values) = (plan.panels.owners()?, Buffer::new(len)?);
        let work = plan.panels.infos.iter().map(work_of).sum();
        Ok(Self { analysis: analysis.clone(), offsets, owners, work, values, scratch })
    }

    /// Inverts a factor that follows this analysis.
    ///
    /// Entries far from the diagonal decay into subnormal numbers, as those of L do, and are
    /// flushed to zero. If the diagonal spans so much that this could matter, the work is done again.
    pub fn compute(&mut self, l: &Storage<T>) -> Result<()> {
        let reporter = self.analysis.public_executor().clone();
        let mut run =
            |flush| reporter.in_phase(Phase::Inversion, |progress| self.run(l, flush, progress));
        if !run(true)? {
            return Ok(());
        }
        run(false)?;
        // No entry exceeds both of its diagonal entries, and each is a term of one of them.
        let rows = self.analysis.plan().permutation.order();
        match (0..rows.len()).rev().find(|&step| !self.diagonal(step).is_finite()) {
            Some(step) => {
                let row = rows[step] as usize;
                Err(Error::not_finite("the inverse", row, row, self.diagonal(step)))
            }
            None => Ok(()),
        }
    }

    /// Tells whether a diagonal entry was extreme.
    fn run(
        &mut self,
        l: &Storage<T>,
        flush_subnormals: bool,
        progress: ProgressCounter,
    ) -> Result<bool> {
        let plan = self.analysis.plan();
        let z = Ancestors {
            panels: &plan.panels,
            offsets: &self.offsets,
            owners: &self.owners,
            values: Shared::new(&mut self.values),
        };
        let run = Run { z, l, products: Products::of(l.kernels), scratch: &self.scratch, progress };
        let (regions, extreme) = (&plan.regions, AtomicBool::new(false));
        let serial = self.scratch.len() == 1;
        // The DAG's costs are those of a solve, so its tasks count their own work.
        let options = RunOptions { serial, progress: progress.part(0.0), ..RunOptions::default() };
        self.analysis.executor().run(&regions.dag, options, |task, worker| {
            // The first half of the tasks is the forward sweep's.
            let Some(region) = task.checked_sub(regions.list.len()) else { return Ok(()) };
            let strips = &mut lock(&run.scratch[worker.index()].strips)[..];
            let may_share = region >= regions.light && worker.threads() > 1;
            let mut done = 0.0;
            for panel in regions.list[region].panels.nodes().rev() {
                run.panel(panel, strips, worker, may_share);
                if run.is_extreme(panel) {
                    extreme.store(true, Relaxed);
                }
                done += work_of(&plan.panels.infos[panel]);
                if done >= REPORTED_WORK {
                    progress.advance(std::mem::take(&mut done) / self.work);
                    progress.check()?;
                }
            }
            progress.advance(done / self.work);
            Ok::<(), Error>(())
        })?;
        Ok(extreme.into_inner())
    }

    /// `Z[step, step]`.
    pub fn diagonal(&self, step: usize) -> T {
        self.column(step).1[0]
    }

    /// `Z[row, column]` for `row >= column`, if L has that entry.
    pub fn get(&self, row: usize, column: usize) -> Option<T> {
        let (info, values) = self.column(column);
        let end = info.columns().end as usize;
        if row < end {
            return Some(values[row - column]);
        }
        let under = self.panels().below(info).binary_search(&(row as u32)).ok()?;
        Some(values[end - column + under])
    }

    /// The rows and numbers of a column, from its diagonal down.
    pub fn entries(&self, column: usize) -> impl Iterator<Item = (u32, T)> {
        let (info, values) = self.column(column);
        let below = self.panels().below(info).iter().copied();
        (column as u32..info.columns().end).chain(below).zip(values.iter().copied())
    }

    /// The panel of a column, and the column's numbers from its diagonal down.
    fn column(&self, column: usize) -> (PanelInfo, &[T]) {
        let panel = self.owners[column] as usize;
        let info = self.panels().infos[panel];
        let (place, height) = (column - info.first_column(), info.shape().height);
        (info, &self.values[self.offsets[panel] + place * height..][place..height])
    }

    fn panels(&self) -> &Panels {
        &self.analysis.plan().panels
    }
}

struct Run<'a, T: Scalar> {
    z: Ancestors<'a, T>,
    l: &'a Storage<T>,
    products: Products<T>,
    scratch: &'a [Scratch<T>],
    /// A large panel looks at it between its bands, and is left unfinished if it says to stop.
    progress: ProgressCounter<'a>,
}

impl<T: Scalar> Run<'_, T> {
    fn panel(&self, panel: usize, strips: &mut [T], worker: &Worker, may_share: bool) {
        let shape = self.z.panels.infos[panel].shape();
        if shape.width == 1 && !shape.packed && shape.height <= TILE {
            return self.column(panel);
        }
        let step = Step::new(self, panel, strips);
        if may_share && shape.width.saturating_mul(shape.height.pow(2)) >= LEAST_SHARED {
            step.run_in_team(worker, self.scratch);
        } else {
            step.run_alone(&mut lock(&self.scratch[worker.index()].tile));
        }
    }

    /// A short panel of one column, in scalars, which reads its ancestors where they lie.
    fn column(&self, panel: usize) {
        let info = self.z.panels.infos[panel];
        let (rows, values) = (self.z.panels.below(info), self.l.panel(panel, info.shape()).values);
        let (reciprocal, l) = (values[0].re(), &values[1..=rows.len()]);
        // SAFETY: this task owns the panel.
        let own = unsafe { self.z.values.write(self.z.offsets[panel], 1 + rows.len()) };
        let (diagonal, sums) = own.split_at_mut(1);
        sums.fill(T::ZERO);
        let mut gain = T::Real::ONE;
        for k in 0..rows.len() {
            let (column, mut places) = self.z.column(rows[k]);
            let mut sum = sums[k] + column[places.of(rows[k])] * l[k];
            for i in k + 1..rows.len() {
                let entry = column[places.of(rows[i])];
                sums[i] += entry * l[k];
                sum += entry.conj() * l[i];
            }
            gain += (l[k].conj() * sum).re();
            sums[k] = -sum.scale(reciprocal);
        }
        diagonal[0] = T::from_real(gain * reciprocal * reciprocal);
    }

    /// Whether a finished panel has a diagonal entry whose square is not a normal number. Between
    /// such bounds, what is flushed lies far below the rounding of any entry that it would reach.
    fn is_extreme(&self, panel: usize) -> bool {
        let shape = self.z.panels.infos[panel].shape();
        // SAFETY: this task owns the panel.
        let own = unsafe { self.z.values.read(self.z.offsets[panel], shape.width * shape.height) };
        (0..shape.width).any(|column| {
            let entry = own[column * shape.height + column].re();
            !(T::Real::MIN_POSITIVE..=T::Real::MAX).contains(&(entry * entry))
        })
    }
}

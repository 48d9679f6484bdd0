//! The selected inverse: Z = (L·D·Lᴴ)⁻¹ on the planned pattern of L. Erisman and Tinney, Comm. ACM 18(3),
//! 1975; by supernodes as in Lin and others, ACM TOMS 37(4), 2011. It takes twice the operations of
//! the factorization, and about the memory of the factor.
//!
//! For a panel with columns J and rows R under them, let M = `L[J, J]`⁻¹ and U = `L[R, J]`·M. Then
//!
//! ```text
//! G = Z[R, R]·U,    Z[R, J] = −G,    Z[J, J] = Mᴴ·D⁻¹·M + Uᴴ·G,
//! ```
//!
//! and all of `Z[R, R]` lies in the panel's ancestors. So the tree is walked from its root, by the
//! tasks of the backward sweep. D is the identity, or holds signs or blocks. For L·D·Lᵀ nothing is conjugated.
//! `fronts` has the panels with interchanges or delays. The scaling of threshold pivoting is undone at the end.
//!
//! # Who owns what
//!
//! A task writes its own panels of Z. It reads those of its ancestors, which it computed earlier
//! or waited for. `dense` says how a team shares one panel.

mod ancestors;
mod dense;
mod fronts;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cholla_kernels::general::Products;
use cholla_kernels::magnitude::{Scale, nearest};
use cholla_kernels::{Middle, Mirror, Scalar, Shape, drop_negligible};
use cholla_scheduler::{Executor, ProgressCounter, RunOptions, Worker};
use cholla_support::system_memory::MemoryLimit;
use cholla_support::{Buffer, Shared, lock, memory};

use crate::plan::{PanelInfo, Plan};
use crate::solve::Solver;
use crate::store::{Allowance, PanelStore};
use crate::{Error, Result};
use ancestors::Ancestors;
use dense::{Output, PanelInversion, Source, TILE, largest_tile_len, scratch_lens};
use fronts::{FrontScratch, Fronts};

/// The multiply-adds between two reports to the progress counter, which all workers write: about 50 µs.
const REPORTED_WORK: f64 = 1e6;

/// The numbers of Z, in elimination order, and the workspace to compute them again.
pub struct Inverse<T> {
    plan: Arc<Plan>,
    /// Where each panel starts. It lies by columns, with unused entries above its diagonal.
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
    /// For the front that it leads.
    front: Mutex<FrontScratch<T>>,
}

/// About the multiply-adds of a panel. Finding a row among its ancestors counts as a hundred.
fn work_of(info: &PanelInfo) -> f64 {
    let (width, below) = (info.width() as f64, info.below() as f64);
    width * (below + width).powi(2) + 100.0 * (below + 1.0)
}

impl<T: Scalar> Inverse<T> {
    /// The numbers that it holds.
    pub fn numbers(plan: &Plan) -> usize {
        plan.panels.infos.iter().map(|info| info.width() * info.shape().height).sum()
    }

    /// The memory for the inverse of any factor with this plan, on so many threads.
    pub fn allocate(plan: &Arc<Plan>, threads: usize) -> Result<Self> {
        let mut len = 0;
        let offsets = memory::collect(plan.panels.infos.iter().map(|info| {
            let start = len;
            len += info.width() * info.shape().height;
            start
        }))?;
        let (strips, tile) = scratch_lens(&plan.panels);
        let workers = if plan.solve_tasks.list.len() > 1 { threads } else { 1 };
        let mut scratch = memory::with_capacity(workers)?;
        for _ in 0..workers {
            let (strips, tile) = (Buffer::new(strips)?.into(), Buffer::new(tile)?.into());
            scratch.push(Scratch { strips, tile, front: Mutex::default() });
        }
        let (owners, values) = (plan.panels.owners()?, Buffer::new(len)?);
        let work = plan.panels.infos.iter().map(work_of).sum();
        Ok(Self { plan: plan.clone(), offsets, owners, work, values, scratch })
    }

    /// Inverts a factor that follows its plan, and has no null pivots of threshold pivoting. The two together, with what
    /// fronts need, must fit within the `limit`.
    ///
    /// For L·Lᴴ the inverse is a sum of one outer product for each column of L⁻ᴴ. A column whose reciprocal pivot is zero adds
    /// nothing, and neither does one that is marked in `left_out`, which is empty or has a mark for each column.
    pub fn compute(
        &mut self,
        factor: Solver<T>,
        left_out: &[bool],
        limit: &MemoryLimit,
        progress: ProgressCounter,
    ) -> Result<()> {
        let mut bytes = factor.store.in_memory("the selected inverse")?.bytes_in_use()
            + size_of_val(&self.values[..]) as u64;
        for Scratch { tile, front, .. } in &self.scratch {
            bytes += lock(front).bytes();
            if factor.store.pivoted.is_some() && lock(tile).len() < largest_tile_len() {
                *lock(tile) = Buffer::new(largest_tile_len())?;
            }
        }
        let fronts = Fronts::new(factor.store, Allowance::new(limit, bytes))?;
        let mut is_finite = self.invert(factor, &fronts, left_out, progress)?;
        // No entry of a definite inverse exceeds both of its diagonal entries, and each is a term of one of them.
        if factor.store.negative().is_some() {
            is_finite = self.unscale(factor);
        }
        let (plan, searched) = (&self.plan, if is_finite { 0 } else { self.owners.len() });
        (0..searched).rev().try_for_each(|column| {
            self.entries(column).try_for_each(|(row, entry)| {
                let (row, column) = (plan.row_of(row as usize), plan.row_of(column));
                Error::check_finite("the inverse", row, column, entry)
            })
        })
    }

    /// Inverts the factor as it is stored, and tells whether the diagonals of its ordinary panels are finite.
    fn invert(
        &mut self,
        factor: Solver<T>,
        fronts: &Fronts<T>,
        left_out: &[bool],
        progress: ProgressCounter,
    ) -> Result<bool> {
        let (plan, l, scratch) = (&*self.plan, factor.store, &self.scratch[..]);
        let (offsets, owners) = (&self.offsets[..], &self.owners[..]);
        assert!(std::ptr::eq(plan, factor.plan()));
        let (tasks, values) = (&plan.solve_tasks, Shared::new(&mut self.values));
        let (products, negligible) = (Products::of(l.kernels), factor.scales.for_inverse::<T>());
        // The DAG's costs are those of a solve, so its tasks count their own work.
        let (serial, has_overflowed) = (scratch.len() == 1, AtomicBool::new(false));
        let options = RunOptions { serial, progress: progress.part(0.0), ..RunOptions::default() };
        factor.executor.run(&tasks.dag, options, |node, worker| {
            // The first half of the nodes is the forward sweep's.
            let Some(task) = node.checked_sub(tasks.list.len()) else { return Ok(()) };
            let z = Ancestors { panels: &plan.panels, offsets, owners, values };
            let inversion =
                Inversion { z, l, products, negligible, scratch, fronts, left_out, progress };
            let strips = &mut lock(&scratch[worker.index()].strips)[..];
            let may_share = task >= tasks.leaves && worker.threads() > 1;
            let (mut done, mut is_finite) = (0.0, true);
            for panel in tasks.list[task].panels.nodes().rev() {
                // SAFETY: the DAG has released this task, which takes its panels from the top down.
                unsafe {
                    if let Some((columns, delayed)) = l.front(panel) {
                        inversion.front((panel, columns, delayed), worker, may_share)?;
                    } else {
                        is_finite &= inversion.panel(panel, strips, worker, may_share);
                    }
                }
                done += work_of(&plan.panels.infos[panel]);
                if done >= REPORTED_WORK {
                    progress.advance(std::mem::take(&mut done) / self.work);
                    progress.check()?;
                }
            }
            progress.advance(done / self.work);
            has_overflowed.fetch_or(!is_finite, Relaxed);
            Ok::<(), Error>(())
        })?;
        Ok(!has_overflowed.into_inner())
    }

    /// Puts Z in the units of A, and tells whether all its entries are finite.
    fn unscale(&mut self, factor: Solver<T>) -> bool {
        let l = factor.store;
        self.replace(factor.executor, |row, column, entry| {
            nearest(Scale::new(l.exponent(column) + l.exponent(row)).of(entry))
        })
    }

    /// Replaces each entry by a function of its row, its column and itself. Tells whether all are then finite.
    pub fn replace(
        &mut self,
        executor: &Executor,
        new: impl Fn(usize, usize, T) -> T + Sync,
    ) -> bool {
        let (plan, offsets) = (&*self.plan, &self.offsets);
        let (values, is_finite) = (Shared::new(&mut self.values), AtomicBool::new(true));
        let replace = |panel: usize| {
            let (info, mut is_finite) = (plan.panels.infos[panel], true);
            let (height, end) = (info.shape().height, info.columns().end);
            // SAFETY: each panel belongs to one task.
            let own = unsafe { values.write(offsets[panel], info.width() * height) };
            for (index, entries) in own.chunks_exact_mut(height).enumerate() {
                let column = info.first_column() + index;
                let rows = (column as u32..end).chain(plan.panels.below(info).iter().copied());
                rows.zip(&mut entries[index..]).for_each(|(row, entry)| {
                    *entry = new(row as usize, column, *entry);
                    is_finite &= entry.is_finite();
                });
            }
            is_finite
        };
        let tasks = &plan.solve_tasks.list;
        executor.enter(tasks.len() <= 1, |worker| {
            worker.team(tasks.len(), |task, _| {
                let own = tasks[task].panels.nodes().fold(true, |all, panel| all & replace(panel));
                is_finite.fetch_and(own, Relaxed);
            });
        });
        is_finite.into_inner()
    }

    /// `Z[column, column]`.
    pub fn diagonal(&self, column: usize) -> T {
        self.column(column).1[0]
    }

    /// Sets `Z[column, column]`.
    pub fn set_diagonal(&mut self, column: usize, value: T) {
        let panel = self.owners[column] as usize;
        let info = self.plan.panels.infos[panel];
        let own = column - info.first_column();
        self.values[self.offsets[panel] + own * (info.shape().height + 1)] = value;
    }

    /// `Z[row, column]` for `row >= column`, if L has that entry.
    pub fn get(&self, row: usize, column: usize) -> Option<T> {
        let (info, values) = self.column(column);
        let end = info.columns().end as usize;
        if row < end {
            return Some(values[row - column]);
        }
        let under = self.plan.panels.below(info).binary_search(&(row as u32)).ok()?;
        Some(values[end - column + under])
    }

    /// The rows and numbers of a column, from its diagonal down.
    pub fn entries(&self, column: usize) -> impl Iterator<Item = (u32, T)> {
        let (info, values) = self.column(column);
        let below = self.plan.panels.below(info).iter().copied();
        (column as u32..info.columns().end).chain(below).zip(values.iter().copied())
    }

    /// Sets each entry of A that the plan uses to that of Z. The plan knows where they lie, so nothing is searched for.
    pub fn fill(&self, a: &mut [T], mirror: Mirror) {
        for (panel, info) in self.plan.panels.infos.iter().enumerate() {
            let (own, height) = (&self.values[self.offsets[panel]..], info.shape().height);
            let entry = |row: usize, column: usize| match own[column * height + row] {
                value if row == column && mirror == Mirror::Conjugate => T::from_real(value.re()),
                value => value,
            };
            self.plan.entries.list(panel).iter().for_each(|run| run.fill(a, mirror, entry));
        }
    }

    /// The panel of a column, and the column's numbers from its diagonal down.
    fn column(&self, column: usize) -> (PanelInfo, &[T]) {
        let panel = self.owners[column] as usize;
        let info = self.plan.panels.infos[panel];
        let (own, height) = (column - info.first_column(), info.shape().height);
        (info, &self.values[self.offsets[panel] + own * height..][own..height])
    }
}

struct Inversion<'a, T: Scalar> {
    z: Ancestors<'a, T>,
    l: &'a PanelStore<T>,
    products: Products<T>,
    /// Entries under this magnitude are stored as zero, since those far from the diagonal decay.
    negligible: T::Real,
    scratch: &'a [Scratch<T>],
    fronts: &'a Fronts<'a, T>,
    /// The columns in which D⁻¹ counts as zero, or nothing.
    left_out: &'a [bool],
    /// A large panel looks at it between its bands, and is left incomplete if it says to stop.
    progress: ProgressCounter<'a>,
}

impl<T: Scalar> Inversion<'_, T> {
    /// Computes an ordinary panel, and tells whether its diagonal is finite.
    ///
    /// # Safety
    /// The panel's ancestors must be complete, and no other task may use the panel.
    unsafe fn panel(&self, panel: usize, strips: &mut [T], worker: &Worker, shares: bool) -> bool {
        let info = self.z.panels.infos[panel];
        let Shape { width, height, packed } = info.shape();
        let negative = self.l.negative().map(|all| &all[info.first_column()..][..width]);
        let left_out = self.left_out.get(info.first_column()..info.first_column() + width);
        if width == 1 && !packed && height <= TILE {
            let inverse_sign = match (left_out, negative) {
                (Some([true]), _) => T::Real::ZERO,
                (_, Some([true])) => -T::Real::ONE,
                _ => T::Real::ONE,
            };
            self.column(panel, inverse_sign);
        } else {
            let (l, below) = (self.l.panel(panel, info.shape()), self.z.panels.below(info));
            let left_out = left_out.unwrap_or_default();
            let source = Source { l, middle: negative.map(Middle::Signs), left_out, below };
            let output =
                Output { values: self.z.values, offset: self.z.offsets[panel], stride: height };
            PanelInversion::new(self, source, output, strips).run(worker, shares);
        }
        // SAFETY: this task owns the panel.
        let values = unsafe { self.z.values.read(self.z.offsets[panel], width * height) };
        values.iter().step_by(height + 1).all(|entry| entry.is_finite())
    }

    /// A short panel of one column, in scalars, which reads its ancestors where they lie.
    fn column(&self, panel: usize, inverse_sign: T::Real) {
        let info = self.z.panels.infos[panel];
        let (rows, values) = (self.z.panels.below(info), self.l.panel(panel, info.shape()).values);
        let (reciprocal, l) = (values[0].re(), &values[1..=rows.len()]);
        // SAFETY: this task owns the panel.
        let own = unsafe { self.z.values.write(self.z.offsets[panel], 1 + rows.len()) };
        let (diagonal, sums) = own.split_at_mut(1);
        sums.fill(T::ZERO);
        let mut gain = inverse_sign;
        for k in 0..rows.len() {
            let (column, mut relative) = self.z.column(rows[k]);
            let mut sum = sums[k] + column[relative.of(rows[k])] * l[k];
            for i in k + 1..rows.len() {
                let entry = column[relative.of(rows[i])];
                sums[i] += entry * l[k];
                sum += entry.conj() * l[i];
            }
            gain += (l[k].conj() * sum).re();
            sums[k] = drop_negligible(-sum.scale(reciprocal), self.negligible);
        }
        diagonal[0] = T::from_real(gain * reciprocal * reciprocal);
    }
}

//! The factor of A ± W·Wᴴ from that of A, in place: Davis and Hager, SIAM J. Matrix Anal. Appl. 22
//! (2001). Six operations for each entry of L on the path from each vector's first row to its root.
//!
//! Each vector follows its path as a dense *work vector* with the rows of the panel at hand, so no array
//! has the length of the matrix. Vectors that meet in a panel go through it together, and L is read and
//! written once whatever the rank.
//!
//! # Who owns what
//!
//! One worker takes the panels in turn. Under the diagonal block of a packed panel a team's pieces take
//! different rows, of the panel and of each work vector, and only read the rotations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cholla_kernels::magnitude::{larger_part, largest};
use cholla_kernels::{Direction, MAX_LANES, Rotation, RotationSweep, Scalar, Shape};
use cholla_scheduler::{Executor, Worker};
use cholla_support::{Shared, memory};

use crate::factorize::Workspace;
use crate::plan::{Panels, Plan, Pruned, WorkDone, trapezoid};
use crate::solve::SparseEntry;
use crate::store::SharedPanels;
use crate::{Error, Result};

/// The entries in a team's piece: about 15 µs for one vector, and 128 KiB of `f64`, which stay in
/// the second-level cache for the next.
const PIECE: usize = 1 << 14;

/// Four multiplications and two additions.
const FLOPS_FOR_AN_ENTRY: f64 = 6.0;

/// One vector, and its part of the memory.
struct WorkVector<'a, T> {
    entries: &'a [SparseEntry<T>],
    /// The panel of its first row.
    start: usize,
    /// Where its numbers and its rotations start, among those of all.
    values: usize,
    rotations: usize,
    /// The factor by which it has divided the determinant in a dry run.
    shrinking: f64,
}

/// All vectors, with all the memory that a sweep needs.
pub(crate) struct WorkVectors<'a, T: Scalar> {
    list: Vec<WorkVector<'a, T>>,
    /// The panels that they go through.
    pub paths: Pruned,
    values: Vec<T>,
    rotations: Vec<Rotation<T>>,
    /// The panel that each vector goes through next, and its number.
    waiting: BinaryHeap<Reverse<(usize, usize)>>,
    /// The vectors in the panel at hand, each with the first column in which it is not zero.
    present: Vec<(usize, usize)>,
}

impl<'a, T: Scalar> WorkVectors<'a, T> {
    /// Checks that each vector lies within the rows of its first panel, and so of its whole path.
    pub fn new(plan: &Plan, entries: &'a [SparseEntry<T>]) -> Result<Self> {
        let panels = &plan.panels;
        let (mut list, mut values, mut rotations) = (Vec::new(), 0, 0);
        for entries in entries.chunk_by(|a, b| a.column == b.column) {
            let start = panels.holding(entries[0].row);
            let is_outside = |entry: &&SparseEntry<T>| {
                panels.relative_index_of(panels.infos[start], entry.row).is_none()
            };
            if let Some(outside) = entries.iter().find(is_outside) {
                let [a, b] = [outside, &entries[0]].map(|entry| plan.row_of(entry.row as usize));
                return Err(Error::OutsideFactor { row: a.max(b), column: a.min(b) });
            }
            let vector = WorkVector { entries, start, values, rotations, shrinking: 1.0 };
            memory::push(&mut list, vector)?;
            let path = std::iter::successors(Some(start), |&panel| panels.next_on_path(panel));
            let shapes = path.map(|panel| panels.infos[panel].shape());
            let (tallest, widest) = shapes.fold((0, 0), |(tallest, widest), shape| {
                (shape.height.max(tallest), shape.width.max(widest))
            });
            values += tallest.next_multiple_of(MAX_LANES);
            rotations += widest;
        }
        Ok(Self {
            paths: Pruned::new(panels, &mut list.iter().map(|vector| vector.start))?,
            values: memory::zeroed(values)?,
            rotations: memory::filled(rotations, Rotation::IDENTITY)?,
            waiting: memory::with_capacity(list.len())?.into(),
            present: memory::with_capacity(list.len())?,
            list,
        })
    }

    /// The most by which one of the vectors has divided the determinant in a dry run.
    pub fn shrinking(&self) -> f64 {
        self.list.iter().map(|vector| vector.shrinking).fold(1.0, f64::max)
    }

    /// About the greatest magnitude of an entry.
    pub fn largest(&self) -> f64 {
        let entries = self.list.iter().flat_map(|vector| vector.entries);
        largest(entries.map(|entry| larger_part(entry.value)))
    }

    pub fn starts(&self) -> impl Iterator<Item = usize> {
        self.list.iter().map(|work_vector| work_vector.start)
    }

    /// Puts each vector at its first panel.
    fn load(&mut self, panels: &Panels) {
        for (index, vector) in self.list.iter().enumerate() {
            let (info, w) = (panels.infos[vector.start], &mut self.values[vector.values..]);
            w[..info.shape().height.next_multiple_of(MAX_LANES)].fill(T::ZERO);
            for entry in vector.entries {
                w[panels.relative_index_of(info, entry.row).expect("it was checked")] = entry.value;
            }
            self.waiting.push(Reverse((vector.start, index)));
        }
    }

    /// The next panel, whose vectors are then `present` in the caller's order.
    fn gather(&mut self, panels: &Panels) -> Option<usize> {
        let &Reverse((panel, _)) = self.waiting.peek()?;
        let width = panels.infos[panel].width();
        self.present.clear();
        while let Some(&Reverse((next, vector))) = self.waiting.peek()
            && next == panel
        {
            self.waiting.pop();
            let own = &self.values[self.list[vector].values..][..width];
            self.present.push((vector, own.iter().take_while(|&&w| w == T::ZERO).count()));
        }
        Some(panel)
    }

    /// Takes in the rotations that the present vectors have had in a panel of this width.
    fn note_shrinking(&mut self, width: usize) {
        for &(vector, first) in &self.present {
            let work_vector = &mut self.list[vector];
            let rotations = &self.rotations[work_vector.rotations..][first..width];
            work_vector.shrinking *= rotations.iter().map(Rotation::shrinking).product::<f64>();
        }
    }

    /// Moves the present vectors from the rows of this panel to those of the next on their path.
    fn move_up(&mut self, panels: &Panels, panel: usize) {
        let Some(next) = panels.next_on_path(panel) else { return };
        let (from, to) = (panels.infos[panel], panels.infos[next]);
        let (below, height) = (panels.below(from), to.shape().height);
        for &(vector, _) in &self.present {
            let w = &mut self.values[self.list[vector].values..];
            w.copy_within(from.width()..from.shape().height, 0);
            w[height..height.next_multiple_of(MAX_LANES)].fill(T::ZERO);
            // From the end, until the rows that are left have their relative indices already.
            let (mut left, mut index) = (below.len(), height);
            while index > left {
                index -= 1;
                let is_held = left > 0 && below[left - 1] == panels.row(to, index);
                left -= usize::from(is_held);
                w[index] = if is_held { w[left] } else { T::ZERO };
            }
            self.waiting.push(Reverse((next, vector)));
        }
    }
}

/// One pass of all vectors along their paths.
pub(crate) struct PathSweep<'a, T: Scalar> {
    pub l: SharedPanels<'a, T>,
    pub direction: Direction,
    pub negligible: T::Real,
    /// In a dry run, the prepared workspace that takes copies of L. A dry run changes nothing.
    pub dry_run: Option<&'a Workspace<T>>,
}

impl<T: Scalar> PathSweep<'_, T> {
    pub fn run(self, vectors: &mut WorkVectors<T>, executor: &Executor) -> Result<WorkDone> {
        let is_short = |Shape { width, height, .. }| width * height < 2 * PIECE;
        let infos = &self.l.plan.panels.infos;
        let serial = vectors.paths.panels().all(|panel| is_short(infos[panel].shape()));
        executor.enter(serial, |worker| self.all_panels(vectors, worker))
    }

    fn all_panels(&self, vectors: &mut WorkVectors<T>, worker: &Worker) -> Result<WorkDone> {
        let (panels, mut work) = (&self.l.plan.panels, WorkDone::default());
        vectors.load(panels);
        while let Some(panel) = vectors.gather(panels) {
            let info = panels.infos[panel];
            let Shape { width, height, .. } = info.shape();
            let firsts = vectors.present.iter().map(|&(_, first)| first);
            let columns = width - firsts.clone().fold(width, usize::min);
            if columns > 0 {
                work.columns += columns;
                let entries = firsts.map(|first| trapezoid(width - first, height - first));
                work.flops += FLOPS_FOR_AN_ENTRY * entries.sum::<f64>();
                self.panel(panel, vectors, worker)?;
                if self.dry_run.is_some() {
                    vectors.note_shrinking(width);
                }
            }
            vectors.move_up(panels, panel);
        }
        Ok(work)
    }

    /// Takes the present vectors through a panel.
    fn panel(&self, panel: usize, vectors: &mut WorkVectors<T>, worker: &Worker) -> Result<()> {
        let WorkVectors { list, values, rotations, present, .. } = vectors;
        let Self { l: SharedPanels { plan, kernels, .. }, direction, negligible, .. } = *self;
        let (info, lanes) = (plan.panels.infos[panel], kernels.lanes());
        let shape = info.shape();
        let sweeps = || {
            present.iter().filter(|&&(_, first)| first < shape.width).map(|&(vector, first)| {
                (&list[vector], RotationSweep { kernels, shape, direction, negligible, first })
            })
        };
        let top_rows =
            if shape.packed { shape.width.next_multiple_of(lanes) } else { shape.height };

        // SAFETY: no team is at work.
        let l = unsafe { self.l.rows_mut(panel, Shape { height: top_rows, ..shape }, 0) };
        let outcome = self.on(l, worker, |l| {
            sweeps().try_for_each(|(own, sweep)| {
                sweep.first_rows(l, &mut values[own.values..], &mut rotations[own.rotations..])
            })
        });
        outcome.map_err(|pivot| Error::NotPositiveDefinite {
            row: plan.row_of(info.first_column() + pivot.column),
            pivot: pivot.value,
        })?;
        if shape.height <= top_rows {
            return Ok(());
        }

        // The scratch holds `MAX_LANES` rows of any panel.
        let most = PIECE.min(plan.tasks.scratch_len) / shape.width / MAX_LANES * MAX_LANES;
        let (rows, values) = (shape.height.next_multiple_of(lanes) - top_rows, Shared::new(values));
        worker.team(rows.div_ceil(most), |piece, worker| {
            let (top, count) = (top_rows + piece * most, most.min(rows - piece * most));
            // SAFETY: each piece has rows of its own.
            let l = unsafe { self.l.rows_mut(panel, Shape { height: top + count, ..shape }, top) };
            self.on(l, worker, |l| {
                for (own, sweep) in sweeps() {
                    // SAFETY: likewise.
                    let w = unsafe { values.write(own.values + top, count) };
                    sweep.slivers(l, w, &rotations[own.rotations..][..shape.width]);
                }
            });
        });
        Ok(())
    }

    /// Calls `change` on this part of L, or in a dry run on a copy of it.
    fn on<R>(&self, l: &mut [T], worker: &Worker, change: impl FnOnce(&mut [T]) -> R) -> R {
        let Some(workspace) = self.dry_run else { return change(l) };
        let mut scratch = workspace.scratch(worker.index(), self.l.plan).expect("it was prepared");
        let copy = &mut scratch.block[..l.len()];
        copy.copy_from_slice(l);
        change(copy)
    }
}

//! The factor of A ± W·Wᴴ from that of A, in place: Davis and Hager, SIAM J. Matrix Anal. Appl. 22
//! (2001). Six operations for each entry of L on the path from each vector's first row to its root.
//!
//! A vector climbs its path as a dense *front* with the rows of the panel at hand, so no array has
//! the length of the matrix. Vectors that meet in a panel go through it together, and L is read and
//! written once whatever the rank.
//!
//! # Failure
//!
//! Everything is checked and allocated before L is touched. Only the numbers can tell whether a
//! downdate will succeed, so it is first rehearsed on copies in the workers' scratch. The real sweep
//! repeats that arithmetic, and so cannot fail. `downdate` has the checks on what is left.
//!
//! # Who owns what
//!
//! One task takes the panels in turn. Under the head of a packed panel a team's pieces take
//! different rows, of the panel and of each front, and only read the rotations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Mutex, PoisonError};

use cholla_kernels::magnitude::widen;
use cholla_kernels::{Kernels, MAX_LANES, Shape};
use cholla_scheduler::{RunOptions, Worker};
use cholla_support::{Shared, memory};

use super::Factor;
use super::downdate::cancellation;
use super::history::History;
use super::rotations::{Direction, Passage, Rotation};
use super::scratch::Workspace;
use super::sparse_columns::{Entry, entries_of};
use super::subnormals::ONE_TASK;
use super::work::Work;
use crate::plan::{PanelInfo, Panels, Plan, Pruned, trapezoid};
use crate::{Error, MatrixRef, Result, Scalar};

/// The entries in a team's piece: about 15 µs for one vector, and 128 KiB of `f64`, which stay in
/// the second-level cache for the next.
const PIECE: usize = 1 << 14;

/// Four multiplications and two additions.
const FLOPS_FOR_AN_ENTRY: f64 = 6.0;

impl<T: Scalar> Factor<T> {
    /// Adds or subtracts W·Wᴴ. On an error the factor is as it was.
    pub(crate) fn modify(&mut self, w: MatrixRef<T>, direction: Direction) -> Result<Work> {
        self.storage()?;
        let analysis = self.analysis.clone();
        let plan = analysis.plan();
        Error::check_size("rows of the vectors", plan.panels.order(), w.rows())?;
        let entries = entries_of(w, plan, "the vectors")?;
        if entries.is_empty() {
            return Ok(Work::default());
        }
        let mut fronts = Fronts::new(plan, &entries)?;
        let pruned = Pruned::new(&plan.panels, &mut fronts.starts())?;
        let history = match &mut self.history {
            Some(history) => history,
            none => none.insert(History::new(plan, &self.storage)?),
        };
        let squares = squared_rows(&entries)?;
        let work = if direction == Direction::Up {
            check_range::<T>(plan, history, &squares)?;
            self.rotate(&mut fronts, &pruned, direction, false)?
        } else {
            let cancelled = cancellation::<T>(plan, history, &squares);
            self.downdate(&mut fronts, &pruned, &squares, cancelled)?
        };

        let history = self.history.as_mut().expect("it was made above");
        fronts.starts().for_each(|panel| history.mark_updated(panel));
        for (step, square) in squares {
            history
                .add_to_diagonal(step, if direction == Direction::Up { square } else { -square });
        }
        self.weakest = Some(history.weigh(plan, &self.storage, &mut pruned.panels()));
        Ok(work)
    }

    /// `cancelled` is the error for a diagonal entry that the downdate cancels, if there is one.
    fn downdate(
        &mut self,
        fronts: &mut Fronts<T>,
        pruned: &Pruned,
        squares: &[(u32, f64)],
        cancelled: Option<Error>,
    ) -> Result<Work> {
        self.workspace.prepare(self.analysis.plan())?;
        let is_updated =
            self.history.as_ref().is_some_and(|history| history.updated().next().is_some());
        let rehearsed = match (self.rotate(fronts, pruned, Direction::Down, true), cancelled) {
            // Where an update is cancelled, the sign of what is left is a matter of rounding.
            (rehearsed, Some(error)) if rehearsed.is_ok() || is_updated => return Err(error),
            (rehearsed, _) => rehearsed?,
        };
        let shrinking = fronts.list.iter().map(|front| front.shrinking).fold(1.0, f64::max);
        let backup = self.back_up_if_suspect(pruned, shrinking)?;
        let mut work = self.rotate(fronts, pruned, Direction::Down, false)?;
        backup.map_or(Ok(()), |backup| self.undo_if_spoiled(backup, squares))?;
        work.flops += rehearsed.flops;
        Ok(work)
    }

    /// Takes the vectors along their paths. A rehearsal changes nothing.
    fn rotate(
        &mut self,
        fronts: &mut Fronts<T>,
        pruned: &Pruned,
        direction: Direction,
        is_rehearsal: bool,
    ) -> Result<Work> {
        let (plan, executor) = (self.analysis.plan(), self.analysis.executor());
        let is_short = |panel: usize| {
            let shape = plan.panels.infos[panel].shape();
            shape.width * shape.height < 2 * PIECE
        };
        let serial = pruned.panels().all(is_short);
        // A front often decays into subnormal numbers. Entries of L and W are on the scale of
        // square roots, so none that matters is that small.
        let options = RunOptions { serial, ..RunOptions::default() };
        let sweep = Sweep {
            plan,
            kernels: self.storage.kernels,
            offsets: &self.storage.offsets,
            l: Shared::new(&mut self.storage.values),
            direction,
            rehearsal: is_rehearsal.then_some(&self.workspace),
        };
        let state = Mutex::new((fronts, Work::default()));
        executor.run(&ONE_TASK, options, |_, worker| {
            let (fronts, work) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
            sweep.run(fronts, worker).map(|done| *work = done)
        })?;
        Ok(state.into_inner().unwrap_or_else(PoisonError::into_inner).1)
    }
}

/// The diagonal of W·Wᴴ where it is not zero, by steps.
fn squared_rows<T: Scalar>(entries: &[Entry<T>]) -> Result<Vec<(u32, f64)>> {
    let mut squares =
        memory::collect(entries.iter().map(|entry| (entry.step, widen(entry.value).norm_sqr())))?;
    squares.sort_unstable_by_key(|&(step, square)| (step, square.to_bits()));
    squares.dedup_by(|later, kept| {
        if later.0 == kept.0 {
            kept.1 += later.1;
        }
        later.0 == kept.0
    });
    Ok(squares)
}

/// Rotations keep the norm of each row of [L W], so nothing overflows if the new diagonal does not.
fn check_range<T: Scalar>(plan: &Plan, history: &History, squares: &[(u32, f64)]) -> Result<()> {
    for &(step, square) in squares {
        let entry = T::from_f64(history.diagonal(step) + square);
        if !entry.is_finite() {
            let row = plan.permutation.order()[step as usize] as usize;
            return Err(Error::not_finite("the updated matrix", row, row, entry));
        }
    }
    Ok(())
}

/// One vector, and its room.
struct Front<'a, T> {
    entries: &'a [Entry<T>],
    /// The panel of its first row.
    start: usize,
    /// Where its numbers and its rotations start, among those of all.
    values: usize,
    rotations: usize,
    /// The factor by which it has divided the determinant in a rehearsal.
    shrinking: f64,
}

/// All vectors, with all the memory that a sweep needs.
struct Fronts<'a, T: Scalar> {
    list: Vec<Front<'a, T>>,
    values: Vec<T>,
    rotations: Vec<Rotation<T>>,
    /// The panel that each vector goes through next, and its number.
    waiting: BinaryHeap<Reverse<(usize, usize)>>,
    /// The vectors in the panel at hand, each with the first column in which it is not zero.
    present: Vec<(usize, usize)>,
}

impl<'a, T: Scalar> Fronts<'a, T> {
    /// Checks that each vector lies within the rows of its first panel, and so of its whole path.
    fn new(plan: &Plan, entries: &'a [Entry<T>]) -> Result<Self> {
        let panels = &plan.panels;
        let (mut list, mut values, mut rotations) = (Vec::new(), 0, 0);
        for entries in entries.chunk_by(|a, b| a.column == b.column) {
            let start = panels.holding(entries[0].step);
            let is_outside =
                |entry: &&Entry<T>| panels.place_of(panels.infos[start], entry.step).is_none();
            if let Some(outside) = entries.iter().find(is_outside) {
                let [a, b] = [outside, &entries[0]]
                    .map(|entry| plan.permutation.order()[entry.step as usize] as usize);
                return Err(Error::OutsideFactor { row: a.max(b), column: a.min(b) });
            }
            memory::push(&mut list, Front { entries, start, values, rotations, shrinking: 1.0 })?;
            let path = std::iter::successors(Some(start), |&panel| panels.next_on_path(panel));
            let shapes = path.map(|panel| panels.infos[panel].shape());
            let (tallest, widest) = shapes.fold((0, 0), |(tallest, widest), shape| {
                (shape.height.max(tallest), shape.width.max(widest))
            });
            values += tallest.next_multiple_of(MAX_LANES);
            rotations += widest;
        }
        Ok(Self {
            values: memory::zeroed(values)?,
            rotations: memory::filled(rotations, Rotation::IDENTITY)?,
            waiting: memory::with_capacity(list.len())?.into(),
            present: memory::with_capacity(list.len())?,
            list,
        })
    }

    fn starts(&self) -> impl Iterator<Item = usize> {
        self.list.iter().map(|front| front.start)
    }

    /// Puts each vector at its first panel.
    fn load(&mut self, panels: &Panels) {
        for (vector, front) in self.list.iter().enumerate() {
            let (info, w) = (panels.infos[front.start], &mut self.values[front.values..]);
            w[..info.shape().height.next_multiple_of(MAX_LANES)].fill(T::ZERO);
            for entry in front.entries {
                w[panels.place_of(info, entry.step).expect("it was checked")] = entry.value;
            }
            self.waiting.push(Reverse((front.start, vector)));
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
            let front = &mut self.list[vector];
            let rotations = &self.rotations[front.rotations..][first..width];
            front.shrinking *= rotations.iter().map(Rotation::shrinking).product::<f64>();
        }
    }

    /// Moves the present vectors from the rows of this panel to those of the next on their path.
    fn climb(&mut self, panels: &Panels, panel: usize) {
        let Some(next) = panels.next_on_path(panel) else { return };
        let (from, to) = (panels.infos[panel], panels.infos[next]);
        let (below, height) = (panels.below(from), to.shape().height);
        for &(vector, _) in &self.present {
            let w = &mut self.values[self.list[vector].values..];
            w.copy_within(from.width()..from.shape().height, 0);
            w[height..height.next_multiple_of(MAX_LANES)].fill(T::ZERO);
            // From the end, until the rows that are left are in their places already.
            let (mut left, mut place) = (below.len(), height);
            while place > left {
                place -= 1;
                let is_held = left > 0 && below[left - 1] == panels.row(to, place);
                left -= usize::from(is_held);
                w[place] = if is_held { w[left] } else { T::ZERO };
            }
            self.waiting.push(Reverse((next, vector)));
        }
    }
}

#[derive(Clone, Copy)]
struct Sweep<'a, T: Scalar> {
    plan: &'a Plan,
    kernels: &'a Kernels<T>,
    offsets: &'a [usize],
    l: Shared<'a, T>,
    direction: Direction,
    /// In a rehearsal, the prepared workspace that takes the copies.
    rehearsal: Option<&'a Workspace<T>>,
}

impl<T: Scalar> Sweep<'_, T> {
    fn run(&self, fronts: &mut Fronts<T>, worker: &Worker) -> Result<Work> {
        let (panels, mut work) = (&self.plan.panels, Work::default());
        fronts.load(panels);
        while let Some(panel) = fronts.gather(panels) {
            let info = panels.infos[panel];
            let Shape { width, height, .. } = info.shape();
            let firsts = fronts.present.iter().map(|&(_, first)| first);
            let columns = width - firsts.clone().fold(width, usize::min);
            if columns > 0 {
                work.columns += columns;
                let entries = firsts.map(|first| trapezoid(width - first, height - first));
                work.flops += FLOPS_FOR_AN_ENTRY * entries.sum::<f64>();
                self.panel(self.offsets[panel], info, fronts, worker)?;
                if self.rehearsal.is_some() {
                    fronts.note_shrinking(width);
                }
            }
            fronts.climb(panels, panel);
        }
        Ok(work)
    }

    /// Takes the present vectors through the panel that starts at `offset`.
    fn panel(
        &self,
        offset: usize,
        info: PanelInfo,
        fronts: &mut Fronts<T>,
        worker: &Worker,
    ) -> Result<()> {
        let Fronts { list, values, rotations, present, .. } = fronts;
        let (shape, lanes) = (info.shape(), self.kernels.lanes());
        let passages = || {
            present.iter().filter(|&&(_, first)| first < shape.width).map(|&(vector, first)| {
                (
                    &list[vector],
                    Passage { kernels: self.kernels, shape, direction: self.direction, first },
                )
            })
        };
        let head = if shape.packed { shape.width.next_multiple_of(lanes) } else { shape.height };
        let head_len = Shape { height: head, ..shape }.len(lanes);
        let mut outcome = Ok(());
        // SAFETY: no team is at work.
        self.on(unsafe { self.l.write(offset, head_len) }, worker, &mut |l| {
            outcome = passages().try_for_each(|(front, passage)| {
                passage.head(l, &mut values[front.values..], &mut rotations[front.rotations..])
            });
        });
        outcome.map_err(|pivot| Error::NotPositiveDefinite {
            row: self.plan.permutation.order()[info.first_column() + pivot.column] as usize,
            pivot: pivot.value,
        })?;
        if shape.height <= head {
            return Ok(());
        }

        // The scratch holds `MAX_LANES` rows of any panel.
        let most = PIECE.min(self.plan.tasks.scratch_len) / shape.width / MAX_LANES * MAX_LANES;
        let (rows, values) = (shape.height.next_multiple_of(lanes) - head, Shared::new(values));
        worker.team(rows.div_ceil(most), |piece, worker| {
            let (top, count) = (piece * most, most.min(rows - piece * most));
            // SAFETY: each piece has rows of its own.
            let l =
                unsafe { self.l.write(offset + head_len + top * shape.width, count * shape.width) };
            self.on(l, worker, &mut |l| {
                for (front, passage) in passages() {
                    // SAFETY: likewise.
                    let w = unsafe { values.write(front.values + head + top, count) };
                    passage.slivers(l, w, &rotations[front.rotations..][..shape.width]);
                }
            });
        });
        Ok(())
    }

    /// Calls `change` on this part of L, or in a rehearsal on a copy of it.
    fn on(&self, l: &mut [T], worker: &Worker, change: &mut dyn FnMut(&mut [T])) {
        let Some(workspace) = self.rehearsal else { return change(l) };
        let mut scratch = workspace.scratch(worker.index(), self.plan).expect("it was prepared");
        let copy = &mut scratch.block[..l.len()];
        copy.copy_from_slice(l);
        change(copy);
    }
}

//! The panels of a factor with threshold pivoting that differ from the plan's.
//!
//! A panel that passes the threshold test in the planned order is an ordinary panel of L·S·Lᴴ. Any other is
//! factored as a *front*: its own columns and those that were delayed to it, over its planned rows. The columns
//! that the front eliminates become one or more *pivoted panels* of L·D·Lᴴ, with a unit diagonal. The last of them takes
//! the planned panel's memory as far as it fits, and the others lie in an arena of the task that made them. A small front also
//! takes what the fronts just before it have left free, since those that delay a column often come just before the one that takes it.
//! On disk, the spare room of the panel's segment is filled before the arena, which stays in memory.
//!
//! Nothing is renumbered. A column keeps its planned index wherever it is eliminated, and a pivoted panel lists the
//! indices of its columns and rows. Its last rows are the planned ones, so the plan's updates hold for it too.

use std::ops::Range;

use cholla_kernels::magnitude::two_to;
use cholla_kernels::{
    Assembled, MAX_NARROW_WIDTH, MAX_WIDTH, Mirror, Panel, Real, Scalar, Shape, pack,
};
use cholla_support::memory::{self, Zeroable};

use super::Allowance;
use crate::Result;
use crate::plan::Plan;

/// A planned panel with fewer scalars is left unused if the whole front does not fit it. A further update from
/// a part of the front would cost more than the memory is worth.
pub(super) const LEAST_SHARED_PANEL: usize = 4096;

/// What became of a planned panel. It is all zeros for an ordinary one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outcome {
    /// One more than the index of its arena.
    arena: u32,
    first: u32,
    count: u32,
    /// The columns that its front passed on.
    pub delayed: u32,
}

// SAFETY: it consists of integers.
unsafe impl Zeroable for Outcome {}

impl Outcome {
    /// Its arena, unless it is an ordinary panel.
    #[inline(always)]
    pub fn arena(self) -> Option<usize> {
        (self.arena as usize).checked_sub(1)
    }

    #[inline(always)]
    pub(super) fn records(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }
}

/// Where a pivoted panel lies.
#[derive(Clone, Copy)]
pub(super) struct Record {
    width: u16,
    is_in_store: bool,
    /// The columns of the front that follow it. They are its first rows.
    later: u32,
    /// From its rows to the same rows as the forward sweep uses them.
    to_forward: u32,
    /// If it is in the store's own memory, how far it starts after its planned panel.
    shift: i32,
    indices: usize,
    /// Where L starts, unless it is in the store. D follows.
    numbers: usize,
}

/// What one task has stored. It keeps its memory from one factorization to the next.
#[repr(align(128))]
pub(crate) struct Arena<T> {
    records: Vec<Record>,
    indices: Vec<u32>,
    numbers: Vec<T>,
    numbers_used: usize,
    /// The panel after its last front, and where the memory starts that fronts have left free before that panel.
    pub(super) free: Option<(usize, usize)>,
}

/// Columns of L with a unit diagonal, and their part of D.
#[derive(Clone, Copy)]
pub(crate) struct PivotedPanel<'a, T> {
    pub l: Panel<'a, T>,
    /// As in [`Middle::Blocks`](cholla_kernels::Middle::Blocks). A null pivot is zero.
    pub d: &'a [[T; 2]],
    pub columns: &'a [u32],
    pub below: &'a [u32],
    /// The same rows as the forward sweep uses them, unless those are the planned panel's.
    pub forward: Option<&'a [u32]>,
}

/// A front whose first columns are eliminated.
pub(crate) struct Eliminated<'a, T> {
    /// The indices of its columns: those eliminated, in their order, and then those delayed.
    pub columns: &'a [u32],
    /// The columns of L.
    pub l: Assembled<'a, T>,
    pub d: &'a [[T; 2]],
}

/// The memory of the store that a front may take.
pub(super) struct Room<'a, T> {
    /// It ends with the reach of the planned panel.
    pub values: &'a mut [T],
    /// Where it starts in the store, and where the planned panel does.
    pub start: usize,
    pub planned: usize,
    pub lanes: usize,
    /// Gives so many further scalars if it can, with their distance from the planned panel.
    pub spare: &'a dyn Fn(usize) -> Option<(i32, &'a mut [T])>,
}

/// What threshold pivoting adds to a store.
pub(crate) struct Pivoted<T: Scalar> {
    pub(super) outcomes: Vec<Outcome>,
    pub(super) arenas: Vec<Arena<T>>,
    /// The factor is that of the matrix whose rows and columns are multiplied by two to these. They are listed by the rows of A.
    pub exponents: Vec<i16>,
    /// Those powers of two, by the planned columns of L.
    pub scales: Vec<T::Real>,
    pub(super) spread: i16,
    pub mirror: Mirror,
}

impl<T: Scalar> Pivoted<T> {
    pub(super) fn new(plan: &Plan, arenas: usize) -> Result<Self> {
        let order = plan.panels.order();
        Ok(Self {
            outcomes: memory::zeroed(plan.panels.len())?,
            arenas: memory::collect((0..arenas.max(1)).map(|_| Arena::default()))?,
            exponents: memory::zeroed(order)?,
            scales: memory::zeroed(order)?,
            spread: 0,
            mirror: Mirror::Conjugate,
        })
    }

    /// Empties the arenas, and sets the scales from the exponents.
    pub fn restart(&mut self, plan: &Plan) {
        for arena in &mut self.arenas {
            arena.records.clear();
            arena.indices.clear();
            (arena.numbers_used, arena.free) = (0, None);
        }
        for (own, &row) in self.scales.iter_mut().zip(plan.permutation.order()) {
            *own = Real::nearest(two_to(self.exponents[row as usize].into()));
        }
        let all = || self.exponents.iter().copied();
        self.spread = all().max().zip(all().min()).map_or(0, |(greatest, least)| greatest - least);
    }

    /// Gives back the memory of the arenas.
    pub fn release(&mut self) {
        self.arenas.fill_with(Arena::default);
    }

    /// The bytes of the arenas.
    pub fn bytes(&self) -> u64 {
        let of = |arena: &Arena<T>| {
            arena.records.capacity() * size_of::<Record>()
                + arena.indices.capacity() * size_of::<u32>()
                + arena.numbers.capacity() * size_of::<T>()
        };
        self.arenas.iter().map(of).sum::<usize>() as u64
    }

    /// How often a column was passed on from one front to the next.
    pub fn delays(&self) -> u64 {
        self.outcomes.iter().map(|outcome| u64::from(outcome.delayed)).sum()
    }
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            indices: Vec::new(),
            numbers: Vec::new(),
            numbers_used: 0,
            free: None,
        }
    }
}

#[inline(always)]
fn shape_of(width: usize, below: usize) -> Shape {
    Shape { width, height: width + below, packed: width > MAX_NARROW_WIDTH }
}

impl<T: Scalar> Arena<T> {
    /// One of its panels. `in_store` gives at least so many scalars at a distance from the planned panel, whose rows these are.
    #[inline(always)]
    pub(super) fn panel<'a>(
        &'a self,
        record: usize,
        (planned_rows, in_store): (&'a [u32], impl FnOnce(isize, usize) -> &'a [T]),
        lanes: usize,
    ) -> PivotedPanel<'a, T> {
        let Record { width, is_in_store, later, to_forward, shift, indices, numbers } =
            self.records[record];
        let (width, below) = (usize::from(width), later as usize + planned_rows.len());
        let shape = shape_of(width, below);
        let (values, d) = if is_in_store {
            (in_store(shift as isize, shape.reach(lanes)), numbers)
        } else {
            (&self.numbers[numbers..], numbers + shape.len(lanes))
        };
        let (columns, rows) = self.indices[indices..].split_at(width);
        PivotedPanel {
            l: Panel { shape, values },
            d: self.numbers[d..d + 2 * width].as_chunks().0,
            columns,
            below: if later == 0 { planned_rows } else { &rows[..below] },
            forward: (later > 0).then(|| &rows[to_forward as usize..][..below]),
        }
    }

    /// The columns of a front: those eliminated, and then those delayed.
    pub(super) fn front_columns(&self, outcome: Outcome) -> &[u32] {
        let Record { width, later, indices, .. } = self.records[outcome.first as usize];
        &self.indices[indices..][..usize::from(width) + later as usize]
    }

    /// Clears a column of a front in L and in D. The planned panel has so many rows `below` it. `in_store` is as for [`panel`](Self::panel).
    pub(super) fn set_null<'a>(
        &mut self,
        outcome: Outcome,
        mut column: usize,
        (below, in_store): (usize, impl FnOnce(isize, usize) -> &'a mut [T]),
        lanes: usize,
    ) {
        for &Record { width, is_in_store, later, shift, numbers, .. } in
            &self.records[outcome.records()]
        {
            let shape = shape_of(width.into(), later as usize + below);
            if let Some(rest) = column.checked_sub(shape.width) {
                column = rest;
                continue;
            }
            let (own, d) = self.numbers[numbers..].split_at_mut(if is_in_store {
                0
            } else {
                shape.len(lanes)
            });
            let l = if is_in_store { in_store(shift as isize, shape.len(lanes)) } else { own };
            (column + 1..shape.height).for_each(|row| l[shape.index(row, column, lanes)] = T::ZERO);
            return d[2 * column..][..2].fill(T::ZERO);
        }
    }

    /// Stores the front of a panel. The arena is that of this `task`.
    pub(super) fn store(
        &mut self,
        (plan, panel, task): (&Plan, usize, usize),
        front: &Eliminated<T>,
        Room { values: memory, start, planned, lanes, spare }: Room<T>,
        allowance: &Allowance,
    ) -> Result<Outcome> {
        let info = plan.panels.infos[panel];
        let (rows, eliminated) = (plan.panels.below(info), front.d.len());
        let (order, room) = (front.columns.len(), info.shape().len(lanes));
        let shape =
            |columns: Range<usize>| shape_of(columns.len(), order - columns.end + rows.len());
        let splits_block = |end: usize| end > 0 && front.d[end - 1][1] != T::ZERO;

        // The columns from `in_place` on go in place, at `offset`. Where a front is cut does not depend on the free memory before it.
        let fits = |first: usize, offset: usize| {
            let own = shape(first..eliminated);
            offset + own.len(lanes) <= planned + room
                && offset + own.reach(lanes) <= start + memory.len()
        };
        let (least, is_cut) = (eliminated.saturating_sub(MAX_WIDTH), room >= LEAST_SHARED_PANEL);
        let cut = (least..if is_cut { eliminated } else { eliminated.min(1) })
            .find(|&first| fits(first, planned) && !splits_block(first));
        let (mut in_place, mut offset) = (cut.unwrap_or(eliminated), planned);
        let earliest =
            if eliminated > MAX_NARROW_WIDTH { start.next_multiple_of(lanes) } else { start };
        if cut.unwrap_or(least) == 0 && eliminated > 0 && earliest <= planned && fits(0, earliest) {
            (in_place, offset) = (0, earliest);
        }
        let taken =
            (in_place < eliminated).then(|| offset + shape(in_place..eliminated).len(lanes));
        self.free = Some((panel + 1, taken.unwrap_or(start)));

        let (first_record, indices) = (self.records.len(), self.indices.len());
        let is_whole =
            eliminated == order && (in_place == 0 || in_place == order && order <= MAX_WIDTH);
        let forward = plan.solve_tasks.forward_rows(rows, panel);
        let lists = match (eliminated, is_whole) {
            (0, _) | (_, true) => &[&[][..]][..],
            _ if std::ptr::eq(forward, rows) => &[rows],
            _ => &[rows, forward],
        };
        for list in lists {
            allowance.reserve(&mut self.indices, order + list.len())?;
            self.indices.extend_from_slice(front.columns);
            self.indices.extend_from_slice(list);
        }

        let mut first = 0;
        while first < eliminated {
            let is_in_place = first == in_place;
            let mut end = if is_in_place { eliminated } else { in_place };
            if end - first > MAX_WIDTH {
                end = first + MAX_WIDTH - usize::from(splits_block(first + MAX_WIDTH));
            }
            let (own, d) = (shape(first..end), front.d[first..end].as_flattened());
            let in_store = if is_in_place {
                Some((-((planned - offset) as i32), &mut memory[offset - start..]))
            } else {
                spare(own.reach(lanes))
            };
            let (shift, to) = in_store.unzip();
            let len = if to.is_some() { 0 } else { own.len(lanes) };
            // One vector more covers the reach of a narrow panel, or the alignment of a packed one.
            allowance.lengthen(
                &mut self.numbers,
                self.numbers_used + len + d.len() + lanes,
                T::ZERO,
            )?;
            let mut numbers = self.numbers_used;
            if own.packed && to.is_none() {
                numbers += (self.numbers[numbers..].as_ptr().addr() / size_of::<T>())
                    .wrapping_neg()
                    % lanes;
            }
            let (values, stride) =
                (&front.l.values[first * front.l.stride + first..], front.l.stride);
            let to = to.unwrap_or(&mut self.numbers[numbers..]);
            pack(Assembled { values, stride }, own, lanes, to);
            self.numbers[numbers + len..][..d.len()].copy_from_slice(d);
            self.numbers_used = numbers + len + d.len();

            allowance.reserve(&mut self.records, 1)?;
            self.records.push(Record {
                width: own.width as u16,
                is_in_store: shift.is_some(),
                later: (order - end) as u32,
                to_forward: if lists.len() == 2 { (order + rows.len()) as u32 } else { 0 },
                shift: shift.unwrap_or(0),
                indices: indices + first,
                numbers,
            });
            first = end;
        }
        let (first, count) = (first_record as u32, (self.records.len() - first_record) as u32);
        if count == 0 {
            // This record only lists the columns.
            allowance.reserve(&mut self.records, 1)?;
            self.records.push(Record {
                width: 0,
                is_in_store: true,
                later: order as u32,
                to_forward: 0,
                shift: 0,
                indices,
                numbers: 0,
            });
        }
        Ok(Outcome { arena: task as u32 + 1, first, count, delayed: (order - eliminated) as u32 })
    }
}

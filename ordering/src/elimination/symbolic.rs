//! Supernodal symbolic factorization with amalgamation, in one pass over the graph. It finds the elimination tree,
//! the column counts, the supernodes and their rows together, and needs no postorder.
//!
//! A column's rows are those of its children and of A, as far as they lie below it, and its parent is the first of
//! them: George and Liu, SIAM J. Comput. 9 (1980). While each column is the parent of the one before, as in a separator
//! or a band, the columns share one working list, which only grows. A list is stored only where such a *chain* ends,
//! or a supernode within it. The time is that of reading the graph and of writing those lists.
//!
//! The ranges of a [stage](crate::stages) run in parallel. Each hands its roots to the ranges that hold their parents.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cholla_scheduler::Worker;
use cholla_support::lock;
use cholla_support::memory::{self, OutOfMemory};

use super::amalgamation::should_amalgamate;
use super::forest::{Extent, Forest, Fundamental, Id, Piece};
use crate::cost::Cost;
use crate::{Graph, NONE};

/// The entries of lists that a range stores between two looks at the budget.
const ENTRIES_PER_CHECK: usize = 1 << 16;

/// Why there is no forest.
pub(crate) enum Unfinished {
    OverBudget,
    OutOfMemory(OutOfMemory),
}

impl From<OutOfMemory> for Unfinished {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory(error)
    }
}

/// What to factor. A *column* here is a vertex in the order, and stands for as many columns of L as it weighs.
pub(crate) struct Problem<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) weights: &'a [u32],
    pub(crate) order: &'a [u32],
    /// They cover all columns but those kept last.
    pub(crate) stages: &'a [Vec<Range<usize>>],
    /// Whether a postorder must stay as it is.
    pub(crate) is_fixed: bool,
    /// The most entries of lists to store.
    pub(crate) budget: usize,
}

/// A fundamental supernode whose parent is still to be completed.
#[derive(Clone, Copy, Default)]
struct Child {
    id: Id,
    /// Its first column, and the first of its rows.
    first: u32,
    parent_column: u32,
    /// The record of the next child of that column, or the next free record.
    sibling: u32,
    /// Its rows, among the lists of its piece.
    start: usize,
    length: u32,
    /// Its rows and its columns in L, with the columns and the zeros that amalgamation has added.
    height: u32,
    width: u32,
    zeros: u64,
    extent: Extent,
}

impl Child {
    /// The child with the greatest key is the first to try for amalgamation: the tallest, since it adds the fewest
    /// zeros. In a fixed order, only the columns of the last child adjoin the parent's.
    #[inline]
    fn key(&self, is_fixed: bool) -> u64 {
        u64::from(if is_fixed { 0 } else { self.height }) << 32 | u64::from(self.first)
    }
}

/// A worker's tables, with an entry for each column.
#[derive(Default)]
struct Tables {
    /// One more than the first column of the last chain that had this row.
    marks: Vec<u32>,
    /// The working list. It has a spare entry, since a row is written before it is known to be new.
    list: Vec<u32>,
}

/// What the ranges share.
struct Context<'a> {
    problem: &'a Problem<'a>,
    position: &'a [u32],
    /// By column, or empty if all are 1.
    weights: &'a [u32],
    earlier: &'a [Piece],
    stored: &'a AtomicUsize,
}

/// The work on one range.
struct Pass<'a> {
    context: &'a Context<'a>,
    index: u32,
    columns: Range<u32>,
    piece: Piece,
    /// For each column, the record of one of its children.
    heads: Vec<u32>,
    records: Vec<Child>,
    free_records: u32,
    /// The records of the children of the fundamental supernode that is growing, each after its
    /// [key](Child::key).
    children: Vec<(u64, u32)>,
    /// Its child in the chain, whose rows are still only in the working list, before its `length`.
    previous: u32,
    /// The entries of the working list before this one are no longer needed.
    list_start: usize,
    /// The entries of lists that have been counted against the budget.
    counted: usize,
    cost: Cost,
    roots: Vec<Child>,
    /// For each child in an earlier piece: its parent here, and whether it was merged.
    adopted: Vec<(Id, Id, bool)>,
}

/// The supernodes, and the cost of all columns but those kept last.
pub(crate) fn factor(problem: &Problem, worker: &Worker) -> Result<(Forest, Cost), Unfinished> {
    let Problem { order, stages, .. } = *problem;
    let mut position: Vec<u32> = memory::zeroed(order.len())?;
    (0..).zip(order).for_each(|(column, &vertex)| position[vertex as usize] = column);
    let is_weighted = problem.weights.iter().fold(0, |all, weight| all | weight) > 1;
    let weighted = if is_weighted { order } else { &[] };
    let weights = memory::collect(weighted.iter().map(|&vertex| problem.weights[vertex as usize]))?;

    let ends: Vec<usize> = stages.iter().flatten().map(|range| range.end).collect();
    // The last of these gets the children of the columns kept last.
    let mut waiting: Vec<Vec<Child>> = vec![Vec::new(); ends.len() + 1];
    let tables: Vec<Mutex<Tables>> = (0..worker.threads()).map(|_| Mutex::default()).collect();
    let (mut forest, mut cost, stored) = (Forest::default(), Cost::default(), AtomicUsize::new(0));
    for stage in stages {
        let (first, earlier) = (forest.pieces.len(), &forest.pieces[..]);
        let context =
            Context { problem, position: &position, weights: &weights, earlier, stored: &stored };
        let inputs =
            (first as u32..).zip(stage).zip(waiting[first..].iter_mut().map(std::mem::take));
        let passes = worker.map(inputs.collect(), |((index, range), children), worker| {
            let mut pass = Pass::new(&context, index, range, children)?;
            pass.run(&mut lock(&tables[worker.index()]))?;
            Ok::<_, Unfinished>((pass.piece, pass.cost, pass.roots, pass.adopted))
        });
        for pass in passes {
            let (piece, own_cost, roots, adopted) = pass?;
            forest.pieces.push(piece);
            cost += own_cost;
            adopted
                .into_iter()
                .for_each(|(child, parent, is_merged)| forest.link(child, parent, is_merged));
            for root in roots {
                let range = ends.partition_point(|&end| end <= root.parent_column as usize);
                assert!(range >= first + stage.len(), "the ranges of a stage are not independent");
                memory::push(&mut waiting[range], root)?;
            }
        }
    }
    let kept = ends.last().map_or(0, |&end| end as u32)..order.len() as u32;
    if !kept.is_empty() {
        forest.add_last(kept, waiting[ends.len()].iter().map(|child| child.id))?;
    }
    Ok((forest, cost))
}

/// Writes the rows below `column` that lack this mark, marks them, and returns how many there are. Which ones they are
/// is unpredictable, so it takes no branch. It is a function of its own so that all it needs stays in registers.
#[inline(never)]
fn append_new(
    rows: impl Iterator<Item = u32>,
    column: u32,
    stamp: u32,
    marks: &mut [u32],
    list: &mut [u32],
) -> usize {
    // Every earlier row counts as the column itself.
    marks[column as usize] = stamp;
    rows.fold(0, |count, row| {
        let mark = std::mem::replace(&mut marks[row.max(column) as usize], stamp);
        list[count] = row;
        count + usize::from(mark != stamp)
    })
}

/// Copies the rows from `first` on, and returns how many there are.
#[inline(never)]
fn keep_from(first: u32, kept: &mut [u32], rows: &[u32]) -> usize {
    rows.iter().fold(0, |count, &row| {
        kept[count] = row;
        count + usize::from(row >= first)
    })
}

impl<'a> Pass<'a> {
    fn new(
        context: &'a Context<'a>,
        index: u32,
        columns: &Range<usize>,
        mut records: Vec<Child>,
    ) -> Result<Self, OutOfMemory> {
        let mut heads: Vec<u32> = memory::filled(columns.len(), NONE)?;
        for (number, child) in (0..).zip(&mut records) {
            child.sibling =
                std::mem::replace(&mut heads[child.parent_column as usize - columns.start], number);
        }
        // A mesh needs about so much.
        let (fundamentals, lists) =
            (memory::with_capacity(columns.len())?, memory::with_capacity(8 * columns.len())?);
        Ok(Self {
            context,
            index,
            columns: columns.start as u32..columns.end as u32,
            piece: Piece { fundamentals, lists },
            heads,
            records,
            free_records: NONE,
            children: Vec::new(),
            previous: NONE,
            list_start: 0,
            counted: 0,
            cost: Cost::default(),
            roots: Vec::new(),
            adopted: Vec::new(),
        })
    }

    fn run(&mut self, tables: &mut Tables) -> Result<(), Unfinished> {
        let Context {
            problem: Problem { graph, order, is_fixed, .. },
            position,
            weights,
            earlier,
            ..
        } = *self.context;
        if tables.list.is_empty() {
            *tables = Tables {
                marks: memory::zeroed(position.len())?,
                list: memory::zeroed(position.len() + 1)?,
            };
        }
        let (marks, list) = (&mut tables.marks[..], &mut tables.list[..]);
        let mut column = self.columns.start;
        while column < self.columns.end {
            let (stamp, mut length, mut first) = (column + 1, 0, column);
            // The size in L of the fundamental supernode from `first` to `column`.
            let (mut width, mut height) = (0, 0);
            self.list_start = 0;
            loop {
                graph.prefetch(order, column as usize, position);
                let (before, siblings) = (length, self.children.len());
                let mut next = self.heads[(column - self.columns.start) as usize];
                while let Some(child) = self.records.get(next as usize) {
                    let piece = earlier.get(child.id.piece as usize).unwrap_or(&self.piece);
                    let rows = &piece.lists[child.start..][..child.length as usize];
                    length +=
                        append_new(rows.iter().copied(), column, stamp, marks, &mut list[length..]);
                    memory::push(&mut self.children, (child.key(*is_fixed), next))?;
                    next = child.sibling;
                }
                let neighbours = graph.neighbours(order[column as usize] as usize);
                let rows = neighbours.iter().map(|&neighbour| position[neighbour as usize]);
                length += append_new(rows, column, stamp, marks, &mut list[length..]);

                let own = weights.get(column as usize).map_or(1, |&weight| weight);
                let added = match weights {
                    [] => (length - before) as u32,
                    _ => list[before..length].iter().map(|&row| weights[row as usize]).sum(),
                };
                // In a fixed order the subtree of a further child must come before those of the chain.
                if width > 0 && (added > 0 || *is_fixed && self.children.len() > siblings) {
                    self.previous =
                        self.complete(first..column, (width, height), siblings, list)?;
                    self.records[self.previous as usize].length = before as u32;
                    (first, width) = (column, 0);
                }
                height = height + added - if column + 1 == stamp { 0 } else { own };
                (width, column) = (width + own, column + 1);
                if column == self.columns.end || marks[column as usize] != stamp {
                    break;
                }
            }
            let child = self.complete(first..column, (width, height), self.children.len(), list)?;
            self.end_chain(child, &list[self.list_start..length], column)?;
        }
        self.check_budget()
    }

    /// Completes the fundamental supernode of these columns, whose children are `previous` and the first `count` in
    /// `children`. It tries to amalgamate them into it. Returns its record.
    #[inline(always)]
    fn complete(
        &mut self,
        columns: Range<u32>,
        (mut width, height): (u32, u32),
        mut count: usize,
        list: &mut [u32],
    ) -> Result<u32, Unfinished> {
        let id = Id { piece: self.index, index: self.piece.fundamentals.len() as u32 };
        self.cost += Cost::of_block(width, height);
        let (mut zeros, mut extent) =
            (0, Extent { columns: columns.len() as u32, ..Extent::default() });
        let (previous, is_fixed) =
            (std::mem::replace(&mut self.previous, NONE), self.context.problem.is_fixed);
        if previous != NONE {
            memory::push(
                &mut self.children,
                (self.records[previous as usize].key(is_fixed), previous),
            )?;
            let last = self.children.len() - 1;
            self.children.swap(count, last);
            count += 1;
        }
        self.children[..count].sort_unstable_by_key(|&(key, _)| key);
        for index in (0..count).rev() {
            let (_, record) = self.children[index];
            let child = &mut self.records[record as usize];
            child.sibling = std::mem::replace(&mut self.free_records, record);
            let sizes = [child.width, child.height, width, height].map(u64::from);
            let is_merged = (!is_fixed || index + 1 == count)
                && should_amalgamate(sizes[0], sizes[1], sizes[2], sizes[3], zeros + child.zeros);
            if is_merged {
                zeros += child.zeros + sizes[0] * (sizes[2] + sizes[3] - sizes[1]);
                width += child.width;
            }
            extent.include(child.extent, is_merged);
            if child.id.piece != self.index {
                memory::push(&mut self.adopted, (child.id, id, is_merged))?;
                continue;
            }
            let fundamental = &mut self.piece.fundamentals[child.id.index as usize];
            (fundamental.parent, fundamental.is_merged) = (id, is_merged);
            if !is_merged && record == previous {
                let end = child.length as usize;
                let rows = self.store(&list[self.list_start..end], columns.start)?;
                self.list_start = end - rows.len();
                list[self.list_start..end].copy_from_slice(&self.piece.lists[rows]);
            }
        }
        if count == self.children.len() {
            self.children.clear();
        } else {
            self.children.drain(..count);
        }
        self.piece.fundamentals.push(Fundamental::new(columns.start, extent));

        if self.free_records == NONE {
            self.free_records = self.records.len() as u32;
            memory::push(&mut self.records, Child { sibling: NONE, ..Child::default() })?;
        }
        let own = &mut self.records[self.free_records as usize];
        (own.id, own.first, own.extent) = (id, columns.start, extent);
        (own.height, own.width, own.zeros) = (height, width, zeros);
        Ok(std::mem::replace(&mut self.free_records, own.sibling))
    }

    /// Stores those of `rows` from `first` on as the list of the last fundamental supernode.
    #[inline(always)]
    fn store(&mut self, rows: &[u32], first: u32) -> Result<Range<usize>, Unfinished> {
        let lists = &mut self.piece.lists;
        let start = lists.len();
        memory::extend(lists, rows)?;
        let length = keep_from(first, &mut lists[start..], rows);
        lists.truncate(start + length);
        self.piece.fundamentals.last_mut().expect("it has been completed").length = length as u32;
        if start + length > self.counted + ENTRIES_PER_CHECK {
            self.check_budget()?;
        }
        Ok(start..start + length)
    }

    /// Stores the rows of a chain's last supernode, and lists it under its parent column.
    #[inline(always)]
    fn end_chain(&mut self, record: u32, rows: &[u32], end: u32) -> Result<(), Unfinished> {
        let rows = self.store(rows, end)?;
        let parent_column =
            self.piece.lists[rows.clone()].iter().fold(NONE, |least, &row| least.min(row));
        let child = &mut self.records[record as usize];
        (child.parent_column, child.start, child.length) =
            (parent_column, rows.start, rows.len() as u32);
        let head = self.heads.get_mut((parent_column - self.columns.start) as usize);
        if head.is_none() && parent_column != NONE {
            memory::push(&mut self.roots, *child)?;
        }
        child.sibling = std::mem::replace(head.unwrap_or(&mut self.free_records), record);
        Ok(())
    }

    /// Some range fails if and only if all together would pass the budget, so the timing does not matter.
    fn check_budget(&mut self) -> Result<(), Unfinished> {
        let more =
            self.piece.lists.len() - std::mem::replace(&mut self.counted, self.piece.lists.len());
        let stored = self.context.stored.fetch_add(more, Relaxed) + more;
        if stored > self.context.problem.budget { Err(Unfinished::OverBudget) } else { Ok(()) }
    }
}

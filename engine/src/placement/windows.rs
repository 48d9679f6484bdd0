//! Plans the memory of a factorization whose factor goes to disk.
//!
//! The memory has two parts, each with an [`Arena`]. Segments are placed in the larger one until it is full of them,
//! and those are a window. They evict the earlier segments that are next needed last. Only a segment that is evicted is ever
//! written, and it is written once. Of the evicted sources the window gets only the rows that it needs, in batches that
//! take turns in the smaller part, the buffer.
//!
//! ```text
//! place ─► tasks of the window ─► finish (write) ─► place of a later segment
//!                ▲       │              │
//!      read ─────┘       └─► used ─► a later read
//! ```

use std::ops::Range;

use cholla_ordering::NONE;
use cholla_support::memory;
use cholla_support::scratch::PAGE;

use super::Arena;
use crate::Result;
use crate::plan::{Plan, Update, WindowTasks};
use crate::store::{Extent, Format, Home, LARGEST_GAP, Piece, Schedule, Segments, Transfer};

/// The buffer is this part of the memory, unless that would be more than so many bytes.
const BUFFER: (usize, usize) = (8, 128 << 20);

/// The bounds in bytes on the buffer and on a segment are for memory of up to so many bytes, and grow in proportion above it.
/// So the number of segments in memory stays bounded, and with it the time to place one.
const LARGE_MEMORY: u64 = 8 << 30;

/// The buffer holds so many batches: one in use, one for each thread that reads, and one that waits.
const BATCHES: usize = 4;

/// A segment of several panels is at most this part of the buffer, but for these bounds in bytes. A smaller one would
/// waste much of its last page.
const SEGMENT: (usize, [usize; 2]) = (8, [128 << 10, 4 << 20]);

/// Stands for a segment that only the solves will need.
const FOR_SOLVES: u32 = NONE - 1;

/// The least scalars of memory with which a plan can be followed: room for any target and any source.
pub(crate) fn least_memory(plan: &Plan, format: Format) -> usize {
    2 * format.largest_segment(plan)
}

/// The schedule for so many scalars of memory, which must be [enough](least_memory).
pub(crate) fn schedule(plan: &Plan, format: Format, memory: usize) -> Result<Schedule> {
    let (page, largest) = (format.page, format.largest_segment(plan));
    let (in_pages, scalars) = (|len: usize| len / page * page, |bytes: usize| bytes / PAGE * page);
    let growth = ((memory / page) as u64 * PAGE as u64).div_ceil(LARGE_MEMORY) as usize;
    // With room for two of the largest sources, one is read while the other is used.
    let buffer =
        (memory / BUFFER.0).min(growth * scalars(BUFFER.1)).max((2 * largest).min(memory / 3));
    let (buffer, memory) = (in_pages(buffer).max(largest), in_pages(memory));
    let [least_segment, most_segment] = SEGMENT.1.map(scalars);
    let mut planner = Planner {
        plan,
        tasks: WindowTasks::new(plan)?,
        segments: Segments::new(plan, format)?,
        arena: Arena::new(buffer..memory),
        buffer: Arena::new(0..buffer),
        most_batch: in_pages(buffer / BATCHES),
        most_segment: in_pages(buffer / SEGMENT.0)
            .clamp(least_segment.min(largest), growth * most_segment),
        largest,
        progress: Vec::new(),
        in_memory: Vec::new(),
        rows: memory::zeroed(plan.panels.len())?,
        free_after: memory::filled(plan.panels.len(), NONE)?,
        transfers: Vec::new(),
        pieces: Vec::new(),
        sources: Vec::new(),
        file_pages: 0,
        stage: 0,
    };
    while planner.segments.next_panel() < plan.panels.len() {
        planner.add_window()?;
    }
    let Planner { tasks, segments, transfers, pieces, sources, file_pages, .. } = planner;
    let (tasks, budget) = (tasks.finish()?, 0);
    Ok(Schedule { segments, tasks, transfers, pieces, sources, buffer, memory, file_pages, budget })
}

/// The transfers of a segment.
#[derive(Clone, Copy)]
struct Progress {
    address: usize,
    placed: u32,
    finished: u32,
}

struct Planner<'a> {
    plan: &'a Plan,
    tasks: WindowTasks<'a>,
    segments: Segments,
    arena: Arena,
    buffer: Arena,
    most_batch: usize,
    most_segment: usize,
    largest: usize,
    progress: Vec<Progress>,
    /// The segments that have not been evicted.
    in_memory: Vec<usize>,
    /// For each evicted source of the window, the most rows that it needs. The others have zero.
    rows: Vec<u32>,
    /// For each panel that has been evicted, the task after which nothing uses its address. The others have `NONE`.
    free_after: Vec<u32>,
    transfers: Vec<Transfer>,
    pieces: Vec<Piece>,
    sources: Vec<Update>,
    file_pages: usize,
    stage: u32,
}

impl Planner<'_> {
    fn add_window(&mut self) -> Result<()> {
        let (first, first_segment) = (self.segments.next_panel(), self.segments.list.len());
        self.stage += 1;
        self.release_segments(first);
        while self.segments.next_panel() < self.plan.panels.len() && self.add_segment(first)? {}
        assert!(self.segments.list.len() > first_segment, "the memory holds any one segment");
        self.add_batches(first..self.segments.next_panel())?;
        (first_segment..self.segments.list.len()).try_for_each(|segment| self.add_tasks(segment))
    }

    /// Lets the segments in memory go, each with the column that next needs it from this panel on.
    fn release_segments(&mut self, first: usize) {
        let (panels, list) = (&self.plan.panels, &self.segments.list);
        let column = panels.infos[first].columns().start;
        self.in_memory.retain(|&segment| matches!(list[segment].home, Home::Memory(_)));
        for &segment in &self.in_memory {
            let next_row = |&info| {
                let below = panels.below(info);
                below.last().filter(|&&last| last >= column)?;
                Some(below[below.partition_point(|&row| row < column)])
            };
            let rows = panels.infos[list[segment].panels.clone()].iter().filter_map(next_row);
            let slot = self.arena.slot(self.progress[segment].address);
            (slot.is_held, slot.next_use) = (false, rows.min().unwrap_or(FOR_SOLVES));
        }
    }

    fn add_transfer(&mut self, transfer: Transfer) -> Result<u32> {
        let is_blocking = matches!(transfer, Transfer::Read { .. } | Transfer::Finish { .. });
        memory::push(&mut self.transfers, transfer)?;
        self.tasks.add_transfer(self.transfers.len() - 1, is_blocking, self.stage)
    }

    /// Adds the next segment to the window that starts with the panel `first`, and tells whether it had room.
    fn add_segment(&mut self, first: usize) -> Result<bool> {
        let (index, all) = (self.segments.list.len(), (self.plan, self.plan.panels.len()));
        let role = &mut |panel, is_first| self.tasks.choose_role(panel, first, is_first);
        let segment = self.segments.push(all, [self.most_segment, self.largest], role)?;
        let Some(room) = self.arena.place(index, segment.offsets.len())? else {
            self.segments.pop();
            return Ok(false);
        };
        let address = room.start;
        segment.home = Home::Memory(address);
        let placed = self.add_transfer(Transfer::Place { segment: index, address })?;
        room.after.into_iter().try_for_each(|user| self.tasks.wait(placed, user))?;
        for evicted in room.evicted {
            let segment = &mut self.segments.list[evicted];
            segment.home = Home::File(self.file_pages);
            self.file_pages += segment.offsets.len() / self.segments.format.page;
            self.free_after[segment.panels.clone()].fill(placed);
            // The reads of earlier windows are more urgent than this write.
            self.tasks.set_stage(self.progress[evicted].finished, self.stage);
        }
        memory::push(&mut self.progress, Progress { address, placed, finished: NONE })?;
        memory::push(&mut self.in_memory, index)?;
        Ok(true)
    }

    /// Adds the reads of the evicted sources of a window, in the order in which every block takes them.
    fn add_batches(&mut self, window: Range<usize>) -> Result<()> {
        let (plan, mut wanted) = (self.plan, Vec::new());
        for update in window.clone().flat_map(|panel| plan.updates.list(panel)) {
            let source = update.source as usize;
            if source < window.start && self.free_after[source] != NONE && self.rows[source] == 0 {
                self.rows[source] = update.rows;
                memory::push(&mut wanted, plan.key_of_source(update.source))?;
            }
        }
        wanted.sort_unstable();
        let (column, gap) = (
            plan.panels.infos[window.start].first_column(),
            LARGEST_GAP / PAGE * self.segments.format.page,
        );
        let (mut first_piece, mut len) = (self.pieces.len(), 0);
        for source in wanted.into_iter().map(|key| key as u32) {
            let (panel, index) = (source as usize, self.sources.len());
            let (rows, segment) =
                (std::mem::take(&mut self.rows[panel]), self.segments.holding(panel));
            let offsets =
                self.segments.room_for(segment, self.segments.trailing(plan, panel, rows));
            let last = self.pieces[first_piece..].last_mut().filter(|Piece { extent, .. }| {
                let end = extent.offsets.end;
                extent.segment == segment
                    && self.sources[index - 1].source < source
                    && offsets.start <= end + gap
                    && (offsets.end == end || len + (offsets.end - end) <= self.most_batch)
            });
            if let Some(Piece { extent, sources }) = last {
                len += offsets.end - extent.offsets.end;
                (extent.offsets.end, sources.end) = (offsets.end, index + 1);
            } else {
                if len > 0 && len + offsets.len() > self.most_batch {
                    self.add_batch(first_piece, len, column)?;
                    (first_piece, len) = (self.pieces.len(), 0);
                }
                let extent = Extent { segment, address: len, offsets };
                len += extent.offsets.len();
                memory::push(&mut self.pieces, Piece { extent, sources: index..index + 1 })?;
            }
            memory::push(&mut self.sources, Update { source, rows })?;
        }
        if len > 0 { self.add_batch(first_piece, len, column) } else { Ok(()) }
    }

    /// Makes a batch of the last pieces, whose addresses count from its start, for the window that starts at a column.
    fn add_batch(&mut self, first_piece: usize, len: usize, column: usize) -> Result<()> {
        self.stage += 1;
        let pieces = first_piece..self.pieces.len();
        let read = self.add_transfer(Transfer::Read { pieces, column })?;
        let used = self.add_transfer(Transfer::Used)?;
        let room = self.buffer.borrow(len, used)?;
        room.after.into_iter().try_for_each(|user| self.tasks.wait(read, user))?;
        for piece in &mut self.pieces[first_piece..] {
            piece.extent.address += room.start;
            for source in self.sources[piece.sources.clone()].iter().map(|own| own.source as usize)
            {
                self.tasks.wait(read, std::mem::replace(&mut self.free_after[source], used))?;
                self.tasks.set_read(source, read);
            }
        }
        Ok(())
    }

    /// Adds the tasks of a segment's panels, and the one that writes it.
    fn add_tasks(&mut self, segment: usize) -> Result<()> {
        let Self { tasks, segments, arena, progress, free_after, .. } = self;
        let (panels, Progress { address, placed, .. }) =
            (segments.list[segment].panels.clone(), progress[segment]);
        let uses = &mut |task: u32, source: usize| {
            if free_after[source] != NONE {
                return Ok(Some(free_after[source]));
            }
            if source < panels.start {
                let users = &mut arena.slot(progress[segments.holding(source)].address).users;
                if users.last() != Some(&task) {
                    memory::push(users, task)?;
                }
            }
            Ok(None)
        };
        panels.clone().try_for_each(|panel| tasks.add_panel(panel, placed, uses))?;
        let finished = self.add_transfer(Transfer::Finish { segment, address })?;
        for panel in panels {
            self.tasks.wait(finished, self.tasks.ready_after(panel))?;
        }
        self.progress[segment].finished = finished;
        Ok(memory::push(&mut self.arena.slot(address).users, finished)?)
    }
}

//! What one rank must receive, and where it puts that.
//!
//! The sources of the rank's waiting panels are taken in the plan's one order, and cut into *stages*. The rows of a stage are
//! received once, applied to every block that they update, and then overwritten. They pass through a circular buffer that
//! holds a few stages, so the rank pulls no more than it is about to use. Only the rows that its blocks need are sent.
//!
//! # Why the ranks cannot deadlock
//!
//! Put each waiting panel at its turn, every other panel at the turn that it waits until, and each stage just after the turn of
//! its first source. A stage takes in a further source only if that waits until no later turn. Every task and message then
//! depends only on earlier ones, on all ranks, and so does the memory of each stage.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_ordering::NONE;
use cholla_support::{Jagged, memory};

use super::Distribution;
use crate::Result;
use crate::plan::blocks::{cut_rows, cut_updates, inner_bounds};
use crate::plan::{Panels, Pieces, Plan};

/// A stage may have this many scalars, or as many as the largest source. With fewer the tasks would be too short.
const LEAST_STAGE: usize = 1 << 17;

/// The buffer holds so many of the largest stages.
const STAGES_IN_BUFFER: usize = 5;

/// Rows that lie closer than this are sent with those between them. Parts that are rounded to slivers then never overlap.
const LEAST_GAP: u32 = 2 * MAX_LANES as u32;

/// A part has at most so many rows, and a message ends at so many scalars. It then has at most 1 GiB.
const LONGEST_PART: usize = 1 << 17;
const MESSAGE_END: usize = 1 << 25;

/// Some rows of a panel, all on one rank.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub panel: u32,
    /// As relative indices. A narrow panel is always whole.
    pub rows: Range<u32>,
    /// Whether the panel's signs, if it has any, go with it.
    pub has_signs: bool,
    pub ends_message: bool,
}

impl Part {
    pub(super) fn from_words([panel, start, end, flags]: [u32; 4]) -> Self {
        Self { panel, rows: start..end, has_signs: flags & 1 != 0, ends_message: flags & 2 != 0 }
    }

    fn to_words(&self) -> [u32; 4] {
        [
            self.panel,
            self.rows.start,
            self.rows.end,
            u32::from(self.has_signs) | u32::from(self.ends_message) << 1,
        ]
    }

    pub(super) fn scalars(&self, panels: &Panels) -> usize {
        self.rows.len() * panels.infos[self.panel as usize].width()
    }
}

/// The place of a panel in the buffer, from one of its rows to its end. Rows that are not needed are left as holes.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub panel: u32,
    /// A multiple of `MAX_LANES`, as the address is.
    pub first_row: u32,
    pub address: usize,
    /// Whether it has only the diagonal block, for trsm on this rank's blocks of the panel.
    pub is_diagonal: bool,
}

pub(super) struct Stage {
    /// Its first source.
    pub panel: u32,
    pub is_diagonal: bool,
    /// Its slots, and their parts. The parts are sorted by their senders.
    pub slots: Range<usize>,
    pub parts: Range<usize>,
    /// The scalars of its slots.
    len: usize,
    /// The stages before this one must be over before it takes its memory.
    pub reuses: usize,
}

/// The stages of one rank.
pub struct Stages {
    pub(super) rank: usize,
    ranks: usize,
    pub(super) list: Vec<Stage>,
    pub(super) slots: Vec<Slot>,
    /// Each with the rank that has it, which may be this one.
    pub(super) parts: Vec<(u32, Part)>,
    /// For each source of a waiting panel, its stage.
    pub(super) of_source: Vec<u32>,
    pub(super) buffer_len: usize,
}

impl Distribution {
    /// The first row of each block of a waiting panel and then its height, and the rank of each block.
    pub(super) fn blocks(&self, plan: &Plan, panel: usize) -> (Vec<usize>, Vec<usize>) {
        let info = plan.panels.infos[panel];
        let (shape, first) = (info.shape(), info.first_column());
        let (mut bounds, ranks): (Vec<usize>, _) = if self.owners.is_split(panel) {
            self.owners.blocks(panel, shape).map(|(rows, rank)| (rows.start, rank)).unzip()
        } else {
            let wanted = (self.work[panel] / plan.granularity.panel_budget(info)).ceil() as usize;
            let wanted = wanted.min(2 * self.threads - 1);
            let [top_rows, step] =
                cut_rows(shape.width, shape.height, wanted, plan.granularity.side(first));
            let starts = [0].into_iter().chain(inner_bounds(top_rows, step, shape.height));
            starts.map(|start| (start, self.owners.of(panel))).unzip()
        };
        bounds.push(shape.height);
        (bounds, ranks)
    }

    /// The rows of each source that a rank's waiting panels need. They are sorted by the turns of the sources, and are apart.
    fn needs(&self, plan: &Plan, rank: usize) -> Result<Vec<(u32, Range<u32>)>> {
        let (panels, mut needs) = (&plan.panels, Vec::new());
        let mut need = |source: u32, [from, to]: [u32; 2]| {
            let shape = panels.infos[source as usize].shape();
            let height = shape.height as u32;
            let rows = if shape.packed { height - from..height - to } else { 0..height };
            Ok(memory::push(&mut needs, (self.turns[source as usize], rows))?)
        };
        for panel in (0..panels.len())
            .filter(|&panel| self.is_waiting(panel) && self.owners.has_any(rank, panel))
        {
            let updates = plan.updates.list(panel);
            if !self.owners.is_split(panel) {
                updates.iter().try_for_each(|update| need(update.source, [update.rows, 0]))?;
                continue;
            }
            let ((bounds, ranks), mut last) = (self.blocks(plan, panel), NONE);
            cut_updates(panels, (panel, updates), &bounds, |block, update, columns| {
                let (source, first) = (update.sources.start, update.first_column);
                if ranks[block] != rank {
                    return Ok(());
                }
                if std::mem::replace(&mut last, source) != source {
                    need(source, [first, first - columns as u32])?;
                }
                need(source, update.rows)
            })?;
        }
        needs.sort_unstable_by_key(|(turn, rows)| (*turn, rows.start));
        needs.dedup_by(|(turn, rows), (earlier_turn, earlier)| {
            let is_near = turn == earlier_turn && rows.start < earlier.end + LEAST_GAP;
            earlier.end = earlier.end.max(if is_near { rows.end } else { 0 });
            is_near
        });
        Ok(needs)
    }

    /// The stages of a rank.
    pub fn stages(&self, plan: &Plan, rank: usize) -> Result<Stages> {
        let (infos, needs) = (&plan.panels.infos, self.needs(plan, rank)?);
        let first_row = |rows: &Range<u32>| rows.start / MAX_LANES as u32 * MAX_LANES as u32;
        // A narrow panel is followed by one vector.
        let len = |panel: usize, rows: Range<usize>| {
            infos[panel].width() * (rows.end.next_multiple_of(MAX_LANES) - rows.start) + MAX_LANES
        };
        let len_of = |(turn, rows): &(u32, Range<u32>)| {
            let panel = self.in_order[*turn as usize - 1] as usize;
            len(panel, first_row(rows) as usize..infos[panel].shape().height)
        };
        let largest = needs.iter().map(len_of).max().unwrap_or(0).max(LEAST_STAGE);

        let (list, slots, parts) = Default::default();
        let of_source = memory::filled(infos.len(), NONE)?;
        let mut stages =
            Stages { rank, ranks: self.ranks, list, slots, parts, of_source, buffer_len: 0 };
        // The turn of the present stage's first source, and the scalars of all its sources, wherever they lie.
        let (mut rest, mut first_turn, mut size) = (&needs[..], 0, 0);
        for (turn, panel) in (1..).zip(self.in_order.iter().map(|&panel| panel as usize)) {
            let (shape, has_any) = (infos[panel].shape(), self.owners.has_any(rank, panel));
            if has_any && self.owners.of(panel) != rank {
                let rows = 0..Pieces::cyclic(shape).expect("the panel is split").top_rows;
                stages.open(panel, true)?;
                stages.add_slot((panel, 0), len(panel, rows.clone()))?;
                stages.add_part(self.owners.of(panel), (panel, rows), true)?;
                first_turn = 0;
            }
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|need| need.0 == turn).count());
            let Some(first) = own.first() else { continue };
            size += len_of(first);
            if first_turn == 0 || self.waits_until[panel] > first_turn || size > largest {
                stages.open(panel, false)?;
                (first_turn, size) = (turn, len_of(first));
            }
            stages.of_source[panel] = stages.list.len() as u32 - 1;
            if self.owners.has_whole(rank, panel) {
                continue;
            }
            stages.add_slot((panel, first_row(&first.1)), len_of(first))?;
            let mut lacks_signs = !has_any;
            for (block, sender) in self.owners.blocks(panel, shape) {
                for (_, needed) in own {
                    let (mut start, end) = (
                        block.start.max(needed.start as usize),
                        block.end.min(needed.end as usize),
                    );
                    while start < end {
                        let rows = start..end.min((start + 1).next_multiple_of(LONGEST_PART));
                        start = rows.end;
                        stages.add_part(sender, (panel, rows), std::mem::take(&mut lacks_signs))?;
                    }
                }
            }
        }
        stages.form_messages(&plan.panels);
        stages.place(STAGES_IN_BUFFER * largest);
        Ok(stages)
    }
}

impl Stages {
    fn open(&mut self, panel: usize, is_diagonal: bool) -> Result<()> {
        let (slots, parts) =
            (self.slots.len()..self.slots.len(), self.parts.len()..self.parts.len());
        Ok(memory::push(
            &mut self.list,
            Stage { panel: panel as u32, is_diagonal, slots, parts, len: 0, reuses: 0 },
        )?)
    }

    /// Until the stages are placed, its address counts from the start of its stage.
    fn add_slot(&mut self, (panel, first_row): (usize, u32), len: usize) -> Result<()> {
        let stage = self.list.last_mut().expect("a stage is open");
        let slot = Slot {
            panel: panel as u32,
            first_row,
            address: stage.len,
            is_diagonal: stage.is_diagonal,
        };
        (stage.slots.end, stage.len) = (stage.slots.end + 1, stage.len + len);
        Ok(memory::push(&mut self.slots, slot)?)
    }

    fn add_part(
        &mut self,
        sender: usize,
        (panel, rows): (usize, Range<usize>),
        has_signs: bool,
    ) -> Result<()> {
        self.list.last_mut().expect("a stage is open").parts.end += 1;
        let part = Part {
            panel: panel as u32,
            rows: rows.start as u32..rows.end as u32,
            has_signs,
            ends_message: false,
        };
        Ok(memory::push(&mut self.parts, (sender as u32, part))?)
    }

    /// All that one rank sends for a stage is one message, unless that would be too long.
    fn form_messages(&mut self, panels: &Panels) {
        for stage in &self.list {
            let parts = &mut self.parts[stage.parts.clone()];
            parts.sort_unstable_by_key(|(sender, part)| (*sender, part.panel, part.rows.start));
            for parts in parts.chunk_by_mut(|a, b| a.0 == b.0) {
                let (last, mut scalars) = (parts.len() - 1, 0);
                for (index, (_, part)) in parts.iter_mut().enumerate() {
                    scalars += part.scalars(panels);
                    part.ends_message = index == last || scalars >= MESSAGE_END;
                    scalars *= usize::from(!part.ends_message);
                }
            }
        }
    }

    /// Lays the stages one after another into a buffer of at most so many scalars, and starts again when it is full.
    fn place(&mut self, capacity: usize) {
        // Positions count on from one round to the next.
        let (mut end, mut oldest, mut oldest_end) = (0, 0, 0);
        let start_after = |end: usize, len: usize| {
            if end % capacity + len > capacity { end.next_multiple_of(capacity) } else { end }
        };
        for index in 0..self.list.len() {
            let start = start_after(end, self.list[index].len);
            end = start + self.list[index].len;
            while start_after(oldest_end, self.list[oldest].len) + capacity < end {
                oldest_end = start_after(oldest_end, self.list[oldest].len) + self.list[oldest].len;
                oldest += 1;
            }
            let stage = &mut self.list[index];
            stage.reuses = oldest;
            self.slots[stage.slots.clone()]
                .iter_mut()
                .for_each(|slot| slot.address += start % capacity);
            self.buffer_len = self.buffer_len.max(start % capacity + stage.len);
        }
    }

    /// For each other rank, the parts that it must send to this one, in order.
    pub fn requests(&self) -> Result<Jagged<[u32; 4]>> {
        let remote = self.parts.iter().filter(|(sender, _)| *sender as usize != self.rank);
        Ok(Jagged::grouped(
            self.ranks,
            remote.map(|(sender, part)| (*sender as usize, part.to_words())),
        )?)
    }
}

//! The DAG of one rank's factorization.
//!
//! A panel whose sources all lie on the rank gets tasks like those of one process. A block of a waiting panel has one task for
//! each stage that updates it, and then its potrf or trsm. A message is a blocking task at each of its ends.
//!
//! Work that needs no message goes first, since other ranks wait for it. The rest goes by stages, so that the buffer is
//! emptied in order. The last updates of each block go ahead of their stage. That is the look-ahead.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_mpi::{Direction, Envelope, TAGS};
use cholla_ordering::NONE;
use cholla_support::{Jagged, memory};

use super::{Channels, Distribution, Part, Stages};
use crate::Result;
use crate::plan::blocks::{Operation, add_blocks, add_task, cut_updates, entries_of};
use crate::plan::tasks::Planner;
use crate::plan::{BlockTask, Plan, Task, Tasks, cost, leaf_subtrees};

/// So many of a block's last tasks of updates go ahead.
const LOOK_AHEAD: usize = 2;

/// The most messages that a rank offers to another before that has asked for them. MPI keeps the first bytes of each.
const SEND_WINDOW: usize = 32;

/// What a `Task::Transfer` of a rank does.
pub(crate) enum RankTransfer {
    /// Nothing. It stands for several tasks, and so saves edges.
    Join,
    /// Copies these parts of the rank's own blocks into their slot.
    Copy(Range<usize>),
    /// Sends or receives these parts.
    Message(Envelope, Range<usize>),
}

struct Builder<'a> {
    plan: &'a Plan,
    distribution: &'a Distribution,
    stages: &'a Stages,
    planner: Planner<'a>,
    transfers: Vec<RankTransfer>,
    parts: Vec<Part>,
    receives: Channels,
    /// For each stage so far, the task after which it and all earlier ones have been used.
    used: Vec<u32>,
    /// The stage of each task that goes by one.
    staged: Vec<(u32, u32)>,
    /// For each own block of a split panel, the panel, the end of its rows, and the task that factors it.
    blocks: Vec<(u32, u32, u32)>,
}

pub(super) fn tasks(
    plan: &Plan,
    distribution: &Distribution,
    stages: &Stages,
    requests: &Jagged<[u32; 4]>,
) -> Result<(Tasks, Vec<RankTransfer>, Vec<Part>)> {
    let (Distribution { owners, parents, work, .. }, rank) = (distribution, stages.rank);
    let is_plain = |panel: usize| owners.has_whole(rank, panel) && !distribution.is_waiting(panel);
    let plain_work =
        (0..work.len()).map(|panel| if is_plain(panel) { work[panel] } else { f64::INFINITY });
    let (subtrees, last_task) = leaf_subtrees(
        parents,
        &memory::collect(plain_work)?,
        plan.granularity.subtree.min(f64::MAX),
    )?;
    let mut planner = Planner::new(&plan.panels, &plan.granularity, last_task);
    (planner.leaves, planner.waits_until) = (subtrees.len(), &distribution.waits_until);
    for forest in subtrees {
        planner.add(forest.weight, Task::Panels(forest))?;
    }
    let (transfers, parts, used, staged, blocks) = Default::default();
    let receives = Channels::new(distribution.ranks, Direction::Receive, TAGS)?;
    let mut builder = Builder {
        plan,
        distribution,
        stages,
        planner,
        transfers,
        parts,
        receives,
        used,
        staged,
        blocks,
    };
    for panel in distribution.in_order.iter().map(|&panel| panel as usize) {
        if is_plain(panel) && builder.planner.last_task[panel] == NONE {
            let (planner, updates) = (&mut builder.planner, plan.updates.list(panel));
            planner.last_task[panel] = match planner.is_light(panel, work[panel]) {
                true => planner.add_whole_panel(panel, updates, work[panel])?,
                false => add_blocks(planner, panel, updates, work[panel])?,
            };
        } else if distribution.is_waiting(panel) && owners.has_any(rank, panel) {
            builder.add_waiting_panel(panel)?;
        }
        if stages.list.get(builder.used.len()).is_some_and(|stage| stage.panel as usize == panel) {
            builder.add_next_stage()?;
        }
    }
    builder.add_sends(requests)?;
    builder.finish()
}

impl Builder<'_> {
    fn add_transfer(
        &mut self,
        transfer: RankTransfer,
        after: impl IntoIterator<Item = u32>,
    ) -> Result<u32> {
        let task = self.planner.add(0.0, Task::Transfer(self.transfers.len() as u32))?;
        memory::push(&mut self.transfers, transfer)?;
        after
            .into_iter()
            .filter(|&earlier| earlier != NONE)
            .try_for_each(|earlier| self.planner.wait(task, earlier))?;
        Ok(task)
    }

    fn add_parts(&mut self, parts: impl ExactSizeIterator<Item = Part>) -> Result<Range<usize>> {
        let first = self.parts.len();
        memory::reserve(&mut self.parts, parts.len())?;
        self.parts.extend(parts);
        Ok(first..self.parts.len())
    }

    /// Receives the next stage, and returns the task after which it has arrived.
    fn add_next_stage(&mut self) -> Result<u32> {
        let (stages, mut ends) = (self.stages, Vec::new());
        let stage = &stages.list[self.used.len()];
        let free = stage.reuses.checked_sub(1).map_or(NONE, |earlier| self.used[earlier]);
        // The rank's own blocks of a split source, with which its signs have come.
        let is_split =
            !stage.is_diagonal && self.distribution.owners.is_split(stage.panel as usize);
        let own = if is_split { self.planner.last_task[stage.panel as usize] } else { NONE };
        for message in
            stages.parts[stage.parts.clone()].split_inclusive(|(_, part)| part.ends_message)
        {
            let (sender, parts) = (
                message[0].0 as usize,
                self.add_parts(message.iter().map(|(_, part)| part.clone()))?,
            );
            let task = if sender == stages.rank {
                self.add_transfer(RankTransfer::Copy(parts), [free, own])?
            } else {
                let (envelope, earlier) =
                    self.receives.add(sender, self.planner.list.len() as u32)?;
                self.add_transfer(RankTransfer::Message(envelope, parts), [free, earlier])?
            };
            memory::push(&mut ends, task)?;
        }
        let arrived = self.add_transfer(RankTransfer::Join, ends.into_iter().chain([own]))?;
        let used = self.add_transfer(
            RankTransfer::Join,
            [arrived, self.used.last().copied().unwrap_or(NONE)],
        )?;
        memory::push(&mut self.used, used)?;
        for slot in stages.slots[stage.slots.clone()].iter().filter(|slot| !slot.is_diagonal) {
            self.planner.last_task[slot.panel as usize] = arrived;
        }
        Ok(arrived)
    }

    fn add_waiting_panel(&mut self, panel: usize) -> Result<()> {
        let (plan, stages) = (self.plan, self.stages);
        let ((bounds, ranks), shape) =
            (self.distribution.blocks(plan, panel), plan.panels.infos[panel].shape());
        let mut updates: Vec<Vec<(u32, Operation)>> = ranks.iter().map(|_| Vec::new()).collect();
        cut_updates(
            &plan.panels,
            (panel, plan.updates.list(panel)),
            &bounds,
            |block, update, columns| {
                if ranks[block] != stages.rank {
                    return Ok(());
                }
                let source = update.sources.start as usize;
                let cost =
                    cost::update(plan.panels.infos[source].width(), update.entries(block, columns));
                let operation = Operation { update: Some(update), after: None, ready: 0.0, cost };
                Ok(memory::push(&mut updates[block], (stages.of_source[source], operation))?)
            },
        )?;

        // The task after which the diagonal block is here, and the stage that brings it if it is another rank's.
        let (mut diagonal, mut diagonal_used, mut ends) = (None, None, Vec::new());
        if ranks[0] != stages.rank {
            (diagonal, diagonal_used) = (Some(self.add_next_stage()?), self.used.last().copied());
        }
        for (block, updates) in
            updates.into_iter().enumerate().filter(|&(block, _)| ranks[block] == stages.rank)
        {
            let rows = bounds[block] as u32..bounds[block + 1] as u32;
            let (top_rows, step) = (bounds[1] as u32, shape.height as u32);
            let task = BlockTask {
                panel: panel as u32,
                rows: rows.clone(),
                top_rows,
                step,
                ..BlockTask::default()
            };
            let of_stage = memory::collect(updates.iter().map(|update| update.0))?;
            let operations = memory::collect(updates.into_iter().map(|update| update.1))?;
            let (mut previous, mut rest) = (None, &operations[..]);
            let count = of_stage.chunk_by(|a, b| a == b).count();
            for (index, same) in of_stage.chunk_by(|a, b| a == b).enumerate() {
                let (own, task) = (
                    rest.split_off(..same.len()),
                    BlockTask { assembles: index == 0, ..task.clone() },
                );
                let task =
                    add_task(&mut self.planner, task, own.expect("each has its stage"), previous)?;
                self.planner.wait(self.used[same[0] as usize], task)?;
                if index + LOOK_AHEAD < count {
                    memory::push(&mut self.staged, (task, same[0] + 1))?;
                }
                previous = Some(task);
            }
            let cost = if block == 0 {
                cost::potrf(shape.width, rows.len())
            } else {
                cost::trsm(shape.width, rows.len())
            };
            let last = [Operation { update: None, after: diagonal, ready: 0.0, cost }];
            let task = add_task(
                &mut self.planner,
                BlockTask { assembles: count == 0, factors: true, ..task },
                &last,
                previous,
            )?;
            diagonal_used.map_or(Ok(()), |used| self.planner.wait(used, task))?;
            diagonal.get_or_insert(task);
            ends.push(task);
            if self.distribution.owners.is_split(panel) {
                memory::push(&mut self.blocks, (panel as u32, rows.end, task))?;
            }
        }
        self.planner.last_task[panel] =
            if let [only] = ends[..] { only } else { self.add_transfer(RankTransfer::Join, ends)? };
        Ok(())
    }

    /// The turn of a peer's first panel on the path from a source to the root, or the last turn if that is far. Messages start in this
    /// order, so that the owner of the next panel is served first.
    fn next_turn(&self, peer: usize, source: usize) -> u32 {
        let Distribution { owners, parents, turns, ranks, .. } = self.distribution;
        let parent =
            |&panel: &usize| Some(parents[panel] as usize).filter(|_| parents[panel] != NONE);
        let mut near = std::iter::successors(Some(source), parent).take(2 * ranks);
        near.find(|&panel| owners.has_any(peer, panel))
            .map_or(turns.len() as u32, |panel| turns[panel])
    }

    fn add_sends(&mut self, requests: &Jagged<[u32; 4]>) -> Result<()> {
        let mut sends = Channels::new(requests.len(), Direction::SynchronousSend, SEND_WINDOW)?;
        self.blocks.sort_unstable();
        for peer in 0..requests.len() {
            for message in
                requests.list(peer).split_inclusive(|&words| Part::from_words(words).ends_message)
            {
                let parts = self.add_parts(message.iter().copied().map(Part::from_words))?;
                let (envelope, earlier) = sends.add(peer, self.planner.list.len() as u32)?;
                let task =
                    self.add_transfer(RankTransfer::Message(envelope, parts.clone()), [earlier])?;
                let turn = self.next_turn(peer, self.parts[parts.start].panel as usize);
                memory::push(&mut self.staged, (task, turn))?;
                for &Part { panel, ref rows, .. } in &self.parts[parts] {
                    let factored = match self.distribution.owners.is_split(panel as usize) {
                        true => {
                            self.blocks[self
                                .blocks
                                .partition_point(|block| (block.0, block.1) < (panel, rows.end))]
                            .2
                        }
                        false => self.planner.last_task[panel as usize],
                    };
                    self.planner.wait(task, factored)?;
                }
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<(Tasks, Vec<RankTransfer>, Vec<Part>)> {
        let Self { plan, mut planner, transfers, parts, staged, .. } = self;
        let is_polled = |task: &Task| match *task {
            Task::Transfer(index) => !matches!(transfers[index as usize], RankTransfer::Copy(_)),
            Task::Join(_) => true,
            _ => false,
        };
        let (polled, mut stages) = (
            memory::collect(planner.list.iter().map(is_polled))?,
            memory::zeroed(planner.list.len())?,
        );
        staged.into_iter().for_each(|(task, stage)| stages[task as usize] = stage);
        for task in &mut planner.list {
            if let Task::Block(block) = task {
                block.entries = entries_of(plan.entries.list(block.panel as usize), &block.rows);
            }
        }
        let dag = planner.take_dag().build_with_blocking(polled, stages)?;
        let mut tasks = planner.into_tasks(dag, MAX_LANES);
        tasks.find_memory_needs(&plan.panels)?;
        Ok((tasks, transfers, parts))
    }
}

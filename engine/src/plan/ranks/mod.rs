//! One rank's part of a plan.
//!
//! The owner of a block computes it, and the factored rows fan out to the ranks that need them: Rothberg and Gupta, SIAM J.
//! Sci. Comput. 15(6), 1994. No sum crosses ranks, and every block takes its sources in the plan's one order, so the bits are those
//! of one process. Every rank has the same panels, but tasks and entries of A only for its own.
//!
//! | file | its job |
//! | --- | --- |
//! | `mapping`, `owners` | Which rank computes and keeps which rows of L. |
//! | `stages` | What a rank must receive, in what order, and where it puts that. |
//! | `tasks` | The DAG of its factorization, with the messages as tasks. |
//! | `sweeps` | The DAG of its solve. |

mod mapping;
mod owners;
mod stages;
mod sweeps;
mod tasks;

use std::ops::Range;
use std::sync::Arc;

use cholla_mpi::{Direction, Envelope, Group, TAGS};
use cholla_ordering::{NONE, SupernodeTree};
use cholla_scheduler::Worker;
use cholla_support::{Jagged, memory};

pub(crate) use owners::Owners;
pub use stages::Stages;
pub(crate) use stages::{Part, Slot};
pub(crate) use sweeps::{RankSweeps, Step};
pub(crate) use tasks::RankTransfer;

use super::granularity::Granularity;
use super::panels::Widths;
use super::{Panels, Pattern, Plan, SolveTasks, Task, Tasks, blocks, entries, updates};
use crate::Result;

/// What a plan adds for one rank.
pub(crate) struct RankPlan {
    pub group: Arc<Group>,
    pub owners: Arc<Owners>,
    /// The caller's rows of A and of a right-hand side that this rank has.
    pub rows: Range<usize>,
    /// What each `Task::Transfer` does.
    pub transfers: Vec<RankTransfer>,
    /// The rows that those move.
    pub parts: Vec<Part>,
    /// Where the rows that are received lie in the buffer, and its scalars.
    pub slots: Vec<Slot>,
    pub buffer_len: usize,
    pub sweeps: RankSweeps,
}

/// How a plan is shared among the ranks. It is the same on all, and is needed only until they have their tasks.
pub struct Distribution {
    ranks: usize,
    threads: usize,
    owners: Arc<Owners>,
    parents: Vec<u32>,
    work: Vec<f64>,
    /// The panels in the order of the sources.
    in_order: Vec<u32>,
    /// Each panel's place in that order, from 1.
    turns: Vec<u32>,
    /// A panel *waits* if it is split among ranks, or has a source that is split or lies elsewhere. For each panel, this is
    /// the latest turn of a waiting one among itself and all that it depends on, or zero.
    waits_until: Vec<u32>,
}

impl Distribution {
    fn is_waiting(&self, panel: usize) -> bool {
        self.waits_until[panel] == self.turns[panel]
    }
}

/// A message between two ranks, as a replay sees it.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// This rank's end of it.
    pub envelope: Envelope,
    /// About as many scalars as it carries, for each right-hand side in a solve.
    pub scalars: usize,
}

impl Plan {
    /// A plan for so many ranks of so many threads. It needs [`set_entries`](Self::set_entries) and then
    /// [`assign`](Self::assign) before it can be used.
    pub fn for_ranks(
        tree: SupernodeTree,
        ranks: usize,
        threads: usize,
    ) -> Result<(Self, Distribution)> {
        let (granularity, supernodes) = (Granularity::new(&tree)?, tree.len());
        let (permutation, first_columns, parents, rows) = tree.into_parts();
        let mut panels =
            Panels::new(&first_columns, rows, &granularity, Widths::Bounded(usize::MAX))?;
        entries::check_height(&panels)?;
        let holders = panels.owners()?;
        let parents = panels.parents(&first_columns, &parents, &holders)?;
        let (updates, work, heights) = updates::updates(&panels, &parents, &holders)?;
        let solve_tasks = SolveTasks::new(&panels, &parents, &holders)?;
        panels.pack_heavy(&work);
        let plan = Self {
            permutation,
            supernodes,
            largest_panel: usize::MAX,
            panels,
            entries: Jagged::default(),
            diagonal: Vec::new(),
            updates,
            heights,
            granularity: granularity.for_workers(work.iter().sum(), ranks * threads),
            tasks: Tasks::none()?,
            solve_tasks,
            clusters: None,
            rank: None,
        };

        let mut in_order = memory::collect(0..plan.panels.len() as u32)?;
        let mut is_top: Vec<bool> = memory::zeroed(in_order.len())?;
        plan.heights.iter().for_each(|&(panel, _)| is_top[panel as usize] = true);
        let owners = Arc::new(mapping::map(&plan.panels, &parents, &work, &is_top, ranks)?);
        in_order.retain(|&panel| !is_top[panel as usize]);
        let low = in_order.len();
        in_order.extend(plan.heights.iter().map(|&(panel, _)| panel));
        in_order[low..].sort_unstable_by_key(|&panel| plan.key_of_source(panel));
        let (mut turns, mut waits_until) =
            (memory::zeroed(in_order.len())?, memory::zeroed(in_order.len())?);
        for (turn, panel) in (1..).zip(in_order.iter().map(|&panel| panel as usize)) {
            let sources = || plan.updates.list(panel).iter().map(|update| update.source as usize);
            let is_whole_here = |other: usize| owners.has_whole(owners.of(panel), other);
            let latest = sources().map(|source| waits_until[source]).max().unwrap_or(0);
            turns[panel] = turn;
            waits_until[panel] =
                if is_whole_here(panel) && sources().all(is_whole_here) { latest } else { turn };
        }
        Ok((
            plan,
            Distribution { ranks, threads, owners, parents, work, in_order, turns, waits_until },
        ))
    }

    /// Takes the pattern of this rank's matrix. That must have the entries that land in its rows of L, and no duplicates.
    pub fn set_entries(&mut self, pattern: Pattern, worker: &Worker) -> Result<()> {
        let (step, holders) = (self.permutation.position(), self.panels.owners()?);
        (self.entries, self.diagonal) =
            entries::entries(pattern, step, &self.panels, &holders, worker)?;
        let (starts, items) = self.entries.parts_mut();
        for (panel, _) in
            self.panels.infos.iter().enumerate().filter(|(_, info)| info.shape().packed)
        {
            items[starts[panel]..starts[panel + 1]].sort_unstable_by_key(blocks::key);
        }
        Ok(())
    }

    /// Makes it the plan of the group's rank, which has these `stages`, and has been sent these `requests` from the stages of each
    /// rank. `first_rows` has the first row of each rank, and then the order.
    pub fn assign(
        &mut self,
        distribution: &Distribution,
        (stages, requests): (Stages, &Jagged<[u32; 4]>),
        group: &Arc<Group>,
        first_rows: &[usize],
    ) -> Result<()> {
        let rank = group.rank();
        let (tasks, transfers, parts) = tasks::tasks(self, distribution, &stages, requests)?;
        let sweeps = RankSweeps::new(self, distribution, rank, first_rows)?;
        (self.tasks, self.solve_tasks.unknowns) = (tasks, sweeps.unknowns);
        self.rank = Some(Box::new(RankPlan {
            group: group.clone(),
            owners: distribution.owners.clone(),
            rows: first_rows[rank]..first_rows[rank + 1],
            transfers,
            parts,
            buffer_len: stages.buffer_len,
            slots: stages.slots,
            sweeps,
        }));
        Ok(())
    }

    /// Tells which rank assembles an entry of A. The `distribution` is needed only by a plan that has no rank yet.
    pub fn owners_of_entries<'a>(
        &'a self,
        distribution: Option<&'a Distribution>,
    ) -> Result<impl Fn(usize, usize) -> usize + 'a> {
        let owners =
            distribution.map(|all| &all.owners).or(self.rank.as_ref().map(|own| &own.owners));
        let (owners, holders) = (owners.expect("the plan is for ranks"), self.panels.owners()?);
        let step = self.permutation.position();
        Ok(move |row: usize, column: usize| {
            let (row, column) = (step[row].max(step[column]), step[row].min(step[column]));
            owners.of_row(&self.panels, holders[column as usize] as usize, row)
        })
    }

    /// The scalars of a rank's buffer for what it receives.
    pub fn buffer_len(&self) -> usize {
        self.rank.as_ref().map_or(0, |own| own.buffer_len)
    }

    /// The message that a task of a rank's factorization is, if it is one.
    pub fn message(&self, task: usize) -> Option<Message> {
        let (own, &Task::Transfer(index)) = (self.rank.as_ref()?, &self.tasks.list[task]) else {
            return None;
        };
        let RankTransfer::Message(envelope, ref parts) = own.transfers[index as usize] else {
            return None;
        };
        let scalars = own.parts[parts.clone()].iter().map(|part| part.scalars(&self.panels)).sum();
        Some(Message { envelope, scalars })
    }
}

/// The messages of a DAG so far, to each rank or from each.
struct Channels {
    direction: Direction,
    /// The most that may be unfinished in one channel. Those with the same tag therefore start in order.
    window: usize,
    tasks: Vec<Vec<u32>>,
}

impl Channels {
    fn new(ranks: usize, direction: Direction, window: usize) -> Result<Self> {
        assert!(window <= TAGS);
        Ok(Self { direction, window, tasks: memory::filled(ranks, Vec::new())? })
    }

    /// Makes a task the next message of a channel. Returns its envelope, and the earlier one that it must wait for or `NONE`.
    fn add(&mut self, peer: usize, task: u32) -> Result<(Envelope, u32)> {
        let tasks = &mut self.tasks[peer];
        let envelope =
            Envelope { direction: self.direction, peer, tag: (tasks.len() % TAGS) as u16 };
        let earlier = tasks.len().checked_sub(self.window).map_or(NONE, |index| tasks[index]);
        Ok(memory::push(tasks, task).map(|()| (envelope, earlier))?)
    }
}

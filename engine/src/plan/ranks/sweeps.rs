//! The DAG of one rank's solve.
//!
//! The solve's tasks are cut into *steps* wherever their panels change ranks. A large shared panel has a step for its diagonal
//! block and one for each piece, so that the next panel can start before it is over. Every rank goes through all the steps in
//! the order of one process, and notes which step last wrote each row of the workspace. A step that uses a row waits for that
//! one, and if their ranks differ the row travels in a message. So each row goes through the same sums as in one process.
//!
//! A row starts and ends on the rank of its diagonal block, which is its *home*. O(rows of all panels) time.

use std::ops::Range;

use cholla_mpi::{Direction, Envelope, TAGS};
use cholla_ordering::NONE;
use cholla_scheduler::{Dag, DagBuilder};
use cholla_support::{Jagged, memory};

use super::{Channels, Distribution, Message, Owners};
use crate::plan::{MOST_PIECES, Pieces, Plan};
use crate::{Error, Result};

/// A node of the DAG.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// As much of a solve's task as lies among these panels.
    Panels { task: u32, panels: Range<u32> },
    /// The first rows of a panel, or one of its pieces. In the backward sweep the pieces leave their sums, one after another, in
    /// the rows of the workspace from `sums` on.
    Rows { panel: u32, piece: Option<u8>, sums: u32 },
    /// A message with some of the listed rows, which passes through the rows of the workspace from `buffer` on.
    Message { envelope: Envelope, rows: Range<usize>, buffer: usize },
}

pub(crate) struct RankSweeps {
    /// Each with whether it belongs to the backward sweep.
    pub steps: Vec<(bool, Step)>,
    pub dag: Dag,
    /// The rows of all messages.
    pub rows: Vec<u32>,
    /// The rows of the workspace, with the contribution buffers, the sums and the messages.
    pub unknowns: usize,
    /// The panels whose rows have their home here, ascending.
    pub home: Vec<Range<u32>>,
    /// For each rank, those of this rank's rows of A whose home it is. They count from this rank's first.
    pub outgoing: Jagged<u32>,
    /// For each rank, the columns of L of its rows of A that have their home here, in the order of those rows.
    pub incoming: Jagged<u32>,
}

/// A step on any rank. The first ones, one for each rank, stand for loading the right-hand side.
struct Global {
    rank: u32,
    is_backward: bool,
    cost: f64,
    step: Option<Step>,
    /// The step that was last found to wait for this one.
    last_successor: u32,
}

struct Dataflow<'a> {
    plan: &'a Plan,
    owners: &'a Owners,
    rank: u32,
    steps: Vec<Global>,
    /// Ascending by the later step.
    edges: Vec<(u32, u32)>,
    /// For each row, the step that last wrote it, and the rank that it was last sent to since then.
    writers: Vec<[u32; 2]>,
    /// The rows that come to this rank or leave it, each after the step that wrote it and the rank that it goes to.
    moved: Vec<[u32; 3]>,
    unknowns: usize,
}

impl Dataflow<'_> {
    fn begin(&mut self, rank: usize, is_backward: bool, cost: f64, step: Step) -> Result<()> {
        Ok(memory::push(
            &mut self.steps,
            Global { rank: rank as u32, is_backward, cost, step: Some(step), last_successor: NONE },
        )?)
    }

    /// Makes the latest step wait for an `earlier` one, and get these rows from it.
    fn link(&mut self, earlier: u32, rows: Range<u32>) -> Result<()> {
        let step = self.steps.len() as u32 - 1;
        let (from, to) = (self.steps[earlier as usize].rank, self.steps[step as usize].rank);
        if std::mem::replace(&mut self.steps[earlier as usize].last_successor, step) != step {
            memory::push(&mut self.edges, (earlier, step))?;
        }
        if from != to && (from == self.rank || to == self.rank) {
            rows.into_iter()
                .try_for_each(|row| memory::push(&mut self.moved, [earlier, to, row]))?;
        }
        Ok(())
    }

    /// Notes that the latest step reads these rows, and perhaps writes them too.
    fn touch(&mut self, rows: impl IntoIterator<Item = u32>, writes: bool) -> Result<()> {
        let step = self.steps.len() as u32 - 1;
        let rank = self.steps[step as usize].rank;
        for row in rows {
            let [writer, sent_to] = self.writers[row as usize];
            if writer != step {
                self.link(writer, row..row + u32::from(sent_to != rank))?;
                self.writers[row as usize] = if writes { [step, NONE] } else { [writer, rank] };
            }
        }
        Ok(())
    }

    /// The pieces of a panel that has a step for each.
    fn pieces(&self, panel: usize) -> Option<Pieces> {
        let pieces = Pieces::cyclic(self.plan.panels.infos[panel].shape())?;
        let mut near = panel.saturating_sub(1)..(panel + 2).min(self.plan.panels.len());
        near.any(|other| !self.owners.has_whole(self.owners.of(panel), other)).then_some(pieces)
    }

    /// The panels of each task, cut where their rank changes. A panel with pieces stands alone.
    fn cuts(&self) -> Result<Vec<(u32, Range<u32>)>> {
        let mut cuts: Vec<(u32, Range<u32>)> = Vec::new();
        for (task, own) in (0..).zip(&self.plan.solve_tasks.list) {
            let mut last_rank = None;
            for panel in own.panels.nodes() {
                let rank = self.pieces(panel).is_none().then(|| self.owners.of(panel));
                match cuts.last_mut().filter(|_| rank.is_some() && rank == last_rank) {
                    Some(cut) => cut.1.end = panel as u32 + 1,
                    None => memory::push(&mut cuts, (task, panel as u32..panel as u32 + 1))?,
                }
                last_rank = rank;
            }
        }
        Ok(cuts)
    }

    fn add_panels(&mut self, (task, panels): (u32, Range<u32>), is_backward: bool) -> Result<()> {
        let (plan, all) = (self.plan, [0..NONE; 1]);
        let (own, step) =
            (&plan.solve_tasks.list[task as usize], Step::Panels { task, panels: panels.clone() });
        let members = || {
            own.runs_among(&panels, &all).flatten().map(|panel| plan.panels.infos[panel as usize])
        };
        let cost = members().map(|info| crate::plan::solve_tasks::weight(&info)).sum();
        self.begin(self.owners.of(panels.start as usize), is_backward, cost, step)?;
        if !is_backward && panels.start == own.panels.runs[0].start {
            self.writers[own.contributions.clone()].fill([self.steps.len() as u32 - 1, NONE]);
            self.touch(own.incoming.iter().map(|&(buffer_row, _)| buffer_row), false)?;
            self.touch(own.incoming.iter().map(|&(_, row)| row), true)?;
        }
        members().try_for_each(|info| self.touch(info.columns(), true))?;
        // The last panel of a supernode in a run has the rows of all before it, but for their columns.
        for run in own.runs_among(&panels, &all) {
            let is_last = |&panel: &usize| {
                panel as u32 + 1 == run.end || plan.panels.infos[panel].ends_supernode()
            };
            for panel in (run.start as usize..run.end as usize).filter(is_last) {
                let below = plan.panels.below(plan.panels.infos[panel]);
                let rows =
                    if is_backward { below } else { plan.solve_tasks.forward_rows(below, panel) };
                self.touch(rows.iter().copied(), !is_backward)?;
            }
        }
        Ok(())
    }

    fn add_pieces(&mut self, panel: usize, pieces: Pieces, is_backward: bool) -> Result<()> {
        let info = self.plan.panels.infos[panel];
        let (width, mut below) = (info.width(), self.plan.panels.below(info));
        let sums = self.unknowns as u32;
        if !is_backward {
            below = self.plan.solve_tasks.forward_rows(below, panel);
        } else if self.owners.has_any(self.rank as usize, panel) {
            self.unknowns += MOST_PIECES * width;
            Error::check_limit(
                "rows in the solve's workspace",
                self.unknowns as u64,
                NONE as usize,
            )?;
        }
        let add_top = |own: &mut Self| {
            let step = Step::Rows { panel: panel as u32, piece: None, sums };
            own.begin(own.owners.of(panel), is_backward, (width * width) as f64 / 2.0, step)?;
            own.touch(info.columns(), true)?;
            own.touch(below[..pieces.top_rows - width].iter().copied(), !is_backward)
        };
        if !is_backward {
            add_top(self)?;
        }
        let first = self.steps.len() as u32;
        for piece in 0..MOST_PIECES {
            let (step, cost) = (
                Step::Rows { panel: panel as u32, piece: Some(piece as u8), sums },
                info.entries() / MOST_PIECES as f64,
            );
            self.begin(self.owners.of_piece(panel, piece), is_backward, cost, step)?;
            self.touch(info.columns().filter(|_| !is_backward), false)?;
            self.touch(
                pieces.rows(piece).flatten().map(|index| below[index - width]),
                !is_backward,
            )?;
        }
        if is_backward {
            add_top(self)?;
            for piece in 0..MOST_PIECES as u32 {
                let start = sums + piece * width as u32;
                self.link(first + piece, start..start + width as u32)?;
            }
        }
        Ok(())
    }

    /// This rank's steps and messages. A message costs as much as the longest path that follows it on the other rank,
    /// so that the priorities are those of the whole solve.
    fn into_dag(mut self, ranks: usize, sweeps: &mut RankSweeps) -> Result<()> {
        let mut levels = memory::collect(self.steps.iter().map(|step| step.cost))?;
        for &(earlier, later) in self.edges.iter().rev() {
            let through = self.steps[earlier as usize].cost + levels[later as usize];
            levels[earlier as usize] = levels[earlier as usize].max(through);
        }
        // For each step, its node if it is this rank's, and otherwise that of its message to this rank.
        let (mut dag, mut nodes) = (DagBuilder::new(), memory::filled(self.steps.len(), NONE)?);
        for (global, node) in
            self.steps.iter_mut().zip(&mut nodes).filter(|(global, _)| global.rank == self.rank)
        {
            if let Some(step) = global.step.take() {
                memory::push(&mut sweeps.steps, (global.is_backward, step))?;
                *node = dag.add_task(global.cost) as u32;
            }
        }
        self.moved.sort_unstable();
        self.moved.dedup();
        sweeps.rows = memory::collect(self.moved.iter().map(|&[.., row]| row))?;
        let mut sends = Channels::new(ranks, Direction::Send, TAGS)?;
        let (mut receives, mut first) = (Channels::new(ranks, Direction::Receive, TAGS)?, 0);
        for message in self.moved.chunk_by(|a, b| a[..2] == b[..2]) {
            let [writer, to, _] = message[0].map(|word| word as usize);
            let Global { rank: from, is_backward, cost, .. } = self.steps[writer];
            let node = dag.add_task(if from == self.rank { levels[writer] - cost } else { 0.0 });
            let (envelope, earlier) = if from == self.rank {
                sends.add(to, node as u32)?
            } else {
                receives.add(from as usize, node as u32)?
            };
            let written = if from == self.rank {
                nodes[writer]
            } else {
                std::mem::replace(&mut nodes[writer], node as u32)
            };
            [earlier, written]
                .into_iter()
                .filter(|&task| task != NONE)
                .for_each(|task| dag.add_edge(task as usize, node));
            let step = Step::Message {
                envelope,
                rows: first..first + message.len(),
                buffer: self.unknowns + first,
            };
            memory::push(&mut sweeps.steps, (is_backward, step))?;
            first += message.len();
        }
        for &(earlier, later) in
            self.edges.iter().filter(|edge| self.steps[edge.1 as usize].rank == self.rank)
        {
            if nodes[earlier as usize] != NONE {
                dag.add_edge(nodes[earlier as usize] as usize, nodes[later as usize] as usize);
            }
        }
        let polled = memory::collect(
            sweeps.steps.iter().map(|(_, step)| matches!(step, Step::Message { .. })),
        )?;
        sweeps.dag = dag.build_with_blocking(polled, memory::zeroed(sweeps.steps.len())?)?;
        sweeps.unknowns = self.unknowns + first;
        Ok(())
    }
}

impl RankSweeps {
    pub(super) fn new(
        plan: &Plan,
        distribution: &Distribution,
        rank: usize,
        first_rows: &[usize],
    ) -> Result<Self> {
        let (owners, ranks, tasks) =
            (&*distribution.owners, distribution.ranks, &plan.solve_tasks.list);
        let unknowns = tasks.last().map_or(0, |task| task.contributions.end);
        let (mut writers, mut home) =
            (memory::filled(unknowns, [NONE; 2])?, Vec::<Range<u32>>::new());
        for (panel, info) in (0..).zip(&plan.panels.infos) {
            let own = owners.of(panel as usize);
            writers[info.first_column()..][..info.width()].fill([own as u32, NONE]);
            match home.last_mut() {
                _ if own != rank => {}
                Some(last) if last.end == panel => last.end += 1,
                _ => memory::push(&mut home, panel..panel + 1)?,
            }
        }
        let columns_of =
            |peer: usize| &plan.permutation.position()[first_rows[peer]..first_rows[peer + 1]];
        let home_of = |column: u32| writers[column as usize][0] as usize;
        let outgoing = Jagged::grouped(
            ranks,
            (0..).zip(columns_of(rank)).map(|(row, &column)| (home_of(column), row)),
        )?;
        let all =
            (0..ranks).flat_map(|peer| columns_of(peer).iter().map(move |&column| (peer, column)));
        let incoming = Jagged::grouped(ranks, all.filter(|&(_, column)| home_of(column) == rank))?;

        let load =
            |rank| Global { rank, is_backward: false, cost: 0.0, step: None, last_successor: NONE };
        let (steps, edges, moved) =
            (memory::collect((0..ranks as u32).map(load))?, Vec::new(), Vec::new());
        let mut flow =
            Dataflow { plan, owners, rank: rank as u32, steps, edges, writers, moved, unknowns };
        let cuts = flow.cuts()?;
        let forward = cuts.iter().map(|cut| (cut, false));
        for (&(task, ref panels), is_backward) in
            forward.chain(cuts.iter().rev().map(|cut| (cut, true)))
        {
            let Some(pieces) = flow.pieces(panels.start as usize) else {
                flow.add_panels((task, panels.clone()), is_backward)?;
                continue;
            };
            // A task starts by adding up its contributions.
            if !is_backward && panels.start == tasks[task as usize].panels.runs[0].start {
                flow.add_panels((task, panels.start..panels.start), false)?;
            }
            flow.add_pieces(panels.start as usize, pieces, is_backward)?;
        }
        let (dag, steps, rows) = (DagBuilder::new().build()?, Vec::new(), Vec::new());
        let mut sweeps = Self { steps, dag, rows, unknowns, home, outgoing, incoming };
        flow.into_dag(ranks, &mut sweeps).map(|()| sweeps)
    }
}

impl Plan {
    /// The DAG of a rank's solve, if it is the plan of one, and the message that each of its nodes is.
    pub fn solve_messages(&self) -> Option<(&Dag, impl Iterator<Item = Option<Message>>)> {
        let sweeps = &self.rank.as_ref()?.sweeps;
        let message = |(_, step): &(bool, Step)| match *step {
            Step::Message { envelope, ref rows, .. } => {
                Some(Message { envelope, scalars: rows.len() })
            }
            _ => None,
        };
        Some((&sweeps.dag, sweeps.steps.iter().map(message)))
    }
}

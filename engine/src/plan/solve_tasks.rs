//! The solve's DAG.
//!
//! A task takes some leaf subtrees, or a path between two branch points above them. A solve is bound by
//! memory, so a few dozen tasks are enough for any machine. In the forward sweep a task subtracts from
//! rows above it, which other tasks reach too. It does so in a *contribution buffer* of its own, past the
//! end of the unknowns. The task that owns a row adds up that row's contributions in the plan's order.
//! In the backward sweep a task only reads the rows above it.

use std::ops::Range;

use cholla_ordering::NONE;
use cholla_scheduler::{Dag, DagBuilder};
use cholla_support::memory;

use super::subtrees::{PanelRuns, leaf_subtrees};
use super::{PanelInfo, Panels, Pieces, common_runs};
use crate::{Error, Result};

/// A task of subtrees weighs at most this fraction of the factor. More tasks would add contributions,
/// each as costly as a row.
const TASK_FRACTION: f64 = 1.0 / 32.0;

/// In a large factor such a task weighs this much, about 5 ms a sweep, or this fraction if that is more. Two ranks cannot
/// work on one task at once, so there must be enough for hundreds of ranks.
const LARGE_TASK: f64 = 1e7;
const LEAST_TASK_FRACTION: f64 = 1.0 / 512.0;

/// A factor is thin if it has fewer entries for a row.
const THIN: f64 = 14.0;

/// Below this weight, about 60 µs for both sweeps, a solve is not worth sharing.
const LEAST_SHARED_WEIGHT: f64 = 8e4;

/// Such a task may weigh this much, about 30 µs a sweep, as long as that leaves four of them. Smaller
/// ones would have about as many contributions as rows.
const SMALL_TASK: f64 = 8e4;

/// What a panel and each of its rows cost a solve, in entries of L.
const PANEL_WEIGHT: f64 = 24.0;
const ROW_WEIGHT: f64 = 2.0;

/// What a panel costs a sweep.
pub(super) fn weight(info: &PanelInfo) -> f64 {
    info.entries() + PANEL_WEIGHT + ROW_WEIGHT * info.shape().height as f64
}

pub(crate) struct SolveTask {
    pub panels: PanelRuns,
    /// Its contribution buffer, as rows of the workspace.
    pub contributions: Range<usize>,
    /// The contributions that it first adds to its own rows: a row of a buffer, and the row that it is for.
    pub incoming: Vec<(u32, u32)>,
}

impl SolveTask {
    /// Its panels that are both among the `panels` and in the ascending runs that are `swept`.
    #[inline(always)]
    pub fn runs_among<'a>(
        &'a self,
        panels: &'a Range<u32>,
        swept: &'a [Range<u32>],
    ) -> impl DoubleEndedIterator<Item = Range<u32>> + 'a {
        let own =
            &self.panels.runs[self.panels.runs.partition_point(|run| run.end <= panels.start)..];
        let own = &own[..own.partition_point(|run| run.start < panels.end)];
        let cut = |run: Range<u32>| run.start.max(panels.start)..run.end.min(panels.end);
        common_runs(own, swept).map(cut).filter(|run| !run.is_empty())
    }
}

pub(crate) struct SolveTasks {
    pub list: Vec<SolveTask>,
    /// Node `r` is the forward sweep of task `r`, and node `len + r` is its backward sweep.
    pub dag: Dag,
    /// How many tasks, the first ones, are leaf subtrees.
    pub leaves: usize,
    /// Whether there is work for a second thread: another task, or a panel that always has pieces.
    pub is_shared: bool,
    /// Whether the factor takes no more memory than a few right-hand sides.
    pub is_thin: bool,
    /// The rows of the matrix and of all contribution buffers.
    pub unknowns: usize,
    /// For each panel, `NONE` if it reaches no row outside its task, and otherwise its index in `buffer_lists`.
    redirected: Vec<u32>,
    buffer_lists: Vec<usize>,
    /// Rows of panels, with a row of the contribution buffer in place of each row outside the task.
    buffer_rows: Vec<u32>,
}

impl SolveTasks {
    pub(super) fn new(panels: &Panels, parents: &[u32], owners: &[u32]) -> Result<Self> {
        let weights = memory::collect(panels.infos.iter().map(weight))?;
        let total: f64 = weights.iter().sum();
        let granularity = if total < LEAST_SHARED_WEIGHT {
            f64::INFINITY
        } else {
            LARGE_TASK
                .clamp(LEAST_TASK_FRACTION * total, TASK_FRACTION * total)
                .max(SMALL_TASK.min(total / 4.0))
        };
        let (mut subtrees, mut task_of) = leaf_subtrees(parents, &weights, granularity)?;
        let leaves = subtrees.len();
        add_paths(&mut subtrees, &mut task_of, parents, &weights)?;

        let mut dag = DagBuilder::new();
        for forest in subtrees.iter().chain(&subtrees) {
            dag.add_task(forest.weight);
        }
        let count = subtrees.len();
        (0..count).for_each(|task| dag.add_edge(task, count + task));
        let mut last_edge = None;
        for (panel, &parent) in parents.iter().enumerate().filter(|&(_, &parent)| parent != NONE) {
            let (lower, upper) = (task_of[panel] as usize, task_of[parent as usize] as usize);
            if lower != upper && last_edge.replace((lower, upper)) != Some((lower, upper)) {
                dag.add_edge(lower, upper);
                dag.add_edge(count + upper, count + lower);
            }
        }

        let new_task = |panels| SolveTask { panels, contributions: 0..0, incoming: Vec::new() };
        let mut solve_tasks = Self {
            list: memory::collect(subtrees.into_iter().map(new_task))?,
            dag: dag.build()?,
            leaves,
            is_shared: count > 1
                || panels.infos.iter().any(|info| Pieces::cyclic(info.shape()).is_some()),
            is_thin: panels.infos.iter().map(|info| info.entries()).sum::<f64>()
                < THIN * panels.order() as f64,
            unknowns: panels.order(),
            redirected: memory::filled(panels.len(), NONE)?,
            buffer_lists: Vec::new(),
            buffer_rows: Vec::new(),
        };
        let mut buffer_row_of = memory::zeroed(panels.order())?;
        for task in 0..count {
            let owner = |row: u32| task_of[owners[row as usize] as usize] as usize;
            solve_tasks.add_contribution_buffer(task, panels, &mut buffer_row_of, owner)?;
        }
        Ok(solve_tasks)
    }

    /// The rows `below` the diagonal block of a panel, as the forward sweep uses them.
    #[inline(always)]
    pub fn forward_rows<'a>(&'a self, below: &'a [u32], panel: usize) -> &'a [u32] {
        match self.redirected[panel] {
            NONE => below,
            list => &self.buffer_rows[self.buffer_lists[list as usize]..][..below.len()],
        }
    }

    fn add_contribution_buffer(
        &mut self,
        task: usize,
        panels: &Panels,
        buffer_row_of: &mut [u32],
        owner: impl Fn(u32) -> usize,
    ) -> Result<()> {
        let first_buffer_row = self.unknowns;
        let runs = std::mem::take(&mut self.list[task].panels.runs);
        for run in &runs {
            // A panel's rows are its ancestors, so those past the top of the task are all outside it.
            let top = if task >= self.leaves { runs[runs.len() - 1].end } else { run.end };
            let outside = panels.infos[top as usize - 1].columns().end;
            for panel in run.start as usize..run.end as usize {
                let (info, rows) = (panels.infos[panel], panels.below(panels.infos[panel]));
                if rows.last().is_none_or(|&row| row < outside) {
                    continue;
                }
                self.redirected[panel] = self.buffer_lists.len() as u32;
                if panel > run.start as usize && panels.infos[panel - 1].continues_in(info) {
                    memory::push(&mut self.buffer_lists, self.buffer_rows.len() - rows.len())?;
                    continue;
                }
                memory::push(&mut self.buffer_lists, self.buffer_rows.len())?;
                memory::reserve(&mut self.buffer_rows, rows.len())?;
                for &row in rows {
                    if row >= outside && (buffer_row_of[row as usize] as usize) < first_buffer_row {
                        let (what, new) = ("rows in the solve's workspace", self.unknowns);
                        Error::check_limit(what, new as u64, NONE as usize)?;
                        buffer_row_of[row as usize] = new as u32;
                        memory::push(&mut self.list[owner(row)].incoming, (new as u32, row))?;
                        self.unknowns += 1;
                    }
                    let used = if row < outside { row } else { buffer_row_of[row as usize] };
                    self.buffer_rows.push(used);
                }
            }
        }
        self.list[task].panels.runs = runs;
        self.list[task].contributions = first_buffer_row..self.unknowns;
        Ok(())
    }
}

/// Puts each heavy panel in the task of its only heavy child, or in a new one.
fn add_paths(
    solve_tasks: &mut Vec<PanelRuns>,
    task_of: &mut [u32],
    parents: &[u32],
    weights: &[f64],
) -> Result<()> {
    // The paths that still wait for their parent, which in postorder are a stack.
    let mut waiting: Vec<(u32, usize)> = Vec::new();
    for panel in 0..parents.len() {
        if task_of[panel] != NONE {
            continue;
        }
        let children =
            waiting.iter().rev().take_while(|&&(parent, _)| parent as usize == panel).count();
        let task = if children == 1 { waiting[waiting.len() - 1].1 } else { solve_tasks.len() };
        if children != 1 {
            memory::push(solve_tasks, PanelRuns::default())?;
        }
        solve_tasks[task].add(panel as u32..panel as u32 + 1, weights[panel])?;
        task_of[panel] = task as u32;
        waiting.truncate(waiting.len() - children);
        waiting.push((parents[panel], task));
    }
    Ok(())
}

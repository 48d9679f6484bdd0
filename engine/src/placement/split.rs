//! The plan under a cut: the CPU's tasks, and the index lists that the device keeps.
//!
//! The CPU has two kinds of task. One factors leaf subtrees. The other, a *gather*, assembles one of the
//! device's panels: its entries of A, less the updates of all its sources on the CPU. High in the
//! tree those touch few of the panel's rows, so a gather holds and uploads only the rows touched.

use std::ops::Range;

use cholla_ordering::NONE;
use cholla_support::memory;

use super::Cut;
use crate::Result;
use crate::plan::Plan;

pub(crate) struct Split {
    /// For each panel, its task among the plan's `beside_device`, or `NONE` on the device.
    pub task_of: Vec<u32>,
    /// The device's supernodes, ascending.
    pub supernodes: Vec<Supernode>,
    /// One for each of the device's panels, ascending.
    pub gathers: Vec<Gather>,
    /// The lists of rows and of relative indices.
    pub indices: Vec<u32>,
    /// The device's columns.
    pub columns: usize,
}

pub(crate) struct Supernode {
    /// Its panels, among the gathers.
    pub gathers: Range<usize>,
    /// All its rows, its own columns first, among the indices.
    pub rows: Range<usize>,
}

pub(crate) struct Gather {
    pub panel: usize,
    /// The device's columns before this panel's.
    pub first_pivot: usize,
    /// The relative indices in the panel of the rows that it holds, among the indices. The diagonal block's are first.
    pub relative: Range<usize>,
    /// The tasks of leaf subtrees that it waits for.
    pub subtrees: Vec<u32>,
    /// The operations of its updates, roughly.
    pub cost: f64,
}

impl Split {
    pub fn new(plan: &Plan, cut: &Cut) -> Result<Self> {
        let infos = &plan.panels.infos;
        let panel_at = |column: u32| plan.panels.starting_from(column as usize);
        let mut split = Self {
            task_of: memory::filled(infos.len(), NONE)?,
            supernodes: memory::with_capacity(cut.heavy.len())?,
            gathers: Vec::new(),
            indices: Vec::new(),
            columns: 0,
        };
        for (task, subtrees) in plan.tasks.beside_device.iter().enumerate() {
            subtrees.nodes().for_each(|panel| split.task_of[panel] = task as u32);
        }

        let mut touched_by = memory::filled(plan.panels.order(), NONE)?;
        for columns in &cut.heavy {
            let panels = panel_at(columns.start)..panel_at(columns.end);
            let (first_gather, first_row) = (split.gathers.len(), split.indices.len());
            let below = plan.panels.below(infos[panels.end - 1]);
            memory::reserve(&mut split.indices, columns.len() + below.len())?;
            split.indices.extend(columns.clone().chain(below.iter().copied()));
            let (gathers, rows) =
                (first_gather..first_gather + panels.len(), first_row..split.indices.len());
            split.supernodes.push(Supernode { gathers, rows });
            for panel in panels {
                split.add_gather(plan, panel, &mut touched_by)?;
            }
        }
        Ok(split)
    }

    fn add_gather(&mut self, plan: &Plan, panel: usize, touched_by: &mut [u32]) -> Result<()> {
        let (panels, info) = (&plan.panels, plan.panels.infos[panel]);
        let (mut subtrees, mut cost) = (Vec::new(), 0.0);
        for relative_index in plan.entries.list(panel).iter().flat_map(|entries| entries.rows()) {
            touched_by[panels.row(info, relative_index) as usize] = panel as u32;
        }
        for update in plan.updates.list(panel) {
            let task = self.task_of[update.source as usize];
            if task == NONE {
                continue;
            }
            if subtrees.last() != Some(&task) {
                memory::push(&mut subtrees, task)?;
            }
            let (rows, (depth, columns)) = (update.source_rows(panels), update.size(panels, info));
            rows.iter().for_each(|&row| touched_by[row as usize] = panel as u32);
            cost += (2 * depth * columns * rows.len()) as f64;
        }

        let (first, width) = (self.indices.len(), info.width() as u32);
        memory::reserve(&mut self.indices, info.shape().height)?;
        let below = (width..).zip(panels.below(info));
        let touched = below.filter(|&(_, &row)| touched_by[row as usize] == panel as u32);
        self.indices.extend((0..width).chain(touched.map(|(relative_index, _)| relative_index)));
        let (first_pivot, relative) = (self.columns, first..self.indices.len());
        self.columns += info.width();
        let gather = Gather { panel, first_pivot, relative, subtrees, cost };
        Ok(memory::push(&mut self.gathers, gather)?)
    }
}

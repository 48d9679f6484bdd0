//! The plan: everything that a factorization or a solve would otherwise have to work out.
//!
//! It depends on the pattern alone: not on the scalar type, the processor or the thread count. It
//! fixes the order of every sum, which is why results have the same bits on any number of threads.

mod assembly;
mod blocks;
mod bundles;
mod cost;
mod grain;
mod panels;
mod pruned;
mod regions;
mod tasks;
#[cfg(test)]
mod tests;
mod updates;

use std::num::NonZeroU32;

use cholla_ordering::{Permutation, SupernodeTree};
use cholla_scheduler::Worker;
use cholla_support::{Jagged, memory};

use crate::Result;
use crate::matrix::AnalysedPattern;
use grain::Grain;

pub(crate) use assembly::Entries;
pub(crate) use blocks::BlockTask;
pub(crate) use bundles::{Bundle, light_subtrees};
pub(crate) use cost::{supernode as supernode_cost, trapezoid};
pub(crate) use panels::{PanelInfo, Panels};
pub(crate) use pruned::{Pruned, common_runs};
pub(crate) use regions::Regions;
pub(crate) use tasks::{Task, Tasks};
pub(crate) use updates::Update;

/// How to factor one pattern, and how to solve with the factor.
pub(crate) struct Plan {
    pub permutation: Permutation,
    pub supernodes: usize,
    /// The bound on the entries of a panel that it was made with.
    pub largest_panel: usize,
    pub panels: Panels,
    /// For each panel, the entries of A that land in it.
    pub entries: Jagged<Entries>,
    /// For each panel, the earlier ones that update it, in ascending order.
    pub updates: Jagged<Update>,
    pub tasks: Tasks,
    pub regions: Regions,
    /// In ascending order.
    pub gaps: Vec<Gap>,
}

/// Room before a panel, which keeps two tasks apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gap {
    pub panel: u32,
    /// The rows of its head, which stays open from one task to the next. Without them, a run of
    /// whole panels ends here.
    pub open_head: Option<NonZeroU32>,
}

impl Plan {
    /// A plan whose panels have at most so many entries, as far as whole vectors of columns allow.
    pub fn new(
        pattern: &AnalysedPattern,
        tree: SupernodeTree,
        largest_panel: usize,
        worker: &Worker,
    ) -> Result<Self> {
        let grain = Grain::new(&tree)?;
        let supernodes = tree.len();
        let (permutation, first_columns, parents, rows) = tree.into_parts();
        let mut panels = Panels::new(&first_columns, rows, &grain, largest_panel)?;
        assembly::check_height(&panels)?;
        let owners = panels.owners()?;
        let (entries, rest) = worker.join(
            |worker| assembly::entries(pattern, &permutation, &panels, &owners, worker),
            |_| -> Result<_> {
                let parents = panels.parents(&first_columns, &parents, &owners)?;
                let (updates, work) = updates::updates(&panels, &owners)?;
                let tasks = Tasks::new(&panels, &parents, &updates, &work, &grain)?;
                Ok((updates, tasks, Regions::new(&panels, &parents, &owners)?))
            },
        );
        let (mut entries, (updates, mut tasks, regions)) = (entries?, rest?);
        tasks.settle_blocks(&mut panels, &mut entries);
        let mut plan = Self {
            permutation,
            supernodes,
            largest_panel,
            panels,
            entries,
            updates,
            tasks,
            regions,
            gaps: Vec::new(),
        };
        plan.find_gaps(&[])?;
        Ok(plan)
    }

    /// Where a device shares the work, the bundles that it leaves to the CPU need gaps too.
    pub fn find_gaps(&mut self, more: &[Bundle]) -> Result<()> {
        self.gaps.clear();
        let mut add = |panel, open_head| memory::push(&mut self.gaps, Gap { panel, open_head });
        more.iter().flat_map(|bundle| &bundle.runs).try_for_each(|run| add(run.end, None))?;
        for task in &self.tasks.list {
            match task {
                Task::Panels(bundle) => {
                    bundle.runs.iter().try_for_each(|run| add(run.end, None))?
                }
                Task::Block(block)
                    if block.rows.start == 0 && block.assembles && !block.finishes =>
                {
                    add(block.panel, NonZeroU32::new(block.head))?;
                }
                _ => {}
            }
        }
        self.gaps.sort_unstable();
        Ok(())
    }
}

//! The plan: everything that a factorization or a solve would otherwise have to work out.
//!
//! It depends on the pattern alone: not on the scalar type, the processor or the thread count. It
//! fixes the order of every sum, which is why results have the same bits on any number of threads.

mod blocks;
mod clusters;
mod cost;
mod describe;
mod entries;
mod granularity;
mod panels;
mod pattern;
mod pieces;
mod pruned;
mod ranks;
mod solve_tasks;
mod subtrees;
mod tasks;
#[cfg(test)]
pub(crate) mod tests;
mod updates;
mod windows;

use cholla_kernels::{MAX_LANES, MAX_WIDTH};
use cholla_ordering::{Permutation, SupernodeTree};
use cholla_scheduler::Worker;
use cholla_support::Jagged;

pub(crate) use blocks::BlockTask;
pub use clusters::cluster_widths;
pub(crate) use clusters::{Clusters, MAX_BLOCK_ROWS, PanelBlocks, RowBlocks};
pub(crate) use cost::trapezoid;
pub use cost::{squared_lengths, supernode as supernode_cost};
pub(crate) use entries::EntryRun;
pub use panels::{PanelInfo, Panels};
pub use pattern::{Matrix, Pattern, UNUSED};
pub(crate) use pieces::{LEAST_PIECE, MOST_PIECES, Pieces};
pub use pruned::WorkDone;
pub(crate) use pruned::{Pruned, common_runs};
pub use ranks::{Distribution, Message};
pub(crate) use ranks::{Part, RankPlan, RankTransfer, Step};
pub(crate) use subtrees::{PanelRuns, leaf_subtrees, subtree_weights};
pub(crate) use tasks::{LARGEST_BLOCK, Task, Tasks};
pub(crate) use updates::Update;
pub(crate) use windows::{Role, WindowTasks};

use crate::Result;
use granularity::Granularity;
use panels::Widths;
use solve_tasks::SolveTasks;

/// How to factor one pattern, and how to solve with the factor. It never changes once it is made.
pub struct Plan {
    /// The order of elimination.
    pub permutation: Permutation,
    /// The number of supernodes.
    pub supernodes: usize,
    /// The bound on the entries of a panel that it was made with.
    pub largest_panel: usize,
    /// The panels of L.
    pub panels: Panels,
    /// For each panel, the entries of A that land in it.
    pub(crate) entries: Jagged<EntryRun>,
    /// Where A stores its diagonal entries, ascending.
    pub(crate) diagonal: Vec<u32>,
    /// For each panel, the earlier ones that update it, in the order in which they do so.
    pub(crate) updates: Jagged<Update>,
    /// The sources that come last in that order, ascending, each with its height in the top of the tree.
    heights: Vec<(u32, u32)>,
    granularity: Granularity,
    pub(crate) tasks: Tasks,
    pub(crate) solve_tasks: SolveTasks,
    /// Present if the plan also serves a compressed factor.
    pub(crate) clusters: Option<Box<Clusters>>,
    /// Present if it is the plan of one of several ranks. The entries and the tasks are then that rank's alone.
    pub(crate) rank: Option<Box<RankPlan>>,
}

impl Plan {
    /// A plan whose panels have at most so many entries, as far as whole vectors of columns allow.
    /// If a device does the rest, `beside_device` has the subtrees that stay on the CPU, as runs of columns.
    pub fn new(
        pattern: Pattern,
        tree: SupernodeTree,
        largest_panel: usize,
        beside_device: Option<&[PanelRuns]>,
        worker: &Worker,
    ) -> Result<Self> {
        Self::build(pattern, tree, Widths::Bounded(largest_panel), beside_device, worker)
    }

    /// A plan for the CPU that also serves a compressed factor. The tree is clustered by these [widths](cluster_widths).
    pub fn with_clusters(
        pattern: Pattern,
        tree: SupernodeTree,
        widths: &[u32],
        worker: &Worker,
    ) -> Result<Self> {
        Self::build(pattern, tree, Widths::Clusters(widths), None, worker)
    }

    /// A plan for the CPU in which each supernode is cut into panels of its given width. There is none if a width is impossible.
    pub fn with_widths(
        pattern: Pattern,
        tree: SupernodeTree,
        widths: &[u32],
        worker: &Worker,
    ) -> Result<Option<Self>> {
        let is_possible = |(node, &width): (usize, &u32)| {
            let (own, all) = (width as usize, tree.columns(node).len());
            (1..=MAX_WIDTH.min(all)).contains(&own) && (own == all || own.is_multiple_of(MAX_LANES))
        };
        if widths.len() != tree.len() || !widths.iter().enumerate().all(is_possible) {
            return Ok(None);
        }
        Self::build(pattern, tree, Widths::Given(widths), None, worker).map(Some)
    }

    fn build(
        pattern: Pattern,
        tree: SupernodeTree,
        widths: Widths,
        beside_device: Option<&[PanelRuns]>,
        worker: &Worker,
    ) -> Result<Self> {
        let granularity = Granularity::new(&tree)?;
        let supernodes = tree.len();
        let (permutation, first_columns, parents, rows) = tree.into_parts();
        let mut panels = Panels::new(&first_columns, rows, &granularity, widths)?;
        entries::check_height(&panels)?;
        let owners = panels.owners()?;
        let parents = panels.parents(&first_columns, &parents, &owners)?;
        let (for_factor, (solve_tasks, entries)) = worker.join(
            |_| -> Result<_> {
                let (updates, work, heights) = updates::updates(&panels, &parents, &owners)?;
                let graph = (&panels, &parents[..], &updates);
                let tasks = Tasks::new(graph, &work, &granularity, beside_device, None)?;
                let clusters = matches!(widths, Widths::Clusters(_))
                    .then(|| Clusters::new(graph, &owners, &work, &granularity).map(Box::new));
                Ok((updates, work, heights, tasks, clusters.transpose()?))
            },
            |worker| {
                (
                    SolveTasks::new(&panels, &parents, &owners),
                    entries::entries(pattern, permutation.position(), &panels, &owners, worker),
                )
            },
        );
        let (updates, work, heights, mut tasks, mut clusters) = for_factor?;
        let (solve_tasks, (mut entries, diagonal)) = (solve_tasks?, entries?);
        panels.pack_heavy(&work);
        tasks.assign_entries(&mut entries, worker)?;
        if let Some(clusters) = &mut clusters {
            clusters.tasks.assign_entries(&mut entries, worker)?;
        }
        let largest_panel =
            if let Widths::Bounded(entries) = widths { entries } else { usize::MAX };
        Ok(Self {
            permutation,
            supernodes,
            largest_panel,
            panels,
            entries,
            diagonal,
            updates,
            heights,
            granularity,
            tasks,
            solve_tasks,
            clusters,
            rank: None,
        })
    }

    /// Whether it also serves a compressed factor.
    pub fn has_clusters(&self) -> bool {
        self.clusters.is_some()
    }

    /// The tasks of an exact factorization or of a compressed one.
    pub(crate) fn tasks_for(&self, is_compressed: bool) -> &Tasks {
        self.clusters.as_ref().filter(|_| is_compressed).map_or(&self.tasks, |own| &own.tasks)
    }

    /// The scalars that hold any block of any of its tasks.
    pub(crate) fn scratch_len(&self) -> usize {
        self.tasks.scratch_len.max(self.tasks_for(true).scratch_len)
    }

    /// A key that sorts sources into the order in which every panel takes them. Its low half is the source.
    pub(crate) fn key_of_source(&self, source: u32) -> u64 {
        let found = self.heights.binary_search_by_key(&source, |&(panel, _)| panel);
        u64::from(found.map_or(0, |index| self.heights[index].1)) << 32 | u64::from(source)
    }

    /// The row of A that is eliminated as this column of L.
    pub fn row_of(&self, column: usize) -> usize {
        self.permutation.order()[column] as usize
    }
}

//! The solve's DAG.
//!
//! The tree is cut in regions: bundles of light subtrees, and the chains between the forks above
//! them. A solve is bound by memory, so a few dozen are enough for any machine. Going forward, a
//! region subtracts from rows above it that other regions also reach. It does so in *slots* of its
//! own, past the end of the unknowns, and the region that owns a row adds up that row's slots in
//! the plan's order. Going backward, a region only reads the rows above it.

use cholla_ordering::NONE;
use cholla_scheduler::{Dag, DagBuilder};
use cholla_support::memory;

use super::bundles::{Bundle, light_subtrees};
use super::{PanelInfo, Panels, cost};
use crate::Result;

/// A bundle weighs at most this share of the factor. More would add slots, each as costly as a row.
const BUNDLE_SHARE: f64 = 1.0 / 32.0;

/// Below this weight, about 60 µs for both sweeps, a solve is not worth sharing.
const LEAST_SHARED_WEIGHT: f64 = 8e4;

/// A bundle may weigh this much, about 30 µs a sweep, as long as that leaves four of them. Smaller
/// ones would have about as many slots as rows.
const SMALL_BUNDLE: f64 = 8e4;

/// What a panel and each of its rows cost a solve, in entries of L.
const PANEL_WEIGHT: f64 = 24.0;
const ROW_WEIGHT: f64 = 2.0;

pub(crate) struct Region {
    pub panels: Bundle,
    /// The slots that it writes.
    pub slots: std::ops::Range<usize>,
    /// The slots that it adds to its own rows first, each with its row.
    pub incoming: Vec<(u32, u32)>,
}

pub(crate) struct Regions {
    pub list: Vec<Region>,
    /// Task `r` is the forward sweep of region `r`, and task `len + r` its backward sweep.
    pub dag: Dag,
    /// How many regions, the first ones, are bundles of subtrees.
    pub light: usize,
    /// The rows of the matrix and all slots.
    pub unknowns: usize,
    /// For each panel, `NONE` if it reaches no slot, and otherwise its index in `slot_lists`.
    redirected: Vec<u32>,
    slot_lists: Vec<usize>,
    /// Rows of panels, with a slot in place of each row outside the region.
    slot_rows: Vec<u32>,
}

impl Regions {
    pub(super) fn new(panels: &Panels, parents: &[u32], owners: &[u32]) -> Result<Self> {
        let weight = |info: &PanelInfo| {
            cost::trapezoid(info.width(), info.shape().height)
                + PANEL_WEIGHT
                + ROW_WEIGHT * info.shape().height as f64
        };
        let weights = memory::collect(panels.infos.iter().map(weight))?;
        let total: f64 = weights.iter().sum();
        let grain = if total < LEAST_SHARED_WEIGHT {
            f64::INFINITY
        } else {
            (BUNDLE_SHARE * total).max(SMALL_BUNDLE.min(total / 4.0))
        };
        let (mut bundles, mut region_of) = light_subtrees(parents, &weights, grain)?;
        let light = bundles.len();
        add_chains(&mut bundles, &mut region_of, parents, &weights)?;

        let mut dag = DagBuilder::new();
        for bundle in bundles.iter().chain(&bundles) {
            dag.add_task(bundle.weight);
        }
        let count = bundles.len();
        (0..count).for_each(|region| dag.add_edge(region, count + region));
        let mut last_edge = None;
        for (panel, &parent) in parents.iter().enumerate().filter(|&(_, &parent)| parent != NONE) {
            let (lower, upper) = (region_of[panel] as usize, region_of[parent as usize] as usize);
            if lower != upper && last_edge.replace((lower, upper)) != Some((lower, upper)) {
                dag.add_edge(lower, upper);
                dag.add_edge(count + upper, count + lower);
            }
        }

        let mut regions = Self {
            list: bundles
                .into_iter()
                .map(|panels| Region { panels, slots: 0..0, incoming: Vec::new() })
                .collect(),
            dag: dag.build()?,
            light,
            unknowns: panels.order(),
            redirected: memory::filled(panels.len(), NONE)?,
            slot_lists: Vec::new(),
            slot_rows: Vec::new(),
        };
        let mut slot_of = memory::zeroed(panels.order())?;
        for region in 0..count {
            let owner = |row: u32| region_of[owners[row as usize] as usize] as usize;
            regions.give_slots(region, region >= light, panels, &mut slot_of, owner)?;
        }
        Ok(regions)
    }

    /// The rows of a panel as the forward sweep uses them.
    #[inline(always)]
    pub fn forward_rows<'a>(
        &'a self,
        panels: &'a Panels,
        panel: usize,
        info: PanelInfo,
    ) -> &'a [u32] {
        match self.redirected[panel] {
            NONE => panels.below(info),
            list => &self.slot_rows[self.slot_lists[list as usize]..][..info.below()],
        }
    }

    fn give_slots(
        &mut self,
        region: usize,
        is_chain: bool,
        panels: &Panels,
        slot_of: &mut [u32],
        owner: impl Fn(u32) -> usize,
    ) -> Result<()> {
        let first_slot = self.unknowns;
        let runs = std::mem::take(&mut self.list[region].panels.runs);
        for run in &runs {
            // A panel's rows are its ancestors, which leave the region for good at its top.
            let top = if is_chain { runs[runs.len() - 1].end } else { run.end };
            let outside = panels.infos[top as usize - 1].columns().end;
            for panel in run.start as usize..run.end as usize {
                let (info, rows) = (panels.infos[panel], panels.below(panels.infos[panel]));
                if rows.last().is_none_or(|&row| row < outside) {
                    continue;
                }
                self.redirected[panel] = self.slot_lists.len() as u32;
                if panel > run.start as usize && panels.infos[panel - 1].continues_in(info) {
                    memory::push(&mut self.slot_lists, self.slot_rows.len() - rows.len())?;
                    continue;
                }
                memory::push(&mut self.slot_lists, self.slot_rows.len())?;
                memory::reserve(&mut self.slot_rows, rows.len())?;
                for &row in rows {
                    if row >= outside && (slot_of[row as usize] as usize) < first_slot {
                        crate::Error::check_limit(
                            "rows in the solve's workspace",
                            self.unknowns as u64,
                            NONE as usize,
                        )?;
                        slot_of[row as usize] = self.unknowns as u32;
                        memory::push(
                            &mut self.list[owner(row)].incoming,
                            (self.unknowns as u32, row),
                        )?;
                        self.unknowns += 1;
                    }
                    self.slot_rows.push(if row < outside { row } else { slot_of[row as usize] });
                }
            }
        }
        self.list[region].panels.runs = runs;
        self.list[region].slots = first_slot..self.unknowns;
        Ok(())
    }
}

/// Puts each heavy panel in the region of its only heavy child, or in a new one.
fn add_chains(
    regions: &mut Vec<Bundle>,
    region_of: &mut [u32],
    parents: &[u32],
    weights: &[f64],
) -> Result<()> {
    // The chains that still wait for their parent, which in postorder are a stack.
    let mut open: Vec<(u32, usize)> = Vec::new();
    for panel in 0..parents.len() {
        if region_of[panel] != NONE {
            continue;
        }
        let children =
            open.iter().rev().take_while(|&&(parent, _)| parent as usize == panel).count();
        let region = if children == 1 { open[open.len() - 1].1 } else { regions.len() };
        if children != 1 {
            regions.push(Bundle::default());
        }
        regions[region].add(panel as u32..panel as u32 + 1, weights[panel])?;
        region_of[panel] = region as u32;
        open.truncate(open.len() - children);
        open.push((parents[panel], region));
    }
    Ok(())
}

//! The plan under a cut: the CPU's tasks, and the index lists that the device keeps.
//!
//! The CPU has two kinds of task. A *bundle* factors light subtrees. A *gather* prepares one of the
//! device's panels: its entries of A, less the updates of all its sources on the CPU. High in the
//! tree those touch few of the panel's rows, so a gather holds and uploads only the rows touched.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_ordering::NONE;
use cholla_support::memory;

use super::placement::Cut;
use crate::Result;
use crate::plan::{Bundle, Plan};

/// The scalars that a gather works on at once: 1 MiB of `f64`, and at least a whole triangle.
pub(super) const GATHERED_AT_ONCE: usize = 1 << 17;

pub(super) struct Split {
    /// Bundles of panels, ascending by their first.
    pub bundles: Vec<Bundle>,
    /// The bundle of each panel, or `NONE` on the device.
    pub bundle_of: Vec<u32>,
    /// The device's supernodes, ascending.
    pub supernodes: Vec<Supernode>,
    /// One for each of the device's panels, ascending.
    pub gathers: Vec<Gather>,
    /// The lists of rows and of places.
    pub indices: Vec<u32>,
    /// The device's columns.
    pub columns: usize,
    /// The scalars that hold whatever a worker has open.
    pub scratch_len: usize,
    pub cpu_flops: f64,
}

pub(super) struct Supernode {
    /// Its panels, among the gathers.
    pub gathers: Range<usize>,
    /// All its rows, its own columns first, among the indices.
    pub rows: Range<usize>,
}

pub(super) struct Gather {
    pub panel: usize,
    /// The device's columns before this panel's.
    pub first_pivot: usize,
    /// The places in the panel of the rows that it holds, among the indices. The triangle's are first.
    pub places: Range<usize>,
    /// The bundles that it waits for.
    pub bundles: Vec<u32>,
    /// The operations of its updates, roughly.
    pub cost: f64,
}

impl Split {
    pub fn new(plan: &Plan, cut: &Cut) -> Result<Self> {
        let infos = &plan.panels.infos;
        let panel_at = |column: u32| infos.partition_point(|info| info.columns().start < column);
        let mut split = Self {
            bundles: cut.bundles.clone(),
            bundle_of: memory::filled(infos.len(), NONE)?,
            supernodes: memory::with_capacity(cut.heavy.len())?,
            gathers: Vec::new(),
            indices: Vec::new(),
            columns: 0,
            scratch_len: GATHERED_AT_ONCE,
            cpu_flops: cut.cpu_flops,
        };
        for (index, bundle) in split.bundles.iter_mut().enumerate() {
            for run in &mut bundle.runs {
                *run = panel_at(run.start) as u32..panel_at(run.end) as u32;
            }
            for panel in bundle.nodes() {
                let shape = infos[panel].shape();
                let open = shape.width * shape.height.next_multiple_of(MAX_LANES) + MAX_LANES;
                split.scratch_len = split.scratch_len.max(open);
                split.bundle_of[panel] = index as u32;
            }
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
        let (mut bundles, mut cost) = (Vec::new(), 0.0);
        for place in plan.entries.list(panel).iter().flat_map(|entries| entries.rows()) {
            touched_by[panels.row(info, place) as usize] = panel as u32;
        }
        for update in plan.updates.list(panel) {
            let bundle = self.bundle_of[update.source as usize];
            if bundle == NONE {
                continue;
            }
            if bundles.last() != Some(&bundle) {
                memory::push(&mut bundles, bundle)?;
            }
            let source = panels.infos[update.source as usize];
            let rows = &panels.below(source)[source.below() - update.rows as usize..];
            rows.iter().for_each(|&row| touched_by[row as usize] = panel as u32);
            let columns = rows.partition_point(|&row| row < info.columns().end);
            cost += (2 * source.width() * columns * rows.len()) as f64;
        }

        let (first, width) = (self.indices.len(), info.width() as u32);
        memory::reserve(&mut self.indices, info.shape().height)?;
        let below = (width..).zip(panels.below(info));
        let touched = below.filter(|&(_, &row)| touched_by[row as usize] == panel as u32);
        self.indices.extend((0..width).chain(touched.map(|(place, _)| place)));
        let (first_pivot, places) = (self.columns, first..self.indices.len());
        self.columns += info.width();
        Ok(memory::push(&mut self.gathers, Gather { panel, first_pivot, places, bundles, cost })?)
    }
}

//! Whether a device pays, and where to cut the tree. O(supernodes) time for each cut tried.
//!
//! Subtrees up to a threshold of work stay on the CPU, with the updates that they send. A higher
//! threshold leaves the CPU more operations, and a lower one gives the device more launches and
//! more bytes to copy. The model is of 16 cores beside an H100, whatever the machine, so that the
//! cut, and with it the result, depends on the matrix alone. Its rates are cautious fractions of
//! published peaks, and it takes no credit for overlap.

use std::ops::Range;

use cholla_gpu::WIDE;
use cholla_ordering::{NONE, SupernodeTree};
use cholla_support::memory;

use crate::Result;
use crate::plan::{Bundle, light_subtrees, supernode_cost};

/// Operations a second on one core, and the cores.
const CORE_RATE: f64 = 3e10;
const CORES: f64 = 16.0;

/// Operations a second in library calls (half the GPU's peak), and in cholla's own kernel.
const WIDE_RATE: f64 = 3e13;
const NARROW_RATE: f64 = 3e12;

/// Scalars a second to the host: `f64` over PCIe 4.
const COPY_RATE: f64 = 3e9;

/// The seconds that the host spends on one launch or copy.
const LAUNCH: f64 = 6e-6;

/// A supernode's launches: its fill, its finish, and its updates of a few ancestors.
const SUPERNODE_LAUNCHES: f64 = 20.0;

/// The seconds that a column adds: its panel's four transfers, and its turn in potrf and trsm.
const COLUMN: f64 = 5e-7;

/// Below this much work the CPU needs about 10 ms, which the device's latencies would eat.
const LEAST_WORK: f64 = 5e9;

/// The model is rough, so the device must win by this factor.
const MARGIN: f64 = 1.5;

/// The seconds to load the libraries, make a context and compile the kernels.
const START: f64 = 2.0;

/// Scalars a second at which the factor is pinned, once.
const PIN_RATE: f64 = 1e9;

/// The tree, cut.
pub(super) struct Cut {
    /// The CPU's bundles of subtrees, as runs of columns.
    pub bundles: Vec<Bundle>,
    /// The columns of each supernode of the device, ascending.
    pub heavy: Vec<Range<u32>>,
    /// The operations of the CPU's supernodes, with their updates.
    pub cpu_flops: f64,
}

impl Cut {
    /// The cut at `threshold`, or else the best one, or `None` if all should stay on the CPU. The
    /// device must earn its start within `payback` factorizations, if that is given.
    pub fn choose(
        tree: &SupernodeTree,
        threshold: Option<f64>,
        payback: Option<usize>,
    ) -> Result<Option<Self>> {
        let nodes = || 0..tree.len();
        let parents = nodes().map(|node| tree.parent(node).map_or(NONE, |parent| parent as u32));
        let work =
            nodes().map(|node| supernode_cost(tree.columns(node).len(), tree.rows(node).len()));
        let (parents, work) = (memory::collect(parents)?, memory::collect(work)?);
        let threshold = match threshold {
            None => best_threshold(tree, &work, payback)?,
            given => given,
        };
        let Some(threshold) = threshold else { return Ok(None) };

        let (mut bundles, bundle_of) = light_subtrees(&parents, &work, threshold)?;
        let columns = |nodes: Range<u32>| {
            tree.columns(nodes.start as usize).start as u32
                ..tree.columns(nodes.end as usize - 1).end as u32
        };
        for run in bundles.iter_mut().flat_map(|bundle| &mut bundle.runs) {
            *run = columns(run.clone());
        }
        let (mut heavy, mut cpu_flops) = (Vec::new(), 0.0);
        for node in nodes() {
            if bundle_of[node] == NONE {
                memory::push(&mut heavy, columns(node as u32..node as u32 + 1))?;
            } else {
                cpu_flops += size(tree, node).1;
            }
        }
        Ok((!heavy.is_empty()).then_some(Self { bundles, heavy, cpu_flops }))
    }
}

/// A supernode's entries, and its operations with the updates that it sends.
fn size(tree: &SupernodeTree, node: usize) -> (f64, f64) {
    let (width, below) = (tree.columns(node).len() as f64, tree.rows(node).len() as f64);
    let flops = width * (width * width / 3.0 + width * below + below * below);
    (width * (below + (width + 1.0) / 2.0), flops)
}

fn device_seconds(tree: &SupernodeTree, node: usize) -> f64 {
    let (width, (entries, flops)) = (tree.columns(node).len(), size(tree, node));
    let rate = if width >= WIDE { WIDE_RATE } else { NARROW_RATE };
    flops / rate + entries / COPY_RATE + SUPERNODE_LAUNCHES * LAUNCH + width as f64 * COLUMN
}

/// Tries each halving of the whole work as the threshold.
fn best_threshold(
    tree: &SupernodeTree,
    work: &[f64],
    payback: Option<usize>,
) -> Result<Option<f64>> {
    let total: f64 = work.iter().sum();
    if total < LEAST_WORK {
        return Ok(None);
    }
    // What moves from the CPU to the device at each halving. Supernodes past the last never do.
    const HALVINGS: usize = 32;
    let mut moved = [(0.0, 0.0); HALVINGS];
    let mut subtree = memory::collect(work.iter().copied())?;
    let mut entries = 0.0;
    for node in 0..tree.len() {
        if let Some(parent) = tree.parent(node) {
            subtree[parent] += subtree[node];
        }
        entries += size(tree, node).0;
        if let Some((cpu, device)) = moved.get_mut((total / subtree[node]).log2() as usize) {
            *cpu += work[node];
            *device += device_seconds(tree, node);
        }
    }
    let (mut light, mut device, mut threshold) = (total, 0.0, total);
    let mut best = (f64::INFINITY, total);
    for (work, seconds) in moved {
        (light, device, threshold) = (light - work, device + seconds, threshold / 2.0);
        // A subtree is one task, so the largest bounds the CPU's time from below.
        let seconds = (light / CORES).max(threshold.min(light)) / CORE_RATE + device;
        if seconds < best.0 {
            best = (seconds, threshold);
        }
    }
    let alone = total / (CORES * CORE_RATE);
    let start = payback.map_or(0.0, |runs| (START + entries / PIN_RATE) / runs as f64);
    Ok((MARGIN * (best.0 + start) < alone).then_some(best.1))
}

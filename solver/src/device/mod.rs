//! The heavy top of the tree on a CUDA device, while CPU teams take the light subtrees.
//!
//! | file | its job | depends on |
//! | --- | --- | --- |
//! | `options`, `summary` | The public interface. | |
//! | `placement` | Whether a device pays, and where to cut the tree. | the pattern |
//! | `split` | The CPU's tasks under that cut, and the device's index lists. | the plan |
//! | `groups`, `layout` | The device's blocks, and how its memory is shared out. | the scalar and the budget |
//! | `schedule`, `arena` | Every operation, address and edge. | |
//! | `run`, `gather` | One factorization. | the numbers |
//! | `check` | A trial against the CPU, at first use. | the GPU |
//!
//! The factor comes back in the usual layout, so nothing else knows where it was computed.

mod arena;
mod check;
mod gather;
mod groups;
mod layout;
mod options;
mod placement;
pub(crate) mod run;
mod schedule;
mod split;
mod summary;

use cholla_gpu::GpuInfo;
use cholla_ordering::SupernodeTree;
use cholla_scheduler::Worker;

pub(crate) use options::DeviceOptions;
pub use options::{Device, DeviceInfo, devices};
pub(crate) use schedule::Schedule;
pub use summary::DeviceSummary;

use crate::matrix::AnalysedPattern;
use crate::plan::Plan;
use crate::{Error, Result, Scalar};
use placement::Cut;
use split::Split;

/// The default budget is this share of a GPU's memory. The rest is for the context, the libraries'
/// workspaces and other users. What happens to be free plays no part, so that results repeat.
const DEFAULT_SHARE: f64 = 0.8;

/// The device's part of an analysis.
pub(crate) struct Offload {
    gpu: GpuInfo,
    options: DeviceOptions,
    split: Split,
}

/// The plan for a tree, and the device's part if it has one. `gpu` is from [`DeviceOptions::demand`].
pub(crate) fn plan(
    pattern: &AnalysedPattern,
    tree: SupernodeTree,
    options: &DeviceOptions,
    gpu: Option<GpuInfo>,
    reuse: usize,
    worker: &Worker,
) -> Result<(Plan, Option<Offload>)> {
    let cut = match options.device {
        Device::Cpu => None,
        Device::Auto => Cut::choose(&tree, options.threshold, Some(reuse))?,
        Device::Cuda(_) => Cut::choose(&tree, options.threshold, None)?,
    };
    // A problem that stays on the CPU under `Auto` never loads CUDA.
    let Some((cut, gpu)) = cut.and_then(|cut| Some((cut, gpu.or_else(options::find_gpu)?))) else {
        return Ok((Plan::new(pattern, tree, options.largest_panel, worker)?, None));
    };
    let largest_panel =
        options.memory.map_or(usize::MAX, layout::largest_panel).min(options.largest_panel);
    let mut plan = Plan::new(pattern, tree, largest_panel, worker)?;
    let split = Split::new(&plan, &cut)?;
    plan.find_gaps(&split.bundles)?;
    plan.tasks.scratch_len = plan.tasks.scratch_len.max(split.scratch_len);
    Ok((plan, Some(Offload { gpu, options: options.clone(), split })))
}

impl Offload {
    /// The bytes that a factor may take on the GPU.
    fn budget(&self) -> u64 {
        let default = (self.gpu.memory as f64 * DEFAULT_SHARE) as u64;
        self.options.memory.map_or(default, |bytes| bytes.min(self.gpu.memory))
    }

    /// The schedule for one scalar type, or `None` if the budget is too small and the CPU may do.
    fn schedule<T: Scalar>(&self, plan: &Plan, lanes: usize) -> Result<Option<Schedule>> {
        let sizes = layout::Sizes {
            scalar_bytes: size_of::<T>(),
            real_bytes: size_of::<T::Real>(),
            lanes,
            streams: self.options.streams,
            budget: self.budget(),
        };
        match Schedule::new(plan, &self.split, sizes) {
            Err(Error::DeviceBudget { .. }) if self.options.device == Device::Auto => Ok(None),
            schedule => schedule.map(Some),
        }
    }
}

impl From<cholla_gpu::Error> for Error {
    fn from(error: cholla_gpu::Error) -> Self {
        match error {
            cholla_gpu::Error::Unavailable(reason) => Self::NoDevice { reason },
            cholla_gpu::Error::OutOfMemory { needed, free } => {
                Self::DeviceOutOfMemory { needed, free }
            }
            failed => Self::DeviceFailed { reason: failed.to_string() },
        }
    }
}

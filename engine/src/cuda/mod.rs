//! The top of the tree on a CUDA device, while the CPU's workers take the leaf subtrees.
//!
//! | file | its job |
//! | --- | --- |
//! | `groups`, `memory` | The device's blocks, and how its memory is divided. |
//! | `schedule` | Every operation, address and edge, for one scalar type. |
//! | `attached` | The memory and the streams of one factor. |
//!
//! The panels come back in the usual layout, so nothing else knows where they were computed.

mod attached;
mod groups;
mod memory;
mod schedule;

use std::sync::Arc;

use cholla_gpu::GpuInfo;
use cholla_kernels::{Kernels, Scalar};
use cholla_ordering::SupernodeTree;
use cholla_scheduler::Worker;

pub(crate) use attached::{Attached, CpuTask};
pub use schedule::Schedule;

use crate::Result;
use crate::placement::{Cut, Split};
use crate::plan::{Pattern, Plan};

/// The default budget is this fraction of a GPU's memory. The rest is for the context, the libraries'
/// workspaces and other users. What happens to be free plays no part, so that results repeat.
const DEFAULT_FRACTION: f64 = 0.8;

/// A plan with a device's part in it.
pub struct Offload {
    /// The plan, which also has the tasks for the CPU alone.
    pub plan: Arc<Plan>,
    /// The device.
    pub gpu: GpuInfo,
    streams: usize,
    /// The bytes that a factor may take on the GPU.
    budget: u64,
    split: Split,
    /// The operations that stay on the CPU.
    pub cpu_flops: f64,
}

impl Offload {
    /// Like [`Plan::new`], for a GPU with so many compute streams and perhaps a limit on its bytes.
    pub fn new(
        pattern: Pattern,
        (tree, cut): (SupernodeTree, &Cut),
        largest_panel: usize,
        (gpu, streams, limit): (GpuInfo, usize, Option<u64>),
        worker: &Worker,
    ) -> Result<Self> {
        let largest_panel = limit.map_or(usize::MAX, memory::largest_panel).min(largest_panel);
        let plan = Plan::new(pattern, tree, largest_panel, Some(&cut.subtrees), worker)?;
        let default = (gpu.memory as f64 * DEFAULT_FRACTION) as u64;
        let budget = limit.map_or(default, |bytes| bytes.min(gpu.memory));
        let (split, cpu_flops) = (Split::new(&plan, cut)?, cut.cpu_flops);
        Ok(Self { plan: Arc::new(plan), gpu, streams, budget, split, cpu_flops })
    }

    /// The schedule for one scalar type.
    pub fn schedule<T: Scalar>(self: &Arc<Self>) -> Result<Schedule> {
        let (scalar_bytes, real_bytes) = (size_of::<T>(), size_of::<T::Real>());
        let lanes = Kernels::<T>::best().lanes();
        Schedule::new(self, memory::Sizes { scalar_bytes, real_bytes, lanes })
    }
}

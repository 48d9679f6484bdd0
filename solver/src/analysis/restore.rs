//! An analysis from a saved one: all of the work but the ordering and the supernodes.

use std::sync::Arc;

use cholla_scheduler::Worker;

use super::{Analysis, AnalysisBuilder, Inner, Planned};
use crate::saved::Checked;
use crate::{Error, Executor, Result, device};

impl AnalysisBuilder {
    /// Plans for numbers of at least `scalar_bytes` each, in panels of at most `largest_panel`.
    pub(crate) fn restore(
        &self,
        saved: Checked,
        scalar_bytes: usize,
        largest_panel: usize,
        executor: &Executor,
        worker: &Worker,
    ) -> Result<Analysis> {
        let Checked { pattern, tree, nnz_l, flops, ordering, entries } = saved;
        let (gpu, memory_limit) = (self.device.demand()?, self.chosen_memory_limit());
        let needed = entries.saturating_mul(scalar_bytes as u64);
        if needed > memory_limit {
            return Err(Error::FactorTooLarge { needed, limit: memory_limit });
        }
        let mut options = self.device.clone();
        options.largest_panel = largest_panel;
        let (plan, offload) =
            device::plan(&pattern, tree, &options, gpu, self.reuse.max(1), worker)?;
        Ok(Analysis(Arc::new(Inner {
            executor: executor.clone(),
            pattern,
            nnz_l,
            flops,
            ordering,
            memory_limit,
            allows_singular: self.allows_singular,
            planned: Planned::Ready(Box::new(plan)),
            offload,
        })))
    }
}

//! An analysis from a saved one: all of the work but the ordering and the supernodes.

use std::sync::Arc;

use cholla_ordering::SupernodeTree;
use cholla_scheduler::Worker;

use super::{Analysis, AnalysisBuilder, Inner, Planned};
use crate::matrix::AnalysedPattern;
use crate::{Error, Executor, Result};

/// An analysis without its plan, that is consistent in itself.
pub(crate) struct Checked {
    pub pattern: AnalysedPattern,
    pub tree: SupernodeTree,
    pub nnz_l: u64,
    pub flops: f64,
    pub ordering: &'static str,
    /// The numbers that the supernodes hold.
    pub entries: u64,
}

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
        let (plan, offload) = options.plan(&pattern, tree, gpu, self.reuse.max(1), worker)?;
        Ok(Analysis(Arc::new(Inner {
            executor: executor.clone(),
            pattern,
            nnz_l,
            flops,
            ordering,
            memory_limit,
            allows_singular: self.allows_singular,
            planned: Planned::Ready(plan),
            offload,
            device: options,
        })))
    }
}

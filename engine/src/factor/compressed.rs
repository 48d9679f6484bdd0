//! A factor whose largest panels are compressed. It can solve, and do nothing else that reads L.

use std::sync::Arc;

use cholla_kernels::Scalar;
use cholla_scheduler::{Executor, RunOptions};
use cholla_support::system_memory::MemoryLimit;

use super::Factor;
use crate::Result;
use crate::factorize::{self, Compression, Pivoting, Selection, TaskGraph};
use crate::plan::{Matrix, PanelInfo, Plan, squared_lengths, trapezoid};
use crate::store::{Allowance, PanelStore};

/// What a compressed factor keeps, as fractions of the exact one on the same plan.
#[derive(Clone, Copy, Debug)]
pub struct Shares {
    /// Of the entries.
    pub entries: f64,
    /// Of the operations, with those that compress the blocks.
    pub operations: f64,
}

impl<T: Scalar> Factor<T> {
    /// The memory for the dense parts of a compressed factor. The plan must have clusters.
    pub fn allocate_compressed(
        plan: &Arc<Plan>,
        limit: &MemoryLimit,
        executor: &Executor,
    ) -> Result<Self> {
        Allowance::new(limit, 0).take(PanelStore::<T>::bytes(plan, true))?;
        Self::with_store(PanelStore::new(plan, false, true)?, executor)
    }

    /// Factors a matrix with a unit diagonal, and drops at most `tolerance` from each block, in the Frobenius
    /// norm. That may make a pivot negative, or hide that the matrix is singular, which is not tested.
    pub fn factorize_compressed(
        &mut self,
        a: Matrix<T>,
        tolerance: f64,
        limit: &MemoryLimit,
        options: RunOptions,
    ) -> Result<Shares> {
        self.invalidate();
        self.refuses_singular = false;
        self.choose_scaling(a, 0)?;
        self.store.compressed.as_mut().expect("the factor is compressed").clear();
        let allowance = Allowance::new(limit, self.store.bytes_in_use());
        let compression = Compression { tolerance, allowance, operations: 0.into() };
        let (plan, executor) = (self.store.plan.clone(), self.executor.clone());
        let (mut factorization, _) = self.start(a, Pivoting::Positive, Selection::All, None)?;
        factorization.compression = Some(&compression);
        let graph = TaskGraph::Own;
        let options = RunOptions { serial: options.serial || plan.is_one_task(), ..options };
        factorize::run(std::slice::from_ref(&factorization), graph, &executor, options)?;
        let summary = factorization.summary();
        self.accept(summary)?;

        let total = |size: fn(usize, usize) -> f64, below: fn(&PanelInfo) -> usize| -> f64 {
            plan.panels.infos.iter().map(|info| size(info.width(), below(info))).sum()
        };
        let all = |info: &PanelInfo| info.below();
        let dense = |info: &PanelInfo| if info.is_cluster() { 0 } else { info.below() };
        let entries = |width, below| trapezoid(width, width + below);
        let in_blocks = self.store.compressed.as_mut().map_or(0, |blocks| blocks.entries());
        let on_blocks = compression.operations.into_inner();
        Ok(Shares {
            entries: (total(entries, dense) + in_blocks as f64) / total(entries, all),
            operations: (total(squared_lengths, dense) + on_blocks as f64)
                / total(squared_lengths, all),
        })
    }
}

//! A factor whose largest panels are compressed. It can solve, and do nothing else that reads L.

use std::sync::Arc;

use cholla_kernels::Scalar;
use cholla_scheduler::{Executor, RunOptions};
use cholla_support::system_memory::MemoryLimit;

use super::Factor;
use crate::Result;
use crate::factorize::{self, Compression, Pivoting, Selection, TaskGraph};
use crate::plan::{Matrix, PanelInfo, Plan};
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
        let graph = TaskGraph::Copies(&plan.tasks_for(true).dag);
        let options = RunOptions { serial: options.serial || plan.is_one_task(), ..options };
        factorize::run(std::slice::from_ref(&factorization), graph, &executor, options)?;
        let summary = factorization.summary();
        self.accept(summary)?;

        let (mut all, mut kept) = ([0.0; 2], [0.0; 2]);
        for &info in &plan.panels.infos {
            let dense = if info.is_cluster() { 0 } else { info.below() };
            for (sums, below) in [(&mut all, info.below()), (&mut kept, dense)] {
                sums.iter_mut().zip(size(info, below)).for_each(|(sum, own)| *sum += own);
            }
        }
        let entries = self.store.compressed.as_mut().map_or(0, |blocks| blocks.entries());
        Ok(Shares {
            entries: (kept[0] + entries as f64) / all[0],
            operations: (kept[1] + compression.operations.into_inner() as f64) / all[1],
        })
    }
}

/// The entries of a panel with so many rows `below`, and the sum of the squares of its columns' lengths.
fn size(info: PanelInfo, below: usize) -> [f64; 2] {
    let (width, below) = (info.width() as f64, below as f64);
    let squares = below * (below + width + 1.0) + (width + 1.0) * (2.0 * width + 1.0) / 6.0;
    [width * (below + (width + 1.0) / 2.0), width * squares]
}

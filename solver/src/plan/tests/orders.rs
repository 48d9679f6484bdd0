//! The DAGs lack no edge: any order that they allow gives the same bits.

use cholla_kernels::{Kernels, random_entry};
use cholla_scheduler::RunOptions;

use super::random_components;
use crate::factor::numeric::{Factorization, Workspace};
use crate::factor::probe::ProbeVectors;
use crate::factor::storage::Storage;
use crate::factor::sweeps::{Sweeps, substitute, workspace_rows};
use crate::plan::Task;
use crate::{Analysis, Ordering, SparseMatrix, generate};

/// The bits of L and of a solution. Memory starts as NaN, so an early read cannot go unnoticed.
fn bits(analysis: &Analysis, a: &SparseMatrix<f64>, seed: Option<u64>) -> Vec<u64> {
    let (plan, executor) = (analysis.plan(), analysis.executor());
    let mut storage = Storage::<f64>::new(plan, Kernels::best()).unwrap();
    storage.values.fill(f64::NAN);
    let order = seed.map(|seed| plan.tasks.dag.random_order(seed));
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    let workspace = Workspace::new(executor.threads()).unwrap();
    let mut vectors = ProbeVectors::default();
    let mut factorization = Factorization::new(plan, a.values(), &mut storage, &workspace);
    factorization.probe = Some(vectors.start(plan, executor.threads()).unwrap());
    let outcome = factorization.run_all(executor, options).unwrap();
    assert!(outcome.failure.is_none());

    // The probe gives what a forward substitution after the factorization does.
    let mut y = vec![f64::NAN; workspace_rows(plan, executor.threads())];
    for (column, &row) in plan.permutation.order().iter().enumerate() {
        y[column] = random_entry(column) * a.get(row as usize, row as usize).unwrap().sqrt();
    }
    substitute(plan, &storage, &mut y, 1, Sweeps::Forward, executor, RunOptions::default());
    let squares: f64 = y[..a.rows()].iter().map(|y| y * y).sum();
    assert!((outcome.trace.unwrap() / squares - 1.0).abs() < 1e-10);

    let mut x = vec![f64::NAN; workspace_rows(plan, executor.threads())];
    x[..a.rows()].fill(1.0);
    let order = seed.map(|seed| plan.regions.dag.random_order(seed));
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    substitute(plan, &storage, &mut x, 1, Sweeps::Both, executor, options);
    x.truncate(a.rows());

    for (panel, info) in plan.panels.infos.iter().enumerate() {
        let panel = storage.panel(panel, info.shape());
        for column in 0..info.width() {
            x.extend(
                (column..info.shape().height)
                    .map(|row| panel.entry(row, column, storage.kernels.lanes())),
            );
        }
    }
    assert!(x.iter().all(|value| value.is_finite()));
    x.into_iter().map(f64::to_bits).collect()
}

#[test]
fn every_topological_order_gives_the_same_bits() {
    let problems = [
        (generate::poisson3d(19), Ordering::NestedDissection),
        (generate::poisson2d(130), Ordering::Amd),
        (generate::poisson2d(60), Ordering::Natural),
        (generate::trefethen(900), Ordering::Auto),
        (random_components(24), Ordering::Amd),
    ];
    // Whole panels, joins, and blocks by whether they are heads, assemble and finish.
    let mut kinds = std::collections::BTreeSet::new();
    for (a, ordering) in problems {
        let a = a.unwrap();
        let analysis = Analysis::builder().ordering(ordering).analyze(&a).unwrap();
        kinds.extend(analysis.plan().tasks.list.iter().map(|task| match task {
            Task::Panels(_) => (0, [false; 3]),
            Task::Join => (1, [false; 3]),
            Task::Block(block) => (2, [block.rows.start == 0, block.assembles, block.finishes]),
        }));
        let expected = bits(&analysis, &a, None);
        for seed in 0..6 {
            assert!(bits(&analysis, &a, Some(seed)) == expected, "seed {seed} on {analysis:?}");
        }
    }
    assert_eq!(kinds.len(), 10, "the problems no longer reach every kind of task: {kinds:?}");
}

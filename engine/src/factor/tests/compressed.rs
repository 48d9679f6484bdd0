//! The same for a compressed factor, which must also be as near to its matrix as its tolerance says.

use std::collections::BTreeSet;
use std::sync::Arc;

use cholla_ordering::Method;
use cholla_scheduler::{Executor, RunOptions};
use cholla_support::system_memory::MemoryLimit;

use crate::factor::Factor;
use crate::plan::tests::problems::Problem;
use crate::plan::{Plan, Task};
use crate::solve::{Sweeps, Unknowns};

/// The solutions for so many equal columns, whose exact entries are all one. Memory starts as NaN.
fn solution(factor: &Factor<f64>, columns: usize, seed: Option<u64>) -> Vec<f64> {
    let (solver, plan) = (factor.solver().unwrap(), &factor.store.plan);
    let mut x = vec![f64::NAN; solver.workspace_rows() * columns];
    x[..plan.panels.order() * columns].fill(1.0);
    let order = seed.map(|seed| plan.solve_tasks.dag.random_order(seed));
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    let all = 0..plan.panels.len() as u32;
    solver.sweep(&[Unknowns::new(&mut x, columns, 0.0)], (Sweeps::Both, &[all]), options).unwrap();
    x.truncate(plan.panels.order() * columns);
    x
}

fn refactor(factor: &mut Factor<f64>, problem: &Problem, tolerance: f64, seed: Option<u64>) {
    factor.store.fill(f64::NAN);
    let order = seed.map(|seed| factor.store.plan.tasks_for(true).dag.random_order(seed));
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    factor
        .factorize_compressed(problem.matrix(), tolerance, &MemoryLimit::new(None), options)
        .unwrap();
}

fn allocate(plan: &Arc<Plan>) -> Factor<f64> {
    Factor::allocate_compressed(plan, &MemoryLimit::new(None), &Executor::shared()).unwrap()
}

fn error(x: &[f64]) -> f64 {
    assert!(x.iter().all(|x| x.is_finite()));
    x.iter().fold(0.0, |greatest, x| (x - 1.0).abs().max(greatest))
}

#[test]
fn every_order_of_the_tasks_gives_the_same_bits() {
    let problems = [
        (Problem::grid(19, 3), Method::NestedDissection, 32),
        (Problem::grid(21, 3), Method::Amd, 256),
        (Problem::grid(8, 3), Method::Amd, 16),
        (Problem::grid(130, 2), Method::Amd, 16),
        (Problem::grid(10, 3).in_blocks(3), Method::NestedDissection, 64),
        (Problem::trefethen(900), Method::Auto, 48),
    ];
    let mut kinds = BTreeSet::new();
    for (index, (problem, method, block_size)) in problems.into_iter().enumerate() {
        let plan = Arc::new(problem.clustered_plan(method, block_size));
        let mut factor = allocate(&plan);
        let mut results = [None, Some(0), Some(1), Some(2)].map(|seed| {
            refactor(&mut factor, &problem, 1e-4, seed);
            [1, 16].map(|columns| solution(&factor, columns, seed))
        });
        assert!(results.iter().all(|own| *own == results[0]), "problem {index}");
        assert!(results[0].iter_mut().all(|x| error(x) < 1e-2), "problem {index}");

        let (blocks, store) =
            (&plan.clusters.as_ref().unwrap().blocks, factor.store.compressed.as_ref().unwrap());
        kinds.extend((0..blocks.len()).map(|block| {
            // SAFETY: no task is running.
            match unsafe { store.get(block) }.basis.map(|basis| basis.columns()) {
                None => "dense block",
                Some(0) => "dropped block",
                Some(_) => "low-rank block",
            }
        }));
        let is_cluster = |panel: u32| plan.panels.infos[panel as usize].is_cluster();
        let has_cluster_source =
            |panel: usize| plan.updates.list(panel).iter().any(|own| is_cluster(own.source));
        kinds.extend(plan.tasks_for(true).list.iter().filter_map(|task| {
            match task {
                Task::Panels(own) => {
                    own.nodes().any(has_cluster_source).then_some("whole panel above a cluster")
                }
                Task::Block(own) if is_cluster(own.panel) => None,
                Task::Block(own) => has_cluster_source(own.panel as usize)
                    .then_some("dense panel in blocks above a cluster"),
                Task::Solve { .. } => Some("trsm"),
                Task::Join(_) | Task::Transfer(_) => None,
            }
        }));
    }
    assert_eq!(
        kinds.len(),
        6,
        "the problems no longer reach every kind of block and task: {kinds:?}"
    );
}

#[test]
fn the_error_falls_with_the_tolerance() {
    let problem = Problem::grid(19, 3);
    let mut factor = allocate(&Arc::new(problem.clustered_plan(Method::NestedDissection, 48)));
    for tolerance in [1e-3, 1e-6, 1e-9, 1e-12] {
        refactor(&mut factor, &problem, tolerance, None);
        let error = error(&solution(&factor, 1, None));
        assert!((0.01..30.0).contains(&(error / tolerance)), "{error:e} at {tolerance:e}");
    }
}

#[test]
fn a_plan_with_clusters_still_gives_the_exact_factor() {
    let problem = Problem::grid(17, 3);
    let plan = Arc::new(problem.clustered_plan(Method::NestedDissection, 32));
    let exact = |seed| super::bits(super::in_memory(&plan, false), &problem, seed);
    assert!(exact(Some(0)) == exact(None));
}

//! The bits of a factor and of a solution depend neither on the order of the tasks nor on how the work
//! is cut into tasks.

use std::collections::BTreeSet;
use std::sync::Arc;

use cholla_kernels::random_entry;
use cholla_ordering::Method;
use cholla_scheduler::{DagBuilder, Executor, RunOptions};

use super::Factor;
use crate::factorize::{Pivoting, Selection};
use crate::plan::tests::problems::Problem;
use crate::plan::{PanelRuns, Plan, Task};
use crate::solve::{Stages, Sweeps};

/// The bits of L and of a solution. Memory starts as NaN, so an early read cannot go unnoticed.
fn bits(plan: &Arc<Plan>, problem: &Problem, seed: Option<u64>) -> Vec<u64> {
    let (a, rows) = (problem.matrix(), plan.panels.order());
    let mut factor = Factor::allocate(plan, &Executor::shared(), false).unwrap();
    factor.store.fill(f64::NAN);
    let order = seed.map(|seed| plan.dag().random_order(seed));
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    factor.choose_scaling(a, rows).unwrap();
    let summary = factor.run(a, Pivoting::Positive, Selection::All, options).unwrap();
    factor.accept(summary).unwrap();

    // The probe gives what a forward substitution after the factorization does.
    let (solver, mut y) = (factor.solver().unwrap(), vec![0.0; rows]);
    a.pattern.diagonal(0, a.values, &mut y);
    for column in 0..rows {
        y[plan.row_of(column)] = random_entry(column) * y[plan.row_of(column)].sqrt();
    }
    solver.solve_columns(&mut y, Stages::FORWARD).unwrap();
    assert!((summary.trace.unwrap() / y.iter().map(|y| y * y).sum::<f64>() - 1.0).abs() < 1e-10);

    let mut x = vec![f64::NAN; solver.workspace_rows()];
    x[..rows].fill(1.0);
    let order = seed.map(|seed| plan.solve_tasks.dag.random_order(seed));
    let (all, options) =
        (0..plan.panels.len() as u32, RunOptions { order: order.as_deref(), ..options });
    solver.sweep(&mut x, 1, (Sweeps::Both, &[all]), 0.0, options);
    x.truncate(rows);
    // Every row of the matrix sums to one.
    assert!(x.iter().all(|x| (x - 1.0).abs() < 1e-12));
    factor.store.for_each_entry(&mut |_, _, entry| x.push(entry));
    x.into_iter().map(f64::to_bits).collect()
}

/// The same panels as one task, with no block.
fn as_one_task(mut plan: Plan) -> Plan {
    let mut dag = DagBuilder::new();
    dag.add_task(1.0);
    let all = PanelRuns { runs: Vec::from_iter(Some(0..plan.panels.len() as u32)), weight: 1.0 };
    (plan.tasks.list, plan.tasks.dag) = (vec![Task::Panels(all)], dag.build().unwrap());
    plan.tasks.find_memory_needs(&plan.panels).unwrap();
    plan
}

#[test]
fn every_order_of_the_tasks_and_one_task_for_all_give_the_same_bits() {
    let problems = [
        (Problem::grid(19, 3), Method::NestedDissection),
        (Problem::grid(130, 2), Method::Amd),
        (Problem::grid(11, 3).in_blocks(3), Method::NestedDissection),
        (Problem::grid(60, 2), Method::Natural),
        (Problem::trefethen(900), Method::Auto),
        (Problem::random_components(24), Method::Amd),
    ];
    // Whole panels, joins, groups of blocks, and blocks by whether they come first in their panel, assemble and factor.
    let mut kinds = BTreeSet::new();
    for (index, (problem, method)) in problems.into_iter().enumerate() {
        let new_plan = || problem.plan(problem.tree(method.clone()), usize::MAX);
        let plan = Arc::new(new_plan());
        kinds.extend(plan.tasks.list.iter().map(|task| match task {
            Task::Panels(_) => (0, [false; 3]),
            Task::Join(_) => (1, [false; 3]),
            Task::Block(block)
                if block.blocks(plan.panels.infos[block.panel as usize].shape().height).count()
                    > 1 =>
            {
                (3, [false; 3])
            }
            Task::Block(block) => (2, [block.rows.start == 0, block.assembles, block.factors]),
        }));
        let expected = bits(&Arc::new(as_one_task(new_plan())), &problem, None);
        for seed in (0..6).map(Some).chain([None]) {
            assert!(bits(&plan, &problem, seed) == expected, "seed {seed:?} on problem {index}");
        }
    }
    assert_eq!(kinds.len(), 11, "the problems no longer reach every kind of task: {kinds:?}");
}

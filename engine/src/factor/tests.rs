//! The bits of a factor and of a solution depend neither on the order of the tasks nor on how the work
//! is cut into tasks.

mod compressed;
mod disk;
mod ranks;

use std::collections::BTreeSet;
use std::sync::Arc;

use cholla_kernels::{Mirror, random_entry};
use cholla_ordering::Method;
use cholla_scheduler::{DagBuilder, Executor, RunOptions};
use cholla_support::system_memory::MemoryLimit;

use super::{Balancing, Factor};
use crate::factorize::{Pivoting, Selection, ThresholdPivoting};
use crate::plan::tests::problems::Problem;
use crate::plan::{PanelRuns, Plan, Task};
use crate::solve::{Stages, Sweeps, Unknowns};

fn in_memory(plan: &Arc<Plan>, has_signs: bool) -> Factor<f64> {
    Factor::allocate(plan, &Executor::shared(), has_signs).unwrap()
}

/// A random order of the tasks of a factorization.
fn order_of_tasks(factor: &Factor<f64>, seed: Option<u64>) -> Option<Vec<usize>> {
    let on_disk = factor.store.disk.as_ref().map(|disk| &disk.schedule.tasks.dag);
    seed.map(|seed| on_disk.unwrap_or(factor.store.plan.dag()).random_order(seed))
}

/// Both sweeps through a workspace, with their tasks in a random order.
fn sweep(factor: &Factor<f64>, x: &mut [f64], seed: Option<u64>) {
    let (solver, plan) = (factor.solver().unwrap(), &factor.store.plan);
    // On disk the first solve makes the schedule.
    solver.solve_columns(&mut vec![1.0; plan.panels.order()], Stages::WHOLE).unwrap();
    let on_disk = factor.store.disk.as_ref().map(|disk| disk.hold().sweeps.clone().unwrap());
    let dag = on_disk.as_ref().map_or(&plan.solve_tasks.dag, |own| &own.dag);
    let (order, all) = (seed.map(|seed| dag.random_order(seed)), 0..plan.panels.len() as u32);
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    solver.sweep(&[Unknowns::new(x, 1, 0.0)], (Sweeps::Both, &[all]), options).unwrap();
}

/// The bits of L and of a solution. Memory starts as NaN, so an early read cannot go unnoticed.
fn bits(mut factor: Factor<f64>, problem: &Problem, seed: Option<u64>) -> Vec<u64> {
    let plan = factor.store.plan.clone();
    let (a, rows) = (problem.matrix(), plan.panels.order());
    factor.store.fill(f64::NAN);
    let order = order_of_tasks(&factor, seed);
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
    sweep(&factor, &mut x, seed);
    x.truncate(rows);
    // Every row of the matrix sums to one.
    assert!(x.iter().all(|x| (x - 1.0).abs() < 1e-12));
    factor.store.for_each_entry(&mut |_, _, entry| x.push(entry)).unwrap();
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
            Task::Join(_) | Task::Solve { .. } | Task::Transfer(_) => (1, [false; 3]),
            Task::Block(block)
                if block.blocks(plan.panels.infos[block.panel as usize].shape().height).count()
                    > 1 =>
            {
                (3, [false; 3])
            }
            Task::Block(block) => (2, [block.rows.start == 0, block.assembles, block.factors]),
        }));
        let expected = bits(in_memory(&Arc::new(as_one_task(new_plan())), false), &problem, None);
        for seed in (0..6).map(Some).chain([None]) {
            assert!(
                bits(in_memory(&plan, false), &problem, seed) == expected,
                "seed {seed:?} on problem {index}"
            );
        }
    }
    assert_eq!(kinds.len(), 11, "the problems no longer reach every kind of task: {kinds:?}");
}

/// Gives a problem random signs and weak links. One row in `period` has no diagonal entry, and the others are dominant.
fn indefinite(mut problem: Problem, period: usize) -> Problem {
    let (pattern, mut values) = (problem.matrix().pattern, problem.values.clone());
    pattern.for_each_used_entry(0..pattern.order(), |position, row, column| {
        let (value, random) = (&mut values[position as usize], random_entry(position as usize));
        *value = match (row == column, ((random.abs() * 1e6) as usize).is_multiple_of(period)) {
            (false, _) => random * 0.1f64.powi(position as i32 % 4),
            (true, false) => 2.0 * value.copysign(random),
            (true, true) => 0.0,
        };
    });
    problem.values = values;
    problem
}

/// The bits of a factor with threshold pivoting and of a solution, and that factor.
fn pivoted_bits(
    mut factor: Factor<f64>,
    (problem, balancing): (&Problem, Balancing),
    seed: Option<u64>,
) -> (Vec<u64>, Factor<f64>) {
    let plan = factor.store.plan.clone();
    let (a, rows, memory) = (problem.matrix(), plan.panels.order(), &MemoryLimit::new(None));
    factor.store.fill(f64::NAN);
    let order = order_of_tasks(&factor, seed);
    let options = RunOptions { order: order.as_deref(), ..RunOptions::default() };
    let (mirror, budget) = (Mirror::Conjugate, f64::INFINITY);
    let pivoting = ThresholdPivoting {
        threshold: 0.1,
        is_checked: true,
        null: None,
        mirror,
        shifts: None,
        budget,
        memory,
    };
    factor.factorize_pivoted((a, None), pivoting, (balancing, None), options).unwrap();

    // The solution of the scaled system is all ones.
    let solver = factor.solver().unwrap();
    let (scale, mut b) =
        (|row: usize| 2f64.powi(factor.store.exponents().unwrap()[row].into()), vec![0.0; rows]);
    a.pattern.for_each_used_entry(0..rows, |position, row, column| {
        let (row, column) = (row as usize, column as usize);
        let entry = a.values[position as usize] * scale(row) * scale(column);
        b[row] += entry;
        b[column] += if row == column { 0.0 } else { entry };
    });
    let mut x = vec![f64::NAN; solver.workspace_rows()];
    (0..rows).for_each(|column| x[column] = b[plan.row_of(column)]);
    sweep(&factor, &mut x, seed);
    x.truncate(rows);
    assert!(x.iter().all(|x| (x - 1.0).abs() < 1e-5));
    factor
        .store
        .for_each_unit_entry(&mut |row, _, entry| x.push(entry + row as f64 * 1e-300))
        .unwrap();
    (x.into_iter().map(f64::to_bits).collect(), factor)
}

#[test]
fn delays_give_the_same_bits_in_every_order_of_the_tasks() {
    let problems = [
        (indefinite(Problem::grid(19, 3), 150), Method::NestedDissection, Balancing::Maxima),
        (indefinite(Problem::grid(130, 2), 3), Method::Amd, Balancing::Matching),
        (
            indefinite(Problem::grid(11, 3).in_blocks(3), 3),
            Method::NestedDissection,
            Balancing::Sums,
        ),
        (indefinite(Problem::trefethen(900), 40), Method::Auto, Balancing::Maxima),
        (indefinite(Problem::band(700, 700), 1), Method::Natural, Balancing::Maxima),
    ];
    // Panels of several blocks, by whether they became fronts, got delayed columns, and passed some on.
    let mut kinds = BTreeSet::new();
    for (index, (problem, method, balancing)) in problems.into_iter().enumerate() {
        let new_plan = || problem.plan(problem.tree(method.clone()), usize::MAX);
        let (plan, case) = (Arc::new(new_plan()), (&problem, balancing));
        let (expected, factor) =
            pivoted_bits(in_memory(&Arc::new(as_one_task(new_plan())), true), case, None);
        for seed in (0..3).map(Some).chain([None]) {
            assert!(
                pivoted_bits(in_memory(&plan, true), case, seed).0 == expected,
                "seed {seed:?} on problem {index}"
            );
        }
        for task in &plan.tasks.list {
            let &Task::Join(panel) = task else { continue };
            let (info, store) = (plan.panels.infos[panel as usize], &factor.store);
            let shapes =
                Vec::from_iter(store.view().columns_at(panel as usize).map(|own| own.l.shape));
            let eliminated: usize = shapes.iter().map(|shape| shape.width).sum();
            let order = shapes.first().map_or(0, |shape| shape.height - info.below());
            kinds.insert([
                store.pivoted_panels(panel as usize).is_some(),
                order > info.width(),
                order > eliminated,
            ]);
        }
    }
    let wanted = [[false; 3], [true, true, false], [true; 3]];
    assert!(wanted.iter().all(|kind| kinds.contains(kind)), "{kinds:?}");
    assert!(
        kinds.iter().any(|kind| kind[0] && !kind[1]),
        "no panel of several blocks fails by itself"
    );
}

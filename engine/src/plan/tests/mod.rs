//! The plan's promises, checked from the rows of its panels alone.

mod factorization;
mod layout;
pub(crate) mod problems;
mod sweeps;

use std::sync::LazyLock;

use cholla_ordering::Method;
use cholla_scheduler::Dag;

use super::{PanelInfo, Plan};
use problems::Problem;

/// A plan, with what it was made from.
struct Case {
    name: &'static str,
    problem: Problem,
    /// For each supernode, its width and all its rows.
    supernodes: Vec<(usize, Vec<u32>)>,
    plan: Plan,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let unlimited = usize::MAX;
    let problems = [
        ("empty", Problem::band(0, 0), Method::Amd, unlimited),
        ("diagonal", Problem::band(40, 0), Method::Amd, unlimited),
        ("small", Problem::grid(12, 2), Method::Amd, unlimited),
        ("band", Problem::grid(50, 2), Method::Natural, unlimited),
        // Enough entries to be sorted in several pieces.
        ("strip", Problem::band(2400, 30), Method::Natural, unlimited),
        ("plane", Problem::grid(90, 2), Method::NestedDissection, unlimited),
        ("cube", Problem::grid(17, 3), Method::NestedDissection, unlimited),
        ("solid", Problem::grid(10, 3).in_blocks(3), Method::NestedDissection, unlimited),
        ("dense", Problem::trefethen(1500), Method::Amd, unlimited),
        ("limited", Problem::trefethen(500), Method::Amd, 8000),
        ("forest", Problem::random_components(6), Method::Amd, unlimited),
    ];
    let case = |(name, problem, method, largest_panel): (_, Problem, _, _)| {
        let tree = problem.tree(method);
        let supernode = |node| {
            let columns = tree.columns(node).map(|column| column as u32);
            (columns.len(), columns.chain(tree.rows(node).iter().copied()).collect())
        };
        let supernodes = (0..tree.len()).map(supernode).collect();
        Case { name, supernodes, plan: problem.plan(tree, largest_panel), problem }
    };
    problems.into_iter().map(case).collect()
});

fn plan_of(name: &str) -> &'static Plan {
    &CASES.iter().find(|case| case.name == name).unwrap().plan
}

/// All the rows of a panel, those of its diagonal block first.
fn rows_of(plan: &Plan, info: PanelInfo) -> Vec<u32> {
    info.columns().chain(plan.panels.below(info).iter().copied()).collect()
}

/// The panel of each column.
fn owners(plan: &Plan) -> Vec<usize> {
    let panels = plan.panels.infos.iter().enumerate();
    panels.flat_map(|(panel, info)| info.columns().map(move |_| panel)).collect()
}

/// Whether a path leads from one task to another.
fn paths(dag: &Dag) -> impl Fn(usize, usize) -> bool {
    let words = dag.len().div_ceil(64);
    let mut later = vec![0u64; dag.len() * words];
    for task in dag.serial_order().iter().rev().map(|&task| task as usize) {
        for next in dag.successors(task).iter().map(|&next| next as usize) {
            later[task * words + next / 64] |= 1 << (next % 64);
            (0..words).for_each(|word| later[task * words + word] |= later[next * words + word]);
        }
    }
    move |from, to| later[from * words + to / 64] >> (to % 64) & 1 == 1
}

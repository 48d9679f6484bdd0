//! The plan's promises, checked from the rows of its panels alone, and then by running it.

mod factorization;
mod layout;
mod orders;
mod sweeps;

use std::sync::LazyLock;

use cholla_ordering::{Method, Options, SupernodeTree, order};
use cholla_scheduler::{Dag, Executor, Worker};

use super::{PanelInfo, Plan};
use crate::matrix::AnalysedPattern;
use crate::{AsPattern, SparseMatrix, generate};

/// A plan, with what it was made from.
struct Case {
    name: &'static str,
    pattern: AnalysedPattern,
    /// For each supernode, its width and all its rows.
    supernodes: Vec<(usize, Vec<u32>)>,
    plan: Plan,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let band = |order: usize, width: usize| {
        let row = move |i: usize| (i.saturating_sub(width)..=i).map(move |j| (i, j, 1.0));
        SparseMatrix::from_triplets(order, order, Vec::from_iter((0..order).flat_map(row)))
    };
    let unlimited = usize::MAX;
    let problems = [
        ("empty", band(0, 0), Method::Amd, unlimited),
        ("diagonal", band(40, 0), Method::Amd, unlimited),
        ("small", generate::poisson2d(12), Method::Amd, unlimited),
        ("band", generate::poisson2d(50), Method::Natural, unlimited),
        // Enough entries to be dealt in several shares.
        ("strip", band(2400, 30), Method::Natural, unlimited),
        ("plane", generate::poisson2d(90), Method::NestedDissection, unlimited),
        ("cube", generate::poisson3d(17), Method::NestedDissection, unlimited),
        ("solid", generate::elasticity(8), Method::NestedDissection, unlimited),
        ("dense", generate::trefethen(1500), Method::Amd, unlimited),
        ("limited", generate::trefethen(500), Method::Amd, 8000),
        ("forest", random_components(6), Method::Amd, unlimited),
    ];
    let case = |(name, a, method, largest_panel), worker: &Worker| -> crate::Result<Case> {
        let a: SparseMatrix<f64> = crate::Result::unwrap(a);
        let pattern = AnalysedPattern::new(a.as_pattern(), worker)?;
        let graph = pattern.graph(worker)?;
        let elimination = order(&graph, &Options { method, ..Options::default() }, worker)?;
        let tree = SupernodeTree::new(&graph, &elimination, worker)?;
        let supernode = |node| {
            let columns = tree.columns(node).map(|column| column as u32);
            (columns.len(), columns.chain(tree.rows(node).iter().copied()).collect())
        };
        let supernodes = (0..tree.len()).map(supernode).collect();
        let plan = Plan::new(&pattern, tree, largest_panel, worker)?;
        Ok(Case { name, pattern, supernodes, plan })
    };
    Executor::shared().enter(true, |worker| {
        problems.into_iter().map(|problem| case(problem, worker).unwrap()).collect()
    })
});

fn plan_of(name: &str) -> &'static Plan {
    &CASES.iter().find(|case| case.name == name).unwrap().plan
}

/// All the rows of a panel, those of its triangle first.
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

/// Random graphs side by side. Each has a root of several panels, with children that reach only the
/// later ones, and is about as heavy as a subtree may be.
fn random_components(count: usize) -> crate::Result<SparseMatrix<f64>> {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let (mut triplets, mut order) = (Vec::new(), 0);
    for _ in 0..count {
        let size = 200 + below(500);
        for _ in 0..size * 7 / 2 {
            let (i, j) = (order + below(size), order + below(size));
            triplets.extend([(i.max(j), i.min(j), -1.0), (i, i, 1.5), (j, j, 1.5)]);
        }
        triplets.extend((order..order + size).map(|i| (i, i, 1.0)));
        order += size;
    }
    SparseMatrix::from_triplets(order, order, triplets)
}

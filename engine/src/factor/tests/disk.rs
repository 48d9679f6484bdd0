//! The same for a factor on disk, whose bits are also those of a factor in memory. A random order of the tasks finds any
//! edge that is missing between two users of the same memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use cholla_ordering::Method;
use cholla_scheduler::Executor;
use cholla_support::scratch::ScratchFolder;

use super::{bits, in_memory, indefinite, pivoted_bits};
use crate::factor::{Balancing, Factor, Scratch};
use crate::plan::tests::problems::Problem;
use crate::plan::{Plan, Task};
use crate::store::{Home, PanelStore, Transfer};

/// One with the least memory, and this fraction of its own size more.
fn on_disk(plan: &Arc<Plan>, has_signs: bool, fraction: f64) -> Factor<f64> {
    // The usual temporary folder may be memory.
    let folder = ScratchFolder::open(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let executor = Executor::new(2).unwrap();
    let least = Factor::<f64>::least_memory(plan, 2, has_signs).unwrap();
    let limit = least + (fraction * PanelStore::<f64>::bytes(plan, false) as f64) as u64;
    let scratch = Scratch { folder: &Arc::new(folder), limit };
    let factor = Factor::allocate_on_disk(plan, &executor, has_signs, scratch).unwrap();
    assert!(factor.memory_bytes() <= limit);
    factor
}

/// The kinds of work in a factor's schedule.
fn kinds_of(factor: &Factor<f64>) -> BTreeSet<&'static str> {
    let (schedule, plan) = (&factor.store.disk.as_ref().unwrap().schedule, &factor.store.plan);
    let blocks = schedule.tasks.list.iter().filter_map(|task| {
        let Task::Block(block) = task else { return None };
        let shape = plan.panels.infos[block.panel as usize].shape();
        (!block.assembles && !block.factors).then_some(match (shape.packed, shape.width) {
            (false, 1) => "a column between batches",
            (false, _) => "a narrow panel between batches",
            _ if block.rows.start > 0 => "a later block between batches",
            _ => "a first block between batches",
        })
    });
    let batches = schedule.transfers.iter().filter_map(|transfer| match transfer {
        Transfer::Read { pieces, .. } if pieces.len() > 1 => Some("a batch of several pieces"),
        _ => None,
    });
    let cut = schedule.sources.iter().filter_map(|update| {
        let info = plan.panels.infos[update.source as usize];
        let unused = (info.shape().height - update.rows as usize) * info.width();
        (info.shape().packed && unused > 2 * schedule.segments.format.page)
            .then_some("trailing rows")
    });
    let homes = schedule.segments.list.iter().map(|segment| match segment.home {
        Home::Memory(_) => "a segment that stays",
        Home::File(_) => "a segment that is written",
    });
    blocks.chain(batches).chain(cut).chain(homes).collect()
}

#[test]
fn every_order_of_the_tasks_and_the_transfers_gives_the_bits_in_memory() {
    let problems = [
        (Problem::grid(17, 3), Method::NestedDissection),
        (Problem::grid(100, 2), Method::Amd),
        (Problem::grid(9, 3).in_blocks(3), Method::NestedDissection),
        (Problem::grid(50, 2), Method::Natural),
        (Problem::band(6000, 1), Method::NestedDissection),
        (Problem::band(4000, 3), Method::NestedDissection),
        (Problem::trefethen(700), Method::Auto),
        (Problem::random_components(24), Method::Amd),
    ];
    let mut kinds = BTreeSet::new();
    for (index, (problem, method)) in problems.into_iter().enumerate() {
        let plan = Arc::new(problem.plan(problem.tree(method), usize::MAX));
        let expected = bits(in_memory(&plan, false), &problem, None);
        for fraction in [0.0, 0.1, 0.5] {
            kinds.extend(kinds_of(&on_disk(&plan, false, fraction)));
            for seed in [Some(0), Some(1), None] {
                let found = bits(on_disk(&plan, false, fraction), &problem, seed);
                assert!(found == expected, "seed {seed:?} on problem {index} with {fraction}");
            }
        }
    }
    assert_eq!(kinds.len(), 8, "the problems no longer reach every kind of task: {kinds:?}");
}

#[test]
fn delays_give_the_bits_in_memory_in_every_order_of_the_tasks_and_the_transfers() {
    let problems = [
        (indefinite(Problem::grid(17, 3), 150), Method::NestedDissection, Balancing::Maxima),
        (indefinite(Problem::grid(90, 2), 3), Method::Amd, Balancing::Matching),
        (indefinite(Problem::grid(9, 3).in_blocks(3), 3), Method::Amd, Balancing::Sums),
        (indefinite(Problem::band(500, 500), 1), Method::Natural, Balancing::Maxima),
    ];
    let mut has_used_spare_room = false;
    for (index, (problem, method, balancing)) in problems.into_iter().enumerate() {
        let plan = Arc::new(problem.plan(problem.tree(method), usize::MAX));
        let (expected, _) = pivoted_bits(in_memory(&plan, true), (&problem, balancing), None);
        for (fraction, seed) in [(0.0, Some(0)), (0.0, None), (0.3, Some(1)), (0.3, None)] {
            let factor = on_disk(&plan, true, fraction);
            let (found, factor) = pivoted_bits(factor, (&problem, balancing), seed);
            assert!(found == expected, "seed {seed:?} on problem {index} with {fraction}");
            has_used_spare_room |= factor.store.disk.unwrap().spare_in_use() > 0;
        }
    }
    assert!(has_used_spare_room);
}

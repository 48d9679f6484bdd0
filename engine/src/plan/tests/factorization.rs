//! The factorization's tasks: each piece of work once, in an order that the DAG keeps, at its cost.

use std::ops::Range;

use cholla_kernels::MAX_LANES;

use super::{CASES, Case, paths, plan_of, rows_of};
use crate::plan::granularity::LEAST_TASK;
use crate::plan::tasks::LARGEST_BLOCK;
use crate::plan::{Plan, Task, cost, leaf_subtrees};

/// Rows of a panel that are factored together, and the tasks that write them, in their order.
#[derive(Clone)]
struct Block {
    relative: Range<usize>,
    tasks: Vec<usize>,
}

/// The blocks of each panel. A whole panel is one.
fn blocks(plan: &Plan) -> Vec<Vec<Block>> {
    let mut blocks: Vec<Vec<Block>> = vec![Vec::new(); plan.panels.len()];
    for (index, task) in plan.tasks.list.iter().enumerate() {
        match task {
            Task::Panels(forest) => {
                assert!(forest.nodes().is_sorted());
                for panel in forest.nodes() {
                    let relative = 0..plan.panels.infos[panel].shape().height;
                    blocks[panel].push(Block { relative, tasks: vec![index] });
                }
            }
            Task::Block(block_task) => {
                let panel = block_task.panel as usize;
                for relative in block_task.blocks(plan.panels.infos[panel].shape().height) {
                    match blocks[panel].iter_mut().find(|block| block.relative == relative) {
                        Some(block) => block.tasks.push(index),
                        None => blocks[panel].push(Block { relative, tasks: vec![index] }),
                    }
                }
            }
            Task::Join(_) | Task::Solve { .. } | Task::Transfer(_) => {}
        }
    }
    blocks
}

/// The sources that a task applies to a panel, each with its first column and its rows, as relative indices
/// under the source's diagonal block.
fn applied(plan: &Plan, task: usize, panel: usize) -> Vec<(usize, usize, Range<usize>)> {
    let relative = |source: u32, first_column: u32, rows: [u32; 2]| {
        let index = |from_end| plan.panels.infos[source as usize].below() - from_end as usize;
        (source as usize, index(first_column), index(rows[0])..index(rows[1]))
    };
    let Task::Block(block_task) = &plan.tasks.list[task] else {
        let updates = plan.updates.list(panel).iter();
        return updates.map(|own| relative(own.source, own.rows, [own.rows, 0])).collect();
    };
    let updates = plan.tasks.block_updates[block_task.updates.clone()].iter();
    let sources = updates.flat_map(|own| own.sources.clone().map(move |source| (source, own)));
    sources.map(|(source, own)| relative(source, own.first_column, own.rows)).collect()
}

#[test]
fn blocks_tile_each_panel_and_fit_the_scratch() {
    for Case { name, plan, .. } in CASES.iter() {
        let mut largest = 0;
        for (panel, blocks) in blocks(plan).iter().enumerate() {
            let (shape, entries) = (plan.panels.infos[panel].shape(), plan.entries.list(panel));
            let mut top = 0;
            assert!(blocks[0].relative.end >= shape.width, "{name}");
            for Block { relative, tasks } in blocks {
                assert!(relative.start == top && top.is_multiple_of(MAX_LANES));
                assert!(!relative.is_empty());
                top = relative.end;
                largest = largest.max(shape.width * relative.len().next_multiple_of(MAX_LANES));

                for (number, &task) in tasks.iter().enumerate() {
                    let Task::Block(block_task) = &plan.tasks.list[task] else { continue };
                    assert!(shape.packed && block_task.top_rows as usize == blocks[0].relative.end);
                    assert_eq!(block_task.assembles, number == 0, "{name}");
                    assert_eq!(block_task.factors, number == tasks.len() - 1, "{name}");
                    let rows = block_task.rows.start as usize..block_task.rows.end as usize;
                    largest = largest.max(shape.width * rows.len().next_multiple_of(MAX_LANES));
                    let touches = |&index: &u32| {
                        entries[index as usize].rows().any(|row| rows.contains(&row))
                    };
                    assert!(
                        (0..entries.len() as u32).filter(touches).eq(block_task.entries.clone()),
                        "{name}"
                    );
                }
            }
            assert_eq!(top, shape.height, "{name}");
        }
        assert_eq!(plan.tasks.scratch_len, largest + MAX_LANES, "{name}");
        assert!(largest <= 2 * LARGEST_BLOCK, "{name}");
    }
}

#[test]
fn each_block_takes_its_updates_once_and_in_the_order_of_the_panel() {
    for Case { name, plan, .. } in CASES.iter() {
        for (panel, blocks) in blocks(plan).iter().enumerate() {
            let rows = rows_of(plan, plan.panels.infos[panel]);
            for Block { relative, tasks } in blocks {
                let expected = plan.updates.list(panel).iter().filter_map(|update| {
                    let source = update.source as usize;
                    let below = plan.panels.below(plan.panels.infos[source]);
                    let before = |row: u32| below.partition_point(|&other| other < row);
                    let own = before(rows[relative.start])..before(rows[relative.end - 1] + 1);
                    (!own.is_empty()).then(|| (source, before(rows[0]), own))
                });
                // A task with several blocks applies some rows to each.
                let within = |(source, column, own): (usize, usize, Range<usize>)| {
                    let below = plan.panels.below(plan.panels.infos[source]);
                    let before = |row: u32| {
                        own.start + below[own.clone()].partition_point(|&other| other < row)
                    };
                    let own = before(rows[relative.start])..before(rows[relative.end - 1] + 1);
                    (!own.is_empty()).then_some((source, column, own))
                };
                let found: Vec<_> = tasks
                    .iter()
                    .flat_map(|&task| applied(plan, task, panel))
                    .filter_map(within)
                    .collect();

                assert!(expected.eq(found), "{name}, panel {panel}, rows {relative:?}");
            }
        }
    }
}

#[test]
fn the_dag_orders_every_two_tasks_that_touch_one_block() {
    for Case { name, plan, .. } in CASES.iter() {
        let (blocks, leads) = (blocks(plan), paths(&plan.tasks.dag));
        let last_task = |block: &Block| block.tasks[block.tasks.len() - 1];
        for (panel, own) in blocks.iter().enumerate() {
            let top = last_task(&own[0]);
            assert!(own[1..].iter().all(|block| leads(top, last_task(block))), "{name}");
            for Block { tasks, .. } in own {
                assert!(tasks.is_sorted_by(|&a, &b| leads(a, b)), "{name}");
                for &task in tasks {
                    for (source, ..) in applied(plan, task, panel) {
                        let mut writers = blocks[source].iter().map(last_task);
                        assert!(writers.all(|by| by == task || leads(by, task)), "{name}");
                    }
                }
            }
        }
    }
}

#[test]
fn a_task_costs_what_it_does() {
    for Case { name, plan, .. } in CASES.iter() {
        let mut costs = vec![0.0; plan.tasks.list.len()];
        for (panel, blocks) in blocks(plan).iter().enumerate() {
            let info = plan.panels.infos[panel];
            for Block { relative, tasks } in blocks {
                costs[tasks[tasks.len() - 1]] += match relative.start {
                    0 => cost::potrf(info.width(), relative.end),
                    _ => cost::trsm(info.width(), relative.len()),
                };
                // A task with several blocks counts with the first.
                let is_first = |task: &&usize| !matches!(&plan.tasks.list[**task], Task::Block(own) if own.rows.start as usize != relative.start);
                for &task in tasks.iter().filter(is_first) {
                    for (source, first, rows) in applied(plan, task, panel) {
                        let source = plan.panels.infos[source];
                        let below = plan.panels.below(source);
                        let end = below.partition_point(|&row| row < info.columns().end);
                        let entries: usize =
                            (first..end).map(|j| rows.end - rows.start.max(j)).sum();
                        costs[task] += cost::update(source.width(), entries as f64);
                    }
                }
            }
        }
        for (task, cost) in costs.into_iter().enumerate() {
            assert!((plan.tasks.dag.cost(task) - cost).abs() <= 1e-9 * cost, "{name}, task {task}");
        }
    }
}

#[test]
fn costs_tend_to_the_count_of_operations() {
    for (width, below) in [(100_000, 0), (50_000, 70_000), (20_000, 900_000)] {
        let operations: f64 = (1..=width).map(|column| ((below + column) as f64).powi(2)).sum();
        let excess = cost::supernode(width, below) / operations - 1.0;
        assert!((0.0..1e-3).contains(&excess), "{excess} for {width} columns");
    }
    // Fixed costs make up nearly all of a thin tree's work.
    assert!(cost::update(1, 1.0) > 100.0 && cost::potrf(1, 1) > 100.0);
    assert!(cost::update(2, 1.0) > 2.0 * cost::update(1, 1.0));
}

#[test]
fn tasks_are_as_fine_as_the_parallelism_needs_and_no_finer() {
    for name in ["plane", "cube", "solid", "dense", "forest"] {
        let plan = plan_of(name);
        assert!(!plan.is_serial() && plan.parallelism() > 3.0, "{name}");
        assert!(plan.dag().total_cost() / plan.dag().len() as f64 >= LEAST_TASK, "{name}");
    }
    // Each panel of a band waits for the one before.
    assert!(plan_of("band").is_serial());
    for name in ["empty", "diagonal", "small"] {
        let plan = plan_of(name);
        assert!(plan.is_one_task() && plan.is_serial() && plan.parallelism() == 1.0);
    }
}

#[test]
fn leaf_subtrees_are_grouped_up_to_the_granularity() {
    const NONE: u32 = cholla_ordering::NONE;
    // Nodes 3 and 7 are heavy. The subtree of 6 weighs the task granularity, as do those of 1, 2 and 4 together.
    let parents = [1, 3, 3, 7, 7, 6, 7, NONE, NONE];
    let weights = [2.0, 1.0, 1.0, 3.0, 2.0, 4.0, 2.0, 1.0, 1.0];
    let (subtrees, task_of) = leaf_subtrees(&parents, &weights, 6.0).unwrap();
    assert_eq!(task_of, [0, 0, 0, NONE, 0, 1, 1, NONE, 2]);
    assert_eq!(subtrees[0].runs, [0..3, 4..5]);
    assert!(subtrees.iter().map(|forest| forest.weight).eq([6.0, 6.0, 1.0]));
}

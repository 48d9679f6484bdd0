//! The tasks of a solve, and the pruned trees of a sparse one.

use std::collections::{BTreeMap, BTreeSet};

use super::{CASES, Case, owners, paths, plan_of};
use crate::plan::{Pruned, common_runs};

#[test]
fn a_task_writes_only_its_own_rows_and_buffer_which_their_owners_wait_for() {
    for Case { name, plan, .. } in CASES.iter() {
        let (solve_tasks, panels, owners) = (&plan.solve_tasks, &plan.panels, owners(plan));
        let (count, leads) = (solve_tasks.list.len(), paths(&solve_tasks.dag));
        let mut task_of = vec![None; panels.len()];
        // For each row of a buffer, the task that adds it up and the row that it stands for.
        let (mut incoming, mut end) = (BTreeMap::new(), panels.order());
        for (index, task) in solve_tasks.list.iter().enumerate() {
            assert!(task.panels.nodes().is_sorted() && leads(index, count + index));
            assert!(task.panels.nodes().all(|panel| task_of[panel].replace(index).is_none()));
            assert_eq!(end, task.contributions.start);
            end = task.contributions.end;
            for &(buffer_row, row) in &task.incoming {
                assert!(incoming.insert(buffer_row, (index, row)).is_none());
            }
        }
        assert_eq!((end, incoming.len()), (solve_tasks.unknowns, end - panels.order()), "{name}");

        let mut targets = BTreeSet::new();
        for (panel, &info) in panels.infos.iter().enumerate() {
            let task = task_of[panel].unwrap();
            let forward = solve_tasks.forward_rows(panels.below(info), panel);
            assert_eq!(forward.len(), info.below());
            for (&row, &used) in panels.below(info).iter().zip(forward) {
                let owner = task_of[owners[row as usize]].unwrap();
                if owner == task {
                    assert_eq!(used, row, "{name}");
                    continue;
                }
                assert!(solve_tasks.list[task].contributions.contains(&(used as usize)), "{name}");
                assert_eq!(incoming[&used], (owner, row), "{name}");
                assert!(leads(task, owner) && leads(count + owner, count + task), "{name}");
                targets.insert((task, row));
            }
        }
        assert_eq!(targets.len(), incoming.len(), "{name}: a task has one contribution for a row");
    }
}

#[test]
fn a_pruned_tree_holds_all_that_its_panels_update() {
    for plan in ["diagonal", "small", "limited", "forest"].map(plan_of) {
        let (panels, owners) = (&plan.panels, owners(plan));
        for count in [0, 1, 2, 5, 30] {
            let starts = (1..=count).map(|step| step * step * 7919 % panels.len());
            let pruned = Pruned::new(panels, &mut starts.clone()).unwrap();
            let mut expected = BTreeSet::from_iter(starts);
            for (panel, &info) in panels.infos.iter().enumerate() {
                assert_eq!(pruned.contains(panel as u32), expected.contains(&panel));
                if expected.contains(&panel) {
                    expected.extend(panels.below(info).iter().map(|&row| owners[row as usize]));
                }
            }
            assert!(pruned.panels().eq(expected));
            assert!(pruned.runs.is_sorted_by(|a, b| a.end < b.start));
        }
    }
}

#[test]
fn common_runs_are_never_empty() {
    let (runs, others) = ([0..3, 5..12, 14..15, 20..22], [3..5, 6..7, 9..16, 22..30]);
    assert_eq!(Vec::from_iter(common_runs(&runs, &others)), [6..7, 9..12, 14..15]);
    assert_eq!(Vec::from_iter(common_runs(&others, &runs)), [6..7, 9..12, 14..15]);
}

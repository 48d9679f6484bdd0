//! Building, ordering, replaying and drawing DAGs; fallible allocation.

use std::collections::BTreeSet;

use cholla_support::memory::{self, OutOfMemory};

use super::{dag_of, random_graph};
use crate::DagBuilder;

#[test]
fn a_dag_agrees_with_its_edge_list() {
    for seed in 0..40 {
        let (costs, edges) = random_graph(seed);
        let dag = dag_of(&costs, &edges);
        let mut longest = costs.clone();
        while let Some(&(a, b)) = edges.iter().find(|&&(a, b)| longest[a] < costs[a] + longest[b]) {
            longest[a] = costs[a] + longest[b];
        }
        assert_eq!(dag.critical_path(), longest.iter().copied().fold(0.0, f64::max));
        assert_eq!(dag.total_cost(), costs.iter().sum::<f64>());
        assert_eq!((dag.len(), dag.edges()), (costs.len(), BTreeSet::from_iter(&edges).len()));
        for task in 0..costs.len() {
            assert_eq!(dag.cost(task), costs[task]);
            let mut expected: Vec<u32> =
                edges.iter().filter(|edge| edge.0 == task).map(|edge| edge.1 as u32).collect();
            expected.sort_by_key(|&next| (-longest[next as usize] as i64, next));
            expected.dedup();
            assert_eq!(dag.successors(task), expected);
        }
    }
}

#[test]
fn a_cycle_is_refused_and_one_of_its_tasks_named() {
    let build = |edges: &[(usize, usize)]| {
        let mut builder = DagBuilder::new();
        (0..6).for_each(|task| assert_eq!(builder.add_task(1.0), task));
        edges.iter().for_each(|&(before, after)| builder.add_edge(before, after));
        *std::panic::catch_unwind(|| builder.build()).unwrap_err().downcast::<String>().unwrap()
    };
    assert_eq!(build(&[(0, 1), (1, 1), (1, 2)]), "task 1 depends on itself");
    let message = build(&[(5, 2), (2, 3), (3, 4), (4, 2), (3, 0), (0, 1)]);
    assert!(message.contains(['2', '3', '4']), "{message}");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    const TASKS: usize = 100_000;
    let numberings: [fn(usize) -> usize; 3] =
        [|step| step, |step| TASKS - 1 - step, |step| step ^ 1];
    for task in numberings {
        let edges: Vec<_> = (1..TASKS).map(|step| (task(step - 1), task(step))).collect();
        assert_eq!(dag_of(&vec![1.0; TASKS], &edges).critical_path(), TASKS as f64);
    }
}

#[test]
fn random_orders_are_all_the_topological_ones() {
    let dag = dag_of(&[1.0; 4], &[(3, 1), (3, 2), (0, 2)]);
    let orders: BTreeSet<_> = (0..200).map(|seed| dag.random_order(seed)).collect();
    let expected = [[0, 3, 1, 2], [0, 3, 2, 1], [3, 0, 1, 2], [3, 0, 2, 1], [3, 1, 0, 2]];
    assert_eq!(Vec::from_iter(orders), expected);
    assert_eq!(dag.serial_order(), [0, 3, 1, 2]);
    assert!(!dag.is_empty() && dag_of(&[], &[]).is_empty());
}

#[test]
fn a_replay_starts_the_critical_path_first() {
    // Taking 0 and 1 first would end at 7.
    let dag = dag_of(&[2.0, 2.0, 1.0, 4.0], &[(2, 3)]);
    assert_eq!(dag.replay(&[2.0, 2.0, 1.0, 4.0], 2), 5.0);
    // The costs choose, and the durations count: 2 and 0 start, 3 follows 2, and 1 follows 0.
    assert_eq!(dag.replay(&[1.0, 9.0, 1.0, 2.0], 2), 10.0);
    assert_eq!(dag_of(&[], &[]).replay(&[], 3), 0.0);
}

#[test]
fn a_replay_keeps_within_grahams_bounds() {
    for seed in 0..40 {
        let (costs, edges) = random_graph(seed);
        let dag = dag_of(&costs, &edges);
        let (total, path) = (dag.total_cost(), dag.critical_path());
        assert_eq!(dag.replay(&costs, 1), total);
        assert_eq!(dag.replay(&costs, costs.len()), path);
        let makespan = dag.replay(&costs, 4);
        assert!(path.max(total / 4.0) <= makespan && makespan <= path + (total - path) / 4.0);
    }
}

#[test]
fn dot_labels_stay_text() {
    let mut output = Vec::new();
    let dag = dag_of(&[1.0; 2], &[(1, 0), (1, 0)]);
    dag.write_dot(&mut output, |task| format!("\"{task}\"]\\")).unwrap();
    let text = String::from_utf8(output).unwrap();
    assert!(text.starts_with("digraph {") && text.contains(r#"label = "\"1\"]\\""#), "{text}");
    assert_eq!(text.matches("->").count(), 1);
    assert!(text.contains("1 -> 0"));
}

#[test]
fn allocation_fails_with_the_size_asked_for() {
    let len = isize::MAX as usize / 8 + 1;
    let refusal = Some(OutOfMemory { bytes: len * 8 });
    assert_eq!(memory::zeroed::<u64>(len).err(), refusal);
    assert_eq!(memory::filled(len, 1u64).err(), refusal);
    assert_eq!(memory::collect((0..len).map(|item| item as u64)).err(), refusal);
    assert!(OutOfMemory::of::<u32>(25).to_string().ends_with(" 100 bytes"));
    assert!(memory::with_capacity::<u8>(100).unwrap().capacity() >= 100);
    assert_eq!(memory::collect(3..6).unwrap(), [3, 4, 5]);
    let mut kept = memory::filled(2, 7u64).unwrap();
    assert_eq!(memory::reserve(&mut kept, usize::MAX), Err(OutOfMemory { bytes: usize::MAX }));
    memory::push(&mut kept, 8).unwrap();
    assert_eq!(kept, [7, 7, 8]);
    assert_eq!(memory::zeroed::<f64>(3).unwrap(), [0.0; 3]);
}

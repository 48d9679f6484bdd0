//! Blocking tasks keep every edge, run beside the workers, and end a run as other tasks do.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{eager, executors, meet, random_graph};
use crate::{Dag, DagBuilder, RunOptions, Stopped};

pub fn dag_with(edges: &[(usize, usize)], blocking: &[bool], stages: &[u32]) -> Dag {
    let mut builder = DagBuilder::new();
    (0..blocking.len()).for_each(|task| _ = builder.add_task(1.0 + task as f64));
    edges.iter().for_each(|&(before, after)| builder.add_edge(before, after));
    builder.build_with_blocking(blocking.into(), stages.into()).unwrap()
}

#[test]
fn each_task_runs_once_after_its_predecessors_on_its_own_kind_of_thread() {
    for executor in executors() {
        for seed in 0..30 {
            let (costs, edges) = random_graph(seed);
            let blocking = Vec::from_iter(costs.iter().map(|&cost| cost < 4.0));
            let dag = dag_with(&edges, &blocking, &vec![0; costs.len()]);
            let done = Vec::from_iter(costs.iter().map(|_| AtomicBool::new(false)));
            let result = executor.run(&dag, RunOptions::default(), |task, _| {
                assert_eq!(std::thread::current().name() == Some("cholla-io"), blocking[task]);
                assert!(edges.iter().all(|edge| edge.1 != task || done[edge.0].load(SeqCst)));
                if done[task].swap(true, SeqCst) { Err(task) } else { Ok(()) }
            });
            assert!(result == Ok(()) && done.iter().all(|done| done.load(SeqCst)));
        }
    }
}

#[test]
fn one_worker_goes_on_while_two_tasks_wait() {
    let dag = dag_with(&[(0, 1), (0, 2), (0, 3)], &[false, true, true, false], &[0; 4]);
    let arrived = AtomicUsize::new(0);
    let result = eager(1).run::<()>(&dag, RunOptions::default(), |task, _| {
        (task > 0).then(|| meet(&arrived, 3));
        Ok(())
    });
    assert_eq!((result, arrived.into_inner()), (Ok(()), 3));
}

#[test]
fn a_lower_stage_goes_before_a_task_that_was_just_released() {
    // Task 3 inherits the stage of task 2, and has the highest priority.
    let dag = dag_with(&[(1, 2), (2, 3)], &[false; 4], &[0, 0, 1, 0]);
    let order = Mutex::new(Vec::new());
    let result = eager(1).run::<()>(&dag, RunOptions::default(), |task, _| {
        order.lock().unwrap().push(task);
        Ok(())
    });
    assert_eq!((result, order.into_inner().unwrap()), (Ok(()), vec![1, 0, 2, 3]));
}

#[test]
fn a_blocking_task_that_fails_or_panics_stops_the_run() {
    let dag = dag_with(&[(0, 1), (1, 2), (1, 3)], &[false, true, true, false], &[0; 4]);
    for executor in executors() {
        let calls = AtomicUsize::new(0);
        let run = |second: &(dyn Fn() -> Result<(), &'static str> + Sync)| {
            executor.run(&dag, RunOptions::default(), |task, _| {
                calls.fetch_add(1, SeqCst);
                if task == 1 { second() } else { Ok(()) }
            })
        };
        assert_eq!(run(&|| Err("full")), Err(Stopped::Failed("full")));
        assert!(catch_unwind(AssertUnwindSafe(|| run(&|| panic!("in a read")))).is_err());
        assert_eq!((run(&|| Ok(())), calls.load(SeqCst)), (Ok(()), 2 + 2 + 4));
    }
}

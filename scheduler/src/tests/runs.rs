//! Running DAGs on real threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::{dag_of, eager, executors, meet, random_graph, wait_until};
use crate::{Dag, Executor, RunOptions, Stopped, Trace, Worker};

/// A run whose tasks cannot fail.
fn run(executor: &Executor, dag: &Dag, options: RunOptions, body: impl Fn(usize, &Worker) + Sync) {
    let result = executor.run(dag, options, |task, worker| {
        body(task, worker);
        Ok::<(), ()>(())
    });
    assert_eq!(result, Ok(()));
}

/// Runs a random DAG. Each task must run once, after its predecessors, under an index of its own.
fn check_random_run(executor: &Executor, seed: u64, also: impl Fn(usize) + Sync) {
    let (costs, edges) = random_graph(seed);
    let calls: Vec<_> = costs.iter().map(|_| AtomicUsize::new(0)).collect();
    let scratch: Vec<_> = (0..executor.threads()).map(|_| Mutex::new(())).collect();
    run(executor, &dag_of(&costs, &edges), RunOptions::default(), |task, worker| {
        let _mine = scratch[worker.index()].try_lock().expect("an index is in use twice");
        for &(before, _) in edges.iter().filter(|edge| edge.1 == task) {
            assert_eq!(calls[before].load(Relaxed), 1);
        }
        assert_eq!(worker.threads(), executor.threads());
        let sum = AtomicUsize::new(0);
        worker.team(task % 4, |piece, _| _ = sum.fetch_add(1 << piece, Relaxed));
        assert_eq!(sum.into_inner(), (1 << (task % 4)) - 1);
        also(task);
        calls[task].fetch_add(1, Relaxed);
    });
    assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1));
}

#[test]
fn every_task_runs_once_and_after_its_predecessors() {
    for executor in executors() {
        run(&executor, &dag_of(&[], &[]), RunOptions::default(), |_, _| unreachable!());
        for seed in 0..150 {
            check_random_run(&executor, seed, |task| {
                if task as u64 == seed {
                    std::thread::sleep(Duration::from_micros(seed * 10));
                }
            });
        }
    }
}

#[test]
fn callers_may_be_many_and_may_be_tasks() {
    let (executor, other) = (eager(3), eager(2));
    std::thread::scope(|scope| {
        for caller in 0..4 {
            let (executor, other) = (&executor, &other);
            scope.spawn(move || {
                for seed in 0..10 {
                    check_random_run(executor, 100 * caller + seed, |task| match task % 64 {
                        0 => check_random_run(executor, task as u64, |_| ()),
                        1 => check_random_run(other, task as u64, |_| ()),
                        _ => (),
                    });
                }
            });
        }
    });
}

#[test]
fn every_worker_comes_whether_unstarted_spinning_or_parked() {
    for executor in executors() {
        let threads = executor.threads();
        let sources = dag_of(&vec![1.0; threads], &[]);
        let fan = Vec::from_iter((0..threads).map(|task| (threads, task)));
        let fan = dag_of(&vec![1.0; threads + 1], &fan);
        for (round, dag) in [&sources, &fan].into_iter().cycle().take(12).enumerate() {
            let arrived = AtomicUsize::new(0);
            run(&executor, dag, RunOptions::default(), |task, _| {
                if task < threads {
                    meet(&arrived, threads);
                }
            });
            assert_eq!(arrived.into_inner(), threads);
            std::thread::sleep(Duration::from_millis(round as u64 % 3 * 2));
        }
    }
}

/// Lends `call` an executor whose only helper is held in another call.
fn with_one_free_worker(call: impl Fn(&Executor) + Sync) {
    let executor = eager(2);
    let (arrived, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    executor.enter(false, |worker| {
        worker.team(2, |piece, _| {
            meet(&arrived, 2);
            if piece == 0 {
                let outcome = catch_unwind(AssertUnwindSafe(|| call(&executor)));
                done.store(true, SeqCst);
                outcome.unwrap();
            }
            wait_until(|| done.load(SeqCst));
        });
    });
}

fn order_on_one_free_worker(dag: &Dag) -> Vec<usize> {
    let order = Mutex::new(Vec::new());
    with_one_free_worker(|executor| {
        run(executor, dag, RunOptions::default(), |task, _| order.lock().unwrap().push(task));
    });
    order.into_inner().unwrap()
}

#[test]
fn tasks_of_high_priority_go_first() {
    // Enough sources for several words of the ready queue's summary.
    let costs = Vec::from_iter((0..10_000).map(|task| (task * 7919 % 10_000) as f64));
    let mut expected = Vec::from_iter(0..10_000);
    expected.sort_by_key(|&task| -costs[task] as i64);
    assert_eq!(order_on_one_free_worker(&dag_of(&costs, &[])), expected);

    // Task 0 releases 1, 2 and 3, and goes on with 2. Source 4 beats 3, which beats source 5.
    let dag = dag_of(&[9.0, 1.0, 5.0, 3.0, 8.0, 2.0], &[(0, 1), (0, 2), (0, 3)]);
    assert_eq!(order_on_one_free_worker(&dag), [0, 2, 4, 3, 5, 1]);
}

#[test]
fn serial_runs_stay_on_the_caller_in_the_stated_order() {
    let dag = dag_of(&[1.0, 2.0, 3.0, 4.0], &[(2, 1)]);
    let caller = std::thread::current().id();
    let order_with = |options: RunOptions| {
        let order = Mutex::new(Vec::new());
        run(&eager(4), &dag, options, |task, worker| {
            assert_eq!((worker.index(), worker.threads()), (0, 1));
            worker.team(9, |_, _| assert_eq!(std::thread::current().id(), caller));
            order.lock().unwrap().push(task);
        });
        order.into_inner().unwrap()
    };
    assert_eq!(order_with(RunOptions { serial: true, ..Default::default() }), [0, 2, 1, 3]);
    let given = [3, 2, 0, 1];
    assert_eq!(order_with(RunOptions { order: Some(&given), ..Default::default() }), given);
}

#[test]
fn failure_and_panic_stop_a_run_cleanly() {
    for executor in executors() {
        for seed in 0..30 {
            let (costs, edges) = random_graph(seed);
            let Some(&(culprit, _)) = edges.last() else { continue };
            let dag = dag_of(&costs, &edges);
            let (options, running) = (RunOptions::default(), AtomicUsize::new(0));
            let body = |task: usize, _: &Worker| {
                assert!(!edges.contains(&(culprit, task)), "a successor ran");
                running.fetch_add(1, SeqCst);
                std::thread::yield_now();
                running.fetch_sub(1, SeqCst);
                match seed % 2 {
                    _ if task != culprit => (),
                    0 => return Err(task),
                    _ => std::panic::resume_unwind(Box::new(task)),
                }
                Ok(())
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| executor.run(&dag, options, body)));
            assert_eq!(running.load(SeqCst), 0);
            match seed % 2 {
                0 => assert_eq!(outcome.unwrap(), Err(Stopped::Failed(culprit))),
                _ => assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&culprit)),
            }
            check_random_run(&executor, seed + 1, |_| ());
        }
    }
}

#[test]
fn no_task_starts_after_a_failure() {
    let (dag, started) = (dag_of(&[3.0, 2.0, 1.0], &[]), AtomicUsize::new(0));
    with_one_free_worker(|executor| {
        for serial in [false, true] {
            let result =
                executor.run(&dag, RunOptions { serial, ..Default::default() }, |task, _| {
                    started.fetch_add(1, SeqCst);
                    if task == 1 { Err(()) } else { Ok(()) }
                });
            assert_eq!((result, started.swap(0, SeqCst)), (Err(Stopped::Failed(())), 2));
        }
    });
}

#[test]
fn of_several_failures_the_lowest_task_is_reported() {
    let dag = dag_of(&[1.0, 2.0, 3.0], &[]);
    for last in 0..3 {
        let arrived = AtomicUsize::new(0);
        let result = eager(3).run(&dag, RunOptions::default(), |task, _| {
            meet(&arrived, 3);
            if task == last {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            Err(task)
        });
        assert_eq!(result, Err(Stopped::Failed(0)));
    }
}

#[test]
fn a_trace_has_each_task_on_its_worker_in_order() {
    let (costs, edges) = random_graph(5);
    let trace = Trace::new();
    let workers: Vec<_> = costs.iter().map(|_| AtomicUsize::new(usize::MAX)).collect();
    let options = RunOptions { trace: Some(&trace), ..Default::default() };
    run(&eager(3), &dag_of(&costs, &edges), options, |task, worker| {
        workers[task].store(worker.index(), Relaxed);
    });
    let mut spans = trace.take();
    assert!(spans.is_sorted_by_key(|span| span.start) && trace.take().is_empty());
    spans.sort_by_key(|span| span.task);
    assert!(spans.iter().map(|span| span.task).eq(0..costs.len()));
    assert!(spans.iter().all(|span| span.worker == workers[span.task].load(Relaxed)));
    assert!(edges.iter().all(|&(before, after)| spans[before].end <= spans[after].start));
}

#[test]
fn the_number_of_threads_is_checked() {
    for threads in [0, Executor::MAX_THREADS + 1, usize::MAX] {
        assert_eq!(Executor::new(threads).unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    }
    assert_eq!(Executor::new(5).unwrap().threads(), 5);
    assert_eq!(Executor::shared().threads(), crate::default_threads());
    if ["CHOLLA_NUM_THREADS", "OMP_NUM_THREADS"].iter().all(|name| std::env::var(name).is_err()) {
        assert_eq!(crate::default_threads(), std::thread::available_parallelism().unwrap().get());
    }
}

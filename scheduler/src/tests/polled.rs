//! Polled tasks keep every edge, stay on the caller's thread, and all take place whatever else happens.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};

use super::blocking::dag_with;
use super::{executors, random_graph};
use crate::{Poller, RunOptions, Worker};

/// Finishes every other task at once, and of the rest the latest first, when the caller has nothing else to do.
struct Reluctant<'a> {
    begins: bool,
    caller: ThreadId,
    waiting: Vec<usize>,
    finish: &'a dyn Fn(usize),
}

impl<'a> Reluctant<'a> {
    fn new(begins: bool, finish: &'a dyn Fn(usize)) -> Self {
        Self { begins, caller: thread::current().id(), waiting: Vec::new(), finish }
    }
}

impl Poller for Reluctant<'_> {
    fn begin(&mut self) -> bool {
        self.begins
    }

    fn start(&mut self, task: usize) -> bool {
        assert_eq!(thread::current().id(), self.caller);
        let is_at_once = task.is_multiple_of(2);
        if is_at_once {
            (self.finish)(task)
        } else {
            self.waiting.push(task)
        }
        is_at_once
    }

    fn poll(&mut self, is_idle: bool, finished: &mut dyn FnMut(usize)) {
        if let Some(task) = self.waiting.pop_if(|_| is_idle) {
            (self.finish)(task);
            finished(task);
        }
        thread::yield_now();
    }
}

#[test]
fn each_task_runs_once_after_its_predecessors_even_after_a_panic() {
    for executor in executors() {
        for seed in 0..30 {
            let (costs, edges) = random_graph(seed);
            let polled = Vec::from_iter(costs.iter().map(|&cost| cost < 4.0));
            let dag = dag_with(&edges, &polled, &vec![0; costs.len()]);
            let done = Vec::from_iter(costs.iter().map(|_| AtomicBool::new(false)));
            let is_sound = AtomicBool::new(true);
            let finish = |task: usize, is_polled: bool| {
                let is_due = edges.iter().all(|edge| edge.1 != task || done[edge.0].load(SeqCst));
                let is_first = !done[task].swap(true, SeqCst);
                is_sound.fetch_and(is_due && is_first && is_polled == polled[task], SeqCst);
            };
            let panics = polled.iter().position(|&is_polled| !is_polled).filter(|_| seed == 0);
            let body = |task: usize, _: &Worker| {
                finish(task, false);
                assert_ne!(Some(task), panics);
            };
            let ran = catch_unwind(AssertUnwindSafe(|| {
                let finish = |task| finish(task, true);
                let poller = &mut Reluctant::new(true, &finish);
                executor.run_polled(&dag, RunOptions::default(), &body, poller).unwrap();
            }));
            assert_eq!(ran.is_err(), seed == 0);
            assert!(is_sound.into_inner() && done.iter().all(|done| done.load(SeqCst)));
        }
    }
}

#[test]
fn nothing_runs_if_the_poller_does_not_begin() {
    let (dag, has_run) =
        (dag_with(&[(0, 1)], &[true, false, false], &[0; 3]), AtomicBool::new(false));
    let note = |_| has_run.store(true, SeqCst);
    for executor in executors() {
        let (body, poller) = (|task, _: &Worker| note(task), &mut Reluctant::new(false, &note));
        executor.run_polled(&dag, RunOptions::default(), &body, poller).unwrap();
    }
    assert!(!has_run.load(SeqCst));
}

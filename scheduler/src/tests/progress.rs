//! The observer is called on the caller's thread, also while that thread waits.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::{dag_of, eager, meet, wait_until};
use crate::{Cancelled, DagBuilder, ProgressCounter, RunOptions, Stopped, StreamDag, Worker};

#[test]
fn a_caller_that_waits_for_a_task_a_helper_or_a_stream_still_reports() {
    let (executor, caller) = (eager(2), thread::current().id());
    for way in 0..3 {
        let (calls, arrived) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let observer = |_| calls.fetch_add(1, SeqCst) < 1000 && thread::current().id() == caller;
        let linger = || {
            let before = calls.load(SeqCst);
            wait_until(|| calls.load(SeqCst) >= before + 3);
        };
        let body = |_, worker: &Worker| {
            meet(&arrived, 2);
            (worker.index() > 0).then(linger);
            Ok::<(), ()>(())
        };
        let watched = ProgressCounter::watch(&observer, &mut |progress| {
            let options = RunOptions { progress, ..Default::default() };
            let none = StreamDag::new(DagBuilder::new(), Vec::new()).unwrap();
            let feeder = |_: &mut dyn Iterator<Item = _>| {
                linger();
                Ok(())
            };
            match way {
                0 => executor.run(&dag_of(&[1.0; 2], &[]), options, body).unwrap(),
                1 => executor.enter(false, |worker| worker.team(2, |n, w| body(n, w).unwrap())),
                _ => executor.run_with_streams(&none, options, body, feeder).unwrap().unwrap(),
            }
        });
        assert_eq!(watched, Ok(()));
    }
}

#[test]
fn tasks_count_by_cost_and_none_starts_after_a_stop() {
    let dag = dag_of(&[1.0, 3.0, 4.0, 8.0], &[(0, 1), (1, 2), (2, 3)]);
    let (fractions, ran) = (RefCell::new(Vec::new()), AtomicUsize::new(0));
    let observer = |fraction| {
        fractions.borrow_mut().push(fraction);
        fraction < 0.25
    };
    let watched = ProgressCounter::watch(&observer, &mut |progress| {
        let options =
            RunOptions { progress: progress.part(0.5), serial: true, ..Default::default() };
        let result = eager(1).run(&dag, options, |_, _| {
            thread::sleep(crate::progress::longest_sleep().unwrap());
            ran.fetch_add(1, SeqCst);
            Ok::<(), ()>(())
        });
        assert_eq!(result, Err(Stopped::Cancelled));
    });
    fractions.borrow_mut().dedup();
    assert_eq!((watched, ran.into_inner()), (Err(Cancelled), 3));
    assert_eq!(fractions.into_inner(), [0.0, 0.03125, 0.125, 0.25]);
}

#[test]
fn an_inner_watch_is_silent_and_stops_with_the_outer_one() {
    let calls = Cell::new(0);
    let watched = ProgressCounter::watch(&|_| calls.replace(calls.get() + 1) < 2, &mut |_| {
        let inner = ProgressCounter::watch(&|_| unreachable!(), &mut |progress| {
            wait_until(|| progress.check().is_err());
        });
        assert_eq!(inner, Err(Cancelled));
    });
    assert_eq!((watched, calls.get()), (Err(Cancelled), 3));
    assert_eq!(
        ProgressCounter::watch(&|_| true, &mut |progress| progress.check().unwrap()),
        Ok(())
    );
}

#[test]
fn an_observer_s_panic_waits_until_the_team_has_ended() {
    let (executor, arrived, ended) = (eager(2), AtomicUsize::new(0), AtomicUsize::new(0));
    let observer = |_| arrived.load(SeqCst) < 2 || resume_unwind(Box::new(7));
    let payload = catch_unwind(AssertUnwindSafe(|| {
        ProgressCounter::watch(&observer, &mut |progress| {
            let piece = |number, _: &Worker| {
                meet(&arrived, 2);
                wait_until(|| number == 0 || progress.check().is_err());
                ended.fetch_add(1, SeqCst);
            };
            executor.enter(false, |worker| worker.team(2, piece));
        })
    }));
    assert_eq!((payload.unwrap_err().downcast_ref(), ended.into_inner()), (Some(&7), 2));
}

#[test]
fn a_watch_on_a_helper_is_silent() {
    let arrived = AtomicUsize::new(0);
    let calls = eager(2).enter(false, |worker| {
        worker.map(vec![(); 2], |(), _| {
            meet(&arrived, 2);
            let is_called = Cell::new(false);
            ProgressCounter::watch(&|_| (is_called.set(true), true).1, &mut |_| ()).unwrap();
            is_called.get()
        })
    });
    assert_eq!(calls, [true, false]);
}

#[test]
fn tasks_on_streams_count_once_like_the_others() {
    let mut builder = DagBuilder::new();
    [1.0, 3.0, 4.0].into_iter().for_each(|cost| _ = builder.add_task(cost));
    let dag = StreamDag::new(builder, vec![None, Some(0), Some(1)]).unwrap();
    let last = Cell::new(0.0);
    let watched =
        ProgressCounter::watch(&|fraction| (last.set(fraction), true).1, &mut |progress| {
            let options = RunOptions { progress: progress.part(0.5), ..Default::default() };
            let feeder = |tasks: &mut dyn Iterator<Item = _>| {
                assert_eq!(tasks.count(), 2);
                Ok::<(), ()>(())
            };
            eager(1).run_with_streams(&dag, options, |_, _| Ok(()), feeder).unwrap().unwrap();
            thread::sleep(crate::progress::longest_sleep().unwrap());
            progress.check().unwrap();
        });
    assert_eq!((watched, last.get()), (Ok(()), 0.5));
}

//! Teams, `join` and `map` on real threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::{dag_of, eager, executors, meet, wait_until};
use crate::{RunOptions, Worker};

#[test]
fn recursive_joins_sort_a_slice() {
    fn sort(values: &mut [usize], worker: &Worker) -> usize {
        if values.len() < 2 {
            return values.len();
        }
        let cut = values.len().div_ceil(3);
        values.select_nth_unstable(cut);
        let (low, high) = values.split_at_mut(cut);
        let (low, high) = worker.join(|worker| sort(low, worker), |worker| sort(high, worker));
        low + high
    }
    for executor in executors() {
        let mut values = Vec::from_iter((0..30_000).map(|value| value * 7919 % 30_000));
        assert_eq!(executor.enter(false, |worker| sort(&mut values, worker)), 30_000);
        assert!(values.into_iter().eq(0..30_000));
    }
}

#[test]
fn map_keeps_the_order_of_its_items() {
    for executor in executors() {
        for len in [0, 1, 8, 1000] {
            let mut values = Vec::from_iter(0..len);
            let firsts = executor.enter(false, |worker| {
                worker.map(values.chunks_mut(7).collect(), |chunk, _| {
                    chunk.iter_mut().for_each(|value| *value += 1);
                    chunk[0] - 1
                })
            });
            assert!(firsts.into_iter().eq((0..len).step_by(7)) && values.into_iter().eq(1..=len));
        }
    }
}

#[test]
fn every_idle_worker_joins_a_team() {
    for executor in executors() {
        let (threads, arrived) = (executor.threads(), AtomicUsize::new(0));
        let mut indices = executor.enter(false, |worker| {
            worker.map(vec![(); threads], |(), worker| {
                meet(&arrived, threads);
                worker.index()
            })
        });
        indices.sort();
        assert!(indices.into_iter().eq(0..threads));
    }
}

#[test]
fn a_parked_owner_wakes_to_help_a_nested_team() {
    let (outer, inner) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let second = |worker: &Worker| {
        meet(&outer, 2);
        std::thread::sleep(Duration::from_millis(5));
        worker.map(vec![(); 2], |(), worker| (meet(&inner, 2), worker.index()).1)
    };
    let (_, indices) = eager(2).enter(false, |worker| worker.join(|_| meet(&outer, 2), second));
    assert_eq!(indices, [1, 0]);
}

#[test]
fn a_waiting_owner_starts_no_unrelated_task_or_piece() {
    // Worker A owns a team in task 0, whose helper B lingers. Meanwhile C ends task 1, which releases
    // 2 and 3, and lingers in a team of its own in task 2. Only A is free, and it must stay so.
    let dag = dag_of(&[9.0, 1.0, 2.0, 1.0], &[(1, 2), (1, 3)]);
    let scratch: [Mutex<()>; 3] = Default::default();
    let (arrived, tempted, resisted) =
        (AtomicUsize::new(0), AtomicBool::new(false), AtomicBool::new(false));
    let result = eager(3).run(&dag, RunOptions::default(), |task, worker| {
        let _mine = scratch[worker.index()].try_lock().map_err(|_| task)?;
        match task {
            0 => worker.team(2, |piece, _| {
                meet(&arrived, 3);
                if piece == 1 {
                    wait_until(|| tempted.load(SeqCst));
                    std::thread::sleep(Duration::from_millis(20));
                    resisted.store(true, SeqCst);
                }
            }),
            1 => meet(&arrived, 3),
            2 => worker.team(2, |piece, _| {
                assert!(piece == 0 || resisted.load(SeqCst));
                tempted.store(true, SeqCst);
                wait_until(|| resisted.load(SeqCst));
            }),
            _ => assert!(resisted.load(SeqCst)),
        }
        Ok::<(), usize>(())
    });
    assert_eq!(result, Ok(()));
}

#[test]
fn a_panic_reaches_the_owner_after_the_other_pieces_end() {
    let executor = eager(2);
    for culprit in [0, 1, 0] {
        let (arrived, ended) = (AtomicUsize::new(0), AtomicBool::new(false));
        let piece = |piece: usize, _: &Worker| {
            meet(&arrived, 2);
            if piece == culprit {
                resume_unwind(Box::new(piece));
            }
            std::thread::sleep(Duration::from_millis(3));
            ended.store(true, SeqCst);
        };
        let call = || executor.enter(false, |worker| worker.team(2, piece));
        let payload = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&culprit));
        assert!(ended.into_inner());
    }
}

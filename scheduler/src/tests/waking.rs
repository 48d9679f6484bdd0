//! Which helpers are woken, and which rank the ready queue returns, step by step on one thread. The
//! model checks show that no wake-up is lost. These tests show that no more threads are woken than were
//! asked for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use crate::parker::{Parker, SpinLimit, State};
use crate::ready_queue::ReadyQueue;
use crate::sleep::{HelperPool, SleepState};
use crate::sync::AtomicU64;

/// Notes the helpers that it is asked to start, and starts none.
#[derive(Default)]
struct RecordingPool {
    started: RefCell<Vec<usize>>,
    is_idle: Cell<bool>,
}

impl HelperPool for RecordingPool {
    fn has_work(&self) -> bool {
        !self.is_idle.get()
    }

    fn start(&self, helper: usize) {
        self.started.borrow_mut().push(helper);
    }
}

#[test]
fn wake_ups_cascade_two_at_a_time_until_enough_helpers_are_awake() {
    let (sleep_state, pool) = (SleepState::new(9, 9), RecordingPool::default());
    sleep_state.wake_helpers(0, &pool);
    sleep_state.wake_helpers(1, &pool);
    assert_eq!(pool.started.take(), [0]);
    sleep_state.wake_helpers(5, &pool);
    assert_eq!(pool.started.take(), [1, 2]);
    for (helper, woken) in [(1, &[3, 4][..]), (2, &[5]), (3, &[])] {
        sleep_state.after_waking(helper, &pool);
        assert_eq!(pool.started.take(), woken);
    }
}

#[test]
fn a_cascade_ends_when_the_work_has_gone() {
    let (sleep_state, pool) = (SleepState::new(4, 5), RecordingPool::default());
    sleep_state.wake_helpers(4, &pool);
    pool.is_idle.set(true);
    sleep_state.after_waking(0, &pool);
    assert_eq!(pool.started.take(), [0, 1]);
}

#[test]
fn surplus_helpers_wake_one_at_a_time_and_only_when_no_other_is_idle() {
    let (sleep_state, pool) = (SleepState::new(5, 2), RecordingPool::default());
    for woken in [&[0][..], &[1], &[]] {
        sleep_state.wake_helpers(1, &pool);
        assert_eq!(pool.started.take(), woken);
    }
    sleep_state.after_waking(1, &pool);
    assert_eq!(pool.started.take(), [2]);
    pool.is_idle.set(true);
    sleep_state.after_waking(2, &pool);
    assert_eq!(pool.started.take(), []);
    sleep_state.wake_all();
    sleep_state.wake_helpers(5, &pool);
    assert_eq!(pool.started.take(), []);
}

#[test]
fn workers_spin_only_with_a_core_each() {
    assert!(!SleepState::new(3, 4).spin_limit().spin.is_zero());
    assert!(SleepState::new(4, 4).spin_limit().spin.is_zero());
}

#[test]
fn a_wait_says_whether_it_was_unparked() {
    let parker = Parker::new(State::Busy);
    let brief = SpinLimit { timeout: Some(Duration::from_micros(1)), ..SpinLimit::default() };
    let unpark = || assert_eq!([parker.unpark(), parker.unpark()], [State::Spinning, State::Busy]);
    for is_ready in [false, true] {
        assert!(!parker.wait(brief, || is_ready));
        assert_eq!(parker.state(), State::Busy);
        assert!(parker.wait(brief, || (unpark(), is_ready).1));
    }
}

#[test]
fn a_ready_queue_is_an_ordered_set() {
    const BOUND: u32 = 9001;
    let len = ReadyQueue::storage(BOUND as usize);
    let storage = Vec::from_iter((0..len).map(|_| AtomicU64::new(u64::MAX)));
    let mut ranks = (1..=BOUND).map(|step| step * 7919 % BOUND);
    let mut set = BTreeSet::from_iter(ranks.by_ref().take(20));
    let ready_queue = ReadyQueue::new(&storage, BOUND as usize, set.iter().copied());
    for (step, rank) in ranks.enumerate() {
        set.insert(rank);
        if step % 3 == 0 {
            assert_eq!(Some(ready_queue.exchange(rank)), set.pop_first());
        } else {
            ready_queue.put(rank);
        }
        if step % 100 == 0 {
            while let Some(lowest) = set.pop_first() {
                assert_eq!(ready_queue.take(), lowest);
            }
        }
    }
}

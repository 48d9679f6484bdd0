//! Whom a summons wakes, and which rank a backlog gives up, step by step on one thread. The models
//! show that nothing is lost; these show that no more is done than was asked.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use crate::backlog::Backlog;
use crate::bell::{Bell, Patience, State};
use crate::crew::{Crew, Workplace};
use crate::sync::AtomicU64;

/// Notes the helpers that it is asked to start, and starts none.
#[derive(Default)]
struct Roll {
    started: RefCell<Vec<usize>>,
    is_idle: Cell<bool>,
}

impl Workplace for Roll {
    fn has_work(&self) -> bool {
        !self.is_idle.get()
    }

    fn start(&self, helper: usize) {
        self.started.borrow_mut().push(helper);
    }
}

#[test]
fn a_summons_is_relayed_two_at_a_time_until_it_is_met() {
    let (crew, roll) = (Crew::new(9, 9), Roll::default());
    crew.summon(0, &roll);
    crew.summon(1, &roll);
    assert_eq!(roll.started.take(), [0]);
    crew.summon(5, &roll);
    assert_eq!(roll.started.take(), [1, 2]);
    for (helper, woken) in [(1, &[3, 4][..]), (2, &[5]), (3, &[])] {
        crew.arrive(helper, &roll);
        assert_eq!(roll.started.take(), woken);
    }
}

#[test]
fn a_relay_ends_when_the_work_has_gone() {
    let (crew, roll) = (Crew::new(4, 5), Roll::default());
    crew.summon(4, &roll);
    roll.is_idle.set(true);
    crew.arrive(0, &roll);
    assert_eq!(roll.started.take(), [0, 1]);
}

#[test]
fn reserves_are_called_one_at_a_time_and_only_when_no_regular_is_idle() {
    let (crew, roll) = (Crew::new(5, 2), Roll::default());
    for woken in [&[0][..], &[1], &[]] {
        crew.summon(1, &roll);
        assert_eq!(roll.started.take(), woken);
    }
    crew.arrive(1, &roll);
    assert_eq!(roll.started.take(), [2]);
    roll.is_idle.set(true);
    crew.arrive(2, &roll);
    assert_eq!(roll.started.take(), []);
    crew.dismiss();
    crew.summon(5, &roll);
    assert_eq!(roll.started.take(), []);
}

#[test]
fn workers_spin_only_with_a_core_each() {
    assert!(!Crew::new(3, 4).patience().spin.is_zero());
    assert!(Crew::new(4, 4).patience().spin.is_zero());
}

#[test]
fn a_wait_says_whether_the_bell_was_rung() {
    let bell = Bell::new(State::Busy);
    let brief = Patience { timeout: Some(Duration::from_micros(1)), ..Patience::default() };
    let ring = || assert_eq!([bell.ring(), bell.ring()], [State::Watching, State::Busy]);
    for is_ready in [false, true] {
        assert!(!bell.wait(brief, || is_ready));
        assert_eq!(bell.state(), State::Busy);
        assert!(bell.wait(brief, || (ring(), is_ready).1));
    }
}

#[test]
fn a_backlog_is_an_ordered_set() {
    const BOUND: u32 = 9001;
    let len = Backlog::storage(BOUND as usize);
    let storage = Vec::from_iter((0..len).map(|_| AtomicU64::new(u64::MAX)));
    let mut ranks = (1..=BOUND).map(|step| step * 7919 % BOUND);
    let mut set = BTreeSet::from_iter(ranks.by_ref().take(20));
    let backlog = Backlog::new(&storage, BOUND as usize, set.iter().copied());
    for (step, rank) in ranks.enumerate() {
        set.insert(rank);
        if step % 3 == 0 {
            assert_eq!(Some(backlog.trade(rank)), set.pop_first());
        } else {
            backlog.put(rank);
        }
        if step % 100 == 0 {
            while let Some(lowest) = set.pop_first() {
                assert_eq!(backlog.take(), lowest);
            }
        }
    }
}

//! Small programs in which a lost wake-up is a deadlock. Work is published and looked for with
//! relaxed operations, so the protocol gets no help from them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use loom::thread;

use super::backlog::Backlog;
use super::bell::{Bell, Patience, State, publish};
use super::crew::{Crew, Workplace};
use crate::tests::model::explore;

/// An owner waits for two events, as a caller does for new work and for the end of its run.
pub fn two_ringers() {
    explore(Some(3), || {
        let shared = Arc::new((Bell::new(State::Busy), [false, false].map(AtomicBool::new)));
        for event in 0..2 {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                shared.1[event].store(true, Relaxed);
                publish();
                shared.0.ring();
            });
        }
        let both = || shared.1.iter().all(|event| event.load(Relaxed));
        while !both() {
            shared.0.wait(Patience::default(), both);
        }
    });
}

/// A pool in which each helper takes one item and ends, as if the item kept it busy for good.
struct Shop {
    crew: Crew,
    /// One flag for each item that has been put out.
    stocked: Vec<AtomicBool>,
    taken: AtomicUsize,
    closed: AtomicBool,
    /// Outside the model, which runs one thread at a time.
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Shop {
    /// Starts some of the helpers with nothing to do, so that work meets them in every state.
    fn open(helpers: usize, cores: usize, early: usize) -> Arc<Self> {
        let shop = Arc::new(Self {
            crew: Crew::new(helpers, cores),
            stocked: (0..helpers).map(|_| AtomicBool::new(false)).collect(),
            taken: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            threads: Mutex::default(),
        });
        shop.crew.summon(early, &shop);
        shop
    }

    fn next_item(&self) -> Option<usize> {
        let next = self.taken.load(Relaxed);
        self.stocked.get(next)?.load(Relaxed).then_some(next)
    }

    fn take(&self) -> bool {
        let claim = |next| self.taken.compare_exchange(next, next + 1, Relaxed, Relaxed).is_ok();
        self.next_item().is_some_and(claim)
    }

    fn join_all(&self) {
        let next = || self.threads.lock().unwrap().pop();
        while let Some(thread) = next() {
            thread.join().unwrap();
        }
    }
}

impl Workplace for Arc<Shop> {
    fn has_work(&self) -> bool {
        self.closed.load(Relaxed) || self.next_item().is_some()
    }

    fn start(&self, helper: usize) {
        let shop = Arc::clone(self);
        let thread = thread::spawn(move || {
            shop.crew.arrive(helper, &shop);
            while !shop.closed.load(Relaxed) && !shop.take() {
                shop.crew.rest(helper, &shop);
            }
        });
        self.threads.lock().unwrap().push(thread);
    }
}

/// As many items as helpers appear at once, and every helper must get one.
pub fn summons(helpers: usize, cores: usize) {
    for early in [0, helpers] {
        explore(Some(4 - helpers), move || {
            let shop = Shop::open(helpers, cores, early);
            shop.stocked.iter().for_each(|item| item.store(true, Relaxed));
            publish();
            shop.crew.summon(helpers, &shop);
            shop.join_all();
            assert_eq!(shop.taken.load(Relaxed), helpers);
        });
    }
}

/// A regular and a reserve end when the pool closes.
pub fn dismissal() {
    explore(Some(2), || {
        let shop = Shop::open(2, 2, 2);
        shop.closed.store(true, Relaxed);
        shop.crew.dismiss();
        shop.join_all();
    });
}

/// One thread puts a rank in a word while another finds that word empty and clears its summary.
pub fn backlog() {
    explore(None, || {
        let storage = Vec::from_iter((0..Backlog::storage(128)).map(|_| AtomicU64::new(0)));
        // A model thread cannot borrow from its parent.
        let set = Arc::new(Backlog::new(storage.leak(), 128, [1, 70].into_iter()));
        assert_eq!(set.take(), 1);
        let other = Arc::clone(&set);
        let putter = thread::spawn(move || other.put(2));
        let traded = set.trade(100);
        putter.join().unwrap();
        let left = [set.take(), set.take()];
        assert_eq!(left, [if traded == 2 { 70 } else { 2 }, 100]);
        assert!([2, 70].contains(&traded) && set.trade(127) == 127);
    });
}

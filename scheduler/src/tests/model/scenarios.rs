//! Small programs in which a lost wake-up is a deadlock. Work is published and looked for with
//! relaxed operations, so the protocol gets no help from them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use loom::thread;

use super::blocking::BlockingQueue;
use super::ready_queue::ReadyQueue;
use super::parker::{Parker, SpinLimit, State, publish};
use super::sleep::{SleepState, HelperPool};
use crate::tests::model::explore;

/// An owner waits for two events, as a caller does for new work and for the end of its run.
pub fn two_wakers() {
    explore(Some(3), || {
        let shared = Arc::new((Parker::new(State::Busy), [false, false].map(AtomicBool::new)));
        for event in 0..2 {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                shared.1[event].store(true, Relaxed);
                publish();
                shared.0.unpark();
            });
        }
        let both = || shared.1.iter().all(|event| event.load(Relaxed));
        while !both() {
            shared.0.wait(SpinLimit::default(), both);
        }
    });
}

/// A pool in which each helper takes one item and ends, as if the item kept it busy forever.
struct ModelPool {
    sleep_state: SleepState,
    /// One flag for each item that has been published.
    published: Vec<AtomicBool>,
    taken: AtomicUsize,
    closed: AtomicBool,
    /// Outside the model, which runs one thread at a time.
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl ModelPool {
    /// Starts some of the helpers with nothing to do, so that work meets them in every state.
    fn open(helpers: usize, cores: usize, early: usize) -> Arc<Self> {
        let pool = Arc::new(Self {
            sleep_state: SleepState::new(helpers, cores),
            published: (0..helpers).map(|_| AtomicBool::new(false)).collect(),
            taken: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            threads: Mutex::default(),
        });
        pool.sleep_state.wake_helpers(early, &pool);
        pool
    }

    fn next_item(&self) -> Option<usize> {
        let next = self.taken.load(Relaxed);
        self.published.get(next)?.load(Relaxed).then_some(next)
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

impl HelperPool for Arc<ModelPool> {
    fn has_work(&self) -> bool {
        self.closed.load(Relaxed) || self.next_item().is_some()
    }

    fn start(&self, helper: usize) {
        let pool = Arc::clone(self);
        let thread = thread::spawn(move || {
            pool.sleep_state.after_waking(helper, &pool);
            while !pool.closed.load(Relaxed) && !pool.take() {
                pool.sleep_state.wait_for_work(helper, &pool);
            }
        });
        self.threads.lock().unwrap().push(thread);
    }
}

/// As many items as helpers appear at once, and every helper must get one.
pub fn wake_ups(helpers: usize, cores: usize) {
    for early in [0, helpers] {
        explore(Some(4 - helpers), move || {
            let pool = ModelPool::open(helpers, cores, early);
            pool.published.iter().for_each(|item| item.store(true, Relaxed));
            publish();
            pool.sleep_state.wake_helpers(helpers, &pool);
            pool.join_all();
            assert_eq!(pool.taken.load(Relaxed), helpers);
        });
    }
}

/// A helper with a core and a surplus one both end when the pool closes.
pub fn closing() {
    explore(Some(2), || {
        let pool = ModelPool::open(2, 2, 2);
        pool.closed.store(true, Relaxed);
        pool.sleep_state.wake_all();
        pool.join_all();
    });
}

/// One thread puts a rank in a word while another finds that word empty and clears its summary.
pub fn ready_queue() {
    explore(None, || {
        let storage = Vec::from_iter((0..ReadyQueue::storage(128)).map(|_| AtomicU64::new(0)));
        // A model thread cannot borrow from its parent.
        let set = Arc::new(ReadyQueue::new(storage.leak(), 128, [1, 70].into_iter()));
        assert_eq!(set.take(), 1);
        let other = Arc::clone(&set);
        let putter = thread::spawn(move || other.put(2));
        let exchanged = set.exchange(100);
        putter.join().unwrap();
        let left = [set.take(), set.take()];
        assert_eq!(left, [if exchanged == 2 { 70 } else { 2 }, 100]);
        assert!([2, 70].contains(&exchanged) && set.exchange(127) == 127);
    });
}

/// A run of three tasks, with the steps of `run.rs`: a read fills a buffer, the caller changes it, and a write takes it.
/// The model reports any two uses of the buffer that are not ordered.
pub fn blocking_tasks(threads: usize) {
    struct Run {
        queue: BlockingQueue,
        outstanding: AtomicUsize,
        unclaimed: AtomicUsize,
        caller: Parker,
        buffer: loom::cell::UnsafeCell<Vec<u32>>,
    }
    // SAFETY: the model checks every use of the buffer.
    unsafe impl Sync for Run {}
    impl Run {
        fn perform(&self, rank: u32) {
            // SAFETY: likewise.
            self.buffer.with_mut(|buffer| unsafe { (*buffer).push(rank) });
        }
    }

    explore(Some(4 - threads), move || {
        let run = Arc::new(Run {
            queue: BlockingQueue::new(Vec::new()),
            outstanding: AtomicUsize::new(1),
            unclaimed: AtomicUsize::new(0),
            caller: Parker::new(State::Busy),
            buffer: loom::cell::UnsafeCell::new(Vec::new()),
        });
        let serve = |run: Arc<Run>| {
            run.queue.serve((&run.outstanding, &run.caller), |rank| {
                run.perform(rank);
                if rank == 0 {
                    run.outstanding.fetch_add(1, Relaxed);
                    run.unclaimed.fetch_add(1, Release);
                    publish();
                    run.caller.unpark();
                }
            })
        };
        let runs = std::iter::repeat_n(run.clone(), threads);
        let servers = Vec::from_iter(runs.map(|run| thread::spawn(move || serve(run))));

        run.queue.submit(0, &run.outstanding);
        run.outstanding.fetch_sub(1, AcqRel);
        let is_over = || run.outstanding.load(Acquire) == 0;
        while !is_over() {
            if run.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)).is_ok() {
                run.perform(1);
                run.queue.submit(2, &run.outstanding);
                run.outstanding.fetch_sub(1, AcqRel);
            } else {
                let ready = || is_over() || run.unclaimed.load(Relaxed) > 0;
                run.caller.wait(SpinLimit::default(), ready);
            }
        }
        // SAFETY: likewise.
        run.buffer.with(|buffer| assert_eq!(unsafe { &*buffer }, &[0, 1, 2]));
        run.queue.close();
        servers.into_iter().for_each(|server| server.join().unwrap());
    });
}

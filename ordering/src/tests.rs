//! Seeded property tests, judged by a plain symbolic factorization.

mod clusters;
mod families;
mod graphs;
mod orders;
mod quality;
mod reference;
mod separators;

use cholla_scheduler::{Executor, Worker};

fn serially<R>(body: impl FnOnce(&Worker) -> R) -> R {
    Executor::shared().enter(true, body)
}

fn on_threads<R>(threads: usize, body: impl FnOnce(&Worker) -> R) -> R {
    Executor::new(threads).unwrap().enter(false, body)
}

//! The crate's tests. Those that need a process to themselves are in `tests/process.rs`.

mod blocking;
mod graphs;
mod model;
mod polled;
mod progress;
mod runs;
mod streams;
mod teams;
mod waking;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::{Dag, DagBuilder, Executor};

/// An executor that believes it has a core for each thread, so that all of them work at once.
fn eager(threads: usize) -> Executor {
    Executor::on_cores(threads, Some(threads))
}

/// One of each kind: serial, small, large enough for cascading wake-ups, and oversubscribed.
fn executors() -> [Executor; 4] {
    [eager(1), eager(2), eager(8), Executor::on_cores(8, Some(2))]
}

fn dag_of(costs: &[f64], edges: &[(usize, usize)]) -> Dag {
    let mut builder = DagBuilder::new();
    for &cost in costs {
        builder.add_task(cost);
    }
    for &(before, after) in edges {
        builder.add_edge(before, after);
    }
    builder.build().unwrap()
}

/// Whole-number costs, and edges with repeats that follow no order of the task numbers.
fn random_graph(seed: u64) -> (Vec<f64>, Vec<(usize, usize)>) {
    let mut state = seed;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let tasks = 2 + below(300);
    let mut names: Vec<usize> = (0..tasks).collect();
    (1..tasks).for_each(|last| names.swap(last, below(last + 1)));
    let edges = (0..below(4 * tasks)).map(|_| {
        let after = 1 + below(tasks - 1);
        // A third of the edges leave one task, which then releases more than a deque keeps.
        let before = if below(3) == 0 { 0 } else { below(after) };
        (names[before], names[after])
    });
    let edges = edges.collect();
    ((0..tasks).map(|_| below(10) as f64).collect(), edges)
}

/// Waits for `condition`. The limit only turns a hang into a failure.
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "no other worker came");
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// Returns once `parties` threads have called it with this counter.
fn meet(arrived: &AtomicUsize, parties: usize) {
    arrived.fetch_add(1, SeqCst);
    wait_until(|| arrived.load(SeqCst) >= parties);
}

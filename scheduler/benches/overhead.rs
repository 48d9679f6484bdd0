//! What the scheduler itself costs: `cargo bench -p cholla-scheduler`. Each figure is a median.

use std::hint::black_box;
use std::time::{Duration, Instant};

use cholla_scheduler::{Dag, DagBuilder, Executor, RunOptions, Worker};

/// Long enough for every helper to park.
const PAUSE: Duration = Duration::from_millis(5);

fn main() {
    let (large, small) = (tree(100_000).build().unwrap(), tree(63).build().unwrap());
    let (one, tiles) = (tree(1).build().unwrap(), tiled_cholesky(30).build().unwrap());
    let builder = tangle(100_000, 10);
    let built = builder.clone().build().unwrap();
    let build = seconds(1, || _ = black_box(builder.clone().build()));
    println!("build {} tasks, {} edges: {:.1} ms", built.len(), built.edges(), build * 1e3);

    for threads in [1, 2, 8] {
        let executor = Executor::new(threads).unwrap();
        let report = |name: &str, seconds: f64| {
            println!("{threads} threads, {name:<32} {:>12.3} us", seconds * 1e6);
        };
        let run = |dag: &Dag, steps| {
            let body = |_, _: &Worker| {
                compute(steps);
                Ok::<(), ()>(())
            };
            executor.run(dag, RunOptions::default(), body).unwrap();
        };
        let time = |dag: &Dag, repeats, steps| seconds(repeats, || run(dag, steps));
        report("an empty task of a tree", time(&large, 1, 0) / large.len() as f64);
        report("an empty task of a tiled factor", time(&tiles, 10, 0) / tiles.len() as f64);
        report("a run of one empty task", time(&one, 10_000, 0));
        report("a run of 63 empty tasks", time(&small, 1000, 0));
        report("a run of 63 short tasks", time(&small, 200, 1000));
        report("the same after a pause", seconds_after(PAUSE, 1, || run(&small, 1000)));
        report("63 long tasks after a pause", seconds_after(PAUSE, 1, || run(&small, 100_000)));
        report("a tiled factor of longer tasks", time(&tiles, 1, 10_000));
        executor.enter(false, |worker| {
            report("an empty join", seconds(10_000, || _ = worker.join(|_| (), |_| ())));
            let team = || worker.team(16, |_, _| compute(1000));
            report("a team of 16 short pieces", seconds(500, team));
        });
    }
}

/// The median time of one call, over batches of `repeats` calls back to back.
fn seconds(repeats: usize, call: impl FnMut()) -> f64 {
    seconds_after(Duration::ZERO, repeats, call)
}

fn seconds_after(pause: Duration, repeats: usize, mut call: impl FnMut()) -> f64 {
    let mut batches = [(); 9].map(|()| {
        std::thread::sleep(pause);
        let start = Instant::now();
        (0..repeats).for_each(|_| call());
        start.elapsed().as_secs_f64() / repeats as f64
    });
    batches.sort_by(f64::total_cmp);
    batches[batches.len() / 2]
}

/// A chain of dependent arithmetic, a few cycles for each step.
fn compute(steps: usize) {
    black_box((0..steps).fold(black_box(1.0), |value: f64, _| value * 0.5 + 1.0));
}

/// A binary tree that runs from its leaves to its root.
fn tree(tasks: usize) -> DagBuilder {
    let mut builder = DagBuilder::new();
    (0..tasks).for_each(|_| _ = builder.add_task(1.0));
    (1..tasks).for_each(|child| builder.add_edge(child, (child - 1) / 2));
    builder
}

/// The tasks of a dense Cholesky factorization of `side` by `side` tiles.
fn tiled_cholesky(side: usize) -> DagBuilder {
    let mut builder = DagBuilder::new();
    let mut last_writer = vec![vec![None; side]; side];
    for step in 0..side {
        for column in step..side {
            for row in column..side {
                let task = builder.add_task(1.0);
                for (i, j) in [(row, column), (row, step), (column, step)] {
                    last_writer[i][j].inspect(|&before| builder.add_edge(before, task));
                }
                last_writer[row][column] = Some(task);
            }
        }
    }
    builder
}

/// Each task waits for `degree` earlier ones from all over, the worst case for the cache.
fn tangle(tasks: usize, degree: usize) -> DagBuilder {
    let mut builder = DagBuilder::new();
    (0..tasks).for_each(|_| _ = builder.add_task(1.0));
    for edge in degree..tasks * degree {
        let after = edge / degree;
        builder.add_edge((edge.wrapping_mul(0x9e37_79b9) >> 8) % after, after);
    }
    builder
}

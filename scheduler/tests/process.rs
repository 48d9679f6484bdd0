//! Checks on the process as a whole: its threads, its allocations, and its children.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use cholla_scheduler::{Dag, DagBuilder, Executor, RunOptions, Worker};

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static LARGEST_ALLOWED: AtomicUsize = AtomicUsize::new(usize::MAX);

struct Counting;

// SAFETY: every request is either refused or passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_ALLOWED.load(SeqCst) {
            return std::ptr::null_mut();
        }
        ALLOCATED.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() {
    let check = |name: &str, test: fn()| {
        test();
        println!("test {name} ... ok");
    };
    #[cfg(target_os = "linux")]
    check("threads start late and end", threads_start_late_and_end);
    #[cfg(not(target_os = "linux"))]
    println!("test threads start late and end ... skipped: it needs /proc");
    check("runs reuse their memory", runs_reuse_their_memory);
    check("a run without memory is serial", a_run_without_memory_is_serial);
    #[cfg(unix)]
    check("a child starts afresh", a_child_starts_afresh);
    #[cfg(not(unix))]
    println!("test a child starts afresh ... skipped: it needs fork");
}

/// Task 0, and `width` tasks that wait for it.
fn fan(width: usize) -> Dag {
    let mut builder = DagBuilder::new();
    let hub = builder.add_task(1.0);
    for _ in 0..width {
        let spoke = builder.add_task(1.0);
        builder.add_edge(hub, spoke);
    }
    builder.build().unwrap()
}

fn run(executor: &Executor, dag: &Dag, serial: bool, body: impl Fn(usize, &Worker) + Sync) {
    let calls = AtomicUsize::new(0);
    let result = executor.run(dag, RunOptions { serial, ..Default::default() }, |task, worker| {
        body(task, worker);
        calls.fetch_add(1, SeqCst);
        Ok::<(), ()>(())
    });
    assert_eq!((result, calls.into_inner()), (Ok(()), dag.len()));
}

/// The limit only turns a hang into a failure.
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Returns only if two threads take part.
fn run_on_two_threads(executor: &Executor) {
    let arrived = AtomicUsize::new(0);
    run(executor, &fan(2), false, |task, _| {
        arrived.fetch_add(1, SeqCst);
        wait_until(|| task == 0 || arrived.load(SeqCst) == 3);
    });
}

#[cfg(target_os = "linux")]
fn threads_start_late_and_end() {
    let tasks = || std::fs::read_dir("/proc/self/task").unwrap();
    let threads = || tasks().count();
    let (before, executor) = (threads(), Executor::new(8).unwrap());
    run(&executor, &fan(100), true, |_, worker| worker.team(10, |_, _| ()));
    run(&executor, &fan(1), false, |_, worker| worker.team(1, |_, _| ()));
    executor.enter(true, |worker| worker.team(10, |_, _| ()));
    assert_eq!(threads(), before, "work for one thread started another");
    run_on_two_threads(&executor);
    // By name, since a sanitizer starts a thread of its own with the first helper.
    let names = || tasks().flatten().flat_map(|task| std::fs::read(task.path().join("comm")));
    let has_helper = || names().any(|name| name.starts_with(b"cholla-"));
    assert!(has_helper());
    drop(executor);
    wait_until(|| !has_helper());
}

fn runs_reuse_their_memory() {
    let (executor, dag) = (Executor::new(2).unwrap(), fan(100_000));
    let bytes = |serial| {
        let before = ALLOCATED.load(SeqCst);
        run(&executor, &dag, serial, |_, worker| _ = worker.join(|_| (), |_| ()));
        ALLOCATED.load(SeqCst) - before
    };
    assert_eq!(bytes(true), 0);
    assert!(bytes(false) >= 4 * dag.len());
    // A thread's first steal and first team allocate a little, whenever they come.
    assert!((0..3).map(|_| bytes(false)).sum::<usize>() < 8192);
}

fn a_run_without_memory_is_serial() {
    let (executor, dag) = (Executor::new(2).unwrap(), fan(100_000));
    LARGEST_ALLOWED.store(dag.len(), SeqCst);
    run(&executor, &dag, false, |_, worker| assert_eq!(worker.threads(), 1));
    LARGEST_ALLOWED.store(usize::MAX, SeqCst);
    run_on_two_threads(&executor);
}

/// Forks while another thread is in a run, so that the child's copy of the pool has locks held.
#[cfg(unix)]
fn a_child_starts_afresh() {
    let (executor, unused) = (Executor::new(2).unwrap(), Executor::new(2).unwrap());
    run_on_two_threads(&executor);
    run_on_two_threads(&unused);
    let mut unused = Some(unused);
    let (running, done) = (AtomicBool::new(false), AtomicBool::new(false));
    let statuses = std::thread::scope(|scope| {
        scope.spawn(|| {
            let dag = fan(50);
            while !done.load(SeqCst) {
                run(&executor, &dag, false, |_, worker| worker.team(3, |_, _| ()));
                running.store(true, SeqCst);
            }
        });
        wait_until(|| running.load(SeqCst));
        let statuses = [(); 20].map(|()| {
            status_of_child(|| {
                drop(unused.take());
                run_on_two_threads(&executor);
                run(&Executor::shared(), &fan(50), false, |_, _| ());
                assert_eq!(status_of_child(|| run_on_two_threads(&executor)), 0);
            })
        });
        done.store(true, SeqCst);
        statuses
    });
    assert_eq!(statuses, [0; 20]);
    run_on_two_threads(&executor);
}

/// Runs `work` in a forked child, and returns its wait status.
#[cfg(unix)]
fn status_of_child(work: impl FnOnce()) -> i32 {
    // SAFETY: the child uses only the executor and the allocator, which both survive a fork, and
    // leaves by `_exit`. The alarm ends it if it hangs. `status` is valid for writing.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(90);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = -1;
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
        status
    }
}

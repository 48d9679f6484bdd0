//! Many threads play the scenarios on one executor. No call may hang, no result may differ in a bit
//! from that of one thread alone, and the process may not grow.

use crate::problem::{Problem, oddities};
use crate::trial::{Trial, Upset};
use crate::{alone, heap, say, scenarios, stops};
use cholla::generate::{poisson2d, poisson3d};
use cholla::{Executor, SparseMatrix};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{fs, thread};

const CALLERS: usize = 8;
const WORKERS: usize = 4;

/// A shared factor keeps a workspace for each solve that has ever run beside others, so the heap may
/// still grow by this much. What is left once the factors are gone is held to the next bound.
const POOL_BYTES: usize = 3 << 20;

/// The executor's queues and the garbage that they have yet to collect.
const LEFTOVER_BYTES: usize = 256 << 10;

/// The larger workspaces, which are mapped, and the C library's cache of thread stacks.
const RESIDENT_BYTES: usize = 48 << 20;

#[derive(Default)]
struct Counts {
    scenarios: AtomicUsize,
    calls: AtomicUsize,
    cancelled: AtomicUsize,
}

#[derive(Clone, Copy, Debug)]
struct Footprint {
    heap: usize,
    resident: usize,
    helpers: usize,
}

impl Footprint {
    fn now() -> Self {
        #[cfg(target_env = "gnu")]
        // SAFETY: it touches no memory that is in use.
        unsafe {
            libc::malloc_trim(0)
        };
        let heap = heap::live_bytes();
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
        let names = fs::read_dir("/proc/self/task")
            .unwrap()
            .filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
        Self {
            heap,
            resident: resident.unwrap().parse::<usize>().unwrap() << 10,
            helpers: names.filter(|name| name.starts_with("cholla-")).count(),
        }
    }
}

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Ends the process unless a scenario ends now and then. It counts its own turns and not the time,
/// so a process that is stopped or starved gets longer.
fn watch(counts: &Counts, end: &Receiver<()>) {
    let (mut seen, mut idle_turns) = (0, 0);
    while end.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
        let now = counts.scenarios.load(Relaxed);
        (seen, idle_turns) = (now, if now == seen { idle_turns + 1 } else { 0 });
        if idle_turns == 300 {
            say(&format!("a call hangs, after {seen} scenarios"));
            std::process::abort();
        }
    }
}

/// Waits until the helpers of executors that are gone have ended.
fn without_helpers() -> Footprint {
    loop {
        match Footprint::now() {
            footprint @ Footprint { helpers: 0, .. } => return footprint,
            _ => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Each caller plays `each` scenarios. A third of the trials cancel their calls.
fn round(seed: u64, each: usize, cases: &[(Problem, &Vec<Trial>)], counts: &Counts) {
    let call = |caller: usize| {
        let mut rng = fastrand::Rng::with_seed(seed * CALLERS as u64 + caller as u64);
        for turn in 0..each {
            let (problem, expected) = &cases[rng.usize(..cases.len())];
            // The first round has every scenario.
            let number = if seed == 0 { caller * each + turn } else { rng.usize(..) };
            let number = number % expected.len();
            let latest = 1 << rng.usize(..8);
            let upset = [Upset::None, Upset::None, Upset::Cancel(rng.usize(..latest))];
            let trial = Trial::play(scenarios::ALL[number].1, problem, upset[rng.usize(..3)]);
            trial.assert_same_bits(&expected[number]);
            counts.scenarios.fetch_add(1, Relaxed);
            counts.calls.fetch_add(trial.calls, Relaxed);
            counts.cancelled.fetch_add(trial.upset_calls, Relaxed);
        }
    };
    thread::scope(|scope| {
        let callers: Vec<_> =
            (0..CALLERS).map(|caller| scope.spawn(move || call(caller))).collect();
        callers.into_iter().for_each(|caller| caller.join().unwrap());
    });
}

/// Plays rounds for as long as `goes_on` says, which is told how many there have been.
fn load(matrices: &[SparseMatrix<f64>], warm_rounds: u64, goes_on: &dyn Fn(u64) -> bool) {
    let _alone = alone();
    let executor = |threads| Executor::builder().threads(threads).build().unwrap();
    let answers = |a| {
        let problem = Problem::new(a, &executor(1));
        scenarios::ALL.iter().map(|&(_, play)| Trial::play(play, &problem, Upset::None)).collect()
    };
    let expected: Vec<Vec<Trial>> = matrices.iter().map(answers).collect();
    let is_sanitized = std::env::var_os("CHOLLA_TEST_SANITIZED").is_some();
    if is_sanitized {
        say("skipped the bound on resident memory: a sanitizer holds freed blocks back");
    }
    let (counts, (running, end)) = (&Counts::default(), channel());
    thread::scope(|scope| {
        let _running = running;
        scope.spawn(move || watch(counts, &end));
        let (start, shared) = (without_helpers(), executor(WORKERS));
        let handles = [stops::stoppable(&shared), shared];
        let problems = matrices.iter().zip(&expected).flat_map(|(a, expected)| {
            handles.iter().map(move |executor| (Problem::new(a, executor), expected))
        });
        let cases: Vec<_> = problems.collect();
        let is_shared =
            |problem: &Problem| problem.analysis.plan_summary().unwrap().parallelism() > 2.0;
        assert!(cases.iter().any(|(problem, _)| is_shared(problem)));

        let (mut rounds, mut warm, mut last) = (0, start, start);
        while rounds <= warm_rounds || goes_on(rounds) {
            round(rounds, scenarios::ALL.len().div_ceil(CALLERS), &cases, counts);
            (rounds, last) = (rounds + 1, Footprint::now());
            warm = if rounds <= warm_rounds { last } else { warm };
            if rounds % 20 == 0 {
                say(&format!("round {rounds}, {:?} calls: {last:?}", counts.calls));
            }
            assert!(last.heap <= warm.heap + POOL_BYTES, "from {warm:?} to {last:?}");
            let is_bounded = last.resident <= warm.resident + RESIDENT_BYTES;
            assert!(is_bounded || is_sanitized, "from {warm:?} to {last:?}");
            assert!(last.helpers < WORKERS, "{last:?}");
        }
        assert!(last.helpers > 0 && counts.cancelled.load(Relaxed) > 0);
        drop(cases);
        let left = Footprint::now();
        drop(handles);
        let end = without_helpers();
        let Counts { scenarios, calls, cancelled } = counts;
        say(&format!(
            "{rounds} rounds, {scenarios:?} scenarios, {calls:?} calls, {cancelled:?} cancelled, in \
             {:.0?} of processor time\nat the start: {start:?}\nwarm: {warm:?}\nlast: {last:?}\n\
             the executor alone: {left:?}\nat the end: {end:?}",
            processor_time()
        ));
        assert!(left.heap <= start.heap + LEFTOVER_BYTES);
    });
}

#[test]
fn two_rounds_of_mixed_calls() {
    load(&[poisson2d(12).unwrap(), poisson3d(14).unwrap()], 1, &|_| false);
}

/// `CHOLLA_LOAD_SECONDS` sets another length. With `CHOLLA_LOAD_CORES=0.5` the callers pause between
/// rounds, so that the run takes half a core on average.
#[test]
#[ignore = "takes an hour"]
fn an_hour_of_mixed_calls() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let length = Duration::from_secs_f64(setting("CHOLLA_LOAD_SECONDS", 3600.0));
    let (cores, start) = (setting("CHOLLA_LOAD_CORES", f64::INFINITY), Instant::now());
    let matrices = [poisson2d(12), poisson2d(70), poisson3d(14), poisson3d(18), Ok(oddities(300))];
    load(&matrices.map(Result::unwrap), 10, &|_| {
        thread::sleep(processor_time().div_f64(cores).min(length).saturating_sub(start.elapsed()));
        start.elapsed() < length
    });
}

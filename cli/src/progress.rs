//! The progress bar: one line of standard error, if that is a terminal and the work takes a while.
//!
//! Whoever works only notes how far it has come. A thread of its own draws, so that a slow terminal
//! holds up no worker, and a step that tells nothing still shows.

use cholla::Executor;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use std::fmt::Display;
use std::io::{self, IsTerminal, Read};
use std::ops::ControlFlow;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// A command that is done sooner shows no bar.
const QUIET: Duration = Duration::from_secs(1);

/// The time from one drawing to the next.
const FRAME: Duration = Duration::from_millis(100);

/// The time left is told only once a step has come so far. Its start is seldom typical.
const LEAST_FRACTION: f64 = 0.02;

/// The bar's positions: finer than any terminal's columns.
const POSITIONS: u64 = 10_000;

/// Whether there is a terminal and a thread that draws on it. The first use starts that thread.
static IS_DRAWN: LazyLock<bool> = LazyLock::new(|| {
    !crate::failure::is_silent()
        && io::stderr().is_terminal()
        && thread::Builder::new().spawn(keep_drawing).is_ok()
});

static ACTIVITY: Mutex<Option<Activity>> = Mutex::new(None);

/// What is on the screen. Whoever needs both locks takes this one first.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

#[derive(Clone)]
struct Activity {
    name: String,
    start: Instant,
    fraction: Option<f64>,
    /// How long it took to reach that fraction.
    taken: Duration,
}

impl Activity {
    fn message(&self) -> String {
        let elapsed = self.start.elapsed();
        match self.fraction {
            Some(fraction @ LEAST_FRACTION..) => {
                let left = self.taken.div_f64(fraction).saturating_sub(elapsed);
                let left = HumanDuration(left.max(Duration::from_secs(1)));
                format!("{:.0}%, {left} left", (100.0 * fraction).floor())
            }
            _ if elapsed < QUIET => String::new(),
            _ => format!("{} so far", HumanDuration(elapsed)),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_drawing() {
    thread::sleep(QUIET);
    let style = ProgressStyle::with_template("{prefix:13} {wide_bar} {msg:20}");
    let style = style.expect("the template is valid");
    loop {
        let mut bar = lock(&BAR);
        let step = lock(&ACTIVITY).clone();
        if let Some(step) = step {
            let (name, message) = (step.name.clone(), step.message());
            let position = (step.fraction.unwrap_or(0.0) * POSITIONS as f64) as u64;
            // These change a bar without drawing it.
            let last =
                bar.take().unwrap_or_else(|| ProgressBar::new(POSITIONS).with_style(style.clone()));
            bar.insert(last.with_prefix(name).with_message(message).with_position(position)).tick();
        }
        drop(bar);
        thread::sleep(FRAME);
    }
}

/// The same threads, with their phases shown.
pub fn shown(executor: Executor) -> Executor {
    if !*IS_DRAWN {
        return executor;
    }
    executor.with_progress(|progress| {
        show(progress.phase(), Some(progress.share()));
        ControlFlow::Continue(())
    })
}

/// Shows how far a step has come, if that is known. A fraction that falls starts the step anew.
pub fn show(name: impl Display, fraction: Option<f64>) {
    if !*IS_DRAWN {
        return;
    }
    let name = name.to_string();
    match &mut *lock(&ACTIVITY) {
        Some(step) if step.name == name && fraction == step.fraction => {}
        Some(step) if step.name == name && fraction > step.fraction => {
            (step.fraction, step.taken) = (fraction, step.start.elapsed());
        }
        other => {
            *other = Some(Activity { name, start: Instant::now(), fraction, taken: Duration::ZERO })
        }
    }
}

/// Takes the bar away until the next [`show`]. Anything that may print to the terminal calls this first.
pub fn clear() {
    let mut bar = lock(&BAR);
    *lock(&ACTIVITY) = None;
    bar.take().inspect(|bar| bar.finish_and_clear());
}

/// A stream whose reading is a step.
pub struct Reading<R> {
    input: R,
    name: &'static str,
    done: u64,
    length: Option<u64>,
}

impl<R> Reading<R> {
    pub fn new(name: &'static str, input: R, length: Option<u64>) -> Self {
        Self { input, name, done: 0, length: length.filter(|&length| length > 0) }
    }
}

impl<R: Read> Read for Reading<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        show(self.name, self.length.map(|length| (self.done as f64 / length as f64).min(1.0)));
        self.input.read(buffer).inspect(|&count| self.done += count as u64)
    }
}

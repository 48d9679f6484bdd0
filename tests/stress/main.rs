//! The library under load, and with each of its steps made to fail.
//!
//! `scenarios` uses every public type. `load` plays them from many threads at once, and `sweeps`
//! plays them with one allocation refused, one call cancelled or one transfer spoiled. `pivots` spoils each pivot, and
//! `streams` breaks each reading and writing at each byte. `ranks` makes each rank of a factor across ranks fail in turn.

#![cfg(target_os = "linux")]

// With this, the compiler reuses the instances of generic code that the command line has, and does not compile them again.
use cholla_cli as _;

// Tools.
mod disk;
mod heap;
mod problem;
mod scenarios;
mod stops;
#[path = "../ranks.rs"]
mod threads_as_ranks;
mod trial;

// Tests.
mod load;
mod pivots;
mod ranks;
mod streams;
mod sweeps;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The allocator serves every thread, so the tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The test harness holds back `eprintln!`, but not this.
fn say(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

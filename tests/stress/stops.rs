//! A callback that cancels a call at an exact task.
//!
//! The library calls back only when 10 ms have passed since the last turn ended. Here the clock is a
//! second early for the one reading that follows a turn, so the next turn is always due.

use cholla::Executor;
use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};

thread_local! {
    /// How many turns of this thread's call will go on before one stops it. Negative once one has.
    static TURNS_LEFT: Cell<isize> = const { Cell::new(-1) };
    static IS_EARLY: Cell<bool> = const { Cell::new(false) };
}

/// The same threads, whose calls obey [`stop_after`].
pub fn stoppable(executor: &Executor) -> Executor {
    executor.with_progress(|_| {
        let left = TURNS_LEFT.replace(TURNS_LEFT.get() - 1);
        IS_EARLY.set(left > 0);
        if left == 0 { Break(()) } else { Continue(()) }
    })
}

pub fn stop_after(turns: usize) {
    TURNS_LEFT.set(turns as isize);
}

/// Ends [`stop_after`], and says whether the callback asked for a stop.
pub fn has_stopped() -> bool {
    TURNS_LEFT.replace(-1) < 0
}

/// Takes the place of the C library's function in this program.
///
/// # Safety
/// `time` is valid for reads and writes.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    // SAFETY: the system call has this function's arguments and contract.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time);
        (*time).tv_sec -= libc::time_t::from(IS_EARLY.replace(false));
        status as libc::c_int
    }
}

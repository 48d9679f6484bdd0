//! A lock that may be held for long, and that the child of a `fork` can still take.
//!
//! Such a child has a copy of the lock but not the thread that holds it. So the lock records its process, and another one
//! starts it afresh. The contents must be usable in any state in which a holder can be caught. It is a ticket lock, so
//! threads get their turns in order, and they sleep between looks at it.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// The time between two looks. It is short beside a read of a factor from a disk.
const PAUSE: Duration = Duration::from_micros(200);

/// A value that one thread of a process uses at a time.
pub struct ProcessLock<T> {
    state: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the present ticket reaches the value.
unsafe impl<T: Send> Sync for ProcessLock<T> {}

/// The process, the next ticket to give out, and the ticket whose turn it is.
struct State(u32, u16, u16);

impl State {
    fn of(bits: u64) -> Self {
        Self((bits >> 32) as u32, (bits >> 16) as u16, bits as u16)
    }

    fn bits(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.1) << 16 | u64::from(self.2)
    }
}

impl<T> ProcessLock<T> {
    /// One that nobody holds.
    pub fn new(value: T) -> Self {
        Self { state: AtomicU64::new(0), value: value.into() }
    }

    /// The value, for its only user.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Waits for this thread's turn.
    pub fn lock(&self) -> Turn<'_, T> {
        let (own, mut ticket) = (std::process::id(), 0);
        let mut draw = |bits: u64| {
            let State(process, next, present) = State::of(bits);
            let present = if process == own { present } else { next };
            ticket = next;
            // The tickets must not wrap round to the present one.
            (next.wrapping_add(1) != present)
                .then(|| State(own, next.wrapping_add(1), present).bits())
        };
        while self.state.fetch_update(Relaxed, Relaxed, &mut draw).is_err() {
            std::thread::sleep(PAUSE);
        }
        while State::of(self.state.load(Acquire)).2 != ticket {
            std::thread::sleep(PAUSE);
        }
        Turn(self, PhantomData)
    }
}

/// The value of a [`ProcessLock`], for as long as this thread holds it.
pub struct Turn<'a, T>(&'a ProcessLock<T>, PhantomData<&'a mut T>);

impl<T> Deref for Turn<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it is this ticket's turn.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: likewise.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        _ = self.0.state.fetch_update(Release, Relaxed, |bits| {
            let State(process, next, present) = State::of(bits);
            Some(State(process, next, present.wrapping_add(1)).bits())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns_while_the_tickets_wrap_round() {
        let lock = ProcessLock::new(0);
        lock.state.store(State(std::process::id(), u16::MAX - 9, u16::MAX - 9).bits(), Relaxed);
        let add = || {
            let mut count = lock.lock();
            let before = *count;
            std::thread::yield_now();
            *count = before + 1;
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| (0..50).for_each(|_| add()))));
        });
        assert_eq!(*lock.lock(), 200);
    }

    #[test]
    fn the_holder_and_the_waiters_of_another_process_are_ignored() {
        let lock = ProcessLock::new(1);
        lock.state.store(State(std::process::id() + 1, 7, 4).bits(), Relaxed);
        *lock.lock() += 1;
        assert_eq!(*lock.lock(), 2);
    }
}

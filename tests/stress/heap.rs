//! An allocator that counts what is in use, and can refuse one request that grows with the input.
//!
//! A request is taken to grow if it is large, and a tiny problem made none of just its size.

use crate::threads_as_ranks::IS_IN_TRANSPORT;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

/// The problems of the sweep have more rows than this, so even a byte for each row is large.
pub const LARGE: usize = 4096;

static LIVE: AtomicUsize = AtomicUsize::new(0);
/// How many growing requests will be granted before one is refused. Negative once it has been.
static GRANTS_LEFT: AtomicIsize = AtomicIsize::new(-1);
static IS_LEARNING: AtomicBool = AtomicBool::new(false);
/// The sizes that do not grow, and then zeros.
static FIXED: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// Whether only the requests of one rank count.
static IS_FOR_ONE_RANK: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_THAT_RANK: Cell<bool> = const { Cell::new(false) };
}

pub fn live_bytes() -> usize {
    LIVE.load(Relaxed)
}

/// Spares from now on just the sizes that `work` asks for.
pub fn learn_fixed_sizes(work: impl FnOnce()) {
    FIXED.iter().for_each(|size| size.store(0, Relaxed));
    IS_LEARNING.store(true, Relaxed);
    work();
    IS_LEARNING.store(false, Relaxed);
}

pub fn refuse_after(grants: usize) {
    GRANTS_LEFT.store(grants as isize, Relaxed);
}

/// The same for the requests of this thread, which is a rank.
pub fn refuse_here_after(grants: usize) {
    IS_THAT_RANK.set(true);
    IS_FOR_ONE_RANK.store(true, Relaxed);
    refuse_after(grants);
}

/// Ends either, and says whether a request was refused.
pub fn has_refused() -> bool {
    let has_refused = GRANTS_LEFT.swap(-1, Relaxed) < 0;
    IS_FOR_ONE_RANK.store(false, Relaxed);
    has_refused
}

fn is_refused(size: usize) -> bool {
    if size < LARGE || IS_IN_TRANSPORT.get() {
        return false;
    }
    let is_known = |fixed: &AtomicUsize| {
        if IS_LEARNING.load(Relaxed) {
            _ = fixed.compare_exchange(0, size, Relaxed, Relaxed);
        }
        fixed.load(Relaxed) == size
    };
    (IS_LEARNING.load(Relaxed) || GRANTS_LEFT.load(Relaxed) >= 0)
        && !FIXED.iter().any(is_known)
        && (IS_THAT_RANK.get() || !IS_FOR_ONE_RANK.load(Relaxed))
        && GRANTS_LEFT.fetch_sub(1, Relaxed) == 0
}

/// Turns a block of `old` bytes into one of `new` bytes. Shrinking is never refused.
fn resize(old: usize, new: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let pointer = if new > old && is_refused(new) { std::ptr::null_mut() } else { allocate() };
    if !pointer.is_null() {
        LIVE.fetch_add(new.wrapping_sub(old), Relaxed);
    }
    pointer
}

struct Heap;

// SAFETY: each method passes its arguments to the system's allocator, or reports failure with a null pointer.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        resize(0, layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        resize(0, layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above; `pointer` came from `System`.
        resize(layout.size(), size, || unsafe { System.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static HEAP: Heap = Heap;

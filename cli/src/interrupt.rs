//! Ctrl-C and its kin end the process at once, unless a temporary file would be left behind.
//!
//! While there is one, a signal is only noted. The next write then fails, which removes the file as
//! any failure does, and the signal is raised again, so that a shell sees what ended the process.

use libc::c_int;
use std::io::{self, Write};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

#[cfg(unix)]
const SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
#[cfg(not(unix))]
const SIGNALS: [c_int; 1] = [libc::SIGINT];

/// The signal that is being held back, or zero.
static PENDING: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: c_int) {
    PENDING.store(signal, Relaxed);
}

/// Makes a write past `ulimit -f` fail as on a full disk. Its signal would leave a temporary file.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    // SAFETY: no handler is installed.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Holds signals back until `work` returns. It must not block, and should write through [`Heeding`].
pub fn deferred<R>(work: impl FnOnce() -> R) -> R {
    let handler = note as extern "C" fn(c_int) as libc::sighandler_t;
    // SAFETY: the handler only stores to an atomic. The others are what the process had before.
    let handle = |signal, handler| unsafe { libc::signal(signal, handler) };
    let before = SIGNALS.map(|signal| {
        let before = handle(signal, handler);
        // What is ignored, as under `nohup`, stays so.
        if before == libc::SIG_IGN {
            handle(signal, before);
        }
        (signal, before)
    });
    let result = work();
    before.into_iter().for_each(|(signal, handler)| _ = handle(signal, handler));
    let pending = PENDING.swap(0, Relaxed);
    if pending != 0 {
        crate::progress::clear();
        // SAFETY: it is one of `SIGNALS`, whose default action is to end the process.
        unsafe { libc::raise(pending) };
    }
    result
}

/// An output that fails once a signal is waiting.
pub struct Heeding<W>(pub W);

impl<W: Write> Write for Heeding<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if PENDING.load(Relaxed) != 0 {
            // Not `ErrorKind::Interrupted`, on which `write_all` would try again.
            return Err(io::Error::other("interrupted"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

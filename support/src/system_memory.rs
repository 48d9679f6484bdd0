//! The memory limit of this process, and the return of freed memory to the system.

mod control_groups;

use std::path::Path;
use std::sync::OnceLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Any process that runs at all may use so many bytes.
const ALWAYS_ALLOWED: u64 = 1 << 20;

/// The part of the free memory that a factor takes if it can put the rest on a disk. Right-hand sides, copies of the
/// matrix and other programs need the remainder.
const SPARE_FRACTION: f64 = 0.75;

/// A limit in bytes. Unless one is given it comes from the system, which is asked only when it matters, so that
/// a tiny problem makes no system call.
#[derive(Clone, Debug)]
pub struct MemoryLimit(OnceLock<u64>, fn() -> u64);

impl MemoryLimit {
    /// The given limit, or else the [`system_limit`].
    pub fn new(given: Option<u64>) -> Self {
        Self(given.map_or_else(OnceLock::new, OnceLock::from), system_limit)
    }

    /// The given limit, or else as much as the process can safely fill when the limit is first needed.
    pub fn to_fill(given: Option<u64>) -> Self {
        Self(Self::new(given).0, spare_memory)
    }

    /// The limit.
    pub fn bytes(&self) -> u64 {
        *self.0.get_or_init(self.1)
    }

    /// Whether so many bytes are within it.
    pub fn allows(&self, bytes: u64) -> bool {
        self.0.get().is_none() && bytes <= ALWAYS_ALLOWED || bytes <= self.bytes()
    }
}

/// The least of what the machine has, what its control groups allow, and `ulimit -v`.
pub fn system_limit() -> u64 {
    static MACHINE: OnceLock<u64> = OnceLock::new();
    let machine = *MACHINE.get_or_init(|| {
        let mut system = System::new();
        system.refresh_memory();
        // Zero means that the system does not say.
        let total = Some(system.total_memory()).filter(|&total| total > 0);
        total.into_iter().chain(control_groups::limit(Path::new("/"))).min().unwrap_or(u64::MAX)
    });
    machine.min(address_space())
}

/// A part of what those limits and other programs leave to this process now.
fn spare_memory() -> u64 {
    let (mut system, own) = (System::new(), sysinfo::get_current_pid().ok());
    system.refresh_memory();
    let (processes, figures) =
        (ProcessesToUpdate::Some(own.as_slice()), ProcessRefreshKind::nothing().without_tasks());
    system.refresh_processes_specifics(processes, false, figures.with_memory());
    let own = own.and_then(|own| system.process(own));
    let (resident, mapped) = own.map_or((0, 0), |own| (own.memory(), own.virtual_memory()));
    let free = system_limit().saturating_sub(resident).min(address_space().saturating_sub(mapped));
    let available = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    (SPARE_FRACTION * free.min(available.unwrap_or(u64::MAX)) as f64) as u64
}

#[cfg(unix)]
fn address_space() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a valid place for the answer, and is left alone on failure.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    #[allow(clippy::useless_conversion, reason = "the type is narrower on some systems")]
    u64::try_from(limit.rlim_cur).unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
fn address_space() -> u64 {
    u64::MAX
}

/// Returns freed heap pages to the system. glibc would keep them, and an analysis may free as much
/// memory as the factor then needs.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

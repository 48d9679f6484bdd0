//! The ranks of a job, and how a collective call gives all of them one outcome.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU64, Ordering::AcqRel, Ordering::Relaxed, Ordering::Release,
};

use cholla_mpi::{Group, Transport};
use cholla_scheduler::default_threads_among;

use super::errors;
use crate::{Error, Executor, Result, Scalar};

/// The ranks that share a factorization. Clones are the same communicator.
///
/// It is a copy of an MPI communicator, so its messages never meet the program's own. It makes all its MPI calls on the thread
/// that calls it, and so needs only `MPI_THREAD_FUNNELED` if that is the main thread. Errors of MPI itself, such as a rank that has
/// died, end the job.
#[derive(Clone)]
pub struct Communicator(Arc<Inner>);

struct Inner {
    group: Arc<Group>,
    executor: Executor,
    /// The processes of the job on this rank's machine, which share its memory.
    on_host: usize,
    is_busy: AtomicBool,
    calls: AtomicU64,
}

/// The threads for a process that works by itself in an MPI job: `CHOLLA_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else its cores
/// over the processes that the launcher has started on its machine. It needs no MPI.
pub fn default_threads() -> usize {
    default_threads_among(cholla_mpi::launched_on_host())
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The name of a call that depends on a scalar type.
pub(super) fn typed<T: Scalar>(call: &str) -> (&str, usize, bool) {
    (call, size_of::<T>(), T::IS_COMPLEX)
}

impl Communicator {
    /// All ranks of the job. Collective.
    ///
    /// It uses the MPI that the process has loaded, or else that which `CHOLLA_MPI_LIBRARY` names, that of the `mpiexec` on
    /// the path, or the system's. If nothing has initialized MPI, this does. MPI is then finalized when the last
    /// communicator, analysis and factor are gone, and cannot start again.
    pub fn world() -> Result<Self> {
        Self::with_transport(cholla_mpi::world()?)
    }

    /// The ranks of one of the program's own communicators. Collective.
    ///
    /// # Safety
    /// `handle` must be a valid `MPI_Comm` of the MPI that the process has loaded, converted to an integer.
    pub unsafe fn from_raw(handle: usize) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        Self::with_transport(unsafe { cholla_mpi::connect(handle) }?)
    }

    /// For the tests, whose ranks are threads.
    #[doc(hidden)]
    pub fn with_transport(transport: Box<dyn Transport>) -> Result<Self> {
        let group = Arc::new(Group::new(transport));
        let new = |executor, on_host| {
            let (group, is_busy, calls) = (group.clone(), false.into(), 0.into());
            Self(Arc::new(Inner { group, executor, on_host, is_busy, calls }))
        };
        new(Executor::default(), 1).collectively(("connect", env!("CARGO_PKG_VERSION")), || {
            let (host, cores) = (hash(group.host()), hash(cholla_mpi::affinity()));
            let all = group.gather([host, cores])?;
            let on_host = all.iter().filter(|other| other[0] == host).count();
            let on_cores = all.iter().filter(|&&other| other == [host, cores]).count();
            // Ranks of other communicators may be there too.
            let launched = cholla_mpi::launched_on_host().max(on_host);
            let threads = default_threads_among((on_cores * launched).div_ceil(on_host));
            Ok(new(Executor::builder().threads(threads).build()?, launched))
        })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.group.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.group.size()
    }

    /// The name and the version of the MPI library.
    pub fn library(&self) -> String {
        self.0.group.description()
    }

    /// The threads of an analysis that is given none. Their number is `CHOLLA_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else the cores that this rank may
    /// use over the ranks that may use the same ones.
    pub fn executor(&self) -> &Executor {
        &self.0.executor
    }

    /// The bytes that this rank has sent through it.
    pub fn sent_bytes(&self) -> u64 {
        self.0.group.sent_bytes()
    }

    /// Makes the result of some local work collective: if it is an error on any rank, all ranks get that error. Use it before a
    /// rank would return early, since the others would wait for it forever.
    pub fn agree<R>(&self, result: Result<R>) -> Result<R> {
        self.collectively("agree", || result)
    }

    /// The number of each rank, such as a time or a count. Collective.
    pub fn all_gather(&self, own: f64) -> Result<Vec<f64>> {
        self.collectively("all_gather", || Ok(self.0.group.gather(own)?))
    }

    pub(super) fn group(&self) -> &Arc<Group> {
        &self.0.group
    }

    pub(super) fn ranks_on_host(&self) -> usize {
        self.0.on_host
    }

    /// The collective calls so far. It tells an analysis or a factor from all others, alike on every rank.
    pub(super) fn calls(&self) -> u64 {
        self.0.calls.load(Relaxed)
    }

    /// Checks that a count is the same on all ranks.
    pub(super) fn check_same(&self, what: &'static str, count: usize) -> Result<()> {
        let [greatest, least] = self.0.group.maxima([count as u64, !(count as u64)])?;
        Error::check_size(what, greatest as usize, !least as usize)
    }

    /// Does the work of a `call`, which must be the same on all ranks. Inside it a rank may return any error at any point. It must
    /// not be nested.
    pub(super) fn collectively<R>(
        &self,
        call: impl Hash,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let Inner { group, is_busy, .. } = &*self.0;
        group.check()?;
        if is_busy.swap(true, AcqRel) {
            return Err(Error::Mpi {
                reason: "the communicator is in another call; give each thread its own".into(),
            });
        }
        self.0.calls.fetch_add(1, Relaxed);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let [greatest, least] = group.maxima([hash(&call), !hash(&call)])?;
            let rule = "the ranks differ in their call, its factor, its scalar type or their version of cholla";
            Error::check_option("collective call", greatest == !least, rule)?;
            work()
        }));
        let (result, panic) = outcome
            .map_or_else(|payload| (Err(Error::Cancelled), Some(payload)), |result| (result, None));
        let result = match group.conclude(result.is_err()) {
            None => result,
            Some(is_own) => Err(errors::choose(group, result.err().filter(|_| is_own))),
        };
        is_busy.store(false, Release);
        panic.map_or(result, |payload| resume_unwind(payload))
    }
}

debug_summary!(Communicator, |own| rank: own.rank(), size: own.size());

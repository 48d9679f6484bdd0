//! The communicator and the analysis across the ranks of an MPI job.
//!
//! A collective call first checks all its arguments, and passes the outcome through
//! [`Communicator::agree`]. So no rank returns early while the others wait for it. Only a null handle
//! cannot be agreed on, since it leads to no communicator.

use std::mem::MaybeUninit;
use std::ptr;

use cholla::mpi::{self, Communicator};
use cholla::Result;

use crate::arguments::{answer, free, given, size};
use crate::matrix::Matrix;
use crate::options::Options;
use crate::scalar::{with_scalar, ScalarType};
use crate::status::{call, Status};

/// The ranks that share a factorization: a copy of an MPI communicator. All ranks must make the calls that
/// are marked collective, in the same order and from one thread at a time. If such a call fails on one rank
/// it gives the same status and message on all, unless the handle that it works on is null.
pub struct MpiComm(Communicator);

/// The ordering and the plan for one pattern whose rows lie on several ranks.
pub struct MpiAnalysis(pub mpi::Analysis);

/// Runs a collective call that makes a handle. The body must agree on the result that it is given, which
/// says whether there is a place for the handle.
pub fn make_collectively<T>(
    name: &str,
    handle: Option<&mut MaybeUninit<*mut T>>,
    body: impl FnOnce(Result<()>) -> Result<T>,
) -> Status {
    call(|| {
        let handle = handle.map(|handle| handle.write(ptr::null_mut()));
        let made = body(given(name, handle.as_ref()).map(drop))?;
        *given(name, handle)? = Box::into_raw(Box::new(made));
        Ok(())
    })
}

/// The threads for a process of an MPI job that factors by itself: `CHOLLA_NUM_THREADS`, or else
/// `OMP_NUM_THREADS`, or else its cores over the processes that the launcher has started on its machine. It
/// needs no MPI.
#[no_mangle]
pub extern "C" fn cholla_mpi_default_threads(threads: Option<&mut MaybeUninit<i64>>) -> Status {
    answer("threads", threads, || Ok(mpi::default_threads() as i64))
}

/// Copies a communicator of the MPI that the program has initialized. Pass an MPI_Comm as (uintptr_t)comm.
/// Unless MPI has MPI_THREAD_SERIALIZED, only the thread that initialized it may use the copy. Collective.
#[no_mangle]
pub unsafe extern "C" fn cholla_mpi_comm_new(
    comm: usize,
    ranks: Option<&mut MaybeUninit<*mut MpiComm>>,
) -> Status {
    make_collectively("ranks", ranks, |has_place| {
        // SAFETY: It is a communicator of the program's MPI.
        let communicator = unsafe { Communicator::from_raw(comm) }?;
        communicator.agree(has_place).map(|()| MpiComm(communicator))
    })
}

/// Frees the handle. The copy of the communicator lasts until its analyses and factors are freed too, which
/// every rank should do before MPI_Finalize.
#[no_mangle]
pub extern "C" fn cholla_mpi_comm_free(ranks: Option<Box<MpiComm>>) {
    free(ranks);
}

/// This rank's threads, unless the options set them: `CHOLLA_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else
/// the cores that it may use over the ranks that may use the same ones.
#[no_mangle]
pub extern "C" fn cholla_mpi_comm_threads(
    ranks: Option<&MpiComm>,
    threads: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("threads", threads, || Ok(given("ranks", ranks)?.0.executor().threads() as i64))
}

/// The bytes that this rank has sent through it so far.
#[no_mangle]
pub extern "C" fn cholla_mpi_comm_sent_bytes(
    ranks: Option<&MpiComm>,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("bytes", bytes, || Ok(given("ranks", ranks)?.0.sent_bytes() as i64))
}

/// Orders the pattern, and plans its factorization across the ranks. This rank has so many consecutive rows,
/// which may be none, and the ranges of the ranks follow each other. Here and in later calls, a holds those
/// rows in the layout CHOLLA_ROWS or CHOLLA_SYMMETRIC_ROWS. So it has rows + 1 starts, while its order and its
/// indices are those of the whole matrix.
///
/// The options may be null. The threads and the memory limit are each rank's own, and the other options are
/// those of rank 0. A device and a scratch folder are refused. Collective.
#[no_mangle]
pub extern "C" fn cholla_mpi_analysis_new(
    ranks: Option<&MpiComm>,
    options: Option<&Options>,
    rows: i64,
    a: Option<&Matrix>,
    analysis: Option<&mut MaybeUninit<*mut MpiAnalysis>>,
) -> Status {
    make_collectively("analysis", analysis, |has_place| {
        let (communicator, defaults) = (&given("ranks", ranks)?.0, Options::default());
        let pattern = has_place.and_then(|()| given("a", a)?.own_pattern(size("rows", rows)?));
        let (pattern, options) = (communicator.agree(pattern)?, options.unwrap_or(&defaults));
        mpi::Analysis::with_options(communicator, &pattern, &options.analysis).map(MpiAnalysis)
    })
}

/// Frees an analysis. Its factors stay usable.
#[no_mangle]
pub extern "C" fn cholla_mpi_analysis_free(analysis: Option<Box<MpiAnalysis>>) {
    free(analysis);
}

/// As cholla_analysis_nnz_l, for the whole factor.
#[no_mangle]
pub extern "C" fn cholla_mpi_analysis_nnz_l(
    analysis: Option<&MpiAnalysis>,
    nnz_l: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("nnz_l", nnz_l, || Ok(given("analysis", analysis)?.0.nnz_l() as i64))
}

/// As cholla_analysis_flops, for the whole factor.
#[no_mangle]
pub extern "C" fn cholla_mpi_analysis_flops(
    analysis: Option<&MpiAnalysis>,
    flops: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("flops", flops, || Ok(given("analysis", analysis)?.0.flops()))
}

/// The most bytes that a factor of this scalar type will take on any rank, without the buffer for messages.
#[no_mangle]
pub extern "C" fn cholla_mpi_analysis_rank_factor_bytes(
    analysis: Option<&MpiAnalysis>,
    scalar: ScalarType,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("bytes", bytes, || {
        let analysis = &given("analysis", analysis)?.0;
        with_scalar!(scalar, Ok(analysis.rank_factor_bytes::<T>() as i64))
    })
}

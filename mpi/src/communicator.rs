//! The transport on MPI, written once over the type of its handles: an `int` in MPICH, and a pointer in the other two ABIs.
//!
//! Every message is bytes. One of several segments gets a derived datatype, so that it needs no buffer of cholla's. Errors
//! are fatal on the communicator, as they are by default: MPI promises nothing after one, not even that the ranks can agree on it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Arc, Mutex, Weak};

use cholla_support::lock;
use cholla_support::memory::{self, OutOfMemory};

use crate::library::{Abi, Library, VARIABLE};
use crate::{Direction, Envelope, Segment, Transport, Unavailable, launcher};

/// Only one thread at a time is in MPI on cholla's behalf, as `MPI_THREAD_SERIALIZED` demands.
static CALLS: Mutex<()> = Mutex::new(());

/// The MPI that cholla has initialized, while any communicator uses it.
static STARTED: Mutex<Weak<Started>> = Mutex::new(Weak::new());

/// The values that differ among the ABIs.
struct Constants {
    world: usize,
    null: usize,
    byte: usize,
    errors_are_fatal: usize,
    statuses_ignore: usize,
    thread_serialized: c_int,
}

impl Constants {
    fn of(library: Library) -> Result<Self, Unavailable> {
        // SAFETY: Open MPI's handles are the addresses of these variables.
        let address = |name| unsafe { library.get::<*const u8>(name) }.map(<*const u8>::addr);
        let ([world, null, byte, errors_are_fatal], statuses_ignore, thread_serialized) =
            match library.abi() {
                Abi::Mpich => ([0x4400_0000, 0x0400_0000, 0x4c00_010d, 0x5400_0000], 1, 2),
                Abi::Standard => ([0x101, 0x100, 0x247, 0x141], 0, 2048),
                Abi::OpenMpi => {
                    let handles = [
                        address("ompi_mpi_comm_world")?,
                        address("ompi_mpi_comm_null")?,
                        address("ompi_mpi_byte")?,
                        address("ompi_mpi_errors_are_fatal")?,
                    ];
                    (handles, 0, 2)
                }
            };
        Ok(Self { world, null, byte, errors_are_fatal, statuses_ignore, thread_serialized })
    }
}

/// Finalizes MPI when it is dropped.
struct Started(Library);

impl Drop for Started {
    fn drop(&mut self) {
        // Finalizing waits for the other ranks. A rank that exits without it makes the launcher end them instead.
        if !std::thread::panicking() && !self.0.is("MPI_Finalized") {
            let _call = lock(&CALLS);
            // SAFETY: it has this type, and no communicator is left.
            unsafe {
                self.0.get::<unsafe extern "C" fn() -> c_int>("MPI_Finalize").map(|end| end()).ok()
            };
        }
    }
}

/// A copy of `MPI_COMM_WORLD`. If nothing has initialized MPI, this does, and the last transport then finalizes it.
pub fn world() -> Result<Box<dyn Transport>, Unavailable> {
    let (library, mut started) = (Library::find()?, lock(&STARTED));
    let (constants, mut own) = (Constants::of(library)?, started.upgrade());
    let mismatch = |(count, variable): (usize, &str)| {
        let name = library.text("MPI_Get_library_version");
        Unavailable(format!(
            "the launcher has started {count} processes ({variable}), but it does not belong to the library {name}, in which \
             each would be the only one; use that library's mpiexec, or set {VARIABLE} to the launcher's libmpi"
        ))
    };
    let several = launcher::launched().filter(|&(count, _)| count > 1);
    if !library.is("MPI_Initialized") {
        // MPICH would end the process here, with a message of its own.
        if let Some(launched) =
            several.filter(|_| launcher::is_open_mpi() && library.abi() == Abi::Mpich)
        {
            return Err(mismatch(launched));
        }
        type Init =
            unsafe extern "C" fn(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int) -> c_int;
        // SAFETY: it has this type, and takes null for the program's arguments.
        let status = unsafe {
            library.get::<Init>("MPI_Init_thread")?(
                null_mut(),
                null_mut(),
                constants.thread_serialized,
                &mut 0,
            )
        };
        if status != 0 {
            return Err(Unavailable(format!("MPI_Init_thread failed with the code {status}")));
        }
        *started = Arc::downgrade(own.insert(Arc::new(Started(library))));
    }
    drop(started);
    // SAFETY: it is a communicator of this library.
    let transport = unsafe { duplicate(library, constants.world, own) }?;
    several
        .filter(|_| transport.size() == 1)
        .map_or(Ok(transport), |launched| Err(mismatch(launched)))
}

/// A copy of the communicator with this handle.
///
/// # Safety
/// It must be an `MPI_Comm` of the MPI that the process has initialized, converted to an integer.
pub unsafe fn connect(handle: usize) -> Result<Box<dyn Transport>, Unavailable> {
    let missing = || {
        Unavailable(format!(
            "the process has loaded no MPI library of a known name; set {VARIABLE} to its libmpi"
        ))
    };
    let (library, started) = (Library::loaded().ok_or_else(missing)?, lock(&STARTED).upgrade());
    // SAFETY: the caller vouches for it.
    unsafe { duplicate(library, handle, started) }
}

/// # Safety
/// As for [`connect`].
unsafe fn duplicate(
    library: Library,
    handle: usize,
    started: Option<Arc<Started>>,
) -> Result<Box<dyn Transport>, Unavailable> {
    // SAFETY: the caller vouches for the handle, which has the type of its ABI.
    unsafe {
        Ok(match library.abi() {
            Abi::Mpich => Box::new(Communicator::<c_int>::new(library, handle, started)?),
            Abi::OpenMpi | Abi::Standard => {
                Box::new(Communicator::<usize>::new(library, handle, started)?)
            }
        })
    }
}

/// The type of a communicator, a datatype or a request.
trait Handle: Copy + Default + PartialEq + Send + 'static {
    fn new(value: usize) -> Self;
}

impl Handle for c_int {
    fn new(value: usize) -> Self {
        value as Self
    }
}

impl Handle for usize {
    fn new(value: usize) -> Self {
        value
    }
}

macro_rules! functions {
    ($($field:ident: $name:literal($($argument:ty),*);)*) => {
        struct Functions<H> {
            $($field: unsafe extern "C" fn($($argument),*) -> c_int),*
        }

        impl<H> Functions<H> {
            /// # Safety
            /// The library's handles must have the type `H`.
            unsafe fn of(library: Library) -> Result<Self, Unavailable> {
                // SAFETY: these are the types that the standard gives.
                unsafe { Ok(Self { $($field: library.get($name)?),* }) }
            }
        }
    };
}

functions! {
    is_inter: "MPI_Comm_test_inter"(H, *mut c_int);
    duplicate: "MPI_Comm_dup"(H, *mut H);
    free: "MPI_Comm_free"(*mut H);
    set_handler: "MPI_Comm_set_errhandler"(H, H);
    rank: "MPI_Comm_rank"(H, *mut c_int);
    size: "MPI_Comm_size"(H, *mut c_int);
    send: "MPI_Isend"(*mut c_void, c_int, H, c_int, c_int, H, *mut H);
    send_synchronous: "MPI_Issend"(*mut c_void, c_int, H, c_int, c_int, H, *mut H);
    receive: "MPI_Irecv"(*mut c_void, c_int, H, c_int, c_int, H, *mut H);
    test_some: "MPI_Testsome"(c_int, *mut H, *mut c_int, *mut c_int, *mut c_void);
    create_type: "MPI_Type_create_hindexed"(c_int, *const c_int, *const isize, H, *mut H);
    commit_type: "MPI_Type_commit"(*mut H);
    free_type: "MPI_Type_free"(*mut H);
}

/// A communicator that only cholla uses.
struct Communicator<H: Handle> {
    library: Library,
    functions: Functions<H>,
    constants: Constants,
    handle: H,
    rank: c_int,
    size: c_int,
    /// The unfinished messages, and their tokens.
    requests: Vec<H>,
    tokens: Vec<u32>,
    /// Workspace for the indices of finished requests, or the lengths of segments, and for their displacements.
    numbers: Vec<c_int>,
    displacements: Vec<isize>,
    _started: Option<Arc<Started>>,
}

fn check(library: Library, constants: &Constants) -> Result<(), Unavailable> {
    let reason = if library.is("MPI_Finalized") {
        "MPI has been finalized, and cannot start again; if cholla started it, keep a communicator until the end"
    } else if !library.is("MPI_Initialized") {
        "MPI has not been initialized"
    } else if library.ask("MPI_Query_thread") < constants.thread_serialized
        && !library.is("MPI_Is_thread_main")
    {
        "this thread may not call MPI; use the thread that initialized it, or ask for MPI_THREAD_SERIALIZED"
    } else {
        return Ok(());
    };
    Err(Unavailable(reason.into()))
}

impl<H: Handle> Communicator<H> {
    /// # Safety
    /// As for [`connect`], and the library's handles must have the type `H`.
    unsafe fn new(
        library: Library,
        original: usize,
        started: Option<Arc<Started>>,
    ) -> Result<Self, Unavailable> {
        let (constants, original) = (Constants::of(library)?, H::new(original));
        check(library, &constants)?;
        let (mut handle, mut rank, mut size, mut is_inter) = (H::default(), 0, 0, 0);
        // SAFETY: the caller vouches for the types and the handle. Copying waits for the other ranks, so it must not hold `CALLS`
        // if another thread is to make progress meanwhile; MPI then has `MPI_THREAD_MULTIPLE`.
        let functions = unsafe {
            let functions = Functions::<H>::of(library)?;
            let _call = (library.ask("MPI_Query_thread") <= constants.thread_serialized)
                .then(|| lock(&CALLS));
            let is_null = original == H::new(constants.null) || original == H::default();
            if is_null || (functions.is_inter)(original, &mut is_inter) != 0 || is_inter != 0 {
                return Err(Unavailable(
                    "the communicator must be an intracommunicator, and not null".into(),
                ));
            }
            let status = (functions.duplicate)(original, &mut handle);
            if status != 0 {
                return Err(Unavailable(format!("MPI_Comm_dup failed with the code {status}")));
            }
            (functions.set_handler)(handle, H::new(constants.errors_are_fatal));
            (functions.rank)(handle, &mut rank);
            (functions.size)(handle, &mut size);
            functions
        };
        let (requests, tokens, numbers, displacements) = Default::default();
        Ok(Self {
            library,
            functions,
            constants,
            handle,
            rank,
            size,
            requests,
            tokens,
            numbers,
            displacements,
            _started: started,
        })
    }
}

impl<H: Handle> Transport for Communicator<H> {
    fn rank(&self) -> usize {
        self.rank as usize
    }

    fn size(&self) -> usize {
        self.size as usize
    }

    fn host(&self) -> String {
        let _call = lock(&CALLS);
        self.library.text("MPI_Get_processor_name")
    }

    fn description(&self) -> String {
        self.library.text("MPI_Get_library_version")
    }

    fn check(&self) -> Result<(), Unavailable> {
        check(self.library, &self.constants)
    }

    fn reserve(&mut self, messages: usize, segments: usize) -> Result<(), OutOfMemory> {
        self.numbers.clear();
        self.displacements.clear();
        memory::reserve(&mut self.requests, messages)?;
        memory::reserve(&mut self.tokens, messages)?;
        memory::reserve(&mut self.numbers, messages.max(segments))?;
        memory::reserve(&mut self.displacements, segments)
    }

    unsafe fn start(
        &mut self,
        Envelope { direction, peer, tag }: Envelope,
        segments: &[Segment],
        token: u32,
    ) {
        let Self { functions, numbers: lengths, displacements, .. } = self;
        let first = segments.first().map_or(null_mut(), |segment| segment.start);
        lengths.clear();
        displacements.clear();
        for &Segment { start, len } in segments {
            let displacement = start.expose_provenance().wrapping_sub(first.addr()) as isize;
            let len = c_int::try_from(len).expect("a message is short enough");
            match (displacements.last(), lengths.last_mut()) {
                (Some(last), Some(length)) if last + *length as isize == displacement => {
                    *length += len
                }
                _ => {
                    displacements.push(displacement);
                    lengths.push(len);
                }
            }
        }
        let start = match direction {
            Direction::Send => functions.send,
            Direction::SynchronousSend => functions.send_synchronous,
            Direction::Receive => functions.receive,
        };
        let (mut datatype, mut request, _call) =
            (H::new(self.constants.byte), H::default(), lock(&CALLS));
        let is_derived = lengths.len() > 1;
        let count = if is_derived { 1 } else { lengths.first().copied().unwrap_or(0) };
        // SAFETY: the caller vouches for the segments. A datatype that is freed lasts until its message is finished.
        unsafe {
            if is_derived {
                let blocks = lengths.len() as c_int;
                let made = (functions.create_type)(
                    blocks,
                    lengths.as_ptr(),
                    displacements.as_ptr(),
                    datatype,
                    &mut datatype,
                );
                // These two follow the error handler of the caller's communicators, which may return.
                assert!(
                    made == 0 && (functions.commit_type)(&mut datatype) == 0,
                    "MPI cannot make a datatype"
                );
            }
            start(
                first.cast(),
                count,
                datatype,
                peer as c_int,
                tag.into(),
                self.handle,
                &mut request,
            );
            if is_derived {
                (functions.free_type)(&mut datatype);
            }
        }
        self.requests.push(request);
        self.tokens.push(token);
    }

    fn poll(&mut self, finished: &mut dyn FnMut(u32)) {
        let Self { requests, tokens, numbers: indices, .. } = self;
        let (mut count, statuses) = (0, without_provenance_mut(self.constants.statuses_ignore));
        indices.resize(requests.len(), 0);
        if !requests.is_empty() {
            let _call = lock(&CALLS);
            // SAFETY: there is room for an index for each request.
            unsafe {
                (self.functions.test_some)(
                    requests.len() as c_int,
                    requests.as_mut_ptr(),
                    &mut count,
                    indices.as_mut_ptr(),
                    statuses,
                )
            };
        }
        let indices = &mut indices[..count.max(0) as usize];
        indices.sort_unstable();
        for &index in indices.iter().rev() {
            requests.swap_remove(index as usize);
            finished(tokens.swap_remove(index as usize));
        }
    }
}

impl<H: Handle> Drop for Communicator<H> {
    fn drop(&mut self) {
        if self.check().is_ok() {
            let _call = lock(&CALLS);
            // SAFETY: it is this copy's last use.
            unsafe { (self.functions.free)(&mut self.handle) };
        }
    }
}

//! All that one factor holds on a GPU: memory, streams, events and library handles.
//!
//! Everything is made at the start, so running the operations again allocates nothing.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use cholla_kernels::{Real, Scalar};

use crate::ffi::call;
use crate::ffi::driver::{self, CUdeviceptr};
use crate::library::{Kind, Libraries, Operand};
use crate::op::SMALL_DIAGONAL_BLOCK;
use crate::program::Program;
use crate::{Block, Error, Gpu, Op, Queue, Result};

/// The alignment of what `cuMemAlloc` returns, and so the most that a library can expect.
const ALIGNMENT: usize = 256;

/// The sizes of a [`DeviceWorkspace`].
#[derive(Clone, Copy, Debug)]
pub struct Needs<'a> {
    /// The device's scalars.
    pub scalars: usize,
    /// The device's indices, which never change.
    pub indices: &'a [u32],
    /// The device's pivots.
    pub pivots: usize,
    /// Streams that may run any operation. They are numbered first.
    pub compute_streams: usize,
    /// Streams that call no library. They have the highest priority, so that their short kernels do not
    /// hold up the copies.
    pub copy_streams: usize,
    /// Events.
    pub events: usize,
    /// Every operation that will be queued.
    pub ops: &'a [Op],
}

/// An array on the device or the host.
#[derive(Clone, Copy, Default)]
pub(crate) struct Array {
    address: CUdeviceptr,
    len: usize,
    item_bytes: usize,
}

impl Array {
    /// The address of `len` items from `start` on, which must all be in the array.
    pub fn at(self, start: usize, len: usize) -> CUdeviceptr {
        assert!(start <= self.len && len <= self.len - start);
        self.address + (start * self.item_bytes) as u64
    }

    pub fn operand(self, block: Block) -> Operand {
        assert!(block.rows <= block.stride);
        let narrow = |size: usize| c_int::try_from(size).expect("a dimension has 31 bits");
        Operand {
            address: self.at(block.start, block.span()),
            stride: narrow(block.stride),
            rows: narrow(block.rows),
            columns: narrow(block.columns),
        }
    }
}

/// Memory, streams and events on one GPU, for one scalar type.
pub struct DeviceWorkspace {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) kind: Kind,
    pub(crate) program: Program,
    pub(crate) scalars: Array,
    pub(crate) indices: Array,
    pub(crate) pivots: Array,
    /// The host's scalars. Empty until they are pinned (page-locked).
    pub(crate) host: Array,
    pub(crate) streams: Vec<driver::CUstream>,
    pub(crate) events: Vec<driver::CUevent>,
    /// For each compute stream.
    pub(crate) libraries: Vec<Libraries>,
    /// For each compute stream, cuSOLVER's `info` and its workspace of `potrf_buffer_len` scalars.
    pub(crate) potrf_buffers: Vec<(CUdeviceptr, CUdeviceptr)>,
    pub(crate) potrf_buffer_len: c_int,
    allocations: Vec<CUdeviceptr>,
}

// SAFETY: the handles belong to the context, not to a thread, and each use enters the context.
unsafe impl Send for DeviceWorkspace {}
// SAFETY: every public method takes `&mut self`.
unsafe impl Sync for DeviceWorkspace {}

impl DeviceWorkspace {
    /// Allocates what is needed, and pins (page-locks) `host` so that copies go straight to and from it.
    ///
    /// # Safety
    /// `host` stays allocated until the workspace is dropped, and shares no page with the `host` of
    /// another workspace.
    pub unsafe fn new<T: Scalar>(gpu: Arc<Gpu>, needs: Needs, host: &mut [T]) -> Result<Self> {
        let (kind, entered) = (Kind::of::<T>(), gpu.context.enter()?);
        let mut workspace = Self {
            program: gpu.program(kind, &entered)?,
            gpu,
            kind,
            scalars: Array::default(),
            indices: Array::default(),
            pivots: Array::default(),
            host: Array::default(),
            streams: Vec::new(),
            events: Vec::new(),
            libraries: Vec::new(),
            potrf_buffers: Vec::new(),
            potrf_buffer_len: 0,
            allocations: Vec::new(),
        };
        workspace.make_streams(needs)?;
        workspace.make_arrays(needs)?;
        let (start, bytes) = (host.as_mut_ptr(), size_of_val(host));
        // SAFETY: the caller keeps the memory allocated for as long as it is registered.
        unsafe { call!(driver::cuMemHostRegister_v2(start.cast(), bytes, 0))? };
        workspace.host = Array { address: start as u64, len: host.len(), item_bytes: kind.bytes() };
        Ok(workspace)
    }

    fn make_streams(&mut self, needs: Needs) -> Result<()> {
        let non_blocking = driver::CU_STREAM_NON_BLOCKING;
        let untimed = driver::CU_EVENT_DISABLE_TIMING;
        let (mut ordinary, mut highest) = (0, 0);
        // SAFETY: the context is current, and `drop` ends the libraries before their streams.
        unsafe {
            call!(driver::cuCtxGetStreamPriorityRange(&mut ordinary, &mut highest))?;
            for index in 0..needs.compute_streams + needs.copy_streams {
                let (mut stream, computes) = (null_mut(), index < needs.compute_streams);
                let priority = if computes { ordinary } else { highest };
                call!(driver::cuStreamCreateWithPriority(&mut stream, non_blocking, priority))?;
                self.streams.push(stream);
                if computes {
                    self.libraries.push(Libraries::new(self.kind, stream)?);
                }
            }
            for _ in 0..needs.events {
                let mut event = null_mut();
                call!(driver::cuEventCreate(&mut event, untimed))?;
                self.events.push(event);
            }
        }
        Ok(())
    }

    fn make_arrays(&mut self, needs: Needs) -> Result<()> {
        let (kind, mut free, mut total) = (self.kind, 0, 0);
        // SAFETY: the context is current, and the results go to locals.
        unsafe { call!(driver::cuMemGetInfo_v2(&mut free, &mut total))? };
        let index_bytes = size_of_val(needs.indices);
        let needed = needs.scalars * kind.bytes() + index_bytes + needs.pivots * kind.real_bytes();
        let refusal = Error::OutOfMemory { needed: needed as u64, free: free as u64 };
        self.scalars = self.allocate(needs.scalars, kind.bytes(), &refusal)?;
        self.indices = self.allocate(needs.indices.len(), size_of::<u32>(), &refusal)?;
        self.pivots = self.allocate(needs.pivots, kind.real_bytes(), &refusal)?;

        for op in needs.ops {
            if let Op::Potrf { diagonal, .. } = *op
                && diagonal.rows > SMALL_DIAGONAL_BLOCK
            {
                let len = self.libraries[0].potrf_workspace(self.scalars.operand(diagonal))?;
                self.potrf_buffer_len = self.potrf_buffer_len.max(len);
            }
        }
        for _ in 0..needs.compute_streams {
            let bytes = ALIGNMENT + self.potrf_buffer_len.max(1) as usize * kind.bytes();
            let array = self.allocate(bytes, 1, &refusal)?;
            self.potrf_buffers.push((array.at(0, 4), array.at(ALIGNMENT, 0)));
        }

        let (from, to, stream) = (needs.indices.as_ptr(), self.indices.address, self.streams[0]);
        // SAFETY: both arrays have these bytes, and the copy ends before the borrow does.
        unsafe {
            call!(driver::cuMemcpyHtoDAsync_v2(to, from.cast(), index_bytes, stream))?;
            call!(driver::cuStreamSynchronize(stream))
        }
    }

    fn allocate(&mut self, len: usize, item_bytes: usize, refusal: &Error) -> Result<Array> {
        let mut address = 0;
        // SAFETY: the context is current. A size of zero would be refused.
        match unsafe { driver::cuMemAlloc_v2(&mut address, len.max(1) * item_bytes) } {
            status if driver::is_out_of_memory(status) => return Err(refusal.clone()),
            status => status.check()?,
        }
        self.allocations.push(address);
        Ok(Array { address, len, item_bytes })
    }

    /// Lets `feed` queue work from this thread, waits until every stream is idle, and copies out
    /// the pivots. The streams are idle on return whatever happened, even a panic.
    pub fn run<R: Real>(
        &mut self,
        pivots: &mut [R],
        feed: impl FnOnce(&Queue) -> Result<()>,
    ) -> Result<()> {
        assert_eq!(size_of::<R>(), self.kind.real_bytes());
        let queue = Queue::new(self)?;
        feed(&queue)?;
        queue.drain()?;
        let (from, stream) = (self.pivots.at(0, pivots.len()), self.streams[0]);
        let (to, bytes) = (pivots.as_mut_ptr().cast(), size_of_val(pivots));
        // SAFETY: both arrays have these bytes, and the copy ends before the borrow does.
        unsafe {
            call!(driver::cuMemcpyDtoHAsync_v2(to, from, bytes, stream))?;
            call!(driver::cuStreamSynchronize(stream))
        }
    }
}

impl Drop for DeviceWorkspace {
    /// Failures are ignored: they mean that the context is lost, and all of this with it.
    fn drop(&mut self) {
        let Ok(_entered) = self.gpu.context.enter() else {
            return std::mem::forget(std::mem::take(&mut self.libraries));
        };
        self.libraries.clear();
        // SAFETY: no stream has work, and each handle is alive and ends here.
        unsafe {
            self.events.iter().for_each(|&event| _ = driver::cuEventDestroy_v2(event));
            self.streams.iter().for_each(|&stream| _ = driver::cuStreamDestroy_v2(stream));
            self.allocations.iter().for_each(|&address| _ = driver::cuMemFree_v2(address));
            if self.host.address != 0 {
                driver::cuMemHostUnregister(self.host.address as _);
            }
        }
    }
}

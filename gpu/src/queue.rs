//! From an operation to the calls that put it on a stream. None of them waits for the device.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys as driver;

use crate::device::Entered;
use crate::error::call;
use crate::op::SMALL_TRIANGLE;
use crate::program::Kernel;
use crate::{Block, DeviceWorkspace, Op, Result, SmallUpdate, StagedPanel, Target};

// As in `kernels.cu`, which gives the reasons.
const THREADS: usize = 256;
const STRIP: usize = 16;
const TILE: usize = 64;

/// A lease's streams, on the thread that holds its context.
pub struct Queue<'a> {
    device_workspace: &'a DeviceWorkspace,
    _entered: Entered,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(device_workspace: &'a DeviceWorkspace) -> Result<Self> {
        Ok(Self { device_workspace, _entered: device_workspace.gpu.context.enter()? })
    }

    /// Makes `event` stand for all that `stream` has been given so far.
    pub fn signal(&self, stream: usize, event: usize) -> Result<()> {
        let device_workspace = self.device_workspace;
        // SAFETY: both handles are alive.
        unsafe {
            call!(driver::cuEventRecord(
                device_workspace.events[event],
                device_workspace.streams[stream]
            ))
        }
    }

    /// Holds back the later work of `stream` until what `event` now stands for is done.
    pub fn wait(&self, stream: usize, event: usize) -> Result<()> {
        let device_workspace = self.device_workspace;
        // SAFETY: both handles are alive.
        unsafe {
            call!(driver::cuStreamWaitEvent(
                device_workspace.streams[stream],
                device_workspace.events[event],
                0
            ))
        }
    }

    /// Queues an operation.
    ///
    /// # Safety
    /// Until the run ends, the host must not touch the scalars of an [`StagedPanel`]. The indices must
    /// hold what the operation says that they do; all other places are checked.
    pub unsafe fn push(&self, stream: usize, op: &Op) -> Result<()> {
        let DeviceWorkspace { scalars, indices, libraries, .. } = self.device_workspace;
        let operand = |block| scalars.operand(block);
        match *op {
            Op::Clear(block) => {
                let (bytes, stream) =
                    (self.bytes(block.span()), self.device_workspace.streams[stream]);
                // SAFETY: the block is checked.
                unsafe { call!(driver::cuMemsetD8Async(operand(block).address, 0, bytes, stream)) }
            }
            Op::Upload { staged, first_row, places, block } => {
                self.upload(stream, staged, first_row, places, block)
            }
            Op::Download { block, staged } => self.download(stream, block, staged),
            Op::Herk { a, c, accumulates } => {
                libraries[stream].herk(operand(a), operand(c), accumulates)
            }
            Op::Gemm { a, b, c, accumulates } => {
                libraries[stream].gemm(operand(a), operand(b), operand(c), accumulates)
            }
            Op::Trsm { triangle, rows } => libraries[stream].trsm(operand(triangle), operand(rows)),
            Op::Scatter { product, rows, columns, target } => {
                let rows = [indices.at(rows, product.rows), product.rows as u64];
                let columns = [indices.at(columns, product.columns), product.columns as u64];
                let grid = strips(product.rows, product.columns);
                let words: [&[u64]; 4] =
                    [&self.block(product), &rows, &columns, &self.target(target)];
                self.launch(stream, Kernel::Scatter, grid, &words)
            }
            Op::UpdateMany { ref updates, target, .. } => {
                let arrays = [scalars.at(0, 0), indices.at(0, 0)];
                let count = updates.len() / SmallUpdate::WORDS;
                let updates = [indices.at(updates.start, updates.len()), count as u64];
                let Block { rows, columns, .. } = target.block;
                let grid = [rows.div_ceil(TILE), columns.div_ceil(TILE)];
                let words: [&[u64]; 4] =
                    [&arrays, &updates, &self.target(target), &[columns as u64]];
                self.launch(stream, Kernel::UpdateMany, grid, &words)
            }
            Op::Potrf { triangle, scratch, pivots } => {
                self.potrf(stream, triangle, scratch, pivots)
            }
        }
    }

    fn upload(
        &self,
        stream: usize,
        staged: StagedPanel,
        first_row: usize,
        places: Option<usize>,
        block: Block,
    ) -> Result<()> {
        let (device_workspace, part, shape) =
            (self.device_workspace, staged.part(first_row), staged.shape);
        assert!(shape.width <= block.columns && shape.height - first_row <= block.rows);
        let from = device_workspace.host.at(staged.host + part.start, part.len());
        let staging = device_workspace.scalars.at(staged.staging, part.len());
        let (bytes, handle) = (self.bytes(part.len()), device_workspace.streams[stream]);
        // SAFETY: both ranges are checked, and the caller of `push` vouches for the host's.
        unsafe { call!(driver::cuMemcpyHtoDAsync_v2(staging, from as _, bytes, handle))? };
        let places = places.map_or(0, |places| device_workspace.indices.at(places, shape.height));
        let rows = [part.start as u64, first_row as u64, places];
        let grid = strips(shape.height - first_row, shape.width);
        let words: [&[u64]; 4] = [&[staging], &layout(staged), &rows, &self.block(block)];
        self.launch(stream, Kernel::Unpack, grid, &words)
    }

    fn download(&self, stream: usize, block: Block, staged: StagedPanel) -> Result<()> {
        let (device_workspace, len, shape) =
            (self.device_workspace, staged.part(0).len(), staged.shape);
        assert!(shape.width == block.columns && shape.height == block.rows);
        let (staging, to) = (
            device_workspace.scalars.at(staged.staging, len),
            device_workspace.host.at(staged.host, len),
        );
        let grid = strips(shape.height.next_multiple_of(staged.lanes), shape.width);
        self.launch(
            stream,
            Kernel::Pack,
            grid,
            &[&[staging], &layout(staged), &self.block(block)],
        )?;
        let (bytes, handle) = (self.bytes(len), device_workspace.streams[stream]);
        // SAFETY: both ranges are checked, and the caller of `push` vouches for the host's.
        unsafe { call!(driver::cuMemcpyDtoHAsync_v2(to as _, staging, bytes, handle)) }
    }

    fn potrf(&self, stream: usize, triangle: Block, scratch: usize, pivots: usize) -> Result<()> {
        let (device_workspace, order) = (self.device_workspace, triangle.rows);
        assert_eq!(triangle.columns, order);
        let (block, (info, workspace)) =
            (self.block(triangle), device_workspace.workspaces[stream]);
        let mut saved = 0;
        if order > SMALL_TRIANGLE {
            saved = device_workspace.scalars.at(scratch, order * order);
            let words: [&[u64]; 2] = [&block, &[order as u64, saved]];
            self.launch(stream, Kernel::SaveTriangle, strips(order, order), &words)?;
            let triangle = device_workspace.scalars.operand(triangle);
            device_workspace.libraries[stream].potrf(
                triangle,
                workspace,
                device_workspace.workspace_len,
                info,
            )?;
        }
        let rest = [order as u64, saved, info, device_workspace.pivots.at(pivots, order)];
        self.launch(stream, Kernel::FactorTriangle, [1, 1], &[&block, &rest])
    }

    /// The kernel's parameters are the `words`, end to end.
    fn launch(
        &self,
        stream: usize,
        kernel: Kernel,
        grid: [usize; 2],
        words: &[&[u64]],
    ) -> Result<()> {
        let mut parameters = [null_mut::<c_void>(); 12];
        for (index, word) in words.iter().copied().flatten().enumerate() {
            parameters[index] = std::ptr::from_ref(word).cast_mut().cast();
        }
        let (function, [x, y]) =
            (self.device_workspace.program.function(kernel), grid.map(|side| side as u32));
        let (stream, parameters) = (self.device_workspace.streams[stream], parameters.as_mut_ptr());
        // SAFETY: each parameter is a 64-bit word, which the driver copies during the call.
        unsafe {
            call!(driver::cuLaunchKernel(
                function,
                x,
                y,
                1,
                THREADS as u32,
                1,
                1,
                0,
                stream,
                parameters,
                null_mut()
            ))
        }
    }

    fn bytes(&self, scalars: usize) -> usize {
        scalars * self.device_workspace.kind.bytes()
    }

    fn block(&self, block: Block) -> [u64; 2] {
        [self.device_workspace.scalars.operand(block).address, block.stride as u64]
    }

    fn target(&self, Target { block, rows }: Target) -> [u64; 4] {
        let [address, stride] = self.block(block);
        [address, stride, self.device_workspace.indices.at(rows, block.rows), block.rows as u64]
    }

    /// Waits for every stream, even after one has failed.
    pub(crate) fn drain(&self) -> Result<()> {
        let mut result = Ok(());
        for &stream in &self.device_workspace.streams {
            // SAFETY: the stream is alive.
            result = result.and(unsafe { call!(driver::cuStreamSynchronize(stream)) });
        }
        result
    }
}

impl Drop for Queue<'_> {
    /// No copy may outlive the run, and a failure has been reported by now.
    fn drop(&mut self) {
        self.drain().ok();
    }
}

/// The grid of a kernel that only moves numbers.
fn strips(rows: usize, columns: usize) -> [usize; 2] {
    [rows.div_ceil(THREADS), columns.div_ceil(STRIP)]
}

fn layout(StagedPanel { shape, lanes, .. }: StagedPanel) -> [u64; 3] {
    [shape.width as u64, shape.height as u64, if shape.packed { lanes as u64 } else { 0 }]
}

//! Batched kronmult on a stream.
//!
//! A [`Load`] is part of a batch with all its numbers. It takes one copy to the GPU, one launch for
//! each factor of its longest item, and one copy back. Shorter items start in a later launch, so that
//! all end in the last one. That launch adds the items of one sum in order, so there are no atomics and
//! results repeat bit for bit.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cholla_kernels::Scalar;
use cholla_support::memory::{self, OutOfMemory};

use crate::ffi::call;
use crate::ffi::driver::{self, CUdeviceptr};
use crate::library::Kind;
use crate::program::Kernel;
use crate::{Error, Gpu, Result};

/// As in `kernels.cu`.
const THREADS: usize = 256;

/// The most factors of an item.
const STEPS: usize = 6;

/// The most scalars that a load may take on the GPU, since its offsets have 32 bits.
pub const LARGEST_LOAD: usize = u32::MAX as usize;

/// One product along one index. In the kernel it is five words, in this order.
#[derive(Clone, Copy)]
struct Term {
    a: usize,
    rows: usize,
    columns: usize,
    inner: usize,
    /// Among the inputs, or else among the results of the step before.
    x: usize,
    is_input: bool,
}

/// One launch, which multiplies each item by one of its factors (a mode product). Invariant: every term
/// of a vector has that vector's length, and reads only what exists.
#[derive(Default)]
struct ModeProduct {
    /// For each vector that it makes, where that ends and where its terms end.
    vectors: Vec<[usize; 2]>,
    terms: Vec<Term>,
}

impl ModeProduct {
    fn len(&self) -> usize {
        self.vectors.last().map_or(0, |vector| vector[0])
    }
}

/// Sums of Kronecker products with vectors.
pub struct Load<T> {
    inputs: Vec<T>,
    /// The first makes the sums, and runs last.
    steps: [ModeProduct; STEPS],
}

impl<T: Scalar> Default for Load<T> {
    fn default() -> Self {
        Self { inputs: Vec::new(), steps: Default::default() }
    }
}

impl<T: Scalar> Load<T> {
    /// Adds (A₁ ⊗ … ⊗ A_d)·x to a new sum or to the last one. `numbers` are each factor by columns, and
    /// then x. Panics unless there are one to six shapes, none empty, that fit the numbers and the sum.
    pub fn push(
        &mut self,
        shapes: &[[usize; 2]],
        numbers: impl Iterator<Item = T>,
        starts_sum: bool,
    ) -> Result<(), OutOfMemory> {
        let longest = shapes.iter().fold(1usize, |len, [m, n]| len.saturating_mul(*m.max(n)));
        assert!((1..=STEPS).contains(&shapes.len()) && longest <= LARGEST_LOAD);
        let mut a = self.inputs.len() + shapes.iter().map(|[m, n]| m * n).sum::<usize>();
        let (mut x, mut len) = (a, shapes.iter().map(|shape| shape[1]).product::<usize>());
        let missing = x + len - self.inputs.len();
        memory::reserve(&mut self.inputs, missing)?;
        self.inputs.extend(numbers);
        assert!(self.inputs.len() == x + len && !shapes.as_flattened().contains(&0));
        let mut inner = 1;
        for (index, &[rows, columns]) in shapes.iter().enumerate().rev() {
            let (step, is_input) = (&mut self.steps[index], index + 1 == shapes.len());
            (a, len) = (a - rows * columns, len / columns * rows);
            memory::reserve(&mut step.vectors, 1)?;
            memory::push(&mut step.terms, Term { a, rows, columns, inner, x, is_input })?;
            if index == 0 && !starts_sum {
                let [end, _] = step.vectors.pop().expect("there is a sum to add to");
                assert!(end == step.len() + len);
            }
            (x, inner) = (step.len(), inner * rows);
            step.vectors.push([x + len, step.terms.len()]);
        }
        Ok(())
    }

    /// The scalars that it takes on the GPU: its inputs, and two buffers in which the steps alternate.
    pub fn scalars(&self) -> usize {
        self.inputs.len() + 2 * self.widest()
    }

    fn widest(&self) -> usize {
        self.steps.iter().map(ModeProduct::len).max().unwrap_or(0)
    }

    /// Where the results of a step lie.
    fn result_offset(&self, step: usize) -> usize {
        self.inputs.len() + step % 2 * self.widest()
    }

    /// For each step in turn: its vectors' ends, their terms' ends, and the terms.
    fn words(&self) -> Vec<u32> {
        let of_step = |(index, step): (usize, &ModeProduct)| {
            let before = self.result_offset(index + 1);
            let ends = (0..2).flat_map(|part| step.vectors.iter().map(move |vector| vector[part]));
            let terms = step.terms.iter().flat_map(|term| {
                let x = if term.is_input { term.x } else { before + term.x };
                [term.a, term.rows, term.columns, term.inner, x]
            });
            ends.chain(terms).map(|word| word as u32).collect::<Vec<_>>()
        };
        self.steps.iter().enumerate().flat_map(of_step).collect()
    }
}

/// A stream and its memory, which work on one load at a time.
pub struct KronmultStream<T> {
    gpu: Arc<Gpu>,
    stream: driver::CUstream,
    memory: CUdeviceptr,
    bytes: usize,
    /// What the stream may still be reading.
    started: Option<(Load<T>, Vec<u32>)>,
}

impl<T: Scalar> KronmultStream<T> {
    /// An idle stream.
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let (_entered, mut stream) = (gpu.context.enter()?, null_mut());
        let non_blocking = driver::CU_STREAM_NON_BLOCKING;
        // SAFETY: the context is current, and the result goes to a local.
        unsafe { call!(driver::cuStreamCreateWithPriority(&mut stream, non_blocking, 0))? };
        Ok(Self { gpu, stream, memory: 0, bytes: 0, started: None })
    }

    /// Queues a load, and does not wait for it. Panics unless the stream is idle, and the load has some
    /// scalars but no more than [`LARGEST_LOAD`].
    pub fn start(&mut self, load: Load<T>) -> Result<()> {
        assert!(self.started.is_none() && (1..=LARGEST_LOAD).contains(&load.scalars()));
        let entered = self.gpu.context.enter()?;
        let kernel = self.gpu.program(Kind::of::<T>(), &entered)?.function(Kernel::KronmultStep);
        let (words, scalar_bytes) = (load.words(), load.scalars() * size_of::<T>());
        self.reserve(scalar_bytes + size_of_val(&words[..]))?;
        let (scalars, stream, table) =
            (self.memory, self.stream, self.memory + scalar_bytes as u64);
        let (load, words) = &*self.started.insert((load, words));
        // SAFETY: the memory is large enough for both, and `started` keeps them until the stream is idle.
        unsafe {
            let (inputs, input_bytes) =
                (load.inputs.as_ptr().cast(), size_of_val(&load.inputs[..]));
            call!(driver::cuMemcpyHtoDAsync_v2(scalars, inputs, input_bytes, stream))?;
            call!(driver::cuMemcpyHtoDAsync_v2(
                table,
                words.as_ptr().cast(),
                4 * words.len(),
                stream
            ))?;
        }
        let mut ends = table + 4 * words.len() as u64;
        for (index, step) in load.steps.iter().enumerate().rev().filter(|step| step.1.len() > 0) {
            let count = step.vectors.len() as u64;
            ends -= 4 * (2 * count + 5 * step.terms.len() as u64);
            let values = [
                scalars,
                load.result_offset(index) as u64,
                ends,
                ends + 4 * count,
                count,
                ends + 8 * count,
            ];
            let mut parameters =
                values.each_ref().map(|word| std::ptr::from_ref(word).cast_mut().cast::<c_void>());
            let (blocks, parameters) =
                (step.len().div_ceil(THREADS) as u32, parameters.as_mut_ptr());
            // SAFETY: a step's invariant. Each parameter is a 64-bit word, copied during the call.
            unsafe {
                call!(driver::cuLaunchKernel(
                    kernel,
                    blocks,
                    1,
                    1,
                    THREADS as u32,
                    1,
                    1,
                    0,
                    stream,
                    parameters,
                    null_mut()
                ))?;
            }
        }
        Ok(())
    }

    /// Waits for the load that was started, and writes its sums end to end. Panics unless they fill `sums`.
    pub fn finish(&mut self, sums: &mut [T]) -> Result<()> {
        let (load, _) = self.started.as_ref().expect("a load was started");
        assert!(sums.len() == load.steps[0].len());
        let (_entered, bytes) = (self.gpu.context.enter()?, size_of_val(sums));
        let from = self.memory + (load.result_offset(0) * size_of::<T>()) as u64;
        // SAFETY: both arrays have these bytes, and the copy ends before the borrow does.
        unsafe {
            let copy = call!(driver::cuMemcpyDtoHAsync_v2(
                sums.as_mut_ptr().cast(),
                from,
                bytes,
                self.stream
            ));
            copy.and(call!(driver::cuStreamSynchronize(self.stream)))?;
        }
        self.started = None;
        Ok(())
    }

    /// Grows the device memory. The stream must be idle, and the context current.
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let (old, mut free, mut total) = (std::mem::take(&mut self.memory), 0, 0);
        // SAFETY: nothing uses the old memory, and the results go to variables of the right types.
        unsafe {
            if std::mem::take(&mut self.bytes) > 0 {
                call!(driver::cuMemFree_v2(old))?;
            }
            call!(driver::cuMemGetInfo_v2(&mut free, &mut total))?;
            match driver::cuMemAlloc_v2(&mut self.memory, bytes) {
                status if driver::is_out_of_memory(status) => {
                    return Err(Error::OutOfMemory { needed: bytes as u64, free: free as u64 });
                }
                status => status.check()?,
            }
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl<T> Drop for KronmultStream<T> {
    /// Failures are ignored: they mean that the context is lost, and all of this with it.
    fn drop(&mut self) {
        let Ok(_entered) = self.gpu.context.enter() else { return };
        // SAFETY: each handle is alive, and ends after the stream's last work.
        unsafe {
            driver::cuStreamSynchronize(self.stream);
            driver::cuStreamDestroy_v2(self.stream);
            if self.bytes > 0 {
                driver::cuMemFree_v2(self.memory);
            }
        }
    }
}

//! The dense-block operations of the cholla sparse Cholesky solver, on CUDA streams.
//!
//! NVIDIA's libraries are loaded when first needed, so a build needs none of them and runs with or
//! without a GPU. The caller plans its work as plain data: a list of [`Op`]s on one array of device
//! scalars. A [`DeviceWorkspace`] allocates that array once, and queues the operations on its streams
//! as often as it is asked. This crate knows nothing of the elimination tree.
//!
//! | file | its job |
//! | --- | --- |
//! | `device` | Finds the libraries and the GPUs; one context for each. |
//! | `ffi` | Loads the four CUDA libraries, and declares the functions that are called. |
//! | `op` | The operations, and what a list of them costs. |
//! | `workspace`, `queue` | Memory, streams and events; from an operation to its calls. |
//! | `library` | cuBLAS and cuSOLVER for the four scalar types. |
//! | `program`, `kernels.cu` | cholla's own kernels, and their compilation by NVRTC. |
//! | `kronmult`, `kronmult.cu` | Batches of Kronecker products, on streams of their own. |
//! | `chunks` | Cuts a block into chunks that fit a memory budget. |

mod chunks;
mod device;
mod error;
mod ffi;
mod kronmult;
mod library;
mod op;
mod program;
mod queue;
mod workspace;

pub use chunks::{ChunkOrder, Side, Triangle};
pub use device::{Gpu, GpuInfo, gpus};
pub use error::{Error, Result};
pub use kronmult::{KronmultStream, LARGEST_LOAD, Load};
pub use op::{Block, Op, SmallUpdate, StagedPanel, TargetBlock, Totals, WIDE};
pub use program::compile;
pub use queue::Queue;
pub use workspace::{DeviceWorkspace, Needs};

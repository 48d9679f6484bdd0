//! The dense-block operations of the cholla sparse Cholesky solver, on CUDA streams.
//!
//! NVIDIA's libraries are loaded when first needed, so a build needs none of them and runs with or
//! without a card. The caller plans its work as plain data: a list of [`Op`]s on one array of device
//! scalars. A [`Lease`] allocates that array once, and queues the operations on its streams as
//! often as it is asked. Nothing here knows of trees.
//!
//! | file | its job |
//! | --- | --- |
//! | `card` | Finds the libraries and the cards; one context for each. |
//! | `op` | The operations, and what a list of them costs. |
//! | `lease`, `queue` | Memory, streams and events; from an operation to its calls. |
//! | `library` | cuBLAS and cuSOLVER for the four scalar types. |
//! | `program`, `kernels.cu` | cholla's own kernels, and their compilation by NVRTC. |
//! | `kronmult`, `kronmult.cu` | Batches of Kronecker products, on streams of their own. |
//! | `chunks` | The panel iterator. |

mod card;
mod chunks;
mod error;
mod kronmult;
mod lease;
mod library;
mod op;
mod program;
mod queue;

pub use card::{Card, CardInfo, cards};
pub use chunks::{Side, Sweep, Triangle};
pub use error::{Error, Result};
pub use kronmult::{KronmultStream, LARGEST_LOAD, Load};
pub use lease::{Lease, Needs};
pub use op::{Block, Image, Op, SmallUpdate, Target, Totals, WIDE};
pub use program::compile;
pub use queue::Queue;

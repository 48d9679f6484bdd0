//! Memory and small data structures that the crates of the cholla sparse Cholesky solver share.

mod buffer;
mod counting;
mod jagged;
pub mod memory;
mod shared;

pub use buffer::Buffer;
pub use counting::{Counts, Cursors, Offset};
pub use jagged::Jagged;
pub use shared::Shared;

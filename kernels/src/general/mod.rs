//! Products of column-major matrices, read from the caller's own memory without packing.
//!
//! They serve [`kronecker`](crate::kronecker) products and the bases of Krylov methods, whose
//! operands are so small or so thin that packing would cost more than it saves.

mod block;
pub(crate) mod inner;
mod interface;
pub(crate) mod product;
pub(crate) mod shallow;

pub use block::{Block, BlockMut};
pub use interface::{Products, Store};
pub(crate) use product::Product;

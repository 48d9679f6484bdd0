//! Products of matrices that lie by columns in the caller's own memory, with no packing.
//!
//! They serve [`kronecker`](crate::kronecker) products and the bases of Krylov methods, whose
//! operands are too small or too thin to repay a copy.

mod block;
pub(crate) mod inner;
mod interface;
pub(crate) mod product;
pub(crate) mod shallow;

pub use block::{Block, BlockMut};
pub use interface::{Products, Store};
pub(crate) use product::Product;

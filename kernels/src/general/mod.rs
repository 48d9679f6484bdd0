//! Products of matrices that lie by columns in the caller's own memory, with no packing.
//!
//! They serve [`kronecker`](crate::kronecker) products and the bases of Krylov methods, whose
//! operands are too small or too thin to repay a copy.

mod block;
mod inner;
mod product;
mod shallow;
mod table;

pub use block::{Block, BlockMut};
pub(crate) use product::Product;
pub(crate) use table::Tabled;
pub use table::{Products, Store};

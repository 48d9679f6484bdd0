//! Fill-reducing orderings and supernode trees.
#![allow(dead_code)]

mod error;
mod graph;
mod jagged;
mod permutation;
mod pieces;

pub use error::Error;
pub use graph::Graph;
pub use jagged::Jagged;
pub use permutation::{InvalidPermutation, Permutation};

/// Stands for "no such index" inside flat arrays, such as the parent of a root.
pub const NONE: u32 = u32::MAX;

//! Sparse matrices: borrowed views, the owned type, and the pattern that an analysis keeps.
//!
//! Compressed storage lists the entries of each *major* (a column in CSC form, a row in CSR form) by
//! their *minor* index. An entry's *position* is its index in the array of values. The *mirror image*
//! of entry (i, j) is entry (j, i).

mod agreement;
mod analysed;
mod copy;
pub(crate) mod dense;
mod future;
pub mod generate;
mod hermitian;
mod interop;
mod mass_mean;
mod mean;
mod owned;
mod pairs;
mod product;
mod rounded;
mod singletons;
mod storage;
mod symmetry;
#[cfg(test)]
mod tests;
mod values;
mod view;

pub(crate) use agreement::{MOST_NEIGHBOURS, Mirrored, real_diagonal, tolerance};
pub(crate) use analysed::{AnalysedPattern, pieces};
pub(crate) use copy::PatternCopy;
pub(crate) use hermitian::{Pair, lower_triangle};
pub(crate) use mass_mean::{diagonal_roots, take_close_means};
pub(crate) use owned::Coordinates;
pub use owned::SparseMatrix;
pub(crate) use product::{InRow, Rectangle, SparseRows, Sum, TriangleProduct};
pub use rounded::DoubleScalar;
pub use singletons::Singletons;
pub(crate) use symmetry::{either_symmetry, nearer_symmetry};
pub(crate) use values::ValueScratch;
pub use view::{AsMatrix, AsPattern, Index, MatrixRef, PatternRef};

use cholla_support::memory;

use crate::{Error, Result, Triangle};

/// The most rows or columns that a matrix may have: 2³¹ − 1.
pub const MAX_ORDER: usize = i32::MAX as usize;

/// The most entries that a sparse matrix may store: 2³² − 2. A factor may hold more.
pub const MAX_ENTRIES: usize = u32::MAX as usize - 1;

pub(crate) fn check_shape(rows: u64, columns: u64) -> Result<()> {
    Error::check_limit("rows", rows, MAX_ORDER)?;
    Error::check_limit("columns", columns, MAX_ORDER)
}

pub(crate) fn check_entries(entries: u64) -> Result<()> {
    Error::check_limit("stored entries", entries, MAX_ENTRIES)
}

pub(crate) fn check_square(rows: usize, columns: usize) -> Result<()> {
    if rows == columns { Ok(()) } else { Err(Error::NotSquare { rows, columns }) }
}

/// Like `Vec::resize`, but running out of memory is an error.
pub(crate) fn resize<T: Clone>(items: &mut Vec<T>, len: usize, value: T) -> Result<()> {
    memory::reserve(items, len.saturating_sub(items.len()))?;
    items.resize(len, value);
    Ok(())
}

/// Frees a large temporary array so that its pages go back to the system.
///
/// When glibc frees a mapped block, it raises its mmap threshold to that size. Later blocks then come
/// from its heap, which seldom shrinks. Shrinking the block first leaves the threshold unchanged.
pub(crate) fn release<T>(mut items: Vec<T>) {
    items.clear();
    items.shrink_to(1);
    // The optimizer may otherwise merge the two calls to the allocator.
    std::hint::black_box(&items);
}

//! The matrix as the engine reads it: compressed index slices, and numbers in the same order.

use std::ops::Range;

use cholla_kernels::{Real, Scalar};

/// In [`Pattern::mirrors`], an entry above the diagonal whose mirror image stands for it.
pub const UNUSED: u32 = u32::MAX - 1;

/// A valid square pattern in compressed rows or columns. It may have duplicates, in any order.
#[derive(Clone, Copy, Debug)]
pub struct Pattern<'a> {
    /// Whether the major index is the row.
    pub by_rows: bool,
    /// Where each row or column starts, and then where the last one ends.
    pub starts: &'a [u32],
    /// The minor index of each entry.
    pub indices: &'a [u32],
    /// If both triangles are stored, a number for each entry. Only [`UNUSED`] matters here.
    pub mirrors: Option<&'a [u32]>,
    /// Whether every diagonal entry is stored.
    pub has_whole_diagonal: bool,
}

/// A Hermitian matrix.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    /// The pattern that the plan was made from.
    pub pattern: Pattern<'a>,
    /// A number for each of its entries.
    pub values: &'a [T],
}

impl Pattern<'_> {
    /// The number of rows.
    pub fn order(self) -> usize {
        self.starts.len() - 1
    }

    /// Calls `visit(position, row, column)` for the entries of `majors` that make up the matrix:
    /// `values[position]` is a summand of `A[row, column]`. Each pair off the diagonal is covered
    /// from one triangle only, the lower if it is stored there.
    #[inline(always)]
    pub fn for_each_used_entry(self, majors: Range<usize>, mut visit: impl FnMut(u32, u32, u32)) {
        for major in majors {
            let (start, end) = (self.starts[major], self.starts[major + 1]);
            let major = major as u32;
            for (position, &minor) in (start..end).zip(&self.indices[start as usize..end as usize])
            {
                if self.mirrors.is_some_and(|mirrors| mirrors[position as usize] == UNUSED) {
                    continue;
                }
                let (row, column) = if self.by_rows { (major, minor) } else { (minor, major) };
                visit(position, row, column);
            }
        }
    }

    /// Calls `visit(position, row, column)` for the other entries, whose mirror images stand for them.
    pub fn for_each_unused_entry(self, mut visit: impl FnMut(usize, usize, usize)) {
        let Some(mirrors) = self.mirrors else { return };
        for (major, ends) in self.starts.windows(2).enumerate() {
            let positions = ends[0] as usize..ends[1] as usize;
            for position in positions.filter(|&position| mirrors[position] == UNUSED) {
                let minor = self.indices[position] as usize;
                let (row, column) = if self.by_rows { (major, minor) } else { (minor, major) };
                visit(position, row, column);
            }
        }
    }

    /// Writes the real parts of the diagonal entries from row `first` on, with zero where one is absent.
    pub fn diagonal<T: Scalar>(self, first: usize, values: &[T], diagonal: &mut [f64]) {
        diagonal.fill(0.0);
        self.for_each_used_entry(first..first + diagonal.len(), |position, row, column| {
            if row == column {
                diagonal[row as usize - first] += values[position as usize].re().to_f64();
            }
        });
    }
}

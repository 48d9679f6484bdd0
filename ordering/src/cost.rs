//! The size of a factor, and a model of the time that it takes. The model reads no clock and no
//! thread count, so that the same matrix always gets the same order.

use std::ops::AddAssign;

/// A factorization's dense rate on two AVX2 cores: 55 GFLOP/s.
pub(crate) const SECONDS_PER_OPERATION: f64 = 1.0 / 55e9;

/// What a factorization and a solve spend on each entry of L apart from arithmetic: clearing, indexing,
/// reading.
const SECONDS_PER_ENTRY: f64 = 4e-9;

/// Σcⱼ and Σcⱼ² over some columns of L, where cⱼ counts column j with its diagonal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    pub(crate) entries: u64,
    pub(crate) operations: f64,
}

impl Cost {
    /// The cost of a dense diagonal block of order `columns`, with `below` full rows under it.
    #[inline]
    pub(crate) fn of_block(columns: u32, below: u32) -> Self {
        let (width, height) = (u64::from(columns), u64::from(below));
        let triangle = width * (width + 1) / 2;
        let entries = width * height + triangle;
        // The sum of (height + k)² for k from 1 to width.
        let squares = triangle as f64 * (2 * width + 1) as f64 / 3.0;
        Self { entries, operations: height as f64 * (entries + triangle) as f64 + squares }
    }

    /// The expected time of one factorization.
    pub(crate) fn seconds(self) -> f64 {
        self.operations * SECONDS_PER_OPERATION + self.entries as f64 * SECONDS_PER_ENTRY
    }
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.entries += other.entries;
        self.operations += other.operations;
    }
}

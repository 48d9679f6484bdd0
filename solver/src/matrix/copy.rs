//! A checked 32-bit copy of a pattern of any shape, for telling whether a later matrix is stored alike.

use cholla_support::memory;

use super::PatternRef;
use crate::Result;

pub(crate) struct PatternCopy {
    shape: [usize; 2],
    by_rows: bool,
    starts: Vec<u32>,
    indices: Vec<u32>,
}

impl PatternCopy {
    pub fn new(pattern: PatternRef) -> Result<Self> {
        pattern.for_each(|_, _, _| ())?;
        let (mut starts, mut indices) =
            (memory::zeroed(pattern.starts.len())?, memory::zeroed(pattern.stored())?);
        pattern.starts.narrow(0, pattern.base, &mut starts);
        pattern.indices.narrow(0, 0, &mut indices);
        Ok(Self {
            shape: [pattern.rows(), pattern.columns()],
            by_rows: pattern.by_rows,
            starts,
            indices,
        })
    }

    pub fn as_pattern(&self) -> PatternRef<'_> {
        let view = if self.by_rows { PatternRef::from_rows } else { PatternRef::from_columns };
        view(self.shape[0], self.shape[1], &self.starts[..], &self.indices[..])
    }

    /// Compares a pattern whose lengths have been checked.
    pub fn is_like(&self, other: PatternRef) -> bool {
        ([other.rows(), other.columns()], other.by_rows, other.stored())
            == (self.shape, self.by_rows, self.indices.len())
            && other.starts.matches(other.base, &self.starts, 0..self.starts.len())
            && other.indices.matches(0, &self.indices, 0..self.indices.len())
    }
}

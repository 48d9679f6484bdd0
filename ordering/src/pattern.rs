//! The input: the pattern of a square matrix, in compressed columns or rows.

use std::ops::Range;

use cholla_scheduler::Worker;

use crate::error::{Error, check_limit};
use crate::pieces;

const MOST_VERTICES: usize = i32::MAX as usize;

/// Each entry is listed at both ends, and minimum degree needs some elbow room below 2³².
const MOST_ENTRIES: usize = 1_500_000_000;

/// What the caller knows about a pattern. The more that is, the sooner its graph is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It has one triangle, and each list ascends strictly.
    Triangle,
    /// It has the mirror image of each entry, and each list ascends strictly.
    Symmetric,
    /// It may hold either triangle or both, in any order and with duplicates.
    Any,
}

/// A pattern whose starts and indices are in range.
#[derive(Clone, Copy, Debug)]
pub struct Pattern<'a> {
    pub(crate) starts: &'a [u32],
    pub(crate) indices: &'a [u32],
    pub(crate) form: Form,
}

impl<'a> Pattern<'a> {
    /// Checks the starts of the lists and their indices, which count from 0. The form is taken on trust.
    ///
    /// The limits are 2³¹ − 1 rows and 1.5·10⁹ entries.
    pub fn new(
        starts: &'a [u32],
        indices: &'a [u32],
        form: Form,
        worker: &Worker,
    ) -> Result<Self, Error> {
        let is_valid = starts.first() == Some(&0)
            && starts.is_sorted()
            && starts[starts.len() - 1] as usize == indices.len();
        if !is_valid {
            return Err(Error::InvalidStarts);
        }
        let pattern = Self { starts, indices, form };
        let rows = pattern.vertices();
        check_limit("rows", rows, MOST_VERTICES)?;
        check_limit("entries", indices.len(), MOST_ENTRIES)?;
        let ranges = pieces::even_ranges(indices.len(), |position| position / 8, worker);
        let greatest = worker.map(ranges, |range, _| indices[range].iter().copied().max());
        match greatest.into_iter().flatten().max().map(|row| row as usize) {
            Some(row) if row >= rows => Err(Error::RowOutOfRange { row, rows }),
            _ => Ok(pattern),
        }
    }

    /// The number of rows.
    #[inline]
    pub fn vertices(self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub(crate) fn list(self, vertex: usize) -> &'a [u32] {
        &self.indices[self.starts[vertex] as usize..self.starts[vertex + 1] as usize]
    }

    /// The work of reading the lists before this one.
    #[inline]
    pub(crate) fn work_before(self, vertex: usize) -> usize {
        self.starts[vertex] as usize + vertex
    }

    /// The vertices, cut into ranges for a team.
    pub(crate) fn ranges(self, worker: &Worker) -> Vec<Range<usize>> {
        pieces::even_ranges(self.vertices(), |vertex| self.work_before(vertex), worker)
    }
}

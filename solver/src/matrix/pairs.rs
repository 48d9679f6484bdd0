//! The entries of a square pattern, grouped by the pair {(i, j), (j, i)} that each belongs to.
//! O(nnz log(longest column)) time, 8 bytes an entry.

use std::ops::Range;

use cholla_support::{Counts, memory};

use super::PatternRef;
use crate::{Result, Scalar};

/// One stored entry, in the list of the lesser of its two indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Member {
    /// Twice the greater index, plus one above the diagonal. The lower triangle sorts first.
    key: u32,
    pub position: u32,
}

impl Member {
    pub fn greater_index(self) -> usize {
        (self.key / 2) as usize
    }

    pub fn is_upper(self) -> bool {
        self.key % 2 == 1
    }
}

#[derive(Debug)]
pub(super) struct Pairs {
    starts: Vec<u32>,
    members: Vec<Member>,
}

impl Pairs {
    pub fn new(pattern: PatternRef) -> Result<Self> {
        let mut counts = Counts::<u32>::new(pattern.rows())?;
        pattern.for_each(|_, row, column| counts.count(row.min(column)))?;
        let mut cursors = counts.into_cursors();
        let mut members = memory::filled(pattern.stored(), Member { key: 0, position: 0 })?;
        pattern.for_each(|position, row, column| {
            let key = 2 * row.max(column) as u32 + u32::from(row < column);
            members[cursors.next(row.min(column))] = Member { key, position: position as u32 };
        })?;
        let starts = cursors.into_starts();
        for range in starts.windows(2) {
            members[range[0] as usize..range[1] as usize].sort_unstable();
        }
        Ok(Self { starts, members })
    }

    #[inline]
    fn list(&self, lesser: usize) -> &[Member] {
        &self.members[self.starts[lesser] as usize..self.starts[lesser + 1] as usize]
    }

    /// Each pair's lesser index and its members, those below the diagonal first.
    pub fn groups(&self) -> impl Iterator<Item = (usize, &[Member])> {
        self.groups_of(0..self.starts.len() - 1)
    }

    /// Those of the groups with these lesser indices.
    pub fn groups_of(&self, lesser: Range<usize>) -> impl Iterator<Item = (usize, &[Member])> {
        lesser.flat_map(|lesser| {
            self.list(lesser)
                .chunk_by(|a, b| a.greater_index() == b.greater_index())
                .map(move |group| (lesser, group))
        })
    }

    /// The first member of the pair that holds `(row, column)`.
    #[inline]
    pub fn find(&self, row: usize, column: usize) -> Option<Member> {
        let (members, greater) = (self.list(row.min(column)), row.max(column));
        let first = members.partition_point(|member| member.greater_index() < greater);
        members.get(first).copied().filter(|member| member.greater_index() == greater)
    }

    /// The value of a pair's first member, or zero if the pair is not stored.
    pub fn entry<T: Scalar>(&self, values: &[T], row: usize, column: usize) -> T {
        self.find(row, column).map_or(T::ZERO, |member| values[member.position as usize])
    }
}

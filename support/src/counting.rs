//! The stable counting sort: O(items + keys) time, and no space but the result.
//!
//! The first pass counts the items of each key in [`Counts`]. The second pass asks [`Cursors`] for the position of each
//! item, so the caller may fill one array or several in parallel. [`Jagged::grouped`](crate::Jagged::grouped) makes both
//! passes over an iterator.

use std::ops::AddAssign;

use crate::memory::{self, OutOfMemory, Zeroable};

/// An integer that holds positions in an array. The number of items that are sorted must fit in it.
pub trait Offset: Copy + AddAssign + Zeroable + From<bool> {
    /// The same position as an index.
    fn index(self) -> usize;
}

impl Offset for u32 {
    #[inline]
    fn index(self) -> usize {
        self as usize
    }
}

impl Offset for usize {
    #[inline]
    fn index(self) -> usize {
        self
    }
}

/// The first pass of a counting sort: how many items have each key.
pub struct Counts<I> {
    /// The count of key k is at k + 2. The prefix sums then put the start of k at k + 1, and the second pass advances
    /// that entry to the start of k + 1. So the array ends as the starts, and no second array is needed.
    shifted: Vec<I>,
}

impl<I: Offset> Counts<I> {
    /// No items yet, for keys in `0..keys`.
    pub fn new(keys: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { shifted: memory::zeroed(keys.saturating_add(2))? })
    }

    /// Counts one item.
    #[inline]
    pub fn count(&mut self, key: usize) {
        self.add(key, I::from(true));
    }

    /// Counts several items, or none: adding `condition.into()` avoids a branch.
    #[inline]
    pub fn add(&mut self, key: usize, items: I) {
        self.shifted[key + 2] += items;
    }

    /// Ends the first pass.
    pub fn into_cursors(mut self) -> Cursors<I> {
        let mut total = I::zeroed();
        for entry in &mut self.shifted {
            total += *entry;
            *entry = total;
        }
        self.shifted.pop();
        Cursors { shifted: self.shifted, total: total.index() }
    }
}

/// The second pass of a counting sort: where the next item with each key goes.
pub struct Cursors<I> {
    shifted: Vec<I>,
    total: usize,
}

impl<I: Offset> Cursors<I> {
    /// The number of items that were counted.
    pub fn total(&self) -> usize {
        self.total
    }

    /// The position of the next item with this key. Call it once for each item that was counted.
    #[inline]
    pub fn next(&mut self, key: usize) -> usize {
        let cursor = &mut self.shifted[key + 1];
        let position = cursor.index();
        *cursor += I::from(true);
        position
    }

    /// Once every item has its position: where the items of each key start, and then the total.
    pub fn into_starts(self) -> Vec<I> {
        self.shifted
    }
}

/// Between the two passes of a parallel sort, in which each piece of the input has counted its own items.
///
/// Turns each count into the position of that piece's first item with that key, and returns where the items
/// of each key start, and then the total. The result of the sort does not depend on the number of pieces.
pub fn interleave_counts(pieces: &mut [Vec<u32>]) -> Result<Vec<u32>, OutOfMemory> {
    let keys = pieces.first().map_or(0, Vec::len);
    let (mut starts, mut total) = (memory::with_capacity(keys + 1)?, 0);
    starts.extend((0..keys).map(|key| {
        let start = total;
        pieces.iter_mut().for_each(|counts| total += std::mem::replace(&mut counts[key], total));
        start
    }));
    starts.push(total);
    Ok(starts)
}

/// The most pieces that pay in such a sort. Their counts together are no more than the items, and each has
/// about 100 µs of work.
pub fn most_pieces(items: usize, keys: usize) -> usize {
    (items / keys.max(1 << 15)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Jagged;

    #[test]
    fn agrees_with_a_stable_comparison_sort() {
        for (keys, items) in [(0, 0), (3, 0), (1, 5), (11, 40), (50, 20)] {
            let given: Vec<(usize, usize)> = (0..items).map(|i| (i * i % keys, i)).collect();
            let mut sorted = given.clone();
            sorted.sort_by_key(|&(key, _)| key);
            let starts: Vec<usize> =
                (0..=keys).map(|end| sorted.partition_point(|&(key, _)| key < end)).collect();
            let expected = Jagged::from_parts(starts, sorted.iter().map(|pair| pair.1).collect());
            assert_eq!(Jagged::grouped(keys, given.iter().copied()).unwrap(), expected);
        }
    }

    #[test]
    fn counts_several_items_at_once_in_32_bits() {
        let mut counts = Counts::<u32>::new(3).unwrap();
        [(2, 2), (1, 0), (0, 1)].into_iter().for_each(|(key, items)| counts.add(key, items));
        let mut cursors = counts.into_cursors();
        assert_eq!((cursors.total(), [2, 0, 2].map(|key| cursors.next(key))), (3, [1, 0, 2]));
        assert_eq!(cursors.into_starts(), [0, 1, 1, 3]);
        assert!(Counts::<u32>::new(usize::MAX).is_err());
    }
}

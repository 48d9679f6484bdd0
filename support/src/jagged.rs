//! Lists of lists in two flat arrays.

use std::ops::Range;

use crate::Counts;
use crate::memory::{self, OutOfMemory};

/// Lists stored end to end. `starts` runs from 0 to `items.len()` and never decreases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Jagged<T> {
    starts: Vec<usize>,
    items: Vec<T>,
}

impl<T> Jagged<T> {
    /// List `i` is `items[starts[i]..starts[i + 1]]`.
    ///
    /// # Panics
    /// Unless `starts` runs from 0 to `items.len()` and never decreases.
    pub fn from_parts(starts: Vec<usize>, items: Vec<T>) -> Self {
        assert!(starts.first() == Some(&0) && starts.last() == Some(&items.len()));
        assert!(starts.is_sorted());
        Self { starts, items }
    }

    /// Sorts `(list, item)` pairs into `lists` lists by a counting sort. Each list keeps its items in the order given.
    ///
    /// # Panics
    /// If a pair names a list that does not exist.
    pub fn grouped(
        lists: usize,
        pairs: impl Iterator<Item = (usize, T)> + Clone,
    ) -> Result<Self, OutOfMemory>
    where
        T: Clone + Default,
    {
        let mut counts = Counts::new(lists)?;
        pairs.clone().for_each(|(list, _)| counts.count(list));
        let mut cursors = counts.into_cursors();
        let mut items = memory::filled(cursors.total(), T::default())?;
        pairs.for_each(|(list, item)| items[cursors.next(list)] = item);
        Ok(Self { starts: cursors.into_starts(), items })
    }

    /// The starts and the items.
    pub fn into_parts(self) -> (Vec<usize>, Vec<T>) {
        (self.starts, self.items)
    }

    /// The starts, and the items to be changed.
    pub fn parts_mut(&mut self) -> (&[usize], &mut [T]) {
        (&self.starts, &mut self.items)
    }

    /// The number of lists.
    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Whether there are no lists.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One list.
    #[inline]
    pub fn list(&self, index: usize) -> &[T] {
        &self.items[self.range(index)]
    }

    /// Where one list lies in [`items`](Self::items).
    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.starts[index]..self.starts[index + 1]
    }

    /// All lists, end to end.
    #[inline]
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// Where each list starts, and then where the last one ends.
    #[inline]
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }
}

impl<T> Default for Jagged<T> {
    fn default() -> Self {
        Self { starts: vec![0], items: Vec::new() }
    }
}

//! Records where the large parts of an order were cut, so that the symbolic factorization can take them in parallel.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use cholla_support::lock;
use cholla_support::memory::{self, OutOfMemory};

use crate::stages::StagedOrder;

/// A part with fewer vertices than this, or than 1 / `FRACTION` of all, stays one range.
const FEWEST_VERTICES: usize = 4000;
const FRACTION: usize = 32;

/// The cuts in one order. A part is named by the range that it takes in the order.
pub(super) struct Splits {
    /// Where the order lies in memory, and its length.
    address: usize,
    length: usize,
    /// For the start and the end of each part that was cut, the ends of its two sides.
    sides: Mutex<BTreeMap<(usize, usize), [usize; 2]>>,
}

impl Splits {
    pub(super) fn new(order: &[u32]) -> Self {
        Self { address: order.as_ptr().addr(), length: order.len(), sides: Mutex::default() }
    }

    fn range(&self, part: &[u32]) -> Range<usize> {
        let start = (part.as_ptr().addr() - self.address) / size_of::<u32>();
        start..start + part.len()
    }

    /// Notes three consecutive slices of the order: two sides, and their separator.
    #[inline]
    pub(super) fn record(&self, one: &[u32], other: &[u32], separator: &[u32]) {
        let (start, separator) = (self.range(one).start, self.range(separator));
        if separator.end - start >= FEWEST_VERTICES.max(self.length / FRACTION) {
            lock(&self.sides)
                .insert((start, separator.end), [self.range(other).start, separator.start]);
        }
    }

    /// Notes that a part has been ordered in another way.
    pub(super) fn forget(&self, part: &[u32]) {
        let Range { start, end } = self.range(part);
        lock(&self.sides).remove(&(start, end));
    }

    /// An equivalent order, with the parts that were not cut as one stage, and all separators as the next.
    pub(super) fn staged(&self, order: Vec<u32>) -> Result<StagedOrder, OutOfMemory> {
        let sides = lock(&self.sides);
        if !sides.contains_key(&(0, order.len())) {
            return Ok(StagedOrder::serial(order));
        }
        // This visits a part, then its second side and then its first, which is a postorder backwards.
        let (mut parts, mut separators, mut pending) =
            (Vec::new(), Vec::new(), vec![(0, order.len())]);
        while let Some((start, end)) = pending.pop() {
            match sides.get(&(start, end)) {
                Some(&[middle, separator]) => {
                    separators.push(&order[separator..end]);
                    pending.extend([(start, middle), (middle, separator)]);
                }
                None => parts.push(&order[start..end]),
            }
        }
        let mut staged =
            StagedOrder { vertices: memory::with_capacity(order.len())?, stages: Vec::new() };
        staged.push_stage(parts.into_iter().rev())?;
        let mut top = Vec::new();
        separators
            .into_iter()
            .rev()
            .try_for_each(|separator| memory::extend(&mut top, separator))?;
        staged.push_stage([&top[..]]).map(|()| staged)
    }
}

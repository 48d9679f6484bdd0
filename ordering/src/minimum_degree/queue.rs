//! A bucket queue of variables by score: constant time to insert and remove, last in first out.

use cholla_support::memory::{self, OutOfMemory};

use crate::NONE;

/// Marks a `previous` link that names the bucket which the variable heads.
const HEAD: u32 = 1 << 31;

#[derive(Clone, Copy)]
struct Links {
    next: u32,
    /// `NONE` while the variable is not queued.
    previous: u32,
}

pub(super) struct Queue {
    heads: Vec<u32>,
    links: Vec<Links>,
    /// No bucket below this one holds a variable.
    lowest: usize,
    /// Scores that agree in this many bits after the leading one share a bucket.
    precision: u32,
}

impl Queue {
    pub(super) fn new(
        variables: usize,
        top_score: u64,
        precision: u32,
    ) -> Result<Self, OutOfMemory> {
        let buckets = bucket(top_score, precision) + 1;
        Ok(Self {
            heads: memory::filled(buckets, NONE)?,
            links: memory::filled(variables, Links { next: NONE, previous: NONE })?,
            lowest: buckets,
            precision,
        })
    }

    #[inline]
    pub(super) fn insert(&mut self, variable: u32, score: u64) {
        let bucket = bucket(score, self.precision);
        let next = std::mem::replace(&mut self.heads[bucket], variable);
        self.links[variable as usize] = Links { next, previous: HEAD | bucket as u32 };
        if let Some(links) = self.links.get_mut(next as usize) {
            links.previous = variable;
        }
        self.lowest = self.lowest.min(bucket);
    }

    /// Does nothing to a variable that is not queued.
    #[inline]
    pub(super) fn remove(&mut self, variable: u32) {
        let Some(&Links { next, previous }) = self.links.get(variable as usize) else { return };
        if previous == NONE {
            return;
        }
        self.links[variable as usize].previous = NONE;
        if let Some(links) = self.links.get_mut(next as usize) {
            links.previous = previous;
        }
        match self.links.get_mut(previous as usize) {
            Some(links) => links.next = next,
            None => self.heads[(previous & !HEAD) as usize] = next,
        }
    }

    /// Removes a variable of the lowest bucket.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<u32> {
        while *self.heads.get(self.lowest)? == NONE {
            self.lowest += 1;
        }
        let variable = self.heads[self.lowest];
        self.remove(variable);
        Some(variable)
    }
}

/// The score as a floating-point number with `precision` bits of fraction: exact while it is small.
#[inline]
fn bucket(score: u64, precision: u32) -> usize {
    let dropped = (score | 1 << precision).ilog2() - precision;
    ((u64::from(dropped) << precision) + (score >> dropped)) as usize
}

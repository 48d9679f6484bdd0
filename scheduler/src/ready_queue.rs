//! The shared priority queue of ready tasks, for those that are in no worker's deque. It is a set of
//! ranks, and the lowest rank is taken first.
//!
//! It is a bitmap with a summary that has one bit for each word, so it takes no lock and never
//! grows. Finding the lowest of V ranks reads at most V / 4096 words of the summary.
//!
//! A thread that puts a rank in an empty word then sets the word's summary bit. A thread that finds a
//! summary bit set for an empty word clears the bit, reads the word again, and restores the bit if the
//! word is no longer empty. Both changes are read-modify-writes of one summary word. If the clearing
//! comes second, that thread sees the new rank. If it comes first, the setting undoes it. So a rank may
//! be hidden for a moment, but never permanently. A caller of `take` knows from a count kept elsewhere
//! that there is a rank for it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::sync::{AtomicU64, spin_loop};

const BITS: usize = u64::BITS as usize;

/// A set of ranks in borrowed words.
pub struct ReadyQueue<'a> {
    summary: &'a [AtomicU64],
    words: &'a [AtomicU64],
}

impl<'a> ReadyQueue<'a> {
    /// The length of the storage for a set of ranks below `bound`.
    pub fn storage(bound: usize) -> usize {
        bound.div_ceil(BITS * BITS) + bound.div_ceil(BITS)
    }

    /// The set of the ranks in `members`, which are below `bound`. The storage may hold
    /// anything.
    pub fn new(storage: &'a [AtomicU64], bound: usize, members: impl Iterator<Item = u32>) -> Self {
        let storage = &storage[..Self::storage(bound)];
        storage.iter().for_each(|word| word.store(0, Relaxed));
        let (summary, words) = storage.split_at(bound.div_ceil(BITS * BITS));
        // Nobody shares the set yet, so a bit needs no atomic read-modify-write.
        let set = |word: &AtomicU64, index| word.store(word.load(Relaxed) | bit(index), Relaxed);
        for rank in members.map(|rank| rank as usize) {
            set(&words[rank / BITS], rank);
            set(&summary[rank / BITS / BITS], rank / BITS);
        }
        Self { summary, words }
    }

    /// Adds a rank that is not in the set.
    pub fn put(&self, rank: u32) {
        let word = rank as usize / BITS;
        if self.words[word].fetch_or(bit(rank as usize), AcqRel) == 0 {
            self.summary[word / BITS].fetch_or(bit(word), AcqRel);
        }
    }

    /// Removes the lowest rank. Spins until there is one.
    pub fn take(&self) -> u32 {
        loop {
            match self.lowest() {
                Some(rank) if self.remove(rank) => return rank,
                _ => spin_loop(),
            }
        }
    }

    /// Swaps `rank` for a lower one, if there is one. The size of the set stays the same.
    pub fn exchange(&self, rank: u32) -> u32 {
        match self.lowest() {
            Some(lower) if lower < rank && self.remove(lower) => {
                self.put(rank);
                lower
            }
            _ => rank,
        }
    }

    /// Says whether `rank` was there.
    fn remove(&self, rank: u32) -> bool {
        let mask = bit(rank as usize);
        self.words[rank as usize / BITS].fetch_and(!mask, AcqRel) & mask != 0
    }

    fn lowest(&self) -> Option<u32> {
        for (group, summary) in self.summary.iter().enumerate() {
            let mut marked = summary.load(Acquire);
            while marked != 0 {
                let word = group * BITS + marked.trailing_zeros() as usize;
                let mut ranks = self.words[word].load(Acquire);
                if ranks == 0 {
                    summary.fetch_and(!bit(word), AcqRel);
                    ranks = self.words[word].load(Acquire);
                    if ranks != 0 {
                        summary.fetch_or(bit(word), AcqRel);
                    }
                }
                if ranks != 0 {
                    return Some((word * BITS) as u32 + ranks.trailing_zeros());
                }
                marked &= marked - 1;
            }
        }
        None
    }
}

/// The mask of bit `index` within its word.
fn bit(index: usize) -> u64 {
    1 << (index % BITS)
}

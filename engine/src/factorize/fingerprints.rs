//! A hash of the entries of A in each panel, by which a partial refactorization finds the changes
//! that it was not told of. Two panels' entries collide with probability 2⁻⁶⁴.
//!
//! The hash is a sum over the entries, so a factorization takes it while it assembles them, whichever
//! way the panel is cut into blocks. A partial refactorization takes it in one pass over A.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::Scalar;
use cholla_kernels::magnitude::widen;
use cholla_scheduler::Executor;
use cholla_support::memory;

use crate::Result;
use crate::plan::{EntryRun, Plan};

/// The panels in a team's piece are at least so many, and the pieces at most so many.
const LEAST_PANELS: usize = 64;
const MOST_PIECES: usize = 64;

/// The hashes of the matrix that a factor was last computed from.
///
/// A factor takes them in its first factorization, and in later ones only if it has ever been
/// refactored in part. Whole refactorizations alone then cost nothing more.
#[derive(Default)]
pub(crate) struct Fingerprints {
    hashes: Vec<AtomicU64>,
    is_requested: bool,
    /// Whether the last run took them. They are complete only if it gave a factor.
    pub is_current: bool,
    is_used: bool,
}

impl Fingerprints {
    /// Asks the next run to take the hashes, if they are of use.
    pub fn request(&mut self) {
        self.is_requested = self.hashes.is_empty() || self.is_used;
    }

    /// The zeros to which a run adds its hashes, if they were requested.
    pub fn start(&mut self, plan: &Plan) -> Result<Option<&[AtomicU64]>> {
        self.is_current = false;
        if !std::mem::take(&mut self.is_requested) {
            return Ok(None);
        }
        self.hashes.clear();
        memory::reserve(&mut self.hashes, plan.panels.len())?;
        self.hashes.resize_with(plan.panels.len(), AtomicU64::default);
        self.is_current = true;
        Ok(Some(&self.hashes))
    }

    /// Takes the hashes of the values `a`, and returns the panels in which they have changed, or
    /// `None` if that is not known.
    pub fn changed_panels<T: Scalar>(
        &mut self,
        plan: &Plan,
        executor: &Executor,
        a: &[T],
    ) -> Result<Option<Vec<usize>>> {
        self.is_used = true;
        if !std::mem::take(&mut self.is_current) {
            return Ok(None);
        }

        let length = plan.panels.len().div_ceil(MOST_PIECES).max(LEAST_PANELS);
        let pieces = self.hashes.chunks(length).enumerate().collect();
        let lists = executor.enter(plan.is_serial(), |worker| {
            worker.map(pieces, |(piece, hashes), _| -> Result<_> {
                let mut changed = Vec::new();
                for (kept, panel) in hashes.iter().zip(piece * length..) {
                    let terms = plan.entries.list(panel).iter();
                    let terms = terms.map(|&entries| visit_and_hash(entries, a, |_, _, _| ()));
                    let hash = terms.fold(0, u64::wrapping_add);
                    if kept.load(Relaxed) != hash {
                        kept.store(hash, Relaxed);
                        memory::push(&mut changed, panel)?;
                    }
                }
                Ok(changed)
            })
        });
        let mut changed = Vec::new();
        for list in lists {
            memory::extend(&mut changed, &list?)?;
        }
        self.is_current = true;
        Ok(Some(changed))
    }
}

/// Like [`EntryRun::for_each`], and returns what the entries add to the hash of their panel.
#[inline(always)]
pub(super) fn visit_and_hash<T: Scalar>(
    entries: EntryRun,
    a: &[T],
    mut visit: impl FnMut(usize, usize, T),
) -> u64 {
    const KEY_STEP: u64 = 0x9e37_79b9_7f4a_7c15;
    let (mut hash, mut key) = (0u64, (2 * entries.position() as u64).wrapping_mul(KEY_STEP));
    let mut add = |part: f64| {
        // Folding a product of 128 bits makes every bit of the number and of its position matter.
        key = key.wrapping_add(KEY_STEP);
        let product = u128::from(part.to_bits() ^ key) * 0xbf58_476d_1ce4_e5b9;
        hash = hash.wrapping_add((product >> 64) as u64 ^ product as u64);
    };
    entries.for_each(a, |row, column, value| {
        visit(row, column, value);
        add(widen(value).re);
        if T::IS_COMPLEX {
            add(widen(value).im);
        }
    });
    hash
}

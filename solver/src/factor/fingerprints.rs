//! A hash of the entries of A in each panel, by which a partial refactorization finds the changes
//! that it was not told of. One pass over A; two panels' entries collide with probability 2⁻⁶⁴.

use cholla_scheduler::memory;

use crate::error::widen;
use crate::plan::Plan;
use crate::{Analysis, Result, Scalar};

/// The panels in a team's piece are at least so many, and the pieces at most so many.
const LEAST_PANELS: usize = 64;
const MOST_PIECES: usize = 64;

/// The hashes of the matrix that a factor was last computed from.
///
/// A factor takes them in its first factorization, and in later ones only if it has ever been
/// refactored in part. Whole refactorizations alone then cost nothing more.
#[derive(Default)]
pub(crate) struct Fingerprints {
    hashes: Vec<u64>,
    is_current: bool,
    is_used: bool,
}

impl Fingerprints {
    /// Notes that the factor is being computed whole from the values `a`.
    pub fn renew<T: Scalar>(&mut self, analysis: &Analysis, a: &[T]) -> Result<()> {
        self.is_current = false;
        if self.hashes.is_empty() || self.is_used {
            self.replace(analysis, a)?;
        }
        Ok(())
    }

    /// Notes that the factor is being computed from values that were not hashed.
    pub fn forget(&mut self) {
        self.is_current = false;
    }

    /// Takes the hashes of the values `a`, and returns the panels in which they have changed, or
    /// `None` if that is not known.
    pub fn changed_panels<T: Scalar>(
        &mut self,
        analysis: &Analysis,
        a: &[T],
    ) -> Result<Option<Vec<usize>>> {
        self.is_used = true;
        self.is_current.then(|| self.replace(analysis, a)).transpose()
    }

    /// Lists changes only where the hashes were current.
    fn replace<T: Scalar>(&mut self, analysis: &Analysis, a: &[T]) -> Result<Vec<usize>> {
        let (plan, compares) = (analysis.plan(), std::mem::take(&mut self.is_current));
        if self.hashes.is_empty() {
            self.hashes = memory::zeroed(plan.panels.len())?;
        }
        let step = plan.panels.len().div_ceil(MOST_PIECES).max(LEAST_PANELS);
        let pieces = self.hashes.chunks_mut(step).enumerate().collect();
        let lists = analysis.executor().enter(plan.tasks.is_serial(), |worker| {
            worker.map(pieces, |(piece, hashes), _| -> Result<_> {
                let mut changed = Vec::new();
                for (kept, panel) in hashes.iter_mut().zip(piece * step..) {
                    let hash = hash_panel(plan, panel, a);
                    if std::mem::replace(kept, hash) != hash && compares {
                        memory::push(&mut changed, panel)?;
                    }
                }
                Ok(changed)
            })
        });
        let mut changed = Vec::new();
        for list in lists {
            list?.into_iter().try_for_each(|panel| memory::push(&mut changed, panel))?;
        }
        self.is_current = true;
        Ok(changed)
    }
}

fn hash_panel<T: Scalar>(plan: &Plan, panel: usize, a: &[T]) -> u64 {
    let (mut hash, mut key) = (0u64, 0u64);
    let mut add = |part: f64| {
        // Folding a product of 128 bits makes every bit of the number and of its place matter.
        key = key.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let product = u128::from(part.to_bits() ^ key) * 0xbf58_476d_1ce4_e5b9;
        hash = hash.wrapping_add((product >> 64) as u64 ^ product as u64);
    };
    for entries in plan.entries.list(panel) {
        entries.for_each(a, |_, _, value| {
            add(widen(value).re);
            if T::IS_COMPLEX {
                add(widen(value).im);
            }
        });
    }
    hash
}

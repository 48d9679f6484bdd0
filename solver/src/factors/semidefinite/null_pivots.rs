//! Which pivots are null.
//!
//! The pivot of column j is zᴴ·A·z, where z is 1 in that row and Lᴴ·z is zero above it. It is null if
//! it is within zᴴ·N·z, the rounding that the engine's test describes. That bound can be any
//! multiple of the diagonal entry, since z may be far larger in stiff rows than in row j. One
//! forward substitution with a few random vectors estimates it for every column at once.
//!
//! A fixed threshold makes a first guess, and the matrix is factored again until every pivot agrees
//! with its bound. That of a column depends only on its descendants, so they converge from the leaves
//! up: nearly always in one to three factorizations, however many there are.
//!
//! Fixing an unknown in which z is tiny leaves the other rows nearly singular. The unknown with the
//! largest entry of z is then fixed instead, as in a rank-revealing factorization.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cholla_engine::{Panels, Pivoting, Sweeps, noise_roots};
use cholla_kernels::magnitude::widen;
use cholla_kernels::random_entry;
use cholla_support::memory;

use super::SemidefiniteCholeskyBuilder;
use super::null_space::{WIDE_MARGIN, trees};
use crate::factors::fixed::FixedColumns;
use crate::numeric::{Factor, ignore_overflow, in_elimination_order, rounding_level};
use crate::{DenseMut, Error, Real, Result, Scalar};

/// A rotation about a fixed node moves distant nodes by a long lever, which magnifies the rounding
/// in that node's pivot. The first guess is the threshold of a matrix with this many times the rows.
const LEVER: usize = 64;

/// The random vectors of one substitution, and the substitutions. Sixteen vectors give less than a
/// quarter of the true bound once in a thousand, and rounding seldom reaches a quarter of that bound.
const VECTORS: usize = 8;
const PASSES: usize = 2;

/// A positive pivot is null up to this many times its bound, or the second figure if the first guess
/// agrees.
const MARGINS: [f64; 2] = [2.0, 8.0];

/// The last pivot of a tree is null up to this many times its bound, if the first guess agrees and every
/// pivot that the tree uses lies farther above its own bound by the second figure. That covers
/// Schur complements, and matrices that were printed with 14 digits.
const LAST_MARGIN: f64 = 64.0;
const GAP: f64 = 1e3;

/// A fixed row is replaced where the squares of z, in the scaling of the diagonal, average so many
/// times that of its own entry, for the solutions lose about as many digits. In a mesh the levers alone
/// give about the number of rows, so the limit is a hundred times that, between these figures.
const POOR_CHOICE: [f64; 2] = [1e4, 1e6];

/// The most factorizations that replace fixed rows, and the most in all. Meshes need a few, but
/// a random matrix with dozens of null vectors that overlap may need dozens.
const MOST_REPLACING: usize = 96;
const MOST_FACTORIZATIONS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    /// The pivot is used, unless it is under the threshold.
    Free,
    /// The pivot was found to be null.
    Null,
    /// The unknown is fixed instead of another, whatever its pivot.
    Substitute,
}

/// Factors. If the options give a threshold, it alone decides which pivots are null.
pub(super) fn compute<T: Scalar>(
    factor: &mut Factor<T>,
    values: &[T],
    options: &SemidefiniteCholeskyBuilder,
) -> Result<FixedColumns<T>> {
    let (given, replaces) = (options.threshold, !options.fixes_only_null_pivots);
    let mut search = Search::new(factor, values)?;
    let mut settle = || {
        let mut threshold = given.unwrap_or(search.guess);
        for round in 1..=MOST_FACTORIZATIONS {
            search.factor(factor, values, threshold, given.is_some())?;
            if given.is_some() || search.revise(factor, replaces && round <= MOST_REPLACING)? {
                break;
            }
            threshold = T::Real::EPSILON.to_f64();
        }
        let ratios = factor.diagonal()?.enumerate().filter(|(_, root)| root.is_infinite());
        let deficit = ratios.map(|(column, _)| -search.ratio(column)).fold(0.0, f64::max);
        let (roots, threshold) = (std::mem::take(&mut search.roots), given.unwrap_or(deficit));
        let fixed = FixedColumns::new(factor, values, roots, threshold, search.longest)?;
        fixed.check_semidefinite(factor, &search.firsts)?;
        Ok(fixed)
    };
    settle().inspect_err(|_| factor.engine.invalidate())
}

/// Columns are in elimination order, and rows in the caller's.
struct Search<T> {
    /// The threshold of the first factorization.
    guess: f64,
    /// The greatest sum of the squares of a null vector, over that of its fixed entry, in the scaling of N.
    longest: f64,
    /// By rows, the diagonal of A and the square roots of that of N.
    diagonal: Vec<T>,
    roots: Vec<f64>,
    /// By columns, the first column of its subtree.
    firsts: Vec<u32>,
    choices: Vec<Choice>,
    /// By columns, the bits of an `f32`: the last pivot over its diagonal entry.
    ratios: Vec<AtomicU32>,
}

impl<T: Scalar> Search<T> {
    fn new(factor: &Factor<T>, values: &[T]) -> Result<Self> {
        let (analysis, order) = (&factor.analysis, factor.analysis.order());
        let (mut diagonal, mut roots) = (memory::zeroed(order)?, memory::zeroed(order)?);
        noise_roots(analysis.pattern().with(values), &mut diagonal, &mut roots);
        Ok(Self {
            guess: rounding_level::<T>(order.saturating_mul(LEVER)),
            longest: 0.0,
            diagonal,
            roots,
            firsts: first_descendants(&analysis.plan().panels)?,
            choices: memory::filled(order, Choice::Free)?,
            ratios: memory::collect((0..order).map(|_| AtomicU32::new(0)))?,
        })
    }

    fn ratio(&self, column: usize) -> f64 {
        f32::from_bits(self.ratios[column].load(Relaxed)).into()
    }

    /// Fixes the chosen unknowns, and those whose pivots are under `threshold`. Unless that threshold
    /// `is_final`, it also fixes those with negative pivots, which `revise` then tests.
    fn factor(
        &self,
        factor: &mut Factor<T>,
        values: &[T],
        threshold: f64,
        is_final: bool,
    ) -> Result<()> {
        let rule = |column: usize, pivot: T::Real, entry: T::Real| {
            let ratio = if pivot == T::Real::ZERO { 0.0 } else { pivot.to_f64() / entry.to_f64() };
            // A zero on the diagonal has a zero pivot, unless its row has other entries.
            let is_null = ratio.abs() <= threshold || (!is_final && ratio < 0.0);
            if entry < T::Real::ZERO || !ratio.is_finite() || (ratio < 0.0 && !is_null) {
                return None;
            }
            self.ratios[column].store((ratio as f32).to_bits(), Relaxed);
            let is_fixed = is_null || self.choices[column] != Choice::Free;
            Some(if is_fixed { T::Real::ZERO } else { T::Real::ONE / pivot.sqrt() })
        };
        factor.compute(values, Pivoting::Semidefinite(&rule))
    }

    /// Compares each pivot with its bound, and tells whether the factor can stay as it is.
    fn revise(&mut self, factor: &mut Factor<T>, may_replace: bool) -> Result<bool> {
        let mut is_fixed = memory::with_capacity(self.roots.len())?;
        is_fixed.extend(factor.diagonal()?.map(f64::is_infinite));
        // With √nⱼⱼ on the diagonal of a fixed column, a substitution gives its bound over nⱼⱼ.
        self.set_fixed_diagonal(factor, &is_fixed, |root| root.recip());
        let is_final = self.classify_pivots(factor, &is_fixed, may_replace);
        self.set_fixed_diagonal(factor, &is_fixed, |_| 0.0);
        is_final
    }

    fn classify_pivots(
        &mut self,
        factor: &Factor<T>,
        is_fixed: &[bool],
        may_replace: bool,
    ) -> Result<bool> {
        let (rows, squares) = (factor.analysis.plan().permutation.order(), self.sample(factor)?);
        let most_squares = T::Real::EPSILON.to_f64().powf(-0.625);
        let (mut is_settled, mut poor) = (true, Vec::<(usize, f64)>::new());
        self.longest = 0.0;
        let mut tree_ends = Vec::new();
        trees(&self.firsts).try_for_each(|tree| memory::push(&mut tree_ends, tree.end))?;
        // The least pivot over its bound that the present tree uses.
        let mut least_used = f64::INFINITY;
        for (column, &row) in rows.iter().enumerate() {
            let is_last = tree_ends.pop_if(|end| *end == column + 1).is_some();
            let least_before = least_used;
            if is_last {
                least_used = f64::INFINITY;
            }
            let (entry, root) =
                (self.diagonal[row as usize].re().to_f64(), self.roots[row as usize]);
            if self.choices[column] == Choice::Substitute || root == 0.0 {
                continue;
            }
            // All three are relative to the diagonal entry.
            let (pivot, own) = (self.ratio(column), (root / entry.sqrt()).powi(2));
            let bound = own.max(squares[column] * if is_fixed[column] { own } else { pivot });
            if is_settled && -pivot > (WIDE_MARGIN * bound).max(self.guess) {
                return Err(Error::NotPositiveDefinite { row: row as usize, pivot: pivot * entry });
            }
            let mut margin = MARGINS[usize::from(pivot <= self.guess)];
            if is_last && pivot <= self.guess {
                margin = (least_before / GAP).clamp(margin, LAST_MARGIN);
            }
            let is_null = pivot <= margin * bound;
            if !is_null && !is_last {
                least_used = least_used.min(pivot / bound);
            }
            self.choices[column] = if is_null { Choice::Null } else { Choice::Free };
            is_settled &= is_null == is_fixed[column];
            self.longest = self.longest.max(if is_null { bound / own } else { 0.0 });

            let first = self.firsts[column] as usize;
            let count = (column + 1 - first) as f64;
            let average = (100.0 * count).clamp(POOR_CHOICE[0], POOR_CHOICE[1]);
            let is_poor = bound / own > most_squares.min(average * count);
            if is_null && is_poor && may_replace {
                // Subtrees that do not overlap can share one substitution. Of others the poorest goes first.
                let apart = poor.partition_point(|&(earlier, _)| earlier < first);
                if poor[apart..].iter().all(|&(_, squares)| squares < bound / own) {
                    poor.truncate(apart);
                    memory::push(&mut poor, (column, bound / own))?;
                }
            }
        }
        Ok(!self.replace(factor, &poor)? && is_settled)
    }

    /// For each column, the mean square of its entry of L⁻¹·N^½·g over some random g.
    fn sample(&self, factor: &Factor<T>) -> Result<Vec<f64>> {
        let (order, rows) = (self.roots.len(), factor.analysis.plan().permutation.order());
        let mut squares: Vec<f64> = memory::zeroed(order)?;
        let mut y: Vec<T> = memory::zeroed(order.saturating_mul(VECTORS))?;
        for pass in 0..PASSES {
            for (index, y) in y.iter_mut().enumerate() {
                let root = self.roots[rows[index / VECTORS] as usize];
                *y = T::from_f64(root * random_entry(index * PASSES + pass));
            }
            let mut columns = DenseMut::row_major(&mut y, order, VECTORS)?;
            // After a pivot that is wrongly kept the numbers may overflow, and so mark it as null.
            ignore_overflow(factor.in_place(&mut columns, in_elimination_order(Sweeps::Forward)))?;
            for (sum, y) in squares.iter_mut().zip(y.chunks_exact(VECTORS)) {
                let row: f64 = y.iter().map(|&y| widen(y).norm_sqr()).sum();
                *sum += row / (VECTORS * PASSES) as f64;
            }
        }
        Ok(squares)
    }

    /// Fixes the unknown with the largest entry of each of these columns' null vectors, where that is much larger than
    /// its own. Tells whether there was any.
    fn replace(&mut self, factor: &Factor<T>, poor: &[(usize, f64)]) -> Result<bool> {
        if poor.is_empty() {
            return Ok(false);
        }
        let mut z: Vec<T> = memory::zeroed(self.roots.len())?;
        poor.iter().for_each(|&(column, _)| z[column] = T::ONE);
        ignore_overflow(factor.in_place(&mut z, in_elimination_order(Sweeps::Backward)))?;
        let (rows, mut any) = (factor.analysis.plan().permutation.order(), false);
        let size = |column: usize| z[column].abs().to_f64() * self.roots[rows[column] as usize];
        for &(column, _) in poor {
            let subtree = (self.firsts[column] as usize..column).filter(|&at| size(at).is_finite());
            let largest = subtree.max_by(|&a, &b| size(a).total_cmp(&size(b)));
            if let Some(largest) = largest.filter(|&largest| size(largest) > 16.0 * size(column)) {
                (self.choices[column], self.choices[largest]) = (Choice::Free, Choice::Substitute);
                any = true;
            }
        }
        Ok(any)
    }

    /// Stores a function of its root of N as the reciprocal diagonal entry of each fixed column.
    fn set_fixed_diagonal(&self, factor: &mut Factor<T>, is_fixed: &[bool], of: fn(f64) -> f64) {
        for column in (0..is_fixed.len()).filter(|&column| is_fixed[column]) {
            let root = self.roots[factor.analysis.plan().row_of(column)];
            if root > 0.0 {
                factor.engine.set_reciprocal(column, T::from_f64(of(root)));
            }
        }
    }
}

/// For each column, the first column of its panel's subtree.
fn first_descendants(panels: &Panels) -> Result<Vec<u32>> {
    let mut firsts = memory::collect(0..panels.order() as u32)?;
    for &info in &panels.infos {
        let own = &mut firsts[info.first_column()..][..info.width()];
        let first = own.iter().copied().fold(u32::MAX, u32::min);
        own.fill(first);
        if let Some(&parent) = panels.below(info).first() {
            firsts[parent as usize] = firsts[parent as usize].min(first);
        }
    }
    Ok(firsts)
}

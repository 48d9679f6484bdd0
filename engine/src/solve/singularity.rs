//! The test for a matrix that has a Cholesky factor and yet is singular to working precision.
//!
//! Rounding, in the assembly of A and in its factorization, changes zᴴ·A·z by up to about zᴴ·N·z,
//! where N is diagonal with nᵢᵢ = (4 + kᵢ/4)·ε·aᵢᵢ for a row of kᵢ entries. So the test is on the least
//! eigenvalue μ of A·z = μ·N·z, which does not depend on the units of the rows (Demmel, LAPACK
//! Working Note 14, 1989). No pivot need be small when μ is, so μ is found by inverse iteration.
//!
//! The iteration stops as soon as a random vector has failed to grow, which usually takes one
//! forward substitution. A whole factorization on the CPU has done that already: see `factorize/probe.rs`.

use cholla_kernels::magnitude::widen;
use cholla_kernels::{Real, Scalar, random_entry};
use cholla_support::Buffer;

use super::{Solver, Stages, Sweeps};
use crate::plan::Matrix;
use crate::{Error, Result};

/// A random vector has a component under 2e-4, the root of this, along a given direction with a
/// probability of 2e-4. Only then can a singular matrix pass, and only if it has no weak pivot.
const LEAST_COMPONENT: f64 = 5e-8;

/// A pivot under √ε of its diagonal entry makes the test stricter by this factor.
const AFTER_WEAK_PIVOT: f64 = 1e-8;

/// A probe that gives more than this for each row leads to the full test, which small matrices can afford.
const MOST_TRACE_FOR_A_ROW: f64 = 1e5;

/// The most substitutions of one inverse iteration. It ends with a backward one.
const MOST_SWEEPS: usize = 8;

/// Up to this μ, about ε in the scaling of the diagonal, a matrix is always singular.
const SURELY_SINGULAR: f64 = 0.2;

/// Entries that come from long sums, or from a file with 15 digits, may be wrong by about so many ε
/// more than N allows for. Eigenvalues up to there are doubtful.
const FURTHER_ROUNDINGS: f64 = 36.0;

/// Doubtful eigenvalues are rounded zeros if the next one is greater by more than this factor: the
/// first if μ is at most one, and otherwise the second. The eigenvalues of a very fine mesh follow
/// each other closely. For a cantilever the factor is 39, and for a clamped beam 8.
const WIDEST_GAPS: [f64; 2] = [50.0, 1e4];

/// The most doubtful eigenvalues that are found. Those of a symmetric structure come in twos or threes.
const MOST_DOUBTFUL: usize = 3;

/// The entry of N for a row of so many entries, over its diagonal entry of A. Adding k equal numbers
/// one by one can be wrong by k·ε/6 of their sum, since every addition then rounds the same way.
pub fn relative_noise<T: Scalar>(entries: f64) -> f64 {
    (4.0 + entries / 4.0) * T::Real::EPSILON.to_f64()
}

/// Writes the square roots of the diagonal of N, in the caller's order, and returns the greatest
/// eigenvalue that is doubtful. `diagonal` receives that of A.
pub fn noise_roots<T: Scalar>(a: Matrix<T>, diagonal: &mut [T], roots: &mut [f64]) -> f64 {
    count_entries(a, diagonal, roots);
    roots_of_counts(diagonal, roots)
}

/// Writes the diagonal of A, and the number of entries in each row.
pub(crate) fn count_entries<T: Scalar>(
    Matrix { pattern, values }: Matrix<T>,
    diagonal: &mut [T],
    counts: &mut [f64],
) {
    diagonal.fill(T::ZERO);
    counts.fill(1.0);
    pattern.for_each_used_entry(0..pattern.order(), |position, row, column| {
        let value = values[position as usize];
        if row == column {
            diagonal[row as usize] += value;
        } else if value != T::ZERO {
            counts[row as usize] += 1.0;
            counts[column as usize] += 1.0;
        }
    });
}

/// The rest of [`noise_roots`], where `roots` holds those numbers.
pub(crate) fn roots_of_counts<T: Scalar>(diagonal: &[T], roots: &mut [f64]) -> f64 {
    let mean = relative_noise::<T>(roots.iter().sum::<f64>() / roots.len().max(1) as f64);
    for (root, entry) in roots.iter_mut().zip(diagonal) {
        *root = relative_noise::<T>(*root).sqrt() * entry.re().to_f64().abs().sqrt();
    }
    1.0 + FURTHER_ROUNDINGS * T::Real::EPSILON.to_f64() / mean
}

/// Replaces x by G⁻¹·x or by G⁻ᴴ·x, where A = G·Gᴴ. G⁻¹·x is in elimination order.
type HalfSolve<'a, T> = &'a dyn Fn(&mut [T], Sweeps) -> Result<()>;

/// An estimate of the least eigenvalue μ, from above.
#[derive(Clone, Copy)]
pub struct LeastEigenvalue {
    /// The estimate.
    pub value: f64,
    /// The column whose pivot has most of its eigenvector, unless the iteration overflowed.
    pub column: Option<usize>,
}

/// The vectors of the test. They stay empty until a matrix needs it.
pub struct InverseIteration<T> {
    /// The square roots of the diagonal of N, which the caller writes.
    pub roots: Buffer<f64>,
    /// The iterate, N^½·z.
    pub x: Buffer<T>,
    /// The eigenvectors found, while a further one is sought.
    found: [Buffer<T>; MOST_DOUBTFUL],
}

impl<T> Default for InverseIteration<T> {
    fn default() -> Self {
        Self { roots: Buffer::default(), x: Buffer::default(), found: Default::default() }
    }
}

impl<T: Scalar> InverseIteration<T> {
    /// Allocates for a matrix of this order.
    pub fn prepare(&mut self, order: usize) -> Result<()> {
        self.roots.grow(order)?;
        Ok(self.x.grow(order)?)
    }

    /// The least eigenvalue, if the matrix is singular to working precision. Eigenvalues are doubtful
    /// up to `limit`, which is at least one.
    pub fn find(
        &mut self,
        solve: HalfSolve<T>,
        has_weak_pivot: bool,
        limit: f64,
    ) -> Result<Option<LeastEigenvalue>> {
        let Some(least) = self.least(solve, has_weak_pivot, limit)? else { return Ok(None) };
        if least.value <= SURELY_SINGULAR {
            return Ok(Some(least));
        }
        let (widest_gap, mut last) = (WIDEST_GAPS[usize::from(least.value > 1.0)], least.value);
        for count in 0..MOST_DOUBTFUL {
            self.found[count].grow(self.x.len())?;
            std::mem::swap(&mut self.found[count], &mut self.x);
            let next =
                self.iterate(solve, 0.0, count + 1)?.map_or(f64::INFINITY, |next| next.value);
            if next > limit {
                return Ok((next > widest_gap * last).then_some(least));
            }
            last = next;
        }
        Ok((last <= 1.0).then_some(least))
    }

    /// The least eigenvalue if it is at most `limit`. `x` then holds its eigenvector.
    pub fn least(
        &mut self,
        solve: HalfSolve<T>,
        has_weak_pivot: bool,
        limit: f64,
    ) -> Result<Option<LeastEigenvalue>> {
        let tolerance = LEAST_COMPONENT * if has_weak_pivot { AFTER_WEAK_PIVOT } else { 1.0 };
        Ok(self.iterate(solve, tolerance, 0)?.filter(|least| least.value <= limit))
    }

    /// The least eigenvalue but for so many that have been found.
    ///
    /// After h sweeps the squared length of the iterate is at least γ²/μʰ, where γ is the start's
    /// component along the eigenvector. So μ is well above one if that length is within `tolerance`.
    fn iterate(
        &mut self,
        solve: HalfSolve<T>,
        mut tolerance: f64,
        deflated: usize,
    ) -> Result<Option<LeastEigenvalue>> {
        let Self { roots, x, found } = self;
        let offset = deflated * x.len();
        x.iter_mut().zip(offset..).for_each(|(x, index)| *x = T::from_f64(random_entry(index)));
        let weigh = |x: &mut [T]| {
            x.iter_mut().zip(roots.iter()).for_each(|(x, &root)| *x = x.scale(Real::nearest(root)));
        };
        let deflate = |x: &mut [T]| {
            for vector in &found[..deflated] {
                let pairs = vector.iter().zip(&*x);
                let along = pairs.fold(T::ZERO, |sum, (&entry, &x)| sum + entry.conj() * x);
                x.iter_mut().zip(vector.iter()).for_each(|(x, &entry)| *x -= entry * along);
            }
        };
        let (mut least, mut growth) = (LeastEigenvalue { value: f64::INFINITY, column: None }, 1.0);
        for sweep in 0..MOST_SWEEPS {
            let is_forward = sweep % 2 == 0;
            if is_forward {
                deflate(x);
                weigh(x);
            }
            match solve(x, if is_forward { Sweeps::Forward } else { Sweeps::Backward }) {
                Err(Error::NotFinite { .. }) => {
                    return Ok(Some(LeastEigenvalue { value: 0.0, ..least }));
                }
                other => other?,
            }
            if !is_forward {
                weigh(x);
            }
            let square: f64 = x.iter().map(|&x| widen(x).norm_sqr()).sum();
            // Rounding seldom reaches a quarter of its bound, so later sweeps may ask less.
            (growth, tolerance) = (growth * square, 4.0 * tolerance);
            if growth <= tolerance {
                return Ok(None);
            }
            if is_forward {
                let size = |column: usize| widen(x[column]).norm_sqr();
                least.column = (0..x.len()).max_by(|&a, &b| size(a).total_cmp(&size(b)));
            }
            let unit = T::Real::nearest(1.0 / square.sqrt());
            x.iter_mut().for_each(|x| *x = x.scale(unit));
            least.value = 1.0 / square;
            if !square.is_finite() || (!is_forward && least.value <= SURELY_SINGULAR) {
                break;
            }
        }
        Ok(Some(least))
    }
}

impl<T: Scalar> Solver<'_, T> {
    /// One half of a solve with A, as inverse iteration needs it.
    pub fn half_solve(&self, x: &mut [T], sweeps: Sweeps) -> Result<()> {
        let stages = if sweeps == Sweeps::Forward { Stages::FORWARD } else { Stages::BACKWARD };
        self.solve_columns(x, stages)
    }
}

/// The greatest result of a probe that makes the full test needless.
pub(crate) fn greatest_harmless_trace<T: Scalar>(order: usize) -> f64 {
    let sure = 4.0 * LEAST_COMPONENT / (SURELY_SINGULAR * relative_noise::<T>(4.0));
    sure.min(MOST_TRACE_FOR_A_ROW * order as f64)
}

//! Conditioning by kriging: Rue and Held, Gaussian Markov Random Fields, 2005, extended to a singular A.
//!
//! The gain H has C·H = I, and T = I − H·C projects on the null space of C. With F and G as in `gain`,
//!
//! ```text
//! a draw is T·F·z + H·e,    the covariance is Σ = T·G·Tᴴ,    the mean is Σ·b + H·e.
//! ```
//!
//! Applying Tᴴ first removes from b what a nearly singular A would magnify.

use cholla_engine::Stages;
use cholla_kernels::magnitude::{largest_part, nearest, widen};
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::constraints::{Constraints, Equation};
use super::gain::{Gain, gains};
use super::groups::{Group, Groups};
use super::tall::{add_product, block, inner, orthonormalize};
use crate::accuracy::check_shapes;
use crate::factors::fixed::FixedColumns;
use crate::factors::inverse::COLUMNS_AT_ONCE;
use crate::numeric::Factor;
use crate::{
    AsDense, AsDenseMut, Complex64, DenseMatrix, DenseMut, DenseRef, Error, Phase, Real, Result,
    Scalar,
};

/// The most blocks that a group holds at once, with its constraints, while its gain or its covariances are computed.
pub(super) const MOST_BLOCKS: usize = 8;

/// A projection is repeated until it changes little, and so many times at most.
const MOST_PROJECTIONS: usize = 4;

/// All that follows from a factor and its constraints.
pub(crate) struct Kriging<T> {
    pub(super) groups: Groups<T>,
    /// One for each group.
    pub(super) gains: Vec<Gain<T>>,
    pub(super) log_det: f64,
    /// Whether the constraints are the caller's, and not those of the pseudo-inverse.
    pub(super) is_given: bool,
}

/// What is applied to the columns of a block.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Projection {
    /// x becomes T·x + H·e.
    Affine,
    /// x becomes T·x.
    Linear,
    /// x becomes Tᴴ·x.
    Adjoint,
}

impl<T: Scalar> Kriging<T> {
    pub(super) fn new(
        factor: &Factor<T>,
        fixed: &FixedColumns<T>,
        constraints: &Constraints<T>,
    ) -> Result<Self> {
        let what = "columns of the matrix of the constraints";
        Error::check_size(what, factor.analysis.order(), constraints.unknowns)?;
        let log_det = factor.log_det()?;
        let groups = Groups::new(factor, &fixed.rows, &constraints.equations)?;
        let blocks = groups.list.iter().map(|group| group.rows.len() * group.equations.len());
        let numbers = blocks.fold(0, usize::saturating_add).saturating_mul(MOST_BLOCKS);
        factor.analysis.check_in_memory::<T>(super::WHAT, numbers)?;
        let compute = |progress: ProgressCounter| gains(factor, fixed, &groups, progress);
        let (gains, more) = factor.analysis.public_executor().in_phase(Phase::Solve, compute)?;
        Ok(Self { groups, gains, log_det: log_det + more, is_given: true })
    }

    /// For the constraints Nᴴ·x = 0, which make Σ the pseudo-inverse. With an orthonormal N the gain is N itself.
    pub(super) fn on_range(factor: &Factor<T>, fixed: &FixedColumns<T>) -> Result<Self> {
        let mut log_det = factor.log_det()?;
        let mut groups = Groups::new(factor, &fixed.rows, &[])?;
        let numbers = groups.numbers().saturating_mul(MOST_BLOCKS);
        factor.analysis.check_in_memory::<T>(super::WHAT, numbers)?;
        let mut gains = memory::with_capacity(groups.list.len())?;
        factor.analysis.public_executor().in_phase(Phase::Solve, |progress| {
            let nulls = groups.null_vectors(factor, fixed, progress)?;
            for (group, mut h) in groups.list.iter_mut().zip(nulls) {
                log_det += orthonormalize(&mut h)?.log_gram;
                for index in 0..h.columns() {
                    let entry = |(row, value): (usize, &T)| (row as u32, value.conj());
                    let entries = memory::collect(h.column(index).iter().enumerate().map(entry))?;
                    let equation = Equation { index, entries, target: Complex64::ZERO };
                    memory::push(&mut group.equations, equation)?;
                }
                gains.push(Gain { h, determined: Vec::new() });
                progress.check()?;
            }
            Ok(())
        })?;
        Ok(Self { groups, gains, log_det, is_given: false })
    }

    pub(super) fn mean(
        &self,
        factor: &Factor<T>,
        b: DenseRef<T>,
        mut x: DenseMut<T>,
    ) -> Result<()> {
        check_shapes(factor.analysis.order(), b, x.as_dense())?;
        b.check_finite("the right-hand side")?;
        x.copy_from(b);
        self.in_batches(factor, x, "the mean", &|x| {
            self.project(x, Projection::Adjoint)?;
            factor.in_place(x, Stages::WHOLE)?;
            self.project(x, Projection::Affine)
        })
    }

    /// A given `mean` satisfies the constraints, so T·mean + H·e is that mean.
    pub(super) fn sample(
        &self,
        factor: &Factor<T>,
        draws: DenseRef<T>,
        mean: Option<&[T]>,
        mut x: DenseMut<T>,
    ) -> Result<()> {
        Error::check_size("rows of the draws", factor.analysis.order(), draws.rows())?;
        draws.check_finite("the draws")?;
        x.copy_from(draws);
        self.in_batches(factor, x, "the sample", &|x| {
            factor.in_place(x, Stages::BACKWARD)?;
            let means = mean.unwrap_or_default().iter().cycle();
            x.values_mut().iter_mut().zip(means).for_each(|(x, &mean)| *x += mean);
            self.project(x, Projection::Affine)
        })
    }

    /// Replaces columns of the identity, whose ones are in these `rows`, by those of Σ. A variance is
    /// ‖Fᴴ·Tᴴ·eᵢ‖², so nothing cancels after the square is taken, and it is never negative.
    pub(crate) fn covariances(
        &self,
        factor: &Factor<T>,
        x: &mut DenseMatrix<T>,
        rows: &mut dyn Iterator<Item = usize>,
    ) -> Result<()> {
        self.project(x, Projection::Adjoint)?;
        factor.in_place(x, Stages::FORWARD)?;
        let square = |column| x.column(column).iter().map(|&y| widen(y).norm_sqr()).sum::<f64>();
        let variances = memory::collect((0..x.columns()).map(square))?;
        factor.in_place(x, Stages::BACKWARD)?;
        self.project(x, Projection::Linear)?;
        for (column, (row, variance)) in rows.zip(variances).enumerate() {
            x[(row, column)] = T::from_f64(variance);
        }
        Ok(())
    }

    /// Applies `step` to a few columns of X at a time, as one phase. `what` names the result if it overflows.
    fn in_batches(
        &self,
        factor: &Factor<T>,
        mut x: DenseMut<T>,
        what: &'static str,
        step: &dyn Fn(&mut DenseMatrix<T>) -> Result<()>,
    ) -> Result<()> {
        factor.analysis.public_executor().in_phase(Phase::Solve, |progress| {
            for first in (0..x.columns()).step_by(COLUMNS_AT_ONCE) {
                let count = COLUMNS_AT_ONCE.min(x.columns() - first);
                let mut batch = DenseMatrix::from_fn(x.rows(), count, |i, j| x[(i, first + j)])?;
                step(&mut batch)?;
                for column in 0..count {
                    (0..x.rows()).for_each(|row| x[(row, first + column)] = batch[(row, column)]);
                }
                progress.advance(count as f64 / x.columns() as f64);
                progress.check()?;
            }
            x.as_dense_mut().as_dense().check_finite(what)
        })
    }

    /// Projects columns that have all the rows of A.
    fn project(&self, x: &mut DenseMatrix<T>, projection: Projection) -> Result<()> {
        for (group, gain) in self.groups.list.iter().zip(&self.gains) {
            let rows = &group.rows;
            if rows.len() == x.rows() {
                return gain.project(group, x, projection);
            }
            let entry = |index: usize, column| x[(rows[index] as usize, column)];
            let mut own = DenseMatrix::from_fn(rows.len(), x.columns(), entry)?;
            gain.project(group, &mut own, projection)?;
            for column in 0..x.columns() {
                let entries = rows.iter().zip(own.column(column));
                entries.for_each(|(&row, &entry)| x[(row as usize, column)] = entry);
            }
        }
        Ok(())
    }
}

impl<T: Scalar> Gain<T> {
    /// Projects a block of its group. A projection leaves rounding errors of the size of what it removed, which
    /// may be far greater than the result. The next one removes those that break the constraints.
    pub fn project(
        &self,
        group: &Group<T>,
        x: &mut DenseMatrix<T>,
        projection: Projection,
    ) -> Result<()> {
        let sizes = |x: &DenseMatrix<T>| {
            memory::collect((0..x.columns()).map(|column| largest_part(x.column(column))))
        };
        for step in 0..MOST_PROJECTIONS {
            let before = sizes(x)?;
            if projection == Projection::Adjoint {
                self.subtract_adjoint(group, x)?;
            } else {
                let mut residuals = group.times(x)?;
                if projection == Projection::Affine {
                    let all = residuals.values_mut().iter_mut().zip(group.equations.iter().cycle());
                    all.for_each(|(residual, equation)| *residual -= equation.target);
                }
                add_product(x.values_mut(), -1.0, block(&self.h), &residuals)?;
            }
            let least = T::Real::EPSILON.to_f64().powf(0.125);
            if step > 0 && sizes(x)?.iter().zip(before).all(|(&now, before)| now >= least * before)
            {
                break;
            }
        }
        Ok(())
    }

    /// Subtracts Cᴴ·Hᴴ·X from X.
    fn subtract_adjoint(&self, group: &Group<T>, x: &mut DenseMatrix<T>) -> Result<()> {
        let multipliers = inner(block(&self.h), block(x))?;
        for column in 0..x.columns() {
            let x = x.column_mut(column);
            for (equation, &multiplier) in group.equations.iter().zip(multipliers.column(column)) {
                let multiplier: T = nearest(multiplier);
                let entries = equation.entries.iter();
                entries.for_each(|&(row, value)| x[row as usize] -= value.conj() * multiplier);
            }
        }
        Ok(())
    }
}

//! Threshold pivoting: its options, and the rows of its null pivots.

use cholla_engine::{DiagonalBlock, Kept, ThresholdPivoting};
use cholla_kernels::Mirror;
use cholla_kernels::magnitude::two_to;
use cholla_support::memory;

use super::delays::Remedy;
use crate::factors::fixed::FixedColumns;
use crate::numeric::Factor;
use crate::{Analysis, Error, Real, Result, Scalar, Symmetry};

/// The options, and what earlier factorizations have shown.
#[derive(Debug)]
pub(crate) struct Threshold {
    pub stability: f64,
    pub null: Option<f64>,
    pub(super) remedy: Remedy,
    /// Whether the last matrix had shifts.
    pub is_shifted: bool,
    /// The analysis with which a factorization began, if that failed. The factor may be left with that of a trial.
    interrupted: Option<Analysis>,
}

/// Single precision has fewer digits to lose. A lower threshold than this asks for speed, and turns off the check of stability.
fn default_stability<T: Scalar>() -> f64 {
    if size_of::<T::Real>() == size_of::<f32>() { 0.1 } else { 0.01 }
}

impl Threshold {
    pub fn new<T: Scalar>(stability: Option<f64>, null: Option<f64>) -> Result<Self> {
        Error::check_option(
            "null threshold",
            null.is_none_or(|size| (0.0..1.0).contains(&size)),
            "it must be at least 0 and under 1",
        )?;
        let default = default_stability::<T>();
        let mut this = Self {
            stability: default,
            null,
            remedy: Remedy::default(),
            is_shifted: false,
            interrupted: None,
        };
        this.set_stability(stability.unwrap_or(default)).map(|()| this)
    }

    pub fn set_stability(&mut self, threshold: f64) -> Result<()> {
        let is_valid = threshold > 0.0 && threshold <= 0.5;
        Error::check_option("stability threshold", is_valid, "it must be above 0 and at most 0.5")?;
        self.stability = threshold;
        Ok(())
    }

    /// Factors numbers in the analysed storage order, up to any `kept` rows. The factor may get another analysis.
    pub fn compute<T: Scalar>(
        &mut self,
        factor: &mut Factor<T>,
        (values, symmetry): (&[T], Symmetry),
        shifts: Option<&[T::Real]>,
        kept: Option<Kept<T>>,
    ) -> Result<()> {
        self.is_shifted = shifts.is_some();
        let mirror =
            if symmetry == Symmetry::Symmetric { Mirror::Transpose } else { Mirror::Conjugate };
        let analysis = self.interrupted.take().unwrap_or_else(|| factor.analysis.clone());
        let pivoting = ThresholdPivoting {
            threshold: self.stability,
            is_checked: self.stability >= default_stability::<T>(),
            null: self.null,
            mirror,
            shifts,
            budget: f64::INFINITY,
            memory: analysis.limit(),
        };
        let result = factor
            .follow(&analysis)
            .and_then(|()| self.remedy.factorize(factor, (values, kept), pivoting));
        self.interrupted = result.is_err().then_some(analysis);
        result.inspect_err(|_| factor.engine.invalidate())
    }
}

/// The columns of the matrix just factored whose pivots are null.
pub(super) fn fixed_columns<T: Scalar>(
    factor: &Factor<T>,
    values: &[T],
) -> Result<FixedColumns<T>> {
    if factor.engine.null_pivots() == 0 {
        return Ok(FixedColumns::empty());
    }
    let (store, epsilon) = (factor.store()?, T::Real::EPSILON.to_f64());
    let mut fixed = FixedColumns::of_rows(factor, null_rows(factor)?, values)?;
    let exponents = store.exponents().unwrap_or_default();
    fixed.weights = memory::collect(exponents.iter().map(|&own| two_to(-i32::from(own))))?;
    // A row of zeros has no units.
    let mut is_empty = memory::filled(fixed.rows.len(), true)?;
    fixed.entries.iter().for_each(|&(_, index, _)| is_empty[index as usize] = false);
    for (&row, _) in fixed.rows.iter().zip(is_empty).filter(|&(_, is_empty)| is_empty) {
        fixed.weights[row] = 0.0;
    }
    // Threshold pivoting lets the rounding errors grow by some hundreds.
    fixed.tolerance = epsilon.powf(0.75).max(1024.0 * epsilon);
    fixed.reach = (exponents.len() as f64).sqrt();
    Ok(fixed)
}

/// The rows of A whose pivots are null, in ascending order.
pub(super) fn null_rows<T: Scalar>(factor: &Factor<T>) -> Result<Vec<usize>> {
    let mut rows = memory::with_capacity(factor.engine.null_pivots())?;
    factor.store()?.for_each_block(&mut |block: DiagonalBlock, [row, _]| {
        if block.size() == 0.0 {
            rows.push(row);
        }
    });
    rows.sort_unstable();
    Ok(rows)
}

/// Refuses a factor that is invalid or has null pivots. `what` names its matrix.
pub(crate) fn check_nonsingular<T: Scalar>(factor: &Factor<T>, what: &'static str) -> Result<()> {
    match (factor.store()?, factor.engine.null_pivots()) {
        (_, 0) => Ok(()),
        (_, nullity) => Err(Error::Singular { what, row: null_rows(factor)?[0], nullity }),
    }
}

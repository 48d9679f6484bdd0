//! How the block A₁₁ of the rows that are not kept is factored: as L·Lᴴ if it is positive definite, and else with threshold pivoting.
//!
//! The method of the last matrix is tried first, since its memory is in place. If pivoting then finds no negative eigenvalue, the
//! matrix is factored again as L·Lᴴ. So the result for a definite A₁₁ does not depend on the matrices that came before.

use cholla_engine::Kept;
use cholla_support::Buffer;

use crate::factors::ldlt::{Threshold, check_nonsingular};
use crate::numeric::Factor;
use crate::{Analysis, Error, Result, Scalar, Symmetry};

/// A₁₁ in a message.
const INTERIOR: &str = "the block of the rows that are not kept";

/// The stability threshold. S cannot be refined, and the usual 0.01 loses three more digits where most diagonal entries are zero.
const THRESHOLD: f64 = 0.1;

/// What a Schur complement keeps beside its factor.
pub(super) struct Interior<T> {
    /// The analysis that it was given. Pivoting may make the factor follow another.
    analysis: Analysis,
    /// Present while the factor has signs.
    threshold: Option<Threshold>,
    /// For pivoting, the numbers of A with zeros in the kept rows and columns.
    values: Buffer<T>,
}

impl<T: Scalar> Interior<T> {
    /// For a factor that follows this analysis, and has signs just if it `is_pivoted`.
    pub fn new(analysis: &Analysis, is_pivoted: bool) -> Result<Self> {
        let threshold = is_pivoted.then(|| Self::threshold(analysis)).transpose()?;
        Ok(Self { analysis: analysis.clone(), threshold, values: Buffer::default() })
    }

    /// Where singular matrices are allowed, only a column of zeros is null.
    fn threshold(analysis: &Analysis) -> Result<Threshold> {
        Threshold::new::<T>(Some(THRESHOLD), analysis.allows_singular().then_some(0.0))
    }

    pub fn is_pivoted(&self) -> bool {
        self.threshold.is_some()
    }

    /// Factors numbers in the analysed storage order up to column `first`, and writes the `complement`.
    pub fn eliminate(
        &mut self,
        factor: &mut Factor<T>,
        (values, symmetry): (&[T], Symmetry),
        (first, complement): (usize, &mut [T]),
    ) -> Result<()> {
        if symmetry == Symmetry::Symmetric || self.is_pivoted() {
            self.pivot(factor, (values, symmetry), (first, complement))?;
            if symmetry == Symmetry::Symmetric || has_negative_eigenvalue(factor)? {
                return check_nonsingular(factor, INTERIOR);
            }
            factor.reallocate(&self.analysis, false)?;
            *self = Self::new(&self.analysis, false)?;
        }
        let result = factor.compute_with(values, &mut |engine, a, options| {
            engine.factorize_before(a, first, complement, options)
        });
        let Err(Error::NotPositiveDefinite { row, pivot }) = result else { return result };
        self.pivot(factor, (values, symmetry), (first, complement))?;
        check_nonsingular(factor, INTERIOR)?;
        // If the two methods disagree on the sign of a pivot, it is a rounding error.
        if pivot > 0.0 || !self.analysis.allows_singular() && !has_negative_eigenvalue(factor)? {
            return Err(Error::Singular { what: INTERIOR, row, nullity: 1 });
        }
        Ok(())
    }

    fn pivot(
        &mut self,
        factor: &mut Factor<T>,
        (values, symmetry): (&[T], Symmetry),
        (first, complement): (usize, &mut [T]),
    ) -> Result<()> {
        let Self { analysis, threshold, values: interior } = self;
        let threshold = match threshold {
            Some(own) => own,
            None => {
                let own = Self::threshold(analysis)?;
                factor.reallocate(analysis, true)?;
                threshold.insert(own)
            }
        };
        analysis.pattern().check_length(values)?;
        interior.grow(values.len())?;
        let (interior, position) =
            (&mut interior[..values.len()], analysis.plan().permutation.position());
        interior.copy_from_slice(values);
        analysis.pattern().slices().for_each_used_entry(0..position.len(), |at, row, column| {
            if position[row as usize].max(position[column as usize]) as usize >= first {
                interior[at as usize] = T::ZERO;
            }
        });
        threshold.compute(
            factor,
            (values, symmetry),
            None,
            Some(Kept { first, interior, complement }),
        )
    }
}

fn has_negative_eigenvalue<T: Scalar>(factor: &Factor<T>) -> Result<bool> {
    Ok(factor.store()?.counts().negative > 0)
}

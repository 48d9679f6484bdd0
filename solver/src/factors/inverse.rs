//! Entries of A⁻¹, and draws whose covariance it is.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use cholla_engine::{Inverse, Stages};
use cholla_kernels::Mirror;
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::constrained::Kriging;
use super::ldlt::check_nonsingular;
use crate::matrix::{Coordinates, check_entries, check_square};
use crate::numeric::{Factor, ignore_overflow};
use crate::{
    Analysis, AsDense, AsDenseMut, AsPattern, Cholesky, DenseMatrix, Error, Ldlt, PatternRef,
    Phase, Result, Scalar, SparseMatrix, Symmetry,
};

/// The columns of A⁻¹ that are solved for at once: as many as one pass over the factor takes.
pub(super) const COLUMNS_AT_ONCE: usize = 16;

const MATRIX: &str = "the matrix";

/// A factor that has a [`SelectedInverse`]: a [`Cholesky`], an [`Ldlt`], a
/// [`SemidefiniteCholesky`](crate::SemidefiniteCholesky), a [`Constrained`](crate::Constrained), or a pointer to one. It is sealed.
#[allow(private_bounds, reason = "that bound seals it")]
pub trait Invertible<T: Scalar>: HasFactor<T> {}

pub(crate) trait HasFactor<T: Scalar> {
    fn factor(&self) -> &Factor<T>;

    /// The constraints whose covariance stands for the inverse, if there are any.
    fn kriging(&self) -> Result<Option<Arc<Kriging<T>>>> {
        Ok(None)
    }

    /// Tells the caller's constraints from any others, and from none.
    fn constraints(&self) -> Weak<Kriging<T>> {
        Weak::new()
    }
}

/// The selected entries that must be right.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    All,
    Diagonal,
}

impl<T: Scalar> Invertible<T> for Cholesky<T> {}
impl<T: Scalar> Invertible<T> for Ldlt<T> {}
impl<T: Scalar, P: Deref<Target: Invertible<T>>> Invertible<T> for P {}

impl<T: Scalar> HasFactor<T> for Cholesky<T> {
    fn factor(&self) -> &Factor<T> {
        &self.factor
    }
}

impl<T: Scalar> HasFactor<T> for Ldlt<T> {
    fn factor(&self) -> &Factor<T> {
        &self.factor
    }
}

impl<T: Scalar, P: Deref<Target: Invertible<T>>> HasFactor<T> for P {
    fn factor(&self) -> &Factor<T> {
        (**self).factor()
    }

    fn kriging(&self) -> Result<Option<Arc<Kriging<T>>>> {
        (**self).kriging()
    }

    fn constraints(&self) -> Weak<Kriging<T>> {
        (**self).constraints()
    }
}

impl<T: Scalar> Cholesky<T> {
    /// The entries of A⁻¹ on the pattern of the factor, which holds that of A. They take twice the
    /// operations of a factorization, and about as much memory as the factor. The two together
    /// must fit within the analysis's memory limit.
    pub fn selected_inverse(&self) -> Result<SelectedInverse<T>> {
        SelectedInverse::new(self, Wanted::All)
    }

    /// The entries of A⁻¹ at any `(row, column)`, in the order given. Entries that share a row or
    /// a column share one solve. For many columns see [`selected_inverse`](Self::selected_inverse).
    pub fn inverse_entries(&self, places: &[(usize, usize)]) -> Result<Vec<T>> {
        inverse_entries(self, places)
    }

    /// Turns independent standard normal `draws` into draws with mean zero and precision A, which
    /// is to say covariance A⁻¹. Each column is one draw: Pᵀ·L⁻ᴴ·z.
    ///
    /// [`solve_lh_and_unpermute_in_place`](Self::solve_lh_and_unpermute_in_place) does the same in place.
    pub fn sample<B: AsDense<T> + ?Sized>(&self, draws: &B) -> Result<B::Owned> {
        let mut x = draws.zeros_like()?;
        self.factor.solver()?.solve(Some(draws.as_dense()), x.as_dense_mut(), Stages::BACKWARD)?;
        Ok(x)
    }
}

impl<T: Scalar> Ldlt<T> {
    /// The entries of A⁻¹ on the pattern of the [`analysis`](Self::analysis), which holds that of A. The costs are those of
    /// [`Cholesky::selected_inverse`]. A includes any shifts and replaced pivots. A singular one gives [`Error::Singular`].
    pub fn selected_inverse(&self) -> Result<SelectedInverse<T>> {
        SelectedInverse::new(self, Wanted::All)
    }

    /// The entries of A⁻¹ at any `(row, column)`, as [`Cholesky::inverse_entries`] gives them. A singular
    /// matrix gives [`Error::Singular`].
    pub fn inverse_entries(&self, places: &[(usize, usize)]) -> Result<Vec<T>> {
        inverse_entries(self, places)
    }
}

pub(super) fn inverse_entries<T: Scalar>(
    source: &dyn HasFactor<T>,
    places: &[(usize, usize)],
) -> Result<Vec<T>> {
    let factor = source.factor();
    let kriging = if places.is_empty() { None } else { source.kriging()? };
    check_nonsingular(factor, MATRIX)?;
    let executor = factor.analysis.public_executor();
    executor.in_phase(Phase::Inversion, |progress| {
        solve_for(factor, kriging.as_deref(), places, progress)
    })
}

fn solve_for<T: Scalar>(
    factor: &Factor<T>,
    kriging: Option<&Kriging<T>>,
    places: &[(usize, usize)],
    progress: ProgressCounter,
) -> Result<Vec<T>> {
    let (solver, order, mirror) =
        (factor.solver()?, factor.analysis.order(), factor.engine.mirror());
    let requests = by_column(places, order)?;
    let mut entries: Vec<T> = memory::zeroed(places.len())?;
    let mut columns = Vec::new();
    for column in requests.chunk_by(|a, b| a.column == b.column) {
        memory::push(&mut columns, column)?;
    }
    for batch in columns.chunks(COLUMNS_AT_ONCE) {
        let mut x = DenseMatrix::zeros(order, batch.len())?;
        for (side, requests) in batch.iter().enumerate() {
            x[(requests[0].column, side)] = T::ONE;
        }
        match kriging {
            Some(kriging) => {
                kriging.covariances(factor, &mut x, &mut batch.iter().map(|own| own[0].column))?
            }
            // An overflow counts only in an entry that was asked for.
            None => ignore_overflow(solver.solve(None, x.as_dense_mut(), Stages::WHOLE))?,
        }
        progress.advance(batch.len() as f64 / columns.len() as f64);
        progress.check()?;
        for (side, requests) in batch.iter().enumerate() {
            for &Request { row, column, index } in *requests {
                let (value, place) = (x[(row, side)], places[index]);
                if !value.is_finite() {
                    return Err(Error::not_finite("the inverse", place.0, place.1, value));
                }
                entries[index] = match place.0 {
                    _ if row == column && mirror == Mirror::Conjugate => T::from_real(value.re()),
                    asked if asked == row => value,
                    _ => mirror.of(value),
                };
            }
        }
    }
    Ok(entries)
}

/// An entry to read from a solved column: the one at `index` among those asked for, or its mirror.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    column: usize,
    row: usize,
    index: usize,
}

/// Sorts entries by the column to solve for, which is the more often named of their two indices.
fn by_column(places: &[(usize, usize)], order: usize) -> Result<Vec<Request>> {
    if let Some(&(row, column)) = places.iter().find(|&&(row, column)| row.max(column) >= order) {
        let reason =
            format!("({row}, {column}), counted from 0, is outside a matrix of order {order}");
        return Err(Error::InvalidOption { option: "entry", reason });
    }
    let mut named: Vec<usize> = memory::zeroed(order)?;
    for &(row, column) in places {
        named[row] += 1;
        named[column] += 1;
    }
    let mut requests = memory::collect(places.iter().enumerate().map(|(index, &(a, b))| {
        let (row, column) = if (named[a], a) > (named[b], b) { (b, a) } else { (a, b) };
        Request { column, row, index }
    }))?;
    requests.sort_unstable();
    Ok(requests)
}

/// The entries of A⁻¹ where L or Lᴴ has one, in the caller's numbering. They include every entry of
/// the analysed pattern, so storing a zero there asks for one more. For an [`Ldlt`] this L is the one that its analysis
/// planned, before any interchanges. For a semidefinite factor they are entries of the pseudo-inverse, and under
/// constraints those of the covariance.
///
/// ```
/// let a = cholla::generate::poisson2d::<f64>(20)?;
/// let mut factor = cholla::Cholesky::new(&a)?;
/// let mut inverse = factor.selected_inverse()?;
/// let variances = inverse.diagonal()?;
/// assert_eq!(inverse.get(7, 7), Some(variances[7]));
///
/// factor.refactor(&a.shifted(1.0)?)?;
/// inverse.recompute(&factor)?;
/// assert!(inverse.diagonal()?[7] < variances[7]);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct SelectedInverse<T: Scalar> {
    analysis: Analysis,
    inverse: Inverse<T>,
    mirror: Mirror,
    constraints: Weak<Kriging<T>>,
    is_usable: bool,
}

impl<T: Scalar> SelectedInverse<T> {
    pub(super) fn new(source: &dyn HasFactor<T>, wanted: Wanted) -> Result<Self> {
        check_nonsingular(source.factor(), MATRIX)?;
        let mut inverse = Self::allocate(source.factor())?;
        inverse.compute(source, wanted).map(|()| inverse)
    }

    fn allocate(factor: &Factor<T>) -> Result<Self> {
        let analysis = factor.analysis.clone();
        let own =
            (Inverse::<T>::numbers(analysis.plan()) as u64).saturating_mul(size_of::<T>() as u64);
        let needed =
            factor.store()?.in_memory("the selected inverse")?.bytes_in_use().saturating_add(own);
        if !analysis.limit().allows(needed) {
            Error::check_memory(needed, analysis.memory_limit())?;
        }
        let inverse = Inverse::allocate(analysis.plan(), analysis.executor().threads())?;
        Ok(Self {
            analysis,
            inverse,
            mirror: Mirror::Conjugate,
            constraints: Weak::new(),
            is_usable: false,
        })
    }

    /// Becomes the selected inverse of `factor`. If that follows the same analysis as the last one,
    /// nothing is allocated that grows with the matrix, except for the columns that an [`Ldlt`] has delayed, and the
    /// vectors of a null space or of constraints.
    ///
    /// After a failure it gives no entries until a call succeeds.
    pub fn recompute(&mut self, factor: &impl Invertible<T>) -> Result<()> {
        self.is_usable = false;
        let (source, factor) = (factor, factor.factor());
        check_nonsingular(factor, MATRIX)?;
        if !self.shares_analysis(factor) {
            *self = Self::allocate(factor)?;
        }
        self.compute(source, Wanted::All)
    }

    fn compute(&mut self, source: &dyn HasFactor<T>, wanted: Wanted) -> Result<()> {
        let (factor, kriging) = (source.factor(), source.kriging()?);
        let (solver, limit) = (factor.engine.solver()?, factor.analysis.limit());
        let compute = |progress: ProgressCounter| match &kriging {
            Some(kriging) => kriging.invert(factor, &mut self.inverse, wanted, progress),
            None => Ok(self.inverse.compute(solver, &[], limit, progress)?),
        };
        self.analysis.public_executor().in_phase(Phase::Inversion, compute)?;
        self.constraints = source.constraints();
        (self.mirror, self.is_usable) = (factor.store()?.mirror(), true);
        Ok(())
    }

    /// Whether A⁻¹ is Hermitian or complex symmetric, as A is.
    pub fn symmetry(&self) -> Symmetry {
        if self.mirror.is_complex_symmetric::<T>() {
            Symmetry::Symmetric
        } else {
            Symmetry::Hermitian
        }
    }

    /// The number of rows.
    pub fn order(&self) -> usize {
        self.analysis.order()
    }

    /// The entry of A⁻¹, in either triangle, if it is among the selected ones.
    pub fn get(&self, row: usize, column: usize) -> Option<T> {
        let (inverse, position) = (self.usable().ok()?, self.position());
        let (row, column) = (*position.get(row)? as usize, *position.get(column)? as usize);
        let entry = inverse.get(row.max(column), row.min(column))?;
        Some(if row < column { self.mirror.of(entry) } else { entry })
    }

    /// The diagonal of A⁻¹: the marginal variances, where A is a precision matrix. That of a complex symmetric matrix is
    /// not real, so it is refused: take [`complex_diagonal`](Self::complex_diagonal).
    pub fn diagonal(&self) -> Result<Vec<T::Real>> {
        let inverse = self.usable()?;
        let rule = "the inverse is complex symmetric, so its diagonal is not real; ask for the complex diagonal";
        Error::check_option("diagonal", self.symmetry() == Symmetry::Hermitian, rule)?;
        let entry = |&permuted: &u32| inverse.diagonal(permuted as usize).re();
        Ok(memory::collect(self.position().iter().map(entry))?)
    }

    /// The diagonal of A⁻¹ in the scalar type of A, whatever its symmetry.
    pub fn complex_diagonal(&self) -> Result<Vec<T>> {
        let inverse = self.usable()?;
        let entry = |&permuted: &u32| inverse.diagonal(permuted as usize);
        Ok(memory::collect(self.position().iter().map(entry))?)
    }

    /// The entries of A⁻¹ wherever `pattern` stores one, in either triangle. A itself will do. An
    /// entry that is not among the selected ones is an error.
    pub fn on_pattern(&self, pattern: &(impl AsPattern + ?Sized)) -> Result<SparseMatrix<T>> {
        self.on_view(pattern.as_pattern())
    }

    fn on_view(&self, pattern: PatternRef) -> Result<SparseMatrix<T>> {
        self.usable()?;
        check_square(pattern.rows(), pattern.columns())?;
        Error::check_size("rows of the pattern", self.order(), pattern.rows())?;
        // Duplicates would be summed, so the numbers come after they are gone.
        pattern.check_lengths()?;
        let zeros: Vec<T> = memory::zeroed(pattern.stored())?;
        let mut matrix = pattern.with_values(&zeros).to_matrix()?;
        drop(zeros);
        for column in 0..self.order() {
            for at in matrix.starts()[column] as usize..matrix.starts()[column + 1] as usize {
                let row = matrix.row_indices()[at] as usize;
                let entry = self.get(row, column);
                matrix.values_mut()[at] = entry.ok_or(Error::OutsidePattern { row, column })?;
            }
        }
        Ok(matrix.with_symmetry(self.symmetry()))
    }

    /// The entries of A⁻¹ on the [analysed pattern](Analysis::stored_pattern), in the order that `refactor_values` takes.
    /// They give the gradient of log det A with respect to those values. A duplicate gets the whole entry.
    ///
    /// It is faster than [`on_pattern`](Self::on_pattern), because the analysis knows where the entries of one triangle lie.
    pub fn stored_values(&self) -> Result<Vec<T>> {
        let (inverse, analysed) = (self.usable()?, self.analysis.pattern());
        let mut values: Vec<T> = memory::zeroed(analysed.stored())?;
        inverse.fill(&mut values, self.mirror);
        analysed.slices().for_each_unused_entry(|position, row, column| {
            values[position] = self.get(row, column).expect("the factor's pattern holds A's");
        });
        analysed.narrow(&mut values);
        Ok(values)
    }

    /// The entries of A⁻¹ at any `(row, column)`, in the order given. Those that are not among the
    /// selected ones come from [solves](Cholesky::inverse_entries) with `factor`, which must be the
    /// one that this was last computed from, unchanged since.
    pub fn entries(
        &self,
        factor: &impl Invertible<T>,
        places: &[(usize, usize)],
    ) -> Result<Vec<T>> {
        self.usable()?;
        let rule = "it is not the one that the selected inverse was computed from";
        let is_same = self.constraints.ptr_eq(&factor.constraints());
        Error::check_option("factor", is_same && self.shares_analysis(factor.factor()), rule)?;
        let mut entries: Vec<T> = memory::zeroed(places.len())?;
        let (mut others, mut indices) = (Vec::new(), Vec::new());
        for (index, &(row, column)) in places.iter().enumerate() {
            if let Some(entry) = self.get(row, column) {
                entries[index] = entry;
            } else {
                memory::push(&mut others, (row, column))?;
                memory::push(&mut indices, index)?;
            }
        }
        for (index, entry) in indices.into_iter().zip(inverse_entries(factor, &others)?) {
            entries[index] = entry;
        }
        Ok(entries)
    }

    /// The lower triangle of all the selected entries, as an ordinary sparse matrix.
    pub fn to_matrix(&self) -> Result<SparseMatrix<T>> {
        let (inverse, analysis) = (self.usable()?, &self.analysis);
        let count = analysis.stored_entries();
        check_entries(count)?;
        let mut lower = Coordinates::with_capacity(count as usize)?;
        let names = analysis.plan().permutation.order();
        for (permuted, &column) in names.iter().enumerate() {
            for (row, value) in inverse.entries(permuted) {
                let row = names[row as usize];
                let value = if row < column { self.mirror.of(value) } else { value };
                lower.push(row.max(column), row.min(column), value);
            }
        }
        Ok(lower.into_matrix(names.len(), names.len())?.with_symmetry(self.symmetry()))
    }

    fn usable(&self) -> Result<&Inverse<T>> {
        if self.is_usable { Ok(&self.inverse) } else { Err(Error::InvalidFactor) }
    }

    /// Where each of the caller's rows comes in the elimination order.
    fn position(&self) -> &[u32] {
        self.analysis.plan().permutation.position()
    }

    fn shares_analysis(&self, factor: &Factor<T>) -> bool {
        Arc::ptr_eq(self.analysis.plan(), factor.analysis.plan())
    }
}

debug_summary!(SelectedInverse<T: Scalar>, |own| order: own.order(), usable: own.is_usable);

//! Entries of A⁻¹, and draws whose covariance it is.

use cholla_engine::{Inverse, Stages};
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use crate::matrix::{Coordinates, check_entries, check_square};
use crate::numeric::ignore_overflow;
use crate::{
    Analysis, AsDense, AsDenseMut, AsPattern, Cholesky, DenseMatrix, Error, PatternRef, Phase,
    Result, Scalar, SparseMatrix,
};

/// The columns of A⁻¹ that are solved for at once: as many as one pass over the factor takes.
const COLUMNS_AT_ONCE: usize = 16;

impl<T: Scalar> Cholesky<T> {
    /// The entries of A⁻¹ on the pattern of the factor, which holds that of A. They take twice the
    /// operations of a factorization, and about as much memory as the factor. The two together
    /// must fit within the analysis's memory limit.
    pub fn selected_inverse(&self) -> Result<SelectedInverse<T>> {
        self.factor.store()?;
        let mut inverse = SelectedInverse::allocate(self.analysis())?;
        inverse.recompute(self).map(|()| inverse)
    }

    /// The entries of A⁻¹ at any `(row, column)`, in the order given. Entries that share a row or
    /// a column share one solve. For many columns see [`selected_inverse`](Self::selected_inverse).
    pub fn inverse_entries(&self, places: &[(usize, usize)]) -> Result<Vec<T>> {
        let executor = self.analysis().public_executor();
        executor.in_phase(Phase::Inversion, |progress| self.solve_for(places, progress))
    }

    fn solve_for(&self, places: &[(usize, usize)], progress: ProgressCounter) -> Result<Vec<T>> {
        let (solver, order) = (self.factor.solver()?, self.analysis().order());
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
            // An overflow counts only in an entry that was asked for.
            ignore_overflow(solver.solve(None, x.as_dense_mut(), Stages::WHOLE))?;
            progress.advance(batch.len() as f64 / columns.len() as f64);
            progress.check()?;
            for (side, requests) in batch.iter().enumerate() {
                for &Request { row, column, index } in *requests {
                    let (value, place) = (x[(row, side)], places[index]);
                    if !value.is_finite() {
                        return Err(Error::not_finite("the inverse", place.0, place.1, value));
                    }
                    entries[index] = match place.0 {
                        _ if row == column => T::from_real(value.re()),
                        asked if asked == row => value,
                        _ => value.conj(),
                    };
                }
            }
        }
        Ok(entries)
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
        let (row, column) = (row as u128 + 1, column as u128 + 1);
        let reason = format!("({row}, {column}) is outside a matrix of order {order}");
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
/// the analysed pattern, so storing a zero there asks for one more.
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
    is_usable: bool,
}

impl<T: Scalar> SelectedInverse<T> {
    fn allocate(analysis: &Analysis) -> Result<Self> {
        analysis.check_memory_beside_factor::<T>(Inverse::<T>::numbers(analysis.plan()))?;
        let inverse = Inverse::allocate(analysis.plan(), analysis.executor().threads())?;
        Ok(Self { analysis: analysis.clone(), inverse, is_usable: false })
    }

    /// Becomes the selected inverse of `factor`. If that follows the same analysis as the last one,
    /// nothing is allocated that grows with the matrix.
    ///
    /// After a failure it gives no entries until a call succeeds.
    pub fn recompute(&mut self, factor: &Cholesky<T>) -> Result<()> {
        self.is_usable = false;
        let solver = factor.factor.engine.solver()?;
        if !self.shares_analysis(factor) {
            *self = Self::allocate(factor.analysis())?;
        }
        let compute = |progress: ProgressCounter| Ok(self.inverse.compute(solver, progress)?);
        self.analysis.public_executor().in_phase(Phase::Inversion, compute)?;
        self.is_usable = true;
        Ok(())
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
        Some(if row < column { entry.conj() } else { entry })
    }

    /// The diagonal of A⁻¹: the marginal variances, where A is a precision matrix.
    pub fn diagonal(&self) -> Result<Vec<T::Real>> {
        let inverse = self.usable()?;
        let entry = |&permuted: &u32| inverse.diagonal(permuted as usize).re();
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
        Ok(matrix)
    }

    /// The entries of A⁻¹ at any `(row, column)`, in the order given. Those that are not among the
    /// selected ones come from [solves](Cholesky::inverse_entries) with `factor`, which must be the
    /// one that this was last computed from, unchanged since.
    pub fn entries(&self, factor: &Cholesky<T>, places: &[(usize, usize)]) -> Result<Vec<T>> {
        self.usable()?;
        let rule = "it is not the one that the selected inverse was computed from";
        Error::check_option("factor", self.shares_analysis(factor), rule)?;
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
        for (index, entry) in indices.into_iter().zip(factor.inverse_entries(&others)?) {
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
                let value = if row < column { value.conj() } else { value };
                lower.push(row.max(column), row.min(column), value);
            }
        }
        lower.into_matrix(names.len(), names.len())
    }

    fn usable(&self) -> Result<&Inverse<T>> {
        if self.is_usable { Ok(&self.inverse) } else { Err(Error::InvalidFactor) }
    }

    /// Where each of the caller's rows comes in the elimination order.
    fn position(&self) -> &[u32] {
        self.analysis.plan().permutation.position()
    }

    fn shares_analysis(&self, factor: &Cholesky<T>) -> bool {
        std::sync::Arc::ptr_eq(self.analysis.plan(), factor.analysis().plan())
    }
}

debug_summary!(SelectedInverse<T: Scalar>, |own| order: own.order(), usable: own.is_usable);

//! Changing a part of a factor, and solving with a part of it.

use cholla_engine::{SparseColumns, WorkDone};
use cholla_kernels::Direction;
use cholla_support::memory;

use super::Cholesky;
use crate::numeric::{Factor, Input};
use crate::{Analysis, AsDense, AsMatrix, DenseMatrix, Error, MatrixRef, Result, Scalar};

const WANTED_ROWS: &str = "list of wanted rows";

/// How much of a factor a change or a pruned solve has touched.
///
/// It counts the factor as it is stored, with the zeros that amalgamation adds, and does not depend on
/// the number of threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    columns: usize,
    flops: f64,
}

impl Work {
    fn of(WorkDone { columns, flops }: WorkDone) -> Self {
        Self { columns, flops }
    }

    /// The columns of L that were changed or, in a solve, used. Each counts once.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The additions and multiplications of scalars, as in [`Analysis::flops`].
    pub fn flops(&self) -> f64 {
        self.flops
    }
}

impl<T: Scalar> Cholesky<T> {
    /// Makes this the factor of A + W·Wᴴ, in place. W has the rows of A and any number of columns.
    /// Only the columns of L on the paths from the rows of W to the root are touched, but for one
    /// reading of L at the first change after a factorization.
    ///
    /// The entries of W·Wᴴ must lie within the factor's pattern. Those of the analysed matrix always
    /// do, and so do [`future_entries`](crate::AnalysisBuilder::future_entries). Any other fits only
    /// if the analysis happened to store it, as fill or as a zero, and else is an
    /// [`Error::OutsideFactor`]. After any error the factor is unchanged.
    ///
    /// ```
    /// use cholla::{Cholesky, SparseMatrix};
    ///
    /// let mut factor = Cholesky::new(&cholla::generate::poisson2d::<f64>(100)?)?;
    /// let before = factor.log_det()?;
    ///
    /// // A spring between points 7 and 8.
    /// let w = SparseMatrix::from_triplets(10_000, 1, [(7, 0, 1.0), (8, 0, -1.0)])?;
    /// assert!(factor.update(&w)?.columns() < 1000 && factor.log_det()? > before);
    /// factor.downdate(&w)?;
    /// assert!((factor.log_det()? - before).abs() < 1e-9);
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn update(&mut self, w: &(impl AsMatrix<T> + ?Sized)) -> Result<Work> {
        self.modify(w.as_matrix(), Direction::Up)
    }

    /// Makes this the factor of A − W·Wᴴ, by the rules of [`update`](Self::update) and in about twice
    /// its time.
    ///
    /// If that matrix is not positive definite, or is singular to working precision, the error is
    /// [`Error::NotPositiveDefinite`]. If the downdate cancels nearly
    /// all of a diagonal entry, it is [`Error::Cancellation`], and the new
    /// matrix must be refactored. In both cases every bit of the factor is as it was.
    pub fn downdate(&mut self, w: &(impl AsMatrix<T> + ?Sized)) -> Result<Work> {
        self.modify(w.as_matrix(), Direction::Down)
    }

    /// Like [`refactor`](Self::refactor), with the same bits, for a matrix that differs from the
    /// factor's only in a few columns and their rows. Only what depends on those is computed, and what
    /// updates and downdates have touched.
    ///
    /// One pass over the matrix finds any change that is not listed. A factor that has failed, or that
    /// a device shares, is refactored whole. So is, at its first such call, one that was loaded or has
    /// been refactored whole since it was made.
    pub fn refactor_columns(
        &mut self,
        matrix: &(impl AsMatrix<T> + ?Sized),
        changed: &[usize],
    ) -> Result<Work> {
        if self.factor.engine.is_on_disk() {
            return Err(self.analysis().needs_memory::<T>("a partial refactorization"));
        }
        let mut columns = self.permuted(changed, "list of changed columns")?;
        columns.sort_unstable();
        self.factor.with_values(Input::Matrix(matrix.as_matrix()), &mut |factor, values| {
            factor.compute_with(values, &mut |engine, a, options| {
                engine.refactor_columns(a, &columns, options).map(Work::of)
            })
        })
    }

    /// Solves A·X = B for a sparse B. The forward sweep takes only the paths from its entries.
    pub fn solve_sparse(&self, b: &(impl AsMatrix<T> + ?Sized)) -> Result<(DenseMatrix<T>, Work)> {
        self.solve_pruned(b.as_matrix(), None)
    }

    /// The listed rows of A⁻¹·B, in that order. The backward sweep takes only the paths from them.
    pub fn solve_rows(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        rows: &[usize],
    ) -> Result<(DenseMatrix<T>, Work)> {
        let (solver, wanted, b) =
            (self.factor.engine.solver()?, self.permuted(rows, WANTED_ROWS)?, b.as_dense());
        Error::check_size("rows of the right-hand side", self.analysis().order(), b.rows())?;
        let mut x = DenseMatrix::zeros(rows.len(), b.columns())?;
        let mut b = b.to_matrix()?;
        let work = solver.solve_rows((b.values_mut(), x.columns()), &wanted, x.values_mut())?;
        Ok((x, Work::of(work)))
    }

    /// The listed rows of A⁻¹·B for a sparse B, in that order. Both sweeps take only their paths.
    pub fn solve_sparse_rows(
        &self,
        b: &(impl AsMatrix<T> + ?Sized),
        rows: &[usize],
    ) -> Result<(DenseMatrix<T>, Work)> {
        self.solve_pruned(b.as_matrix(), Some(rows))
    }

    fn modify(&mut self, w: MatrixRef<T>, direction: Direction) -> Result<Work> {
        let Factor { analysis, engine, .. } = &mut self.factor;
        engine.check()?;
        Ok(Work::of(engine.modify(sparse_columns(analysis, w, "rows of the vectors")?, direction)?))
    }

    fn solve_pruned(
        &self,
        b: MatrixRef<T>,
        rows: Option<&[usize]>,
    ) -> Result<(DenseMatrix<T>, Work)> {
        let solver = self.factor.engine.solver()?;
        let entries = sparse_columns(self.analysis(), b, "rows of the right-hand side")?;
        let wanted = rows.map(|rows| self.permuted(rows, WANTED_ROWS)).transpose()?;
        let mut x = DenseMatrix::zeros(rows.map_or(b.rows(), <[_]>::len), b.columns())?;
        let work =
            solver.solve_sparse((entries, b.columns()), wanted.as_deref(), x.values_mut())?;
        Ok((x, Work::of(work)))
    }

    /// The permuted indices of the caller's rows.
    fn permuted(&self, rows: &[usize], option: &'static str) -> Result<Vec<u32>> {
        let position = self.analysis().plan().permutation.position();
        if let Some(&row) = rows.iter().find(|&&row| row >= position.len()) {
            let reason = format!("it names number {row}, counted from 0, of {}", position.len());
            return Err(Error::InvalidOption { option, reason });
        }
        Ok(memory::collect(rows.iter().map(|&row| position[row]))?)
    }
}

/// A matrix that must have the rows of A, as the engine takes it.
fn sparse_columns<'a, T: Scalar>(
    analysis: &'a Analysis,
    matrix: MatrixRef<T>,
    its_rows: &'static str,
) -> Result<SparseColumns<'a, T>> {
    Error::check_size(its_rows, analysis.order(), matrix.rows())?;
    matrix.check_lengths()?;
    let mut columns = SparseColumns::with_capacity(analysis.plan(), matrix.values().len())?;
    matrix.try_for_each(|row, column, value| {
        columns.push(row, column, value);
        Ok(())
    })?;
    Ok(columns)
}

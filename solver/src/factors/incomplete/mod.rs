//! Incomplete Cholesky by levels of fill, IC(k): Meijerink and van der Vorst, Math. Comp. 31 (1977),
//! with the shift of Manteuffel, Math. Comp. 34 (1980).
//!
//! # Who owns what
//!
//! A task owns one block of rows (see `blocks`), in the factor and in a solve's workspace. It reads
//! other blocks only where its rows have entries, and the DAG has an edge from each of those. Going
//! backward it overwrites its block of the workspace, after every task that read it going forward.
//! Shared arrays are borrowed only inside the closures that the scheduler calls, so no function here
//! can be called out of that order. Those that take cells are as safe as any code on one thread.

mod blocks;
mod fill;
mod sweeps;

use std::sync::Mutex;

use cholla_kernels::masked;
use cholla_scheduler::{ProgressCounter, RunOptions, Worker};
use cholla_support::{Buffer, Pool, Shared, lock, memory};

use crate::accuracy::{SolveInPlace, refinement_methods, solve_methods};
use crate::matrix::AnalysedPattern;
use crate::{
    AnalysisBuilder, AsMatrix, Error, Executor, MatrixRef, Phase, Real, Result, Scalar,
    SparseMatrix,
};
use blocks::Blocks;

/// The first shift to try. Each later one is twice the one before.
const FIRST_SHIFT: f64 = 0.001;

/// Below this many entries a factorization takes under a millisecond, and nothing wakes a thread.
const LEAST_SHARED: usize = 50_000;

/// The scalars that a team's piece clears: a huge page of `f64`.
const CLEARED: usize = 1 << 18;

/// The options of an [`IncompleteCholesky`].
#[derive(Clone, Debug)]
#[must_use]
pub struct IncompleteCholeskyBuilder {
    analysis: AnalysisBuilder,
    fill_level: usize,
}

impl IncompleteCholeskyBuilder {
    /// The executor, the ordering and the memory limit. [`Ordering::Auto`](crate::Ordering::Auto) is
    /// the matrix's own order here: one that reduces fill usually makes a worse preconditioner.
    pub fn analysis(mut self, options: AnalysisBuilder) -> Self {
        self.analysis = options;
        self
    }

    /// The highest level of fill to keep; by default 1. Level 0 keeps the pattern of A.
    pub fn fill_level(mut self, level: usize) -> Self {
        self.fill_level = level;
        self
    }

    /// Finds the pattern, and factors. The search ends as soon as it passes the memory limit, so the
    /// size in [`Error::FactorTooLarge`] is only a lower bound.
    pub fn factor<T: Scalar>(
        &self,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<IncompleteCholesky<T>> {
        let (executor, matrix) = (self.analysis.chosen_executor(), matrix.as_matrix());
        // An entry is stored with its column in the rows of L, and again in those of Lᴴ.
        let entry_bytes = 2 * (size_of::<T>() + size_of::<u32>()) as u64;
        let serial = matrix.values().len() < LEAST_SHARED;
        let (pattern, ordering, blocks) = executor.inner().enter(serial, |worker| {
            let pattern = AnalysedPattern::new(matrix.pattern(), worker)?;
            if let Some(row) = pattern.first_missing_diagonal {
                return Err(Error::MissingDiagonal { row });
            }
            let fill = fill::Fill::new(&pattern, self, entry_bytes, &executor, worker)?;
            Ok((pattern, fill.ordering, Blocks::new(fill, worker)?))
        })?;
        let mut factor = IncompleteCholesky {
            lower: Buffer::new(blocks.lower.columns.len())?,
            upper: Buffer::new(blocks.upper.columns.len())?,
            diagonal: Buffer::new(pattern.order())?,
            shift: None,
            pool: Pool::default(),
            executor,
            pattern,
            ordering,
            blocks,
        };
        factor.refactor_matrix(matrix)?;
        Ok(factor)
    }
}

/// An incomplete factor P·A·Pᵀ ≈ L·Lᴴ, to precondition
/// [`ConjugateGradients`](crate::iterative::ConjugateGradients) where an exact one would not fit.
///
/// On its own pattern, L·Lᴴ equals A + α·diag(A). The [`shift`](Self::shift) α is zero unless a pivot
/// failed without it. The plain solves are with L·Lᴴ in place of A. [`solve_refined`](Self::solve_refined)
/// and [`condition`](Self::condition) iterate on A itself, with at most 300 steps of GMRES for a column.
///
/// ```
/// let a = cholla::generate::poisson2d::<f64>(98)?;
/// let factor = cholla::IncompleteCholesky::builder().fill_level(2).factor(&a)?;
/// assert_eq!((factor.nnz_l(), factor.shift()?), (47337, 0.0));
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct IncompleteCholesky<T: Scalar> {
    executor: Executor,
    pattern: AnalysedPattern,
    ordering: &'static str,
    blocks: Blocks,
    /// The strict triangles of L and Lᴴ, by rows.
    lower: Buffer<T>,
    upper: Buffer<T>,
    /// The reciprocals of L's diagonal.
    diagonal: Buffer<T>,
    /// `None` if the numbers are not a factor.
    shift: Option<f64>,
    pool: Pool<T>,
}

impl IncompleteCholesky<f64> {
    /// The options, which serve any scalar type.
    pub fn builder() -> IncompleteCholeskyBuilder {
        IncompleteCholeskyBuilder { analysis: AnalysisBuilder::default(), fill_level: 1 }
    }
}

impl<T: Scalar> IncompleteCholesky<T> {
    /// IC(1) in the matrix's own order.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        IncompleteCholesky::builder().factor(matrix)
    }

    solve_methods!();
    refinement_methods!(a);

    /// Factors another matrix whose pattern lies within the first one's.
    ///
    /// A matrix that is refused for its shape, pattern or symmetry leaves the factor as it was. After
    /// any other failure the factor refuses to precondition until a refactorization succeeds.
    pub fn refactor(&mut self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<()> {
        self.refactor_matrix(matrix.as_matrix())
    }

    fn refactor_matrix(&mut self, matrix: MatrixRef<T>) -> Result<()> {
        let (reporter, mut scratch) = (self.executor.clone(), Default::default());
        let executor = reporter.inner();
        let serial = self.lower.len() < LEAST_SHARED;
        let values =
            executor.enter(serial, |worker| self.pattern.values(matrix, &mut scratch, worker))?;
        self.shift = None;
        self.pattern.check_finite(values)?;
        let mut shift = 0.0;
        loop {
            executor.enter(serial, |worker| self.assemble(values, shift, worker))?;
            match reporter.in_phase(Phase::Factorization, |progress| self.eliminate(progress)) {
                Ok(()) => break,
                // Past n, the shift makes any positive definite matrix diagonally dominant.
                Err(Error::NotPositiveDefinite { .. }) if shift > self.order() as f64 => {
                    return Err(Error::Indefinite { what: "the matrix" });
                }
                Err(Error::NotPositiveDefinite { .. }) => shift = FIRST_SHIFT.max(2.0 * shift),
                Err(error) => return Err(error),
            }
        }
        executor.enter(serial, |worker| self.mirror(worker));
        self.shift = Some(shift);
        Ok(())
    }

    /// Assembles A + shift·diag(A) in the pattern of L.
    fn assemble(&mut self, a: &[T], shift: f64, worker: &Worker) -> Result<()> {
        let (blocks, pattern) = (&self.blocks, &self.pattern);
        let pieces = self.lower.chunks_mut(CLEARED).chain(self.diagonal.chunks_mut(CLEARED));
        worker.map(pieces.collect(), |piece, _| piece.fill(T::ZERO));
        let (lower, diagonal) = (Shared::new(&mut self.lower), Shared::new(&mut self.diagonal));
        worker.team(blocks.len(), |piece, _| {
            // SAFETY: all summands of one entry are in one major, and each piece has majors of its own.
            let (lower, diagonal) = unsafe { (lower.cells(), diagonal.cells()) };
            pattern.slices().for_each_used_entry(blocks.rows(piece), |position, row, column| {
                let (i, j) = (blocks.position[row as usize], blocks.position[column as usize]);
                let value = if i < j { a[position as usize].conj() } else { a[position as usize] };
                let entry = match i == j {
                    true => &diagonal[i as usize],
                    false => &lower[blocks.lower.find(i.max(j), i.min(j))],
                };
                entry.set(entry.get() + value);
            });
        });
        for (row, &permuted) in blocks.position.iter().enumerate() {
            let pivot = self.diagonal[permuted as usize].re().to_f64();
            if pivot <= 0.0 {
                return Err(Error::NotPositiveDefinite { row, pivot });
            }
            self.diagonal[permuted as usize] = T::from_f64(pivot * (1.0 + shift));
        }
        Ok(())
    }

    fn options(&self) -> RunOptions<'static> {
        let dag = &self.blocks.factor_dag;
        let serial =
            self.lower.len() < LEAST_SHARED || dag.total_cost() < 1.2 * dag.critical_path();
        RunOptions { serial, ..RunOptions::default() }
    }

    fn eliminate(&mut self, progress: ProgressCounter) -> Result<()> {
        let (blocks, executor) = (&self.blocks, self.executor.inner());
        let options = RunOptions { progress, ..self.options() };
        let workspaces =
            memory::collect((0..executor.threads()).map(|_| Mutex::new(Buffer::default())))?;
        let (lower, diagonal) = (Shared::new(&mut self.lower), Shared::new(&mut self.diagonal));
        let (starts, columns) = (&blocks.lower.starts[..], &blocks.lower.columns[..]);
        Ok(executor.run(&blocks.factor_dag, options, |block, worker| {
            let mut workspace = lock(&workspaces[worker.index()]);
            workspace.grow(blocks.order.len())?;
            // SAFETY: the scheduler calls this in the DAG's order; see "Who owns what".
            let (values, diagonal) = unsafe { (lower.cells(), diagonal.cells()) };
            let l = masked::Factor { starts, splits: &blocks.splits, columns, values, diagonal };
            l.block_row(blocks.rows(block), blocks.side, &mut workspace).map_err(|(row, pivot)| {
                Error::NotPositiveDefinite {
                    row: blocks.order[row] as usize,
                    pivot: pivot.to_f64(),
                }
            })
        })?)
    }

    /// Copies L to Lᴴ, so that the backward sweep also gathers by rows.
    fn mirror(&mut self, worker: &Worker) {
        let (blocks, lower, upper) = (&self.blocks, &self.lower[..], Shared::new(&mut self.upper));
        worker.team(blocks.len(), |block, _| {
            // SAFETY: each piece has rows of its own.
            let upper = unsafe { upper.cells() };
            for row in blocks.rows(block) {
                for at in blocks.upper.range(row) {
                    let mirrored = blocks.lower.find(blocks.upper.columns[at], row as u32);
                    upper[at].set(lower[mirrored].conj());
                }
            }
        });
    }

    /// The number of rows.
    pub fn order(&self) -> usize {
        self.pattern.order()
    }

    /// The entries of L, with its diagonal.
    pub fn nnz_l(&self) -> u64 {
        (self.lower.len() + self.order()) as u64
    }

    /// The α of A + α·diag(A): 0, or the first of 0.001, 0.002, 0.004, … for which every pivot was
    /// positive.
    pub fn shift(&self) -> Result<f64> {
        self.shift.ok_or(Error::InvalidFactor)
    }

    /// The ordering that was used, named as by [`Analysis::ordering`](crate::Analysis::ordering).
    pub fn ordering(&self) -> &'static str {
        self.ordering
    }

    /// Row `k` of L stands for row `permutation()[k]` of A. It differs from the ordering only by
    /// moving rows past others that they do not depend on.
    pub fn permutation(&self) -> Result<Vec<usize>> {
        Ok(memory::collect(self.blocks.order.iter().map(|&row| row as usize))?)
    }

    /// L as an ordinary sparse matrix.
    pub fn l(&self) -> Result<SparseMatrix<T>> {
        self.shift()?;
        let upper = &self.blocks.upper;
        let entries = (0..self.order()).flat_map(|j| {
            let below = move |at: usize| (upper.columns[at] as usize, j, self.upper[at].conj());
            let pivot = T::from_real(T::Real::ONE / self.diagonal[j].re());
            upper.range(j).map(below).chain([(j, j, pivot)])
        });
        SparseMatrix::from_triplets(self.order(), self.order(), entries)
    }
}

debug_summary!(IncompleteCholesky<T: Scalar>, |own| order: own.order(), nnz_l: own.nnz_l(), shift: own.shift);

//! The inverses of the three Kronecker forms.
//!
//! A product's inverse is the product of the inverses. A sum is diagonal in the product of its factors'
//! eigenvectors: the fast diagonalisation of Lynch, Rice and Thomas, Numer. Math. 6 (1964). A pair
//! A₁ ⊗ B₂ + B₁ ⊗ A₂ is diagonalised in its first index alone: with A₁·V = B₁·V·Λ and Vᴴ·B₁·V = I, it is
//! block diagonal in V ⊗ I, with blocks A₂ + λⱼ·B₂.

use cholla_engine::{Stages, Sweeps};
use cholla_kernels::general::{Block, Store};
use cholla_kernels::magnitude::infinity_norm;
use cholla_krylov::eigen::{self, Eigen};
use cholla_scheduler::{Executor, ProgressCounter};
use cholla_support::{Buffer, memory};

use super::{LEAST_SHARED, sweep};
use crate::matrix::{Pair, SparseRows};
use crate::{
    AnalysisBuilder, AsMatrix, Cholesky, CholeskyBatch, DenseMatrix, DenseMut, DenseRef, Error,
    Ordering, Phase, Real, Result, Scalar, SparseMatrix,
};

/// The greatest order of a factor that is diagonalised. Its 9n³ operations then take minutes.
const LARGEST_DENSE: usize = 4096;

/// The scalars in a team's piece, where that is at least two passes of a solve.
const PIECE: usize = 1 << 15;
const LEAST_COLUMNS: usize = 32;

/// A form counts as badly scaled where the diagonal entries of what is diagonalised differ by this factor.
const WIDE_SPREAD: f64 = 100.0;

/// Comes from lower triangles, none of them empty. `None` is for a form that is too badly scaled to
/// diagonalise.
pub(super) type Inverted<T> = Result<Option<Inverse<T>>>;

/// What the rounding of a dense factor's eigenvalues does to a solution.
#[derive(Clone, Copy, Default)]
pub(super) struct Accuracy {
    /// A bound on its relative error.
    pub error: f64,
    /// Whether a sparse factor would do much better, since its accuracy does not depend on the scaling.
    pub is_badly_scaled: bool,
}

impl Accuracy {
    /// Whether the solution keeps under a third of its digits, for the scaling alone.
    fn is_lost<T: Scalar>(self) -> bool {
        self.is_badly_scaled && self.error > T::Real::EPSILON.to_f64().cbrt()
    }

    /// The steps of refinement that recover the digits lost to bad scaling. Each multiplies the error by `error`.
    pub fn steps<T: Scalar>(self) -> usize {
        let epsilon = T::Real::EPSILON.to_f64();
        let levels = [epsilon.powf(0.75), epsilon.sqrt()].into_iter();
        levels.filter(|&level| self.is_badly_scaled && self.error > level).count()
    }
}

pub(super) struct Inverse<T: Scalar> {
    pub form: Form<T>,
    /// Of Q itself.
    pub log_det: f64,
    pub accuracy: Accuracy,
}

pub(super) enum Form<T: Scalar> {
    Product(Vec<Cholesky<T>>),
    Sum { bases: Vec<Basis<T>>, eigenvalues: Vec<Vec<f64>> },
    Pair { basis: Basis<T>, blocks: Box<CholeskyBatch<T>> },
}

/// V and Vᴴ.
pub(super) struct Basis<T>([DenseMatrix<T>; 2]);

impl<T: Scalar> Basis<T> {
    fn new(v: DenseMatrix<T>) -> Result<Self> {
        let adjoint = adjoint(&v)?;
        Ok(Self([v, adjoint]))
    }

    /// The row in which the first eigenvector is largest.
    fn leading_row(&self) -> usize {
        let first = self.0[0].column(0);
        (0..first.len()).fold(0, |a, b| if first[b].abs() > first[a].abs() { b } else { a })
    }

    fn block(&self, is_adjoint: bool) -> Block<'_, T> {
        let v = &self.0[usize::from(is_adjoint)];
        Block::new(v.values(), v.rows(), v.rows())
    }
}

fn adjoint<T: Scalar>(a: &DenseMatrix<T>) -> Result<DenseMatrix<T>> {
    DenseMatrix::from_fn(a.columns(), a.rows(), |i, j| a[(j, i)].conj())
}

fn check_dense(order: usize) -> Result<()> {
    let what = "rows for a Kronecker factor that is diagonalised";
    Error::check_limit(what, order as u64, LARGEST_DENSE)
}

/// The error of every one of these ascending eigenvalues, which the largest decides.
fn uncertainty<T: Scalar>(values: &[f64]) -> f64 {
    4.0 * T::Real::EPSILON.to_f64() * values[0].abs().max(values[values.len() - 1].abs())
}

/// The least and the greatest of some numbers.
fn extremes(numbers: impl Iterator<Item = f64>) -> [f64; 2] {
    numbers.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], x| [low.min(x), high.max(x)])
}

fn diagonal<T: Scalar>(a: &SparseMatrix<T>) -> impl Iterator<Item = f64> {
    (0..a.rows()).map(|row| a.get(row, row).map_or(0.0, |entry| entry.re().to_f64()))
}

/// The relative change of a solution with S = A₂ + λ·B₂ for a unit change of λ: the largest eigenvalue
/// of S⁻¹·B₂, by two steps of the power method. `b2` is a lower triangle.
fn sensitivity<T: Scalar>(s: &Cholesky<T>, b2: &SparseMatrix<T>) -> Result<f64> {
    let mut x = memory::collect((0..b2.rows()).map(|row| T::from_f64(2.0 + (row as f64).sin())))?;
    let (executor, mut growth) = (s.analysis().executor(), 0.0);
    let b2 = SparseRows::whole(b2.as_matrix(), executor)?;
    for _ in 0..2 {
        let mut y = memory::zeroed(x.len())?;
        b2.multiply(executor, &x, &mut y);
        match s.solve_in_place(&mut y) {
            Err(Error::NotFinite { .. }) => return Ok(f64::INFINITY),
            other => other?,
        }
        growth = infinity_norm(&y);
        if !growth.is_normal() {
            break;
        }
        y.iter_mut().for_each(|value| *value = value.scale(T::Real::nearest(1.0 / growth)));
        x = y;
    }
    Ok(growth)
}

/// λ₁(i₁) + … + λ_d(i_d), where `at` is the row that has those indices.
fn sum_at(eigenvalues: &[Vec<f64>], mut at: usize) -> f64 {
    eigenvalues.iter().rev().fold(0.0, |sum, values| {
        let value = values[at % values.len()];
        at /= values.len();
        sum + value
    })
}

impl<T: Scalar> Inverse<T> {
    /// Q is the Kronecker product of the matrices that these factor.
    pub fn of_factors(factors: Vec<Cholesky<T>>) -> Result<Self> {
        let order: usize = factors.iter().map(|factor| factor.analysis().order()).product();
        let log_det = factors.iter().try_fold(0.0, |sum, factor| {
            factor.log_det().map(|own| sum + (order / factor.analysis().order()) as f64 * own)
        })?;
        Ok(Self { form: Form::Product(factors), log_det, accuracy: Accuracy::default() })
    }

    pub fn product(factors: &[SparseMatrix<T>], options: &AnalysisBuilder) -> Inverted<T> {
        let factor = |a| {
            let analysis = options.analyze(a)?;
            analysis
                .check_in_memory::<T>("a Kronecker product", 0)
                .and_then(|()| analysis.factor(a))
        };
        let numbered = |(index, a)| factor(a).map_err(Error::in_matrix(index));
        Self::of_factors(factors.iter().enumerate().map(numbered).collect::<Result<_>>()?).map(Some)
    }

    pub fn sum(factors: &[SparseMatrix<T>], options: &AnalysisBuilder) -> Inverted<T> {
        for (index, a) in factors.iter().enumerate() {
            check_dense(a.rows()).map_err(Error::in_matrix(index))?;
        }
        let scalars: usize = factors.iter().map(|a| 2 * a.rows() * a.rows()).sum();
        let (needed, limit) = ((scalars * size_of::<T>()) as u64, options.chosen_memory_limit());
        if needed > limit {
            return Err(Error::too_large(needed, limit, false));
        }
        let diagonalise = |a: &SparseMatrix<T>, progress: ProgressCounter| -> Result<_> {
            let Eigen { values, vectors } =
                eigen::hermitian(a.to_dense()?.into_vec(), a.rows(), progress)?;
            Ok((Basis::new(DenseMatrix::from_vec(vectors, a.rows(), a.rows())?)?, values))
        };
        let executor = options.chosen_executor();
        let work = |a: &SparseMatrix<T>| (a.rows() as f64).powi(3);
        let decompositions = executor.in_phase(Phase::Factorization, |progress| {
            let progress = progress.part(1.0 / factors.iter().map(work).sum::<f64>());
            executor.inner().enter(scalars < LEAST_SHARED, |worker| {
                let each = |a, _: &_| diagonalise(a, progress.part(work(a)));
                worker.map(factors.iter().collect(), each).into_iter().collect()
            })
        });
        let (bases, eigenvalues): (Vec<_>, Vec<_>) = decompositions?;
        let noise: f64 = eigenvalues.iter().map(|values| uncertainty::<T>(values)).sum();
        let least = sum_at(&eigenvalues, 0);
        let ends = factors.iter().map(|a| extremes(diagonal(a)));
        let [low, high] = ends.fold([0.0; 2], |[low, high], own| [low + own[0], high + own[1]]);
        let accuracy =
            Accuracy { error: noise / least.max(0.0), is_badly_scaled: high > WIDE_SPREAD * low };
        if least < -noise {
            return Err(Error::Indefinite { what: "the Kronecker sum" });
        } else if accuracy.is_lost::<T>() {
            return Ok(None);
        } else if least <= if options.allows_singular { 0.0 } else { noise } {
            let digits = bases.iter().zip(factors);
            let row = digits.fold(0, |row, (basis, a)| row * a.rows() + basis.leading_row());
            return Err(Error::NotPositiveDefinite { row, pivot: least });
        }
        let (last, earlier) = (&eigenvalues[factors.len() - 1], &eigenvalues[..factors.len() - 1]);
        let lines = (0..earlier.iter().map(Vec::len).product()).map(|at| sum_at(earlier, at));
        let log_det =
            lines.map(|sum| last.iter().map(|value| (sum + value).ln()).sum::<f64>()).sum();
        Ok(Some(Self { form: Form::Sum { bases, eigenvalues }, log_det, accuracy }))
    }

    pub fn pair(factors: &[SparseMatrix<T>], options: &AnalysisBuilder) -> Inverted<T> {
        let [a1, b2, b1, a2] = factors else { unreachable!("a pair has four matrices") };
        let n = a1.rows();
        check_dense(n).map_err(Error::in_matrix(0))?;
        // With P·B₁·Pᵀ = L·Lᴴ, the eigenvectors Z of L⁻¹·P·A₁·Pᵀ·L⁻ᴴ give V = Pᵀ·L⁻ᴴ·Z.
        let small = options.clone().ordering(Ordering::Natural).keep_last(Vec::new()).analyze(b1);
        let small = small.and_then(|analysis| analysis.factor(b1)).map_err(Error::in_matrix(2))?;
        let mut half = a1.mirrored()?.to_dense()?;
        small.permute_and_solve_l_in_place(&mut half)?;
        let mut reduced = adjoint(&half)?;
        small.permute_and_solve_l_in_place(&mut reduced)?;
        let Eigen { values, vectors } =
            options.chosen_executor().in_phase(Phase::Factorization, |progress| {
                Ok(eigen::hermitian(reduced.into_vec(), n, progress)?)
            })?;
        let mut v = DenseMatrix::from_vec(vectors, n, n)?;
        small.solve_lh_and_unpermute_in_place(&mut v)?;

        let large = Pair::new(a2, b2)?;
        let mut blocks =
            Box::new(CholeskyBatch::allocate(&options.clone().reuse(n).analyze(&large.a)?, n)?);
        let numbers = values.iter().map(|&lambda| large.combination(1.0, lambda));
        let [low, high] = extremes(diagonal(a1).zip(diagonal(b1)).map(|(a, b)| a.abs() / b));
        let is_badly_scaled = high > WIDE_SPREAD * low
            || small.weakest_pivot().is_some_and(|pivot| pivot.ratio() * WIDE_SPREAD < 1.0);
        let basis = Basis::new(v)?;
        let offset = basis.leading_row() * a2.rows();
        let singular = |row, pivot| Error::NotPositiveDefinite { row: offset + row, pivot };
        if let Err(error) = blocks.refactor_values(&numbers.collect::<Result<Vec<_>>>()?) {
            return Err(match error.without_matrix() {
                Error::NotFinite { .. } => Error::Overflow,
                error if error.kind() != crate::ErrorKind::Unsuitable => error,
                _ if is_badly_scaled => return Ok(None),
                Error::NotPositiveDefinite { row, pivot } => singular(row, pivot),
                _ => Error::Indefinite { what: "A1 ⊗ B2 + B1 ⊗ A2" },
            });
        }
        let first = &blocks.factors()[0];
        let error = uncertainty::<T>(&values) * sensitivity(first, b2)?;
        let accuracy = Accuracy { error, is_badly_scaled };
        if accuracy.is_lost::<T>() {
            return Ok(None);
        } else if error >= 1.0
            && !options.allows_singular
            && let Error::NotPositiveDefinite { row, pivot } =
                first.factor.engine.singular_at(None).into()
        {
            return Err(singular(row, pivot));
        }
        let of_blocks = blocks.factors().iter().map(Cholesky::log_det).sum::<Result<f64>>()?;
        let log_det = a2.rows() as f64 * small.log_det()? + of_blocks;
        Ok(Some(Self { form: Form::Pair { basis, blocks }, log_det, accuracy }))
    }

    /// Replaces x by Q⁻¹·x. `work` is as long.
    pub fn apply(
        &self,
        x: &mut [T],
        work: &mut [T],
        buffers: &mut [Buffer<T>; 2],
        executor: &Executor,
    ) -> Result<()> {
        let serial = x.len() < LEAST_SHARED;
        match &self.form {
            Form::Product(factors) => factors.iter().try_for_each(|factor| {
                solve_first_index(factor, x, work)?;
                x.copy_from_slice(work);
                Ok(())
            }),
            Form::Sum { bases, eigenvalues } => executor.enter(serial, |worker| {
                let blocks =
                    |is_adjoint| bases.iter().map(|v| v.block(is_adjoint)).collect::<Vec<_>>();
                sweep::all_indices(&blocks(true), x, work, Store::Set, buffers, worker)?;
                let (earlier, last) = eigenvalues.split_at(bases.len() - 1);
                let (last, lines) = (&last[0], PIECE.div_ceil(last[0].len()));
                let pieces = work.chunks_mut(lines * last.len()).enumerate();
                worker.map(pieces.collect(), |(piece, part), _| {
                    for (line, at) in part.chunks_mut(last.len()).zip(piece * lines..) {
                        let sum = sum_at(earlier, at);
                        for (entry, value) in line.iter_mut().zip(last) {
                            *entry = entry.scale(T::Real::nearest(1.0 / (sum + value)));
                        }
                    }
                });
                sweep::all_indices(&blocks(false), work, x, Store::Set, buffers, worker)
            }),
            Form::Pair { basis, blocks } => {
                let inner = x.len() / blocks.factors().len();
                let change_basis = |is_adjoint, from: &[T], to: &mut [T]| {
                    let v = basis.block(is_adjoint);
                    executor.enter(serial, |worker| {
                        sweep::one_index(v, inner, from, to, Store::Set, worker)
                    });
                };
                change_basis(true, x, work);
                let sides = work.chunks_mut(inner).map(crate::AsDenseMut::as_dense_mut);
                blocks.solve_views(memory::collect(sides)?)?;
                change_basis(false, work, x);
                Ok(())
            }
        }
    }
}

/// Solves along the slowest index of b, which becomes the fastest of x. After every factor has had
/// its turn, the indices are back in order.
fn solve_first_index<T: Scalar>(factor: &Cholesky<T>, b: &[T], x: &mut [T]) -> Result<()> {
    let (n, shared) = (factor.analysis().order(), factor.analysis().executor());
    let (columns, width) =
        (b.len() / n, (PIECE / n).next_multiple_of(LEAST_COLUMNS).max(LEAST_COLUMNS));
    // Many pieces share the threads among them, and a few share each solve.
    let is_many = columns / width >= 2 * shared.threads();
    let alone = Executor::new(1).ok().filter(|_| is_many);
    let stages = Stages { permute: true, sweeps: Sweeps::Both, unpermute: true };
    let solved = shared.enter(!is_many, |worker| {
        worker.map(x.chunks_mut(width * n).enumerate().collect(), |(piece, x), _| {
            let count = x.len() / n;
            let b = DenseRef::strided(&b[piece * width..], n, count, columns, 1)?;
            let mut solver = factor.solver()?;
            (solver.engine.executor, solver.reporter) = (alone.as_ref().unwrap_or(shared), None);
            solver.solve(Some(b), DenseMut::column_major(x, n, count)?, stages)
        })
    });
    solved.into_iter().collect()
}

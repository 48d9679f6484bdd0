//! A factor whose rows lie on several ranks.

use std::sync::Mutex;

use cholla_engine::{Pivoting, Stages};
use cholla_scheduler::ProgressCounter;
use cholla_support::{lock, memory};

use super::Analysis;
use super::communicator::typed;
use super::residual::WholeRows;
use super::routes::{Arrived, Numbers, OwnRows, Routes};
use super::rows::check_part;
use crate::accuracy::{SolveInPlace, WithSystem};
use crate::factors::ldlt::Perturbation;
use crate::{
    AsDense, AsDenseMut, AsMatrix, DenseMut, DenseRef, Error, Inertia, LdltBuilder, MatrixRef,
    Phase, Refined, Result, Scalar, Sign, WeakPivot, numeric,
};

/// A Cholesky factor, or an LDLᵀ factor with static pivoting, across the ranks of an [`Analysis`].
///
/// Its solutions and its determinant have the bits that one process gives with the same instruction set, on any number of
/// ranks and threads. Matrices, right-hand sides and solutions have this rank's rows, and errors name the rows of the whole matrix.
pub struct Factor<T: Scalar> {
    analysis: Analysis,
    /// The number of the call that made it.
    serial: u64,
    factor: numeric::Factor<T>,
    /// Present for LDLᵀ.
    perturbation: Option<Perturbation>,
    /// The routes of the last matrix that was not stored as the analysed one was.
    other_routes: Option<Routes>,
    numbers: Numbers<T>,
    whole_rows: Mutex<Option<WholeRows<T>>>,
}

impl Analysis {
    /// The Cholesky factor of a positive definite matrix whose pattern lies within the analysed one. Collective.
    pub fn factor<T: Scalar>(&self, rows: &(impl AsMatrix<T> + ?Sized)) -> Result<Factor<T>> {
        let mut factor = Factor::allocate(self, None)?;
        factor.refactor(rows).map(|()| factor)
    }

    /// The LDLᵀ factor of a quasi-definite matrix. Collective.
    ///
    /// The options must ask for static pivoting, as [`signs`](LdltBuilder::signs) for this rank's rows do. Threshold pivoting is not
    /// available across ranks. Any `shifts` are those of [`Factor::refactor_shifted`].
    pub fn factor_ldlt<T: Scalar>(
        &self,
        rows: &(impl AsMatrix<T> + ?Sized),
        options: &LdltBuilder,
        shifts: Option<&[T::Real]>,
    ) -> Result<Factor<T>> {
        let mut factor = Factor::allocate(self, Some(options))?;
        factor.compute(rows.as_matrix(), shifts).map(|()| factor)
    }

    /// The options of static pivoting, with the signs of all rows.
    fn perturbation<T: Scalar>(&self, options: &LdltBuilder) -> Result<Perturbation> {
        const SIGNS: [Sign; 3] = [Sign::Either, Sign::Positive, Sign::Negative];
        let rule = "threshold pivoting is not available across ranks; give the sign of each pivot, or factor in one process";
        // A rank without rows need give no signs.
        let has_signs = !self.communicator().group().all(options.signs.is_none())?;
        let is_static = options.is_static()? || has_signs;
        Error::check_option("pivoting", is_static, rule)?;
        let mut codes: Vec<u8> = memory::zeroed(self.order())?;
        if has_signs {
            let signs = options.signs.as_deref().unwrap_or_default();
            Error::check_size("signs on this rank", self.rows().len(), signs.len())?;
            codes[self.rows()].iter_mut().zip(signs).for_each(|(code, &sign)| {
                *code = u8::from(sign != SIGNS[0]) + u8::from(sign == SIGNS[2])
            });
        }
        self.communicator().group().complete(&mut codes)?;
        let signs = memory::collect(codes.into_iter().map(|code| SIGNS[usize::from(code)]))?;
        Perturbation::new::<T>(&LdltBuilder { signs: Some(signs), ..*options }, self.order())
    }
}

impl<T: Scalar> Factor<T> {
    fn allocate(analysis: &Analysis, ldlt: Option<&LdltBuilder>) -> Result<Self> {
        let pivots = ldlt.map(|options| {
            [options.threshold, options.replacement].map(|option| option.map(f64::to_bits))
        });
        let call = (typed::<T>("factor"), analysis.0.serial, pivots);
        analysis.communicator().collectively(call, || {
            let perturbation =
                ldlt.map(|options| analysis.perturbation::<T>(options)).transpose()?;
            if let Some(row) = analysis.0.first_missing_diagonal.filter(|_| ldlt.is_none()) {
                return Err(Error::MissingDiagonal { row });
            }
            Error::check_memory(analysis.own_bytes::<T>(), analysis.memory_limit())?;
            let (factor, (numbers, whole_rows)) =
                (numeric::Factor::allocate(&analysis.0.local, ldlt.is_some())?, Default::default());
            Ok(Self {
                analysis: analysis.clone(),
                serial: analysis.communicator().calls(),
                factor,
                perturbation,
                other_routes: None,
                numbers,
                whole_rows,
            })
        })
    }

    /// The analysis that this factor follows.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    /// Factors another matrix whose pattern lies within the analysed one. It is fastest when the rows are stored exactly as they
    /// were then. Collective.
    ///
    /// A matrix that is refused for its shape, pattern or symmetry leaves the factor as it was. After any other failure the factor gives no
    /// results until a refactorization succeeds.
    pub fn refactor(&mut self, rows: &(impl AsMatrix<T> + ?Sized)) -> Result<()> {
        self.compute(rows.as_matrix(), None)
    }

    /// Like [`refactor`](Self::refactor), for numbers in the storage order of this rank's analysed rows. Collective.
    pub fn refactor_values(&mut self, values: &[T]) -> Result<()> {
        let analysis = self.analysis.clone();
        self.compute(analysis.stored_pattern().with_values(values), None)
    }

    /// For LDLᵀ, factors the matrix with `shifts[i]` added to the diagonal of this rank's row `i`, stored or not. Collective.
    pub fn refactor_shifted(
        &mut self,
        rows: &(impl AsMatrix<T> + ?Sized),
        shifts: &[T::Real],
    ) -> Result<()> {
        self.compute(rows.as_matrix(), Some(shifts))
    }

    fn compute(&mut self, own: MatrixRef<T>, shifts: Option<&[T::Real]>) -> Result<()> {
        let Self { analysis, serial, factor, perturbation, other_routes, numbers, .. } = self;
        let super::analysis::Inner { communicator, ranges, local, routes, .. } = &*analysis.0;
        let (group, mut is_begun) = (&**communicator.group(), false);
        let result = communicator.collectively(("refactor", *serial), || {
            check_part(group, ranges, own)?;
            let is_like = |routes: &Routes| group.all(routes.given.is_like(own.pattern()));
            let mut routes = routes;
            if !is_like(routes)? {
                if !other_routes.as_ref().map_or_else(|| group.all(false), is_like)? {
                    let (rows, owner) = (
                        OwnRows::new(group, ranges, own.pattern())?,
                        local.plan().owners_of_entries(None)?,
                    );
                    let arrived =
                        Arrived::new(group, ranges, rows, |row, column| [owner(row, column); 2])?;
                    // Routes that only some ranks have renewed must not be taken for a match.
                    *other_routes = None;
                    *other_routes = Some(arrived.into_routes(local.pattern())?);
                }
                routes = other_routes.as_ref().expect("they have just been made or found");
            }
            let values = routes.numbers(
                (group, ranges, local.executor()),
                (own, local.pattern()),
                numbers,
            )?;
            let shifts = whole_shifts::<T>(analysis, shifts, perturbation.is_some())?;
            is_begun = true;
            match perturbation {
                Some(perturbation) => {
                    perturbation.compute(factor, (values, shifts.as_deref()), Some(group))
                }
                None => factor.compute(values, Pivoting::Positive),
            }
        });
        // The last step before the factorization is an agreement, so all ranks have begun it or none has.
        let is_refused = matches!(
            result,
            Err(Error::SizeMismatch { .. }
                | Error::InvalidStorage { .. }
                | Error::InvalidOption { .. }
                | Error::Mpi { .. }
                | Error::OutsidePattern { .. }
                | Error::NotSymmetric { .. })
        );
        result.inspect_err(|_| {
            if is_begun || !is_refused {
                factor.engine.invalidate();
            }
        })
    }

    /// Solves A·X = B. A slice gives a `Vec`, and a dense matrix a [`DenseMatrix`](crate::DenseMatrix). Collective.
    pub fn solve<B: AsDense<T> + ?Sized>(&self, b: &B) -> Result<B::Owned> {
        self.analysis.communicator().collectively(("solve", self.serial), || {
            let mut x = b.zeros_like()?;
            self.solve_views(Some(b.as_dense()), x.as_dense_mut()).map(|()| x)
        })
    }

    /// Solves A·X = B into `x`. Collective.
    pub fn solve_into(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        x: &mut (impl AsDenseMut<T> + ?Sized),
    ) -> Result<()> {
        self.analysis.communicator().collectively(("solve", self.serial), || {
            self.solve_views(Some(b.as_dense()), x.as_dense_mut())
        })
    }

    /// Replaces B by the solution. A B that is refused on any rank is left unchanged on all. Collective.
    pub fn solve_in_place(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        self.analysis.communicator().collectively(("solve_in_place", self.serial), || {
            self.solve_views(None, b.as_dense_mut())
        })
    }

    fn solve_views(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        let (solver, given, rows) =
            (self.factor.engine.solver()?, b.unwrap_or(x.as_dense()), self.analysis.rows().len());
        Error::check_size("rows of the right-hand side on this rank", rows, given.rows())?;
        Error::check_size("rows of the solution on this rank", rows, x.rows())?;
        Error::check_size("columns of the solution", given.columns(), x.columns())?;
        self.analysis
            .communicator()
            .check_same("columns of the right-hand side on every rank", x.columns())?;
        let solve = |progress: ProgressCounter| {
            Ok(solver.solve(
                b.map(DenseRef::into_parts),
                x.into_parts(),
                Stages::WHOLE,
                progress,
            )?)
        };
        // A stop would lose a B that is solved in place.
        if b.is_some() {
            self.analysis.executor().in_phase(Phase::Solve, solve)
        } else {
            solve(ProgressCounter::default())
        }
    }

    /// Solves A·X = B by iterative refinement. See [`Refined`]. Collective.
    ///
    /// Every rank holds whole columns meanwhile. The result has the same bits on any number of ranks, but its residuals are summed in
    /// another order than those of [`Cholesky::solve_refined`](crate::Cholesky::solve_refined).
    pub fn solve_refined<B: AsDense<T> + ?Sized>(
        &self,
        a: &(impl AsMatrix<T> + ?Sized),
        b: &B,
    ) -> Result<Refined<B::Owned>> {
        let (communicator, ranges) = (self.analysis.communicator(), &self.analysis.0.ranges);
        communicator.collectively(("solve_refined", self.serial), || {
            let whole_b = ranges.replicate(
                communicator,
                b.as_dense(),
                "rows of the right-hand side on this rank",
            )?;
            let (mut whole_x, mut x) = (whole_b.zeros_like()?, b.zeros_like()?);
            let summary = Replicated(self).refine(
                a.as_matrix(),
                whole_b.as_dense(),
                whole_x.as_dense_mut(),
            )?;
            let own = whole_x.values().get(ranges.own.start..).unwrap_or_default();
            x.as_dense_mut().copy_from(DenseRef::strided(
                own,
                ranges.own.len(),
                whole_x.columns(),
                1,
                ranges.order(),
            )?);
            summary.accept(x)
        })
    }

    /// See [`Cholesky::condition`](crate::Cholesky::condition). Collective.
    pub fn condition(&self, a: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        self.analysis.communicator().collectively(("condition", self.serial), || {
            Replicated(self).estimate_condition(a.as_matrix())
        })
    }

    /// The natural logarithm of the magnitude of the determinant, with any shifts and replaced pivots.
    pub fn log_det(&self) -> Result<f64> {
        match self.perturbation {
            Some(_) => self.factor.log_det_of_blocks(),
            None => self.factor.log_det(),
        }
    }

    /// The inertia of the matrix, with any shifts and replaced pivots.
    pub fn inertia(&self) -> Result<Inertia> {
        let negative = self
            .factor
            .store()?
            .negative()
            .unwrap_or_default()
            .iter()
            .filter(|&&is_negative| is_negative)
            .count();
        Ok(Inertia { positive: self.analysis.order() - negative, negative, zero: 0 })
    }

    /// How many pivots static pivoting replaced in the last factorization, on all ranks.
    pub fn perturbed_pivots(&self) -> usize {
        self.perturbation
            .iter()
            .filter(|_| self.factor.store().is_ok())
            .flat_map(Perturbation::replaced)
            .count()
    }

    /// See [`Cholesky::weakest_pivot`](crate::Cholesky::weakest_pivot). LDLᵀ has none.
    pub fn weakest_pivot(&self) -> Option<WeakPivot> {
        WeakPivot::of(&self.factor).filter(|_| self.perturbation.is_none())
    }

    /// The [instruction set](crate::simd_level) of its kernels, which is the best that all ranks have.
    pub fn simd_level(&self) -> Result<&'static str> {
        Ok(self.factor.store()?.simd_level())
    }
}

debug_summary!(Factor<T: Scalar>, |own| analysis: own.analysis, usable: own.factor.store().is_ok());

/// The shifts of all rows, if any rank has some. It ends with an agreement.
fn whole_shifts<T: Scalar>(
    analysis: &Analysis,
    own: Option<&[T::Real]>,
    are_allowed: bool,
) -> Result<Option<Vec<T::Real>>> {
    let group = analysis.communicator().group();
    if group.all(own.is_none())? {
        return Ok(None);
    }
    Error::check_option(
        "shifts",
        are_allowed,
        "they are for LDLᵀ; add them to the matrix for a Cholesky factor",
    )?;
    let mut whole = memory::zeroed(analysis.order())?;
    if let Some(own) = own {
        Error::check_size("shifts on this rank", analysis.rows().len(), own.len())?;
        whole[analysis.rows()].copy_from_slice(own);
    }
    group.complete(&mut whole)?;
    crate::factors::ldlt::check_shifts(&whole).map(|()| Some(whole))
}

/// A factor that solves for whole columns, so that every rank takes the same steps of a refinement.
struct Replicated<'a, T: Scalar>(&'a Factor<T>);

impl<T: Scalar> SolveInPlace<T> for Replicated<'_, T> {
    type Matrix<'a> = MatrixRef<'a, T>;

    fn apply_inverse(&self, b: Option<DenseRef<T>>, mut x: DenseMut<T>) -> Result<()> {
        b.into_iter().for_each(|b| x.copy_from(b));
        Ok(self.0.factor.engine.solver()?.solve_replicated(x.into_parts(), Stages::WHOLE)?)
    }

    fn with_system(&self, a: MatrixRef<T>, body: WithSystem<T>) -> Result<()> {
        let super::analysis::Inner { communicator, ranges, local, .. } = &*self.0.analysis.0;
        WholeRows::with_system(
            &mut lock(&self.0.whole_rows),
            (communicator.group(), ranges, local.executor()),
            a,
            body,
        )
    }

    fn is_exact(&self) -> bool {
        self.0.perturbation.is_none()
    }
}

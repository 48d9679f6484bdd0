//! The normal equations A·D·Aᴴ + δ·I, factored from A and D, and least squares by them.

mod dense_columns;
mod least_squares;
mod product;
mod saving;
mod singularity;

use cholla_engine::InverseIteration;
use cholla_kernels::magnitude::{modulus, nearest, widen};
use cholla_scheduler::Executor;
use cholla_support::{Buffer, memory};

use crate::accuracy::{
    Equations, SolveInPlace, System, WithSystem, refinement_methods, solve_methods,
    solve_out_of_place,
};
use crate::matrix::{Rectangle, Sum};
use crate::numeric::rounding_level;
use crate::{
    Analysis, AnalysisBuilder, AsMatrix, Cholesky, DenseMut, DenseRef, Device, Error, PatternRef,
    Real, Result, Scalar, SparseMatrix, WeakPivot,
};
use dense_columns::ProductForm;
use product::Product;

pub use least_squares::{LeastSquares, LeastSquaresBuilder, LeastSquaresSolution};

/// Without its dense columns the product may be singular, so its diagonal is raised by the first of
/// these multiples of ε that lets it be factored. The first is about what forming it loses anyway.
const RAISES: [f64; 3] = [16.0, 512.0, 16384.0];

/// The options of [`NormalEquations`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NormalEquationsBuilder {
    analysis: AnalysisBuilder,
    dense_columns: Option<Vec<usize>>,
}

impl NormalEquationsBuilder {
    /// The executor, the ordering, the memory limit and the device, for the product.
    pub fn analysis(mut self, options: AnalysisBuilder) -> Self {
        self.analysis = options;
        self
    }

    /// The columns of A to keep out of the sparse factor. By default they are as many of the longest
    /// as make the estimated work least.
    pub fn dense_columns(mut self, columns: Vec<usize>) -> Self {
        self.dense_columns = Some(columns);
        self
    }

    /// Plans and factors A·D·Aᴴ + δ·I. `d` is the diagonal of D, with an entry for each column of A.
    /// Neither it nor `delta` is negative.
    pub fn factor<T: Scalar>(
        &self,
        a: &(impl AsMatrix<T> + ?Sized),
        d: &[T::Real],
        delta: T::Real,
    ) -> Result<NormalEquations<T>> {
        check_weights(a.as_matrix().columns(), d, delta)?;
        let a = a.as_matrix().to_matrix()?;
        a.as_matrix().check_finite()?;
        let mut normal = self.plan(a)?;
        normal.test = (!normal.analysis().allows_singular()).then(Default::default);
        normal.refactor(d, delta)?;
        Ok(normal)
    }

    fn plan<T: Scalar>(&self, a: SparseMatrix<T>) -> Result<NormalEquations<T>> {
        let dense = match &self.dense_columns {
            Some(columns) => memory::collect(columns.iter().copied())?,
            None => dense_columns::choose(a.rows(), a.starts())?,
        };
        let (executor, limit) =
            (self.analysis.chosen_executor(), self.analysis.chosen_memory_limit());
        NormalEquations::allocate(a, dense, executor.inner(), limit, |pattern| {
            Cholesky::allocate(&self.analysis.analyze(&pattern)?)
        })
    }
}

fn check_weights<R: Real>(columns: usize, d: &[R], delta: R) -> Result<()> {
    Error::check_size("entries of D", columns, d.len())?;
    let is_valid = |weight: R| weight >= R::ZERO && weight.is_finite();
    Error::check_option("δ", is_valid(delta), "it must be finite and not negative")?;
    match d.iter().position(|&weight| !is_valid(weight)) {
        Some(column) => Err(Error::InvalidWeight { column, weight: d[column].to_f64() }),
        None => Ok(()),
    }
}

/// The factor of A·D·Aᴴ + δ·I, for a sparse A of any shape and a diagonal D.
///
/// The product's pattern and its analysis are made once. A few dense columns of A are kept out of
/// both and factored apart, and the rest need not have full rank without them. It keeps a copy of A.
///
/// The solves and the condition estimate are for the whole matrix A·D·Aᴴ + δ·I. Its residuals come from
/// A and D themselves, and its norm is taken as that of |A|·D·|Aᴴ| + δ·I.
///
/// ```
/// use cholla::{NormalEquations, SparseMatrix};
///
/// let a = SparseMatrix::from_triplets(2, 3, [(0, 0, 1.0), (1, 1, 1.0), (0, 2, 1.0), (1, 2, 1.0)])?;
/// let mut normal = NormalEquations::new(&a, &[1.0, 1.0, 1.0], 0.0)?;
/// normal.refactor(&[2.0, 4.0, 1.0], 1.0)?; // [4 1; 1 6]
/// let y: Vec<f64> = normal.solve(&[6.0, 13.0])?;
/// assert!((y[0] - 1.0).abs() < 1e-14 && (y[1] - 2.0).abs() < 1e-14);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct NormalEquations<T: Scalar> {
    a: Rectangle<T>,
    d: Vec<T::Real>,
    delta: T::Real,
    /// The diagonal of the whole matrix.
    diagonal: Vec<f64>,
    dense: Vec<usize>,
    product: Product<T>,
    sparse: Cholesky<T>,
    /// Present if there are dense columns.
    form: Option<ProductForm<T>>,
    /// The fraction by which the product's diagonal was raised, or `None` if the numbers are not a factor.
    raise: Option<f64>,
    /// The vectors of the test for a singular matrix, if such a matrix is refused.
    test: Option<InverseIteration<T>>,
}

impl<T: Scalar> NormalEquations<T> {
    /// Plans with the default options, and factors. `d` is the diagonal of D.
    pub fn new(a: &(impl AsMatrix<T> + ?Sized), d: &[T::Real], delta: T::Real) -> Result<Self> {
        NormalEquationsBuilder::default().factor(a, d, delta)
    }

    /// `sparse` gives the factor for the pattern of the product without the dense columns.
    fn allocate(
        a: SparseMatrix<T>,
        mut dense: Vec<usize>,
        executor: &Executor,
        memory_limit: u64,
        sparse: impl FnOnce(PatternRef) -> Result<Cholesky<T>>,
    ) -> Result<Self> {
        dense.sort_unstable();
        dense.dedup();
        let exists = dense.last().is_none_or(|&last| last < a.columns());
        Error::check_option("dense columns", exists, "one is past the end of the matrix")?;
        let (n, d, a) = (a.rows(), memory::zeroed(a.columns())?, Rectangle::new(a)?);
        let product = Product::new(&a, &dense, executor, memory_limit)?;
        let mut sparse = sparse(product.pattern())?;
        // The test for singularity is made on the whole matrix instead, with residuals from A itself.
        sparse.factor.engine.refuses_singular = false;
        let form = (!dense.is_empty()).then(|| ProductForm::new(n, dense.len())).transpose()?;
        let (diagonal, delta, raise, test) = (memory::zeroed(n)?, T::Real::ZERO, None, None);
        Ok(Self { a, d, delta, diagonal, dense, product, sparse, form, raise, test })
    }

    /// Factors again, with a new D and δ.
    ///
    /// Arguments that are refused leave the factor as it was. After any other failure it refuses to
    /// solve until a refactorization succeeds.
    pub fn refactor(&mut self, d: &[T::Real], delta: T::Real) -> Result<()> {
        let raise = self.compute(d, delta, None)?;
        self.refuse_singular(raise).inspect_err(|_| self.raise = None)
    }

    /// Factors, and returns the raise of the diagonal. If `loaded_raise` is given, the sparse factor has
    /// been loaded, and only the rest is computed.
    fn compute(&mut self, d: &[T::Real], delta: T::Real, loaded_raise: Option<f64>) -> Result<f64> {
        check_weights(self.d.len(), d, delta)?;
        self.raise = None;
        self.d.copy_from_slice(d);
        self.delta = delta;
        self.product.form(&self.a, d, delta, self.sparse.analysis().executor())?;
        (0..self.diagonal.len()).for_each(|row| self.diagonal[row] = self.product.diagonal(row));
        let result = match self.form {
            None if loaded_raise.is_some() => Ok(0.0),
            None => self.sparse.refactor_values(&self.product.values).map(|()| 0.0),
            Some(_) => self.factor_with_dense_columns(loaded_raise),
        };
        // A and D are finite, so a number that is not finite comes from a sum that overflowed.
        let overflowed =
            |error| if let Error::NotFinite { .. } = error { Error::Overflow } else { error };
        let raise = result.map_err(overflowed)?;
        // A diagonal entry that has underflowed has lost its digits, and counts as zero.
        let least = T::Real::MIN_POSITIVE.to_f64();
        if let Some(row) = self.diagonal.iter().position(|&entry| entry < least) {
            return Err(Error::NotPositiveDefinite { row, pivot: 0.0 });
        }
        Ok(*self.raise.insert(raise))
    }

    /// Like [`refactor`](Self::refactor), with a new A whose pattern lies within that of the first.
    pub fn refactor_matrix(
        &mut self,
        a: &(impl AsMatrix<T> + ?Sized),
        d: &[T::Real],
        delta: T::Real,
    ) -> Result<()> {
        check_weights(self.d.len(), d, delta)?;
        self.a.set_values(a.as_matrix())?;
        self.refactor(d, delta)
    }

    /// Returns the fraction by which it raised the sparse part's diagonal.
    fn factor_with_dense_columns(&mut self, loaded_raise: Option<f64>) -> Result<f64> {
        let Self { a, d, diagonal, dense, product, sparse, form: Some(form), .. } = self else {
            return Ok(0.0);
        };
        let (own, epsilon) =
            (memory::collect(diagonal.iter().copied())?, T::Real::EPSILON.to_f64());
        let (mut p, a) = (form.clear()?, &a.columns);
        for (index, &column) in dense.iter().enumerate() {
            for position in a.positions(column) {
                let row = a.row_indices()[position] as usize;
                p[(row, index)] = a.values()[position].scale(d[column].sqrt());
                diagonal[row] += modulus(p[(row, index)]).powi(2);
            }
        }
        let mut outcome = Ok(loaded_raise.unwrap_or(0.0));
        for raise in RAISES.iter().filter(|_| loaded_raise.is_none()).map(|times| times * epsilon) {
            // A row that only dense columns touch takes its size from them.
            for (row, (own, whole)) in own.iter().zip(&*diagonal).enumerate() {
                let least = epsilon * T::Real::MIN_POSITIVE.to_f64();
                product.set_diagonal(row, own + (raise * (own + epsilon * whole)).max(least));
            }
            outcome = sparse.refactor_values(&product.values).map(|()| raise);
            if !matches!(outcome, Err(Error::NotPositiveDefinite { .. })) {
                break;
            }
        }
        let raise = outcome?;
        sparse.permute_and_solve_l_in_place(&mut p)?;
        form.factor()?;
        form.lambda.iter().all(|pivot| pivot.is_finite()).then_some(raise).ok_or(Error::Overflow)
    }

    solve_methods!();
    refinement_methods!();

    /// The natural logarithm of the determinant of A·D·Aᴴ + δ·I.
    pub fn log_det(&self) -> Result<f64> {
        self.raise.ok_or(Error::InvalidFactor)?;
        let pivots = self.form.iter().flat_map(|form| &form.lambda);
        Ok(pivots.fold(self.sparse.log_det()?, |sum, pivot| sum + pivot.to_f64().ln()))
    }

    /// The pivot of the whole matrix that lost most to cancellation, or `None` for an empty or
    /// failed factor. Where singular matrices are allowed, one that is only rounding shows that δ is too small.
    pub fn weakest_pivot(&self) -> Option<WeakPivot> {
        let raise = self.raise?;
        let tested = |pivot: WeakPivot| WeakPivot {
            is_rounding: pivot.is_rounding && self.test.is_none(),
            ..pivot
        };
        let Some(form) = &self.form else { return self.sparse.weakest_pivot().map(tested) };
        let order = self.analysis().plan().permutation.order();
        let pivots = self.sparse.factor.diagonal().ok()?.zip(&form.lambda).zip(order);
        let ratios = pivots.map(|((root, lambda), &row)| {
            (row as usize, root * root * lambda.to_f64() / self.diagonal[row as usize])
        });
        let (row, ratio) = ratios.min_by(|a, b| a.1.total_cmp(&b.1))?;
        // The shift of each row may accumulate in the last pivot, as rounding errors may.
        let multiple = (raise / T::Real::EPSILON.to_f64()) as usize;
        let noise = rounding_level::<T>(order.len().saturating_mul(multiple));
        Some(tested(WeakPivot { row, ratio, is_rounding: ratio <= noise }))
    }

    /// A, the diagonal of D, and δ, as they were last given.
    pub fn terms(&self) -> (&SparseMatrix<T>, &[T::Real], T::Real) {
        (&self.a.columns, &self.d, self.delta)
    }

    /// The columns of A that are kept out of the sparse factor, in ascending order.
    pub fn dense_columns(&self) -> &[usize] {
        &self.dense
    }

    /// The analysis of the product over the other columns.
    pub fn analysis(&self) -> &Analysis {
        self.sparse.analysis()
    }

    /// The device that shares its factorizations, or [`Device::Cpu`] if none does.
    pub fn device(&self) -> Device {
        self.sparse.device()
    }

    fn executor(&self) -> &Executor {
        self.analysis().executor()
    }
}

impl<T: Scalar> SolveInPlace<T> for NormalEquations<T> {
    type Matrix<'a> = ();

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        self.raise.ok_or(Error::InvalidFactor)?;
        let Some(form) = &self.form else { return self.sparse.apply_inverse(b, x) };
        solve_out_of_place(self.diagonal.len(), b, x, &|b, mut x| {
            x.copy_from(b);
            self.sparse.permute_and_solve_l_in_place(&mut x)?;
            (0..b.columns()).try_for_each(|column| x.with_column(column, |x| form.solve(x)))?;
            self.sparse.solve_lh_and_unpermute_in_place(&mut x)
        })
    }

    fn with_system(&self, (): (), body: WithSystem<T>) -> Result<()> {
        self.raise.ok_or(Error::InvalidFactor)?;
        let mut diagonal = Buffer::new(self.diagonal.len())?;
        diagonal.copy_from_slice(&self.diagonal);
        body(&mut System::new(&mut Products::new(self)?, diagonal, self.executor())?)
    }
}

impl NormalEquations<f64> {
    /// The options, for any scalar type.
    pub fn builder() -> NormalEquationsBuilder {
        NormalEquationsBuilder::default()
    }
}

debug_summary!(NormalEquations<T: Scalar>, |own| analysis: own.analysis(), dense_columns: own.dense);

/// Workspaces for a product with Aᴴ and then one with A.
struct Products<'a, T: Scalar> {
    normal: &'a NormalEquations<T>,
    by_column: Vec<Sum>,
    by_row: Vec<Sum>,
}

impl<'a, T: Scalar> Products<'a, T> {
    fn new(normal: &'a NormalEquations<T>) -> Result<Self> {
        let zeros = |len| memory::filled(len, Sum::default());
        Ok(Self {
            normal,
            by_column: zeros(normal.d.len())?,
            by_row: zeros(normal.diagonal.len())?,
        })
    }

    /// Sets `by_column[j]` to `between(j, (Aᴴ·x)[j])`, and `by_row` to A times that.
    fn multiply(&mut self, x: &[T], between: &(dyn Fn(usize, Sum) -> Sum + Sync)) {
        let (a, executor) = (&self.normal.a, self.normal.executor());
        a.adjoint_times(executor, x, &mut self.by_column, between);
        a.times(executor, &self.by_column, &mut self.by_row);
    }
}

impl<T: Scalar> Equations<T> for Products<'_, T> {
    fn residual(&mut self, b: Option<&[T]>, x: &[T], r: &mut [T], sizes: &mut [f64]) {
        let NormalEquations { d, delta, .. } = self.normal;
        self.multiply(x, &|column, sum| Sum::default().plus(T::from_real(d[column]), sum));
        for (row, sum) in self.by_row.iter().enumerate() {
            let sum = sum.plus(T::from_real(*delta), Sum::of(x[row]));
            r[row] = nearest(widen(b.map_or(T::ZERO, |b| b[row])) - sum.value);
            sizes[row] = sum.size;
        }
    }
}

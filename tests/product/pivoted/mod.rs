//! LDLᵀ with threshold pivoting, judged by dense eigenvalues, known inertias and residuals.

pub mod dense;
mod faults;
mod inputs;
mod large;
pub mod matrices;
mod properties;
mod singular;

use crate::oracle::{Dense, widen, widened};
use crate::problems::random_order;
use cholla::{
    Analysis, Complex64, DenseMatrix, Error, Ldlt, Ordering, Real, Scalar, SparseMatrix, Symmetry,
};
use fastrand::Rng;
use matrices::{Entries, Maker};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn epsilon<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64()
}

/// The decades over which the units of the rows are spread: one and a half times the digits.
fn decades<T: Scalar>() -> f64 {
    if epsilon::<T>() < 1e-10 { 24.0 } else { 10.0 }
}

fn narrow<T: Scalar>(value: Complex64) -> T {
    T::from_parts(Real::nearest(value.re), Real::nearest(value.im))
}

pub fn maker<T: Scalar>(seed: u64) -> Maker {
    Maker { rng: Rng::with_seed(seed), is_complex: T::IS_COMPLEX }
}

/// Runs a test for so many seeds, times `CHOLLA_SEEDS`, and lists all that fail.
fn for_seeds(count: u64, test: &mut dyn FnMut(u64)) {
    let count = count * std::env::var("CHOLLA_SEEDS").map_or(1, |times| times.parse().unwrap());
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| test(seed))).is_err();
    let failed = Vec::from_iter((0..count).filter(fails));
    assert!(failed.is_empty(), "{} of {count} seeds failed: {failed:?}", failed.len());
}

/// Every third complex matrix is symmetric.
fn symmetry_of<T: Scalar>(seed: u64) -> Symmetry {
    if T::IS_COMPLEX && seed % 3 == 2 { Symmetry::Symmetric } else { Symmetry::Hermitian }
}

fn any_ordering(rng: &mut Rng, n: usize) -> Ordering {
    let given = Ordering::Given(random_order(rng, n));
    let all = [Ordering::Auto, Ordering::Amd, Ordering::NestedDissection, Ordering::Natural, given];
    rng.choice(all).unwrap()
}

/// A matrix with entries of about one, and the units in which the library gets it. All checks are on the former.
#[derive(Clone)]
pub struct Problem {
    entries: Entries,
    units: Vec<f64>,
    symmetry: Symmetry,
    /// A factor for the bounds on errors. A matrix with zeros has many good scalings, so the library may not find the units.
    slack: f64,
}

impl Problem {
    pub fn new(n: usize, mut entries: Entries, symmetry: Symmetry) -> Self {
        if symmetry == Symmetry::Hermitian {
            entries.iter_mut().filter(|own| own.0 == own.1).for_each(|own| own.2.im = 0.0);
        }
        Self { entries, units: vec![1.0; n], symmetry, slack: 1.0 }
    }

    pub fn hermitian(n: usize, entries: Entries) -> Self {
        Self::new(n, entries, Symmetry::Hermitian)
    }

    fn in_units(mut self, rng: &mut Rng, decades: f64) -> Self {
        self.units.fill_with(|| 10f64.powf(decades * (rng.f64() - 0.5)));
        self.slack = if decades > 0.0 { 10.0 } else { 1.0 };
        self
    }

    /// The backward error of a plain solve, in ε. The default threshold is ten times as strict in single precision.
    fn roundings<T: Scalar>(&self) -> f64 {
        self.slack * if epsilon::<T>() < 1e-10 { 2000.0 } else { 200.0 }
    }

    fn order(&self) -> usize {
        self.units.len()
    }

    fn mirror(&self, entry: Complex64) -> Complex64 {
        if self.symmetry == Symmetry::Hermitian { entry.conj() } else { entry }
    }

    fn whole(&self) -> Entries {
        let under = self.entries.iter().filter(|entry| entry.0 != entry.1);
        under.map(|&(i, j, x)| (j, i, self.mirror(x))).chain(self.entries.iter().copied()).collect()
    }

    fn dense(&self) -> Dense {
        let mut a = Dense::zeros(self.order(), self.order()).unwrap();
        self.whole().into_iter().for_each(|(i, j, x)| a[(i, j)] += x);
        a
    }

    /// The infinity norm, or one for a matrix of zeros.
    fn norm(&self) -> f64 {
        let mut sums = vec![0.0; self.order()];
        self.whole().into_iter().for_each(|(i, _, x)| sums[i] += x.norm());
        sums.into_iter().reduce(f64::max).filter(|&norm| norm > 0.0).unwrap_or(1.0)
    }

    fn times(&self, x: &Dense) -> Dense {
        let (mut y, whole) = (Dense::zeros(x.rows(), x.columns()).unwrap(), self.whole());
        for k in 0..x.columns() {
            whole.iter().for_each(|&(i, j, entry)| y[(i, k)] += entry * x[(j, k)]);
        }
        y
    }

    fn random(&self, maker: &mut Maker, columns: usize) -> Dense {
        Dense::from_fn(self.order(), columns, |_, _| maker.entry()).unwrap()
    }

    /// The greatest normwise backward error of a column.
    fn backward_error(&self, x: &Dense, b: &Dense) -> f64 {
        let (product, norm) = (self.times(x), self.norm());
        assert!(x.values().iter().all(|x| x.is_finite()));
        let of = |k: usize| {
            let size = |entry: &dyn Fn(usize) -> Complex64| {
                (0..b.rows()).map(|i| entry(i).norm()).fold(f64::MIN_POSITIVE, f64::max)
            };
            let scale = norm * size(&|i| x[(i, k)]) + size(&|i| b[(i, k)]);
            (size(&|i| product[(i, k)] - b[(i, k)]) - f64::MIN_POSITIVE) / scale
        };
        (0..b.columns()).map(of).fold(0.0, f64::max)
    }

    pub fn matrix<T: Scalar>(&self) -> SparseMatrix<T> {
        let (n, units) = (self.order(), &self.units);
        let entries = self.entries.iter().map(|&(i, j, x)| (i, j, narrow(x * units[i] * units[j])));
        SparseMatrix::from_triplets(n, n, entries).unwrap().with_symmetry(self.symmetry)
    }

    pub fn factor<T: Scalar>(&self, ordering: Ordering) -> Ldlt<T> {
        let (a, options) = (self.matrix::<T>(), Analysis::builder());
        Ldlt::builder().factor(&options.ordering(ordering).analyze(&a).unwrap(), &a).unwrap()
    }

    fn load<T: Scalar>(&self, b: &Dense) -> DenseMatrix<T> {
        DenseMatrix::from_fn(b.rows(), b.columns(), |i, k| narrow(b[(i, k)] * self.units[i]))
            .unwrap()
    }

    fn without_units<T: Scalar>(&self, x: &DenseMatrix<T>) -> Dense {
        let x = widened(x);
        Dense::from_fn(x.rows(), x.columns(), |i, k| x[(i, k)] * self.units[i]).unwrap()
    }

    /// Solves a consistent system in the plain way. The growth that the threshold allows sets the bound.
    #[track_caller]
    fn assert_solves<T: Scalar>(&self, factor: &Ldlt<T>, maker: &mut Maker, columns: usize) {
        let b = self.times(&self.random(maker, columns));
        let x = factor.solve(&self.load::<T>(&b)).unwrap();
        let error = self.backward_error(&self.without_units(&x), &b) / epsilon::<T>();
        assert!(error <= self.roundings::<T>(), "a backward error of {error:.0} ε");
    }

    /// Holds a factor to the dimension of the null space, and to the systems that it must solve and refuse.
    #[track_caller]
    pub fn assert_nullity<T: Scalar>(&self, factor: &Ldlt<T>, maker: &mut Maker, nullity: usize) {
        assert_eq!(self.order() - factor.rank().unwrap(), nullity, "the nullity");
        self.assert_solves(factor, maker, 1);
        let (a, b) = (self.matrix::<T>(), self.times(&self.random(maker, 2)));
        let x = factor.solve_refined(&a, &self.load::<T>(&b)).unwrap().into_solution();
        let error = self.backward_error(&self.without_units(&x), &b) / epsilon::<T>();
        assert!(error <= self.roundings::<T>(), "a refined backward error of {error:.0} ε");
        if nullity == 0 {
            return;
        }
        assert_eq!(factor.log_det().unwrap(), f64::NEG_INFINITY);
        assert_eq!(widen(factor.determinant_sign().unwrap()), Complex64::ZERO);
        let z = self.without_units(&factor.null_space().unwrap());
        let error = self.backward_error(&z, &Dense::zeros(z.rows(), nullity).unwrap());
        assert!(error <= 10.0 * self.roundings::<T>() * epsilon::<T>(), "null vectors: {error:e}");

        // In single precision, another scaling can hide the inconsistency among the rounding errors.
        if self.slack > 1.0 && epsilon::<T>() > 1e-10 {
            return;
        }
        // A null vector, conjugated if A is symmetric, is orthogonal to the range.
        let b = Dense::from_fn(z.rows(), 1, |i, _| self.mirror(z[(i, 0)]).conj()).unwrap();
        let b = self.load::<T>(&b);
        let plain = factor.solve(&b).map(drop);
        assert!(matches!(plain, Err(Error::Inconsistent { .. })), "inconsistent: {plain:?}");
        let refined = factor.solve_refined(&a, &b).map(drop);
        assert!(matches!(refined, Err(Error::Inconsistent { .. })), "refined: {refined:?}");
    }
}

fn signs<T: Scalar>(factor: &Ldlt<T>) -> [usize; 3] {
    let inertia = factor.inertia().unwrap();
    [inertia.positive, inertia.negative, inertia.zero]
}

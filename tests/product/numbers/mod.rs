//! Numbers at the edges: conditions up to 1/ε, rows in any units, subnormal entries, and matrices
//! that are singular or barely indefinite. A result is backward stable after scaling to a unit
//! diagonal, or it is refused; and one that is well posed is not refused.

mod commands;
mod derived;
mod solves;
mod stability;
mod tiny;

use crate::problems::{analyze, edges_of, random_scalar};
use cholla::{Analysis, Complex64, DenseMatrix, Ordering, Real, Scalar, SparseMatrix, generate};
use fastrand::Rng;
use stability::Stability;

/// A cube of this side has single columns, narrow panels and packed ones.
const SIDE: usize = 6;
const ORDER: usize = SIDE.pow(3);

fn epsilon<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64()
}

fn least_normal<T: Scalar>() -> f64 {
    T::Real::MIN_POSITIVE.to_f64()
}

fn narrow<T: Scalar>(value: Complex64) -> T {
    T::from_parts(Real::nearest(value.re), Real::nearest(value.im))
}

/// The decades that a row may be scaled by, either way, so that its diagonal entry stays in range.
fn decades<T: Scalar>() -> f64 {
    if epsilon::<T>() < 1e-10 { 150.0 } else { 17.0 }
}

/// What row and column i are multiplied by.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Units {
    Plain,
    /// Anything from 1e-150 to 1e150, or the like in single precision.
    Scattered,
    Tiny,
    Huge,
    /// Every entry is subnormal, with a third of the digits lost.
    Subnormal,
    /// So are those of one row in eight.
    SomeSubnormal,
}

impl Units {
    const NORMAL: [Self; 4] = [Self::Plain, Self::Scattered, Self::Tiny, Self::Huge];
    const ALL: [Self; 6] = [
        Self::Plain,
        Self::Scattered,
        Self::Tiny,
        Self::Huge,
        Self::Subnormal,
        Self::SomeSubnormal,
    ];

    fn draw<T: Scalar>(self, rng: &mut Rng, rows: usize) -> Vec<f64> {
        let subnormal = least_normal::<T>().sqrt() * epsilon::<T>().powf(1.0 / 6.0) / 2.0;
        let unit = |row: usize| match self {
            Self::Scattered => 10f64.powf(decades::<T>() * (2.0 * rng.f64() - 1.0)),
            Self::Tiny => 10f64.powf(-decades::<T>()),
            Self::Huge => 10f64.powf(decades::<T>()),
            Self::Subnormal => subnormal,
            Self::SomeSubnormal if row % 8 == 3 => subnormal,
            Self::Plain | Self::SomeSubnormal => 1.0,
        };
        (0..rows).map(unit).collect()
    }
}

/// The Laplacian of a cube with random weights, plus a shift, in some units. Its least eigenvalue is
/// the shift, and its greatest about ten. A complex one has its rows turned by random angles.
struct System<T> {
    rng: Rng,
    units: Vec<f64>,
    /// The null vector of the Laplacian, before it is scaled.
    turns: Vec<Complex64>,
    a: SparseMatrix<T>,
    stability: Stability,
}

impl<T: Scalar> System<T> {
    fn new(units: Units, shift: f64) -> Self {
        Self::graded(units, shift, 1.0)
    }

    /// The weights are spread over all scales from one down to `weakest`.
    fn graded(units: Units, shift: f64, weakest: f64) -> Self {
        // The harness shows this only for a test that fails, and the last one is the culprit.
        println!("{units:?} units, shift {shift:e}, weights from {weakest:e}");
        let mut rng = Rng::with_seed(shift.to_bits() ^ weakest.to_bits() ^ units as u64);
        let units = units.draw::<T>(&mut rng, ORDER);
        let turn = |_| Complex64::cis(if T::IS_COMPLEX { 7.0 * rng.f64() } else { 0.0 });
        let turns: Vec<_> = (0..ORDER).map(turn).collect();
        let (mut diagonal, mut entries) = (vec![shift; ORDER], Vec::new());
        for (i, j) in edges_of(&generate::poisson3d::<f64>(SIDE).unwrap()) {
            let weight = (0.5 + rng.f64()) * weakest.powf(rng.f64());
            (diagonal[i], diagonal[j]) = (diagonal[i] + weight, diagonal[j] + weight);
            entries.push((i, j, -weight * turns[i] * turns[j].conj()));
        }
        entries.extend(diagonal.into_iter().enumerate().map(|(i, sum)| (i, i, sum.into())));
        let a = in_units(ORDER, entries, &units);
        Self { stability: Stability::new(&a, &units), rng, units, turns, a }
    }

    fn analysis(&self) -> Analysis {
        analyze(&self.a, Ordering::NestedDissection, 1)
    }

    fn loads(&mut self, size: f64) -> DenseMatrix<T> {
        loads(&mut self.rng, &self.units, size)
    }
}

fn in_units<T: Scalar>(
    n: usize,
    entries: Vec<(usize, usize, Complex64)>,
    units: &[f64],
) -> SparseMatrix<T> {
    let scaled = entries.into_iter().map(|(i, j, x)| (i, j, narrow(x * units[i] * units[j])));
    SparseMatrix::from_triplets(n, n, scaled).unwrap()
}

/// A random column and a point load, which have this size once their rows are out of their units.
fn loads<T: Scalar>(rng: &mut Rng, units: &[f64], size: f64) -> DenseMatrix<T> {
    let point = rng.usize(..units.len());
    let entry = |row: usize, column| match column == 0 || row == point {
        true => narrow(random_scalar::<Complex64>(rng) * units[row] * size),
        false => T::ZERO,
    };
    DenseMatrix::from_fn(units.len(), 2, entry).unwrap()
}

/// Makes tests of each generic function in double, single and complex arithmetic.
macro_rules! for_three_scalars {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn real64() { super::$test::<f64>() }
            #[test]
            fn real32() { super::$test::<f32>() }
            #[test]
            fn complex64() { super::$test::<cholla::Complex64>() }
        }
    )*};
}
use for_three_scalars;

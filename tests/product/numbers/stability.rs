//! The backward error after scaling to a unit diagonal, from a residual in twice double precision:
//! Ogita, Rump and Oishi, SIAM J. Sci. Comput. 26 (2005). It uses none of cholla's arithmetic.

use super::{epsilon, least_normal};
use crate::oracle::widen;
use cholla::{Complex64, DenseMatrix, Scalar, SparseMatrix};

/// The product with a power of two that may itself be out of range.
pub fn shifted(value: Complex64, exponent: i32) -> Complex64 {
    let third = exponent / 3;
    value * 2f64.powi(third) * 2f64.powi(third) * 2f64.powi(exponent - 2 * third)
}

/// The binary exponent of a number that is not zero.
fn exponent(value: Complex64) -> Option<i32> {
    (value != Complex64::ZERO).then(|| value.re.abs().max(value.im.abs()).log2().floor() as i32)
}

/// A sum, and what its roundings have lost.
#[derive(Clone, Copy)]
struct Compensated(f64, f64);

impl Compensated {
    fn add_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        let sum = self.0 + product;
        let taken = sum - self.0;
        self.1 += (self.0 - (sum - taken)) + (product - taken) + a.mul_add(b, -product);
        self.0 = sum;
    }
}

/// A matrix whose row and column i are divided by two to `exponents[i]`.
pub struct Stability {
    pub exponents: Vec<i32>,
    /// The lower triangle.
    pub scaled: SparseMatrix<Complex64>,
    /// Both triangles.
    entries: Vec<(usize, usize, Complex64)>,
    norm: f64,
}

impl Stability {
    /// A row without a diagonal entry takes its scale from `units`.
    pub fn new<T: Scalar>(lower: &SparseMatrix<T>, units: &[f64]) -> Self {
        let n = lower.rows();
        let own = |row| lower.get(row, row).and_then(|entry| exponent(widen(entry)));
        let exponents: Vec<i32> = (0..n)
            .map(|row| {
                own(row).map_or_else(|| units[row].log2() as i32, |square| square.div_euclid(2))
            })
            .collect();
        let scale = |(i, j, value): (usize, usize, T)| {
            (i, j, shifted(widen(value), -exponents[i] - exponents[j]))
        };
        let scaled = SparseMatrix::from_triplets(n, n, lower.triplets().map(scale)).unwrap();
        let mirrors =
            scaled.triplets().filter(|(i, j, _)| i != j).map(|(i, j, x)| (j, i, x.conj()));
        let entries: Vec<_> = scaled.triplets().chain(mirrors).collect();
        let mut sums = vec![0.0; n];
        entries.iter().for_each(|&(row, _, value)| sums[row] += value.norm());
        Self { exponents, scaled, entries, norm: sums.into_iter().fold(0.0, f64::max) }
    }

    /// ‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖) of the scaled system, in the infinity norm. It leaves out what the
    /// spacing of the subnormal numbers costs even the nearest x.
    pub fn error<T: Scalar>(&self, x: &[T], b: &[T]) -> f64 {
        assert!(x.iter().all(|entry| entry.is_finite()), "a solution is not finite");
        let rows = || self.exponents.iter().enumerate();
        let sizes = rows().flat_map(|(row, own)| {
            [exponent(widen(x[row])).map(|e| e + own), exponent(widen(b[row])).map(|e| e - own)]
        });
        let Some(common) = sizes.flatten().max() else { return 0.0 };
        let x: Vec<_> = rows().map(|(row, own)| shifted(widen(x[row]), own - common)).collect();
        let b: Vec<_> = rows().map(|(row, own)| shifted(widen(b[row]), -own - common)).collect();
        let least = Complex64::from(least_normal::<T>() * epsilon::<T>());
        let spacings: Vec<_> = rows().map(|(_, own)| shifted(least, own - common).re).collect();

        let start = |b: &Complex64| (Compensated(-b.re, 0.0), Compensated(-b.im, 0.0), 0.0);
        let mut sums: Vec<_> = b.iter().map(start).collect();
        for &(row, column, a) in &self.entries {
            let ((re, im, excused), x) = (&mut sums[row], x[column]);
            re.add_product(a.re, x.re);
            if T::IS_COMPLEX {
                re.add_product(-a.im, x.im);
                im.add_product(a.re, x.im);
                im.add_product(a.im, x.re);
            }
            *excused += a.l1_norm() * spacings[column];
        }
        let left = sums.iter().map(|(re, im, excused)| (re.0 + re.1).hypot(im.0 + im.1) - excused);
        let norm = |vector: &[Complex64]| vector.iter().map(|x| x.norm()).fold(0.0, f64::max);
        left.fold(0.0, f64::max) / (self.norm * norm(&x) + norm(&b))
    }

    #[track_caller]
    pub fn assert_stable<T: Scalar>(&self, x: &DenseMatrix<T>, b: &DenseMatrix<T>, what: &str) {
        for column in 0..b.columns() {
            let error = self.error(x.column(column), b.column(column)) / epsilon::<T>();
            assert!(error <= ROUNDINGS, "{what}: column {column} has an error of {error:.1e} ε");
        }
    }

    /// The same for a solve that may be refused, unless it is well posed.
    #[track_caller]
    pub fn assert_stable_or_refused<T: Scalar>(
        &self,
        outcome: cholla::Result<DenseMatrix<T>>,
        (b, is_well_posed): (&DenseMatrix<T>, bool),
        what: &str,
    ) {
        use cholla::ErrorKind::{NotConverged, Unsuitable};
        match outcome {
            Ok(x) => self.assert_stable(&x, b, what),
            Err(error) => assert!(
                !is_well_posed && matches!(error.kind(), Unsuitable | NotConverged),
                "{what} was refused: {error}"
            ),
        }
    }
}

/// A backward error of so many ε is stable.
const ROUNDINGS: f64 = 16.0;

#[test]
fn it_sees_an_error_in_a_small_row_and_one_below_the_rounding_of_a_sum() {
    let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 2f64.powi(900)), (1, 1, 2f64.powi(-900))]);
    let (big, small) = (2f64.powi(450), 2f64.powi(-450));
    let stability = Stability::new(&a.unwrap(), &[]);
    assert_eq!(stability.error(&[small, big], &[big, small]), 0.0);
    assert_eq!(stability.error(&[small, 0.0], &[big, small]), 0.5);

    // (1 + ε)² is 1 + 2ε + ε².
    let near = 1.0 + f64::EPSILON;
    let stability =
        Stability::new(&SparseMatrix::from_triplets(1, 1, [(0, 0, near)]).unwrap(), &[]);
    let error = stability.error(&[near], &[near * near]) / f64::EPSILON.powi(2);
    assert!((error - 0.5).abs() < 1e-9, "{error}");
}

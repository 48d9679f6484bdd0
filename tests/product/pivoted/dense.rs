//! Dense eigenvalues and determinants in complex double precision: the independent answers. O(n³).

use crate::oracle::Dense;
use cholla::Complex64;

/// The diagonal and the squared subdiagonal of a Hermitian matrix after Householder's reduction.
fn tridiagonal(mut a: Dense) -> Vec<(f64, f64)> {
    let (n, mut rows, mut square) = (a.rows(), Vec::new(), 0.0);
    for k in 0..n {
        rows.push((a[(k, k)].re, square));
        let mut v = a.column(k)[k + 1..].to_vec();
        square = v.iter().map(Complex64::norm_sqr).sum();
        if square < 1e-200 {
            continue;
        }
        v[0] = Complex64::from_polar(v[0].norm() + f64::sqrt(square), v[0].arg());
        let length = v.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
        v.iter_mut().for_each(|v| *v /= length);
        let dot = |x: &[Complex64]| x.iter().zip(&v).map(|(x, v)| x.conj() * v).sum::<Complex64>();
        let mut w = Vec::from_iter((k + 1..n).map(|j| 2.0 * dot(&a.column(j)[k + 1..])));
        let along = dot(&w).re;
        w.iter_mut().zip(&v).for_each(|(w, v)| *w -= along * v);
        for j in 0..v.len() {
            for (i, entry) in a.column_mut(k + 1 + j)[k + 1..].iter_mut().enumerate() {
                *entry -= v[i] * w[j].conj() + w[i] * v[j].conj();
            }
        }
    }
    rows
}

/// The eigenvalues of a Hermitian matrix, which are only counted.
pub struct Spectrum(Vec<(f64, f64)>);

impl Spectrum {
    pub fn new(a: Dense) -> Self {
        Self(tridiagonal(a))
    }

    /// How many lie below a point, by Sturm's sequence.
    pub fn below(&self, point: f64) -> usize {
        let mut pivot = 1.0;
        let is_negative = |&&(diagonal, square): &&(f64, f64)| {
            pivot = diagonal - point - square / pivot;
            pivot < 0.0
        };
        self.0.iter().filter(is_negative).count()
    }

    pub fn within(&self, radius: f64) -> usize {
        self.below(radius) - self.below(-radius)
    }
}

/// The logarithm of the determinant, by Gaussian elimination with partial pivoting.
pub fn log_determinant(a: &Dense) -> Complex64 {
    let mut columns = Vec::from_iter((0..a.rows()).map(|j| a.column(j).to_vec()));
    let mut sum = Complex64::ZERO;
    for k in 0..columns.len() {
        let size = |&j: &usize| columns[j][k].norm().to_bits();
        let best = (k..columns.len()).max_by_key(size).unwrap();
        columns.swap(k, best);
        let (pivot, later) = columns[k..].split_first_mut().unwrap();
        sum += if best == k { pivot[k] } else { -pivot[k] }.ln();
        for column in later {
            let multiplier = column[k] / pivot[k];
            column.iter_mut().zip(&*pivot).skip(k).for_each(|(to, from)| *to -= multiplier * from);
        }
    }
    sum
}

#[test]
fn they_agree_with_a_closed_form() {
    // A cycle with turned links has the eigenvalues 1 + 2·cos(2πk/n + turn).
    let (n, turn) = (9, 0.3);
    let entry = |i: usize, j: usize| match (n + i - j) % n {
        0 => Complex64::ONE,
        1 => Complex64::cis(turn),
        8 => Complex64::cis(-turn),
        _ => Complex64::ZERO,
    };
    let a = Dense::from_fn(n, n, entry).unwrap();
    let value = |k: usize| 1.0 + 2.0 * (std::f64::consts::TAU * k as f64 / n as f64 + turn).cos();
    let mut values = Vec::from_iter((0..n).map(value));
    values.sort_by(f64::total_cmp);
    assert!((log_determinant(&a).exp() - values.iter().product::<f64>()).norm() < 1e-13);
    let spectrum = Spectrum::new(a);
    for (k, value) in values.into_iter().enumerate() {
        assert_eq!([value - 1e-13, value + 1e-13].map(|point| spectrum.below(point)), [k, k + 1]);
    }
}

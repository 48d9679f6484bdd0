//! Selected inverses and Schur complements that need threshold pivoting, against dense elimination.

mod schur;
mod selected;

use crate::oracle::{Dense, tolerance, widen};
use crate::problems::{executor, random_scalar};
use cholla::{
    Analysis, AnalysisBuilder, Complex64, Ordering, Real, Scalar, SparseMatrix, Symmetry,
};
use fastrand::Rng;

/// The lower triangle of an indefinite matrix whose block on these `rows` is well conditioned. One entry dominates each of
/// them. For the first `paired` rows it joins two rows that have no diagonal entry, or a tiny one, which forces delays.
fn indefinite<T: Scalar>(
    rng: &mut Rng,
    (n, edges): (usize, &[(usize, usize)]),
    (rows, paired): (&[usize], usize),
    symmetry: Symmetry,
) -> SparseMatrix<T> {
    let mut entries: Vec<(usize, usize, T)> =
        edges.iter().map(|&(row, column)| (row, column, random_scalar(rng))).collect();
    let mut sums = vec![1.0; n];
    for &(row, column, value) in &entries {
        sums[row] += 1.5 * widen(value).norm();
        sums[column] += 1.5 * widen(value).norm();
    }
    let mut of_size = |size: f64, is_real: bool| {
        let value = random_scalar::<T>(rng);
        let value = if is_real { T::from_real(value.re()) } else { value };
        value.scale(T::Real::nearest(size / widen(value).norm()))
    };
    let is_real = symmetry == Symmetry::Hermitian;
    let (pairs, singles) = rows.split_at(paired / 2 * 2);
    for &[first, second] in pairs.as_chunks().0 {
        let size = sums[first].max(sums[second]);
        entries.push((first.max(second), first.min(second), of_size(size, false)));
        entries.extend((first % 3 == 0).then(|| (first, first, of_size(1e-5, is_real))));
    }
    entries.extend(singles.iter().map(|&row| (row, row, of_size(sums[row], is_real))));
    SparseMatrix::from_triplets(n, n, entries).unwrap().with_symmetry(symmetry)
}

/// Complex matrices are Hermitian and symmetric by turns.
fn symmetry_of<T: Scalar>(case: usize) -> Symmetry {
    if T::IS_COMPLEX && case % 2 == 1 { Symmetry::Symmetric } else { Symmetry::Hermitian }
}

/// A scale for each row, over 24 decades or 8 in single precision, and the matrix with its rows and columns times those.
fn in_other_units<T: Scalar>(rng: &mut Rng, a: &SparseMatrix<T>) -> (Vec<f64>, SparseMatrix<T>) {
    let decades = if size_of::<T::Real>() == 4 { 8.0 } else { 24.0 };
    let scales: Vec<f64> = (0..a.rows()).map(|_| 10f64.powf(decades * (rng.f64() - 0.5))).collect();
    let entries = a
        .triplets()
        .map(|(i, j, value)| (i, j, value.scale(T::Real::nearest(scales[i] * scales[j]))));
    let scaled = SparseMatrix::from_triplets(a.rows(), a.rows(), entries).unwrap();
    (scales, scaled.with_symmetry(a.symmetry()))
}

fn options(ordering: Ordering, threads: usize) -> AnalysisBuilder {
    Analysis::builder().executor(&executor(threads)).ordering(ordering)
}

/// Both triangles.
fn dense<T: Scalar>(a: &SparseMatrix<T>) -> Dense {
    let mut whole = Dense::zeros(a.rows(), a.rows()).unwrap();
    for (row, column, value) in a.triplets() {
        let is_hermitian = a.symmetry() == Symmetry::Hermitian;
        whole[(column, row)] = widen(if is_hermitian { value.conj() } else { value });
        whole[(row, column)] = widen(value);
    }
    whole
}

/// The inverse of the block on these rows, with zeros around it, by Gauss-Jordan elimination with partial pivoting.
fn inverse_on(a: &Dense, rows: &[usize]) -> Dense {
    let m = rows.len();
    let entry = |i: usize, j: usize| match rows.get(j) {
        Some(&column) => a[(rows[i], column)],
        None => f64::from(j - m == i).into(),
    };
    let mut both: Vec<Vec<Complex64>> =
        (0..m).map(|i| (0..2 * m).map(|j| entry(i, j)).collect()).collect();
    for k in 0..m {
        let best = (k..m).max_by(|&i, &j| both[i][k].norm().total_cmp(&both[j][k].norm()));
        both.swap(k, best.unwrap());
        let pivot_row: Vec<_> = both[k].iter().map(|entry| entry / both[k][k]).collect();
        for row in &mut both {
            let multiplier = row[k];
            row.iter_mut().zip(&pivot_row).for_each(|(entry, own)| *entry -= multiplier * own);
        }
        both[k] = pivot_row;
    }
    let mut inverse = Dense::zeros(a.rows(), a.rows()).unwrap();
    for (i, row) in both.iter().enumerate() {
        rows.iter().zip(&row[m..]).for_each(|(&column, &own)| inverse[(rows[i], column)] = own);
    }
    inverse
}

/// The error that is allowed in an entry of these results, where pivoting may let the rounding errors grow by this factor.
fn allowed<T: Scalar>(expected: &Dense, growth: f64) -> f64 {
    let greatest = expected.values().iter().map(|entry| entry.norm()).fold(0.0, f64::max);
    growth * tolerance::<T>(expected.rows()) * greatest
}

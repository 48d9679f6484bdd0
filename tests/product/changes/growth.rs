//! Future entries, and matrices that gain rows.

use super::{assert_factors, random_problems, small_matrices, snapshot, updated, vector};
use crate::problems::for_every_scalar;
use crate::public::{Source, source_tests};
use cholla::generate::poisson2d;
use cholla::{Analysis, Error, MatrixRef, Ordering, Scalar, SparseMatrix};

for_every_scalar!(future_entries_fit_however_the_matrix_is_stored);

fn future_entries_fit_however_the_matrix_is_stored<T: Scalar>() {
    for (mut rng, a, _) in random_problems::<T>() {
        let n = a.rows();
        // Some are on the diagonal, or are stored already, and one comes twice.
        let mut future: Vec<_> = (0..5).map(|_| (rng.usize(..n), rng.usize(..n))).collect();
        future.push((future[0].1, future[0].0));
        let ends =
            future.iter().enumerate().flat_map(|(k, &(i, j))| [(i, k, T::ONE), (j, k, -T::ONE)]);
        let w = SparseMatrix::from_triplets(n, future.len(), ends).unwrap();

        let stored =
            [a.clone(), a.adjoint().unwrap(), a.mirrored().unwrap()][rng.usize(..3)].clone();
        let conjugates: Vec<T> = stored.values().iter().map(|value| value.conj()).collect();
        let (starts, indices) = (stored.starts(), stored.row_indices());
        let view = match rng.bool() {
            true => MatrixRef::from_columns(n, n, starts, indices, stored.values()),
            false => MatrixRef::from_rows(n, n, starts, indices, &conjugates),
        };
        let analysis = Analysis::builder().future_entries(future).analyze(&view).unwrap();
        let mut factor = analysis.factor(&view).unwrap();
        assert_factors(&factor, &a, "the analysed matrix");
        let (first, sum) = (snapshot(&factor), updated(&a, &w));
        factor.update(&w).unwrap();
        assert_factors(&factor, &sum, "the update");
        factor.refactor(&sum).unwrap();
        assert_factors(&factor, &sum, "the matrix with its future entries");
        factor.refactor_values(view.values()).unwrap();
        assert!(snapshot(&factor) == first);
    }
}

#[test]
fn future_entries_count_as_stored_zeros() {
    let a = poisson2d::<f64>(30).unwrap();
    let builder = Analysis::builder().ordering(Ordering::Natural);
    let spring = vector(900, &[(0, 1.0), (899, -1.0)]);
    let mut plain = builder.analyze(&a).unwrap().factor(&a).unwrap();
    assert!(matches!(plain.update(&spring), Err(Error::OutsideFactor { row: 899, column: 0, .. })));

    let declared = builder.clone().future_entries(vec![(0, 899)]).analyze(&a).unwrap();
    let stored = builder.analyze(&updated(&a, &spring)).unwrap();
    assert_eq!((declared.nnz_a(), declared.nnz_l()), (stored.nnz_a(), stored.nnz_l()));
    let mut factor = declared.factor(&a).unwrap();
    let mut batch = declared.factor_batch(&[&a, &a]).unwrap();
    batch.refactor_values(&[a.values(), a.values()]).unwrap();
    assert!(snapshot(&batch.factors()[1]) == snapshot(&factor));
    let error = batch.refactor(&[&a, &a.shifted(-9.0).unwrap()]).unwrap_err();
    assert!(error.to_string().contains("matrix 2: the matrix is not positive definite"), "{error}");

    let error = factor.refactor_values(updated(&a, &spring).values()).unwrap_err();
    assert!(matches!(error, Error::SizeMismatch { expected, .. } if expected == a.stored()));
    let error = builder.future_entries(vec![(3, 900)]).analyze(&a).unwrap_err();
    assert!(
        error.to_string().contains("(3, 900), counted from 0, is outside a 900 x 900 matrix"),
        "{error}"
    );
}

/// The first `n` rows and columns.
fn leading(a: &SparseMatrix<f64>, n: usize) -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(n, n, a.triplets().filter(|&(i, j, _)| i.max(j) < n)).unwrap()
}

source_tests!(generated, collection: [a_grown_matrix_is_ordered_as_before_with_its_new_rows_last]);

fn a_grown_matrix_is_ordered_as_before_with_its_new_rows_last(source: Source) {
    let random = random_problems::<f64>().map(|(_, a, _)| ("random", a));
    for (name, a) in random.chain(small_matrices(source)) {
        let old = Analysis::new(&leading(&a, a.rows() * 3 / 4)).unwrap();
        let grown = Analysis::builder().grown_from(&old).analyze(&a).unwrap();
        let order = old.permutation().unwrap().into_iter().chain(old.order()..a.rows()).collect();
        let given = Analysis::builder().ordering(Ordering::Given(order)).analyze(&a).unwrap();
        assert_eq!(grown.permutation().unwrap(), given.permutation().unwrap());
        assert_factors(&grown.factor(&a).unwrap(), &a, name);
    }

    let a = poisson2d::<f64>(20).unwrap();
    let old = Analysis::new(&leading(&a, 360)).unwrap();
    let builder = Analysis::builder().grown_from(&old);
    assert!(
        builder.analyze(&a).unwrap().permutation().unwrap()[360..].iter().copied().eq(360..400)
    );
    let error = builder.analyze(&leading(&a, 300)).unwrap_err();
    assert!(matches!(error, Error::SizeMismatch { expected: 300, found: 360, .. }), "{error}");
    let short = builder.ordering(Ordering::Given(old.permutation().unwrap())).analyze(&a);
    assert!(matches!(short, Err(Error::SizeMismatch { .. })));
}

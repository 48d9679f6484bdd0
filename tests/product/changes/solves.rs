//! Solves on the pruned tree.

use super::{BLOCK, arrow, random_problems, small_matrices, vector};
use crate::oracle::{self, Dense};
use crate::problems::{analyze, bits, for_every_scalar, random_scalar};
use crate::public::{Source, source_tests};
use cholla::{Cholesky, Error, Ordering, Scalar, SparseMatrix};
use fastrand::Rng;

for_every_scalar!(agree_with_the_dense_solution);

/// Up to three entries in each column.
fn random_sparse<T: Scalar>(rng: &mut Rng, n: usize, columns: usize) -> SparseMatrix<T> {
    let entries: Vec<_> = (0..3 * columns)
        .map(|_| (rng.usize(..n), rng.usize(..columns), random_scalar(rng)))
        .collect();
    SparseMatrix::from_triplets(n, columns, entries).unwrap()
}

/// Compares the three solves with the dense one, relative to its largest entry.
fn check<T: Scalar>(rng: &mut Rng, a: &SparseMatrix<T>, factor: &Cholesky<T>, tolerance: f64) {
    let (n, order) = (a.rows(), factor.permutation().unwrap());
    let l = oracle::cholesky(a, &order);
    for columns in [1, 19, 3] {
        let b = random_sparse::<T>(rng, n, columns);
        let dense = b.to_dense().unwrap();
        let y = oracle::solve_l(&l, &oracle::permute(&order, &oracle::widened(&dense)));
        let expected: Dense = oracle::unpermute(&order, &oracle::solve_lh(&l, &y));
        let allowed = tolerance * expected.values().iter().map(|x| x.norm()).fold(0.0, f64::max);
        let (all, some): (Vec<_>, Vec<_>) =
            ((0..n).collect(), (0..4).map(|_| rng.usize(..n)).collect());
        for (solved, rows) in [
            (factor.solve_sparse_rows(&b, &some), &some),
            (factor.solve_sparse(&b), &all),
            (factor.solve_rows(&dense, &some), &some),
        ] {
            let x = oracle::widened(&solved.unwrap().0);
            assert_eq!((x.rows(), x.columns()), (rows.len(), columns));
            for (place, &row) in rows.iter().enumerate() {
                assert!(
                    (0..columns).all(|k| (x[(place, k)] - expected[(row, k)]).norm() <= allowed)
                );
            }
        }
    }
}

fn agree_with_the_dense_solution<T: Scalar>() {
    for (mut rng, a, factor) in random_problems::<T>() {
        check(&mut rng, &a, &factor, oracle::tolerance::<T>(a.rows()));
    }
}

source_tests!(generated, collection: [small_matrices_agree_with_the_dense_solution]);

fn small_matrices_agree_with_the_dense_solution(source: Source) {
    for (_, a) in small_matrices(source) {
        // Their condition numbers are up to 1e7.
        check(&mut Rng::with_seed(5), &a, &Cholesky::new(&a).unwrap(), 1e-9);
    }
}

#[test]
fn many_regions_agree_with_the_whole_solve_on_any_threads() {
    let (a, rng) = (cholla::generate::poisson3d::<f64>(20).unwrap(), &mut Rng::with_seed(6));
    let (sides, rows) =
        ([1, 5].map(|columns| random_sparse::<f64>(rng, 8000, columns)), [7999, 0, 4321]);
    let runs = [1, 2, 8].map(|threads| {
        let factor = analyze(&a, Ordering::NestedDissection, threads).factor(&a).unwrap();
        sides.each_ref().map(|b| {
            let dense = b.to_dense().unwrap();
            let whole = factor.solve(&dense).unwrap();
            let (x, work) = factor.solve_sparse_rows(b, &rows).unwrap();
            assert!(work.columns() < 4000, "{work:?}");
            for k in 0..b.columns() {
                assert_eq!(x.column(k), rows.map(|row| whole[(row, k)]));
            }
            assert_eq!(factor.solve_rows(&dense, &rows).unwrap().0.values(), x.values());
            assert_eq!(factor.solve_sparse(b).unwrap().0.values(), whole.values());
            (bits(x.values()), work)
        })
    });
    assert!(runs[0] == runs[1] && runs[0] == runs[2]);
}

#[test]
fn only_ancestors_are_used() {
    let (a, factor) = arrow();
    let (n, b) = (a.rows(), vector(a.rows(), &[(BLOCK + 1, 1.0)]));
    let (path, whole) =
        ((2 * BLOCK * (2 * BLOCK + 1)) as f64, 2.0 * factor.analysis().nnz_l() as f64);
    for (solved, expected) in [
        (factor.solve_sparse_rows(&b, &[BLOCK]), (2 * BLOCK, 2.0 * path)),
        (factor.solve_sparse_rows(&b, &[0, 5]), (3 * BLOCK, 2.0 * path)),
        (factor.solve_sparse(&b), (n, path + whole)),
        (factor.solve_rows(&vec![1.0; n], &[0]), (n, whole + path)),
    ] {
        let work = solved.unwrap().1;
        assert_eq!((work.columns(), work.flops()), expected);
    }
}

#[test]
fn bad_input_is_refused_and_empty_input_is_not() {
    let (a, mut factor) = arrow();
    let (n, b) = (a.rows(), vector(a.rows(), &[(1, 1.0)]));
    for (solved, words) in [
        (factor.solve_sparse(&vector(n + 1, &[])), "expected 280, found 281"),
        (factor.solve_rows(&[1.0][..], &[0]), "expected 280, found 1"),
        (factor.solve_sparse_rows(&b, &[0, n]), "names number 280, counted from 0, of 280"),
        (factor.solve_rows(&vec![1.0; n], &[usize::MAX]), "wanted rows"),
        (factor.solve_sparse(&vector(n, &[(4, f64::INFINITY)])), "(5, 1) of the right-hand side"),
        (factor.solve_rows(&vec![f64::NAN; n], &[0]), "(1, 1) of the right-hand side"),
    ] {
        let error = solved.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(factor.solve_sparse_rows(&b, &[]).unwrap().0.rows(), 0);
    assert_eq!(factor.solve_sparse_rows(&vector(n, &[]), &[9]).unwrap().0.values(), [0.0]);
    factor.refactor(&a.shifted(-1e3).unwrap()).unwrap_err();
    assert!(matches!(factor.solve_sparse(&b), Err(Error::InvalidFactor)));

    let nothing = SparseMatrix::<f64>::from_triplets(0, 0, []).unwrap();
    let mut factor = Cholesky::new(&nothing).unwrap();
    assert_eq!(factor.update(&vector(0, &[])).unwrap().columns(), 0);
    assert_eq!(factor.refactor_columns(&nothing, &[]).unwrap().columns(), 0);
    assert_eq!(factor.solve_sparse(&vector(0, &[])).unwrap().0.columns(), 1);
}

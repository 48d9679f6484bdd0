//! Updates and downdates.

use super::{
    BLOCK, BLOCKS, arrow, assert_factors, random_problems, small_matrices, snapshot, springs,
    updated, vector,
};
use crate::problems::{analyze, for_every_scalar, random_scalar};
use crate::public::{Source, source_tests};
use cholla::generate::{poisson2d, poisson3d};
use cholla::{Cholesky, Error, MatrixRef, Ordering, Scalar, SparseMatrix, backward_error};
use fastrand::Rng;

for_every_scalar!(agree_with_the_dense_factor, tall_panels_have_the_same_bits_on_any_threads);

/// Vectors on random parts of columns of L, so that they also use its fill.
fn within_l<T: Scalar>(rng: &mut Rng, factor: &Cholesky<T>, count: usize) -> SparseMatrix<T> {
    let (l, order, mut triplets) = (factor.l().unwrap(), factor.permutation().unwrap(), Vec::new());
    for vector in 0..count {
        let column = rng.usize(..order.len());
        for &step in &l.row_indices()[l.starts()[column] as usize..l.starts()[column + 1] as usize]
        {
            if rng.bool() {
                triplets.push((order[step as usize], vector, random_scalar(rng)));
            }
        }
    }
    SparseMatrix::from_triplets(order.len(), count, triplets).unwrap()
}

/// W and one more vector, whose square is twice the diagonal entry of A in this row.
fn with_too_much<T: Scalar>(
    w: &SparseMatrix<T>,
    a: &SparseMatrix<T>,
    row: usize,
) -> SparseMatrix<T> {
    let size = (2.0 * crate::oracle::widen(a.get(row, row).unwrap()).re).sqrt();
    let triplets = w.triplets().chain([(row, w.columns(), T::from_f64(size))]);
    SparseMatrix::from_triplets(w.rows(), w.columns() + 1, triplets).unwrap()
}

fn agree_with_the_dense_factor<T: Scalar>() {
    for (mut rng, a, mut factor) in random_problems::<T>() {
        let rank = [1, 2, 7][rng.usize(..3)];
        let w = within_l(&mut rng, &factor, rank);
        let sum = updated(&a, &w);
        factor.update(&w).unwrap();
        assert_factors(&factor, &sum, "the update");

        let (before, excessive) =
            (snapshot(&factor), with_too_much(&w, &sum, rng.usize(..a.rows())));
        let error = factor.downdate(&excessive).unwrap_err();
        assert!(
            matches!(error, Error::NotPositiveDefinite { pivot, .. } if pivot < 0.0),
            "{error}"
        );
        assert!(snapshot(&factor) == before, "a failed downdate changed the factor");

        factor.downdate(&w).unwrap();
        assert_factors(&factor, &a, "the downdate");
    }
}

fn tall_panels_have_the_same_bits_on_any_threads<T: Scalar>() {
    // Kept rows are dense, and so make panels that a team shares.
    let a = poisson3d::<T>(9).unwrap();
    let (w, b) = (springs(&mut Rng::with_seed(0), &a, 5), vec![T::ONE; a.rows()]);
    let (sum, tolerance) = (updated(&a, &w), crate::oracle::tolerance::<T>(10));
    let runs = [1, 2, 8].map(|threads| {
        let builder = cholla::Analysis::builder().executor(&crate::problems::executor(threads));
        let analysis = builder.keep_last((100..a.rows()).collect()).analyze(&a).unwrap();
        let mut factor = analysis.factor(&a).unwrap();
        let up = (factor.update(&w).unwrap(), snapshot(&factor));
        assert!(backward_error(&sum, &factor.solve(&b).unwrap(), &b).unwrap() < tolerance);

        let error = factor.downdate(&with_too_much(&w, &sum, a.rows() - 1)).unwrap_err();
        assert!(matches!(error, Error::NotPositiveDefinite { row, .. } if row == a.rows() - 1));
        assert!(snapshot(&factor) == up.1, "a downdate that failed at the root changed the factor");

        let down = (factor.downdate(&w).unwrap(), snapshot(&factor));
        assert!(backward_error(&a, &factor.solve(&b).unwrap(), &b).unwrap() < tolerance);
        (up, down)
    });
    assert!(runs[0] == runs[1] && runs[0] == runs[2]);
}

source_tests!(generated, collection: [small_matrices_agree_with_the_dense_factor]);

fn small_matrices_agree_with_the_dense_factor(source: Source) {
    for (name, a) in small_matrices(source) {
        let (w, mut factor) = (springs(&mut Rng::with_seed(1), &a, 9), Cholesky::new(&a).unwrap());
        factor.update(&w).unwrap();
        assert_factors(&factor, &updated(&a, &w), name);
        // A downdate is as accurate as its result is well conditioned, so the residual judges it.
        factor.downdate(&w).unwrap();
        let b = vec![1.0; a.rows()];
        assert!(backward_error(&a, &factor.solve(&b).unwrap(), &b).unwrap() < 1e-14, "{name}");
    }
}

#[test]
fn only_ancestors_are_touched() {
    let (a, mut factor) = arrow();
    let w = vector(a.rows(), &[(2 * BLOCK + 10, 1.0), (BLOCKS * BLOCK + 3, -1.0)]);
    let path = 2 * BLOCK - 10;
    let (up, down) = (factor.update(&w).unwrap(), factor.downdate(&w).unwrap());
    assert_eq!((up.columns(), up.flops()), (path, (6 * path * (path + 1) / 2) as f64));
    assert_eq!((down.columns(), down.flops()), (path, 2.0 * up.flops()));

    // In a mesh, merged supernodes add a few columns to the exact path, and their numbers stay.
    let a = poisson2d::<f64>(60).unwrap();
    let mut factor = analyze(&a, Ordering::NestedDissection, 2).factor(&a).unwrap();
    let (order, before) = (factor.permutation().unwrap(), factor.l().unwrap());
    let parent = |&column: &usize| {
        let rows = before.starts()[column] as usize..before.starts()[column + 1] as usize;
        before.row_indices()[rows].get(1).map(|&row| row as usize)
    };
    let path: Vec<usize> = std::iter::successors(Some(1234), parent).collect();
    let work = factor.update(&vector(a.rows(), &[(order[1234], 3.0)])).unwrap();
    assert!((path.len()..path.len() * 3 / 2).contains(&work.columns()), "{work:?}, {}", path.len());
    let after = factor.l().unwrap();
    let is_off_the_path = |&(_, column, _): &(usize, usize, f64)| !path.contains(&column);
    assert!(before.triplets().filter(is_off_the_path).eq(after.triplets().filter(is_off_the_path)));
}

#[test]
fn an_entry_outside_the_factor_is_named_in_the_callers_numbering() {
    let a = poisson2d::<f64>(30).unwrap();
    let mut factor = analyze(&a, Ordering::Given((0..900).rev().collect()), 1).factor(&a).unwrap();
    let before = snapshot(&factor);
    let w = [(3, 0, 1.0), (4, 0, 1.0), (20, 1, 1.0), (870, 1, 1.0), (871, 1, 1.0)];
    let w = SparseMatrix::from_triplets(900, 2, w).unwrap();
    for error in [factor.update(&w).unwrap_err(), factor.downdate(&w).unwrap_err()] {
        assert!(matches!(error, Error::OutsideFactor { row: 871, column: 20, .. }), "{error}");
        assert!(error.to_string().contains("(872, 21)"), "{error}");
    }
    assert!(snapshot(&factor) == before);
}

#[test]
fn storage_zeros_and_duplicates_change_nothing() {
    let a = poisson2d::<f64>(4).unwrap();
    let analysis = analyze(&a, Ordering::Natural, 1);
    let after = |w: MatrixRef<f64>| {
        let mut factor = analysis.factor(&a).unwrap();
        factor.update(&w).unwrap();
        snapshot(&factor)
    };
    let tidy = after(MatrixRef::from_columns(16, 1, &[0, 2], &[0, 1], &[1.0, -2.0]));
    let (rows, values) = ([1, 15, 0, 1, 14, 14], [-1.5, 0.0, 1.0, -0.5, 3.0, -3.0]);
    assert!(after(MatrixRef::from_columns(16, 3, &[0, 0, 6, 6], &rows, &values)) == tidy);
    let starts: Vec<u64> = (0..17).map(|row| row.min(2)).collect();
    assert!(after(MatrixRef::from_rows(16, 1, &starts, &[0, 0], &[1.0, -2.0])) == tidy);
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let a = poisson2d::<f32>(4).unwrap();
    let mut factor = Cholesky::new(&a).unwrap();
    let before = snapshot(&factor);
    let mut refusal = |w: MatrixRef<f32>| factor.update(&w).unwrap_err().to_string();
    let column = |rows, row, value| MatrixRef::from_columns(rows, 1, &[0, 1], row, value);
    assert!(refusal(column(15, &[3], &[1.0])).contains("expected 16, found 15"));
    assert!(refusal(column(16, &[16], &[1.0])).contains("too large"));
    assert!(refusal(column(16, &[-1], &[1.0])).contains("negative"));
    assert!(refusal(column(16, &[3], &[])).contains("expected 1, found 0"));
    assert!(refusal(column(16, &[3], &[f32::NAN])).contains("(4, 1) of the vectors is NaN"));
    assert!(refusal(column(16, &[3], &[1e20])).contains("(4, 4) of the updated matrix is inf"));
    let error = factor.downdate(&vector(16, &[(3, f32::MAX)])).unwrap_err();
    assert!(matches!(error, Error::NotPositiveDefinite { row: 3, .. }), "{error}");
    assert_eq!(factor.update(&vector(16, &[])).unwrap().columns(), 0);
    assert!(snapshot(&factor) == before);

    factor.refactor(&a.shifted(-9.0).unwrap()).unwrap_err();
    assert!(matches!(factor.update(&vector(16, &[(3, 1.0)])), Err(Error::InvalidFactor)));
}

#[test]
fn extreme_scales_keep_their_accuracy() {
    for (scale, size) in [(1e-300, 1e-150), (1e300, 1e150), (1e-200, 1e50), (1.0, 1e100)] {
        let mut a = poisson2d::<f64>(6).unwrap();
        a.values_mut().iter_mut().for_each(|value| *value *= scale);
        let (w, mut factor) = (vector(36, &[(7, size)]), Cholesky::new(&a).unwrap());
        factor.update(&w).unwrap();
        let (found, expected) =
            (factor.l().unwrap(), factor.analysis().factor(&updated(&a, &w)).unwrap());
        for (row, column, value) in
            expected.l().unwrap().triplets().filter(|entry| entry.0 == entry.1)
        {
            assert!(
                (found.get(row, column).unwrap() / value - 1.0).abs() < 1e-13,
                "{scale}, {size}"
            );
        }
    }
}

#[test]
fn the_weakest_pivot_follows_the_changes() {
    // A floating chain, and its only anchor.
    let chain =
        SparseMatrix::from_triplets(50, 49, (0..49).flat_map(|i| [(i, i, 1.0), (i + 1, i, -1.0)]));
    let anchor = |size: f64| vector(50, &[(20, size)]);
    let a = updated(&updated(&vector(50, &[]), &anchor(1.0)), &chain.unwrap());
    let mut factor = Cholesky::new(&a).unwrap();

    let stiff = vector(50, &[(30, 1e3), (31, -1e3)]);
    factor.update(&stiff).unwrap();
    let fresh = factor.analysis().factor(&updated(&a, &stiff)).unwrap();
    let (found, expected) = (factor.weakest_pivot().unwrap(), fresh.weakest_pivot().unwrap());
    assert!(found.row() == expected.row() && (found.ratio() / expected.ratio() - 1.0).abs() < 1e-6);

    factor.refactor(&a).unwrap();
    let refusal = factor.downdate(&anchor(1.0 - 1e-14)).unwrap_err();
    assert!(refusal.to_string().contains("singular to working precision"), "{refusal}");

    let analysis = cholla::Analysis::builder().allow_singular(true).analyze(&a).unwrap();
    let mut factor = analysis.factor(&a).unwrap();
    factor.downdate(&anchor(1.0 - 1e-14)).unwrap();
    assert!(factor.weakest_pivot().unwrap().is_rounding());
    factor.update(&anchor(1.0)).unwrap();
    assert!(factor.weakest_pivot().unwrap().ratio() > 1e-3);
}

#[test]
fn a_copy_refuses_the_downdate_that_its_original_does() {
    let a = cholla::generate::poisson2d::<f64>(5).unwrap();
    let (mut factor, mut bytes) = (Cholesky::new(&a).unwrap(), Vec::new());
    let springs = [1e5, 1e2].map(|size| vector(25, &[(7, size)]));
    springs.iter().for_each(|spring| _ = factor.update(spring).unwrap());
    factor.downdate(&springs[0]).unwrap();
    factor.write_to(&mut bytes).unwrap();
    for mut factor in [Cholesky::read_from(&bytes[..]).unwrap(), factor] {
        assert!(matches!(factor.downdate(&springs[1]), Err(Error::Cancellation { row: 7, .. })));
        factor.refactor_columns(&a, &[]).unwrap();
        assert_eq!(factor.l().unwrap().values(), Cholesky::new(&a).unwrap().l().unwrap().values());
    }
}

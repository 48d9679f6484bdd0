//! What a compressed factor refuses: whatever an exact one does, and a factor that outgrows its limit.

use super::problems::{diffusion, magnetic};
use super::{in_blocks, options};
use crate::singular::multiply;
use cholla::generate::poisson3d;
use cholla::io::SavedFile;
use cholla::{
    Analysis, Cholesky, Complex32, Compression, Error, ErrorKind, SparseMatrix, backward_error,
};

/// A cube that nothing holds, and one that is held but has a part of eight cells that is not.
fn floating() -> [SparseMatrix<f64>; 2] {
    let (held, is_inside) = (poisson3d::<f64>(16).unwrap(), |row: usize| {
        [1, 16, 256].iter().all(|step| (7..9).contains(&(row / step % 16)))
    });
    let entries =
        held.triplets().map(|(row, column, value)| match (is_inside(row), is_inside(column)) {
            (true, true) if row == column => (row, column, 3.0),
            (inside, other) => (row, column, if inside == other { value } else { 0.0 }),
        });
    [
        diffusion(16, |[x, y, _]| 1.0 + (x * y) as f64 / 7.0, [1.0; 3], 0.0),
        SparseMatrix::from_triplets(4096, 4096, entries).unwrap(),
    ]
}

#[test]
fn singular_and_barely_indefinite_matrices_are_refused_exactly_where_an_exact_factor_refuses() {
    let mut counts = [0; 2];
    for singular in floating() {
        for shift in [1e-3, 1e-7, 1e-10, 1e-12, 1e-16, 0.0, -1e-14, -1e-10, -1e-7, -1e-5, -1.0] {
            let a = singular.shifted(shift).unwrap();
            let (exact, found) =
                (Cholesky::new(&a), in_blocks(16).analyze(&a).unwrap().factor_compressed(&a));
            assert_eq!(exact.is_ok(), found.is_ok(), "shift {shift}: {found:?}");
            assert!(matches!(found, Ok(_) | Err(Error::NotPositiveDefinite { .. })));
            counts[usize::from(found.is_ok())] += 1;
        }
    }
    assert_eq!(counts, [14, 8]);
}

#[test]
fn with_a_chosen_tolerance_a_singular_matrix_is_refused_by_its_first_solve() {
    let [a, _] = floating();
    // Conjugate gradients would solve this system, which is consistent.
    let b = multiply(&a, &Vec::from_iter((0..a.rows()).map(|row| (row as f64).sin())));
    let analysis = options(Compression::new().block_size(32).tolerance(1e-2)).analyze(&a).unwrap();
    let mut factor = analysis.factor_compressed(&a).unwrap();
    assert!(matches!(factor.solve(&b), Err(Error::NotConverged(_))));
    assert!(matches!(factor.solve_refined(&b), Err(Error::NotPositiveDefinite { .. })));
    assert!(matches!(factor.solve(&b), Err(Error::InvalidFactor)));
}

#[test]
fn the_limit_is_held_as_the_factor_grows_and_the_exact_one_need_not_fit() {
    let (a, compression) = (poisson3d::<f64>(36).unwrap(), Compression::new());
    let (exact, b) = (Analysis::new(&a).unwrap().nnz_l() * 4, vec![1.0; a.rows()]);
    let within = |limit: u64| Analysis::builder().memory_limit(limit).analyze(&a).unwrap();
    assert!(
        within(exact - 1).plan_summary().is_none() && within(exact - 1).factor_mixed(&a).is_err()
    );
    let factor = within(exact - 1).factor_compressed(&a).unwrap();
    assert!(backward_error(&a, &factor.solve(&b).unwrap(), &b).unwrap() < 1e-15);
    assert!(matches!(factor.log_det(), Err(Error::FactorTooLarge { .. })));

    let bytes = factor.summary().unwrap().bytes();
    let attempt =
        |limit: u64| options(compression).memory_limit(limit).analyze(&a)?.factor_compressed(&a);
    assert_eq!(attempt(bytes).unwrap().summary().unwrap().bytes(), bytes);
    for limit in [bytes - 1, bytes / 10, bytes / 100] {
        let error = attempt(limit).unwrap_err();
        assert!(
            matches!(error, Error::FactorTooLarge { needed, is_lower_bound: true, follows_failure: false, .. } if needed > limit)
        );
    }
}

#[test]
fn it_compresses_wherever_the_factor_of_mixed_precision_does_not_fit() {
    let complex = magnetic(32);
    let limit = Analysis::new(&complex).unwrap().factor_bytes::<Complex32>() - 1;
    let analysis = options(Compression::new()).memory_limit(limit).analyze(&complex).unwrap();
    assert!(analysis.factor_compressed(&complex).unwrap().summary().is_some());

    // Single precision fits, and breaks down. Double precision does not fit.
    let stiff = |point: [usize; 3]| if point.iter().all(|x| x / 2 % 2 == 1) { 1e8 } else { 1.0 };
    let (a, b) = (diffusion(32, stiff, [1.0; 3], 1.0), vec![1.0; complex.rows()]);
    let (plain, mut file) = (Analysis::new(&a).unwrap(), Vec::new());
    let analysis = options(Compression::new())
        .memory_limit(plain.factor_bytes::<f64>() - 1)
        .analyze(&a)
        .unwrap();
    assert!(matches!(analysis.factor_mixed(&a), Err(Error::FactorTooLarge { .. })));
    let x = analysis.factor_compressed(&a).unwrap().solve_refined(&b).unwrap().into_solution();
    assert!(backward_error(&a, &x, &b).unwrap() < 1e-14);

    plain.write_to(&mut file).unwrap();
    let (a, tight) = (
        poisson3d::<f64>(32).unwrap(),
        options(Compression::new()).memory_limit(plain.nnz_l() * 4),
    );
    let loaded = SavedFile::read_from(&file[..], "memory").unwrap().into_analysis(&tight).unwrap();
    assert!(loaded.factor_compressed(&a).unwrap().summary().is_some());
}

#[test]
fn a_singular_matrix_whose_exact_factor_does_not_fit_is_not_blamed_on_memory_alone() {
    let a = diffusion(32, |_| 1.0, [1.0; 3], 0.0);
    let limit = Analysis::new(&a).unwrap().nnz_l() * 4;
    let error = options(Compression::new())
        .memory_limit(limit)
        .analyze(&a)
        .unwrap()
        .factor_compressed(&a)
        .unwrap_err();
    assert!(matches!(error, Error::FactorTooLarge { follows_failure: true, .. }));
    assert!(error.to_string().contains("may be singular"));
}

#[test]
fn a_loaded_factor_is_not_clustered() {
    let (a, b, mut file) = (poisson3d::<f64>(12).unwrap(), vec![1.0; 1728], Vec::new());
    let factor = Cholesky::new(&a).unwrap();
    factor.write_to(&mut file).unwrap();
    let loaded = SavedFile::read_from(&file[..], "memory")
        .unwrap()
        .into_cholesky::<f64>(&in_blocks(16))
        .unwrap();
    assert_eq!(loaded.solve(&b).unwrap(), factor.solve(&b).unwrap());
}

#[test]
fn bad_options_and_arguments_are_refused_and_do_no_harm() {
    let (a, new) = (poisson3d::<f64>(8).unwrap(), Compression::new());
    let tolerances = [0.0, -1e-4, 1.5, f64::NAN].map(|tolerance| new.tolerance(tolerance));
    for bad in tolerances.into_iter().chain([0, 15, 257].map(|size| new.block_size(size))) {
        let errors = [options(bad).analyze(&a), Analysis::new(&a).unwrap().with_compression(bad)];
        assert!(errors.into_iter().all(|own| own.unwrap_err().kind() == ErrorKind::Usage));
    }
    let (mut factor, mut b) =
        (in_blocks(16).analyze(&a).unwrap().factor_compressed(&a).unwrap(), vec![1.0; 512]);
    let expected = factor.solve(&b).unwrap();
    assert!(matches!(factor.refactor(&poisson3d(7).unwrap()), Err(Error::SizeMismatch { .. })));
    assert!(matches!(factor.solve_refined(&b[1..]), Err(Error::SizeMismatch { .. })));
    assert_eq!(factor.solve(&b).unwrap(), expected);
    b[5] = f64::NAN;
    assert!(matches!(factor.solve_refined(&b), Err(Error::NotFinite { row: 5, .. })));
    assert!(factor.fallback().is_none());
}

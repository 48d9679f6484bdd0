//! What works on disk, and what says that it does not.

use super::{is_empty, limited, refusal, scratch, tight};
use crate::pivoted::maker;
use crate::problems::{bits, edges_of, for_every_scalar, random_dense, random_values};
use cholla::io::SavedFile;
use cholla::{
    Analysis, Cholesky, Complex64, DenseMatrix, Error, Ldlt, Real, Scalar, SemidefiniteCholesky,
    Sign, SparseMatrix, Symmetry, backward_error, generate,
};
use fastrand::Rng;

fn random_cube<T: Scalar>(rng: &mut Rng, side: usize) -> SparseMatrix<T> {
    random_values(rng, side.pow(3), &edges_of(&generate::poisson3d::<f64>(side).unwrap()))
}

fn saved(write: impl Fn(&mut Vec<u8>) -> cholla::Result<()>) -> Vec<u8> {
    let mut file = Vec::new();
    write(&mut file).unwrap();
    file
}

fn open(file: &[u8]) -> SavedFile<'_> {
    SavedFile::read_from(file, "file").unwrap()
}

fn a_cholesky_factor_has_its_bits<T: Scalar>() {
    let (rng, folder) = (&mut Rng::with_seed(1), scratch());
    let [first, second] = [(); 2].map(|()| random_cube::<T>(rng, 21));
    let (one, many) =
        (random_dense::<T>(rng, first.rows(), 1), random_dense(rng, first.rows(), 37));
    let results = |factor: &Cholesky<T>| {
        let (mut half, refined) = (one.clone(), factor.solve_refined(&second, &one).unwrap());
        factor.permute_and_solve_l_in_place(&mut half).unwrap();
        let solved = [factor.solve(&many).unwrap(), refined.into_solution(), half];
        (
            solved.map(|x| bits(x.values())),
            factor.log_det().unwrap(),
            saved(|file| factor.write_to(file)),
        )
    };
    let expected = results(&Cholesky::new(&second).unwrap());
    for (threads, fraction) in [(1, 0.0), (3, 0.5)] {
        let analysis = tight(&first, &folder, threads, fraction);
        let mut factor = analysis.factor(&first).unwrap();
        let written = analysis.disk_written_bytes();
        assert!(written > 0 && written == analysis.disk_bytes::<T>().unwrap());
        assert!(written < analysis.factor_bytes::<T>() * 21 / 20, "L is written once");
        factor.refactor(&second).unwrap();
        assert!(results(&factor) == expected, "{threads} threads");

        let before = analysis.disk_read_bytes();
        let x = factor.solve(&many).unwrap();
        let passes = (analysis.disk_read_bytes() - before) as f64 / written as f64;
        assert!((1.9..2.5).contains(&passes), "L is read {passes} times");
        assert!(backward_error(&second, &x, &many).unwrap() < 10.0 * T::Real::EPSILON.to_f64());

        let options = limited(&folder, threads, analysis.memory_limit());
        let loaded = open(&expected.2).into_cholesky::<T>(&options).unwrap();
        assert!(loaded.analysis().disk_written_bytes() > 0 && results(&loaded) == expected);
        assert!(is_empty(&folder));
    }
}

/// Factors in memory and under some fractions of that memory, and compares all that can be compared.
fn compare_pivoted<T: Scalar>(
    a: &SparseMatrix<T>,
    options: &cholla::LdltBuilder,
    fractions: &[f64],
) {
    let (folder, b) = (scratch(), random_dense::<T>(&mut Rng::with_seed(2), a.rows(), 18));
    let results = |factor: &Ldlt<T>| {
        let mut x = b.clone();
        factor.generalized_inverse_into(&b, &mut x).unwrap();
        let figures = format!("{:?} {:?}", factor.inertia().ok(), factor.log_det().ok());
        (bits(x.values()), figures, saved(|file| factor.write_to(file)))
    };
    let whole = options.factor(&Analysis::new(a).unwrap(), a).unwrap();
    let expected = results(&whole);
    for &fraction in fractions {
        let limits = limited(&folder, 2, (fraction * whole.factor_bytes() as f64) as u64);
        let factor = options.factor(&limits.analyze(a).unwrap(), a).unwrap();
        assert!(factor.analysis().disk_written_bytes() > 0 && results(&factor) == expected);
        let loaded = open(&expected.2).into_ldlt::<T>(&limits).unwrap();
        assert!(loaded.analysis().disk_written_bytes() > 0 && results(&loaded) == expected);
    }
}

fn a_pivoted_factor_has_its_bits<T: Scalar>() {
    let mut a = random_cube::<T>(&mut Rng::with_seed(3), 26);
    for row in (0..a.rows()).step_by(45) {
        let place = a.position(row, row).unwrap();
        a.values_mut()[place] =
            a.values()[place].scale(Real::nearest(if row % 2 == 0 { 0.0 } else { -1.0 }));
    }
    compare_pivoted(&a, &Ldlt::builder(), &[0.8]);
    if T::IS_COMPLEX {
        compare_pivoted(&a.with_symmetry(Symmetry::Symmetric), &Ldlt::builder(), &[0.8]);
    }
}

for_every_scalar!(a_cholesky_factor_has_its_bits, a_pivoted_factor_has_its_bits);

fn real(order: usize, entries: Vec<(usize, usize, Complex64)>) -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(order, order, entries.into_iter().map(|(i, j, x)| (i, j, x.re)))
        .unwrap()
}

#[test]
fn reordering_null_pivots_and_given_signs_keep_their_bits() {
    let paired = real(22 * 22 * 22, maker::<f64>(4).paired_cube(22));
    compare_pivoted(&paired, &Ldlt::builder(), &[0.8]);
    // The Laplacians of two separate cubes, one of them negated, have two null pivots.
    let (edges, n) = (edges_of(&generate::poisson3d::<f64>(20).unwrap()), 20 * 20 * 20);
    let springs = edges.iter().flat_map(|&(i, j)| [(i, j, -1.0), (i, i, 1.0), (j, j, 1.0)]);
    let both = springs.flat_map(|(i, j, x)| [(i, j, x), (n + i, n + j, -x)]);
    let floating = SparseMatrix::<f64>::from_triplets(2 * n, 2 * n, both).unwrap();
    compare_pivoted(&floating, &Ldlt::builder(), &[0.8]);
    let cube = generate::poisson3d::<f64>(22).unwrap().shifted(-0.05).unwrap();
    compare_pivoted(&cube, &Ldlt::builder().signs(vec![Sign::Either; cube.rows()]), &[0.6]);
}

#[test]
fn a_factor_that_outgrows_its_limit_by_delays_moves_to_the_disk() {
    let (a, folder) = (generate::poisson3d::<f64>(24).unwrap().shifted(-3.0).unwrap(), scratch());
    let (analysis, b) = (Analysis::new(&a).unwrap(), vec![1.0; a.rows()]);
    let (whole, planned) =
        (Ldlt::builder().factor(&analysis, &a).unwrap(), analysis.factor_bytes::<f64>());
    assert!(whole.delayed_pivots() > 0 && whole.analysis().factor_bytes::<f64>() == planned);
    let without = Analysis::builder().memory_limit(planned).analyze(&a).unwrap();
    let error = refusal(Ldlt::builder().factor(&without, &a));
    assert!(matches!(error, Error::FactorTooLarge { could_use_disk: true, .. }), "{error}");
    let analysis = limited(&folder, 2, planned).analyze(&a).unwrap();
    let factor = Ldlt::builder().factor(&analysis, &a).unwrap();
    assert!(analysis.disk_written_bytes() > 0);
    assert!(bits(&factor.solve(&b).unwrap()) == bits(&whole.solve(&b).unwrap()));
}

#[test]
fn mixed_precision_refines_gives_its_determinant_and_falls_back() {
    let (a, folder) = (generate::poisson3d::<f64>(24).unwrap(), scratch());
    let stiff = [(0, 0, 1e9), (1, 0, -1e9), (1, 1, 1e9)];
    let stiff = SparseMatrix::from_triplets(a.rows(), a.rows(), a.triplets().chain(stiff)).unwrap();
    // Its logarithm is near zero, where single precision cannot give six digits.
    let mut balanced = a.clone();
    let scale = (-Cholesky::new(&a).unwrap().log_det().unwrap() / a.rows() as f64).exp();
    balanced.values_mut().iter_mut().for_each(|value| *value *= scale);
    let results = |analysis: &Analysis| {
        let mut factor = analysis.factor_mixed(&balanced).unwrap();
        let b = vec![1.0; a.rows()];
        let first = bits(factor.solve_refined(&b).unwrap().solution());
        assert!(factor.fallback().is_none() && factor.log_det_if_known().unwrap().is_none());
        let log_det = factor.log_det().unwrap();
        assert!(first == bits(factor.solve_refined(&b).unwrap().solution()));
        factor.refactor(&stiff).unwrap();
        let second = bits(factor.solve_refined(&b).unwrap().solution());
        assert!(factor.fallback().is_some());
        (first, log_det, second)
    };
    let whole = Analysis::new(&a).unwrap();
    let analysis = limited(&folder, 2, whole.factor_bytes::<f32>() * 9 / 10).analyze(&a).unwrap();
    assert!(results(&analysis) == results(&whole) && analysis.disk_read_bytes() > 0);
}

#[test]
fn right_hand_sides_of_any_scale_keep_their_bits_when_all_passes_go_together() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    // The first pass has zeros and overflows when it is scaled for them, the second is tiny, and the third is ordinary.
    let size = |row: usize, column: usize| match column / 16 {
        0 => f64::from(row == column) * 1e300,
        1 => f64::from(row % 7 == 1) * 1e-305,
        _ => 1.0 + row as f64,
    };
    let b = DenseMatrix::from_fn(a.rows(), 35, size).unwrap();
    let entries = SparseMatrix::from_triplets(a.rows(), 2, [(5, 0, 1.0), (7000, 1, 2.0)]).unwrap();
    let results = |factor: Cholesky<f64>| {
        let (rows, _) = factor.solve_sparse_rows(&entries, &[3, 4000]).unwrap();
        [factor.solve(&b).unwrap(), rows].map(|x| bits(x.values()))
    };
    let on_disk = tight(&a, &folder, 2, 0.2).factor(&a).unwrap();
    assert!(results(on_disk) == results(Cholesky::new(&a).unwrap()));
}

#[test]
fn several_threads_share_a_factor() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let (factor, whole) =
        (tight(&a, &folder, 2, 0.3).factor(&a).unwrap(), Cholesky::new(&a).unwrap());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let b = random_dense::<f64>(&mut Rng::with_seed(seed), a.rows(), 1);
            let (factor, expected) = (&factor, whole.solve(&b).unwrap());
            scope
                .spawn(move || (0..3).for_each(|_| assert!(factor.solve(&b).unwrap() == expected)));
        }
    });
}

#[test]
fn a_matrix_that_is_not_definite_is_refused_at_the_same_row() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let (analysis, whole) = (tight(&a, &folder, 2, 0.0), Analysis::new(&a).unwrap());
    let least = 6.0 - 6.0 * (std::f64::consts::PI / 21.0).cos();
    let mut written = Vec::new();
    for shift in [4.0, 0.2, least - 1e-15] {
        let (a, before) = (a.shifted(-shift).unwrap(), analysis.disk_written_bytes());
        let error = refusal(analysis.factor(&a));
        assert!(matches!(error, Error::NotPositiveDefinite { .. }));
        assert_eq!(error.to_string(), refusal(whole.factor(&a)).to_string());
        written.push(analysis.disk_written_bytes() - before);
    }
    assert!(written[0] < written[2] / 4, "an early failure goes on writing: {written:?}");
}

#[test]
fn a_saved_factor_with_a_downdate_is_loaded_and_saved_again_whole() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let mut factor = Cholesky::new(&a).unwrap();
    factor.downdate(&SparseMatrix::from_triplets(a.rows(), 1, [(0, 0, 2.0)]).unwrap()).unwrap();
    let file = saved(|file| factor.write_to(file));
    let options = limited(&folder, 2, tight(&a, &folder, 2, 0.0).memory_limit());
    let loaded = open(&file).into_cholesky::<f64>(&options).unwrap();
    assert!(
        loaded.analysis().disk_written_bytes() > 0 && saved(|file| loaded.write_to(file)) == file
    );
}

#[test]
fn other_work_says_that_it_needs_the_factor_in_memory() {
    let (a, folder) = (generate::poisson3d::<f64>(22).unwrap(), scratch());
    let analysis = tight(&a, &folder, 2, 0.8);
    let (mut factor, b) = (analysis.factor(&a).unwrap(), vec![1.0; a.rows()]);
    let (signed, x) = (Ldlt::builder().factor(&analysis, &a).unwrap(), factor.solve(&b).unwrap());
    let w = SparseMatrix::from_triplets(a.rows(), 1, [(0, 0, 1.0)]).unwrap();
    let last = limited(&folder, 2, analysis.memory_limit()).keep_last(vec![0]).analyze(&a).unwrap();
    let errors = [
        refusal(factor.l()),
        refusal(signed.l()),
        refusal(factor.selected_inverse()),
        refusal(signed.selected_inverse()),
        refusal(factor.update(&w)),
        refusal(factor.downdate(&w)),
        refusal(factor.refactor_columns(&a, &[0])),
        refusal(factor.refactor_traced(&a)),
        refusal(factor.constrained(&cholla::Constraints::sum_to_zero(a.rows()).unwrap())),
        refusal(analysis.factor_batch(&[&a])),
        refusal(last.factor_schur(&a, &[0])),
        refusal(SemidefiniteCholesky::builder().factor(&analysis, &a)),
    ];
    for (index, error) in errors.iter().enumerate() {
        let is_clear = error.to_string().contains("needs the factor in memory");
        assert!(matches!(error, Error::NeedsMemory { .. }) && is_clear, "{index}: {error}");
    }
    assert!(factor.solve(&b).unwrap() == x);
}

#[test]
fn a_compressed_factor_that_does_not_fit_gives_way_to_an_exact_one_on_disk() {
    let (a, folder) = (generate::poisson3d::<f64>(28).unwrap(), scratch());
    let (options, b) = (cholla::Compression::new().block_size(32), vec![1.0; a.rows()]);
    let factor =
        |limit| limited(&folder, 2, limit).compression(options).analyze(&a)?.factor_compressed(&a);
    let size = factor(u64::MAX).unwrap().summary().unwrap().bytes();
    let mut factor = factor(size * 9 / 10).unwrap();
    assert!(factor.summary().is_none() && factor.analysis().disk_written_bytes() > 0);
    assert!(backward_error(&a, factor.solve_refined(&b).unwrap().solution(), &b).unwrap() < 1e-15);
}

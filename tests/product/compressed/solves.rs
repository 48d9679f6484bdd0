//! Solutions have the accuracy of a direct solve, and the same bits however they are reached.

use super::problems::{Point, diffusion, elasticity, magnetic};
use super::{in_blocks, options};
use crate::accuracy::relative_error;
use crate::oracle::widened;
use crate::problems::{bits, executor, random_dense, random_graph, random_values};
use crate::program::assert_close;
use cholla::generate::{poisson2d, poisson3d};
use cholla::iterative::{ConjugateGradients, HermitianOperator};
use cholla::{
    Analysis, Cholesky, Complex64, CompressedCholesky, Compression, DoubleScalar, Fallback,
    MixedCholesky, Ordering, SparseMatrix, backward_error,
};
use fastrand::Rng;

/// Checks both solves against the residual and against an exact factor, and returns the steps.
fn check<T: DoubleScalar>(
    factor: &mut CompressedCholesky<T>,
    a: &SparseMatrix<T>,
    columns: usize,
    bound: f64,
) -> usize {
    let b = random_dense::<T>(&mut Rng::with_seed(1), a.rows(), columns);
    let expected =
        widened(&Cholesky::new(a).unwrap().solve_refined(a, &b).unwrap().into_solution());
    let refined = factor.solve_refined(&b).unwrap();
    for x in [refined.solution(), &factor.solve(&b).unwrap()] {
        assert!(backward_error(a, x, &b).unwrap() < 1e-14 && relative_error(x, &expected) < bound);
    }
    assert!(refined.componentwise_backward_error() < 2e-14);
    refined.steps()
}

fn random_matrices_are_solved<T: DoubleScalar>() {
    for seed in 0..36 {
        println!("seed {seed}");
        let (rng, n) = (&mut Rng::with_seed(seed as u64), 13 * seed);
        let edges = random_graph(rng, seed, n);
        let mut a = random_values::<T>(rng, n, &edges);
        // Most of these matrices are outside the range of single precision.
        a.values_mut()
            .iter_mut()
            .for_each(|value| *value = value.scale([1.0, 1e200, 1e-200][seed % 3]));
        let a = if seed % 2 == 0 { a } else { a.mirrored().unwrap() };
        let mut factor =
            in_blocks(16 * (1 + seed % 4)).analyze(&a).unwrap().factor_compressed(&a).unwrap();
        check(&mut factor, &a, [1, 3, 18][seed / 3 % 3], 1e-13);
        assert!(factor.summary().is_some() && factor.fallback().is_none());
    }
}

#[test]
fn random_real_and_complex_matrices_are_solved() {
    random_matrices_are_solved::<f64>();
    random_matrices_are_solved::<Complex64>();
}

#[test]
fn real_and_complex_cubes_keep_less_and_take_few_steps() {
    fn compresses<T: DoubleScalar>(a: &SparseMatrix<T>) {
        let mut factor = in_blocks(64).analyze(a).unwrap().factor_compressed(a).unwrap();
        assert!((2..=6).contains(&check(&mut factor, a, 2, 1e-12)));
        let kept = factor.summary().unwrap();
        assert!(kept.entries_kept() < 0.85 && kept.operations_kept() < 0.7, "{kept:?}");
        assert!(
            kept.bytes() < factor.analysis().factor_bytes::<T::Single>()
                && kept.tolerance() == 1e-4
        );
    }
    compresses(&poisson3d::<f64>(28).unwrap());
    compresses(&magnetic(28));
}

#[test]
fn jumps_anisotropy_and_near_incompressibility_are_solved() {
    let stiff = |is_stiff: bool| if is_stiff { 1e8 } else { 1.0 };
    let inclusions = |point: Point| stiff(point.iter().all(|x| x / 2 % 2 == 1));
    let problems = [
        ("inclusions", diffusion(20, inclusions, [1.0; 3], 1.0), Some(true)),
        ("layers", diffusion(20, |point| stiff(point[0] / 3 % 2 == 1), [1.0; 3], 1.0), Some(false)),
        ("lines", diffusion(20, |_| 1.0, [1.0, 1e-6, 1e-6], 1.0), Some(false)),
        ("planes", diffusion(20, |_| 1.0, [1.0, 1.0, 1e-6], 1.0), Some(false)),
        ("rubber", elasticity(11, 0.4999), None),
        ("almost a fluid", elasticity(11, 0.4999999), None),
    ];
    for (name, a, is_tightened) in problems {
        for size in [16, 48] {
            let mut factor = in_blocks(size).analyze(&a).unwrap().factor_compressed(&a).unwrap();
            println!("{name} in blocks of {size}: {factor:?}");
            check(&mut factor, &a, 1, 1e-4);
            let found = factor.summary().unwrap().tolerance();
            assert!(is_tightened.is_none_or(|expected| (found < 1e-4) == expected));
            assert_eq!(factor.fallback().is_some(), found < 1e-4);
        }
    }
}

#[test]
fn a_point_load_is_solved_in_every_row_however_fast_it_decays() {
    let a = poisson3d::<f64>(20).unwrap().shifted(10.0).unwrap();
    let mut factor = in_blocks(32).analyze(&a).unwrap().factor_compressed(&a).unwrap();
    for size in [1.0, 1e-250, 1e250, 0.0] {
        let b = Vec::from_iter((0..a.rows()).map(|row| if row == 0 { size } else { 0.0 }));
        let expected = Cholesky::new(&a).unwrap().solve(&b).unwrap();
        let x = factor.solve_refined(&b).unwrap().into_solution();
        assert!(x.iter().zip(&expected).all(|(x, expected)| (x - expected).abs() <= 1e-15 * size));
        assert!(factor.fallback().is_none());
    }
}

#[test]
fn the_bits_are_the_same_on_any_threads_after_a_refactorization_and_from_a_plain_analysis() {
    let (a, other) =
        (poisson3d::<f64>(24).unwrap(), diffusion(24, |[x, ..]| 1.0 + x as f64, [1.0; 3], 1.0));
    let (b, compression) = (
        random_dense::<f64>(&mut Rng::with_seed(2), a.rows(), 3),
        Compression::new().block_size(48),
    );
    let results = [1, 2, 7].map(|threads| {
        let builder = Analysis::builder().executor(&executor(threads));
        let mut factor = match threads {
            1 => builder.compression(compression).analyze(&a).unwrap().factor_compressed(&a),
            2 => builder
                .analyze(&a)
                .unwrap()
                .with_compression(compression)
                .unwrap()
                .factor_compressed(&a),
            _ => builder.compression(compression).analyze(&a).unwrap().factor_compressed(&other),
        }
        .unwrap();
        if threads == 7 {
            factor.refactor(&a).unwrap();
        }
        let kept = factor.summary().unwrap();
        let figures = bits(&[kept.entries_kept(), kept.operations_kept(), kept.bytes() as f64]);
        (
            figures,
            bits(factor.solve(&b).unwrap().values()),
            bits(&factor.solve(b.column(0)).unwrap()),
        )
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn a_greater_tolerance_gives_a_smaller_and_weaker_preconditioner_and_the_same_accuracy() {
    let a = poisson3d::<f64>(24).unwrap();
    let (operator, b) = (HermitianOperator::new(&a).unwrap(), vec![1.0; a.rows()]);
    let figures = [1e-1, 1e-2, 1e-4, 1e-10].map(|tolerance| {
        let analysis =
            options(Compression::new().block_size(64).tolerance(tolerance)).analyze(&a).unwrap();
        let mut factor = analysis.factor_compressed(&a).unwrap();
        let (_, end) = ConjugateGradients::new().solve(&operator, &factor, &b).unwrap();
        check(&mut factor, &a, 1, 1e-12);
        let kept = factor.summary().unwrap();
        assert_eq!((kept.tolerance(), factor.fallback()), (tolerance, None));
        (kept.entries_kept(), end.iterations())
    });
    assert!(figures.is_sorted_by(|a, b| a.0 < b.0 && a.1 > b.1), "{figures:?}");
}

#[test]
fn the_determinant_and_the_condition_are_those_of_the_exact_factor() {
    let a = poisson3d::<f64>(16).unwrap();
    let (exact, mut factor) = (
        Cholesky::new(&a).unwrap(),
        in_blocks(32).analyze(&a).unwrap().factor_compressed(&a).unwrap(),
    );
    assert_eq!(factor.log_det_if_known().unwrap(), None);
    assert_close(factor.log_det().unwrap(), exact.log_det().unwrap(), 1e-13, "log det");
    assert_close(factor.condition().unwrap(), exact.condition(&a).unwrap(), 1e-9, "condition");
}

#[test]
fn a_matrix_that_would_not_gain_is_factored_as_in_mixed_precision() {
    let (rng, n) = (&mut Rng::with_seed(3), 5000);
    let edges = Vec::from_iter(
        (0..7 * n)
            .map(|_| rng.usize(1..n))
            .zip((0..).map(|k: usize| k.wrapping_mul(2654435761)))
            .map(|(row, k)| (row, k % row)),
    );
    let random = random_values::<f64>(rng, n, &edges);
    // That one has enough operations, but no clusters.
    assert!(Analysis::new(&random).is_ok_and(|own| own.flops() > 1400.0 * own.nnz_l() as f64));
    for a in [poisson2d(100).unwrap(), poisson3d(12).unwrap(), random] {
        let (mut factor, mut mixed) =
            (CompressedCholesky::new(&a).unwrap(), MixedCholesky::new(&a).unwrap());
        let b = vec![1.0; a.rows()];
        let (x, expected) = (factor.solve_refined(&b).unwrap(), mixed.solve_refined(&b).unwrap());
        assert!(factor.summary().is_none() && factor.fallback().is_none());
        assert!(x.steps() == expected.steps() && x.backward_error() < 1e-15);
    }
}

#[test]
fn a_large_cube_is_compressed_without_being_asked() {
    let a = poisson3d::<f64>(52).unwrap();
    let mut factor = Analysis::new(&a).unwrap().factor_compressed(&a).unwrap();
    let (kept, b) = (factor.summary().unwrap(), vec![1.0; a.rows()]);
    assert!(kept.entries_kept() < 0.6 && kept.operations_kept() < 0.3, "{kept:?}");
    assert!(backward_error(&a, factor.solve_refined(&b).unwrap().solution(), &b).unwrap() < 1e-15);
}

#[test]
fn an_analysis_with_clusters_serves_the_other_factors_and_keeps_rows_last() {
    let (a, kept) = (poisson3d::<f64>(14).unwrap(), Vec::from_iter((0..2744).rev().step_by(23)));
    let b = vec![1.0; a.rows()];
    for ordering in [Ordering::Auto, Ordering::Natural] {
        let analysis =
            in_blocks(16).ordering(ordering).keep_last(kept.clone()).analyze(&a).unwrap();
        assert!(analysis.permutation().unwrap().ends_with(&kept));
        let mut file = Vec::new();
        analysis.factor(&a).unwrap().write_to(&mut file).unwrap();
        let loaded = cholla::io::SavedFile::read_from(&file[..], "memory").unwrap();
        let solutions = [
            loaded.into_cholesky::<f64>(&Analysis::builder()).unwrap().solve(&b),
            cholla::Ldlt::builder().factor(&analysis, &a).unwrap().solve(&b),
            analysis.factor_compressed(&a).unwrap().solve(&b),
        ];
        assert!(
            solutions.into_iter().all(|x| backward_error(&a, &x.unwrap(), &b).unwrap() < 1e-14)
        );
    }
}

#[test]
fn a_matrix_that_no_tolerance_serves_gets_an_exact_factor_and_the_next_starts_afresh() {
    let (weak, firm) =
        (diffusion(14, |_| 1.0, [1.0; 3], 1e-13), diffusion(14, |_| 1.0, [1.0; 3], 1.0));
    let analysis = in_blocks(16).allow_singular(true).analyze(&weak).unwrap();
    let mut factor = analysis.factor_compressed(&weak).unwrap();
    assert!(factor.summary().is_none());
    assert!(matches!(factor.fallback(), Some(Fallback::Breakdown | Fallback::Stall)));
    assert_eq!(factor.log_det_if_known().unwrap(), analysis.factor(&weak).unwrap().log_det().ok());
    factor.refactor(&firm).unwrap();
    assert!(factor.summary().is_some() && factor.fallback().is_none());
    check(&mut factor, &firm, 1, 1e-12);
}

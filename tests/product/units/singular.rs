//! Singular and nearly singular matrices that are hard to tell apart.

use super::factors::assert_finds_floating_parts;
use super::network::{Network, Supports, parts};
use crate::problems::{Edges, analyze, edges_of};
use crate::program::Folder;
use crate::singular::multiply;
use cholla::generate::{poisson2d, poisson3d};
use cholla::{
    Analysis, Cholesky, Complex64, Error, Kronecker, NormalEquations, Ordering, Schur,
    SemidefiniteCholesky, SparseMatrix,
};
use fastrand::Rng;

/// A network without supports or units.
fn floating(n: usize, edges: &Edges, stiffness: impl Fn(usize, usize) -> f64) -> Network {
    Network {
        springs: edges.iter().map(|&(a, b)| (a, b, stiffness(a, b))).collect(),
        ground: vec![0.0; n],
        units: vec![Complex64::ONE; n],
        parts: parts(n, edges),
    }
}

fn chain(n: usize) -> Edges {
    (1..n).map(|node| (node, node - 1)).collect()
}

/// Tells whether all pivots were positive, so that only the test for a singular matrix refused it.
#[track_caller]
fn is_refused_by_the_test(analysis: &Analysis, a: &SparseMatrix<f64>) -> bool {
    match analysis.factor(a) {
        Err(error @ Error::NotPositiveDefinite { pivot, .. }) => {
            assert!(error.to_string().contains("semidefinite factor"), "{error}");
            pivot > 0.0
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_singular_matrix_without_a_small_pivot_is_refused() {
    let mut hidden = 0;
    for seed in 0..200 {
        // Each spring is softer than the last, until the rounding of the first acts as a support.
        let rng = &mut Rng::with_seed(seed);
        let stiffness: Vec<f64> =
            (0..90).map(|i| (1.0 + rng.f64() / 9.0) * 0.5f64.powi(i)).collect();
        let mut network = floating(90, &chain(90), |_, b| stiffness[b]);
        network.units = network.roots().iter().map(|root| Complex64::from(1.0 / root)).collect();
        let a = network.matrix::<f64>();
        is_refused_by_the_test(&analyze(&a, Ordering::Natural, 1), &a);

        let lenient = Analysis::builder().ordering(Ordering::Natural).allow_singular(true);
        let factor = lenient.analyze(&a).unwrap().factor(&a);
        hidden += usize::from(factor.is_ok_and(|own| own.weakest_pivot().unwrap().ratio() > 1e-3));
        assert_finds_floating_parts::<f64>(&network, 1e-7);
    }
    assert!(hidden > 20, "only {hidden} of these have no small pivot");
}

#[test]
fn large_floating_meshes_are_refused_on_any_threads() {
    let mut by_the_test = 0;
    for grid in [poisson2d::<f64>(120).unwrap(), poisson3d(18).unwrap()] {
        let (n, edges) = (grid.rows(), edges_of(&grid));
        let analyses = [1, 2, 8].map(|threads| analyze(&grid, Ordering::NestedDissection, threads));
        for step in 0..12 {
            // Equal springs round alike everywhere, and graded ones leave no small pivot.
            let decades = f64::from(step % 2) * 25.0 / n as f64;
            let stiffness = |a, _| (0.1 + f64::from(step) / 7.0) * 10f64.powf(decades * a as f64);
            let a = floating(n, &edges, stiffness).matrix::<f64>();
            by_the_test += usize::from(is_refused_by_the_test(&analyses[0], &a));
            let messages = analyses.each_ref().map(|own| own.factor(&a).unwrap_err().to_string());
            assert!(messages[0] == messages[1] && messages[0] == messages[2]);
            assert_eq!(SemidefiniteCholesky::new(&a).unwrap().rank().unwrap(), n - 1, "{step}");
        }
    }
    assert!(by_the_test > 3, "only {by_the_test} had positive pivots");
}

#[test]
fn a_hub_whose_sum_always_rounds_one_way_is_refused() {
    let (n, mut by_the_test) = (20_000, 0);
    let edges = (1..n).map(|leaf| (leaf, 0)).collect();
    for step in 1..12 {
        let mut a = floating(n, &edges, |_, _| f64::from(step) / 13.0).matrix::<f64>();
        // A product rounds otherwise than the sum that the factorization takes away.
        let hub = a.position(0, 0).unwrap();
        a.values_mut()[hub] = (n - 1) as f64 * (f64::from(step) / 13.0);
        by_the_test += usize::from(is_refused_by_the_test(&Analysis::new(&a).unwrap(), &a));
        assert_eq!(SemidefiniteCholesky::new(&a).unwrap().rank().unwrap(), n - 1);
    }
    assert!(by_the_test > 1, "only {by_the_test} had positive pivots");
}

/// Uncoupled copies of a beam of order `n` that is clamped at both ends.
fn beams(n: usize, copies: usize) -> SparseMatrix<f64> {
    let band =
        |(k, value)| (0..copies * n).filter(move |i| i % n >= k).map(move |i| (i, i - k, value));
    let entries = [(0, 6.0), (1, -4.0), (2, 1.0)].into_iter().flat_map(band);
    SparseMatrix::from_triplets(copies * n, copies * n, entries).unwrap()
}

/// Its least eigenvalue is 2ε of the diagonal, but the next is 8 times that.
#[test]
fn a_very_fine_beam_is_solved() {
    let n = 10_000;
    for copies in 1..=2 {
        let x = Cholesky::new(&beams(n, copies)).unwrap().solve(&vec![1.0; copies * n]).unwrap();
        assert!((x[n / 2] / ((n as f64).powi(4) / 384.0) - 1.0).abs() < 0.2);
    }
}

#[test]
fn entries_with_several_roundings_do_not_support_a_structure() {
    let mut by_the_test = 0;
    for seed in 0..60 {
        let stiffness = |a: usize, _| 1.0 + Rng::with_seed(100 * seed + a as u64).f64();
        let exact = floating(31, &chain(31), stiffness).matrix::<f64>();
        let printed = |digits: usize| {
            let (mut a, places) = (exact.clone(), digits - 1);
            a.values_mut().iter_mut().for_each(|x| *x = format!("{x:.places$e}").parse().unwrap());
            a
        };
        by_the_test +=
            usize::from(is_refused_by_the_test(&Analysis::new(&exact).unwrap(), &printed(15)));

        let schur = Schur::new(&exact, &[0, 30]).unwrap();
        let s = schur.complement().unwrap();
        let condensed = [(0, 0), (1, 0), (1, 1)].map(|(i, j)| (i, j, s[(i, j)]));
        for a in [printed(14), SparseMatrix::from_triplets(2, 2, condensed).unwrap()] {
            assert_eq!(
                SemidefiniteCholesky::new(&a).unwrap().rank().unwrap(),
                a.rows() - 1,
                "{seed}"
            );
        }
    }
    assert!(by_the_test > 10, "only {by_the_test} had positive pivots");
}

/// Bᴴ·B for a random sparse B with fewer rows than columns.
#[test]
fn many_null_vectors_that_overlap_leave_small_residuals() {
    for seed in 0..60 {
        let (n, rng, mut entries) = (200, &mut Rng::with_seed(seed), Vec::new());
        for _ in 0..130 {
            let row = [(); 4].map(|()| (rng.usize(..n), rng.f64() - 0.5));
            for ((i, left), (j, right)) in
                row.into_iter().flat_map(|one| row.map(|other| (one, other)))
            {
                entries.extend((i >= j).then_some((i, j, left * right)));
            }
        }
        let a = SparseMatrix::from_triplets(n, n, entries).unwrap();
        let b = multiply(&a, &Vec::from_iter((0..n).map(|_| rng.f64())));
        let x = SemidefiniteCholesky::new(&a).unwrap().solve(&b).unwrap();
        assert!(multiply(&a, &x).iter().zip(&b).all(|(ax, b)| (ax - b).abs() < 1e-8), "{seed}");
    }
}

#[test]
fn stiff_springs_hide_no_unbalanced_load() {
    let a = floating(301, &chain(301), |a, _| if a % 3 == 2 { 1.0 } else { 1e8 }).matrix::<f64>();
    let (factor, mut b) = (SemidefiniteCholesky::new(&a).unwrap(), [0.0; 301]);
    (b[0], b[300]) = (1.0, -1.0);
    let x = factor.solve_refined(&a, &b).unwrap().into_solution();
    assert!((x[0] - x[300] - 100.0).abs() < 0.01);
    b[300] = -0.99;
    assert!(matches!(factor.solve_refined(&a, &b), Err(Error::Inconsistent { .. })));
}

/// The rounding errors of the heavy spring would stay in the factor, and the beam would magnify them.
#[test]
fn a_heavy_spring_cannot_be_taken_from_a_slender_beam() {
    let (a, b) = (beams(1000, 1), [1.0; 1000]);
    let spring = |size: f64| SparseMatrix::from_triplets(1000, 1, [(500, 0, size)]).unwrap();
    let mut factor = Cholesky::new(&a).unwrap();
    let fresh = factor.solve(&b).unwrap()[500];
    factor.update(&spring(3.0)).unwrap();
    factor.downdate(&spring(3.0)).unwrap();
    assert!((factor.solve(&b).unwrap()[500] / fresh - 1.0).abs() < 1e-6);

    factor.update(&spring(1e3)).unwrap();
    let held = factor.solve(&b).unwrap();
    assert!(matches!(factor.downdate(&spring(1e3)), Err(Error::Cancellation { row: 500, .. })));
    assert_eq!(factor.solve(&b).unwrap(), held);
}

#[test]
fn single_precision_survives_long_sums_and_many_pivots() {
    let count = 400_000;
    let row = SparseMatrix::from_triplets(1, count, (0..count).map(|k| (0, k, 1.1f32))).unwrap();
    let x = NormalEquations::new(&row, &vec![1.0; count], 0.0).unwrap().solve(&[1.21f32]).unwrap();
    assert!((x[0] * count as f32 - 1.0).abs() < 1e-6);

    for n in [1000, 100_000] {
        let a = SparseMatrix::from_triplets(n, n, (0..n).map(|k| (k, k, 3.3))).unwrap();
        let factor = Analysis::new(&a).unwrap().factor_mixed(&a).unwrap();
        assert_eq!(factor.log_det_if_known().unwrap().is_some(), n == 1000);
        assert!((factor.log_det().unwrap() - n as f64 * 3.3f64.ln()).abs() < 0.01);
    }
}

#[test]
fn thousands_of_floating_parts_with_stiff_and_soft_springs_are_found() {
    let rng = &mut Rng::with_seed(1);
    let edges: Edges = chain(9000).into_iter().filter(|(node, _)| node % 6 != 0).collect();
    let network = Network::on_graph::<f64>(rng, (9000, edges), Supports::Floating, 10.0);
    // Stored zeros join the parts in one elimination tree.
    let zeros = chain(9000).into_iter().map(|(a, b)| (a, b, 0.0));
    let a = network.matrix::<f64>();
    for a in [SparseMatrix::from_triplets(9000, 9000, a.triplets().chain(zeros)).unwrap(), a] {
        let fixed = SemidefiniteCholesky::new(&a).unwrap().pinned_rows().unwrap();
        let found: Vec<usize> = fixed.iter().map(|&row| network.parts[row]).collect();
        assert_eq!(found, network.floating_parts());
    }
}

#[test]
fn a_soft_end_does_not_spoil_the_null_vector() {
    for decades in 0..40 {
        for stiff in 0..2 {
            let stiffness = |_, b| if b == stiff { 3.1 * 10f64.powi(decades) } else { 0.7 };
            assert_finds_floating_parts::<f64>(&floating(3, &chain(3), stiffness), 1e-8);
        }
    }
}

#[test]
fn kronecker_forms_take_penalties_and_refuse_floating_grids() {
    let (n, identity) = (12, (0..12).map(|row| (row, row, 1.0)));
    let identity = SparseMatrix::from_triplets(n, n, identity).unwrap();
    for decades in [None, Some(3), Some(7), Some(10), Some(14), Some(30)] {
        let mut line = floating(n, &chain(n), |a, _| 1.0 / a as f64);
        let free = line.matrix::<f64>();
        line.ground[0] = decades.map_or(0.0, |decades| 10f64.powi(decades));
        let held = line.matrix::<f64>();
        // Each line of the grid is held at 5, and nothing else loads it.
        let b: Vec<f64> = (0..n * n).map(|row| 5.0 * line.ground[row / n]).collect();
        for q in
            [Kronecker::sum(&[&held, &free]), Kronecker::pair(&held, &identity, &identity, &free)]
        {
            match decades {
                None => assert!(matches!(q, Err(Error::NotPositiveDefinite { .. })), "{q:?}"),
                Some(_) => {
                    let x = q.unwrap().solve(&b).unwrap();
                    assert!(x.iter().all(|x| (x - 5.0).abs() < 1e-10), "{decades:?}: {x:?}");
                }
            }
        }
    }
}

#[test]
fn the_commands_refuse_a_singular_matrix_unless_it_is_allowed() {
    let folder = Folder::new();
    let header = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n";
    folder.write("free.mtx", format!("{header}1 1 1\n2 1 -1\n2 2 1.0000000000000002\n"));
    for command in [
        "solve free.mtx",
        "solve free.mtx --precision mixed",
        "inverse free.mtx --diagonal -o z.txt",
    ] {
        folder.run(command).fails(4, &["singular to working precision"]);
        let allowed = folder.run(&format!("{command} --allow-singular --json"));
        assert!(allowed.json()["weak_pivot_row"].is_u64(), "{command}");
        assert!(allowed.stderr.contains("warning: the pivot of row"), "{allowed:#?}");
    }
}

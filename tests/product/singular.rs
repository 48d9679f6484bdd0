//! Semidefinite matrices whose null spaces are known: Laplacians, a floating truss, mass matrices.

use crate::oracle::{Dense, assert_agrees, tolerance, widen};
use crate::problems::{
    analyze, bits, edges_of, for_every_scalar, random_dense, random_graph, random_scalar,
};
use crate::public::{Source, source_tests};
use crate::units::network::parts;
use cholla::{
    Error, Ordering, Real, Scalar, SemidefiniteCholesky, SparseMatrix, backward_error, generate,
};
use fastrand::Rng;

/// The lower triangle of `Σ v·vᴴ`.
fn gram<T: Scalar>(n: usize, vectors: impl Iterator<Item = Vec<(usize, T)>>) -> SparseMatrix<T> {
    let mut entries = Vec::new();
    for vector in vectors {
        for &(i, x) in &vector {
            entries
                .extend(vector.iter().filter(|(j, _)| *j <= i).map(|&(j, y)| (i, j, x * y.conj())));
        }
    }
    SparseMatrix::from_triplets(n, n, entries).unwrap()
}

pub fn multiply<T: Scalar>(lower: &SparseMatrix<T>, x: &[T]) -> Vec<T> {
    let mut y = vec![T::ZERO; x.len()];
    lower.mirrored().unwrap().triplets().for_each(|(i, j, value)| y[i] += value * x[j]);
    y
}

/// The Laplacian is turned by a phase at each vertex, which its null vectors then have too.
fn laplacians_have_a_null_vector_for_each_component<T: Scalar>() {
    for seed in 0..26 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed as u64);
        let n = if seed < 24 { rng.usize(..70) } else { 300 };
        let edges = random_graph(rng, seed, n);
        let unit = |x: T| x.scale(T::Real::ONE / x.abs());
        let phases: Vec<T> = (0..n).map(|_| unit(random_scalar(rng))).collect();
        let spring = |&(a, b): &(usize, usize)| {
            let weight = T::Real::nearest(1.0 + rng.f64());
            vec![(a, phases[a].scale(weight)), (b, -phases[b].scale(weight))]
        };
        let a = gram(n, edges.iter().map(spring));
        let analysis = analyze(&a, Ordering::Auto, 1 + seed % 2);
        let factor = SemidefiniteCholesky::builder().factor(&analysis, &a).unwrap();

        let (label, fixed) = (parts(n, &edges), factor.pinned_rows().unwrap());
        let count = (0..n).filter(|&row| label[row] == row).count();
        assert_eq!((fixed.len(), factor.rank().unwrap()), (count, n - count));
        let expected = Dense::from_fn(n, count, |row, k| {
            let is_inside = label[row] == label[fixed[k]];
            widen(if is_inside { phases[row] * phases[fixed[k]].conj() } else { T::ZERO })
        });
        // The condition of a tree's Laplacian grows with its size, and the error with that.
        let (found, expected) = (factor.null_space().unwrap(), expected.unwrap());
        for (&found, expected) in found.values().iter().zip(expected.values()) {
            assert!((widen(found) - expected).norm() <= tolerance::<T>(n * n));
        }

        let b = multiply(&a, random_dense::<T>(rng, n, 1).values());
        let x = factor.solve(&b).unwrap();
        assert!(fixed.iter().all(|&row| x[row] == T::ZERO));
        assert!(backward_error(&a, &x, &b).unwrap() <= tolerance::<T>(n));
    }
}

for_every_scalar!(laplacians_have_a_null_vector_for_each_component);

#[test]
fn a_floating_truss_has_six_rigid_motions_on_any_number_of_threads() {
    let (rng, side) = (&mut Rng::with_seed(2), 11usize);
    let place = |node: usize| [node % side, node / side % side, node / side / side];
    let points: Vec<[f64; 3]> =
        (0..side.pow(3)).map(|node| place(node).map(|x| x as f64 + 0.3 * rng.f64())).collect();
    let touch = |&(a, b): &(usize, usize)| (0..3).all(|k| place(a)[k].abs_diff(place(b)[k]) <= 1);
    let near = |a: usize| (a.saturating_sub(side * side + side + 1)..a).map(move |b| (a, b));
    let bar = |(a, b): (usize, usize)| {
        let along = |k: usize| points[a][k] - points[b][k];
        (0..3).flat_map(|k| [(3 * a + k, along(k)), (3 * b + k, -along(k))]).collect()
    };
    let n = 3 * points.len();
    let stiffness = gram(n, (0..points.len()).flat_map(near).filter(touch).map(bar));
    let rotation: Vec<f64> = points.iter().flat_map(|&[x, y, _]| [-y, x, 0.0]).collect();

    let runs = [1, 2, 8].map(|threads| {
        let analysis = analyze(&stiffness, Ordering::NestedDissection, threads);
        let factor = SemidefiniteCholesky::builder().factor(&analysis, &stiffness).unwrap();
        let (basis, fixed) = (factor.null_space().unwrap(), factor.pinned_rows().unwrap());
        assert_eq!(fixed.len(), 6);
        for row in 0..n {
            let spanned: f64 = (0..6).map(|k| basis[(row, k)] * rotation[fixed[k]]).sum();
            assert!((spanned - rotation[row]).abs() < 1e-6, "{spanned} is not {}", rotation[row]);
        }
        bits(basis.values())
    });
    assert!(runs[0] == runs[1] && runs[0] == runs[2]);
}

#[test]
fn the_determinant_counts_spanning_trees_and_a_net_load_is_refused() {
    let laplacian = |n, edges: Vec<(usize, usize)>| {
        gram(n, edges.into_iter().map(|(a, b)| vec![(a, 1.0), (b, -1.0)]))
    };
    let grid = laplacian(9, edges_of(&generate::poisson2d::<f64>(3).unwrap()));
    let factor = SemidefiniteCholesky::new(&grid).unwrap();
    assert!((factor.log_det().unwrap().exp() - 192.0).abs() < 1e-11);
    assert!(matches!(factor.solve_refined(&grid, &[1.0; 9]), Err(Error::Inconsistent { .. })));
    let balanced = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0];
    let x = factor.solve_refined(&grid, &balanced).unwrap().into_solution();
    // The resistance between opposite corners.
    assert!((x[0] - x[8] - 1.5).abs() < 1e-14);
}

#[test]
fn a_null_pivot_is_found_at_the_end_of_a_long_lever() {
    let mut beyond_a_fixed_tolerance = 0;
    for seed in 0..300 {
        let (rng, n) = (&mut Rng::with_seed(seed), 20);
        let rank = rng.usize(5..n);
        let v = random_dense::<f64>(rng, n, rank);
        let a = gram(n, (0..rank).map(|k| v.column(k).iter().copied().enumerate().collect()));
        let factor = SemidefiniteCholesky::new(&a).unwrap();
        assert_eq!(factor.rank().unwrap(), rank, "seed {seed}");
        let mut b = multiply(&a, random_dense::<f64>(rng, n, 1).values());
        let x = factor.solve_refined(&a, &b).unwrap().into_solution();
        assert!(backward_error(&a, &x, &b).unwrap() < 1e-11, "seed {seed}");
        b[0] += 1e-2;
        assert!(factor.solve_refined(&a, &b).is_err(), "seed {seed}");

        let fixed =
            SemidefiniteCholesky::builder().pivot_threshold(1e-12).factor(factor.analysis(), &a);
        beyond_a_fixed_tolerance += usize::from(fixed.and_then(|f| f.rank()).ok() != Some(rank));
    }
    assert!(beyond_a_fixed_tolerance > 2, "too few of these matrices are hard");
}

#[test]
fn a_small_pivot_that_is_not_rounding_keeps_its_sign() {
    let with = |pivot: f64| {
        let entries = [(0, 0, 1.0), (1, 0, 1.0), (1, 1, 1.0 + pivot)];
        SemidefiniteCholesky::new(&SparseMatrix::from_triplets(2, 2, entries).unwrap())
    };
    assert_eq!(with(1e-10).unwrap().rank().unwrap(), 2);
    assert!(matches!(with(-1e-10), Err(Error::NotPositiveDefinite { .. })));
}

#[test]
fn a_definite_matrix_has_no_pins() {
    let a = generate::poisson2d::<f64>(9).unwrap();
    let factor = SemidefiniteCholesky::new(&a).unwrap();
    assert_eq!((factor.rank().unwrap(), factor.null_space().unwrap().columns()), (81, 0));
    let b = random_dense::<f64>(&mut Rng::with_seed(1), 81, 2);
    let l = crate::oracle::cholesky(&a, &(0..81).collect::<Vec<_>>());
    let expected =
        crate::oracle::solve_lh(&l, &crate::oracle::solve_l(&l, &crate::oracle::widened(&b)));
    assert_agrees(&factor.solve(&b).unwrap(), &expected, "X");
}

#[test]
fn indefinite_matrices_are_refused_even_behind_a_null_pivot() {
    let hidden: [&[(usize, usize, f64)]; 3] = [
        &[(1, 0, 1.0), (2, 2, 1.0)],
        &[(1, 0, 1e-30), (1, 1, 1.0), (2, 2, 1.0)],
        &[(0, 0, 1.0), (1, 0, 1.0), (1, 1, 1.0), (2, 1, 0.5), (2, 2, 1.0)],
    ];
    let refusal = |entries: &[(usize, usize, f64)]| {
        let a = SparseMatrix::from_triplets(3, 3, entries.to_vec()).unwrap();
        SemidefiniteCholesky::builder().factor(&analyze(&a, Ordering::Natural, 1), &a).unwrap_err()
    };
    for entries in hidden {
        assert!(matches!(refusal(entries), Error::NotSemidefinite { .. }), "{entries:?}");
    }
    let negative = refusal(&[(0, 0, 1.0), (1, 1, -1e-300)]);
    assert!(matches!(negative, Error::NotPositiveDefinite { row: 1, .. }));
}

source_tests!(generated, collection: [singular_mass_matrices_solve]);

fn singular_mass_matrices_solve(source: Source) {
    for (name, mut a) in source.small_matrices(&["bcsstm01", "bcsstm03", "bcsstm04", "bcsstm13"]) {
        if source == Source::Generated {
            let with_mass = a.triplets().filter(|entry| entry.0 % 3 > 0 && entry.1 % 3 > 0);
            a = SparseMatrix::from_triplets(a.rows(), a.rows(), with_mass).unwrap();
        }
        let (n, factor) = (a.rows(), SemidefiniteCholesky::new(&a).unwrap());
        let massless: Vec<_> =
            (0..n).filter(|&row| a.get(row, row).unwrap_or(0.0) == 0.0).collect();
        let fixed = factor.pinned_rows().unwrap();
        assert!(!massless.is_empty() && massless.iter().all(|row| fixed.contains(row)), "{name}");
        let b = multiply(&a, random_dense::<f64>(&mut Rng::with_seed(1), n, 1).values());
        assert!(backward_error(&a, &factor.solve(&b).unwrap(), &b).unwrap() < 1e-13, "{name}");
    }
}

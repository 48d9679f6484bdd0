//! Solutions and determinants have the bits of one process.

use super::{dense_rows, share, with_large_panels};
use crate::problems::{
    bits, edges_of, for_every_scalar, random_dense, random_graph, random_values,
};
use crate::threads_as_ranks::{on_ranks, rows_of};
use cholla::generate::{elasticity, poisson2d, poisson3d};
use cholla::{
    Analysis, AnalysisBuilder, DenseMatrix, Ldlt, MatrixRef, Ordering, Real, Scalar, Sign,
    SparseMatrix, mpi,
};
use fastrand::Rng;

/// Factors twice, and solves for B and for its first column.
fn check<T: Scalar>(
    a: &SparseMatrix<T>,
    options: &AnalysisBuilder,
    b: &DenseMatrix<T>,
    sizes: &[usize],
) {
    let mut expected = options.analyze(a).unwrap().factor(a).unwrap();
    let (first_det, other) = (
        expected.log_det().unwrap(),
        SparseMatrix::from_triplets(
            a.rows(),
            a.rows(),
            a.triplets().map(|(i, j, v)| (i, j, if i == j { v + v } else { v })),
        )
        .unwrap(),
    );
    expected.refactor(&other).unwrap();
    let (x, single) = (expected.solve(b).unwrap(), expected.solve(b.column(0)).unwrap());
    let error = cholla::backward_error(&other, &x, b).unwrap();
    assert!(error < 100.0 * T::Real::EPSILON.to_f64());
    for (seed, &size) in (a.rows() as u64..).zip(sizes) {
        on_ranks(size, seed, |world| {
            let (analysis, own) = share(world, a, options, seed);
            let (rows, mut factor) = (analysis.rows(), analysis.factor(&own).unwrap());
            let (first, other, b) =
                (factor.log_det().unwrap(), rows_of(&other, &rows), dense_rows(b, &rows));
            factor.refactor_values(other.values()).unwrap();
            let (found, mut in_place) = (factor.solve(&b).unwrap(), b.column(0).to_vec());
            factor.solve_in_place(&mut in_place).unwrap();
            let found_error = mpi::backward_error(world, &other, &found, &b).unwrap();

            let place = format!("order {}, rank {} of {size}", a.rows(), world.rank());
            assert_eq!(
                [first, factor.log_det().unwrap()],
                [first_det, expected.log_det().unwrap()],
                "{place}"
            );
            assert!(bits(found.values()) == bits(dense_rows(&x, &rows).values()), "{place}");
            assert!(bits(&in_place) == bits(&single[rows]), "{place}");
            assert!((found_error - error).abs() <= 4.0 * f64::EPSILON, "{place}");
            assert_eq!(
                factor.weakest_pivot().map(|pivot| pivot.row()),
                expected.weakest_pivot().map(|pivot| pivot.row())
            );
            assert_eq!(
                (analysis.nnz_a(), analysis.nnz_l()),
                (expected.analysis().nnz_a(), expected.analysis().nnz_l())
            );
        });
    }
}

fn every_kind_of_tree<T: Scalar>() {
    let rng = &mut Rng::with_seed(19);
    for family in 0..16 {
        let order = [1, 3, 40, 300][family / 4] + rng.usize(..=family * 8);
        let edges = random_graph(rng, family, order);
        let (a, columns) = (random_values::<T>(rng, order, &edges), rng.usize(1..20));
        let a = [a.clone(), a.adjoint().unwrap(), a.mirrored().unwrap()][family % 3].clone();
        check(
            &a,
            &Analysis::builder(),
            &random_dense(rng, order, columns),
            &[[2, 3, 5, 8][family % 4]],
        );
    }
}

fn a_mesh<T: Scalar>() {
    let rng = &mut Rng::with_seed(3);
    let a = random_values::<T>(rng, 4096, &edges_of(&poisson3d::<f64>(16).unwrap()));
    check(&a, &Analysis::builder().reuse(100), &random_dense(rng, 4096, 19), &[1, 3, 8]);
}

fn given_signs<T: Scalar>() {
    let rng = &mut Rng::with_seed(5);
    let definite = random_values::<T>(rng, 1728, &edges_of(&poisson3d::<f64>(12).unwrap()));
    // Some rows have no diagonal entry, and some are given the wrong sign or none, so that pivots are replaced.
    let entry = |(i, j, value): (usize, usize, T)| {
        (i, j, if i == j && i % 3 == 0 { -value } else { value })
    };
    let a = SparseMatrix::from_triplets(
        1728,
        1728,
        definite.triplets().filter(|&(i, j, _)| i != j || i % 101 != 0).map(entry),
    )
    .unwrap();
    let sign = |row| {
        if row % 7 == 0 {
            Sign::Either
        } else if row % 3 == 0 || row % 500 == 1 {
            Sign::Negative
        } else {
            Sign::Positive
        }
    };
    check_signs(&a, &Analysis::builder(), &Vec::from_iter((0..1728).map(sign)), &[2, 5]);
}

fn check_signs<T: Scalar>(
    a: &SparseMatrix<T>,
    options: &AnalysisBuilder,
    signs: &[Sign],
    sizes: &[usize],
) {
    let (b, shifts) = (
        random_dense::<T>(&mut Rng::with_seed(1), a.rows(), 3),
        Vec::from_iter((0..a.rows()).map(|row| T::Real::nearest((row % 2) as f64 / 64.0))),
    );
    let expected = Ldlt::builder()
        .signs(signs.to_vec())
        .factor_shifted(&options.analyze(a).unwrap(), a, &shifts)
        .unwrap();
    assert!(expected.perturbed_pivots() > 0);
    let x = expected.solve(&b).unwrap();
    for &size in sizes {
        on_ranks(size, 2, |world| {
            let (analysis, own) = share(world, a, options, 7);
            let rows = analysis.rows();
            let pivots = Ldlt::builder().signs(signs[rows.clone()].to_vec());
            let factor = analysis.factor_ldlt(&own, &pivots, Some(&shifts[rows.clone()])).unwrap();
            assert!(
                bits(factor.solve(&dense_rows(&b, &rows)).unwrap().values())
                    == bits(dense_rows(&x, &rows).values())
            );
            assert_eq!(
                (factor.inertia().unwrap(), factor.log_det().unwrap()),
                (expected.inertia().unwrap(), expected.log_det().unwrap())
            );
            assert_eq!(factor.perturbed_pivots(), expected.perturbed_pivots());
        });
    }
}

for_every_scalar!(every_kind_of_tree, a_mesh, given_signs);

#[test]
fn panels_that_are_split_on_a_grid_of_ranks() {
    let rng = &mut Rng::with_seed(8);
    let (a, options) = with_large_panels::<f64>(rng);
    check(&a, &options, &random_dense(rng, a.rows(), 5), &[2, 9]);
    let (a, options) = with_large_panels::<f32>(rng);
    let signs = Vec::from_iter(
        (0..a.rows()).map(|row| if row % 9 == 0 { Sign::Negative } else { Sign::Positive }),
    );
    check_signs(&a, &options, &signs, &[33]);
}

#[test]
fn long_paths_and_plane_meshes() {
    let rng = &mut Rng::with_seed(4);
    let arrow = Vec::from_iter((1..20_000).flat_map(|row| [(row, row - 1), (20_000, row)]));
    for (a, ordering) in [
        (random_values::<f64>(rng, 20_001, &arrow), Ordering::Natural),
        (poisson2d(70).unwrap(), Ordering::Natural),
        (poisson2d(150).unwrap(), Ordering::Amd),
        (elasticity(8).unwrap(), Ordering::NestedDissection),
        (SparseMatrix::from_triplets(0, 0, []).unwrap(), Ordering::Auto),
    ] {
        check(&a, &Analysis::builder().ordering(ordering), &random_dense(rng, a.rows(), 2), &[4]);
    }
}

/// These take the scaling of the matrix, that of sparse right-hand sides, and that of tiny ones.
#[test]
fn numbers_near_the_ends_of_the_range() {
    let rng = &mut Rng::with_seed(6);
    let (mesh, large) = (poisson2d::<f64>(30).unwrap(), with_large_panels::<f64>(rng));
    for (mut a, options, scale, size) in [
        (mesh.clone(), Analysis::builder(), 1e-290, 3),
        (mesh, Analysis::builder(), 1.0, 5),
        (large.0, large.1, 1e-290, 8),
    ] {
        a.values_mut().iter_mut().for_each(|value| *value *= scale);
        let entry = |row: usize, column: usize| {
            if row == 17 * column { scale * [1.0, 1e-12, 1e200][column] } else { 0.0 }
        };
        check(&a, &options, &DenseMatrix::from_fn(a.rows(), 3, entry).unwrap(), &[size]);
    }
    let (a, b) = (
        poisson2d::<f64>(30).unwrap(),
        DenseMatrix::from_fn(900, 2, |row, _| if row < 450 { 1e-300 } else { 3e-290 }).unwrap(),
    );
    check(&a, &Analysis::builder(), &b, &[3]);
}

/// The two triangles differ by rounding, an entry is stored in three parts, and a later matrix has fewer entries.
#[test]
fn any_storage_of_the_rows() {
    let (rng, order) = (&mut Rng::with_seed(2), 400);
    let lower = random_values::<f64>(rng, order, &edges_of(&poisson2d::<f64>(20).unwrap()));
    let mut rows = vec![Vec::new(); order];
    for (row, column, value) in lower.mirrored().unwrap().triplets() {
        let parts =
            if rng.u8(..4) == 0 { vec![0.3, 0.6, 0.1] } else { vec![1.0 + 1e-14 * rng.f64()] };
        rows[row].extend(parts.into_iter().map(|part| (column, part * value)));
    }
    rows.iter_mut().for_each(|row| rng.shuffle(row));
    let compress = |rows: &[Vec<(usize, f64)>]| {
        let starts = Vec::from_iter(
            (0..=rows.len()).map(|end| rows[..end].iter().map(Vec::len).sum::<usize>()),
        );
        let (columns, values): (Vec<_>, Vec<_>) = rows.concat().into_iter().unzip();
        (starts, columns, values)
    };
    let (starts, columns, values) = compress(&rows);
    let whole = MatrixRef::from_rows(order, order, &starts, &columns, &values);
    let fewer = SparseMatrix::from_triplets(
        order,
        order,
        lower.triplets().filter(|&(i, j, _)| i == j || i % 2 == 0),
    )
    .unwrap();
    let (mut expected, b) =
        (cholla::Cholesky::new(&whole).unwrap(), random_dense::<f64>(rng, order, 1));
    let first = expected.solve(b.column(0)).unwrap();
    expected.refactor(&fewer).unwrap();
    let second = expected.solve(b.column(0)).unwrap();
    on_ranks(3, 0, |world| {
        let own = world.even_rows(order);
        let (starts, columns, values) = compress(&rows[own.clone()]);
        let part = MatrixRef::from_rows(own.len(), order, &starts, &columns, &values);
        let mut factor = mpi::Analysis::new(world, &part).unwrap().factor(&part).unwrap();
        for _ in 0..2 {
            assert!(
                bits(&factor.solve(&b.column(0)[own.clone()]).unwrap())
                    == bits(&first[own.clone()])
            );
            factor.refactor(&rows_of(&fewer, &own)).unwrap();
            assert!(
                bits(&factor.solve(&b.column(0)[own.clone()]).unwrap())
                    == bits(&second[own.clone()])
            );
            factor.refactor(&part).unwrap();
        }
    });
}

#[test]
fn refinement_has_the_same_bits_on_any_number_of_ranks() {
    let (old, b) =
        (poisson2d::<f64>(24).unwrap(), random_dense::<f64>(&mut Rng::with_seed(0), 576, 2));
    let a = old.shifted(0.01).unwrap();
    let condition = cholla::Cholesky::new(&old).unwrap().condition(&old).unwrap();
    let solutions = [1, 2, 5].map(|size| {
        let gathered = on_ranks(size, 1, |world| {
            let is_root = world.rank() == 0;
            let (old, a) = (
                world.scatter(is_root.then_some(&old)).unwrap(),
                world.scatter(is_root.then_some(&a)).unwrap(),
            );
            let factor = mpi::Analysis::new(world, &old).unwrap().factor(&old).unwrap();
            assert!((factor.condition(&old).unwrap() / condition - 1.0).abs() < 1e-12);
            let refined = factor
                .solve_refined(&a, &world.scatter_dense(is_root.then_some(&b)).unwrap())
                .unwrap();
            assert!(refined.steps() > 0);
            world.gather(refined.solution()).unwrap()
        });
        let [x] = &Vec::from_iter(gathered.into_iter().flatten())[..] else {
            panic!("only rank 0 gets the rows")
        };
        assert!(cholla::backward_error(&a, x, &b).unwrap() < 1e-15);
        bits(x.values())
    });
    assert!(solutions.iter().all(|own| *own == solutions[0]));
}

#[test]
fn no_rank_holds_much_more_than_its_share() {
    let a = poisson3d::<f64>(32).unwrap();
    let whole = Analysis::builder().reuse(100).analyze(&a).unwrap().factor_bytes::<f64>() as f64;
    for size in [2, 3, 7, 16] {
        on_ranks(size, 0, |world| {
            let (analysis, _) = share(world, &a, &Analysis::builder().reuse(100), 0);
            assert!((analysis.factor_bytes::<f64>() as f64 / whole - 1.0).abs() < 0.05);
            let share = analysis.rank_factor_bytes::<f64>() as f64 / whole * size as f64;
            assert!((0.95..1.5).contains(&share), "{share} times an even share on {size} ranks");
        });
    }
}

//! The selected inverse and draws, against dense inverses and against solves.

use crate::oracle::{self, Dense, assert_agrees, tolerance, widen, widened};
use crate::problems::{
    analyze, bits, edges_of, for_every_scalar, random_dense, random_graph, random_values,
};
use crate::program::{Folder, array_values, assert_all_close, figure, numeric_lines};
use crate::public::{Source, source_tests};
use cholla::{
    Analysis, Cholesky, Complex32, Complex64, Error, ErrorKind, Ordering, PatternRef, Scalar,
    SparseMatrix, generate,
};
use fastrand::Rng;

fn dense_inverse<T: Scalar>(a: &SparseMatrix<T>) -> Dense {
    let l = oracle::cholesky(a, &(0..a.rows()).collect::<Vec<_>>());
    let identity = Dense::from_fn(a.rows(), a.rows(), |i, j| f64::from(i == j).into()).unwrap();
    oracle::solve_lh(&l, &oracle::solve_l(&l, &identity))
}

/// Every way to read the inverse, to within `allowed` of √(Z[i, i]·Z[j, j]).
fn check_against_dense<T: Scalar>(a: &SparseMatrix<T>, factor: &Cholesky<T>, allowed: f64) {
    let (n, expected, inverse) = (a.rows(), dense_inverse(a), factor.selected_inverse().unwrap());
    let check = |row: usize, column: usize, found: T| {
        let scale = (expected[(row, row)].re * expected[(column, column)].re).sqrt();
        let expected = expected[(row, column)];
        let error = (widen(found) - expected).norm() / scale;
        assert!(error <= allowed, "order {n}: {found} at ({row}, {column}), not {expected}");
    };
    let selected = inverse.to_matrix().unwrap();
    assert!(selected.stored() as u64 >= factor.analysis().nnz_l());
    for (row, column, found) in selected.triplets() {
        check(row, column, found);
        assert_eq!(inverse.get(row, column), Some(found));
        assert_eq!(inverse.get(column, row), Some(found.conj()));
    }
    let diagonal = inverse.diagonal().unwrap();
    (0..n).for_each(|row| check(row, row, T::from_real(diagonal[row])));
    let upper = a.adjoint().unwrap();
    let on_upper = inverse.on_pattern(&upper).unwrap();
    assert_eq!((on_upper.starts(), on_upper.row_indices()), (upper.starts(), upper.row_indices()));
    on_upper.triplets().for_each(|(row, column, found)| check(row, column, found));
    let stored = inverse.stored_values().unwrap();
    assert_eq!(stored.len(), a.stored());
    a.triplets().zip(stored).for_each(|((row, column, _), found)| check(row, column, found));

    let mut rng = Rng::with_seed(n as u64);
    let mut places: Vec<_> = (0..n.min(40)).map(|_| (rng.usize(..n), rng.usize(..n))).collect();
    places.extend((0..n).map(|column| (n / 2, column)));
    for entries in [factor.inverse_entries(&places), inverse.entries(factor, &places)] {
        let entries = entries.unwrap();
        assert_eq!(entries.len(), places.len());
        places.iter().zip(entries).for_each(|(&(row, column), found)| check(row, column, found));
    }
}

fn random_matrices_agree_with_dense_inverses<T: Scalar>() {
    let mut rng = Rng::with_seed(size_of::<T>() as u64 + u64::from(T::IS_COMPLEX));
    for case in 0..25 {
        let n = if case == 4 { 140 } else { rng.usize(..=2 * case + 10) };
        let edges = random_graph(&mut rng, case, n);
        let a = random_values::<T>(&mut rng, n, &edges);
        let ordering = [Ordering::Amd, Ordering::NestedDissection, Ordering::Natural];
        let factor = analyze(&a, ordering[case % 3].clone(), 1 + case % 2).factor(&a).unwrap();
        check_against_dense(&a, &factor, tolerance::<T>(n));

        let (order, draws) = (factor.permutation().unwrap(), random_dense::<T>(&mut rng, n, 3));
        let expected = oracle::solve_lh(&oracle::cholesky(&a, &order), &widened(&draws));
        let found = factor.sample(&draws).unwrap();
        assert_agrees(&found, &oracle::unpermute(&order, &expected), "draws");
    }
}

for_every_scalar!(random_matrices_agree_with_dense_inverses);

source_tests!(generated, collection: [small_matrices_agree_with_dense_inverses]);

fn small_matrices_agree_with_dense_inverses(source: Source) {
    for (name, a) in source.small_matrices(&["bcsstk05", "lund_a", "nos4"]) {
        // The bound is about ε times the condition number of the matrix scaled to a unit diagonal.
        let allowed = if name == "lund_a" { 1e-11 } else { 1e-12 };
        check_against_dense(&a, &Cholesky::new(&a).unwrap(), allowed);
    }
}

/// Large enough for teams, several bands and several panels in a supernode.
fn large_matrix<T: Scalar>(pattern: &SparseMatrix<f64>) {
    let (n, mut rng) = (pattern.rows(), Rng::with_seed(5));
    let a = random_values::<T>(&mut rng, n, &edges_of(pattern));
    let runs = [1, 2, 8].map(|threads| {
        let factor = analyze(&a, Ordering::NestedDissection, threads).factor(&a).unwrap();
        let selected = factor.selected_inverse().unwrap().to_matrix().unwrap();
        (factor, selected)
    });
    let (factor, selected) = &runs[0];
    for (_, other) in &runs[1..] {
        assert!(bits(other.values()) == bits(selected.values()), "the threads change the bits");
    }
    let mut columns = factor.permutation().unwrap();
    columns = columns.into_iter().rev().step_by(n / 24).collect();
    let entries = selected.triplets().filter(|e| columns.contains(&e.0) || columns.contains(&e.1));
    let (places, found): (Vec<_>, Vec<_>) = entries.map(|(i, j, value)| ((i, j), value)).unzip();
    for (found, solved) in found.into_iter().zip(factor.inverse_entries(&places).unwrap()) {
        // The diagonal of A is at least one, and dominant, so no entry of its inverse is more.
        assert!(widen(found - solved).norm() <= tolerance::<T>(0), "{found}, not {solved}");
    }
}

#[test]
fn large_inverses_agree_with_solves_and_have_the_same_bits_on_any_number_of_threads() {
    large_matrix::<f64>(&generate::poisson3d(18).unwrap());
    large_matrix::<f32>(&generate::poisson2d(60).unwrap());
    large_matrix::<Complex64>(&generate::trefethen(600).unwrap());
    large_matrix::<Complex32>(&generate::elasticity(6).unwrap());
}

/// The matrix has several unknowns a node, so the plan holds its entries in runs.
#[test]
fn stored_values_follow_any_storage() {
    let mut rng = Rng::with_seed(8);
    let pattern = generate::elasticity::<f64>(3).unwrap();
    let n = pattern.rows();
    let lower = random_values::<Complex64>(&mut rng, n, &edges_of(&pattern));
    let expected = dense_inverse(&lower);
    for case in 0..16 {
        let [by_rows, both, untidy, future] = [1, 2, 4, 8].map(|bit| case & bit != 0);
        let a = if both { lower.mirrored().unwrap() } else { lower.clone() };
        let (mut lists, mut starts) = (vec![Vec::new(); n], vec![0]);
        for (row, column, value) in a.triplets() {
            let parts = if untidy { 2 } else { 1 };
            let entry = (row, column, value / parts as f64);
            lists[if by_rows { row } else { column }].extend(vec![entry; parts]);
        }
        for list in &mut lists {
            if untidy {
                rng.shuffle(list);
            }
            starts.push(starts[starts.len() - 1] + list.len());
        }
        let entries = lists.concat();
        let minors = Vec::from_iter(entries.iter().map(|e| if by_rows { e.1 } else { e.0 }));
        let values = Vec::from_iter(entries.iter().map(|e| e.2));
        let view = if by_rows { PatternRef::from_rows } else { PatternRef::from_columns };
        let matrix = view(n, n, &starts[..], &minors[..]).with_values(&values);
        let declared = if future { vec![(n - 1, 0), (1, n - 2)] } else { Vec::new() };
        let analysis = Analysis::builder().future_entries(declared).analyze(&matrix).unwrap();
        let inverse = analysis.factor(&matrix).unwrap().selected_inverse().unwrap();
        let found = inverse.stored_values().unwrap();
        assert_eq!(found.len(), entries.len());
        for ((row, column, _), found) in entries.into_iter().zip(found) {
            assert!((found - expected[(row, column)]).norm() < 1e-14, "{case}: ({row}, {column})");
        }
    }
}

#[test]
fn a_tall_single_column_is_inverted() {
    let n = 140;
    let clique = (1..n).flat_map(|column| (column + 1..n).map(move |row| (row, column)));
    let edges: Vec<_> =
        clique.chain((1..n).filter(|row| row % 30 > 0).map(|row| (row, 0))).collect();
    let a = random_values::<f64>(&mut Rng::with_seed(6), n, &edges);
    let builder = Analysis::builder().keep_last((1..n).collect());
    check_against_dense(&a, &builder.analyze(&a).unwrap().factor(&a).unwrap(), tolerance::<f64>(n));
}

#[test]
fn an_inverse_follows_its_factor_only_when_asked() {
    let (a, other) = (generate::poisson2d::<f64>(12).unwrap(), generate::poisson3d(4).unwrap());
    let mut factor = Cholesky::new(&a).unwrap();
    let mut inverse = factor.selected_inverse().unwrap();
    let first = inverse.to_matrix().unwrap();

    factor.refactor(&a.shifted(-1.0).unwrap()).unwrap_err();
    assert_eq!(inverse.to_matrix().unwrap(), first);
    assert!(matches!(factor.selected_inverse(), Err(Error::InvalidFactor)));
    assert!(matches!(factor.inverse_entries(&[(0, 0)]), Err(Error::InvalidFactor)));
    assert!(matches!(inverse.recompute(&factor), Err(Error::InvalidFactor)));
    assert!(inverse.get(0, 0).is_none() && inverse.diagonal().is_err());

    factor.refactor(&a.shifted(1.0).unwrap()).unwrap();
    for factor in [&factor, &Cholesky::new(&other).unwrap()] {
        inverse.recompute(factor).unwrap();
        let fresh = factor.selected_inverse().unwrap();
        assert_eq!(inverse.to_matrix().unwrap(), fresh.to_matrix().unwrap());
    }
    assert_eq!(inverse.entries(&factor, &[]).unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn bad_requests_are_errors() {
    let chain = (0..50).flat_map(|row| [(row, row, 3.0), ((row + 1).min(49), row, -1.0)]);
    let a = SparseMatrix::<f64>::from_triplets(50, 50, chain).unwrap();
    let factor = analyze(&a, Ordering::Natural, 1).factor(&a).unwrap();
    let inverse = factor.selected_inverse().unwrap();
    assert!([(0, 49), (50, 0), (0, usize::MAX)].iter().all(|&(i, j)| inverse.get(i, j).is_none()));
    let corner = SparseMatrix::from_triplets(50, 50, [(49, 0, 1.0)]).unwrap();
    let outside = inverse.on_pattern(&corner);
    assert!(matches!(outside, Err(Error::OutsidePattern { row: 49, column: 0, .. })));
    let smaller = generate::poisson2d::<f64>(7).unwrap();
    assert!(matches!(inverse.on_pattern(&smaller), Err(Error::SizeMismatch { .. })));
    let error = inverse.entries(&factor, &[(1, 1), (3, 50)]).unwrap_err();
    assert!(error.to_string().contains("(3, 50), counted from 0"), "{error}");
    assert!(factor.inverse_entries(&[(usize::MAX, 0)]).is_err());
    assert!(matches!(factor.sample(&[0.0; 49]), Err(Error::SizeMismatch { .. })));
    assert!(matches!(factor.sample(&[f64::NAN; 50]), Err(Error::NotFinite { .. })));

    let limit = Analysis::new(&a).unwrap().factor_bytes::<f64>() + 8;
    let tight = Analysis::builder().memory_limit(limit).analyze(&a).unwrap().factor(&a).unwrap();
    assert_eq!(tight.selected_inverse().unwrap_err().kind(), ErrorKind::Resources);
}

#[test]
fn extreme_scales_are_inverted_or_refused() {
    let a = generate::poisson2d::<f64>(9).unwrap();
    let expected = dense_inverse(&a);
    let scaled = |scale: f64| {
        let mut a = a.clone();
        a.values_mut().iter_mut().for_each(|value| *value *= scale);
        Cholesky::new(&a).unwrap()
    };
    for scale in [1e-300, 4e307] {
        let selected = scaled(scale).selected_inverse().unwrap().to_matrix().unwrap();
        for (row, column, found) in selected.triplets() {
            assert!((found * scale - expected[(row, column)].re).abs() < 1e-13, "{scale:e}");
        }
    }
    let factor = scaled(1e-310);
    assert!(matches!(factor.selected_inverse(), Err(Error::NotFinite { what: "the inverse", .. })));
    assert!(matches!(factor.inverse_entries(&[(3, 3)]), Err(Error::NotFinite { row: 3, .. })));
}

#[test]
fn the_command_writes_the_pattern_or_the_diagonal() {
    let folder = Folder::new();
    let banner = "%%MatrixMarket matrix coordinate";
    // Its inverse is (3 2 1; 2 4 2; 1 2 3)/4, and the stored zero asks for the corner.
    let entries = "1 1 2\n2 1 -1\n2 2 2\n3 2 -1\n3 3 2\n3 1 0\n";
    folder.write("a.mtx", format!("{banner} real symmetric\n3 3 6\n{entries}"));
    let report = folder.run("inverse a.mtx -o z.mtx --json --ordering nd --threads 2").json();
    assert_all_close(&["trace", "entries"].map(|key| figure(&report, key)), &[2.5, 6.0], "keys");
    let expected = [
        [3.0, 3.0, 6.0],
        [1.0, 1.0, 0.75],
        [2.0, 1.0, 0.5],
        [3.0, 1.0, 0.25],
        [2.0, 2.0, 1.0],
        [3.0, 2.0, 0.5],
        [3.0, 3.0, 0.75],
    ];
    assert!(folder.read("z.mtx").starts_with(&format!("{banner} real symmetric")));
    assert_all_close(&numeric_lines(&folder.read("z.mtx")).concat(), &expected.concat(), "Z");

    folder
        .write("c.mtx", format!("{banner} complex hermitian\n2 2 3\n1 1 1 0\n2 1 0 1\n2 2 2 0\n"));
    let outcome = folder.run("inverse c.mtx --diagonal --shift 1 -o -");
    assert_all_close(&array_values(&outcome.succeeds().stdout), &[0.6, 0.4], "the diagonal");
    let outcome = folder.run("inverse c.mtx -o -");
    assert_all_close(&numeric_lines(&outcome.succeeds().stdout)[2], &[2.0, 1.0, 0.0, -1.0], "Z₂₁");

    folder.run("inverse indefinite.mtx -o y.mtx").fails(4, &["positive definite", "row"]);
    folder.run("inverse a.mtx --stability-threshold 0.1 -o y.mtx").fails(2, &["--method ldlt"]);
    folder.run("inverse singular.mtx --method ldlt -o y.mtx").fails(4, &["singular", "no inverse"]);
    folder.run("inverse a.mtx").fails(2, &["--output"]);
    folder.run("inverse a.mtx -o - --json").fails(2, &["standard output"]);
    assert!(!folder.path("y.mtx").exists());
}

#[test]
fn the_command_inverts_indefinite_and_complex_symmetric_matrices() {
    let folder = Folder::new();
    let banner = "%%MatrixMarket matrix coordinate";
    // Its inverse is (−1 2; 2 −3).
    folder.write("a.mtx", format!("{banner} real symmetric\n2 2 3\n1 1 3\n2 1 2\n2 2 1\n"));
    let report = folder.run("inverse a.mtx --method ldlt --diagonal -o z.mtx --json").json();
    assert_eq!(report["inertia"], serde_json::json!([1, 1, 0]));
    assert_all_close(&array_values(&folder.read("z.mtx")), &[-1.0, -3.0], "the diagonal");

    // Its determinant is 1 + i, so its inverse is (1 − i, −1 − i; −1 − i, 1 + i)/2.
    folder
        .write("c.mtx", format!("{banner} complex symmetric\n2 2 3\n1 1 0 1\n2 1 0 1\n2 2 1 0\n"));
    let report = folder.run("inverse c.mtx --method ldlt -o z.mtx --json").json();
    let trace = [0, 1].map(|part| report["trace"][part].as_f64().unwrap());
    assert!((trace[0] - 1.0).hypot(trace[1]) < 1e-15, "the trace is {trace:?}");
    assert!(folder.read("z.mtx").starts_with(&format!("{banner} complex symmetric")));
    let expected = [[1.0, 1.0, 0.5, -0.5], [2.0, 1.0, -0.5, -0.5], [2.0, 2.0, 0.5, 0.5]];
    assert_all_close(&numeric_lines(&folder.read("z.mtx"))[1..].concat(), &expected.concat(), "Z");
    let outcome = folder.run("inverse c.mtx --method ldlt --diagonal -o -");
    let diagonal = numeric_lines(&outcome.succeeds().stdout)[1..].concat();
    assert_all_close(&diagonal, &[0.5, -0.5, 0.5, 0.5], "the complex diagonal");
}

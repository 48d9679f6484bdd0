//! Matrices that store both triangles: which differences pass, and that the mean is what is factored.

use crate::problems::{analyze, bits};
use cholla::io::Reader;
use cholla::{
    Analysis, AsMatrix, Cholesky, Complex64, Error, Kronecker, Ldlt, MatrixRef, Ordering, Result,
    SparseMatrix, Triangle,
};

type Triplets = Vec<(usize, usize, f64)>;

fn matrix(entries: &Triplets) -> SparseMatrix<f64> {
    let order = entries.iter().map(|entry| entry.0 + 1).max().unwrap();
    SparseMatrix::from_triplets(order, order, entries.iter().copied()).unwrap()
}

fn dense<const N: usize>(rows: [[f64; N]; N]) -> Triplets {
    let all = (0..N * N).map(|at| (at / N, at % N, rows[at / N][at % N]));
    all.filter(|&(i, j, value)| i == j || value != 0.0 || rows[j][i] != 0.0).collect()
}

/// The lower triangle of (A + Aᵀ)/2.
fn mean(a: &SparseMatrix<f64>) -> SparseMatrix<f64> {
    let half =
        |(i, j, x): (usize, usize, f64)| (i.max(j), i.min(j), if i == j { x } else { x / 2.0 });
    matrix(&a.triplets().map(half).collect())
}

fn from_text(a: &SparseMatrix<f64>, print: impl Fn(f64) -> String) -> Result<SparseMatrix<f64>> {
    let mut text = "%%MatrixMarket matrix coordinate real general\n".to_string();
    text += &format!("{0} {0} {1}\n", a.rows(), a.stored());
    text.extend(a.triplets().map(|(i, j, x)| format!("{} {} {}\n", i + 1, j + 1, print(x))));
    Reader::new().read_from(text.as_bytes(), "text")?.into_hermitian(None)
}

/// The solution for a column of ones, by each way that a matrix can reach a factor.
fn solutions(a: &SparseMatrix<f64>) -> Vec<Result<Vec<f64>>> {
    let (order, lower) = (a.rows(), mean(a));
    let b = vec![1.0; order];
    let [whole, half] = [a, &lower].map(|of| analyze(of, Ordering::Natural, 2));
    let natural = || Analysis::builder().ordering(Ordering::Natural);
    let alone = |analysis: &Analysis, values: &[f64]| {
        let mut factor = analysis.factor(&lower)?;
        factor.refactor_values(values)?;
        factor.solve(&b)
    };
    let batch = || {
        let mut batch = whole.factor_batch(&[&lower])?;
        batch.refactor_values(&[a.values()])?;
        batch.factors()[0].solve(&b)
    };
    let by_rows = a.adjoint().unwrap();
    let by_rows = MatrixRef::from_rows(
        order,
        order,
        by_rows.starts(),
        by_rows.row_indices(),
        by_rows.values(),
    );
    let starts: Vec<u32> = a.starts().iter().map(|start| 2 * start).collect();
    let rows: Vec<u32> = a.row_indices().iter().flat_map(|&row| [row; 2]).collect();
    let halves: Vec<f64> = a.values().iter().flat_map(|&value| [value, 0.0]).collect();
    let twice = MatrixRef::from_columns(order, order, &starts, &rows, &halves);
    let solve = |factor: Result<Cholesky<f64>>| factor?.solve(&b);
    vec![
        solve(whole.factor(a)),
        solve(half.factor(a)),
        solve(natural().analyze(&by_rows).unwrap().factor(&by_rows)),
        alone(&whole, a.values()),
        alone(&natural().analyze(&twice).unwrap(), &halves),
        batch(),
        solve(from_text(a, |x| format!("{x:e}")).and_then(|lower| half.factor(&lower))),
        solve(a.as_matrix().to_hermitian().and_then(|lower| half.factor(&lower))),
    ]
}

fn assert_mean_is_factored(entries: &Triplets) {
    let a = matrix(entries);
    let lower = mean(&a);
    assert_ne!(lower, a.triangle(Triangle::Lower).unwrap());
    let factor = analyze(&lower, Ordering::Natural, 1).factor(&lower).unwrap();
    let expected = bits(&factor.solve(&vec![1.0; a.rows()]).unwrap());
    for (route, x) in solutions(&a).into_iter().enumerate() {
        assert!(bits(&x.unwrap()) == expected, "route {route}");
    }
}

fn assert_refused(entries: &Triplets) {
    for (route, x) in solutions(&matrix(entries)).into_iter().enumerate() {
        let message = x.map(drop).expect_err(&format!("route {route}")).to_string();
        assert!(message.contains("not symmetric"), "route {route}: {message}");
    }
}

/// Diffusion with convection on a line.
fn line(order: usize, drift: f64) -> Triplets {
    let links = (1..order).flat_map(|i| [(i, i - 1, -1.0 - drift), (i - 1, i, -1.0 + drift)]);
    links.chain((0..order).map(|i| (i, i, 2.0))).collect()
}

#[test]
fn the_mean_is_factored_on_every_route() {
    assert_mean_is_factored(&line(20, 3e-13));
    // Several pieces of a team.
    assert_mean_is_factored(&line(50_000, 3e-13));
    for drift in [1.4e-8, 1e-10, 2e-12] {
        assert_refused(&line(20, drift));
    }
}

#[test]
fn the_other_solvers_see_the_mean() {
    let (a, exact) = (matrix(&line(500, 3e-13)), mean(&matrix(&line(500, 3e-13))));
    let b = vec![1.0; 500];
    type Solver<'a> = &'a dyn Fn(&SparseMatrix<f64>) -> Result<Vec<f64>>;
    let solvers: [Solver; 4] = [
        &|a| Ldlt::new(a)?.solve(&b),
        &|a| Ok(Analysis::new(a)?.factor_mixed(a)?.solve_refined(&b)?.into_solution()),
        &|a| Ok(Cholesky::new(&exact)?.solve_refined(a, &b)?.into_solution()),
        &|a| Kronecker::product(&[a])?.solve(&b),
    ];
    for solve in solvers {
        // One triangle alone is off by 1.5e-8. The exact solution is i·(n + 1 − i)/2.
        assert!((solve(&a).unwrap()[249] / (250.0 * 251.0 / 2.0) - 1.0).abs() < 1e-10);
        assert!(solve(&matrix(&line(500, 1e-10))).is_err());
    }
}

#[test]
fn a_penalty_excuses_nothing() {
    for p in [1e8, 1e20, 1e40, 1e300] {
        for upper in [0.0, -1.0 + 1e-10] {
            assert_refused(&dense([[2.0, -1.0, 0.0], [-1.0, 2.0, upper], [0.0, -1.0, p]]));
            // A penalty that joins two rows, as one integrated over a boundary does.
            assert_refused(&dense([[4.0, upper, -1.0], [-1.0, p, p / 4.0], [-1.0, p / 4.0, p]]));
        }
    }
}

#[test]
fn an_entry_that_cancels_passes_in_any_units() {
    // A right triangle, whose hypotenuse has the stiffness zero.
    let element = |noise: f64| dense([[3.0, -1.0, -1.0], [-1.0, 2.0, noise], [-1.0, -3e-17, 2.0]]);
    for units in [[1.0, 1.0, 1.0], [1e15, 1e-15, 1e15], [1e-9, 1e12, 1e-3]] {
        let scaled = |noise| -> Triplets {
            element(noise).iter().map(|&(i, j, x)| (i, j, x * units[i] * units[j])).collect()
        };
        assert_mean_is_factored(&scaled(2e-16));
        assert_refused(&scaled(1e-10));
    }
    // A constraint has no diagonal entry to measure by, or only a small regularisation.
    for last in [0.0, -1e-14] {
        let saddle =
            |noise| matrix(&dense([[2.0, -1.0, 1.0], [-1.0, 2.0, noise], [1.0, 0.0, last]]));
        assert!(saddle(1e-16).as_matrix().to_hermitian().is_ok());
        assert!(saddle(1e-10).as_matrix().to_hermitian().is_err());
    }
}

#[test]
fn a_file_may_differ_in_the_last_digit_that_it_prints() {
    let with = |lower: f64, upper: f64| matrix(&dense([[1.0 / 3.0, upper], [lower, 2.0 / 3.0]]));
    let six = |x: f64| format!("{x:.5e}");
    let tie: f64 = 0.1171875;
    let read = from_text(&with(tie.next_down(), tie.next_up()), six).unwrap();
    assert!((read.get(1, 0).unwrap() - tie).abs() < 1e-16);
    for (lower, upper) in [(0.117187, 0.117189), (0.1, 0.100001)] {
        assert!(from_text(&with(lower, upper), six).is_err());
    }
    assert!(from_text(&with(0.117187, 0.117188), |x| format!("{x:e}")).is_err());
    assert!(from_text(&with(0.117, 0.118), |x| format!("{x:.2e}")).is_err());
    let whole_numbers = matrix(&dense([[923456.0, 123457.0], [123456.0, 923456.0]]));
    assert!(from_text(&whole_numbers, |x| format!("{x}")).is_err());
}

#[test]
fn a_diagonal_is_real_up_to_rounding() {
    let with = |imaginary: f64| {
        let entries = [(0, 0, 2.0, 0.0), (1, 0, 0.0, 1.0), (1, 1, 2.0, imaginary)];
        let entries = entries.map(|(i, j, re, im)| (i, j, Complex64::new(re, im)));
        SparseMatrix::from_triplets(2, 2, entries).unwrap()
    };
    let b = [Complex64::ONE; 2];
    let forms: [fn(SparseMatrix<Complex64>) -> SparseMatrix<Complex64>; 3] =
        [|a| a, |a| a.adjoint().unwrap(), |a| a.mirrored().unwrap()];
    for form in forms {
        let mut factor = Cholesky::new(&form(with(0.0))).unwrap();
        let expected = factor.solve(&b).unwrap();
        factor.refactor_values(form(with(5e-13)).values()).unwrap();
        assert_eq!(factor.solve(&b).unwrap(), expected);
        assert_eq!(form(with(5e-13)).as_matrix().to_hermitian().unwrap(), with(0.0));
        let error = factor.refactor_values(form(with(1e-10)).values()).unwrap_err();
        assert!(matches!(error, Error::NotSymmetric { row: 1, column: 1, .. }));
    }
}

#[test]
fn storage_is_described() {
    let lower = mean(&matrix(&line(3, 0.0)));
    let only = |a: &SparseMatrix<f64>| a.as_matrix().only_triangle().unwrap();
    assert_eq!(only(&lower), Some(Triangle::Lower));
    assert_eq!(only(&lower.adjoint().unwrap()), Some(Triangle::Upper));
    assert_eq!(only(&lower.mirrored().unwrap()), None);
    assert_eq!(only(&matrix(&vec![(0, 0, 1.0), (1, 0, 0.0), (1, 1, 1.0)])), None);

    let analysis = Analysis::builder().future_entries(vec![(2, 0)]).analyze(&lower).unwrap();
    let stored = analysis.stored_pattern();
    let other = MatrixRef::from_columns(3, 3, lower.starts(), &[1, 0, 1, 2, 2], lower.values());
    assert!(stored.is_sorted().unwrap() && !other.pattern().is_sorted().unwrap());
    assert!(stored.is_stored_like(lower.as_matrix().pattern()).unwrap());
    assert!(!stored.is_stored_like(other.pattern()).unwrap());
}

#[test]
fn a_shifted_triangle_ignores_the_other_and_stores_its_whole_diagonal() {
    // Unsorted, with duplicates, and without the middle diagonal entry.
    let (starts, indices) = ([0u32, 4, 6, 9], [2u32, 0, 1, 2, 2, 0, 2, 1, 2]);
    let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];
    let below = vec![(0, 0, 2.5), (1, 0, 3.0), (2, 0, 5.0), (1, 1, 0.5), (2, 1, 5.0), (2, 2, 16.5)];
    let above = vec![(0, 0, 2.5), (0, 1, 6.0), (1, 1, 0.5), (1, 2, 8.0), (2, 2, 16.5)];
    let (below, above) = (matrix(&below), matrix(&above));
    let by_columns = MatrixRef::from_columns(3, 3, &starts, &indices, &values);
    assert_eq!(by_columns.shifted_triangle(Triangle::Lower, 0.5).unwrap(), below);
    assert_eq!(by_columns.shifted_triangle(Triangle::Upper, 0.5).unwrap(), above);
    let by_rows = MatrixRef::from_rows(3, 3, &starts, &indices, &values);
    assert_eq!(by_rows.shifted_triangle(Triangle::Upper, 0.5).unwrap(), below.adjoint().unwrap());
    let tall = MatrixRef::from_columns(4, 3, &starts, &indices, &values);
    assert!(matches!(tall.shifted_triangle(Triangle::Lower, 0.0), Err(Error::NotSquare { .. })));
}

#[test]
fn the_methods_for_hermitian_matrices_refuse_a_symmetric_triangle() {
    let four = Complex64::from(4.0);
    let entries = [(0, 0, four), (1, 0, Complex64::I), (1, 1, four)];
    let hermitian = SparseMatrix::from_triplets(2, 2, entries).unwrap();
    let a = hermitian.clone().with_symmetry(cholla::Symmetry::Symmetric);
    for error in [
        Cholesky::new(&a).err(),
        Cholesky::new(&hermitian).unwrap().refactor(&a).err(),
        cholla::SemidefiniteCholesky::new(&a).err(),
        cholla::MixedCholesky::new(&a).err(),
        cholla::IncompleteCholesky::new(&a).err(),
        Kronecker::product(&[&a, &hermitian]).err(),
    ] {
        assert!(error.unwrap().to_string().contains("needs Ldlt"));
    }
}

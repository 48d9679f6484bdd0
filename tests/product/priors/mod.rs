//! Intrinsic priors and linear constraints, against dense bases of null spaces.

mod command;
mod reference;
mod refusals;

use crate::oracle::{Dense, widen, widened};
use crate::problems::{
    Edges, analyze, bits, for_every_scalar, random_dense, random_graph, random_scalar,
};
use cholla::io::SavedFile;
use cholla::{
    Analysis, Cholesky, Complex64, Constrained, Constraints, DenseMatrix, Ordering, Real, Scalar,
    SemidefiniteCholesky, SparseMatrix,
};
use fastrand::Rng;
use reference::{Reference, adjoint, assert_satisfied, identity, product};

const ORDERINGS: [Ordering; 3] = [Ordering::Amd, Ordering::NestedDissection, Ordering::Natural];

fn epsilon<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64()
}

/// A power of i for each unknown of a complex problem, so that its entries stay exact.
fn phase<T: Scalar>(row: usize) -> T {
    let imaginary = T::from_parts(T::Real::ZERO, T::Real::ONE);
    (0..if T::IS_COMPLEX { row % 4 } else { 0 }).fold(T::ONE, |power, _| power * imaginary)
}

/// The lower triangle of the sum of the squares of some differences, each given by its unknowns and coefficients.
fn squares<T: Scalar>(
    n: usize,
    differences: impl Iterator<Item = Vec<(usize, f64)>>,
) -> SparseMatrix<T> {
    let mut entries = Vec::new();
    for terms in differences {
        for (&(i, a), &(j, b)) in
            terms.iter().flat_map(|one| terms.iter().map(move |other| (one, other)))
        {
            entries.extend(
                (i >= j).then(|| (i, j, T::from_f64(a * b) * phase::<T>(i) * phase::<T>(j).conj())),
            );
        }
    }
    SparseMatrix::from_triplets(n, n, entries).unwrap()
}

fn besag<T: Scalar>(n: usize, edges: &Edges) -> SparseMatrix<T> {
    squares(n, edges.iter().map(|&(i, j)| vec![(i, 1.0), (j, -1.0)]))
}

fn second_order_walk<T: Scalar>(n: usize) -> SparseMatrix<T> {
    squares(n, (2..n).map(|i| vec![(i - 2, 1.0), (i - 1, -2.0), (i, 1.0)]))
}

fn grid(side: usize) -> Edges {
    let across = (0..side * side).filter(|site| site % side > 0).map(|site| (site, site - 1));
    across.chain((side..side * side).map(|site| (site, site - side))).collect()
}

/// C, from its entries for a real problem.
fn rows_of<T: Scalar>(
    rows: usize,
    n: usize,
    entry: impl Fn(usize, usize) -> f64,
) -> DenseMatrix<T> {
    DenseMatrix::from_fn(rows, n, |i, j| T::from_f64(entry(i, j)) * phase::<T>(j).conj()).unwrap()
}

/// The sum over each connected component, and so many random rows after them.
fn sums<T: Scalar>(rng: &mut Rng, n: usize, edges: &Edges, more: usize) -> DenseMatrix<T> {
    let mut labels = Vec::from_iter(0..n);
    for &(i, j) in edges {
        let (old, new) = (labels[i], labels[j]);
        labels.iter_mut().filter(|label| **label == old).for_each(|label| *label = new);
    }
    let roots = Vec::from_iter((0..n).filter(|&row| labels[row] == row));
    let sums = rows_of::<T>(roots.len(), n, |i, j| f64::from(labels[j] == roots[i]));
    let entry = |i, j| if i < roots.len() { sums[(i, j)] } else { random_scalar(rng) };
    DenseMatrix::from_fn(n.min(roots.len() + more), n, entry).unwrap()
}

fn semidefinite<T: Scalar>(
    a: &SparseMatrix<T>,
    ordering: &Ordering,
    threads: usize,
) -> SemidefiniteCholesky<T> {
    SemidefiniteCholesky::builder().factor(&analyze(a, ordering.clone(), threads), a).unwrap()
}

fn zeros<T: Scalar>(c: &DenseMatrix<T>) -> Constraints<T> {
    Constraints::from_dense(c, &vec![T::ZERO; c.rows()]).unwrap()
}

#[track_caller]
fn assert_near<T: Scalar>(found: &DenseMatrix<T>, expected: &Dense, allowed: f64) {
    let size = expected.values().iter().map(|entry| entry.norm()).fold(0.0, f64::max);
    for (&found, expected) in found.values().iter().zip(expected.values()) {
        assert!((widen(found) - expected).norm() <= allowed * size, "{found}, not {expected}");
    }
}

/// Every result of `constrain`, to within so many ε.
#[track_caller]
fn check<'a, T: Scalar>(
    a: &SparseMatrix<T>,
    c: &DenseMatrix<T>,
    constrain: &dyn Fn(&Constraints<T>) -> cholla::Result<Constrained<'a, T>>,
    roundings: f64,
) {
    let (n, allowed, mut rng) = (a.rows(), roundings * epsilon::<T>(), Rng::with_seed(7));
    let (expected, field) = (Reference::new(a, &widened(c)), constrain(&zeros(c)).unwrap());
    let error = (field.log_det() - expected.log_det).abs();
    assert!(
        error <= allowed * (n as f64).max(expected.log_det.abs()),
        "log det is wrong by {error}"
    );
    let inverse = field.selected_inverse().unwrap();
    expected.check_selected(&inverse, &field.inverse_diagonal().unwrap(), allowed);
    let places =
        Vec::from_iter((0..3 * n).map(|at| (at % n, if at < n { at } else { rng.usize(..n) })));
    for entries in [field.inverse_entries(&places), inverse.entries(&field, &places)] {
        let entries = places.iter().zip(entries.unwrap());
        entries.for_each(|(&(row, column), found)| {
            expected.check_entry((row, column, found), allowed)
        });
    }
    expected.check_draws(&field.sample(&identity(n)).unwrap(), allowed);

    // Now with an e that is not zero, and a sparse C.
    let start = widened(&random_dense::<T>(&mut rng, n, 1));
    let rounded =
        |value: &Complex64| T::from_parts(Real::nearest(value.re), Real::nearest(value.im));
    let e = Vec::from_iter(product(&widened(c), &start).values().iter().map(rounded));
    let entries = (0..c.values().len()).map(|at| (at % c.rows(), at / c.rows(), c.values()[at]));
    let sparse = SparseMatrix::from_triplets(c.rows(), n, entries).unwrap();
    let field = constrain(&Constraints::new(&sparse, &e).unwrap()).unwrap();
    let (b, z) = (random_dense::<T>(&mut rng, n, 18), random_dense::<T>(&mut rng, n, 2));
    let means = field.mean(&b).unwrap();
    assert_near(&means, &expected.mean(&start, &widened(&b)), allowed);
    let centred = widened(&constrain(&zeros(c)).unwrap().sample(&z).unwrap());
    let draws = field.sample_canonical(&z, b.column(0)).unwrap();
    let shifted = Dense::from_fn(n, 2, |i, j| centred[(i, j)] + widen(means[(i, 0)])).unwrap();
    // Before it is projected, the draw of a nearly singular matrix may be 1/√ε times as long.
    assert_near(&draws, &shifted, allowed.max(epsilon::<T>().sqrt()));
    [means, draws, field.sample(&z).unwrap()].iter().for_each(|x| assert_satisfied(c, &e, x));
}

fn the_pseudo_inverse_does_not_depend_on_the_ordering<T: Scalar>() {
    let mut rng = Rng::with_seed(1);
    for case in 0..16 {
        let n = rng.usize(1..=3 * case + 4);
        let edges = random_graph(&mut rng, case, n);
        let (a, c) = (besag::<T>(n, &edges), sums::<T>(&mut rng, n, &edges, 0));
        let (expected, allowed) = (Reference::new(&a, &widened(&c)), 2e3 * epsilon::<T>());
        let factor = semidefinite(&a, &ORDERINGS[case % 3], 1);
        assert!((factor.log_pseudo_det().unwrap() - expected.log_det).abs() <= allowed);
        let inverse = factor.selected_inverse().unwrap();
        expected.check_selected(&inverse, &factor.inverse_diagonal().unwrap(), allowed);
        expected.check_draws(&factor.sample(&identity(n)).unwrap(), allowed);
        assert_near(
            &factor.solve_minimum_norm(&identity(n)).unwrap(),
            &expected.covariance,
            allowed,
        );
        let places = Vec::from_iter((0..n).map(|row| (row, n - 1 - row)));
        let entries = places.iter().zip(inverse.entries(&factor, &places).unwrap());
        entries.for_each(|(&(row, column), found)| {
            expected.check_entry((row, column, found), allowed)
        });
    }
}

/// As many constraints as null vectors, a few more, and so many that little or nothing is left free.
fn random_constraints_agree_with_dense_answers<T: Scalar>() {
    let mut rng = Rng::with_seed(2);
    for case in 0..16 {
        let n = rng.usize(2..=2 * case + 6);
        let edges = random_graph(&mut rng, case, n);
        let (a, c) =
            (besag::<T>(n, &edges), sums::<T>(&mut rng, n, &edges, [0, 1, 3, n / 2, n][case % 5]));
        let factor = semidefinite(&a, &ORDERINGS[case % 3], 1);
        let shifted = a.shifted(T::Real::ONE).unwrap();
        let definite = analyze(&shifted, ORDERINGS[case % 3].clone(), 1).factor(&shifted).unwrap();
        if c.rows() < n {
            check(&a, &c, &|c| factor.constrained(c), 5e3);
            check(&shifted, &c, &|c| definite.constrained(c), 5e3);
        } else {
            let variances = factor.constrained(&zeros(&c)).unwrap().inverse_diagonal().unwrap();
            assert!(
                variances.iter().all(|&v| (0.0..epsilon::<T>()).contains(&v.to_f64())),
                "{variances:?}"
            );
        }
    }
}

/// The textbook formula would lose nearly all its digits here.
fn a_tiny_diagonal_costs_no_accuracy<T: Scalar>() {
    let (mut edges, n) = (grid(6), 42);
    edges.extend([(37, 36), (39, 38), (40, 39)]);
    let a = besag::<T>(n, &edges).shifted(T::Real::nearest(256.0 * epsilon::<T>())).unwrap();
    for (more, ordering) in ORDERINGS.into_iter().enumerate() {
        let sums = sums::<T>(&mut Rng::with_seed(3), n, &edges, more);
        // The random rows come first, so that each acts on every null vector.
        let c =
            DenseMatrix::from_fn(sums.rows(), n, |i, j| sums[(sums.rows() - 1 - i, j)]).unwrap();
        let factor = analyze(&a, ordering, 1).factor(&a).unwrap();
        check(&a, &c, &|c| factor.constrained(c), 2e3);
    }
}

/// A sum, an unknown that is fixed, and one that is nearly fixed. Powers of two change no digit.
fn units_change_nothing<T: Scalar>() {
    let (n, range) = (25, T::Real::MAX.to_f64().log2().round() as i32);
    let a = besag::<T>(n, &grid(5));
    let entry = |i, j| match (i, j) {
        (0, _) | (1, 7) | (2, 12) => 1.0,
        (2, 20) => 1.0 / 1024.0,
        _ => 0.0,
    };
    let (c, factor) = (rows_of::<T>(3, n, entry), semidefinite(&a, &Ordering::Amd, 1));
    check(&a, &c, &|c| factor.constrained(c), 2e3);
    let field = factor.constrained(&zeros(&c)).unwrap();
    let variances = field.inverse_diagonal().unwrap();
    let ratio = variances[12].to_f64() * 1024f64.powi(2) / variances[20].to_f64();
    assert!(
        (ratio - 1.0).abs() < 1e4 * epsilon::<T>(),
        "a tiny variance is {ratio} times the true one"
    );

    let units = [range - 2, 20 - range, 0].map(|power| 2f64.powi(power));
    let other =
        factor.constrained(&zeros(&rows_of::<T>(3, n, |i, j| units[i] * entry(i, j)))).unwrap();
    assert_eq!(
        (other.inverse_diagonal().unwrap(), other.log_det()),
        (variances.clone(), field.log_det())
    );
    for unit in [range / 2, -range / 2].map(|power| 2f64.powi(power)) {
        let mut scaled = a.clone();
        scaled.values_mut().iter_mut().for_each(|entry| *entry *= T::from_f64(unit));
        let factor = semidefinite(&scaled, &Ordering::Amd, 1);
        let found = factor.constrained(&zeros(&c)).unwrap().inverse_diagonal().unwrap();
        for (found, expected) in found.iter().zip(&variances) {
            assert!((found.to_f64() * unit - expected.to_f64()).abs() <= 100.0 * epsilon::<T>());
        }
    }
}

for_every_scalar!(
    the_pseudo_inverse_does_not_depend_on_the_ordering,
    random_constraints_agree_with_dense_answers,
    a_tiny_diagonal_costs_no_accuracy,
    units_change_nothing,
);

#[test]
fn a_second_order_random_walk_takes_its_trend_in_years() {
    let (n, a) = (40, second_order_walk::<Complex64>(40));
    let c = rows_of::<Complex64>(2, n, |i, j| (1990.0 + j as f64).powi(i as i32));
    for ordering in &ORDERINGS {
        let factor = semidefinite(&a, ordering, 1);
        check(&a, &c, &|c| factor.constrained(c), 1e6);
        let exact = ((n * n * (n * n - 1)) as f64 / 12.0).ln();
        assert!((factor.log_pseudo_det().unwrap() - exact).abs() < 1e-10);
    }
    let a = a.shifted(1e-12).unwrap();
    let factor = Cholesky::new(&a).unwrap();
    check(&a, &c, &|c| factor.constrained(c), 1e6);
}

/// An intercept with a flat prior, a Besag field and a random walk, which observations of their sum connect.
#[test]
fn two_fields_and_an_intercept_need_a_sum_for_each_field() {
    let (n, mut edges) = (33, grid(5));
    edges.extend((26..32).map(|row| (row, row - 1)));
    let prior = edges.iter().map(|&(i, j)| vec![(i, 1.0), (j, -1.0)]);
    let data = (0..25).map(|site| vec![(site, 0.7), (25 + site % 7, 0.7), (32, 0.7)]);
    let a = squares::<f64>(n, prior.chain(data));
    let in_field = |field: usize, j: usize| f64::from([0..25, 25..32][field].contains(&j));
    for ordering in &ORDERINGS {
        let factor = semidefinite(&a, ordering, 1);
        check(&a, &rows_of(2, n, in_field), &|c| factor.constrained(c), 2e3);
        let first_field_twice = rows_of(2, n, |i, j| in_field(0, j) * (j as f64).powi(i as i32));
        refusals::assert_improper(factor.constrained(&zeros(&first_field_twice)), 2);
    }
}

/// A dense block for all islands together would take 700 MB, and the limit is 64 MB.
#[test]
fn thousands_of_islands_cost_what_one_does_and_give_the_same_bits_on_any_threads() {
    let (mainland, islands) = (120 * 120, 3000);
    let (mut edges, mut labels) = (grid(120), vec![0; mainland]);
    for island in 1..=islands {
        edges.extend((1..=island % 3).map(|at| (labels.len() + at, labels.len() + at - 1)));
        labels.extend(vec![island; 1 + island % 3]);
    }
    let (n, a) = (labels.len(), besag::<f64>(labels.len(), &edges));
    let c = SparseMatrix::from_triplets(
        islands + 1,
        n,
        labels.iter().enumerate().map(|(j, &i)| (i, j, 1.0)),
    );
    let constraints = Constraints::new(&c.unwrap(), &vec![0.0; islands + 1]).unwrap();
    let z = random_dense::<f64>(&mut Rng::with_seed(4), n, 2);
    let [one, three] = [1, 3].map(|threads| {
        let options = Analysis::builder()
            .executor(&crate::problems::executor(threads))
            .memory_limit(64 << 20);
        let factor =
            SemidefiniteCholesky::builder().factor(&options.analyze(&a).unwrap(), &a).unwrap();
        let field = factor.constrained(&constraints).unwrap();
        assert!((field.log_det() - factor.log_pseudo_det().unwrap()).abs() < 1e-8);
        let selected = field.selected_inverse().unwrap().to_matrix().unwrap().into_parts().2;
        [
            field.inverse_diagonal().unwrap(),
            factor.inverse_diagonal().unwrap(),
            selected,
            field.sample(&z).unwrap().into_vec(),
        ]
    });
    assert!(one.iter().zip(&three).all(|(one, three)| bits(one) == bits(three)));
    assert!(one[0].iter().zip(&one[1]).all(|(given, free)| (given - free).abs() < 1e-10));
    // Paths of two and of three points, and a lone point.
    let exact = [0.25, 0.25, 5.0 / 9.0, 2.0 / 9.0, 5.0 / 9.0, 0.0];
    assert!(
        one[0][mainland..]
            .iter()
            .zip(exact.iter().cycle())
            .all(|(found, exact)| (found - exact).abs() < 1e-14)
    );
    // The trace of the pseudo-inverse, from the eigenvalues of the grid.
    let line = |k: usize| 2.0 - 2.0 * (std::f64::consts::PI * k as f64 / 120.0).cos();
    let trace: f64 = (1..mainland).map(|k| 1.0 / (line(k / 120) + line(k % 120))).sum();
    assert!((one[0][..mainland].iter().sum::<f64>() / trace - 1.0).abs() < 1e-10);
}

/// The weak pivot of a dense matrix lies in a packed panel, and the constraint removes a null vector exactly.
#[test]
fn a_wide_panel_leaves_out_its_weak_column() {
    let n = 70;
    let edges = Vec::from_iter((0..n).flat_map(|i| (0..i).map(move |j| (i, j))));
    let a = besag::<Complex64>(n, &edges).shifted(1e-10).unwrap();
    let (factor, c) = (Cholesky::new(&a).unwrap(), rows_of::<Complex64>(1, n, |_, _| 1.0));
    let inverse = factor.constrained(&zeros(&c)).unwrap().selected_inverse().unwrap();
    let projection = product(&adjoint(&c), &c);
    for (i, j, found) in inverse.to_matrix().unwrap().triplets() {
        let exact = (f64::from(i == j) - projection[(i, j)] / n as f64) / (n as f64 + 1e-10);
        assert!((found - exact).norm() < 1e-15, "{found} at ({i}, {j}), not {exact}");
    }
}

#[test]
fn a_loaded_factor_gives_the_same_bits() {
    let (mut rng, n, mut file) = (Rng::with_seed(5), 39, Vec::new());
    let (a, c) = (besag::<f64>(n, &grid(6)), sums::<f64>(&mut rng, n, &grid(6), 2));
    let (factor, z) = (SemidefiniteCholesky::new(&a).unwrap(), random_dense::<f64>(&mut rng, n, 1));
    factor.write_to(&mut file).unwrap();
    let loaded = SavedFile::read_from(&file[..], "file")
        .unwrap()
        .into_semidefinite(&Analysis::builder())
        .unwrap();
    let [before, after] = [factor, loaded].map(|factor| {
        let field = factor.constrained(&zeros(&c)).unwrap();
        let log_dets = vec![field.log_det(), factor.log_pseudo_det().unwrap()];
        let (variances, draws) =
            (field.inverse_diagonal().unwrap(), field.sample(&z).unwrap().into_vec());
        bits(&[log_dets, variances, draws, factor.inverse_diagonal().unwrap()].concat())
    });
    assert_eq!(before, after);
}

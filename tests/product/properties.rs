//! Properties that hold for every pattern, ordering and scalar, judged by a dense factor.

use crate::oracle::{self, Dense, assert_agrees, tolerance, widened};
use crate::problems::{
    analyze, bits, edges_of, for_every_scalar, random_dense, random_graph, random_order,
    random_scalar, random_values,
};
use cholla::{
    Cholesky, DenseMatrix, DenseMut, DenseRef, Error, Ordering, Scalar, SparseMatrix, generate,
};
use fastrand::Rng;

/// Five orderings by eight families of graphs, twice over.
const SMALL_CASES: usize = 80;
/// One for each family, wider than a panel and with work for several tasks.
const LARGE_CASES: usize = 8;

struct Case<T: Scalar> {
    seed: usize,
    rng: Rng,
    n: usize,
    a: SparseMatrix<T>,
    factor: Cholesky<T>,
}

impl<T: Scalar> Case<T> {
    fn new(seed: usize) -> Self {
        // The harness shows this only for a test that fails, and the last one is the culprit.
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed as u64);
        let n = match seed {
            ..10 => seed,
            10..SMALL_CASES => rng.usize(10..100),
            _ => rng.usize(300..600),
        };
        let edges = random_graph(&mut rng, seed, n);
        let a = random_values(&mut rng, n, &edges);
        let ordering = match seed % 5 {
            0 => Ordering::Auto,
            1 => Ordering::Amd,
            2 => Ordering::NestedDissection,
            3 => Ordering::Natural,
            _ => Ordering::Given(random_order(&mut rng, n)),
        };
        let factor = analyze(&a, ordering, 1 + seed % 3).factor(&a).unwrap();
        Self { seed, rng, n, a, factor }
    }

    fn small() -> impl Iterator<Item = Self> {
        (0..SMALL_CASES).map(Self::new)
    }

    /// Checks L and the determinant, and returns the dense L.
    fn check_factor_of(&self, a: &SparseMatrix<T>) -> Dense {
        let expected = oracle::cholesky(a, &self.factor.permutation().unwrap());
        assert_agrees(&self.factor.l().unwrap().to_dense().unwrap(), &expected, "L");
        let (l, diagonal) = (self.factor.l().unwrap(), self.factor.l_diagonal().unwrap());
        let own = (0..self.n).map(|j| l.get(j, j).unwrap().re());
        assert!(own.eq(diagonal), "the diagonal is not that of L");
        let log_det: f64 = (0..self.n).map(|j| 2.0 * expected[(j, j)].re.ln()).sum();
        let found = self.factor.log_det().unwrap();
        assert!(
            (found - log_det).abs() <= tolerance::<T>(self.n) * (1.0 + log_det.abs()),
            "{found}, not {log_det}"
        );
        expected
    }

    fn l_bits(&self) -> Vec<u64> {
        bits(self.factor.l().unwrap().values())
    }
}

fn factor_and_every_solve_match_the_dense_ones<T: Scalar>() {
    for mut case in (0..SMALL_CASES + LARGE_CASES).map(Case::<T>::new) {
        let l = case.check_factor_of(&case.a);
        let (factor, order) = (&case.factor, case.factor.permutation().unwrap());
        let columns = if case.seed < SMALL_CASES {
            1 + case.seed * 7 % 40
        } else {
            [1, 17, 2, 5][case.seed % 4]
        };
        let b = random_dense::<T>(&mut case.rng, case.n, columns);
        let wide_b = widened(&b);

        let forward = oracle::solve_l(&l, &oracle::permute(&order, &wide_b));
        let x = oracle::unpermute(&order, &oracle::solve_lh(&l, &forward));
        assert_agrees(&factor.solve(&b).unwrap(), &x, "solve");
        let single = DenseMatrix::from_vec(factor.solve(b.column(0)).unwrap(), case.n, 1).unwrap();
        assert_agrees(
            &single,
            &Dense::from_vec(x.column(0).to_vec(), case.n, 1).unwrap(),
            "solve of a slice",
        );

        let check_in_place =
            |what: &str,
             expected: &Dense,
             solve: &dyn Fn(&mut DenseMatrix<T>) -> cholla::Result<()>| {
                let mut x = b.clone();
                solve(&mut x).unwrap();
                assert_agrees(&x, expected, what);
            };
        let backward = oracle::solve_lh(&l, &wide_b);
        check_in_place("solve_in_place", &x, &|x| factor.solve_in_place(x));
        check_in_place("L", &oracle::solve_l(&l, &wide_b), &|x| factor.solve_l_in_place(x));
        check_in_place("Lᴴ", &backward, &|x| factor.solve_lh_in_place(x));
        check_in_place("P, then L", &forward, &|x| factor.permute_and_solve_l_in_place(x));
        check_in_place("Lᴴ, then Pᵀ", &oracle::unpermute(&order, &backward), &|x| {
            factor.solve_lh_and_unpermute_in_place(x)
        });
    }
}

fn strides_change_no_bit_and_touch_no_gap<T: Scalar>() {
    for mut case in Case::<T>::small() {
        let (n, columns) = (case.n, 1 + case.seed % 40);
        let b = random_dense::<T>(&mut case.rng, n, columns);
        let expected = case.factor.solve(&b).unwrap();
        for (down, across) in [(1, n + 3), (columns, 1), (2 * columns + 1, 2), (3, 3 * n + 1)] {
            let background: Vec<T> =
                (0..n * down + columns * across).map(|_| random_scalar(&mut case.rng)).collect();
            let spread = |matrix: &DenseMatrix<T>| {
                let mut storage = background.clone();
                for (row, column) in
                    (0..n).flat_map(|row| (0..columns).map(move |column| (row, column)))
                {
                    storage[row * down + column * across] = matrix[(row, column)];
                }
                storage
            };
            let (mut input, mut output) = (spread(&b), background.clone());
            let source = DenseRef::strided(&input, n, columns, down, across).unwrap();
            let mut target = DenseMut::strided(&mut output, n, columns, down, across).unwrap();
            case.factor.solve_into(&source, &mut target).unwrap();
            case.factor
                .solve_in_place(
                    &mut DenseMut::strided(&mut input, n, columns, down, across).unwrap(),
                )
                .unwrap();
            let expected = bits(&spread(&expected));
            assert!(
                bits(&output) == expected && bits(&input) == expected,
                "strides {down} and {across}"
            );
        }
    }
}

fn refactor_takes_any_part_of_the_pattern<T: Scalar>() {
    for mut case in Case::<T>::small() {
        let first = case.l_bits();
        let mut edges = edges_of(&case.a);
        edges.retain(|_| case.rng.bool());
        let part = random_values::<T>(&mut case.rng, case.n, &edges);
        for stored in [part.clone(), part.adjoint().unwrap(), part.mirrored().unwrap()] {
            case.factor.refactor(&stored).unwrap();
            case.check_factor_of(&part);
        }
        case.factor.refactor_values(case.a.values()).unwrap();
        assert!(case.l_bits() == first, "the first values give other bits the second time");
    }
}

fn an_entry_outside_the_pattern_is_named<T: Scalar>() {
    for mut case in Case::<T>::small().filter(|case| case.a.stored() < case.n * (case.n + 1) / 2) {
        let places =
            std::iter::repeat_with(|| (case.rng.usize(..case.n), case.rng.usize(..case.n)));
        let (row, column) = { places }
            .find(|&(row, column)| row > column && case.a.get(row, column).is_none())
            .unwrap();
        let triplets = case.a.triplets().chain([(row, column, T::from_f64(0.25))]);
        let error = case
            .factor
            .refactor(&SparseMatrix::from_triplets(case.n, case.n, triplets).unwrap())
            .unwrap_err();
        assert!(
            matches!(error, Error::OutsidePattern { row: r, column: c, .. } if (r, c) == (row, column)),
            "{error}"
        );
        assert!(error.to_string().contains(&format!("({}, {})", row + 1, column + 1)), "{error}");
    }
}

/// Spoils some diagonal entries. The rows before the first of them still make a definite matrix, so that one fails.
fn check_failure_and_recovery<T: Scalar>(
    rng: &mut Rng,
    a: &SparseMatrix<T>,
    factor: &mut Cholesky<T>,
    spoils: usize,
) {
    let b = random_dense::<T>(rng, a.rows(), 1);
    let fresh = bits(factor.solve(&b).unwrap().values());
    let rows: Vec<usize> = (0..spoils).map(|_| rng.usize(..a.rows())).collect();
    let mut spoiled = a.clone();
    rows.iter().for_each(|&row| spoiled.values_mut()[a.position(row, row).unwrap()] = -T::ONE);
    let first = factor.permutation().unwrap().into_iter().find(|row| rows.contains(row)).unwrap();

    let error = factor.refactor(&spoiled).unwrap_err();
    assert!(
        matches!(error, Error::NotPositiveDefinite { row, .. } if row == first),
        "{error}; expected index {first}"
    );
    assert!(factor.solve(&b).is_err() && factor.log_det().is_err() && factor.l().is_err());
    factor.refactor(a).unwrap();
    assert!(bits(factor.solve(&b).unwrap().values()) == fresh, "a failure changed the next result");
}

fn the_first_bad_pivot_is_named_and_forgotten<T: Scalar>() {
    for mut case in Case::<T>::small().filter(|case| case.n > 0) {
        check_failure_and_recovery(&mut case.rng, &case.a, &mut case.factor, 1 + case.seed % 3);
    }
}

fn threads_change_neither_bits_nor_the_failing_pivot<T: Scalar>() {
    for grid in [generate::poisson2d::<f64>(150).unwrap(), generate::poisson3d(21).unwrap()] {
        let runs = [1, 2, 8].map(|threads| {
            let mut rng = Rng::with_seed(1);
            let a = random_values::<T>(&mut rng, grid.rows(), &edges_of(&grid));
            let analysis = analyze(&a, Ordering::NestedDissection, threads);
            assert!(
                analysis.plan_summary().unwrap().tasks() > 8,
                "the problem is too small to share out"
            );
            let mut factor = analysis.factor(&a).unwrap();
            for spoils in [1, 3, 40] {
                check_failure_and_recovery(&mut rng, &a, &mut factor, spoils);
            }
            let solutions = [1, 19].map(|columns| {
                let b = random_dense::<T>(&mut rng, a.rows(), columns);
                let x = factor.solve(&b).unwrap();
                assert!(cholla::backward_error(&a, &x, &b).unwrap() <= tolerance::<T>(10));
                bits(x.values())
            });
            (solutions, factor.log_det().unwrap().to_bits())
        });
        assert!(
            runs[0] == runs[1] && runs[0] == runs[2],
            "the bits depend on the number of threads"
        );
    }
}

#[test]
fn the_pattern_of_l_is_that_of_a_dense_elimination() {
    for Case { n, a, factor, .. } in Case::<f64>::small() {
        let order = factor.permutation().unwrap();
        let is_stored = |i: usize, j: usize| i == j || a.get(i, j).or(a.get(j, i)).is_some();
        let mut filled: Vec<Vec<bool>> =
            order.iter().map(|&j| order.iter().map(|&i| is_stored(i, j)).collect()).collect();
        let mut expected = Vec::new();
        for column in 0..n {
            let rows: Vec<usize> = (column..n).filter(|&row| filled[column][row]).collect();
            for &row in &rows {
                rows.iter().for_each(|&other| filled[row][other] = true);
                expected.push((row, column, 1.0));
            }
        }
        assert!(factor.analysis().l_pattern::<f64>().unwrap().triplets().eq(expected));
    }
}

for_every_scalar!(
    factor_and_every_solve_match_the_dense_ones,
    strides_change_no_bit_and_touch_no_gap,
    refactor_takes_any_part_of_the_pattern,
    an_entry_outside_the_pattern_is_named,
    the_first_bad_pivot_is_named_and_forgotten,
    threads_change_neither_bits_nor_the_failing_pivot,
);

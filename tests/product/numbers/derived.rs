//! What else comes from a factor: determinants, inverses, changed factors and normal equations.

use super::stability::{Stability, shifted};
use super::{ORDER, System, Units, epsilon, for_three_scalars, loads, narrow};
use crate::accuracy::{dense_least_squares, relative_error};
use crate::oracle::{self, Dense, widen};
use crate::problems::{edges_of, random_dense, random_scalar};
use cholla::{
    Complex64, Error, Ldlt, LeastSquares, NormalEquations, Refined, Scalar, SemidefiniteCholesky,
    SparseMatrix,
};
use fastrand::Rng;

fn determinants_and_inverses_in_any_units<T: Scalar>() {
    for (units, shift) in Units::ALL.into_iter().zip([1e-4, 0.01, 0.01, 1e-4, 1.0, 1.0]) {
        let system = System::<T>::new(units, shift);
        let (a, analysis, exponents) = (&system.a, system.analysis(), &system.stability.exponents);
        let factor = analysis.factor(a).unwrap();
        let order = factor.permutation().unwrap();
        let l = oracle::cholesky(&system.stability.scaled, &order);
        // A stable factor is off by the condition number times ε, and each pivot by its rounding.
        let allowed = (20.0 / shift + 2.0 * ORDER as f64) * epsilon::<T>();

        let logs = (0..ORDER).map(|j| l[(j, j)].re.ln()).sum::<f64>();
        let log_det = 2.0 * (logs + 2f64.ln() * f64::from(exponents.iter().sum::<i32>()));
        let summing =
            8.0 * f64::EPSILON * exponents.iter().map(|e| f64::from(e.abs())).sum::<f64>();
        let ldlt = Ldlt::builder().factor(&analysis, a).unwrap();
        let semidefinite = SemidefiniteCholesky::builder().factor(&analysis, a).unwrap();
        let is_normal = Units::NORMAL.contains(&units);
        let mut found = vec![factor.log_det().unwrap()];
        found.extend((shift >= 0.01).then(|| semidefinite.log_det().unwrap()));
        // Among subnormal numbers an LDLᵀ is less exact, and its deviation tells by how much.
        let deviation = if is_normal { 0.0 } else { ORDER as f64 * ldlt.deviation(a).unwrap() };
        for found in found {
            assert!((found - log_det).abs() <= allowed + summing, "{found}, not {log_det}");
        }
        assert!((ldlt.log_det().unwrap() - log_det).abs() <= allowed + summing + deviation);

        if !is_normal {
            let refusal = factor.selected_inverse().unwrap_err();
            assert!(matches!(refusal, Error::NotFinite { what: "the inverse", .. }), "{refusal}");
            continue;
        }
        let (inverse, steps) = (factor.selected_inverse().unwrap(), [0, 77, 150, ORDER - 1]);
        let unit = |row, column: usize| f64::from(u8::from(row == steps[column])).into();
        let z =
            oracle::solve_lh(&l, &oracle::solve_l(&l, &Dense::from_fn(ORDER, 4, unit).unwrap()));
        for (column, step) in steps.into_iter().enumerate() {
            let (j, mut count) = (order[step], 0);
            for (row, &i) in order.iter().enumerate() {
                let Some(entry) = inverse.get(i, j) else { continue };
                let error = shifted(widen(entry), exponents[i] + exponents[j]) - z[(row, column)];
                assert!(error.norm() <= allowed * z[(step, column)].re, "({i}, {j}): {error}");
                count += 1;
            }
            assert!(count > 3);
        }
    }
}

/// The lower triangle of A + sign·W·Wᴴ.
fn changed<T: Scalar>(
    a: &SparseMatrix<T>,
    w: &SparseMatrix<T>,
    sign: f64,
) -> SparseMatrix<Complex64> {
    let mut entries: Vec<_> = a.triplets().map(|(i, j, value)| (i, j, widen(value))).collect();
    let vectors: Vec<_> = w.triplets().collect();
    for vector in vectors.chunk_by(|a, b| a.1 == b.1) {
        for (index, &(i, _, x)) in vector.iter().enumerate() {
            let term = |&(j, _, y): &(usize, usize, T)| (i, j, sign * widen(x) * widen(y).conj());
            entries.extend(vector[..=index].iter().map(term));
        }
    }
    SparseMatrix::from_triplets(a.rows(), a.rows(), entries).unwrap()
}

fn updates_and_downdates_in_any_units<T: Scalar>() {
    for units in Units::NORMAL {
        for shift in [1.0, 1e3 * epsilon::<T>()] {
            let mut system = System::<T>::new(units, shift);
            let (b, edges) = (system.loads(1.0), edges_of(&system.a));
            let mut factor = system.analysis().factor(&system.a).unwrap();
            let System { rng, units, turns, a, stability } = &mut system;
            let mut entries = Vec::new();
            for column in 0..3 {
                let (i, j) = edges[rng.usize(..edges.len())];
                let mut entry =
                    |row: usize| narrow::<T>(random_scalar::<Complex64>(rng) * units[row]);
                entries.extend([(i, column, entry(i)), (j, column, entry(j))]);
            }
            let w = SparseMatrix::from_triplets(ORDER, 3, entries).unwrap();
            factor.update(&w).unwrap();
            let updated = Stability::new(&changed(a, &w, 1.0), units);
            updated.assert_stable(&factor.solve(&b).unwrap(), &b, "the update");
            factor.downdate(&w).unwrap();
            stability.assert_stable(&factor.solve(&b).unwrap(), &b, "the downdate");

            // Taking 1/A⁻¹[9, 9] from that row's diagonal entry leaves a singular matrix.
            let root = widen(factor.inverse_entries(&[(9, 9)]).map_or(T::ZERO, |z| z[0])).re.sqrt();
            for share in if root > 0.0 { &[1.1, 1.0, 0.9][..] } else { &[] } {
                let mut factor = factor.analysis().factor(a).unwrap();
                let entry = (9, 0, narrow::<T>(turns[9] * share / root));
                let w = SparseMatrix::from_triplets(ORDER, 1, [entry]).unwrap();
                let x = factor.downdate(&w).and_then(|_| factor.solve(&b));
                assert!(*share <= 1.0 || x.is_err());
                let downdated = Stability::new(&changed(a, &w, -1.0), units);
                downdated.assert_stable_or_refused(x, (&b, *share < 1.0), "a deep downdate");
            }
        }
    }
}

/// A wide matrix of full rank, with its rows in these units. Only its last column, which is dense,
/// touches the last row.
fn wide<T: Scalar>(rng: &mut Rng, units: &[f64]) -> SparseMatrix<T> {
    let n = units.len();
    let mut places: Vec<_> = (0..n - 1).map(|row| (row, row, 2.0)).collect();
    places.extend((0..3 * n).map(|index| (rng.usize(..n - 1), n + index / 3, 0.0)));
    places.extend((0..n).map(|row| (row, 2 * n, if row == n - 1 { 8.0 } else { 0.0 })));
    let entry = |(row, column, more): (usize, usize, f64)| {
        (row, column, narrow((random_scalar::<Complex64>(rng) + more) * units[row]))
    };
    SparseMatrix::from_triplets(n, 2 * n + 1, places.into_iter().map(entry)).unwrap()
}

fn normal_equations_and_least_squares_in_any_units<T: Scalar>() {
    let n = 40;
    for kind in Units::ALL {
        println!("{kind:?} units");
        let rng = &mut Rng::with_seed(kind as u64);
        let (units, is_normal) = (kind.draw::<T>(rng, n), Units::NORMAL.contains(&kind));
        let (a, b) = (wide::<T>(rng, &units), loads::<T>(rng, &units, 1.0));
        let nothing = SparseMatrix::from_triplets(n, n, []).unwrap();
        let stability = Stability::new(&changed(&nothing, &a, 1.0), &units);
        for dense in [vec![], vec![2 * n]] {
            let options = NormalEquations::builder().dense_columns(dense);
            match options.factor(&a, &vec![T::Real::ONE; 2 * n + 1], T::Real::ZERO) {
                Ok(normal) => {
                    assert!(is_normal, "the squares have lost digits");
                    stability.assert_stable(&normal.solve(&b).unwrap(), &b, "normal equations");
                    let x = normal.solve_refined(&b).map(Refined::into_solution);
                    stability.assert_stable(&x.unwrap(), &b, "normal equations, refined");
                }
                Err(error) => {
                    stability.assert_stable_or_refused(Err(error), (&b, is_normal), "A·Aᴴ")
                }
            }
        }

        // Least squares scales the columns itself, so no units are beyond it.
        let unscaled = a.triplets().map(|(i, j, x)| (j, i, widen(x).conj() / units[i]));
        let unscaled = SparseMatrix::from_triplets(2 * n + 1, n, unscaled).unwrap();
        let b = random_dense::<T>(rng, 2 * n + 1, 1);
        let x =
            LeastSquares::new(&a.adjoint().unwrap()).unwrap().solve(&b).unwrap().into_solution();
        let x = Dense::from_fn(n, 1, |row, _| widen(x[(row, 0)]) * units[row]).unwrap();
        let error = relative_error(&x, &dense_least_squares(&unscaled, &oracle::widened(&b)));
        assert!(error <= 50.0 * epsilon::<T>(), "{error:e}");
    }
}

for_three_scalars!(
    determinants_and_inverses_in_any_units,
    updates_and_downdates_in_any_units,
    normal_equations_and_least_squares_in_any_units,
);

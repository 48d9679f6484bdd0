//! Faults that other solvers with delayed pivots have had.

use super::{Problem, for_seeds, maker, signs};
use crate::problems::{analyze, bits, executor};
use cholla::{Analysis, Error, Ldlt, Ordering};

fn real(n: usize, entries: impl IntoIterator<Item = (usize, usize, f64)>) -> Problem {
    Problem::hermitian(n, entries.into_iter().map(|(i, j, x)| (i, j, x.into())).collect())
}

fn triangle(rows: std::ops::Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    rows.clone().flat_map(move |i| (rows.start..=i).map(move |j| (i, j)))
}

#[test]
fn a_failed_pivot_holds_up_no_other_column() {
    // Dense blocks under a dense root. The first column of each has only one entry, which is in the root.
    let (blocks, width, mut entries) = (6, 50, Vec::new());
    let value = |i: usize, j: usize| if i == j { 1.0 } else { 0.005 };
    let (root, n) = (blocks * width, (blocks + 1) * width);
    for first in (0..root).step_by(width) {
        let own = triangle(first..first + width);
        entries.extend(own.map(|(i, j)| (i, j, if j == first { 0.0 } else { value(i, j) })));
        entries.push((root + first / width, first, 1.0));
    }
    entries.extend(triangle(root..n).map(|(i, j)| (i, j, value(i, j))));
    let factor = real(n, entries).factor::<f64>(Ordering::Natural);
    assert!((blocks - 1..=blocks).contains(&(factor.delayed_pivots() as usize)));
    assert_eq!(signs(&factor), [n - blocks, blocks, 0]);
}

#[test]
fn the_next_column_is_tried_as_a_partner() {
    // In each group, rows 2 and 3 make a good pivot, but have their greatest entries in rows 4 and 5, which must wait for the
    // root. The pivot of rows 0 and 1 changes no other entry, and gives every row the scale one.
    let (groups, mut entries) = (20, Vec::new());
    let (root, n) = (6 * groups, 8 * groups);
    for group in 0..groups {
        let value = |place| match place {
            (1.., 0) => 1.0,
            (3, 2) => 1e-3,
            (4, 2) | (5, 3) => 2e-3,
            _ => 0.0,
        };
        let (first, own) = (6 * group, root + 2 * group);
        entries.extend(triangle(0..6).map(|(i, j)| (first + i, first + j, value((i, j)))));
        for (i, j) in (0..2).flat_map(|i| (0..6).map(move |j| (i, j))) {
            entries.push((own + i, first + j, f64::from(j == 4 + i)));
        }
    }
    entries.extend(triangle(root..n).map(|(i, j)| (i, j, f64::from(i == j))));
    let delayed = real(n, entries).factor::<f64>(Ordering::Natural).delayed_pivots() as usize;
    assert!((groups..=2 * groups).contains(&delayed), "{delayed}");
}

#[test]
fn scales_that_drift_along_a_chain_give_no_false_solution() {
    // [0 Bᵀ; B 0] for a bidiagonal B. The matching is forced onto its small entries, so the duals grow at each link.
    for (half, ratio) in [(20, 10.0), (83, 10.0), (300, 2.0), (400, 1e3), (2000, 1.1)] {
        let links = (1..half).map(|row| (half + row, row - 1, 1.0));
        let problem =
            real(2 * half, links.chain((0..half).map(|row| (half + row, row, 1.0 / ratio))));
        for ordering in [Ordering::Auto, Ordering::Natural] {
            let (factor, maker) = (problem.factor::<f64>(ordering), &mut maker::<f64>(1));
            let [positive, negative, zero] = signs(&factor);
            assert!(positive == negative && zero <= 2, "{half}: {positive}, {negative}, {zero}");
            problem.assert_solves(&factor, maker, 1);
            let b = problem.random(maker, 1);
            match factor.solve(&problem.load::<f64>(&b)) {
                Ok(x) => assert!(problem.backward_error(&problem.without_units(&x), &b) < 1e-13),
                Err(error) => assert!(matches!(error, Error::Inconsistent { .. }), "{error}"),
            }
        }
    }
}

#[test]
fn each_factorization_has_a_scaling_of_its_own() {
    let maker = &mut maker::<f64>(4);
    let (mut entries, edges, nodes) = maker.flow(5, 1, 2.0);
    entries.retain(|entry| entry.0 + 1 < edges + nodes);
    let plain = Problem::hermitian(edges + nodes - 1, entries);
    let mut factor = plain.factor::<f64>(Ordering::Amd);
    for_seeds(20, &mut |_| {
        let problem = plain.clone().in_units(&mut maker.rng, 24.0);
        factor.refactor(&problem.matrix::<f64>()).unwrap();
        assert_eq!(signs(&factor), [edges, nodes - 1, 0]);
        let solve = |factor: &Ldlt<f64>| bits(&factor.solve(&problem.units).unwrap());
        assert_eq!(solve(&factor), solve(&problem.factor(Ordering::Amd)));
    });
}

#[test]
fn a_pivot_that_norms_make_small_is_not_null() {
    // Each row's greatest entry is one already. In other units it is [tiny 1 1; 1 1 0; 1 0 1], which is well conditioned.
    for tiny in [1e-17, 1e-20, 1e-30] {
        let problem = real(3, [(0, 0, 1.0), (1, 0, 1.0), (2, 0, 1.0), (1, 1, tiny), (2, 2, tiny)]);
        let factor = problem.factor::<f64>(Ordering::Natural);
        assert_eq!(signs(&factor), [2, 1, 0], "{tiny:e}");
        assert!((factor.log_det().unwrap() - (2.0 * tiny).ln()).abs() < 1e-9);
        // In an order where those units make the solve unstable in the given ones, a null pivot is preferred.
        for order in [[0, 1, 2], [1, 0, 2], [2, 1, 0]] {
            let factor = problem.factor::<f64>(Ordering::Given(order.to_vec()));
            problem.assert_solves(&factor, &mut maker::<f64>(1), 1);
        }
    }
}

#[test]
fn delays_stop_at_the_memory_limit() {
    // A path of zeros, each of whose rows has its partner in a second path. All wait for that one, in a dense front.
    let half = 1000;
    let with = |diagonal: f64| {
        let path = (1..2 * half).map(|row| (row, row - 1, 0.0));
        let partners = (0..half).map(|row| (2 * half - 1 - row, row, 1.0));
        real(2 * half, path.chain(partners).chain((0..half).map(|row| (row, row, diagonal))))
    };
    let (good, bad) = (with(1.0).matrix::<f64>(), with(0.0).matrix::<f64>());
    let planned = analyze(&good, Ordering::Natural, 1).factor_bytes::<f64>();
    for threads in [1, 3] {
        let (options, limit) =
            (Analysis::builder().executor(&executor(threads)), planned + planned / 4);
        let analysis =
            options.clone().ordering(Ordering::Natural).memory_limit(limit).analyze(&good).unwrap();
        let mut factor = Ldlt::builder().factor(&analysis, &good).unwrap();
        let expected = bits(&factor.solve(&vec![1.0; 2 * half]).unwrap());
        match factor.refactor(&bad) {
            Err(Error::FactorTooLarge { needed, limit: told, .. }) => {
                assert!(told == limit && needed > limit)
            }
            other => panic!("{other:?}"),
        }
        assert!(matches!(factor.inertia(), Err(Error::InvalidFactor)));
        factor.refactor(&good).unwrap();
        assert_eq!(bits(&factor.solve(&vec![1.0; 2 * half]).unwrap()), expected);
        assert!(factor.factor_bytes() <= limit);

        // An order that is free to change needs little.
        let factor = Ldlt::builder()
            .factor(&options.memory_limit(limit).analyze(&bad).unwrap(), &bad)
            .unwrap();
        assert!(signs(&factor) == [half, half, 0] && factor.stored_entries() < 30 * half as u64);
    }
}

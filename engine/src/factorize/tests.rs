//! The search for pivots in one front, against the bound that the threshold promises.

use std::ops::Range;

use cholla_kernels::general::Products;
use cholla_kernels::{Mirror, random_entry};
use cholla_scheduler::{Executor, ProgressCounter};

use super::front::{Found, Front, Pair, Tests, eliminate, workspace_len};

fn tests(threshold: f64) -> Tests<f64> {
    Tests { threshold, null: 0.0, negligible: 0.0, mirror: Mirror::Conjugate }
}

/// An entry of a symmetric matrix whose magnitudes vary widely, and whose diagonal is zero, weak or ordinary.
fn entry(seed: usize, row: usize, column: usize) -> f64 {
    let value = random_entry((seed * 101 + row.max(column)) * 103 + row.min(column)).powi(3);
    if row == column { value * [0.0, 0.01, 1.0][seed % 3] } else { value }
}

#[test]
fn a_pair_passes_if_no_row_can_exceed_the_bound() {
    let mut passed = 0;
    for seed in 0..2000 {
        let [a, b, c, m1, m2] =
            [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1)].map(|(i, j)| entry(seed, i, j));
        // Cramer's rule gives the row of L for a row (x, y) of the front.
        let row = |x: f64, y: f64| (c * x - b * y).abs().max((a * y - b * x).abs());
        let worst = row(m1, m2).max(row(m1, -m2)) / (a * c - b * b).abs();
        let pair = Pair::test([[a, b], [c, 0.0]], [m1.abs(), m2.abs()], &tests(0.3));
        assert_eq!(pair.passes, 0.3 * worst <= 1.0, "seed {seed}");
        passed += usize::from(pair.passes);
    }
    assert!((500..1500).contains(&passed), "{passed}");
}

/// A front after its elimination.
struct Factored {
    values: Vec<f64>,
    columns: Vec<u32>,
    d: Vec<[f64; 2]>,
    found: Found,
}

fn factored(seed: usize, (order, height): (usize, usize), threshold: f64) -> Factored {
    let mut values =
        Vec::from_iter((0..order * height).map(|k| entry(seed, k % height, k / height)));
    let (mut columns, mut d) = (Vec::from_iter(0..order as u32), vec![[0.0; 2]; order]);
    let front = Front {
        values: &mut values,
        stride: height,
        height,
        tested: height,
        columns: &mut columns,
        d: &mut d,
    };
    let means = (&mut vec![0.0; workspace_len(order, height)][..], Products::best());
    let found = Executor::shared().enter(true, |worker| {
        eliminate(front, tests(threshold), means, (worker, ProgressCounter::default())).unwrap()
    });
    d.truncate(found.eliminated);
    Factored { values, columns, d, found }
}

/// The magnitudes of the eigenvalues of D.
fn eigenvalues(mut d: &[[f64; 2]]) -> Vec<f64> {
    let mut all = Vec::new();
    while let Some(&[a, b]) = d.split_off_first() {
        if b == 0.0 {
            all.push(a.abs());
        } else {
            let c = d.split_off_first().unwrap()[0];
            let greater = (a + c).abs() / 2.0 + b.hypot((a - c) / 2.0);
            all.extend([greater, (a * c - b * b).abs() / greater]);
        }
    }
    all
}

/// No delayed column passes alone, or with the delayed column that holds its greatest entry.
fn assert_no_pivot_is_left(values: &[f64], (left, height): (Range<usize>, usize), threshold: f64) {
    let at = |i: usize, j: usize| values[i.min(j) * height + i.max(j)];
    let most = |j: usize, other: usize| {
        let rows = (left.start..height).filter(|&i| i != j && i != other);
        rows.map(|i| at(i, j).abs()).fold(0.0, f64::max)
    };
    for j in left.clone() {
        assert!(at(j, j).abs() < threshold * most(j, j));
        let others = left.clone().filter(|&i| i != j);
        if let Some(i) = others.max_by_key(|&i| at(i, j).abs().to_bits()) {
            let block = [[at(j, j), at(i, j)], [at(i, i), 0.0]];
            assert!(!Pair::test(block, [most(j, i), most(i, j)], &tests(threshold)).passes);
        }
    }
}

#[test]
fn the_threshold_bounds_l_and_the_factors_give_back_the_front() {
    let (mut pairs, mut delayed) = (0, 0);
    for shape @ (order, height) in [(2, 2), (4, 8), (6, 14), (12, 30), (40, 44)] {
        for (seed, threshold) in (0..36).map(|seed| (seed, [0.01, 0.1, 0.5][seed / 3 % 3])) {
            println!("{shape:?}, seed {seed}");
            let Factored { values, columns, d, found } = factored(seed, shape, threshold);
            let l = |i: usize, k: usize| if i < k { 0.0 } else { values[k * height + i] };
            let label = |i: usize| columns.get(i).map_or(i, |&own| own as usize);
            for (i, j) in (0..order).flat_map(|j| (j..height).map(move |i| (i, j))) {
                let is_left = j >= d.len();
                assert!(is_left || threshold * l(i, j).abs() <= 1.0 + 1e-12, "{}", l(i, j));
                let mut sum = if is_left { values[j * height + i] } else { 0.0 };
                for (k, &[diagonal, off]) in d.iter().enumerate() {
                    sum += l(i, k) * diagonal * l(j, k);
                    if off != 0.0 {
                        sum += off * (l(i, k + 1) * l(j, k) + l(i, k) * l(j, k + 1));
                    }
                }
                assert!((sum - entry(seed, label(i), label(j))).abs() < 1e-9);
            }
            assert_no_pivot_is_left(&values, (d.len()..order, height), threshold);
            if let sizes @ [_, ..] = &eigenvalues(&d)[..] {
                let [least, greatest] =
                    [f64::min, f64::max].map(|of| sizes.iter().copied().reduce(of).unwrap());
                let ratios = [found.least / least, greatest / found.greatest];
                assert!(ratios.iter().all(|ratio| (0.999..2.001).contains(ratio)), "{ratios:?}");
            }
            pairs += d.iter().filter(|own| own[1] != 0.0).count();
            delayed += order - d.len();
        }
    }
    assert!(pairs > 50 && delayed > 50, "{pairs} pairs, {delayed} delayed");
}

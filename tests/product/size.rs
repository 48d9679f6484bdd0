//! A factor whose offsets do not fit in 31 bits.

use crate::problems::analyze;
use cholla::{Ordering, SparseMatrix};
use std::f64::consts::PI;

/// A strip of the five-point grid fills its band in natural order. This one has 2.2e9 entries in L,
/// for only 1.1e12 operations, and ends in a supernode that is wider than a panel.
const WIDTH: usize = 512;
const LENGTH: usize = 8400;
const DIAGONAL: f64 = 4.0078125;

/// The greatest |b − A·x| over |A|·|x| + |b| in any row, from the stencil.
fn componentwise_error(x: &[f32], b: &[f32]) -> f64 {
    let error = |row: usize| {
        let (across, along) = (row % WIDTH, row / WIDTH);
        let at = |exists: bool, row: usize| if exists { f64::from(x[row]) } else { 0.0 };
        let neighbours = at(across > 0, row.wrapping_sub(1))
            + at(across + 1 < WIDTH, row + 1)
            + at(along > 0, row.wrapping_sub(WIDTH))
            + at(along + 1 < LENGTH, row + WIDTH);
        // The loads are positive, and so is x.
        let (own, load) = (DIAGONAL * f64::from(x[row]), f64::from(b[row]));
        assert!(own > 0.0);
        (load - own + neighbours).abs() / (load + own + neighbours)
    };
    (0..x.len()).map(error).fold(0.0, f64::max)
}

#[test]
#[ignore = "it needs 10 GB of memory"]
fn a_factor_with_more_than_two_to_the_31_entries_solves() {
    let n = WIDTH * LENGTH;
    let (mut starts, mut rows, mut values) = (vec![0], Vec::new(), Vec::new());
    for column in 0..n {
        let next = (column % WIDTH + 1 < WIDTH).then_some(column + 1);
        for row in
            [Some(column), next, Some(column + WIDTH).filter(|&row| row < n)].into_iter().flatten()
        {
            rows.push(row as u32);
            values.push(if row == column { DIAGONAL as f32 } else { -1.0 });
        }
        starts.push(rows.len() as u32);
    }
    let a = SparseMatrix::from_columns(n, n, starts, rows, values).unwrap();
    let analysis = analyze(&a, Ordering::Natural, 2);
    // The first line of the grid does not fill, and the last has no band under it.
    let nnz_l = n * (WIDTH + 1) - WIDTH * (WIDTH + 1) / 2 - (WIDTH - 1) * (WIDTH - 2) / 2;
    assert!(analysis.nnz_l() == nnz_l as u64 && nnz_l > 1 << 31);
    println!("{nnz_l} entries in {} bytes", analysis.factor_bytes::<f32>());
    let factor = analysis.factor(&a).unwrap();

    let line = |len: usize| (1..=len).map(move |k| 2.0 * (PI * k as f64 / (len + 1) as f64).cos());
    let across: Vec<f64> = line(WIDTH).collect();
    let logs = line(LENGTH).map(|p| across.iter().map(|q| (DIAGONAL - p - q).ln()).sum::<f64>());
    let (expected, found) = (logs.sum::<f64>(), factor.log_det().unwrap());
    println!("log det {found}, from the eigenvalues {expected}");
    assert!((found - expected).abs() <= 4.0 * n as f64 * f64::from(f32::EPSILON));

    let mut rng = fastrand::Rng::with_seed(1);
    let b = cholla::DenseMatrix::from_fn(n, 2, |_, _| 1.0 + rng.f32()).unwrap();
    let (both, one) = (factor.solve(&b).unwrap(), factor.solve(b.column(0)).unwrap());
    for (x, column) in [(&one[..], 0), (both.column(0), 0), (both.column(1), 1)] {
        let error = componentwise_error(x, b.column(column));
        println!("componentwise backward error {error:.1e}");
        assert!(error <= 32.0 * f64::from(f32::EPSILON));
    }
}

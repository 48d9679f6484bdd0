//! The kernels in scalars against plain loops: single columns, masked blocks and vectors. Complex
//! numbers show a missing conjugate.

use std::cell::Cell;

use num_complex::Complex64;

use super::Random;
use crate::vectors::{RowEntries, scaled_squares, update_residual, update_solution_and_direction};
use crate::*;

#[test]
fn a_column_updates_a_block() {
    let (random, rows) = (&mut Random(7), [5, 7, 8, 11]);
    let row_map = [9, 9, 9, 9, 0, 1, 2, 3, 4, 9, 9, 5];
    for (negative, sign) in [(false, 1.0), (true, -1.0)] {
        let (values, mut block) = (random.integers::<Complex64>(4), random.integers(4 * 6));
        let mut expected = block.clone();
        for (i, j) in (0..2).flat_map(|j| (j..4).map(move |i| (i, j))) {
            let relative_index = row_map[rows[i] as usize] + (rows[j] - 4) * 6;
            expected[relative_index as usize] -= values[i] * sign * values[j].conj();
        }
        let mut target =
            UpdateTarget { values: &mut block, stride: 6, columns: 4..8, row_map: &row_map };
        update_from_column(&mut target, Tail { values: &values, rows: &rows, negative });
        assert_eq!(block, expected);
    }
}

#[test]
fn a_column_is_finished_with_its_sign() {
    let keep_sign = |_, pivot: f64, _| Some(pivot.abs().sqrt() / pivot);
    let finish = |pivot, negative: &mut [bool]| {
        let rule = (!negative.is_empty()).then_some(&keep_sign as &PivotRule<f64>);
        let (mut factored, pivots) = ([f64::NAN; 3], &mut Pivots::default());
        let mut diagonal =
            Diagonal { first_column: 3, entries: &[20.0], pivots, rule, negative, negligible: 0.0 };
        factor_column(&[pivot, 8.0, -2.0], &mut factored, &mut diagonal, None).map(|()| factored)
    };
    assert_eq!(finish(16.0, &mut []), Ok([0.25, 2.0, -0.5]));
    assert_eq!(finish(-16.0, &mut []), Err(Pivot { column: 3, value: -16.0 }));
    assert_eq!(finish(16.0, &mut [true]), Ok([0.25, 2.0, -0.5]));
    assert_eq!(finish(-16.0, &mut [false]), Ok([0.25, -2.0, 0.5]));
}

const ORDER: usize = 23;

/// The incomplete factor of a dense lower triangle, whose zeros are the mask.
fn incomplete_factor(a: &[Vec<Complex64>]) -> Vec<Vec<Complex64>> {
    let mut l = a.to_vec();
    for i in 0..ORDER {
        for j in (0..=i).filter(|&j| a[i][j] != Complex64::ZERO) {
            let rest = a[i][j] - (0..j).map(|k| l[i][k] * l[j][k].conj()).sum::<Complex64>();
            l[i][j] = if i == j { rest.re.sqrt().into() } else { rest / l[j][j] };
        }
    }
    l
}

/// The same from the masked kernels, in blocks of this side.
fn masked_factor(a: &[Vec<Complex64>], side: usize) -> Result<Vec<Vec<Complex64>>, (usize, f64)> {
    let (mut starts, mut splits, mut columns, mut values) = (vec![0], vec![], vec![], vec![]);
    for i in 0..ORDER {
        let stored = (0..i).filter(|&j| a[i][j] != Complex64::ZERO);
        splits.push(starts[i] + stored.clone().filter(|j| j / side < i / side).count() as u32);
        columns.extend(stored.clone().map(|j| j as u32));
        values.extend(stored.map(|j| Cell::new(a[i][j])));
        starts.push(columns.len() as u32);
    }
    let diagonal = &Vec::from_iter((0..ORDER).map(|i| Cell::new(a[i][i])));
    let (starts, splits, columns, values) = (&starts, &splits, &columns, &values);
    let factor = masked::Factor { starts, splits, columns, values, diagonal };
    let mut spread = [Complex64::ZERO; ORDER];
    for top in (0..ORDER).step_by(side) {
        let result = factor.block_row(top..ORDER.min(top + side), side, &mut spread);
        assert_eq!(spread, [Complex64::ZERO; ORDER]);
        result?;
    }
    let mut l = a.to_vec();
    for i in 0..ORDER {
        for at in starts[i] as usize..starts[i + 1] as usize {
            l[i][columns[at] as usize] = values[at].get();
        }
        l[i][i] = diagonal[i].get().inv();
    }
    Ok(l)
}

#[test]
fn masked_blocks_give_the_incomplete_factor() {
    let random = &mut Random(8);
    let mut a = vec![Vec::new(); ORDER];
    for (i, row) in a.iter_mut().enumerate() {
        row.extend((0..i).map(|_| random.scalar::<Complex64>() * random.below(2) as f64));
        row.push(12.0.into());
    }
    let expected = incomplete_factor(&a).concat();
    for side in [1, 4, 7, ORDER] {
        let found = masked_factor(&a, side).unwrap().concat();
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).norm() < 1e-14), "side {side}");
        for (row, bad) in [(0, 0.0), (9, -1.0), (12, f64::INFINITY), (ORDER - 1, f64::NAN)] {
            let mut spoiled = a.clone();
            spoiled[row][row] = bad.into();
            assert_eq!(masked_factor(&spoiled, side).unwrap_err().0, row);
        }
    }
}

fn check_fused_loops<T: Scalar<Real = f64>>() {
    let random = &mut Random(9);
    for len in 0..20 {
        let [mut x, mut p, z] = [(); 3].map(|()| random.integers::<T>(len));
        let sum = |a: &[T], factor: f64, b: &[T]| {
            Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| a + T::from_f64(factor) * b))
        };
        let expected = sum(&x, -3.0, &z);
        let squares = expected.iter().map(|&r| (r * r.conj()).re()).sum::<f64>();
        assert_eq!((update_residual(&mut x, 3.0, &z), &x), (squares, &expected));
        let expected = (sum(&x, 0.5, &p), sum(&z, 4.0, &p));
        update_solution_and_direction(&mut x, &mut p, &z, [0.5, 4.0]);
        assert_eq!((x, p), expected);
    }
}

#[test]
fn fused_loops_agree_with_separate_ones() {
    check_fused_loops::<f64>();
    check_fused_loops::<Complex64>();
    // The scales are 0.5 + 0.25·6 and 0.5 + 0.25·14.
    assert_eq!(scaled_squares(&[6.0, -20.0], &[-6.0, 1.0], &[2.0, -14.0], 0.5, 0.25), 34.0);
    assert_eq!(scaled_squares(&[0.0], &[0.0], &[0.0], 0.0, 0.25), 0.0);
}

#[test]
fn sparse_rows_are_multiplied_from_either_end() {
    let random = &mut Random(10);
    let columns = Vec::from_iter((0..40).map(|_| random.below(9) as u32));
    let (values, x) = (random.integers::<Complex64>(40), random.integers::<Complex64>(9));
    let product = |start: usize, len: usize| -> Complex64 {
        (start..start + len).map(|at| values[at] * x[columns[at] as usize]).sum()
    };
    let (mut start, mut end) = (3, 35);
    let mut entries = RowEntries::new(&columns, &values, start..end);
    for len in 0..6 {
        assert_eq!(entries.first_times(len, |column| x[column]), product(start, len));
        (start, end) = (start + len, end - len);
        assert_eq!(entries.last_times(len, |column| x[column]), product(end, len));
    }
}

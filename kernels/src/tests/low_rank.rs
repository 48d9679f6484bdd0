//! Products of slivers against plain loops, and compression against matrices of known singular values.

use std::cell::Cell;

use super::{Guarded, Random};
use crate::low_rank::{compress, workspace_len};
use crate::magnitude::widen;
use crate::{Kernels, Real, Scalar, Slivers, SliversMut, UpdateTarget};

/// Whole numbers in slivers. The lanes past the last row are zero.
fn slivers<T: Scalar>(rows: usize, columns: usize, lanes: usize, random: &mut Random) -> Vec<T> {
    let mut values = random.integers(rows.next_multiple_of(lanes) * columns);
    let row_of = |at: usize| at / (lanes * columns) * lanes + at % lanes;
    (0..values.len()).filter(|&at| row_of(at) >= rows).for_each(|at| values[at] = T::ZERO);
    values
}

fn sum<T: Scalar>(count: usize, term: impl Fn(usize) -> T) -> T {
    (0..count).fold(T::ZERO, |sum, k| sum + term(k))
}

pub fn multiply_slivers<T: Scalar>(all: &[&Kernels<T>]) {
    let random = &mut Random(1);
    for (kernels, case) in all.iter().flat_map(|kernels| (0..60).map(move |case| (kernels, case))) {
        let (lanes, width) = (kernels.lanes(), 1 + random.below(if case < 3 { 256 } else { 20 }));
        let heights = [if case < 3 { 420 } else { 70 }, 30].map(|most| 1 + random.below(most));
        let stored = heights.map(|rows| slivers::<T>(rows, width, lanes, random));
        let depth = 1 + random.below(width);
        let [a, b] = [0, 1].map(|side| {
            let rows = random.below(heights[side])..heights[side];
            Slivers::new(&stored[side], heights[side], width, lanes).part(rows, depth)
        });
        let entry = |i: usize, j: usize| sum(depth, |k| a.entry(i, k) * b.entry(j, k).conj());
        let pairs = || (0..a.rows()).flat_map(|i| (0..b.rows()).map(move |j| (i, j)));

        let stride = b.rows() + 2;
        let mut values = Guarded::spoiled(heights[0].next_multiple_of(lanes) * stride);
        kernels.multiply_slivers(a, b, SliversMut { values: &mut values, stride });
        let written = SliversMut { values: &mut values, stride };
        let product = a.moved_to(&written, b.rows());
        assert!(pairs().all(|(i, j)| product.entry(i, j) == entry(i, j)), "case {case}");

        // The rows have gaps, and some are above the diagonal.
        let rows = Vec::from_iter((0..a.rows() as u32).map(|i| 9 + i + i / 11));
        let columns = Vec::from_iter((0..b.rows() as u32).map(|j| 3 + j + j / 5));
        let (row_map, stride) = (Vec::from_iter(0..500), 500);
        let mut values = Guarded::new(&vec![T::ZERO; 40 * stride]);
        let mut target =
            UpdateTarget { values: &mut values, stride, columns: 3..43, row_map: &row_map };
        kernels.subtract_product(&mut target, [a, b], [&rows, &columns]);
        for (i, j) in pairs() {
            let found = std::mem::replace(
                &mut values[(columns[j] as usize - 3) * stride + rows[i] as usize],
                T::ZERO,
            );
            assert!(rows[i] < columns[j] || found == -entry(i, j), "case {case}");
        }
        assert!(values.iter().all(|&value| value == T::ZERO), "case {case}");
    }
}

pub fn multiply_unknowns<T: Scalar>(all: &[&Kernels<T>]) {
    let random = &mut Random(2);
    for (kernels, case) in all.iter().flat_map(|kernels| (0..45).map(move |case| (kernels, case))) {
        let (lanes, rows, width) = (kernels.lanes(), 1 + random.below(60), 1 + random.below(20));
        let (stored, columns) =
            (slivers::<T>(rows, width, lanes, random), (case % 3 * lanes).max(1));
        let (a, len) =
            (Slivers::new(&stored, rows, width, lanes), rows.next_multiple_of(lanes) * columns);
        fn cells<T>(values: &mut [T]) -> &[Cell<T>] {
            Cell::from_mut(values).as_slice_of_cells()
        }

        let (mut x, mut y) = (random.integers::<T>(width * columns), Guarded::spoiled(len));
        kernels.times(a, cells(&mut x), cells(&mut y), columns);
        let expected =
            |at: usize| sum(width, |k| a.entry(at / columns, k) * x[k * columns + at % columns]);
        assert!((0..rows * columns).all(|at| y[at] == expected(at)), "case {case}");

        let (mut x, mut y) =
            (Guarded::spoiled(width * columns), random.integers::<T>(rows * columns));
        y.resize(len, T::ZERO);
        kernels.adjoint_times(a, cells(&mut x), cells(&mut y), columns);
        let expected = |at: usize| {
            sum(rows, |i| a.entry(i, at / columns).conj() * y[i * columns + at % columns])
        };
        assert!((0..width * columns).all(|at| x[at] == expected(at)), "case {case}");
    }
}

/// A matrix by columns with these singular values: a diagonal one between a few reflections.
fn with_singular_values<T: Scalar>(
    [rows, columns]: [usize; 2],
    value: impl Fn(usize) -> f64,
    random: &mut Random,
) -> Vec<T> {
    let mut block = vec![T::ZERO; rows * columns];
    (0..rows.min(columns)).for_each(|k| block[k * rows + k] = T::from_f64(value(k)));
    for [(len, step), (count, other)] in
        [[(rows, 1), (columns, rows)], [(columns, rows), (rows, 1)]].repeat(8)
    {
        let v = Vec::from_iter((0..len).map(|_| random.scalar::<T>()));
        let factor = T::Real::nearest(2.0) / sum(len, |i| v[i] * v[i].conj()).re();
        for start in (0..count).map(|line| line * other) {
            let along = sum(len, |i| v[i].conj() * block[start + i * step]).scale(factor);
            (0..len).for_each(|i| block[start + i * step] -= v[i] * along);
        }
    }
    block
}

pub fn compress_to_tolerance<T: Scalar>(all: &[&'static Kernels<T>]) {
    let (random, epsilon) = (&mut Random(3), T::Real::EPSILON.to_f64());
    let mut workspace = Guarded::spoiled(workspace_len(96));
    for (&kernels, size @ [rows, columns]) in
        all.iter().flat_map(|own| [[96, 70], [48, 101]].map(|size| (own, size)))
    {
        // The least rank is where the tail of this geometric series is the tolerance.
        let original = with_singular_values::<T>(size, |k| 0.25f64.powi(k as i32), random);
        for tolerance in [2.0, 1e-2, 1e-5, 1e-12].into_iter().filter(|&own| own > 50.0 * epsilon) {
            let (mut block, least) =
                (original.clone(), (tolerance.log(0.25)).ceil().max(0.0) as usize);
            let found =
                compress(kernels, (&mut block, rows), (tolerance, 30), &mut workspace).0.unwrap();
            let entry = |at: usize| {
                sum(found.rank, |k| {
                    found.left[k * rows + at % rows] * found.right[k * columns + at / rows].conj()
                })
            };
            let error: f64 =
                (0..block.len()).map(|at| widen(original[at] - entry(at)).norm_sqr()).sum();
            assert!(
                error.sqrt() <= 1.1 * tolerance && (least..=least + 1).contains(&found.rank),
                "{tolerance}: {}",
                found.rank
            );
        }

        // These have no low rank. The residual of the last is formed before that is found.
        let tails = [1.0, 1e-1, 3.0 * epsilon.powf(0.6)].map(|tail| {
            with_singular_values::<T>(size, |k| if k < 3 { 1.0 } else { tail }, random)
        });
        for original in tails {
            let mut block = original.clone();
            assert!(
                compress(kernels, (&mut block, rows), (100.0 * epsilon, 30), &mut workspace)
                    .0
                    .is_none()
            );
            assert!(
                block
                    .iter()
                    .zip(original)
                    .all(|(&now, was)| widen(now - was).norm() < 4.0 * epsilon)
            );
        }
        for (value, rank) in
            [(0.0, Some(0)), (1.0, Some(1)), (f64::NAN, None), (f64::INFINITY, None)]
        {
            let mut block = vec![T::from_f64(value); rows * columns];
            let (found, _) = compress(kernels, (&mut block, rows), (1e-30, 30), &mut workspace);
            assert_eq!(found.map(|found| found.rank), rank, "all {value}");
        }
    }
}

//! The dense kernels against faer, at every edge size.

use std::cell::Cell;

use faer::{Mat, Side, c64};

use super::{Guarded, Random};
use crate::*;

fn widen<T: Scalar>(value: T) -> c64 {
    c64::new(value.re().to_f64(), value.im().to_f64())
}

#[track_caller]
fn assert_close<T: Scalar>(found: T, expected: c64, terms: usize, shape: Shape) {
    let tolerance = 8.0 * terms as f64 * T::Real::EPSILON.to_f64() * expected.norm().max(1.0);
    assert!(
        (widen(found) - expected).norm() <= tolerance,
        "{found} is not {expected} in {shape:?}"
    );
}

/// A random open block with NaN wherever the kernels promise not to look, and faer's factor of it.
struct Problem<T> {
    shape: Shape,
    stride: usize,
    assembled: Vec<T>,
    l: Mat<c64>,
    /// The signs of L·S·Lᴴ, or none.
    negative: Vec<bool>,
}

impl<T: Scalar> Problem<T> {
    fn new(shape: Shape, random: &mut Random) -> Self {
        let Shape { width, height, .. } = shape;
        let stride = height.next_multiple_of(MAX_LANES);
        let mut assembled = vec![T::from_f64(f64::NAN); stride * width + MAX_LANES];
        for column in 0..width {
            assembled[column * stride + column] = T::from_f64(2.0 * width as f64);
            for row in column + 1..stride {
                assembled[column * stride + row] =
                    if row < height { random.scalar() } else { T::ZERO };
            }
        }
        let at = |row: usize, column: usize| widen(assembled[column * stride + row]);
        let triangle = Mat::from_fn(width, width, |i, j| if i >= j { at(i, j) } else { c64::ZERO });
        let top = triangle.llt(Side::Lower).unwrap().L().to_owned();
        let mut rest = Mat::from_fn(width, height - width, |j, i| at(width + i, j).conj());
        top.solve_lower_triangular_in_place(&mut rest);
        let l = Mat::from_fn(height, width, |i, j| {
            if i < width { top[(i, j)] } else { rest[(j, i - width)].conj() }
        });
        Self { shape, stride, assembled, l, negative: Vec::new() }
    }

    /// The block whose factor is the same L, with random signs.
    fn with_signs(mut self, random: &mut Random) -> Self {
        self.negative = (0..self.shape.width).map(|_| random.below(2) == 0).collect();
        let product = self.l_times_signs() * self.l.subrows(0, self.shape.width).adjoint();
        for column in 0..self.shape.width {
            for row in column..self.shape.height {
                let c64 { re, im } = product[(row, column)];
                self.assembled[column * self.stride + row] =
                    T::from_parts(Real::nearest(re), Real::nearest(im));
            }
        }
        self
    }

    fn l_times_signs(&self) -> Mat<c64> {
        Mat::from_fn(self.shape.height, self.shape.width, |i, j| {
            if self.negative.get(j) == Some(&true) { -self.l[(i, j)] } else { self.l[(i, j)] }
        })
    }

    /// Factors the first `upper` rows by potrf, and the others by trsm.
    fn finish(&self, kernels: &Kernels<T>, upper: usize) -> Result<Guarded<T>, Pivot<T::Real>> {
        let (lanes, shape) = (kernels.lanes(), Shape { height: upper, ..self.shape });
        let mut values = Guarded::spoiled(self.shape.reach(lanes));
        let entries = vec![T::Real::nearest(2.0 * shape.width as f64); shape.width];
        let keep_sign = |_, pivot: T::Real, _| Some(pivot.abs().sqrt() / pivot);
        let mut negative = vec![false; self.negative.len()];
        let mut diagonal = Diagonal {
            first_column: 100,
            entries: &entries,
            pivots: &mut Pivots::default(),
            rule: if negative.is_empty() { None } else { Some(&keep_sign) },
            negative: &mut negative,
            negligible: T::Real::MIN_POSITIVE,
        };
        kernels.potrf(
            Assembled { values: &self.assembled, stride: self.stride },
            shape,
            &mut values,
            &mut diagonal,
        )?;
        assert_eq!(negative, self.negative);
        if upper < self.shape.height {
            let (top, rest) = values.split_at_mut(shape.len(lanes));
            let assembled = [&self.assembled[upper..], &vec![T::ZERO; upper]].concat();
            let rows = self.shape.height - upper;
            kernels.trsm(
                Assembled { values: &assembled, stride: self.stride },
                rows,
                Panel { shape, values: top },
                &negative,
                T::Real::MIN_POSITIVE,
                rest,
            );
        }
        Ok(values)
    }
}

/// Every width and height up to the tallest tile and past it, and some that need several chunks.
fn shapes() -> impl Iterator<Item = Shape> {
    let narrow =
        (1..=MAX_NARROW_WIDTH).flat_map(|width| (0..=35).map(move |below| (width, below, false)));
    let short = (1..=18).flat_map(|width| (0..=17).map(move |below| (width, below, true)));
    let long = (19..=67).flat_map(|size| [(size, size % 5, true), (9 + size % 4, size, true)]);
    let large = [(MAX_WIDTH, 301, true), (12, 900, true), (131, 150, true)];
    let all = narrow.chain(short).chain(long).chain(large);
    all.map(|(width, below, packed)| Shape { width, height: width + below, packed })
}

fn check_finish<T: Scalar>(kernels: &Kernels<T>, problem: &Problem<T>, panel: Panel<T>) {
    for column in 0..panel.shape.width {
        for row in column..panel.shape.height {
            let found = panel.entry(row, column, kernels.lanes());
            assert_close(found, problem.l[(row, column)], panel.shape.width, panel.shape);
        }
    }
}

fn check_update<T: Scalar>(
    kernels: &Kernels<T>,
    problem: &Problem<T>,
    panel: Panel<T>,
    random: &mut Random,
) {
    let (shape, count) = (panel.shape, panel.shape.height - panel.shape.width);
    if count == 0 {
        return;
    }
    let gaps = [2, 6, 1000][random.below(3)];
    let mut next = 7;
    let mut next_row = |_| {
        next += if random.below(gaps) == 0 { 2 + random.below(3) as u32 } else { 1 };
        next
    };
    let below: Vec<u32> = (0..count).map(&mut next_row).collect();
    let first_column = random.below(count);
    let columns = first_column..first_column + 1 + random.below(count - first_column);
    let start = if random.below(2) == 0 {
        first_column
    } else {
        first_column + random.below(count - first_column)
    };
    let rows =
        start..if random.below(2) == 0 { count } else { start + 1 + random.below(count - start) };

    let (top, left) = (below[rows.start], below[columns.start] - 1);
    let (stride, right) = ((below[rows.end - 1] - top + 1) as usize, below[columns.end - 1] + 1);
    let row_map: Vec<u32> = (0..=next).map(|row| row.wrapping_sub(top)).collect();
    let before: Vec<T> = (0..stride * (right - left) as usize).map(|_| random.scalar()).collect();
    let mut values = Guarded::new(&before);
    let mut target =
        UpdateTarget { values: &mut values, stride, columns: left..right, row_map: &row_map };
    let upcoming = std::ptr::null();
    let source = UpdateSource { panel, below: &below, first_column, rows: rows.clone(), upcoming };
    if problem.negative.is_empty() {
        kernels.update(&mut target, &source);
    } else {
        let workspace = &mut Guarded::spoiled((count + 2 * MAX_LANES) * shape.width);
        kernels.update_signed(
            &mut target,
            &source,
            &mut Signed { middle: Middle::Signs(&problem.negative), workspace },
        );
    }

    let l = problem.l.subrows(shape.width, count);
    let product = problem.l_times_signs().subrows(shape.width, count) * l.adjoint();
    for (at, (&found, &before)) in values.iter().zip(&before).enumerate() {
        let (row, column) = (top + (at % stride) as u32, left + (at / stride) as u32);
        match (below.binary_search(&row), below.binary_search(&column)) {
            _ if row < column => {}
            (Ok(i), Ok(j)) if columns.contains(&j) => {
                assert_close(found, widen(before) - product[(i, j)], shape.width, shape)
            }
            _ => assert_eq!(found, before, "an entry outside the update changed in {shape:?}"),
        }
    }
}

fn check_substitution<T: Scalar>(
    kernels: &Kernels<T>,
    problem: &Problem<T>,
    panel: Panel<T>,
    random: &mut Random,
) {
    let Shape { width, height, packed } = panel.shape;
    let columns = ([0, 0, 0, 1, 1, 2, 3, 5][random.below(8)] * kernels.lanes()).max(1);
    let first = random.below(3);
    let row = |relative_index: usize| {
        first + if relative_index < width { relative_index } else { 2 * relative_index }
    };
    let below: Vec<u32> =
        (width..height).map(|relative_index| row(relative_index) as u32).collect();
    let cut = width.next_multiple_of(MAX_LANES);
    let parts = if packed && cut < height && random.below(2) == 0 {
        vec![0, cut, height]
    } else {
        vec![0, height]
    };
    let (top, rest) = problem.l.split_at_row(width);

    for forward in [true, false] {
        let before: Vec<T> = (0..(first + 2 * height) * columns).map(|_| random.scalar()).collect();
        let all: Vec<Cell<T>> = before.iter().copied().map(Cell::new).collect();
        let mut expected =
            Mat::from_fn(height, columns, |i, j| widen(all[row(i) * columns + j].get()));
        let (mut own, mut others) = expected.split_at_row_mut(width);
        if forward {
            top.solve_lower_triangular_in_place(&mut own);
            others -= rest * &own;
        } else {
            own -= rest.adjoint() * &others;
            top.adjoint().solve_upper_triangular_in_place(&mut own);
        }
        let own = &all[first * columns..][..width * columns];
        let negligible = T::Real::MIN_POSITIVE;
        let step = |part: &[usize]| Substitution {
            panel,
            rows: part[0]..part[1],
            below: &below,
            own,
            all: &all,
            columns,
            negligible,
        };
        match (forward, !packed && columns == 1) {
            (true, true) => forward_narrow(panel.values, width, first, &below, &all, negligible),
            (false, true) => backward_narrow(panel.values, width, first, &below, &all, negligible),
            (true, false) => parts.windows(2).for_each(|part| kernels.forward(&step(part))),
            (false, false) => parts.windows(2).rev().for_each(|part| kernels.backward(&step(part))),
        }
        for (i, j) in (0..height).flat_map(|i| (0..columns).map(move |j| (i, j))) {
            let at = row(i) * columns + j;
            assert_close(all[at].replace(before[at]), expected[(i, j)], height, panel.shape);
        }
        assert!(all.iter().map(Cell::get).eq(before), "another row changed in {:?}", panel.shape);
    }
}

/// The kernels that substitute during a factorization: all of a narrow panel, or later rows of a packed one.
fn check_probe<T: Scalar>(
    kernels: &Kernels<T>,
    problem: &Problem<T>,
    panel: Panel<T>,
    random: &mut Random,
) {
    let shape @ Shape { width, height, packed } = panel.shape;
    let first = random.below(3);
    let row = |relative_index: usize| {
        first + if relative_index < width { relative_index } else { 2 * relative_index }
    };
    let rows = Vec::from_iter((0..height).map(|relative_index| row(relative_index) as u32));
    let before: Vec<T> = (0..first + 2 * height).map(|_| random.scalar()).collect();
    let sums = Vec::from_iter(before.iter().copied().map(Cell::new));
    let mut y = Mat::from_fn(width, 1, |i, _| widen(before[row(i)]));
    let mut expected = Vec::from_iter(before.iter().map(|&sum| widen(sum)));
    let start = if packed { width.next_multiple_of(MAX_LANES).min(height) } else { width };
    if !packed {
        (0..width).for_each(|i| y[(i, 0)] += 2.0 * random_entry(row(i)));
        problem.l.subrows(0, width).solve_lower_triangular_in_place(&mut y);
        expected[first..][..width].fill(c64::ZERO);
        let mut diagonal = Diagonal {
            first_column: first,
            entries: &vec![T::Real::nearest(4.0); width],
            pivots: &mut Pivots::default(),
            rule: None,
            negative: &mut [],
            negligible: T::Real::MIN_POSITIVE,
        };
        let mut step =
            ProbeSubstitution { below: &rows[width..], sums: &sums, squares: Scalar::ZERO };
        let mut values = Guarded::spoiled(shape.reach(kernels.lanes()));
        let (assembled, probe) =
            (Assembled { values: &problem.assembled, stride: problem.stride }, Some(&mut step));
        if width == 1 && random.below(2) == 0 {
            factor_column(&assembled.values[..height], &mut values[..height], &mut diagonal, probe)
        } else {
            kernels.potrf_with_probe(assembled, shape, &mut values, &mut diagonal, probe)
        }
        .unwrap();
        let len = shape.len(kernels.lanes());
        assert!(values[..len] == panel.values[..len], "the probe changed L in {shape:?}");
        assert_close(T::from_real(step.squares), y.squared_norm_l2().into(), width, shape);
    } else if start < height {
        let upper = Shape { height: start, ..shape }.len(kernels.lanes());
        kernels.gemv(&panel.values[upper..], &sums[first..][..width], &rows[start..], &sums);
    }
    let products = &problem.l * &y;
    (start..height)
        .for_each(|relative_index| expected[row(relative_index)] -= products[(relative_index, 0)]);
    for (sum, expected) in sums.iter().zip(expected) {
        assert_close(sum.get(), expected, width, shape);
    }
}

pub fn agree_with_faer<T: Scalar>(all_kernels: &[&Kernels<T>]) {
    let random = &mut Random(1);
    for (shape, signed) in shapes().flat_map(|shape| [(shape, false), (shape, true)]) {
        let problem = Problem::<T>::new(shape, random);
        let problem = if signed { problem.with_signs(random) } else { problem };
        for kernels in all_kernels {
            let cut = shape.width.next_multiple_of(MAX_LANES).min(shape.height);
            for upper in [shape.height, if shape.packed { cut } else { shape.height }] {
                let values = problem.finish(kernels, upper).unwrap();
                let panel = Panel { shape, values: &values };
                check_finish(kernels, &problem, panel);
                check_update(kernels, &problem, panel, random);
                check_substitution(kernels, &problem, panel, random);
                if !signed {
                    check_probe(kernels, &problem, panel, random);
                }
            }
        }
    }
}

pub fn report_each_bad_pivot<T: Scalar>(all_kernels: &[&Kernels<T>]) {
    for (width, packed) in [(MAX_NARROW_WIDTH, false), (53, true)] {
        for (column, bad) in
            (0..width).zip([0.0, -1.0, f64::NAN, f64::NEG_INFINITY].into_iter().cycle())
        {
            let mut problem =
                Problem::<T>::new(Shape { width, height: 60, packed }, &mut Random(2));
            problem.assembled[column * problem.stride + column] = T::from_f64(bad);
            for kernels in all_kernels {
                assert_eq!(problem.finish(kernels, 60).unwrap_err().column, 100 + column);
            }
        }
    }
}

#[test]
fn a_layout_gives_each_entry_a_place_and_pads_only_to_whole_slivers() {
    for shape in shapes().filter(|shape| shape.height < 30) {
        let Shape { width, height, packed } = shape;
        for lanes in [1, 4, 16] {
            let mut taken = vec![false; shape.len(lanes)];
            for row in 0..height {
                for column in 0..width.min(row + 1) {
                    assert!(!std::mem::replace(&mut taken[shape.index(row, column, lanes)], true));
                }
            }
            let step = if packed { lanes } else { 1 };
            let len: usize =
                (0..height).step_by(step).map(|top| step * width.min(top + step)).sum();
            assert_eq!(
                (taken.len(), shape.reach(lanes)),
                (len, if packed { len } else { len + lanes })
            );
        }
    }
}

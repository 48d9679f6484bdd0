//! The kernels of threshold pivoting against plain loops: packing, the growth test, and updates with a block diagonal.

use super::{Guarded, Random};
use crate::*;

/// Every narrow width, and packed panels around the edges of the slivers.
fn shapes() -> impl Iterator<Item = Shape> {
    let narrow = (1..=MAX_NARROW_WIDTH).map(|width| (width, false));
    let packed = [9, 15, 16, 17, 33].map(|width| (width, true));
    let sizes = narrow.chain(packed).flat_map(|own| [0, 1, 7, 16, 37].map(|below| (own, below)));
    let all = sizes.chain([((MAX_WIDTH, true), 70)]);
    all.map(|((width, packed), below)| Shape { width, height: width + below, packed })
}

fn places(shape: Shape) -> impl Iterator<Item = (usize, usize)> {
    (0..shape.width).flat_map(move |column| (column..shape.height).map(move |row| (row, column)))
}

/// Packs columns of small integers with this diagonal entry. What lies above them is NaN.
fn packed<T: Scalar>(shape: Shape, lanes: usize, diagonal: f64, random: &mut Random) -> Guarded<T> {
    let stride = shape.height + random.below(3);
    let mut columns = vec![T::from_f64(f64::NAN); stride * shape.width];
    for (row, column) in places(shape) {
        columns[column * stride + row] =
            if row == column { T::from_f64(diagonal) } else { random.integers(1)[0] };
    }
    let mut values = Guarded::spoiled(shape.reach(lanes));
    pack(Assembled { values: &columns, stride }, shape, lanes, &mut values);
    let (mut rest, len) = (values.to_vec(), shape.len(lanes));
    for (row, column) in places(shape) {
        let entry = std::mem::replace(&mut rest[shape.index(row, column, lanes)], T::ZERO);
        assert_eq!(entry, columns[column * stride + row], "{shape:?}");
    }
    assert!(rest[..len].iter().all(|&entry| entry == T::ZERO), "the padding of {shape:?}");
    assert!(rest[len..].iter().all(|entry| !entry.is_finite()), "what follows {shape:?}");
    values
}

/// Any one entry that is too great, or NaN, fails the panel, or just the block that holds it.
pub fn test_growth<T: Scalar>(all_kernels: &[&Kernels<T>]) {
    let (random, bound) = (&mut Random(3), T::Real::nearest(100.0));
    for (kernels, shape) in
        all_kernels.iter().flat_map(|own| shapes().map(move |shape| (own, shape)))
    {
        let lanes = kernels.lanes();
        let cut = shape.width.next_multiple_of(MAX_LANES).min(shape.height);
        let passes = |values: &[T]| {
            let l = Panel { shape, values };
            if !shape.packed {
                return [is_narrow_bounded(l, bound); 2];
            }
            let later = &values[Shape { height: cut, ..shape }.len(lanes)..];
            let later =
                cut == shape.height || kernels.is_bounded(l, cut..shape.height, later, bound);
            [kernels.is_bounded(l, 0..shape.height, values, bound), later]
        };
        // The diagonal holds reciprocals, so the limit for an entry is 100/32.
        let mut values = packed::<T>(shape, lanes, 32.0, random);
        assert_eq!(passes(&values), [true; 2], "{shape:?}");
        let step = 1 + shape.width * shape.height / 150;
        for (row, column) in places(shape).filter(|place| place.0 > place.1).step_by(step) {
            let bad = T::Real::nearest([3.25, -3.25, f64::NAN, f64::INFINITY][random.below(4)]);
            let parts = if T::IS_COMPLEX && random.below(2) == 0 {
                (T::Real::ZERO, bad)
            } else {
                (bad, T::Real::ZERO)
            };
            let at = shape.index(row, column, lanes);
            let before = std::mem::replace(&mut values[at], T::from_parts(parts.0, parts.1));
            assert_eq!(
                passes(&values),
                [false, shape.packed && row < cut],
                "({row}, {column}) in {shape:?}"
            );
            values[at] = before;
        }
    }
}

pub fn update_with_blocks<T: Scalar>(all_kernels: &[&Kernels<T>]) {
    let random = &mut Random(4);
    let cases = shapes().filter(|shape| shape.height > shape.width);
    for (shape, mirror) in
        cases.flat_map(|own| [(own, Mirror::Conjugate), (own, Mirror::Transpose)])
    {
        let (width, count) = (shape.width, shape.height - shape.width);
        let mut d: Vec<[T; 2]> = random.integers(2 * width).as_chunks().0.to_vec();
        for k in 0..width {
            if k + 1 == width || k > 0 && d[k - 1][1] != T::ZERO || random.below(3) == 0 {
                d[k][1] = T::ZERO;
            }
            if mirror == Mirror::Conjugate {
                d[k][0] = T::from_real(d[k][0].re());
            }
        }
        for kernels in all_kernels {
            let (lanes, step) = (kernels.lanes(), 1 + random.below(2));
            let values = packed::<T>(shape, lanes, 1.0, random);
            let l = |row: usize, k: usize| values[shape.index(width + row, k, lanes)];
            let below = Vec::from_iter((0..count).map(|row| (step * row) as u32));
            let (first, stride) = (random.below(count), step * count);
            let end = first + 1 + random.below(count - first);
            let mut target = Guarded::new(&vec![T::ONE; stride * step * (end - first)]);
            let (row_map, columns) =
                (Vec::from_iter(0..stride as u32), (step * first) as u32..(step * end) as u32);
            let panel = Panel { shape, values: &values };
            kernels.update_signed(
                &mut UpdateTarget { values: &mut target, stride, columns, row_map: &row_map },
                &UpdateSource {
                    panel,
                    below: &below,
                    first_column: first,
                    rows: first..count,
                    upcoming: std::ptr::null(),
                },
                &mut Signed {
                    middle: Middle::Blocks(&d, mirror),
                    workspace: &mut Guarded::spoiled(SIGNED_LEN),
                },
            );
            for (i, j) in (first..end).flat_map(|j| (j..count).map(move |i| (i, j))) {
                let mut expected = T::ONE;
                for k in 0..width {
                    expected -= l(i, k) * d[k][0] * mirror.of(l(j, k));
                    if k + 1 < width {
                        expected -= l(i, k + 1) * d[k][1] * mirror.of(l(j, k));
                        expected -= l(i, k) * mirror.of(d[k][1]) * mirror.of(l(j, k + 1));
                    }
                }
                assert_eq!(
                    target[step * (j - first) * stride + step * i],
                    expected,
                    "{shape:?}, {mirror:?}"
                );
            }
        }
    }
}

#[test]
fn a_block_of_any_size_is_inverted() {
    let number = num_complex::Complex64::new;
    for (mirror, im) in [(Mirror::Conjugate, 0.0), (Mirror::Transpose, 1.0)] {
        for size in [1e-300, 1.0, 1e300] {
            let [a, b, c] =
                [number(0.5, im), number(2.0, -1.0), number(-1.0, im)].map(|x| x * size);
            let x = mirror.invert([[a, b], [c, number(0.0, 0.0)]]);
            for (x, expected) in x.chunks(2).zip([[1.0, 0.0], [0.0, 1.0]]) {
                let errors = [
                    a * x[0] + mirror.of(b) * x[1] - expected[0],
                    b * x[0] + c * x[1] - expected[1],
                ];
                assert!(errors.iter().all(|error| error.norm() < 1e-15), "{mirror:?}, {size:e}");
            }
        }
    }
}

//! Packing: columns that are factored already go into the layout of a panel.

use super::factor::Assembled;
use super::panel::{Shape, triangle};
use crate::Scalar;

/// The columns that are read side by side. More would outrun the processor's prefetcher.
const STREAMS: usize = 8;

/// Writes the lower trapezoid of `from` as a panel of this shape, for vectors of so many `lanes`.
#[inline]
pub fn pack<T: Scalar>(from: Assembled<T>, shape: Shape, lanes: usize, to: &mut [T]) {
    let Shape { width, height, packed } = shape;
    if !packed {
        for column in 0..width {
            let (upper, lower) = from.values[column * from.stride..][..height].split_at(width);
            (column..width).for_each(|row| to[triangle(row) + column] = upper[row]);
            to[triangle(width) + column * lower.len()..][..lower.len()].copy_from_slice(lower);
        }
        return;
    }
    match lanes {
        1 => pack_slivers::<T, 1>(from, shape, to),
        2 => pack_slivers::<T, 2>(from, shape, to),
        4 => pack_slivers::<T, 4>(from, shape, to),
        8 => pack_slivers::<T, 8>(from, shape, to),
        16 => pack_slivers::<T, 16>(from, shape, to),
        _ => unreachable!("a vector has 1, 2, 4, 8 or 16 lanes"),
    }
}

fn pack_slivers<T: Scalar, const LANES: usize>(from: Assembled<T>, shape: Shape, to: &mut [T]) {
    let Shape { width, height, .. } = shape;
    for first in (0..width).step_by(STREAMS) {
        for top in (first / LANES * LANES..height).step_by(LANES) {
            let (sliver, _) = to[shape.sliver_start(top / LANES, LANES)..].as_chunks_mut::<LANES>();
            for column in first..width.min(first + STREAMS).min(top + LANES) {
                let values = &from.values[column * from.stride + top..];
                if column <= top && top + LANES <= height {
                    sliver[column].copy_from_slice(&values[..LANES]);
                } else {
                    let is_held = |lane: usize| (column..height).contains(&(top + lane));
                    sliver[column] =
                        std::array::from_fn(
                            |lane| if is_held(lane) { values[lane] } else { T::ZERO },
                        );
                }
            }
        }
    }
}

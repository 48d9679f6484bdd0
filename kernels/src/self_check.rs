//! A small problem that a level's kernels must get right before they are used.
//!
//! Not every instruction set is at hand where cholla is tested, and an emulator or a compiler may
//! have a fault of its own. This costs about a tenth of a millisecond, once for each scalar type.

use std::cell::Cell;

use crate::{
    Assembled, Diagonal, Kernels, MAX_LANES, Panel, Pivots, Real, Scalar, Shape, Substitution,
    UpdateSource, UpdateTarget,
};

const HEIGHT: usize = 64;

/// Whether two sets of kernels give the same results, up to rounding.
pub(crate) fn agree<T: Scalar>(kernels: &Kernels<T>, reference: &Kernels<T>) -> bool {
    let tolerance = T::Real::EPSILON * T::Real::nearest(1000.0);
    let close = |(a, b): (&T, &T)| (*a - *b).re().abs() + (*a - *b).im().abs() <= tolerance;
    [(3, false), (19, true)].into_iter().all(|(width, packed)| {
        let shape = Shape { width, height: HEIGHT, packed };
        results(kernels, shape)
            .zip(results(reference, shape))
            .is_some_and(|(a, b)| a.iter().zip(&b).all(close))
    })
}

/// Factors a panel, and returns its update to a block with gaps, and its substitutions.
fn results<T: Scalar>(kernels: &Kernels<T>, shape: Shape) -> Option<Vec<T>> {
    let number = |seed: usize| {
        T::from_parts(
            T::Real::nearest((seed * 37 % 101) as f64 / 101.0),
            T::Real::nearest((seed % 7) as f64 / 7.0),
        )
    };
    let entry = |at: usize| {
        if at % HEIGHT == at / HEIGHT { T::from_f64(HEIGHT as f64) } else { number(at) }
    };
    let assembled: Vec<T> = (0..HEIGHT * shape.width + MAX_LANES).map(entry).collect();
    let mut values = vec![T::ZERO; shape.reach(kernels.lanes())];
    let entries = [T::Real::nearest(HEIGHT as f64); HEIGHT];
    let mut diagonal = Diagonal {
        first_column: 0,
        entries: &entries,
        pivots: &mut Pivots::default(),
        rule: None,
        negative: &mut [],
        negligible: T::Real::MIN_POSITIVE,
    };
    kernels
        .potrf(Assembled { values: &assembled, stride: HEIGHT }, shape, &mut values, &mut diagonal)
        .ok()?;
    let panel = Panel { shape, values: &values };

    let below: Vec<u32> = (shape.width as u32..HEIGHT as u32).collect();
    let row_map: Vec<u32> = (0..HEIGHT as u32).map(|row| row - row.min(3) + row / 27).collect();
    let mut results = vec![T::ZERO; 11 * HEIGHT];
    let mut target = UpdateTarget {
        values: &mut results,
        stride: HEIGHT,
        columns: below[0]..below[11],
        row_map: &row_map,
    };
    kernels.update(
        &mut target,
        &UpdateSource {
            panel,
            below: &below,
            first_column: 0,
            rows: 11..below.len(),
            upcoming: std::ptr::null(),
        },
    );

    for columns in [1, MAX_LANES].into_iter().filter(|&columns| shape.packed || columns > 1) {
        let all: Vec<Cell<T>> = (0..HEIGHT * columns).map(number).map(Cell::new).collect();
        let own = &all[..shape.width * columns];
        let step = Substitution {
            panel,
            rows: 0..HEIGHT,
            below: &below,
            own,
            all: &all,
            columns,
            negligible: T::Real::MIN_POSITIVE,
        };
        kernels.forward(&step);
        kernels.backward(&step);
        results.extend(all.iter().map(Cell::get));
    }
    Some(results)
}

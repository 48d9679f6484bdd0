//! The record of the pivots, and rules that replace them, through each way to finish a panel.

use crate::*;

/// Column 10 is the first. With `entries` on the diagonal of A, the pivots are 16, 1, 4 and 1.
const OPEN: [[f64; 4]; 4] =
    [[16.0, 4.0, 8.0, 4.0], [0.0, 2.0, 3.0, 2.0], [0.0, 0.0, 9.0, 5.0], [0.0, 0.0, 0.0, 4.0]];
const ENTRIES: [f64; 4] = [16.0, 8.0, 9.0, 8.0];

type Finished = Result<(Vec<f64>, Pivots<f64>, [bool; 4]), Pivot<f64>>;

/// The stored lower triangle by columns, from each level and layout.
fn finish_everywhere(rule: Option<&PivotRule<f64>>) -> Vec<Finished> {
    let mut assembled = [0.0; 5 * MAX_LANES];
    for (column, values) in assembled.chunks_mut(MAX_LANES).zip(OPEN) {
        column[..4].copy_from_slice(&values);
    }
    let finish = |kernels: &Kernels<f64>, packed| {
        let (shape, lanes) = (Shape { width: 4, height: 4, packed }, kernels.lanes());
        let mut values = vec![f64::NAN; shape.reach(lanes)];
        let (mut pivots, mut negative) = (Pivots::default(), [false; 4]);
        let mut diagonal = Diagonal {
            first_column: 10,
            entries: &ENTRIES,
            pivots: &mut pivots,
            rule,
            negative: if rule.is_some() { &mut negative } else { &mut [] },
            negligible: 0.0,
        };
        let assembled = Assembled { values: &assembled, stride: MAX_LANES };
        kernels.potrf(assembled, shape, &mut values, &mut diagonal)?;
        let relative = (0..4).flat_map(|j| (j..4).map(move |i| shape.index(i, j, lanes)));
        Ok((relative.map(|relative_index| values[relative_index]).collect(), pivots, negative))
    };
    let levels = Level::available().filter_map(Kernels::at);
    levels.flat_map(|kernels| [finish(kernels, false), finish(kernels, true)]).collect()
}

#[test]
fn the_first_weakest_pivot_and_the_range_of_the_diagonal_are_kept() {
    for factored in finish_everywhere(None) {
        let (l, pivots, _) = factored.unwrap();
        assert_eq!(l, [0.25, 1.0, 2.0, 1.0, 1.0, 1.0, 1.0, 0.5, 1.0, 1.0]);
        assert_eq!(pivots.weakest, Pivot { column: 11, value: 0.125 });
        assert_eq!((pivots.least_reciprocal, pivots.greatest_reciprocal), (0.25, 1.0));
    }
}

#[test]
fn a_rule_replaces_nullifies_or_refuses_a_pivot() {
    // Column 11 has a null pivot, so that 12 has the pivot 5, which becomes −1/4. That leaves 39 to 13.
    let rule = |column, pivot: f64, entry| {
        assert_eq!((pivot, entry), ([16.0, 1.0, 5.0, 39.0][column - 10], ENTRIES[column - 10]));
        Some([0.25, 0.0, -2.0, 0.5][column - 10])
    };
    for factored in finish_everywhere(Some(&rule)) {
        let (l, pivots, negative) = factored.unwrap();
        assert_eq!(l, [0.25, 1.0, 2.0, 1.0, 0.0, 0.0, 0.0, 2.0, -6.0, 0.5]);
        assert_eq!(negative, [false, false, true, false]);
        assert_eq!((pivots.least_reciprocal, pivots.greatest_reciprocal), (0.25, 2.0));
    }
    let rule = |column, pivot: f64, _| (column != 12).then(|| 1.0 / pivot.sqrt());
    for factored in finish_everywhere(Some(&rule)) {
        assert_eq!(factored.unwrap_err(), Pivot { column: 12, value: 4.0 });
    }
}

#[test]
fn a_pivot_must_be_positive_and_finite() {
    let cases =
        [(0.0, 1.0), (0.0, 0.0), (-1.0, -1.0), (-0.5, -1.0), (f64::INFINITY, f64::INFINITY)];
    for (value, entry) in cases {
        let refusal = Pivots::default().reciprocal_root(7, value, entry);
        assert_eq!(refusal, Err(Pivot { column: 7, value }));
    }
}

#[test]
fn the_weakest_pivot_does_not_depend_on_the_scale_of_its_row() {
    let mut pivots = Pivots::default();
    for (column, (ratio, entry)) in
        [(0.5, 4.0), (0.25, 1e-9), (0.125, 1e9), (0.2, 1.0)].into_iter().enumerate()
    {
        pivots.reciprocal_root(column, ratio * entry, entry).unwrap();
    }
    assert_eq!(pivots.weakest, Pivot { column: 2, value: 0.125 });
}

#[test]
fn records_merge_in_any_order() {
    let records =
        [(2, 0.5, 3.0), (9, 0.25, 1.0), (5, 0.25, 2.0)].map(|(column, value, reciprocal)| Pivots {
            weakest: Pivot { column, value },
            least_reciprocal: reciprocal,
            greatest_reciprocal: reciprocal,
        });
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let mut merged = Pivots::default();
        order.into_iter().for_each(|record| merged.merge(records[record]));
        assert_eq!(
            (merged.weakest, merged.least_reciprocal, merged.greatest_reciprocal),
            (Pivot { column: 5, value: 0.25 }, 1.0, 3.0)
        );
    }
}

/// With the identity as the diagonal block, the rows under it are stored as they come.
fn assert_negligible_entries_become_zero<T: Scalar>() {
    const ROWS: usize = 2 * MAX_LANES;
    let number = |re: f64, im: f64| T::from_parts(Real::nearest(re), Real::nearest(im));
    let given = [number(0.25, -0.5), number(-0.5, 0.25), number(-0.49, 0.0), number(3.0, 0.1)];
    let kept = [number(0.0, -0.5), number(-0.5, 0.0), T::ZERO, number(3.0, 0.0)];
    let mut values = Vec::from_iter(given.into_iter().cycle().take(ROWS + MAX_LANES));
    values[0] = T::ONE;
    for kernels in Level::available().filter_map(Kernels::<T>::at) {
        for packed in [false, true] {
            let (shape, lanes) = (Shape { width: 1, height: ROWS, packed }, kernels.lanes());
            let (mut l, negligible) = (vec![T::ZERO; shape.reach(lanes)], T::Real::nearest(0.5));
            let (entries, pivots) = (&[T::Real::ONE], &mut Pivots::default());
            let mut diagonal = Diagonal {
                first_column: 0,
                entries,
                pivots,
                rule: None,
                negative: &mut [],
                negligible,
            };
            kernels
                .potrf(Assembled { values: &values, stride: ROWS }, shape, &mut l, &mut diagonal)
                .unwrap();
            assert!((1..ROWS).all(|row| l[shape.index(row, 0, lanes)] == kept[row % 4]));
        }
    }
    for drop in [drop_negligible::<T>, dense::negligible::drop_in_chain] {
        assert_eq!(given.map(|entry| drop(entry, T::Real::nearest(0.5))), kept);
        assert_eq!(given.map(|entry| drop(entry, T::Real::ZERO)), given);
        assert!(!drop(T::from_f64(f64::NAN), T::Real::MAX).is_finite());
    }
}

#[test]
fn negligible_entries_become_zero() {
    assert_negligible_entries_become_zero::<f64>();
    assert_negligible_entries_become_zero::<f32>();
    assert_negligible_entries_become_zero::<num_complex::Complex64>();
    assert_negligible_entries_become_zero::<num_complex::Complex32>();
}

//! The checks that make the kernels safe to call. Each call is right as it stands, with nothing to
//! spare, and must panic when any one of its sizes is wrong.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::general::{Block, BlockMut, Products, Store};
use crate::kronecker::{kronmult, multiply_index, scratch_len};
use crate::*;

/// Passes `call` errors of zero, and then an error of one in each place in turn.
#[track_caller]
fn assert_checked<const SIZES: usize>(call: impl Fn([usize; SIZES])) {
    call([0; SIZES]);
    for wrong in 0..SIZES {
        let errors = std::array::from_fn(|relative_index| usize::from(relative_index == wrong));
        let outcome = catch_unwind(AssertUnwindSafe(|| call(errors)));
        assert!(outcome.is_err(), "wrong size {wrong} was taken");
    }
}

/// Scalars with more behind them, so that a missing check fails the test and does no harm.
fn ones(len: usize) -> Vec<f64> {
    let mut values = vec![1.0; len + 1024];
    values.truncate(len);
    values
}

fn in_each_layout(check: impl Fn(&Kernels<f64>, Shape)) {
    for kernels in Level::available().filter_map(Kernels::at) {
        for packed in [false, true] {
            check(kernels, Shape { width: 3, height: 16, packed });
        }
    }
}

fn potrf(
    kernels: &Kernels<f64>,
    shape: Shape,
    assembled: Assembled<f64>,
    workspace: usize,
    signs: usize,
) {
    let mut diagonal = Diagonal {
        first_column: 0,
        entries: &ones(shape.width),
        pivots: &mut Pivots::default(),
        rule: Some(&|_, _, _| Some(0.0)),
        negative: &mut vec![false; signs],
        negligible: 0.0,
    };
    kernels.potrf(assembled, shape, &mut ones(workspace), &mut diagonal).unwrap();
}

#[test]
fn potrf_and_trsm_check_their_sizes() {
    in_each_layout(|kernels, shape| {
        let reach = shape.reach(kernels.lanes());
        let spare = if shape.packed { 0 } else { kernels.lanes() };
        assert_checked(|[assembled, stride, workspace, signs]| {
            let assembled =
                Assembled { values: &ones(48 + spare - assembled), stride: 16 - stride };
            potrf(kernels, shape, assembled, reach - workspace, 3 - signs);
        });
        if shape.packed {
            assert_checked(|[assembled, stride, upper, workspace, signs, narrow]| {
                let assembled = Assembled { values: &ones(48 - assembled), stride: 16 - stride };
                let shape = Shape { packed: narrow == 0, ..shape };
                let upper = Panel { shape, values: &ones(shape.reach(kernels.lanes()) - upper) };
                kernels.trsm(
                    assembled,
                    15,
                    upper,
                    &vec![true; 3 - signs],
                    0.0,
                    &mut ones(48 - workspace),
                );
            });
        }
    });
}

#[test]
fn a_panel_may_be_as_wide_as_its_layout_allows() {
    for (widest, packed) in [(MAX_NARROW_WIDTH, false), (MAX_WIDTH, true)] {
        assert_checked(|[wider, shorter, empty]| {
            let width = (widest + wider) * (1 - empty);
            Shape { width, height: width - shorter, packed }.check(usize::MAX, 4);
        });
    }
}

#[test]
fn an_update_checks_its_sizes_and_places() {
    in_each_layout(|kernels, shape| {
        assert_checked(|[panel, below, rows, target, relative_index, map, signs]| {
            let mut row_map = Vec::from_iter(0..13 - map as u32);
            // Rows are looked up one by one only where they are not consecutive.
            row_map[12 - map] = 0;
            row_map[11] += 2 * relative_index as u32;
            let values = &mut ones(26 - target);
            let source = UpdateSource {
                panel: Panel { shape, values: &ones(shape.reach(kernels.lanes()) - panel) },
                below: &Vec::from_iter(0..13 + below as u32),
                first_column: 0,
                rows: 0..13 + rows,
                upcoming: std::ptr::null(),
            };
            kernels.update_signed(
                &mut UpdateTarget { values, stride: 13, columns: 0..2, row_map: &row_map },
                &source,
                &mut Signed {
                    middle: Middle::Signs(&vec![true; 3 - signs]),
                    workspace: &mut ones(48),
                },
            );
        });
    });
}

#[test]
fn a_substitution_checks_its_sizes_and_rows() {
    in_each_layout(|kernels, shape| {
        let lanes = kernels.lanes();
        for columns in [1, lanes].into_iter().filter(|&columns| shape.packed || columns > 1) {
            for sweep in [Kernels::forward, Kernels::backward] {
                assert_checked(|[panel, below, own, all, start, short, long, ragged]| {
                    let columns = if ragged == 1 { lanes + 1 } else { columns };
                    let unknowns = &mut ones(1024);
                    let unknowns = Cell::from_mut(&mut unknowns[..]).as_slice_of_cells();
                    let step = Substitution {
                        panel: Panel { shape, values: &ones(shape.reach(lanes) - panel) },
                        rows: start..16 - short + long * lanes,
                        below: &Vec::from_iter(3..16 - below as u32),
                        own: &unknowns[..3 * columns - own],
                        all: &unknowns[..16 * columns - all],
                        columns,
                        negligible: 0.0,
                    };
                    sweep(kernels, &step);
                });
            }
        }
    });
}

#[test]
fn blocks_and_their_products_check_their_sizes() {
    let (products, values) = (Products::<f64>::best(), ones(64));
    let block = |rows, columns| Block::new(&values, rows, columns);
    assert_checked(|[read, written, rows, columns]| {
        BlockMut::new(&mut ones(12 - written), 3, 4);
        Block::strided(&values[..18 - read], 3, 4, 5).part(1..3 + rows, 2..4 + columns);
    });
    assert_checked(|[overflow]| _ = Block::strided(&values, 1, 3, overflow << (usize::BITS - 1)));
    assert_checked(|[rows, depth, columns, depth_transposed, columns_transposed]| {
        let c = &mut ones(20);
        let (a, c) = (block(4 + rows, 3), &mut BlockMut::new(c, 4, 5));
        products.multiply(a, block(3 + depth, 5 + columns), c, Store::Set);
        let b = block(5 + columns_transposed, 3 + depth_transposed);
        products.multiply_transposed(a, b, c, Store::Set);
    });
    assert_checked(|[rows, result]| {
        products.inner(block(4 + rows, 2), block(4, 3), &mut ones(6 - result));
    });
    assert_checked(|[x]| {
        multiply_index(products, block(2, 3), 4, &ones(60 - x), &mut ones(40), Store::Set);
    });
    assert_checked(|[x, y, scratch]| {
        let factors = [block(2, 3), block(5, 4)];
        let scratch = &mut ones(scratch_len(&factors) - scratch);
        kronmult(products, &factors, &ones(12 - x), &mut ones(10 - y), Store::Set, scratch);
    });
}

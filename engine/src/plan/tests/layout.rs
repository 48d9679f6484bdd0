//! Panels, where the entries of A land in them, and which update which.

use cholla_kernels::{MAX_LANES, MAX_NARROW_WIDTH, MAX_WIDTH};
use num_complex::Complex64;

use super::{CASES, Case, owners, plan_of, rows_of};

#[test]
fn panels_cut_each_supernode_in_whole_vectors() {
    for Case { name, supernodes, plan, .. } in CASES.iter() {
        let mut infos = plan.panels.infos.iter().copied();
        for (width, rows) in supernodes {
            let mut done = 0;
            while done < *width {
                let info = infos.next().unwrap();
                let shape = info.shape();
                assert!(rows_of(plan, info) == rows[done..], "{name}");
                assert_eq!(shape.height, rows.len() - done);
                assert!(shape.width <= if shape.packed { MAX_WIDTH } else { MAX_NARROW_WIDTH });
                assert!(
                    shape.width <= MAX_LANES || shape.width * shape.height <= plan.largest_panel
                );
                done += shape.width;
                assert_eq!(info.ends_supernode(), done == *width, "{name}");
                assert!(done == *width || done < *width && shape.width.is_multiple_of(MAX_LANES));
            }
        }
        assert!(infos.next().is_none() && plan.supernodes == supernodes.len());
        for pair in plan.panels.infos.windows(2) {
            if pair[0].continues_in(pair[1]) {
                assert!(plan.panels.below(pair[0]) == rows_of(plan, pair[1]), "{name}");
            } else {
                assert!(pair[0].ends_supernode(), "{name}");
            }
        }
    }
    // One task has no blocks, and so pads no panel that can be narrow.
    let mut shapes = plan_of("small").panels.infos.iter().map(|info| info.shape());
    assert!(shapes.all(|shape| shape.packed == (shape.width > MAX_NARROW_WIDTH)));
}

#[test]
fn rows_and_relative_indices_map_to_each_other() {
    let plan = plan_of("small");
    let (panels, owners) = (&plan.panels, owners(plan));
    for &info in &panels.infos {
        let rows = rows_of(plan, info);
        assert!((0..rows.len()).all(|index| panels.row(info, index) == rows[index]));
        for row in rows[0]..panels.order() as u32 {
            assert_eq!(panels.relative_index_of(info, row), rows.binary_search(&row).ok());
            assert_eq!(panels.holding(row), owners[row as usize]);
        }
        for relative in [0..info.width(), 1..rows.len(), rows.len() - 1..rows.len()] {
            let mut row_map = vec![u32::MAX; owners.len()];
            let mut expected = row_map.clone();
            (0..).zip(&rows[relative.clone()]).for_each(|(at, &row)| expected[row as usize] = at);
            panels.map_rows(info, relative, &mut row_map);
            assert_eq!(row_map, expected);
        }
    }
}

#[test]
fn each_entry_of_the_matrix_lands_once_where_it_belongs() {
    for Case { name, problem, plan, .. } in CASES.iter() {
        let pattern = problem.matrix().pattern;
        // Each value names its position, and shows whether it was conjugated.
        let values =
            Vec::from_iter((0..pattern.indices.len()).map(|at| Complex64::new(at as f64, 1.0)));
        let mut landings = vec![None; values.len()];
        let permuted = plan.permutation.position();
        pattern.for_each_used_entry(0..pattern.order(), |position, row, column| {
            let (i, j) = (permuted[row as usize], permuted[column as usize]);
            landings[position as usize] = Some((i.max(j), i.min(j), i < j));
        });
        for (panel, &info) in plan.panels.infos.iter().enumerate() {
            let rows = rows_of(plan, info);
            for entries in plan.entries.list(panel) {
                let mut last = 0;
                entries.for_each(&values, |row, column, value| {
                    let found = Some((rows[row], rows[column], value.im < 0.0));
                    assert!(landings[value.re as usize].take() == found, "{name}");
                    last = row;
                });
                assert_eq!(entries.rows(), entries.row()..=last);
            }
        }
        assert!(landings.iter().all(Option::is_none), "{name}");
        assert_eq!(plan.diagonal, pattern.starts[..pattern.order()]);
        if *name == "solid" {
            // Three unknowns share a node, so most entries come in runs.
            assert!(2 * plan.entries.items().len() < pattern.indices.len());
        }
    }
}

#[test]
fn a_panel_is_updated_by_those_with_rows_among_its_columns() {
    for Case { name, plan, .. } in CASES.iter() {
        let owners = owners(plan);
        let mut expected = vec![Vec::new(); plan.panels.len()];
        for (source, &info) in (0..).zip(&plan.panels.infos) {
            for (relative_index, &row) in plan.panels.below(info).iter().enumerate() {
                let list: &mut Vec<(u32, u32)> = &mut expected[owners[row as usize]];
                if list.last().is_none_or(|last| last.0 != source) {
                    list.push((source, (info.below() - relative_index) as u32));
                }
            }
        }
        for (panel, expected) in expected.into_iter().enumerate() {
            let updates = plan.updates.list(panel).iter();
            let mut found = Vec::from_iter(updates.map(|update| (update.source, update.rows)));
            found.sort_unstable();
            assert!(found == expected, "{name}");
        }
    }
}

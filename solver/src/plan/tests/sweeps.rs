//! The regions of a solve, and the pruned trees of a sparse one.

use std::collections::{BTreeMap, BTreeSet};

use super::{CASES, Case, owners, paths, plan_of};
use crate::plan::{Pruned, common_runs};

#[test]
fn a_region_writes_only_its_own_rows_and_slots_which_their_owners_wait_for() {
    for Case { name, plan, .. } in CASES.iter() {
        let (regions, panels, owners) = (&plan.regions, &plan.panels, owners(plan));
        let (count, leads) = (regions.list.len(), paths(&regions.dag));
        let mut region_of = vec![None; panels.len()];
        // For each slot, the region that adds it up and the row that it stands for.
        let (mut incoming, mut end) = (BTreeMap::new(), panels.order());
        for (index, region) in regions.list.iter().enumerate() {
            assert!(region.panels.nodes().is_sorted() && leads(index, count + index));
            assert!(region.panels.nodes().all(|panel| region_of[panel].replace(index).is_none()));
            assert_eq!(std::mem::replace(&mut end, region.slots.end), region.slots.start);
            for &(slot, row) in &region.incoming {
                assert!(incoming.insert(slot, (index, row)).is_none());
            }
        }
        assert_eq!((end, incoming.len()), (regions.unknowns, end - panels.order()), "{name}");

        let mut targets = BTreeSet::new();
        for (panel, &info) in panels.infos.iter().enumerate() {
            let (region, forward) =
                (region_of[panel].unwrap(), regions.forward_rows(panels, panel, info));
            assert_eq!(forward.len(), info.below());
            for (&row, &used) in panels.below(info).iter().zip(forward) {
                let owner = region_of[owners[row as usize]].unwrap();
                if owner == region {
                    assert_eq!(used, row, "{name}");
                    continue;
                }
                assert!(regions.list[region].slots.contains(&(used as usize)), "{name}");
                assert_eq!(incoming[&used], (owner, row), "{name}");
                assert!(leads(region, owner) && leads(count + owner, count + region), "{name}");
                targets.insert((region, row));
            }
        }
        assert_eq!(targets.len(), incoming.len(), "{name}: a region has one slot for a row");
    }
}

#[test]
fn a_pruned_tree_holds_all_that_its_panels_update() {
    for plan in ["diagonal", "small", "limited", "forest"].map(plan_of) {
        let (panels, owners) = (&plan.panels, owners(plan));
        for count in [0, 1, 2, 5, 30] {
            let starts = (1..=count).map(|step| step * step * 7919 % panels.len());
            let pruned = Pruned::new(panels, &mut starts.clone()).unwrap();
            let mut expected = BTreeSet::from_iter(starts);
            for (panel, &info) in panels.infos.iter().enumerate() {
                assert_eq!(pruned.contains(panel as u32), expected.contains(&panel));
                if expected.contains(&panel) {
                    expected.extend(panels.below(info).iter().map(|&row| owners[row as usize]));
                }
            }
            assert!(pruned.panels().eq(expected));
            assert!(pruned.runs.is_sorted_by(|a, b| a.end < b.start));
        }
    }
}

#[test]
fn common_runs_are_never_empty() {
    let (runs, others) = ([0..3, 5..12, 14..15, 20..22], [3..5, 6..7, 9..16, 22..30]);
    assert_eq!(Vec::from_iter(common_runs(&runs, &others)), [6..7, 9..12, 14..15]);
    assert_eq!(Vec::from_iter(common_runs(&others, &runs)), [6..7, 9..12, 14..15]);
}

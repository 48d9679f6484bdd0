//! Building graphs and permutations, from good and bad input.

use std::collections::BTreeSet;

use super::families::{compress, random_edges};
use super::{on_threads, serially};
use crate::random::Random;
use crate::reduction::Compressed;
use crate::{Error, Form, Graph, InvalidPermutation, Pattern, Permutation};

#[test]
fn every_form_of_a_pattern_gives_the_graph_of_its_pairs() {
    for (vertices, count) in [(0, 0), (1, 2), (7, 30), (200, 900), (40_000, 200_000)] {
        let untidy = random_edges(vertices, count, &mut Random(count as u64));
        let both: BTreeSet<_> = untidy.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).collect();
        let expected: Vec<_> = both.iter().copied().filter(|(a, b)| a != b).collect();
        let lower = both.iter().copied().filter(|(column, row)| row >= column).collect();
        let upper = both.iter().copied().filter(|(column, row)| row <= column).collect();
        let forms = [
            (lower, Form::Triangle),
            (upper, Form::Triangle),
            (untidy, Form::Any),
            (both.into_iter().collect(), Form::Symmetric),
        ];
        for (threads, (entries, form)) in (1..).zip(forms) {
            let (starts, rows) = compress(vertices, &entries);
            let graph = on_threads(threads, |w| {
                Graph::new(Pattern::new(&starts, &rows, form, w).unwrap(), w)
            });
            let graph = graph.unwrap();
            let ends = |a| graph.neighbours(a).iter().map(move |&b| (a, b as usize));
            assert_eq!((0..vertices).flat_map(ends).collect::<Vec<_>>(), expected);
            assert_eq!(2 * graph.edges(), expected.len());
        }
    }
}

/// Nodes of one to four rows, of which a few lack an entry or have one more.
fn blocks_with_flaws(nodes: usize, random: &mut Random) -> (usize, BTreeSet<(usize, usize)>) {
    let mut firsts = vec![0];
    (0..nodes).for_each(|node| firsts.push(firsts[node] + 1 + random.below(4)));
    let (rows, mut both) = (firsts[nodes], BTreeSet::new());
    for (one, other) in random_edges(nodes, 2 * nodes, random)
        .into_iter()
        .chain((0..nodes).map(|node| (node, node)))
    {
        for a in firsts[one]..firsts[one + 1] {
            both.extend((firsts[other]..firsts[other + 1]).flat_map(|b| [(a, b), (b, a)]));
        }
    }
    for _ in 0..random.below(nodes / 4 + 2) {
        let (a, b) = *both.iter().nth(random.below(both.len())).unwrap();
        both.retain(|&entry| entry != (a, b) && entry != (b, a));
        let (a, b) = (random.below(rows), random.below(rows));
        both.extend([(a, b), (b, a)]);
    }
    (rows, both)
}

#[test]
fn consecutive_rows_are_merged_only_if_they_are_indistinguishable() {
    let (random, mut merged) = (&mut Random(6), [0; 5]);
    for nodes in (1..300).map(|round| 1 + round % 30) {
        let (rows, both) = blocks_with_flaws(nodes, random);
        let part = |keep: &dyn Fn(usize, usize) -> bool| {
            Vec::from_iter(both.iter().copied().filter(|&(a, b)| keep(a, b)))
        };
        let (half, stray) = (rows / 2, *both.first().unwrap());
        let forms = [
            (part(&|column, row| row >= column), Form::Triangle),
            (part(&|column, row| row <= column), Form::Triangle),
            (part(&|_, _| true), Form::Symmetric),
            // Each half of the rows keeps another triangle.
            (
                part(&|column, row| {
                    if row.max(column) < half { row >= column } else { row <= column }
                }),
                Form::Any,
            ),
            ([part(&|column, row| row >= column), vec![stray]].concat(), Form::Any),
        ];
        for (count, (entries, form)) in merged.iter_mut().zip(forms) {
            let ((starts, indices), last) = (compress(rows, &entries), [random.below(rows) as u32]);
            let found = serially(|w| {
                Compressed::of_nodes(Pattern::new(&starts, &indices, form, w).unwrap(), &last, w)
            })
            .unwrap();
            let members = |node: u32| {
                found.members.as_ref().map_or(vec![node], |all| all.list(node as usize).to_vec())
            };
            let mut expanded = BTreeSet::new();
            for node in 0..found.weights.len() as u32 {
                for &other in found.graph.neighbours(node as usize).iter().chain([&node]) {
                    members(node).iter().for_each(|&a| {
                        expanded.extend(members(other).iter().map(|&b| (a as usize, b as usize)))
                    });
                }
            }
            assert!(
                expanded.iter().filter(|(a, b)| a != b).eq(both.iter().filter(|(a, b)| a != b)),
                "{form:?}: {entries:?}"
            );
            assert_eq!(members(found.last[0]), last);
            *count += usize::from(found.members.is_some());
        }
    }
    assert!(merged.iter().all(|&count| count > 200), "{merged:?}");
}

#[test]
fn broken_patterns_are_refused() {
    let build = |starts: &[u32], rows: &[u32]| {
        serially(|worker| Pattern::new(starts, rows, Form::Any, worker)).unwrap_err()
    };
    assert_eq!(build(&[], &[]), Error::InvalidStarts);
    assert_eq!(build(&[0, 2, 1], &[0, 1]), Error::InvalidStarts);
    assert_eq!(build(&[0, 1, 3], &[0, 1]), Error::InvalidStarts);
    assert_eq!(build(&[0, 1, 2], &[0, 2]), Error::RowOutOfRange { row: 2, rows: 2 });
}

#[test]
fn a_permutation_lists_each_row_once() {
    assert_eq!(Permutation::new(vec![2, 0, 1]).unwrap().position(), [1, 2, 0]);
    assert_eq!(Permutation::new(vec![1, 1]), Err(InvalidPermutation::Repeated { row: 1 }));
    let error = Permutation::new(vec![0, 2]).unwrap_err();
    assert_eq!(error.to_string(), "row 2, counted from 0, does not exist: there are 2 rows");
}

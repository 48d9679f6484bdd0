//! Building graphs and permutations, from good and bad input.

use std::collections::BTreeSet;

use super::families::{compress, random_edges};
use super::{on_threads, serially};
use crate::random::Random;
use crate::{Error, Graph, InvalidPermutation, Permutation};

#[test]
fn every_form_of_a_pattern_gives_the_graph_of_its_pairs() {
    for (vertices, count) in [(0, 0), (1, 2), (7, 30), (200, 900), (40_000, 200_000)] {
        let untidy = random_edges(vertices, count, &mut Random(count as u64));
        let both: BTreeSet<_> = untidy.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).collect();
        let expected: Vec<_> = both.iter().copied().filter(|(a, b)| a != b).collect();
        let lower = both.iter().copied().filter(|(column, row)| row >= column).collect();
        let upper = both.iter().copied().filter(|(column, row)| row <= column).collect();
        for (threads, entries) in (1..).zip([lower, upper, untidy, both.into_iter().collect()]) {
            let (starts, rows) = compress(vertices, &entries);
            let graph =
                on_threads(threads, |w| Graph::from_compressed(vertices, &starts, &rows, w));
            let graph = graph.unwrap();
            let ends = |a| graph.neighbours(a).iter().map(move |&b| (a, b as usize));
            assert_eq!((0..vertices).flat_map(ends).collect::<Vec<_>>(), expected);
            assert_eq!(2 * graph.edges(), expected.len());
        }
    }
}

#[test]
fn broken_patterns_are_refused() {
    let build = |vertices, starts: &[u32], rows: &[u32]| {
        serially(|worker| Graph::from_compressed(vertices, starts, rows, worker)).unwrap_err()
    };
    assert_eq!(build(2, &[0, 1], &[0]), Error::InvalidStarts);
    assert_eq!(build(2, &[0, 2, 1], &[0, 1]), Error::InvalidStarts);
    assert_eq!(build(2, &[0, 1, 3], &[0, 1]), Error::InvalidStarts);
    assert_eq!(build(2, &[0, 1, 2], &[0, 2]), Error::RowOutOfRange { row: 2, rows: 2 });
    assert!(matches!(build(1 << 31, &[0], &[]), Error::TooLarge { what: "rows", .. }));
}

#[test]
fn a_permutation_lists_each_row_once() {
    assert_eq!(Permutation::new(vec![2, 0, 1]).unwrap().position(), [1, 2, 0]);
    assert_eq!(Permutation::new(vec![1, 1]), Err(InvalidPermutation::Repeated { row: 1 }));
    let error = Permutation::new(vec![0, 2]).unwrap_err();
    assert_eq!(error.to_string(), "row 3 does not exist: there are 2 rows");
}

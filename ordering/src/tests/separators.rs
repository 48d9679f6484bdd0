//! Separators separate, and minimum cuts are minimal.

use super::families::{self, Edges, graph, grid_edges, random_edges};
use super::serially;
use crate::Graph;
use crate::dissection::{Cut, Effort, SEPARATOR, Sources, Weighted, bisect, lightest_in_band};
use crate::random::Random;

fn separates(graph: &Graph, labels: &[u8]) -> bool {
    let crosses =
        |a: usize| graph.neighbours(a).iter().any(|&b| labels[a] + labels[b as usize] == 1);
    !(0..graph.vertices()).any(crosses)
}

fn cut_of(labels: Vec<u8>, weights: &[u32]) -> Cut {
    let mut sizes = [0; 3];
    labels.iter().zip(weights).for_each(|(&label, weight)| sizes[usize::from(label)] += weight);
    let separator = (0..labels.len() as u32).filter(|&v| labels[v as usize] == SEPARATOR).collect();
    Cut { labels, separator, sizes }
}

fn check(graph: Weighted, mut cut: Cut) -> [u32; 3] {
    assert!(separates(graph.graph, &cut.labels));
    cut.separator.sort_unstable();
    let expected = cut_of(cut.labels, graph.weights);
    assert_eq!((cut.separator, cut.sizes), (expected.separator, expected.sizes));
    cut.sizes
}

fn bisected(graph: Weighted, sources: Sources, reuse: usize) -> [u32; 3] {
    let found = serially(|w| {
        bisect(
            graph,
            &mut Vec::new(),
            sources,
            Effort::Full(reuse),
            &mut Random(0),
            Default::default(),
            w,
        )
    });
    check(graph, found.unwrap().0)
}

#[test]
fn separators_separate() {
    let random = &mut Random(5);
    for size in [4, 9, 70, 300, 2500] {
        for (_, graph) in families::all(size, random) {
            for sources in [Sources::Both, Sources::Frontiers, Sources::Multilevel] {
                let heaviest = [1, 9][random.below(2)];
                let weight = |_| 1 + random.below(heaviest) as u32;
                let weights: Vec<u32> = (0..graph.vertices()).map(weight).collect();
                bisected(Weighted::new(&graph, &weights), sources, [1, 1_000_000][random.below(2)]);
            }
        }
    }
}

#[test]
fn a_planted_separator_is_found() {
    let (half, random) = (40_000, &mut Random(6));
    let mut edges: Edges = grid_edges(&[200, 200]);
    edges.extend(grid_edges(&[200, 200]).iter().map(|&(a, b)| (a + half, b + half)));
    for bridge in 2 * half..2 * half + 5 {
        edges.extend((0..8).map(|end| (bridge, end % 2 * half + random.below(half))));
    }
    let (graph, weights) = (graph(2 * half + 5, &edges), vec![1; 2 * half + 5]);
    let sizes = bisected(Weighted::new(&graph, &weights), Sources::Both, 1);
    assert_eq!(sizes, [half as u32, half as u32, 5]);
}

#[test]
fn the_cut_in_a_band_is_the_lightest_of_all() {
    let (vertices, random) = (9, &mut Random(7));
    for _ in 0..60 {
        // Vertex 0 is side 0 and vertex 1 is side 1; the band is all the others.
        let mut edges = random_edges(vertices, 16, random);
        edges.retain(|&(a, b)| a + b != 1);
        let graph = graph(vertices, &edges);
        let weights: Vec<u32> = (0..vertices).map(|_| 1 + random.below(5) as u32).collect();
        let labelling = |code: u32| {
            let inner = (0..vertices as u32 - 2).map(|digit| (code / 3u32.pow(digit) % 3) as u8);
            [0, 1].into_iter().chain(inner).collect::<Vec<u8>>()
        };
        let count = 3u32.pow(vertices as u32 - 2);
        let cuts = (0..count).map(labelling).filter(|labels| separates(&graph, labels));
        let lightest = cuts.map(|labels| cut_of(labels, &weights).sizes[2]).min();

        let (weighted, all) =
            (Weighted::new(&graph, &weights), cut_of(labelling(count - 1), &weights));
        let found = lightest_in_band(weighted, &all, [0, 0]).unwrap().unwrap();
        assert_eq!(Some(check(weighted, found)[2]), lightest);
    }
}

//! Clusters are compact, and leave the supernodes as they are.

use super::families::{graph, random_edges};
use super::on_threads;
use crate::random::Random;
use crate::{Graph, Method, Options, SupernodeTree, order};

const SIDE: usize = 30;

/// The tree with clusters of this width, and the supernodes that have no compact ones.
fn clustered(graph: &Graph, width: u32, threads: usize) -> (SupernodeTree, Vec<usize>) {
    on_threads(threads, |worker| {
        let options = Options { method: Method::NestedDissection, ..Options::default() };
        let mut tree =
            SupernodeTree::new(order(graph.pattern(), &options, worker).unwrap(), 1, worker)
                .unwrap();
        let crowded = tree.cluster(graph, &vec![width; tree.len()], usize::MAX, worker).unwrap();
        (tree, crowded)
    })
}

#[test]
fn the_clusters_of_a_cube_are_about_as_small_as_discs() {
    let steps = [1, SIDE, SIDE * SIDE];
    let neighbours = |v: usize| {
        steps
            .into_iter()
            .filter(move |step| !(v / step).is_multiple_of(SIDE))
            .map(move |step| (v, v - step))
    };
    let cube = graph(SIDE.pow(3), &Vec::from_iter((0..SIDE.pow(3)).flat_map(neighbours)));
    let (tree, crowded) = clustered(&cube, 48, 1);
    assert!(tree == clustered(&cube, 48, 3).0);
    let root = tree.len() - 1;
    assert!(tree.columns(root).len() > 600 && !crowded.contains(&root));

    // The mean squared distance between two points of a disc is its area over π. On a diagonal plane each has the area √3.
    let square = |a: u32, b: u32| {
        steps
            .map(|step| (a as usize / step % SIDE).abs_diff(b as usize / step % SIDE).pow(2))
            .iter()
            .sum::<usize>()
    };
    let clusters = tree.permutation().order()[tree.columns(root)].chunks_exact(48);
    let pairs = clusters
        .clone()
        .flat_map(|own| own.iter().flat_map(move |&a| own.iter().map(move |&b| square(a, b))));
    let mean = pairs.sum::<usize>() as f64 / (clusters.len() * 48 * 48) as f64;
    assert!(mean < 1.5 * 48.0 * 3f64.sqrt() / std::f64::consts::PI, "{mean}");

    let (permutation, first_columns, _, rows) = tree.into_parts();
    assert!(SupernodeTree::from_parts(&cube, permutation, first_columns, rows).is_ok());
}

#[test]
fn a_random_graph_has_no_compact_clusters() {
    let random = graph(3000, &random_edges(3000, 15_000, &mut Random(1)));
    let (tree, crowded) = clustered(&random, 128, 1);
    let widest = (0..tree.len()).max_by_key(|&node| tree.columns(node).len()).unwrap();
    assert!(tree.columns(widest).len() > 800 && crowded.contains(&widest));
}

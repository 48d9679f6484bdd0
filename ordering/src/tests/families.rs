//! Graphs of many shapes.

use super::serially;
use crate::random::Random;
use crate::{Form, Graph, Pattern};

pub(super) type Edges = Vec<(usize, usize)>;

/// The pattern with an entry for each `(column, row)`, in the order listed.
pub(super) fn compress(vertices: usize, entries: &[(usize, usize)]) -> (Vec<u32>, Vec<u32>) {
    let mut entries = entries.to_vec();
    entries.sort_by_key(|&(column, _)| column);
    let start = |column| entries.partition_point(|entry| entry.0 < column) as u32;
    ((0..=vertices).map(start).collect(), entries.iter().map(|entry| entry.1 as u32).collect())
}

pub(super) fn graph(vertices: usize, edges: &[(usize, usize)]) -> Graph {
    let (starts, indices) = compress(vertices, edges);
    serially(|worker| {
        Graph::new(Pattern::new(&starts, &indices, Form::Any, worker).unwrap(), worker)
    })
    .unwrap()
}

pub(super) fn random_edges(vertices: usize, count: usize, random: &mut Random) -> Edges {
    (0..count).map(|_| (random.below(vertices), random.below(vertices))).collect()
}

/// New vertices from `points` on, each joined to so many random vertices below that.
pub(super) fn tie(
    points: usize,
    sizes: impl IntoIterator<Item = usize>,
    random: &mut Random,
) -> Edges {
    let ends = (points..).zip(sizes).flat_map(|(hub, size)| vec![hub; size]);
    ends.map(|hub| (random.below(points), hub)).collect()
}

pub(super) fn shuffled(count: usize, random: &mut Random) -> Vec<u32> {
    let mut order: Vec<u32> = (0..count as u32).collect();
    (1..count).for_each(|index| order.swap(index, random.below(index + 1)));
    order
}

/// The nearest-neighbour stencil on a box.
pub(super) fn grid_edges(sides: &[usize]) -> Edges {
    let (vertices, mut stride, mut edges) = (sides.iter().product(), 1, Edges::new());
    for side in sides {
        let inner = (0..vertices).filter(|vertex| vertex / stride % side + 1 < *side);
        edges.extend(inner.map(|vertex| (vertex, vertex + stride)));
        stride *= side;
    }
    edges
}

pub(super) fn grid(sides: &[usize]) -> Graph {
    graph(sides.iter().product(), &grid_edges(sides))
}

pub(super) fn forest(vertices: usize, random: &mut Random) -> Graph {
    let mut edges: Edges = (1..vertices).map(|vertex| (vertex, random.below(vertex))).collect();
    edges.retain(|_| random.below(20) > 0);
    graph(vertices, &edges)
}

/// One to four unknowns at each node of a random graph, numbered at random.
fn with_supervariables(vertices: usize, random: &mut Random) -> Graph {
    let nodes = vertices.div_ceil(3);
    let mut members = vec![Vec::new(); nodes];
    (0..vertices).for_each(|vertex| members[random.below(nodes)].push(vertex));
    let mut links = random_edges(nodes, 2 * nodes, random);
    links.extend((0..nodes).map(|node| (node, node)));
    let mut edges = Edges::new();
    for (one, other) in links {
        members[one].iter().for_each(|&a| edges.extend(members[other].iter().map(|&b| (a, b))));
    }
    graph(vertices, &edges)
}

/// Three consecutive unknowns at each node of a random graph.
fn with_nodes(vertices: usize, random: &mut Random) -> Graph {
    let nodes = vertices / 3;
    let links = random_edges(nodes, 2 * nodes, random)
        .into_iter()
        .chain((0..nodes).map(|node| (node, node)));
    let edges =
        links.flat_map(|(a, b)| (0..9).map(move |entry| (3 * a + entry / 3, 3 * b + entry % 3)));
    graph(3 * nodes, &edges.collect::<Edges>())
}

/// A graph of each family, with about `size` vertices.
pub(super) fn all(size: usize, random: &mut Random) -> Vec<(&'static str, Graph)> {
    let (side, small) = (size.isqrt(), size.min(150));
    let clique: Edges = (0..small).flat_map(|a| (0..a).map(move |b| (a, b))).collect();
    let mut bordered = grid_edges(&[side, side]);
    bordered.extend((0..3 * side * side).map(|index| (side * side + index % 3, index / 3)));
    let mut islands = grid_edges(&[side, side]);
    islands.retain(|&(_, head)| head / side % 7 > 0 && random.below(10) > 0);
    let mut power_law = vec![(0, 0)];
    for vertex in (0..3 * size).map(|index| index / 3) {
        let (tail, head) = power_law[random.below(power_law.len())];
        power_law.push((vertex, if random.below(2) == 0 { tail } else { head }));
    }
    let mut tied = grid_edges(&[side, side]);
    tied.extend(tie(side * side, (2..14).map(|tier| side * side / tier), random));
    vec![
        ("no edges", graph(size, &[])),
        ("chain", grid(&[size])),
        ("star", graph(size, &(0..size).map(|vertex| (0, vertex)).collect::<Edges>())),
        ("clique", graph(small, &clique)),
        ("forest", forest(size, random)),
        ("sparse", graph(size, &random_edges(size, 3 * size / 2, random))),
        ("random", graph(size, &random_edges(size, 4 * size, random))),
        ("supervariables", with_supervariables(size, random)),
        ("nodes", with_nodes(size, random)),
        ("grid", grid(&[side, side])),
        ("bordered", graph(side * side + 3, &bordered)),
        ("tied", graph(side * side + 12, &tied)),
        ("islands", graph(side * side, &islands)),
        ("power law", graph(size, &power_law[1..])),
    ]
}

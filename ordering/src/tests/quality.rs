//! The operations on graphs that mislead a search, against an order known from their construction
//! and, where it is built, against METIS.

use cholla_scheduler::ProgressCounter;

use super::families::{self, Edges, graph, grid_edges, random_edges, shuffled, tie};
use super::{on_threads, reference, serially};
use crate::cost::Cost;
use crate::minimum_degree::{Score, bits, on_quotient_graph};
use crate::random::Random;
use crate::{Graph, Method, Options, Permutation, order};

fn operations(graph: &Graph, method: Method, reuse: usize) -> f64 {
    serially(|worker| {
        order(graph.pattern(), &Options { method, reuse, ..Options::default() }, worker)
    })
    .unwrap()
    .flops()
}

/// George's dissection of a box, numbered as by `grid_edges`: always across its longest side.
fn geometric_order(sides: &[usize]) -> Vec<usize> {
    fn dissect(points: Vec<usize>, sides: &[usize], order: &mut Vec<usize>) {
        let (Some(&first), Some(&last)) = (points.first(), points.last()) else { return };
        let at = |point: usize, axis| point / sides[..axis].iter().product::<usize>() % sides[axis];
        let axis = (0..sides.len()).max_by_key(|&axis| at(last, axis) - at(first, axis)).unwrap();
        let middle = (at(first, axis) + at(last, axis)) / 2;
        let part = |side| points.iter().copied().filter(move |&p| at(p, axis).cmp(&middle) == side);
        dissect(part(std::cmp::Ordering::Less).collect(), sides, order);
        dissect(part(std::cmp::Ordering::Greater).collect(), sides, order);
        order.extend(part(std::cmp::Ordering::Equal));
    }
    let mut order = Vec::new();
    dissect((0..sides.iter().product()).collect(), sides, &mut order);
    order
}

/// Numbers the vertices at random. Then `auto` and `nd` must come within twice the operations of
/// the `known` order and of METIS, and `amd` within the factor stated, if any.
fn check(name: &str, edges: &Edges, known: &[usize], for_amd: Option<f64>) {
    let ids = shuffled(known.len(), &mut Random(1));
    let rename = |&(a, b): &(usize, usize)| (ids[a] as usize, ids[b] as usize);
    let graph = graph(known.len(), &edges.iter().map(rename).collect::<Edges>());
    let known = Permutation::new(known.iter().map(|&vertex| ids[vertex]).collect()).unwrap();
    let mut best = operations(&graph, Method::Given(known), 1);
    if cfg!(feature = "metis") {
        let metis = operations(&graph, Method::Metis, 1);
        assert!(metis < 6.0 * best, "{name} by METIS: {}", metis / best);
        best = best.min(metis);
    }
    let mut searches =
        vec![(Method::Auto, 1, 2.0), (Method::Auto, 10, 2.0), (Method::NestedDissection, 1, 2.0)];
    searches.extend(for_amd.map(|factor| (Method::Amd, 1, factor)));
    for (method, reuse, factor) in searches {
        let ratio = operations(&graph, method.clone(), reuse) / best;
        assert!(ratio < factor, "{name} by {method:?} for {reuse} factorizations: {ratio}");
    }
}

#[test]
fn rows_that_are_nearly_dense_cost_no_more_than_ordering_them_last() {
    let (side, random) = (160, &mut Random(1));
    let points = side * side;
    let mut tied = |tiers: &[(usize, usize)]| {
        let sizes = tiers.iter().flat_map(|&(count, size)| vec![size; count]);
        tie(points, sizes, random)
    };
    let district = |point: usize| point % side / 20 * 8 + point / side / 20;
    let borders = [
        ("a few ties", tied(&[(12, 1200)])),
        ("many ties", tied(&[(150, 150)])),
        ("tiers", tied(&[(2, 20_000), (8, 1200), (30, 300), (60, 40)])),
        ("groups", (0..points).map(|point| (point, points + random.below(52))).collect()),
        ("districts", (0..points).map(|point| (point, points + district(point))).collect()),
    ];
    for (name, mut edges) in borders {
        let vertices = 1 + edges.iter().map(|&(a, b)| a.max(b)).max().unwrap();
        edges.extend(grid_edges(&[side, side]));
        let mut known = geometric_order(&[side, side]);
        known.extend(points..vertices);
        check(name, &edges, &known, Some(3.0));
    }
}

#[test]
fn long_rows_need_not_come_last() {
    // A series with an effect for each of its periods.
    let (periods, length) = (16, 2500);
    let points = periods * length;
    let mut edges = grid_edges(&[points]);
    edges.extend((0..points).map(|point| (point, points + point / length)));
    let period = |index| (index * length..(index + 1) * length).chain([points + index]);
    check("periods", &edges, &(0..periods).flat_map(period).collect::<Vec<_>>(), Some(2.0));

    let band = (0..1600).flat_map(|a: usize| (a.saturating_sub(205)..a).map(move |b| (a, b)));
    let graph = graph(1600, &band.collect::<Edges>());
    let natural = operations(&graph, Method::Natural, 1);
    assert!(operations(&graph, Method::Amd, 1) < 1.1 * natural);
}

#[test]
fn hubs_among_themselves_get_a_good_order() {
    // Each point is seen by eight cameras that are close together on a track.
    let (points, cameras, random) = (30_000, 800, &mut Random(2));
    let mut edges = Edges::new();
    for point in 0..points {
        let first = points + random.below(cameras - 20);
        edges.extend((0..8).map(|_| (point, first + random.below(21))));
    }
    check("cameras", &edges, &(0..points + cameras).collect::<Vec<_>>(), Some(2.0));
}

#[test]
fn a_social_network_is_left_to_minimum_degree() {
    let (size, random) = (40_000, &mut Random(7));
    let mut popular =
        |vertex: usize| (vertex, random.below(1000).pow(3) * vertex / 1000usize.pow(3));
    let edges = (1..size).chain((1..size).step_by(10)).map(&mut popular).collect::<Edges>();
    let graph = graph(size, &edges);
    assert!(operations(&graph, Method::Auto, 1) < 1.1 * operations(&graph, Method::Amd, 1));
}

#[test]
fn a_solid_with_a_hub_in_each_cell_is_dissected() {
    let cell = |point: usize| point % 28 / 4 + 7 * (point / 28 % 28 / 4 + 7 * (point / 784 / 4));
    let (points, mut edges) = (28 * 784, grid_edges(&[28; 3]));
    edges.extend((0..points).map(|point| (point, points + cell(point))));
    let graph = graph(points + 343, &edges);
    assert!(
        operations(&graph, Method::Auto, 1) < 1.3 * operations(&graph, Method::NestedDissection, 1)
    );
}

#[test]
fn long_edges_do_not_hide_a_mesh() {
    let (side, random) = (300, &mut Random(3));
    let mut edges = random_edges(side * side, 2200, random);
    let mut is_last = vec![false; side * side];
    edges.iter().for_each(|&(end, _)| is_last[end] = true);
    edges.extend(grid_edges(&[side, side]));
    let mut known = geometric_order(&[side, side]);
    known.sort_by_key(|&vertex| is_last[vertex]);
    check("long edges", &edges, &known, None);
}

#[test]
fn a_solid_behind_a_narrow_neck_is_dissected() {
    let (strip, sides) = (6 * 3000, [10; 4]);
    let mut edges = grid_edges(&[6, 3000]);
    edges.extend(grid_edges(&sides).iter().map(|&(a, b)| (strip + a, strip + b)));
    edges.push((strip - 1, strip));
    let joined = graph(strip + 10_000, &edges);
    let alone = operations(&graph(10_000, &grid_edges(&sides)), Method::NestedDissection, 1);
    for method in [Method::Auto, Method::NestedDissection] {
        assert!(operations(&joined, method, 1) < 1.5 * alone);
    }
}

#[test]
fn minimum_degree_forms_the_true_cliques_around_hubs() {
    let random = &mut Random(4);
    for _ in 0..60 {
        let (plain, hubs) = (200 + random.below(400), 1 + random.below(25));
        let sizes: Vec<_> = (0..hubs).map(|_| 30 + random.below(plain / 3)).collect();
        let mut edges = tie(plain, sizes, random);
        edges.extend(random_edges(plain + hubs, random.below(2 * plain), random));
        edges.extend(random_edges(hubs, hubs, random).iter().map(|&(a, b)| (plain + a, plain + b)));
        let (graph, ones) = (graph(plain + hubs, &edges), vec![1; plain + hubs]);
        let free = plain + random.below(hubs + 1);
        for score in [Score::Degree, Score::MeanFill] {
            let mut greedy =
                on_quotient_graph(&graph, &ones, free, score, ProgressCounter::default()).unwrap();
            greedy.order.extend(free as u32..(plain + hubs) as u32);
            let columns = &reference::factor(&graph, &greedy.order, 0)[..free];
            // Vertices that are eliminated together count as one dense block, which bounds their columns.
            let entries = columns.iter().map(|rows| rows.len() as u64 + 1).sum::<u64>();
            assert!((entries..entries + entries / 50).contains(&greedy.cost.entries));
        }
    }
}

#[test]
fn both_kinds_of_minimum_degree_know_their_cost_and_are_about_as_good() {
    let (random, mut log_ratio, mut compared) = (&mut Random(6), 0.0, 0.0);
    for size in [1, 2, 7, 63, 64, 65, 130, 500] {
        for (family, graph) in families::all(size, random) {
            let vertices = graph.vertices();
            let unequal = Vec::from_iter((0..vertices).map(|_| 1 + random.below(7) as u32));
            for (weights, score) in [
                (vec![3; vertices], Score::Degree),
                (vec![1; vertices], Score::MeanFill),
                (unequal, Score::MeanFill),
            ] {
                let free = vertices - random.below(vertices / 5 + 1);
                let true_cost = |order: &[u32], with_halo: bool| {
                    let whole =
                        Vec::from_iter(order.iter().copied().chain(free as u32..vertices as u32));
                    let mut cost = Cost::default();
                    for (&vertex, rows) in order.iter().zip(reference::factor(&graph, &whole, 0)) {
                        let rows =
                            rows.into_iter().filter(|&row| with_halo || (row as usize) < free);
                        cost += Cost::of_block(
                            weights[vertex as usize],
                            rows.map(|row| weights[whole[row as usize] as usize]).sum(),
                        );
                    }
                    cost.entries
                };
                let listed =
                    on_quotient_graph(&graph, &weights, free, score, ProgressCounter::default())
                        .unwrap();
                assert!(
                    listed.cost.entries >= true_cost(&listed.order, true),
                    "{family} of {size}"
                );
                let Some(exact) = bits::order(&graph, &weights, free, score).unwrap() else {
                    continue;
                };
                assert_eq!(exact.cost.entries, true_cost(&exact.order, true), "{family} of {size}");
                assert_eq!(
                    exact.inner_cost.entries,
                    true_cost(&exact.order, false),
                    "{family} of {size}"
                );
                if size > 60 {
                    log_ratio +=
                        (exact.cost.entries as f64 / true_cost(&listed.order, true) as f64).ln();
                    compared += 1.0;
                }
            }
        }
    }
    assert!(compared > 190.0 && (log_ratio / compared).abs() < 0.02, "{log_ratio} in {compared}");
}

#[test]
fn hubs_and_long_edges_give_the_same_order_on_any_number_of_threads() {
    let (side, random) = (150, &mut Random(5));
    let mut edges = grid_edges(&[side, side]);
    edges.extend(tie(side * side, [400; 20], random));
    edges.extend(random_edges(side * side, 1500, random));
    let graph = graph(side * side + 20, &edges);
    let options = Options { last: vec![side as u32 * side as u32, 3], ..Options::default() };
    let [one, four] = [1, 4].map(|n| {
        on_threads(n, |w| order(graph.pattern(), &options, w)).unwrap().into_permutation().unwrap()
    });
    assert_eq!(one, four);
}

//! Every method, from the graph to the supernode tree.

use std::collections::BTreeSet;

use super::families::{self, Edges, graph, grid, grid_edges, shuffled};
use super::{on_threads, reference, serially};
use crate::dissection::dissect_lattice;
use crate::elimination::{Supernodes, postorder_and_count};
use crate::random::Random;
use crate::{
    Elimination, Error, Form, Graph, Method, Options, Pattern, Permutation, SupernodeTree, order,
};

const SEARCHES: [Method; 3] = [Method::Auto, Method::Amd, Method::NestedDissection];

fn ordered(graph: &Graph, method: Method) -> Elimination {
    serially(|worker| order(graph.pattern(), &Options { method, ..Options::default() }, worker))
        .unwrap()
}

fn supernodes(elimination: Elimination) -> SupernodeTree {
    serially(|worker| SupernodeTree::new(elimination, 100, worker)).unwrap()
}

#[test]
fn trees_counts_and_supernodes_match_the_definition() {
    let random = &mut Random(1);
    for size in [0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 400, 900] {
        for (family, graph) in families::all(size, random) {
            let vertices = graph.vertices();
            let given = Permutation::new(shuffled(vertices, random)).unwrap();
            let mut methods = vec![Method::Natural, Method::Given(given)];
            methods.extend(SEARCHES);
            methods.extend(cfg!(feature = "metis").then_some(Method::Metis));
            for method in methods {
                let mut last = shuffled(vertices, random);
                last.truncate(random.below(2) * random.below(vertices / 4 + 3));
                let options = Options {
                    method,
                    reuse: [1, 100_000][random.below(2)],
                    last,
                    ..Options::default()
                };
                println!("{family} of {vertices}");
                check_all(&graph, &options);
            }
        }
    }
}

/// Checks the size of the factor and its supernodes. The matrix has a diagonal, so that consecutive rows can be merged.
fn check_all(graph: &Graph, options: &Options) {
    let vertices = graph.vertices();
    let later = |a: usize| graph.neighbours(a).iter().map(|&b| b as usize).filter(move |&b| b > a);
    let lower = (0..vertices).flat_map(|a| [a].into_iter().chain(later(a)).map(move |b| (a, b)));
    let (starts, rows) = families::compress(vertices, &lower.collect::<Edges>());
    let elimination = || {
        serially(|w| order(Pattern::new(&starts, &rows, Form::Triangle, w)?, options, w)).unwrap()
    };
    let permutation = reference::check_elimination(graph, elimination(), &options.last);
    let tree = supernodes(elimination());
    reference::check_supernodes(graph, &tree, &options.last);
    if matches!(elimination().method_name(), "natural" | "given") {
        assert_eq!(tree.permutation(), &permutation);
        reference::check_postordered(graph, permutation.order(), options.last.len());
    }
}

#[test]
fn each_pair_lies_side_by_side_in_one_supernode() {
    let random = &mut Random(2);
    for size in [2, 5, 21, 89, 400] {
        for (family, graph) in families::all(size, random) {
            let mut last = shuffled(graph.vertices(), random);
            let rest = last.split_off(random.below(2) * last.len() / 8);
            let count = rest.len() / [2, 7][random.below(2)];
            let pairs = rest.as_chunks().0[..count].to_vec();
            // The two rows of a pivot are neighbours.
            let rows = |a: usize| graph.neighbours(a).iter().map(move |&b| (a, b as usize));
            let links = pairs.iter().map(|&[a, b]| (a as usize, b as usize));
            let edges: Edges = (0..graph.vertices()).flat_map(rows).chain(links).collect();
            let graph = families::graph(graph.vertices(), &edges);
            // The supernodes are those of the graph in which each row has its partner's neighbours too.
            let mut partner = Vec::from_iter(0..graph.vertices());
            for [a, b] in pairs.iter().map(|pair| pair.map(|row| row as usize)) {
                partner.swap(a, b);
            }
            let all = |&(a, b): &(usize, usize)| {
                [(a, b), (partner[a], b), (a, partner[b]), (partner[a], partner[b])]
            };
            let joined: Edges = edges.iter().flat_map(all).filter(|(a, b)| a != b).collect();
            let joined = families::graph(graph.vertices(), &joined);
            for method in
                SEARCHES.into_iter().chain(cfg!(feature = "metis").then_some(Method::Metis))
            {
                println!("{family} of {size}, {method:?}");
                let options =
                    Options { method, reuse: 100, last: last.clone(), pairs: pairs.clone() };
                let tree = supernodes(
                    serially(|worker| order(graph.pattern(), &options, worker)).unwrap(),
                );
                reference::check_supernodes(&joined, &tree, &last);
                for pair in &pairs {
                    let [a, b] =
                        pair.map(|row| tree.permutation().position()[row as usize] as usize);
                    let holds_both =
                        |own| tree.columns(own).contains(&a) && tree.columns(own).contains(&b);
                    assert!(a.abs_diff(b) == 1 && (0..tree.len()).any(holds_both), "{a} and {b}");
                }
            }
        }
    }
    let refusal = |pairs, last| {
        let options = Options { pairs, last, ..Options::default() };
        serially(|worker| order(grid(&[4]).pattern(), &options, worker)).err().unwrap()
    };
    assert_eq!(refusal(vec![[0, 1], [2, 1]], vec![]), Error::RepeatedRow { row: 1 });
    assert_eq!(refusal(vec![[0, 1]], vec![0]), Error::RepeatedRow { row: 0 });
    assert_eq!(refusal(vec![[0, 4]], vec![]), Error::RowOutOfRange { row: 4, rows: 4 });
}

#[test]
fn lists_that_outgrow_the_graph_are_found_only_after_the_size() {
    // Two grids whose rows alternate, so that no column is the parent of the one before.
    let edges = grid_edges(&[45, 30])
        .into_iter()
        .flat_map(|(a, b)| [(2 * a, 2 * b), (2 * a + 1, 2 * b + 1)]);
    let graph = graph(2 * 45 * 30, &edges.collect::<Edges>());
    assert!(matches!(ordered(&graph, Method::Natural).supernodes, Supernodes::Deferred(..)));
    for last in [vec![], vec![700, 3, 2000]] {
        check_all(
            &graph,
            &Options { method: Method::Natural, reuse: 1, last, ..Options::default() },
        );
    }
}

#[test]
fn a_band_keeps_its_order_and_a_grid_does_not() {
    let band = |n: usize, ring: usize| {
        let edges = (0..n)
            .flat_map(|a| (a + 1..=a + 12).filter(move |&b| b < n + ring).map(move |b| (a, b % n)));
        graph(n, &edges.collect::<Edges>())
    };
    for (n, name) in [(2000, "natural"), (20_000, "nd")] {
        let straight = ordered(&band(n, 0), Method::Auto);
        assert_eq!((straight.method_name(), straight.nnz_l()), (name, 13 * n as u64 - 12 * 13 / 2));
        assert!(ordered(&band(n, 12), Method::Auto).nnz_l() <= 25 * n as u64);
    }
    // A long one is eliminated from both ends, so that its tree has two leaves.
    let tree = supernodes(ordered(&band(20_000, 0), Method::Auto));
    reference::check_supernodes(&band(20_000, 0), &tree, &[]);
    let parents = BTreeSet::from_iter((0..tree.len()).filter_map(|node| tree.parent(node)));
    assert_eq!(tree.len() - parents.len(), 2);
    assert_eq!(ordered(&grid(&[30, 30]), Method::Auto).method_name(), "nd");
    // Its own order would double the entries, which matters in many factorizations.
    let (strip, options) = (grid(&[5, 2000]), Options { reuse: 1000, ..Options::default() });
    let chosen = serially(|worker| order(strip.pattern(), &options, worker)).unwrap();
    assert!(chosen.nnz_l() < ordered(&strip, Method::Natural).nnz_l());
}

#[test]
fn lattices_are_cut_along_their_diagonals_and_other_graphs_are_not() {
    let lattice = |graph: &Graph| {
        serially(|worker| dissect_lattice(graph, Default::default(), worker)).unwrap()
    };
    let renamed = |vertices: usize, edges: Edges| {
        let ids = shuffled(vertices, &mut Random(9));
        graph(
            vertices,
            &edges.iter().map(|&(a, b)| (ids[a] as usize, ids[b] as usize)).collect::<Edges>(),
        )
    };
    // One diagonal makes an odd cycle, so that two vertices of one colour are joined.
    let mut flawed = grid_edges(&[40, 40]);
    flawed.retain(|&edge| edge != (820, 821) && edge != (821, 861));
    flawed.push((820, 861));
    for graph in
        [grid(&[45, 38]), renamed(1600, flawed), renamed(12 * 11 * 10, grid_edges(&[12, 11, 10]))]
    {
        assert!(lattice(&graph).is_some());
        check_all(&graph, &Options::default());
        assert!(ordered(&graph, Method::Auto).flops() < ordered(&graph, Method::Amd).flops());
    }
    // Isolated vertices, as of fixed unknowns, hide no lattice.
    for sides in [&[45, 38][..], &[12, 11, 10]] {
        let spread: Edges =
            grid_edges(sides).iter().map(|&(a, b)| (a + a / 9, b + b / 9)).collect();
        let (plain, padded) = (grid(sides), graph(2000, &spread));
        check_all(&padded, &Options::default());
        let isolated = (2000 - plain.vertices()) as u64;
        assert_eq!(
            ordered(&padded, Method::Auto).nnz_l(),
            ordered(&plain, Method::Auto).nnz_l() + isolated
        );
    }
    // George's count for a square of side k is 829/84·k³ with straight cuts, and the diagonal ones need less.
    assert!(ordered(&grid(&[255, 255]), Method::Auto).flops() < 829.0 / 84.0 * 255f64.powi(3));

    let mut triangles = grid_edges(&[40, 40]);
    triangles
        .extend((0..39 * 40).filter(|vertex| vertex % 40 < 39).map(|vertex| (vertex, vertex + 41)));
    let mut apart = grid_edges(&[40, 40]);
    apart.retain(|&(a, b)| (a < 800) == (b < 800));
    // Walls with one door in every ten vertices.
    let mut rooms = grid_edges(&[120, 120]);
    rooms.retain(|&(a, b)| {
        if b == a + 1 { b % 10 > 0 || b / 120 % 10 == 5 } else { b / 120 % 10 > 0 || b % 10 == 5 }
    });
    let tree = graph(4095, &(1..4095).map(|vertex| (vertex, (vertex - 1) / 2)).collect::<Edges>());
    for graph in [
        graph(1600, &triangles),
        graph(1600, &apart),
        tree,
        grid(&[26, 1500]),
        grid(&[600, 7, 7]),
        graph(120 * 120, &rooms),
        grid(&[70_000, 2]),
    ] {
        assert!(lattice(&graph).is_none());
    }
}

#[test]
fn a_given_order_keeps_its_fill_and_a_postorder_stays_as_it_is() {
    let random = &mut Random(2);
    for (_, graph) in families::all(100, random) {
        let given = shuffled(graph.vertices(), random);
        let below: usize = reference::factor(&graph, &given, 0).iter().map(Vec::len).sum();
        let first = ordered(&graph, Method::Given(Permutation::new(given).unwrap()));
        assert_eq!(first.nnz_l() as usize, below + graph.vertices());
        let first = first.into_permutation().unwrap();
        assert_eq!(
            ordered(&graph, Method::Given(first.clone())).into_permutation().unwrap(),
            first
        );
    }
}

#[test]
fn forests_and_arrows_have_no_fill() {
    let arrow = graph(70_000, &(0..70_000).map(|row| (0, row)).collect::<Edges>());
    assert_eq!(ordered(&arrow, Method::Natural).nnz_l(), 2_450_035_000);
    for graph in [arrow, grid(&[200_000]), families::forest(50_000, &mut Random(3))] {
        for method in SEARCHES {
            let elimination = ordered(&graph, method);
            assert_eq!(elimination.nnz_l() as usize, graph.vertices() + graph.edges());
            assert_thin_supernodes(&graph, elimination);
        }
    }
}

fn assert_thin_supernodes(graph: &Graph, elimination: Elimination) {
    let tree = supernodes(elimination);
    assert_eq!(tree.columns(tree.len() - 1).end, graph.vertices());
    assert!((0..tree.len()).all(|supernode| tree.rows(supernode).len() <= 1));
}

#[test]
fn dense_rows_come_last_and_leave_the_rest_alone() {
    let (side, dense) = (60, 10);
    let points = side * side;
    let mut edges: Edges = grid_edges(&[side, side]);
    edges.iter_mut().for_each(|edge| *edge = (edge.0 + dense, edge.1 + dense));
    edges.extend((0..dense * points).map(|index| (index % dense, dense + index / dense)));
    let bordered = graph(points + dense, &edges);
    for method in [Method::Amd, Method::NestedDissection] {
        let elimination = ordered(&bordered, method.clone());

        let border = (dense * points + dense * (dense + 1) / 2) as u64;
        assert_eq!(elimination.nnz_l(), ordered(&grid(&[side, side]), method).nnz_l() + border);
        assert!(
            elimination.into_permutation().unwrap().order()[points..]
                .iter()
                .all(|&row| row < dense as u32)
        );
    }
}

#[test]
fn dissection_beats_minimum_degree_on_grids_and_auto_takes_the_better() {
    for (graph, margin) in [(grid(&[150, 150]), 1.4), (grid(&[22, 22, 22]), 2.0)] {
        let greedy = ordered(&graph, Method::Amd).flops();
        let dissected = ordered(&graph, Method::NestedDissection).flops();
        assert!(margin * dissected < greedy, "{dissected} against {greedy}");
        let options = Options { reuse: 100, ..Options::default() };
        let chosen = serially(|worker| order(graph.pattern(), &options, worker)).unwrap();
        assert_eq!(chosen.method_name(), "nd");
        assert!(chosen.flops() < 1.05 * dissected);
    }
    // A strip is best swept from its ends; every cut in between adds fill.
    let strip = grid(&[4, 2000]);
    let chosen =
        serially(|w| order(strip.pattern(), &Options { reuse: 100, ..Options::default() }, w));
    assert!(chosen.unwrap().nnz_l() <= ordered(&strip, Method::Amd).nnz_l());
}

#[test]
fn amalgamation_stores_few_zeros_and_rows_form_long_runs() {
    let graph = grid(&[24, 24, 24]);
    let elimination = || ordered(&graph, Method::Amd);
    let count = |tree: &SupernodeTree| {
        let (mut stored, mut runs) = (0, 0);
        for supernode in 0..tree.len() {
            let (width, rows) = (tree.columns(supernode).len(), tree.rows(supernode));
            stored += width * (width + 1) / 2 + width * rows.len();
            runs += width * rows.chunk_by(|a, b| a + 1 == *b).count();
        }
        (stored as f64, runs as f64)
    };
    let (stored, runs) = count(&supernodes(elimination()));
    assert!(stored < 1.25 * elimination().nnz_l() as f64);
    let unrefined = ordered(&graph, Method::Given(elimination().into_permutation().unwrap()));
    assert!(runs < 0.8 * count(&supernodes(unrefined)).1);
}

#[test]
fn the_result_is_the_same_on_any_number_of_threads() {
    let (side, random) = (400, &mut Random(4));
    let mut frayed = grid_edges(&[side, side]);
    frayed.retain(|_| random.below(4) > 0);
    for graph in [grid(&[30, 30, 30]), graph(side * side, &frayed)] {
        for (method, reuse, last) in [
            (Method::NestedDissection, 1, vec![7, 3]),
            (Method::Auto, 10, vec![7, 3]),
            (Method::Auto, 1, vec![]),
        ] {
            let options = Options { method, reuse, last, ..Options::default() };
            let trees = [1, 2, 8].map(|threads| {
                on_threads(threads, |worker| {
                    SupernodeTree::new(order(graph.pattern(), &options, worker)?, reuse, worker)
                })
                .unwrap()
            });
            assert!(trees[0] == trees[1] && trees[0] == trees[2]);
            reference::check_supernodes(&graph, &trees[0], &options.last);
        }
    }
}

#[test]
fn minimum_degree_orders_a_large_expander() {
    let graph = graph(90_000, &families::random_edges(90_000, 270_000, &mut Random(8)));
    let greedy = on_threads(3, |worker| {
        order(graph.pattern(), &Options { method: Method::Amd, ..Options::default() }, worker)
            .unwrap()
    });
    assert!(2 * greedy.nnz_l() < ordered(&graph, Method::Natural).nnz_l());
    let (nnz_l, rows) = (greedy.nnz_l(), greedy.into_permutation().unwrap().into_parts().0);
    let counted =
        on_threads(3, |worker| postorder_and_count(&graph, &vec![1; 90_000], rows, 0, worker));
    assert_eq!(counted.unwrap().1.entries, nnz_l);
}

#[test]
fn bad_options_are_refused() {
    let graph = grid(&[3]);
    let refusal = |method, last| {
        serially(|worker| {
            order(
                graph.pattern(),
                &Options { method, reuse: 1, last, ..Options::default() },
                worker,
            )
        })
        .err()
        .unwrap()
    };
    assert_eq!(refusal(Method::Amd, vec![3]), Error::RowOutOfRange { row: 3, rows: 3 });
    assert_eq!(refusal(Method::Natural, vec![1, 1]), Error::RepeatedRow { row: 1 });
    let short = Method::Given(Permutation::new(vec![1, 0]).unwrap());
    assert_eq!(refusal(short, vec![]), Error::WrongLength { found: 2, expected: 3 });
    #[cfg(not(feature = "metis"))]
    assert_eq!(refusal(Method::Metis, vec![]), Error::MetisNotBuilt);
}

//! Every method, from the graph to the supernode tree.

use super::families::{self, Edges, graph, grid, grid_edges, shuffled};
use super::{on_threads, reference, serially};
use crate::random::Random;
use crate::{Elimination, Error, Graph, Method, Options, Permutation, SupernodeTree, order};

const SEARCHES: [Method; 3] = [Method::Auto, Method::Amd, Method::NestedDissection];

fn ordered(graph: &Graph, method: Method) -> Elimination {
    serially(|worker| order(graph, &Options { method, ..Options::default() }, worker)).unwrap()
}

fn supernodes(graph: &Graph, elimination: &Elimination) -> SupernodeTree {
    serially(|worker| SupernodeTree::new(graph, elimination, worker)).unwrap()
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
                let options = Options { method, reuse: [1, 100_000][random.below(2)], last };
                let elimination = serially(|worker| order(&graph, &options, worker)).unwrap();
                println!("{family} of {vertices} by {}", elimination.method_name());
                reference::check_elimination(&graph, &elimination, &options.last);
                let tree = supernodes(&graph, &elimination);
                reference::check_supernodes(&graph, &tree, &options.last);
                if matches!(options.method, Method::Natural | Method::Given(_)) {
                    assert_eq!(tree.permutation(), elimination.permutation());
                }
            }
        }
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
        let second = ordered(&graph, Method::Given(first.permutation().clone()));
        assert_eq!(first.permutation(), second.permutation());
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
            assert_thin_supernodes(&graph, &elimination);
        }
    }
}

fn assert_thin_supernodes(graph: &Graph, elimination: &Elimination) {
    let tree = supernodes(graph, elimination);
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
        assert!(elimination.permutation().order()[points..].iter().all(|&row| row < dense as u32));
        let border = (dense * points + dense * (dense + 1) / 2) as u64;
        assert_eq!(elimination.nnz_l(), ordered(&grid(&[side, side]), method).nnz_l() + border);
    }
}

#[test]
fn dissection_beats_minimum_degree_on_grids_and_auto_takes_the_better() {
    for (graph, margin) in [(grid(&[150, 150]), 1.4), (grid(&[22, 22, 22]), 2.0)] {
        let greedy = ordered(&graph, Method::Amd).flops();
        let dissected = ordered(&graph, Method::NestedDissection).flops();
        assert!(margin * dissected < greedy, "{dissected} against {greedy}");
        let options = Options { reuse: 100, ..Options::default() };
        let chosen = serially(|worker| order(&graph, &options, worker)).unwrap();
        assert_eq!(chosen.method_name(), "nd");
        assert!(chosen.flops() < 1.05 * dissected);
    }
    // A strip is best swept from its ends; every cut in between adds fill.
    let strip = grid(&[4, 2000]);
    let chosen = serially(|w| order(&strip, &Options { reuse: 100, ..Options::default() }, w));
    assert!(chosen.unwrap().nnz_l() <= ordered(&strip, Method::Amd).nnz_l());
}

#[test]
fn amalgamation_stores_few_zeros_and_rows_form_long_runs() {
    let graph = grid(&[24, 24, 24]);
    let elimination = ordered(&graph, Method::Amd);
    let count = |tree: &SupernodeTree| {
        let (mut stored, mut runs) = (0, 0);
        for supernode in 0..tree.len() {
            let (width, rows) = (tree.columns(supernode).len(), tree.rows(supernode));
            stored += width * (width + 1) / 2 + width * rows.len();
            runs += width * rows.chunk_by(|a, b| a + 1 == *b).count();
        }
        (stored as f64, runs as f64)
    };
    let (stored, runs) = count(&supernodes(&graph, &elimination));
    assert!(stored < 1.25 * elimination.nnz_l() as f64);
    let unrefined = ordered(&graph, Method::Given(elimination.permutation().clone()));
    assert!(runs < 0.8 * count(&supernodes(&graph, &unrefined)).1);
}

#[test]
fn the_result_is_the_same_on_any_number_of_threads() {
    let (side, random) = (400, &mut Random(4));
    let mut frayed = grid_edges(&[side, side]);
    frayed.retain(|_| random.below(4) > 0);
    for graph in [grid(&[30, 30, 30]), graph(side * side, &frayed)] {
        for (method, reuse) in [(Method::NestedDissection, 1), (Method::Auto, 10)] {
            let options = Options { method, reuse, last: vec![7, 3] };
            let trees = [1, 2, 8].map(|threads| {
                on_threads(threads, |worker| {
                    SupernodeTree::new(&graph, &order(&graph, &options, worker)?, worker)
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
        order(&graph, &Options { method: Method::Amd, ..Options::default() }, worker).unwrap()
    });
    assert!(2 * greedy.nnz_l() < ordered(&graph, Method::Natural).nnz_l());
    let serial = ordered(&graph, Method::Given(greedy.permutation().clone()));
    assert!(greedy.counts() == serial.counts());
}

#[test]
fn bad_options_are_refused() {
    let graph = grid(&[3]);
    let refusal = |method, last| {
        serially(|worker| order(&graph, &Options { method, reuse: 1, last }, worker)).unwrap_err()
    };
    assert_eq!(refusal(Method::Amd, vec![3]), Error::RowOutOfRange { row: 3, rows: 3 });
    assert_eq!(refusal(Method::Natural, vec![1, 1]), Error::RepeatedRow { row: 1 });
    let short = Method::Given(Permutation::new(vec![1, 0]).unwrap());
    assert_eq!(refusal(short, vec![]), Error::WrongLength { found: 2, expected: 3 });
    #[cfg(not(feature = "metis"))]
    assert_eq!(refusal(Method::Metis, vec![]), Error::MetisNotBuilt);
}

//! Symbolic factorization by the definition, on a dense table of booleans.

use crate::{Elimination, Graph, Permutation, SupernodeTree};

/// The rows below the diagonal in each column of L, where the final `kept_last` form a clique.
pub(super) fn factor(graph: &Graph, order: &[u32], kept_last: usize) -> Vec<Vec<u32>> {
    let size = graph.vertices();
    let mut position = vec![None; size];
    order.iter().enumerate().for_each(|(index, &row)| position[row as usize] = Some(index));
    assert!(order.len() == size && position.iter().all(Option::is_some), "not a permutation");
    let mut table = vec![vec![false; size]; size];
    let mut columns = Vec::new();
    for index in 0..size {
        for &neighbour in graph.neighbours(order[index] as usize) {
            table[index][position[neighbour as usize].unwrap()] = true;
        }
        let is_kept = index >= size - kept_last;
        let rows: Vec<usize> =
            (index + 1..size).filter(|&row| is_kept || table[index][row]).collect();
        // The first row passes the others on to the rest in its turn.
        rows.iter().for_each(|&row| table[rows[0]][row] = true);
        columns.push(rows.into_iter().map(|row| row as u32).collect());
    }
    columns
}

fn assert_postordered(size: usize, parent: impl Fn(usize) -> Option<usize>) {
    let mut sizes = vec![1; size];
    for node in 0..size {
        let first = node + 1 - sizes[node];
        assert!((first..node).all(|inside| parent(inside).is_some_and(|up| up <= node)));
        if let Some(parent) = parent(node) {
            assert!(parent > node);
            sizes[parent] += sizes[node];
        }
    }
}

/// Checks the size of the factor, and returns the order.
pub(super) fn check_elimination(
    graph: &Graph,
    elimination: Elimination,
    last: &[u32],
) -> Permutation {
    let (nnz_l, flops) = (elimination.nnz_l(), elimination.flops());
    let permutation = elimination.into_permutation().unwrap();
    assert!(permutation.order().ends_with(last));
    let columns = factor(graph, permutation.order(), last.len());
    let counts = columns.iter().map(|column| column.len() as u64 + 1);
    assert_eq!(nnz_l, counts.clone().sum::<u64>());
    assert_eq!(flops, counts.map(|count| count * count).sum::<u64>() as f64);
    permutation
}

/// Checks that every subtree of the elimination tree is a run of consecutive columns.
pub(super) fn check_postordered(graph: &Graph, order: &[u32], kept_last: usize) {
    let columns = factor(graph, order, kept_last);
    // The children of the rows kept last may come in any order.
    let free = order.len() - kept_last;
    assert_postordered(free, |index| {
        columns[index].first().map(|&row| row as usize).filter(|&row| row < free)
    });
}

/// The blocks must hold the factor, and each one's rows must be just those that its columns need.
pub(super) fn check_supernodes(graph: &Graph, tree: &SupernodeTree, last: &[u32]) {
    let (order, position) = (tree.permutation().order(), tree.permutation().position());
    assert!(order.ends_with(last));
    let mut passed_up = vec![Vec::new(); tree.len()];
    let mut next_column = 0;
    for supernode in 0..tree.len() {
        let columns = tree.columns(supernode);
        assert!(columns.start == next_column && !columns.is_empty());
        next_column = columns.end;
        let mut rows = std::mem::take(&mut passed_up[supernode]);
        for &vertex in &order[columns.clone()] {
            rows.extend(graph.neighbours(vertex as usize).iter().map(|&v| position[v as usize]));
        }
        rows.retain(|&row| row as usize >= columns.end);
        rows.sort_unstable();
        rows.dedup();
        assert_eq!(tree.rows(supernode), rows);
        assert_eq!(tree.parent(supernode).is_none(), rows.is_empty());
        if let Some(parent) = tree.parent(supernode) {
            assert!(tree.columns(parent).contains(&(rows[0] as usize)));
            passed_up[parent].extend(rows);
        }
    }
    assert_eq!(next_column, graph.vertices());
    assert_postordered(tree.len(), |supernode| tree.parent(supernode));
}

//! Positive definite matrices for the engine's tests.

use std::collections::BTreeSet;

use cholla_ordering::{Graph, Method, Options, SupernodeTree, order};
use cholla_scheduler::Executor;

use crate::plan::{Matrix, Pattern, Plan};

/// The lower triangle of a graph's Laplacian plus the identity, by columns.
pub(crate) struct Problem {
    starts: Vec<u32>,
    rows: Vec<u32>,
    pub values: Vec<f64>,
}

impl Problem {
    fn new(order: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let edges = edges.into_iter().chain((0..order).map(|i| (i, i)));
        let entries = BTreeSet::from_iter(edges.map(|(i, j)| (i.min(j), i.max(j))));
        let (mut starts, mut degrees) = (vec![0; order + 1], vec![-1.0; order]);
        for (position, &(column, row)) in (1..).zip(&entries) {
            starts[column + 1] = position;
            degrees[row] += 1.0;
            degrees[column] += 1.0;
        }
        let values =
            entries.iter().map(|&(column, row)| if row == column { degrees[row] } else { -1.0 });
        Self {
            starts,
            rows: entries.iter().map(|entry| entry.1 as u32).collect(),
            values: values.collect(),
        }
    }

    pub fn band(order: usize, width: usize) -> Self {
        Self::new(order, (0..order).flat_map(|i| (i.saturating_sub(width)..i).map(move |j| (i, j))))
    }

    pub fn grid(side: usize, dimensions: u32) -> Self {
        let strides = move |i: usize| {
            (0..dimensions)
                .map(move |axis| side.pow(axis))
                .filter(move |stride| !(i / stride).is_multiple_of(side))
        };
        Self::new(
            side.pow(dimensions),
            (0..side.pow(dimensions)).flat_map(|i| strides(i).map(move |stride| (i, i - stride))),
        )
    }

    /// Rows are coupled at the distances that are powers of two, which gives a nearly dense factor.
    pub fn trefethen(order: usize) -> Self {
        Self::new(
            order,
            (1..order).flat_map(|i| (0..=i.ilog2()).map(move |power| (i, i - (1 << power)))),
        )
    }

    /// Random graphs side by side. Each has a root of several panels, with children that reach only the
    /// later ones, and is about as heavy as a subtree may be.
    pub fn random_components(count: usize) -> Self {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        let (mut edges, mut order) = (Vec::new(), 0);
        for _ in 0..count {
            let size = 200 + below(500);
            edges.extend((0..size * 7 / 2).map(|_| (order + below(size), order + below(size))));
            order += size;
        }
        Self::new(order, edges)
    }

    /// The same graph with so many unknowns at each node.
    pub fn in_blocks(&self, size: usize) -> Self {
        let (pattern, mut edges) = (self.matrix().pattern, Vec::new());
        pattern.for_each_used_entry(0..pattern.order(), |_, i, j| {
            edges.extend(
                (0..size * size)
                    .map(|k| (size * i as usize + k / size, size * j as usize + k % size)),
            );
        });
        Self::new(size * pattern.order(), edges)
    }

    pub fn matrix(&self) -> Matrix<'_, f64> {
        let pattern = Pattern {
            by_rows: false,
            starts: &self.starts,
            indices: &self.rows,
            mirrors: None,
            has_whole_diagonal: true,
        };
        Matrix { pattern, values: &self.values }
    }

    pub fn tree(&self, method: Method) -> SupernodeTree {
        Executor::shared().enter(true, |worker| {
            let graph =
                Graph::from_compressed(self.starts.len() - 1, &self.starts, &self.rows, worker)
                    .unwrap();
            let elimination =
                order(&graph, &Options { method, ..Options::default() }, worker).unwrap();
            SupernodeTree::new(&graph, &elimination, worker).unwrap()
        })
    }

    pub fn plan(&self, tree: SupernodeTree, largest_panel: usize) -> Plan {
        Executor::shared().enter(true, |worker| {
            Plan::new(self.matrix().pattern, tree, largest_panel, worker).unwrap()
        })
    }
}

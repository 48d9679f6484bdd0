//! Positive definite matrices for the engine's tests.

use std::collections::BTreeSet;

use cholla_ordering::{Form, Method, Options, SupernodeTree, order};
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
        let value = |&(column, row): &(_, usize)| if row == column { degrees[row] } else { -1.0 };
        let rows = entries.iter().map(|entry| entry.1 as u32).collect();
        Self { starts, rows, values: entries.iter().map(value).collect() }
    }

    pub fn band(order: usize, width: usize) -> Self {
        Self::new(order, (0..order).flat_map(|i| (i.saturating_sub(width)..i).map(move |j| (i, j))))
    }

    /// In the natural order its factor is dense.
    pub fn arrow(order: usize) -> Self {
        Self::new(order, (1..order).map(|row| (row, 0)))
    }

    pub fn grid(side: usize, dimensions: u32) -> Self {
        let (order, strides) = (side.pow(dimensions), (0..dimensions).map(|axis| side.pow(axis)));
        let steps = strides.flat_map(|stride| (0..order).map(move |i| (i, stride)));
        let inside = steps.filter(|&(i, stride)| !(i / stride).is_multiple_of(side));
        Self::new(order, inside.map(|(i, stride)| (i, i - stride)))
    }

    /// Rows are coupled at the distances that are powers of two, which gives a nearly dense factor.
    pub fn trefethen(order: usize) -> Self {
        let edges = |i: usize| (0..=i.ilog2()).map(move |power| (i, i - (1 << power)));
        Self::new(order, (1..order).flat_map(edges))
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
            let (i, j) = (size * i as usize, size * j as usize);
            edges.extend((0..size * size).map(|k| (i + k / size, j + k % size)));
        });
        Self::new(size * pattern.order(), edges)
    }

    pub fn matrix(&self) -> Matrix<'_, f64> {
        let (starts, indices) = (&self.starts[..], &self.rows[..]);
        let pattern =
            Pattern { by_rows: false, starts, indices, mirrors: None, has_whole_diagonal: true };
        Matrix { pattern, values: &self.values }
    }

    pub fn tree(&self, method: Method) -> SupernodeTree {
        Executor::shared().enter(true, |worker| {
            let pattern =
                cholla_ordering::Pattern::new(&self.starts, &self.rows, Form::Any, worker).unwrap();
            let elimination =
                order(pattern, &Options { method, ..Options::default() }, worker).unwrap();
            SupernodeTree::new(elimination, 100, worker).unwrap()
        })
    }

    /// A plan whose supernodes are cut into clusters of this size.
    pub fn clustered_plan(&self, method: Method, block_size: usize) -> Plan {
        let mut tree = self.tree(method);
        let widths = crate::cluster_widths(&tree, Some(block_size)).unwrap();
        Executor::shared().enter(true, |worker| {
            let pattern =
                cholla_ordering::Pattern::new(&self.starts, &self.rows, Form::Any, worker).unwrap();
            let graph = cholla_ordering::Graph::new(pattern, worker).unwrap();
            tree.cluster(&graph, &widths, usize::MAX, worker).unwrap();
            Plan::with_clusters(self.matrix().pattern, tree, &widths, worker).unwrap()
        })
    }

    pub fn plan(&self, tree: SupernodeTree, largest_panel: usize) -> Plan {
        Executor::shared().enter(true, |worker| {
            Plan::new(self.matrix().pattern, tree, largest_panel, None, worker).unwrap()
        })
    }
}

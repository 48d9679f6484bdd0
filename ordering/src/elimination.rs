//! An elimination order with the exact size of its factor.
//!
//! One [symbolic factorization](symbolic) usually gives that size, and the supernodes too. It gives up if its lists
//! outgrow the graph by far. The [tree] and the [counts] then give the size in nearly linear time, so a factor that
//! cannot fit is known before anything of its size exists.

mod amalgamation;
mod counts;
mod forest;
mod symbolic;
mod tree;

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use crate::cost::Cost;
use crate::reduction::Compressed;
use crate::stages::StagedOrder;
use crate::{Graph, NONE, Permutation};
use symbolic::{Problem, Unfinished};

pub(crate) use forest::{Forest, Postordered};
pub(crate) use tree::first_descendants;

/// The first try at a symbolic factorization may store so many entries for each vertex and each end of an edge.
/// A 3D mesh needs about three.
const BUDGET: usize = 8;

/// An elimination order, and the exact size of its factor.
///
/// Rows kept last count as one dense block, as their Schur complement usually is.
pub struct Elimination {
    /// The vertices in their order.
    pub(crate) order: Vec<u32>,
    pub(crate) supernodes: Supernodes,
    /// The rows of each vertex. `None` if each is just its own row.
    pub(crate) members: Option<Jagged<u32>>,
    /// The number of rows kept last.
    pub(crate) kept_last: usize,
    /// Whether the caller chose the order, which may then only be postordered.
    pub(crate) is_fixed: bool,
    cost: Cost,
    method_name: &'static str,
}

pub(crate) enum Supernodes {
    Found(Forest),
    /// They are over the budget. This is the graph with its weights, and the order is a postorder.
    Deferred(Graph, Vec<u32>),
}

/// An order with its cost. Orders are compared in this form.
pub(crate) struct Candidate {
    order: Vec<u32>,
    forest: Option<Forest>,
    is_fixed: bool,
    /// The cost of all columns but those kept last.
    pub(crate) cost: Cost,
}

impl Candidate {
    /// Evaluates `order` followed by `last`.
    pub(crate) fn new(
        (graph, weights): (&Graph, &[u32]),
        StagedOrder { vertices: mut order, stages }: StagedOrder,
        last: impl ExactSizeIterator<Item = u32>,
        is_fixed: bool,
        worker: &Worker,
    ) -> Result<Self, OutOfMemory> {
        let kept_last = last.len();
        memory::reserve(&mut order, kept_last)?;
        order.extend(last);
        let budget = BUDGET.saturating_mul(graph.neighbours.len() + graph.vertices());
        let problem = Problem { graph, weights, order: &order, stages: &stages, is_fixed, budget };
        match symbolic::factor(&problem, worker) {
            Ok((forest, cost)) => Ok(Self { order, forest: Some(forest), is_fixed, cost }),
            Err(Unfinished::OutOfMemory(error)) => Err(error),
            Err(Unfinished::OverBudget) => {
                let (order, cost) = postorder_and_count(graph, weights, order, kept_last, worker)?;
                Ok(Self { order, forest: None, is_fixed, cost })
            }
        }
    }

    /// The elimination of the graph that it was evaluated on.
    pub(crate) fn chosen(self, graph: Compressed, method_name: &'static str) -> Elimination {
        let (Self { order, forest, is_fixed, mut cost }, kept_last) = (self, graph.last.len());
        cost += Cost::of_block(kept_last as u32, 0);
        let supernodes =
            forest.map_or(Supernodes::Deferred(graph.graph, graph.weights), Supernodes::Found);
        Elimination {
            order,
            supernodes,
            members: graph.members,
            kept_last,
            is_fixed,
            cost,
            method_name,
        }
    }
}

impl Compressed {
    /// Evaluates an order of all vertices but those kept last.
    pub(crate) fn evaluate(
        &self,
        order: StagedOrder,
        is_fixed: bool,
        worker: &Worker,
    ) -> Result<Candidate, OutOfMemory> {
        Candidate::new(
            (&self.graph, &self.weights),
            order,
            self.last.iter().copied(),
            is_fixed,
            worker,
        )
    }
}

/// A postorder of `order` that ends with the same `kept_last` vertices, and the cost of all other columns.
pub(crate) fn postorder_and_count(
    graph: &Graph,
    weights: &[u32],
    order: Vec<u32>,
    kept_last: usize,
    worker: &Worker,
) -> Result<(Vec<u32>, Cost), OutOfMemory> {
    let columns = order.len();
    let permutation = Permutation::from_order(order)?;
    let mut unordered_parents = tree::elimination_tree(graph, &permutation)?;
    // Each row kept last becomes the last child of the next one, so they end the postorder too.
    for column in columns - kept_last + 1..columns {
        unordered_parents[column - 1] = column as u32;
    }
    let post = tree::postorder(&unordered_parents)?;
    let (mut order, mut position) = permutation.into_parts();
    for (vertex, column) in (0..).zip(&mut position) {
        *column = post[*column as usize];
        order[*column as usize] = vertex;
    }
    let mut parents = memory::zeroed(columns)?;
    for (&new_index, parent) in post.iter().zip(unordered_parents) {
        parents[new_index as usize] = post.get(parent as usize).copied().unwrap_or(NONE);
    }
    drop(post);

    let below = counts::weights_below(graph, weights, &order, &position, &parents, worker)?;
    let mut cost = Cost::default();
    for (&vertex, &below) in order[..columns - kept_last].iter().zip(&below) {
        cost += Cost::of_block(weights[vertex as usize], below);
    }
    Ok((order, cost))
}

impl Elimination {
    /// The order, postordered. [`SupernodeTree::new`](crate::SupernodeTree::new) gives an equivalent one.
    pub fn into_permutation(self) -> Result<Permutation, OutOfMemory> {
        let mut order = self.order;
        if let Supernodes::Found(mut forest) = self.supernodes {
            order = moved(&order, &forest.postorder(order.len())?.positions)?;
        }
        Permutation::from_order(expanded(order, self.members.as_ref())?)
    }

    /// The entries of L, with its diagonal.
    pub fn nnz_l(&self) -> u64 {
        self.cost.entries
    }

    /// The sum of the squares of the column counts.
    pub fn flops(&self) -> f64 {
        self.cost.operations
    }

    /// The method that made the order: `natural`, `given`, `amd`, `nd` or `metis`.
    pub fn method_name(&self) -> &'static str {
        self.method_name
    }
}

impl Supernodes {
    /// The supernodes, however many rows they have.
    pub(crate) fn into_forest(
        self,
        order: &[u32],
        kept_last: usize,
        is_fixed: bool,
        worker: &Worker,
    ) -> Result<Forest, OutOfMemory> {
        let (graph, weights) = match self {
            Self::Found(forest) => return Ok(forest),
            Self::Deferred(graph, weights) => (graph, weights),
        };
        let (free, budget) = (0..order.len() - kept_last, usize::MAX);
        let (graph, weights, stages) = (&graph, &weights, &[vec![free]]);
        match symbolic::factor(&Problem { graph, weights, order, stages, is_fixed, budget }, worker)
        {
            Ok((forest, _)) => Ok(forest),
            Err(Unfinished::OutOfMemory(error)) => Err(error),
            Err(Unfinished::OverBudget) => unreachable!("there is no budget"),
        }
    }
}

/// The items, each at its position.
pub(crate) fn moved(items: &[u32], positions: &[u32]) -> Result<Vec<u32>, OutOfMemory> {
    let mut moved = memory::zeroed(items.len())?;
    items.iter().zip(positions).for_each(|(&item, &position)| moved[position as usize] = item);
    Ok(moved)
}

/// An order with each vertex replaced by its rows.
pub(crate) fn expanded(
    order: Vec<u32>,
    members: Option<&Jagged<u32>>,
) -> Result<Vec<u32>, OutOfMemory> {
    let Some(members) = members else { return Ok(order) };
    let mut rows = memory::with_capacity(members.items().len())?;
    order.into_iter().for_each(|vertex| rows.extend_from_slice(members.list(vertex as usize)));
    Ok(rows)
}

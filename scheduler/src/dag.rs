//! A task DAG: built and checked with `petgraph`, kept as flat arrays.
//!
//! A task's *urgency* is the cost of the longest path that starts with it (Hu, Operations Research
//! 9, 1961). Its *rank* is its place among all tasks by falling urgency, then by rising number, so
//! rank 0 goes first. Building takes O(E log d + V log V) time for V tasks and E edges, at most d
//! of which leave one task.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::io::{self, Write};

use petgraph::algo::toposort;
use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, NodeIndex};

/// Collects tasks and edges.
#[derive(Clone, Debug, Default)]
pub struct DagBuilder {
    graph: DiGraph<f64, ()>,
}

/// The edges form a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cycle {
    /// A task on the cycle.
    pub task: usize,
}

impl fmt::Display for Cycle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "task {} depends on itself", self.task)
    }
}

impl std::error::Error for Cycle {}

impl DagBuilder {
    /// A builder with no tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a task and returns its number: 0, 1, 2 and so on. Any unit of cost will do.
    pub fn add_task(&mut self, cost: f64) -> usize {
        self.graph.add_node(cost).index()
    }

    /// Makes `after` wait for `before`. An edge may be given more than once.
    ///
    /// # Panics
    /// If either task has not been added.
    pub fn add_edge(&mut self, before: usize, after: usize) {
        assert!(before.max(after) < self.graph.node_count(), "an edge names an unknown task");
        self.graph.add_edge(NodeIndex::new(before), NodeIndex::new(after), ());
    }

    /// Checks that there is no cycle, and ranks the tasks.
    pub fn build(self) -> Result<Dag, Cycle> {
        self.build_ranked(true)
    }

    /// Ranks the tasks by urgency, or else by number alone.
    pub(crate) fn build_ranked(self, by_urgency: bool) -> Result<Dag, Cycle> {
        let graph = self.graph;
        let order = topological_order(&graph)?;
        let costs: Vec<f64> = graph.node_weights().copied().collect();
        let (starts, mut successors) = distinct_successors(&graph);
        drop(graph);

        let mut urgency = vec![0.0; costs.len()];
        for task in order.iter().rev().map(|node| node.index()) {
            let following = &successors[starts[task] as usize..starts[task + 1] as usize];
            let longest = following.iter().map(|&next| urgency[next as usize]).fold(0.0, f64::max);
            urgency[task] = costs[task] + longest;
        }
        let mut by_rank: Vec<u32> = (0..costs.len() as u32).collect();
        if by_urgency {
            by_rank.sort_by(|&a, &b| urgency[b as usize].total_cmp(&urgency[a as usize]));
        }
        let mut ranks = vec![0; costs.len()];
        for (rank, &task) in by_rank.iter().enumerate() {
            ranks[task as usize] = rank as u32;
        }

        for ends in starts.windows(2) {
            successors[ends[0] as usize..ends[1] as usize]
                .sort_unstable_by_key(|&next| ranks[next as usize]);
        }
        let mut in_degrees = vec![0; costs.len()];
        for &next in &successors {
            in_degrees[next as usize] += 1;
        }
        let mut dag = Dag {
            sources: by_rank
                .iter()
                .copied()
                .filter(|&task| in_degrees[task as usize] == 0)
                .collect(),
            serial_order: Vec::new(),
            total_cost: costs.iter().fold(0.0, |sum, cost| sum + cost),
            longest_path: urgency.iter().copied().fold(0.0, f64::max),
            costs,
            starts,
            successors,
            in_degrees,
            ranks,
            by_rank,
        };
        dag.serial_order = dag.lowest_first_order();
        Ok(dag)
    }
}

/// A numbering that rises along every edge, or falls along every edge, is an order already. That
/// takes one sequential pass to see, where sorting follows pointers twice for each edge.
fn topological_order(graph: &DiGraph<f64, ()>) -> Result<Vec<NodeIndex>, Cycle> {
    let edges = graph.raw_edges();
    if edges.iter().all(|edge| edge.source() < edge.target()) {
        Ok(graph.node_indices().collect())
    } else if edges.iter().all(|edge| edge.source() > edge.target()) {
        Ok(graph.node_indices().rev().collect())
    } else {
        toposort(graph, None).map_err(|cycle| Cycle { task: cycle.node_id().index() })
    }
}

/// Each task's successors, end to end and without repeats, and where each list starts. A counting
/// sort reads the edges in storage order, which petgraph's linked adjacency lists would not.
fn distinct_successors(graph: &DiGraph<f64, ()>) -> (Vec<u32>, Vec<u32>) {
    let tasks = graph.node_count();
    let mut starts = vec![0u32; tasks + 1];
    for edge in graph.raw_edges() {
        starts[edge.source().index()] += 1;
    }
    for task in 0..tasks {
        starts[task + 1] += starts[task];
    }
    let mut successors = vec![0; graph.edge_count()];
    for edge in graph.raw_edges() {
        let free = &mut starts[edge.source().index()];
        *free -= 1;
        successors[*free as usize] = edge.target().index() as u32;
    }

    let mut last_seen_from = vec![usize::MAX; tasks];
    let mut kept = 0;
    for task in 0..tasks {
        let with_repeats = starts[task] as usize..starts[task + 1] as usize;
        starts[task] = kept as u32;
        for place in with_repeats {
            let next = successors[place];
            if std::mem::replace(&mut last_seen_from[next as usize], task) != task {
                successors[kept] = next;
                kept += 1;
            }
        }
    }
    starts[tasks] = kept as u32;
    successors.truncate(kept);
    successors.shrink_to_fit();
    (starts, successors)
}

/// Tasks and the order that they must keep. It is built once and run many times, also at once.
#[derive(Clone, Debug)]
pub struct Dag {
    costs: Vec<f64>,
    starts: Vec<u32>,
    successors: Vec<u32>,
    total_cost: f64,
    longest_path: f64,
    /// The number of distinct edges into each task.
    pub(crate) in_degrees: Vec<u32>,
    /// Each task's rank.
    pub(crate) ranks: Vec<u32>,
    /// The task of each rank.
    pub(crate) by_rank: Vec<u32>,
    /// The tasks that wait for nothing, by rank.
    pub(crate) sources: Vec<u32>,
    /// The topological order that one thread alone follows.
    pub(crate) serial_order: Vec<u32>,
}

impl Dag {
    /// The number of tasks.
    pub fn len(&self) -> usize {
        self.costs.len()
    }

    /// Whether there are no tasks.
    pub fn is_empty(&self) -> bool {
        self.costs.is_empty()
    }

    /// The number of distinct edges.
    pub fn edges(&self) -> usize {
        self.successors.len()
    }

    /// The cost that `task` was added with.
    pub fn cost(&self, task: usize) -> f64 {
        self.costs[task]
    }

    /// The sum of all costs.
    pub fn total_cost(&self) -> f64 {
        self.total_cost
    }

    /// The greatest sum of costs along a path.
    pub fn longest_path(&self) -> f64 {
        self.longest_path
    }

    /// The tasks that wait for `task`, each once, the most urgent first.
    pub fn successors(&self, task: usize) -> &[u32] {
        &self.successors[self.starts[task] as usize..self.starts[task + 1] as usize]
    }

    /// The order in which a serial run takes the tasks.
    pub fn serial_order(&self) -> &[u32] {
        &self.serial_order
    }

    /// A topological order that depends only on `seed`. Every such order can come up.
    pub fn random_order(&self, seed: u64) -> Vec<usize> {
        let mut state = seed;
        let mut unmet = self.in_degrees.clone();
        let mut ready = self.sources.clone();
        let mut order = Vec::with_capacity(self.len());
        while !ready.is_empty() {
            let choice = split_mix(&mut state) % ready.len() as u64;
            let task = ready.swap_remove(choice as usize) as usize;
            order.push(task);
            self.release(task, &mut unmet, |next| ready.push(next));
        }
        order
    }

    /// Writes the DAG in Graphviz's DOT language. Labels are escaped, so they may hold any text.
    pub fn write_dot(
        &self,
        mut output: impl Write,
        label: impl FnMut(usize) -> String,
    ) -> io::Result<()> {
        let mut graph = DiGraph::<String, &str>::with_capacity(self.len(), self.edges());
        for text in (0..self.len()).map(label) {
            graph.add_node(text);
        }
        for task in 0..self.len() {
            for &next in self.successors(task) {
                graph.add_edge(NodeIndex::new(task), next.into(), "");
            }
        }
        write!(output, "{}", Dot::with_config(&graph, &[Config::EdgeNoLabel]))
    }

    /// The topological order that always takes the lowest number. One thread gains nothing from
    /// urgency, and tasks tend to be added in the order in which their data lies in memory.
    fn lowest_first_order(&self) -> Vec<u32> {
        let mut unmet = self.in_degrees.clone();
        let mut ready: BinaryHeap<_> = self.sources.iter().copied().map(Reverse).collect();
        let mut order = Vec::with_capacity(self.len());
        while let Some(Reverse(task)) = ready.pop() {
            order.push(task);
            self.release(task as usize, &mut unmet, |next| ready.push(Reverse(next)));
        }
        order
    }

    /// Counts the edges out of `task` as met, and passes each task that this frees to `freed`.
    pub(crate) fn release(&self, task: usize, unmet: &mut [u32], mut freed: impl FnMut(u32)) {
        for &next in self.successors(task) {
            unmet[next as usize] -= 1;
            if unmet[next as usize] == 0 {
                freed(next);
            }
        }
    }
}

/// The SplitMix64 generator: Steele, Lea and Flood, OOPSLA 2014.
fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

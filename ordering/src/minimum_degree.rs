//! Approximate minimum degree: Amestoy, Davis and Duff, SIAM J. Matrix Anal. Appl. 17 (1996), with
//! the halo of Pellegrini, Roman and Amestoy, Concurrency 12 (2000). O(edges) space. The time is
//! close to linear on meshes, and quadratic on an expander, as the size of its factor is.
//!
//! The partly eliminated matrix is a quotient graph. A *variable* is a supervariable: a set of
//! indistinguishable vertices that are still to be eliminated. An *element* is an eliminated pivot, and
//! stands for a clique on the variables that it lists. A variable lists its elements, then the
//! variables joined to it by an edge that no element covers. A small graph goes to [`bits`] instead.

pub(crate) mod bits;
mod hubs;
mod queue;
mod score;

use cholla_scheduler::ProgressCounter;
use cholla_support::memory::{self, OutOfMemory};

use crate::cost::Cost;
use crate::{Error, Graph, NONE};
use hubs::Hubs;
use queue::Queue;

pub(crate) use score::Score;

/// The work between two checks of the progress counter: about a millisecond.
const WORK_PER_CHECK: usize = 100_000;

/// A variable or an element. Everything that the inner loops read shares half a cache line.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Node {
    /// The node's list is `pool[start..start + length]`.
    start: u32,
    length: u32,
    /// For a variable, the number of elements at the start of its list, or `HUB`. For an element, the
    /// number of variables at the start of its list that were hubs when it was formed. For an absorbed
    /// element, the element that absorbed it.
    elements: u32,
    /// The rows that a variable stands for, negated while it is in the pivot's clique. Zero for an
    /// element, and for a variable that was merged or eliminated.
    weight: i32,
    /// For a variable, a bound on the weight of its neighbours. For an element, its clique's
    /// weight.
    degree: u32,
    /// The next vertex in the circular list of those that the variable stands for.
    next_member: u32,
    /// For an element that the current pivot has touched, `clock` plus the weight of its clique
    /// outside the pivot's. `ABSORBED` once another element covers it. Otherwise below `clock`.
    mark: u64,
}

const ABSORBED: u64 = 0;

/// Marks a variable whose list is not updated, and whose degree is a lower bound.
const HUB: u32 = u32::MAX;

impl Node {
    #[inline]
    fn list(&self) -> std::ops::Range<usize> {
        self.start as usize..(self.start + self.length) as usize
    }
}

/// A variable of the pivot's clique, in a chain of those whose lists have the same hash.
#[derive(Clone, Copy)]
struct Hashed {
    variable: u32,
    hash: u32,
    next: u32,
}

struct QuotientGraph {
    nodes: Vec<Node>,
    /// The lists. New elements are appended, and `collect_garbage` reclaims what dead lists held.
    pool: Vec<u32>,
    queue: Queue,
    hubs: Hubs,
    score: Score,
    /// The variables from this one on are the halo.
    free: u32,
    clock: u64,
    /// How many entries of lists have been written, for the progress counter.
    work: usize,
    /// The weight of all variables.
    remaining: u32,
    hashed: Vec<Hashed>,
    hash_heads: Vec<u32>,
    result: Greedy,
}

/// An order by minimum degree, and what its columns cost.
pub(crate) struct Greedy {
    pub(crate) order: Vec<u32>,
    pub(crate) cost: Cost,
    /// The cost without the rows of the halo.
    pub(crate) inner_cost: Cost,
    /// The most rows in a column, again without the halo.
    pub(crate) tallest: u32,
}

impl Greedy {
    /// Counts a block of columns with so many rows under it, of which some are in the halo.
    #[inline]
    fn record(&mut self, columns: u32, rows: u32, in_halo: u32) {
        self.cost += Cost::of_block(columns, rows);
        self.inner_cost += Cost::of_block(columns, rows - in_halo);
        self.tallest = self.tallest.max(columns + rows - in_halo);
    }
}

/// Orders the vertices below `free`.
///
/// The others are constrained to come later. They form the halo: they count in degrees, but are not
/// eliminated, and need not list their edges to one another.
pub(crate) fn minimum_degree(
    graph: &Graph,
    weights: &[u32],
    free: usize,
    score: Score,
    progress: ProgressCounter,
) -> Result<Greedy, Error> {
    if bits::suits(graph, weights)
        && let Some(found) = bits::order(graph, weights, free, score)?
    {
        progress.advance(1.0);
        progress.check()?;
        return Ok(found);
    }
    on_quotient_graph(graph, weights, free, score, progress)
}

/// The same for a graph of any size.
pub(crate) fn on_quotient_graph(
    graph: &Graph,
    weights: &[u32],
    free: usize,
    score: Score,
    progress: ProgressCounter,
) -> Result<Greedy, Error> {
    let mut quotient = QuotientGraph::new(graph, weights, free, score)?;
    for (variable, node) in (0..).zip(&quotient.nodes[..free]) {
        quotient.queue.insert(variable, score.of(node.degree, 0, node.weight as u32));
    }
    let (progress, mut counted, mut next_check) = (progress.part(1.0 / free.max(1) as f64), 0, 0);
    while let Some(pivot) = quotient.queue.pop() {
        if quotient.work >= next_check {
            let done = quotient.result.order.len();
            progress.advance((done - counted) as f64);
            progress.check()?;
            (counted, next_check) = (done, quotient.work + WORK_PER_CHECK);
        }
        if quotient.hubs.is_empty() {
            quotient.eliminate::<false>(pivot)?;
        } else if quotient.nodes[pivot as usize].elements == HUB {
            quotient.refresh(pivot);
        } else {
            quotient.eliminate::<true>(pivot)?;
        }
    }
    progress.advance((free - counted) as f64);
    Ok(quotient.result)
}

impl QuotientGraph {
    fn new(graph: &Graph, weights: &[u32], free: usize, score: Score) -> Result<Self, OutOfMemory> {
        let vertices = graph.vertices();
        let total: u32 = weights.iter().sum();
        let mut nodes = memory::collect((0..vertices).map(|vertex| Node {
            start: graph.starts[vertex],
            length: graph.degree(vertex) as u32,
            elements: 0,
            weight: weights[vertex] as i32,
            degree: if total as usize == vertices {
                graph.degree(vertex) as u32
            } else {
                graph.neighbours(vertex).iter().map(|&other| weights[other as usize]).sum()
            },
            next_member: vertex as u32,
            mark: 1,
        }))?;
        // Live lists never outgrow the graph. The rest is elbow room, which makes garbage collections rare.
        let capacity = (2 * graph.neighbours.len() + vertices).min(u32::MAX as usize);
        let mut pool = memory::with_capacity(capacity)?;
        pool.extend_from_slice(&graph.neighbours);
        Ok(Self {
            hubs: Hubs::new(graph, &mut nodes)?,
            nodes,
            pool,
            queue: Queue::new(free, score.of(total, 0, 1), score.precision())?,
            score,
            free: free as u32,
            clock: 2,
            work: 0,
            remaining: total,
            hashed: memory::with_capacity(vertices)?,
            hash_heads: memory::zeroed((2 * vertices).next_power_of_two())?,
            result: Greedy {
                order: memory::with_capacity(free)?,
                cost: Cost::default(),
                inner_cost: Cost::default(),
                tallest: 0,
            },
        })
    }

    /// A graph without `HUBS` is spared the tests for them.
    fn eliminate<const HUBS: bool>(&mut self, pivot: u32) -> Result<(), OutOfMemory> {
        let mut eliminated = self.append_to_order(pivot);
        let (mut clique_weight, halo_weight) = self.form_element(pivot)?;
        self.weigh_outside_parts::<HUBS>(pivot);
        let mass_eliminated = self.update_lists::<HUBS>(pivot);
        (eliminated, clique_weight) =
            (eliminated + mass_eliminated, clique_weight - mass_eliminated);
        self.clock += u64::from(self.remaining) + 1;
        self.remaining -= eliminated;
        self.merge_indistinguishable();
        self.pool.truncate(self.nodes[pivot as usize].start as usize);
        if HUBS {
            self.requeue_hubs(pivot, eliminated, clique_weight);
        }
        self.requeue(pivot, clique_weight);
        self.result.record(eliminated, clique_weight, halo_weight);
        Ok(())
    }

    /// Appends a variable's vertices to the order, and returns their weight.
    #[inline]
    fn append_to_order(&mut self, variable: u32) -> u32 {
        let mut member = variable;
        loop {
            self.result.order.push(member);
            member = self.nodes[member as usize].next_member;
            if member == variable {
                return std::mem::take(&mut self.nodes[variable as usize].weight).unsigned_abs();
            }
        }
    }

    /// Replaces the pivot's list by its clique, absorbs its elements, and returns the weights
    /// of the clique and of its part in the halo.
    #[inline]
    fn form_element(&mut self, pivot: u32) -> Result<(u32, u32), OutOfMemory> {
        let most = (self.nodes[pivot as usize].degree as usize).min(self.nodes.len());
        if self.pool.len() + most > self.pool.capacity() {
            self.collect_garbage()?;
        }
        let Self { nodes, pool, queue, free, .. } = self;
        let own = nodes[pivot as usize];
        let (start, mut clique_weight, mut halo_weight) = (pool.len(), 0, 0);
        let first_variable = (own.start + own.elements) as usize;
        for index in own.start as usize..first_variable + 1 {
            let list = if index == first_variable {
                first_variable..own.list().end
            } else {
                let element = &mut nodes[pool[index] as usize];
                let list = element.list();
                (element.length, element.mark, element.elements) = (0, ABSORBED, pivot);
                list
            };
            for index in list {
                let variable = pool[index];
                let node = &mut nodes[variable as usize];
                if node.weight > 0 {
                    clique_weight += node.weight as u32;
                    halo_weight += node.weight as u32 * u32::from(variable >= *free);
                    node.weight = -node.weight;
                    pool.push(variable);
                    queue.remove(variable);
                }
            }
        }
        let element = &mut nodes[pivot as usize];
        (element.start, element.length) = (start as u32, (pool.len() - start) as u32);
        self.work += element.length as usize;
        Ok((clique_weight, halo_weight))
    }

    /// Marks each element that meets the pivot's clique with its weight outside that clique.
    #[inline]
    fn weigh_outside_parts<const HUBS: bool>(&mut self, pivot: u32) {
        let (nodes, pool, clock) = (&mut self.nodes[..], &self.pool[..], self.clock);
        for &variable in &pool[nodes[pivot as usize].list()] {
            let Node { start, elements, weight, .. } = nodes[variable as usize];
            if HUBS && elements == HUB {
                continue;
            }
            let weight = u64::from(weight.unsigned_abs());
            for &element in &pool[start as usize..(start + elements) as usize] {
                if HUBS && (1..clock).contains(&nodes[element as usize].mark) {
                    let node = nodes[element as usize];
                    let shared = hubs::weight_in_clique(node, nodes, pool);
                    nodes[element as usize].mark = clock + u64::from(node.degree) - shared;
                }
                let Node { mark, degree, .. } = &mut nodes[element as usize];
                let whole = if *mark >= clock { *mark } else { clock + u64::from(*degree) };
                *mark = if *mark == ABSORBED { ABSORBED } else { whole - weight };
            }
        }
    }

    /// Drops from the lists of the clique's variables whatever the new element covers, adds that
    /// element, and bounds their degrees outside it. A variable with no other neighbour is eliminated
    /// with the pivot (mass elimination). Returns the total weight of those.
    #[inline]
    fn update_lists<const HUBS: bool>(&mut self, pivot: u32) -> u32 {
        let mut mass_eliminated = 0;
        self.hashed.clear();
        self.hubs.in_clique.clear();
        for index in self.nodes[pivot as usize].list() {
            let (nodes, clock) = (&mut self.nodes[..], self.clock);
            let variable = self.pool[index];
            let old = nodes[variable as usize];
            if HUBS && old.elements == HUB {
                self.hubs.in_clique.push(variable);
                continue;
            }
            let list = &mut self.pool[old.list()];
            self.work += list.len();
            let (mut kept, mut outside, mut hash) = (0, 0u64, 0u32);
            for index in 0..old.elements as usize {
                let element = list[index];
                let mark = &mut nodes[element as usize].mark;
                let reaches_outside = *mark > clock;
                outside += mark.saturating_sub(clock);
                *mark = if reaches_outside { *mark } else { ABSORBED };
                if HUBS && !reaches_outside {
                    nodes[element as usize].elements = pivot;
                }
                list[kept] = element;
                kept += usize::from(reaches_outside);
                hash = hash.wrapping_add(element * u32::from(reaches_outside));
            }
            let elements = kept;
            for index in old.elements as usize..list.len() {
                let other = list[index];
                let weight = nodes[other as usize].weight;
                outside += weight.max(0) as u64;
                list[kept] = other;
                kept += usize::from(weight > 0);
                hash = hash.wrapping_add(other * u32::from(weight > 0));
            }
            let node = &mut nodes[variable as usize];
            if kept == 0 && variable < self.free {
                node.length = 0;
                mass_eliminated += self.append_to_order(variable);
                continue;
            }
            // There is space, because the list has lost the pivot or an element that the pivot absorbed.
            list[kept] = list[elements];
            list[elements] = list[0];
            list[0] = pivot;
            (node.length, node.elements) = (kept as u32 + 1, elements as u32 + 1);
            node.degree = outside.min(u64::from(old.degree)) as u32;
            self.hashed.push(Hashed { variable, hash, next: NONE });
        }
        mass_eliminated
    }

    /// Supervariable detection: merges variables of the clique that have equal lists, unless just one
    /// is in the halo.
    #[inline]
    fn merge_indistinguishable(&mut self) {
        if self.hashed.len() < 2 {
            return;
        }
        let slots = (2 * self.hashed.len()).next_power_of_two();
        self.hash_heads[..slots].fill(NONE);
        for index in 0..self.hashed.len() {
            let Hashed { variable, hash, .. } = self.hashed[index];
            let slot = (hash.wrapping_mul(0x9E37_79B1) >> (32 - slots.ilog2())) as usize;
            let mut link = self.hash_heads[slot];
            while let Some(&earlier) = self.hashed.get(link as usize) {
                if earlier.hash == hash && self.try_merge(earlier.variable, variable) {
                    break;
                }
                link = earlier.next;
            }
            if link == NONE {
                self.hashed[index].next =
                    std::mem::replace(&mut self.hash_heads[slot], index as u32);
            }
        }
    }

    fn try_merge(&mut self, keeper: u32, other: u32) -> bool {
        let (kept, merged) = (self.nodes[keeper as usize], self.nodes[other as usize]);
        if kept.length != merged.length || (keeper < self.free) != (other < self.free) {
            return false;
        }
        // Both lists start with the pivot, and hold nothing absorbed.
        for &node in &self.pool[kept.list()][1..] {
            self.nodes[node as usize].mark = self.clock;
        }
        let is_marked = |&node: &u32| self.nodes[node as usize].mark == self.clock;
        let equal = self.pool[merged.list()][1..].iter().all(is_marked);
        self.clock += 1;
        if equal {
            let node = &mut self.nodes[keeper as usize];
            node.weight += merged.weight;
            node.degree = node.degree.min(merged.degree);
            node.next_member = merged.next_member;
            let node = &mut self.nodes[other as usize];
            (node.weight, node.length, node.next_member) = (0, 0, kept.next_member);
        }
        equal
    }

    /// Completes the degrees of the variables left in the clique, and queues them again.
    #[inline]
    fn requeue(&mut self, pivot: u32, clique_weight: u32) {
        let start = self.nodes[pivot as usize].start as usize;
        for &Hashed { variable, .. } in &self.hashed {
            let node = &mut self.nodes[variable as usize];
            if node.weight == 0 {
                continue;
            }
            node.weight = -node.weight;
            let weight = node.weight as u32;
            node.degree = (node.degree + clique_weight).min(self.remaining) - weight;
            if variable < self.free {
                let score = self.score.of(node.degree, clique_weight - weight, weight);
                self.queue.insert(variable, score);
            }
            self.pool.push(variable);
        }
        let element = &mut self.nodes[pivot as usize];
        (element.length, element.degree) = ((self.pool.len() - start) as u32, clique_weight);
        element.mark = 1;
    }

    #[cold]
    fn collect_garbage(&mut self) -> Result<(), OutOfMemory> {
        let mut pool = memory::with_capacity(self.pool.capacity())?;
        for node in &mut self.nodes {
            let start = pool.len() as u32;
            if node.mark == ABSORBED || node.length == 0 {
                node.length = 0;
            } else {
                pool.extend_from_slice(&self.pool[node.list()]);
            }
            node.start = start;
        }
        self.pool = pool;
        Ok(())
    }
}

//! Graph compression: merges indistinguishable vertices, such as the unknowns of one node of a mesh,
//! into supervariables. Ashcraft, SIAM J. Sci. Comput. 16 (1995). Two vertices are indistinguishable if
//! they are adjacent and have the same other neighbours. O(edges) time.

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use super::{SAMPLE_STRIDE, nodes};
use crate::{Form, Graph, NONE, Pattern, pieces};

/// The graph is compressed if that removes more than one vertex in this many. Otherwise the copy costs
/// more than it saves, and minimum degree finds the supervariables anyway.
const WORTHWHILE: usize = 16;

/// Indistinguishable vertices with fewer neighbours are peeled, or cost minimum degree little.
const FEWEST_NEIGHBOURS: usize = 5;

/// Whether it pays to compress so many vertices into so many supervariables.
pub(super) fn is_worthwhile(supervariables: usize, vertices: usize) -> bool {
    (vertices - supervariables) * WORTHWHILE > vertices
}

/// A graph with one vertex for each supervariable.
pub(crate) struct Compressed {
    pub(crate) graph: Graph,
    /// The number of rows that each vertex stands for.
    pub(crate) weights: Vec<u32>,
    /// Those rows. `None` if each vertex is just its own row.
    pub(crate) members: Option<Jagged<u32>>,
    /// The vertices that are kept last, in their order. Each is one row.
    pub(crate) last: Vec<u32>,
}

impl Compressed {
    /// Each row is a vertex.
    pub(crate) fn of_rows(
        pattern: Pattern,
        last: &[u32],
        worker: &Worker,
    ) -> Result<Self, OutOfMemory> {
        let (graph, weights) =
            (Graph::new(pattern, worker)?, memory::filled(pattern.vertices(), 1)?);
        Ok(Self { graph, weights, members: None, last: memory::collect(last.iter().copied())? })
    }

    /// Only consecutive rows are merged, so the vertices have the order of the rows.
    pub(crate) fn of_nodes(
        pattern: Pattern,
        last: &[u32],
        worker: &Worker,
    ) -> Result<Self, OutOfMemory> {
        let Some(firsts) = nodes::first_rows(pattern, last, worker)? else {
            return Self::of_rows(pattern, last, worker);
        };
        let leaders = &firsts[..firsts.len() - 1];
        let mut local_ids = memory::filled(pattern.vertices(), NONE)?;
        (0..).zip(leaders).for_each(|(node, &row)| local_ids[row as usize] = node);
        let lists = pattern.induced(leaders, &local_ids, worker)?;
        let graph = Graph::new(Pattern { form: pattern.form, ..lists.pattern() }, worker)?;
        let members = Jagged::from_parts(
            memory::collect(firsts.iter().map(|&row| row as usize))?,
            memory::collect(0..pattern.vertices() as u32)?,
        );
        Ok(Self {
            graph,
            weights: memory::collect(firsts.windows(2).map(|ends| ends[1] - ends[0]))?,
            members: Some(members),
            last: memory::collect(last.iter().map(|&row| local_ids[row as usize]))?,
        })
    }

    /// Each pair of rows is one vertex with the neighbours of both, and each other row is a vertex. They have the order of their first rows.
    pub(crate) fn of_pairs(
        pattern: Pattern,
        pairs: &[[u32; 2]],
        last: &[u32],
        worker: &Worker,
    ) -> Result<Self, OutOfMemory> {
        let (mut vertex_of, mut count) = (memory::filled(pattern.vertices(), NONE)?, 0);
        pairs.iter().for_each(|&[one, other]| vertex_of[one.max(other) as usize] = one.min(other));
        for row in 0..vertex_of.len() {
            let partner = vertex_of[row];
            vertex_of[row] = if partner == NONE { count } else { vertex_of[partner as usize] };
            count += u32::from(partner == NONE);
        }
        let members = Jagged::grouped(
            count as usize,
            vertex_of.iter().map(|&vertex| vertex as usize).zip(0..),
        )?;
        let (mut starts, mut indices) = (
            memory::with_capacity(members.len() + 1)?,
            memory::with_capacity(pattern.indices.len())?,
        );
        starts.push(0);
        for vertex in 0..members.len() {
            for &row in members.list(vertex) {
                indices.extend(
                    pattern.list(row as usize).iter().map(|&other| vertex_of[other as usize]),
                );
            }
            starts.push(indices.len() as u32);
        }
        Ok(Self {
            graph: Graph::new(
                Pattern { starts: &starts, indices: &indices, form: Form::Any },
                worker,
            )?,
            weights: memory::collect(
                (0..members.len()).map(|vertex| members.range(vertex).len() as u32),
            )?,
            members: Some(members),
            last: memory::collect(last.iter().map(|&row| vertex_of[row as usize]))?,
        })
    }

    /// Merges indistinguishable vertices wherever they are, unless the graph would hardly shrink.
    pub(crate) fn merge_all(self, worker: &Worker) -> Result<Self, OutOfMemory> {
        if !may_be_worthwhile(&self.graph) {
            return Ok(self);
        }
        let mut classes = earlier_indistinguishable(&self.graph, &self.last, worker)?;
        let vertices = self.graph.vertices();
        let count = classes.iter().filter(|&&found| found == NONE).count();
        if !is_worthwhile(count, vertices) {
            return Ok(self);
        }
        let mut leaders = memory::with_capacity(count)?;
        let mut local_ids = memory::filled(vertices, NONE)?;
        for vertex in 0..vertices {
            if classes[vertex] == NONE {
                local_ids[vertex] = leaders.len() as u32;
                classes[vertex] = leaders.len() as u32;
                leaders.push(vertex as u32);
            } else {
                classes[vertex] = classes[classes[vertex] as usize];
            }
        }
        let of_rows = classes.iter().zip(&self.weights);
        let of_rows =
            of_rows.flat_map(|(&class, &rows)| std::iter::repeat_n(class as usize, rows as usize));
        let row = |index: usize| {
            self.members.as_ref().map_or(index as u32, |members| members.items()[index])
        };
        let members = Jagged::grouped(count, of_rows.zip((0..).map(row)))?;
        Ok(Self {
            graph: self.graph.induced(&leaders, &local_ids, worker)?,
            weights: memory::collect((0..count).map(|class| members.range(class).len() as u32))?,
            members: Some(members),
            last: memory::collect(self.last.iter().map(|&vertex| classes[vertex as usize]))?,
        })
    }
}

/// Whether a sample of a large graph has half as many indistinguishable vertices as would pay. The sample may
/// read as many entries as the graph has, and the answer is yes if that does not suffice.
fn may_be_worthwhile(graph: &Graph) -> bool {
    let (mut found, mut work) = (0, 0);
    for vertex in (0..graph.vertices())
        .step_by(SAMPLE_STRIDE)
        .filter(|&v| graph.degree(v) >= FEWEST_NEIGHBOURS)
    {
        let earlier =
            graph.neighbours(vertex).iter().take_while(|&&other| (other as usize) < vertex);
        let mut alike =
            earlier.filter(|&&other| graph.degree(other as usize) == graph.degree(vertex));
        work += alike.clone().count() * graph.degree(vertex);
        if work > graph.neighbours.len() {
            return true;
        }
        found +=
            usize::from(alike.any(|&other| are_indistinguishable(graph, other, vertex as u32)));
    }
    graph.vertices() < SAMPLE_STRIDE * SAMPLE_STRIDE
        || 2 * found * SAMPLE_STRIDE * WORTHWHILE > graph.vertices()
}

/// For each vertex, some indistinguishable vertex with a lower number, or `NONE`.
fn earlier_indistinguishable(
    graph: &Graph,
    apart: &[u32],
    worker: &Worker,
) -> Result<Vec<u32>, OutOfMemory> {
    let ranges = graph.ranges(worker);
    let mut hashes: Vec<u32> = memory::zeroed(graph.vertices())?;
    pieces::map_parts(
        &ranges,
        &mut hashes,
        |vertex| vertex,
        worker,
        |vertices, hashes| {
            for (vertex, hash) in vertices.zip(hashes) {
                // Plain sums would collide all along a row of a stencil.
                let add = |sum: u32, &other: &u32| sum.wrapping_add(other.wrapping_mul(other | 1));
                *hash = graph.neighbours(vertex).iter().fold(add(0, &(vertex as u32)), add) & !1;
            }
        },
    );
    // Every other hash is even.
    for (odd, &vertex) in (1..).step_by(2).zip(apart) {
        hashes[vertex as usize] = odd;
    }
    let mut matches: Vec<u32> = memory::zeroed(graph.vertices())?;
    pieces::map_parts(
        &ranges,
        &mut matches,
        |vertex| vertex,
        worker,
        |vertices, matches| {
            for (vertex, found) in vertices.zip(matches) {
                let is_match = |&other: &u32| {
                    hashes[other as usize] == hashes[vertex]
                        && are_indistinguishable(graph, other, vertex as u32)
                };
                // The unknowns of a node usually follow one another, which spares the search.
                let earlier = graph.neighbours(vertex).iter().copied();
                let earlier = earlier.take_while(|&other| (other as usize) < vertex);
                let previous = (vertex as u32).checked_sub(1);
                *found = previous.into_iter().chain(earlier).find(is_match).unwrap_or(NONE);
            }
        },
    );
    Ok(matches)
}

/// Whether the sorted lists differ only in that each holds the other's vertex.
fn are_indistinguishable(graph: &Graph, low: u32, high: u32) -> bool {
    let (of_low, of_high) = (graph.neighbours(low as usize), graph.neighbours(high as usize));
    let (Ok(early), Ok(late)) = (of_high.binary_search(&low), of_low.binary_search(&high)) else {
        return false;
    };
    of_low.len() == of_high.len()
        && early <= late
        && of_low[..early] == of_high[..early]
        && of_low[early..late] == of_high[early + 1..=late]
        && of_low[late + 1..] == of_high[late + 1..]
}

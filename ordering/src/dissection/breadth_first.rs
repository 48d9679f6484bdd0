//! Breadth-first search, as a source of separators and of components. O(edges) time.
//!
//! At any moment the queue is a *frontier*: it separates the vertices that have left it from those not
//! yet reached. The levels of a rooted level structure (George and Liu) are special cases. On a stencil
//! these frontiers are the diagonal cuts, which coarsening hides.

use cholla_support::memory::{self, OutOfMemory};

use super::cut::{Cut, SEPARATOR, Weighted, cost};
use crate::Graph;

const UNREACHED: u8 = 1;

/// Components that together weigh less than 1 / this of the graph are not worth a level of their own.
const STRAY_DIVISOR: u32 = 10;

/// A search that may go on from further starts.
pub(super) struct BreadthFirstSearch {
    /// 0 or `UNREACHED`.
    labels: Vec<u8>,
    /// The vertices in the order reached, and a spare entry.
    queue: Vec<u32>,
    reached: usize,
    unreached_weight: u32,
    /// The best frontier, as a range of the queue, and the weights of its cut.
    frontier: (usize, usize),
    sizes: [u32; 3],
}

impl BreadthFirstSearch {
    fn new(vertices: usize) -> Result<Self, OutOfMemory> {
        let (labels, queue) = (memory::filled(vertices, UNREACHED)?, memory::zeroed(vertices + 1)?);
        Ok(Self { labels, queue, reached: 0, unreached_weight: 0, frontier: (0, 0), sizes: [0; 3] })
    }

    /// Searches the component of `start`, and notes its best frontier.
    pub(super) fn from(graph: Weighted, start: u32) -> Result<Self, OutOfMemory> {
        let mut search = Self::new(graph.weights.len())?;
        let Self { labels, queue, .. } = &mut search;
        (queue[0], labels[start as usize]) = (start, 0);
        let (mut head, mut tail, mut weighed) = (0usize, 1usize, 0);
        let (mut behind, mut ahead) = (0, graph.total);
        let mut best = (f32::INFINITY, (0, 0), [0, graph.total, 0]);
        while head < tail {
            // Frontiers a few steps apart differ little, so only some are evaluated.
            for _ in 0..(tail - head).div_ceil(8) {
                behind += graph.weights[queue[head] as usize];
                tail = visit(graph.graph, labels, queue, head, tail);
                head += 1;
            }
            ahead -= queue[weighed..tail].iter().map(|&v| graph.weights[v as usize]).sum::<u32>();
            weighed = tail;
            let sizes = [behind, ahead, graph.total - behind - ahead];
            if cost(sizes) < best.0 {
                best = (cost(sizes), (head, tail), sizes);
            }
        }
        (search.reached, search.frontier, search.sizes) = (tail, best.1, best.2);
        search.unreached_weight = ahead;
        Ok(search)
    }

    /// The vertices of the component searched.
    pub(super) fn reached(&self) -> &[u32] {
        &self.queue[..self.reached]
    }

    /// Whether the other components are so light that they may simply join a side of any cut.
    pub(super) fn reached_most(&self, graph: Weighted) -> bool {
        self.unreached_weight <= graph.total / STRAY_DIVISOR
    }

    /// The last vertex reached, which is among the farthest from the start.
    pub(super) fn farthest(&self) -> u32 {
        self.queue[self.reached - 1]
    }

    pub(super) fn cost(&self) -> f32 {
        cost(self.sizes)
    }

    /// The cut at the best frontier.
    pub(super) fn into_cut(self) -> Result<Cut, OutOfMemory> {
        let Self { mut labels, queue, reached, frontier: (head, tail), sizes, .. } = self;
        queue[head..tail].iter().for_each(|&vertex| labels[vertex as usize] = SEPARATOR);
        queue[tail..reached].iter().for_each(|&vertex| labels[vertex as usize] = 1);
        Ok(Cut { labels, separator: memory::collect(queue[head..tail].iter().copied())?, sizes })
    }

    /// Searches the remaining components, and calls `ended` with the count reached after each.
    fn finish(&mut self, graph: &Graph, mut ended: impl FnMut(usize)) {
        for start in 0..self.labels.len() {
            if self.labels[start] == UNREACHED {
                (self.queue[self.reached], self.labels[start]) = (start as u32, 0);
                let (mut head, mut tail) = (self.reached, self.reached + 1);
                while head < tail {
                    tail = visit(graph, &mut self.labels, &mut self.queue, head, tail);
                    head += 1;
                }
                self.reached = tail;
                ended(tail);
            }
        }
    }

    /// The components, distributed over two sides of about equal size. One is empty if the graph is
    /// connected.
    pub(super) fn into_components(mut self, graph: Weighted) -> Cut {
        let vertices = self.labels.len();
        let mut split = self.reached;
        self.finish(graph.graph, |end| {
            if (2 * end).abs_diff(vertices) < (2 * split).abs_diff(vertices) {
                split = end;
            }
        });
        let mut weight = 0;
        for &vertex in &self.queue[split..vertices] {
            self.labels[vertex as usize] = 1;
            weight += graph.weights[vertex as usize];
        }
        Cut { labels: self.labels, separator: Vec::new(), sizes: [graph.total - weight, weight, 0] }
    }
}

/// Estimates the weight of a separator of the vertices with one label, of which there are `count`. In a mesh of two or
/// three dimensions it is about that of the frontier of a ball that holds a sixteenth of them.
pub(super) fn estimate_separator(
    part: Weighted,
    labels: &[u8],
    start: u32,
    count: usize,
) -> Result<u32, OutOfMemory> {
    let own = labels[start as usize];
    let mut unreached = memory::collect(labels.iter().map(|&label| u8::from(label == own)))?;
    let mut queue: Vec<u32> = memory::zeroed(count + 1)?;
    (queue[0], unreached[start as usize]) = (start, 0);
    let (mut head, mut tail) = (0, 1);
    while head < tail && head + tail < count / 8 {
        tail = visit(part.graph, &mut unreached, &mut queue, head, tail);
        head += 1;
    }
    Ok(queue[head..tail].iter().map(|&vertex| part.weights[vertex as usize]).sum())
}

/// All vertices in breadth-first order, which keeps neighbours close together.
pub(crate) fn breadth_first_order(graph: &Graph) -> Result<Vec<u32>, OutOfMemory> {
    let mut search = BreadthFirstSearch::new(graph.vertices())?;
    search.finish(graph, |_| ());
    search.queue.pop();
    Ok(search.queue)
}

/// Queues the unreached neighbours of the vertex at `head`, and returns the new tail.
#[inline]
fn visit(
    graph: &Graph,
    labels: &mut [u8],
    queue: &mut [u32],
    head: usize,
    mut tail: usize,
) -> usize {
    for &neighbour in graph.neighbours(queue[head] as usize) {
        queue[tail] = neighbour;
        tail += usize::from(std::mem::take(&mut labels[neighbour as usize]));
    }
    tail
}

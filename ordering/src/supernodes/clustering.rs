//! Clustering: the columns of a wide supernode are reordered so that each run of a given width is compact
//! in the graph. The block of L between two such clusters then has low numerical rank unless they touch:
//! Amestoy and others, SIAM J. Sci. Comput. 37(3), 2015.
//!
//! A separator is often not connected, so paths may also pass through its neighbours. The distances from
//! a few vertices far apart serve as coordinates (Harel and Koren, Graph Drawing, 2002), and the points are
//! bisected recursively across their principal axis. The time is about that of those searches.

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};
use cholla_support::{Jagged, Pool};

use super::{SupernodeTree, sort_lists};
use crate::elimination::moved;
use crate::{Error, Graph, NONE, Permutation};

/// The coordinates of a vertex.
const LANDMARKS: usize = 8;

/// The steps of the power method for a principal axis. Where it is slow, any axis will do.
const POWER_STEPS: usize = 12;

/// A vertex with so many times the mean degree is near everything, and no path goes through it.
const HUB: usize = 10;

/// A surface of diameter d, with k neighbours for each vertex, has about k·d²/16 vertices. A supernode with more
/// than k·d² over this figure is not like one.
const LEAST_SPREAD: f64 = 2.0;

type Point = [f32; LANDMARKS];

impl SupernodeTree {
    /// Reorders the columns of each supernode into clusters of its width, of which the last may be
    /// narrower. A width of zero leaves a supernode as it is, and so are the columns from `first_fixed` on.
    /// Within a cluster the columns keep their order, and so the long runs of their descendants' rows.
    ///
    /// Returns the supernodes that have no compact clusters, because all their columns are near each other, as in a random graph.
    pub fn cluster(
        &mut self,
        graph: &Graph,
        widths: &[u32],
        first_fixed: usize,
        worker: &Worker,
    ) -> Result<Vec<usize>, Error> {
        let order = self.permutation.order();
        let mut positions = memory::collect(0..order.len() as u32)?;
        let (mut rest, mut parts) = (&mut positions[..], Vec::new());
        for (supernode, &width) in widths.iter().enumerate().rev() {
            let columns = self.columns(supernode);
            if (1..columns.len()).contains(&(width as usize)) && columns.end <= first_fixed {
                let own;
                (rest, own) = rest[..columns.end].split_at_mut(columns.start);
                memory::push(&mut parts, (supernode, width as usize, own))?;
            }
        }
        let pool = Pool::default();
        let cluster = |(supernode, width, own): (usize, usize, &mut [u32]), _: &Worker| {
            let (columns, mut ids) = (self.columns(supernode), pool.take(order.len())?);
            let vertices = &order[columns.clone()];
            let degree =
                vertices.iter().map(|&vertex| graph.degree(vertex as usize)).sum::<usize>()
                    / own.len()
                    + 1;
            let near = neighbourhood(graph, vertices, HUB * degree, &mut ids)?;
            let (points, squares) = coordinates(&near, own.len())?;
            pool.put(ids);
            let mut sorted = memory::collect((0..own.len() as u32).map(|column| (0.0, column)))?;
            bisect(&mut sorted, &points, width);
            (columns.start as u32..).zip(sorted).for_each(|(at, (_, old))| own[old as usize] = at);
            let is_spread = squares * degree as f64 >= LEAST_SPREAD * own.len() as f64;
            Ok::<_, OutOfMemory>((!is_spread).then_some(supernode))
        };
        let mut crowded = Vec::new();
        for result in worker.try_map(parts, cluster)? {
            memory::extend(&mut crowded, result?.as_slice())?;
        }
        self.permutation = Permutation::from_order(moved(order, &positions)?)?;
        sort_lists(&mut self.rows, &positions, worker);
        Ok(crowded)
    }
}

/// The graph of the edges at some vertices. Those come first in it, and their other neighbours follow.
/// It leaves out the edges at vertices above the `greatest` degree. `ids` is zero before and after.
fn neighbourhood(
    graph: &Graph,
    own: &[u32],
    greatest: usize,
    ids: &mut [u32],
) -> Result<Jagged<u32>, OutOfMemory> {
    let (mut vertices, mut edges) = (memory::collect(own.iter().copied())?, Vec::new());
    (1..).zip(own).for_each(|(id, &vertex)| ids[vertex as usize] = id);
    let is_ordinary = |vertex: u32| graph.degree(vertex as usize) <= greatest;
    for (from, &vertex) in (0..).zip(own).filter(|&(_, &vertex)| is_ordinary(vertex)) {
        for &other in graph.neighbours(vertex as usize).iter().filter(|&&other| is_ordinary(other))
        {
            if ids[other as usize] == 0 {
                memory::push(&mut vertices, other)?;
                ids[other as usize] = vertices.len() as u32;
            }
            let to = ids[other as usize] - 1;
            if from < to {
                memory::extend(&mut edges, &[(from as usize, to), (to as usize, from)])?;
            }
        }
    }
    vertices.iter().for_each(|&vertex| ids[vertex as usize] = 0);
    Jagged::grouped(vertices.len(), edges.iter().copied())
}

/// The coordinates of the first `count` vertices, and the sum of the squared diameters of their components.
///
/// A coordinate is the distance from a landmark, and each landmark is the vertex farthest from those before
/// it. Each component has its own, and an offset that keeps it apart from the others.
fn coordinates(graph: &Jagged<u32>, count: usize) -> Result<(Vec<Point>, f64), OutOfMemory> {
    let mut points: Vec<Point> = memory::zeroed(count)?;
    let mut distances = memory::filled(graph.len(), NONE)?;
    let (mut reached, mut nearest) =
        (memory::with_capacity(graph.len())?, memory::filled(count, NONE)?);
    let (mut offset, mut squares) = (0.0, 0.0);
    for first in 0..count {
        if distances[first] != NONE {
            continue;
        }
        let (mut landmark, mut diameter) = (first as u32, 0);
        reached.clear();
        // The first search only finds a vertex on the rim.
        for round in 0..=LANDMARKS {
            search(graph, landmark, &mut distances, &mut reached);
            let mut farthest = (0, landmark);
            for &vertex in reached.iter().filter(|&&vertex| (vertex as usize) < count) {
                let (distance, nearest) =
                    (distances[vertex as usize], &mut nearest[vertex as usize]);
                points[vertex as usize][round.saturating_sub(1)] = offset + distance as f32;
                *nearest = if round <= 1 { distance } else { distance.min(*nearest) };
                (farthest, diameter) = (farthest.max((*nearest, vertex)), diameter.max(distance));
            }
            landmark = farthest.1;
        }
        offset += diameter as f32;
        squares += f64::from(diameter).powi(2);
    }
    Ok((points, squares))
}

/// A breadth-first search. It forgets the distances of the vertices that the last one `reached`, and lists its own there.
fn search(graph: &Jagged<u32>, start: u32, distances: &mut [u32], reached: &mut Vec<u32>) {
    reached.drain(..).for_each(|vertex| distances[vertex as usize] = NONE);
    reached.push(start);
    distances[start as usize] = 0;
    let mut next = 0;
    while let Some(&vertex) = reached.get(next) {
        for &other in graph.list(vertex as usize) {
            if distances[other as usize] == NONE {
                distances[other as usize] = distances[vertex as usize] + 1;
                reached.push(other);
            }
        }
        next += 1;
    }
}

/// Sorts columns into clusters of this width. Each column comes with room for its key. The depth
/// of the recursion is the logarithm of the number of clusters.
fn bisect(columns: &mut [(f32, u32)], points: &[Point], width: usize) {
    if columns.len() <= width {
        return columns.sort_unstable_by_key(|&(_, column)| column);
    }
    let axis = principal_axis(columns.iter().map(|&(_, column)| &points[column as usize]));
    columns.iter_mut().for_each(|(key, column)| *key = dot(&axis, &points[*column as usize]));
    columns.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let (first, second) = columns.split_at_mut(columns.len().div_ceil(width) / 2 * width);
    bisect(first, points, width);
    bisect(second, points, width);
}

fn dot(a: &Point, b: &Point) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The direction in which the points vary most.
fn principal_axis<'a>(points: impl ExactSizeIterator<Item = &'a Point> + Clone) -> Point {
    let (mut mean, share) = (Point::default(), 1.0 / points.len() as f32);
    for point in points.clone() {
        (0..LANDMARKS).for_each(|i| mean[i] += share * point[i]);
    }
    let mut covariance = [Point::default(); LANDMARKS];
    for point in points {
        let offset: Point = std::array::from_fn(|i| point[i] - mean[i]);
        for (row, factor) in covariance.iter_mut().zip(offset) {
            (0..LANDMARKS).for_each(|j| row[j] += share * factor * offset[j]);
        }
    }
    let widest = (0..LANDMARKS).max_by(|&i, &j| covariance[i][i].total_cmp(&covariance[j][j]));
    let mut axis = covariance[widest.unwrap_or(0)];
    for _ in 0..POWER_STEPS {
        let length = dot(&axis, &axis).sqrt().max(1e-10);
        axis = covariance.map(|row| dot(&row, &axis) / length);
    }
    axis
}

//! Nested dissection of a lattice, such as the five- or seven-point stencil, along its diagonals: Birkhoff and George,
//! "Elimination by nested dissection", 1973. O(n log n) time, and a third of that of minimum degree.
//!
//! The distances from a few corners serve as coordinates. The vertices at one distance separate the nearer ones from the
//! farther ones in every subgraph, and in a lattice they lie on a diagonal. So each cut takes only a histogram, and reads
//! no edge. A lattice is bipartite, and its *red* vertices are eliminated first, so only the *black* ones are dissected.
//!
//! The order is valid for any graph. It is used only if its separators are as small as a lattice's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory::{self, OutOfMemory};

use super::cut::cost;
use super::splits::Splits;
use crate::stages::StagedOrder;
use crate::{Error, Graph};

/// The cubic lattice has four families of diagonal planes.
const FIELDS: usize = 4;

/// The greatest degree in a plane lattice, and in a solid one.
const PLANE_DEGREE: usize = 4;
const SOLID_DEGREE: usize = 6;

/// A smaller graph is left to minimum degree, which orders it as well.
const FEWEST_VERTICES: usize = 400;

/// At most one vertex in this many may have a neighbour at the same distance, as near a defect of the lattice.
const ODD_DIVISOR: usize = 16;

/// A part of at most so many black vertices is not cut.
const LEAF: usize = 2;

/// The two sides of a part with so many black vertices are ordered in parallel.
const PARALLEL_PART: usize = 4000;

/// A plane lattice of n vertices may have so many times √n of them on its boundary, where a square has 4. A strip or a
/// maze has more, and is better ordered from its ends or its narrow places.
const LONGEST_BOUNDARY: usize = 10;

/// The least first separator of a box, over n to the power 2/3. A cube has 0.75, and a rod is better swept from its ends.
const THINNEST_BOX: f64 = 0.15;

/// The bound on the sum of the squares of a plane lattice's separators, over m·log₂ m for m black vertices. A square
/// reaches 0.7.
const MOST_SQUARES: f64 = 0.9;

/// The same for a solid, over m to the power 4/3. A cube reaches 3.4.
const MOST_SOLID_SQUARES: f64 = 4.5;

const UNREACHED: u16 = u16::MAX;

/// The levels of a black vertex, which are its distances halved, and the vertex. Black vertices that are joined, or that share a red neighbour,
/// differ by at most one in each.
type Point = ([u16; FIELDS], u32);

/// The least and the greatest level that a part may have in each field.
type Bounds = [(u16, u16); FIELDS];

/// Whether the graph is large enough, and has no vertex with more neighbours than a lattice gives.
pub(crate) fn has_degrees_of_a_lattice(graph: &Graph) -> bool {
    graph.vertices() >= FEWEST_VERTICES
        && (0..graph.vertices()).all(|vertex| graph.degree(vertex) <= SOLID_DEGREE)
}

/// The order, if the graph is a compact plane lattice or a box. It checks `progress`, but does not advance it.
pub(crate) fn dissect_lattice(
    graph: &Graph,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Option<StagedOrder>, Error> {
    if !has_degrees_of_a_lattice(graph) {
        return Ok(None);
    }
    let vertices = graph.vertices();
    let degrees = graph.starts.windows(2).map(|ends| ends[1] - ends[0]);
    let (least, most) =
        degrees.fold((u32::MAX, 0), |(least, most), own| (least.min(own), most.max(own)));
    let mut corners = Vec::new();
    (0..vertices)
        .filter(|&v| graph.degree(v) == least as usize)
        .try_for_each(|v| memory::push(&mut corners, v))?;
    // Other solids have narrow places, which no plane finds.
    let is_solid = most as usize > PLANE_DEGREE;
    let boundary = (0..vertices).filter(|&vertex| graph.degree(vertex) < most as usize).count();
    let is_compact = if is_solid {
        (least, corners.len()) == (3, 8)
    } else {
        boundary <= LONGEST_BOUNDARY * vertices.isqrt()
    };
    if !is_compact {
        return Ok(None);
    }
    let Some(fields) = fields(graph, &corners, progress, worker)? else { return Ok(None) };

    let (is_red, mut points) = colour(graph, &fields)?;
    let mut bounds = Bounds::default();
    bounds.iter_mut().zip(&fields).for_each(|(bounds, field)| bounds.1 = field.greatest / 2);
    let used = fields.len();
    drop(fields);
    let (mut spare, mut order) = (memory::zeroed(points.len())?, memory::zeroed(points.len())?);
    let splits = Splits::new(&order);
    let part = Part { points: &mut points, spare: &mut spare, order: &mut order, bounds };
    let (first, squares) =
        part.dissect(&mut Histograms::new(&bounds[..used])?, &splits, progress, worker)?;
    let blacks = points.len() as f64;
    let most_squares = if is_solid {
        MOST_SOLID_SQUARES * blacks.powf(4.0 / 3.0)
    } else {
        MOST_SQUARES * blacks * blacks.log2()
    };
    let is_rod = is_solid && (first as f64) < THINNEST_BOX * (vertices as f64).powf(2.0 / 3.0);
    if is_rod || squares as f64 > most_squares {
        return Ok(None);
    }
    drop((points, spare));
    Ok(Some(with_reds(graph, &splits.staged(order)?, &is_red, worker)?))
}

/// The distances from one vertex.
struct Field {
    distances: Vec<u16>,
    greatest: u16,
    is_bipartite: bool,
}

/// The distances from corners that are far apart but not opposite. `None` if the graph is no lattice.
fn fields(
    graph: &Graph,
    corners: &[usize],
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Option<Vec<Field>>, Error> {
    let first = worker.map(vec![corners[0], corners[corners.len() / 2]], |start, _| {
        field(graph, start, progress)
    });
    let Some(mut fields) = first.into_iter().collect::<Result<Option<Vec<_>>, _>>()? else {
        return Ok(None);
    };
    while fields.len() < FIELDS {
        let novelty = |&corner: &usize| {
            let distances = fields.iter().map(|field| (field.distances[corner], field.greatest));
            distances.map(|(distance, greatest)| distance.min(greatest - distance)).min()
        };
        let Some(start) =
            corners.iter().copied().max_by_key(novelty).filter(|c| novelty(c) > Some(0))
        else {
            break;
        };
        let Some(next) = field(graph, start, progress)? else { return Ok(None) };
        fields.push(next);
    }
    Ok(Some(fields))
}

/// A breadth-first search. It gives up if the graph is far from bipartite, too long, or not connected.
fn field(graph: &Graph, start: usize, progress: ProgressCounter) -> Result<Option<Field>, Error> {
    let vertices = graph.vertices();
    let mut distances = memory::filled(vertices, UNREACHED)?;
    let (mut level, mut next) = (vec![start as u32], Vec::new());
    let (mut reached, mut odd) = (0, 0);
    distances[start] = 0;
    for distance in 0..UNREACHED - 1 {
        progress.check()?;
        next.clear();
        memory::reserve(&mut next, SOLID_DEGREE * level.len())?;
        for (index, &vertex) in level.iter().enumerate() {
            // The next level lies next to this one in memory, but this one is scattered.
            if let Some(&later) = level.get(index + 8) {
                memory::prefetch(&graph.neighbours, graph.starts[later as usize] as usize);
            }
            for &neighbour in graph.neighbours(vertex as usize) {
                let found = &mut distances[neighbour as usize];
                odd += usize::from(*found == distance);
                if *found == UNREACHED {
                    *found = distance + 1;
                    memory::prefetch(&graph.starts, neighbour as usize);
                    next.push(neighbour);
                }
            }
        }
        reached += level.len();
        if odd * ODD_DIVISOR > reached + FEWEST_VERTICES * ODD_DIVISOR / 4 {
            break;
        } else if next.is_empty() {
            return Ok((reached == vertices).then_some(Field {
                distances,
                greatest: distance,
                is_bipartite: odd == 0,
            }));
        }
        std::mem::swap(&mut level, &mut next);
    }
    Ok(None)
}

/// Whether each vertex is red, and the black ones. No two red vertices are joined.
fn colour(graph: &Graph, fields: &[Field]) -> Result<(Vec<AtomicBool>, Vec<Point>), OutOfMemory> {
    let first = &fields[0].distances;
    let mut points = memory::with_capacity(first.len() / 2 + first.len() / ODD_DIVISOR)?;
    let mut is_red = memory::with_capacity(first.len())?;
    for (vertex, &distance) in (0..).zip(first) {
        let is_rival = |&other: &u32| other < vertex && first[other as usize] == distance;
        let red = distance % 2 == 0
            && (fields[0].is_bipartite || !graph.neighbours(vertex as usize).iter().any(is_rival));
        is_red.push(AtomicBool::new(red));
        if !red {
            let levels = std::array::from_fn(|k| {
                fields.get(k).map_or(0, |own| own.distances[vertex as usize] / 2)
            });
            memory::push(&mut points, (levels, vertex))?;
        }
    }
    Ok((is_red, points))
}

/// Puts each red vertex just before its first neighbour. All its neighbours lie on one path of the tree, so no two ranges
/// of a stage compete for it.
fn with_reds(
    graph: &Graph,
    blacks: &StagedOrder,
    is_red: &[AtomicBool],
    worker: &Worker,
) -> Result<StagedOrder, OutOfMemory> {
    let mut order =
        StagedOrder { vertices: memory::with_capacity(is_red.len())?, stages: Vec::new() };
    for stage in &blacks.stages {
        let ranges = worker.map(stage.clone(), |range, _| {
            let (mut all, mut length) = (memory::zeroed((1 + SOLID_DEGREE) * range.len())?, 0);
            for &black in &blacks.vertices[range] {
                for &neighbour in graph.neighbours(black as usize) {
                    let waits = &is_red[neighbour as usize];
                    all[length] = neighbour;
                    length += usize::from(waits.load(Relaxed));
                    waits.store(false, Relaxed);
                }
                (all[length], length) = (black, length + 1);
            }
            all.truncate(length);
            Ok(all)
        });
        let ranges = ranges.into_iter().collect::<Result<Vec<Vec<u32>>, OutOfMemory>>()?;
        order.push_stage(ranges.iter().map(Vec::as_slice))?;
    }
    Ok(order)
}

/// For each field, how many vertices of a part each level has. They are zero between uses.
struct Histograms(Vec<Vec<u32>>);

/// A part's points, as much room for those of its sides, and its range of the order.
struct Part<'a> {
    points: &'a mut [Point],
    spare: &'a mut [Point],
    order: &'a mut [u32],
    bounds: Bounds,
}

impl Histograms {
    fn new(bounds: &[(u16, u16)]) -> Result<Self, OutOfMemory> {
        bounds
            .iter()
            .map(|bounds| memory::zeroed(usize::from(bounds.1) + 1))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The field and the level of the best cut, and the sizes of its sides and its separator. It also tightens the bounds.
    #[inline]
    fn best_cut(
        &mut self,
        points: &[Point],
        bounds: &mut Bounds,
    ) -> Option<(usize, u16, [u32; 3])> {
        let (total, mut best, mut least_cost) = (points.len() as u32, None, f32::INFINITY);
        for (field, counts) in self.0.iter_mut().enumerate() {
            points.iter().for_each(|point| counts[usize::from(point.0[field])] += 1);
            let (mut level, mut before) = (bounds[field].0, 0);
            while counts[usize::from(level)] == 0 {
                level += 1;
            }
            bounds[field].0 = level;
            while before < total {
                let count = std::mem::take(&mut counts[usize::from(level)]);
                let sizes = [before, total - before - count, count];
                if sizes[0].min(sizes[1]) > total / 8 && cost(sizes) < least_cost {
                    (best, least_cost) = (Some((field, level, sizes)), cost(sizes));
                }
                (level, before) = (level + 1, before + count);
            }
            bounds[field].1 = level - 1;
        }
        best
    }
}

impl Part<'_> {
    /// Fills its order. Returns the size of its separator, and the sum of the squares of all separators and leaves in it.
    fn dissect(
        self,
        histograms: &mut Histograms,
        splits: &Splits,
        progress: ProgressCounter,
        worker: &Worker,
    ) -> Result<(usize, u64), Error> {
        let Self { points, spare, order, mut bounds } = self;
        let size = points.len();
        let cut = if size > LEAF { histograms.best_cut(points, &mut bounds) } else { None };
        let Some((field, level, sizes)) = cut else {
            order.iter_mut().zip(points).for_each(|(slot, point)| *slot = point.1);
            return Ok((size, (size as u64).pow(2)));
        };
        let [lower, upper, separator] = sizes.map(|size| size as usize);
        let mut cursors = [0, lower + upper, lower];
        for &point in &*points {
            let own = point.0[field];
            let cursor = &mut cursors[usize::from(own >= level) + usize::from(own > level)];
            (spare[*cursor], *cursor) = (point, *cursor + 1);
        }
        let ((order, last), (spare, on_level)) =
            (order.split_at_mut(lower + upper), spare.split_at_mut(lower + upper));
        last.iter_mut().zip(on_level).for_each(|(slot, point)| *slot = point.1);

        let (orders, sides, rooms) =
            (order.split_at_mut(lower), spare.split_at_mut(lower), points.split_at_mut(lower));
        splits.record(orders.0, orders.1, last);
        let one = Part { points: sides.0, spare: rooms.0, order: orders.0, bounds };
        let mut other =
            Part { points: sides.1, spare: &mut rooms.1[..upper], order: orders.1, bounds };
        other.bounds[field].0 = level + 1;
        let (one, other) = if size >= PARALLEL_PART {
            progress.check()?;
            let used = &bounds[..histograms.0.len()];
            worker.join(
                |worker| one.dissect(histograms, splits, progress, worker),
                |worker| other.dissect(&mut Histograms::new(used)?, splits, progress, worker),
            )
        } else {
            (
                one.dissect(histograms, splits, progress, worker),
                other.dissect(histograms, splits, progress, worker),
            )
        };
        Ok((separator, (separator as u64).pow(2) + one?.1 + other?.1))
    }
}

//! A separator from the numbering alone: the vertices after some point that have a neighbour before it. Most programs
//! number a mesh row by row or along a curve, so this cut is often good, and it takes one pass in the order of memory.

use cholla_support::memory::{self, OutOfMemory};

use super::cut::{Cut, SEPARATOR, Weighted, cost};

/// The best such cut whose point is in the middle fifth of the vertices.
pub(crate) fn cut_in_numbering(
    Weighted { graph, weights, total }: Weighted,
) -> Result<Cut, OutOfMemory> {
    let (vertices, first) = (weights.len(), 2 * weights.len() / 5);
    let earliest = |vertex: usize| {
        graph.neighbours(vertex).iter().fold(vertex as u32, |least, &other| least.min(other))
    };
    let earliest = memory::collect((first..vertices).map(earliest))?;
    // The weight that joins the separator when the point has passed each vertex.
    let mut entering: Vec<u32> = memory::zeroed(vertices - first + 1)?;
    for (&earliest, &weight) in earliest.iter().zip(&weights[first..]) {
        entering[(earliest as usize + 1).saturating_sub(first)] += weight;
    }
    let (mut behind, mut separator) = (weights[..first].iter().sum::<u32>(), entering[0]);
    let mut best = (first, [behind, total - behind - separator, separator]);
    for point in first + 1..vertices - first {
        (behind, separator) =
            (behind + weights[point - 1], separator + entering[point - first] - weights[point - 1]);
        let sizes = [behind, total - behind - separator, separator];
        if cost(sizes) < cost(best.1) {
            best = (point, sizes);
        }
    }
    let (point, sizes) = best;
    let mut cut = Cut { labels: memory::zeroed(vertices)?, separator: Vec::new(), sizes };
    for vertex in point..vertices {
        cut.labels[vertex] = 1;
        if (earliest[vertex - first] as usize) < point {
            cut.labels[vertex] = SEPARATOR;
            memory::push(&mut cut.separator, vertex as u32)?;
        }
    }
    Ok(cut)
}

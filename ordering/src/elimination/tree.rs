//! Elimination tree and postorder: Liu, SIAM J. Matrix Anal. Appl. 11 (1990).
//! O(edges · log n) time, O(n) space.

use cholla_scheduler::memory::{self, OutOfMemory};

use crate::{Graph, NONE, Permutation};

/// The parent of step `j` is the least `i > j` with `L[i, j]` structurally nonzero, or `NONE`.
pub(super) fn elimination_tree(
    graph: &Graph,
    permutation: &Permutation,
) -> Result<Vec<u32>, OutOfMemory> {
    let position = permutation.position();
    let mut parents = memory::filled(graph.vertices(), NONE)?;
    // Some ancestor of each step, the higher the better.
    let mut shortcuts = memory::filled(graph.vertices(), NONE)?;
    for (step, &vertex) in (0u32..).zip(permutation.order()) {
        for &neighbour in graph.neighbours(vertex as usize) {
            let mut node = position[neighbour as usize];
            while node < step {
                let above = std::mem::replace(&mut shortcuts[node as usize], step);
                if above == NONE {
                    parents[node as usize] = step;
                }
                node = above;
            }
        }
    }
    Ok(parents)
}

/// For each node of a forest whose parents follow their children, its place in the postorder that
/// keeps siblings in their present order.
pub(crate) fn postorder(parents: &[u32]) -> Result<Vec<u32>, OutOfMemory> {
    let mut places = memory::filled(parents.len(), 1u32)?;
    for (node, &parent) in parents.iter().enumerate() {
        if parent != NONE {
            places[parent as usize] += places[node];
        }
    }
    // Going down, `places` turns from sizes of subtrees into places. The children of a node that
    // have no place yet must end at its entry in `ends`.
    let mut ends: Vec<u32> = memory::zeroed(parents.len())?;
    let mut end_of_roots = parents.len() as u32;
    for (node, &parent) in parents.iter().enumerate().rev() {
        let end = ends.get_mut(parent as usize).unwrap_or(&mut end_of_roots);
        let place = *end - 1;
        *end -= places[node];
        (places[node], ends[node]) = (place, place);
    }
    Ok(places)
}

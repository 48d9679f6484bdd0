//! Elimination tree and postorder: Liu, SIAM J. Matrix Anal. Appl. 11 (1990).
//! O(edges · log n) time, O(n) space.

use cholla_support::memory::{self, OutOfMemory};

use crate::{Graph, NONE, Permutation};

/// Edges to gather at a time. Twice as many fill a quarter of a first-level cache.
const BATCH: usize = 512;

/// The parent of column `j` is the least `i > j` with `L[i, j]` structurally nonzero, or `NONE`.
pub(super) fn elimination_tree(
    graph: &Graph,
    permutation: &Permutation,
) -> Result<Vec<u32>, OutOfMemory> {
    let position = permutation.position();
    let mut parents = memory::filled(graph.vertices(), NONE)?;
    // Some ancestor of each column, for path compression.
    let mut shortcuts = memory::filled(graph.vertices(), NONE)?;
    // Edges are gathered first without a branch, so that their cache misses overlap.
    let mut edges = [(0, 0); 2 * BATCH];
    let mut count = 0;
    let mut link = |edges: &[(u32, u32)]| {
        for &(mut node, column) in edges {
            while node < column {
                let above = std::mem::replace(&mut shortcuts[node as usize], column);
                let parent = &mut parents[node as usize];
                (*parent, node) = (column.min(*parent), above);
            }
        }
    };
    for (column, &vertex) in (0u32..).zip(permutation.order()) {
        graph.prefetch(permutation.order(), column as usize, position);
        for neighbours in graph.neighbours(vertex as usize).chunks(BATCH) {
            for &neighbour in neighbours {
                edges[count] = (position[neighbour as usize], column);
                count += usize::from(edges[count].0 < column);
            }
            if count >= BATCH {
                link(&edges[..std::mem::take(&mut count)]);
            }
        }
    }
    link(&edges[..count]);
    Ok(parents)
}

/// For each node of a forest whose parents follow their children, its position in the postorder that
/// keeps siblings in their present order.
pub(super) fn postorder(parents: &[u32]) -> Result<Vec<u32>, OutOfMemory> {
    let mut post = memory::filled(parents.len(), 1u32)?;
    for (node, &parent) in parents.iter().enumerate() {
        if parent != NONE {
            post[parent as usize] += post[node];
        }
    }
    // From the roots down, the entries of `post` turn from sizes of subtrees into positions. The
    // children of a node that have no position yet must end at the node's entry in `ends`.
    let mut ends: Vec<u32> = memory::zeroed(parents.len())?;
    let mut end_of_roots = parents.len() as u32;
    for (node, &parent) in parents.iter().enumerate().rev() {
        let end = ends.get_mut(parent as usize).unwrap_or(&mut end_of_roots);
        let position = *end - 1;
        *end -= post[node];
        (post[node], ends[node]) = (position, position);
    }
    Ok(post)
}

/// For each node of a postordered forest, the first node of its subtree.
pub(crate) fn first_descendants(parents: &[u32]) -> Result<Vec<u32>, OutOfMemory> {
    let mut firsts = memory::collect(0..parents.len() as u32)?;
    for (node, &parent) in parents.iter().enumerate() {
        let first = firsts[node];
        if let Some(above) = firsts.get_mut(parent as usize) {
            *above = first.min(*above);
        }
    }
    Ok(firsts)
}

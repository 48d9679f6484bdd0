//! Fill-reducing orderings and supernode trees: everything about a Cholesky factor that follows from
//! the pattern alone. This is the symbolic analysis.
//!
//! ```
//! use cholla_ordering::{Graph, Options, SupernodeTree, order};
//! use cholla_scheduler::Executor;
//!
//! // The lower triangle of an arrow, whose full row comes first.
//! let (starts, rows) = ([0, 4, 5, 6, 7], [0, 1, 2, 3, 1, 2, 3]);
//! Executor::shared().enter(false, |worker| {
//!     let graph = Graph::from_compressed(4, &starts, &rows, worker)?;
//!     let elimination = order(&graph, &Options::default(), worker)?;
//!     assert_eq!(elimination.nnz_l(), 7); // No fill.
//!     let tree = SupernodeTree::new(&graph, &elimination, worker)?;
//!     assert_eq!(tree.parent(tree.len() - 1), None);
//!     Ok::<(), cholla_ordering::Error>(())
//! })?;
//! # Ok::<(), cholla_ordering::Error>(())
//! ```
//!
//! | file | its job |
//! | --- | --- |
//! | `graph`, `permutation` | The input and the output. |
//! | `method`, `search`, `cost` | The choice among candidate orderings. |
//! | `reduction` | Supervariables, dense rows, and vertices that cause hardly any fill. |
//! | `minimum_degree`, `dissection`, `metis` | The orderings. |
//! | `elimination` | The elimination tree, its postorder, and the column counts. |
//! | `supernodes` | Fundamental supernodes, relaxed amalgamation, and the rows of each supernode. |

mod cost;
mod dissection;
mod elimination;
mod error;
mod graph;
mod method;
#[cfg(feature = "metis")]
mod metis;
mod minimum_degree;
mod permutation;
mod pieces;
mod random;
mod reduction;
mod search;
mod supernodes;
#[cfg(test)]
mod tests;

pub use elimination::Elimination;
pub use error::Error;
pub use graph::Graph;
pub use method::{Method, Options, order, order_with_progress};
pub use permutation::{InvalidPermutation, Permutation};
pub use supernodes::SupernodeTree;

/// Stands for "no such index" inside flat arrays, such as the parent of a root.
pub const NONE: u32 = u32::MAX;

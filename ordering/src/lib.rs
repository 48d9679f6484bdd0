//! Fill-reducing orderings and supernode trees: everything about a Cholesky factor that follows from
//! the pattern alone. This is the symbolic analysis.
//!
//! ```
//! use cholla_ordering::{Form, Method, Options, Pattern, SupernodeTree, order};
//! use cholla_scheduler::Executor;
//!
//! // The lower triangle of an arrow, whose full row comes first.
//! let (starts, rows) = ([0, 4, 5, 6, 7], [0, 1, 2, 3, 1, 2, 3]);
//! Executor::shared().enter(false, |worker| {
//!     let pattern = Pattern::new(&starts, &rows, Form::Triangle, worker)?;
//!     let elimination = order(pattern, &Options { method: Method::Amd, ..Options::default() }, worker)?;
//!     assert_eq!(elimination.nnz_l(), 7); // No fill.
//!     let tree = SupernodeTree::new(elimination, 1, worker)?;
//!     assert_eq!(tree.parent(tree.len() - 1), None);
//!     Ok::<(), cholla_ordering::Error>(())
//! })?;
//! # Ok::<(), cholla_ordering::Error>(())
//! ```
//!
//! | file | its job |
//! | --- | --- |
//! | `pattern`, `graph`, `permutation`, `stages` | The input, its graph, and orders. |
//! | `method`, `search`, `envelope`, `cost` | The choice among candidate orderings. |
//! | `reduction` | Supervariables, dense rows, and vertices that cause hardly any fill. |
//! | `minimum_degree`, `dissection`, `metis` | The orderings. |
//! | `elimination` | The symbolic factorization: the size of the factor, its supernodes and their rows. |
//! | `supernodes` | The final order within each supernode, its clusters, and the sorted rows. |

mod cost;
mod dissection;
mod elimination;
mod envelope;
mod error;
mod graph;
mod method;
#[cfg(feature = "metis")]
mod metis;
mod minimum_degree;
mod pattern;
mod permutation;
mod pieces;
mod random;
mod reduction;
mod search;
mod stages;
mod supernodes;
#[cfg(test)]
mod tests;

pub use elimination::Elimination;
pub use error::Error;
pub use graph::Graph;
pub use method::{Method, Options, order, order_with_progress};
pub use pattern::{Form, Pattern};
pub use permutation::{InvalidPermutation, Permutation};
pub use supernodes::SupernodeTree;

/// Stands for "no such index" inside flat arrays, such as the parent of a root.
pub const NONE: u32 = u32::MAX;

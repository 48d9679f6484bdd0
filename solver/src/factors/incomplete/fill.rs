//! The pattern of IC(k). Entry (i, j), i > j, has level at most k exactly when a path of at most
//! k + 1 edges joins i and j through vertices before j: Hysom and Pothen, SIAM J. Sci. Comput. 22
//! (2001). So each column is a short breadth-first search that needs no other column.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cholla_ordering::{Graph, Method, Options, Permutation};
use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::{Jagged, lock, memory};

use super::IncompleteCholeskyBuilder;
use crate::matrix::AnalysedPattern;
use crate::{Error, Executor, MAX_ENTRIES, Phase, Result};

/// The columns in a team's piece: some hundred microseconds of searching.
const PIECE: usize = 1 << 13;

/// A piece adds its entries to the common count whenever it has so many more.
const COUNTED_EVERY: usize = 1 << 16;

/// An order of elimination, and the rows under the diagonal in each column, as permuted indices.
pub(super) struct Fill {
    pub ordering: &'static str,
    pub permutation: Permutation,
    pieces: Vec<Jagged<u32>>,
}

impl Fill {
    /// Stops as soon as the entries, at `entry_bytes` each, pass the memory limit.
    pub fn new(
        pattern: &AnalysedPattern,
        options: &IncompleteCholeskyBuilder,
        entry_bytes: u64,
        executor: &Executor,
        worker: &Worker,
    ) -> Result<Self> {
        let (n, level) = (pattern.order(), options.fill_level);
        let (method, graph) = (options.analysis.method(n)?, &pattern.graph(worker)?);
        let (permutation, ordering) = match method {
            Method::Auto | Method::Natural => {
                let rows = memory::collect(0..n as u32)?;
                (Permutation::new(rows).map_err(cholla_ordering::Error::from)?, "natural")
            }
            Method::Given(permutation) => (permutation, "given"),
            method => {
                let options = Options { method, ..Options::default() };
                let elimination =
                    crate::analysis::order(graph.pattern(), &options, executor, worker)?;
                let name = elimination.method_name();
                (elimination.into_permutation()?, name)
            }
        };

        let (total, limit) = (AtomicU64::new(n as u64), options.analysis.chosen_memory_limit());
        let count = |more: usize| {
            let entries = total.fetch_add(more as u64, Relaxed) + more as u64;
            // The search stops here, so this is only how far it got.
            let needed = entries.saturating_mul(entry_bytes);
            if needed > limit {
                return Err(Error::too_large(needed, limit, false));
            }
            Error::check_limit("entries of an incomplete factor", entries, MAX_ENTRIES)
        };
        let marks = memory::collect((0..worker.threads()).map(|_| Mutex::new(Vec::new())))?;
        let find_piece = |first: usize, progress: ProgressCounter, worker: &Worker| {
            let mut marks = lock(&marks[worker.index()]);
            if marks.is_empty() {
                *marks = memory::zeroed(n)?;
            }
            let (mut starts, mut rows, mut queue, mut counted) =
                (vec![0], Vec::new(), Vec::new(), 0);
            count(0)?;
            progress.check()?;
            for column in first..n.min(first + PIECE) {
                search(graph, &permutation, column, level, &mut marks, &mut queue, &mut rows)?;
                memory::push(&mut starts, rows.len())?;
                if rows.len() - counted >= COUNTED_EVERY {
                    progress.check()?;
                    count(rows.len() - std::mem::replace(&mut counted, rows.len()))?;
                }
            }
            count(rows.len() - counted)?;
            progress.advance((starts.len() - 1) as f64 / n as f64);
            Ok(Jagged::from_parts(starts, rows))
        };
        let pieces = executor.in_phase(Phase::Analysis, |progress| {
            let find = |first, worker: &_| find_piece(first, progress, worker);
            worker.map((0..n).step_by(PIECE).collect(), find).into_iter().collect()
        })?;
        Ok(Self { ordering, pieces, permutation })
    }

    #[inline]
    pub fn column(&self, column: usize) -> &[u32] {
        self.pieces[column / PIECE].list(column % PIECE)
    }
}

/// Appends the rows of one column. A vertex that this search has met has the mark `column + 1`.
fn search(
    graph: &Graph,
    permutation: &Permutation,
    column: usize,
    level: usize,
    marks: &mut [u32],
    queue: &mut Vec<u32>,
    rows: &mut Vec<u32>,
) -> Result<()> {
    let (root, mark, position) =
        (permutation.order()[column], column as u32 + 1, permutation.position());
    marks[root as usize] = mark;
    queue.clear();
    queue.push(root);
    let (mut next, mut depth) = (0, 0);
    while next < queue.len() {
        for at in std::mem::replace(&mut next, queue.len())..next {
            let neighbours = graph.neighbours(queue[at] as usize);
            memory::reserve(rows, neighbours.len())?;
            memory::reserve(queue, neighbours.len())?;
            for &vertex in neighbours {
                if std::mem::replace(&mut marks[vertex as usize], mark) == mark {
                    continue;
                } else if position[vertex as usize] as usize > column {
                    rows.push(position[vertex as usize]);
                } else if depth < level {
                    queue.push(vertex);
                }
            }
        }
        depth += 1;
    }
    Ok(())
}

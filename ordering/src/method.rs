//! The choice of a method, and the path from a graph to its [`Elimination`].

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory;

use crate::dissection::Effort;
use crate::elimination::BlockElimination;
use crate::search::search;
use crate::{Elimination, Error, Graph, Permutation};

/// How to order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// Whatever a model expects to take the least time for the ordering and all factorizations.
    #[default]
    Auto,
    /// The rows as they are numbered, but for a postorder.
    Natural,
    /// This order, but for a postorder.
    Given(Permutation),
    /// Approximate minimum degree.
    Amd,
    /// Multilevel nested dissection.
    NestedDissection,
    /// METIS's nested dissection. An error unless the `metis` feature is on.
    Metis,
}

/// What [`order`] should do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// How to order.
    pub method: Method,
    /// How many factorizations will share the order. More of them pay for a longer search.
    pub reuse: usize,
    /// Rows to eliminate after all others, in this order.
    pub last: Vec<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self { method: Method::Auto, reuse: 1, last: Vec::new() }
    }
}

/// Orders a graph for elimination. The result does not depend on the number of threads.
pub fn order(graph: &Graph, options: &Options, worker: &Worker) -> Result<Elimination, Error> {
    order_with_progress(graph, options, ProgressCounter::default(), worker)
}

/// Like [`order`], but tells `progress` roughly how far it is, and stops when told. METIS does neither.
pub fn order_with_progress(
    graph: &Graph,
    options: &Options,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Elimination, Error> {
    let is_last = membership(&options.last, graph.vertices())?;
    let fixed = |rows: &mut dyn Iterator<Item = u32>, name| {
        let mut order = memory::with_capacity(graph.vertices())?;
        order.extend(rows.filter(|&row| !is_last[row as usize]));
        order.extend_from_slice(&options.last);
        let ones = memory::filled(graph.vertices(), 1)?;
        let blocks = BlockElimination::new(graph, &ones, order, options.last.len(), name, worker)?;
        Ok(blocks.expand(None, true)?)
    };
    let search = |effort| search(graph, effort, &options.last, progress, worker);
    match &options.method {
        Method::Natural => fixed(&mut (0..graph.vertices() as u32), "natural"),
        Method::Given(given) if given.len() != graph.vertices() => {
            Err(Error::WrongLength { found: given.len(), expected: graph.vertices() })
        }
        Method::Given(given) => fixed(&mut given.order().iter().copied(), "given"),
        Method::Metis => with_metis(graph, &options.last, worker),
        Method::Auto => search(Effort::Balanced(options.reuse)),
        Method::Amd => search(Effort::Components),
        Method::NestedDissection => search(Effort::Full(options.reuse)),
    }
}

/// Which of `rows` rows are in `list`, which must name each at most once.
fn membership(list: &[u32], rows: usize) -> Result<Vec<bool>, Error> {
    let mut is_listed: Vec<bool> = memory::zeroed(rows)?;
    for &row in list {
        let row = row as usize;
        let slot = is_listed.get_mut(row).ok_or(Error::RowOutOfRange { row, rows })?;
        if std::mem::replace(slot, true) {
            return Err(Error::RepeatedRow { row });
        }
    }
    Ok(is_listed)
}

#[cfg(feature = "metis")]
fn with_metis(graph: &Graph, last: &[u32], worker: &Worker) -> Result<Elimination, Error> {
    let ones = memory::filled(graph.vertices(), 1)?;
    let core = crate::reduction::Core::new(graph, &ones, last)?;
    let order = core.complete(crate::metis::nested_dissection(&core.graph, core.free)?)?;
    Ok(BlockElimination::new(graph, &ones, order, last.len(), "metis", worker)?
        .expand(None, false)?)
}

#[cfg(not(feature = "metis"))]
fn with_metis(_: &Graph, _: &[u32], _: &Worker) -> Result<Elimination, Error> {
    Err(Error::MetisNotBuilt)
}

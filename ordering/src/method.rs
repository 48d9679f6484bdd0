//! The choice of a method, and the path from a pattern to its [`Elimination`].

use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::memory;

use crate::dissection::Effort;
use crate::envelope::{cost_if_well_numbered, from_both_ends};
use crate::reduction::Compressed;
use crate::search::search;
use crate::stages::StagedOrder;
use crate::{Elimination, Error, Pattern, Permutation};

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
    /// Pairs of rows to keep side by side in one supernode, unless the order is natural or given. No row may be in two, or kept last.
    pub pairs: Vec<[u32; 2]>,
}

impl Default for Options {
    fn default() -> Self {
        Self { method: Method::Auto, reuse: 1, last: Vec::new(), pairs: Vec::new() }
    }
}

/// Orders a pattern for elimination. The result does not depend on the number of threads.
pub fn order(pattern: Pattern, options: &Options, worker: &Worker) -> Result<Elimination, Error> {
    order_with_progress(pattern, options, ProgressCounter::default(), worker)
}

/// Like [`order`], but tells `progress` roughly how far it is, and stops when told. METIS does neither.
pub fn order_with_progress(
    pattern: Pattern,
    options: &Options,
    progress: ProgressCounter,
    worker: &Worker,
) -> Result<Elimination, Error> {
    let (rows, last) = (pattern.vertices(), &options.last[..]);
    check_distinct(last, rows)?;
    let fixed = |graph: Compressed, order: &mut dyn Iterator<Item = u32>, name| {
        let mut is_last: Vec<bool> = memory::zeroed(graph.weights.len())?;
        graph.last.iter().for_each(|&vertex| is_last[vertex as usize] = true);
        let mut free = memory::with_capacity(graph.weights.len())?;
        free.extend(order.filter(|&vertex| !is_last[vertex as usize]));
        Ok(graph.evaluate(StagedOrder::serial(free), true, worker)?.chosen(graph, name))
    };
    let natural = |graph: Compressed| {
        let vertices = graph.weights.len() as u32;
        fixed(graph, &mut (0..vertices), "natural")
    };
    let pairs = options.pairs.as_flattened();
    if !pairs.is_empty() {
        let mut listed = memory::collect(pairs.iter().copied())?;
        memory::extend(&mut listed, last)?;
        check_distinct(&listed, rows)?;
    }
    let nodes = || match options.pairs[..] {
        [] => Compressed::of_nodes(pattern, last, worker),
        _ => Compressed::of_pairs(pattern, &options.pairs, last, worker),
    };
    let search =
        |graph: Compressed, effort| search(graph.merge_all(worker)?, effort, progress, worker);
    match &options.method {
        Method::Natural => natural(Compressed::of_nodes(pattern, last, worker)?),
        Method::Given(given) if given.len() != rows => {
            Err(Error::WrongLength { found: given.len(), expected: rows })
        }
        Method::Given(given) => fixed(
            Compressed::of_rows(pattern, last, worker)?,
            &mut given.order().iter().copied(),
            "given",
        ),
        Method::Metis if pairs.is_empty() => {
            with_metis(Compressed::of_rows(pattern, last, worker)?, worker)
        }
        Method::Metis => with_metis(nodes()?, worker),
        Method::Auto => {
            let graph = nodes()?;
            let Some(own) = cost_if_well_numbered(&graph, options.reuse)? else {
                return search(graph, Effort::Balanced(options.reuse));
            };
            match from_both_ends(&graph, own, worker)? {
                Some(twisted) => Ok(twisted.chosen(graph, "nd")),
                None => natural(graph),
            }
        }
        Method::Amd => search(nodes()?, Effort::Components),
        Method::NestedDissection => search(nodes()?, Effort::Full(options.reuse)),
    }
}

/// Checks that `list` names each of `rows` rows at most once.
fn check_distinct(list: &[u32], rows: usize) -> Result<(), Error> {
    let mut is_listed: Vec<bool> = memory::zeroed(if list.is_empty() { 0 } else { rows })?;
    for &row in list {
        let row = row as usize;
        let slot = is_listed.get_mut(row).ok_or(Error::RowOutOfRange { row, rows })?;
        if std::mem::replace(slot, true) {
            return Err(Error::RepeatedRow { row });
        }
    }
    Ok(())
}

#[cfg(feature = "metis")]
fn with_metis(graph: Compressed, worker: &Worker) -> Result<Elimination, Error> {
    let core = crate::reduction::Core::new(&graph, worker)?;
    let order = core.complete(StagedOrder::serial(crate::metis::nested_dissection(
        &core.graph,
        core.free,
        worker,
    )?))?;
    drop(core);
    Ok(graph.evaluate(order, false, worker)?.chosen(graph, "metis"))
}

#[cfg(not(feature = "metis"))]
fn with_metis(_: Compressed, _: &Worker) -> Result<Elimination, Error> {
    Err(Error::MetisNotBuilt)
}

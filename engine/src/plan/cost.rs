//! What work costs, in floating-point operations or the time of as many.
//!
//! The fixed costs matter: without them a thin tree would look like no work at all, and never be
//! shared out. They come from profiles on Zen 3, where an operation takes about 1/35 ns.

/// Finding a source and mapping its rows: about 20 ns.
const UPDATE: f64 = 700.0;

/// The same for a source of one column, which needs no call.
const COLUMN_UPDATE: f64 = 200.0;

/// Subtracting one product from its target.
const SCATTER: f64 = 10.0;

/// Clearing, assembling and packing one entry.
const ENTRY: f64 = 30.0;

/// A square root and a division that everything else waits for: about 15 ns.
const PIVOT: f64 = 500.0;

/// An update of `entries` entries from a source `depth` columns wide.
#[inline]
pub(super) fn update(depth: usize, entries: f64) -> f64 {
    entries * (2.0 * depth as f64 + SCATTER) + if depth == 1 { COLUMN_UPDATE } else { UPDATE }
}

/// The depth of a dense update that takes about as long as one from a compressed panel of this width.
pub(super) fn expected_rank(width: usize) -> usize {
    width.min(16 + width / 16)
}

/// Whether it saves more to leave so many updates uncut than it costs to copy so many entries.
pub(super) fn pays_to_group(updates: usize, entries: f64) -> bool {
    updates as f64 * UPDATE > entries * SCATTER
}

/// The entries of a lower trapezoid.
#[inline]
pub(crate) fn trapezoid(width: usize, height: usize) -> f64 {
    width as f64 * (height as f64 - (width as f64 - 1.0) / 2.0)
}

/// The sum of the squares of the lengths of so many columns, which have a triangle and these rows `below` it.
#[inline]
pub fn squared_lengths(width: usize, below: usize) -> f64 {
    let (width, below) = (width as f64, below as f64);
    width * (below * (below + width + 1.0) + (width + 1.0) * (2.0 * width + 1.0) / 6.0)
}

/// potrf on a diagonal block and the rows under it, `height` in all.
#[inline]
pub(super) fn potrf(width: usize, height: usize) -> f64 {
    let order = width as f64;
    order * (order * order / 3.0 + PIVOT)
        + trapezoid(width, width) * ENTRY
        + trsm(width, height - width)
}

/// trsm on `rows` rows.
#[inline]
pub(super) fn trsm(width: usize, rows: usize) -> f64 {
    (rows * width) as f64 * (width as f64 + ENTRY)
}

/// A whole supernode with the updates that it sends, before it is known where they go.
#[inline]
pub fn supernode(width: usize, below: usize) -> f64 {
    potrf(width, width + below) + update(width, trapezoid(below, below))
}

//! The selected inverse where threshold pivoting has factored a panel as a front.
//!
//! Z keeps the planned panels. A front with columns C and planned rows R computes `Z[C ∪ R, C]` in a dense scratch, in its
//! own order of elimination. Its delayed columns come last in C, and the front that took them has handed their part down.
//! Its pivoted panels follow from the last to the first. The scratch then holds the planned panel, and the part of each front
//! that delayed columns to this one.
//!
//! # Who owns what
//!
//! The panel that columns are delayed to is an ancestor, so it hands their part down before their front starts.

use std::sync::Mutex;

use cholla_kernels::{MAX_LANES, MAX_WIDTH, Middle, Mirror, Scalar};
use cholla_scheduler::Worker;
use cholla_support::{Shared, lock, memory};

use super::Inversion;
use super::dense::{Output, PanelInversion, Source};
use crate::Result;
use crate::store::{Allowance, PanelStore};

/// What the fronts of one run share.
pub(super) struct Fronts<'a, T> {
    allowance: Allowance<'a>,
    /// For each front with delayed columns D and rows R, `Z[D ∪ R, D]` by columns while it waits. It is empty without delays.
    handed: Vec<Mutex<Vec<T>>>,
}

/// A worker's scratch for fronts.
pub(super) struct FrontScratch<T> {
    values: Vec<T>,
    /// The columns of the front in ascending order, each with its place in the front.
    sorted: Vec<(u32, u32)>,
    places: Vec<u32>,
}

impl<T> Default for FrontScratch<T> {
    fn default() -> Self {
        Self { values: Vec::new(), sorted: Vec::new(), places: Vec::new() }
    }
}

impl<T> FrontScratch<T> {
    pub fn bytes(&self) -> u64 {
        let indices = 2 * self.sorted.capacity() + self.places.capacity();
        (self.values.capacity() * size_of::<T>() + indices * size_of::<u32>()) as u64
    }
}

impl<'a, T: Scalar> Fronts<'a, T> {
    pub fn new(l: &PanelStore<T>, allowance: Allowance<'a>) -> Result<Self> {
        let count = if l.delays() > 0 { l.plan.panels.len() } else { 0 };
        Ok(Self { allowance, handed: memory::collect((0..count).map(|_| Mutex::default()))? })
    }
}

impl<T: Scalar> Inversion<'_, T> {
    /// Computes a planned panel whose front has these `columns`, of which the last so many were `delayed`.
    ///
    /// # Safety
    /// The panel's ancestors must be complete, and no other task may use the panel.
    pub(super) unsafe fn front(
        &self,
        (panel, columns, delayed): (usize, &[u32], usize),
        worker: &Worker,
        shares: bool,
    ) -> Result<()> {
        let (Fronts { allowance, handed }, mirror) = (self.fronts, self.l.mirror());
        let FrontScratch { values, sorted, places } =
            &mut *lock(&self.scratch[worker.index()].front);
        let info = self.z.panels.infos[panel];
        let (below, order) = (self.z.panels.below(info), columns.len());
        let (height, eliminated) = (order + below.len(), order - delayed);
        let strips = 2 * eliminated.min(MAX_WIDTH).next_multiple_of(MAX_LANES) * height;
        allowance.lengthen(values, order * height + strips + MAX_LANES, T::ZERO)?;
        let (z, strips) = values.split_at_mut(order * height);
        let unaligned = (strips.as_ptr().addr() / size_of::<T>()).wrapping_neg() % MAX_LANES;
        let strips = &mut strips[unaligned..];

        if delayed > 0 {
            let own = std::mem::take(&mut *lock(&handed[panel]));
            for (column, from) in (eliminated..).zip(own.chunks_exact(height - eliminated)) {
                z[column * height..][eliminated..height].copy_from_slice(from);
            }
            allowance.release(own);
        }
        let mut first = eliminated;
        for part in self.l.pivoted_panels(panel).into_iter().flatten().rev() {
            first -= part.d.len();
            let middle = Some(Middle::Blocks(part.d, mirror));
            let source = Source { l: part.l, middle, left_out: &[], below };
            let output =
                Output { values: Shared::new(z), offset: first * (height + 1), stride: height };
            PanelInversion::new(self, source, output, strips).run(worker, shares);
            if first > 0 {
                self.progress.check()?;
            }
        }

        sorted.clear();
        allowance.reserve(sorted, order)?;
        sorted.extend(columns.iter().copied().zip(0..));
        sorted.sort_unstable();
        // Columns that were delayed to it are those of descendants, and so come before its own.
        let (incoming, own) = sorted.split_at(order - info.width());
        places.clear();
        allowance.reserve(places, height)?;
        places.extend(own.iter().map(|own| own.1).chain(order as u32..height as u32));
        // SAFETY: the task owns the panel.
        let to = unsafe { self.z.values.write(self.z.offsets[panel], own.len() * places.len()) };
        extract((z, height), places, mirror, to);

        for (sender, sent) in self.senders(panel).take(incoming.len()) {
            let rows = self.z.panels.below(self.z.panels.infos[sender]);
            let mut relative = self.z.relative_indices(info);
            places.clear();
            places.extend(
                sent.iter().map(|&sent| incoming[incoming.partition_point(|own| own.0 < sent)].1),
            );
            places.extend(rows.iter().map(|&row| {
                let index = relative.of(row);
                own.get(index).map_or((index + incoming.len()) as u32, |own| own.1)
            }));
            let to = &mut *lock(&handed[sender]);
            allowance.lengthen(to, sent.len() * places.len(), T::ZERO)?;
            extract((z, height), places, mirror, to);
        }
        Ok(())
    }

    /// The fronts that have delayed columns to this panel, each with those columns.
    fn senders(&self, panel: usize) -> impl Iterator<Item = (usize, &[u32])> {
        self.l.plan.updates.list(panel).iter().filter_map(|update| {
            let source = update.source as usize;
            let (columns, delayed) = self.l.front(source)?;
            let is_first = update.rows as usize == self.z.panels.infos[source].below();
            (delayed > 0 && is_first).then(|| (source, &columns[columns.len() - delayed..]))
        })
    }
}

/// Fills the lower trapezoid of `to`, by columns, with the rows and columns at these `places` of the lower trapezoid `z`.
fn extract<T: Scalar>((z, stride): (&[T], usize), places: &[u32], mirror: Mirror, to: &mut [T]) {
    for (index, to) in to.chunks_exact_mut(places.len()).enumerate() {
        let column = places[index] as usize;
        for (to, &row) in to[index..].iter_mut().zip(&places[index..]) {
            let row = row as usize;
            *to = if row < column {
                mirror.of(z[row * stride + column])
            } else {
                z[column * stride + row]
            };
        }
    }
}

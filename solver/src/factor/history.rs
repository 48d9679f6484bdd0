//! What a factor must remember once it is changed in parts: which panels updates have touched, and
//! how weak the pivots of each are.
//!
//! A factorization records none of this, so that it costs nothing to those who change nothing. The
//! first change reads L once to find the diagonal of A. Later ones take time in proportion to the
//! columns that they touch.

use cholla_kernels::magnitude::widen;
use cholla_kernels::{MAX_LANES, Pivot};
use cholla_support::memory;

use super::storage::Storage;
use crate::plan::{Plan, Pruned};
use crate::{Real, Result, Scalar};

/// Columns and rows are in elimination order.
pub(crate) struct History {
    /// The diagonal of the matrix that the factor stands for.
    diagonal: Vec<f64>,
    /// The greatest that each of those has been since its column was factored. A downdate leaves
    /// rounding errors of that size, so a pivot is weak or not beside this.
    peaks: Vec<f64>,
    /// The least of them when the history began.
    pub least_diagonal: f64,
    /// A tournament: the second half holds each panel's weakest pivot, and node `i` the weaker of
    /// nodes `2i` and `2i + 1`.
    weakest: Vec<Pivot<f64>>,
    /// The panels at which updates have started since they were last factored, each once.
    updated: Vec<u32>,
    is_updated: Vec<bool>,
}

/// A pivot that has lost nothing, as [`cholla_kernels::Pivots`] starts with.
const SOUND: Pivot<f64> = Pivot { column: 0, value: 1.0 };

impl History {
    pub fn new<T: Scalar>(plan: &Plan, storage: &Storage<T>) -> Result<Self> {
        let (diagonal, panels) = (squared_row_norms(plan, storage)?, plan.panels.len());
        let mut history = Self {
            peaks: memory::collect(diagonal.iter().copied())?,
            least_diagonal: diagonal.iter().copied().fold(f64::INFINITY, f64::min),
            diagonal,
            weakest: memory::filled(2 * panels.next_power_of_two(), SOUND)?,
            updated: memory::with_capacity(panels)?,
            is_updated: memory::zeroed(panels)?,
        };
        history.weigh(plan, storage, &mut (0..panels));
        Ok(history)
    }

    pub fn diagonal(&self, step: u32) -> f64 {
        self.diagonal[step as usize]
    }

    /// The greatest that each diagonal entry has been since its column was factored.
    pub fn peaks(&self) -> &[f64] {
        &self.peaks
    }

    /// Whether a downdate has left some diagonal entry under its peak.
    pub fn has_fallen(&self) -> bool {
        self.diagonal.iter().zip(&self.peaks).any(|(entry, peak)| entry < peak)
    }

    /// Takes the peaks of a factor that was saved.
    pub fn restore_peaks<T: Scalar>(&mut self, plan: &Plan, storage: &Storage<T>, peaks: Vec<f64>) {
        self.peaks = peaks;
        self.weigh(plan, storage, &mut (0..plan.panels.len()));
    }

    pub fn add_to_diagonal(&mut self, step: u32, change: f64) {
        let step = step as usize;
        self.diagonal[step] += change;
        self.peaks[step] = self.peaks[step].max(self.diagonal[step]);
    }

    /// Notes that an update has changed this panel and its ancestors.
    pub fn mark_updated(&mut self, panel: usize) {
        if !std::mem::replace(&mut self.is_updated[panel], true) {
            self.updated.push(panel as u32);
        }
    }

    pub fn updated(&self) -> impl Iterator<Item = usize> {
        self.updated.iter().map(|&panel| panel as usize)
    }

    /// Notes that these panels, with all that updates had touched, were factored from the values `a`.
    pub fn mark_factored<T: Scalar>(&mut self, plan: &Plan, pruned: &Pruned, a: &[T]) {
        self.updated.drain(..).for_each(|panel| self.is_updated[panel as usize] = false);
        for panel in pruned.panels() {
            let info = plan.panels.infos[panel];
            let diagonal = &mut self.diagonal[info.first_column()..][..info.width()];
            diagonal.fill(0.0);
            for entries in plan.entries.list(panel) {
                entries.for_each(a, |row, column, value| {
                    if row == column {
                        diagonal[column] += value.re().to_f64();
                    }
                });
            }
            self.peaks[info.first_column()..][..info.width()].copy_from_slice(diagonal);
        }
    }

    /// Looks again at the pivots of some ascending panels, and returns the weakest of the factor.
    pub fn weigh<T: Scalar>(
        &mut self,
        plan: &Plan,
        storage: &Storage<T>,
        panels: &mut dyn Iterator<Item = usize>,
    ) -> Pivot<T::Real> {
        let weaker = |a: Pivot<f64>, b: Pivot<f64>| if b.value < a.value { b } else { a };
        let (leaves, lanes) = (self.weakest.len() / 2, storage.kernels.lanes());
        let mut panels = panels.peekable();
        while let Some(index) = panels.next() {
            let info = plan.panels.infos[index];
            let panel = storage.panel(index, info.shape());
            let pivots = (0..info.width()).map(|place| {
                let (root, column) =
                    (panel.entry(place, place, lanes), info.first_column() + place);
                Pivot { column, value: root.re().to_f64().powi(2) / self.peaks[column] }
            });
            let (mut node, mut next) =
                (leaves + index, panels.peek().map_or(0, |next| leaves + next));
            self.weakest[node] = pivots.fold(SOUND, weaker);
            // The next panel will see to the nodes that are above both.
            while node / 2 != next / 2 {
                (node, next) = (node / 2, next / 2);
                self.weakest[node] = weaker(self.weakest[2 * node], self.weakest[2 * node + 1]);
            }
        }
        Pivot { column: self.weakest[1].column, value: T::Real::nearest(self.weakest[1].value) }
    }
}

/// The diagonal of L·Lᴴ.
fn squared_row_norms<T: Scalar>(plan: &Plan, storage: &Storage<T>) -> Result<Vec<f64>> {
    let square = |value: T| {
        if T::IS_COMPLEX { widen(value).norm_sqr() } else { value.re().to_f64().powi(2) }
    };
    let (mut norms, lanes) = (memory::zeroed::<f64>(plan.panels.order())?, storage.kernels.lanes());
    for (index, &info) in plan.panels.infos.iter().enumerate() {
        let (shape, panel) = (info.shape(), storage.panel(index, info.shape()));
        for top in (0..shape.height).step_by(lanes) {
            // Left of the diagonal a sliver is read as it lies, some whole columns at a time.
            let (mut sums, mut summed) = ([0.0; MAX_LANES], 0);
            if shape.packed {
                let sliver = &panel.values[shape.index(top, 0, lanes)..];
                let (groups, _) = sliver[..top.min(shape.width) * lanes].as_chunks::<MAX_LANES>();
                for group in groups {
                    (0..MAX_LANES).for_each(|lane| sums[lane] += square(group[lane]));
                }
                summed = groups.len() * MAX_LANES / lanes;
            }
            for place in top..shape.height.min(top + lanes) {
                let left: f64 = sums[place - top..].iter().step_by(lanes).sum();
                let rest = (summed..shape.width.min(place + 1))
                    .map(|column| square(panel.entry(place, column, lanes)));
                norms[plan.panels.row(info, place) as usize] += left + rest.sum::<f64>();
            }
        }
    }
    Ok(norms)
}

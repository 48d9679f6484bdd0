//! What a factor must remember once it is changed in parts: which panels updates have touched, and
//! how weak the pivots of each are.
//!
//! A factorization records none of this, so that it costs nothing to those who change nothing. The
//! first change reads L once to find the diagonal of A. Later ones take time in proportion to the
//! columns that they touch.

use cholla_kernels::magnitude::widen;
use cholla_kernels::{MAX_LANES, MAX_WIDTH, Pivot, Pivots, Real, Scalar};
use cholla_support::memory;

use crate::Result;
use crate::plan::{Plan, Pruned};
use crate::store::{PanelStore, PanelView};

/// Columns and rows are in elimination order.
pub(crate) struct ModificationState {
    /// The diagonal of the matrix that the factor stands for.
    pub diagonal: Vec<f64>,
    /// The greatest that each of those has been since its column was factored. A downdate leaves
    /// rounding errors of that size, so a pivot is weak or not beside this.
    pub peaks: Vec<f64>,
    /// A tournament tree: the second half summarizes each panel's pivots, and node `i` merges nodes
    /// `2i` and `2i + 1`.
    pivots: Vec<Pivots<f64>>,
    /// The panels at which updates have started since they were last factored, each once.
    updated: Vec<u32>,
    is_updated: Vec<bool>,
}

impl ModificationState {
    pub fn new<T: Scalar>(store: &PanelStore<T>) -> Result<Self> {
        let (diagonal, panels) = (squared_row_norms(store)?, store.plan.panels.len());
        let mut state = Self {
            peaks: memory::collect(diagonal.iter().copied())?,
            diagonal,
            pivots: memory::filled(2 * panels.next_power_of_two(), Pivots::default())?,
            updated: memory::with_capacity(panels)?,
            is_updated: memory::zeroed(panels)?,
        };
        state.review(store, &mut (0..panels));
        Ok(state)
    }

    /// Whether a downdate has left some diagonal entry under its peak.
    pub fn has_fallen(&self) -> bool {
        self.diagonal.iter().zip(&self.peaks).any(|(entry, peak)| entry < peak)
    }

    /// Takes the peaks of a factor that was saved.
    pub fn restore_peaks<T: Scalar>(&mut self, store: &PanelStore<T>, peaks: Vec<f64>) {
        self.peaks = peaks;
        self.review(store, &mut (0..store.plan.panels.len()));
    }

    pub fn add_to_diagonal(&mut self, column: u32, change: f64) {
        let column = column as usize;
        self.diagonal[column] += change;
        self.peaks[column] = self.peaks[column].max(self.diagonal[column]);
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
            let mut diagonal = [T::Real::ZERO; MAX_WIDTH];
            plan.entries.list(panel).iter().for_each(|run| run.add_diagonal(a, &mut diagonal));
            for (column, entry) in (info.first_column()..).zip(&diagonal[..info.width()]) {
                (self.diagonal[column], self.peaks[column]) = (entry.to_f64(), entry.to_f64());
            }
        }
    }

    /// Looks again at the pivots of some ascending panels, and returns the summary for the whole factor.
    pub fn review<T: Scalar>(
        &mut self,
        store: &PanelStore<T>,
        panels: &mut dyn Iterator<Item = usize>,
    ) -> Pivots<T::Real> {
        let (leaves, mut panels) = (self.pivots.len() / 2, panels.peekable());
        while let Some(panel) = panels.next() {
            let (mut own, info) = (Pivots::default(), store.plan.panels.infos[panel]);
            for (column, reciprocal) in (info.first_column()..).zip(store.reciprocals(panel)) {
                let root = (T::Real::ONE / reciprocal).to_f64();
                let weakest = Pivot { column, value: root * root / self.peaks[column] };
                own.merge(Pivots { weakest, ..Pivots::default() });
                own.include(reciprocal.to_f64());
            }
            let (mut node, mut next) =
                (leaves + panel, panels.peek().map_or(0, |next| leaves + next));
            self.pivots[node] = own;
            // The next panel will update the nodes that are above both.
            while node / 2 != next / 2 {
                (node, next) = (node / 2, next / 2);
                own = self.pivots[2 * node];
                own.merge(self.pivots[2 * node + 1]);
                self.pivots[node] = own;
            }
        }
        let Pivots { weakest: Pivot { column, value }, least_reciprocal, greatest_reciprocal } =
            self.pivots[1];
        let [value, least_reciprocal, greatest_reciprocal] =
            [value, least_reciprocal, greatest_reciprocal].map(T::Real::nearest);
        Pivots { weakest: Pivot { column, value }, least_reciprocal, greatest_reciprocal }
    }
}

/// The diagonal of L·Lᴴ.
fn squared_row_norms<T: Scalar>(store: &PanelStore<T>) -> Result<Vec<f64>> {
    let panels = &store.plan.panels;
    let square = |value: T| {
        if T::IS_COMPLEX { widen(value).norm_sqr() } else { value.re().to_f64().powi(2) }
    };
    let (mut norms, lanes) = (memory::zeroed::<f64>(panels.order())?, store.kernels.lanes());
    let mut add = |l: &PanelView<T>, index: usize| {
        let info = panels.infos[index];
        let (shape, panel) = (info.shape(), l.panel(index, info.shape()));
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
            for row in top..shape.height.min(top + lanes) {
                let left: f64 = sums[row - top..].iter().step_by(lanes).sum();
                let rest = (summed..shape.width.min(row + 1))
                    .map(|column| square(panel.entry(row, column, lanes)));
                norms[panels.row(info, row) as usize] += left + rest.sum::<f64>();
            }
        }
    };
    store.read_all(&mut |l, run| -> Result<()> {
        run.for_each(|index| add(l, index));
        Ok(())
    })?;
    Ok(norms)
}

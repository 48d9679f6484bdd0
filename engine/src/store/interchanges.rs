//! A factor with threshold pivoting in a form that shows no arenas or slivers, for a file.

use cholla_kernels::{Assembled, Mirror, Scalar, pack};
use cholla_ordering::NONE;
use cholla_support::memory;
use cholla_support::system_memory::MemoryLimit;

use super::pivoted::LEAST_SHARED_PANEL;
use super::{Allowance, Eliminated, PanelStore};
use crate::plan::Plan;
use crate::{Error, Result};

/// All of such a factor but the columns of L and their signs.
#[derive(Default)]
pub struct Interchanges<T> {
    /// For each front in turn: its planned panel, how many columns it eliminated and how many it delayed, and then those columns.
    pub fronts: Vec<u32>,
    /// `D[k, k]` and `D[k + 1, k]` for each column that a front eliminated.
    pub d: Vec<T>,
    /// The scaling of each row of A.
    pub exponents: Vec<i16>,
    /// Whether A is Hermitian or complex symmetric.
    pub mirror: Mirror,
}

/// A front among [`Interchanges::fronts`].
struct Listed<'a> {
    panel: usize,
    eliminated: usize,
    columns: &'a [u32],
}

/// Takes the first front from a list, unless that is cut short.
fn next_front<'a>(list: &mut &'a [u32]) -> Option<Listed<'a>> {
    let (&[panel, eliminated, delayed], rest) = list.split_first_chunk()?;
    let columns;
    (columns, *list) = rest.split_at_checked(eliminated as usize + delayed as usize)?;
    Some(Listed { panel: panel as usize, eliminated: eliminated as usize, columns })
}

impl<T: Scalar> Interchanges<T> {
    /// The entries of L, if a factorization of this plan could have given these fronts.
    pub fn check(&self, plan: &Plan) -> Result<Option<u64>> {
        let (panels, owners) = (&plan.panels, plan.panels.owners()?);
        // The panel at which each column waits, and how many wait at each.
        let mut places = memory::collect(owners.iter().copied())?;
        let mut counts = memory::collect(panels.infos.iter().map(|info| info.width()))?;
        let mut list = &self.fronts[..];
        let (mut d, mut entries) = (self.d.as_chunks::<2>().0, 0u64);
        let mut check = |panel: usize| {
            let (info, order) = (panels.infos[panel], counts[panel]);
            let mut eliminated = info.width();
            if list.first() == Some(&(panel as u32)) {
                let front = next_front(&mut list).filter(|front| front.columns.len() == order)?;
                eliminated = front.eliminated;
                for (index, &column) in front.columns.iter().enumerate() {
                    let place = places
                        .get_mut(column as usize)
                        .filter(|place| **place as usize == panel)?;
                    *place = if index < eliminated {
                        NONE
                    } else {
                        owners[*panels.below(info).first()? as usize]
                    };
                    counts.get_mut(*place as usize).into_iter().for_each(|count| *count += 1);
                }
                let own;
                (own, d) = d.split_at_checked(eliminated)?;
                let is_open = |k: usize| {
                    own[k][1] != T::ZERO && own.get(k + 1).is_none_or(|next| next[1] != T::ZERO)
                };
                (!(0..eliminated).any(is_open)).then_some(())?;
            } else if order != info.width() {
                return None;
            }
            let (width, height) = (eliminated as u64, (order + info.below()) as u64);
            entries += width * height - width * width.saturating_sub(1) / 2;
            Some(())
        };
        let is_sound = (0..panels.len()).all(|panel| check(panel).is_some());
        let is_whole = list.is_empty() && d.is_empty() && self.exponents.len() == panels.order();
        Ok((is_sound && is_whole && self.exponents.iter().all(|own| own.unsigned_abs() <= 1000))
            .then_some(entries))
    }

    /// About the most bytes that the fronts take beside their planned panels, and the largest of them while it is loaded.
    pub fn most_bytes(&self, plan: &Plan) -> u64 {
        let (mut list, mut largest) = (&self.fronts[..], 0);
        let bytes = std::iter::from_fn(|| next_front(&mut list)).map(|front| {
            let (info, width) = (plan.panels.infos[front.panel], front.eliminated);
            let height = front.columns.len() + info.below();
            let is_cut = info.entries() >= LEAST_SHARED_PANEL as f64;
            let in_place =
                if is_cut || width <= info.width() { info.entries() as usize } else { 0 };
            largest = largest.max(width * height);
            ((width * height).saturating_sub(in_place) + 2 * width) * size_of::<T>()
                + 8 * height
                + 64
        });
        (bytes.sum::<usize>() * 5 / 4 + largest * size_of::<T>()) as u64
    }

    /// The most entries in a column of L, with its diagonal.
    pub fn tallest(&self, plan: &Plan) -> usize {
        let mut list = &self.fronts[..];
        let heights = std::iter::from_fn(|| next_front(&mut list))
            .map(|front| front.columns.len() + plan.panels.infos[front.panel].below());
        heights.fold(plan.panels.tallest(), usize::max)
    }
}

impl<T: Scalar> PanelStore<T> {
    /// What it has beside the columns of L, if it was made with threshold pivoting.
    pub fn interchanges(&self) -> Result<Option<Interchanges<T>>> {
        let Some(pivoted) = &self.pivoted else { return Ok(None) };
        let (mut fronts, mut d) = (Vec::new(), Vec::new());
        for (panel, &outcome) in pivoted.outcomes.iter().enumerate() {
            let (Some(arena), Some(parts)) = (outcome.arena(), self.pivoted_panels(panel)) else {
                continue;
            };
            parts.into_iter().try_for_each(|part| memory::extend(&mut d, part.d.as_flattened()))?;
            let columns = pivoted.arenas[arena].front_columns(outcome);
            memory::extend(
                &mut fronts,
                &[panel as u32, columns.len() as u32 - outcome.delayed, outcome.delayed],
            )?;
            memory::extend(&mut fronts, columns)?;
        }
        let exponents = memory::collect(pivoted.exponents.iter().copied())?;
        Ok(Some(Interchanges { fronts, d, exponents, mirror: pivoted.mirror }))
    }

    /// The inverse of [`export`](Self::export), for interchanges that have been [checked](Interchanges::check).
    pub(crate) fn import_pivoted<E: From<Error>>(
        &mut self,
        (saved, limit): (&Interchanges<T>, &MemoryLimit),
        fill: &mut dyn FnMut(&mut [T]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (plan, lanes) = (self.plan.clone(), self.kernels.lanes());
        let pivoted = self.enable_pivoting()?;
        pivoted.exponents.copy_from_slice(&saved.exponents);
        pivoted.mirror = saved.mirror;
        pivoted.restart(&plan);
        let (allowance, mut values) = (Allowance::new(limit, self.memory_bytes()), Vec::new());
        let (mut list, mut d) = (&saved.fronts[..], saved.d.as_chunks::<2>().0);
        self.change_all(true, &|_| true, &mut |l, run| {
            // SAFETY: no task runs.
            unsafe { l.forget_free_memory(0) };
            for (panel, info) in run.clone().zip(&plan.panels.infos[run]) {
                let is_front = list.first() == Some(&(panel as u32));
                let front = if is_front { next_front(&mut list) } else { None };
                let (width, order) = front.as_ref().map_or((info.width(), info.width()), |own| {
                    (own.eliminated, own.columns.len())
                });
                let stride = order + info.below();
                allowance.lengthen(&mut values, width * stride, T::ZERO)?;
                (0..width)
                    .try_for_each(|column| fill(&mut values[column * stride..][column..stride]))?;
                let Some(Listed { columns, .. }) = front else {
                    // SAFETY: no task runs.
                    let to = unsafe { l.rows_mut(panel, info.shape(), 0) };
                    pack(Assembled { values: &values, stride }, info.shape(), lanes, to);
                    continue;
                };
                (0..width).for_each(|column| values[column * (stride + 1)] = T::ONE);
                let own;
                (own, d) = d.split_at(width);
                let front =
                    Eliminated { columns, l: Assembled { values: &values, stride }, d: own };
                // SAFETY: no task runs.
                unsafe { l.store_front((panel, 0), &front, &allowance)? };
            }
            Ok(())
        })
    }
}

//! Entries that a caller declares for later, and that the analysed matrix does not store.
//!
//! Each is appended to its major in the analysed pattern, so the factor has space for it and any later
//! matrix may hold it. The given pattern is kept too. A matrix with exactly that pattern needs no
//! search: its values are copied in runs, with a zero inserted for each declared entry.

use cholla_scheduler::Worker;
use cholla_support::memory;

use super::analysed::AnalysedPattern;
use super::pairs::Pairs;
use super::{PatternRef, check_entries};
use crate::{Error, Result, Scalar};

#[derive(Debug)]
pub(super) struct Future {
    /// The pattern without the declared entries.
    pub given: AnalysedPattern,
    /// Their positions in the pattern with them, ascending.
    positions: Vec<u32>,
}

impl AnalysedPattern {
    /// This pattern with more entries, each given as `(row, column)` from either triangle.
    pub fn with_future(self, entries: &[(usize, usize)], worker: &Worker) -> Result<Self> {
        let added = self.missing(entries)?;
        if added.is_empty() {
            return Ok(self);
        }
        check_entries(self.stored() as u64 + added.len() as u64)?;
        let mut starts: Vec<u32> = memory::with_capacity(self.starts.len())?;
        let mut indices: Vec<u32> = memory::with_capacity(self.stored() + added.len())?;
        let mut positions = memory::with_capacity(added.len())?;
        let mut added = added.into_iter().peekable();
        starts.push(0);
        for (major, range) in (0..).zip(self.starts.windows(2)) {
            indices.extend_from_slice(&self.indices[range[0] as usize..range[1] as usize]);
            while let Some((_, minor)) = added.next_if(|&(next, _)| next == major) {
                positions.push(indices.len() as u32);
                indices.push(minor);
            }
            starts.push(indices.len() as u32);
        }
        let view = if self.by_rows { PatternRef::from_rows } else { PatternRef::from_columns };
        let mut wider =
            Self::new(view(self.order(), self.order(), &starts[..], &indices[..]), worker)?;
        wider.future = Some(Box::new(Future { given: self, positions }));
        Ok(wider)
    }

    /// Those of the entries that are off the diagonal and not stored, as sorted `(major, minor)` in
    /// a triangle that this pattern uses.
    fn missing(&self, entries: &[(usize, usize)]) -> Result<Vec<(u32, u32)>> {
        let order = self.order();
        if let Some(&(row, column)) = entries.iter().find(|&&(i, j)| i.max(j) >= order) {
            let reason =
                format!("({row}, {column}), counted from 0, is outside a {order} x {order} matrix");
            return Err(Error::InvalidOption { option: "future entry", reason });
        }
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let minors_lead = (0..).zip(self.starts.windows(2)).any(|(major, range)| {
            self.indices[range[0] as usize..range[1] as usize].iter().any(|&minor| minor < major)
        });
        let (pairs, mut missing) = (Pairs::new(self.as_pattern())?, Vec::new());
        for &(row, column) in entries {
            if row != column && pairs.find(row, column).is_none() {
                let (lesser, greater) = (row.min(column) as u32, row.max(column) as u32);
                let entry = if minors_lead { (greater, lesser) } else { (lesser, greater) };
                memory::push(&mut missing, entry)?;
            }
        }
        missing.sort_unstable();
        missing.dedup();
        Ok(missing)
    }

    /// The entries that [`with_future`](Self::with_future) added, each as its major and its minor.
    pub fn declared(&self) -> impl ExactSizeIterator<Item = [u32; 2]> {
        let positions = self.future.as_ref().map_or(&[][..], |future| &future.positions);
        positions.iter().map(|&position| {
            let major = self.starts.partition_point(|&start| start <= position) - 1;
            [major as u32, self.indices[position as usize]]
        })
    }

    /// The pattern as the caller gave it.
    pub fn given(&self) -> &Self {
        self.future.as_ref().map_or(self, |future| &future.given)
    }

    /// Converts values from the storage order of this pattern to that of [`given`](Self::given).
    pub fn narrow<T>(&self, values: &mut Vec<T>) {
        let Some(future) = &self.future else { return };
        let (mut declared, mut positions) = (future.positions.iter().copied().peekable(), 0..);
        values.retain(|_| positions.next().is_some_and(|at| declared.next_if_eq(&at).is_none()));
    }

    /// Converts values from the storage order of [`given`](Self::given) to that of this pattern.
    pub(super) fn widened<'a, T: Scalar>(
        &self,
        values: &'a [T],
        wider: &'a mut Vec<T>,
    ) -> Result<&'a [T]> {
        let Some(future) = &self.future else { return Ok(values) };
        wider.clear();
        memory::reserve(wider, self.stored())?;
        for (zeros, &position) in future.positions.iter().enumerate() {
            wider.extend_from_slice(&values[wider.len() - zeros..position as usize - zeros]);
            wider.push(T::ZERO);
        }
        wider.extend_from_slice(&values[wider.len() - future.positions.len()..]);
        Ok(wider)
    }
}

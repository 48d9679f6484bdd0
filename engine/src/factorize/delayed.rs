//! Columns on their way from one front to the next.

use cholla_kernels::{Mirror, Scalar};

use crate::Result;
use crate::store::Allowance;

/// A lower trapezoid over the planned rows of the front that has delayed them, without gaps.
#[derive(Default)]
pub(super) struct Delayed<T> {
    pub columns: Vec<u32>,
    pub values: Vec<T>,
}

impl<T: Scalar> Delayed<T> {
    /// Takes the lower trapezoid at the start of `from`.
    pub fn fill(
        &mut self,
        columns: &[u32],
        (from, stride): (&[T], usize),
        below: usize,
        allowance: &Allowance,
    ) -> Result<()> {
        let (count, height) = (columns.len(), columns.len() + below);
        self.columns.clear();
        self.values.clear();
        allowance.reserve(&mut self.columns, count)?;
        allowance.reserve(&mut self.values, count * (count + 1) / 2 + count * below)?;
        self.columns.extend_from_slice(columns);
        (0..count).for_each(|column| {
            self.values.extend_from_slice(&from[column * stride..][column..height])
        });
        Ok(())
    }

    /// Writes them to a front from its column `first` on. `relative` has their rows in the front's planned panel, which is `width` wide.
    pub fn scatter(
        &self,
        (front, stride): (&mut [T], usize),
        (first, width, incoming): (usize, usize, usize),
        relative: &[u32],
        mirror: Mirror,
    ) {
        let (end, mut values) = (first + self.columns.len(), &self.values[..]);
        let (own, later) =
            relative.split_at(relative.partition_point(|&row| (row as usize) < width));
        for column in first..end {
            let (triangle, above, below);
            (triangle, values) = values.split_at(end - column);
            (above, values) = values.split_at(own.len());
            (below, values) = values.split_at(later.len());
            front[column * stride..][column..end].copy_from_slice(triangle);
            for (&row, &entry) in own.iter().zip(above) {
                front[row as usize * stride + column] = mirror.of(entry);
            }
            let to = &mut front[column * stride + incoming..];
            later.iter().zip(below).for_each(|(&row, &entry)| to[row as usize] = entry);
        }
    }
}

//! A symmetric matrix in the plainest form, against which cholla's answers are judged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use cholla::{Analysis, AnalysisBuilder, Executor};

/// Two threads, and no factor so large that it would slow the search.
pub fn options() -> AnalysisBuilder {
    static EXECUTOR: LazyLock<Executor> =
        LazyLock::new(|| Executor::builder().threads(2).build().unwrap());
    Analysis::builder().executor(&EXECUTOR).memory_limit(1 << 22)
}

pub struct Model {
    order: usize,
    /// By `(row, column)`, on and below the diagonal.
    lower: BTreeMap<(usize, usize), f64>,
    /// Whether the entries that it was made from stand for it exactly.
    is_symmetric: bool,
}

impl Model {
    /// Sums duplicates, and takes the mean of two triangles.
    pub fn new(order: usize, entries: &[(usize, usize, f64)]) -> Self {
        let [mut lower, mut upper] = [BTreeMap::new(), BTreeMap::new()];
        for &(row, column, value) in entries {
            let half = if row >= column { &mut lower } else { &mut upper };
            *half.entry((row.max(column), row.min(column))).or_insert(0.0) += value;
        }
        let below = || lower.iter().filter(|((row, column), _)| row != column);
        let is_symmetric = upper.is_empty() || below().count() == 0 || below().eq(&upper);
        if !is_symmetric {
            let places: BTreeSet<_> = below().chain(&upper).map(|(&place, _)| place).collect();
            for place in places {
                let half = |of: &BTreeMap<_, f64>| of.get(&place).map_or(0.0, |value| value / 2.0);
                lower.insert(place, half(&lower) + half(&upper));
            }
        }
        upper.append(&mut lower);
        Self { order, lower: upper, is_symmetric }
    }

    fn mirrored(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.lower.iter().flat_map(|(&(row, column), &value)| {
            [(row, column, value), (column, row, value)].into_iter().skip((row == column).into())
        })
    }

    /// Whether it is so plainly positive definite that no refusal would be right.
    pub fn must_factor(&self) -> bool {
        let mut margins = vec![0.0; self.order];
        for (row, column, value) in self.mirrored() {
            margins[row] += if row == column { value } else { -value.abs() };
        }
        self.is_symmetric && margins.iter().all(|margin| (0.5..f64::MAX).contains(margin))
    }

    /// Asserts that x solves A·x = b in the sense of a small backward error, after scaling to a
    /// unit diagonal.
    pub fn check_solution(&self, x: &[f64], b: &[f64]) {
        let root = |row| self.lower[&(row, row)].sqrt();
        let size: f64 = (0..self.order).map(|row| root(row) * x[row].abs()).sum();
        let mut residual = b.to_vec();
        self.mirrored().for_each(|(row, column, value)| residual[row] -= value * x[column]);
        for (row, residual) in residual.into_iter().enumerate() {
            let bound = 4.0 * (self.order + 2) as f64 * f64::EPSILON * root(row) * size;
            assert!(residual.abs() <= bound && bound.is_finite(), "row {row}: {residual:e}");
        }
    }

    /// The entries of the exact factor, for the rows in this order of elimination.
    pub fn fill(&self, permutation: &[usize]) -> u64 {
        let mut step_of = vec![None; self.order];
        permutation.iter().enumerate().for_each(|(step, &row)| step_of[row] = Some(step));
        let mut below = vec![BTreeSet::new(); self.order];
        for &(row, column) in self.lower.keys().filter(|(row, column)| row != column) {
            let (one, other) = (step_of[row].unwrap(), step_of[column].unwrap());
            below[one.min(other)].insert(one.max(other));
        }
        let mut entries = 0;
        for step in 0..self.order {
            let mut rows = std::mem::take(&mut below[step]);
            entries += 1 + rows.len() as u64;
            if let Some(parent) = rows.pop_first() {
                below[parent].append(&mut rows);
            }
        }
        entries
    }
}

/// Values for these places that make a diagonally dominant matrix, if they hold each pair once or
/// both triangles alike, and every diagonal entry.
pub fn dominant(order: usize, places: &[(usize, usize)]) -> Vec<(usize, usize, f64)> {
    let value = |row: usize, column: usize| ((row * column + row + column) % 15) as f64 / 8.0 - 1.0;
    let mut diagonal = vec![1.0; order];
    for &(row, column) in places.iter().filter(|(row, column)| row != column) {
        diagonal[row] += value(row, column).abs();
        diagonal[column] += value(row, column).abs();
    }
    let entry = |&(row, column): &(usize, usize)| {
        (row, column, if row == column { diagonal[row] } else { value(row, column) })
    };
    places.iter().map(entry).collect()
}

pub fn right_hand_side(len: usize) -> Vec<f64> {
    (0..len).map(|index| (index * index % 13) as f64 - 5.5).collect()
}

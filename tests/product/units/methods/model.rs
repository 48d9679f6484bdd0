//! Random networks of springs and masses, with huge scales in them.

use super::wide::{Square, Wide, square};
use cholla::SparseMatrix;
use fastrand::Rng;

pub type Triplets = Vec<(usize, usize, f64)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// A few nodes are held by springs of 10⁸ to 10⁴⁰.
    Penalties,
    /// Most nodes are.
    MostlyHeld,
    /// One half is 10²⁰ to 10³⁰ times as stiff as the other.
    StiffHalf,
    /// The stiffness falls evenly over 30 decades.
    Graded,
    /// Penalties, and two nodes that a spring of 10⁶ ties together.
    Tied,
    /// Penalties, and a part that nothing holds.
    Floating,
    /// Penalties, and a part that a spring of 10⁻¹⁰ to 10⁻¹⁸ holds.
    BarelyHeld,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Plain,
        Self::Penalties,
        Self::MostlyHeld,
        Self::StiffHalf,
        Self::Graded,
        Self::Tied,
        Self::Floating,
        Self::BarelyHeld,
    ];

    pub fn is_well_posed(self) -> bool {
        !matches!(self, Self::Floating | Self::BarelyHeld)
    }
}

pub fn decades(rng: &mut Rng, from: f64, to: f64) -> f64 {
    10f64.powf(from + (to - from) * rng.f64())
}

/// Ones, or powers of two over 30 decades. They change a matrix without rounding.
pub fn units(rng: &mut Rng, count: usize, is_scattered: bool) -> Vec<f64> {
    (0..count).map(|_| if is_scattered { 2f64.powi(rng.i32(-50..=50)) } else { 1.0 }).collect()
}

/// A grid of springs, in units in which the displacements have the size one.
pub struct Model {
    /// The lower triangle.
    pub stiffness: SparseMatrix<f64>,
    /// Forces that move each part by about one.
    pub load: Vec<f64>,
}

impl Model {
    pub fn new(rng: &mut Rng, kind: Kind, [width, length]: [usize; 2]) -> Self {
        let (n, contrast) = (width * length, decades(rng, 20.0, 30.0));
        let half = length / 2 * width;
        let material = |node: usize| match kind {
            Kind::StiffHalf if node < half => contrast,
            Kind::Graded => 1e30f64.powf(1.0 - (node / width) as f64 / length as f64),
            _ => 1.0,
        };
        let mut entries = Triplets::new();
        let mut spring = |i, j, k: f64| entries.extend([(i, i, k), (j, j, k), (i, j, -k)]);
        for node in 0..n {
            let is_cut = !kind.is_well_posed() && (half..half + width).contains(&node);
            if node % width > 0 {
                spring(node, node - 1, material(node) * (0.5 + rng.f64()));
            }
            if node >= width && !is_cut {
                spring(node, node - width, material(node) * (0.5 + rng.f64()));
            }
        }
        if kind == Kind::Tied {
            spring(n - 1, n - 2, 1e6);
        }
        let mut load: Vec<f64> =
            (0..n).map(|node| material(node) * (rng.f64() - 0.5) / n as f64).collect();
        let held = match kind {
            Kind::MostlyHeld => 2 * n / 3,
            _ => width,
        };
        for (node, load) in load.iter_mut().enumerate().take(held) {
            let k = match kind {
                Kind::Plain | Kind::StiffHalf | Kind::Graded => material(node),
                _ => decades(rng, 8.0, 40.0),
            };
            entries.push((node, node, k));
            *load += k * (0.5 + rng.f64());
        }
        if kind == Kind::BarelyHeld {
            entries.push((n - 1, n - 1, decades(rng, -18.0, -10.0)));
        }
        Self { stiffness: SparseMatrix::from_triplets(n, n, entries).unwrap(), load }
    }
}

/// D·A·D.
pub fn in_units(a: &SparseMatrix<f64>, units: &[f64]) -> SparseMatrix<f64> {
    let entries = a.triplets().map(|(i, j, value)| (i, j, value * units[i] * units[j]));
    SparseMatrix::from_triplets(a.rows(), a.rows(), entries).unwrap()
}

pub fn times(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

pub fn over(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a / b).collect()
}

/// Both triangles.
pub fn dense(lower: &SparseMatrix<f64>) -> Square {
    square(lower.rows(), |i, j| Wide::of(lower.get(i.max(j), i.min(j)).unwrap_or(0.0)))
}

//! Networks of springs, whose solutions are known to a few ε however ill-conditioned they are.
//!
//! Gaussian elimination on the springs themselves subtracts nothing, and so loses nothing: Grassmann,
//! Taksar and Heyman, Oper. Res. 33 (1985). It uses none of cholla's arithmetic.

use crate::oracle::widen;
use crate::problems::{Edges, random_graph};
use cholla::{Complex64, Real, Scalar, SparseMatrix};
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Supports {
    Firm,
    Penalties,
    /// Anything from firm to none, as far as the precision can tell.
    Weak,
    /// Some parts have none.
    Floating,
}

/// A = U·K·Uᴴ, where K is a graph Laplacian with springs to the ground, and U is diagonal.
#[derive(Clone)]
pub struct Network {
    pub springs: Vec<(usize, usize, f64)>,
    pub ground: Vec<f64>,
    pub units: Vec<Complex64>,
    /// The least node of each node's part.
    pub parts: Vec<usize>,
}

/// The decades of precision of `T`.
pub fn digits<T: Scalar>() -> f64 {
    -epsilon::<T>().log10()
}

pub fn epsilon<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64()
}

pub fn narrow<T: Scalar>(value: Complex64) -> T {
    T::from_parts(Real::nearest(value.re), Real::nearest(value.im))
}

impl Network {
    /// The springs differ by `contrast` decades, and the units by 30, or by 16 in single precision.
    pub fn random<T: Scalar>(rng: &mut Rng, supports: Supports, contrast: f64) -> Self {
        let (n, family) = (rng.usize(2..60), rng.usize(..));
        let edges = random_graph(rng, family, n);
        Self::on_graph::<T>(rng, (n, edges), supports, contrast)
    }

    pub fn on_graph<T: Scalar>(
        rng: &mut Rng,
        (n, edges): (usize, Edges),
        supports: Supports,
        contrast: f64,
    ) -> Self {
        let mut decades = |range: f64| 10f64.powf(range * (rng.f64() - 0.5));
        let springs = edges.iter().map(|&(a, b)| (a, b, decades(contrast))).collect();
        let spread = if digits::<T>() > 10.0 { 30.0 } else { 16.0 };
        let mut units: Vec<Complex64> = (0..n).map(|_| decades(spread).into()).collect();
        for unit in &mut units {
            let turns = if T::IS_COMPLEX { rng.f64() } else { f64::from(rng.u8(..2)) / 2.0 };
            *unit *= widen(narrow::<T>(Complex64::cis(std::f64::consts::TAU * turns)));
        }
        let (parts, mut ground) = (parts(n, &edges), vec![0.0; n]);
        for node in (0..n).filter(|&node| parts[node] == node) {
            ground[node] = match supports {
                Supports::Firm => 0.5 + rng.f64(),
                Supports::Penalties => 10f64.powf(2.0 * digits::<T>() * rng.f64()),
                Supports::Weak => 10f64.powf(-1.3 * digits::<T>() * rng.f64()),
                Supports::Floating => f64::from(node > 0 && rng.bool()),
            };
        }
        Self { springs, ground, units, parts }
    }

    pub fn order(&self) -> usize {
        self.ground.len()
    }

    /// The least node of each part that has no support.
    pub fn floating_parts(&self) -> Vec<usize> {
        (0..self.order())
            .filter(|&node| self.parts[node] == node && self.ground[node] == 0.0)
            .collect()
    }

    /// The lower triangle, summed in the precision of `T` as a user's assembly would.
    pub fn matrix<T: Scalar>(&self) -> SparseMatrix<T> {
        let entry =
            |i: usize, j: usize, k: f64| (i, j, narrow(self.units[i] * self.units[j].conj() * k));
        let diagonal = |i: usize, k: f64| (i, i, T::from_f64(self.units[i].norm_sqr() * k));
        let springs = self
            .springs
            .iter()
            .flat_map(|&(a, b, k)| [diagonal(a, k), diagonal(b, k), entry(a, b, -k)]);
        let ground = self.ground.iter().enumerate().map(|(node, &k)| diagonal(node, k));
        SparseMatrix::from_triplets(self.order(), self.order(), springs.chain(ground)).unwrap()
    }

    /// The B and D of A = B·D·Bᴴ.
    pub fn incidence<T: Scalar>(&self) -> (SparseMatrix<T>, Vec<T::Real>) {
        let n = self.order();
        let ends = self.springs.iter().enumerate().flat_map(|(spring, &(a, b, _))| {
            [(a, n + spring, narrow(self.units[a])), (b, n + spring, narrow(-self.units[b]))]
        });
        let own = (0..n).map(|node| (node, node, narrow::<T>(self.units[node])));
        let weights = self.ground.iter().copied().chain(self.springs.iter().map(|spring| spring.2));
        let b = SparseMatrix::from_triplets(n, n + self.springs.len(), own.chain(ends));
        (b.unwrap(), weights.map(Real::nearest).collect())
    }

    /// The square roots of the diagonal of K.
    pub fn roots(&self) -> Vec<f64> {
        let mut diagonal = self.ground.clone();
        for &(a, b, k) in &self.springs {
            (diagonal[a], diagonal[b]) = (diagonal[a] + k, diagonal[b] + k);
        }
        diagonal.into_iter().map(f64::sqrt).collect()
    }

    /// The solution for positive loads, or `None` if a part floats.
    pub fn answer(&self) -> Option<Answer> {
        let (n, roots) = (self.order(), self.roots());
        let (mut springs, mut ground) = (vec![vec![0.0; n]; n], self.ground.clone());
        self.springs.iter().for_each(|&(a, b, k)| springs[a][b] += k);
        // Loads of this size make the scaled solution show the norm of the scaled inverse.
        let (mut x, mut pivots) = (roots.clone(), vec![0.0; n]);
        for j in 0..n {
            pivots[j] = ground[j] + (j + 1..n).map(|i| springs[i][j]).sum::<f64>();
            for i in j + 1..n {
                let share = springs[i][j] / pivots[j];
                (ground[i], x[i]) = (ground[i] + share * ground[j], x[i] + share * x[j]);
                (i + 1..n).for_each(|k| springs[k][i] += share * springs[k][j]);
            }
        }
        for j in (0..n).rev() {
            x[j] = (x[j] + (j + 1..n).map(|i| springs[i][j] * x[i]).sum::<f64>()) / pivots[j];
        }
        let of_units: f64 = self.units.iter().map(|unit| unit.norm_sqr().ln()).sum();
        self.floating_parts().is_empty().then(|| Answer {
            condition: x.iter().zip(&roots).map(|(x, root)| 2.0 * x * root).fold(0.0, f64::max),
            log_det: pivots.iter().map(|pivot| pivot.ln()).sum::<f64>() + of_units,
            x,
        })
    }

    /// The right-hand side that the answer is for.
    pub fn loads<T: Scalar>(&self) -> Vec<T> {
        self.units.iter().zip(self.roots()).map(|(unit, root)| narrow(unit * root)).collect()
    }

    /// The greatest difference from displacements, over the greatest of them, in the scaling of the diagonal.
    pub fn error<T: Scalar>(&self, x: &[T], displacements: &[f64]) -> f64 {
        let (mut error, mut size) = (0.0f64, 0.0f64);
        for (node, root) in self.roots().into_iter().enumerate() {
            let found = widen(x[node]) * self.units[node].conj();
            assert!(found.is_finite());
            error = error.max((found - displacements[node]).norm() * root);
            size = size.max(displacements[node].abs() * root);
        }
        error / size.max(f64::MIN_POSITIVE)
    }
}

pub struct Answer {
    /// The displacements, which are the solution in the units of K.
    pub x: Vec<f64>,
    pub log_det: f64,
    /// That of A scaled to a unit diagonal.
    pub condition: f64,
}

/// The least vertex in each vertex's component.
pub fn parts(n: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut label: Vec<usize> = (0..n).collect();
    while edges.iter().any(|&(a, b)| label[a] != label[b]) {
        for &(a, b) in edges {
            (label[a], label[b]) = (label[a].min(label[b]), label[a].min(label[b]));
        }
    }
    label
}

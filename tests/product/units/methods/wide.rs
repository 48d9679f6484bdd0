//! Dense references in twice double precision: Dekker, Numer. Math. 18 (1971).

use std::ops::{Add, Div, Mul, Neg, Sub};

/// A number and what its rounding lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wide(pub f64, f64);

impl Wide {
    pub fn of(value: f64) -> Self {
        Self(value, 0.0)
    }

    fn sum(a: f64, b: f64) -> Self {
        let taken = (a + b) - a;
        Self(a + b, (a - ((a + b) - taken)) + (b - taken))
    }
}

impl Add for Wide {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let high = Self::sum(self.0, other.0);
        Self::sum(high.0, high.1 + self.1 + other.1)
    }
}

impl Neg for Wide {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl Sub for Wide {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.add(-other)
    }
}

impl Mul for Wide {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let high = self.0 * other.0;
        Self::sum(high, self.0.mul_add(other.0, -high) + self.0 * other.1 + self.1 * other.0)
    }
}

impl Div for Wide {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let first = self.0 / other.0;
        Self::sum(first, (self - other * Self::of(first)).0 / other.0)
    }
}

/// A square matrix by rows.
pub type Square = Vec<Vec<Wide>>;

pub fn square(order: usize, entry: impl Fn(usize, usize) -> Wide) -> Square {
    (0..order).map(|i| (0..order).map(|j| entry(i, j)).collect()).collect()
}

/// Subtracts multiples of a row from those below it.
fn eliminate(a: &mut Square, step: usize) {
    let (done, rest) = a.split_at_mut(step + 1);
    for row in rest.iter_mut().filter(|row| row[step].0 != 0.0) {
        let multiple = row[step] / done[step][step];
        for (entry, &above) in row.iter_mut().zip(&done[step]).skip(step + 1) {
            *entry = *entry - multiple * above;
        }
    }
}

/// A⁻¹·b by Gaussian elimination. A definite matrix needs no pivoting.
pub fn solve(mut a: Square, b: &[f64], is_pivoted: bool) -> Vec<f64> {
    let n = b.len();
    a.iter_mut().zip(b).for_each(|(row, &b)| row.push(Wide::of(b)));
    for step in 0..n {
        let size = |row: &usize| a[*row][step].0.abs();
        let best = (step..n).max_by(|i, j| size(i).total_cmp(&size(j))).unwrap();
        a.swap(step, if is_pivoted { best } else { step });
        eliminate(&mut a, step);
    }
    let mut x = vec![Wide::default(); n];
    for i in (0..n).rev() {
        x[i] = (i + 1..n).fold(a[i][n], |sum, j| sum - a[i][j] * x[j]) / a[i][i];
    }
    x.iter().map(|x| x.0).collect()
}

/// The eigenvalues of K·x = λ·M·x below a point, by Sylvester's law of inertia.
pub fn count_below(k: &Square, m: &Square, point: f64) -> usize {
    let mut a = square(k.len(), |i, j| k[i][j] - Wide::of(point) * m[i][j]);
    (0..k.len()).for_each(|step| eliminate(&mut a, step));
    (0..k.len()).filter(|&step| a[step][step].0 < 0.0).count()
}

/// exp(A) − I, by scaling and squaring.
pub fn exp_minus_identity(a: &Square) -> Square {
    let n = a.len();
    let norm = a.iter().flatten().map(|entry| entry.0.abs()).sum::<f64>();
    let squarings = norm.log2().max(0.0) as i32 + 45;
    let scale = Wide::of(0.5f64.powi(squarings));
    (0..squarings).fold(square(n, |i, j| a[i][j] * scale), |e, _| {
        square(n, |i, j| (0..n).fold(e[i][j] + e[i][j], |sum, k| sum + e[i][k] * e[k][j]))
    })
}

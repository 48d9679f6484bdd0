//! Mehrotra's primal-dual interior point method for the convex quadratic program
//!
//!     minimise ½·xᵀ·P·x + qᵀ·x   subject to   lower ≤ A·x ≤ upper.
//!
//! It writes the constraints as E·x = b and G·x + s = h, with slacks s ≥ 0 and their multipliers
//! z ≥ 0. Each step solves [P Eᵀ Gᵀ; E 0 0; G 0 −s/z] twice, for a predictor and a corrector. The
//! pattern never changes, so one analysis serves all steps. `docs/optimization.md` explains the calls.

use cholla::{Analysis, Ldlt, Result, Sign, SparseMatrix};

/// The relative residuals and duality gap at which the method stops.
const TOLERANCE: f64 = 1e-8;
const MOST_STEPS: usize = 100;

/// A quadratic program with at least one inequality. P holds both triangles, and a bound may be infinite.
pub struct Program {
    /// The quadratic term.
    pub p: SparseMatrix<f64>,
    /// The linear term.
    pub q: Vec<f64>,
    /// The constraints.
    pub a: SparseMatrix<f64>,
    /// The least A·x.
    pub lower: Vec<f64>,
    /// The greatest A·x.
    pub upper: Vec<f64>,
}

/// The solution of a program.
pub struct Optimum {
    /// The minimiser.
    pub x: Vec<f64>,
    /// Multipliers with P·x + q + Aᵀ·y = 0.
    pub y: Vec<f64>,
    /// The steps that it took.
    pub steps: usize,
}

/// Factors with the least shifts under which no pivot is replaced. The first `n` rows are primal.
fn refactor(factor: &mut Ldlt<f64>, kkt: &SparseMatrix<f64>, n: usize) -> Result<()> {
    for shift in [1e-8, 1e-7, 1e-6, 1e-5, 1e-4] {
        let shifts = [vec![shift; n], vec![-shift; kkt.rows() - n]].concat();
        factor.refactor_shifted(kkt, &shifts)?;
        if factor.perturbed_pivots() == 0 {
            break;
        }
    }
    Ok(())
}

/// Takes out as much of the shifts as ten further solves can.
fn solve(factor: &Ldlt<f64>, kkt: &SparseMatrix<f64>, b: &[f64]) -> Result<Vec<f64>> {
    Ok(factor.solve_within(kkt, b, 1e-10, 10)?.into_solution())
}

fn multiply(a: &SparseMatrix<f64>, x: &[f64]) -> Vec<f64> {
    let mut y = vec![0.0; a.rows()];
    a.triplets().for_each(|(row, column, value)| y[row] += value * x[column]);
    y
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn norm(x: &[f64]) -> f64 {
    x.iter().fold(0.0, |norm, x| norm.max(x.abs()))
}

/// The longest step up to 1 that keeps `v` positive.
fn room(v: &[f64], change: &[f64]) -> f64 {
    let falling = v.iter().zip(change).filter(|(_, change)| **change < 0.0);
    falling.map(|(v, change)| -0.99 * v / change).fold(1.0, f64::min)
}

/// Adds one number to all entries, so that none is below 1.
fn lift(v: &mut [f64]) {
    let least = v.iter().fold(1.0, |least, v| v.min(least));
    v.iter_mut().for_each(|v| *v += 1.0 - least);
}

impl Program {
    /// The rows of E and then those of G, each as a row of A, a sign and a bound; and how many E has.
    fn constraints(&self) -> (Vec<(usize, f64, f64)>, usize) {
        let (fixed, others): (Vec<_>, Vec<_>) =
            (0..self.a.rows()).partition(|&i| self.lower[i] == self.upper[i]);
        let equations = fixed.iter().map(|&i| (i, 1.0, self.upper[i]));
        let sides =
            others.iter().flat_map(|&i| [(i, 1.0, self.upper[i]), (i, -1.0, -self.lower[i])]);
        (equations.chain(sides.filter(|side| side.2.is_finite())).collect(), fixed.len())
    }

    /// The optimum, or `None` if the steps do not reach it, as for an infeasible program.
    pub fn minimise(&self) -> Result<Option<Optimum>> {
        let ((constraints, equations), a_rows) = (self.constraints(), self.a.adjoint()?);
        let (n, order) = (self.q.len(), self.q.len() + constraints.len());
        let first = n + equations; // The first row of G.
        let mut entries: Vec<_> = self.p.triplets().filter(|&(i, j, _)| i >= j).collect();
        let mut data: Vec<f64> = self.q.iter().map(|q| -q).collect();
        for (row, &(i, sign, bound)) in (n..).zip(&constraints) {
            for at in a_rows.starts()[i] as usize..a_rows.starts()[i + 1] as usize {
                entries.push((row, a_rows.row_indices()[at] as usize, sign * a_rows.values()[at]));
            }
            data.push(bound);
        }
        let whole = SparseMatrix::from_triplets(order, order, entries.clone())?.mirrored()?;
        entries.extend((first..order).map(|i| (i, i, -1.0)));
        let mut kkt = SparseMatrix::from_triplets(order, order, entries)?;

        let signs = [vec![Sign::Positive; n], vec![Sign::Negative; order - n]].concat();
        let analysis = Analysis::builder().reuse(30).analyze(&kkt)?;
        let mut factor = Ldlt::builder().signs(signs).factor(&analysis, &kkt)?;

        // v holds x, the multipliers of E, and z. It starts from the solution for s/z = 1.
        refactor(&mut factor, &kkt, n)?;
        let mut v = solve(&factor, &kkt, &data)?;
        let mut s: Vec<f64> = v[first..].iter().map(|z| -z).collect();
        lift(&mut s);
        lift(&mut v[first..]);

        for steps in 0..MOST_STEPS {
            let (x, z, px) = (&v[..n], &v[first..], multiply(&self.p, &v[..n]));
            let product = multiply(&whole, &v);
            let residual: Vec<f64> = (0..order).map(|i| data[i] - product[i]).collect();
            let mut primal = residual[n..].to_vec();
            primal[equations..].iter_mut().zip(&s).for_each(|(entry, s)| *entry -= s);
            let cost = dot(x, &px) / 2.0 + dot(x, &self.q);
            let errors = [
                norm(&residual[..n]) / (1.0 + norm(&self.q).max(norm(&px))),
                norm(&primal) / (1.0 + norm(&product[n..])),
                (dot(x, &px) + dot(x, &self.q) + dot(&v[n..], &data[n..])) / (1.0 + cost.abs()),
            ];
            if errors.iter().all(|error| error.abs() <= TOLERANCE) {
                let mut y = vec![0.0; self.a.rows()];
                constraints.iter().zip(&v[n..]).for_each(|(&(i, sign, _), v)| y[i] += sign * v);
                return Ok(Some(Optimum { x: x.to_vec(), y, steps }));
            }

            for i in 0..s.len() {
                let at = kkt.position(first + i, first + i).expect("it was stored above");
                kkt.values_mut()[at] = -s[i] / z[i];
            }
            refactor(&mut factor, &kkt, n)?;

            // Newton's direction towards sᵢ·zᵢ = targetᵢ, and how far it may be followed.
            let direction = |target: &dyn Fn(usize) -> f64| {
                let mut b = residual.clone();
                (0..s.len()).for_each(|i| b[first + i] -= target(i) / z[i]);
                let dv = solve(&factor, &kkt, &b)?;
                let ds: Vec<f64> = (0..s.len())
                    .map(|i| (target(i) - s[i] * dv[first + i]) / z[i] - s[i])
                    .collect();
                Ok::<_, cholla::Error>((room(&s, &ds).min(room(z, &dv[first..])), dv, ds))
            };
            let (length, dv, ds) = direction(&|_| 0.0)?;
            let centre = (1.0 - length).powi(3) * dot(&s, z) / s.len() as f64;
            let (length, dv, ds) = direction(&|i| centre - ds[i] * dv[first + i])?;
            v.iter_mut().zip(dv).for_each(|(v, dv)| *v += length * dv);
            s.iter_mut().zip(ds).for_each(|(s, ds)| *s += length * ds);
        }
        Ok(None)
    }
}

/// The unknowns are the heights of a membrane over a floor, and each row of them has a given sum.
/// The data are made from a known solution, which touches the floor in places.
fn main() -> Result<()> {
    const SIDE: usize = 20;
    const NODES: usize = SIDE * SIDE;
    let wave = |node: usize| (0.7 * (node % SIDE) as f64 + 0.2 * (node / SIDE) as f64).sin() + 0.3;
    let exact: Vec<f64> = (0..NODES).map(|node| wave(node).max(0.0)).collect();
    let p = cholla::generate::poisson2d::<f64>(SIDE)?.mirrored()?;
    let forces = multiply(&p, &exact);
    let q = (0..NODES).map(|node| f64::from(exact[node] == 0.0) - forces[node]).collect();
    let entries = (0..NODES).flat_map(|node| [(node / SIDE, node, 1.0), (SIDE + node, node, 1.0)]);
    let a = SparseMatrix::from_triplets(SIDE + NODES, NODES, entries)?;
    let sums = &multiply(&a, &exact)[..SIDE];
    let (lower, upper) = ([sums, &[0.0; NODES]].concat(), [sums, &[f64::INFINITY; NODES]].concat());

    let program = Program { p, q, a, lower, upper };
    let Optimum { x, y, steps } = program.minimise()?.expect("the program has an optimum");
    let error = norm(&(0..NODES).map(|node| x[node] - exact[node]).collect::<Vec<_>>());
    let force = norm(&y[SIDE..]);
    println!(
        "{steps} steps: within {error:.1e} of the known solution, with forces up to {force:.3}"
    );
    assert!(error < 1e-5 && (force - 1.0).abs() < 1e-4);
    Ok(())
}

#[test]
fn reaches_the_known_solution() -> Result<()> {
    main()
}

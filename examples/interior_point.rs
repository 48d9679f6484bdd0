//! A primal-dual interior point method for the quadratic program
//!
//!     minimise ½·xᵀ·Q·x + cᵀ·x   subject to   A·x = b,  x ≥ 0.
//!
//! Each step solves [Q + Z/X, Aᵀ; A, 0] twice, as Mehrotra's predictor and corrector. The pattern
//! never changes, so one analysis serves all steps. Small shifts make the matrix quasi-definite, so
//! that any ordering will do, and refinement takes them out again.

use cholla::{Analysis, Ldlt, Sign, SparseMatrix};

const SIDE: usize = 20;
/// The unknowns are the heights of a membrane over a floor. Each row of them has a given sum.
const UNKNOWNS: usize = SIDE * SIDE;
const ORDER: usize = UNKNOWNS + SIDE;

fn multiply(whole: &SparseMatrix<f64>, x: &[f64]) -> Vec<f64> {
    let mut y = vec![0.0; x.len()];
    whole.triplets().for_each(|(row, column, value)| y[row] += value * x[column]);
    y
}

/// The longest step up to 1 that keeps `v` positive.
fn room(v: &[f64], change: &[f64]) -> f64 {
    let falling = v.iter().zip(change).filter(|(_, change)| **change < 0.0);
    falling.map(|(v, change)| -0.99 * v / change).fold(1.0, f64::min)
}

fn main() -> cholla::Result<()> {
    let q = cholla::generate::poisson2d::<f64>(SIDE)?;
    let constraints = (0..UNKNOWNS).map(|node| (UNKNOWNS + node / SIDE, node, 1.0));
    let base = SparseMatrix::from_triplets(ORDER, ORDER, q.triplets().chain(constraints))?;
    let whole = base.mirrored()?;

    // The data (−c, b) are made from a known solution, which touches the floor in places.
    let wave = |node: usize| (0.7 * (node % SIDE) as f64 + 0.2 * (node / SIDE) as f64).sin() + 0.3;
    let exact: Vec<f64> = (0..ORDER).map(|node| wave(node).max(0.0)).collect();
    let mut data = multiply(&whole, &exact);
    (0..UNKNOWNS).filter(|&node| exact[node] == 0.0).for_each(|node| data[node] -= 1.0);

    let signs = [vec![Sign::Positive; UNKNOWNS], vec![Sign::Negative; SIDE]].concat();
    let shifts = [vec![0.0; UNKNOWNS], vec![-1e-9; SIDE]].concat();
    let analysis = Analysis::builder().reuse(20).analyze(&base)?;
    let mut factor = Ldlt::builder().signs(signs).factor_shifted(&analysis, &base, &shifts)?;

    // x is followed by the multipliers of A·x = b, and z has those of x ≥ 0.
    let (mut x, mut z, mut matrix) = (vec![1.0; ORDER], vec![1.0; UNKNOWNS], base.clone());
    for step in 1..=40 {
        let gap = x.iter().zip(&z).map(|(x, z)| x * z).sum::<f64>() / UNKNOWNS as f64;
        println!("step {step}: gap {gap:.1e}");
        if gap < 1e-13 {
            break;
        }
        for i in 0..UNKNOWNS {
            let at = base.position(i, i).expect("Q has its diagonal");
            matrix.values_mut()[at] = base.values()[at] + z[i] / x[i];
        }
        factor.refactor_shifted(&matrix, &shifts)?;

        // Newton's direction towards xᵢ·zᵢ = targetᵢ, and how far it may be followed.
        let product = multiply(&whole, &x);
        let direction = |target: &dyn Fn(usize) -> f64| {
            let mut b: Vec<f64> =
                data.iter().zip(&product).map(|(data, found)| data - found).collect();
            (0..UNKNOWNS).for_each(|i| b[i] += target(i) / x[i]);
            let dx = factor.solve_refined(&matrix, &b)?.into_solution();
            let dz: Vec<f64> =
                (0..UNKNOWNS).map(|i| (target(i) - z[i] * dx[i]) / x[i] - z[i]).collect();
            Ok::<_, cholla::Error>((room(&x[..UNKNOWNS], &dx).min(room(&z, &dz)), dx, dz))
        };
        let (length, dx, dz) = direction(&|_| 0.0)?;
        let centre = gap * (1.0 - length).powi(3);
        let (length, dx, dz) = direction(&|i| centre - dx[i] * dz[i])?;
        x.iter_mut().zip(dx).for_each(|(x, dx)| *x += length * dx);
        z.iter_mut().zip(dz).for_each(|(z, dz)| *z += length * dz);
    }

    let error = x.iter().zip(&exact).map(|(x, exact)| (x - exact).abs()).fold(0.0, f64::max);
    println!("within {error:.1e} of the known solution, with {:?}", factor.inertia()?);
    assert!(error < 1e-7 && factor.inertia()?.negative == SIDE);
    Ok(())
}

#[test]
fn reaches_the_known_solution() -> cholla::Result<()> {
    main()
}

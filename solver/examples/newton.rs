//! Newton's method for −Δu + u³ = f on a square: one analysis, and a refactorization at each step.
//!
//! f is made from a known u, so the program can check its answer. Run it with
//! `cargo run --release -p cholla --example newton`.

use cholla::{Analysis, SparseMatrix, generate};

const SIDE: usize = 100;
const MOST_STEPS: usize = 20;

/// −Δu + u³, from the lower triangle of −Δ.
fn operator(laplacian: &SparseMatrix<f64>, u: &[f64]) -> Vec<f64> {
    let mut result: Vec<f64> = u.iter().map(|u| u.powi(3)).collect();
    for (row, column, value) in laplacian.triplets() {
        result[row] += value * u[column];
        if row != column {
            result[column] += value * u[row];
        }
    }
    result
}

fn main() -> cholla::Result<()> {
    let n = SIDE * SIDE;
    let spacing = 1.0 / (SIDE + 1) as f64;
    let mut laplacian = generate::poisson2d::<f64>(SIDE)?;
    laplacian.values_mut().iter_mut().for_each(|value| *value /= spacing * spacing);

    let arch = |index: usize| ((index + 1) as f64 * spacing * std::f64::consts::PI).sin();
    let exact: Vec<f64> =
        (0..n).map(|point| 5.0 * arch(point % SIDE) * arch(point / SIDE)).collect();
    let f = operator(&laplacian, &exact);

    // The Jacobian is −Δ + diag(3u²), so its pattern never changes. At u = 0 it is −Δ.
    let mut u = vec![0.0; n];
    let mut jacobian = laplacian.clone();
    let mut factor = Analysis::builder().reuse(10).analyze(&jacobian)?.factor(&jacobian)?;
    let diagonal: Vec<usize> = (0..n).filter_map(|row| jacobian.position(row, row)).collect();

    for step in 1..=MOST_STEPS {
        let mut change: Vec<f64> =
            f.iter().zip(operator(&laplacian, &u)).map(|(f, found)| f - found).collect();
        factor.solve_in_place(&mut change)?;
        u.iter_mut().zip(&change).for_each(|(u, change)| *u += change);

        let largest = change.iter().fold(0.0, |largest, change| change.abs().max(largest));
        println!("step {step}: largest change {largest:.1e}");
        if largest < 1e-10 {
            break;
        }
        for (&at, u) in diagonal.iter().zip(&u) {
            jacobian.values_mut()[at] = laplacian.values()[at] + 3.0 * u * u;
        }
        factor.refactor(&jacobian)?;
    }

    assert!(
        u.iter().zip(&exact).all(|(u, exact)| (u - exact).abs() < 1e-10),
        "u is not the known solution"
    );
    println!("u is within 1e-10 of the known solution");
    Ok(())
}

#[test]
fn reaches_the_known_solution() -> cholla::Result<()> {
    main()
}

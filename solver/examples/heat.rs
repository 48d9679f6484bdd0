//! Backward Euler for the heat equation in a cube: a solve at each step, and a refactorization when the step grows.
//!
//! The start is an eigenvector of the grid's Laplacian K, so its decay is known and the program can check its
//! answer. Run it with `cargo run --release -p cholla --example heat`.

use cholla::{Analysis, generate};

const SIDE: usize = 20;
const STEP_SIZES: [f64; 4] = [0.25, 0.5, 1.0, 2.0];
const STEPS_OF_EACH_SIZE: usize = 10;

fn main() -> cholla::Result<()> {
    let laplacian = generate::poisson3d::<f64>(SIDE)?;
    let angle = std::f64::consts::PI / (SIDE + 1) as f64;
    let arch = |index: usize| ((index % SIDE + 1) as f64 * angle).sin();
    let start: Vec<f64> = (0..SIDE.pow(3))
        .map(|point| arch(point) * arch(point / SIDE) * arch(point / SIDE / SIDE))
        .collect();
    let eigenvalue = 3.0 * (2.0 - 2.0 * angle.cos());

    // A step of size dt solves (K + I/dt)·u′ = u/dt.
    let analysis = Analysis::builder().reuse(STEP_SIZES.len()).analyze(&laplacian)?;
    let mut factor = analysis.factor(&laplacian.shifted(1.0 / STEP_SIZES[0])?)?;
    let (mut u, mut decay, mut time) = (start.clone(), 1.0, 0.0);
    for (index, dt) in STEP_SIZES.into_iter().enumerate() {
        if index > 0 {
            factor.refactor(&laplacian.shifted(1.0 / dt)?)?;
        }
        for _ in 0..STEPS_OF_EACH_SIZE {
            u.iter_mut().for_each(|u| *u /= dt);
            factor.solve_in_place(&mut u)?;
            decay /= 1.0 + dt * eigenvalue;
            time += dt;
        }
        println!(
            "time {time:4}: the hottest point is at {:.6}",
            u.iter().copied().fold(0.0, f64::max)
        );
    }

    assert!(
        u.iter().zip(&start).all(|(u, start)| (u - decay * start).abs() < 1e-12),
        "u is not the known solution"
    );
    println!("u is within 1e-12 of the known solution");
    Ok(())
}

#[test]
fn follows_the_known_decay() -> cholla::Result<()> {
    main()
}

//! Marginal variances of a spatial field that is observed at a few sites and must sum to zero.
//!
//! With precision Q the variances are the diagonal of Q⁻¹. Conditioning on 1ᵀx = 0 lowers them, and corrects
//! each draw. The program checks the variances against those of many draws. Run it with
//! `cargo run --release -p cholla-tests --example variances`.

use cholla::{Cholesky, Constraints, SparseMatrix};

const SIDE: usize = 20;
const SITES: usize = SIDE * SIDE;
const DRAWS: usize = 4000;

/// Neighbours on a grid are alike, and one site in 37 has a noisy observation.
fn precision() -> cholla::Result<SparseMatrix<f64>> {
    let across = (0..SITES).filter(|site| site % SIDE > 0).map(|site| (site, site - 1));
    let down = (SIDE..SITES).map(|site| (site, site - SIDE));
    let prior = across.chain(down).flat_map(|(a, b)| [(a, a, 1.0), (b, b, 1.0), (a, b, -1.0)]);
    let data = (0..SITES).step_by(37).map(|site| (site, site, 0.5));
    SparseMatrix::from_triplets(SITES, SITES, prior.chain(data))
}

/// The method of Box and Muller.
fn standard_normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn main() -> cholla::Result<()> {
    let factor = Cholesky::new(&precision()?)?;
    let free = factor.selected_inverse()?.diagonal()?;
    let field = factor.constrained(&Constraints::sum_to_zero(SITES)?)?;
    let variances = field.inverse_diagonal()?;
    for site in [0, SITES / 2 + SIDE / 2, SITES - 1] {
        println!("site {site:3}: variance {:.4}, or {:.4} if free", variances[site], free[site]);
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let mut estimates = [0.0; SITES];
    for _ in 0..DRAWS {
        let x = field.sample(&[(); SITES].map(|()| standard_normal(&mut rng)))?;
        for site in 0..SITES {
            estimates[site] += x[site].powi(2) / DRAWS as f64;
        }
    }
    // The relative standard error of each estimate is √(2/DRAWS).
    let errors = estimates.iter().zip(&variances).map(|(found, exact)| (found / exact - 1.0).abs());
    let worst = errors.fold(0.0, f64::max) / (2.0 / DRAWS as f64).sqrt();
    assert!(worst < 5.0, "a variance is {worst} standard errors from that of the draws");
    println!("{DRAWS} draws agree at every site, within {worst:.1} standard errors");
    Ok(())
}

#[test]
fn agrees_with_the_draws() -> cholla::Result<()> {
    main()
}

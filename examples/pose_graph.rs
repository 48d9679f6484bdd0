//! A pose graph that grows: a robot with a compass drives laps, and closes loops with its last lap.
//!
//! Positions are complex numbers, so each measurement says zⱼ − zᵢ = d, and the information matrix
//! is a graph Laplacian. The program checks each lap against a factorization from scratch. Run it
//! with `cargo run --release -p cholla-tests --example pose_graph`.

use cholla::{Analysis, Cholesky, Complex64, Result, SparseMatrix};

const POSES_IN_A_LAP: usize = 400;
const LAPS: usize = 5;

fn true_position(pose: usize) -> Complex64 {
    let angle = std::f64::consts::TAU * pose as f64 / POSES_IN_A_LAP as f64;
    Complex64::from_polar(50.0, angle) - 50.0
}

/// The normal equations. A prior holds the first pose at the origin.
struct Graph {
    information: Vec<(usize, usize, Complex64)>,
    right_side: Vec<Complex64>,
}

impl Graph {
    /// Adds a noisy measurement from pose `i` to the later pose `j`.
    fn measure(&mut self, i: usize, j: usize, weight: f64) {
        let noise = Complex64::from_polar(0.01, (i * j % 1009) as f64);
        let offset = weight * (true_position(j) - true_position(i) + noise);
        self.information.extend([
            (i, i, weight.into()),
            (j, j, weight.into()),
            (j, i, (-weight).into()),
        ]);
        self.right_side.resize(self.right_side.len().max(j + 1), Complex64::ZERO);
        self.right_side[i] -= offset;
        self.right_side[j] += offset;
    }

    fn matrix(&self) -> Result<SparseMatrix<Complex64>> {
        let poses = self.right_side.len();
        SparseMatrix::from_triplets(poses, poses, self.information.iter().copied())
    }
}

fn main() -> Result<()> {
    let one = Complex64::ONE;
    let mut graph = Graph { information: vec![(0, 0, one)], right_side: vec![Complex64::ZERO] };
    (1..POSES_IN_A_LAP).for_each(|pose| graph.measure(pose - 1, pose, 1.0));
    let mut analysis = Analysis::new(&graph.matrix()?)?;

    for lap in 2..=LAPS {
        // Odometry adds rows. The loops that may close in this lap are declared now.
        let (first, poses) = ((lap - 1) * POSES_IN_A_LAP, lap * POSES_IN_A_LAP);
        (first..poses).for_each(|pose| graph.measure(pose - 1, pose, 1.0));
        let loops: Vec<_> = (first..poses).step_by(40).map(|j| (j - POSES_IN_A_LAP, j)).collect();
        let matrix = graph.matrix()?;
        analysis = Analysis::builder()
            .grown_from(&analysis)
            .future_entries(loops.clone())
            .analyze(&matrix)?;
        let mut factor = analysis.factor(&matrix)?;

        // The variance of the newest pose is one entry of the inverse.
        let newest = SparseMatrix::from_triplets(poses, 1, [(poses - 1, 0, one)])?;
        let variance = |factor: &Cholesky<Complex64>| -> Result<f64> {
            Ok(factor.solve_sparse_rows(&newest, &[poses - 1])?.0[(0, 0)].re)
        };
        let before = variance(&factor)?;

        // Each closure is an update. The first turns out to be false, and is taken back.
        let closure = |(i, j)| SparseMatrix::from_triplets(poses, 1, [(i, 0, -one), (j, 0, one)]);
        for &pair in &loops {
            factor.update(&closure(pair)?)?;
        }
        factor.downdate(&closure(loops[0])?)?;
        loops[1..].iter().for_each(|&(i, j)| graph.measure(i, j, 1.0));
        let (after, estimate) = (variance(&factor)?, factor.solve(&graph.right_side)?);

        let expected = Cholesky::new(&graph.matrix()?)?.solve(&graph.right_side)?;
        assert!(estimate.iter().zip(&expected).all(|(z, expected)| (z - expected).norm() < 1e-7));
        assert!(after < before, "closing loops must make the newest pose more certain");
        let drift = (estimate[poses - 1] - true_position(poses - 1)).norm();
        assert!(drift < 1.0, "the newest pose is {drift} from the truth");
        println!("lap {lap}: {poses} poses, variance {before:.0} -> {after:.0}, drift {drift:.3}");
    }
    Ok(())
}

#[test]
fn follows_the_robot() -> Result<()> {
    main()
}

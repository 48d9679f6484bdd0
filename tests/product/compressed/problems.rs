//! Three-dimensional problems that are hard to precondition, as lower triangles.

use cholla::{Complex64, SparseMatrix};

pub type Point = [usize; 3];

fn points(side: usize) -> impl Iterator<Item = (usize, Point)> {
    (0..side.pow(3)).map(move |row| (row, [row % side, row / side % side, row / side / side]))
}

/// Finite volumes on a cube. A cell has its `coefficient` times each axis's `weight`, and the faces of the cube
/// have that conductance times `boundary`. With a boundary of zero the matrix is singular.
pub fn diffusion(
    side: usize,
    coefficient: impl Fn(Point) -> f64,
    weights: [f64; 3],
    boundary: f64,
) -> SparseMatrix<f64> {
    let mut entries = Vec::new();
    for (row, point) in points(side) {
        for axis in 0..3 {
            if point[axis] == 0 || point[axis] == side - 1 {
                entries.push((row, row, boundary * weights[axis] * coefficient(point)));
            }
            if point[axis] > 0 {
                let (mut before, other) = (point, row - side.pow(axis as u32));
                before[axis] -= 1;
                let link =
                    2.0 * weights[axis] / (1.0 / coefficient(point) + 1.0 / coefficient(before));
                entries.extend([(row, row, link), (other, other, link), (row, other, -link)]);
            }
        }
    }
    SparseMatrix::from_triplets(side.pow(3), side.pow(3), entries).unwrap()
}

/// The Laplacian of a cube in a uniform magnetic field, which no change of phases makes real.
pub fn magnetic(side: usize) -> SparseMatrix<Complex64> {
    let real = diffusion(side, |_| 1.0, [1.0; 3], 1.0);
    let entries = real.triplets().map(|(row, column, value)| {
        let angle = if row == column + 1 { 0.2 * (row / side % side) as f64 } else { 0.0 };
        (row, column, Complex64::from_polar(value, angle))
    });
    SparseMatrix::from_triplets(real.rows(), real.rows(), entries).unwrap()
}

/// Trilinear elements with this Poisson's ratio, on a cube of `side`³ nodes that springs hold on one face.
pub fn elasticity(side: usize, ratio: f64) -> SparseMatrix<f64> {
    let lambda = 2.0 * ratio / (1.0 - 2.0 * ratio);
    // The integral over an element of the derivative i of one corner's function times the derivative j of another's.
    let integral = |[a, b]: [usize; 2], [i, j]: [usize; 2]| {
        let along = |axis: usize| {
            let [left, right] =
                [a, b].map(|corner| if corner >> axis & 1 == 1 { 1.0 } else { -1.0 });
            match (axis == i, axis == j) {
                (true, true) => left * right,
                (true, false) => left / 2.0,
                (false, true) => right / 2.0,
                (false, false) => (3.0 + left * right) / 12.0,
            }
        };
        (0..3).map(along).product::<f64>()
    };
    let mut entries = Vec::from_iter((0..3 * side * side).map(|row| (row, row, 1.0)));
    for (first, _) in points(side).filter(|(_, point)| point.iter().all(|&x| x + 1 < side)) {
        let node = |corner: usize| {
            first + (corner & 1) + side * ((corner >> 1 & 1) + side * (corner >> 2))
        };
        for (row, column) in (0..24).flat_map(|row| (0..=row).map(move |column| (row, column))) {
            let (corners, [i, j]) = ([row / 3, column / 3], [row % 3, column % 3]);
            let laplacian: f64 = (0..3).filter(|_| i == j).map(|k| integral(corners, [k, k])).sum();
            let value = lambda * integral(corners, [i, j]) + integral(corners, [j, i]) + laplacian;
            entries.push((3 * node(corners[0]) + i, 3 * node(corners[1]) + j, value));
        }
    }
    SparseMatrix::from_triplets(3 * side.pow(3), 3 * side.pow(3), entries).unwrap()
}

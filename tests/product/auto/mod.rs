//! The solver that chooses its own method. Each right-hand side is made from a known solution.

mod commands;

use crate::oracle::{assert_agrees, widened};
use crate::problems::{
    bits, executor, for_every_scalar, random_dense, random_graph, random_values,
};
use cholla::{
    Analysis, AutoFactor, CholeskyOrLdlt, DenseMatrix, Error, Scalar, Singletons, SparseMatrix,
    Symmetry,
};
use fastrand::Rng;

/// The whole matrix, with the rows of the `fixed` unknowns replaced, and likewise the columns of the `free` ones.
pub fn constrained<T: Scalar>(
    lower: &SparseMatrix<T>,
    fixed: impl Fn(usize) -> bool,
    free: impl Fn(usize) -> bool,
) -> SparseMatrix<T> {
    let whole = lower.mirrored().unwrap();
    let kept =
        |(i, j, value)| (i, j, if i != j && (fixed(i) || free(j)) { T::ZERO } else { value });
    SparseMatrix::from_triplets(whole.rows(), whole.rows(), whole.triplets().map(kept)).unwrap()
}

fn product<T: Scalar>(a: &SparseMatrix<T>, x: &DenseMatrix<T>) -> DenseMatrix<T> {
    let mut b = DenseMatrix::zeros(x.rows(), x.columns()).unwrap();
    for column in 0..x.columns() {
        a.triplets().for_each(|(i, j, value)| b[(i, column)] += value * x[(j, column)]);
    }
    b
}

fn random_systems<T: Scalar>() {
    for seed in 0..72 {
        let (rng, what) = (&mut Rng::with_seed(seed), format!("seed {seed}"));
        let n = rng.usize(8..150);
        let edges = random_graph(rng, seed as usize, n);
        let mut lower = random_values::<T>(rng, n, &edges);
        // The diagonal still dominates, so the matrix stays well conditioned.
        let turn = [T::ONE, -T::ONE, T::from_parts(T::ZERO.re(), T::ONE.re())]
            [seed as usize % if T::IS_COMPLEX { 3 } else { 2 }];
        for row in (1..n).step_by(4) {
            let place = lower.position(row, row).unwrap();
            lower.values_mut()[place] *= turn;
        }
        let symmetry = if turn == turn.conj() { Symmetry::Hermitian } else { Symmetry::Symmetric };
        let (fixed, free) = (rng.usize(..n / 3), rng.usize(..n / 3) * usize::from(rng.bool()));
        let a = constrained(
            &lower.with_symmetry(symmetry),
            |row| row < fixed,
            |column| column + free >= n,
        );

        let x = random_dense::<T>(rng, n, 3);
        let [one, three] = [1, 3].map(|threads| {
            Analysis::builder().executor(&executor(threads)).factor_auto(&a).expect(&what)
        });
        assert_eq!(matches!(one.factor(), CholeskyOrLdlt::Cholesky(_)), turn == T::ONE, "{what}");
        assert_eq!((one.symmetry(), one.rank().unwrap()), (symmetry, n), "{what}");
        let mut b = product(&a, &x);
        let found = one.solve(&b).unwrap();
        assert_agrees(&found, &widened(&x), &what);
        three.solve_in_place(&mut b).unwrap();
        assert_eq!(bits(b.values()), bits(found.values()), "{what}");
        assert_agrees(
            &one.solve_adjoint(&product(&a.adjoint().unwrap(), &x)).unwrap(),
            &widened(&x),
            &what,
        );
    }
}

for_every_scalar!(random_systems);

#[test]
fn a_rest_with_one_triangle_is_not_mirrored() {
    // Row 0 is a singleton, and so are columns 3 and 4. That leaves only the entry (2, 1) off the diagonal.
    let off =
        [(1, 0), (2, 1), (3, 2), (4, 2), (3, 0), (0, 4)].map(|(i, j)| (i, j, f64::from(i > j)));
    let a = SparseMatrix::from_triplets(5, 5, (0..5).map(|i| (i, i, 4.0)).chain(off)).unwrap();
    assert_eq!(Singletons::split(a.clone()).unwrap().0.rows(), [0, 3, 4]);
    let error = AutoFactor::new(&a).unwrap_err();
    assert!(
        matches!(error, Error::NotSymmetric { row: 2, column: 1, is_beyond_singletons: true, .. }),
        "{error}"
    );
}

#[test]
fn a_row_of_zeros_fixes_no_unknown() {
    let a = SparseMatrix::from_triplets(2, 2, [(0, 1, 0.0), (1, 0, 1.0), (1, 1, 2.0)]).unwrap();
    let solver = AutoFactor::<f64>::new(&a).unwrap();
    assert_eq!(solver.rank().unwrap(), 1);
    assert_eq!(solver.solve(&[0.0, 2.0]).unwrap(), [0.0, 1.0]);
    let mut b = [1.0, 2.0];
    assert!(
        matches!(solver.solve_in_place(&mut b), Err(Error::Inconsistent { row: 0, .. }))
            && b == [1.0, 2.0]
    );
}

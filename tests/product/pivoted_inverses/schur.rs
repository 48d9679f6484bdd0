//! Schur complements whose interior is indefinite or complex symmetric.

use super::{allowed, dense, in_other_units, indefinite, inverse_on, options, symmetry_of};
use crate::oracle::{Dense, widen, widened};
use crate::problems::{
    bits, edges_of, for_every_scalar, random_dense, random_graph, random_order, random_scalar,
};
use cholla::{
    Analysis, Complex32, Complex64, DenseMatrix, Error, Ordering, Real, Scalar, Schur,
    SparseMatrix, Symmetry, backward_error, generate,
};
use fastrand::Rng;

fn product(a: &Dense, b: &Dense) -> Dense {
    let entry = |i, j| (0..a.columns()).map(|k| a[(i, k)] * b[(k, j)]).sum();
    Dense::from_fn(a.rows(), b.columns(), entry).unwrap()
}

/// Each entry times a factor.
fn times<T: Scalar>(x: &DenseMatrix<T>, factor: impl Fn(usize, usize) -> f64) -> DenseMatrix<T> {
    let entry = |i, j| x[(i, j)].scale(T::Real::nearest(factor(i, j)));
    DenseMatrix::from_fn(x.rows(), x.columns(), entry).unwrap()
}

#[track_caller]
fn assert_close<T: Scalar>(found: &DenseMatrix<T>, expected: &Dense, what: &str) {
    assert_eq!((found.rows(), found.columns()), (expected.rows(), expected.columns()), "{what}");
    let allowed = allowed::<T>(expected, 10.0);
    for (&found, expected) in found.values().iter().zip(expected.values()) {
        assert!((widen(found) - expected).norm() <= allowed, "{what}: {found}, not {expected}");
    }
}

/// `schur` is that of `a` with its rows and columns times `scales`.
fn check<T: Scalar>(a: &SparseMatrix<T>, schur: &Schur<T>, scales: &[f64], rng: &mut Rng) {
    let (n, kept, columns, a) = (a.rows(), schur.kept_rows(), rng.usize(1..4), dense(a));
    let interior: Vec<usize> = (0..n).filter(|row| !kept.contains(row)).collect();
    let inverse = inverse_on(&a, &interior);
    // B₂ − A₂₁·A₁₁⁻¹·B₁.
    let condense = |b: &Dense| {
        let taken = product(&a, &product(&inverse, b));
        Dense::from_fn(kept.len(), b.columns(), |i, j| b[(kept[i], j)] - taken[(kept[i], j)])
    };
    let coupling = Dense::from_fn(n, kept.len(), |i, j| a[(i, kept[j])]).unwrap();
    let s = times(schur.complement().unwrap(), |i, j| 1.0 / scales[kept[i]] / scales[kept[j]]);
    assert_close(&s, &condense(&coupling).unwrap(), "S");

    let (b, known) = (random_dense::<T>(rng, n, columns), random_dense(rng, kept.len(), columns));
    let given = times(&b, |i, _| scales[i]);
    let condensed = times(&schur.condense(&given).unwrap(), |i, _| 1.0 / scales[kept[i]]);
    assert_close(&condensed, &condense(&widened(&b)).unwrap(), "the condensed B");

    let taken = product(&coupling, &widened(&known));
    let rest = Dense::from_fn(n, columns, |i, j| widen(b[(i, j)]) - taken[(i, j)]).unwrap();
    let mut expected = product(&inverse, &rest);
    for (i, j) in (0..kept.len()).flat_map(|i| (0..columns).map(move |j| (i, j))) {
        expected[(kept[i], j)] = widen(known[(i, j)]);
    }
    let expanded = schur.expand(&given, &times(&known, |i, _| 1.0 / scales[kept[i]])).unwrap();
    assert_close(&times(&expanded, |i, _| scales[i]), &expected, "the expanded X");
}

fn saved_and_loaded<T: Scalar>(schur: &Schur<T>) -> Schur<T> {
    let mut bytes = Vec::new();
    schur.write_to(&mut bytes).unwrap();
    Schur::read_from(&bytes[..]).unwrap()
}

fn random_matrices_agree_with_dense_elimination<T: Scalar>() {
    let mut rng = Rng::with_seed(size_of::<T>() as u64 + u64::from(T::IS_COMPLEX));
    for case in 0..45 {
        let n = if case == 8 { 100 } else { rng.usize(..=2 * case + 10) };
        let (edges, rows) = (random_graph(&mut rng, case / 2, n), random_order(&mut rng, n));
        let count = [n.min(1), 0, rng.usize(..=n), rng.usize(..=n / 3), n / 4, n, n / 2][case % 7];
        let (kept, interior) = rows.split_at(count);
        let paired = [4, 2, 1, 0, 4][case % 5] * interior.len() / 4;
        let symmetry = symmetry_of::<T>(case);
        let a = indefinite::<T>(&mut rng, (n, &edges), (interior, paired), symmetry);
        // Some kept rows have a diagonal entry.
        let diagonal = kept.iter().step_by(2).map(|&row| {
            let value = random_scalar::<T>(&mut rng);
            (
                row,
                row,
                if symmetry == Symmetry::Hermitian { T::from_real(value.re()) } else { value },
            )
        });
        let a = SparseMatrix::from_triplets(n, n, a.triplets().chain(diagonal)).unwrap();
        let a = a.with_symmetry(symmetry);

        let ordering = [Ordering::Amd, Ordering::NestedDissection, Ordering::Natural];
        let builder = options(ordering[case % 3].clone(), 1 + case / 8 % 2).keep_last(kept.into());
        let mut schur = builder.analyze(&a).unwrap().factor_schur(&a, kept).unwrap();
        check(&a, &schur, &vec![1.0; n], &mut rng);
        let loaded = saved_and_loaded(&schur);
        assert_eq!(loaded.symmetry(), schur.symmetry());
        check(&a, &loaded, &vec![1.0; n], &mut rng);

        // No choice of units may make the interior singular.
        let (scales, scaled) = in_other_units(&mut rng, &a);
        schur.refactor(&scaled).unwrap();
        if paired == 0 {
            check(&a, &schur, &scales, &mut rng);
        }
    }
}

for_every_scalar!(random_matrices_agree_with_dense_elimination);

/// Large enough for S to be several panels, each in several blocks. Many delays make it order the matrix again, unless that is `fixed`.
fn large_matrix<T: Scalar>(side: usize, symmetry: Symmetry, is_fixed: bool, bound: f64) {
    let (pattern, mut rng) = (generate::poisson3d::<f64>(side).unwrap(), Rng::with_seed(6));
    let (n, edges) = (pattern.rows(), edges_of(&pattern));
    let rows = random_order(&mut rng, n);
    let (kept, interior) = rows.split_at(300);
    let mut a = indefinite::<T>(&mut rng, (n, &edges), (interior, interior.len()), symmetry);
    if !is_fixed {
        // Now no row has a good pivot without its partner.
        let weak = a.values_mut().iter_mut().filter(|value| widen(**value).norm() <= 1.0);
        weak.for_each(|value| *value = value.scale(Real::nearest(1e-4)));
    }
    let x = random_dense::<T>(&mut rng, n, 2);
    let (b, known) = (product(&dense(&a), &widened(&x)), |i: usize, j| x[(kept[i], j)]);
    let narrow = |x: Complex64| T::from_parts(Real::nearest(x.re), Real::nearest(x.im));
    let b = DenseMatrix::from_fn(n, 2, |i, j| narrow(b[(i, j)])).unwrap();
    let known = DenseMatrix::from_fn(kept.len(), 2, known).unwrap();
    let analyze =
        |ordering, threads| options(ordering, threads).keep_last(kept.into()).analyze(&a).unwrap();
    let order = analyze(Ordering::Amd, 1).permutation().unwrap();
    let runs = [1, 2, 8].map(|threads| {
        let ordering = if is_fixed { Ordering::Given(order.clone()) } else { Ordering::Amd };
        let mut analysis = analyze(ordering, threads);
        if threads == 8 && !is_fixed {
            // A loaded analysis does not know which rows it was told to keep last.
            let mut bytes = Vec::new();
            analysis.write_to(&mut bytes).unwrap();
            analysis = Analysis::read_from(&bytes[..]).unwrap();
        }
        let schur = analysis.factor_schur(&a, kept).unwrap();
        let is_same = schur.analysis().permutation().unwrap() == analysis.permutation().unwrap();
        assert_eq!(is_same, is_fixed);
        let (s, condensed) = (schur.complement().unwrap(), schur.condense(&b).unwrap());
        let expanded = schur.expand(&b, &known).unwrap();
        assert_close(&condensed, &product(&widened(s), &widened(&known)), "S·X₂");
        assert!(backward_error(&a, &expanded, &b).unwrap() < bound);
        [s, &condensed, &expanded].map(|result| bits(result.values()))
    });
    assert!(runs[0] == runs[1] && (!is_fixed || runs[0] == runs[2]), "the threads change the bits");
}

#[test]
fn large_complements_solve_their_systems_and_have_the_same_bits_on_any_number_of_threads() {
    large_matrix::<f64>(12, Symmetry::Hermitian, true, 1e-12);
    large_matrix::<f64>(12, Symmetry::Hermitian, false, 1e-12);
    large_matrix::<Complex32>(10, Symmetry::Symmetric, true, 1e-4);
}

#[test]
fn a_definite_interior_has_the_same_bits_after_any_other() {
    let (a, kept) = (generate::poisson2d::<f64>(9).unwrap(), [80, 3, 40]);
    let shifted = a.shifted(-1.3).unwrap();
    let results = |schur: &Schur<f64>| {
        let condensed = schur.condense(&[1.0; 81]).unwrap();
        [schur.complement().unwrap(), &condensed].map(|result| bits(result.values()))
    };
    let mut schur = Schur::new(&a, &kept).unwrap();
    let [definite, indefinite] = [&schur, &Schur::new(&shifted, &kept).unwrap()].map(results);
    for _ in 0..2 {
        schur.refactor(&shifted).unwrap();
        check(&shifted, &schur, &[1.0; 81], &mut Rng::with_seed(1));
        assert!(results(&schur) == indefinite && schur.weakest_pivot().is_none());
        schur = saved_and_loaded(&schur);
        schur.refactor(&a).unwrap();
        assert!(results(&schur) == definite && schur.weakest_pivot().is_some());
    }
    let condition = Schur::new(&shifted, &kept).unwrap().condition(&shifted).unwrap();
    let interior: Vec<usize> = (0..81).filter(|row| !kept.contains(row)).collect();
    let inverse = inverse_on(&dense(&shifted), &interior);
    let sums = (0..81).map(|j| inverse.column(j).iter().map(|entry| entry.norm()).sum::<f64>());
    let expected = 6.7 * sums.fold(0.0, f64::max);
    assert!((expected / 3.0..expected * 1.001).contains(&condition), "{condition}, not {expected}");
}

#[test]
fn the_interior_alone_decides_whether_it_is_singular() {
    let schur = |entries: &[(usize, usize, f64)]| {
        Schur::new(&SparseMatrix::from_triplets(3, 3, entries.iter().copied()).unwrap(), &[2])
    };
    // The kept row has the greatest entry of both others by far.
    let tiny = schur(&[(1, 0, 1e-40), (2, 0, 1.0), (2, 1, 3.0)]).unwrap();
    assert!((tiny.complement().unwrap()[(0, 0)] / -6e40 - 1.0).abs() < 1e-15);
    // The whole matrix is singular, but the interior is not.
    let floating = schur(&[(1, 0, 1.0), (2, 0, 1.0), (2, 1, 1.0), (2, 2, 2.0)]).unwrap();
    assert_eq!(floating.complement().unwrap().values(), [0.0]);

    // The whole matrix is nonsingular each time, but the interior is not.
    for (first, off, second) in [(1.0, 0.0, 0.0), (-1.0, 3.0, -9.0), (0.1, 0.3, 0.9)] {
        let error = schur(&[(0, 0, first), (1, 0, off), (1, 1, second), (2, 1, 1.0)]).unwrap_err();
        assert!(matches!(error, Error::Singular { row: 0 | 1, nullity: 1, .. }), "{error}");
        assert!(error.to_string().contains("not kept is singular"), "{error}");
    }
    for (value, what) in [(f64::NAN, "the matrix"), (1e200, "the Schur complement")] {
        let error = schur(&[(0, 0, -1.0), (1, 1, 1.0), (2, 1, value)]).unwrap_err();
        assert!(matches!(error, Error::NotFinite { what: found, .. } if found == what), "{error}");
    }
}

use proptest::prelude::*;

use super::*;
use crate::Symmetry::{self, Hermitian, Symmetric};
use crate::{Complex64, ErrorKind, Executor, Scalar};

type Triplet<T> = (usize, usize, T);

/// Compressed storage that keeps the order and the duplicates of its triplets.
struct Raw<T> {
    by_rows: bool,
    starts: Vec<i64>,
    indices: Vec<i32>,
    values: Vec<T>,
}

impl<T: Scalar> Raw<T> {
    fn new(order: usize, by_rows: bool, triplets: &[Triplet<T>]) -> Self {
        let flip = |&(row, column, value): &Triplet<T>| {
            if by_rows { (row, column, value) } else { (column, row, value) }
        };
        let mut entries: Vec<_> = triplets.iter().map(flip).collect();
        entries.sort_by_key(|entry| entry.0);
        let start = |major| entries.partition_point(|entry| entry.0 < major) as i64;
        Self {
            by_rows,
            starts: (0..=order).map(start).collect(),
            indices: entries.iter().map(|entry| entry.1 as i32).collect(),
            values: entries.iter().map(|entry| entry.2).collect(),
        }
    }

    fn view(&self) -> MatrixRef<'_, T> {
        let order = self.starts.len() - 1;
        let view = if self.by_rows { MatrixRef::from_rows } else { MatrixRef::from_columns };
        view(order, order, &self.starts[..], &self.indices[..], &self.values)
    }
}

fn analyse(pattern: &impl AsPattern) -> Result<AnalysedPattern> {
    let executor = Executor::default();
    executor.inner().enter(false, |worker| AnalysedPattern::new(pattern.as_pattern(), worker))
}

/// The lower triangle that a factorization would see, and whether the numbers were only borrowed.
fn seen<T: Scalar>(
    analysed: &AnalysedPattern,
    matrix: MatrixRef<T>,
) -> Result<(SparseMatrix<T>, bool)> {
    let mut scratch = ValueScratch::default();
    let executor = Executor::default();
    let values =
        executor.inner().enter(false, |worker| analysed.values(matrix, &mut scratch, worker))?;
    let mut lower = Vec::new();
    analysed.slices().for_each_used_entry(0..analysed.order(), |position, row, column| {
        let (row, column, value) = (row as usize, column as usize, values[position as usize]);
        lower.push(if row >= column { (row, column, value) } else { (column, row, value.conj()) });
    });
    let lower = SparseMatrix::from_triplets(analysed.order(), analysed.order(), lower)?;
    Ok((lower, std::ptr::eq(values, matrix.values())))
}

/// A lower triangle stored as itself (0), as the upper triangle (1), or as both (2).
fn stored_as(form: u8, lower: &[Triplet<Complex64>]) -> Vec<Triplet<Complex64>> {
    let upper = lower.iter().map(|&(row, column, value)| (column, row, value.conj()));
    match form {
        0 => lower.to_vec(),
        1 => upper.collect(),
        _ => upper.filter(|entry| entry.0 != entry.1).chain(lower.iter().copied()).collect(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_storage_of_any_part_gives_the_same_matrix(
        entries in prop::collection::vec((0..7usize, 0..7usize, -9..9i32, -9..9i32), 0..20),
        kept in 0..20usize,
        forms in [0..3u8, 0..3u8],
        by_rows in any::<[bool; 2]>(),
    ) {
        let lower: Vec<_> = entries.iter().map(|&(i, j, re, im)| {
            (i.max(j), i.min(j), Complex64::new(re.into(), if i == j { 0.0 } else { im.into() }))
        }).collect();
        let dense = |triplets: &[Triplet<Complex64>]| {
            let mut dense = vec![Complex64::ZERO; 49];
            triplets.iter().for_each(|&(row, column, value)| dense[row + 7 * column] += value);
            dense
        };
        let whole = Raw::new(7, by_rows[0], &stored_as(forms[0], &lower));
        let analysed = analyse(&whole.view())?;
        let places: std::collections::HashSet<_> = lower.iter().map(|entry| (entry.0, entry.1)).collect();
        assert_eq!(analysed.nnz_triangle, places.len());
        assert_eq!(analysed.first_missing_diagonal, (0..7).find(|&i| !places.contains(&(i, i))));

        let (matrix, borrowed) = seen(&analysed, whole.view())?;
        assert!(borrowed);
        assert_eq!(matrix.to_dense()?.values(), dense(&lower));
        let part = &lower[..kept.min(lower.len())];
        let stored = Raw::new(7, by_rows[1], &stored_as(forms[1], part));
        assert_eq!(seen(&analysed, stored.view())?.0.to_dense()?.values(), dense(part));
        assert_eq!(stored.view().to_matrix()?.mirrored()?.to_dense()?.values(), dense(&stored_as(2, part)));
    }

    #[test]
    fn any_storage_of_a_symmetric_matrix_gives_its_entries_and_products(
        entries in prop::collection::vec((0..7usize, 0..7usize, -9..9i32, 1..9i32), 1..20),
        kept in 1..20usize,
        forms in [0..3u8, 0..3u8],
        by_rows in any::<[bool; 2]>(),
    ) {
        let lower: Vec<_> = entries.iter().map(|&(i, j, re, im)| {
            (i.max(j), i.min(j), Complex64::new(re.into(), im.into()))
        }).collect();
        let executor = Executor::default();
        let whole = Raw::new(7, by_rows[0], &stored_symmetric(forms[0], &lower));
        let analysed = analyse(&whole.view())?;
        let declare = |worker: &_| analyse(&whole.view())?.with_future(&[(6, 0), (1, 2)], worker);
        let widened = executor.inner().enter(true, declare)?;
        let part = &lower[..kept.min(lower.len())];
        let stored = Raw::new(7, by_rows[1], &stored_symmetric(forms[1], part));
        for (raw, form, lower) in [(&whole, forms[0], &lower[..]), (&stored, forms[1], part)] {
            let mut dense = vec![Complex64::ZERO; 49];
            stored_symmetric(2, lower).iter().for_each(|&(i, j, value)| dense[i + 7 * j] += value);
            let matrix = raw.view().with_symmetry(if form == 2 { Hermitian } else { Symmetric });
            for analysed in [&analysed, &widened] {
                assert_eq!(seen_as_either(analysed, matrix)?, (dense.clone(), Symmetric));
                assert!(matches!(seen(analysed, matrix), Err(Error::NotSymmetric { .. })));
            }
            assert_eq!(matrix.to_symmetric_or_hermitian()?.mirrored()?.to_dense()?.values(), dense);

            let x = [0, 1, 2, 3, 4, 5, 6].map(|row| Complex64::new(row.into(), (3 - row).into()));
            let b = Vec::from_iter((0..7).map(|i| (0..7).map(|j| dense[i + 7 * j] * x[j]).sum::<Complex64>()));
            assert_eq!(crate::backward_error(&matrix, &x, &b)?, 0.0);
            crate::accuracy::System::of_matrix(&analysed, executor.inner(), matrix, &[], &mut |system| {
                let mut residual = [Complex64::ONE; 7];
                system.equations.residual(Some(&b), &x, &mut residual, &mut [0.0; 7]);
                assert_eq!(residual, [Complex64::ZERO; 7]);
                Ok(())
            })?;
        }
    }

    #[test]
    fn arbitrary_arrays_are_accepted_only_if_valid(
        starts in prop::collection::vec(-1..5i32, 3..6),
        indices in prop::collection::vec(-1..4i64, 0..4),
    ) {
        let starts = [&[0], &starts[1..]].concat();
        let is_valid = starts.len() == 4 && starts.is_sorted() && starts[3] == indices.len() as i32
            && indices.iter().all(|index| (0..3).contains(index));
        let values = vec![0.0; indices.len()];
        let matrix = MatrixRef::from_columns(3, 3, &starts, &indices, &values);
        let full = Raw::new(3, false, &(0..9).map(|at| (at / 3, at % 3, 0.0)).collect::<Vec<_>>());
        let expected = (!is_valid).then_some(ErrorKind::Malformed);
        assert_eq!(analyse(&matrix).err().map(|error| error.kind()), expected);
        assert_eq!(seen(&analyse(&full.view())?, matrix).err().map(|error| error.kind()), expected);
    }
}

#[test]
fn triangles_may_differ_by_rounding_and_no_more() {
    // The tolerance is 4096ε·min(100, 4), about 3.6e-12.
    let with = |upper: &[f64]| {
        let mut triplets = vec![(0, 0, 100.0), (1, 0, 1.0), (1, 1, 4.0)];
        triplets.extend(upper.iter().map(|&value| (0, 1, value)));
        triplets
    };
    let lower_only = analyse(&Raw::new(2, false, &with(&[])).view()).unwrap();
    for by_rows in [false, true] {
        for (upper, agrees) in [
            (&[1.0 + 3e-12][..], true),
            (&[1.0 + 4e-12], false),
            (&[0.5, 0.5 + 3e-12], true),
            (&[1.0, 1.0], false),
            (&[f64::INFINITY], false),
            (&[f64::NAN], false),
        ] {
            let matrix = Raw::new(2, by_rows, &with(upper));
            for analysed in [&lower_only, &analyse(&matrix.view()).unwrap()] {
                match seen(analysed, matrix.view()) {
                    Ok((lower, _)) => {
                        let mean = (1.0 + upper.iter().sum::<f64>()) / 2.0;
                        assert!(agrees && lower.get(1, 0) == Some(mean))
                    }
                    Err(Error::NotSymmetric { row: 1, column: 0, .. }) => assert!(!agrees),
                    Err(Error::NotFinite { row: 0, column: 1, .. }) if !upper[0].is_finite() => {}
                    Err(other) => panic!("{other}"),
                }
            }
        }
    }
}

#[test]
fn an_entry_without_a_mirror_must_be_negligible() {
    for (value, agrees) in [(1e-13, true), (1e-11, false)] {
        let triplets = [(0, 0, 1.0), (1, 1, 1.0), (2, 2, 1.0), (1, 0, 0.0), (0, 2, value)];
        let matrix = Raw::new(3, false, &triplets);
        let lower = seen(&analyse(&matrix.view()).unwrap(), matrix.view());
        assert_eq!(lower.ok().and_then(|lower| lower.0.get(2, 0)), agrees.then_some(value / 2.0));
    }
}

#[test]
fn a_complex_diagonal_must_be_real() {
    for (imaginary, is_real) in [(1e-13, true), (1e-11, false)] {
        let matrix = Raw::new(1, false, &[(0, 0, Complex64::new(1.0, imaginary))]);
        let analysed = analyse(&matrix.view()).unwrap();
        let by_rows = Raw::new(1, true, &[(0, 0, matrix.values[0])]);
        assert_eq!(seen(&analysed, matrix.view()).is_ok(), is_real);
        assert_eq!(seen(&analysed, by_rows.view()).is_ok(), is_real);
    }
}

#[test]
fn a_large_pattern_is_compared_to_its_last_entry() {
    let whole = crate::generate::poisson2d::<f64>(260).unwrap().mirrored().unwrap();
    let (order, stored) = (whole.rows(), whole.stored());
    assert!(stored > 2 * analysed::PIECE);
    let analysed = analyse(&whole).unwrap();
    assert_eq!(analysed.nnz_triangle, (stored + order) / 2);
    assert!(seen(&analysed, whole.as_matrix()).unwrap().1);

    let (starts, mut rows, mut values) = whole.into_parts();
    values[1] = 7.0;
    values[stored - 2] = 7.0;
    let error = seen(&analysed, MatrixRef::from_columns(order, order, &starts, &rows, &values));
    assert!(matches!(error, Err(Error::NotSymmetric { row: 1, column: 0, .. })));
    rows[stored - 1] = 0;
    let error = seen(&analysed, MatrixRef::from_columns(order, order, &starts, &rows, &values));
    let message = error.unwrap_err().to_string();
    assert!(message.starts_with(&format!("entry (1, {order}) is outside")), "{message}");
}

#[test]
fn wrong_sizes_and_numbers_are_named() {
    let matrix = Raw::new(2, true, &[(0, 0, 1.0), (0, 1, f64::NAN), (1, 1, 1.0)]);
    let analysed = analyse(&matrix.view()).unwrap();
    let error = analysed.first_not_finite(&matrix.values);
    assert!(matches!(error, Some(Error::NotFinite { row: 0, column: 1, .. })));
    assert!(analysed.first_not_finite(&[1.0; 3]).is_none());
    assert!(analysed.check_length(&[1.0; 3]).is_ok() && analysed.check_length(&[1.0; 2]).is_err());
    let short = matrix.view().pattern().with_values(&[1.0]);
    assert!(matches!(seen(&analysed, short), Err(Error::SizeMismatch { found: 1, .. })));
    let wide = SparseMatrix::<f64>::from_triplets(2, 3, []).unwrap();
    assert!(matches!(analyse(&wide), Err(Error::NotSquare { rows: 2, columns: 3 })));
    assert!(SparseMatrix::from_triplets(2, 3, [(2, 0, 1.0)]).is_err());
}

#[test]
fn a_shift_fills_the_diagonal() {
    let a = SparseMatrix::from_triplets(3, 3, [(2, 1, 5.0), (0, 1, 7.0), (0, 0, 1.0)]).unwrap();
    let shifted: Vec<_> = a.shifted(0.5).unwrap().triplets().collect();
    assert_eq!(shifted, [(0, 0, 1.5), (0, 1, 7.0), (1, 1, 0.5), (2, 1, 5.0), (2, 2, 0.5)]);
    assert_eq!(a.triangle(Triangle::Upper).unwrap().adjoint().unwrap().get(1, 0), Some(7.0));
}

#[test]
fn a_team_gathers_part_of_a_large_pattern() {
    let order = 40_000;
    let entry = |row: usize, column: usize| {
        (row, column, Complex64::new((row % 7 + 1) as f64, (row - column) as f64))
    };
    let band = |gaps: &[usize]| {
        let rows = |column| gaps.iter().map(move |gap| column + gap).filter(|&row| row < order);
        Vec::from_iter((0..order).flat_map(|j| rows(j).map(move |i| entry(i, j))))
    };
    let analysed = analyse(&Raw::new(order, false, &band(&[0, 1, 5, 9])).view()).unwrap();
    let part = band(&[0, 5]);
    for (form, by_rows) in [(0, true), (1, false), (2, false)] {
        let mut stored = stored_as(form, &part);
        let (found, _) = seen(&analysed, Raw::new(order, by_rows, &stored).view()).unwrap();
        assert!(
            found.triplets().filter(|entry| entry.2 != Complex64::ZERO).eq(part.iter().copied())
        );

        stored.extend(stored_as(form, &[entry(30_002, 30_000), entry(1002, 1000)]));
        let refusal = seen(&analysed, Raw::new(order, by_rows, &stored).view()).unwrap_err();
        assert!(matches!(refusal, Error::OutsidePattern { row, column } if row + column == 2002));
    }
}

/// The whole dense matrix that `Ldlt` would see, by columns, and its symmetry.
fn seen_as_either(
    analysed: &AnalysedPattern,
    matrix: MatrixRef<Complex64>,
) -> Result<(Vec<Complex64>, Symmetry)> {
    let (mut scratch, order) = (ValueScratch::default(), analysed.order());
    let (values, symmetry) = Executor::default()
        .inner()
        .enter(false, |worker| analysed.values_of_either_symmetry(matrix, &mut scratch, worker))?;
    let mut dense = vec![Complex64::ZERO; order * order];
    analysed.slices().for_each_used_entry(0..order, |position, row, column| {
        let (row, column, value) = (row as usize, column as usize, values[position as usize]);
        dense[row + order * column] += value;
        if row != column {
            dense[column + order * row] += if symmetry == Symmetric { value } else { value.conj() };
        }
    });
    Ok((dense, symmetry))
}

/// Like [`stored_as`], for a complex symmetric matrix.
fn stored_symmetric(form: u8, lower: &[Triplet<Complex64>]) -> Vec<Triplet<Complex64>> {
    let upper = lower.iter().map(|&(row, column, value)| (column, row, value));
    match form {
        0 => lower.to_vec(),
        1 => upper.collect(),
        _ => upper.filter(|entry| entry.0 != entry.1).chain(lower.iter().copied()).collect(),
    }
}

/// A 2 × 2 matrix from its entries by rows, of which zeros are not stored.
fn two_by_two(by_rows: bool, parts: [(f64, f64); 4]) -> Raw<Complex64> {
    let entries = (0..4).map(|at| (at / 2, at % 2, Complex64::new(parts[at].0, parts[at].1)));
    Raw::new(2, by_rows, &Vec::from_iter(entries.filter(|entry| entry.2 != Complex64::ZERO)))
}

#[test]
fn the_numbers_of_two_triangles_tell_their_symmetry() {
    let (real, lossy, small) = ((4.0, 0.0), (4.0, 1.0), 2f64.powi(-42));
    let lower_only = analyse(&two_by_two(false, [real, (0.0, 0.0), real, real]).view()).unwrap();
    // The entries, and then the symmetry with the mean below the diagonal, or the symmetry of the error.
    for (parts, expected) in [
        ([real, (1.0, -2.0), (1.0, 2.0), real], Ok((Hermitian, (1.0, 2.0)))),
        ([real, (1.0, 2.0), (1.0, 2.0), real], Ok((Symmetric, (1.0, 2.0)))),
        ([real, (1.0, 0.0), (1.0, 0.0), lossy], Ok((Symmetric, (1.0, 0.0)))),
        ([real, (1.0, small), (1.0, small), real], Ok((Hermitian, (1.0, 0.0)))),
        ([lossy, (1.0, 2.0 + 2.0 * small), (1.0, 2.0), real], Ok((Symmetric, (1.0, 2.0 + small)))),
        ([lossy, (0.0, 0.0), (0.0, 0.0), real], Ok((Symmetric, (0.0, 0.0)))),
        ([lossy, (1.0, 2.1), (1.0, 2.0), real], Err(Symmetric)),
        ([real, (1.0, -2.1), (1.0, 2.0), real], Err(Hermitian)),
        ([(4.0, 1e-3), (1.0, -2.0), (1.0, 2.0), real], Err(Hermitian)),
    ] {
        for (by_rows, mark) in [(false, Hermitian), (true, Hermitian), (true, Symmetric)] {
            let raw = two_by_two(by_rows, parts);
            let matrix = raw.view().with_symmetry(mark);
            for analysed in [&lower_only, &analyse(&matrix).unwrap()] {
                let found = match seen_as_either(analysed, matrix) {
                    Ok((dense, symmetry)) => Ok((symmetry, (dense[1].re, dense[1].im))),
                    Err(Error::NotSymmetric { expected, .. }) => Err(expected),
                    Err(other) => panic!("{other}"),
                };
                assert_eq!(found, expected, "{parts:?}");
                assert_eq!(seen(analysed, matrix).is_ok(), matches!(found, Ok((Hermitian, _))));
            }
        }
    }
}

#[test]
fn one_triangle_has_the_symmetry_of_its_mark() {
    let (real, absent) = ((4.0, 0.0), (0.0, 0.0));
    let lossy = two_by_two(false, [(4.0, 1.0), absent, (1.0, 2.0), real]);
    let analysed = analyse(&lossy.view()).unwrap();
    let message = seen_as_either(&analysed, lossy.view()).unwrap_err().to_string();
    assert!(message.contains("must be real") && message.contains("marked as symmetric"));

    for (imaginary, is_hermitian) in [(0.0, true), (1e-13, true), (1e-10, false)] {
        let raw = two_by_two(false, [real, absent, (1.0, imaginary), real]);
        let matrix = raw.view().with_symmetry(Symmetric);
        assert_eq!(seen_as_either(&analysed, matrix).unwrap().1, Symmetric);
        match seen(&analysed, matrix) {
            Ok((lower, _)) => assert!(is_hermitian && lower.get(1, 0) == Some(Complex64::ONE)),
            Err(error) => assert!(!is_hermitian && error.to_string().contains("Ldlt")),
        }
        for mark in [Hermitian, Symmetric] {
            let mut scratch = ValueScratch::default();
            let found = Executor::default().inner().enter(true, |worker| {
                analysed.values_alone_of_either_symmetry(&raw.values, mark, &mut scratch, worker)
            });
            assert_eq!(found.unwrap(), (&raw.values[..], mark));
        }
    }
}

#[test]
fn derived_matrices_keep_the_mark() {
    let entries = [(0, 0, Complex64::ONE), (1, 0, Complex64::I), (1, 1, Complex64::ONE)];
    let a = SparseMatrix::from_triplets(2, 2, entries).unwrap().with_symmetry(Symmetric);
    let copy = a.as_matrix().to_matrix();
    for derived in [a.shifted(1.0), a.triangle(Triangle::Lower), a.adjoint(), a.mirrored(), copy] {
        assert_eq!(derived.unwrap().symmetry(), Symmetric);
    }
    let real = crate::generate::poisson2d::<f64>(2).unwrap();
    assert_eq!(real.clone().with_symmetry(Symmetric), real);
}

#[test]
fn the_hermitian_forms_refuse_a_symmetric_triangle() {
    let entries = [(0, 0, Complex64::ONE), (1, 0, Complex64::I), (1, 1, Complex64::ONE)];
    let a = SparseMatrix::from_triplets(2, 2, entries).unwrap().with_symmetry(Symmetric);
    for error in [
        SparseRows::whole(a.as_matrix(), Executor::default().inner()).err(),
        a.as_matrix().to_hermitian().err(),
    ] {
        assert!(error.unwrap().to_string().contains("needs Ldlt"));
    }
}

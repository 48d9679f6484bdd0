//! Schur complements, against dense elimination.

use crate::oracle::{Dense, assert_agrees, widen, widened};
use crate::problems::{
    bits, edges_of, executor, for_every_scalar, random_dense, random_graph, random_order,
    random_values,
};
use crate::program::{Folder, array_values, assert_all_close, figure, numeric_lines};
use crate::public::{Source, source_tests};
use cholla::{
    Analysis, Complex32, Complex64, DenseMatrix, Error, ErrorKind, Ordering, Scalar, Schur,
    SparseMatrix, backward_error, generate,
};
use fastrand::Rng;

/// (A | B) after Gauss-Jordan elimination of all rows but the kept ones.
fn eliminated<T: Scalar>(a: &SparseMatrix<T>, b: &DenseMatrix<T>, kept: &[usize]) -> Dense {
    let (n, a) = (a.rows(), a.mirrored().unwrap().to_dense().unwrap());
    let entry = |i, j| widen(if j < n { a[(i, j)] } else { b[(i, j - n)] });
    let mut both = Dense::from_fn(n, n + b.columns(), entry).unwrap();
    for pivot in (0..n).filter(|row| !kept.contains(row)) {
        let multipliers = both.column(pivot).to_vec();
        for column in 0..both.columns() {
            let (column, scale) = (both.column_mut(column), multipliers[pivot]);
            let solved = column[pivot] / scale;
            if solved != Complex64::ZERO {
                column.iter_mut().zip(&multipliers).for_each(|(x, m)| *x -= m * solved);
                column[pivot] = solved;
            }
        }
    }
    both
}

fn check_against_dense<T: Scalar>(a: &SparseMatrix<T>, schur: &Schur<T>, rng: &mut Rng) {
    let (n, kept, columns) = (a.rows(), schur.kept_rows(), rng.usize(1..4));
    let (b, known) = (random_dense::<T>(rng, n, columns), random_dense(rng, kept.len(), columns));
    let both = eliminated(a, &b, kept);
    let part = |columns: &[usize]| {
        Dense::from_fn(kept.len(), columns.len(), |i, j| both[(kept[i], columns[j])]).unwrap()
    };
    assert_agrees(schur.complement().unwrap(), &part(kept), "S");
    let sides: Vec<usize> = (n..n + columns).collect();
    assert_agrees(&schur.condense(&b).unwrap(), &part(&sides), "the condensed B");

    let wide = widened(&known);
    let expected = Dense::from_fn(n, columns, |i, j| match kept.iter().position(|&row| row == i) {
        Some(place) => wide[(place, j)],
        None => {
            (0..kept.len()).fold(both[(i, n + j)], |x, k| x - both[(i, kept[k])] * wide[(k, j)])
        }
    });
    assert_agrees(&schur.expand(&b, &known).unwrap(), &expected.unwrap(), "the expanded X");
}

fn build<T: Scalar>(a: &SparseMatrix<T>, kept: &[usize], by: Ordering, threads: usize) -> Schur<T> {
    let builder = Analysis::builder().executor(&executor(threads)).ordering(by);
    builder.keep_last(kept.to_vec()).analyze(a).unwrap().factor_schur(a, kept).unwrap()
}

fn random_matrices_agree_with_dense_elimination<T: Scalar>() {
    let mut rng = Rng::with_seed(size_of::<T>() as u64 + u64::from(T::IS_COMPLEX));
    for case in 0..25 {
        let n = if case == 4 { 100 } else { rng.usize(..=2 * case + 10) };
        let count = [0, n, n.min(1), rng.usize(..=n), rng.usize(..=n / 3)][case % 5];
        let kept = &random_order(&mut rng, n)[..count];
        let edges = random_graph(&mut rng, case, n);
        // Half of the matrices have no diagonal in the kept rows, which makes S indefinite.
        let mut matrix = || {
            let a = random_values::<T>(&mut rng, n, &edges);
            let stays = |row, column| case % 2 == 0 || row != column || !kept.contains(&row);
            SparseMatrix::from_triplets(n, n, a.triplets().filter(|e| stays(e.0, e.1))).unwrap()
        };
        let (a, next) = (matrix(), matrix());
        let ordering = [Ordering::Auto, Ordering::NestedDissection, Ordering::Natural];
        let mut schur = build(&a, kept, ordering[case % 3].clone(), 1 + case / 8 % 2);
        check_against_dense(&a, &schur, &mut rng);
        schur.refactor(&next.adjoint().unwrap()).unwrap();
        check_against_dense(&next, &schur, &mut rng);
    }
}

for_every_scalar!(random_matrices_agree_with_dense_elimination);

source_tests!(generated, collection: [small_matrices_agree_with_dense_elimination]);

fn small_matrices_agree_with_dense_elimination(source: Source) {
    let mut rng = Rng::with_seed(5);
    for (_, a) in source.small_matrices(&["mesh1e1", "nos4", "bcsstk05"]) {
        let kept = &random_order(&mut rng, a.rows())[..a.rows() / 3];
        check_against_dense(&a, &Schur::new(&a, kept).unwrap(), &mut rng);
    }
}

/// Large enough for S to be several panels, each in several blocks.
fn large_matrix<T: Scalar>(side: usize, bound: f64) {
    let (pattern, mut rng) = (generate::poisson3d::<f64>(side).unwrap(), Rng::with_seed(6));
    let n = pattern.rows();
    let a = random_values::<T>(&mut rng, n, &edges_of(&pattern));
    let mut kept: Vec<usize> = (0..side * side).chain(n - side * side..n).collect();
    rng.shuffle(&mut kept);
    let b = random_dense::<T>(&mut rng, n, 2);
    let x = cholla::Cholesky::new(&a).unwrap().solve(&b).unwrap();
    let known = DenseMatrix::from_fn(kept.len(), 2, |i, j| x[(kept[i], j)]).unwrap();
    let runs = [1, 2, 8].map(|threads| {
        let schur = build(&a, &kept, Ordering::NestedDissection, threads);
        let (s, condensed) = (schur.complement().unwrap(), schur.condense(&b).unwrap());
        let expanded = schur.expand(&b, &known).unwrap();
        let product = Dense::from_fn(kept.len(), 2, |i, j| {
            (0..kept.len()).map(|k| widen(s[(i, k)]) * widen(known[(k, j)])).sum()
        });
        assert_agrees(&condensed, &product.unwrap(), "S·X₂");
        assert!(backward_error(&a, &expanded, &b).unwrap() < bound);
        [s, &condensed, &expanded].map(|result| bits(result.values()))
    });
    assert!(runs[0] == runs[1] && runs[0] == runs[2], "the threads change the bits");
}

#[test]
fn large_complements_agree_with_solves_and_have_the_same_bits_on_any_number_of_threads() {
    large_matrix::<f64>(16, 1e-14);
    large_matrix::<Complex32>(12, 1e-5);
}

/// The Laplacian of a path: springs of this stiffness in a row, which float.
fn springs(count: usize, stiffness: f64) -> SparseMatrix<f64> {
    let entries = (0..count)
        .flat_map(|i| [(i, i, stiffness), (i + 1, i + 1, stiffness), (i + 1, i, -stiffness)]);
    SparseMatrix::from_triplets(count + 1, count + 1, entries).unwrap()
}

#[test]
fn a_floating_structure_has_a_singular_complement_at_any_scale() {
    for stiffness in [1.0, 1e300, 1e-307] {
        let schur = Schur::new(&springs(10, stiffness), &[10, 0]).unwrap();
        let found = schur.complement().unwrap().values().iter().map(|s| s / stiffness);
        assert_all_close(&found.collect::<Vec<_>>(), &[0.1, -0.1, -0.1, 0.1], "S");
        assert!(!schur.weakest_pivot().unwrap().is_rounding());
    }
    let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 1.0), (1, 0, 1e-155)]).unwrap();
    assert_eq!(Schur::new(&a, &[1]).unwrap().complement().unwrap().values(), [-1e-155 * 1e-155]);
}

#[test]
fn numbers_alone_leave_out_the_future_entries() {
    let (a, stiffer) = (springs(6, 1.0), springs(6, 3.0));
    let builder = Analysis::builder().keep_last(vec![0, 6]).future_entries(vec![(4, 1)]);
    let mut schur = builder.analyze(&a).unwrap().factor_schur(&a, &[0, 6]).unwrap();
    schur.refactor_values(stiffer.values()).unwrap();
    assert_all_close(schur.complement().unwrap().values(), &[0.5, -0.5, -0.5, 0.5], "S");
}

#[test]
fn bad_input_is_an_error_and_a_failure_is_not_for_good() {
    let a = springs(6, 1.0);
    for (kept, words) in [(&[1, 7][..], "row 7,"), (&[2, 0, 2], "row 2,"), (&[usize::MAX], "row 1")]
    {
        let error = Schur::new(&a, kept).unwrap_err();
        assert!(matches!(error, Error::InvalidRows { .. }), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
    let builder = Analysis::builder().keep_last(vec![0, 3, 6]);
    let analysis = builder.analyze(&a).unwrap();
    for kept in [&[0, 6, 3][..], &[3, 6], &[1]] {
        assert_eq!(analysis.factor_schur(&a, kept).unwrap_err().kind(), ErrorKind::Usage);
    }
    let tight = builder.memory_limit(analysis.factor_bytes::<f64>()).analyze(&a).unwrap();
    let error = tight.factor_schur(&a, &[0, 3, 6]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Resources);

    let mut schur = analysis.factor_schur(&a, &[0, 3, 6]).unwrap();
    let (first, b) = (schur.complement().unwrap().clone(), [1.0; 7]);
    let mut spoil = |row, column, value| {
        let mut values = a.values().to_vec();
        values[a.position(row, column).unwrap()] = value;
        schur.refactor_values(&values).unwrap_err()
    };
    assert!(matches!(spoil(4, 4, 0.5), Error::Singular { row: 4 | 5, nullity: 1, .. }));
    assert!(matches!(spoil(3, 3, f64::NAN), Error::NotFinite { row: 3, column: 3, .. }));
    assert!(matches!(spoil(3, 2, f64::INFINITY), Error::NotFinite { row: 3, column: 2, .. }));
    assert!(matches!(spoil(3, 2, 1e200), Error::NotFinite { what: "the Schur complement", .. }));
    assert!(matches!(schur.complement(), Err(Error::InvalidFactor)));
    assert!(matches!(schur.condense(&b), Err(Error::InvalidFactor)));
    assert!(matches!(schur.refactor_values(&[1.0]), Err(Error::SizeMismatch { .. })));

    schur.refactor(&a).unwrap();
    assert_eq!(schur.complement().unwrap(), &first);
    assert_all_close(schur.condense(&b).unwrap().values(), &[2.0, 3.0, 2.0], "the condensed b");
    assert!(matches!(schur.condense(&b[1..]), Err(Error::SizeMismatch { .. })));
    assert!(matches!(schur.expand(&b, &[0.0; 2]), Err(Error::SizeMismatch { .. })));
    assert!(matches!(
        schur.expand(&b, &[0.0, f64::NAN, 0.0]),
        Err(Error::NotFinite { row: 1, .. })
    ));
}

#[test]
fn the_command_follows_the_order_of_its_file() {
    let folder = Folder::new();
    // Row 3 has no diagonal entry.
    let entries = "3 3 4\n1 1 5\n2 1 2\n2 2 4\n3 2 8\n";
    folder.write("a.mtx", format!("%%MatrixMarket matrix coordinate real symmetric\n{entries}"));
    let run = |keep: &str, options: &str| {
        folder.write("keep.txt", keep);
        folder.run(&format!("schur a.mtx --keep keep.txt {options}"))
    };
    let whole = [0.0, 8.0, 0.0, 8.0, 4.0, 2.0, 0.0, 2.0, 5.0];
    for (keep, expected) in [
        ("3\n1\n", &[-16.0, -4.0, -4.0, 4.0][..]),
        ("\u{feff}row\r\n1\r\n3\r\n", &[4.0, -4.0, -4.0, -16.0]),
        ("3, 2, 1", &whole),
        ("3.0e+00\n", &[-20.0]),
        ("1", &[5.0]),
    ] {
        let report = run(keep, "-o s.mtx --json --threads 2 --ordering nd").json();
        assert_eq!(figure(&report, "kept").powi(2), expected.len() as f64);
        assert_all_close(&array_values(&folder.read("s.mtx")), expected, keep);
    }
    for nothing in ["", "# none\r\n\r\n", "%%MatrixMarket matrix array integer general\n0 1\n"] {
        assert_eq!(figure(&run(nothing, "--shift 20 -o s.mtx --json").json(), "kept"), 0.0);
        assert!(array_values(&folder.read("s.mtx")).is_empty());
    }
    // Here S = 1 − i²/i.
    let entries = "2 2 3\n1 1 0 1\n2 1 0 1\n2 2 1 0\n";
    folder.write("c.mtx", format!("%%MatrixMarket matrix coordinate complex symmetric\n{entries}"));
    folder.write("keep.txt", "2");
    let outcome = folder.run("schur c.mtx --keep keep.txt -o -");
    assert_all_close(&numeric_lines(&outcome.succeeds().stdout)[1], &[1.0, -1.0], "a complex S");
    folder.write("keep.txt", "3");
    let outcome = folder.run_on("keep.txt", "schur a.mtx --keep - -o -");
    assert_all_close(&array_values(&outcome.succeeds().stdout), &[-20.0], "standard input");

    run("3 1 3", "-o t.mtx").fails(4, &["keep.txt", "row 3 is listed twice"]);
    run("3 1 3 2", "-o t.mtx").fails(4, &["keep.txt", "4 rows"]);
    for outside in ["0", "4", "-1", "1.5", "nan"] {
        run(&format!("3\n{outside}\n"), "-o t.mtx").fails(4, &["keep.txt", "from 1 to 3"]);
    }
    run("1 2\n3 1\n", "-o t.mtx").fails(4, &["keep.txt", "one column or one line"]);
    run("3\nfive\n", "-o t.mtx").fails(3, &["keep.txt", "line 2"]);
    run("2", "-o t.mtx").fails(4, &["a.mtx", "not kept is singular", "row 3"]);
    folder.run("schur a.mtx --keep absent.txt -o t.mtx").fails(1, &["absent.txt"]);
    folder.run("schur - --keep - -o t.mtx").fails(2, &["--keep", "standard input"]);
    assert!(!folder.path("t.mtx").exists());
}

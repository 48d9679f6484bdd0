//! The regression suite: the command line on each matrix of `data/reference.tsv` and `data/indefinite.tsv`, and on
//! generated ones of the same classes.

mod disk;
mod grids;
mod pivoted;

use crate::accuracy::{dense_least_squares, relative_error};
use crate::problems::random_dense;
use crate::program::{Folder, Outcome, array_values, assert_close, figure};
use crate::public::{List, Row, Source, read_hermitian, source_tests};
use std::path::Path;

source_tests!(generated, collection: [
    definite_matrices_solve_to_the_same_bits_on_any_number_of_threads,
    small_definite_matrices_reach_double_precision_from_single,
    definite_matrices_reach_double_precision_from_small_compressed_blocks,
    singular_matrices_have_the_rank_of_their_singular_values,
    rectangular_matrices_give_least_squares_solutions,
    singular_matrices_never_pass_in_silence,
    patterns_are_refused,
    rectangular_matrices_are_described_and_refused,
]);
source_tests!(generated, collection, elsewhere: [
    indefinite_matrices_are_refused_with_a_row,
    a_compressed_factor_refuses_the_matrices_that_are_not_definite,
    fill_in_the_natural_order_is_exact,
]);

fn for_each_matrix(source: Source, classes: &[&str], check: impl Fn(&Row, &Matrix)) {
    for_each_in(source, List::Reference, classes, check);
}

fn for_each_in(source: Source, list: List, classes: &[&str], check: impl Fn(&Row, &Matrix)) {
    let folder = Folder::new();
    let is_wanted = |row: &Row| classes.contains(&row["class"].as_str());
    let files: Vec<_> = if source == Source::Generated {
        let wanted = grids::matrices(list).into_iter().filter(|a| is_wanted(&a.row));
        wanted.map(|a| (a.write(&folder), a.row)).collect()
    } else {
        list.rows(source).into_iter().filter(is_wanted).map(|row| (list.path(&row), row)).collect()
    };
    assert!(!files.is_empty(), "no matrix of class {classes:?} is listed");
    for (path, row) in &files {
        check(row, &Matrix { folder: &folder, path });
    }
}

struct Matrix<'a> {
    folder: &'a Folder,
    path: &'a Path,
}

impl Matrix<'_> {
    fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(self.folder.command(arguments).arg(self.path))
    }
}

fn reference(row: &Row, key: &str) -> f64 {
    row[key].parse().unwrap()
}

fn definite_matrices_solve_to_the_same_bits_on_any_number_of_threads(source: Source) {
    for_each_matrix(source, &["spd", "hpd"], |row, matrix| {
        let name = &row["name"];
        let runs = [1, 2, 8].map(|threads| {
            let report = matrix.run(&format!("solve --json -o x.mtx --threads {threads}")).json();
            assert!(figure(&report, "backward_error") <= 1e-13, "{name}: {report}");
            let log_det = figure(&report, "log_det");
            assert_close(
                log_det,
                reference(row, "log_abs_det"),
                reference(row, "log_det_rtol"),
                name,
            );
            (log_det, matrix.folder.read("x.mtx"))
        });
        assert!(
            runs[0] == runs[1] && runs[0] == runs[2],
            "{name}: the result depends on the number of threads"
        );
    });
}

fn indefinite_matrices_are_refused_with_a_row(source: Source) {
    for_each_matrix(source, &["indefinite", "negative-definite"], |row, matrix| {
        let outcome = matrix.run("solve");
        outcome.fails(4, &["positive definite", "row ", "--method ldlt"]);
        let after = outcome.stderr.split("row ").nth(1).unwrap();
        let named: f64 =
            after.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap();
        assert!((1.0..=reference(row, "rows")).contains(&named), "{outcome:#?}");
    });
}

fn small_definite_matrices_reach_double_precision_from_single(source: Source) {
    for_each_matrix(source, &["spd", "hpd"], |row, matrix| {
        if reference(row, "entries") < 20_000.0 {
            let report = matrix.run("solve --precision mixed --json").json();
            assert!(figure(&report, "backward_error") <= 2e-15, "{}: {report}", row["name"]);
        }
    });
}

fn definite_matrices_reach_double_precision_from_small_compressed_blocks(source: Source) {
    for_each_matrix(source, &["spd", "hpd"], |row, matrix| {
        let solutions = [1, 3].map(|threads| {
            let options = format!("--precision compressed --block-size 16 --threads {threads}");
            let report = matrix.run(&format!("solve {options} --json -o x.mtx")).json();
            assert!(figure(&report, "backward_error") <= 1e-14, "{}: {report}", row["name"]);
            matrix.folder.read("x.mtx")
        });
        assert!(solutions[0] == solutions[1], "{}: the result depends on the threads", row["name"]);
    });
}

fn a_compressed_factor_refuses_the_matrices_that_are_not_definite(source: Source) {
    for_each_matrix(source, &["indefinite", "negative-definite", "psd"], |_, matrix| {
        matrix.run("solve --precision compressed --block-size 16").fails(4, &["row "]);
    });
}

fn singular_matrices_have_the_rank_of_their_singular_values(source: Source) {
    // By a dense SVD.
    let ranks = [("bcsstm01", 24), ("bcsstm03", 72), ("bcsstm04", 66), ("bcsstm13", 1241)];
    for_each_matrix(source, &["psd"], |row, matrix| {
        let a = read_hermitian(matrix.path);
        let b = crate::singular::multiply(&a, &vec![1.0; a.rows()]);
        matrix.folder.write("b.txt", b.iter().map(|b| format!("{b:e}\n")).collect::<String>());
        let report = matrix.run("solve --singular --rhs b.txt --json").json();
        let listed = ranks.iter().find(|(name, _)| *name == row["name"]);
        let rank = listed.map_or_else(|| reference(row, "rank"), |&(_, rank)| f64::from(rank));
        assert_eq!(figure(&report, "rank"), rank, "{report}");
        assert!(figure(&report, "backward_error") < 1e-15, "{report}");
        matrix.run("solve --singular").fails(4, &["no solution"]);
    });
}

fn rectangular_matrices_give_least_squares_solutions(source: Source) {
    for_each_matrix(source, &["rectangular"], |row, matrix| {
        let outcome = matrix.run("solve --method normal -o x.mtx");
        let file = cholla::io::Reader::new().read(matrix.path).unwrap();
        if file.field() == cholla::io::Field::Pattern {
            return outcome.fails(4, &["pattern"]);
        }
        let a = file.into_sparse::<f64>().unwrap();
        if a.rows() < a.columns() {
            outcome.fails(4, &["transposed"]);
        } else {
            outcome.succeeds();
        }
        // The dense work grows with the cube of the size.
        if a.rows().min(a.columns()) < 120 {
            let a = if a.rows() < a.columns() { a.adjoint().unwrap() } else { a };
            let b = random_dense(&mut fastrand::Rng::with_seed(1), a.rows(), 1);
            let x = cholla::LeastSquares::new(&a).unwrap().solve(&b).unwrap().into_solution();
            assert!(relative_error(&x, &dense_least_squares(&a, &b)) < 1e-10, "{}", row["name"]);
        } else if a.rows() >= a.columns() {
            // The residual is orthogonal to the columns.
            let (x, mut r) = (array_values(&matrix.folder.read("x.mtx")), vec![1.0; a.rows()]);
            a.triplets().for_each(|(i, j, value)| r[i] -= value * x[j]);
            let mut slope = vec![0.0; a.columns()];
            a.triplets().for_each(|(i, j, value)| slope[j] += value * r[i]);
            assert!(slope.iter().all(|entry| entry.abs() < 1e-11), "{}", row["name"]);
        }
    });
}

fn singular_matrices_never_pass_in_silence(source: Source) {
    for_each_matrix(source, &["psd"], |_, matrix| {
        let outcome = matrix.run("solve");
        match outcome.status {
            Some(0) => assert!(
                outcome.stderr.contains("warning") && outcome.stderr.contains("row "),
                "{outcome:#?}"
            ),
            _ => outcome.fails(4, &["row "]),
        }
    });
}

fn patterns_are_refused(source: Source) {
    for_each_matrix(source, &["pattern"], |_, matrix| matrix.run("solve").fails(4, &["pattern"]));
}

fn rectangular_matrices_are_described_and_refused(source: Source) {
    for_each_matrix(source, &["rectangular"], |row, matrix| {
        matrix.run("solve").fails(4, &["square"]);
        let report = matrix.run("info --json").json();
        for key in ["rows", "columns"] {
            assert_eq!(figure(&report, key), reference(row, key), "{report}");
        }
        assert_eq!(report["factorable"], false);
    });
}

fn fill_in_the_natural_order_is_exact(source: Source) {
    for_each_matrix(
        source,
        &["spd", "hpd", "indefinite", "negative-definite", "psd", "pattern"],
        |row, matrix| {
            // The limit spares the plans of factors with a billion entries; the counts come before it.
            let report = matrix.run("analyze --ordering natural --memory-limit 256M --json").json();
            let (found, expected) = (figure(&report, "nnz_l"), reference(row, "nnz_l_natural"));
            // The collection's own file may store zeros that the reference's copy lacked, and they add fill.
            let stores_more =
                row["copy"] == "converted" && figure(&report, "nnz_a") > reference(row, "entries");
            assert!(
                found == expected || stores_more && found > expected,
                "{}: {found}",
                row["name"]
            );
        },
    );
}

//! `cholla inverse` with `--singular` and `--constraints`, and the generalised determinant in reports.

use crate::program::{Folder, array_values, assert_all_close, assert_close, figure, numeric_lines};

const BANNER: &str = "%%MatrixMarket matrix coordinate";

/// A path of three points, whose eigenvalues are 0, 1 and 3.
fn folder_with_a_path() -> Folder {
    let folder = Folder::new();
    folder.write(
        "a.mtx",
        format!("{BANNER} real symmetric\n3 3 5\n1 1 1\n2 1 -1\n2 2 2\n3 2 -1\n3 3 1\n"),
    );
    folder
}

#[test]
fn a_singular_matrix_gives_its_pseudo_inverse_and_generalised_determinant() {
    let folder = folder_with_a_path();
    let report = folder.run("inverse a.mtx --singular -o z.mtx --json").json();
    let keys = ["rank", "log_pseudo_det", "trace"].map(|key| figure(&report, key));
    assert_all_close(&keys, &[2.0, 3f64.ln(), 4.0 / 3.0], "keys");
    let entries =
        Vec::from_iter(numeric_lines(&folder.read("z.mtx"))[1..].iter().map(|line| 9.0 * line[2]));
    assert_all_close(&entries, &[5.0, -1.0, 2.0, -1.0, 5.0], "Z");

    folder.write("b.txt", "1\n0\n-1\n");
    for command in ["solve a.mtx --singular --rhs b.txt", "factor a.mtx --singular -o a.cholla"] {
        let report = folder.run(&format!("{command} --json")).json();
        assert_close(figure(&report, "log_pseudo_det"), 3f64.ln(), 1e-14, command);
    }
    // With many null vectors only `inverse` spends the time.
    folder.write("lone.mtx", format!("{BANNER} real symmetric\n20 20 1\n1 1 2\n"));
    assert!(
        folder.run("factor lone.mtx --singular -o b.cholla --json").json()["log_pseudo_det"]
            .is_null()
    );
    let report = folder.run("inverse lone.mtx --singular -o z.mtx --json").json();
    assert_close(figure(&report, "log_pseudo_det"), 2f64.ln(), 1e-14, "lone points");
}

#[test]
fn a_rank_in_doubt_stops_only_the_inverse() {
    let folder = Folder::new();
    let walk = super::second_order_walk::<f64>(20_000);
    let lines = walk.triplets().map(|(i, j, value)| format!("{} {} {value}\n", i + 1, j + 1));
    let header = format!("{BANNER} real symmetric\n20000 20000 59997\n");
    folder.write("a.mtx", header + &String::from_iter(lines));
    let report = folder.run("factor a.mtx --singular -o a.cholla --json").json();
    assert!(report["log_pseudo_det"].is_null());
    folder
        .run("inverse a.mtx --singular --diagonal -o z.mtx")
        .fails(4, &["a.mtx", "rank is in doubt"]);
}

#[test]
fn constraints_come_as_rows_or_as_one_column() {
    let folder = folder_with_a_path();
    folder.write("row.txt", "2 2 2\n");
    folder.write("column.txt", "1\n1\n1\n");
    folder.write(
        "complex.mtx",
        format!("{BANNER} complex general\n1 3 3\n1 1 0 1\n1 2 0 1\n1 3 0 1\n"),
    );
    for options in [
        "row.txt --singular",
        "column.txt --shift 1e-14 --allow-singular",
        "complex.mtx --singular",
    ] {
        let report = folder
            .run(&format!("inverse a.mtx --diagonal -o z.mtx --json --constraints {options}"))
            .json();
        assert_all_close(
            &["constraints", "constrained_log_det"].map(|key| figure(&report, key)),
            &[1.0, 3f64.ln()],
            options,
        );
        assert_all_close(
            &array_values(&folder.read("z.mtx")),
            &[5.0 / 9.0, 2.0 / 9.0, 5.0 / 9.0],
            options,
        );
    }

    let fails = |c: &str, options: &str, status: i32, words: &[&str]| {
        folder.write("c.txt", c);
        folder
            .run(&format!("inverse a.mtx --constraints c.txt -o y.mtx {options}"))
            .fails(status, words);
    };
    fails("1 0 -1\n", "--singular", 4, &["c.txt", "improper"]);
    fails("1 1 1\n2 2 2\n", "--singular", 4, &["c.txt", "row 2 of C"]);
    fails("1 1\n1 0\n1 2\n", "--singular", 4, &["c.txt", "3 x 2"]);
    fails("1 1 1\n", "", 4, &["a.mtx", "--singular"]);
    fails("1 1 1\n", "--method ldlt", 2, &["--method direct"]);
    folder.run("inverse - --constraints - -o y.mtx").fails(2, &["standard input"]);
    folder
        .run("inverse a.mtx --constraints row.txt --diagonal -o row.txt")
        .fails(2, &["write over"]);
    assert!(!folder.path("y.mtx").exists());
}

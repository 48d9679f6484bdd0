//! `--method auto` in `solve` and `factor`.

use crate::program::{Folder, array_values, assert_close};
use serde_json::json;

/// `a.mtx` lists these entries of a matrix of order 4, and `b.txt` has this right-hand side.
fn system(field: &str, entries: &str, b: &str) -> Folder {
    let (folder, count) = (Folder::new(), entries.split(", ").count());
    let entries = entries.replace(", ", "\n");
    folder.write(
        "a.mtx",
        format!("%%MatrixMarket matrix coordinate {field}\n4 4 {count}\n{entries}\n"),
    );
    folder.write("b.txt", b.replace(' ', "\n"));
    folder
}

/// A chain whose first unknown is fixed.
const FIXED: &str = "1 1 1, 2 1 -1, 2 2 2, 2 3 -1, 3 2 -1, 3 3 2, 3 4 -1, 4 3 -1, 4 4 1";
const TRANSPOSED: &str = "1 1 1, 1 2 -1, 2 2 2, 2 3 -1, 3 2 -1, 3 3 2, 3 4 -1, 4 3 -1, 4 4 1";
const DEFINITE: &str = "1 1 2, 2 1 -1, 2 2 2, 3 2 -1, 3 3 2, 4 3 -1, 4 4 1";
const SADDLE: &str = "1 1 1, 2 2 1, 3 1 1, 4 2 2";

#[test]
fn it_reports_its_choice_and_solves() {
    // Each solution is 1, 2, 3, 4.
    for (field, entries, shift, b, method, fixed) in [
        ("real symmetric", DEFINITE, 0, "0 0 0 1", "direct", 0),
        ("real symmetric", DEFINITE, -2, "-2 -4 -6 -7", "ldlt", 0),
        ("real symmetric", SADDLE, 0, "4 10 1 4", "ldlt", 0),
        ("real general", FIXED, 0, "1 0 0 1", "direct", 1),
        ("real general", FIXED, -5, "-4 -10 -15 -19", "ldlt", 1),
        ("real general", TRANSPOSED, 2, "1 5 6 9", "direct", 1),
    ] {
        let folder = system(field, entries, b);
        for (precision, error) in [("double", 1e-14), ("single", 1e-5)] {
            let command = format!(
                "solve a.mtx --rhs b.txt --method auto --shift {shift} --precision {precision} -o x.mtx"
            );
            let report = folder.run(&format!("{command} --json")).json();
            assert_eq!(
                json!([report["method"], report["fixed_rows"]]),
                json!([method, fixed]),
                "{entries}"
            );
            for (found, expected) in array_values(&folder.read("x.mtx")).into_iter().zip(1..=4) {
                assert_close(
                    found,
                    f64::from(expected),
                    error,
                    &format!("{command} for {entries}"),
                );
            }
            assert!(folder.run(&command).stdout.contains(&format!("method     {method}, as")));
        }
    }
}

#[test]
fn it_takes_a_complex_symmetric_matrix() {
    let folder =
        system("complex symmetric", "1 1 0 1, 2 1 0 1, 2 2 1 0, 3 3 1 0, 4 4 0 2", "0 1 1 2");
    folder.run("solve a.mtx").fails(4, &["--method auto"]);
    let report = folder.run("solve a.mtx --rhs b.txt --method auto -o x.mtx --json").json();
    assert!(report["method"] == "ldlt" && report["inertia"].is_null());
    let expected = [-0.5, -0.5, 0.5, 0.5, 1.0, 0.0, 0.0, -1.0];
    assert!(
        array_values(&folder.read("x.mtx"))
            .iter()
            .zip(expected)
            .all(|(x, y)| (x - y).abs() < 1e-15)
    );
}

#[test]
fn each_refusal_names_what_would_solve_the_system() {
    for (field, entries) in [
        ("real general", FIXED),
        ("real symmetric", SADDLE),
        ("real symmetric", "1 1 1, 2 1 2, 2 2 1, 3 3 1, 4 4 1"),
    ] {
        system(field, entries, "").run("solve a.mtx").fails(4, &["--method auto"]);
    }
    let folder = system("real general", &FIXED.replace("2 3 -1", "2 3 -3"), "");
    let outcome = folder.run("solve a.mtx --method auto");
    outcome.fails(4, &["entry (3, 2) is -1", "LU"]);
    assert!(!outcome.stderr.contains("--"), "{outcome:#?}");
    let triangle = system("real general", DEFINITE, "");
    triangle.run("solve a.mtx --method auto").fails(4, &["--triangle lower"]);
    triangle.run("solve a.mtx --method auto --triangle lower").succeeds();
    for option in [
        "--singular",
        "--precision mixed",
        "--trace t.json",
        "--null-space z.mtx",
        "--fill-level 1",
    ] {
        triangle.run(&format!("solve a.mtx --method auto {option}")).fails(2, &["needs"]);
    }
}

#[test]
fn a_singular_system_is_solved_only_if_it_is_consistent() {
    let folder = system("real symmetric", &DEFINITE.replace("1 1 2", "1 1 1"), "-1 0 0 1");
    let outcome = folder.run("solve a.mtx --rhs b.txt --method auto -o x.mtx --json");
    assert!(outcome.json()["rank"] == 3 && outcome.stderr.contains("singular"), "{outcome:#?}");
    let x = array_values(&folder.read("x.mtx"));
    assert_close(x[3] - x[0], 3.0, 1e-14, "the stretch");
    folder.run("solve a.mtx --method auto").fails(4, &["no solution"]);
    folder.run("solve a.mtx").fails(4, &["--method auto"]);
}

#[test]
fn the_chosen_factor_is_saved() {
    for (entries, method) in [(DEFINITE, "direct"), (SADDLE, "ldlt")] {
        let folder = system("real symmetric", entries, "");
        assert_eq!(folder.run("factor a.mtx --method auto -o f --json").json()["method"], method);
        assert_eq!(folder.run("solve f --method auto -o x.mtx --json").json()["method"], method);
        folder.run(&format!("solve a.mtx --method {method} -o y.mtx")).succeeds();
        assert_eq!(folder.read("x.mtx"), folder.read("y.mtx"));
    }
    system("real general", FIXED, "")
        .run("factor a.mtx --method auto -o f")
        .fails(4, &["row 1", "solve --method auto"]);
}

//! The options of `solve` and `modes` that these features have, their reports and their refusals.

use crate::program::{Folder, array_values, assert_all_close, assert_close, figure};
use serde_json::json;

/// A folder with `a.mtx`, whose entries are parted by commas.
pub fn with(kind: &str, size: &str, entries: &str) -> Folder {
    let (folder, count, lines) =
        (Folder::new(), entries.split(',').count(), entries.replace(", ", "\n"));
    folder.write(
        "a.mtx",
        format!("%%MatrixMarket matrix coordinate {kind}\n{size} {count}\n{lines}\n"),
    );
    folder
}

pub fn symmetric(order: usize, entries: &str) -> Folder {
    with("real symmetric", &format!("{order} {order}"), entries)
}

#[test]
fn each_precision_reports_itself_and_the_condition() {
    // The inverse is [3 −1; −1 4]/11.
    let folder = symmetric(2, "1 1 4, 2 1 1, 2 2 3");
    for (precision, error) in [("double", 1e-15), ("single", 1e-6), ("mixed", 1e-15)] {
        for refine in ["", "--refine"] {
            let options = format!("--precision {precision} {refine} --condition");
            let report = folder.run(&format!("solve a.mtx {options} -o x.mtx --json")).json();
            assert_eq!(report["precision"], precision);
            assert_eq!(
                report["refinement_steps"].is_null(),
                refine.is_empty() && precision != "mixed"
            );
            assert_close(figure(&report, "condition"), 25.0 / 11.0, 4.0 * error, &options);
            assert_close(array_values(&folder.read("x.mtx"))[1], 3.0 / 11.0, error, &options);
        }
    }
    assert!(folder.run("solve a.mtx --json").json()["condition"].is_null());
}

#[test]
fn mixed_names_its_fallback_where_single_is_refused() {
    let folder = symmetric(2, "1 1 1, 2 1 1, 2 2 1.0000000001");
    folder.run("solve a.mtx --precision single").fails(4, &["--precision mixed"]);
    let report = folder.run("solve a.mtx --precision mixed --json").json();
    assert!(report["precision"] == "double" && report["fallback"] == "breakdown", "{report}");

    let folder = with("complex hermitian", "2 2", "1 1 2e60 0, 2 1 0 1e60, 2 2 2e60 0");
    folder.run("solve a.mtx --precision single").fails(4, &["--precision mixed"]);
    let report = folder.run("solve a.mtx --precision mixed --json").json();
    assert!(report["fallback"].is_null() && figure(&report, "backward_error") < 1e-15, "{report}");
    folder.run("solve indefinite.mtx --precision mixed").fails(4, &["row ", "--method ldlt"]);
}

#[test]
fn a_singular_system_gives_its_rank_and_null_space() {
    let folder = symmetric(3, "1 1 4, 2 1 -4, 2 2 4");
    folder.write("b.txt", "8\n-8\n0\n");
    let solve = "solve a.mtx --singular --ordering natural";
    let report = folder.run(&format!("{solve} --rhs b.txt -o x.mtx --json")).json();
    assert!(report["rank"] == 1 && report["pinned_rows"] == json!([2, 3]), "{report}");
    assert_eq!(array_values(&folder.read("x.mtx")), [2.0, 0.0, 0.0]);
    folder
        .run(&format!("{solve} --null-space z.mtx -o y.mtx"))
        .fails(4, &["no solution", "row 2", "--rhs"]);
    assert!(!folder.path("z.mtx").exists());
    folder.run(&format!("{solve} --null-space z.mtx")).succeeds();
    assert_eq!(array_values(&folder.read("z.mtx")), [1.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    folder.run("solve indefinite.mtx --singular").fails(4, &["--method ldlt"]);
}

#[test]
fn normal_fits_a_line() {
    let folder = with("real general", "3 2", "1 1 1, 2 1 1, 3 1 1, 2 2 1, 3 2 2");
    folder.write("b.txt", "1\n2\n4\n");
    let report = folder.run("solve a.mtx --method normal --rhs b.txt -o x.mtx --json").json();
    assert_all_close(&array_values(&folder.read("x.mtx")), &[5.0 / 6.0, 1.5], "the line");
    assert!(
        report["rows"] == 3 && report["n"] == 2 && report["dense_rows"] == json!([]),
        "{report}"
    );
    assert_close(report["residual_norms"][0].as_f64().unwrap(), 6f64.sqrt().recip(), 1e-14, "‖r‖");
    assert_close(figure(&report, "log_det"), 6f64.ln(), 1e-14, "log det");
    folder.run("solve a.mtx").fails(4, &["--method normal"]);
    folder.run("solve a.mtx --method normal --rhs b.mtx").fails(4, &["b.mtx"]);
    let parallel = with("real general", "3 2", "1 1 0.1, 2 1 0.7, 1 2 0.3, 2 2 2.1");
    parallel.run("solve a.mtx --method normal").fails(4, &["rank deficient", "column "]);
}

#[test]
fn every_method_with_a_square_matrix_estimates_its_condition_number() {
    // The inverse of [2 −1; −1 2] has the norm 1.
    let folder = symmetric(2, "1 1 2, 2 1 -1, 2 2 2");
    let path = "%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n1 1 1\n2 1 -1\n2 2 2\n3 2 -1\n3 3 1\n";
    folder.write("path.mtx", path);
    folder.write("keep.txt", "3\n");
    for (command, expected) in [
        ("solve a.mtx --method pcg", 3.0),
        ("kron product a.mtx a.mtx --refine", 9.0),
        ("schur path.mtx --keep keep.txt -o s.mtx", 9.0),
        ("solve path.mtx --singular --ordering natural --null-space z.mtx", 9.0),
    ] {
        let report = folder.run(&format!("{command} --condition --json")).json();
        assert!((figure(&report, "condition") - expected).abs() < 1e-10, "{command}: {report}");
    }
}

#[test]
fn options_without_effect_are_refused() {
    let folder = Folder::new();
    for options in [
        "--singular --method ldlt",
        "--null-space z.mtx",
        "--precision mixed --method ldlt",
        "--stability-threshold 0.1",
        "--precision single --singular",
        "--refine --method pcg",
        "--condition --method normal",
        "--trace t.json --precision mixed",
        "--shift 1 --method normal",
    ] {
        let name = options.split(' ').next().unwrap();
        folder.run(&format!("solve clean.mtx {options}")).fails(2, &[name, "needs"]);
    }
}

#[test]
fn modes_near_a_point_are_counted_unless_that_is_turned_off() {
    let folder = symmetric(5, "1 1 -4, 2 2 -1, 3 3 -1, 4 4 0.5, 5 5 9");
    let report = folder.run("modes a.mtx --near -1 --count 3 --json").json();
    let numbers = |key: &str| serde_json::from_value::<Vec<f64>>(report[key].clone()).unwrap();
    assert_all_close(&numbers("eigenvalues"), &[-1.0, -1.0, 0.5], "the eigenvalues");
    assert!(report["verified"] == true && (0.49..0.5).contains(&numbers("verified_interval")[1]));
    let report = folder.run("modes a.mtx --near 8 --count 1 --no-verify --json").json();
    assert!(report["verified"].is_null() && report["shift"] == 8.0, "{report}");
    assert_eq!(folder.run("modes clean.mtx --count 2 --verify --json").json()["verified"], true);
    folder.run("modes a.mtx --count 1 --near nan").fails(2, &["--near"]);
}

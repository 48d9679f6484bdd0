//! `--method ldlt` in `solve`, `factor` and `bench`: its reports, its options and its refusals.

use crate::accuracy::commands::{symmetric, with};
use crate::program::{Folder, array_values, assert_all_close, assert_close, figure};
use serde_json::json;

#[test]
fn the_report_is_of_the_shifted_matrix() {
    let folder = symmetric(2, "2 1 1");
    for (shift, inertia, pairs, sign) in
        [(0.0, [1, 1, 0], 1, -1), (2.0, [2, 0, 0], 0, 1), (-3.0, [0, 2, 0], 0, 1)]
    {
        let options = format!("--method ldlt --shift {shift} --condition");
        let outcome = folder.run(&format!("solve a.mtx {options} -o x.mtx --json"));
        let report = outcome.json();
        assert!(outcome.stderr.is_empty(), "{outcome:#?}");
        let keys = ["inertia", "inertia_verified", "two_by_two_pivots", "determinant_sign", "rank"];
        assert_eq!(json!(keys.map(|key| &report[key])), json!([inertia, true, pairs, sign, 2]));
        assert!(report["perturbed_pivots"] == 0 && figure(&report, "deviation") < 1e-14);
        assert_all_close(&array_values(&folder.read("x.mtx")), &[1.0 / (1.0 + shift); 2], &options);
        let condition = (f64::abs(shift) + 1.0) / (f64::abs(shift) - 1.0).abs();
        assert_close(figure(&report, "condition"), condition, 1e-12, &options);
    }
    let summary = folder.run("factor a.mtx --method ldlt -o f").stdout;
    for words in ["1 2×2 pivot, 0 delays", "1 positive, 1 negative, 0 zero; det < 0"] {
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn a_tiny_diagonal_entry_does_no_harm_in_either_precision() {
    for exponent in (8..24).step_by(3) {
        // The eigenvalues are near −1.4, −0.6 and 3.4, and the determinant is 2.8.
        let folder =
            symmetric(3, &format!("1 1 1e-{exponent}, 2 1 1, 3 1 1, 2 2 0.7, 3 2 2.1, 3 3 0.7"));
        for (precision, error) in [("double", 1e-15), ("single", 1e-6)] {
            let options = format!("--method ldlt --ordering natural --precision {precision}");
            let outcome = folder.run(&format!("solve a.mtx {options} --json"));
            let report = outcome.json();
            assert!(outcome.stderr.is_empty() && report["precision"] == precision, "{outcome:#?}");
            assert!(
                report["inertia"] == json!([1, 2, 0]) && figure(&report, "backward_error") < error
            );
            assert_close(figure(&report, "log_det"), 2.8f64.ln(), error + 1e-7, &options);
        }
    }
}

#[test]
fn a_singular_system_is_solved_only_if_it_is_consistent() {
    // The null vector is (0, 1, −1).
    let folder = symmetric(3, "2 1 2, 3 1 2");
    folder.write("b.txt", "6\n4\n4\n");
    let outcome = folder.run("solve a.mtx --method ldlt --rhs b.txt -o x.mtx --json");
    let (report, x) = (outcome.json(), array_values(&folder.read("x.mtx")));
    assert!(outcome.stderr.contains("warning: the matrix is singular"), "{outcome:#?}");
    let keys = ["inertia", "rank", "determinant_sign", "log_det"];
    assert_eq!(json!(keys.map(|key| &report[key])), json!([[1, 1, 1], 2, 0, null]));
    assert_all_close(&[x[0], x[1] + x[2], x[1] * x[2]], &[2.0, 3.0, 0.0], "the solution");

    folder.write("b.txt", "6\n4\n4.001\n");
    folder.run("factor a.mtx --method ldlt -o f").succeeds();
    for source in ["a.mtx", "f"] {
        let solve = format!("solve {source} --method ldlt --null-space z_{source}");
        folder.run(&format!("{solve} --rhs b.txt -o y.mtx")).fails(4, &["no solution", "row "]);
        assert!(!folder.path("y.mtx").exists() && !folder.path(&format!("z_{source}")).exists());
        assert_eq!(folder.run(&format!("{solve} --json")).json()["rank"], 2);
        let z = array_values(&folder.read(&format!("z_{source}")));
        assert_all_close(&[z[0], z[1] * z[2], z[1] + z[2]], &[0.0, -1.0, 0.0], "the null vector");
    }
    folder.run("solve a.mtx --method ldlt --shift 0 --singular").fails(2, &["--singular"]);
    symmetric(3, "2 1 2, 3 1 4").run("solve a.mtx --method ldlt").fails(4, &["column of ones"]);
}

#[test]
fn a_complex_symmetric_matrix_is_known_by_its_banner_or_its_triangles() {
    // The determinant is 3 + 2i.
    let (lower, upper) = ("1 1 2 1, 2 1 1 0, 2 2 2 0", "1 2 1 0");
    let both = format!("{lower}, {upper}");
    for folder in [with("complex symmetric", "2 2", lower), with("complex general", "2 2", &both)] {
        let report = folder.run("solve a.mtx --method ldlt -o x.mtx --json").json();
        let expected = [3.0, -2.0, 5.0, 1.0].map(|part| part / 13.0);
        assert_all_close(&array_values(&folder.read("x.mtx")), &expected, "the solution");
        assert!(report["inertia"].is_null() && report["inertia_verified"].is_null(), "{report}");
        assert_close(figure(&report, "log_det"), 13f64.ln() / 2.0, 1e-14, "log det");
        let sign: Vec<f64> = serde_json::from_value(report["determinant_sign"].clone()).unwrap();
        assert_all_close(&sign, &[3.0, 2.0].map(|part| part / 13f64.sqrt()), "the sign");

        folder.run("solve a.mtx").fails(4, &["--method ldlt"]);
        assert_eq!(folder.run("analyze a.mtx --json").json()["nnz_l"], 3);
        folder.run("convert a.mtx -o c.mtx").succeeds();
        folder.run("solve c.mtx --method ldlt -o y.mtx").succeeds();
        assert_eq!(folder.read("x.mtx"), folder.read("y.mtx"));
        let report = folder.run("bench a.mtx --method ldlt --json").json();
        assert!(figure(&report, "backward_error") < 1e-15, "{report}");
        let report = folder.run("info a.mtx --json").json();
        assert!(report["factorable"] == false && report["factorable_by_ldlt"] == true, "{report}");
    }
    // The same triangle is another matrix under another banner.
    for (banner, log_det) in [("symmetric", 5f64.ln()), ("hermitian", 3f64.ln())] {
        let folder = with(&format!("complex {banner}"), "2 2", "1 1 2 0, 2 1 0 1, 2 2 2 0");
        let report = folder.run("solve a.mtx --method ldlt --json").json();
        assert_close(figure(&report, "log_det"), log_det, 1e-14, banner);
    }
}

#[test]
fn info_and_the_refusals_of_cholesky_name_the_method() {
    let folder = Folder::new();
    for file in ["indefinite.mtx", "negative_diagonal.mtx", "missing_diagonal.mtx"] {
        for command in ["solve", "bench", "factor -o f"] {
            folder.run(&format!("{command} {file}")).fails(4, &["--method ldlt"]);
        }
        assert_eq!(folder.run(&format!("info {file} --json")).json()["factorable_by_ldlt"], true);
    }
    assert!(folder.run("info missing_diagonal.mtx").stdout.contains("only with --method ldlt"));
    assert_eq!(folder.run("info unsymmetric.mtx --json").json()["factorable_by_ldlt"], false);
}

/// A grid of 900 points, and how many of its eigenvalues lie below 3.3.
fn grid() -> (Folder, usize) {
    let folder = Folder::new();
    folder.run("generate poisson2d 30 -o a.mtx").succeeds();
    let of_line = |j: usize| 2.0 - 2.0 * ((j + 1) as f64 * std::f64::consts::PI / 31.0).cos();
    (folder, (0..900).filter(|j| of_line(j / 30) + of_line(j % 30) < 3.3).count())
}

#[test]
fn a_greater_threshold_gives_more_delays_and_a_larger_factor() {
    let (folder, negative) = grid();
    let [loose, strict] = [1e-8, 0.5].map(|threshold| {
        let options = format!("--method ldlt --shift -3.3 --stability-threshold {threshold}");
        let report = folder.run(&format!("solve a.mtx {options} --json")).json();
        assert_eq!(report["inertia"], json!([900 - negative, negative, 0]));
        report
    });
    for key in ["delayed_pivots", "two_by_two_pivots", "stored_entries", "factor_bytes"] {
        assert!(figure(&loose, key) < figure(&strict, key), "{key}: {loose} {strict}");
    }
    for command in ["solve", "bench", "factor -o f"] {
        for options in ["0.1", "0 --method ldlt", "0.6 --method ldlt", "nan --method ldlt"] {
            let outcome = folder.run(&format!("{command} a.mtx --stability-threshold {options}"));
            outcome.fails(2, &["--stability-threshold"]);
        }
    }
    folder.run("factor a.mtx --method ldlt -o f").succeeds();
    folder.run("solve f --method ldlt --stability-threshold 0.1").fails(2, &["factored already"]);
}

#[test]
fn bench_reports_the_inertia_and_a_refined_error() {
    let (folder, negative) = grid();
    let options = "--method ldlt --shift -3.3 --stability-threshold 1e-6";
    let report = folder.run(&format!("bench a.mtx {options} --json")).json();
    assert_eq!(report["inertia"], json!([900 - negative, negative, 0]));
    for key in ["analyze_s", "factor_s", "refactor_s", "solve_s", "solve16_s"] {
        assert!(figure(&report, key) > 0.0, "{key}");
    }
    let [refined, plain] =
        ["backward_error", "unrefined_backward_error"].map(|key| figure(&report, key));
    assert!(refined < 3e-16 && 10.0 * refined < plain && plain < 1e-9, "{report}");

    let report = folder.run("bench singular.mtx --method ldlt --json").json();
    assert!(report["rank"] == 2 && figure(&report, "backward_error") < 1e-15, "{report}");
    folder.run("bench a.mtx --method ldlt --trace t.json").fails(2, &["--trace"]);
}

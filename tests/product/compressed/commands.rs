//! `solve --precision compressed`.

use crate::program::{Folder, array_values, assert_all_close, figure};

fn with_cube() -> Folder {
    let folder = Folder::new();
    folder.run("generate poisson3d 24 -o a.mtx").succeeds();
    folder
}

#[test]
fn the_report_gives_what_was_kept_and_the_solution_is_that_of_a_direct_solve() {
    let folder = with_cube();
    let exact = folder.run("solve a.mtx --json -o exact.mtx").json();
    folder.run("analyze a.mtx -o a.cholla").succeeds();
    for more in ["", "--analysis a.cholla", "--compression-tolerance 0.01"] {
        let report = folder
            .run(&format!(
                "solve a.mtx --precision compressed --block-size 64 --json -o x.mtx {more}"
            ))
            .json();
        assert!(
            report["precision"] == "compressed"
                && report["fallback"].is_null()
                && report["log_det"].is_null()
        );
        assert_eq!(
            figure(&report, "compression_tolerance"),
            if more.contains("tolerance") { 1e-2 } else { 1e-4 }
        );
        assert!(
            figure(&report, "entries_kept") < 0.9 && figure(&report, "operations_kept") < 0.8,
            "{report}"
        );
        assert!(figure(&report, "factor_bytes") < 0.5 * figure(&exact, "factor_bytes"));
        assert!(
            figure(&report, "refinement_steps") > 2.0 && figure(&report, "backward_error") < 1e-15
        );
        let [x, expected] = ["x.mtx", "exact.mtx"].map(|name| array_values(&folder.read(name)));
        assert_all_close(&x, &expected, more);
    }
    let summary =
        folder.run("solve a.mtx --precision compressed --block-size 64").succeeds().stdout.clone();
    assert!(
        summary.contains("% of the entries") && summary.contains("tolerance 1e-4"),
        "{summary}"
    );
}

#[test]
fn the_report_says_when_the_factor_is_not_the_first_or_not_compressed() {
    let folder = with_cube();
    let report = folder.run("solve a.mtx --precision compressed --json").json();
    assert!(
        report["precision"] == "mixed"
            && report["compression_tolerance"].is_null()
            && report["entries_kept"] == 1.0
    );
    for (gap, precision, words) in [
        (1e-9, "compressed", "tolerance 1e-8, tightened after breakdown"),
        (3e-14, "double", "fallback after breakdown"),
    ] {
        folder.write(
            "close.mtx",
            format!(
                "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 1\n2 1 1\n2 2 {}\n",
                1.0 + gap
            ),
        );
        let command = "solve close.mtx --precision compressed --block-size 16";
        let report = folder.run(&format!("{command} --json")).json();
        assert!(report["precision"] == precision && report["fallback"] == "breakdown", "{report}");
        assert!(folder.run(command).stdout.contains(words));
    }
}

#[test]
fn options_without_effect_and_a_factor_past_the_limit_are_refused() {
    let folder = with_cube();
    for (options, word) in [
        ("--block-size 32", "--precision compressed"),
        ("--precision mixed --compression-tolerance 0.1", "--precision compressed"),
        ("--precision compressed --tolerance 0.1", "--compression-tolerance"),
        ("--precision compressed --method ldlt", "--method direct"),
        ("--precision compressed --singular", "--singular"),
        ("--precision compressed --trace t.json", "--trace"),
        ("--precision compressed --block-size 8", "16"),
    ] {
        folder.run(&format!("solve a.mtx {options}")).fails(2, &[word]);
    }
    folder.run("solve a.mtx --memory-limit 2M").fails(5, &["--precision compressed"]);
    folder
        .run("solve a.mtx --precision compressed --memory-limit 2M")
        .fails(5, &["depends on its numbers", "2.0 MiB"]);
}

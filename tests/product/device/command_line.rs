//! `--device`, `--device-memory` and `cholla devices`, and what a report says of the device.

use super::rig::{stand_in, variables};
use crate::program::{Folder, Outcome, figure};
use std::path::Path;

/// Runs with the libraries of `path`, and settings of the stand-in.
fn run(folder: &Folder, path: &Path, settings: &[(&str, &str)], arguments: &str) -> Outcome {
    let settings = settings.iter().map(|(name, value)| (format!("STAND_IN_{name}"), value));
    Outcome::of(folder.command(arguments).envs(variables(path)).envs(settings))
}

/// The plan is for a GPU, so each cause but the first two is found only when the factor is made.
#[test]
fn auto_says_why_it_stayed_on_the_cpu() {
    let libraries = stand_in();
    let folder = Folder::new();
    folder.run("generate trefethen 5500 -o a.mtx").succeeds();
    let check = |settings: &[(&str, &str)], arguments: &str, words: &str| {
        let run = |form| {
            run(
                &folder,
                libraries,
                settings,
                &format!("{arguments} --ordering amd --device auto {form}"),
            )
        };
        let report = run("--json").json();
        assert!(report["device"] == "cpu" && report["solve_device"] == "cpu", "{report}");
        assert!(
            report["device_share"].is_null()
                && report["device_reason"].as_str().unwrap().contains(words),
            "{report}"
        );
        if arguments.starts_with("analyze") {
            assert!(run("").succeeds().stdout.contains(words));
        }
    };
    check(&[], "analyze clean.mtx", "too little dense work");
    check(&[], "analyze a.mtx", "reuse of 1");
    check(&[("cards", "0")], "analyze a.mtx --reuse 1000", "CUDA_ERROR_NO_DEVICE");
    check(&[("single_to_double", "64")], "analyze a.mtx --reuse 1000", "slow in double precision");
    check(&[], "analyze a.mtx --reuse 1000 --device-memory 10K", "budget");
    check(&[("spoil_gemm", "1")], "solve a.mtx --reuse 1000", "trial");
    check(&[("memory", "1000000000"), ("taken", "999900000")], "solve a.mtx --reuse 1000", "free");
    let report = run(
        &folder,
        libraries,
        &[],
        "analyze a.mtx --ordering amd --device auto --reuse 1000 --json",
    )
    .json();
    assert!(
        report["device"] == "cuda:0"
            && report["solve_device"] == "cuda:0"
            && report["device_reason"].is_null()
    );
    assert!(
        figure(&report, "device_solve_launches") > 4.0
            && figure(&report, "device_downloaded_bytes") == 0.0
    );
    assert!(figure(&report, "device_solve_bytes") >= 16.0 * figure(&report, "nnz_l"), "{report}");
}

#[test]
fn auto_takes_a_consumer_gpu_for_mixed_precision() {
    let libraries = stand_in();
    let folder = Folder::new();
    folder.run("generate trefethen 5500 -o a.mtx").succeeds();
    let arguments =
        "solve a.mtx --ordering amd --device auto --reuse 1000 --precision mixed --json";
    let report = run(&folder, libraries, &[("single_to_double", "64")], arguments).json();
    assert!(report["device"] == "cuda:0" && report["solve_device"] == "cuda:0", "{report}");
    assert!(figure(&report, "backward_error") <= 1e-15, "{report}");
}

#[test]
fn a_saved_factor_solves_on_the_device() {
    let libraries = stand_in();
    let folder = Folder::new();
    folder.run("generate trefethen 5500 -o a.mtx").succeeds();
    folder.run("factor a.mtx --ordering amd -o a.cholla").succeeds();
    let report = run(&folder, libraries, &[], "solve a.cholla --device cuda --json").json();
    assert!(report["device"] == "cuda:0" && report["solve_device"] == "cuda:0", "{report}");
    assert!(figure(&report, "device_bytes") > 0.0 && figure(&report, "backward_error") < 1e-15);
}

#[test]
fn a_benchmark_may_be_in_single_precision() {
    let folder = Folder::new();
    let [double, single] = ["double", "single"].map(|precision| {
        folder.run(&format!("bench clean.mtx --precision {precision} --json")).json()
    });
    assert!(
        figure(&double, "backward_error") < 1e-15
            && (1e-10..1e-6).contains(&figure(&single, "backward_error"))
    );
    folder.run("bench clean.mtx --precision single --method ldlt").fails(2, &["--precision"]);
}

#[test]
fn cards_are_listed_and_chosen() {
    let libraries = stand_in();
    let folder = Folder::new();
    let run = |arguments| run(&folder, libraries, &[("cards", "2")], arguments);
    let report = run("devices --json").json();
    assert!(report["devices"][1]["device"] == "cuda:1" && report["reason"].is_null());
    assert!(
        run("devices").succeeds().stdout.contains("Stand-in, 80.00 GiB, compute capability 9.0")
    );
    assert_eq!(run("solve clean.mtx --device cuda:1 --json").json()["device"], "cpu");
    run("solve clean.mtx --device cuda:2").fails(5, &["cuda:2", "cuda:1"]);
    run("solve clean.mtx --method pcg --device cuda").fails(2, &["CPU alone", "--device"]);
    for wrong in ["--device gpu", "--device cuda:", "--device cuda:-1", "--device-memory lots"] {
        folder.run(&format!("solve clean.mtx {wrong}")).fails(2, &["--device"]);
    }
}

#[test]
fn the_cost_model_sends_a_large_problem_to_the_device() {
    let libraries = stand_in();
    let folder = Folder::new();
    folder.run("generate trefethen 5500 -o a.mtx").succeeds();
    let run = |settings, arguments| run(&folder, libraries, settings, arguments);
    let whole = run(&[], "analyze a.mtx --ordering amd --device cuda --json").json();
    assert!(
        figure(&whole, "device_share") > 0.9 && figure(&whole, "device_evictions") == 0.0,
        "{whole}"
    );
    assert!(
        run(&[], "analyze a.mtx --ordering amd --device cuda")
            .succeeds()
            .stdout
            .contains("% of the operations")
    );
    run(&[], "analyze a.mtx --ordering amd --device cuda --device-memory 10K")
        .fails(5, &["--device-memory"]);
    let full = [("memory", "1000000000"), ("taken", "999900000")];
    run(&full, "solve a.mtx --ordering amd --device cuda").fails(5, &["device memory", "free"]);

    let report =
        run(&[], "solve a.mtx --ordering amd --device cuda --device-memory 32M --json").json();
    assert!(report["device"] == "cuda:0" && figure(&report, "backward_error") <= 1e-13, "{report}");
    assert!(
        report["solve_device"] == "cpu"
            && report["device_reason"].as_str().unwrap().contains("budget")
    );
    assert!(figure(&report, "device_bytes") <= f64::from(32 << 20), "{report}");
    assert!(
        figure(&report, "device_evictions") > 0.0 && figure(&report, "device_wide_share") > 0.5,
        "{report}"
    );
}

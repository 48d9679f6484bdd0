//! `--device`, `--device-memory` and `cholla devices`, with a GPU, without one, and in between.

use super::rig::stand_in;
use crate::program::{Folder, Outcome, figure, skipped};
use std::path::Path;

/// Runs with the libraries of `path`, and settings of the stand-in.
fn run(folder: &Folder, path: &Path, settings: &[(&str, &str)], arguments: &str) -> Outcome {
    let settings = settings.iter().map(|(name, value)| (format!("STAND_IN_{name}"), value));
    Outcome::of(folder.command(arguments).env("LD_LIBRARY_PATH", path).envs(settings))
}

#[test]
fn what_is_missing_is_named() {
    let Some(libraries) = stand_in() else { return };
    let (folder, empty) = (Folder::new(), tempfile::tempdir().unwrap());
    folder.run("generate poisson3d 48 -o a.mtx").succeeds();
    let check = |path: &Path, settings: &[(&str, &str)], words: &str| {
        let run = |arguments| run(&folder, path, settings, arguments);
        assert!(run("devices").succeeds().stdout.contains(words), "{:?}", run("devices"));
        let report = run("devices --json").json();
        assert!(report["devices"] == serde_json::json!([]) && report["reason"].is_string());
        run("solve clean.mtx --device cuda").fails(5, &[words, "--device"]);
        assert_eq!(run("solve clean.mtx --device auto --json").json()["device"], "cpu");
    };
    check(
        libraries,
        &[("cards", "0")],
        "no GPU that it can use (cuInit returned CUDA_ERROR_NO_DEVICE)",
    );
    check(libraries, &[("version", "11080")], "CUDA 11.8");
    check(libraries, &[("version", "12040")], "driver is for CUDA 12");
    let worth_a_gpu = "analyze a.mtx --ordering amd --device auto --reuse 1000 --json";
    assert_eq!(run(&folder, libraries, &[("cards", "0")], worth_a_gpu).json()["device"], "cpu");
    assert_eq!(run(&folder, libraries, &[], worth_a_gpu).json()["device"], "cuda:0");

    if !run(&folder, empty.path(), &[], "devices").stdout.contains("libcuda") {
        return skipped("the messages for absent CUDA libraries, since this machine has a driver");
    }
    check(empty.path(), &[], "libcuda");
    std::fs::copy(libraries.join("libcuda.so"), empty.path().join("libcuda.so")).unwrap();
    check(empty.path(), &[], "cuSOLVER");
}

#[test]
fn cards_are_listed_and_chosen() {
    let Some(libraries) = stand_in() else { return };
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
    let Some(libraries) = stand_in() else { return };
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
    let full = [("memory", "1000000000"), ("taken", "990000000")];
    run(&full, "solve a.mtx --ordering amd --device cuda").fails(5, &["device memory", "free"]);

    let report =
        run(&[], "solve a.mtx --ordering amd --device cuda --device-memory 32M --json").json();
    assert!(report["device"] == "cuda:0" && figure(&report, "backward_error") <= 1e-13, "{report}");
    assert!(figure(&report, "device_bytes") <= f64::from(32 << 20), "{report}");
    assert!(
        figure(&report, "device_evictions") > 0.0 && figure(&report, "device_wide_share") > 0.5,
        "{report}"
    );
}

//! `--scratch` on the command line.

use super::{is_empty, scratch};
use crate::program::{Folder, Outcome, figure};
use std::process::Command;
use tempfile::TempDir;

fn cube(side: usize) -> Folder {
    let folder = Folder::new();
    folder.run(&format!("generate poisson3d {side} -o a.mtx")).succeeds();
    folder
}

fn with_scratch(folder: &Folder, scratch: &TempDir, arguments: &str) -> Command {
    let mut command = folder.command(&format!("{arguments} --threads 2 --scratch"));
    command.arg(scratch.path());
    command
}

#[test]
fn every_exact_method_gives_its_bits_and_reports_its_transfers() {
    let (folder, scratch) = (cube(27), scratch());
    let run = |arguments: &str| Outcome::of(&mut with_scratch(&folder, &scratch, arguments));
    for options in ["", "--refine --condition", "--precision mixed", "--method auto --shift=-0.1"] {
        let whole = run(&format!("solve a.mtx {options} --json -o whole.mtx")).json();
        assert_eq!([&whole["disk_written_bytes"], &whole["disk_read_bytes"]], [0, 0]);
        let report =
            run(&format!("solve a.mtx {options} --json -o x.mtx --memory-limit 7M")).json();
        assert!(folder.read("x.mtx") == folder.read("whole.mtx"), "{options}");
        assert!(report["log_det"] == whole["log_det"] && report["fits"] == false, "{report}");
        let [written, read, in_solve] =
            ["disk_written_bytes", "disk_read_bytes", "solve_disk_read_bytes"]
                .map(|key| figure(&report, key));
        assert!(0.0 < written && written < in_solve && in_solve < read, "{report}");
    }
    let report = run("factor a.mtx -o a.cholla --memory-limit 7M --json").json();
    assert!(figure(&report, "disk_written_bytes") > 0.0);
    let summary = run("solve a.cholla -o x.mtx --memory-limit 7M").succeeds().stdout.clone();
    folder.run("solve a.mtx -o whole.mtx").succeeds();
    assert!(summary.contains(" written, ") && folder.read("x.mtx") == folder.read("whole.mtx"));
    let normal = run("solve a.mtx --method normal --memory-limit 40M --json").json();
    let page = run("report a.mtx -o a.html --memory-limit 7M --json").json();
    assert!([&normal, &page].iter().all(|report| figure(report, "disk_read_bytes") > 0.0));
    assert!(page["not_factored"].is_null() && is_empty(&scratch));
}

#[test]
fn the_analysis_gives_the_least_memory_and_the_disk() {
    let (folder, scratch) = (cube(24), scratch());
    let run = |arguments: &str| Outcome::of(&mut with_scratch(&folder, &scratch, arguments));
    let report = run("analyze a.mtx --memory-limit 1K --json").json();
    let least = report["least_memory_bytes"].as_u64().unwrap();
    assert!(report["disk_bytes"].is_null());
    let planned = run(&format!("analyze a.mtx --memory-limit {least} --json")).json();
    let solved = run(&format!("solve a.mtx --memory-limit {least} --json")).json();
    assert_eq!(planned["disk_bytes"], solved["disk_written_bytes"]);
    run(&format!("solve a.mtx --memory-limit {}", least - 1))
        .fails(5, &[&format!("{least} bytes")]);
    folder.run("solve a.mtx --memory-limit 7M").fails(5, &["--scratch", "of free disk"]);
    folder.run("solve a.mtx --memory-limit 1M").fails(5, &["--scratch", "of free disk"]);
    assert!(folder.run("analyze a.mtx --memory-limit 1M").succeeds().stdout.contains("--scratch"));
}

#[test]
fn what_cannot_use_the_folder_says_so() {
    let (folder, scratch) = (cube(24), scratch());
    let run = |arguments: &str| Outcome::of(&mut with_scratch(&folder, &scratch, arguments));
    folder.write("rows.txt", "1\n2\n");
    for command in [
        "inverse --diagonal -o x.mtx",
        "schur --keep rows.txt -o x.mtx",
        "solve --singular",
        "modes --count 1",
        "modes --count 1 --near 1",
        "kron product clean.mtx",
        "solve --trace x.json",
    ] {
        run(&format!("{command} a.mtx --memory-limit 7M"))
            .fails(5, &["needs the factor in memory"]);
        assert!(!folder.path("x.mtx").exists());
    }
    let refused = folder.run("inverse a.mtx -o x.mtx --memory-limit 7M");
    assert!(refused.status == Some(5) && !refused.stderr.contains("scratch"), "{refused:?}");
    run("solve a.mtx --method pcg").fails(2, &["--scratch"]);
    folder.run("solve missing.mtx --scratch nowhere").fails(1, &["scratch folder nowhere"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_without_room_is_an_error_and_no_signal() {
    let (folder, scratch) = (cube(24), scratch());
    let command = with_scratch(&folder, &scratch, "solve a.mtx --memory-limit 7M");
    crate::full_disk::run_with_room(command, 1 << 20).fails(5, &[scratch.path().to_str().unwrap()]);
    assert!(is_empty(&scratch));
}

#[cfg(target_os = "linux")]
#[test]
fn two_runs_share_a_folder_and_one_that_is_killed_leaves_nothing() {
    use std::os::unix::process::ExitStatusExt;

    let (folder, scratch) = (cube(24), scratch());
    folder.run("solve a.mtx -o whole.mtx").succeeds();
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let endless = "bench a.mtx --repeat 1000000 --memory-limit 7M";
        let mut endless = with_scratch(&folder, &scratch, endless);
        crate::program::set_signal_action(&mut endless, libc::SIGINT, libc::SIG_DFL);
        let mut other = endless.spawn().unwrap();
        while super::open_files(other.id(), &scratch).is_empty() {
            assert!(other.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        let solve = "solve a.mtx -o x.mtx --memory-limit 7M";
        let outcome = Outcome::of(&mut with_scratch(&folder, &scratch, solve));
        // SAFETY: the child has not been waited for, so the number is still its own.
        unsafe { libc::kill(other.id() as i32, signal) };
        assert_eq!(other.wait().unwrap().signal(), Some(signal));
        outcome.succeeds();
        assert!(folder.read("x.mtx") == folder.read("whole.mtx") && is_empty(&scratch));
    }
}

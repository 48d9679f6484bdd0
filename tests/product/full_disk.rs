//! Every output of every command, on a disk that fills up while it is written.
//!
//! A limit on the size of files stands for the disk: at the limit a write fails in the same way.

#![cfg(target_os = "linux")]

use crate::program::{Folder, Outcome};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Each takes the name of a file next.
const OUTPUTS: [&str; 18] = [
    "solve clean.mtx -o",
    "solve clean.mtx --method ldlt -o",
    "solve clean.mtx --trace",
    "solve singular.mtx --singular --rhs zeros.txt --null-space",
    "factor clean.mtx -o",
    "factor clean.mtx --method ldlt -o",
    "analyze clean.mtx -o",
    "analyze clean.mtx --dot",
    "report clean.mtx -o",
    "bench clean.mtx --repeat 1 --trace",
    "inverse clean.mtx -o",
    "inverse clean.mtx --diagonal -o",
    "schur clean.mtx --keep rows.txt -o",
    "kron product clean.mtx clean.mtx -o",
    "modes clean.mtx --count 1 -o",
    "evolve clean.mtx --initial b.txt --time 1 -o",
    "convert clean.mtx -o",
    "generate poisson2d 60 -o",
];

/// Runs a command that may write no file longer than `bytes`.
pub fn run_with_room(mut command: Command, bytes: u64) -> Outcome {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `setrlimit` is only a system call, which may come between fork and exec.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_FSIZE, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    Outcome::of(&mut command)
}

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("rows.txt", "1\n2\n");
    folder.write("singular.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n-1\n1\n");
    folder.write("zeros.txt", "0\n0\n");
    folder
}

fn contents(folder: &Folder) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_file_that_does_not_fit_changes_nothing() {
    let folder = folder();
    let compressed = ["out.gz", "out.bz2", "out.csv"].map(|name| (OUTPUTS[0], name));
    for (start, name) in OUTPUTS.map(|start| (start, "out")).into_iter().chain(compressed) {
        let arguments = format!("{start} {name}");
        let fails_with_room = |bytes| {
            let before = contents(&folder);
            run_with_room(folder.command(&arguments), bytes).fails(1, &[name, "too large"]);
            assert!(contents(&folder) == before, "{arguments}, with room for {bytes} bytes");
        };
        fails_with_room(0);
        folder.run(&arguments).succeeds();
        let length = fs::metadata(folder.path(name)).unwrap().len();
        // A file that holds timings may be shorter the next time.
        let is_timed = start.ends_with("--trace") || start.starts_with("report");
        fails_with_room(if is_timed { length / 2 } else { length - 1 });
        fs::remove_file(folder.path(name)).unwrap();
    }
}

#[test]
fn a_file_that_is_converted_in_place_survives() {
    let (folder, arguments) = (folder(), "convert clean.mtx -o clean.mtx");
    let before = contents(&folder);
    run_with_room(folder.command(arguments), 60).fails(1, &["clean.mtx", "too large"]);
    assert!(contents(&folder) == before);
}

#[test]
fn a_full_device_or_standard_output_is_an_error() {
    let (folder, full) = (folder(), || File::options().write(true).open("/dev/full").unwrap());
    let reports = ["info clean.mtx", "solve clean.mtx --json", "completions bash", "--help", "-V"];
    for arguments in
        OUTPUTS.map(|start| format!("{start} -")).into_iter().chain(reports.map(String::from))
    {
        let outcome = Outcome::of(folder.command(&arguments).stdout(full()));
        outcome.fails(1, &["standard output", "No space"]);
    }
    folder.run("factor clean.mtx -o /dev/full").fails(1, &["/dev/full", "No space"]);
    // Without a place for messages, the status still tells.
    Outcome::of(folder.command("solve indefinite.mtx").stderr(full())).fails(4, &[]);
    Outcome::of(folder.command("solve clean.mtx -o -").stderr(full())).succeeds();
}

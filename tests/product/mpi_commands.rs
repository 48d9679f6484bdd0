//! What `--mpi` refuses before it needs an MPI. `mpi/test` has the tests under `mpiexec`.

use crate::program::{Folder, Outcome};

/// Runs where no MPI can be loaded, as the process with this number on its machine.
fn without_library(folder: &Folder, local_rank: usize, arguments: &str) -> Outcome {
    let mut command = folder.command(arguments);
    command.env("CHOLLA_MPI_LIBRARY", folder.path("absent.so"));
    Outcome::of(command.env("OMPI_COMM_WORLD_LOCAL_RANK", local_rank.to_string()))
}

#[test]
fn what_needs_one_process_is_wrong_usage() {
    let folder = Folder::new();
    let refused = |command: &str, option: &str, words: &[&str]| {
        let outcome = without_library(&folder, 0, &format!("{command} clean.mtx --mpi {option}"));
        outcome.fails(2, words);
        assert_eq!(outcome.stderr.matches("error: ").count(), 1, "{outcome:#?}");
    };
    for (command, method) in [("solve", "ldlt"), ("solve", "auto"), ("bench", "ldlt")] {
        refused(command, &format!("--method {method}"), &[method, "pivoting", "across ranks"]);
    }
    for (command, option) in [
        ("solve", "--method pcg"),
        ("solve", "--method normal"),
        ("solve", "--singular"),
        ("solve", "--null-space z.txt"),
        ("solve", "--precision mixed"),
        ("solve", "--precision compressed"),
        ("solve", "--trace t.json"),
        ("solve", "--scratch ."),
        ("solve", "--device cuda"),
        ("bench", "--device-memory 1G"),
        ("bench", "--trace t.json"),
        ("bench", "--analysis a.cholla"),
        ("analyze", "--scratch ."),
        ("analyze", "-o a.cholla"),
        ("analyze", "--dot a.dot"),
    ] {
        refused(command, option, &[option.split(' ').next().unwrap(), "across ranks", "--mpi"]);
    }
    refused("solve", "--fill-level 2", &["--method pcg"]);
    refused("bench", "--stability-threshold 0.1", &["--method ldlt"]);
    refused("solve", "--threads 0", &["--threads"]);
    refused("inverse", "-o z.mtx", &["--mpi"]);
}

#[test]
fn a_missing_library_is_named_by_the_first_process_of_a_machine() {
    let folder = Folder::new();
    for arguments in ["solve clean.mtx -o x.txt", "bench clean.mtx", "analyze clean.mtx"] {
        let outcome = without_library(&folder, 0, &format!("{arguments} --mpi"));
        outcome.fails(5, &["cannot use MPI", "CHOLLA_MPI_LIBRARY"]);
        assert!(!folder.path("x.txt").exists());
    }
    let second = without_library(&folder, 1, "solve clean.mtx --mpi");
    assert!(second.status == Some(5) && second.stderr.is_empty(), "{second:#?}");
}

#[test]
fn no_library_is_needed_without_the_option() {
    let folder = Folder::new();
    folder.write("--mpi", folder.read("clean.mtx"));
    without_library(&folder, 1, "solve -- --mpi").succeeds();
    without_library(&folder, 1, "solve absent.mtx").fails(1, &["absent.mtx"]);
    assert!(without_library(&folder, 0, "solve --mpi --help").succeeds().stdout.contains("--mpi"));
}

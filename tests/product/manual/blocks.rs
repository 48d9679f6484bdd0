//! Every block of code in the manual is run by some test, or is listed here with the reason why not.
//!
//! | fence | run by |
//! | --- | --- |
//! | `sh` | This file, a line at a time. Those of the C manual need its library, so `bindings/c/test` runs them. `bindings/petsc/test` runs those for PETSc, and `mpi/test` those for MPI. |
//! | `rust` | `tests/src/lib.rs`, as doctests. The one that needs MPI is only compiled. |
//! | `python` | `bindings/python/tests/test_package.py`, or `test_ipopt.py` or `test_derivatives.py` beside it, or `mpi/test`. |
//! | `julia` | Nothing, which its page must say. |
//! | `c`, `cpp`, `cmake` | `bindings/c/test`, since each is a copy of a file in `bindings/c/examples`. |
//! | `text` | Nothing: it is a formula, a picture or an output. |

use super::page::{Block, Page, pages, read};
use crate::device::rig::{stand_in, variables};
use crate::fetch::Mirror;
use crate::program::{BINARY, Folder, Outcome, repository};
use std::process::Command;

/// The commands that no test runs, by how they begin, and why not.
const NOT_RUN: [(&str, &str); 13] = [
    ("cargo test --workspace", "These tests would run themselves."),
    ("cargo install ", "It installs, after a release build."),
    ("cargo add ", "It needs a project of the reader's own."),
    ("pip install ", "It installs, after a release build."),
    ("micromamba create ", "It installs. `.ci/run` makes such an environment."),
    ("pip wheel ", "It is a release build."),
    ("bindings/c/install ", "It is a release build. `bindings/c/test` installs the dev build."),
    ("release/try ", "It is a release build."),
    ("bench/gpu ", "It is a release build."),
    ("gpu-bench/gpu", "It needs a GPU."),
    ("api/check", "`.ci/run` runs it."),
    ("tests/regression", "`.ci/run` runs it."),
    (".ci/run", "It would run these tests."),
];

/// The pages whose commands are benchmarks and long checks. They need other tools, and minutes or hours.
const LONG_RUNS: [&str; 3] = ["bench/README.md", "docs/performance.md", "docs/testing.md"];

const C_MANUAL: &str = "docs/c.md";
const PETSC_MANUAL: &str = "docs/petsc.md";
const MPI_MANUAL: &str = "docs/mpi.md";
const IPOPT_MANUAL: &str = "docs/ipopt.md";
const DERIVATIVES_MANUAL: &str = "docs/derivatives.md";

/// The lines of a page's shell blocks that should run.
fn commands(page: &Page) -> Vec<&str> {
    if LONG_RUNS.contains(&page.path.as_str()) {
        return Vec::new();
    }
    let is_listed = |line: &str| NOT_RUN.iter().any(|(start, _)| line.starts_with(start));
    shell_lines(page).filter(|line| !is_listed(line)).collect()
}

fn shell_lines(page: &Page) -> impl Iterator<Item = &str> {
    let blocks = page.blocks.iter().filter(|block| block.language == "sh");
    blocks.flat_map(|block| block.code.lines()).filter(|line| !line.is_empty())
}

/// What is wrong, if no test would run this block.
fn fault(page: &Page, Block { language, code }: &Block) -> Option<String> {
    let unless_in = |file: &str, text: String| {
        (!read(file).contains(&text)).then(|| format!("{file} does not run this page"))
    };
    let unless_copy_of = |name: &str| {
        let example = format!("bindings/c/examples/{name}");
        (read(&example) != *code).then(|| format!("it differs from {example}"))
    };
    match language.as_str() {
        "sh" if page.path == C_MANUAL => unless_in("bindings/c/test", C_MANUAL.into()),
        "sh" if page.path == PETSC_MANUAL => {
            unless_in("bindings/petsc/tests/test_programs.py", PETSC_MANUAL.into())
        }
        "sh" | "python" if page.path == MPI_MANUAL => {
            unless_in("mpi/tests/test_package.py", MPI_MANUAL.into())
        }
        "sh" => None,
        "rust" | "rust,no_run" => unless_in("tests/src/lib.rs", format!("\"../../{}\"", page.path)),
        "python" if page.path == IPOPT_MANUAL => {
            unless_in("bindings/python/tests/test_ipopt.py", format!("\"{IPOPT_MANUAL}\""))
        }
        "python" if page.path == DERIVATIVES_MANUAL => {
            unless_in("bindings/python/tests/test_derivatives.py", DERIVATIVES_MANUAL.into())
        }
        "julia" => (!read(&page.path).contains("| JuMP | Not run"))
            .then(|| "its page does not say that it was not run".into()),
        "python" => {
            unless_in("bindings/python/tests/test_package.py", format!("\"{}\"", page.path))
        }
        "c" if code.contains("<mpi.h>") => unless_copy_of("solve_mpi.c"),
        "c" => unless_copy_of("solve.c"),
        "cpp" => unless_copy_of("solve.cpp"),
        "cmake" => unless_copy_of("CMakeLists.txt"),
        "text" => code
            .lines()
            .any(|line| line.starts_with("cholla "))
            .then(|| "a command belongs in an `sh` block".into()),
        "" => Some("its fence names no language".into()),
        other => Some(format!("nothing runs `{other}`")),
    }
}

#[test]
fn some_test_runs_every_block() {
    let (pages, mut faults) = (pages(), Vec::new());
    for page in &pages {
        for block in &page.blocks {
            let start = block.code.lines().next().unwrap_or_default();
            faults.extend(fault(page, block).map(|why| format!("{}: {start}: {why}", page.path)));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    for (start, _) in NOT_RUN {
        let is_used = pages.iter().flat_map(shell_lines).any(|line| line.starts_with(start));
        assert!(is_used, "no command begins with {start:?} any more");
    }
}

/// A folder with `data`, and with the files that the pages take the reader to have.
fn readers_folder() -> Folder {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("data")).unwrap();
    for entry in std::fs::read_dir(repository("data")).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder.path("data").join(entry.file_name())).unwrap();
    }
    for name in ["stiffness.mtx", "mesh.mtx", "step17.mtx"] {
        folder.write(name, read("data/poisson2d.mtx"));
    }
    let first = Page::parse("docs/start.md".into());
    let [.., matrix, side] =
        &Vec::from_iter(first.blocks.iter().filter(|block| block.language == "text"))[..]
    else {
        panic!("the first solve has no files")
    };
    folder.write("a.mtx", &matrix.code);
    folder.write("b.txt", &side.code);
    folder.write("loads.csv", format!("wind,snow\n{}", "1,2\n".repeat(900)));
    folder
}

/// Each page has a folder and a mirror of the collection to itself, and two stand-ins for GPUs.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn the_commands_of_every_page_succeed() {
    let cuda = stand_in();
    let mut count = 0;
    let run_elsewhere = [C_MANUAL, PETSC_MANUAL, MPI_MANUAL];
    for page in pages().iter().filter(|page| !run_elsewhere.contains(&page.path.as_str())) {
        let (lines, folder) = (commands(page), readers_folder());
        let mirror = Mirror::serving(&folder, lines.concat().matches("fetch ").count());
        for line in lines {
            let line = line.replace("cargo run --release -- ", "cholla ");
            assert!(line.starts_with("cholla "), "{}: nothing runs {line:?}", page.path);
            assert!(!line.contains("--mirror"), "{}: {line:?} would leave this machine", page.path);
            let mut shell = Command::new("bash");
            shell
                .args(["-euo", "pipefail", "-c", &format!("cholla() {{ \"$0\" \"$@\"; }}\n{line}")])
                .arg(BINARY)
                .current_dir(folder.path(""))
                .env("HOME", folder.path(""))
                .envs(variables(cuda))
                .env("STAND_IN_cards", "2");
            let Outcome { status, stderr, .. } = Outcome::of(mirror.aim(&mut shell));
            assert!(status == Some(0) && stderr.is_empty(), "{}: {line}\n{stderr}", page.path);
            count += 1;
        }
    }
    assert!(count > 25, "only {count} commands were found");
}

//! Runs the command line as a user does, and reads what it wrote without cholla's own readers.

use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_cholla-under-test");

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The rows of a tab-separated table, by the names in its first line.
pub fn table(path: &Path) -> Vec<HashMap<String, String>> {
    parse_table(
        &std::fs::read_to_string(path)
            .unwrap_or_else(|error| panic!("{}: {error}", path.display())),
    )
}

pub fn parse_table(text: &str) -> Vec<HashMap<String, String>> {
    let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
    let names: Vec<String> = lines.next().unwrap().collect();
    let rows: Vec<_> = lines.map(|cells| names.iter().cloned().zip(cells).collect()).collect();
    assert!(!rows.is_empty(), "the table of {names:?} has no rows");
    rows
}

/// A temporary working folder, which starts with a copy of the small cases.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        for entry in std::fs::read_dir(repository("tests/cases")).unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), folder.0.path().join(entry.file_name())).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `cholla ARGUMENTS` in this folder, split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Runs with the system refusing it more than `megabytes` of memory, where a shell can arrange that.
    pub fn run_within(&self, megabytes: usize, arguments: &str) -> Outcome {
        // A sanitizer reserves terabytes of addresses.
        if !cfg!(target_os = "linux") || std::env::var_os("CHOLLA_TEST_SANITIZED").is_some() {
            return self.run(arguments);
        }
        let script = format!("ulimit -d {} && exec \"$@\" --threads 2", megabytes * 1024);
        let mut command = Command::new("sh");
        command
            .args(["-c", &script, "sh", BINARY])
            .args(arguments.split_whitespace())
            .current_dir(self.0.path());
        Outcome::of(&mut command)
    }

    /// Runs with the file `input` as standard input.
    pub fn run_on(&self, input: &str, arguments: &str) -> Outcome {
        Outcome::of(
            self.command(arguments)
                .stdin(Stdio::from(std::fs::File::open(self.path(input)).unwrap())),
        )
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            command: format!("{command:?}"),
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    /// The one JSON object of a successful run.
    #[track_caller]
    pub fn json(&self) -> Value {
        let value: Value =
            serde_json::from_str(&self.succeeds().stdout).unwrap_or_else(|_| panic!("{self:#?}"));
        assert!(value.is_object(), "{self:#?}");
        value
    }

    /// Exits with `status`, prints nothing on standard output, and has all the `words` in its message.
    #[track_caller]
    pub fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{} gave {self:#?}", self.command);
        assert!(self.stdout.is_empty(), "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:#?}");
        }
    }
}

#[track_caller]
pub fn figure(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("no number {key} in {report}"))
}

/// The lines of a Matrix Market file after its comments, as numbers. The first is the size.
pub fn numeric_lines(text: &str) -> Vec<Vec<f64>> {
    let lines = text.lines().filter(|line| !line.starts_with('%'));
    lines.map(|line| line.split_whitespace().map(|word| word.parse().unwrap()).collect()).collect()
}

/// The numbers of a Matrix Market array, column after column.
pub fn array_values(text: &str) -> Vec<f64> {
    assert!(text.starts_with("%%MatrixMarket matrix array"), "{text}");
    numeric_lines(text)[1..].concat()
}

#[track_caller]
pub fn assert_close(found: f64, expected: f64, relative: f64, what: &str) {
    assert!(
        (found - expected).abs() <= relative * expected.abs(),
        "{what}: {found:e}, expected {expected:e}"
    );
}

#[track_caller]
pub fn assert_all_close(found: &[f64], expected: &[f64], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}: {found:?}");
    for (&found, &expected) in found.iter().zip(expected) {
        assert_close(found, expected, 1e-13, what);
    }
}

/// Runs the tests whose names hold `filter` in a process of their own, with one more environment variable.
pub fn run_tests_alone(filter: &str, variable: &str, value: &str) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let outcome = Outcome::of(command.args([filter, "--test-threads", "1"]).env(variable, value));
    assert!(
        outcome.status == Some(0),
        "with {variable}={value}:\n{}{}",
        outcome.stdout,
        outcome.stderr
    );
    assert!(!outcome.stdout.contains(" 0 passed"), "no test is named {filter}");
}

/// Makes a child start with `SIG_DFL` or `SIG_IGN` for a signal. Otherwise it inherits the action, and a shell's
/// background job ignores SIGINT.
#[cfg(unix)]
pub fn set_signal_action(command: &mut Command, signal: i32, action: libc::sighandler_t) {
    use std::os::unix::process::CommandExt;

    // SAFETY: `signal` may be called between fork and exec, and neither action is a handler.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, action);
            Ok(())
        })
    };
}

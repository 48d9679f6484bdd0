//! Factors that keep a part in a scratch folder. They are judged against the bits of the same factor in memory.

mod commands;
mod faults;
mod memory;
mod solves;

use crate::problems::executor;
use cholla::{Analysis, AnalysisBuilder, Error, Result, Scalar, SparseMatrix};
use tempfile::TempDir;

/// An empty folder on a disk. The usual temporary folder may be memory.
pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn limited(folder: &TempDir, threads: usize, bytes: u64) -> AnalysisBuilder {
    Analysis::builder().executor(&executor(threads)).scratch(folder.path()).memory_limit(bytes)
}

/// An analysis whose Cholesky factor has the least memory, and this fraction of what it lacks then.
fn tight<T: Scalar>(
    a: &SparseMatrix<T>,
    folder: &TempDir,
    threads: usize,
    fraction: f64,
) -> Analysis {
    let whole = limited(folder, threads, u64::MAX).analyze(a).unwrap();
    let (least, all) = (whole.least_memory::<T>().unwrap(), whole.factor_bytes::<T>());
    assert!(least < all, "the matrix is too small for a disk");
    limited(folder, threads, least + (fraction * (all - least) as f64) as u64).analyze(a).unwrap()
}

#[track_caller]
fn refusal<R>(result: Result<R>) -> Error {
    result.map(drop).unwrap_err()
}

/// The descriptors of a process's files in a folder, as paths that reach those files.
#[cfg(target_os = "linux")]
fn open_files(process: u32, folder: &TempDir) -> Vec<std::path::PathBuf> {
    let Ok(all) = std::fs::read_dir(format!("/proc/{process}/fd")) else { return Vec::new() };
    let folder = folder.path().canonicalize().unwrap();
    let is_inside = |link: &_| std::fs::read_link(link).is_ok_and(|file| file.starts_with(&folder));
    all.flatten().map(|entry| entry.path()).filter(is_inside).collect()
}

fn is_empty(folder: &TempDir) -> bool {
    std::fs::read_dir(folder).unwrap().next().is_none()
}

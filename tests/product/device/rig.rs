//! Builds the stand-in for the CUDA libraries, and runs a test's body on each back end.
//!
//! A process loads its CUDA libraries once, so on the stand-in a test runs again as a child process.

use crate::problems::executor;
use crate::program::Outcome;
use cholla::{Analysis, AnalysisBuilder, Device};
use std::ffi::{CString, c_char};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Set in the child process.
const ON_STAND_IN: &str = "CHOLLA_TEST_ON_STAND_IN";

/// The files of the driver, and of cuBLAS, cuSOLVER and NVRTC in each release of CUDA.
pub const DRIVER: &str = "libcuda.so.1";
pub const SET_12: [&str; 3] = ["libcublas.so.12", "libcusolver.so.11", "libnvrtc.so.12"];
pub const SET_13: [&str; 3] = ["libcublas.so.13", "libcusolver.so.12", "libnvrtc.so.13"];

macro_rules! sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../../gpu/stand-in/", $name)))),+] };
}
const SOURCES: [(&str, &str); 5] =
    sources!("common.h", "prelude.h", "driver.cpp", "libraries.cpp", "compiler.cpp");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Cpu,
    Gpu,
    StandIn,
}

impl Backend {
    pub fn device(self) -> Device {
        if self == Self::Cpu { Device::Cpu } else { Device::Cuda(0) }
    }

    /// Options that put on the device all but the subtrees within `threshold`.
    pub fn forced(self, threshold: f64) -> AnalysisBuilder {
        Analysis::builder().executor(&executor(2)).device(self.device()).device_threshold(threshold)
    }

    /// Makes the stand-in run what follows in another order.
    pub fn shuffle(self, seed: i64) {
        if self == Self::StandIn {
            set("seed", seed);
            set("draws", 0);
        }
    }
}

/// Runs a body in a child process, as the test whose full name is `path`.
pub fn on_stand_in(path: &str, body: fn(Backend)) {
    if std::env::var_os(ON_STAND_IN).is_some() {
        body(Backend::StandIn);
        return assert_eq!(get("alive"), 0, "memory, handles or contexts are left over");
    }
    let (_, name) = path.split_once("::").unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([name, "--exact", "--include-ignored"])
        .env(ON_STAND_IN, "1")
        .envs(variables(stand_in()));
    let Outcome { status, stdout, stderr, .. } = Outcome::of(&mut command);
    assert!(
        status == Some(0) && stdout.contains(" 1 passed"),
        "status {status:?}\n{stdout}{stderr}"
    );
}

/// The environment in which a process finds the libraries of this folder and no others.
pub fn variables(folder: &Path) -> [(&'static str, &Path); 2] {
    [("LD_LIBRARY_PATH", folder), ("CHOLLA_CUDA_PATH", folder)]
}

/// The folder that holds the stand-in under the libraries' names.
pub fn stand_in() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(build);
    &FOLDER
}

fn build() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    SOURCES.hash(&mut hasher);
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stand-in-{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join(DRIVER).exists() {
        SOURCES.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        let options =
            "-std=c++17 -O2 -ftree-vectorize -shared -fPIC -Wl,-z,nodelete -o stand-in.so";
        let mut command = Command::new("c++");
        command
            .args(options.split(' '))
            .args(SOURCES[2..].iter().map(|source| source.0))
            .arg("-ldl");
        let output =
            command.current_dir(&folder).output().expect("the stand-in needs a C++ compiler, c++");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // One file under four names is loaded once.
        for name in SET_13.into_iter().chain([DRIVER]) {
            fs::remove_file(folder.join(name)).ok();
            fs::hard_link(folder.join("stand-in.so"), folder.join(name)).unwrap();
        }
    }
    // The tests in C and Python take the latest.
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(folder.file_name().unwrap(), folder.join("latest")).unwrap();
        fs::rename(folder.join("latest"), folder.with_file_name("stand-in")).unwrap();
    }
    folder
}

fn value(name: &str) -> *mut i64 {
    // SAFETY: the library is the stand-in, which is never unloaded, and this is its function's type.
    unsafe {
        let library = libloading::Library::new(DRIVER).unwrap();
        let find = library.get::<unsafe extern "C" fn(*const c_char) -> *mut i64>("stand_in_value");
        find.unwrap()(CString::new(name).unwrap().as_ptr())
    }
}

/// One of the stand-in's counts.
pub fn get(name: &str) -> i64 {
    // SAFETY: a value never moves, and no factorization runs meanwhile.
    unsafe { *value(name) }
}

/// Changes one of the stand-in's settings.
pub fn set(name: &str, new: i64) {
    // SAFETY: as in `get`.
    unsafe { *value(name) = new }
}

/// By how much some counts grow during `work`.
pub fn counted<const N: usize>(names: [&str; N], work: impl FnOnce()) -> [u64; N] {
    let before = names.map(get);
    work();
    std::array::from_fn(|index| (get(names[index]) - before[index]) as u64)
}

/// Some work must be right in every order with all its waits, and wrong in some order without any one of them.
/// `survives` takes the number of the wait to drop, or zero, and a seed.
pub fn assert_each_wait_is_missed(waits: u64, mut survives: impl FnMut(u64, i64) -> bool) {
    assert!((0..24).all(|seed| survives(0, seed)));
    for dropped in 1..=waits {
        assert!(
            !(0..24).all(|seed| survives(dropped, seed)),
            "wait {dropped} of {waits} is not missed"
        );
    }
}

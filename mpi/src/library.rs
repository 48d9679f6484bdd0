//! Finds the MPI of this process, and tells which of the three ABIs it has.
//!
//! A library that is already loaded comes first, since a communicator of the caller belongs to it. Intel MPI, Cray MPICH and
//! MVAPICH have MPICH's ABI. The standard ABI is that of MPI 5.0, chapter 20.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::path::PathBuf;
use std::{env, fs};

use crate::{Unavailable, launcher};

/// The variable that names the library.
pub const VARIABLE: &str = "CHOLLA_MPI_LIBRARY";

/// Open MPI's name comes first.
#[cfg(target_os = "macos")]
const NAMES: &[&str] =
    &["libmpi.40.dylib", "libmpi.12.dylib", "libmpi_abi.1.dylib", "libmpi.dylib"];
#[cfg(not(target_os = "macos"))]
const NAMES: &[&str] = &[
    "libmpi.so.40",
    "libmpi.so.12",
    "libmpich.so.12",
    "libmpi_cray.so.12",
    "libmpi_abi.so.1",
    "libmpi_abi.so.0",
    "libmpi.so",
];

/// The longest text that any MPI gives of itself or of its machine.
pub const LONGEST_TEXT: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    OpenMpi,
    Standard,
}

/// A library that has MPI's functions. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(&'static libloading::Library);

/// A function that reports one number.
pub type Query = unsafe extern "C" fn(*mut c_int) -> c_int;

impl Library {
    /// One that the process has loaded. Of several it takes one that has been initialized.
    pub fn loaded() -> Option<Self> {
        let named = env::var_os(VARIABLE);
        let names = named.as_deref().into_iter().chain(NAMES.iter().map(OsStr::new));
        let all = [None].into_iter().chain(names.map(Some));
        let found = all.filter_map(|name| Self::open(name, false).ok());
        found.min_by_key(|library| !library.is("MPI_Initialized"))
    }

    /// One that is loaded, or else that which [`VARIABLE`] names, that of the `mpiexec` on the path, or the system's.
    pub fn find() -> Result<Self, Unavailable> {
        if let Some(library) = Self::loaded() {
            return Ok(library);
        }
        if let Some(name) = env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
            let refusal = |reason| Unavailable(format!("cannot load {VARIABLE}: {reason}"));
            return Self::open(Some(&name), true).map_err(refusal);
        }
        let mut names = NAMES.to_vec();
        names.rotate_left(usize::from(!launcher::is_open_mpi()));
        let beside = folder_of_mpiexec();
        let beside = beside.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let mut paths = beside.chain(names.iter().map(PathBuf::from));
        paths.find_map(|path| Self::open(Some(path.as_os_str()), true).ok()).ok_or_else(|| {
            Unavailable(format!(
                "no MPI library was found; install MPICH or Open MPI and put its mpiexec on the path, or set \
                 {VARIABLE} to its libmpi"
            ))
        })
    }

    /// Without a name it is the program itself, with the libraries that it is linked to.
    #[cfg(unix)]
    fn open(name: Option<&OsStr>, may_load: bool) -> Result<Self, String> {
        use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
        const RTLD_NOLOAD: c_int = if cfg!(target_os = "linux") { 4 } else { 0x10 };
        // The plug-ins of an MPI look for its symbols among the global ones.
        let flags = RTLD_LAZY | if may_load { RTLD_GLOBAL } else { RTLD_NOLOAD };
        // SAFETY: loading an MPI starts nothing.
        let opened = unsafe { Library::open(name, flags) };
        let opened: libloading::Library = opened.map_err(describe)?.into();
        // SAFETY: the symbol is not used.
        unsafe { opened.get::<Query>(b"MPI_Init_thread") }.map_err(describe)?;
        Ok(Self(Box::leak(Box::new(opened))))
    }

    #[cfg(not(unix))]
    fn open(_: Option<&OsStr>, _: bool) -> Result<Self, String> {
        Err("MPI is supported only on Unix".into())
    }

    /// A function, or the address of a variable.
    ///
    /// # Safety
    /// `F` must be the type of that pointer.
    pub unsafe fn get<F: Copy>(self, name: &str) -> Result<F, Unavailable> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let found = unsafe { self.0.get::<F>(name.as_bytes()) };
        found
            .map(|symbol| *symbol)
            .map_err(|_| Unavailable(format!("the MPI library lacks {name}")))
    }

    /// The answer of a [`Query`] that may be called at any time, or zero if there is no such function.
    pub fn ask(self, query: &str) -> c_int {
        let mut answer = 0;
        // SAFETY: it has this type in every ABI.
        unsafe { self.get::<Query>(query).map(|query| query(&mut answer)).ok() };
        answer
    }

    pub fn is(self, query: &str) -> bool {
        self.ask(query) != 0
    }

    pub fn abi(self) -> Abi {
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: that function has this type, and may be called at any time. The variable is not read.
        unsafe {
            self.get::<Version>("MPI_Abi_get_version").map(|get| get(&mut major, &mut minor)).ok();
            match (major > 0, self.get::<*const u8>("ompi_mpi_comm_self").is_ok()) {
                (true, _) => Abi::Standard,
                (false, true) => Abi::OpenMpi,
                (false, false) => Abi::Mpich,
            }
        }
    }

    /// The first line of what `MPI_Get_library_version` or `MPI_Get_processor_name` gives, up to any comma.
    pub fn text(self, function: &str) -> String {
        type Text = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;
        let mut text = [0u8; LONGEST_TEXT + 1];
        // SAFETY: both have this type, and the buffer is long enough.
        unsafe { self.get::<Text>(function).map(|get| get(text.as_mut_ptr().cast(), &mut 0)).ok() };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let words = text.split(['\n', ',']).next().unwrap_or_default().split_whitespace();
        Vec::from_iter(words.filter(|&word| word != "Version:")).join(" ")
    }
}

/// The loader's own words.
#[cfg(unix)]
fn describe(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// The folder of libraries that belongs to the first `mpiexec` on the path.
fn folder_of_mpiexec() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let program =
        env::split_paths(&path).find_map(|bin| fs::canonicalize(bin.join("mpiexec")).ok())?;
    Some(program.parent()?.parent()?.join("lib"))
}

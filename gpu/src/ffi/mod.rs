//! The functions of NVIDIA's four libraries that cholla calls, loaded when they are first needed.
//!
//! Names and signatures are those of the CUDA 12 and 13 reference manuals. They are declared here
//! because a crate that binds all of them takes a fifth of the time to build cholla.
//!
//! A library counts as present only if it has every function that is declared for it. Calling a
//! function of an absent library is an error, not a panic.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the interface is NVIDIA's")]

pub(crate) mod cublas;
pub(crate) mod cusolver;
pub(crate) mod driver;
pub(crate) mod nvrtc;

use std::ffi::c_int;

use crate::{Error, Result};

/// What a function returned.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    /// Zero for success, and `None` if the library is absent.
    code: Option<c_int>,
    function: &'static str,
    name_of: fn(c_int) -> Option<&'static str>,
}

impl Status {
    /// Turns a failure into an error that names the function and the status.
    pub fn check(self) -> Result<()> {
        match self.code {
            Some(0) => Ok(()),
            Some(code) => {
                let status = (self.name_of)(code).map_or_else(|| code.to_string(), String::from);
                Err(Error::Failed { call: self.function, status })
            }
            None => Err(Error::Unavailable(format!("no library has {}", self.function))),
        }
    }
}

/// Calls a function of a library, and checks its status.
macro_rules! call {
    ($library:ident::$function:ident($($argument:expr),* $(,)?)) => {
        $library::$function($($argument),*).check()
    };
}
pub(crate) use call;

/// Declares pointers to objects that only a library can look into.
macro_rules! handles {
    ($($name:ident = $object:ident),*) => {$(
        #[repr(C)]
        pub(crate) struct $object([u8; 0]);
        pub(crate) type $name = *mut $object;
    )*};
}
use handles;

/// Declares the files that may hold a library, in the order in which they are tried, and its
/// functions. All return a status, which the module's `status_name` names. The functions in one
/// pair of brackets have the same parameters.
macro_rules! library {
    (unix: $unix:expr, windows: $windows:expr; $(fn [$($function:ident),+] $parameters:tt;)*) => {
        struct Functions {
            $($($function: library!(@ type $parameters),)+)*
            /// The pointers above are valid while this lives.
            _library: libloading::Library,
        }

        /// Only success is remembered, so that a program can still load the library by itself later.
        fn functions() -> Option<&'static Functions> {
            static LOADED: std::sync::OnceLock<Functions> = std::sync::OnceLock::new();
            LOADED.get().or_else(|| {
                let files: &[&str] = if cfg!(windows) { &$windows } else { &$unix };
                // SAFETY: loading NVIDIA's libraries has no preconditions, and each function has
                // the declared type.
                let found = files.iter().find_map(|&file| unsafe {
                    let library = libloading::Library::new(file).ok()?;
                    Some(Functions {
                        $($($function: *library.get(stringify!($function)).ok()?,)+)*
                        _library: library,
                    })
                })?;
                Some(LOADED.get_or_init(|| found))
            })
        }

        /// Loads the library if necessary, and says whether it was found.
        pub(crate) fn is_present() -> bool {
            functions().is_some()
        }

        $($(library!(@ fn $function $parameters);)+)*
    };
    (@ type ($($name:ident: $type:ty),*)) => { unsafe extern "C" fn($($type),*) -> c_int };
    (@ fn $function:ident($($name:ident: $type:ty),*)) => {
        /// # Safety
        /// The arguments must meet the conditions of NVIDIA's manual.
        pub(crate) unsafe fn $function($($name: $type),*) -> super::Status {
            // SAFETY: the caller's promise.
            let code = functions().map(|loaded| unsafe { (loaded.$function)($($name),*) });
            super::Status { code, function: stringify!($function), name_of: status_name }
        }
    };
}
use library;

//! Keeps the library in memory when Ipopt closes it, since its threads outlive every call.
//!
//! macOS never unloads a library that has thread-local variables. For Windows, see `src/pinning.rs`.

use std::env;

fn main() -> Result<(), env::VarError> {
    if env::var_os("CARGO_CFG_UNIX").is_some() && env::var("CARGO_CFG_TARGET_VENDOR")? != "apple" {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

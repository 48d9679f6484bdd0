//! Tells the linker of macOS that the interpreter supplies Python's symbols, and for a wheel builds
//! the library for Ipopt.
//!
//! The extension module cannot be that library itself: it loads only into Python, and Pyomo runs Ipopt
//! as a program of its own. maturin builds one library, but packs whatever is left in `OUT_DIR`.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    pyo3_build_config::add_extension_module_link_args();
    // `pyproject.toml` sets it.
    println!("cargo::rerun-if-env-changed=CHOLLA_BUILDS_WHEEL");
    if env::var_os("CHOLLA_BUILDS_WHEEL").is_some() {
        build_ipopt_library()?;
    }
    Ok(())
}

fn build_ipopt_library() -> Result<(), Box<dyn Error>> {
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    // A file that never exists makes this run every time. The inner build knows what has changed.
    println!("cargo::rerun-if-changed={}", out.join("always").display());
    // The outer build holds the lock of its own folder.
    let (folder, profile) = (out.join("build"), env::var("PROFILE")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--manifest-path", "../ipopt/Cargo.toml", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .status()?;
    if !status.success() {
        return Err("the library for Ipopt did not build".into());
    }
    let name = match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "windows" => "cholla_ipopt.dll",
        "macos" => "libcholla_ipopt.dylib",
        _ => "libcholla_ipopt.so",
    };
    fs::copy(folder.join(target).join(profile).join(name), out.join(name))?;
    Ok(())
}

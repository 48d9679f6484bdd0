//! Tells the linker of macOS that the interpreter supplies Python's symbols, and for a wheel builds
//! the library for Ipopt and the command.
//!
//! The extension module cannot be that library itself: it loads only into Python, and Pyomo runs Ipopt
//! as a program of its own. The command is the same binary as elsewhere, so it starts without Python.
//! maturin builds one library, but packs whatever is left in `OUT_DIR`.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    pyo3_build_config::add_extension_module_link_args();
    // `pyproject.toml` sets it.
    println!("cargo::rerun-if-env-changed=CHOLLA_BUILDS_WHEEL");
    if env::var_os("CHOLLA_BUILDS_WHEEL").is_some() {
        build_other_files()?;
    }
    Ok(())
}

fn build_other_files() -> Result<(), Box<dyn Error>> {
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    // A file that never exists makes this run every time. The inner build knows what has changed.
    println!("cargo::rerun-if-changed={}", out.join("always").display());
    // The outer build holds the lock of its own folder.
    let (folder, profile) = (out.join("build"), env::var("PROFILE")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--package", "cholla-ipopt", "--package", "cholla-cli"])
        // That leaves METIS out, since one of its headers is LGPL.
        .args(["--no-default-features", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .status()?;
    if !status.success() {
        return Err("the library for Ipopt or the command did not build".into());
    }
    let (library, command) = match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "windows" => ("cholla_ipopt.dll", "cholla.exe"),
        "macos" => ("libcholla_ipopt.dylib", "cholla"),
        _ => ("libcholla_ipopt.so", "cholla"),
    };
    // An installer puts what a wheel has in this folder on the path.
    let scripts = out.join(concat!("cholla-", env!("CARGO_PKG_VERSION"), ".data/scripts"));
    fs::create_dir_all(&scripts)?;
    let built = folder.join(target).join(profile);
    fs::copy(built.join(library), out.join(library))?;
    fs::copy(built.join(command), scripts.join(command))?;
    Ok(())
}

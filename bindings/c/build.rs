//! Records in the shared library the name under which it is installed.

use std::env;

fn main() -> Result<(), env::VarError> {
    let major = env!("CARGO_PKG_VERSION_MAJOR");
    if env::var("CARGO_CFG_TARGET_VENDOR")? == "apple" {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libcholla.{major}.dylib");
    } else if env::var_os("CARGO_CFG_UNIX").is_some() {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcholla.so.{major}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

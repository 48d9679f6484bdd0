//! The `cholla` binary under another name. Cargo builds a binary for tests only within their own package.

fn main() -> std::process::ExitCode {
    cholla_cli::main()
}

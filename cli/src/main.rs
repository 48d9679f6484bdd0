//! The `cholla` binary.

fn main() -> std::process::ExitCode {
    cholla_cli::main()
}

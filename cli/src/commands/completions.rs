//! `cholla completions`: a script with which a shell completes commands, options and their values.

use crate::report::Report;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that makes a shell complete cholla's commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla completions bash > ~/.local/share/bash-completion/completions/cholla
  cholla completions zsh > ~/.zfunc/_cholla
  cholla completions fish > ~/.config/fish/completions/cholla.fish
  cholla completions powershell >> $PROFILE")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(&self) -> Report {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::Arguments::command(),
            "cholla",
            &mut script,
        );
        let script = String::from_utf8_lossy(&script);
        let mut report = Report::default();
        report.key("shell", self.shell.to_string()).key("script", &*script);
        report.bare_line(script.trim_end());
        report
    }
}

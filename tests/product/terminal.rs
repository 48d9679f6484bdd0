//! The command line at a terminal: the progress bar, Ctrl-C, completions and a warning.

use crate::program::{Folder, Outcome};
use std::process::Command;

#[test]
fn the_wrong_triangle_gives_a_warning() {
    let folder = Folder::new();
    for command in ["solve", "analyze", "info", "report -o page.html", "modes --count 1"] {
        for (file, right, wrong) in
            [("clean.mtx", "lower", "upper"), ("upper.mtx", "upper", "lower")]
        {
            let run = |triangle| folder.run(&format!("{command} {file} --triangle {triangle}"));
            let said = run(wrong).succeeds().stderr.clone();
            assert_eq!(said.matches(&format!("only the {right} triangle")).count(), 1, "{said}");
            assert_eq!(run(right).succeeds().stderr, "");
        }
    }
    for file in ["general.mtx", "single.mtx"] {
        assert_eq!(folder.run(&format!("solve {file} --triangle upper")).succeeds().stderr, "");
    }
}

#[test]
fn each_shell_has_a_script_for_completions() {
    let folder = Folder::new();
    for shell in ["zsh", "fish", "elvish", "powershell", "bash"] {
        let outcome = folder.run(&format!("completions {shell}"));
        assert!(outcome.succeeds().stdout.contains("memory-limit"), "{outcome:?}");
    }
    folder.run("completions csh").fails(2, &["bash"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn bash_completes_commands_options_and_values() {
    let folder = Folder::new();
    folder.write("script", &folder.run("completions bash").succeeds().stdout);
    let complete = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _cholla cholla "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (typed, expected) in
        [("rep", "report"), ("analyze --do", "--dot"), ("solve --triangle u", "upper")]
    {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete]).arg(folder.path("script")).arg("cholla").args(typed.split(' '));
        assert_eq!(Outcome::of(&mut bash).succeeds().stdout.trim(), expected);
    }
}

#[cfg(unix)]
mod unix {
    use super::*;
    use std::fs::File;
    use std::io::{Read, Write};
    use std::net::TcpListener;
    use std::os::fd::FromRawFd;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Stdio};
    use std::ptr::null_mut;
    use std::sync::mpsc::{Receiver, channel};
    use std::thread;
    use std::time::{Duration, Instant};

    /// It only turns a hang into a failure.
    const PATIENCE: Duration = Duration::from_secs(120);

    /// A command that is ended if the test fails.
    struct Running(Child);

    impl Drop for Running {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }

    impl Running {
        /// `action` is what the process does about `signal` when it starts.
        fn start(mut command: Command, signal: i32, action: libc::sighandler_t) -> Self {
            crate::program::set_signal_action(&mut command, signal, action);
            Self(command.stdout(Stdio::null()).spawn().unwrap())
        }

        /// The signal that ended it after it was sent this one, if any did.
        fn signal(mut self, signal: i32) -> Option<i32> {
            // SAFETY: the child has not been waited for, so the number is still its own.
            assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
            wait_until(|| self.0.try_wait().unwrap().is_some());
            self.0.wait().unwrap().signal()
        }
    }

    fn wait_until(mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(start.elapsed() < PATIENCE);
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Starts a command whose standard error is a terminal, and passes on what that is sent.
    fn at_a_terminal(mut command: Command) -> (Running, Receiver<Vec<u8>>) {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: it writes two descriptors, which nothing else owns, and the rest may be null.
        let (mut ours, theirs) = unsafe {
            assert_eq!(
                libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut()),
                0
            );
            (File::from_raw_fd(ours), File::from_raw_fd(theirs))
        };
        command.env("TERM", "xterm").stderr(theirs);
        let (sender, receiver) = channel();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = ours.read(&mut buffer) {
                sender.send(buffer[..count].to_vec()).ok();
            }
        });
        (Running::start(command, libc::SIGINT, libc::SIG_DFL), receiver)
    }

    /// What a terminal is sent, until it has `text`.
    fn sent_until(terminal: &Receiver<Vec<u8>>, text: &str) -> String {
        let mut sent = Vec::new();
        while !String::from_utf8_lossy(&sent).contains(text) {
            let more = terminal.recv_timeout(PATIENCE);
            sent.extend(more.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&sent))));
        }
        String::from_utf8_lossy(&sent).into()
    }

    #[test]
    fn long_work_has_a_bar_only_at_a_terminal() {
        let folder = Folder::new();
        // It is quick to plan, and takes many seconds to factor.
        folder.run("generate trefethen 14000 -o a.mtx").succeeds();
        let long = || folder.command("solve a.mtx --ordering natural --threads 1");
        let mut to_a_file = long();
        to_a_file.stderr(File::create(folder.path("errors")).unwrap());
        let unseen = Running::start(to_a_file, libc::SIGINT, libc::SIG_DFL);

        let start = Instant::now();
        let (seen, terminal) = at_a_terminal(long());
        terminal.recv_timeout(PATIENCE).unwrap();
        assert!(start.elapsed() >= Duration::from_secs(1), "a bar in the first second");
        sent_until(&terminal, "factorization");
        let sent = sent_until(&terminal, " left");
        assert!(sent.contains("%, ") && sent.contains('░'), "{sent}");
        assert_eq!([seen, unseen].map(|run| run.signal(libc::SIGINT)), [Some(libc::SIGINT); 2]);
        assert_eq!(folder.read("errors"), "");
    }

    #[test]
    fn a_message_takes_the_place_of_the_bar() {
        let (folder, server) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (_fetch, terminal) = at_a_terminal(fetch(&folder, &server));
        let mut connection = begin_answer(&server);
        thread::sleep(Duration::from_secs(1));
        wait_until(|| connection.write_all(b"x").is_ok() && terminal.try_recv().is_ok());
        drop(connection);
        let sent = sent_until(&terminal, "error: ");
        assert!(sent.contains("\x1b[2Kerror: "), "{sent:?}");
    }

    fn fetch(folder: &Folder, server: &TcpListener) -> Command {
        let address = server.local_addr().unwrap();
        let mut command =
            folder.command(&format!("fetch A/b --cache cache --mirror http://{address}"));
        command.env("NO_PROXY", "*").env("no_proxy", "*");
        command
    }

    /// Takes a request, and sends only the start of the answer.
    fn begin_answer(server: &TcpListener) -> std::net::TcpStream {
        let (mut connection, mut request) = (server.accept().unwrap().0, Vec::new());
        while !request.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            connection.read_exact(&mut byte).unwrap();
            request.extend(byte);
        }
        connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\nstart").unwrap();
        connection
    }

    fn files_in(folder: &Folder, name: &str) -> Vec<(String, u64)> {
        let entries = std::fs::read_dir(folder.path(name)).unwrap().map(Result::unwrap);
        let size = |entry: &std::fs::DirEntry| entry.metadata().map_or(0, |found| found.len());
        entries.map(|entry| (entry.file_name().into_string().unwrap(), size(&entry))).collect()
    }

    #[test]
    fn a_signal_during_a_write_leaves_the_old_file_and_no_other() {
        let folder = Folder::new();
        std::fs::create_dir(folder.path("out")).unwrap();
        let interrupted = |size: usize, signal, action| {
            folder.write("out/a.mtx.bz2", "old");
            let command = folder.command(&format!("generate poisson2d {size} -o out/a.mtx.bz2"));
            let writer = Running::start(command, signal, action);
            wait_until(|| files_in(&folder, "out").iter().any(|file| file.1 > 3));
            writer.signal(signal)
        };
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            assert_eq!(interrupted(500, signal, libc::SIG_DFL), Some(signal));
            assert_eq!(files_in(&folder, "out"), [("a.mtx.bz2".into(), 3)]);
        }
        // As under `nohup`.
        assert_eq!(interrupted(200, libc::SIGHUP, libc::SIG_IGN), None);
        assert_eq!(folder.run("info out/a.mtx.bz2 --json").json()["rows"], 40_000);
    }

    #[test]
    fn ctrl_c_ends_a_wait_for_a_pipe_or_a_server() {
        let (folder, server) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let download = Running::start(fetch(&folder, &server), libc::SIGINT, libc::SIG_DFL);
        let _connection = begin_answer(&server);
        assert_eq!(download.signal(libc::SIGINT), Some(libc::SIGINT));
        assert_eq!(files_in(&folder, "cache/A"), []);

        Outcome::of(Command::new("mkfifo").arg(folder.path("pipe"))).succeeds();
        let command = folder.command("generate poisson2d 300 -o pipe");
        let writer = Running::start(command, libc::SIGINT, libc::SIG_DFL);
        let mut pipe = File::open(folder.path("pipe")).unwrap();
        pipe.read_exact(&mut [0]).unwrap();
        assert_eq!(writer.signal(libc::SIGINT), Some(libc::SIGINT));
    }
}

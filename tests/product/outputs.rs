//! Where outputs go, and what their names promise.

#![cfg(unix)]

use crate::program::{BINARY, Folder, Outcome};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

/// Each takes the name of an output next, and has all the inputs that it can.
const COMMANDS: [&str; 14] = [
    "solve a --rhs b --ordering p -o",
    "solve a --rhs b --analysis s --trace",
    "solve a --rhs b --singular --null-space",
    "solve s --rhs b -o",
    "factor a --ordering p -o",
    "analyze a --analysis s -o",
    "analyze a --ordering p --dot",
    "report a --ordering p -o",
    "bench a --ordering p --repeat 1 --trace",
    "inverse a --ordering p -o",
    "schur a --keep p -o",
    "kron pair a m m a --ordering p -o",
    "modes a --mass m --count 1 -o",
    "evolve a --mass m --initial b --time 1 -o",
];

/// A system whose solution is (1, 2), with each factor exact.
fn folder() -> Folder {
    let folder = Folder::new();
    for (name, text) in
        [("a", "4 0\n0 16\n"), ("m", "1 0\n0 1\n"), ("b", "4\n32\n"), ("p", "2\n1\n")]
    {
        folder.write(name, text);
    }
    folder.run("factor a -o s").succeeds();
    folder
}

fn shell(folder: &Folder, script: &str) -> Outcome {
    let mut command = Command::new("sh");
    Outcome::of(command.args(["-c", script]).env("C", BINARY).current_dir(folder.path("")))
}

const X: &str = "%%MatrixMarket matrix array real general\n2 1\n1\n2\n";

#[test]
fn no_output_replaces_an_input_under_any_name() {
    let (folder, inputs) = (folder(), ["a", "m", "b", "p", "s"]);
    let contents = || inputs.map(|name| fs::read(folder.path(name)).unwrap());
    let before = contents();
    symlink(".", folder.path("here")).unwrap();
    for name in inputs {
        symlink(name, folder.path(&format!("soft-{name}"))).unwrap();
        fs::hard_link(folder.path(name), folder.path(&format!("hard-{name}"))).unwrap();
    }
    for command in COMMANDS {
        // The result alone may replace the vector.
        let is_kept =
            |word: &&str| inputs.contains(word) && (*word != "b" || !command.ends_with("-o"));
        for name in command.split(' ').filter(is_kept) {
            for start in ["", "here/", "soft-", "hard-"] {
                folder.run(&format!("{command} {start}{name}")).fails(2, &["an input"]);
            }
        }
    }
    for script in
        ["$C solve - -o a <a", "$C solve a --rhs b -o - >>b", "$C convert a -o /dev/stdout >>a"]
    {
        shell(&folder, script).fails(2, &["an input"]);
    }
    assert_eq!(contents(), before);

    // A method's name is no file, even if there is one of that name.
    folder.write("amd", "");
    folder.run("solve a --ordering amd -o amd").succeeds();
}

#[test]
fn two_outputs_share_no_file() {
    let folder = folder();
    symlink("new", folder.path("link")).unwrap();
    for pair in
        ["solve a -o @ --trace", "solve a --singular -o @ --null-space", "analyze a -o @ --dot"]
    {
        for (one, other) in [("new", "link"), ("link", "./new"), ("-", "/dev/stdout")] {
            folder.run(&format!("{} {other}", pair.replace('@', one))).fails(2, &["both"]);
        }
        folder.run(&format!("{} /dev/null", pair.replace('@', "/dev/null"))).succeeds();
    }
    assert!(!folder.path("new").exists());
    folder.run("solve a -o /dev/fd/1 --json").fails(2, &["both"]);
    shell(&folder, "$C solve a -o x --json >x").fails(2, &["both"]);
}

#[test]
fn an_open_descriptor_is_written_where_it_stands() {
    let folder = folder();
    symlink("/dev/stdout", folder.path("link")).unwrap();
    let mut names = vec![
        ("/dev/stdout", 1),
        ("link", 1),
        ("/dev/fd/1", 1),
        ("/dev/stderr", 2),
        ("/dev/fd/3", 3),
    ];
    if cfg!(target_os = "linux") {
        names.push(("/proc/self/fd/3", 3));
    }
    for (name, number) in names {
        for (redirection, kept) in [(">", ""), (">>", "old\n")] {
            folder.write("log", "old\n");
            let steps = format!(
                "echo before >&{number}; $C solve a --rhs b -o {name}; echo after >&{number}"
            );
            shell(&folder, &format!("({steps}) {number}{redirection}log")).succeeds();
            assert_eq!(folder.read("log"), format!("{kept}before\n{X}after\n"), "{name}");
        }
    }
    assert_eq!(folder.run("solve a --rhs b -o /dev/stdout").succeeds().stdout, X);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Outcome::of(folder.command("solve a -o /dev/stdout").stdout(writer)).succeeds();
}

#[test]
fn a_named_pipe_and_a_link_stay_what_they_are() {
    let folder = folder();
    let script = "mkfifo pipe; cat pipe >got & $C solve a --rhs b -o pipe; wait; test -p pipe";
    shell(&folder, script).succeeds();
    assert_eq!(folder.read("got"), X);

    symlink("x.mtx", folder.path("latest")).unwrap();
    folder.run("solve a --rhs b -o latest").succeeds();
    assert!(folder.path("latest").is_symlink());
    assert_eq!(folder.read("x.mtx"), X);
    for target in ["y.npy", "y.mat", "y.mtx.gz"] {
        symlink(target, folder.path(&format!("{target}-link"))).unwrap();
        folder.run(&format!("solve a -o {target}-link")).fails(2, &["link", "promises"]);
    }
    symlink("y.npz", folder.path("sparse")).unwrap();
    folder.run("inverse a -o sparse").fails(2, &["link", "promises"]);
    symlink("loop", folder.path("loop")).unwrap();
    folder.run("solve a -o loop").fails(1, &["loop"]);
}

#[test]
fn a_name_that_promises_another_format_is_refused() {
    let folder = folder();
    let others = ["convert a -o", "generate poisson2d 2 -o"];
    let everywhere = COMMANDS.iter().chain(&others).flat_map(|command| {
        ["x.h5", "x.MAT", "x.xlsx", "x.tar.gz", "x.mtx.xz", "x.rsa"].map(|name| (*command, name))
    });
    let own = [
        ("convert a -o", "x.csv"),
        ("solve a -o", "x.npz"),
        ("inverse a --diagonal -o", "x.npz"),
        ("generate poisson2d 2 -o", "x.npy"),
        ("inverse a -o", "x.csv.gz"),
        ("factor a -o", "x.mtx"),
        ("analyze a --dot", "x.svg"),
        ("report a -o", "x.pdf"),
        ("solve a --trace", "x.csv"),
        ("solve a -o", "x.json"),
        ("solve a -o", "x.cholla"),
    ];
    for (command, name) in everywhere.chain(own) {
        folder.run(&format!("{command} {name}")).fails(2, &[name, "promises", "end the name in"]);
        assert!(!folder.path(name).exists());
    }

    let (a, path) = (cholla::generate::poisson2d::<f64>(2).unwrap(), folder.path("x.npz"));
    for outcome in [
        cholla::io::write_dense(&path, &[1.0]),
        cholla::io::write_matrix(path.with_extension("npy"), &a, cholla::io::Symmetry::Symmetric),
        cholla::Cholesky::new(&a).unwrap().save(&path),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), cholla::ErrorKind::Usage);
    }
}

#[test]
fn numpys_format_and_tabs_are_written_truly() {
    let folder = folder();
    folder.write("real", "4 12\n32 64\n");
    folder.write("complex", "4+12j\n32+64j\n");
    let doubles = |numbers: [f64; 4]| numbers.map(f64::to_le_bytes).concat();
    for (options, kind, columns, numbers) in [
        ("real", "<f8", 2, doubles([1.0, 2.0, 3.0, 4.0])),
        ("complex", "<c16", 1, doubles([1.0, 3.0, 2.0, 4.0])),
        ("real --precision single", "<f4", 2, [1f32, 2.0, 3.0, 4.0].map(f32::to_le_bytes).concat()),
    ] {
        folder.run(&format!("solve a --rhs {options} -o x.npy")).succeeds();
        let header =
            format!("{{'descr': '{kind}', 'fortran_order': True, 'shape': (2, {columns}), }}");
        let expected =
            [b"\x93NUMPY\x01\0\x76\0", format!("{header:117}\n").as_bytes(), &numbers].concat();
        assert_eq!(fs::read(folder.path("x.npy")).unwrap(), expected);
    }
    folder.run("solve a --rhs real -o x.tsv").succeeds();
    assert_eq!(folder.read("x.tsv"), "1\t3\n2\t4\n");
}

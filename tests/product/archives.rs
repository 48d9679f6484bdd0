//! Files that hold more than one matrix, or more than numbers: each option takes its own part, and
//! no command loses another.

use crate::program::{Folder, array_values, assert_all_close, figure};
use flate2::{Compression, write::GzEncoder};

const K: &str = "%%MatrixMarket matrix array real symmetric\n2 2\n2\n-1\n2\n";
const M: &str = "%%MatrixMarket matrix array real symmetric\n2 2\n4\n0\n4\n";
/// K·(2, 1).
const B: &str = "%%MatrixMarket matrix array real general\n2 1\n3\n0\n";

fn pack(folder: &Folder, name: &str, members: &[(&str, &str)]) {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    folder.write(name, archive.into_inner().unwrap().finish().unwrap());
}

/// K, with a fifth line of the header and the lines of its right-hand sides, if any.
fn boeing(right_hand_sides: Option<(&str, &str)>) -> String {
    let (kind, numbers) = right_hand_sides.unwrap_or_default();
    let count = numbers.lines().count();
    format!(
        "Two springs, 50% # by Somebody       KEY\n{} 1 1 1 {count}\nRSA 2 2 3 0\n\
         (3I2) (3I2) (3F5.1) (3F4.1)\n{kind} 1 3 4\n 1 2 2\n  2.0 -1.0  2.0\n{numbers}",
        3 + count
    )
}

fn result(folder: &Folder, arguments: &str) -> Vec<f64> {
    array_values(&folder.run(&format!("{arguments} -o -")).succeeds().stdout)
}

#[test]
fn an_archive_gives_each_option_its_own_member() {
    let folder = Folder::new();
    let mut members = [("p/p.mtx", K), ("p/p_B.mtx", M), ("p/p_b.mtx", B), ("p/p_M.mtx", M)];
    for _ in 0..members.len() {
        members.rotate_left(1);
        pack(&folder, "p.tar.gz", &members);
        folder.run("factor p.tar.gz -o f").succeeds();
        for command in
            ["solve p.tar.gz", "solve f", "solve p.tar.gz --method normal", "kron sum p.tar.gz"]
        {
            let x = result(&folder, &format!("{command} --rhs p.tar.gz"));
            assert_all_close(&x, &[2.0, 1.0], command);
        }
        let modes = folder.run("modes p.tar.gz --mass p.tar.gz --count 1 --json").json();
        assert_all_close(&[modes["eigenvalues"][0].as_f64().unwrap()], &[0.25], "the lowest mode");
    }
}

#[test]
fn the_matrix_of_an_archive_stands_for_nothing_else() {
    let folder = Folder::new();
    folder.write("k.mtx", K);
    pack(&folder, "k.tar.gz", &[("k/k.mtx", K)]);
    pack(&folder, "p.tar.gz", &[("p/p.mtx", K), ("p/p_b.mtx", B)]);
    for (arguments, word) in [
        ("solve k.tar.gz --rhs ./k.tar.gz", "_b.mtx"),
        ("solve k.mtx --rhs k.tar.gz", "_b.mtx"),
        ("modes p.tar.gz --mass p.tar.gz --count 1", "_M.mtx"),
        ("evolve k.mtx --initial p.tar.gz --time 1", "unpacked"),
        ("solve k.mtx --ordering p.tar.gz", "one column"),
        ("schur k.mtx --keep p.tar.gz -o -", "one column"),
    ] {
        folder.run(arguments).fails(4, &[".tar.gz", word]);
    }

    // The collection often keeps a mass matrix in an archive of its own.
    pack(&folder, "m.tar.gz", &[("m/m.mtx", M)]);
    let modes = folder.run("modes k.tar.gz --mass m.tar.gz --count 1 --json").json();
    assert_all_close(&[modes["eigenvalues"][0].as_f64().unwrap()], &[0.25], "the lowest mode");
    pack(&folder, "b.tar.gz", &[("b/b.mtx", B)]);
    assert_all_close(&result(&folder, "solve k.mtx --rhs b.tar.gz"), &[2.0, 1.0], "a vector");
}

#[test]
fn a_harwell_boeing_file_gives_its_right_hand_sides() {
    let folder = Folder::new();
    for part in [
        ("F 2 0\n", " 3.0 0.0 0.0\n  30\n"),
        ("FGX 2 0\n", " 3.0 0.0 0.0\n 3.0\n 9.0 9.0 9.0\n 9.0\n 2.0 1.0 1.0\n 2.0\n"),
        ("M 2 2\n", " 1 2 3\n 1 2\n 3.0 3.0\n"),
    ] {
        folder.write("a.rsa", boeing(Some(part)));
        assert_all_close(
            &result(&folder, "solve a.rsa --rhs a.rsa"),
            &[2.0, 1.0, 1.0, 2.0],
            part.0,
        );
        folder.run("evolve a.rsa --initial a.rsa --time 1").fails(4, &["a.rsa", "vectors"]);
    }
    folder.write("a.rsa", boeing(None));
    folder.run("solve a.rsa --rhs a.rsa").fails(4, &["a.rsa", "no right-hand side"]);
    folder.run("modes a.rsa --mass a.rsa --count 1").fails(4, &["a.rsa", "no mass"]);
}

#[test]
fn no_output_replaces_a_file_with_several_parts() {
    let folder = Folder::new();
    folder.write("k.mtx", K);
    for name in ["p.tar.gz", "p.gz", "p"] {
        pack(&folder, name, &[("p/p.mtx", K), ("p/p_b.mtx", B)]);
    }
    folder.write("h", boeing(Some(("F 1 0\n", " 3.0 0.0\n"))));
    for name in ["p.tar.gz", "p.gz", "p", "h"] {
        let before = std::fs::read(folder.path(name)).unwrap();
        for start in ["convert @", "solve k.mtx --rhs @", "solve k.mtx", "generate poisson2d 2"] {
            let arguments = format!("{start} -o @").replace('@', name);
            folder.run(&arguments).fails(2, &[name, "lost"]);
        }
        assert!(cholla::io::write_dense(folder.path(name), &[1.0]).is_err());
        assert_eq!(std::fs::read(folder.path(name)).unwrap(), before);
    }
}

#[test]
fn converting_keeps_every_comment_title_and_label() {
    let folder = Folder::new();
    let comments = |name: &str| {
        let entries =
            figure(&folder.run(&format!("convert {name} -o c.mtx --json")).json(), "entries");
        let once = std::fs::read(folder.path("c.mtx")).unwrap();
        let again = folder.run("convert c.mtx -o c.mtx --json").json();
        assert_eq!(figure(&again, "entries"), entries);
        assert!(std::fs::read(folder.path("c.mtx")).unwrap() == once, "{name} changed again");
        let lines = once.split_inclusive(|&byte| byte == b'\n').skip(1);
        lines.take_while(|line| line.starts_with(b"%")).collect::<Vec<_>>().concat()
    };

    // More than one block of the reader, before the numbers and among them.
    let long: String = (0..20_000).map(|line| format!("%  licence, line {line}\n")).collect();
    let banner = "%%MatrixMarket matrix array real general";
    let text = format!("# first\n{banner} % beside\n%\n{long}2 1\n1 % one\n{long}2\n%");
    folder.write("a", [text.as_bytes(), b"Andr\xe9\n"].concat());
    let expected = format!("% first\n% beside\n%\n{long}% one\n{long}%");
    assert!(comments("a") == format!("{expected}André\n").as_bytes());

    let title = "% Two springs, 50% # by Somebody       KEY\n";
    folder.write("a", boeing(None));
    assert_eq!(comments("a"), title.as_bytes());
    pack(&folder, "a", &[("p/p.rb", &boeing(None)), ("p/p.txt", "% author: Somebody\n")]);
    assert_eq!(comments("a"), format!("{title}% author: Somebody\n").as_bytes());

    folder.write("a", "Survey #4\n,load\nroof,1 # estimated\nwall,2\n");
    let expected = "% Survey #4\n% ,load\n% estimated\n% The labels of the rows:\n% roof\n% wall\n";
    assert_eq!(String::from_utf8(comments("a")).unwrap(), expected);
    folder.write("a", ",load\n0,1\n1,2\n");
    assert_eq!(comments("a"), b"% ,load\n");
}

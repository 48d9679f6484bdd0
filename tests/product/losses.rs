//! Command lines that would quietly lose a file, a row or a right-hand side.

use crate::program::{Folder, figure};

#[test]
fn an_output_replaces_no_matrix_and_no_other_output() {
    let folder = Folder::new();
    let before = folder.read("clean.mtx");
    for command in ["solve", "factor", "analyze", "inverse", "report", "kron product"] {
        folder.run(&format!("{command} clean.mtx -o ./clean.mtx")).fails(2, &["-o", "an input"]);
    }
    folder.run("analyze clean.mtx --dot clean.mtx").fails(2, &["--dot", "an input"]);
    assert_eq!(folder.read("clean.mtx"), before);
    folder.run("solve clean.mtx --singular --null-space ./x.mtx -o x.mtx").fails(2, &["both"]);

    folder.run("solve clean.mtx --rhs b.txt -o x.txt").succeeds();
    folder.run("solve clean.mtx --rhs b.txt -o b.txt").succeeds();
    assert_eq!(folder.read("b.txt"), folder.read("x.txt"));
}

#[test]
fn a_mistyped_first_row_is_not_taken_for_a_title() {
    let folder = Folder::new();
    let keep = |text: &str| {
        folder.write("k.txt", text);
        folder.run("schur clean.mtx --keep k.txt -o s.mtx --json")
    };
    for first in ["l3", "row\nl3", "rows 3", "[3", "３"] {
        keep(&format!("{first}\n1\n2\n")).fails(4, &["k.txt", "mistyped"]);
    }
    for text in ["row\n1\n2\n", "# part 3\n1\n2\n", ",0\n0,1\n1,2\n"] {
        assert_eq!(figure(&keep(text).json(), "kept"), 2.0);
    }
}

#[test]
fn no_command_writes_zeros_for_a_solution_that_underflowed() {
    let folder = Folder::new();
    folder.write("a", "2e100 -1e100\n-1e100 2e100\n");
    folder.write("b", "0 1 1e-300\n0 1 1e-300\n");
    let a = cholla::io::read_matrix::<f64>(folder.path("a")).unwrap();
    cholla::Cholesky::new(&a).unwrap().save(folder.path("without_matrix")).unwrap();
    for command in
        ["kron sum a", "kron product a", "solve a --method normal", "solve without_matrix"]
    {
        folder.run(&format!("{command} --rhs b -o x")).fails(4, &["underflows"]);
    }
    for method in ["", "--method ldlt", "--method pcg", "--singular"] {
        let outcome = folder.run(&format!("solve a --rhs b -o x {method}"));
        assert!(matches!(outcome.status, Some(4 | 6)), "{outcome:#?}");
    }
    assert!(!folder.path("x").exists());

    // Zero is the right fit to what is orthogonal to every column.
    folder.write("a", "1\n1\n");
    folder.write("b", "1\n-1\n");
    folder.run("solve a --method normal --rhs b -o x.txt").succeeds();
    assert_eq!(folder.read("x.txt").trim().parse(), Ok(0.0));
}

//! Files as Windows, spreadsheets, MATLAB, R and Fortran save them, through every option that reads one.

use crate::program::{Folder, Outcome, array_values, assert_all_close};

/// Rewrites lines of whole numbers, which are parted by blanks. A banner stays as it is.
type Form = fn(&str) -> Vec<u8>;

fn recast(text: &str, separator: &str, ending: &str, number: fn(&str) -> String) -> String {
    let line = |line: &str| match line.starts_with('%') {
        true => format!("{line}{ending}"),
        false => line.split(' ').map(number).collect::<Vec<_>>().join(separator) + ending,
    };
    text.lines().map(line).collect()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
}

/// Under a header, with a label before each line.
fn labelled(text: &str, name: &str, separator: &str, label: fn(usize) -> String) -> String {
    let width = text.lines().next().unwrap().split(' ').count();
    let line = |(row, line): (usize, &str)| label(row) + separator + &line.replace(' ', separator);
    let lines: Vec<_> = text.lines().enumerate().map(line).collect();
    format!("{}\n{}\n", name.repeat(width), lines.join("\n"))
}

const OF_ANY_FILE: [(&str, Form); 7] = [
    ("Notepad", |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")).into()),
    ("PowerShell", |text| utf16(text, u16::to_le_bytes)),
    ("big-endian UTF-16", |text| utf16(text, u16::to_be_bytes)),
    ("DOS", |text| format!("{}\x1a", text.replace('\n', "\r\n")).into()),
    ("Excel for Mac, text", |text| recast(text, "\t", "\t\r", str::to_owned).into()),
    ("save -ascii", |text| recast(text, "", "\r\n", |n| format!("   {n}.0000000e+00")).into()),
    ("Fortran", |text| recast(text, "", "  \n", |n| format!("{n:>9}0.00D-01  ")).into()),
];

const OF_COLUMNS: [(&str, Form); 7] = [
    ("writematrix", |text| recast(text, ",", "\r\n", str::to_owned).into()),
    ("German Excel", |text| {
        let rows = recast(text, ";", ";\r\n", |n| format!("{n},00"));
        [b"sep=;\r\nL\xe4nge\r\n;;\r\n", rows.as_bytes(), b";;\r\n"].concat()
    }),
    ("Export-Csv", |text| recast(text, ",", "\r\n", |n| format!("\"{n}\"")).into()),
    ("Fortran, wide exponents", |text| recast(text, ", ", "\n", |n| format!(" {n}0.-001")).into()),
    ("Fortran, complex", |text| recast(text, "", "\n", |n| format!(" ( {n}.0 , 0.0 )")).into()),
    ("write.table", |text| labelled(text, "\"x\" ", " ", |row| format!("\"{row}\"")).into()),
    ("pandas, tabs", |text| labelled(text, "\ta load", "\t", |row| row.to_string()).into()),
];

const MARKET: &str =
    "%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n1 1 5\n2 1 -1\n2 2 4\n3 2 1\n3 3 3\n";
const DENSE: &str = "5 -1 0\n-1 4 1\n0 1 3\n";

/// Each has a file of every kind that it takes: matrices A and M, columns B, an ordering P and rows K.
const COMMANDS: [&str; 12] = [
    "solve A --rhs B --ordering P -o -",
    "solve f.cholla --rhs B -o -",
    "solve A --rhs B --method normal -o -",
    "factor A --ordering P -o g.cholla --json",
    "analyze A --ordering P --json",
    "report A --ordering P -o report.html --json",
    "bench A --ordering P --repeat 1 --json",
    "inverse A --ordering P -o -",
    "schur A --keep K --ordering P -o -",
    "kron sum A M --rhs C -o -",
    "modes A --mass M --count 1 --ordering P -o -",
    "evolve A --mass M --initial B --time 1 -o -",
];

/// The numbers that each command gives on files in this form, whose names have blanks.
fn results(folder: &Folder, matrix: &str, form: Form) -> Vec<Vec<f64>> {
    let mass = matrix.replace("-1", "2");
    let nine = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
    let files = [
        ("A", matrix),
        ("M", &mass),
        ("B", "1 -2\n3 4\n5 6\n"),
        ("C", nine),
        ("P", "2\n3\n1\n"),
        ("K", "3 1\n"),
    ];
    let name = |word: &str| match files.iter().any(|file| file.0 == word) {
        true => format!("my {word} (é).TXT"),
        false => word.into(),
    };
    files.iter().for_each(|(word, text)| folder.write(&name(word), form(text)));
    let run = |command: &str| {
        let outcome = Outcome::of(folder.command("").args(command.split(' ').map(name)));
        assert_eq!(outcome.stderr.matches("warning").count(), 0, "{outcome:#?}");
        if command.ends_with("--json") {
            let report = outcome.json();
            return ["n", "nnz_l", "log_det"].iter().flat_map(|key| report[key].as_f64()).collect();
        }
        // The real parts, of a result that may be complex.
        let text = &outcome.succeeds().stdout;
        let imaginary = usize::from(text.contains("complex"));
        let lines = crate::program::numeric_lines(text);
        lines[1..].iter().flat_map(|line| line[..line.len() - imaginary].to_vec()).collect()
    };
    COMMANDS.into_iter().chain(["info A --json", "convert B -o -"]).map(run).collect()
}

#[test]
fn every_command_reads_every_form_as_it_does_a_clean_file() {
    let folder = Folder::new();
    folder.write("a.mtx", MARKET);
    folder.run("factor a.mtx -o f.cholla").succeeds();
    for (matrix, forms) in [(MARKET, OF_ANY_FILE), (DENSE, OF_COLUMNS)] {
        let clean = results(&folder, matrix, |text| text.into());
        assert_all_close(&clean[0][..3], &[15.0 / 52.0, 23.0 / 52.0, 79.0 / 52.0], "x");
        for (name, form) in forms {
            for (found, expected) in results(&folder, matrix, form).iter().zip(&clean) {
                assert_all_close(found, expected, name);
            }
        }
    }
}

#[test]
fn a_form_that_cannot_be_trusted_is_refused_with_its_cause() {
    let folder = Folder::new();
    let (rhs, keep) = ("solve clean.mtx --rhs f", "schur clean.mtx --keep f -o -");
    let market = "%%MatrixMarket matrix coordinate real general\n";
    for (command, text, status, words) in [
        (rhs, "1\n2\n1.#INF\n4\n", 3, "`1.#INF`"),
        (rhs, "1\n2\n-1,#IND\n4\n", 3, "line 3"),
        (rhs, "1\n2\n3 %\n4\n", 3, "`%`"),
        (rhs, "5 % \n6 % \n7 % \n8 % \n", 3, "`%`"),
        (rhs, "\"x\"\n\"1\" 1,5\n\"2\" -2,25\n\"3\" 4\n\"4\" 4\n", 3, "line 3"),
        (rhs, "1,5 2,5\n1,5 2,5\n", 3, "decimal point"),
        (rhs, "1,5;2\n1,5\n1,5;2\n1,5;2\n", 3, "line 2"),
        (rhs, "1,5\n2\n3,5\n4,5\n", 3, "decimal marks"),
        (rhs, "1\n\"(1,234)\"\n3\n4\n", 3, "line 2"),
        (rhs, "   1.0   2.0   3.0\n   4.0\n", 3, "wraps"),
        (rhs, "   1.0e+03 *\n\n   1.0\n   2.0\n   3.0\n   4.0\n", 3, "`*`"),
        (rhs, " 4*1.0\n", 3, "`4*1.0`"),
        (rhs, "PK\x03\x04\x14\0", 3, "workbook"),
        (rhs, "1\0\r\0\n\0", 3, "UTF-16"),
        (keep, "1\n#WERT!\n2\n", 3, "#WERT!"),
        (keep, ",0\n0,1\n1,\n2,3\n", 3, "line 3"),
        (keep, " ***\n   1\n", 4, "***"),
        (keep, "1\n1.2346e+05\n", 4, "all its digits"),
        ("convert f -o -", &format!("{market}200000 1 1\n1.2346e+05 1 1\n"), 3, "all its digits"),
        ("solve f", &format!("{market}1,1,1\n1,1,1\n"), 3, "blanks"),
        ("solve f", "1 1 4\n2 1 1\n1 2 1\n2 2 4\n", 3, "triplets"),
        ("analyze f", "1,1,4\n2,2,4\n", 3, "`2 2 2`"),
    ] {
        folder.write("f", text);
        folder.run(command).fails(status, &[words]);
    }
    folder.write("f", format!("{market}200000 1 2\n1e+05 1 1\n1.23456e+05 1 1\n"));
    assert!(folder.run("convert f -o -").succeeds().stdout.ends_with("100000 1 1\n123456 1 1\n"));
}

#[test]
fn two_columns_that_may_be_one_with_decimal_commas_get_a_warning() {
    let folder = Folder::new();
    for (header, warns) in [("", true), ("Load (kN, static)\n", true), ("a,b\n", false)] {
        folder.write("f", format!("{header}1,50\n-2,25\n"));
        let outcome = folder.run("convert f -o -");
        assert_eq!(array_values(&outcome.succeeds().stdout), [1.0, -2.0, 50.0, 25.0]);
        assert_eq!(outcome.stderr.contains("decimal marks"), warns, "{header}");
    }
}

#[test]
fn a_title_that_is_set_in_hides_no_column() {
    let folder = Folder::new();
    for text in [
        ",Loads\na,b\n1.,2\n3,4\n",
        "\tLoads\nx\ty\n1\t2\n3\t4\n",
        ",Loads\n,1,2\n,3,4\n",
        "\tLoad cases\n1 2\n3 4\n",
    ] {
        folder.write("f", text);
        assert_eq!(
            array_values(&folder.run("convert f -o -").succeeds().stdout),
            [1.0, 3.0, 2.0, 4.0]
        );
    }
}

#[test]
fn decimal_commas_beside_labels_are_kept_whole() {
    let folder = Folder::new();
    folder.write("f", "\"x\"\n\"1\" 4\n\"2\" 1,5\n");
    assert_eq!(array_values(&folder.run("convert f -o -").succeeds().stdout), [4.0, 1.5]);
}

#[test]
fn an_empty_cell_in_a_list_of_rows_is_refused_and_an_empty_row_around_it_is_not() {
    let folder = Folder::new();
    let keep = |text: &str| {
        folder.write("f", text);
        folder.run("schur clean.mtx --keep f -o s.mtx --json")
    };
    for (text, line) in [
        ("row\n1\n\"\"\n4\n", 3),
        ("row\n\"\"\n1\n4\n", 2),
        ("\"\"\n1\n4\n", 1),
        ("1\r\n4\r\n\" \"\r\n", 3),
        ("1;\n;\n4;\n", 2),
        (",row\n0,\n1,4\n", 2),
        ("\"\",\"x\"\n\"1\",\n\"2\",4\n", 2),
        ("1,,4\n", 1),
    ] {
        keep(text).fails(3, &[&format!("line {line}")]);
    }
    for text in ["1\n\n4\n", "row;\n;\n1;\n4;\n;\n", "\"Part\"\n\"\"\n\"row\"\n1\n4\n"] {
        assert_eq!(keep(text).json()["kept"], 2, "{text}");
    }
    folder.write("f", "1\n\"\"\n2\n3\n4\n");
    folder.run("solve clean.mtx --rhs f").fails(3, &["line 2", "empty cell"]);
}

#[test]
fn grouped_thousands_do_not_become_columns() {
    let folder = Folder::new();
    for text in [
        "1,234.5\n",
        "Load\n1,234.5\n-22,034.25\n",
        "1,234\n5,678\n",
        "1,234,567.5,\n7,654,321,\n",
        "1,23,456.5\n12,34,567.5\n",
        "999,5\n1.234,5\n",
        "Load in kN\n1 234.5\n2 345\n",
        "1,234.5\n12.5\n",
        "12.5\n1,234.5\n",
    ] {
        folder.write("f", text);
        folder.run("convert f -o -").fails(3, &["line", "thousands"]);
    }
    for (text, numbers) in [
        ("node,load\n1,234.5\n2,345.5\n", &[1.0, 2.0, 234.5, 345.5][..]),
        ("1,234.5\n2,34.5\n", &[1.0, 2.0, 234.5, 34.5]),
        ("1, 234.5\n", &[1.0, 234.5]),
        ("400,100.5\n100.5,300\n", &[400.0, 100.5, 100.5, 300.0]),
        ("400,100\n100,300\n", &[400.0, 100.0, 100.0, 300.0]),
        ("1 100\n2 200\n", &[1.0, 2.0, 100.0, 200.0]),
        ("1,200,300\n", &[1.0, 200.0, 300.0]),
    ] {
        folder.write("f", text);
        assert_eq!(array_values(&folder.run("convert f -o -").succeeds().stdout), numbers);
    }

    // What cholla writes is never in doubt.
    for numbers in [[1.0, 2.0, 234.5, 345.0], [1.234, 2.0, 5.0, 6.0], [1.0, 2.0, 5.0, 6.0]] {
        let x = cholla::DenseMatrix::from_vec(numbers.to_vec(), 2, 2).unwrap();
        for name in ["x.csv", "x.txt"] {
            cholla::io::write_dense(folder.path(name), &x).unwrap();
            let outcome = folder.run(&format!("convert {name} -o -"));
            assert_eq!(array_values(&outcome.succeeds().stdout), numbers);
            assert!(!outcome.stderr.contains("warning"));
        }
    }
}

#[test]
fn harwell_boeing_values_follow_fortrans_rules() {
    let folder = Folder::new();
    let convert = |format: &str, values: &str| {
        let head =
            format!("t\n3 1 1 1\nRSA 2 2 3 0\n(3I4) (3I4) {format}\n   1   3   4\n   1   2   2");
        folder.write("f", format!("{head}\n{values}\n"));
        folder.run("convert f -o -")
    };
    for (format, values) in [
        ("(3F6.2)", "   400  -150   3.0"),
        ("(3F4.3)", "4000-1.53000"),
        ("(2F6.2)", "400   -150\n300"),
        ("(1F6.1)", "    40\n   -15\n    30"),
        ("(3E8.2E2)", "   400E0  -15D+1   30+01"),
        ("(3G8.2)", "   0.4+1 -15E 01    3.q0"),
        ("(3E8.2)", "     4.0-.15E 01     3.0"),
        ("(1P,3E8.2)", "    4000   -15.0  3.0E00"),
        ("(-1P3F6.2)", "    40  -.15 300E0"),
        ("(3(2P,1X,F5.0))", "   400  -150  300."),
        ("(3(1PES8.1))", "     400 -1.5E+0     30."),
        // Fortran could not read these.
        ("(3E20.12)", "4 -1.5 3"),
        ("(2E20.12)", "4 -1.5\n3"),
    ] {
        let lines = crate::program::numeric_lines(&convert(format, values).succeeds().stdout);
        assert_eq!([lines[1][2], lines[2][2], lines[3][2]], [4.0, -1.5, 3.0], "{format}");
    }
    convert("(1E20.12)", "4\n-1.5\n3").fails(3, &["line 7", "decimal point"]);
}

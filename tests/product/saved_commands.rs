//! `cholla factor`, `cholla solve` on what it saved, and saved analyses.

use crate::program::{Folder, array_values, assert_all_close, figure, repository};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("a.mtx", std::fs::read(repository("data/elasticity.mtx")).unwrap());
    folder
}

#[test]
fn a_saved_factor_gives_the_bits_of_its_matrix() {
    let folder = folder();
    folder.write(
        "hermitian.mtx",
        "%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 3 0\n2 1 1 0.7\n2 2 5 0\n",
    );
    folder.write(
        "lossy.mtx",
        "%%MatrixMarket matrix coordinate complex symmetric\n2 2 2\n1 1 0 0.001\n2 1 1 0.7\n",
    );
    folder.write("balanced.txt", "7\n4\n4\n");
    for (matrix, factoring, solving) in [
        ("a.mtx", "", ""),
        ("a.mtx", "--ordering nd --shift 0.25", "--refine --condition"),
        ("a.mtx", "--precision single", ""),
        ("hermitian.mtx", "", ""),
        ("hermitian.mtx", "--precision single", ""),
        ("hermitian.mtx", "--method ldlt --shift -4", ""),
        ("indefinite.mtx", "--method ldlt", "--condition"),
        ("a.mtx", "--method ldlt --shift -0.7 --stability-threshold 0.5", ""),
        ("indefinite.mtx", "--method ldlt --precision single", ""),
        ("lossy.mtx", "--method ldlt", "--condition"),
        ("lossy.mtx", "--method ldlt --precision single", ""),
        ("singular.mtx", "--method ldlt", "--rhs balanced.txt"),
        ("a.mtx", "--precision mixed", "--condition"),
        ("hermitian.mtx", "--precision mixed", ""),
        ("singular.mtx", "--singular", "--condition --rhs balanced.txt"),
    ] {
        let direct = folder.run(&format!("solve {matrix} {factoring} {solving} --json -o x.mtx"));
        folder.run(&format!("factor {matrix} {factoring} -o f.cholla --threads 1")).succeeds();
        let saved = folder.run(&format!("solve f.cholla {solving} --json -o y.mtx --threads 3"));
        assert_eq!(folder.read("x.mtx"), folder.read("y.mtx"), "{matrix} {factoring}");
        let (direct, saved) = (direct.json(), saved.json());
        let keys = |report: &serde_json::Value| {
            report.as_object().unwrap().keys().cloned().collect::<Vec<_>>()
        };
        assert_eq!(keys(&direct), keys(&saved));
        let pivoting =
            ["inertia", "rank", "determinant_sign", "two_by_two_pivots", "delayed_pivots"];
        for key in ["nnz_l", "ordering", "log_det", "backward_error", "condition"]
            .into_iter()
            .chain(pivoting)
        {
            assert_eq!(direct[key], saved[key], "{key} of {matrix} {factoring}");
        }
    }
}

#[test]
fn a_real_factor_takes_a_complex_right_hand_side() {
    let folder = folder();
    let n = figure(&folder.run("factor a.mtx -o f.cholla.gz --json").json(), "n") as usize;
    let entries: String = (0..n).map(|i| format!("{} {}\n", i % 7, i % 3)).collect();
    folder.write("b.mtx", format!("%%MatrixMarket matrix array complex general\n{n} 1\n{entries}"));
    let report = folder.run("solve f.cholla.gz --rhs b.mtx --json").json();
    assert!(figure(&report, "backward_error") < 1e-15 && report["scalar"] == "complex");
}

#[test]
fn a_damaged_cut_or_newer_file_exits_with_3() {
    let folder = folder();
    folder.run("factor a.mtx -o f.cholla").succeeds();
    let whole = std::fs::read(folder.path("f.cholla")).unwrap();
    let changed = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 2;
        bytes
    };
    let cut = |length: usize| whole[..length].to_vec();
    let last = whole.len() - 1;
    for bytes in [changed(0), changed(100), changed(last / 2), changed(last), cut(5), cut(last)] {
        folder.write("bad.cholla", bytes);
        folder.run("solve bad.cholla -o x.mtx").fails(3, &["bad.cholla"]);
    }
    folder.write("new.cholla", changed(8));
    folder.run("solve new.cholla -o x.mtx").fails(3, &["new.cholla", "version 3"]);
    assert!(!folder.path("x.mtx").exists());
}

#[test]
fn options_that_would_change_a_saved_factor_are_refused() {
    let folder = folder();
    folder.run("factor clean.mtx -o f.cholla").succeeds();
    for option in
        ["--shift 1", "--ordering amd", "--method ldlt", "--precision single", "--singular"]
    {
        let name = option.split(' ').next().unwrap();
        folder.run(&format!("solve f.cholla {option}")).fails(2, &[name, "f.cholla"]);
    }
    folder.run_on("f.cholla", "solve -").fails(4, &["regular file"]);
    folder.run("factor clean.mtx --precision single -o s.cholla").succeeds();
    folder.run("solve s.cholla --precision double").fails(2, &["--precision"]);
    folder.run("solve f.cholla --rhs b_short.txt").fails(4, &["b_short.txt"]);
    folder.run("factor indefinite.mtx -o g.cholla").fails(4, &["row "]);
    assert!(!folder.path("g.cholla").exists());
}

#[test]
fn a_factor_from_the_library_solves_without_its_matrix() {
    let folder = folder();
    let a = cholla::io::read_matrix::<f64>(folder.path("clean.mtx")).unwrap();
    cholla::Cholesky::new(&a).unwrap().save(folder.path("f.cholla")).unwrap();
    let report = folder.run("solve f.cholla --rhs b.txt -o y.mtx --json").json();
    assert!(report["backward_error"].is_null());
    folder.run("solve clean.mtx --rhs b.txt -o x.mtx").succeeds();
    let [x, y] = ["x.mtx", "y.mtx"].map(|name| array_values(&folder.read(name)));
    assert_all_close(&y, &x, "the solution");
    folder.run("solve f.cholla --refine").fails(4, &["f.cholla", "without its matrix"]);
}

#[test]
fn a_saved_analysis_serves_matrices_of_its_pattern() {
    let folder = folder();
    folder.run("analyze a.mtx --ordering nd -o a.cholla").succeeds();
    folder.run("solve a.mtx --shift 2 --ordering nd -o x.mtx").succeeds();
    let report = folder.run("solve a.mtx --shift 2 --analysis a.cholla -o y.mtx --json").json();
    assert!(folder.read("x.mtx") == folder.read("y.mtx") && report["ordering"] == "nd");

    folder.run_on("a.cholla", "solve a.mtx --shift 2 --analysis - -o z.mtx").succeeds();
    assert!(folder.read("x.mtx") == folder.read("z.mtx"));
    folder.run("generate poisson2d 3 -o grid.mtx").succeeds();
    folder.run("generate trefethen 9 -o other.mtx").succeeds();
    folder.run("analyze grid.mtx -o grid.cholla").succeeds();
    folder.run("analyze other.mtx --analysis grid.cholla").fails(4, &["another matrix"]);

    folder.run("solve a.cholla").fails(4, &["--analysis"]);
    folder.run("solve clean.mtx --analysis a.cholla").fails(4, &["a.cholla", "another matrix"]);
    folder.run("solve a.mtx --analysis a.mtx").fails(3, &["a.mtx"]);
    folder.run("solve a.mtx --analysis a.cholla --method pcg").fails(2, &["--analysis"]);
    folder.run("analyze a.mtx --memory-limit 1K -o b.cholla").fails(5, &[]);
    assert!(!folder.path("b.cholla").exists());
}

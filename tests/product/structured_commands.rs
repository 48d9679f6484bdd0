//! `kron`, `modes`, `evolve` and `solve --method pcg`, as a user runs them.

use crate::incomplete::KERSHAW;
use crate::kronecker::{diagonal, line};
use crate::program::{Folder, array_values, assert_close, figure};
use crate::spectral::rod;
use cholla::SparseMatrix;

fn save(folder: &Folder, name: &str, lower: &SparseMatrix<f64>) {
    let entries: String =
        lower.triplets().map(|(i, j, value)| format!("{} {} {value:e}\n", i + 1, j + 1)).collect();
    let (n, stored) = (lower.rows(), lower.stored());
    folder.write(
        name,
        format!("%%MatrixMarket matrix coordinate real symmetric\n{n} {n} {stored}\n{entries}"),
    );
}

#[test]
fn kron_solves_each_form() {
    let folder = Folder::new();
    let b1 = SparseMatrix::from_triplets(
        3,
        3,
        [(0, 0, 2.), (1, 0, 1.), (1, 1, 3.), (2, 1, 1.), (2, 2, 4.)],
    );
    for (name, a) in
        [("t3", line(3)), ("t4", line(4)), ("b1", b1.unwrap()), ("b2", diagonal(&[1., 2., 3., 4.]))]
    {
        save(&folder, name, &a);
    }
    folder.write("ramp.txt", (1..=12).map(|i| format!("{i}\n")).collect::<String>());
    for (arguments, log_det, first) in [
        ("product t3 t4", 10.373491181781864, 3.0),
        ("sum t3 t4 --rhs ramp.txt", 15.236225910827493, 2.7470295871022814),
        (
            "pair t3 b2 b1 t4 --rhs ramp.txt --threads 3 --ordering nd",
            27.209196426250255,
            0.7625709057837171,
        ),
    ] {
        let report = folder.run(&format!("kron {arguments} -o x.mtx --json")).json();
        assert_close(figure(&report, "log_det"), log_det, 1e-12, arguments);
        assert_close(array_values(&folder.read("x.mtx"))[0], first, 1e-12, arguments);
        assert!(report["n"] == 12 && figure(&report, "backward_error") < 1e-15);
    }
    let floating = [(0, 0, 1.0), (1, 0, -1.0), (1, 1, 1.0 + f64::EPSILON)];
    save(&folder, "floating", &SparseMatrix::from_triplets(2, 2, floating).unwrap());
    folder.run("kron product t3 floating").fails(4, &["floating", "singular", "row 2"]);
    let allowed = folder.run("kron product t3 floating --allow-singular");
    assert!(allowed.succeeds().stderr.contains("singular"));
    folder.run("kron product t3 indefinite.mtx").fails(4, &["indefinite.mtx", "row"]);
    folder.run("kron sum t3 unsymmetric.mtx").fails(4, &["unsymmetric.mtx", "symmetric"]);
    folder.run("kron pair t3 b2 t4 t4").fails(4, &["t4", "expected 3, found 4"]);
    folder.run("kron sum t3 t3 --rhs ramp.txt").fails(4, &["ramp.txt", "expected 9"]);
    folder.run("kron sum t3 t3 t3 t3 t3 t3 t3").fails(2, &["t3"]);
    folder.run("kron sum t3 huge_and_empty.mtx").fails(5, &["huge_and_empty.mtx"]);
}

#[test]
fn pcg_obeys_its_options_and_says_how_far_it_got() {
    let folder = Folder::new();
    folder.run("generate poisson2d 98 -o a.mtx").succeeds();
    let solve = |options: &str| folder.run(&format!("solve a.mtx --method pcg --json {options}"));
    for (options, entries, iterations) in
        [("", 38025, 40), ("--fill-level 4 --ordering natural", 84197, 22)]
    {
        let report = solve(&format!("--tolerance 1e-6 {options}")).json();
        assert!(report["nnz_l"] == entries && report["iterations"] == iterations, "{report}");
    }
    let report = solve("--ordering nd -o x.mtx").json();
    assert!(
        report["ordering"] == "nd"
            && report["nnz_l"] != 38025
            && figure(&report, "residual") < 2e-10
    );
    let before = folder.read("x.mtx");
    solve("--max-iterations 5 -o x.mtx")
        .fails(6, &["5 iterations", "residual", "--max-iterations"]);
    assert!(folder.read("x.mtx") == before);
    solve("--memory-limit 100K").fails(5, &["--fill-level"]);
    solve("--tolerance 0").fails(2, &["--tolerance"]);
    folder.run("solve a.mtx --fill-level 2").fails(2, &["--fill-level", "--method pcg"]);
    folder.run("solve a.mtx --memory-limit 1M").fails(5, &["--method pcg"]);
    solve("--memory-limit 1M").succeeds();

    save(&folder, "kershaw.mtx", &SparseMatrix::from_triplets(4, 4, KERSHAW).unwrap());
    assert_eq!(
        folder.run("solve kershaw.mtx --method pcg --fill-level 0 --json").json()["shift"],
        0.256
    );
    folder.run("solve indefinite.mtx --method pcg").fails(4, &["not positive definite"]);
}

#[test]
fn modes_and_evolve_give_the_values_of_a_rod() {
    let (folder, [k, m]) = (Folder::new(), rod(99));
    save(&folder, "k.mtx", &k);
    save(&folder, "m.mtx", &m);
    let report = folder.run("modes k.mtx --mass m.mtx --count 3 -o x.mtx --json").json();
    for (mode, expected) in
        [9.87041617021723, 39.49140719161502, 88.89221019685444].into_iter().enumerate()
    {
        assert_close(report["eigenvalues"][mode].as_f64().unwrap(), expected, 1e-9, "λ");
        assert!(report["residuals"][mode].as_f64().unwrap() < 1e-9);
    }
    // sin(πx) has the square norm (2 + cos πh)/6 in M.
    let peak = (6.0 / (2.0 + (std::f64::consts::PI / 100.0).cos())).sqrt();
    assert_close(array_values(&folder.read("x.mtx"))[49], peak, 1e-8, "the first mode");
    folder.run("modes k.mtx --count 100").fails(4, &["100", "99"]);
    folder.run("modes k.mtx --count 3 --max-iterations 2").fails(6, &["2 iterations"]);
    folder.run("modes k.mtx --count 1 --mass clean.mtx").fails(4, &["clean.mtx", "expected 99"]);
    let floating = folder.run("modes singular.mtx --count 1 --json").json();
    assert!(floating["eigenvalues"][0].as_f64().unwrap().abs() < 1e-14);

    folder.write("v.txt", "1\n".repeat(99));
    let evolve =
        |options: &str| folder.run(&format!("evolve k.mtx --mass m.mtx -o y.mtx --json {options}"));
    assert_eq!(evolve("--initial v.txt --time 0.01").json()["iterations"], 15);
    assert_close(array_values(&folder.read("y.mtx"))[49], 0.9992031725529866, 1e-8, "y");
    evolve("--initial v.txt --time 0.01 --max-iterations 4").fails(6, &["4 iterations"]);
    evolve("--initial v.txt --time -1").fails(2, &["--time"]);
    evolve("--initial b.txt --time 1").fails(4, &["b.txt", "expected 99"]);
}

/// `scale` times the Laplacian of a path, which is singular.
fn floating_bar(n: usize, scale: f64) -> SparseMatrix<f64> {
    let springs = (1..n).flat_map(|i| [(i - 1, i - 1, scale), (i, i - 1, -scale), (i, i, scale)]);
    SparseMatrix::from_triplets(n, n, springs).unwrap()
}

#[test]
fn no_meaningless_result_passes_in_silence() {
    let folder = Folder::new();
    let mut penalised = line(8);
    penalised.values_mut()[0] = 1e13;
    let mut barely = floating_bar(100, 1.0);
    barely.values_mut()[0] += 1e-14;
    for (name, a) in [
        ("penalised", penalised),
        ("barely", barely),
        ("stiff", floating_bar(12, 1000.0)),
        ("n3", floating_bar(3, 1.0)),
        ("t3", line(3)),
        ("t8", line(8)),
        ("i3", diagonal(&[1.0; 3])),
        ("i8", diagonal(&[1.0; 8])),
        ("i12", diagonal(&[1.0; 12])),
        ("heavy", diagonal(&[1e200; 3])),
    ] {
        save(&folder, name, &a);
    }
    for arguments in ["kron sum penalised t3", "kron pair penalised i3 i8 t3"] {
        assert_eq!(folder.run(&format!("{arguments} --json")).json()["weak_pivot"], false);
        folder.run(&format!("{arguments} --memory-limit 2K")).fails(5, &["badly scaled"]);
    }
    folder.run("kron pair stiff i3 i12 n3").fails(4, &["singular", "row"]);
    assert_eq!(folder.run("kron pair t8 i3 i8 n3 --json").json()["weak_pivot"], false);
    folder.run("solve barely --method pcg").fails(6, &["residual"]);

    folder.write("start.txt", "3\n0\n0\n");
    folder.run("evolve n3 --initial start.txt --time 1e4 -o y.mtx").succeeds();
    array_values(&folder.read("y.mtx"))
        .iter()
        .for_each(|&y| assert_close(y, 1.0, 1e-7, "the mean"));
    folder
        .run("evolve n3 --initial start.txt --time 1e14 -o y.mtx")
        .fails(2, &["time", "singular"]);

    let lowest = &folder.run("modes t3 --mass heavy --count 1 --json").json()["eigenvalues"][0];
    assert_close(lowest.as_f64().unwrap(), (2.0 - 2f64.sqrt()) * 1e-200, 1e-9, "a heavy mass");
}

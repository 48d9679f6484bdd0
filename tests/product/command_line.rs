//! The command line's contract: options, JSON keys, files and exit statuses.
//!
//! `clean.mtx` has order 4 and determinant 268, and `b.mtx` is its product with (1, 2, 3, 4).

use crate::formats::expand;
use crate::program::{
    Folder, Outcome, array_values, assert_all_close, assert_close, figure, repository,
};
use serde_json::Value;

const SOLUTION: [f64; 4] = [1.0, 2.0, 3.0, 4.0];
const ANALYSIS_KEYS: [&str; 6] = ["n", "nnz_a", "nnz_l", "flops", "threads", "analyze_s"];

fn solution(folder: &Folder, arguments: &str) -> Vec<f64> {
    array_values(&folder.run(&format!("solve {arguments} -o -")).succeeds().stdout)
}

/// ln det of the five-point Laplacian, from its eigenvalues.
fn poisson2d_log_det(side: usize) -> f64 {
    let line =
        (1..=side).map(|k| 2.0 - 2.0 * (k as f64 * std::f64::consts::PI / (side + 1) as f64).cos());
    line.clone().flat_map(|across| line.clone().map(move |down| (across + down).ln())).sum()
}

#[test]
fn solve_reports_every_key() {
    let report = Folder::new().run("solve clean.mtx --json --threads 3 --ordering natural").json();
    // The columns of L have 3, 3, 2 and 1 entries.
    for (key, value) in
        [("n", 4.0), ("nnz_a", 7.0), ("nnz_l", 9.0), ("flops", 23.0), ("threads", 3.0)]
    {
        assert_eq!(figure(&report, key), value, "{key}");
    }
    assert_eq!((&report["ordering"], &report["device"]), (&"natural".into(), &"cpu".into()));
    for key in ["analyze_s", "factor_s", "solve_s"] {
        assert!(figure(&report, key) > 0.0, "{key}");
    }
    assert!(figure(&report, "backward_error") <= 1e-15);
    assert_close(figure(&report, "log_det"), 268f64.ln(), 1e-14, "log_det");
}

#[test]
fn the_summary_is_short_and_has_the_figures() {
    let outcome = Folder::new().run("solve clean.mtx");
    let summary = &outcome.succeeds().stdout;
    assert!(
        summary.lines().count() <= 10
            && summary.contains("5.59098698")
            && summary.contains("backward error")
    );
    assert_eq!(outcome.stderr, "");
}

#[test]
fn every_ordering_gives_the_known_determinant() {
    let folder = Folder::new();
    folder.run("generate poisson2d 40 -o a.mtx").succeeds();
    folder
        .write("reversed.txt", (1..=1600).rev().map(|row| format!("{row}\n")).collect::<String>());
    let fill = ["natural", "reversed.txt", "amd", "nd", "metis", "auto", "auto --reuse 1000"].map(
        |ordering| {
            let report = folder.run(&format!("solve a.mtx --json --ordering {ordering}")).json();
            assert_close(figure(&report, "log_det"), poisson2d_log_det(40), 1e-12, ordering);
            figure(&report, "nnz_l")
        },
    );
    // A band of 41, less a triangle at its end and one in the first line of the grid.
    assert_eq!(fill[..2], [f64::from(1600 * 41 - 40 * 41 / 2 - 38 * 39 / 2); 2]);
    assert!(fill[2..].iter().all(|&reduced| reduced < fill[0] / 2.0), "{fill:?}");
}

#[test]
fn an_ordering_file_lists_rows_in_elimination_order() {
    let folder = Folder::new();
    // The graph is the path 4 - 1 - 2 - 3. This order makes no fill, and its inverse does.
    folder.write("order.txt", "4 1 2 3\n");
    let report = folder.run("analyze clean.mtx --ordering order.txt --json").json();
    assert_eq!((figure(&report, "nnz_l"), &report["ordering"]), (7.0, &"given".into()));
    folder.write("order.txt", "2\r\n3\r\n4\r\n1\r\n");
    assert_eq!(
        figure(&folder.run("analyze clean.mtx --ordering order.txt --json").json(), "nnz_l"),
        8.0
    );

    for rows in ["1 2 3", "1 2 2 4", "1 2 3 5", "0 1 2 3", "1 2 3 3.5"] {
        folder.write("order.txt", rows);
        let outcome = folder.run("solve clean.mtx --ordering order.txt");
        assert!(
            matches!(outcome.status, Some(3 | 4)) && outcome.stderr.contains("order.txt"),
            "{outcome:#?}"
        );
    }
    folder.run("solve clean.mtx --ordering mdd").fails(1, &["mdd", "amd"]);
}

#[test]
fn a_shift_is_added_to_the_diagonal_stored_or_not() {
    let folder = Folder::new();
    assert_eq!(solution(&folder, "single.mtx --shift 12"), [0.0625]);
    assert_eq!(solution(&folder, "single.mtx --shift -3"), [1.0]);
    assert_all_close(
        &solution(&folder, "single.mtx --shift -2.5e-1"),
        &[1.0 / 3.75],
        "a negative exponent",
    );
    folder.run("solve single.mtx --shift -5").fails(4, &["row 1"]);
    folder.write("a.mtx", "%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 1\n");
    assert_all_close(
        &solution(&folder, "a.mtx --shift 2"),
        &[1.0 / 3.0, 1.0 / 3.0, 0.5],
        "no diagonal",
    );
}

#[test]
fn the_files_choose_real_or_complex() {
    let folder = Folder::new();
    folder.write(
        "h.mtx",
        "%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 2 0\n2 1 0 1\n2 2 2 0\n",
    );
    let third = 1.0 / 3.0;
    assert_all_close(
        &solution(&folder, "h.mtx"),
        &[2.0 * third, third, 2.0 * third, -third],
        "complex A",
    );
    folder.write(
        "z.mtx",
        "%%MatrixMarket matrix array complex general\n4 1\n11 -11\n10 -10\n11 -11\n26 -26\n",
    );
    assert_all_close(
        &solution(&folder, "clean.mtx --rhs z.mtx"),
        &SOLUTION.map(|x| [x, -x]).concat(),
        "complex B",
    );
    assert!(figure(&folder.run("bench h.mtx --json").json(), "backward_error") <= 1e-15);
}

#[test]
fn the_name_of_the_output_chooses_its_form() {
    let folder = Folder::new();
    let exact = solution(&folder, "clean.mtx --rhs b_two_columns.csv");
    for (name, separator) in [("x.txt", ' '), ("x.csv", ','), ("X.CSV", ',')] {
        folder.run(&format!("solve clean.mtx --rhs b_two_columns.csv -o {name}")).succeeds();
        let found: Vec<Vec<f64>> = folder
            .read(name)
            .lines()
            .map(|line| line.split(separator).map(|x| x.parse().unwrap()).collect())
            .collect();
        assert_eq!(
            found,
            (0..4).map(|row| [exact[row], exact[4 + row]]).collect::<Vec<_>>(),
            "{name}"
        );
    }
}

#[test]
fn right_hand_sides_as_people_save_them() {
    let folder = Folder::new();
    let sparse =
        "%%MatrixMarket matrix coordinate integer general\n4 1 4\n4 1 26\n1 1 11\n2 1 10\n3 1 11\n";
    for text in [
        "11 10 11 26",
        "11,10,11,26\n",
        "\u{feff}load\r\n11\r\n10\r\n11\r\n26\r\n",
        "# b\n11\n10\n11\n26",
        sparse,
    ] {
        folder.write("rhs", text);
        assert_all_close(&solution(&folder, "clean.mtx --rhs rhs"), &SOLUTION, text);
    }
    for (text, status, word) in
        [("1\nnan\n1\n1", 4, "NaN"), ("1\n1e999\n1\n1", 4, "2"), ("1\n1\nx\n1", 3, "line 3")]
    {
        folder.write("rhs.txt", text);
        folder.run("solve clean.mtx --rhs rhs.txt").fails(status, &["rhs.txt", word]);
    }
    folder.write("rhs", "0 0 0 0");
    assert_eq!(
        figure(&folder.run("solve clean.mtx --rhs rhs --json").json(), "backward_error"),
        0.0
    );
    folder.write("rhs", "%%MatrixMarket matrix coordinate real general\n2000000000 1 1\n1 1 1\n");
    folder.run_within(48, "solve clean.mtx --rhs rhs").fails(4, &["rows"]);
}

#[test]
fn a_solution_that_overflows_is_an_error() {
    let folder = Folder::new();
    folder.write("rhs", "1 1 1e300");
    folder.run("solve wide_range.mtx --rhs rhs -o x.txt").fails(4, &["overflow"]);
    assert!(!folder.path("x.txt").exists());
}

#[test]
fn a_dash_is_standard_input_or_output() {
    let folder = Folder::new();
    for (input, arguments) in
        [("clean.mtx", "solve - --rhs b.mtx -o -"), ("b.txt", "solve clean.mtx --rhs - -o -")]
    {
        let outcome = folder.run_on(input, arguments);
        assert_all_close(&array_values(&outcome.succeeds().stdout), &SOLUTION, arguments);
        assert!(outcome.stderr.contains("backward error"), "the summary moves to standard error");
    }
    assert!(!folder.path("-").exists());
    folder.run_on("clean.mtx", "solve - --rhs -").fails(2, &["--rhs"]);
    folder.run("solve clean.mtx -o - --json").fails(2, &["--json", "-o"]);
    folder.run("solve clean.mtx -o x --trace x").fails(2, &["--trace", "-o"]);
}

#[test]
fn a_closed_output_is_no_error() {
    let folder = Folder::new();
    for arguments in
        ["solve clean.mtx", "solve clean.mtx -o -", "generate poisson2d 100 -o -", "--help"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::of(folder.command(arguments).stdout(writer));
        assert!(!outcome.succeeds().stderr.contains("error:"), "{outcome:#?}");
    }
}

#[test]
fn a_failure_keeps_the_earlier_output() {
    let folder = Folder::new();
    folder.write("x.mtx", "earlier");
    let files = || std::fs::read_dir(folder.path("")).unwrap().count();
    let before = files();
    folder.run("solve indefinite.mtx -o x.mtx").fails(4, &["positive definite"]);
    folder.run("convert truncated.mtx -o x.mtx").fails(3, &["truncated.mtx"]);
    folder.run("solve clean.mtx -o nowhere/x.mtx").fails(1, &["nowhere/x.mtx"]);
    assert_eq!((folder.read("x.mtx").as_str(), files()), ("earlier", before));
}

#[test]
fn wrong_usage_names_the_option() {
    let folder = Folder::new();
    let options = [
        "--threads 0",
        "--threads 99999999",
        "--reuse 0",
        "--shift nan",
        "--triangle left",
        "--memory-limit 4X",
        "--fast",
    ];
    for option in options {
        folder
            .run(&format!("solve clean.mtx {option}"))
            .fails(2, &[option.split(' ').next().unwrap()]);
    }
    folder.run("bench clean.mtx --repeat 0").fails(2, &["--repeat"]);
    folder.run("generate sphere 3 -o a.mtx").fails(2, &["poisson2d"]);
    folder.run("convert clean.mtx").fails(2, &["--output"]);
}

#[test]
fn every_command_has_help_with_an_example() {
    let (folder, reference) = (Folder::new(), include_str!("../../docs/cli.md"));
    let mut commands = vec![String::new()];
    let mut seen = 0;
    while let Some(command) = commands.pop() {
        let help = folder.run(&format!("{command} --help")).succeeds().stdout.clone();
        let (options, examples) = help.split_once("Example").unwrap_or_else(|| panic!("{help}"));
        assert!(examples.contains(&format!("cholla {command}")), "{help}");
        // The reference names every option.
        for option in options.lines().filter(|line| line.trim().starts_with('-')) {
            let name = option.split_whitespace().find(|word| word.starts_with("--"));
            assert!(name.is_none_or(|name| reference.contains(name)), "{option}");
        }
        let listed = options.lines().skip_while(|&line| line != "Commands:").skip(1);
        let listed =
            listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
        let names =
            listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
        commands.extend(names.map(|name| format!("{command}{name} ")));
        seen += 1;
    }
    assert!(seen >= 20, "{seen}");
}

#[test]
fn analyze_takes_patterns_and_factors_that_would_not_fit() {
    let folder = Folder::new();
    assert_eq!(figure(&folder.run("analyze pattern.mtx --json").json(), "nnz_l"), 3.0);
    assert_eq!(figure(&folder.run("analyze indefinite.mtx --json").json(), "nnz_a"), 7.0);
    folder.run("analyze rectangular.mtx").fails(4, &["square"]);

    folder.run("generate poisson3d 24 -o a.mtx").succeeds();
    let roomy = folder.run("analyze a.mtx --json").json();
    assert!(roomy["fits"] == true && roomy.get("factor_s").is_none());
    assert!(figure(&roomy, "factor_bytes") >= 8.0 * figure(&roomy, "nnz_l"));
    assert!(
        figure(&roomy, "parallelism") > 1.0
            && figure(&roomy, "parallelism") <= figure(&roomy, "tasks")
    );
    assert!(figure(&roomy, "supernodes") < figure(&roomy, "n"));

    let tight = folder.run("analyze a.mtx --json --memory-limit 1M").json();
    assert!(
        tight["fits"] == false
            && tight["nnz_l"] == roomy["nnz_l"]
            && tight["flops"] == roomy["flops"]
    );
    assert!(ANALYSIS_KEYS.iter().all(|key| figure(&tight, key) > 0.0));
    folder.run("solve a.mtx --memory-limit 1M").fails(5, &["memory"]);
}

#[test]
fn bench_times_every_phase() {
    let folder = Folder::new();
    folder.run("generate poisson2d 50 -o a.mtx").succeeds();
    let report = folder.run("bench a.mtx --repeat 2 --reuse 100 --json").json();
    for key in ANALYSIS_KEYS.iter().chain(&[
        "factor_s",
        "refactor_s",
        "solve_s",
        "solve16_s",
        "backward_error",
    ]) {
        assert!(figure(&report, key) > 0.0, "{key}");
    }
    assert!(figure(&report, "backward_error") <= 1e-14);
    assert_close(figure(&report, "log_det"), poisson2d_log_det(50), 1e-12, "log_det");
    assert_eq!(figure(&folder.run("bench empty.mtx --json").json(), "log_det"), 0.0);
}

#[test]
fn a_trace_has_an_event_for_each_task() {
    let folder = Folder::new();
    folder.run("generate poisson3d 20 -o a.mtx").succeeds();
    for command in ["solve", "bench"] {
        let report = folder
            .run(&format!("{command} a.mtx --threads 2 --json --trace {command}.json"))
            .json();
        let trace: Value = serde_json::from_str(&folder.read(&format!("{command}.json"))).unwrap();
        let events = trace.get("traceEvents").unwrap_or(&trace).as_array().unwrap();
        let spans: Vec<&Value> = events.iter().filter(|event| event["ph"] == "X").collect();
        assert_eq!(spans.len() as f64, figure(&report, "tasks"));
        assert!(spans.iter().all(|span| figure(span, "dur") >= 0.0 && figure(span, "tid") < 2.0));
    }
}

#[test]
fn info_describes_any_readable_matrix() {
    let folder = Folder::new();
    let report = folder.run("info general.mtx --json").json();
    assert_eq!(
        ["rows", "columns", "entries", "nnz_a"].map(|key| figure(&report, key)),
        [4.0, 4.0, 10.0, 7.0]
    );
    assert!(report["factorable"] == true && report["reason"].is_null());
    for (name, word) in [
        ("rectangular", "square"),
        ("unsymmetric", "symmetric"),
        ("pattern", "pattern"),
        ("nan", "NaN"),
        ("negative_diagonal", "row 3"),
        ("huge_and_empty", "row 2"),
        ("general_one_triangle", "--triangle"),
    ] {
        let report = folder.run(&format!("info {name}.mtx --json")).json();
        assert!(
            report["factorable"] == false && report["reason"].as_str().unwrap().contains(word),
            "{report}"
        );
    }
    assert_eq!(
        folder.run("info general_one_triangle.mtx --triangle lower --json").json()["factorable"],
        true
    );
    folder.run("info truncated.mtx").fails(3, &["truncated.mtx"]);
}

#[test]
fn convert_loses_no_digit_and_judges_nothing() {
    let folder = Folder::new();
    let converted =
        |name: &str| folder.run(&format!("convert {name} -o -")).succeeds().stdout.clone();
    for name in [
        "rounding.mtx",
        "unsymmetric.mtx",
        "rectangular.mtx",
        "pattern.mtx",
        "huge_and_empty.mtx",
        "b.mtx",
    ] {
        assert_eq!(expand(&converted(name)), expand(&folder.read(name)), "{name}");
    }
    for name in ["windows.mtx", "fortran.mtx", "latin1.mtx"] {
        assert_eq!(expand(&converted(name)), expand(&folder.read("clean.mtx")), "{name}");
    }
    assert_eq!(expand(&converted("b.txt")), expand(&folder.read("b.mtx")));
    assert!(converted("nan.mtx").to_lowercase().contains("nan"));
    assert_eq!(figure(&folder.run("convert clean.mtx -o clean.mtx --json").json(), "entries"), 7.0);
    assert_all_close(&solution(&folder, "clean.mtx --rhs b.mtx"), &SOLUTION, "converted in place");
}

#[test]
fn the_matrices_in_data_are_what_generate_makes_and_they_solve() {
    let folder = Folder::new();
    for (kind, size) in
        [("poisson2d", 30), ("poisson3d", 10), ("trefethen", 500), ("elasticity", 3)]
    {
        let path = repository(&format!("data/{kind}.mtx"));
        let generated = folder.run(&format!("generate {kind} {size} -o -"));
        assert!(
            expand(&generated.succeeds().stdout)
                == expand(&std::fs::read_to_string(&path).unwrap()),
            "{kind}"
        );
        let report = Outcome::of(folder.command("solve --json").arg(&path)).json();
        assert!(figure(&report, "backward_error") <= 1e-14, "{kind}");
        if kind == "trefethen" {
            assert_close(
                figure(&report, "log_det"),
                3498.6231694304,
                1e-12,
                "the collection's Trefethen_500",
            );
        }
    }
    folder.run("generate poisson3d 100000 -o a.mtx").fails(5, &["2147483647"]);
}

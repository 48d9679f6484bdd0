//! `cholla report` and `analyze --dot`, and the library's view of a plan that they draw.

use crate::problems::{analyze, random_graph, random_values};
use crate::program::{Folder, Outcome, figure};
use cholla::{Ordering, SparseMatrix};
use fastrand::Rng;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet};
use std::process::Command;

/// Each piece of `text` that lies between these two.
fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(move |rest| rest.split_once(end).unwrap().0)
}

fn page(folder: &Folder, arguments: &str) -> (Value, String) {
    (
        folder.run(&format!("report {arguments} -o page.html --json")).json(),
        folder.read("page.html"),
    )
}

fn write(folder: &Folder, a: &SparseMatrix<f64>) {
    let entries = a.triplets().map(|(i, j, value)| format!("{} {} {value}\n", i + 1, j + 1));
    let (n, banner) = (a.rows(), "%%MatrixMarket matrix coordinate real symmetric");
    folder.write(
        "a.mtx",
        format!("{banner}\n{n} {n} {}\n{}", a.stored(), String::from_iter(entries)),
    );
}

/// The row and column of each dot that a square's strokes of this class cover.
fn dots(square: &str, class: &str) -> HashSet<(usize, usize)> {
    let mut dots = HashSet::new();
    for path in between(square, &format!("<path class=\"{class} "), "/>") {
        let (mut x, mut y) = (0, 0);
        for stroke in between(path, "M0 .5", "\"").flat_map(|path| path.split('m').skip(1)) {
            let numbers: Vec<isize> =
                stroke.split([' ', 'h']).map(|n| n.parse().unwrap()).collect();
            (x, y) = (x + numbers[0] + numbers[2], y + numbers[1]);
            dots.extend((x - numbers[2]..x).map(|x| (y as usize, x as usize)));
        }
    }
    dots
}

/// The share of the tree's picture that its boxes cover.
fn area(page: &str) -> f64 {
    let side =
        |style: &str, name: &str| between(style, name, "%").next().unwrap().parse::<f64>().unwrap();
    between(page, "style=\"left", "\"")
        .map(|box_| side(box_, "width:") * side(box_, "height:") / 1e4)
        .sum()
}

#[test]
fn the_pictures_show_the_matrix_and_its_factor() {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(1));
    for family in 0..9 {
        // The last has two rows to a dot.
        let (n, step) = if family < 8 { (100, 1) } else { (301, 2) };
        let edges = random_graph(rng, family, n);
        let a = random_values::<f64>(rng, n, &edges);
        let analysis = analyze(&a, Ordering::Amd, 1);
        let (mut stored, nodes) = (HashSet::new(), analysis.supernodes().unwrap());
        for node in &nodes {
            let parent = node.parent().map(|parent| nodes[parent].columns());
            assert_eq!(parent.is_some(), node.rows().len() > 0);
            assert!(
                parent.zip(node.rows().next()).is_none_or(|(columns, row)| columns.contains(&row))
            );
            let rows = |column| (column..node.columns().end).chain(node.rows());
            stored.extend(node.columns().flat_map(|j| rows(j).map(move |i| (i, j))));
            assert_eq!(
                node.flops().round(),
                node.columns().map(|j| rows(j).count().pow(2) as f64).sum::<f64>()
            );
        }
        assert_eq!(stored.len() as u64, analysis.plan_summary().unwrap().stored_entries());
        let l = analysis.factor(&a).unwrap().l().unwrap();
        assert!(l.triplets().all(|(i, j, _)| stored.contains(&(i, j))));

        write(&folder, &a);
        let (report, page) = page(&folder, "a.mtx --ordering amd");
        let squares: Vec<_> = between(&page, "<figure>", "</figure>").collect();
        let given: HashSet<_> = a.triplets().flat_map(|(i, j, _)| [(i, j), (j, i)]).collect();
        let order = analysis.permutation().unwrap();
        let place = |row| order.iter().position(|&other| other == row).unwrap();
        let ordered: HashSet<_> = given.iter().map(|&(i, j)| (place(i), place(j))).collect();
        let coarse = |all: &HashSet<(usize, usize)>| {
            HashSet::from_iter(all.iter().map(|(i, j)| (i / step, j / step)))
        };
        assert_eq!(dots(squares[0], "entry"), coarse(&given));
        assert_eq!(dots(squares[1], "entry"), coarse(&ordered));
        let mut surplus = HashMap::<_, i32>::new();
        for &(i, j) in &stored {
            *surplus.entry((i / step, j / step)).or_default() +=
                if ordered.contains(&(i, j)) { -1 } else { 1 };
        }
        let filled = HashSet::from_iter(surplus.keys().copied().filter(|dot| surplus[dot] > 0));
        assert_eq!(dots(squares[2], "entry"), &coarse(&stored) - &filled);
        assert_eq!(dots(squares[2], "fill"), filled);
        assert!((area(&page) - 1.0).abs() < 0.01, "{}", area(&page));
        let natural = analyze(&a, Ordering::Natural, 1).nnz_l();
        assert_eq!(report["orderings"][0]["nnz_l"], natural);
        assert_eq!(report["orderings"][1]["nnz_l"], report["nnz_l"]);
    }
}

#[test]
fn a_page_says_why_a_part_is_missing() {
    let folder = Folder::new();
    folder.run("generate poisson2d 40 -o a.mtx").succeeds();
    folder.write(
        "complex.mtx",
        "%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 4 0\n2 1 1 1\n2 2 4 0\n",
    );
    for (arguments, squares, reason) in [
        ("clean.mtx", 3, None),
        ("complex.mtx", 3, None),
        ("empty.mtx", 3, None),
        ("single.mtx", 3, None),
        ("pattern.mtx", 3, Some("pattern")),
        ("indefinite.mtx", 3, Some("not positive definite")),
        ("unsymmetric.mtx", 3, Some("not symmetric")),
        ("a.mtx --memory-limit 120K", 3, Some("--memory-limit")),
        ("a.mtx --memory-limit 1K", 2, Some("--memory-limit")),
    ] {
        let (report, page) = page(&folder, arguments);
        assert_eq!(page.matches("<figure>").count(), squares, "{arguments}");
        let notes: Vec<_> = between(&page, "<p class=\"missing\">", "</p>").collect();
        let is_large = arguments.contains("limit");
        let expected = usize::from(reason.is_some()) + usize::from(is_large) + 2 * (3 - squares);
        assert_eq!(notes.len(), expected, "{notes:?}");
        assert!(reason.is_none_or(|reason| notes[0].contains(reason)), "{notes:?}");
        assert_eq!(page.contains("with the same pattern"), reason.is_some() && !is_large);
        assert_eq!(report["not_factored"].is_string(), reason.is_some());
        assert!(page.contains("<table>") && !page.contains("NaN") && !page.contains(":inf"));
    }
    assert!(page(&folder, "singular.mtx").1.contains("class=\"missing\""));
    folder.run("report rectangular.mtx -o other.html").fails(4, &["square"]);
    assert!(!folder.path("other.html").exists());
}

#[test]
fn a_page_stays_small() {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(2));
    // Dots with no runs, and then a chain of supernodes, and then nothing but roots.
    let scattered = (0..12_000).map(|_| rng.usize(1..1000)).collect::<Vec<_>>();
    let scattered = scattered.into_iter().map(|row| (row, rng.usize(..row))).collect();
    let chain = (1..40_000).map(|row| (row, row - 1)).collect();
    for (n, edges) in [(1000, scattered), (40_000, chain), (40_000, Vec::new())] {
        write(&folder, &random_values(rng, n, &edges));
        let (_, page) = page(&folder, "a.mtx --ordering natural --threads 300");
        assert!(page.len() < 3_000_000 && (area(&page) - 1.0).abs() < 0.01);
        assert!(page.matches("style=\"left").count() < 2500);
    }
}

#[test]
fn comments_are_kept_however_they_were_saved() {
    let folder = Folder::new();
    let shown = |name: &str| between(&page(&folder, name).1, "<pre>", "</pre>").collect::<String>();
    let read = |text: &[u8]| {
        folder.write("a.mtx", text);
        shown("a.mtx")
    };
    let banner = b"%%MatrixMarket matrix array real general";
    for (start, line_end, word) in [
        (&b""[..], &b"\n"[..], "é".as_bytes()),
        (b"\xef\xbb\xbf", b"\r\n", "é".as_bytes()),
        (b"", b"\r", b"\xe9"),
    ] {
        let lines = [
            &[start, banner].concat()[..],
            &[b"% caf", word].concat(),
            b"%   two",
            b"1 1",
            b"% late",
            b"5",
        ];
        assert_eq!(read(&lines.join(line_end)), "café\n  two");
    }
    let long = read(&[&banner[..], "\n% ééé".repeat(20_000).as_bytes(), b"\n1 1\n5"].concat());
    assert!(long.len() < 20_000 && long.ends_with('…'));

    assert_eq!(read(b"# by NumPy\n5\n"), "by NumPy");
    let boeing = "A title\n3 1 1 1\nRSA 1 1 1 0\n(2I2) (1I2) (1E4.1)\n 1 2\n 1\n 5.0\n";
    assert_eq!(read(boeing.as_bytes()), "A title");

    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
    for (name, comment) in [("m/m_b.mtx", "load"), ("m/m.mtx", "matrix")] {
        let text = [&banner[..], b"\n%", comment.as_bytes(), b"\n1 1\n5\n"].concat();
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, &text[..]).unwrap();
    }
    folder.write("m.tar.gz", archive.into_inner().unwrap().finish().unwrap());
    assert_eq!(shown("m.tar.gz"), "matrix");
}

#[test]
fn the_task_graph_is_that_of_the_plan() {
    let folder = Folder::new();
    folder.run("generate poisson3d 20 -o a.mtx").succeeds();
    let report = folder.run("analyze a.mtx --dot tasks.dot --json").json();
    let dot = folder.read("tasks.dot");
    assert_eq!(folder.run("analyze a.mtx --dot -").succeeds().stdout, dot);
    // The critical path by the labels and edges, which rise, must give the plan's parallelism.
    let cost = |label: &str| {
        label
            .rsplit_once("cost ")
            .map_or(0.0, |(_, rest)| rest.split("\\l").next().unwrap().parse().unwrap())
    };
    let costs: Vec<f64> = between(&dot, "label = \"", "\"").map(cost).collect();
    let mut ends = costs.clone();
    for (before, after) in dot.lines().filter_map(|line| line.trim().split_once(" -> ")) {
        let [before, after] =
            [before, after].map(|end| end.split(' ').next().unwrap().parse::<usize>().unwrap());
        ends[after] = ends[after].max(ends[before] + costs[after]);
    }
    let parallelism = costs.iter().sum::<f64>() / ends.into_iter().fold(0.0, f64::max);
    assert_eq!(costs.len() as f64, figure(&report, "tasks"));
    assert!((parallelism / figure(&report, "parallelism") - 1.0).abs() < 0.05, "{parallelism}");
    folder.run("analyze a.mtx --dot - --json").fails(2, &["--dot", "--json"]);
    folder
        .run("analyze a.mtx --dot none.dot --memory-limit 1K")
        .fails(5, &["--dot", "--memory-limit"]);
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_reads_the_task_graph() {
    let folder = Folder::new();
    folder.run("generate poisson3d 20 -o a.mtx").succeeds();
    let report = folder.run("analyze a.mtx --dot tasks.dot --json").json();
    let counted = Outcome::of(Command::new("gc").arg("-n").arg(folder.path("tasks.dot")));
    let nodes = counted.succeeds().stdout.split_whitespace().next();
    assert_eq!(nodes, Some(&*report["tasks"].to_string()));
}

#[test]
#[ignore = "needs Chromium, on the path or in CHOLLA_BROWSER"]
fn a_browser_shows_the_page_wide_and_narrow_in_light_and_dark() {
    let chromium = std::env::var_os("CHOLLA_BROWSER").unwrap_or("chromium".into());
    let folder = Folder::new();
    let name = if cfg!(unix) { "<i>\"a'&amp;{body}".repeat(5) } else { "a'&amp;{body}".repeat(5) };
    let comment = format!("</pre><h1>A & B</h1> <img src=missing.png> <!-- {}", "é".repeat(300));
    let matrix = folder.run("generate poisson3d 20 -o -").succeeds().stdout.clone();
    folder.write(&name, matrix.replacen('\n', &format!("\n% {comment}\n"), 1));
    let (report, _) = page(&folder, &format!("{name} --threads 2"));
    folder.write("viewer.html", include_str!("pictures/viewer.html"));

    let mut command = Command::new(chromium);
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom \
                 --disable-background-networking --disable-component-update --allow-file-access-from-files";
    command
        .args(flags.split(' '))
        .arg(format!("--user-data-dir={}", folder.path("profile").display()));
    // SAFETY: it only reads the user's number. Chromium refuses to start its sandbox as root.
    #[cfg(unix)]
    command.args((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
    let outcome = Outcome::of(command.arg(folder.path("viewer.html")));
    let found = between(
        &outcome.succeeds().stdout,
        "<script id=\"found\" type=\"application/json\">",
        "</script>",
    )
    .next();
    let views: Vec<Value> =
        serde_json::from_str(found.unwrap()).unwrap_or_else(|_| panic!("{outcome:?}"));
    assert_eq!(views.len(), 4);
    for view in views {
        assert_eq!(view["headings"], json!([name]));
        assert!(view["comments"].as_str().unwrap().starts_with(&comment), "{view}");
        assert_eq!((&view["foreign"], &view["overflow"]), (&json!(0), &json!(0)), "{view}");
        assert_eq!(view["is_dark"], view["wants_dark"], "{view}");
        assert!(
            figure(&view, "least_contrast") >= 4.5 && figure(&view, "least_font") >= 10.0,
            "{view}"
        );
        assert!(
            figure(&view, "narrowest_square") >= 280.0 && figure(&view, "bars") >= 10.0,
            "{view}"
        );
        assert!((figure(&view, "tree_cover") - 1.0).abs() < 0.03, "{view}");
        assert_eq!(view["nnz_l"].as_str().unwrap().replace(',', ""), report["nnz_l"].to_string());
    }
}

//! `docs/architecture.md` follows `data/small.mtx` from file to solution. This takes the same steps, some of them
//! through the crates under the library, and requires the page to show what each gives.

use super::page::read;
use super::picture;
use crate::program::{Folder, assert_all_close, repository};
use cholla::{Analysis, Cholesky, Ordering, SparseMatrix};
use cholla_kernels::{MAX_NARROW_WIDTH, MAX_WIDTH, Shape};
use cholla_ordering::{Form, Graph, Pattern};
use cholla_scheduler::Executor;
use std::fmt::Display;
use std::path::Path;

pub struct Walk {
    pub a: SparseMatrix<f64>,
    pub graph: Graph,
    /// The rows in elimination order, and for each column of the exact factor its rows under the diagonal.
    pub order: Vec<usize>,
    pub columns: Vec<Vec<usize>>,
    pub analysis: Analysis,
    pub factor: Cholesky<f64>,
}

impl Walk {
    fn new() -> Self {
        let a = cholla::io::read_matrix(repository("data/small.mtx")).unwrap();
        let graph = Executor::shared().enter(true, |worker| {
            let pattern = Pattern::new(a.starts(), a.row_indices(), Form::Triangle, worker);
            Graph::new(pattern.unwrap(), worker).unwrap()
        });
        let analysis = Analysis::builder().ordering(Ordering::Amd).analyze(&a).unwrap();
        let (factor, order) = (analysis.factor(&a).unwrap(), analysis.permutation().unwrap());
        let mut columns = vec![Vec::new(); a.rows()];
        let l = factor.l().unwrap();
        l.triplets()
            .filter(|(row, column, _)| row > column)
            .for_each(|(row, column, _)| columns[column].push(row));
        assert_eq!(analysis.nnz_l(), l.stored() as u64);
        Self { a, graph, order, columns, analysis, factor }
    }

    pub fn parent(&self, step: usize) -> Option<usize> {
        self.columns[step].first().copied()
    }
}

/// What the page calls a supernode.
pub fn numeral(supernode: usize) -> &'static str {
    ["I", "II", "III", "IV"][supernode]
}

/// Fails unless the page has these words, however it spaces them and breaks its lines.
#[track_caller]
fn shows(text: impl AsRef<str>) {
    let (text, words) = (text.as_ref(), |text: &str| join(text.split_whitespace(), " "));
    let page = words(&read("docs/architecture.md"));
    assert!(page.contains(&words(text)), "docs/architecture.md should have:\n{text}");
}

fn join(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

/// A line of a block of figures.
fn line(title: impl Display, cells: impl IntoIterator<Item = impl Display>) -> String {
    format!("{title:<6}{}\n", join(cells.into_iter().map(|cell| format!("{cell:>6}")), ""))
}

#[test]
fn the_file_and_its_graph() {
    let (Walk { a, graph, .. }, file) = (Walk::new(), read("data/small.mtx"));
    assert_eq!(Folder::new().run("generate poisson2d 4 -o -").succeeds().stdout, file);
    shows(join(file.lines().take(5), "\n"));
    shows(format!("its lower triangle: {} columns and {} entries", a.columns(), a.stored()));
    shows(format!("{} vertices and {} edges", graph.vertices(), graph.edges()));
}

#[test]
fn the_order_and_the_tree() {
    let walk = Walk::new();
    let Walk { a, order, columns, analysis, .. } = &walk;
    let rows: Vec<_> = order.iter().map(|row| row + 1).collect();
    let parent = |step| walk.parent(step).map_or("-".into(), |up| rows[up].to_string());
    let parents = line("parent", (0..rows.len()).map(parent));
    shows(
        line("row", &rows) + &parents + &line("count", columns.iter().map(|rows| rows.len() + 1)),
    );
    shows(format!("Here `auto` would take `{}`", Analysis::new(a).unwrap().ordering()));
    let natural = Analysis::builder().ordering(Ordering::Natural).analyze(a).unwrap();
    shows(format!(
        "The counts sum to `nnz_l`, {}, and their squares to `flops`, {}. The file's own order would give {} and {}.",
        analysis.nnz_l(),
        analysis.flops(),
        natural.nnz_l(),
        natural.flops()
    ));
}

#[test]
fn the_supernodes_and_their_task() {
    let Walk { analysis, factor, .. } = Walk::new();
    let (supernodes, rows) = (analysis.supernodes().unwrap(), analysis.permutation().unwrap());
    let mut table = String::new();
    for (index, node) in supernodes.iter().enumerate() {
        let reaches =
            |&source: &usize| supernodes[source].rows().any(|row| node.columns().contains(&row));
        table += &format!(
            "| {} | {} | {} | {} | {} |\n",
            numeral(index),
            join(node.columns().map(|step| rows[step] + 1), " "),
            join(node.rows().map(|step| rows[step] + 1), " "),
            join(node.parent().map(numeral), ""),
            join((0..index).filter(reaches).map(numeral), " "),
        );
    }
    shows(format!("--- |\n{table}"));
    let plan = analysis.plan_summary().unwrap();
    let (stored, not_zero) = (plan.stored_entries(), factor.l().unwrap().stored());
    shows(format!("They store {stored} entries, of which {not_zero} will not be zero."));
    shows(format!("make {} task,", plan.tasks()));
}

#[test]
fn a_panel_and_its_numbers() {
    let Walk { analysis, factor, .. } = Walk::new();
    let (supernodes, rows) = (analysis.supernodes().unwrap(), analysis.permutation().unwrap());
    shows(format!("at most {MAX_WIDTH} columns"));
    shows(format!("One of at most {MAX_NARROW_WIDTH} columns, like all of these, is *narrow*."));
    assert!(supernodes.iter().all(|node| node.columns().len() <= MAX_NARROW_WIDTH));

    let (node, l) = (&supernodes[2], factor.l().unwrap());
    let steps: Vec<_> = node.columns().chain(node.rows()).collect();
    let (width, height) = (node.columns().len(), steps.len());
    let mut layouts = format!("{} as it lies, narrow    packed, in 4 lanes\n", numeral(2));
    let mut numbers = line("", node.columns().map(|step| rows[step] + 1));
    for (place, &step) in steps.iter().enumerate() {
        let columns = 0..width.min(place + 1);
        let places = [false, true].into_iter().flat_map(|packed| {
            let index = move |column| Shape { width, height, packed }.index(place, column, 4);
            let cell =
                move |column| if column > place { ".".into() } else { index(column).to_string() };
            (0..width).map(cell)
        });
        layouts += &line("", places);
        let entry = |column| l.get(step, steps[column]).map_or("0".into(), |x| format!("{x:.2}"));
        numbers += &line(rows[step] + 1, columns.map(entry));
    }
    shows(layouts);
    shows(numbers);
}

#[test]
fn the_sweeps() {
    let Walk { a, analysis, factor, .. } = Walk::new();
    let (rows, b) = (analysis.permutation().unwrap(), vec![1.0; a.rows()]);
    let (mut y, x) = (b.clone(), factor.solve(&b).unwrap());
    factor.permute_and_solve_l_in_place(&mut y).unwrap();
    shows(
        line("row", rows.iter().map(|row| row + 1))
            + &line("y", y.iter().map(|y| format!("{y:.2}")))
            + &line("z", rows.iter().map(|&row| format!("{:.2}", x[row]))),
    );
    let (corner, side, middle) = (5.0 / 6.0, 7.0 / 6.0, 5.0 / 3.0);
    let (outer, inner) = ([corner, side, side, corner], [side, middle, middle, side]);
    assert_all_close(&x, &[outer, inner, inner, outer].concat(), "x");
    shows("5/6 at the corners, 7/6 along the sides and 5/3 in the middle");
}

#[test]
fn the_picture() {
    let (drawn, fresh) = (picture::draw(&Walk::new()), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let fresh = fresh.join("small.svg");
    std::fs::write(&fresh, &drawn).unwrap();
    assert!(drawn == read("docs/images/small.svg"), "docs/images/small.svg should be {fresh:?}");
}

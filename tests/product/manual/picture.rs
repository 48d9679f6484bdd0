//! Draws `docs/images/small.svg`: the graph, the elimination tree and the factor, coloured by supernode.

use super::walk::{Walk, numeral};

type Point = (f64, f64);

/// Tints under dark ink. The picture has a white ground of its own, so it reads on any page.
const COLOURS: [&str; 4] = ["#f9cf7d", "#a6d8f7", "#a3e0c4", "#ebc5de"];
const INK: &str = "#24292f";

/// The upper edge of all three parts, and their height.
const TOP: f64 = 56.0;
const HEIGHT: f64 = 272.0;

pub fn draw(walk: &Walk) -> String {
    let mut colours = vec![""; walk.a.rows()];
    let rows = walk.analysis.permutation().unwrap();
    for (node, colour) in walk.analysis.supernodes().unwrap().iter().zip(COLOURS) {
        node.columns().for_each(|step| colours[rows[step]] = colour);
    }
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 360" width="800" font-family="sans-serif" font-size="12" text-anchor="middle" fill="{INK}">
<title>A small matrix as a graph, an elimination tree and a factor</title>
<rect width="800" height="360" rx="8" fill="white"/>
"#
    );
    for (x, title) in [(120, "Graph of A"), (360, "Elimination tree"), (644, "Factor L")] {
        svg += &format!(
            "<text x=\"{x}\" y=\"28\" font-size=\"14\" font-weight=\"600\">{title}</text>\n"
        );
    }
    svg + &graph(walk, &colours) + &tree(walk, &colours) + &factor(walk) + "</svg>\n"
}

fn graph(walk: &Walk, colours: &[&str]) -> String {
    let (vertices, side) = (colours.len(), colours.len().isqrt());
    let point = |row| (36.0 + 56.0 * (row % side) as f64, TOP + 52.0 + 56.0 * (row / side) as f64);
    let edges = (0..vertices).flat_map(|row| {
        walk.graph.neighbours(row).iter().map(move |&neighbour| (row, neighbour as usize))
    });
    let points: Vec<_> = (0..vertices).map(point).collect();
    network(&points, edges.filter(|(row, neighbour)| row < neighbour), colours)
}

/// Leaves are evenly spaced in postorder, and a parent lies midway between its outer children.
fn tree(walk: &Walk, colours: &[&str]) -> String {
    let (tree, steps) = (walk, 0..colours.len());
    let row = |step: usize| walk.order[step];
    let depth =
        |step| std::iter::successors(tree.parent(step), |&up| tree.parent(up)).count() as f64;
    let deepest = steps.clone().map(depth).fold(0.0, f64::max);
    let (mut points, mut leaves) = (vec![(0.0, 0.0); colours.len()], 0.0);
    for step in steps.clone() {
        let children = (0..step).filter(|&child| tree.parent(child) == Some(step));
        let under: Vec<f64> = children.map(|child| points[row(child)].0).collect();
        leaves += f64::from(under.is_empty());
        let x = under.last().map_or(leaves, |last| (under[0] + last) / 2.0);
        points[row(step)] = (x, TOP + 4.0 + (HEIGHT + 4.0) * depth(step) / deepest);
    }
    points.iter_mut().for_each(|(x, _)| *x = 264.0 + 180.0 * (*x - 1.0) / (leaves - 1.0));
    network(&points, steps.filter_map(|step| Some((row(step), row(tree.parent(step)?)))), colours)
}

/// A numbered disc for each row, and lines between them.
fn network(
    points: &[Point],
    edges: impl Iterator<Item = (usize, usize)>,
    colours: &[&str],
) -> String {
    let mut svg = String::new();
    for ((x, y), (to_x, to_y)) in edges.map(|(from, to)| (points[from], points[to])) {
        svg += &format!("<path d=\"M{x:.1} {y:.1}L{to_x:.1} {to_y:.1}\" stroke=\"{INK}\"/>\n");
    }
    for (row, &point) in points.iter().enumerate() {
        svg += &(disc(point, 11.0, colours[row]) + &label(point, "middle", row + 1));
    }
    svg
}

fn factor(walk: &Walk) -> String {
    let (rows, l) = (walk.analysis.permutation().unwrap(), walk.factor.l().unwrap());
    let cell = HEIGHT / rows.len() as f64;
    let middle = |row, column| (516.0 + cell * column as f64, TOP + cell * (row as f64 + 0.5));
    let square = |(x, y): Point, colour| {
        let (x, y) = (x - cell / 2.0, y - cell / 2.0);
        format!(
            "<path d=\"M{x} {y}h{cell}v{cell}h-{cell}z\" fill=\"{colour}\" stroke=\"white\"/>\n"
        )
    };
    let mut svg = String::new();
    for (index, node) in walk.analysis.supernodes().unwrap().iter().enumerate() {
        for column in node.columns() {
            let stored = (column..node.columns().end).chain(node.rows());
            svg.extend(stored.map(|row| square(middle(row, column), COLOURS[index])));
        }
        let (x, y) = middle(node.columns().start, node.columns().start);
        svg += &label((x + 14.0, y), "start", numeral(index));
    }
    for (row, column, _) in l.triplets() {
        let (i, j) = (rows[row], rows[column]);
        let is_in_a = walk.a.get(i.max(j), i.min(j)).is_some();
        svg += &disc(middle(row, column), 3.5, if is_in_a { INK } else { "white" });
    }
    svg += "<g font-size=\"10.5\">\n";
    for (step, row) in rows.iter().enumerate() {
        let ((left, y), (x, under)) = (middle(step, 0), middle(rows.len(), step));
        svg += &label((left - 13.0, y), "end", row + 1);
        svg += &label((x, under + 2.0), "middle", row + 1);
    }
    svg += "</g>\n";
    let legend = [("entry of A", Some(INK)), ("fill", Some("white")), ("stored zero", None)];
    for (line, (words, dot)) in legend.into_iter().enumerate() {
        let (x, y) = (690.0, TOP + 10.0 + 22.0 * line as f64);
        svg += &(square((x, y), "#dfe3e8") + &label((x + 15.0, y), "start", words));
        svg.extend(dot.map(|colour| disc((x, y), 3.5, colour)));
    }
    svg
}

fn disc((x, y): Point, radius: f64, colour: &str) -> String {
    format!(
        "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\" fill=\"{colour}\" stroke=\"{INK}\"/>\n"
    )
}

fn label((x, y): Point, anchor: &str, text: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.1}\" y=\"{:.1}\" text-anchor=\"{anchor}\">{text}</text>\n", y + 4.0)
}

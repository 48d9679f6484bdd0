//! Three squares: A as given, A in elimination order, and the factor. O(entries of A + rows of the
//! supernodes) time, and a fixed size.

use super::{Page, legend, missing};
use crate::units::count;
use cholla::Supernode;
use std::ops::Range;

/// The most cells along a side: about two pixels each, so that a lone entry stays visible. Where
/// no two neighbours are alike, a square takes 200 kB.
const MOST_CELLS: usize = 160;

/// Shades for the density of a cell, which `style.css` knows as `s0` to `s3`.
const SHADES: usize = 4;

/// How many entries lie in each cell of a square.
struct Grid {
    order: usize,
    /// The rows and the columns in a cell. The last cells may have fewer.
    step: usize,
    side: usize,
    counts: Vec<u64>,
}

impl Grid {
    fn new(order: usize) -> Self {
        let step = order.div_ceil(MOST_CELLS).max(1);
        let side = order.div_ceil(step);
        Self { order, step, side, counts: vec![0; side * side] }
    }

    /// Adds some entries of a row, and that row's like `times` over.
    fn add(&mut self, row: usize, columns: Range<usize>, times: usize) {
        let Range { mut start, end } = columns;
        while start < end {
            let cell = start / self.step;
            let next = end.min((cell + 1) * self.step);
            self.counts[row / self.step * self.side + cell] += ((next - start) * times) as u64;
            start = next;
        }
    }

    fn of(order: usize, entries: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut grid = Self::new(order);
        entries.for_each(|(row, column)| grid.add(row, column..column + 1, 1));
        grid
    }

    fn of_factor(order: usize, supernodes: &[Supernode]) -> Self {
        let mut grid = Self::new(order);
        for node in supernodes {
            let (columns, mut rows) = (node.columns(), node.rows().peekable());
            columns.clone().for_each(|row| grid.add(row, columns.start..row + 1, 1));
            while let Some(row) = rows.next() {
                let end = (row / grid.step + 1) * grid.step;
                let more = std::iter::from_fn(|| rows.next_if(|&next| next < end)).count();
                grid.add(row, columns.clone(), 1 + more);
            }
        }
        grid
    }

    /// A path for each shade, of strokes along the rows. Shades go by the logarithm of the count.
    fn paths(&self, class: &str) -> String {
        let most = self.counts.iter().copied().max().unwrap_or(0) as f64;
        let shade = |&count: &u64| {
            let level = SHADES as f64 * (count as f64).ln_1p() / most.ln_1p();
            (count > 0).then(|| (level as usize).min(SHADES - 1))
        };
        let mut paths = vec![(String::new(), [0, 0]); SHADES];
        for (y, row) in (0..).zip(self.counts.chunks(self.side.max(1))) {
            let mut x = 0;
            for run in row.chunk_by(|a, b| shade(a) == shade(b)) {
                let length = run.len() as isize;
                if let Some((path, pen)) = shade(&run[0]).map(|shade| &mut paths[shade]) {
                    *path += &format!("m{} {}h{length}", x - pen[0], y - pen[1]);
                    *pen = [x + length, y];
                }
                x += length;
            }
        }
        let drawn = paths.iter().enumerate().filter(|(_, (path, _))| !path.is_empty());
        drawn
            .map(|(shade, (path, _))| {
                format!("<path class=\"{class} s{shade}\" d=\"M0 .5{path}\"/>")
            })
            .collect()
    }

    fn figure(&self, heading: &str, note: &str, paths: &str) -> String {
        let side = self.order.max(1) as f64 / self.step as f64;
        format!(
            "<figure><svg viewBox=\"0 0 {side:.2} {side:.2}\" role=\"img\" aria-label=\"{heading}\">{paths}</svg>\n\
             <figcaption><b>{heading}</b> {note}</figcaption></figure>\n"
        )
    }
}

pub fn draw(page: &Page, supernodes: Result<&[Supernode], &str>) -> String {
    let (analysis, order) = (page.analysis, page.analysis.order());
    let mut steps = vec![0; order];
    page.permutation.iter().enumerate().for_each(|(step, &row)| steps[row] = step);
    let given = || page.pattern.triplets().map(|(row, column, _)| (row, column));
    let ordered = || given().map(|(i, j)| (steps[i].max(steps[j]), steps[i].min(steps[j])));
    let both = |(i, j)| std::iter::once((i, j)).chain((i != j).then_some((j, i)));

    let before = Grid::of(order, given().flat_map(both));
    let after = Grid::of(order, ordered().flat_map(both));
    let bandwidth = given().map(|(row, column)| row - column).max().unwrap_or(0);
    let mut squares = before.figure(
        "A",
        &format!("as given, bandwidth {}", count(bandwidth)),
        &before.paths("entry"),
    ) + &after.figure(
        "P·A·Pᵀ",
        &format!("in the {} ordering", analysis.ordering()),
        &after.paths("entry"),
    );
    squares += &match supernodes {
        Ok(supernodes) => {
            let (mut fill, mut own) =
                (Grid::of_factor(order, supernodes), Grid::of(order, ordered()));
            let stored: u64 = fill.counts.iter().sum();
            // A cell has one colour, that of most of its entries, since a blend would be neither.
            for (all, own) in fill.counts.iter_mut().zip(&mut own.counts) {
                (*all, *own) = if *all > 2 * *own { (*all, 0) } else { (0, *all) };
            }
            let note = format!("as stored, {} entries", count(stored));
            fill.figure("L", &note, &(fill.paths("fill") + &own.paths("entry")))
        }
        Err(why) => missing("The fill is not shown", why),
    };
    let cell = match before.step {
        1 => "A dot is one entry.".into(),
        step => format!(
            "A dot is a block of {0} × {0}, and is stronger the more entries it has. In L it has the colour of most of them.",
            count(step)
        ),
    };
    let legend = legend([
        ("entry", "entries of A".into()),
        ("fill", "fill, and the zeros of merged supernodes".into()),
    ]);
    format!("<p>{cell}</p>\n<div class=\"squares\">\n{squares}</div>\n{legend}")
}

//! A matrix of each class of the public ones, whose reference figures have closed forms.
//!
//! Most are the Laplacian of a grid less a multiple of the identity. Its eigenvalues are the sums of one eigenvalue of
//! each side, and in the natural order L fills the envelope.

use crate::program::Folder;
use crate::public::{List, Row};
use cholla::Complex64;
use std::f64::consts::PI;
use std::path::PathBuf;

type Entries = Vec<(usize, usize, Complex64)>;

struct Grid([usize; 3]);

impl Grid {
    fn order(&self) -> usize {
        self.0.iter().product()
    }

    /// The distance between neighbours along each side, and that side's length.
    fn sides(&self) -> [(usize, usize); 3] {
        let [p, q, r] = self.0;
        [(1, p), (p, q), (p * q, r)]
    }

    /// The pairs of neighbours, in the lower triangle.
    fn edges(&self) -> Vec<(usize, usize)> {
        let along = |(step, side): (usize, usize)| {
            let rows = (0..self.order()).filter(move |row| row / step % side > 0);
            rows.map(move |row| (row, row - step))
        };
        self.sides().into_iter().flat_map(along).collect()
    }

    /// Those of the matrix with −1 for each edge and zeros on its diagonal.
    fn eigenvalues(&self) -> impl Iterator<Item = f64> {
        (0..self.order()).map(|mode| {
            let angle = |(step, side)| PI * (mode / step % side + 1) as f64 / (side + 1) as f64;
            self.sides().into_iter().map(|side| -2.0 * angle(side).cos()).sum()
        })
    }

    fn natural_fill(&self) -> usize {
        1 + self.sides().iter().map(|(step, side)| step * (side - 1) * (step + 1)).sum::<usize>()
    }

    /// The matrix with this diagonal, whose row and column i are multiplied by `unit(i)` and its conjugate.
    fn matrix(&self, class: &str, diagonal: Complex64, unit: fn(usize) -> Complex64) -> Generated {
        let on = (0..self.order()).map(|row| (row, row, diagonal * unit(row).norm_sqr()));
        let off = self.edges().into_iter().map(|(i, j)| (i, j, -unit(i) * unit(j).conj()));
        let values = Vec::from_iter(self.eigenvalues().map(|value| value + diagonal));
        let units: f64 = (0..self.order()).map(|row| unit(row).norm_sqr().ln()).sum();
        let log_det = units + values.iter().map(|value| value.norm().ln()).sum::<f64>();
        let negative = values.iter().filter(|value| value.re < -1e-12).count();
        let zero = values.iter().filter(|value| value.norm() <= 1e-12).count();
        self.square(class, on.filter(|entry| entry.2 != Complex64::ZERO).chain(off).collect())
            .with("log_abs_det", log_det)
            .with("log_det_rtol", 1e-10)
            .with("negative_eigenvalues", negative)
            .with("negative", negative)
            .with("zero", zero)
    }

    fn shifted(&self, class: &str, diagonal: impl Into<Complex64>) -> Generated {
        self.matrix(class, diagonal.into(), |_| Complex64::ONE)
    }

    /// The Laplacian of the graph, whose null space is the constants.
    fn floating(&self) -> Generated {
        let spring = |(i, j)| [(i, i, 1.0), (j, j, 1.0), (i, j, -1.0)];
        let entries = self.edges().into_iter().flat_map(spring).map(|(i, j, x)| (i, j, x.into()));
        self.square("psd", entries.collect()).with("rank", self.order() - 1)
    }

    /// A row for the difference along each edge, and one for the first unknown; or the transpose of that.
    fn differences(&self, is_tall: bool) -> Generated {
        let edges = self.edges();
        let rows = edges.iter().enumerate().flat_map(|(k, &(i, j))| [(k, i, 1.0), (k, j, -1.0)]);
        let turned = |i, j| if is_tall { (i, j) } else { (j, i) };
        let entries = rows.chain([(edges.len(), 0, 1.0)]).map(|(i, j, x)| (turned(i, j), x));
        let entries = entries.map(|((i, j), x)| (i, j, x.into())).collect();
        Generated::new("rectangular", turned(edges.len() + 1, self.order()), entries)
    }

    fn square(&self, class: &str, entries: Entries) -> Generated {
        Generated::new(class, (self.order(), self.order()), entries)
            .with("nnz_l_natural", self.natural_fill())
    }
}

pub struct Generated {
    pub row: Row,
    entries: Entries,
}

impl Generated {
    fn new(class: &str, (rows, columns): (usize, usize), entries: Entries) -> Self {
        let count = entries.len();
        Self { row: Row::new(), entries }
            .with("name", format!("{class}-{rows}"))
            .with("class", class)
            .with("rows", rows)
            .with("columns", columns)
            .with("entries", count)
            .with("copy", "original")
    }

    fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.row.insert(key.into(), value.to_string());
        self
    }

    /// Writes it as Matrix Market, without cholla's writer.
    pub fn write(&self, folder: &Folder) -> PathBuf {
        let (kind, parts) = match self.row["class"].as_str() {
            "pattern" => ("pattern symmetric", 0),
            "rectangular" => ("real general", 1),
            "hpd" => ("complex hermitian", 2),
            "complex-symmetric" => ("complex symmetric", 2),
            _ => ("real symmetric", 1),
        };
        let size = ["rows", "columns", "entries"].map(|key| self.row[key].as_str()).join(" ");
        let mut text = format!("%%MatrixMarket matrix coordinate {kind}\n{size}\n");
        for (row, column, value) in &self.entries {
            let numbers = [value.re, value.im].map(|part| format!(" {part:e}"));
            text += &format!("{} {}{}\n", row + 1, column + 1, numbers[..parts].concat());
        }
        let name = format!("{}.mtx", self.row["name"]);
        folder.write(&name, text);
        folder.path(&name)
    }
}

/// The matrices that stand for those of a list.
pub fn matrices(list: List) -> Vec<Generated> {
    let (small, plane, solid) = (Grid([6, 5, 1]), Grid([22, 16, 1]), Grid([21, 20, 19]));
    match list {
        List::Reference => vec![
            solid.shifted("spd", 6.0),
            plane.matrix("spd", 4.0.into(), |row| 10f64.powi(row as i32 % 7).into()),
            plane.matrix("hpd", 4.0.into(), |row| Complex64::cis((row * row) as f64)),
            solid.shifted("indefinite", 5.7),
            small.shifted("negative-definite", -4.5),
            plane.floating(),
            plane.shifted("pattern", 1.0),
            small.differences(true),
            small.differences(false),
            plane.differences(true),
        ],
        List::Indefinite => vec![
            plane.shifted("indefinite", 0.0),
            Grid([20, 20, 1]).shifted("singular", 0.0),
            plane.shifted("nearly-singular", -plane.eigenvalues().nth(30).unwrap()),
            plane.shifted("complex-symmetric", Complex64::new(3.0, -0.1)),
        ],
    }
}

//! Families of indefinite matrices, each as the entries of a lower triangle.

use crate::problems::{edges_of, random_graph};
use cholla::{Complex64, generate};
use fastrand::Rng;

pub type Entries = Vec<(usize, usize, Complex64)>;

/// A source of random matrices, whose entries off the diagonal are complex if it is asked.
pub struct Maker {
    pub rng: Rng,
    pub is_complex: bool,
}

impl Maker {
    /// Its magnitude is between 0.3 and 1.
    pub fn real(&mut self) -> Complex64 {
        ((0.3 + 0.7 * self.rng.f64()) * if self.rng.bool() { 1.0 } else { -1.0 }).into()
    }

    pub fn entry(&mut self) -> Complex64 {
        self.real() * Complex64::cis(if self.is_complex { 7.0 * self.rng.f64() } else { 0.0 })
    }

    pub fn on_edges(&mut self, edges: Vec<(usize, usize)>) -> Entries {
        edges.into_iter().map(|(i, j)| (i, j, self.entry())).collect()
    }

    fn graph(&mut self, n: usize) -> Entries {
        let family = self.rng.usize(..8);
        let edges = random_graph(&mut self.rng, family, n);
        self.on_edges(edges)
    }

    /// [H Bᴴ; B 0] with an indefinite H that may lack diagonal entries. B has full rank.
    pub fn saddle_point(&mut self, n: usize) -> Entries {
        let (free, share) = (n - self.rng.usize(..=n / 2), [1.0, 1.0, 0.7][self.rng.usize(..3)]);
        let mut entries = self.graph(free);
        for row in 0..n {
            if row >= free {
                entries.push((row, row - free, 2.0 * self.entry()));
                for _ in 0..self.rng.usize(..4) {
                    entries.push((row, self.rng.usize(row - free + 1..=free) % free, self.entry()));
                }
            } else if self.rng.f64() < share {
                entries.push((row, row, self.real()));
            }
        }
        entries
    }

    /// Most diagonal entries are absent, zero or small. Many of these matrices are structurally singular.
    pub fn weak_diagonal(&mut self, n: usize) -> Entries {
        let (mut entries, share) = (self.graph(n), [0.0, 0.1, 1.0][self.rng.usize(..3)]);
        for row in 0..n {
            if self.rng.f64() < share {
                entries.push((row, row, self.real() * [0.0, 1e-3, 0.03, 1.0][self.rng.usize(..4)]));
            }
        }
        entries
    }

    /// Small integers, which make exact zeros among the pivots.
    pub fn integers(&mut self, n: usize) -> Entries {
        let round = |x: Complex64| Complex64::new((1.6 * x.re).round(), (1.2 * x.im).round());
        self.weak_diagonal(n).into_iter().map(|(i, j, x)| (i, j, round(x))).collect()
    }

    /// [Z I; I C] of order 2·half, where Z is a path of stored zeros and C is dense. In its own order no column of Z
    /// has a pivot before the root. Half its eigenvalues are negative.
    pub fn delayed_to_the_root(&mut self, half: usize) -> Entries {
        let mut entries = Vec::from_iter((1..half).map(|row| (row, row - 1, Complex64::ZERO)));
        for row in half..2 * half {
            entries.extend([(row, row - half, self.entry()), (row, row, self.real())]);
            entries.extend((half..row).map(|j| (row, j, self.entry() / (half as f64).sqrt())));
        }
        entries
    }

    /// A cube with an even side, no diagonal, and weak links but for one at each vertex. Half its eigenvalues are negative.
    pub fn paired_cube(&mut self, side: usize) -> Entries {
        let entries = self.on_edges(edges_of(&generate::poisson3d::<f64>(side).unwrap()));
        let weaken = |(i, j, x): (_, _, Complex64)| (i, j, if i ^ j == 1 { x } else { 1e-3 * x });
        entries.into_iter().map(weaken).collect()
    }

    /// C·S·Cᴴ, or C·S·Cᵀ, for signs S and a sparse n × rank matrix C with independent columns. Also returns how many signs are negative.
    /// Its null vectors decay along chains of rows, which are long if `links` is near one.
    pub fn low_rank(
        &mut self,
        [n, rank]: [usize; 2],
        links: f64,
        is_hermitian: bool,
    ) -> (Entries, usize) {
        let mut columns = Vec::from_iter((0..rank).map(|j| vec![(j, 4.0 * self.entry())]));
        for row in (0..n).filter(|_| rank > 0) {
            for _ in 0..if row < rank { usize::from(self.rng.f64() < links) } else { 2 } {
                let column = (row * 7 % rank + self.rng.usize(..8)) % rank;
                if columns[column].iter().all(|own| own.0 != row) {
                    columns[column].push((row, self.entry()));
                }
            }
        }
        let (mut entries, mut negative) = (Entries::new(), 0);
        for column in columns {
            let sign = self.real().re.signum() / 4.0;
            negative += usize::from(sign < 0.0);
            for (&(i, x), &(j, y)) in column.iter().flat_map(|x| column.iter().map(move |y| (x, y)))
            {
                if i >= j {
                    entries.push((i, j, x * if is_hermitian { y.conj() } else { y } * sign));
                }
            }
        }
        (entries, negative)
    }

    /// The mixed form [W Bᴴ; B 0] of a flow through so many separate square grids, with conductances over some `decades`. The
    /// edges come first. Each grid's pressure is known only up to a constant. Also returns the numbers of edges and of nodes.
    pub fn flow(&mut self, side: usize, grids: usize, decades: f64) -> (Entries, usize, usize) {
        let grid = edges_of(&generate::poisson2d::<f64>(side).unwrap());
        let (edges, nodes, mut entries) = (grids * grid.len(), grids * side * side, Entries::new());
        let turns = Vec::from_iter((0..nodes).map(|_| self.entry()));
        for edge in 0..edges {
            let ((i, j), first) = (grid[edge % grid.len()], edge / grid.len() * side * side);
            let (resistance, area) = (10f64.powf(decades * (self.rng.f64() - 0.5)), self.entry());
            entries.push((edge, edge, resistance.into()));
            entries.push((edges + first + i, edge, area * turns[first + i]));
            entries.push((edges + first + j, edge, -area * turns[first + j]));
        }
        (entries, edges, nodes)
    }
}

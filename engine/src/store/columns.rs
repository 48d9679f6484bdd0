//! A factor with signs or blocks in the usual form P·A·Pᵀ = L·D·Lᴴ, whatever became of its panels.

use std::ops::Range;

use cholla_kernels::magnitude::{Scale, exponent, modulus, nearest, widen};
use cholla_kernels::{Middle, Mirror, Panel, Real, Scalar, Shape};
use num_complex::Complex64;

use super::{PanelStore, PanelView, PivotedPanel};
use crate::Result;

/// Consecutive columns of L, with the rows under them. Rows and columns go by their planned indices.
/// The numbers are those of the scaled matrix.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a, T: Scalar> {
    pub l: Panel<'a, T>,
    pub middle: Middle<'a, T>,
    /// Its columns, or else the first of consecutive ones.
    pub own: Result<&'a [u32], u32>,
    pub below: &'a [u32],
    pub lanes: usize,
    /// Its stored diagonal, where the entries may be on disk.
    pub reciprocals: Option<&'a [T::Real]>,
}

impl<T: Scalar> Columns<'_, T> {
    /// The planned index of one of its rows. The first rows are its columns.
    #[inline]
    pub fn row(&self, index: usize) -> usize {
        let own = || self.own.map_or_else(|first| first + index as u32, |own| own[index]);
        index.checked_sub(self.l.shape.width).map_or_else(own, |under| self.below[under]) as usize
    }

    #[inline]
    pub fn stored(&self, row: usize, column: usize) -> T {
        self.l.values[self.l.shape.index(row, column, self.lanes)]
    }

    /// An entry under the diagonal of L, which has a unit diagonal.
    #[inline]
    pub fn entry(&self, row: usize, column: usize) -> T {
        self.stored(row, column).scale(self.stored(column, column).re())
    }

    /// `D[column, column]` and `D[column + 1, column]`.
    #[inline(always)]
    pub fn d(&self, column: usize) -> [Complex64; 2] {
        let negative = match self.middle {
            Middle::Blocks(d, _) => return d[column].map(widen),
            Middle::Signs(negative) => negative[column],
        };
        let stored = || self.stored(column, column).re();
        let reciprocal = self.reciprocals.map_or_else(stored, |kept| kept[column]).to_f64();
        let size = if reciprocal == 0.0 { 0.0 } else { reciprocal.powi(-2) };
        [if negative { -size } else { size }.into(), Complex64::ZERO]
    }

    /// The blocks of D, each with its first column.
    pub fn blocks(&self) -> impl Iterator<Item = (usize, DiagonalBlock)> {
        let (mut next, this) = (0, *self);
        let mirror =
            if let Middle::Blocks(_, mirror) = self.middle { mirror } else { Mirror::Conjugate };
        std::iter::from_fn(move || {
            let column = (next < this.l.shape.width).then_some(next)?;
            let [first, off] = this.d(column);
            let block = if off == Complex64::ZERO {
                DiagonalBlock::Single(first)
            } else {
                DiagonalBlock::Pair([first, off, mirror.of(off), this.d(column + 1)[0]])
            };
            next += block.order();
            Some((column, block))
        })
    }
}

/// A block of D.
#[derive(Clone, Copy, Debug)]
pub enum DiagonalBlock {
    /// A 1 × 1 pivot, which is zero if it is null.
    Single(Complex64),
    /// A 2 × 2 pivot, by columns.
    Pair([Complex64; 4]),
}

impl DiagonalBlock {
    /// 1 or 2.
    #[inline]
    pub fn order(self) -> usize {
        if let Self::Single(_) = self { 1 } else { 2 }
    }

    /// The greatest modulus of its entries.
    #[inline]
    pub fn size(self) -> f64 {
        match self {
            Self::Single(pivot) if pivot.im == 0.0 => pivot.re.abs(),
            Self::Single(pivot) => modulus(pivot),
            Self::Pair(entries) => entries.map(modulus).into_iter().fold(0.0, f64::max),
        }
    }

    /// Its determinant, over its [`size`](Self::size) to the power of its order.
    #[inline]
    pub fn relative_determinant(self) -> Complex64 {
        match (self, self.size()) {
            (_, 0.0) => Complex64::ZERO,
            (Self::Single(pivot), size) => pivot / size,
            (Self::Pair(entries), size) => {
                let [a, b, c, d] = entries.map(|entry| entry / size);
                a * d - b * c
            }
        }
    }

    /// How many eigenvalues of a Hermitian block are negative.
    pub(super) fn negative_eigenvalues(self) -> usize {
        match self {
            Self::Single(pivot) => usize::from(pivot.re < 0.0),
            Self::Pair(_) if self.relative_determinant().re < 0.0 => 1,
            Self::Pair([first, ..]) => 2 * usize::from(first.re < 0.0),
        }
    }
}

impl<'a, T: Scalar> PanelView<'a, T> {
    /// The columns that were eliminated at a planned panel. Only those of a factor with signs have a middle factor.
    pub fn columns_at(self, panel: usize) -> impl Iterator<Item = Columns<'a, T>> {
        let store = self.store;
        let (info, lanes) = (store.plan.panels.infos[panel], store.kernels.lanes());
        let pivoted = self.pivoted_panels(panel);
        let signs = |all: &'a [bool]| &all[info.first_column()..][..info.width()];
        let ordinary = pivoted.is_none().then(|| Columns {
            l: self.panel(panel, info.shape()),
            middle: Middle::Signs(store.negative().map_or(&[], signs)),
            own: Err(info.columns().start),
            below: store.plan.panels.below(info),
            lanes,
            reciprocals: store.kept_reciprocals(info),
        });
        ordinary.into_iter().chain(pivoted.into_iter().flatten().map(move |part| {
            let (PivotedPanel { l, d, columns, below, .. }, reciprocals) = (part, None);
            let middle = Middle::Blocks(d, store.mirror());
            Columns { l, middle, own: Ok(columns), below, lanes, reciprocals }
        }))
    }

    /// The columns of a run of planned panels, in the order of their elimination.
    pub fn columns(self, panels: Range<usize>) -> impl Iterator<Item = Columns<'a, T>> {
        panels.flat_map(move |panel| self.columns_at(panel))
    }
}

impl<T: Scalar> PanelStore<T> {
    /// Calls `visit` with all the columns in turn.
    fn for_all_columns(&self, visit: &mut dyn FnMut(Columns<T>)) -> Result<()> {
        self.read_all(&mut |l, run| {
            l.columns(run).for_each(&mut *visit);
            Ok(())
        })
    }

    /// The exponent by which the row with this planned index was scaled.
    pub(crate) fn exponent(&self, index: usize) -> i32 {
        self.pivoted.as_ref().map_or(0, |pivoted| exponent(pivoted.scales[index].to_f64()))
    }

    /// Calls `visit` with each block of D in turn, for the scaled matrix, and with the rows of A that it belongs to.
    /// The second row of a 1 × 1 block repeats the first.
    pub fn for_each_block(&self, visit: &mut dyn FnMut(DiagonalBlock, [usize; 2])) {
        self.view().columns(0..self.plan.panels.len()).for_each(|columns| {
            for (column, block) in columns.blocks() {
                let rows = [column, column + block.order() - 1];
                visit(block, rows.map(|row| self.plan.row_of(columns.row(row))));
            }
        });
    }

    /// Calls `visit(row, column, entry)` for the stored entries of the unit triangle L, column after column, in
    /// the units of A. Both indices are rows of A.
    pub fn for_each_unit_entry(&self, visit: &mut dyn FnMut(usize, usize, T)) -> Result<()> {
        self.for_all_columns(&mut |columns| {
            for column in 0..columns.l.shape.width {
                let own = columns.row(column);
                visit(self.plan.row_of(own), self.plan.row_of(own), T::ONE);
                for index in column + 1..columns.l.shape.height {
                    let row = columns.row(index);
                    let scale = Scale::new(self.exponent(own) - self.exponent(row));
                    let entry = nearest(scale.of(columns.entry(index, column)));
                    visit(self.plan.row_of(row), self.plan.row_of(own), entry);
                }
            }
        })
    }

    /// Writes the diagonal of |L|·|D|·|L|ᵀ for the scaled matrix, by planned indices. It bounds the terms that were summed in each row.
    pub fn row_magnitudes(&self, sums: &mut [f64]) -> Result<()> {
        sums.fill(0.0);
        self.for_all_columns(&mut |columns| {
            for (column, block) in columns.blocks() {
                let (size, end) = (block.size(), column + block.order());
                (column..end).for_each(|own| sums[columns.row(own)] += size);
                for row in end..columns.l.shape.height {
                    let first = modulus(columns.entry(row, column));
                    sums[columns.row(row)] += match block {
                        DiagonalBlock::Single(_) => first * size * first,
                        DiagonalBlock::Pair(entries) => {
                            let ([a, b, _, c], second) =
                                (entries.map(modulus), modulus(columns.entry(row, column + 1)));
                            first * (a * first + 2.0 * b * second) + c * second * second
                        }
                    };
                }
            }
        })
    }

    /// Its counts. Only the pivoted panels are read, so this is cheap beside a factorization.
    pub fn counts(&self) -> Counts {
        let signs = self.negative().unwrap_or_default().chunks(255);
        let negative = signs
            .map(|signs| usize::from(signs.iter().map(|&sign| u8::from(sign)).sum::<u8>()))
            .sum();
        let mut counts = Counts { negative, ..Counts::default() };
        let entries =
            |Shape { width, height, .. }| (width * height - width * (width - 1) / 2) as u64;
        for (panel, info) in self.plan.panels.infos.iter().enumerate() {
            let Some(parts) = self.pivoted_panels(panel) else {
                counts.entries += entries(info.shape());
                continue;
            };
            for PivotedPanel { l, d, .. } in parts {
                counts.entries += entries(l.shape);
                let mut columns = d.iter();
                while let Some(&[first, off]) = columns.next() {
                    if off == T::ZERO {
                        counts.negative += usize::from(first.re() < T::Real::ZERO);
                    } else if let Some(&[second, _]) = columns.next() {
                        let block =
                            DiagonalBlock::Pair([first, off, off.conj(), second].map(widen));
                        counts.negative += block.negative_eigenvalues();
                        counts.pairs += 1;
                    }
                }
            }
        }
        counts
    }
}

/// What a factor with signs or blocks has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The entries of L that are stored, with the diagonal.
    pub entries: u64,
    /// The 2 × 2 blocks of D.
    pub pairs: usize,
    /// The negative eigenvalues of D, if it is Hermitian.
    pub negative: usize,
}

//! One panel of the selected inverse, as matrix products.
//!
//! It works on the transposes of V = (M; U) and X = (D⁻¹·M; G), so that vectors run along the panel's
//! width and `Z[R, R]` is only ever broadcast. One copy of a tile of Z then serves both for that
//! tile and for its mirror image. Both transposes are cut into *strips* as high as the kernel's
//! tile, each of which lies by columns and is read in order.
//!
//! # Who owns what
//!
//! The work goes in stages, and a team ends between any two. Within a stage each piece writes its
//! own strip, or its own rows of every strip, and likewise its own columns or rows of the panel of
//! Z. It reads only what it wrote itself or what an earlier stage did.
//!
//! A band of G takes the tiles of its row of `Z[R, R]` from left to right, with or without a team,
//! so the bits are the same.

use std::ops::Range;

use cholla_kernels::general::{Block, BlockMut, Store};
use cholla_kernels::{
    MAX_LANES, MAX_WIDTH, Middle, Mirror, Panel, Scalar, Shape, drop_negligible, reciprocal,
};
use cholla_scheduler::Worker;
use cholla_support::{Shared, lock};

use super::Inversion;
use crate::plan::Panels;

/// The most rows and columns in a tile of Z. A strip of that depth takes 24 KiB with AVX-512, and
/// stays in the first-level cache while the tile passes.
pub(super) const TILE: usize = 128;

/// The vectors in a column of the kernel's tile.
const STRIP_VECTORS: usize = 3;

/// The least multiply-adds in a panel that a team shares: about 100 µs, against four starts of a
/// team and a second reading of `Z[R, R]`.
const LEAST_SHARED: usize = 1 << 21;

/// The scalars that hold the strips of any planned panel, and those that hold any of its tiles.
pub(super) fn scratch_lens(panels: &Panels) -> (usize, usize) {
    panels.infos.iter().fold((0, 0), |(strips, tile), info| {
        let width = info.width().next_multiple_of(MAX_LANES);
        (strips.max(2 * width * info.shape().height), tile.max(tile_len(width, info.below())))
    })
}

/// The scalars that hold a tile of any panel at all.
pub(super) fn largest_tile_len() -> usize {
    tile_len(MAX_WIDTH, TILE)
}

fn tile_len(width: usize, below: usize) -> usize {
    let side = below.min(TILE);
    (side * tile_stride(side)).max(STRIP_VECTORS * MAX_LANES * width)
}

/// An odd multiple of eight, so that a row of a tile falls in all the sets of a cache.
fn tile_stride(rows: usize) -> usize {
    rows.next_multiple_of(8) | 8
}

/// A panel of the factor.
pub(super) struct Source<'a, T> {
    pub l: Panel<'a, T>,
    /// Its part of D, unless that is the identity.
    pub middle: Option<Middle<'a, T>>,
    /// Its columns in which D⁻¹ counts as zero, or nothing.
    pub left_out: &'a [bool],
    /// Its last rows, which are those of a planned panel. Any others under its diagonal block are the later columns of a front.
    pub below: &'a [u32],
}

/// Where a panel of Z goes, by columns. The later columns of a front follow it, and must be complete.
pub(super) struct Output<'a, T> {
    pub values: Shared<'a, T>,
    pub offset: usize,
    pub stride: usize,
}

/// The work on one panel, which only the task that owns it starts.
pub(super) struct PanelInversion<'a, T: Scalar> {
    run: &'a Inversion<'a, T>,
    l: Panel<'a, T>,
    middle: Option<Middle<'a, T>>,
    left_out: &'a [bool],
    /// The rows of R that are no columns of a front.
    planned: &'a [u32],
    /// The number of rows in R.
    below: usize,
    output: Output<'a, T>,
    v: Shared<'a, T>,
    x: Shared<'a, T>,
    lanes: usize,
    strips: usize,
    /// So many strips, the first ones, have one vector more than `strip_vectors`.
    higher_strips: usize,
    strip_vectors: usize,
    /// The rows of R in each band but the last.
    band_rows: usize,
    bands: usize,
    /// The rows that are computed along with the diagonal block: all that share a sliver with it.
    top_rows: usize,
}

impl<'a, T: Scalar> PanelInversion<'a, T> {
    #[inline(always)]
    pub fn new(
        run: &'a Inversion<'a, T>,
        Source { l, middle, left_out, below: planned }: Source<'a, T>,
        output: Output<'a, T>,
        scratch: &'a mut [T],
    ) -> Self {
        let (shape, lanes) = (l.shape, run.l.kernels.lanes());
        let below = shape.height - shape.width;
        let vectors = shape.width.div_ceil(lanes);
        let (strips, bands) = (vectors.div_ceil(STRIP_VECTORS), below.div_ceil(TILE));
        let (v, x) = scratch.split_at_mut(vectors * lanes * shape.height);
        Self {
            run,
            l,
            middle,
            left_out,
            planned,
            below,
            output,
            v: Shared::new(v),
            x: Shared::new(x),
            lanes,
            strips,
            higher_strips: vectors % strips,
            strip_vectors: vectors / strips,
            band_rows: below.div_ceil(bands.max(1)).next_multiple_of(8),
            bands,
            top_rows: if shape.packed { shape.height.min(vectors * lanes) } else { shape.width },
        }
    }

    /// Computes the panel, with a team if it `shares` and is large enough.
    pub fn run(&self, worker: &Worker, shares: bool) {
        let Shape { width, height, .. } = self.l.shape;
        if shares && width.saturating_mul(height.pow(2)) >= LEAST_SHARED {
            self.run_in_team(worker);
        } else {
            self.run_alone(&mut lock(&self.run.scratch[worker.index()].tile));
        }
    }

    /// Whether a mirror image differs from its entry.
    #[inline(always)]
    fn conjugates(&self) -> bool {
        T::IS_COMPLEX && self.run.l.mirror() == Mirror::Conjugate
    }

    fn run_alone(&self, tile: &mut [T]) {
        (0..self.strips).for_each(|strip| self.invert_top_rows(strip));
        (0..self.bands).for_each(|band| self.multiply_by_inverse(band));
        for left in 0..self.bands {
            if left > 0 && self.run.progress.check().is_err() {
                return;
            }
            for band in left..self.bands {
                self.gather(band, left, tile);
                if band > left {
                    self.add_tile(band, left, tile);
                }
                self.add_mirror(left, band, tile);
            }
            self.write_band(left);
        }
        if self.conjugates() {
            (0..self.strips).for_each(|strip| self.conjugate(strip));
        }
        (0..self.strips).for_each(|strip| self.write_diagonal_block(strip, tile));
    }

    fn run_in_team(&self, worker: &Worker) {
        let scratch = self.run.scratch;
        worker.team(self.strips, |strip, _| self.invert_top_rows(strip));
        worker.team(self.bands, |band, _| self.multiply_by_inverse(band));
        worker.team(self.bands, |band, worker| {
            if self.run.progress.check().is_err() {
                return;
            }
            let tile = &mut lock(&scratch[worker.index()].tile)[..];
            for other in 0..self.bands {
                self.gather(band.max(other), band.min(other), tile);
                if other < band {
                    self.add_tile(band, other, tile);
                } else {
                    self.add_mirror(band, other, tile);
                }
            }
            self.write_band(band);
        });
        if self.conjugates() {
            worker.team(self.strips, |strip, _| self.conjugate(strip));
        }
        worker.team(self.strips, |strip, worker| {
            self.write_diagonal_block(strip, &mut lock(&scratch[worker.index()].tile));
        });
    }

    /// The columns of the panel that a strip stands for. The last is padded to whole vectors.
    #[inline(always)]
    fn strip(&self, strip: usize) -> Range<usize> {
        let start = |strip: usize| strip * self.strip_vectors + strip.min(self.higher_strips);
        start(strip) * self.lanes..start(strip + 1) * self.lanes
    }

    /// The rows of a band, as relative indices in R.
    #[inline(always)]
    fn band(&self, band: usize) -> Range<usize> {
        let start = |band: usize| self.below.min(band * self.band_rows);
        start(band)..start(band + 1)
    }

    /// The rows of a band, as relative indices in the panel.
    #[inline(always)]
    fn band_in_panel(&self, band: usize) -> Range<usize> {
        let (rows, width) = (self.band(band), self.l.shape.width);
        width + rows.start..width + rows.end
    }

    /// The part of a strip of V or X that stands for some rows of the panel.
    #[inline(always)]
    fn read(&self, of: Shared<'a, T>, strip: &Range<usize>, rows: Range<usize>) -> &'a [T] {
        let start = strip.start * self.l.shape.height + rows.start * strip.len();
        // SAFETY: see "Who owns what".
        unsafe { of.read(start, rows.len() * strip.len()) }
    }

    /// Likewise, to write.
    #[inline(always)]
    fn write(&self, of: Shared<'a, T>, strip: &Range<usize>, rows: Range<usize>) -> &'a mut [T] {
        let start = strip.start * self.l.shape.height + rows.start * strip.len();
        // SAFETY: see "Who owns what". No caller reads rows that it holds to write.
        unsafe { of.write(start, rows.len() * strip.len()) }
    }

    #[inline(always)]
    fn block(&self, of: Shared<'a, T>, strip: &Range<usize>, rows: Range<usize>) -> Block<'a, T> {
        Block::new(self.read(of, strip, rows.clone()), strip.len(), rows.len())
    }

    #[inline(always)]
    fn block_mut(
        &self,
        of: Shared<'a, T>,
        strip: &Range<usize>,
        rows: Range<usize>,
    ) -> BlockMut<'a, T> {
        BlockMut::new(self.write(of, strip, rows.clone()), strip.len(), rows.len())
    }

    /// Sets some rows of a strip of V to `L[rows, ..end]·M[..end, strip]`. They lie in one sliver of
    /// a packed panel, or under the diagonal block of a narrow one. M is zero above the strip's first row.
    fn multiply_rows(&self, strip: &Range<usize>, rows: Range<usize>, end: usize) {
        let shape = self.l.shape;
        let stride = if shape.packed { self.lanes } else { self.below };
        let l = &self.l.values[shape.index(rows.start, strip.start, self.lanes)..];
        self.run.products.multiply_transposed(
            self.block(self.v, strip, strip.start..end),
            Block::strided(l, rows.len(), end - strip.start, stride),
            &mut self.block_mut(self.v, strip, rows),
            Store::Set,
        );
    }

    /// A strip of M by forward substitution, and of the rows of U that are among the top rows.
    fn invert_top_rows(&self, strip: usize) {
        let (strip, shape) = (self.strip(strip), self.l.shape);
        let (mut top, step) = (strip.start, if shape.packed { self.lanes } else { shape.width });
        while top < self.top_rows {
            let end = self.top_rows.min(top + step);
            if top == strip.start {
                self.write(self.v, &strip, top..end).fill(T::ZERO);
            } else {
                self.multiply_rows(&strip, top..end, top);
            }
            for row in top..end {
                let entry = |column| self.l.values[shape.index(row, column, self.lanes)];
                let sums = self.write(self.v, &strip, row..row + 1);
                for column in top..row.min(shape.width) {
                    let (known, entry) =
                        (self.read(self.v, &strip, column..column + 1), entry(column));
                    sums.iter_mut().zip(known).for_each(|(sum, &known)| *sum += known * entry);
                }
                let scale = if row < shape.width { -entry(row).re() } else { T::ONE.re() };
                sums.iter_mut().for_each(|sum| *sum = self.kept(sum.scale(scale)));
                if row < shape.width.min(strip.end) {
                    sums[row - strip.start] = T::from_real(-scale);
                }
            }
            top = end;
        }
        let triangle = strip.start..shape.width;
        let inverse = self.read(self.v, &strip, triangle.clone());
        let x = self.write(self.x, &strip, triangle);
        x.copy_from_slice(inverse);
        if let Some(middle) = self.middle {
            self.divide(middle, &strip, x);
        }
        let rows = x.chunks_exact_mut(strip.len()).zip(self.left_out.iter().skip(strip.start));
        rows.filter(|(_, is_left_out)| **is_left_out).for_each(|(row, _)| row.fill(T::ZERO));
    }

    /// Turns a strip of M, from its first row on, into one of D⁻¹·M. The row above it is zero in M, and is not needed in X.
    fn divide(&self, middle: Middle<T>, strip: &Range<usize>, x: &mut [T]) {
        let mut rows = (strip.start..).zip(x.chunks_exact_mut(strip.len()));
        while let Some((k, row)) = rows.next() {
            let factor = match middle {
                Middle::Signs(negative) if negative[k] => -T::ONE,
                Middle::Signs(_) => continue,
                Middle::Blocks(d, mirror) if d[k][1] != T::ZERO => {
                    let inverse = mirror.invert([d[k], d[k + 1]]);
                    let (_, next) = rows.next().expect("a block lies within one panel");
                    for (first, second) in row.iter_mut().zip(next) {
                        (*first, *second) = (
                            self.kept(inverse[0] * *first + inverse[2] * *second),
                            self.kept(inverse[1] * *first + inverse[3] * *second),
                        );
                    }
                    continue;
                }
                Middle::Blocks(d, mirror) if k > 0 && d[k - 1][1] != T::ZERO => {
                    mirror.invert([d[k - 1], d[k]])[3]
                }
                Middle::Blocks(d, _) => reciprocal(d[k][0]),
            };
            row.iter_mut().for_each(|entry| *entry = self.kept(*entry * factor));
        }
    }

    /// A part of the rows of U that are under the top rows. The parts are as many as the bands.
    fn multiply_by_inverse(&self, part: usize) {
        let shape = self.l.shape;
        let start = |part: usize| shape.height.min(self.top_rows + part * TILE);
        let (first, end) = (start(part), start(part + 1));
        let step = if shape.packed { self.lanes } else { TILE };
        for strip in (0..self.strips).map(|strip| self.strip(strip)) {
            for top in (first..end).step_by(step) {
                self.multiply_rows(&strip, top..end.min(top + step), shape.width);
                let rows = self.write(self.v, &strip, top..end.min(top + step));
                rows.iter_mut().for_each(|entry| *entry = self.kept(*entry));
            }
        }
    }

    fn kept(&self, value: T) -> T {
        drop_negligible(value, self.run.negligible)
    }

    /// Copies a tile on or under the diagonal of `Z[R, R]`.
    fn gather(&self, band: usize, left: usize, tile: &mut [T]) {
        let (rows, columns) = (self.band(band), self.band(left));
        let (stride, later) = (tile_stride(rows.len()), self.below - self.planned.len());
        for column in columns.start..columns.end.min(later) {
            let (top, width) = (rows.start.max(column), self.l.shape.width);
            let start = self.position(width + top, width + column);
            // SAFETY: the later columns of a front are complete.
            let from = unsafe { self.output.values.read(start, rows.end - top) };
            tile[(column - columns.start) * stride..][top - rows.start..rows.len()]
                .copy_from_slice(from);
        }
        if columns.end > later {
            let (top, first) = (rows.start.max(later), columns.start.max(later));
            self.run.z.gather(
                &self.planned[top - later..rows.end - later],
                &self.planned[first - later..columns.end - later],
                &mut tile[(first - columns.start) * stride + top - rows.start..],
                stride,
            );
        }
        let conjugates = self.conjugates();
        for column in 1..if band == left { columns.len() } else { 0 } {
            let (earlier, own) = tile.split_at_mut(column * stride);
            for (to, from) in own.iter_mut().zip(earlier.chunks_exact(stride)) {
                *to = if conjugates { from[column].conj() } else { from[column] };
            }
        }
    }

    /// `G[band] += Z[band, left]·U[left]`, from that tile.
    fn add_tile(&self, band: usize, left: usize, tile: &[T]) {
        let (to, from) = (self.band_in_panel(band), self.band_in_panel(left));
        let tile = Block::strided(tile, to.len(), from.len(), tile_stride(to.len()));
        for strip in (0..self.strips).map(|strip| self.strip(strip)) {
            self.run.products.multiply_transposed(
                self.block(self.v, &strip, from.clone()),
                tile,
                &mut self.block_mut(self.x, &strip, to.clone()),
                if left == 0 { Store::Set } else { Store::Add },
            );
        }
    }

    /// `G[band] += Z[right, band]ᴴ·U[right]`, from that tile, which may be left conjugated.
    fn add_mirror(&self, band: usize, right: usize, tile: &mut [T]) {
        let (to, from) = (self.band_in_panel(band), self.band_in_panel(right));
        let stride = tile_stride(from.len());
        if self.conjugates() {
            tile[..to.len() * stride].iter_mut().for_each(|entry| *entry = entry.conj());
        }
        let tile = Block::strided(tile, from.len(), to.len(), stride);
        for strip in (0..self.strips).map(|strip| self.strip(strip)) {
            self.run.products.multiply(
                self.block(self.v, &strip, from.clone()),
                tile,
                &mut self.block_mut(self.x, &strip, to.clone()),
                if right == 0 { Store::Set } else { Store::Add },
            );
        }
    }

    /// Where an entry of the panel of Z lies in the output.
    #[inline(always)]
    fn position(&self, row: usize, column: usize) -> usize {
        self.output.offset + column * self.output.stride + row
    }

    /// Some rows of one column of the panel of Z.
    #[inline(always)]
    fn output(&self, column: usize, rows: Range<usize>) -> &'a mut [T] {
        // SAFETY: see "Who owns what".
        unsafe { self.output.values.write(self.position(rows.start, column), rows.len()) }
    }

    /// `Z[band, J] = −G[band]`.
    fn write_band(&self, band: usize) {
        let rows = self.band_in_panel(band);
        for strip in (0..self.strips).map(|strip| self.strip(strip)) {
            let g = self.read(self.x, &strip, rows.clone());
            for column in strip.start..strip.end.min(self.l.shape.width) {
                for (row, to) in self.output(column, rows.clone()).iter_mut().enumerate() {
                    *to = self.kept(-g[row * strip.len() + column - strip.start]);
                }
            }
        }
    }

    fn conjugate(&self, strip: usize) {
        let strip = self.strip(strip);
        let v = self.write(self.v, &strip, strip.start..self.l.shape.height);
        v.iter_mut().for_each(|entry| *entry = entry.conj());
    }

    /// A strip's columns of `Z[J, J]` = Vᴴ·X, from the diagonal down. V is conjugated already.
    fn write_diagonal_block(&self, index: usize, scratch: &mut [T]) {
        let (strip, shape) = (self.strip(index), self.l.shape);
        let sums = &mut scratch[..strip.len() * (shape.width - strip.start)];
        sums.fill(T::ZERO);
        let mut top = strip.start;
        while top < shape.height {
            let end = shape.height.min(top + TILE);
            let others = (index..self.strips).map(|other| self.strip(other));
            for other in others.take_while(|other| other.start < end) {
                let (terms, rows) = (top.max(other.start)..end, shape.width - other.start);
                let rows = rows.min(other.len());
                let sums = &mut sums[(other.start - strip.start) * strip.len()..];
                self.run.products.multiply_transposed(
                    self.block(self.x, &strip, terms.clone()),
                    self.block(self.v, &other, terms.clone()).part(0..rows, 0..terms.len()),
                    &mut BlockMut::new(sums, strip.len(), rows),
                    Store::Add,
                );
            }
            top = end;
        }
        for (own, column) in (strip.start..strip.end.min(shape.width)).enumerate() {
            let output = self.output(column, column..shape.width);
            for (under, to) in output.iter_mut().enumerate() {
                *to = self.kept(sums[(own + under) * strip.len() + own]);
            }
            if self.conjugates() {
                output[0] = T::from_real(output[0].re());
            }
        }
    }
}

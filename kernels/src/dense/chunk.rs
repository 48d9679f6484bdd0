//! The inner loops of an update: slivers that stay in the cache are multiplied by a few columns at a
//! time, and the microkernel's registers are subtracted straight from the target.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::tile::{Operands, TILE_VECTORS, next_tile_vectors, tile};
use super::update::UpdateTarget;
use crate::Scalar;
use crate::simd::{Vector, prefetch};

/// Bytes of A that are swept by every column before the next rows are taken. They stay in the
/// second-level cache, which has 512 KiB on the smallest current cores, beside B, C and the next chunk.
const CHUNK_BYTES: usize = 160 << 10;

/// The most rows in a chunk, which bounds the stack that their relative indices take.
const CHUNK_ROWS: usize = 384;

/// Where the lanes of one sliver land in a column of the target.
#[derive(Clone, Copy)]
struct Landing {
    /// The lanes that are rows of the target.
    start: u8,
    end: u8,
    /// Whether all lanes land, and side by side.
    whole: bool,
}

/// Slivers of the source, with the relative indices of their rows.
pub(super) struct Chunk<T> {
    values: *const T,
    depth: usize,
    /// The columns from the start of one sliver to that of the next.
    stride: usize,
    slivers: usize,
    /// The next sliver to fetch, of those that follow this chunk.
    upcoming: *const T,
    landings: [MaybeUninit<Landing>; CHUNK_ROWS],
    relative: [MaybeUninit<u32>; CHUNK_ROWS],
}

/// How many of the `left` slivers of this depth the next chunk takes.
#[inline(always)]
pub(super) fn chunk_slivers<V: Vector>(left: usize, depth: usize) -> usize {
    let bytes = depth * V::LANES * size_of::<V::Scalar>();
    if left * V::LANES <= CHUNK_ROWS && left * bytes <= CHUNK_BYTES {
        return left;
    }
    let most = (CHUNK_BYTES / bytes).min(CHUNK_ROWS / V::LANES);
    let tiles = left.div_ceil(TILE_VECTORS);
    tiles.div_ceil(tiles.div_ceil(most / TILE_VECTORS)) * TILE_VECTORS
}

impl<T: Scalar> Chunk<T> {
    /// A chunk whose rows are not mapped yet.
    #[inline(always)]
    pub fn new(
        values: *const T,
        [depth, stride]: [usize; 2],
        slivers: usize,
        upcoming: *const T,
    ) -> Self {
        let landings = [MaybeUninit::uninit(); CHUNK_ROWS];
        let relative = [MaybeUninit::uninit(); CHUNK_ROWS];
        Self { values, depth, stride, slivers, upcoming, landings, relative }
    }

    /// Finds where the chunk lands, if it starts with the `first` sliver of an operand. Of that operand
    /// only the `rows` land, and its row `i` is row `below[i - skip]` of the whole matrix.
    #[inline(always)]
    pub fn map_rows<V: Vector>(
        &mut self,
        target: &UpdateTarget<T>,
        (below, skip): (&[u32], usize),
        rows: &Range<usize>,
        first: usize,
    ) {
        let lanes = V::LANES;
        for index in 0..self.slivers {
            let top = (first + index) * lanes;
            let (start, end) = (rows.start.max(top), rows.end.min(top + lanes));
            let rows = &below[start - skip..end - skip];
            let (upper, lower) =
                (target.relative_index(rows[0]), target.relative_index(rows[rows.len() - 1]));
            let relative = &mut self.relative[index * lanes..][..lanes];
            let consecutive = lower as usize + 1 == upper as usize + rows.len();
            // A lane that is no row of the target is only prefetched.
            for lane in 0..lanes {
                relative[lane]
                    .write(upper.wrapping_add(lane as u32).wrapping_sub((start - top) as u32));
            }
            if !consecutive {
                for (to, &row) in relative[start - top..].iter_mut().zip(rows) {
                    to.write(target.relative_index(row));
                }
            }
            let whole = consecutive && rows.len() == lanes;
            self.landings[index].write(Landing {
                start: (start - top) as u8,
                end: (end - top) as u8,
                whole,
            });
        }
    }

    /// Updates `width` columns from the slivers that start at `sliver`. Each tile fetches one
    /// sliver: that of the next columns, or near the end of the chunk one that follows it.
    #[inline(always)]
    pub unsafe fn sweep<V: Vector<Scalar = T>, const COLUMNS: usize>(
        &mut self,
        mut sliver: usize,
        b: &[*const T],
        to: &[*mut T],
        width: usize,
        next_b: *const T,
        near_end: bool,
    ) {
        let (Some(b), Some(to)) = (b.first_chunk::<COLUMNS>(), to.first_chunk::<COLUMNS>()) else {
            unreachable!()
        };
        while sliver < self.slivers {
            let vectors = next_tile_vectors(self.slivers - sliver);
            let mut ahead = next_b;
            if near_end && sliver + vectors < self.slivers {
                ahead = self.upcoming;
                self.upcoming = ahead.wrapping_add(self.stride * V::LANES);
            }
            // SAFETY: the tile's slivers are in the chunk, and the caller vouches for the rest.
            unsafe {
                match vectors {
                    3 => self.subtract_tile::<V, 3, COLUMNS>(sliver, b, to, width, ahead),
                    2 => self.subtract_tile::<V, 2, COLUMNS>(sliver, b, to, width, ahead),
                    _ => self.subtract_tile::<V, 1, COLUMNS>(sliver, b, to, width, ahead),
                }
            }
            sliver += vectors;
        }
    }

    #[inline(always)]
    unsafe fn subtract_tile<V: Vector<Scalar = T>, const ROWS: usize, const COLUMNS: usize>(
        &self,
        sliver: usize,
        b: &[*const T; COLUMNS],
        to: &[*mut T; COLUMNS],
        width: usize,
        ahead: *const T,
    ) {
        // SAFETY: as for `sweep`. The relative index of each lane that lands is inside a column.
        unsafe {
            let relative = self.relative.as_ptr().cast::<u32>().add(sliver * V::LANES);
            let mut a = [self.values; ROWS];
            for i in 0..ROWS {
                a[i] = self.values.add((sliver + i) * self.stride * V::LANES);
            }
            if self.depth >= PREFETCH_DEPTH {
                for j in 0..COLUMNS {
                    prefetch(to[j].wrapping_add(*relative as usize));
                    prefetch(to[j].wrapping_add(*relative.add(ROWS * V::LANES / 2) as usize));
                    prefetch(to[j].wrapping_add(*relative.add(ROWS * V::LANES - 1) as usize));
                }
            }
            let operands = Operands {
                a,
                a_step: V::LANES,
                b: *b,
                b_step: V::LANES,
                ahead,
                ahead_step: V::LANES,
            };
            let sums = tile::<V, ROWS, COLUMNS>(operands, self.depth);
            // Spelled out, so that the sums stay in registers however the compiler unrolls.
            macro_rules! land {
                ($($i:literal)*) => {$(if $i < ROWS {
                    let mut products = [V::total_conjugated(sums[0][$i % ROWS]); COLUMNS];
                    for j in 1..COLUMNS {
                        products[j] = V::total_conjugated(sums[j][$i % ROWS]);
                    }
                    let landing = self.landings.get_unchecked(sliver + $i).assume_init();
                    scatter(products, landing, relative.add($i * V::LANES), to, width);
                })*};
            }
            land!(0 1 2);
        }
    }
}

/// The least depth at which a tile lasts long enough to fetch its part of C meanwhile.
const PREFETCH_DEPTH: usize = 24;

/// Subtracts one sliver's products from the first `width` columns.
#[inline(always)]
unsafe fn scatter<V: Vector, const COLUMNS: usize>(
    products: [V; COLUMNS],
    landing: Landing,
    relative: *const u32,
    to: &[*mut V::Scalar; COLUMNS],
    width: usize,
) {
    let (start, end) = (landing.start as usize, landing.end as usize);
    // SAFETY: the caller vouches for each lane's relative index in each column. A vector or a run of lanes
    // is stored only between two such relative indices.
    unsafe {
        if landing.whole {
            for j in 0..COLUMNS {
                if j < width {
                    let to = to[j].add(*relative as usize);
                    V::load(to).sub(products[j]).store(to);
                }
            }
        } else if V::HAS_MASKS {
            let mut run = start;
            for lane in start + 1..=end {
                if lane == end || *relative.add(lane) != *relative.add(lane - 1) + 1 {
                    for j in 0..COLUMNS {
                        if j < width {
                            let to = to[j].add(*relative.add(run) as usize).wrapping_sub(run);
                            products[j].subtract_lanes_from(to, run, lane);
                        }
                    }
                    run = lane;
                }
            }
        } else {
            let products = (&raw const products).cast::<V::Scalar>();
            for lane in start..end {
                let relative_index = *relative.add(lane) as usize;
                for j in 0..COLUMNS {
                    if j < width {
                        *to[j].add(relative_index) -= *products.add(j * V::LANES + lane);
                    }
                }
            }
        }
    }
}

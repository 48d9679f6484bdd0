//! Cutting loops into pieces for a team. No result may depend on where the cuts fall.

use std::ops::Range;

use cholla_scheduler::Worker;

/// The task granularity, or the least number of array entries that is worth a piece: about 100 µs of
/// work, several times the cost of waking a thread. A loop over fewer than twice as many stays on the
/// calling thread.
pub(crate) const GRANULARITY: usize = 1 << 16;

/// More pieces than threads, so that an uneven piece or a late thread delays the rest little.
const PIECES_PER_THREAD: usize = 4;

/// Consecutive ranges that cover `0..lists` with about equal work, where `before(i)` is the work
/// of all lists before list `i`.
pub(crate) fn even_ranges(
    lists: usize,
    before: impl Fn(usize) -> usize,
    worker: &Worker,
) -> Vec<Range<usize>> {
    let most = if worker.threads() == 1 { 1 } else { PIECES_PER_THREAD * worker.threads() };
    cut(lists, (before(lists) / GRANULARITY).clamp(1, most), before)
}

/// Like [`even_ranges`], into a stated number of ranges.
pub(crate) fn cut(
    lists: usize,
    pieces: usize,
    before: impl Fn(usize) -> usize,
) -> Vec<Range<usize>> {
    let per_piece = before(lists).div_ceil(pieces);
    let mut start = 0;
    let next_range = |piece: usize| {
        let (mut low, mut high) = (if piece == pieces { lists } else { start }, lists);
        while low < high {
            let middle = (low + high) / 2;
            if before(middle) < piece * per_piece { low = middle + 1 } else { high = middle }
        }
        std::mem::replace(&mut start, low)..low
    };
    (1..=pieces).map(next_range).collect()
}

/// Runs `piece` on each range, with its own part of `output`: the part of range `a..b` is
/// `output[offset(a)..offset(b)]`. The ranges must be consecutive from 0.
pub(crate) fn map_parts<T: Send, R: Send>(
    ranges: &[Range<usize>],
    mut output: &mut [T],
    offset: impl Fn(usize) -> usize,
    worker: &Worker,
    piece: impl Fn(Range<usize>, &mut [T]) -> R + Sync,
) -> Vec<R> {
    if let [range] = ranges {
        return vec![piece(range.clone(), &mut output[..offset(range.end)])];
    }
    let parts = ranges.iter().map(|range| {
        let length = offset(range.end) - offset(range.start);
        let (part, rest) = std::mem::take(&mut output).split_at_mut(length);
        output = rest;
        (range.clone(), part)
    });
    worker.map(parts.collect(), |(range, part), _| piece(range, part))
}

/// Turns counts into starts, in place, and returns their sum.
pub(crate) fn counts_to_starts(counts: &mut [u32]) -> u32 {
    let mut total = 0;
    for count in counts {
        total += std::mem::replace(count, total);
    }
    total
}

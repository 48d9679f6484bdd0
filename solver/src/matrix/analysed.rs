//! The pattern that an analysis keeps: a checked 32-bit copy, in the caller's storage order.
//!
//! Copying one sorted triangle takes a single parallel pass and 4 bytes an entry. A sorted symmetric pattern
//! takes one more pass, and any other is sorted once. With both triangles, 4 more bytes an entry hold the position of its mirror image.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) use cholla_engine::UNUSED;
use cholla_engine::{Matrix, Pattern};
use cholla_ordering::{Form, Graph};
use cholla_scheduler::Worker;
use cholla_support::memory;

use super::future::Future;
use super::pairs::Pairs;
use super::{PatternRef, check_square};
use crate::{Error, Result};

/// The entries in one piece of a team. Reading them takes some tens of microseconds, which is more than
/// it costs to wake a thread.
pub(super) const PIECE: usize = 1 << 17;

/// A position that means that the entry is not stored.
pub(super) const ABSENT: u32 = u32::MAX;

/// The most entries that an ordering takes. More are refused before any of them is copied.
const MOST_ENTRIES: usize = 1_500_000_000;

/// A valid square pattern.
#[derive(Debug)]
pub(crate) struct AnalysedPattern {
    pub(super) by_rows: bool,
    pub(super) starts: Vec<u32>,
    pub(super) indices: Vec<u32>,
    /// The distinct entries of one triangle, with the diagonal.
    pub nnz_triangle: usize,
    pub first_missing_diagonal: Option<usize>,
    pub(super) has_duplicates: bool,
    form: Form,
    /// Present if both triangles hold entries.
    pub(super) mirrors: Option<Mirrors>,
    /// Built when a matrix with another pattern first arrives.
    pairs: OnceLock<Pairs>,
    /// Present if some entries were declared for later and are not in the given matrix.
    pub(super) future: Option<Box<Future>>,
}

#[derive(Debug)]
pub(super) struct Mirrors {
    /// For each entry, the position of its mirror image, `ABSENT` or `UNUSED`.
    pub of_entry: Vec<u32>,
    /// For each row, the position of its diagonal entry, or `ABSENT`.
    pub diagonal: Vec<u32>,
}

/// The properties that a pass over some majors has found.
#[derive(Clone, Copy, Default)]
struct Properties {
    before_diagonal: bool,
    after_diagonal: bool,
    not_increasing: bool,
    first_missing_diagonal: Option<usize>,
}

impl AnalysedPattern {
    pub fn new(pattern: PatternRef, worker: &Worker) -> Result<Self> {
        check_square(pattern.rows(), pattern.columns())?;
        pattern.check_lengths()?;
        Error::check_limit("entries to analyse", pattern.stored() as u64, MOST_ENTRIES)?;
        let mut starts = memory::zeroed(pattern.rows() + 1)?;
        let greatest = pattern.starts.narrow(0, pattern.base, &mut starts);
        if greatest > pattern.stored() as u64 || !starts.is_sorted() {
            (0..pattern.rows()).try_for_each(|major| pattern.positions(major).map(drop))?;
        }

        let mut indices = memory::zeroed(pattern.stored())?;
        let copy = |(majors, own), _: &Worker| copy_indices(pattern, &starts, majors, own);
        let parts = worker.map(pieces(&starts, &mut indices), copy);
        let parts: Vec<Properties> = parts.into_iter().collect::<Result<_>>()?;
        let any = |has: fn(&Properties) -> bool| parts.iter().any(has);

        let mut analysed = Self {
            by_rows: pattern.by_rows,
            nnz_triangle: indices.len(),
            starts,
            indices,
            first_missing_diagonal: parts.iter().find_map(|part| part.first_missing_diagonal),
            has_duplicates: false,
            form: Form::Triangle,
            mirrors: None,
            pairs: OnceLock::new(),
            future: None,
        };
        let both_triangles = any(|part| part.before_diagonal) && any(|part| part.after_diagonal);
        let is_sorted = !any(|part| part.not_increasing);
        if is_sorted && both_triangles && analysed.pair_up_symmetric()? {
            analysed.form = Form::Symmetric;
        } else if both_triangles || !is_sorted {
            analysed.form = Form::Any;
            analysed.pair_up(both_triangles)?;
        }
        Ok(analysed)
    }

    /// Finds the mirror images in a sorted pattern without sorting, and says whether every entry has one.
    ///
    /// The entries after the diagonal of one list after another meet those before the diagonal of each list in order.
    fn pair_up_symmetric(&mut self) -> Result<bool> {
        let (starts, indices) = (&self.starts[..], &self.indices[..]);
        let mut of_entry: Vec<u32> = memory::zeroed(indices.len())?;
        // The first entry of each list that has no image yet. Once the list has been read, its diagonal entry.
        let mut cursors = memory::collect(starts[..self.order()].iter().copied())?;
        let mut diagonals = 0;
        for major in 0..self.order() {
            let (mut first, end) =
                (std::mem::replace(&mut cursors[major], ABSENT), starts[major + 1]);
            if first < end && indices[first as usize] as usize == major {
                (of_entry[first as usize], cursors[major]) = (first, first);
                (first, diagonals) = (first + 1, diagonals + 1);
            }
            for position in first..end {
                let minor = indices[position as usize] as usize;
                let image = cursors[minor];
                if minor < major
                    || image == starts[minor + 1]
                    || indices[image as usize] as usize != major
                {
                    return Ok(false);
                }
                let (lower, upper) =
                    if self.by_rows { (image, position) } else { (position, image) };
                (of_entry[lower as usize], of_entry[upper as usize]) = (upper, UNUSED);
                cursors[minor] += 1;
            }
        }
        self.nnz_triangle = (indices.len() + diagonals) / 2;
        self.mirrors = Some(Mirrors { of_entry, diagonal: cursors });
        Ok(true)
    }

    /// Counts the distinct pairs, and finds duplicates and mirror images.
    fn pair_up(&mut self, both_triangles: bool) -> Result<()> {
        let pairs = Pairs::new(self.as_pattern())?;
        if both_triangles {
            let of_entry = memory::filled(self.stored(), UNUSED)?;
            let diagonal = memory::filled(self.order(), ABSENT)?;
            self.mirrors = Some(Mirrors { of_entry, diagonal });
        }
        self.nnz_triangle = 0;
        for (lesser, group) in pairs.groups() {
            let first = group[0];
            let same_side = group.partition_point(|member| member.is_upper() == first.is_upper());
            let (used, opposite) = group.split_at(same_side);
            self.nnz_triangle += 1;
            self.has_duplicates |= used.len() > 1 || opposite.len() > 1;
            let Some(mirrors) = &mut self.mirrors else { continue };
            let mut mirror = opposite.first().map_or(ABSENT, |member| member.position);
            if first.greater_index() == lesser {
                mirror = first.position;
                mirrors.diagonal[lesser] = mirror;
            }
            for member in used {
                mirrors.of_entry[member.position as usize] = mirror;
            }
        }
        Ok(())
    }

    /// The number of rows, of columns and of majors.
    pub fn order(&self) -> usize {
        self.starts.len() - 1
    }

    /// The entries as the caller stores them.
    pub fn stored(&self) -> usize {
        self.indices.len()
    }

    /// Whether the majors are rows, their starts, and the minor indices.
    pub fn parts(&self) -> (bool, &[u32], &[u32]) {
        (self.by_rows, &self.starts, &self.indices)
    }

    pub fn graph(&self, worker: &Worker) -> Result<Graph> {
        Ok(Graph::new(self.for_ordering(worker)?, worker)?)
    }

    /// The pattern as the orderings read it.
    pub fn for_ordering(&self, worker: &Worker) -> Result<cholla_ordering::Pattern<'_>> {
        Ok(cholla_ordering::Pattern::new(&self.starts, &self.indices, self.form, worker)?)
    }

    /// The pattern as the engine reads it.
    pub fn slices(&self) -> Pattern<'_> {
        let (by_rows, starts, indices) = self.parts();
        let mirrors = self.mirrors.as_ref().map(|mirrors| &mirrors.of_entry[..]);
        let has_whole_diagonal = self.first_missing_diagonal.is_none();
        Pattern { by_rows, starts, indices, mirrors, has_whole_diagonal }
    }

    /// The matrix with these numbers, in the pattern's order.
    pub fn with<'a, T>(&'a self, values: &'a [T]) -> Matrix<'a, T> {
        Matrix { pattern: self.slices(), values }
    }

    pub fn as_pattern(&self) -> PatternRef<'_> {
        let view = if self.by_rows { PatternRef::from_rows } else { PatternRef::from_columns };
        view(self.order(), self.order(), &self.starts[..], &self.indices[..])
    }

    pub(super) fn pairs(&self) -> Result<&Pairs> {
        if let Some(pairs) = self.pairs.get() {
            return Ok(pairs);
        }
        let pairs = Pairs::new(self.as_pattern())?;
        Ok(self.pairs.get_or_init(|| pairs))
    }
}

/// Cuts an array with an item for each entry into pieces for a team, each with its majors. A piece has
/// the majors that start within one range of `PIECE` positions.
pub(crate) fn pieces<'a, T>(
    starts: &[u32],
    mut items: &'a mut [T],
) -> Vec<(Range<usize>, &'a mut [T])> {
    let (count, firsts) = (items.len() / PIECE + 1, &starts[..starts.len() - 1]);
    let first = |piece| firsts.partition_point(|&start| start as usize / PIECE < piece);
    let cut = |majors: Range<usize>| {
        let own = items.split_off_mut(..(starts[majors.end] - starts[majors.start]) as usize)?;
        Some((majors, own))
    };
    (0..count).map(|piece| first(piece)..first(piece + 1)).filter_map(cut).collect()
}

/// Whether `holds` is true of every piece of `0..len`, which reads so many `entries` in all. No piece is started after one has failed.
pub(super) fn all_pieces(
    len: usize,
    entries: usize,
    worker: &Worker,
    holds: impl Fn(Range<usize>) -> bool + Sync,
) -> bool {
    let (all, count) = (AtomicBool::new(true), entries.div_ceil(PIECE));
    let start = |piece| len.min(piece * len.div_ceil(count));
    worker.team(count, |piece, _| {
        if all.load(Relaxed) && !holds(start(piece)..start(piece + 1)) {
            all.store(false, Relaxed);
        }
    });
    all.into_inner()
}

/// Checks the indices of `majors` and copies them to `copy`, which has exactly their length.
fn copy_indices(
    pattern: PatternRef,
    starts: &[u32],
    majors: Range<usize>,
    copy: &mut [u32],
) -> Result<Properties> {
    let (mut found, offset) = (Properties::default(), starts[majors.start] as usize);
    if !copy.is_empty() && pattern.indices.narrow(offset, 0, copy) >= pattern.rows() as u64 {
        for major in majors.clone() {
            pattern
                .positions(major)?
                .try_for_each(|position| pattern.minor(major, position).map(drop))?;
        }
    }
    let range = |major: usize| starts[major] as usize - offset..starts[major + 1] as usize - offset;
    // The lists are sorted if the indices fail to rise only where a list starts.
    let mut falls = copy.windows(2).map(|two| u32::from(two[0] >= two[1])).sum::<u32>();
    for Range { start, end } in majors.clone().map(range) {
        falls -= u32::from(0 < start && start < end && copy[start - 1] >= copy[start]);
    }
    found.not_increasing = falls > 0;
    for major in majors {
        let (list, diagonal) = (&copy[range(major)], major as u32);
        let (least, greatest) = match list {
            [first, .., last] if !found.not_increasing => (*first, *last),
            _ => list
                .iter()
                .fold((u32::MAX, 0), |(least, most), &minor| (least.min(minor), most.max(minor))),
        };
        found.before_diagonal |= least < diagonal;
        found.after_diagonal |= greatest > diagonal;
        if least != diagonal && list.last() != Some(&diagonal) && !list.contains(&diagonal) {
            found.first_missing_diagonal.get_or_insert(major);
        }
    }
    Ok(found)
}

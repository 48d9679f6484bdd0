//! How the entries of A get from the ranks that have their rows to the ranks that need them.
//!
//! An entry and its mirror image go to the same ranks, which compare them and take their mean as one process does. What a rank
//! gets is its *local matrix*: a lower triangle of the whole order, with only some entries off the diagonal. Every rank gets the whole
//! diagonal, since the tests and the scalings of a factorization read it.

use cholla_mpi::Group;
use cholla_scheduler::Executor;
use cholla_support::{Buffer, Jagged, memory};

use super::rows::Ranges;
use super::symmetry::check_doubtful;
use crate::matrix::{AnalysedPattern, Mirrored, PatternCopy, pieces, real_diagonal, tolerance};
use crate::{Error, MatrixRef, PatternRef, Result, Scalar, Symmetry};

/// An entry that is not stored.
const ABSENT: u32 = u32::MAX;

/// The entries that one piece of a team packs.
const PIECE: usize = 1 << 16;

/// A rank's rows as the caller stores them.
pub(super) struct OwnRows {
    pub copy: PatternCopy,
    /// The row, the column and the first position of each distinct entry, ascending.
    pub entries: Vec<[u32; 3]>,
    /// The position of each further entry of such a row and column, after that of the first.
    duplicates: Vec<[u32; 2]>,
}

impl OwnRows {
    pub fn new(group: &Group, ranges: &Ranges, own: PatternRef) -> Result<Self> {
        let copy = PatternCopy::new(own).map_err(|error| ranges.locate(group, error))?;
        let (mut entries, mut duplicates) = (memory::with_capacity(own.stored())?, Vec::new());
        own.for_each(|position, row, column| {
            entries.push([ranges.own.start + row, column, position].map(|index| index as u32))
        })?;
        entries.sort_unstable();
        for same in entries.chunk_by(|a, b| a[..2] == b[..2]) {
            same[1..]
                .iter()
                .try_for_each(|other| memory::push(&mut duplicates, [same[0][2], other[2]]))?;
        }
        entries.dedup_by(|a, b| a[..2] == b[..2]);
        Ok(Self { copy, entries, duplicates })
    }
}

/// The routes of the entries of one stored pattern.
pub(super) struct Routes {
    pub given: PatternCopy,
    duplicates: Vec<[u32; 2]>,
    /// The position of the diagonal entry of each own row.
    diagonal: Vec<u32>,
    /// For each rank, the positions of the entries that it gets.
    outgoing: Jagged<u32>,
    /// Where those from each rank start, among all that come.
    incoming: Vec<usize>,
    /// For each entry of the local matrix, where it and its mirror image are among the diagonal and all that come after it.
    sources: Vec<[u32; 2]>,
    has_both_triangles: bool,
}

/// The numbers on their way.
pub(super) struct Numbers<T> {
    summed: Vec<T>,
    outgoing: Buffer<T>,
    incoming: Buffer<T>,
    local: Buffer<T>,
}

impl<T> Default for Numbers<T> {
    fn default() -> Self {
        Self {
            summed: Vec::new(),
            outgoing: Buffer::default(),
            incoming: Buffer::default(),
            local: Buffer::default(),
        }
    }
}

/// Routes whose entries have arrived, but have no places yet.
pub(super) struct Arrived(Routes, Vec<[u32; 2]>);

impl Arrived {
    /// Sends each entry off the diagonal to the two ranks that are given for it, which may be the same.
    pub fn new(
        group: &Group,
        ranges: &Ranges,
        own: OwnRows,
        destinations: impl Fn(usize, usize) -> [usize; 2],
    ) -> Result<Self> {
        let OwnRows { copy: given, entries, duplicates } = own;
        let (mut diagonal, mut sent) =
            (memory::filled(ranges.own.len(), ABSENT)?, memory::with_capacity(entries.len())?);
        let mut triangles = [0; 2];
        for (index, &[row, column, position]) in (0u32..).zip(&entries) {
            if row == column {
                diagonal[row as usize - ranges.own.start] = position;
                continue;
            }
            let [first, second] =
                destinations(row as usize, column as usize).map(|rank| (rank as u32, index));
            memory::extend(&mut sent, &[first, second][..1 + usize::from(first != second)])?;
            triangles[usize::from(row < column)] = 1;
        }
        let by_rank = sent.iter().map(|&(rank, index)| (rank as usize, entries[index as usize]));
        let outgoing = Jagged::grouped(
            group.size(),
            by_rank.clone().map(|(rank, [.., position])| (rank, position)),
        )?;
        let indices = Jagged::grouped(
            group.size(),
            by_rank.map(|(rank, [row, column, _])| (rank, [row, column])),
        )?;
        drop((sent, entries));
        let (incoming, arrived) = group.exchange_lists(&indices)?.into_parts();
        Error::check_limit(
            "entries on one rank",
            (ranges.order() + arrived.len()) as u64,
            ABSENT as usize,
        )?;
        let has_both_triangles = group.maxima(triangles)? == [1, 1];
        Ok(Self(
            Routes {
                given,
                duplicates,
                diagonal,
                outgoing,
                incoming,
                sources: Vec::new(),
                has_both_triangles,
            },
            arrived,
        ))
    }

    /// The pattern of the local matrix, by rows.
    pub fn pattern(&self, order: usize, executor: &Executor) -> Result<AnalysedPattern> {
        let lower = self.1.iter().map(|&[row, column]| (row.max(column) as usize, row.min(column)));
        let (all, mut indices) =
            Jagged::grouped(order, lower.chain((0..order).map(|row| (row, row as u32))))?
                .into_parts();
        let (mut starts, mut kept) = (memory::with_capacity(order + 1)?, 0);
        starts.push(kept);
        for ends in all.windows(2) {
            indices[ends[0]..ends[1]].sort_unstable();
            for position in ends[0]..ends[1] {
                if position == ends[0] || indices[position] != indices[kept - 1] {
                    (indices[kept], kept) = (indices[position], kept + 1);
                }
            }
            starts.push(kept);
        }
        executor.enter(false, |worker| {
            AnalysedPattern::new(
                PatternRef::from_rows(order, order, &starts, &indices[..kept]),
                worker,
            )
        })
    }

    /// The routes into such a pattern.
    pub fn into_routes(self, local: &AnalysedPattern) -> Result<Routes> {
        let (Self(routes, arrived), (_, starts, indices)) = (self, local.parts());
        let mut sources = memory::filled(indices.len(), [ABSENT; 2])?;
        (0..).zip(&starts[1..]).for_each(|(row, &end)| sources[end as usize - 1] = [row; 2]);
        for (index, [row, column]) in (local.order() as u32..).zip(arrived) {
            let range = starts[row.max(column) as usize] as usize
                ..starts[row.max(column) as usize + 1] as usize;
            let outside = Error::OutsidePattern { row: row as usize, column: column as usize };
            let found = indices[range.clone()].binary_search(&row.min(column)).or(Err(outside))?;
            sources[range.start + found][usize::from(row < column)] = index;
        }
        Ok(Routes { sources, ..routes })
    }
}

impl Routes {
    /// The numbers of the local matrix, from those of a rank's rows that are stored as the [given](Self::given) ones. It checks that
    /// the whole matrix is finite and Hermitian.
    pub fn numbers<'a, T: Scalar>(
        &self,
        (group, ranges, executor): (&Group, &Ranges, &Executor),
        (own, local): (MatrixRef<T>, &AnalysedPattern),
        numbers: &'a mut Numbers<T>,
    ) -> Result<&'a [T]> {
        let (Numbers { summed, outgoing, incoming, local: means }, mut values) =
            (numbers, own.values());
        if !cholla_kernels::magnitude::are_finite(values) {
            own.check_finite().map_err(|error| ranges.locate(group, error))?;
        }
        if !self.duplicates.is_empty() {
            summed.clear();
            memory::extend(summed, values)?;
            self.duplicates
                .iter()
                .for_each(|&[first, other]| summed[first as usize] += values[other as usize]);
            values = summed;
        }
        let (order, positions) = (ranges.order(), self.outgoing.items());
        outgoing.grow(positions.len())?;
        incoming.grow(order + self.incoming[group.size()])?;
        means.grow(local.stored())?;
        let (means, (diagonal, others)) =
            (&mut means[..local.stored()], incoming.split_at_mut(order));
        diagonal.fill(T::ZERO);
        for (row, &position) in
            ranges.own.clone().zip(&self.diagonal).filter(|&(_, &position)| position != ABSENT)
        {
            diagonal[row] = real_diagonal(row, values[position as usize], tolerance::<T>())?;
        }
        let packs = memory::collect(outgoing.chunks_mut(PIECE).zip(positions.chunks(PIECE)))?;
        executor.enter(false, |worker| {
            worker.try_map(packs, |(to, from), _| {
                to.iter_mut().zip(from).for_each(|(to, &position)| *to = values[position as usize])
            })
        })?;
        group.complete(diagonal)?;
        group.exchange((outgoing, self.outgoing.starts()), (others, &self.incoming), 1)?;

        let symmetry = if group.all(own.symmetry() == Symmetry::Hermitian)? {
            Symmetry::Hermitian
        } else {
            Symmetry::Symmetric
        };
        let (incoming, (_, starts, indices)) = (&incoming[..], local.parts());
        let each = |(rows, means): (std::ops::Range<usize>, &mut [T])| -> Result<Vec<Mirrored<T>>> {
            let (mut doubtful, first) = (Vec::new(), starts[rows.start] as usize);
            for row in rows {
                for position in starts[row] as usize..starts[row + 1] as usize {
                    let [value, mirror] = self.pair(self.sources[position], incoming, symmetry);
                    let entry = Mirrored { row, column: indices[position] as usize, value, mirror };
                    let diagonal = |row: usize| incoming[row];
                    means[position - first] = match entry.checked_mean(
                        Symmetry::Hermitian,
                        tolerance::<T>(),
                        diagonal,
                        || Ok(std::iter::empty()),
                    ) {
                        Err(Error::NotSymmetric { .. }) => memory::push(&mut doubtful, entry)
                            .map(|()| entry.mean(Symmetry::Hermitian))?,
                        mean => mean?,
                    };
                }
            }
            Ok(doubtful)
        };
        let mut doubtful = Vec::new();
        for found in executor
            .enter(false, |worker| worker.try_map(pieces(starts, means), |piece, _| each(piece)))?
        {
            memory::extend(&mut doubtful, &found?)?;
        }
        check_doubtful((group, ranges), own, &incoming[..order], &doubtful)?;
        Ok(means)
    }

    /// An entry under the diagonal, and its mirror image. A single triangle is mirrored by its `symmetry`.
    #[inline(always)]
    fn pair<T: Scalar>(
        &self,
        [lower, upper]: [u32; 2],
        incoming: &[T],
        symmetry: Symmetry,
    ) -> [T; 2] {
        let [value, mirror] = [lower, upper].map(|index| {
            incoming.get(index as usize).filter(|_| index != ABSENT).map_or(T::ZERO, |&value| value)
        });
        match (self.has_both_triangles, lower == ABSENT) {
            (true, _) => [value, mirror],
            (false, false) => [value, symmetry.mirror(value)],
            (false, true) => [symmetry.mirror(mirror), mirror],
        }
    }
}

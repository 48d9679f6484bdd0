//! Minimum degree on a small graph, whose elimination graph is held whole as a matrix of bits. The degrees are exact.
//!
//! To eliminate a pivot, the row of each of its neighbours takes in the pivot's row. Only the words that are not zero
//! there are read, so a neighbour costs a few operations and no unpredictable branch. That is two to four times as fast
//! as the lists of a quotient graph, but it takes O(n²) space.

use cholla_support::memory::{self, OutOfMemory};

use super::{Greedy, Score};
use crate::Graph;
use crate::cost::Cost;

const WORD: usize = u64::BITS as usize;

/// A key holds a vertex in 12 bits, under its score.
const MOST_VERTICES: usize = 1 << 12;

/// Unequal weights are summed by the bits that they have, of which there may be so many.
const WEIGHT_BITS: usize = 3;

/// The most words in the matrix, and the most that may be updated, for each unit of the graph's [`size`](Graph::size). A fresh word
/// takes 4 ns and an update 1 ns, where a quotient graph takes 60 ns for a unit.
const MOST_WORDS: usize = 4;
const MOST_WORK: usize = 64;

/// The key of a vertex that cannot be the pivot.
const NEVER: u32 = u32::MAX;

/// Whether this method suits a graph.
pub(super) fn suits(graph: &Graph, weights: &[u32]) -> bool {
    let vertices = graph.vertices();
    vertices <= MOST_VERTICES
        && vertices * vertices.div_ceil(WORD) <= MOST_WORDS * graph.size()
        && (are_equal(weights) || weights.iter().all(|&weight| weight < 1 << WEIGHT_BITS))
}

fn are_equal(weights: &[u32]) -> bool {
    weights.iter().all(|&weight| weight == weights[0])
}

/// As [`minimum_degree`](super::minimum_degree), for a graph that it [`suits`]. `None` if the columns grow so tall
/// that a quotient graph is faster after all, as in an expander.
pub(crate) fn order(
    graph: &Graph,
    weights: &[u32],
    free: usize,
    score: Score,
) -> Result<Option<Greedy>, OutOfMemory> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_popcnt(
            graph: &Graph,
            weights: &[u32],
            free: usize,
            score: Score,
        ) -> Result<Option<Greedy>, OutOfMemory> {
            order_inlined(graph, weights, free, score)
        }
        // SAFETY: the processor has both features. They change no result.
        return unsafe { with_popcnt(graph, weights, free, score) };
    }
    order_inlined(graph, weights, free, score)
}

#[inline(always)]
fn order_inlined(
    graph: &Graph,
    weights: &[u32],
    free: usize,
    score: Score,
) -> Result<Option<Greedy>, OutOfMemory> {
    let mut matrix = BitMatrix::new(graph, weights, free, score)?;
    while let Some(pivot) = matrix.next_pivot() {
        if matrix.common_weight > 0 {
            matrix.eliminate::<true>(pivot)
        } else {
            matrix.eliminate::<false>(pivot)
        }
        if matrix.work > MOST_WORK * graph.size() {
            return Ok(None);
        }
    }
    Ok(Some(matrix.result))
}

/// A supervariable.
#[derive(Clone, Copy)]
struct Variable {
    /// The sum of the words of its row, each times a number of its own.
    hash: u64,
    /// The weight of its row, which includes its own.
    reach: u32,
    weight: u32,
    /// The next vertex in the circular list of its members.
    next_member: u32,
}

/// What is known of 64 consecutive vertices.
#[derive(Clone, Copy, Default)]
struct Group {
    /// Those that head a supervariable which is still to be eliminated.
    heads: u64,
    halo: u64,
    /// The members of the pivot. It is zero between steps.
    leaving: u64,
    /// Those whose weight has each bit.
    planes: [u64; WEIGHT_BITS],
}

/// A word of the pivot's row.
#[derive(Clone, Copy)]
struct Word {
    index: usize,
    /// The pivot's neighbours, and its members.
    clique: u64,
    leaving: u64,
    planes: [u64; WEIGHT_BITS],
    multiplier: u64,
}

struct BitMatrix {
    /// For each free vertex, so many `words` with a bit for itself and for each neighbour.
    rows: Vec<u64>,
    words: usize,
    variables: Vec<Variable>,
    groups: Vec<Group>,
    /// The weight of every vertex if all are equal, and otherwise zero.
    common_weight: u32,
    score: Score,
    /// The score of each free vertex with its number, and the least of these keys in each group.
    keys: Vec<[u32; WORD]>,
    least_keys: [u32; MOST_VERTICES / WORD],
    pivot_row: Vec<Word>,
    /// A neighbour of the pivot for each value of a few bits of the hash. Entries from earlier steps do no harm.
    by_hash: Vec<u16>,
    /// How many words have been updated.
    work: usize,
    result: Greedy,
}

/// An odd number with well mixed bits.
#[inline(always)]
fn multiplier(word: usize) -> u64 {
    let mixed = (word as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1
}

/// The weight of some vertices of a group, in units of the common weight if there is one.
#[inline(always)]
fn weigh<const EQUAL: bool>(bits: u64, planes: &[u64; WEIGHT_BITS]) -> u32 {
    if EQUAL {
        return bits.count_ones();
    }
    let mut weight = 0;
    for bit in 0..WEIGHT_BITS {
        weight += (bits & planes[bit]).count_ones() << bit;
    }
    weight
}

impl BitMatrix {
    #[inline(always)]
    fn new(graph: &Graph, weights: &[u32], free: usize, score: Score) -> Result<Self, OutOfMemory> {
        let words = graph.vertices().div_ceil(WORD);
        let mut matrix = Self {
            rows: memory::zeroed(free * words)?,
            words,
            variables: memory::with_capacity(free)?,
            groups: memory::filled(words, Group::default())?,
            common_weight: weights
                .first()
                .filter(|_| are_equal(weights))
                .map_or(0, |&weight| weight),
            score,
            keys: memory::filled(words, [NEVER; WORD])?,
            least_keys: [NEVER; MOST_VERTICES / WORD],
            pivot_row: memory::with_capacity(words)?,
            by_hash: memory::zeroed((4 * free).next_power_of_two().clamp(2, 1 << 10))?,
            work: 0,
            result: Greedy {
                order: memory::with_capacity(free)?,
                cost: Cost::default(),
                inner_cost: Cost::default(),
                tallest: 0,
            },
        };
        let multipliers = memory::collect((0..words).map(multiplier))?;
        for (vertex, &weight) in weights.iter().enumerate() {
            let (group, bit) = (&mut matrix.groups[vertex / WORD], 1 << (vertex % WORD));
            (0..WEIGHT_BITS)
                .for_each(|plane| group.planes[plane] |= bit * u64::from(weight >> plane & 1));
            if vertex >= free {
                group.halo |= bit;
                continue;
            }
            group.heads |= bit;
            let (row, mut hash, mut reach) = (&mut matrix.rows[vertex * words..][..words], 0u64, 0);
            let mut add = |other: usize| {
                row[other / WORD] |= 1 << (other % WORD);
                hash = hash.wrapping_add(multipliers[other / WORD] << (other % WORD));
                reach += weights[other];
            };
            add(vertex);
            for &other in graph.neighbours(vertex) {
                add(other as usize);
            }
            matrix.variables.push(Variable { hash, reach, weight, next_member: vertex as u32 });
            matrix.set_key(vertex, weight);
        }
        for group in 0..words {
            matrix.find_least_key(group);
        }
        Ok(matrix)
    }

    /// Scores a variable that lies in a clique of this weight.
    #[inline(always)]
    fn set_key(&mut self, vertex: usize, clique: u32) {
        let Variable { reach, weight, .. } = self.variables[vertex];
        // The bits of numbers that are not negative have the order of the numbers.
        let score =
            self.score.approximately(reach - weight, clique - weight, weight).to_bits() << 1;
        self.keys[vertex / WORD][vertex % WORD] =
            score & !(MOST_VERTICES as u32 - 1) | vertex as u32;
    }

    #[inline(always)]
    fn find_least_key(&mut self, group: usize) {
        self.least_keys[group] = least(&self.keys[group]);
    }

    #[inline(always)]
    fn next_pivot(&self) -> Option<usize> {
        Some(least(&self.least_keys))
            .filter(|&key| key != NEVER)
            .map(|key| key as usize % MOST_VERTICES)
    }

    /// It no longer heads a supervariable.
    #[inline(always)]
    fn retire(&mut self, vertex: usize) {
        self.groups[vertex / WORD].heads &= !(1 << (vertex % WORD));
        self.keys[vertex / WORD][vertex % WORD] = NEVER;
    }

    #[inline(always)]
    fn eliminate<const EQUAL: bool>(&mut self, pivot: usize) {
        let (own, unit, mut member) =
            (self.variables[pivot], if EQUAL { self.common_weight } else { 1 }, pivot);
        self.retire(pivot);
        loop {
            self.result.order.push(member as u32);
            self.groups[member / WORD].leaving |= 1 << (member % WORD);
            member = self.variables[member].next_member as usize;
            if member == pivot {
                break;
            }
        }

        let (row, mut used) = (&self.rows[pivot * self.words..][..self.words], 0u64);
        for (index, &bits) in row.iter().enumerate() {
            used |= u64::from(bits != 0) << index;
        }
        let (mut pivot_row, mut halo, mut leaving_hash) =
            (std::mem::take(&mut self.pivot_row), 0, 0u64);
        pivot_row.clear();
        for index in set_bits(used) {
            let (group, multiplier) = (&mut self.groups[index], multiplier(index));
            let leaving = std::mem::take(&mut group.leaving);
            halo += unit * weigh::<EQUAL>(row[index] & group.halo, &group.planes);
            leaving_hash = leaving_hash.wrapping_add(leaving.wrapping_mul(multiplier));
            pivot_row.push(Word {
                index,
                clique: row[index] & !leaving,
                leaving,
                planes: group.planes,
                multiplier,
            });
        }

        let clique = own.reach - own.weight;
        for word in &pivot_row {
            for vertex in set_bits(word.clique & self.groups[word.index].heads)
                .map(|bit| word.index * WORD + bit)
            {
                let (row, variable) = (
                    &mut self.rows[vertex * self.words..][..self.words],
                    &mut self.variables[vertex],
                );
                let (mut added, mut hash) = (0, variable.hash.wrapping_sub(leaving_hash));
                for Word { index, clique, leaving, planes, multiplier } in &pivot_row {
                    let fill = clique & !row[*index];
                    row[*index] ^= fill | leaving;
                    added += weigh::<EQUAL>(fill, planes);
                    hash = hash.wrapping_add(fill.wrapping_mul(*multiplier));
                }
                (variable.hash, variable.reach) =
                    (hash, variable.reach + unit * added - own.weight);
                self.work += pivot_row.len();
                let head = self.merge_with_twin(vertex);
                self.set_key(head, clique.max(self.variables[head].weight));
                if head / WORD != word.index {
                    self.find_least_key(head / WORD);
                }
            }
            self.find_least_key(word.index);
        }
        self.pivot_row = pivot_row;
        self.result.record(own.weight, clique, halo);
    }

    /// Merges a variable into an indistinguishable one, if one is known. Returns the head of its supervariable.
    #[inline(always)]
    fn merge_with_twin(&mut self, vertex: usize) -> usize {
        let own = self.variables[vertex];
        let slot = (own.hash.wrapping_mul(multiplier(0))
            >> (u64::BITS - self.by_hash.len().ilog2())) as usize;
        let other = usize::from(std::mem::replace(&mut self.by_hash[slot], vertex as u16));
        let row = |vertex: usize| &self.rows[vertex * self.words..][..self.words];
        let is_head = self.groups[other / WORD].heads >> (other % WORD) & 1 == 1;
        if !(self.variables[other].hash == own.hash
            && other != vertex
            && is_head
            && row(other) == row(vertex))
        {
            return vertex;
        }
        self.by_hash[slot] = other as u16;
        self.retire(vertex);
        let head = &mut self.variables[other];
        head.weight += own.weight;
        self.variables[vertex].next_member =
            std::mem::replace(&mut head.next_member, own.next_member);
        other
    }
}

#[inline(always)]
fn least(keys: &[u32; WORD]) -> u32 {
    let mut least = NEVER;
    for &key in keys {
        least = least.min(key);
    }
    least
}

/// The numbers of the bits that are set, ascending.
#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

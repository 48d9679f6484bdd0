//! From raw index arrays to a solve. The bytes describe a graph, its storage, some damage to the
//! arrays, and the options.

use cholla::{DenseMatrix, MatrixRef, Ordering};

use super::model::{Model, dominant, options, right_hand_side};

/// The bytes as a series of choices, which are all 0 once they run out.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn below(&mut self, bound: usize) -> usize {
        let bytes = self.0.split_off(..1 + usize::from(bound > 256)).unwrap_or_default();
        bytes.iter().fold(0, |number, &byte| 256 * number + usize::from(byte)) % bound.max(1)
    }
}

/// Edges from single entries, stars, cliques and diagonals. They may repeat.
fn edges(choices: &mut Choices, order: usize) -> Vec<(usize, usize)> {
    let mut edges = Vec::new();
    for _ in 0..choices.below(100) {
        let (kind, one, other) = (choices.below(8), choices.below(order), choices.below(order));
        let span = one.min(other)..one.max(other);
        match kind {
            _ if edges.len() > 12 * order => break,
            0..=4 => edges.push((one, other)),
            5 => edges.extend(span.map(|row| (row, one))),
            6 => edges.extend((other..order).zip(0..).skip(one % 8)),
            _ => {
                let members = span.step_by(1 + one % 3).take(40);
                edges.extend(members.clone().flat_map(|row| {
                    members.clone().take_while(move |&less| less < row).map(move |less| (row, less))
                }));
            }
        }
    }
    edges.retain(|(row, column)| row != column);
    edges
}

struct Storage {
    order: usize,
    by_rows: bool,
    starts: Vec<i64>,
    indices: Vec<i64>,
    values: Vec<f64>,
}

impl Storage {
    fn new(order: usize, by_rows: bool, entries: &[(usize, usize, f64)]) -> Self {
        let mut entries = entries.to_vec();
        if by_rows {
            entries.iter_mut().for_each(|entry| *entry = (entry.1, entry.0, entry.2));
        }
        entries.sort_by_key(|entry| entry.1);
        let start = |major| entries.partition_point(|entry| entry.1 < major) as i64;
        let (indices, values) = entries.iter().map(|entry| (entry.0 as i64, entry.2)).unzip();
        Self { order, by_rows, starts: (0..=order).map(start).collect(), indices, values }
    }

    fn damage(&mut self, choices: &mut Choices) {
        fn change<T: Copy>(items: &mut Vec<T>, choices: &mut Choices, others: &[T]) {
            let (at, choice) = (choices.below(items.len()), choices.below(others.len() + 2));
            match (others.get(choice), items.get_mut(at)) {
                (Some(&other), Some(item)) => *item = other,
                _ if choice == others.len() => _ = items.pop(),
                _ => items.push(others[0]),
            }
        }
        let small = choices.below(self.indices.len() + 2) as i64;
        let integers = [small, small, -1, self.order as i64, 1 << 31, (1 << 32) + small, i64::MIN];
        let numbers = [0.0, -1.0, small as f64, 1e-150, 1e150, f64::INFINITY, f64::NAN];
        match choices.below(4) {
            0 => change(&mut self.starts, choices, &integers),
            1 => change(&mut self.indices, choices, &integers),
            2 => change(&mut self.values, choices, &numbers),
            _ => {
                self.order = [self.order.saturating_add(1), self.order / 2, 1 << 30, usize::MAX]
                    [small as usize % 4]
            }
        }
    }

    /// The entries, if the arrays describe a matrix.
    fn entries(&self) -> Option<Vec<(usize, usize, f64)>> {
        let Self { order, starts, indices, values, .. } = self;
        let is_valid = starts.len().checked_sub(1) == Some(*order)
            && (starts[0], starts[*order]) == (0, indices.len() as i64)
            && starts.is_sorted()
            && values.len() == indices.len()
            && indices.iter().all(|index| (0..*order as i64).contains(index));
        let positions = |major: usize| starts[major] as usize..starts[major + 1] as usize;
        let entry = |major, at: usize| match self.by_rows {
            true => (major, indices[at] as usize, values[at]),
            false => (indices[at] as usize, major, values[at]),
        };
        let entries =
            (0..*order).flat_map(|major| positions(major).map(move |at| entry(major, at)));
        is_valid.then(|| entries.collect())
    }

    fn view<'a>(&'a self, indices: &'a [impl cholla::Index]) -> MatrixRef<'a, f64> {
        let view = if self.by_rows { MatrixRef::from_rows } else { MatrixRef::from_columns };
        view(self.order, self.order, &self.starts[..], indices, &self.values)
    }
}

/// Invalid arrays are refused, a dominant matrix is accepted, the fill is counted right, and
/// whatever is accepted is solved with a small backward error.
pub fn arrays(input: &[u8]) -> bool {
    let choices = &mut Choices(input);
    // Few are large enough for dissection and for several tasks, since those are slow.
    let order = match choices.below(256) {
        large @ 248.. => 45 * (large - 246),
        small => small % 48,
    };
    let [triangles, is_sorted, by_rows, is_narrow, method, columns, last, damage] =
        [3, 2, 2, 2, 5, 20, 8, 8].map(|bound| choices.below(bound));
    let mut given: Vec<usize> = (0..order).collect();
    (0..order.min(8)).for_each(|row| given.swap(row, choices.below(order)));

    let mut places: Vec<_> = (0..order).map(|row| (row, row)).collect();
    for (one, other) in edges(choices, order) {
        let (row, column) = (one.max(other), one.min(other));
        places.extend(&[(row, column), (column, row)][[0..1, 1..2, 0..2][triangles].clone()]);
    }
    if is_sorted == 1 {
        places.sort();
        places.dedup();
    }
    let mut storage = Storage::new(order, by_rows == 1, &dominant(order, &places));
    (5..damage).for_each(|_| storage.damage(choices));
    let narrow = storage.indices.iter().map(|&index| i32::try_from(index).ok());
    let narrow = narrow.collect::<Option<Vec<_>>>().filter(|_| is_narrow == 1);
    let a = narrow.as_ref().map_or(storage.view(&storage.indices), |narrow| storage.view(narrow));

    let kept = given[..last.saturating_sub(4).min(order)].to_vec();
    let (auto, dissection) = (Ordering::Auto, Ordering::NestedDissection);
    let methods = [auto, Ordering::Amd, dissection, Ordering::Natural, Ordering::Given(given)];
    let options = options().ordering(methods[method].clone()).reuse(1 << columns);
    let factor = options.keep_last(kept.clone()).analyze(&a).and_then(|plan| plan.factor(&a));
    let Some(entries) = storage.entries() else {
        assert!(factor.is_err(), "invalid arrays were accepted");
        return false;
    };
    let model = Model::new(storage.order, &entries);
    let mut factor = match factor {
        Ok(factor) => factor,
        Err(error) => {
            assert!(!model.must_factor() || storage.order != order, "{error}");
            return false;
        }
    };

    let (order, permutation) = (storage.order, factor.permutation().unwrap());
    assert!(permutation.len() == order && permutation.ends_with(&kept));
    let fill = model.fill(&permutation);
    // Reordering inside supernodes changes the fill, so the count is checked on a fixed order.
    let fixed = super::model::options().ordering(Ordering::Given(permutation));
    assert_eq!(fixed.analyze(&a).unwrap().nnz_l(), fill);

    let b = DenseMatrix::from_vec(right_hand_side(order * columns), order, columns).unwrap();
    let x = factor.solve(&b).unwrap();
    (0..columns).for_each(|column| model.check_solution(x.column(column), b.column(column)));
    // The same matrix, stored otherwise than the one analysed.
    let other = Storage::new(order, by_rows == 0, &entries);
    factor.refactor(&other.view(&other.indices)).unwrap();
    let b = right_hand_side(order);
    model.check_solution(&factor.solve(&b).unwrap(), &b);
    true
}

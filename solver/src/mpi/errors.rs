//! One error for all ranks: which of several is chosen, and how it travels.

use std::sync::Mutex;

use cholla_mpi::Group;
use cholla_support::lock;

use crate::{Complex64, Error, ErrorKind, Symmetry};

/// The error that all ranks return, where those that have failed by themselves have their `own`. It is the one that a single
/// process would meet first, or among equals that of the lowest rank.
pub(super) fn choose(group: &Group, own: Option<Error>) -> Error {
    const AGREED: &str = "no rank fails while they choose";
    let key = own.as_ref().map_or(0, |error| !order_of(error));
    let [first] = group.maxima([key]).expect(AGREED);
    let [lowest] =
        group.maxima([if key == first { !(group.rank() as u64) } else { 0 }]).expect(AGREED);
    let (root, encoded) = (!lowest as usize, own.as_ref().map_or_else(Vec::new, encode));
    let [len] =
        group.maxima([if group.rank() == root { encoded.len() as u64 } else { 0 }]).expect(AGREED);
    let mut chosen = encoded.clone();
    chosen.resize(len as usize, 0);
    group.broadcast(root, &mut chosen).expect(AGREED);
    own.filter(|_| encoded == chosen).unwrap_or_else(|| decode(&mut &chosen[..], root))
}

/// Bad entries come in the order of their storage. A failed pivot comes last, since it may follow from any other error.
fn order_of(error: &Error) -> u64 {
    let (class, major, minor) = match *error {
        Error::NotFinite { what: "the matrix", row, column, .. } => (1, row, column),
        Error::NotFinite { row, column, .. } => (1, column, row),
        Error::NotSymmetric { row, column, .. } | Error::OutsidePattern { row, column } => {
            (2, row, column)
        }
        Error::NotPositiveDefinite { .. } | Error::PivotOverflow { .. } => (3, 0, 0),
        _ => (0, 0, 0),
    };
    class << 62 | (major as u64 & 0x7fff_ffff) << 31 | minor as u64 & 0x7fff_ffff
}

/// A field of an error, as bytes that the same version of cholla reads back.
trait Field {
    fn put(&self, bytes: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Self;
}

impl Field for u64 {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.to_ne_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Self {
        bytemuck::pod_read_unaligned(
            bytes.split_off(..size_of::<Self>()).expect("the field is whole"),
        )
    }
}

impl Field for String {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.len().put(bytes);
        bytes.extend(self.bytes());
    }

    fn take(bytes: &mut &[u8]) -> Self {
        let len = usize::take(bytes);
        Self::from_utf8_lossy(bytes.split_off(..len).expect("the field is whole")).into()
    }
}

impl Field for Complex64 {
    fn put(&self, bytes: &mut Vec<u8>) {
        [self.re, self.im].iter().for_each(|part| part.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Self {
        Self::new(f64::take(bytes), f64::take(bytes))
    }
}

/// A text that lasts for the process. The library has few, so each is kept once.
fn interned(text: String) -> &'static str {
    static TEXTS: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut texts = lock(&TEXTS);
    if !texts.contains(&&text[..]) {
        texts.push(text.clone().leak());
    }
    texts.iter().find(|&&known| known == text).expect("it is there")
}

const KINDS: [ErrorKind; 6] = [
    ErrorKind::Io,
    ErrorKind::Usage,
    ErrorKind::Malformed,
    ErrorKind::Unsuitable,
    ErrorKind::Resources,
    ErrorKind::NotConverged,
];

/// Lets a type travel as another.
macro_rules! converted {
    ($($type:ty as $other:ty: $to:expr, $from:expr;)*) => {$(
        impl Field for $type {
            fn put(&self, bytes: &mut Vec<u8>) {
                <$other>::put(&$to(*self), bytes);
            }

            fn take(bytes: &mut &[u8]) -> Self {
                $from(<$other>::take(bytes))
            }
        }
    )*};
}

converted! {
    usize as u64: |count| count as u64, |word| word as usize;
    f64 as u64: f64::to_bits, f64::from_bits;
    bool as u64: u64::from, |word| word != 0;
    &'static str as String: String::from, interned;
    Symmetry as bool: |own| own == Symmetry::Symmetric, |is| if is { Symmetry::Symmetric } else { Symmetry::Hermitian };
    ErrorKind as usize: |kind| KINDS.iter().position(|&own| own == kind).unwrap_or(0), |index| KINDS[index];
}

/// These variants arrive as they were. Any other becomes an [`Error::OnRank`].
macro_rules! variants {
    ($($variant:ident { $($field:ident),* })*) => {
        fn encode(error: &Error) -> Vec<u8> {
            let mut bytes = Vec::new();
            match error {
                $(Error::$variant { $($field),* } => {
                    stringify!($variant).put(&mut bytes);
                    $($field.put(&mut bytes);)*
                })*
                other => {
                    "".put(&mut bytes);
                    other.kind().put(&mut bytes);
                    other.to_string().put(&mut bytes);
                }
            }
            bytes
        }

        fn decode(bytes: &mut &[u8], rank: usize) -> Error {
            match &String::take(bytes)[..] {
                $(stringify!($variant) => Error::$variant { $($field: Field::take(bytes)),* },)*
                _ => Error::OnRank { rank, kind: Field::take(bytes), message: Field::take(bytes) },
            }
        }
    };
}

variants! {
    Cancelled {}
    FactorTooLarge { needed, limit, is_lower_bound, follows_failure, could_use_disk }
    InvalidFactor {}
    InvalidOption { option, reason }
    InvalidOrdering { reason }
    InvalidRows { reason }
    InvalidStorage { reason }
    MissingDiagonal { row }
    Mpi { reason }
    NotFinite { what, row, column, value }
    NotPositiveDefinite { row, pivot }
    NotSquare { rows, columns }
    NotSymmetric { row, column, value, mirror, expected, is_beyond_singletons }
    OnRank { rank, kind, message }
    OrderingUnavailable {}
    OutOfMemory { bytes }
    OutsidePattern { row, column }
    Overflow {}
    PivotOverflow { row }
    SizeMismatch { what, expected, found }
    SolutionUnderflow { column }
    TooLarge { what, size, limit }
    Underflow { row, column, value }
}

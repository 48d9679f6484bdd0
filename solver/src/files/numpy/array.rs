//! One array in the format that `numpy.lib.format` describes, versions 1 to 3.

use std::io::{BufRead, Read};
use std::path::Path;

use cholla_support::memory;
use npyz::{DType, Deserialize, NpyHeader, TypeChar, TypeRead, TypeStr};

use crate::Result;
use crate::files::file::{EntryList, Field};

/// The longest header, in bytes. NumPy has the same limit, and writes about a hundred.
const MAX_HEADER: usize = 10_000;

/// The most bytes in one number.
const MAX_WIDTH: u64 = 32;

/// The file and the array that a message names.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub path: &'a Path,
    pub member: Option<&'a str>,
}

/// An array whose header has been read.
pub(super) struct Array<'a> {
    pub origin: Origin<'a>,
    pub shape: Vec<u64>,
    header: NpyHeader,
    kind: TypeStr,
    input: Box<dyn BufRead + 'a>,
}

/// The numbers of an array, in the order of the file.
pub(super) struct Values {
    field: Field,
    parts: Vec<f64>,
    /// The integers themselves, if their digits are kept.
    integers: Vec<i128>,
}

impl<'a> Array<'a> {
    /// Reads the header. `size` is the number of bytes that a zip file promises, with the header.
    pub fn open(
        mut input: Box<dyn BufRead + 'a>,
        size: Option<u64>,
        origin: Origin<'a>,
    ) -> Result<Self> {
        let failed = |reason| origin.failed(reason);
        // The signature, the version, and a length of two or four bytes.
        let mut text = vec![0; 12];
        input.read_exact(&mut text).map_err(failed)?;
        let start = if text[6] == 1 { 10 } else { 12 };
        let length = text[8..start].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        if !(2..=MAX_HEADER).contains(&length) {
            return Err(origin.expected(&format!("a header of at most {MAX_HEADER} bytes"), length));
        }
        text.resize(start + length, 0);
        input.read_exact(&mut text[12..]).map_err(failed)?;
        check_header(&text[start..], origin)?;
        let header = NpyHeader::from_reader(&text[..]).map_err(failed)?;
        let kind = match header.dtype() {
            DType::Plain(kind) if !kind.uses_pickled_array() => kind,
            _ => {
                return Err(origin.malformed(
                    "expected numbers, found pickled Python objects, which are never loaded; save an \
                     array of numbers, or a sparse matrix with scipy.sparse.save_npz",
                ));
            }
        };
        let width = kind.num_bytes().unwrap_or(usize::MAX) as u128;
        let needed = text.len() as u128 + u128::from(header.len()) * width;
        if let Some(size) = size.filter(|&size| u128::from(size) != needed) {
            return Err(
                origin.expected(&format!("the {needed} bytes that the header declares"), size)
            );
        }
        Ok(Self { origin, shape: header.shape().into(), header, kind, input })
    }

    pub fn len(&self) -> u64 {
        self.header.len()
    }

    /// For each axis, the distance between neighbours in the order of the file.
    pub fn steps(&self) -> Vec<usize> {
        self.header.strides().iter().map(|&step| step as usize).collect()
    }

    /// The lengths of the axes, of which there must be `N`.
    pub fn axes<const N: usize>(&self) -> Result<[u64; N]> {
        let wrong =
            |_| self.origin.expected(&format!("an array of dimension {N}"), self.shape.len());
        self.shape[..].try_into().map_err(wrong)
    }

    /// The kind of number, and whether it has less than double precision.
    pub fn field(&self) -> Result<(Field, bool)> {
        match (self.kind.type_char(), self.kind.size_field()) {
            (TypeChar::Bool | TypeChar::Int | TypeChar::Uint, _) => Ok((Field::Integer, false)),
            (TypeChar::Float, width @ ..=8) => Ok((Field::Real, width < 8)),
            (TypeChar::Complex, width @ ..=16) => Ok((Field::Complex, width < 16)),
            (TypeChar::Float | TypeChar::Complex, _) => Err(self.origin.malformed(
                "the numbers are long doubles, whose layout the file does not tell; convert them with \
                 astype(float) or astype(complex)",
            )),
            _ => Err(self.origin.expected("numbers", format_args!("the type {}", self.kind))),
        }
    }

    /// The ASCII letters of a short string of bytes or characters.
    pub fn word(mut self) -> Result<String> {
        let is_text = matches!(self.kind.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr);
        let width =
            self.kind.num_bytes().filter(|&width| is_text && width <= 64 && self.len() == 1);
        let mut bytes = vec![0; width.ok_or_else(|| self.origin.expected("one word", &self.kind))?];
        self.input.read_exact(&mut bytes).map_err(|reason| self.origin.failed(reason))?;
        self.finish()?;
        Ok(bytes.into_iter().filter(u8::is_ascii_graphic).map(char::from).collect())
    }

    /// Integers, each of which `convert` checks.
    pub fn integers<T>(mut self, mut convert: impl FnMut(i128) -> Result<T>) -> Result<Vec<T>> {
        let mut list = Vec::new();
        self.for_each_integer(&mut |number| Ok(memory::push(&mut list, convert(number)?)?))?;
        self.finish().map(|()| list)
    }

    /// Any numbers. The memory grows with what is read, and not with what the header declares.
    pub fn values(mut self, keep_digits: bool) -> Result<Values> {
        let (mut parts, mut integers) = (Vec::new(), Vec::new());
        let (field, _) = self.field()?;
        let count = self.len() * field.width() as u64;
        let mut push = |part: f64| Ok(memory::push(&mut parts, part)?);
        match self.kind.size_field() / field.width() as u64 {
            _ if field == Field::Integer => self.for_each_integer(&mut |number| {
                if keep_digits {
                    memory::push(&mut integers, number)?;
                }
                push(number as f64)
            }),
            2 => self.for_each("u2", count, |bits| push(from_half(bits))),
            4 => self.for_each("f4", count, |part: f32| push(part.into())),
            _ => self.for_each("f8", count, push),
        }?;
        self.finish().map(|()| Values { field, parts, integers })
    }

    fn for_each_integer(&mut self, take: &mut dyn FnMut(i128) -> Result<()>) -> Result<()> {
        let count = self.len();
        match (self.kind.type_char(), self.kind.size_field()) {
            (TypeChar::Bool, _) => self.for_each("u1", count, |x: u8| take((x != 0).into())),
            (TypeChar::Int, 1) => self.for_each("i1", count, |x: i8| take(x.into())),
            (TypeChar::Int, 2) => self.for_each("i2", count, |x: i16| take(x.into())),
            (TypeChar::Int, 4) => self.for_each("i4", count, |x: i32| take(x.into())),
            (TypeChar::Int, _) => self.for_each("i8", count, |x: i64| take(x.into())),
            (TypeChar::Uint, 1) => self.for_each("u1", count, |x: u8| take(x.into())),
            (TypeChar::Uint, 2) => self.for_each("u2", count, |x: u16| take(x.into())),
            (TypeChar::Uint, 4) => self.for_each("u4", count, |x: u32| take(x.into())),
            (TypeChar::Uint, _) => self.for_each("u8", count, |x: u64| take(x.into())),
            _ => Err(self.origin.expected("integers", format_args!("the type {}", self.kind))),
        }
    }

    /// Reads `count` numbers of the type that NumPy calls `code`, in the array's byte order.
    fn for_each<T: Deserialize>(
        &mut self,
        code: &str,
        count: u64,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let kind = format!("{}{code}", self.kind.endianness()).parse().ok();
        let reader = kind.and_then(|kind| T::reader(&DType::Plain(kind)).ok());
        let reader = reader.ok_or_else(|| self.origin.expected("a byte order", &self.kind))?;
        let (mut left, mut buffer) = (count, [0; 4096]);
        while left > 0 {
            let items = left.min((buffer.len() / size_of::<T>()) as u64);
            let bytes = &mut buffer[..items as usize * size_of::<T>()];
            self.input.read_exact(bytes).map_err(|reason| self.origin.failed(reason))?;
            for item in bytes.chunks_exact(size_of::<T>()) {
                take(reader.read_one(item).map_err(|reason| self.origin.failed(reason))?)?;
            }
            left -= items;
        }
        Ok(())
    }

    /// Reads to the end, where a checksum is tested.
    fn finish(mut self) -> Result<()> {
        match self.input.fill_buf().map_err(|reason| self.origin.failed(reason))? {
            [] => Ok(()),
            _ => Err(self.origin.expected("the end after one array", "more")),
        }
    }
}

/// Refuses what the parser must not see: nested brackets, on which it recurses, and a shape whose product overflows.
fn check_header(text: &[u8], origin: Origin) -> Result<()> {
    let count = |bracket| text.iter().filter(|&&byte| byte == bracket).count();
    if [b'{', b'(', b'['].map(count) != [1, 1, 0] {
        return Err(
            origin.expected("an array of plain numbers", "records, dates or a damaged header")
        );
    }
    let shape = text.split(|&byte| byte == b'(').nth(1).unwrap_or_default();
    let shape =
        String::from_utf8_lossy(shape.split(|&byte| byte == b')').next().unwrap_or_default());
    let mut lengths = shape.split(',').map(str::trim).filter(|length| !length.is_empty());
    let times = |bytes: u64, length: &str| bytes.checked_mul(length.parse::<u64>().ok()?.max(1));
    let bytes = lengths.try_fold(MAX_WIDTH, times);
    bytes
        .map(drop)
        .ok_or_else(|| origin.expected("a shape that a file can hold", format_args!("({shape})")))
}

/// IEEE 754's binary16, for which Rust has no stable type.
fn from_half(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023));
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

impl Values {
    pub fn is_zero(&self, at: usize) -> bool {
        self.parts_at(at).iter().all(|&part| part == 0.0)
    }

    fn parts_at(&self, at: usize) -> &[f64] {
        &self.parts[at * self.field.width()..][..self.field.width()]
    }

    /// Adds one of the numbers to a list.
    pub fn push_to(&self, at: usize, entries: &mut EntryList) -> Result<()> {
        entries.count += 1;
        if let Some(&integer) = self.integers.get(at) {
            memory::extend(&mut entries.digits, itoa::Buffer::new().format(integer).as_bytes())?;
            memory::push(&mut entries.digits, b' ')?;
        }
        Ok(memory::extend(&mut entries.parts, self.parts_at(at))?)
    }

    /// The numbers at these positions.
    pub fn select(&self, mut positions: impl Iterator<Item = usize>) -> Result<EntryList> {
        let mut entries =
            EntryList { parts: memory::with_capacity(self.parts.len())?, ..EntryList::default() };
        positions.try_for_each(|at| self.push_to(at, &mut entries)).map(|()| entries)
    }

    /// All the numbers.
    pub fn into_entries(self) -> Result<EntryList> {
        let count = self.parts.len() / self.field.width();
        match self.integers.is_empty() {
            true => Ok(EntryList { count, parts: self.parts, ..EntryList::default() }),
            false => self.select(0..count),
        }
    }
}

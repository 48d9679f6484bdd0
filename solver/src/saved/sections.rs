//! The frame of a saved file: a signature, a version, and sections that each end with a checksum.
//!
//! A length in a file never sizes an allocation. An array grows as its bytes arrive.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use bytemuck::Pod;
use cholla_kernels::magnitude::nearest;
use cholla_support::memory;
use flate2::Crc;

use crate::files::SAVED_SIGNATURE;
use crate::{Complex64, Error, Real, Result, Scalar};

/// The newest version. A file has the oldest one that can hold its contents.
const VERSION: u32 = 2;

/// The bytes that pass at once: enough to hide a system call, and still in the second-level cache
/// when the checksum reads them.
const CHUNK: usize = 1 << 17;

/// The name of a section.
pub(crate) type Tag = &'static [u8; 4];

/// Writes plain numbers in the file's byte order.
pub(super) fn put<N: Pod>(output: &mut impl Write, numbers: &[N]) -> io::Result<()> {
    let bytes: &[u8] = bytemuck::cast_slice(numbers);
    if cfg!(target_endian = "little") {
        return output.write_all(bytes);
    }
    let mut reversed = bytes.chunks(size_of::<N>()).flat_map(|number| number.iter().rev());
    reversed.try_for_each(|&byte| output.write_all(&[byte]))
}

/// Reads plain numbers from the file's byte order.
pub(super) fn get<N: Pod>(input: &mut impl Read, numbers: &mut [N]) -> io::Result<()> {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(numbers);
    input.read_exact(bytes)?;
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(size_of::<N>()).for_each(<[u8]>::reverse);
    }
    Ok(())
}

/// A file being written.
pub(crate) struct Sink<'a> {
    output: &'a mut dyn Write,
    checksum: Crc,
}

/// The inside of a section being written.
pub(super) type Payload<'a, 'b> = BufWriter<&'a mut Sink<'b>>;

impl<'a> Sink<'a> {
    pub(super) fn start(output: &'a mut dyn Write, version: u32) -> io::Result<Self> {
        let mut sink = Self { output, checksum: Crc::new() };
        sink.write_all(SAVED_SIGNATURE)?;
        put(&mut sink, &[version])?;
        Ok(sink)
    }

    /// Writes a section, of which `fill` gives exactly `bytes` bytes.
    pub(super) fn section(
        &mut self,
        tag: Tag,
        bytes: u64,
        fill: &mut dyn FnMut(&mut Payload) -> io::Result<()>,
    ) -> io::Result<()> {
        self.write_all(tag)?;
        put(self, &[bytes])?;
        let mut payload = BufWriter::with_capacity(CHUNK, &mut *self);
        fill(&mut payload)?;
        payload.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.output.write_all(&self.checksum.sum().to_le_bytes())
    }

    pub(crate) fn array<N: Pod>(&mut self, tag: Tag, numbers: &[N]) -> io::Result<()> {
        self.section(tag, size_of_val(numbers) as u64, &mut |payload| put(payload, numbers))
    }

    /// Writes real or complex numbers, with their parts in double precision.
    pub(crate) fn scalars<T: Scalar>(&mut self, tag: Tag, numbers: &[T]) -> io::Result<()> {
        let parts: &[T::Real] = bytemuck::cast_slice(numbers);
        self.items(tag, parts.iter().map(|part| part.to_f64()))
    }

    /// Writes numbers that are not stored as an array.
    pub(crate) fn items<N: Pod>(
        &mut self,
        tag: Tag,
        mut items: impl Iterator<Item = N> + Clone,
    ) -> io::Result<()> {
        let bytes = items.clone().count() as u64 * size_of::<N>() as u64;
        self.section(tag, bytes, &mut |payload| items.try_for_each(|item| put(payload, &[item])))
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.output.write(bytes)?;
        self.checksum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// A file being read. It takes no byte of the input past the end of the current section.
pub(crate) struct Source<'a> {
    input: Box<dyn Read + 'a>,
    pub(super) path: PathBuf,
    pub(super) version: u32,
    checksum: Crc,
    /// The whole input's length, where that is known. No section can be longer.
    length: Option<u64>,
    /// The tag and the length of the next section, if they have been read ahead.
    next: Option<([u8; 4], u64)>,
}

impl<'a> Source<'a> {
    pub(super) fn start(
        input: Box<dyn Read + 'a>,
        path: PathBuf,
        length: Option<u64>,
    ) -> Result<Self> {
        let mut source = Self { input, path, version: 0, checksum: Crc::new(), length, next: None };
        let is_saved = source.fixed::<8>()? == *SAVED_SIGNATURE;
        source.require(is_saved, "it does not start as a saved factor or analysis does")?;
        match u32::from_le_bytes(source.fixed()?) {
            version @ 1..=VERSION => Ok(Self { version, ..source }),
            version => Err(source.flaw(format!(
                "its format has version {version}, and this cholla reads up to version {VERSION}; \
                 it is damaged, or needs a newer cholla"
            ))),
        }
    }

    pub(crate) fn flaw(&self, problem: impl Into<String>) -> Error {
        Error::Unloadable { path: self.path.clone(), reason: problem.into() }
    }

    pub(crate) fn require(&self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.flaw(problem)) }
    }

    pub(super) fn failed(&self, reason: io::Error) -> Error {
        if reason.kind() == io::ErrorKind::UnexpectedEof {
            self.flaw("it ends too early")
        } else if crate::files::is_damage(&reason) {
            self.flaw(format!("its compression is damaged: {reason}"))
        } else {
            Error::Io { path: self.path.clone(), reason }
        }
    }

    fn fixed<const BYTES: usize>(&mut self) -> Result<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.read_exact(&mut bytes).map_err(|reason| self.failed(reason))?;
        Ok(bytes)
    }

    /// Enters the next section, and returns its tag and the bytes that it claims.
    fn enter_any(&mut self) -> Result<([u8; 4], u64)> {
        if let Some(next) = self.next.take() {
            return Ok(next);
        }
        let (tag, bytes) = (self.fixed()?, u64::from_le_bytes(self.fixed()?));
        self.require(self.length.is_none_or(|length| bytes <= length), "it ends too early")?;
        Ok((tag, bytes))
    }

    /// Whether the next section has this tag.
    pub(crate) fn is_next(&mut self, tag: Tag) -> Result<bool> {
        let next = self.enter_any()?;
        Ok(self.next.insert(next).0 == *tag)
    }

    /// Enters the next section, which must have this tag, and returns the bytes that it claims.
    pub(super) fn enter(&mut self, tag: Tag) -> Result<u64> {
        let (found, bytes) = self.enter_any()?;
        let problem = format!("it is damaged: section {} is missing", tag.escape_ascii());
        self.require(found == *tag, &problem).map(|()| bytes)
    }

    /// The next `bytes` bytes, for many small reads.
    pub(super) fn payload(&mut self, bytes: u64) -> impl Read {
        BufReader::with_capacity(CHUNK, self.take(bytes))
    }

    /// Leaves a section that has been read to its end.
    pub(super) fn leave(&mut self, tag: &[u8; 4]) -> Result<()> {
        let mut stored = [0; 4];
        self.input.read_exact(&mut stored).map_err(|reason| self.failed(reason))?;
        let problem = format!("it is damaged: section {} fails its checksum", tag.escape_ascii());
        self.require(u32::from_le_bytes(stored) == self.checksum.sum(), &problem)
    }

    pub(crate) fn array<N: Pod>(&mut self, tag: Tag) -> Result<Vec<N>> {
        let (bytes, size) = (self.enter(tag)?, size_of::<N>() as u64);
        self.require(bytes.is_multiple_of(size), "it is damaged: a section ends within a number")?;
        let (mut numbers, mut left) = (Vec::new(), bytes);
        while left > 0 {
            let (start, more) = (numbers.len(), left.min(CHUNK as u64));
            memory::reserve(&mut numbers, (more / size) as usize)?;
            numbers.resize(start + (more / size) as usize, N::zeroed());
            get(self, &mut numbers[start..]).map_err(|reason| self.failed(reason))?;
            left -= more;
        }
        self.leave(tag)?;
        numbers.shrink_to_fit();
        Ok(numbers)
    }

    /// A section of `count` finite numbers from [`Sink::scalars`]. Real ones may be read as complex.
    pub(crate) fn scalars<T: Scalar>(&mut self, tag: Tag, count: usize) -> Result<Vec<T>> {
        let parts: Vec<f64> = self.array(tag)?;
        let width = if T::IS_COMPLEX && parts.len() > count { 2 } else { 1 };
        let number =
            |parts: &[f64]| nearest(Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0)));
        let numbers: Vec<T> = memory::collect(parts.chunks(width).map(number))?;
        let is_sound = Some(parts.len()) == count.checked_mul(width)
            && numbers.iter().all(|number| number.is_finite());
        let problem =
            format!("section {} does not hold {count} finite numbers", tag.escape_ascii());
        self.require(is_sound, &problem).map(|()| numbers)
    }

    /// A section of exactly `COUNT` 64-bit words.
    pub(crate) fn words<const COUNT: usize>(&mut self, tag: Tag) -> Result<[u64; COUNT]> {
        let wrong = |_| format!("section {} has the wrong length", tag.escape_ascii());
        self.array(tag)?.try_into().map_err(wrong).map_err(|problem| self.flaw(problem))
    }

    /// A section of bytes below `bound`, with one of these lengths.
    pub(crate) fn codes(&mut self, tag: Tag, lengths: &[usize], bound: usize) -> Result<Vec<u8>> {
        let codes: Vec<u8> = self.array(tag)?;
        let are_valid = codes.iter().all(|&code| usize::from(code) < bound);
        let name = tag.escape_ascii();
        let problem = format!("section {name} does not have a valid code for each row");
        self.require(are_valid && lengths.contains(&codes.len()), &problem).map(|()| codes)
    }

    /// Checks and drops the sections up to and with `last`.
    pub(super) fn skip_through(&mut self, last: Tag) -> Result<()> {
        loop {
            let (tag, bytes) = self.enter_any()?;
            let copied = io::copy(&mut self.payload(bytes), &mut io::sink());
            copied.map_err(|reason| self.failed(reason))?;
            self.leave(&tag)?;
            if tag == *last {
                return Ok(());
            }
        }
    }

    pub(super) fn check_end(&mut self) -> Result<()> {
        let more = io::copy(&mut self.payload(1), &mut io::sink());
        self.require(more.map_err(|reason| self.failed(reason))? == 0, "bytes follow its end")
    }
}

impl Read for Source<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(bytes)?;
        self.checksum.update(&bytes[..count]);
        Ok(count)
    }
}

//! The arrays in a `.npz` file, which is a zip file with a `.npy` file for each.

use std::cell::Cell;
use std::io::{BufReader, Read};

use cholla_support::memory;
use rawzip::{CompressionMethod, ZipArchive, ZipFileHeaderRecord, ZipSliceArchive};

use super::array::{Array, Origin};
use crate::{Error, Result};

/// Any file may hold this many numbers, which take half a gigabyte in double precision. Constant diagonals
/// and right-hand sides of ones shrink a thousandfold, so a ratio alone would refuse usual files.
const FREE_NUMBERS: usize = 1 << 26;

/// Each byte of the file allows this many more. A compressed matrix with indices, even of a regular grid,
/// has about two.
const NUMBERS_PER_BYTE: usize = 64;

pub(super) struct Archive<'a> {
    pub origin: Origin<'a>,
    zip: &'a ZipSliceArchive<&'a [u8]>,
    arrays: Vec<(&'a str, ZipFileHeaderRecord<'a>)>,
    /// The numbers of the arrays that have been opened.
    numbers: Cell<u64>,
}

/// Finds the directory of a zip file.
pub(super) fn locate<'a>(bytes: &'a [u8], origin: Origin) -> Result<ZipSliceArchive<&'a [u8]>> {
    ZipArchive::from_slice(bytes).map_err(|reason| {
        origin.malformed(&format!(
            "expected a whole .npz file or workbook, but it is cut short or damaged: {reason}"
        ))
    })
}

impl<'a> Archive<'a> {
    pub fn new(zip: &'a ZipSliceArchive<&'a [u8]>, origin: Origin<'a>) -> Result<Self> {
        let mut arrays = Vec::new();
        for member in zip.entries() {
            let member = member.map_err(|reason| origin.damaged(reason))?;
            let name = str::from_utf8(member.file_path().as_bytes()).unwrap_or_default();
            if let Some(name) = name.strip_suffix(".npy") {
                memory::push(&mut arrays, (name, member))?;
            }
        }
        if arrays.is_empty() {
            let found = "a zip file without any; unpack it, or save a workbook as text";
            return Err(origin.expected("NumPy's arrays", found));
        }
        Ok(Self { origin, zip, arrays, numbers: Cell::new(0) })
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &'a str> {
        self.arrays.iter().map(|array| array.0)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Reads the header of an array.
    pub fn open(&self, name: &'a str) -> Result<Array<'a>> {
        // Of two members with one name, NumPy takes the last.
        let Some((_, member)) = self.arrays.iter().rfind(|array| array.0 == name) else {
            return Err(self.origin.expected(&format!("an array `{name}`"), "none"));
        };
        let origin = Origin { member: Some(name), ..self.origin };
        let entry =
            self.zip.get_entry(member.wayfinder()).map_err(|reason| origin.damaged(reason))?;
        let contents: Box<dyn Read> = match member.compression_method() {
            CompressionMethod::STORE => Box::new(entry.data()),
            CompressionMethod::DEFLATE => {
                Box::new(flate2::bufread::DeflateDecoder::new(entry.data()))
            }
            other => return Err(origin.expected("deflate or no compression", other)),
        };
        let input = Box::new(BufReader::new(entry.verifying_reader(contents)));
        let array = Array::open(input, Some(member.uncompressed_size_hint()), origin)?;
        self.numbers.set(self.numbers.get().saturating_add(array.len()));
        let limit =
            self.zip.get_ref().len().saturating_mul(NUMBERS_PER_BYTE).saturating_add(FREE_NUMBERS);
        let what = "numbers for so small a file (if it is sound, save it without compression)";
        Error::check_limit(what, self.numbers.get(), limit).map(|()| array)
    }
}

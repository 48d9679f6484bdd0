//! Takes saved files apart and puts them together, as `docs/format.md` says and without the library.

use crate::oracle::Dense;
use cholla::Complex64;

#[derive(Clone)]
pub struct Frame {
    pub start: Vec<u8>,
    pub sections: Vec<([u8; 4], Vec<u8>)>,
}

impl Frame {
    pub fn parse(file: &[u8]) -> Self {
        let (start, mut rest) = file.split_at(12);
        assert!(
            [b"\x89cholla\n\x01\0\0\0", b"\x89cholla\n\x02\0\0\0"].iter().any(|own| start == *own)
        );
        let mut sections = Vec::new();
        while !rest.is_empty() {
            let length = u64::from_le_bytes(rest[4..12].try_into().unwrap()) as usize;
            sections.push((rest[..4].try_into().unwrap(), rest[12..12 + length].to_vec()));
            rest = &rest[16 + length..];
        }
        Self { start: start.to_vec(), sections }
    }

    /// The file, with lengths and checksums that are right.
    pub fn bytes(&self) -> Vec<u8> {
        let (mut file, mut checksum) = (self.start.clone(), flate2::Crc::new());
        checksum.update(&file);
        for (tag, payload) in &self.sections {
            let start = file.len();
            file.extend([&tag[..], &(payload.len() as u64).to_le_bytes(), payload].concat());
            checksum.update(&file[start..]);
            file.extend(checksum.sum().to_le_bytes());
        }
        file
    }

    pub fn payload(&mut self, tag: &str) -> &mut Vec<u8> {
        &mut self.sections.iter_mut().find(|section| section.0 == tag.as_bytes()).unwrap().1
    }

    /// A section as integers of `size` bytes.
    pub fn integers(&mut self, tag: &str, size: usize) -> Vec<u64> {
        let integer = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        self.payload(tag).chunks(size).map(integer).collect()
    }

    pub fn indices(&mut self, tag: &str) -> Vec<usize> {
        self.integers(tag, 4).into_iter().map(|index| index as usize).collect()
    }

    pub fn set(&mut self, tag: &str, size: usize, integers: &[u64]) {
        let bytes = integers.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size));
        *self.payload(tag) = bytes.collect();
    }

    /// The numbers that the supernodes hold.
    pub fn entries(&mut self) -> usize {
        let (bounds, counts) = (self.indices("SCOL"), self.indices("SCNT"));
        let widths = bounds.windows(2).map(|pair| pair[1] - pair[0]);
        widths.zip(counts).map(|(width, below)| width * (width + 1) / 2 + width * below).sum()
    }

    pub fn l(&mut self) -> Dense {
        let head = self.integers("HEAD", 8);
        let real = |bits: u64| match head[1] {
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        };
        let parts = self.integers("LVAL", head[1] as usize);
        let mut numbers = parts
            .chunks(head[2] as usize)
            .map(|parts| Complex64::new(real(parts[0]), parts.get(1).map_or(0.0, |&im| real(im))));
        let (bounds, rows) = (self.indices("SCOL"), self.indices("SROW"));
        let (order, mut rows) = (bounds[bounds.len() - 1], &rows[..]);
        let mut l = Dense::zeros(order, order).unwrap();
        for (bounds, count) in bounds.windows(2).zip(self.indices("SCNT")) {
            let below = rows.split_off(..count).unwrap();
            for column in bounds[0]..bounds[1] {
                for row in (column..bounds[1]).chain(below.iter().copied()) {
                    l.column_mut(column)[row] = numbers.next().unwrap();
                }
                l.column_mut(column)[column] = l[(column, column)].inv();
            }
        }
        assert!(numbers.next().is_none());
        l
    }
}

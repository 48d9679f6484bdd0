//! NumPy's arrays, and SciPy's matrices in zip files.

use super::text;

/// What holds of a matrix in text holds of these too. A zip file is tried a second time with true
/// checksums, which would otherwise hide every change to its arrays.
pub fn numpy(input: &[u8]) -> bool {
    let is_accepted = text::matrix(input);
    with_checksums(input).map_or(is_accepted, |file| text::matrix(&file))
}

/// The same zip file, with the checksum of each member's stored bytes in its directory.
fn with_checksums(input: &[u8]) -> Option<Vec<u8>> {
    let number = |at: usize, len: usize| {
        Some(input.get(at..at + len)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    let mut file = input.starts_with(b"PK").then(|| input.to_vec())?;
    for record in (0..input.len()).filter(|&at| input[at..].starts_with(b"PK\x01\x02")) {
        let (size, header) = (number(record + 20, 4)?, number(record + 42, 4)?);
        let start = header + 30 + number(header + 26, 2)? + number(header + 28, 2)?;
        let mut checksum = flate2::Crc::new();
        checksum.update(input.get(start..start + size)?);
        if number(record + 10, 2)? == 0 {
            file[record + 16..][..4].copy_from_slice(&checksum.sum().to_le_bytes());
        }
    }
    Some(file)
}

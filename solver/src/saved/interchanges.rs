//! The sections that version 2 adds for a factor with threshold pivoting: its fronts, its blocks of D and its scaling.
//!
//! A front stands in place of a panel, so the file also says how its supernodes were cut into panels.

use std::io;

use cholla_engine::{Interchanges, Panels};
use cholla_kernels::Mirror;
use cholla_kernels::magnitude::nearest;
use cholla_support::memory;

use super::sections::{Sink, Source, Tag};
use crate::{Complex64, Result, Scalar};

/// The first of these sections.
const WIDTHS: Tag = b"PCUT";

/// The sections as a file has them. Only their checksums have been verified.
pub(super) struct Pivoted {
    /// The width of each supernode's first panel.
    pub widths: Vec<u32>,
    /// The least and the greatest reciprocal root of a pivot.
    pub range: [f64; 2],
    is_symmetric: bool,
    fronts: Vec<u32>,
    d: Vec<f64>,
    exponents: Vec<i16>,
    pub negative: Vec<u8>,
}

pub(super) fn write<T: Scalar>(
    sink: &mut Sink,
    (panels, own): (&Panels, &Interchanges<T>),
    (range, negative): ([f64; 2], &[bool]),
) -> io::Result<()> {
    let supernodes = panels.by_supernode();
    sink.items(WIDTHS, supernodes.map(|panels| panels[0].width() as u32))?;
    sink.array(
        b"PINF",
        &[u64::from(own.mirror == Mirror::Transpose), range[0].to_bits(), range[1].to_bits()],
    )?;
    sink.array(b"FRNT", &own.fronts)?;
    sink.scalars(b"DVAL", &own.d)?;
    sink.array(b"PEXP", &own.exponents)?;
    sink.items(b"SIGN", negative.iter().copied().map(u8::from))
}

impl Pivoted {
    /// Reads them if they come next.
    pub fn read(source: &mut Source, order: usize) -> Result<Option<Self>> {
        if source.version < 2 || !source.is_next(WIDTHS)? {
            return Ok(None);
        }
        let (widths, [symmetry, least, greatest]) = (source.array(WIDTHS)?, source.words(b"PINF")?);
        let range = [least, greatest].map(f64::from_bits);
        let is_sound =
            symmetry <= 1 && 0.0 < range[0] && range[0] <= range[1] && range[1].is_finite();
        source.require(is_sound, "the range of its pivots is impossible")?;
        Ok(Some(Self {
            widths,
            range,
            is_symmetric: symmetry == 1,
            fronts: source.array(b"FRNT")?,
            d: source.array(b"DVAL")?,
            exponents: source.array(b"PEXP")?,
            negative: source.codes(b"SIGN", &[order], 2)?,
        }))
    }

    /// Takes out the interchanges, if their numbers are finite. Each has so many `parts`.
    pub fn take<T: Scalar>(&mut self, parts: usize) -> Result<Option<Interchanges<T>>> {
        let number =
            |parts: &[f64]| nearest(Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0)));
        let d: Vec<T> = memory::collect(self.d.chunks(parts).map(number))?;
        let is_sound = self.d.len().is_multiple_of(2 * parts)
            && d.iter().all(|entry| entry.is_finite())
            && (parts == 2 || !self.is_symmetric);
        let mirror = if self.is_symmetric { Mirror::Transpose } else { Mirror::Conjugate };
        let (fronts, exponents) =
            (std::mem::take(&mut self.fronts), std::mem::take(&mut self.exponents));
        Ok(is_sound.then_some(Interchanges { fronts, d, exponents, mirror }))
    }
}

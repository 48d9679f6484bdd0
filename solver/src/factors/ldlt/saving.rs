//! Saving an LDLᴴ factor: what its solves need beside L, and the options that its refactorizations will follow.

use std::sync::atomic::Ordering::Relaxed;

use cholla_engine::Balancing;
use cholla_support::memory;

use super::delays::Remedy;
use super::replacement::Perturbation;
use super::threshold::{Threshold, null_rows};
use super::{Ldlt, LdltBuilder, Sign, Strategy};
use crate::factors::fixed::FixedColumns;
use crate::numeric::Factor;
use crate::saved::{Contents, Output, Saveable, SavedFile, Sink, Source, saving_methods};
use crate::{Analysis, Result, Scalar};

/// The signs that a row may be asked to have, by their numbers in a file.
const SIGNS: [Sign; 3] = [Sign::Either, Sign::Positive, Sign::Negative];

/// The ways to scale, by their numbers in a file.
const BALANCINGS: [Balancing; 3] = [Balancing::Maxima, Balancing::Sums, Balancing::Matching];

/// Stands in a file for the default rule for null pivots, which has no threshold.
const NO_THRESHOLD: f64 = -1.0;

impl<T: Scalar> Saveable<T> for Ldlt<T> {
    const CONTENTS: Contents = Contents::Ldlt;

    fn write(&self, output: Output) -> Result<()> {
        let negative = self.factor.store()?.negative().unwrap_or_default();
        output.write(&self.factor, &|sink| match &self.strategy {
            Strategy::Static(own) => write_static(sink, own, negative),
            Strategy::Threshold(own) => {
                let FixedColumns { tolerance, reach, .. } = self.fixed;
                sink.array(
                    b"POPT",
                    &[
                        own.stability,
                        own.null.unwrap_or(NO_THRESHOLD),
                        tolerance,
                        reach,
                        own.remedy.tolerated,
                    ],
                )?;
                let balancing =
                    BALANCINGS.iter().take_while(|&&other| other != own.remedy.balancing).count();
                sink.array(b"PSCL", &[balancing as u8, own.is_shifted.into()])?;
                self.fixed.write(sink)
            }
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let mut factor = Factor::allocate(analysis, true)?;
        file.read_l(&mut factor)?;
        let (is_pivoted, source) = (file.is_pivoted(), &mut file.source);
        if !is_pivoted {
            let strategy = Strategy::Static(read_static(source, &mut factor)?);
            return Ok(Self::from_parts(factor, strategy, FixedColumns::empty()));
        }
        let [stability, null, tolerance, reach, tolerated] =
            source.words(b"POPT")?.map(f64::from_bits);
        let mut own =
            Threshold::new::<T>(Some(stability), Some(null).filter(|&null| null != NO_THRESHOLD))?;
        let flags = source.codes(b"PSCL", &[2], BALANCINGS.len())?;
        source.require(flags[1] <= 1 && tolerated >= 0.0, "its state of pivoting is impossible")?;
        (own.remedy, own.is_shifted) =
            (Remedy { balancing: BALANCINGS[usize::from(flags[0])], tolerated }, flags[1] == 1);
        let fixed = FixedColumns::read(source, &factor, null_rows(&factor)?, [tolerance, reach])?;
        Ok(Self::from_parts(factor, Strategy::Threshold(own), fixed))
    }
}

fn write_static(sink: &mut Sink, own: &Perturbation, negative: &[bool]) -> std::io::Result<()> {
    let number = |wanted: Sign| SIGNS.iter().take_while(|&&sign| sign != wanted).count() as u8;
    sink.array(b"LOPT", &[own.threshold, own.replacement, own.largest_entry])?;
    sink.items(b"WANT", own.signs.iter().flatten().copied().map(number))?;
    sink.items(b"SIGN", negative.iter().copied().map(u8::from))?;
    sink.items(b"REPL", own.is_replaced.iter().map(|flag| u8::from(flag.load(Relaxed))))
}

/// Also completes the factor with its signs.
fn read_static<T: Scalar>(source: &mut Source, factor: &mut Factor<T>) -> Result<Perturbation> {
    let order = factor.analysis.order();
    let [threshold, replacement, largest] = source.words(b"LOPT")?.map(f64::from_bits);
    let wanted = source.codes(b"WANT", &[0, order], SIGNS.len())?;
    let signs = memory::collect(wanted.iter().map(|&number| SIGNS[usize::from(number)]))?;
    let options = LdltBuilder {
        signs: Some(signs).filter(|signs| !signs.is_empty()),
        threshold: Some(threshold),
        replacement: Some(replacement),
        ..LdltBuilder::default()
    };
    let mut own = Perturbation::new::<T>(&options, order)?;
    source.require(largest >= 0.0, "its matrix's greatest entry is impossible")?;
    own.largest_entry = largest;

    let negative = source.codes(b"SIGN", &[order], 2)?;
    factor
        .engine
        .negative_mut()
        .iter_mut()
        .zip(negative)
        .for_each(|(sign, code)| *sign = code == 1);
    let replaced = source.codes(b"REPL", &[order], 2)?;
    own.is_replaced.iter_mut().zip(replaced).for_each(|(flag, code)| *flag.get_mut() = code == 1);
    Ok(own)
}

saving_methods!(Ldlt<T: Scalar>, into_ldlt);

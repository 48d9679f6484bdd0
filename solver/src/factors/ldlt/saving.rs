//! Saving an LDLᴴ factor: its signs, and the options that its refactorizations will follow.

use std::sync::atomic::Ordering::Relaxed;

use cholla_support::memory;

use super::pivoting::Perturbation;
use super::{Ldlt, LdltBuilder, Sign};
use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{Analysis, Real, Result, Scalar};

/// The signs that a row may be asked to have, by their numbers in a file.
const SIGNS: [Sign; 3] = [Sign::Either, Sign::Positive, Sign::Negative];

impl<T: Scalar> Saveable<T> for Ldlt<T> {
    const CONTENTS: Contents = Contents::Ldlt;

    fn write(&self, output: Output) -> Result<()> {
        let Perturbation { signs, threshold, replacement, is_replaced, .. } = &self.pivoting;
        let (negative, signs) = (self.negative()?, signs.as_deref().unwrap_or_default());
        let number = |wanted: Sign| SIGNS.iter().take_while(|&&sign| sign != wanted).count() as u8;
        output.write(&self.factor, &|sink| {
            sink.array(b"LOPT", &[*threshold, *replacement, self.largest_entry])?;
            sink.items(b"WANT", signs.iter().copied().map(number))?;
            sink.items(b"SIGN", negative.iter().copied().map(u8::from))?;
            sink.items(b"REPL", is_replaced.iter().map(|flag| u8::from(flag.load(Relaxed))))
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let mut loaded = LdltBuilder::default().allocate(analysis)?;
        file.read_l(&mut loaded.factor)?;
        let (source, order) = (&mut file.source, analysis.order());
        let [threshold, replacement, largest] = source.words(b"LOPT")?.map(f64::from_bits);
        let wanted = source.codes(b"WANT", &[0, order], SIGNS.len())?;
        let signs = memory::collect(wanted.iter().map(|&number| SIGNS[usize::from(number)]))?;
        let options = LdltBuilder {
            signs: Some(signs).filter(|signs| !signs.is_empty()),
            threshold: Some(threshold),
            replacement: Some(replacement),
        };
        loaded.pivoting = Perturbation::new(&options, order, T::Real::EPSILON.to_f64())?;
        source.require(largest >= 0.0, "its matrix's greatest entry is impossible")?;
        loaded.largest_entry = largest;

        let negative = source.codes(b"SIGN", &[order], 2)?;
        let signs = loaded.factor.engine.negative_mut();
        signs.iter_mut().zip(negative).for_each(|(sign, code)| *sign = code == 1);
        let replaced = source.codes(b"REPL", &[order], 2)?;
        for (flag, code) in loaded.pivoting.is_replaced.iter_mut().zip(replaced) {
            *flag.get_mut() = code == 1;
        }
        Ok(loaded)
    }
}

saving_methods!(Ldlt<T: Scalar>, into_ldlt);

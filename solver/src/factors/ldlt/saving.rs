//! Saving an LDLᴴ factor: its signs, and the options that its refactorizations will follow.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use cholla_support::memory;

use super::pivoting::Pivoting;
use super::{Ldlt, LdltBuilder, Sign};
use crate::numeric::Factor;
use crate::saved::{Contents, Saveable, Sink, Source, saving_methods};
use crate::{Analysis, Error, Real, Result, Scalar};

/// The signs that a row may be asked to have, by their numbers in a file.
const SIGNS: [Sign; 3] = [Sign::Either, Sign::Positive, Sign::Negative];

impl<T: Scalar> Saveable<T> for Ldlt<T> {
    const CONTENTS: Contents = Contents::Ldlt;

    fn empty(analysis: &Analysis) -> Result<Self> {
        LdltBuilder::default().allocate(analysis)
    }

    fn core(&self) -> &Factor<T> {
        &self.factor
    }

    fn core_mut(&mut self) -> &mut Factor<T> {
        &mut self.factor
    }

    fn write_own(&self, sink: &mut Sink) -> io::Result<()> {
        let Pivoting { signs, threshold, replacement, is_replaced, .. } = &self.pivoting;
        let (negative, signs) =
            (self.factor.store().ok().and_then(|store| store.negative()), signs.as_deref());
        let (negative, signs) = (negative.unwrap_or_default(), signs.unwrap_or_default());
        let number = |wanted: Sign| SIGNS.iter().take_while(|&&sign| sign != wanted).count() as u8;
        sink.array(b"LOPT", &[*threshold, *replacement, self.largest_entry])?;
        sink.codes(b"WANT", signs.len(), &|row| number(signs[row]))?;
        sink.codes(b"SIGN", negative.len(), &|column| negative[column].into())?;
        sink.codes(b"REPL", is_replaced.len(), &|row| is_replaced[row].load(Relaxed).into())
    }

    fn read_own(&mut self, source: &mut Source) -> Result<()> {
        let order = self.analysis().order();
        let [threshold, replacement, largest] = source.words(b"LOPT")?.map(f64::from_bits);
        let wanted = source.codes(b"WANT", &[0, order], SIGNS.len())?;
        let signs = memory::collect(wanted.iter().map(|&number| SIGNS[usize::from(number)]))?;
        let options = LdltBuilder {
            signs: Some(signs).filter(|signs| !signs.is_empty()),
            threshold: Some(threshold),
            replacement: Some(replacement),
        };
        self.pivoting = match Pivoting::new(&options, order, T::Real::EPSILON.to_f64()) {
            Err(error @ Error::InvalidOption { .. }) => Err(source.flaw(error.to_string())),
            pivoting => pivoting,
        }?;
        source.require(largest >= 0.0, "its matrix's greatest entry is impossible")?;
        self.largest_entry = largest;

        let negative = source.codes(b"SIGN", &[order], 2)?;
        self.factor
            .engine
            .negative_mut()
            .iter_mut()
            .zip(negative)
            .for_each(|(sign, code)| *sign = code == 1);
        let replaced = source.codes(b"REPL", &[order], 2)?;
        for (flag, code) in self.pivoting.is_replaced.iter_mut().zip(replaced) {
            *flag.get_mut() = code == 1;
        }
        Ok(())
    }
}

saving_methods!(Ldlt, into_ldlt);

//! Saved factors and analyses. The bytes are sealed again, so that they get past the checksums.

use cholla::io::{Contents, SavedFile};
use cholla::{Complex32, PatternRef, Result};

use super::model::{Model, dominant, options, right_hand_side};

const TAGS: &str = "HEAD ANLS PSTA PIDX PFUT PERM SCOL SCNT SROW MSTA MIDX MVAL LVAL WEAK LOPT WANT SIGN REPL DONE";

/// Those of a factor with threshold pivoting, which is in version 2.
const PIVOTED_TAGS: &str = "HEAD ANLS PSTA PIDX PFUT PERM SCOL SCNT SROW MSTA MIDX MVAL PCUT PINF FRNT DVAL PEXP SIGN LVAL POPT PSCL FWGT FIDX FVAL DONE";

/// Each section's tag and payload.
struct Sections<'a>(Vec<(&'a [u8], Vec<u8>)>);

impl<'a> Sections<'a> {
    /// Goes by the tags and not by the lengths, so that bytes may be added to a section.
    fn find(mut input: &'a [u8]) -> Self {
        let mut sections = Vec::new();
        let is_pivoted = input.windows(4).any(|bytes| bytes == b"PCUT");
        for tag in if is_pivoted { PIVOTED_TAGS } else { TAGS }.rsplit(' ').map(str::as_bytes) {
            if let Some(start) = input.windows(4).rposition(|bytes| bytes == tag) {
                let payload = input.get(start + 12..input.len() - 4).unwrap_or_default();
                sections.insert(0, (tag, payload.to_vec()));
                input = &input[..start];
            }
        }
        Self(sections)
    }

    fn is_pivoted(&self) -> bool {
        self.0.iter().any(|section| section.0 == b"PCUT")
    }

    fn words(&self, tag: &str) -> Vec<u32> {
        let found = self.0.iter().filter(|section| section.0 == tag.as_bytes());
        found
            .flat_map(|section| section.1.as_chunks().0)
            .map(|&at| u32::from_le_bytes(at))
            .collect()
    }

    /// Gives L as many numbers as changed supernodes need, if that is not too many.
    fn fit_factor(&mut self) -> Option<()> {
        let (head, bounds) = (self.words("HEAD"), self.words("SCOL"));
        let widths = bounds.windows(2).map(|pair| f64::from(pair[1].wrapping_sub(pair[0])));
        let sizes = widths.zip(self.words("SCNT"));
        let entries: f64 = sizes
            .map(|(width, below)| width * (width + 1.0) / 2.0 + width * f64::from(below))
            .sum();
        let number = f64::from(*head.get(2)?) * f64::from(*head.get(4)?);
        let numbers = &mut self.0.iter_mut().find(|section| section.0 == b"LVAL")?.1;
        let bytes = (entries * number) as usize;
        if bytes != numbers.len() && bytes < 1 << 16 {
            // The first number is on the diagonal, so it is fit for any place.
            *numbers = numbers.iter().take(number as usize).copied().cycle().take(bytes).collect();
        }
        Some(())
    }

    fn sealed(&self) -> Vec<u8> {
        let (mut file, mut checksum) = (b"\x89cholla\n\x01\0\0\0".to_vec(), flate2::Crc::new());
        file[8] += u8::from(self.is_pivoted());
        checksum.update(&file);
        for (tag, payload) in &self.0 {
            let section = [tag, &(payload.len() as u64).to_le_bytes()[..], payload].concat();
            checksum.update(&section);
            file.extend([&section[..], &checksum.sum().to_le_bytes()].concat());
        }
        file
    }
}

fn open(file: &[u8]) -> Result<SavedFile<'_>> {
    SavedFile::read_from(file, "input")
}

/// An analysis that loads factors its pattern correctly, and a factor that loads can be used, saved
/// and loaded again.
pub fn saved(input: &[u8]) -> bool {
    // As it is, for the sake of the lengths and the checksums.
    _ = open(input).and_then(|file| file.into_analysis(&options()));
    let mut sections = Sections::find(input);
    if !sections.is_pivoted() {
        sections.fit_factor();
    }
    let file = sections.sealed();
    let Ok(analysis) = open(&file).and_then(|file| file.into_analysis(&options())) else {
        return false;
    };

    let (order, starts, indices) =
        (analysis.order(), sections.words("PSTA"), sections.words("PIDX"));
    let rows = |major: usize| &indices[starts[major] as usize..starts[major + 1] as usize];
    analysis.check_pattern(&PatternRef::from_columns(order, order, &starts, &indices)).unwrap();
    let stored =
        (0..order).flat_map(|major| rows(major).iter().map(move |&row| (row as usize, major)));
    let places: Vec<_> = stored.map(|(one, other)| (one.max(other), one.min(other))).collect();
    let (entries, b) = (dominant(order, &places), right_hand_side(order));
    let model = Model::new(order, &entries);
    let a = cholla::SparseMatrix::from_triplets(order, order, entries).unwrap();
    match analysis.factor(&a) {
        Ok(factor) => model.check_solution(&factor.solve(&b).unwrap(), &b),
        Err(error) => assert!(!model.must_factor(), "{error}"),
    }

    // Any finite numbers are some matrix's factor, so its results can only be compared with its own.
    macro_rules! exercise {
        ($load:ident, $b:expr) => {{
            let factor = open(&file).unwrap().$load(&options()).ok()?;
            let mut written = Vec::new();
            factor.write_to(&mut written).unwrap();
            let again = open(&written).unwrap().$load(&options()).unwrap();
            assert_eq!(format!("{:?}", factor.solve($b)), format!("{:?}", again.solve($b)));
            _ = (factor.l(), factor.log_det());
            again
        }};
    }
    let use_factor = || {
        let mut kind = open(&file).unwrap();
        _ = kind.take_matrix::<f64>();
        if kind.contents() == Contents::Ldlt && kind.is_single() {
            _ = exercise!(into_ldlt, &vec![Complex32::ONE; order]).determinant_sign();
        } else if kind.contents() == Contents::Ldlt {
            let mut factor = exercise!(into_ldlt, &b);
            _ = (factor.block_diagonal(), factor.inertia(), factor.null_space(), factor.growth());
            _ = factor.refactor(&a);
        } else if kind.is_single() {
            exercise!(into_cholesky, &vec![Complex32::ONE; order]).weakest_pivot();
        } else {
            let mut factor = exercise!(into_cholesky, &b);
            _ = (factor.weakest_pivot(), factor.selected_inverse());
            match factor.refactor(&a) {
                Ok(()) => model.check_solution(&factor.solve(&b).unwrap(), &b),
                Err(error) => assert!(!model.must_factor(), "{error}"),
            }
        }
        Some(())
    };
    use_factor();
    true
}

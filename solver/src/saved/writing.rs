//! The order of a file's sections, and the methods that every saved type has.

use std::io::{self, Read, Write};
use std::path::Path;

use super::numbers::{self, parts_in};
use super::sections::{Sink, Tag};
use super::{CONTENTS, Contents, SavedFile, interchanges, structure};
use crate::numeric::Factor;
use crate::{Analysis, Error, Real, Result, Scalar, SparseMatrix};

/// The last section, which is empty.
pub(super) const END: Tag = b"DONE";

/// A kind of factor that can be saved.
pub(crate) trait Saveable<T: Scalar>: Sized {
    const CONTENTS: Contents;

    /// Passes its L, and the sections that only this kind has, to [`Output::write`].
    fn write(&self, output: Output) -> Result<()>;

    /// Allocates a factor, fills it with [`SavedFile::read_l`], and then reads and checks its own
    /// sections. An error in the numbers or the options is reported as damage to the file.
    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self>;

    /// Saves the factor, with a matrix for residuals if there is one.
    fn save_to<M: Scalar>(&self, a: Option<&SparseMatrix<M>>, to: Destination) -> Result<()> {
        let check_matrix = &|order| a.map_or(Ok(()), |a| numbers::check_matrix(a, order));
        let matrix = &|sink: &mut Sink| a.map_or(Ok(()), |a| numbers::write_matrix(sink, a));
        let (contents, matrix_kind) = (Self::CONTENTS, a.map_or(0, numbers::kind_of));
        self.write(Output { destination: to, contents, matrix_kind, check_matrix, matrix })
    }
}

/// Writes some sections.
type Sections<'a> = &'a dyn Fn(&mut Sink) -> io::Result<()>;

/// Where a file goes.
pub(crate) enum Destination<'a> {
    File(&'a Path),
    Stream(&'a mut dyn Write),
}

impl Destination<'_> {
    /// Writes the frame, around the analysis and whatever `rest` adds.
    fn write(
        self,
        (version, head): (u32, [u64; 5]),
        analysis: &Analysis,
        rest: Sections,
    ) -> Result<()> {
        let write = |output: &mut dyn Write| {
            let mut sink = Sink::start(output, version)?;
            sink.array(b"HEAD", &head)?;
            structure::write(&mut sink, analysis)?;
            rest(&mut sink)?;
            sink.array::<u64>(END, &[])?;
            sink.flush()
        };
        let written = match self {
            Self::File(path) => {
                crate::files::OutputKind::Saved.check(path)?;
                crate::files::write_file(path, write)
            }
            Self::Stream(output) => {
                write(output).map_err(|reason| Error::Io { path: "the output".into(), reason })
            }
        };
        written.map_err(|error| match error {
            Error::Io { path, reason } => {
                reason.downcast().unwrap_or_else(|reason| Error::Io { path, reason })
            }
            other => other,
        })
    }
}

/// A file that is about to receive a factor.
pub(crate) struct Output<'a, 'b> {
    destination: Destination<'b>,
    contents: Contents,
    /// The [kind](numbers::kind_of) of the matrix that comes with the factor, or 0 without one.
    matrix_kind: usize,
    /// Checks that matrix against the order of the factor.
    check_matrix: &'a dyn Fn(usize) -> Result<()>,
    matrix: Sections<'a>,
}

impl Output<'_, '_> {
    /// Writes the whole file. `own_sections` adds those that only this kind of factor has.
    pub fn write<T: Scalar>(self, factor: &Factor<T>, own_sections: Sections) -> Result<()> {
        (self.check_matrix)(factor.analysis.order())?;
        let (weakest, plan) =
            (factor.engine.weakest().ok_or(Error::InvalidFactor)?, factor.analysis.plan());
        let head = [
            CONTENTS.iter().take_while(|entry| entry.0 != self.contents).count() as u64,
            size_of::<T::Real>() as u64,
            parts_in(T::IS_COMPLEX) as u64,
            self.matrix_kind as u64,
            if plan.largest_panel == usize::MAX { u64::MAX } else { plan.largest_panel as u64 },
        ];
        let (store, range) = (factor.store()?, factor.engine.pivot_range()?);
        let pivoted = store.interchanges()?;
        let version =
            if pivoted.is_some() || self.matrix_kind == numbers::SYMMETRIC { 2 } else { 1 };
        self.destination.write((version, head), &factor.analysis, &|sink| {
            (self.matrix)(sink)?;
            if let Some(own) = &pivoted {
                interchanges::write(
                    sink,
                    (&plan.panels, own),
                    (range, store.negative().unwrap_or_default()),
                )?;
                numbers::write_factor(sink, store, (store.counts().entries, own.tallest(plan)))?;
                return own_sections(sink);
            }
            numbers::write_factor(
                sink,
                store,
                (factor.analysis.stored_entries(), plan.panels.tallest()),
            )?;
            sink.array(b"WEAK", &[weakest.column as u64, weakest.value.to_f64().to_bits()])?;
            own_sections(sink)
        })
    }
}

/// The public methods of a [`Saveable`] type, which `$into` of [`SavedFile`] loads.
macro_rules! saving_methods {
    ($type:ident<T: $bound:ident>, $into:ident) => {
        impl<T: $crate::$bound> $type<T> {
            /// Saves the factor with its analysis, in a file that any processor and any later
            /// version can load. The file appears whole or not at all.
            pub fn save(&self, path: impl AsRef<std::path::Path>) -> $crate::Result<()> {
                self.save_to::<T>(None, $crate::saved::Destination::File(path.as_ref()))
            }

            /// Like [`save`](Self::save), to a stream.
            pub fn write_to(&self, mut output: impl std::io::Write) -> $crate::Result<()> {
                self.save_to::<T>(None, $crate::saved::Destination::Stream(&mut output))
            }

            /// Like [`save`](Self::save), together with a matrix for residuals.
            /// [`SavedFile::take_matrix`](crate::io::SavedFile::take_matrix) gives it back.
            pub fn save_with_matrix<M: $crate::Scalar>(
                &self,
                path: impl AsRef<std::path::Path>,
                matrix: &$crate::SparseMatrix<M>,
            ) -> $crate::Result<()> {
                self.save_to(Some(matrix), $crate::saved::Destination::File(path.as_ref()))
            }

            /// Like [`save_with_matrix`](Self::save_with_matrix), to a stream.
            pub fn write_with_matrix_to<M: $crate::Scalar>(
                &self,
                mut output: impl std::io::Write,
                matrix: &$crate::SparseMatrix<M>,
            ) -> $crate::Result<()> {
                self.save_to(Some(matrix), $crate::saved::Destination::Stream(&mut output))
            }

            /// Loads a saved factor, with the default executor and memory limit;
            /// [`SavedFile`](crate::io::SavedFile) takes others. It can do all that the saved one
            /// could, and with the same version and instruction set its solves have the same bits.
            pub fn load(path: impl AsRef<std::path::Path>) -> $crate::Result<Self> {
                $crate::saved::SavedFile::open(path)?.$into(&$crate::Analysis::builder())
            }

            /// Like [`load`](Self::load), from a stream, which is left just after the factor.
            pub fn read_from(input: impl std::io::Read) -> $crate::Result<Self> {
                let file = $crate::saved::SavedFile::read_from(input, "the input")?;
                file.$into(&$crate::Analysis::builder())
            }
        }

        impl $crate::saved::SavedFile<'_> {
            #[doc = concat!("The [`", stringify!($type), "`], which must have the precision of `T`.")]
            /// A real factor may be loaded as complex. The options are as for
            /// [`into_analysis`](Self::into_analysis).
            pub fn $into<T: $crate::$bound>(
                self,
                options: &$crate::AnalysisBuilder,
            ) -> $crate::Result<$type<T>> {
                self.into_factor(options)
            }
        }
    };
}
pub(crate) use saving_methods;

impl Analysis {
    /// Saves the analysis, in a file that any processor and any later version can load. The file
    /// appears whole or not at all. One that stopped at the size of its factor cannot be saved.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(Destination::File(path.as_ref()))
    }

    /// Like [`save`](Self::save), to a stream.
    pub fn write_to(&self, mut output: impl Write) -> Result<()> {
        self.write(Destination::Stream(&mut output))
    }

    fn write(&self, destination: Destination) -> Result<()> {
        self.check_planned()?;
        destination.write((1, [0, 0, 0, 0, u64::MAX]), self, &|_| Ok(()))
    }

    /// Loads a saved analysis, or that of a saved factor, with the default executor, memory limit
    /// and device; [`SavedFile`] takes others. This costs the plan, but not the ordering.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        SavedFile::open(path)?.into_analysis(&Self::builder())
    }

    /// Like [`load`](Self::load), from a stream, which is left just after what was saved.
    pub fn read_from(input: impl Read) -> Result<Self> {
        SavedFile::read_from(input, "the input")?.into_analysis(&Self::builder())
    }
}

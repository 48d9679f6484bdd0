//! Checks that an output's extension fits its format, and that it replaces no file with several parts.

use std::fs::File;
use std::path::Path;

use super::output::{descriptor, links};
use super::{DenseFormat, SparseFormat, archive, boeing, source};
use crate::{Error, Result};

/// The extensions of formats that are never written, but that a program would expect of such a name.
const FOREIGN: &str = "\
    7z br lz lz4 lzma rar tar tbz tbz2 tgz txz xz z zip zst zstd \
    arrow avro dta feather h5 hdf hdf4 hdf5 jld jld2 joblib mat nc orc parquet petsc pickle pkl \
    pt pth rda rdata rds safetensors sav sqlite zarr \
    doc docx numbers ods xls xlsb xlsm xlsx jsonl toml xml yaml yml exo vtk vtu \
    bmp eps gif jpeg jpg pdf png ps svg tif tiff webp \
    hb rb cha cra csa cua cza ira isa iua pra psa pua rra rsa rse rua rue rza";

/// What a file is to hold. A name such as `x.npz` or `a.tar.gz` promises a format, which the file
/// must then have; one such as `x` or `x.dat` promises nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// Matrix Market.
    MatrixMarket,
    /// A dense matrix in the [`DenseFormat`] of its name.
    Dense,
    /// A saved factor or analysis.
    Saved,
    /// JSON, such as a [`Trace`](crate::Trace).
    Json,
    /// A graph for Graphviz.
    Dot,
    /// A web page.
    Html,
    /// A sparse matrix in the [`SparseFormat`] of its name.
    Sparse,
}

impl OutputKind {
    const ALL: [Self; 7] = [
        Self::MatrixMarket,
        Self::Dense,
        Self::Saved,
        Self::Json,
        Self::Dot,
        Self::Html,
        Self::Sparse,
    ];

    /// The extensions that are true of such a file, and what to tell someone who gave another.
    fn names(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::MatrixMarket => (&["mtx", "mm", "txt"], "Matrix Market; end the name in .mtx"),
            Self::Sparse => (
                &["mtx", "mm", "txt", "npz"],
                "Matrix Market or SciPy's sparse matrix; end the name in .mtx or .npz",
            ),
            Self::Dense => (
                &["mtx", "mm", "txt", "csv", "tsv", "npy"],
                "Matrix Market, plain columns or a NumPy array; end the name in .mtx, .txt, .csv, .tsv or .npy",
            ),
            Self::Saved => (&["cholla"], "cholla's own binary format; end the name in .cholla"),
            Self::Json => (&["json", "txt"], "JSON; end the name in .json"),
            Self::Dot => (&["dot", "gv", "txt"], "text for Graphviz; end the name in .dot"),
            Self::Html => (&["html", "htm", "txt"], "HTML; end the name in .html"),
        }
    }

    /// Refuses a `path` whose name promises another format, or that is a link to such a name. It
    /// also refuses to replace a file with several parts, which no result can stand for: a tar
    /// archive, or a Harwell-Boeing file with right-hand sides.
    ///
    /// [`write_matrix`](super::write_matrix), [`write_dense`](super::write_dense) and `save` call
    /// this. Call it before the work, to learn of a wrong name in time.
    pub fn check(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let refusal = |cause: String| {
            let reason = format!("{} {cause}", path.display());
            Err(Error::InvalidOption { option: "output", reason })
        };
        let own = Name::of(path);
        let is_descriptor = links(path).any(|link| descriptor(&link).is_some());
        let target = links(path).last().filter(|_| !is_descriptor);
        if let Some(parts) = target.as_deref().and_then(several_parts) {
            return refusal(format!("is {parts} would be lost; write to another file"));
        } else if let Some(extension) = self.broken_promise(&own) {
            let written = self.names().1;
            return refusal(format!(
                "promises the format .{extension}, but this is written as {written}"
            ));
        }
        let Some(target) = target.filter(|target| target != path) else { return Ok(()) };
        let name = Name::of(&target);
        let is_other_format = name.is_promise()
            && match self {
                Self::Dense => DenseFormat::of_path(&target) != DenseFormat::of_path(path),
                Self::Sparse => SparseFormat::of_path(&target) != SparseFormat::of_path(path),
                _ => false,
            };
        let is_other_compression = name.compression != own.compression
            && (name.compression.is_some() || name.is_promise());
        if self.broken_promise(&name).is_some() || is_other_format || is_other_compression {
            let target = target.display();
            return refusal(format!(
                "is a link to {target}, whose name promises another format; give both names the same ending"
            ));
        }
        Ok(())
    }

    fn broken_promise(self, name: &Name) -> Option<&str> {
        Some(&*name.extension).filter(|own| name.is_promise() && !self.names().0.contains(own))
    }
}

/// The ending of a file's name, in lower case.
pub(super) struct Name {
    /// What comes before any `.gz` or `.bz2`.
    pub extension: String,
    compression: Option<String>,
}

impl Name {
    pub fn of(path: &Path) -> Self {
        let last = |of: &Path| of.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match last(path) {
            outer if outer == "gz" || outer == "bz2" => {
                Self { extension: last(&path.with_extension("")), compression: Some(outer) }
            }
            extension => Self { extension, compression: None },
        }
    }

    fn is_promise(&self) -> bool {
        let own = OutputKind::ALL.iter().flat_map(|kind| kind.names().0).copied();
        FOREIGN.split(' ').chain(own).any(|known| known == self.extension)
    }
}

fn several_parts(path: &Path) -> Option<&'static str> {
    // To open a pipe would block, or take what is meant for its reader.
    let file = path.is_file().then(|| File::open(path).ok()).flatten()?;
    let (head, _) = source::open(Box::new(file)).ok()?;
    if archive::is_header(&head) {
        return Some("an archive, whose members");
    }
    let parts = "a Harwell-Boeing file, whose right-hand sides or matrix";
    boeing::has_right_hand_sides(&head).then_some(parts)
}

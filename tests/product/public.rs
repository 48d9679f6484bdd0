//! Where the matrices of a test come from. One body runs on generated matrices, which every clone has, and on public
//! ones, which `tests/regression` fetches.

use crate::program::{Folder, parse_table, repository};
use cholla::SparseMatrix;
use cholla::generate::{elasticity, poisson2d, trefethen};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Declares the tests of bodies that take a [`Source`]: `BODY::generated`, `BODY::collection` and `BODY::elsewhere`.
macro_rules! source_tests {
    ($($source:ident),+: $names:tt) => { crate::public::source_tests!(@bodies [$($source)+] $names); };
    (@bodies $sources:tt [$($name:ident),+ $(,)?]) => { $(crate::public::source_tests!(@body $name $sources);)+ };
    (@body $name:ident [$($source:ident)+]) => {
        mod $name {
            use crate::public::Source;
            $(crate::public::source_tests!(@$source $name);)+
        }
    };
    (@generated $name:ident) => {
        #[test]
        fn generated() {
            super::$name(Source::Generated)
        }
    };
    (@collection $name:ident) => {
        #[test]
        #[ignore = "needs matrices of the SuiteSparse collection: run tests/regression"]
        fn collection() {
            super::$name(Source::Collection)
        }
    };
    (@elsewhere $name:ident) => {
        #[test]
        #[ignore = "needs other public matrices in CHOLLA_MATRICES and CHOLLA_INDEFINITE"]
        fn elsewhere() {
            super::$name(Source::Elsewhere)
        }
    };
}
pub(crate) use source_tests;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Generated,
    /// The SuiteSparse collection.
    Collection,
    /// The other public sources, which `cholla fetch` does not serve.
    Elsewhere,
}

/// A matrix's name, class and reference figures, as `data/README.md` describes them.
pub type Row = HashMap<String, String>;

/// A table of public matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Reference,
    Indefinite,
}

impl List {
    /// The rows from one public source.
    pub fn rows(self, source: Source) -> Vec<Row> {
        let mut rows = parse_table(match self {
            Self::Reference => include_str!("../../data/reference.tsv"),
            Self::Indefinite => include_str!("../../data/indefinite.tsv"),
        });
        rows.retain(|row| (row["group"] == "-") == (source == Source::Elsewhere));
        rows
    }

    /// The file of a row, from this list's folder or else from the cache of `fetch`.
    pub fn path(self, row: &Row) -> PathBuf {
        let variable = ["CHOLLA_MATRICES", "CHOLLA_INDEFINITE"][self as usize];
        let (group, name) = (&row["group"], &row["name"]);
        let in_folder = std::env::var_os(variable).and_then(|folder| {
            let paths = ["mtx.gz", "mtx", "tar.gz"]
                .map(|suffix| repository("").join(&folder).join(format!("{name}.{suffix}")));
            paths.into_iter().find(|path| path.is_file())
        });
        in_folder.unwrap_or_else(|| {
            let outcome = Folder::new().run(&format!("fetch --offline -- {group}/{name}"));
            assert!(outcome.status == Some(0), "{name} is neither in {variable} nor fetched");
            outcome.stdout.trim_end().into()
        })
    }
}

/// The file of a matrix of the collection.
pub fn collection_path(name: &str) -> PathBuf {
    let rows = List::Reference.rows(Source::Collection);
    List::Reference.path(rows.iter().find(|row| row["name"] == name).expect("it is listed"))
}

impl Source {
    /// These matrices of the collection, or else generated definite ones of about their size.
    pub fn small_matrices(self, names: &[&'static str]) -> Vec<(&'static str, SparseMatrix<f64>)> {
        if self == Self::Generated {
            let all = [
                ("poisson2d", poisson2d(12)),
                ("elasticity", elasticity(3)),
                ("trefethen", trefethen(150)),
            ];
            return all.map(|(name, a)| (name, a.unwrap())).into();
        }
        names.iter().map(|&name| (name, read_hermitian(&collection_path(name)))).collect()
    }
}

/// The folder that an environment variable must name.
pub fn named_folder(variable: &str) -> PathBuf {
    repository("")
        .join(std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")))
}

/// A lower triangle whose diagonal may have gaps.
pub fn read_hermitian(path: &Path) -> SparseMatrix<f64> {
    cholla::io::Reader::new().read(path).unwrap().into_hermitian(None).unwrap()
}

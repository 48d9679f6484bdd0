//! Matrices, right-hand sides and orderings in files.
//!
//! The readers go by content, not by name. They take Matrix Market in every variant,
//! Harwell-Boeing, Rutherford-Boeing and plain columns of numbers; plain, gzipped, bzipped, or in a
//! SuiteSparse collection archive. With the feature `numpy` they also take `.npy` and `.npz` files.
//! [`read_matrix`] and [`read_dense`] serve most callers. A
//! [`Reader`] gives a [`MatrixFile`], which can be inspected before it is turned into numbers.
//!
//! Written numbers read back to the same bits, and a written file appears whole or not at all.
//!
//! ```
//! use cholla::io::Reader;
//!
//! let text = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n1 2 1\n2 2 3\n";
//! let file = Reader::new().read_from(text.as_bytes(), "example")?;
//! let lower = file.into_hermitian::<f64>(None)?;
//! assert_eq!(lower.get(1, 0), Some(1.0));
//! # Ok::<(), cholla::Error>(())
//! ```

pub use crate::files::{
    DenseFormat, Field, Format, MAX_LINE, MatrixFile, OutputKind, Part, Reader, SparseFormat,
    Symmetry, read_dense, read_matrix, write_dense, write_dense_to, write_file, write_matrix,
    write_matrix_to, write_sparse_to,
};
pub use crate::saved::{Contents, SavedFile};

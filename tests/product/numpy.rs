//! Files that NumPy and SciPy wrote, by `tests/numpy/make.py`. The Python package's tests try many more.

use crate::program::repository;
use cholla::io::{Format, Reader};
use cholla::{DenseMatrix, ErrorKind};

#[test]
fn every_sample_holds_the_matrix_and_no_part_of_one_is_accepted() {
    let rows = [[4, 1, 0, 0], [2, 5, 0, 3], [0, 0, 6, 0], [0, 7, 0, 8]];
    let expected = DenseMatrix::from_fn(4, 4, |i, j| f64::from(rows[i][j])).unwrap();
    let paths = Vec::from_iter(repository("tests/numpy/files").read_dir().unwrap());
    assert_eq!(paths.len(), 9);
    for path in paths.into_iter().map(|entry| entry.unwrap().path()) {
        let file = Reader::new().read(&path).unwrap();
        assert_eq!(file.format(), Format::NumPy);
        assert_eq!(file.into_dense().unwrap(), expected, "{path:?}");
        let bytes = std::fs::read(&path).unwrap();
        for end in 6..bytes.len() {
            let error = Reader::new().read_from(&bytes[..end], &path).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Malformed && error.to_string().contains("cut short"),
                "{error}"
            );
        }
    }
}

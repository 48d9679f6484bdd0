//! Reading, writing, saving and loading, all in memory.

use crate::problem::Problem;
use crate::trial::Trial;
use cholla::Result;
use cholla::io::{
    DenseFormat, Reader, SavedFile, SparseFormat, Symmetry, write_dense_to, write_sparse_to,
};

pub fn text_files(p: &Problem, t: &mut Trial) {
    let (reader, n) = (Reader::new().executor(&p.executor), p.order());
    let read = |text: &[u8]| reader.read_from(text, "the text");
    let a = t.call(|| read(&p.text)?.into_hermitian::<f64>(None));
    t.keep(a.values());
    let mut text = Vec::new();
    cholla::io::write_matrix_to(&mut text, &p.a.mirrored().unwrap(), Symmetry::General).unwrap();
    let a = t.call(|| read(&text)?.into_hermitian::<f64>(None));
    t.keep(a.values());
    for format in [DenseFormat::MatrixMarket, DenseFormat::Csv] {
        text.clear();
        write_dense_to(&mut text, &p.b, format).unwrap();
        t.numbers(|| Ok(read(&text)?.into_right_hand_side(n)?.into_vec()));
    }
    let row: String = (1..=n).rev().map(|row| format!("{row} ")).collect();
    let order = t.call(|| read(row.as_bytes())?.into_permutation(n));
    t.keep(&super::as_numbers(&order));
}

pub fn numpy_files(p: &Problem, t: &mut Trial) {
    let (read, mut file) = (|file: &[u8]| Reader::new().read_from(file, "the file"), Vec::new());
    write_sparse_to(&mut file, &p.a, Symmetry::Hermitian, SparseFormat::Npz).unwrap();
    let a = t.call(|| read(&file)?.into_hermitian::<f64>(None));
    t.keep(a.values());
    file.clear();
    write_dense_to(&mut file, &p.b, DenseFormat::Npy).unwrap();
    t.numbers(|| Ok(read(&file)?.into_right_hand_side(p.order())?.into_vec()));
}

pub fn saved_files(p: &Problem, t: &mut Trial) {
    fn open(file: &[u8]) -> Result<SavedFile<'_>> {
        SavedFile::read_from(file, "the file")
    }
    let definite = t.saved(&|file| p.factor.write_with_matrix_to(file, &p.a));
    let signed = t.saved(&|file| p.signed.write_to(file));
    t.numbers(|| {
        let mut file = open(&definite)?;
        let a = file.take_matrix::<f64>()?.unwrap();
        Ok(file.into_cholesky(&p.options)?.solve_refined(&a, &p.b)?.into_solution())
    });
    t.numbers(|| open(&signed)?.into_ldlt(&p.options)?.solve(&p.b));
}

use std::io::Write;

use super::*;
use crate::ErrorKind::{Io, Malformed, Resources, Unsuitable};
use crate::{Complex32, Complex64, ErrorKind, Triangle, generate};

const SYMMETRIC: &str = "%%MatrixMarket matrix coordinate real symmetric\n";
const GENERAL: &str = "%%MatrixMarket matrix coordinate real general\n";

fn read(text: impl AsRef<[u8]>) -> Result<MatrixFile> {
    Reader::new().read_from(text.as_ref(), "input")
}

fn lower(text: impl AsRef<[u8]>) -> Result<SparseMatrix<f64>> {
    read(text)?.into_hermitian(None)
}

fn clean() -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(2, 2, [(0, 0, 4.0), (1, 0, -1.5), (1, 1, 3.0)]).unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn untidiness_changes_nothing() {
    let tidy = format!("{SYMMETRIC}2 2 3\n1 1 4\n2 1 -1.5\n2 2 3\n");
    let texts = [
        tidy.replace('\n', "\r\n\r\n"),
        tidy.replace('\n', "\r"),
        tidy.replace(' ', " \t").to_uppercase(),
        tidy.replace('\n', " % note\n  % more\n").replace("real", "double"),
        format!("\u{feff}\n% first\n {}", tidy.trim_end()),
        format!("{SYMMETRIC}2 2 4\n2 2 .3D+01\n1.0e0 2.0e0 -15d-1\n1 1 +7.\n1 1 -3.0+000\n"),
        format!("{GENERAL}2 2 4\n1 2 -1.5000000000000002\n1 1 4\n2 1 -1.5\n2 2 3\n"),
        "%%MatrixMarket matrix array real symmetric\n2 2\n4\n-1.5\n3\n".into(),
        "4 -1.5\n-1.5 3\n".into(),
        "title\n 3 1 1 1\nrsa 2 2 3 0\n(3I1) (3I1) (3F4.1)\n134\n122\n 4.0-1.5 3.0\n".into(),
        "%\n4 1 1 2 1\nRSA 2 2 3\n(3I4) (3I4) (1P,2D9.1) (2D9.1)\nF 1 0\n1 3 4\n1 2 2\n  0.4D 01    -15.0\n3.0D0\n1 2\n".into(),
    ];
    for text in texts {
        assert_eq!(lower(&text).unwrap(), clean(), "{text}");
    }
    let utf16: Vec<u8> =
        format!("\u{feff}{tidy}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, [b"% \xe9\n", tidy.as_bytes()].concat(), gzipped(tidy.as_bytes())] {
        assert_eq!(lower(bytes).unwrap(), clean());
    }
}

#[test]
fn malformed_files_name_the_line() {
    for (rest, words) in [
        ("", "line 1: expected the numbers of rows"),
        ("2 3 0\n", "line 2: expected a square"),
        ("2 2 1\n0 1 1\n", "line 3: expected a row from 1 to 2, found `0`"),
        ("2 2 1\r\n\r\n1 3 1\r\n", "line 4: expected a column from 1 to 2"),
        ("2 2 1\n1 1\n4\n", "line 3: expected a number, found nothing"),
        ("2 2 1\n1 1.5\n", "line 3: expected a column"),
        ("2 2 1\n1 1 1,5\n", "decimal point"),
        ("2 2 1\n1 1 \x1b[1m\n", "`\\u{1b}[1m`"),
        ("2 2 1\n1 1 1 0\n", "line 3: expected the end of the line"),
        ("2 2 1\n1 1 1\n2 2 1\n", "line 4: expected the end of the file"),
        ("2 2 1000000000000\n1 1 1\n", "1000000000000 entries"),
    ] {
        assert_fails(read(format!("{SYMMETRIC}{rest}")), Malformed, words);
    }
    let boeing = "t\n3 1 1 1\nRSA 2 2 3 0\n(3I2) (3I2) (3F4.1)\n 1 3 4\n 1 2 2\n 4.0 1.0 3.0\n";
    for (text, words) in [
        (String::new(), "expected a Matrix Market banner"),
        ("%%Matrix Market matrix array real general\n1 1\n1\n".into(), "line 1"),
        ("%%MatrixMarket vector array integer general\n1\n1.5\n".into(), "an integer"),
        (boeing.replace("RSA", "RSE"), "assembled"),
        (boeing.replace(" 1 3 4", " 1 3 3"), "line 5"),
        (boeing.replace(" 1 2 2", " 1 3 2"), "line 6"),
        (boeing.replace(" 4.0 1.0 3.0\n", ""), "expected 3 values"),
        (format!("{boeing} 1.0\n"), "line 8"),
    ] {
        assert_fails(read(text), Malformed, words);
    }
}

#[test]
fn unsuitable_matrices_name_the_cause() {
    let skew = SYMMETRIC.replace("symmetric", "skew-symmetric");
    let complex = SYMMETRIC.replace("real", "complex");
    for (text, words) in [
        (format!("{GENERAL}2 2 3\n1 1 4\n2 1 1\n2 2 3\n"), "--triangle lower"),
        (format!("{SYMMETRIC}2 2 2\n1 2 1\n2 1 1\n"), "both (2, 1) and (1, 2)"),
        (format!("{GENERAL}2 2 2\n1 2 1\n2 1 2\n"), "(2, 1) is 2 but entry (1, 2) is 1"),
        (format!("{GENERAL}3 3 2\n1 2 1\n3 1 0\n"), "(2, 1) is 0 but entry (1, 2) is 1"),
        (format!("{GENERAL}2 3 0\n"), "square"),
        (format!("{SYMMETRIC}2 2 1\n1 2 1e999\n"), "(1, 2) of the matrix is inf"),
        (format!("{SYMMETRIC}1 1 2\n1 1 1e308\n1 1 1e308\n"), "is inf"),
        (format!("{skew}2 2 1\n2 1 1\n"), "not symmetric"),
        (format!("{complex}2 2 1\n2 1 1 1\n"), "not Hermitian"),
        (format!("{complex}1 1 1\n1 1 1 1\n"), "must be real"),
        (SYMMETRIC.replace("real", "pattern") + "1 1 1\n1 1\n", "pattern"),
    ] {
        let result = read(text).unwrap().into_hermitian::<Complex64>(None);
        assert_fails(result, Unsuitable, words);
    }
    assert_fails(lower(format!("{complex}1 1 1\n1 1 1 1\n")), Unsuitable, "complex");
    let huge = read(format!("{SYMMETRIC}2000000000 2000000000 1\n1 1 1\n")).unwrap();
    assert_fails(huge.check_factorable(), Unsuitable, "row 2");
    let too_large = read(format!("{SYMMETRIC}5000000000 5000000000 1\n"));
    assert_fails(too_large, Resources, "2147483647");
}

/// Reads a complex 2 × 2 file with this banner, whose entries are parted by commas.
fn complex_file(banner: &str, entries: &str) -> MatrixFile {
    let (count, entries) = (entries.split(',').count(), entries.replace(',', "\n"));
    read(format!("%%MatrixMarket matrix coordinate complex {banner}\n2 2 {count}\n{entries}\n"))
        .unwrap()
}

#[test]
fn a_complex_file_is_marked_with_its_symmetry() {
    use crate::Symmetry::{Hermitian, Symmetric};
    for (banner, entries, symmetry, below) in [
        ("symmetric", "1 1 4 1,2 1 1 2", Symmetric, (1.0, 2.0)),
        ("symmetric", "1 1 4 0,1 2 1 2", Symmetric, (1.0, 2.0)),
        ("symmetric", "1 1 4 0,2 1 1 0", Hermitian, (1.0, 0.0)),
        ("hermitian", "1 1 4 0,1 2 1 2", Hermitian, (1.0, -2.0)),
        ("general", "1 1 4 0,2 1 1 2,1 2 1 2", Symmetric, (1.0, 2.0)),
        ("general", "1 2 1 2,1 1 4 1,2 1 1 2", Symmetric, (1.0, 2.0)),
        ("general", "1 1 4 1,2 1 1 0,1 2 1 0", Symmetric, (1.0, 0.0)),
        ("general", "1 1 4 1,2 1 0 0", Symmetric, (0.0, 0.0)),
        ("general", "2 1 1 0.117187,1 2 1 0.117188", Symmetric, (1.0, 0.1171875)),
        ("general", "1 1 4 0,2 1 1 2,1 2 1 -2", Hermitian, (1.0, 2.0)),
        ("general", "1 1 4 1e-15,2 1 1 2,1 2 1 -2", Hermitian, (1.0, 2.0)),
        ("general", "1 2 1 0,1 1 4 0,2 1 1 0", Hermitian, (1.0, 0.0)),
    ] {
        let file = complex_file(banner, entries);
        let a = file.clone().into_symmetric_or_hermitian::<Complex32>(None).unwrap();
        let expected = (symmetry, Some(Complex32::new(below.0, below.1)));
        assert_eq!((a.symmetry(), a.get(1, 0)), expected, "{banner} {entries}");
        match symmetry {
            Hermitian => assert_eq!(file.into_hermitian(None).unwrap(), a),
            Symmetric => assert_fails(file.into_hermitian::<Complex32>(None), Unsuitable, "Ldlt"),
        }
    }
    for (banner, entries, words) in [
        ("general", "1 1 4 1,2 1 1 2,1 2 1 3", "not symmetric: entry (2, 1)"),
        ("general", "1 1 4 0,2 1 1 2,1 2 1 -3", "not Hermitian"),
        ("general", "1 1 4 1,2 1 1 2", "only its lower triangle"),
        ("hermitian", "1 1 4 1,2 1 1 2", "must be real"),
        ("symmetric", "2 1 1 2,1 2 1 2", "lists both"),
        ("skew-symmetric", "2 1 1 2", "not Hermitian"),
    ] {
        let result = complex_file(banner, entries).into_symmetric_or_hermitian::<Complex64>(None);
        assert_fails(result, Unsuitable, words);
    }
}

#[test]
fn a_complex_symmetric_matrix_is_written_and_read_back() {
    let either = |file: MatrixFile| file.into_symmetric_or_hermitian::<Complex64>(None).unwrap();
    let a = either(complex_file("symmetric", "1 1 4 1,2 1 1 2"));
    let whole = a.mirrored().unwrap();
    let upper = whole.triangle(Triangle::Upper).unwrap();
    for stored in [a.clone(), upper, whole.with_symmetry(crate::Symmetry::Hermitian)] {
        let mut text = Vec::new();
        write_matrix_to(&mut text, &stored, Symmetry::Hermitian).unwrap();
        assert!(text.starts_with(b"%%MatrixMarket matrix coordinate complex symmetric\n"));
        assert_eq!(either(read(text).unwrap()), a);
    }
    let boeing = [
        "A complex symmetric matrix",
        "             3             1             1             1",
        "csa                        2             2             2             0",
        "(3I2)           (2I2)           (4F4.1)",
        " 1 3 3",
        " 1 2",
        " 4.0 1.0 1.0 2.0\n",
    ];
    assert_eq!(either(read(boeing.join("\n")).unwrap()), a);
}

#[test]
fn either_triangle_can_be_chosen() {
    let text = "%%MatrixMarket matrix coordinate complex general\n2 2 2\n2 1 1 2\n1 2 3 4\n";
    for (triangle, re, im) in [(Triangle::Lower, 1.0, 2.0), (Triangle::Upper, 3.0, -4.0)] {
        let a = read(text).unwrap().into_hermitian(Some(triangle)).unwrap();
        assert_eq!(a.triplets().collect::<Vec<_>>(), [(1, 0, Complex32::new(re, im))]);
    }
    assert_eq!(read(text).unwrap().into_pattern(None).unwrap().row_indices(), [1]);
    let mixed = lower(format!("{SYMMETRIC}3 3 2\n1 2 5\n3 1 6\n")).unwrap();
    assert_eq!(mixed.triplets().collect::<Vec<_>>(), [(1, 0, 5.0), (2, 0, 6.0)]);
}

#[test]
fn columns_come_as_programs_save_them() {
    let columns =
        |text: &str| read(text)?.into_right_hand_side::<f64>(2).map(DenseMatrix::into_vec);
    for text in [
        "# savetxt\n1.5e+00 3\n2 4\n",
        "load one,load two\r\n1.5, 3,\r\n,,\r\n2,4,\r\n",
        "A title\n\na;b\n1,5;3\n2;4",
        "1,5\t3\n2\t4\n",
        "1,500;3,0\n2;4\n",
        "Loads of 2024\n15e\u{2212}1 3\n2 4\n",
        "   1.5\t   3\n   2 \t4 # note\n",
        ",0,1\n0,1.5,3\n1,2,4\n",
        "\"\",\"V1\",\"V2\"\n\"x, y\",\"1.5\",3\n\"z\",2,4\n",
    ] {
        assert_eq!(columns(text).unwrap(), [1.5, 2.0, 3.0, 4.0], "{text}");
    }
    assert_eq!(columns("7, 8\n").unwrap(), [7.0, 8.0]);
    let complex = read("1\n (1e+0-2e-0j)\n3i\n4\n").unwrap().into_dense::<Complex64>().unwrap();
    let expected = [(1.0, 0.0), (1.0, -2.0), (0.0, 3.0), (4.0, 0.0)];
    assert_eq!(complex.values(), expected.map(|(re, im)| Complex64::new(re, im)));
    for (text, words) in [
        ("1 2\n3\n", "line 2"),
        ("1x\n2\n3\n", "line 1"),
        ("1,,2\n3,4,5\n", "found nothing"),
        ("1,#N/A\n2,#N/A\n", "#N/A"),
        ("1,234;1\n2;2\n", "thousands"),
        ("1,5;1\n2;1.234\n", "thousands"),
        ("1,05\n2,5\n", "commas only between"),
        ("a,b\nx,1\n2,3\n4,5\n", "line 2: expected a number, found `x`"),
        (",7\n2,3\n4,5\n", "line 1"),
        ("NA\n2\n3\n", "`NA`"),
        ("1\n#DIV/0!\n3\n", "line 2"),
        ("1\n5%\n", "`5%`"),
        ("\"%%MatrixMarket matrix array real general\"\n1\n2\n", "banner"),
    ] {
        assert_fails(columns(text), Malformed, words);
    }
    assert_eq!(columns(&format!("{GENERAL}1 2 1\n1 2 5\n")).unwrap(), [0.0, 5.0]);
    assert_fails(columns(&format!("{GENERAL}2 500000000 0\n")), Resources, "500000000");
    assert_fails(columns("1\n2\n3\n"), Unsuitable, "expected 2, found 3");
    assert_fails(columns("1\nnan\n"), Unsuitable, "(2, 1) of the right-hand side is NaN");
}

#[test]
fn orderings_count_from_one() {
    let order = |text: &str| read(text)?.into_permutation(3);
    assert_eq!(order("3\n1\n2\n").unwrap(), [2, 0, 1]);
    assert_eq!(order("3.0e0 1 2").unwrap(), [2, 0, 1]);
    for (text, words) in
        [("2 0 1", "from 1"), ("1 2 2", "twice"), ("1 2", "found 2"), ("1 2 2.5", "2.5")]
    {
        assert_fails(order(text), Unsuitable, words);
    }
}

#[test]
fn many_blocks_give_the_same_entries_and_errors_on_any_threads() {
    let a = generate::elasticity::<f64>(9).unwrap();
    let mut text = Vec::new();
    write_matrix_to(&mut text, &a, Symmetry::Symmetric).unwrap();
    let text = String::from_utf8(text).unwrap().replace('\n', "\r\n");
    assert!(text.len() > 8 * text::BLOCK);
    let last = a.stored() + 2;
    let understated = text.replacen(&a.stored().to_string(), "50000", 1);
    for threads in [1, 2, 8] {
        let reader = Reader::new().executor(&Executor::builder().threads(threads).build().unwrap());
        let read = |text: &[u8]| reader.read_from(text, "input");
        assert_eq!(read(text.as_bytes()).unwrap().into_hermitian(None).unwrap(), a);
        let spoilt = format!("{}x", text.trim_end());
        assert_fails(read(spoilt.as_bytes()), Malformed, &format!("line {last}:"));
        assert_fails(read(understated.as_bytes()), Malformed, "line 50003:");
        let packed = gzipped(text.as_bytes());
        assert_fails(read(&packed[..packed.len() / 2]), Malformed, "compressed");
    }
}

#[test]
fn a_line_may_fill_a_mebibyte_and_no_more() {
    for start in ["%", "1 1 1"] {
        let with = |len: usize| {
            let (blanks, count) = (" ".repeat(len - start.len()), 1 + start.len() / 5);
            read(format!("{SYMMETRIC}1 1 {count}\r\n{start}{blanks}\r\n1 1 1\r\n"))
        };
        assert!(with(MAX_LINE).is_ok());
        for len in [MAX_LINE + 1, 3 * MAX_LINE] {
            assert_fails(with(len), Malformed, "line 3: expected a line of at most");
        }
    }
    let endless = Reader::new().read_from(std::io::repeat(b'1'), "input");
    assert_fails(endless, Malformed, "at most");
}

#[test]
fn an_archive_yields_its_namesake() {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in [("a/a_b.mtx", "9\n"), ("a/a.mtx", "4 -1.5\n-1.5 3\n"), ("a/a.txt", "x")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    let archive = archive.into_inner().unwrap();
    assert_fails(read(&archive[..1024]), Malformed, "NAME/NAME.mtx");
    let mut damaged = archive.clone();
    damaged[148..152].copy_from_slice(b"\x1b[2J");
    assert_fails(read(damaged), Malformed, r"\u{1b}[2J");
    let mut packed = gzipped(&archive);
    assert_eq!(lower(&packed).unwrap(), clean());
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert_fails(read(packed), Malformed, "compressed");
}

#[test]
fn converting_loses_no_digit() {
    for (text, expected) in [
        (
            "%%MatrixMarket vector coordinate integer general\n9 2\n3 123456789012345678901\n1 1.0e2\n",
            "%%MatrixMarket matrix coordinate integer general\n9 1 2\n3 1 123456789012345678901\n1 1 100\n",
        ),
        (
            "1D999 0.1234567890123456789012\nnan 2\n",
            "%%MatrixMarket matrix array real general\n2 2\n1e999\nnan\n0.1234567890123456789012\n2\n",
        ),
    ] {
        let file = Reader::new().keep_digits(true).read_from(text.as_bytes(), "input").unwrap();
        let mut written = Vec::new();
        file.write_to(&mut written).unwrap();
        assert_eq!(String::from_utf8(written).unwrap(), expected);
    }
}

#[test]
fn written_numbers_read_back_to_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let parts = [0.1, -0.0, 5e-324, f64::MAX, -1.0 / 3.0, 1e21, -1e-7, 100.0];
    let x = DenseMatrix::from_fn(8, 8, |i, j| Complex64::new(parts[i], parts[j])).unwrap();
    let bits = |x: &DenseMatrix<Complex64>| bytemuck::cast_slice::<_, u64>(x.values()).to_vec();
    for name in ["x.mtx", "x.txt", "x.CSV", "x.mtx.gz", "x.csv.bz2"] {
        let path = folder.path().join(name);
        write_dense(&path, &x).unwrap();
        assert_eq!(bits(&read_dense(&path).unwrap()), bits(&x), "{name}");
    }
    let path = folder.path().join("a.mtx");
    let a = SparseMatrix::from_triplets(2, 2, [(1, 0, Complex32::new(7.038531e-26, 0.1))]);
    let a = a.unwrap().shifted(0.3).unwrap();
    for stored in [a.adjoint().unwrap(), a.mirrored().unwrap(), a.clone()] {
        write_matrix(&path, &stored, Symmetry::Hermitian).unwrap();
        assert_eq!(read_matrix(&path).unwrap(), a);
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.txt");
    write_dense(&path, &[1.0]).unwrap();
    let failed = write_file(&path, |output| {
        output.write_all(&vec![b'2'; 1 << 20])?;
        Err(std::io::Error::other("disk full"))
    });
    assert_fails(failed, Io, "x.txt: disk full");
    assert_eq!(std::fs::read(&path).unwrap(), b"1\n");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_fails(read_dense::<f64>(folder.path().join("absent")), Io, "absent");

    #[cfg(unix)]
    {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let link = folder.path().join("link.txt");
        symlink("x.txt", &link).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
        write_dense(&link, &[3.0]).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"3\n");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn any_change_of_one_byte_is_refused_or_converts_faithfully() {
    let samples = [
        "%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 4 0\n2 1 1D0 2\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
        "t\n3 1 1 1\nRSA 2 2 3 0\n(3I2) (3(1X,I1)) (1P3F4.1)\n 1 3 4\n 1 2 2\n 4.0-1.0 3.0\n",
        ",a,b\n0,1.5,(1-2j)\n1,\"3\",4\n",
        "\ta\n1\t2,5\n",
    ];
    let reader = Reader::new().keep_digits(true);
    for sample in samples {
        assert!(read(sample).is_ok(), "{sample}");
        for at in 0..sample.len() {
            for change in b"019-+., \t\n\r%#()\"ej\0\xff".chunks(1).chain([&[][..]]) {
                let text =
                    [&sample.as_bytes()[..at], change, &sample.as_bytes()[at + 1..]].concat();
                let Ok(file) = reader.read_from(&text[..], "input") else { continue };
                let mut written = Vec::new();
                file.write_to(&mut written).unwrap();
                let again = read(written).unwrap();
                assert!(file.listed().eq(again.listed()), "{}", text.escape_ascii());
                let hermitian = |file: MatrixFile| file.into_hermitian::<Complex64>(None).ok();
                assert_eq!(hermitian(file), hermitian(again));
            }
        }
    }
}

#[test]
fn sorted_triangles_are_compared_entry_by_entry() {
    let general = |entries: &str| {
        let count = entries.split(',').count();
        let entries = entries.replace(',', "\n");
        lower(format!("%%MatrixMarket matrix coordinate real general\n3 3 {count}\n{entries}\n"))
    };
    let expected = [(0, 0, 4.0), (2, 0, 1.0), (1, 1, 4.0), (2, 1, 2.0), (2, 2, 4.0)];
    for sorted in
        ["1 1 4,3 1 1,2 2 4,3 2 2,1 3 1,2 3 2,3 3 4", "1 1 4,1 3 1,2 2 4,2 3 2,3 1 1,3 2 2,3 3 4"]
    {
        assert!(general(sorted).unwrap().triplets().eq(expected));
    }
    // Each has as many entries above the diagonal as below it.
    for unlike in ["1 1 4,3 1 1,2 2 4,3 2 2,1 3 2,2 3 1,3 3 4", "1 1 4,2 1 1,2 2 4,1 3 1,3 3 4"] {
        assert_fails(general(unlike), Unsuitable, "symmetric");
    }
}

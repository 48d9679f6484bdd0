//! Every writer of the library on a disk that fills up, and every reader on one that breaks, at each
//! byte in turn.

use crate::alone;
use crate::problem::Problem;
use cholla::generate::poisson2d;
use cholla::io::{DenseFormat, Reader, Symmetry, write_dense_to, write_file, write_matrix_to};
use cholla::{Analysis, Cholesky, Error, Executor, Ldlt, Result};
use std::io::{self, BufWriter, ErrorKind::StorageFull, Read, Write};

/// It takes so many more bytes. It fails once, and then takes everything, so that an error which is
/// dropped is not made up for by the next.
struct Disk(Option<usize>);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.0.map_or(bytes.len(), |room| room.min(bytes.len()));
        let is_full = taken == 0 && !bytes.is_empty();
        self.0 = self.0.filter(|_| !is_full).map(|room| room - taken);
        if is_full { Err(StorageFull.into()) } else { Ok(taken) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::TimedOut.into())
    }
}

fn reason(error: Error) -> io::Error {
    match error {
        Error::Io { reason, .. } => reason,
        error => panic!("{error}"),
    }
}

fn problem() -> Problem {
    Problem::new(&poisson2d(3).unwrap(), &Executor::builder().threads(1).build().unwrap())
}

type Writer<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

#[test]
fn a_full_disk_is_reported_at_any_byte() {
    let (_alone, p) = (alone(), problem());
    let trace = p.analysis.factor(&p.a).unwrap().refactor_traced(&p.a).unwrap();
    let file = Reader::new().read_from(&p.text[..], "the text").unwrap();
    let writers: [Writer; 9] = [
        &|output| write_matrix_to(output, &p.a, Symmetry::Symmetric),
        &|output| write_dense_to(output, &p.b, DenseFormat::MatrixMarket),
        &|output| write_dense_to(output, &p.b, DenseFormat::Csv),
        &|output| file.write_to(output),
        &|output| p.analysis.write_dot(output),
        &|output| trace.write_chrome(output),
        &|output| p.analysis.write_to(output).map_err(reason),
        &|output| p.factor.write_with_matrix_to(output, &p.a).map_err(reason),
        &|output| p.signed.write_to(output).map_err(reason),
    ];
    for (number, write) in writers.into_iter().enumerate() {
        let mut whole = Vec::new();
        write(&mut whole).unwrap();
        let kind = |output: &mut dyn Write| write(output).map_err(|error| error.kind());
        for room in 0..whole.len() {
            assert_eq!(kind(&mut Disk(Some(room))), Err(StorageFull), "writer {number}, {room}");
        }
        assert_eq!(kind(&mut Disk(Some(whole.len()))), Ok(()));
        // A buffer that is given away would lose its error when it is dropped.
        assert_eq!(kind(&mut BufWriter::new(Disk(Some(0)))), Err(StorageFull), "writer {number}");
    }
}

type Loader<'a> = &'a dyn Fn(&mut (dyn Read + Send)) -> Result<()>;

#[test]
fn a_broken_input_is_not_taken_for_a_short_or_malformed_one() {
    let (_alone, p, folder) = (alone(), problem(), tempfile::tempdir().unwrap());
    let written = |name: &str, write: Writer| {
        write_file(folder.path().join(name), write).unwrap();
        std::fs::read(folder.path().join(name)).unwrap()
    };
    let reader = Reader::new().executor(&p.executor);
    let text: Loader = &|input| reader.read_from(input, "the text").map(drop);
    let factor: Writer = &|output| p.factor.write_with_matrix_to(output, &p.a).map_err(reason);
    let cases: [(Vec<u8>, Loader); 7] = [
        (p.text.clone(), text),
        (written("a.gz", &|output| output.write_all(&p.text)), text),
        (written("a.bz2", &|output| output.write_all(&p.text)), text),
        (written("b", &|output| write_dense_to(output, &p.b, DenseFormat::Text)), text),
        (written("factor", factor), &|input| Cholesky::<f64>::read_from(input).map(drop)),
        (written("factor", factor), &|input| Analysis::read_from(input).map(drop)),
        (written("signed", &|output| p.signed.write_to(output).map_err(reason)), &|input| {
            Ldlt::<f64>::read_from(input).map(drop)
        }),
    ];
    for (number, (file, load)) in cases.into_iter().enumerate() {
        load(&mut &file[..]).unwrap();
        for length in 0..file.len() {
            let outcome = load(&mut file[..length].chain(Broken));
            let is_told = |reason: &io::Error| reason.kind() == io::ErrorKind::TimedOut;
            assert!(
                matches!(&outcome, Err(Error::Io { reason, .. }) if is_told(reason)),
                "input {number}, broken after {length} bytes: {outcome:?}"
            );
        }
    }
}

//! No file makes the reader panic, or gives a factor that does.

use super::frame::Frame;
use super::saved;
use crate::problems::{analyze, executor, random_graph, random_values};
use crate::program::Folder;
use cholla::io::SavedFile;
use cholla::{Analysis, Cholesky, ErrorKind, Ordering, SparseMatrix, backward_error, generate};
use fastrand::Rng;

fn load(file: &[u8]) -> cholla::Result<Cholesky<f64>> {
    let mut file = SavedFile::read_from(file, "file")?;
    file.take_matrix::<f64>()?;
    file.into_cholesky(&Analysis::builder())
}

#[track_caller]
fn assert_refused<T>(result: cholla::Result<T>, words: &str) {
    let error = result.err().expect("it was loaded");
    assert!(error.kind() == ErrorKind::Malformed && error.to_string().contains(words), "{error}");
}

fn with_matrix(a: &SparseMatrix<f64>, ordering: Ordering) -> Vec<u8> {
    let mut file = Vec::new();
    analyze(a, ordering, 1).factor(a).unwrap().write_with_matrix_to(&mut file, a).unwrap();
    file
}

#[test]
fn every_cut_and_every_changed_byte_is_noticed() {
    let file = with_matrix(&generate::poisson2d(4).unwrap(), Ordering::Amd);
    for place in 0..file.len() {
        assert_refused(load(&file[..place]), "ends too early");
        let mut changed = file.clone();
        changed[place] ^= 1 << (place % 8);
        assert_refused(load(&changed), "");
        assert_refused(Analysis::read_from(&changed[..]), "");
    }
    let folder = Folder::new();
    folder.write("longer", [&file[..], b"\n"].concat());
    assert_refused(Cholesky::<f64>::load(folder.path("longer")), "bytes follow its end");

    load(&file).unwrap().save(folder.path("f.gz")).unwrap();
    let compressed = std::fs::read(folder.path("f.gz")).unwrap();
    for place in (10..compressed.len()).step_by(37).chain([compressed.len() - 1]) {
        let mut changed = compressed.clone();
        changed[place] ^= 0xff;
        for damaged in [&changed, &compressed[..place]] {
            folder.write("damaged.gz", damaged);
            assert_refused(Cholesky::<f64>::load(folder.path("damaged.gz")), "");
        }
    }
}

#[test]
fn a_newer_file_says_so() {
    let mut frame = Frame::parse(&with_matrix(&generate::poisson2d(2).unwrap(), Ordering::Amd));
    frame.start[8] = 3;
    assert_refused(load(&frame.bytes()), "version 3");
}

/// An analysis of the identity with these supernodes, each as its end and its rows.
fn with_supernodes(order: usize, supernodes: &[(u64, &[u64])]) -> Frame {
    let a = SparseMatrix::from_triplets(order, order, (0..order).map(|row| (row, row, 1.0)));
    let mut frame = Frame::parse(&saved(&Cholesky::<f64>::new(&a.unwrap()).unwrap()));
    let (ends, counts): (Vec<_>, Vec<_>) =
        supernodes.iter().map(|(end, rows)| (*end, rows.len() as u64)).unzip();
    frame.set("SCOL", 4, &[&[0], &ends[..]].concat());
    frame.set("SCNT", 4, &counts);
    frame.set("SROW", 4, &supernodes.iter().flat_map(|node| node.1).copied().collect::<Vec<_>>());
    frame
}

#[test]
fn supernodes_must_be_those_of_a_factor() {
    let load =
        |nodes: &[(u64, &[u64])]| Analysis::read_from(&with_supernodes(4, nodes).bytes()[..]);
    load(&[(1, &[2, 3]), (2, &[2]), (3, &[3]), (4, &[])]).unwrap();
    assert_refused(load(&[(1, &[2]), (2, &[3]), (3, &[3]), (4, &[])]), "postorder");
    assert_refused(load(&[(1, &[2]), (2, &[]), (4, &[])]), "postorder");
    assert_refused(load(&[(1, &[1, 3]), (2, &[2]), (4, &[])]), "row of its child");
    assert_refused(load(&[(2, &[1]), (4, &[])]), "ascend below");
    assert_refused(load(&[(2, &[3, 3]), (4, &[])]), "ascend below");
    assert_refused(load(&[(2, &[4]), (4, &[])]), "ascend below");
    assert_refused(load(&[(2, &[]), (2, &[]), (4, &[])]), "divide the columns");
    assert_refused(load(&[(3, &[])]), "divide the columns");
}

#[test]
fn a_claim_takes_no_memory() {
    // One supernode of this order would hold 160 GB.
    let mut frame = with_supernodes(200_000, &[(200_000, &[])]);
    assert_refused(load(&frame.bytes()), "not as many");
    let (mut file, claim) = (frame.bytes(), 8 * frame.entries() as u64);
    let numbers = file.windows(4).position(|tag| tag == b"LVAL").unwrap();
    file[numbers + 4..numbers + 12].copy_from_slice(&claim.to_le_bytes());
    let folder = Folder::new();
    folder.write("f", &file);
    assert_refused(Cholesky::<f64>::load(folder.path("f")), "ends too early");

    let pattern = file.windows(4).position(|tag| tag == b"PSTA").unwrap();
    file[pattern + 4..pattern + 12].copy_from_slice(&(1u64 << 60).to_le_bytes());
    assert_refused(load(&file), "ends too early");
}

/// Changes one thing, mostly to another that is nearly right.
fn mutate(rng: &mut Rng, frame: &mut Frame) {
    let others = ["HEAD", "ANLS", "MSTA", "MIDX", "MVAL", "LVAL", "WEAK", "PFUT"];
    let structure = ["PSTA", "PIDX", "PERM", "SCOL", "SCNT", "SROW", "SROW", "SROW"];
    let tags = if rng.u8(..4) == 0 { others } else { structure };
    let tag = rng.choice(tags).unwrap();
    let mut words = frame.integers(tag, 4);
    if words.is_empty() {
        return frame.set(tag, 4, &[rng.u64(..9), rng.u64(..9)][..rng.usize(1..=2)]);
    }
    let (place, other) = (rng.usize(..words.len()), rng.usize(..words.len()));
    match rng.u8(..8) {
        0 | 1 => words[place] += 1,
        2 => words[place] = words[place].wrapping_sub(1),
        3 => words[place] = rng.choice([0, 1 << 31, (1 << 31) - 1, u64::MAX]).unwrap(),
        4 => words[place] = words[other],
        5 => words.swap(place, other),
        6 => words.insert(place, words[place].saturating_sub(1)),
        _ => _ = words.remove(place),
    }
    let grown = words.len() as i64 - frame.payload(tag).len() as i64 / 4;
    frame.set(tag, 4, &words);
    if tag == "SROW" {
        // The supernode that gained or lost a row counts it.
        let (mut counts, mut end) = (frame.integers("SCNT", 4), 0);
        let owner = counts.iter_mut().find(|count| {
            end += **count;
            end > place as u64
        });
        owner.into_iter().for_each(|count| *count = count.wrapping_add_signed(grown));
        frame.set("SCNT", 4, &counts);
    }
}

#[test]
fn an_inconsistent_file_with_sound_checksums_is_refused_or_works() {
    let options = Analysis::builder().executor(&executor(2));
    let (mut refused, mut working) = (0, 0);
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let n = rng.usize(2..70);
        let edges = random_graph(rng, seed as usize, n);
        let a = random_values::<f64>(rng, n, &edges);
        let ordering = if rng.bool() { Ordering::Amd } else { Ordering::Natural };
        let (original, b) = (Frame::parse(&with_matrix(&a, ordering)), vec![1.0; n]);
        for _ in 0..120 {
            let mut frame = original.clone();
            (0..rng.usize(1..=2)).for_each(|_| mutate(rng, &mut frame));
            let file = frame.bytes();
            match load(&file) {
                Ok(factor) => _ = (factor.solve(&b), factor.l(), factor.weakest_pivot()),
                Err(error) => {
                    let is_other = matches!(error.kind(), ErrorKind::Unsuitable)
                        && frame.payload("HEAD") != original.clone().payload("HEAD");
                    assert!(error.kind() == ErrorKind::Malformed || is_other, "{seed}: {error}")
                }
            }
            // An analysis that is accepted must factor any matrix of its pattern correctly.
            let open = SavedFile::read_from(&file[..], "file");
            match open.and_then(|file| file.into_analysis(&options)) {
                Err(error) => {
                    assert_refused::<()>(Err(error), "");
                    refused += 1;
                }
                Ok(analysis) => match analysis.factor(&a) {
                    Ok(factor) => {
                        let error = backward_error(&a, &factor.solve(&b).unwrap(), &b).unwrap();
                        assert!(error < 1e-14, "seed {seed}: {error}");
                        working += 1;
                    }
                    Err(error) => {
                        let pattern =
                            |mut frame: Frame| [frame.indices("PSTA"), frame.indices("PIDX")];
                        assert!(pattern(frame) != pattern(original.clone()), "{seed}: {error}");
                    }
                },
            }
        }
    }
    assert!(refused > 1000 && working > 200, "{refused} were refused, and {working} work");
}

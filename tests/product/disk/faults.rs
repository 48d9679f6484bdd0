//! Folders and limits that will not do, and a file that is damaged. `stress` fails each read and write in turn.

use super::{is_empty, limited, refusal, scratch, tight};
use cholla::{Analysis, Error, ErrorKind, Ordering, SparseMatrix, generate};
use std::io;
use std::path::Path;

#[track_caller]
fn assert_names(error: &Error, folder: &Path, kind: io::ErrorKind, words: &str) {
    let Error::Scratch { folder: named, reason, .. } = error else { panic!("{error}") };
    let message = error.to_string();
    assert!(named == folder && reason.kind() == kind, "{error:?}");
    assert!(message.contains(folder.to_str().unwrap()) && message.contains(words), "{message}");
}

#[test]
fn a_factor_that_fits_touches_no_disk() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let size = Analysis::new(&a).unwrap().factor_bytes::<f64>();
    let exactly = limited(&folder, 2, size).analyze(&a).unwrap();
    let by_default = Analysis::builder().scratch(folder.path()).analyze(&a).unwrap();
    assert!(by_default.memory_limit() < Analysis::new(&a).unwrap().memory_limit());
    folder.close().unwrap();
    for analysis in [exactly, by_default] {
        analysis.factor(&a).unwrap().l().unwrap();
        assert_eq!((analysis.disk_bytes::<f64>().unwrap(), analysis.disk_written_bytes()), (0, 0));
    }
}

#[test]
fn the_least_memory_is_exact_and_the_refusals_give_the_remedy() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let analysis = tight(&a, &folder, 2, 0.0);
    let (least, size) = (analysis.memory_limit(), analysis.factor_bytes::<f64>());
    analysis.factor(&a).unwrap();
    for limit in [least - 1, 0] {
        let error = refusal(limited(&folder, 2, limit).analyze(&a).unwrap().factor(&a));
        assert!(
            matches!(error, Error::TooLittleMemory { needed, .. } if needed == least),
            "{error}"
        );
    }
    let error = refusal(Analysis::builder().memory_limit(size - 1).analyze(&a).unwrap().factor(&a));
    let remedy = format!("({size} bytes) of free disk");
    assert!(error.to_string().contains("scratch folder") && error.to_string().contains(&remedy));

    let small = generate::poisson2d::<f64>(5).unwrap();
    let analysis = limited(&folder, 2, 1).analyze(&small).unwrap();
    let (error, size) = (refusal(analysis.factor(&small)), analysis.factor_bytes::<f64>());
    assert!(matches!(error, Error::TooLittleMemory { needed, .. } if needed == size), "{error}");
    assert_eq!(analysis.least_memory::<f64>().unwrap(), size);
}

#[test]
fn a_folder_that_is_missing_or_is_a_file_is_refused() {
    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let path = folder.path().join("other");
    let analyze = || refusal(Analysis::builder().scratch(&path).analyze(&a));
    assert_names(&analyze(), &path, io::ErrorKind::NotFound, "");
    std::fs::write(&path, "").unwrap();
    assert_names(&analyze(), &path, io::ErrorKind::NotADirectory, "");

    let (analysis, path) = (tight(&a, &folder, 2, 0.0), folder.path().to_owned());
    folder.close().unwrap();
    assert_names(&refusal(analysis.factor(&a)), &path, io::ErrorKind::NotFound, "cannot write");
    std::fs::create_dir(&path).unwrap();
    analysis.factor(&a).unwrap();
    std::fs::remove_dir(&path).unwrap();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_folder_that_is_memory_is_refused() {
    let a = generate::poisson2d::<f64>(3).unwrap();
    let error = refusal(Analysis::builder().scratch("/dev/shm").analyze(&a));
    assert_names(&error, Path::new("/dev/shm"), io::ErrorKind::InvalidInput, "is itself memory");
}

#[test]
#[cfg_attr(not(unix), ignore = "the free space is asked for only on Unix")]
fn too_little_space_is_found_before_any_work() {
    // The hub of a star is eliminated first, so L is dense, and takes 18 TB in single precision.
    let (n, folder) = (3_000_000, scratch());
    let entries = (0..n).flat_map(|row| [(row, 0, 1.0), (row, row, n as f32)]);
    let a = SparseMatrix::from_triplets(n, n, entries).unwrap();
    let analysis = limited(&folder, 2, 1 << 30).ordering(Ordering::Natural).analyze(&a).unwrap();
    let error = refusal(analysis.factor(&a));
    assert_names(&error, folder.path(), io::ErrorKind::StorageFull, "is free");
    assert!(error.kind() == ErrorKind::Resources && analysis.plan_summary().is_none());
    assert!(is_empty(&folder));
}

#[cfg(target_os = "linux")]
#[test]
fn the_file_is_private_and_damage_to_it_is_found() {
    use std::os::unix::fs::{FileExt, MetadataExt};

    let (a, folder) = (generate::poisson3d::<f64>(20).unwrap(), scratch());
    let open_files = || super::open_files(std::process::id(), &folder);
    let (mut factor, b) = (tight(&a, &folder, 2, 0.0).factor(&a).unwrap(), vec![1.0; a.rows()]);
    let expected = factor.solve(&b).unwrap();
    for (is_cut, kind) in
        [(false, io::ErrorKind::InvalidData), (true, io::ErrorKind::UnexpectedEof)]
    {
        let [path] = &open_files()[..] else { panic!("the factor has one file") };
        let file = std::fs::File::options().write(true).open(path).unwrap();
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.mode() & 0o777, metadata.nlink()), (0o600, 0));
        match is_cut {
            true => file.set_len(metadata.len() / 8192 * 4096).unwrap(),
            false => file.write_all_at(b"damage", metadata.len() / 2).unwrap(),
        }
        drop(file);
        let (mut x, output) = (b.clone(), folder.path().join("factor"));
        assert_names(&refusal(factor.solve_in_place(&mut x)), folder.path(), kind, "");
        assert_names(&refusal(factor.save(&output)), folder.path(), kind, "");
        assert!(x == b && is_empty(&folder));
        factor.refactor(&a).unwrap();
        assert!(factor.solve(&b).unwrap() == expected);
    }
    refusal(factor.refactor(&a.shifted(-1.0).unwrap()));
    assert!(open_files().is_empty(), "a factor that has failed keeps its file");
}

//! Each stated limit, just below and just above, in a process with little memory and time. Above it
//! the refusal names the limit. Below it the work is done, or stops for want of memory or entries.

#![cfg(target_os = "linux")]

use crate::program::{Folder, Outcome};
use cholla::{
    Analysis, Error, Executor, Kronecker, MAX_ENTRIES, MAX_ORDER, Ordering, PatternRef,
    SparseMatrix, generate,
};
use std::os::unix::process::CommandExt;
use std::process::Command;

const MEGABYTES: u64 = 256;
const SECONDS: u64 = 10;

/// The outcome of a command that the system ends after so many seconds of work.
fn capped(command: &mut Command, megabytes: u64, seconds: u64) -> Outcome {
    let cap = move || {
        for (resource, most) in [(libc::RLIMIT_DATA, megabytes << 20), (libc::RLIMIT_CPU, seconds)]
        {
            // SAFETY: the call only reads the two numbers.
            if unsafe {
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most })
            } != 0
            {
                return Err(std::io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls, and neither allocates nor locks.
    Outcome::of(unsafe { command.pre_exec(cap) })
}

/// Runs the calling test again in a capped process, and there does the `work`.
fn in_capped_process(work: fn()) {
    const MARK: &str = "CHOLLA_TEST_IS_CAPPED";
    if std::env::var_os(MARK).is_some() {
        return work();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact"]).env(MARK, "1");
    assert!(capped(&mut command, MEGABYTES, SECONDS).succeeds().stdout.contains(" 1 passed"));
}

fn run(folder: &Folder, arguments: &str) -> Outcome {
    capped(&mut folder.command(arguments), MEGABYTES, SECONDS)
}

/// Zeros that take no memory, since they cannot be written.
fn zeros(len: usize) -> &'static [u32] {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, aligned and as long as the slice, and is never unmapped.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), 4 * len, libc::PROT_READ, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        std::slice::from_raw_parts(start.cast(), len)
    }
}

#[track_caller]
fn assert_past<T>(outcome: cholla::Result<T>, stated: usize) {
    let mut error = outcome.err().expect("it was accepted");
    if let Error::InMatrix { error: inner, .. } = error {
        error = *inner;
    }
    assert!(matches!(error, Error::TooLarge { limit, .. } if limit == stated as u64), "{error}");
}

#[track_caller]
fn assert_lacks_memory<T>(outcome: cholla::Result<T>) {
    let error = outcome.err().expect("it was accepted");
    assert!(matches!(error, Error::OutOfMemory { .. } | Error::FactorTooLarge { .. }), "{error}");
}

fn options() -> cholla::AnalysisBuilder {
    Analysis::builder().executor(&crate::problems::executor(1))
}

fn identity(n: usize) -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(n, n, (0..n).map(|j| (j, j, 1.0))).unwrap()
}

#[test]
fn rows_columns_and_entries_in_the_library() {
    in_capped_process(|| {
        assert_eq!((MAX_ORDER, MAX_ENTRIES), ((1 << 31) - 1, (1 << 32) - 2));
        let corner = |m, n| SparseMatrix::from_triplets(m, n, [(m - 1, n - 1, 1.0)]);
        assert_eq!(corner(MAX_ORDER, 1).unwrap().get(MAX_ORDER - 1, 0), Some(1.0));
        assert_lacks_memory(corner(1, MAX_ORDER));
        assert_past(corner(MAX_ORDER + 1, 1), MAX_ORDER);
        assert_past(corner(1, MAX_ORDER + 1), MAX_ORDER);

        let empty = |n| {
            options().analyze(&PatternRef::from_columns(n, n, zeros(n + 1), zeros(1).split_at(0).0))
        };
        assert_lacks_memory(empty(MAX_ORDER));
        assert_past(empty(MAX_ORDER + 1), MAX_ORDER);

        let repeats = |count: usize| {
            options().analyze(&PatternRef::from_columns(1, 1, &[0, count as u64], zeros(count)))
        };
        assert_lacks_memory(repeats(1_500_000_000));
        assert_past(repeats(1_500_000_001), 1_500_000_000);
        assert_past(repeats(MAX_ENTRIES), 1_500_000_000);
        assert_past(repeats(MAX_ENTRIES + 1), MAX_ENTRIES);
    });
}

#[test]
fn the_longest_column_of_a_factor() {
    in_capped_process(|| {
        // A full first column fills all of the factor.
        let n = (1 << 20) + 1;
        let starts: Vec<u32> = (0..=n).map(|column| if column == 0 { 0 } else { n }).collect();
        let rows: Vec<u32> = (0..n).collect();
        let arrow = PatternRef::from_columns(n as usize, n as usize, &starts, &rows);
        let natural = options().ordering(Ordering::Natural);
        assert_past(natural.memory_limit(u64::MAX).analyze(&arrow), 1 << 20);
    });
}

#[test]
fn the_memory_limit_holds_to_the_byte() {
    let a = generate::poisson3d::<f64>(8).unwrap();
    let needed = Analysis::new(&a).unwrap().factor_bytes::<f64>();
    let within = |limit| options().memory_limit(limit).analyze(&a).unwrap().factor(&a);
    within(needed).unwrap();
    let refusal = within(needed - 1).unwrap_err();
    assert!(matches!(refusal, Error::FactorTooLarge { needed: told, .. } if told == needed));

    let folder = Folder::new();
    folder.run("generate poisson3d 8 -o a.mtx").succeeds();
    run(&folder, &format!("solve a.mtx --memory-limit {needed}")).succeeds();
    run(&folder, &format!("solve a.mtx --memory-limit {}", needed - 1)).fails(5, &["memory"]);
}

#[test]
fn kronecker_factors() {
    in_capped_process(|| {
        let kronecker = Kronecker::builder().analysis(options());
        let two = identity(2);
        assert_eq!(kronecker.product(&[&two; 6]).unwrap().solve(&[1.0; 64]).unwrap(), [1.0; 64]);
        assert!(matches!(kronecker.product(&[&two; 7]), Err(Error::InvalidOption { .. })));

        // 1290³ is the greatest cube that is an order.
        let (below, above) = (identity(1290), identity(1291));
        assert_eq!(kronecker.product(&[&below; 3]).unwrap().log_det().unwrap(), 0.0);
        assert_past(kronecker.product(&[&above; 3]), MAX_ORDER);

        let (below, above) = (identity(4096), identity(4097));
        assert_lacks_memory(kronecker.sum(&[&below, &two]));
        assert_past(kronecker.sum(&[&above, &two]), 4096);
        assert_lacks_memory(kronecker.pair(&below, &two, &below, &two));
        assert_past(kronecker.pair(&above, &two, &above, &two), 4096);
    });
}

#[test]
fn threads_and_blocks() {
    for threads in [0, 4097] {
        assert!(Executor::builder().threads(threads).build().is_err());
    }
    let folder = Folder::new();
    folder.run("generate poisson3d 14 -o a.mtx").succeeds();
    for (threads, status) in [(0, 2), (1, 0), (4097, 2)] {
        let outcome = run(&folder, &format!("solve a.mtx --threads {threads}"));
        assert_eq!(outcome.status, Some(status), "{outcome:#?}");
    }
    run(&folder, "solve clean.mtx --threads 4096").succeeds();
    run(&folder, "solve a.mtx --threads 4096").fails(5, &["memory"]);
    run(&folder, "modes clean.mtx --count 2 --block-size 256").succeeds();
    run(&folder, "modes clean.mtx --count 2 --block-size 257").fails(2, &["256"]);
}

fn header(folder: &Folder, kind: &str, size: &str) {
    folder.write("a", format!("%%MatrixMarket matrix coordinate real {kind}\n{size} 1\n1 1 1\n"));
}

#[test]
fn the_order_of_a_file() {
    let folder = Folder::new();
    let commands = [
        ("info a", 0),
        ("convert a -o b", 0),
        ("solve a", 4),
        ("bench a", 4),
        ("analyze a", 5),
        ("solve a --shift 1", 5),
        ("solve a --method ldlt", 5),
        ("solve a --method normal", 5),
    ];
    for (command, status) in commands {
        header(&folder, "symmetric", "2147483647 2147483647");
        let outcome = run(&folder, command);
        assert_eq!(outcome.status, Some(status), "{outcome:#?}");
        assert!(status != 5 || outcome.stderr.contains("without any entry"), "{outcome:#?}");
        for size in ["2147483648 1", "1 2147483648"] {
            header(&folder, "general", size);
            run(&folder, command).fails(5, &["2147483648", "2147483647"]);
        }
    }
}

#[test]
fn what_a_header_alone_may_claim() {
    let folder = Folder::new();
    header(&folder, "symmetric", "1000002 1000002");
    assert_eq!(run(&folder, "analyze a --threads 2 --json").json()["nnz_l"], 1_000_002);
    header(&folder, "symmetric", "1000003 1000003");
    run(&folder, "analyze a").fails(5, &["1000001", "1000000"]);

    header(&folder, "general", "4 1025");
    assert_eq!(run(&folder, "solve clean.mtx --rhs a --json").json()["rhs_columns"], 1025);
    header(&folder, "general", "4 1026");
    run(&folder, "solve clean.mtx --rhs a").fails(5, &["1026", "1025"]);
}

#[test]
fn the_length_of_a_line() {
    let folder = Folder::new();
    for (len, ending) in [(1 << 20, "\n"), (1 << 20, "\r\n"), ((1 << 20) + 1, "\n")] {
        let line = |text: &str| format!("{text}{}{ending}", "0".repeat(len - text.len()));
        let banner = "%%MatrixMarket matrix coordinate real symmetric\n1 1 1\n";
        folder.write("a", format!("{banner}{}", line("1 1 4.")));
        folder.write("b", line("8."));
        for command in ["solve a -o -", "solve single.mtx --rhs b -o -"] {
            let outcome = run(&folder, command);
            match len > 1 << 20 {
                true => outcome.fails(3, &["1 MiB"]),
                false => _ = outcome.succeeds(),
            }
        }
    }
}

#[test]
fn model_problems() {
    let folder = Folder::new();
    // The greatest size within the limits on entries and on rows, and the next.
    let cases = [
        ("poisson2d 37837", "memory"),
        ("poisson2d 37838", "4294967294"),
        ("poisson2d 46340", "4294967294"),
        ("poisson2d 46341", "2147483647"),
        ("poisson3d 1024", "memory"),
        ("poisson3d 1025", "4294967294"),
        ("trefethen 100000000", "memory"),
        ("trefethen 2147483647", "4294967294"),
        ("trefethen 2147483648", "2147483647"),
        ("elasticity 300", "memory"),
        ("elasticity 1000", "2147483647"),
    ];
    for (problem, cause) in cases {
        run(&folder, &format!("generate {problem} -o a")).fails(5, &[cause]);
        assert!(!folder.path("a").exists());
    }
}

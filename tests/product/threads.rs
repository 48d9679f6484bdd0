//! The variables that set the number of threads.

use crate::program::{Folder, Outcome, figure, run_tests_alone};

#[test]
fn an_option_wins_over_chollas_variable_and_that_over_openmps() {
    let folder = Folder::new();
    let cores = std::thread::available_parallelism().unwrap().get();
    for (option, own, openmp, expected) in [
        ("", "", "1", 1),
        ("", "", " 5, 2", 5),
        ("", "3", "1", 3),
        ("", "0", "7", 7),
        ("", "many", "-1", cores),
        ("", "99999", "", 4096),
        ("--threads 6", "3", "1", 6),
    ] {
        let mut command = folder.command(&format!("solve clean.mtx --json {option}"));
        let outcome =
            Outcome::of(command.env("CHOLLA_NUM_THREADS", own).env("OMP_NUM_THREADS", openmp));
        assert_eq!(figure(&outcome.json(), "threads"), expected as f64, "{own:?}, {openmp:?}");
    }
}

#[test]
fn the_librarys_default_pool_follows_the_environment() {
    if std::env::var("CHOLLA_NUM_THREADS").as_deref() != Ok("13") {
        return run_tests_alone("threads::the_librarys_default_pool", "CHOLLA_NUM_THREADS", "13");
    }
    assert_eq!(cholla::Executor::default().threads(), 13);
    assert_eq!(cholla::Executor::builder().build().unwrap().threads(), 13);
}

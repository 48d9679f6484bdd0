//! The memory limit holds, by the system's own count of a process's peak.

use super::{limited, scratch};
use crate::program::run_tests_alone;
use cholla::io::SavedFile;
use cholla::{Analysis, Ldlt, generate};

/// The code of a test program comes into memory as it is used, and each thread has a stack and a heap.
const SLACK: u64 = 2 << 20;

fn status(name: &str) -> u64 {
    let text = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
}

/// The most that the resident memory grows during some work.
fn growth(work: impl FnOnce()) -> u64 {
    // This resets the peak.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status("VmRSS:");
    work();
    status("VmHWM:").saturating_sub(before)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn the_process_stays_within_the_limit() {
    if std::env::var_os("CHOLLA_TEST_ALONE").is_none() {
        let name = "disk::memory::the_process_stays_within_the_limit";
        return run_tests_alone(name, "CHOLLA_TEST_ALONE", "1");
    }
    let (folder, path) = (scratch(), tempfile::NamedTempFile::new().unwrap().into_temp_path());
    for (side, is_measured) in [(24, false), (40, true)] {
        let a = generate::poisson3d::<f64>(side).unwrap();
        let (indefinite, mut x) = (a.shifted(-0.5).unwrap(), vec![1.0; a.rows()]);
        let size = Analysis::new(&a).unwrap().factor_bytes::<f64>();
        let limit = if is_measured { size / 4 } else { size * 3 / 4 };
        let options = limited(&folder, 2, limit);
        let analysis = options.analyze(&a).unwrap();
        let definite = growth(|| {
            let mut factor = analysis.factor(&a).unwrap();
            factor.refactor(&a).unwrap();
            factor.solve_in_place(&mut x).unwrap();
            factor.save(&path).unwrap();
        });
        let pivoted = growth(|| {
            Ldlt::builder().factor(&analysis, &indefinite).unwrap().solve_in_place(&mut x).unwrap()
        });
        // Loading makes an analysis too.
        let mut other = None;
        let planning =
            growth(|| other = Some(SavedFile::open(&path).unwrap().into_analysis(&options)));
        let loading = growth(|| {
            let factor = SavedFile::open(&path).unwrap().into_cholesky::<f64>(&options).unwrap();
            factor.solve_in_place(&mut x).unwrap();
        });
        let peaks = [definite, pivoted, loading.saturating_sub(planning)];
        println!("{peaks:?} of {limit}");
        let is_near = |peak: &u64| (limit / 2..=limit + SLACK).contains(peak);
        assert!(!is_measured || peaks.iter().all(is_near), "{peaks:?} with a limit of {limit}");
    }
}

//! Every SIMD level that this processor has. `CHOLLA_SIMD` is read once, so each level gets its own processes.

use crate::program::{Folder, Outcome, assert_close, figure, run_tests_alone};

fn processor_has(level: &str) -> bool {
    match level {
        #[cfg(target_arch = "x86_64")]
        "avx2" => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
        #[cfg(target_arch = "x86_64")]
        "avx512" => is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vl"),
        "neon" => cfg!(target_arch = "aarch64"),
        _ => level == "portable",
    }
}

#[test]
fn every_level_of_this_processor_gives_the_right_answers() {
    let folder = Folder::new();
    folder.run("generate elasticity 8 -o a.mtx").succeeds();
    let best = folder.run("solve a.mtx --json").json();
    for level in
        ["portable", "avx2", "avx512", "neon"].into_iter().filter(|level| processor_has(level))
    {
        let solve = |threads: usize| {
            let mut command =
                folder.command(&format!("solve a.mtx --json -o x.txt --threads {threads}"));
            (Outcome::of(command.env("CHOLLA_SIMD", level)).json(), folder.read("x.txt"))
        };
        let (report, x) = solve(1);
        assert_eq!(report["simd"], level, "these kernels failed their check at first use");
        assert!(figure(&report, "backward_error") <= 1e-14, "{report}");
        assert_close(figure(&report, "log_det"), figure(&best, "log_det"), 1e-12, level);
        assert!(solve(8).1 == x, "{level}: the bits depend on the number of threads");
        if best["simd"] != level {
            run_tests_alone("properties::factor_and_every_solve", "CHOLLA_SIMD", level);
            run_tests_alone("inverse::random_", "CHOLLA_SIMD", level);
            run_tests_alone("kronecker::kronmult_", "CHOLLA_SIMD", level);
        }
    }
}

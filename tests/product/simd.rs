//! Every SIMD level that this processor has. `CHOLLA_SIMD` is read once, so each level gets its own processes.

use crate::program::{Folder, Outcome, assert_close, figure, run_tests_alone, skipped};

#[test]
fn every_level_gives_the_right_answers() {
    let folder = Folder::new();
    folder.run("generate elasticity 8 -o a.mtx").succeeds();
    let best = folder.run("solve a.mtx --json").json();
    for level in ["portable", "avx2", "avx512", "neon"] {
        let solve = |threads: usize| {
            let mut command =
                folder.command(&format!("solve a.mtx --json -o x.txt --threads {threads}"));
            (Outcome::of(command.env("CHOLLA_SIMD", level)).json(), folder.read("x.txt"))
        };
        let (report, x) = solve(1);
        if report["simd"] != level {
            assert_ne!(level, "portable", "{report}");
            skipped(&format!("the {level} kernels, which this processor cannot run"));
            continue;
        }
        assert!(figure(&report, "backward_error") <= 1e-14, "{report}");
        assert_close(figure(&report, "log_det"), figure(&best, "log_det"), 1e-12, level);
        assert!(solve(8).1 == x, "{level}: the bits depend on the number of threads");
        if best["simd"] != level {
            run_tests_alone("properties::factor_and_every_solve", "CHOLLA_SIMD", level);
        }
    }
}

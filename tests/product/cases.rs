//! Small inputs of the kinds that have tripped other solvers.
//!
//! Each row of `cases/expected.tsv` is a run of `cholla solve ARGUMENTS`: its exit status, the solution (column after
//! column), the log-determinant, and text that the error or warning holds in its own words, not merely in the file's name.

use crate::program::{
    Folder, array_values, assert_all_close, assert_close, figure, repository, table,
};

#[test]
fn every_row_of_the_table_holds_in_little_memory() {
    let folder = Folder::new();
    for row in table(&repository("tests/cases/expected.tsv")) {
        let arguments = &row["arguments"];
        let mut outcome = folder.run_within(48, &format!("solve {arguments} --json -o x.mtx"));
        let status = row["status"].parse().unwrap();
        if status == 0 {
            assert_close(
                figure(&outcome.json(), "log_det"),
                row["log_det"].parse().unwrap(),
                1e-13,
                arguments,
            );
            let expected: Vec<f64> =
                row["solution"].split_whitespace().map(|word| word.parse().unwrap()).collect();
            assert_all_close(&array_values(&folder.read("x.mtx")), &expected, arguments);
            let (said, warning) = (&outcome.stderr, &row["message_has"]);
            assert!(said.contains(warning), "{arguments}: {said}");
            assert_eq!(said.is_empty(), warning.is_empty(), "{arguments}: {said}");
            std::fs::remove_file(folder.path("x.mtx")).unwrap();
        } else {
            let name = arguments.split(' ').next().unwrap();
            if row["message_has"] != name {
                outcome.stderr = outcome.stderr.replace(name, "");
            }
            outcome.fails(status, &[&row["message_has"]]);
            assert!(!folder.path("x.mtx").exists(), "{arguments} left an output file");
        }
    }
}

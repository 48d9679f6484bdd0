//! The numbers at the top of the page.

use super::{Page, missing, operations};
use crate::units::{bytes, count, counted, seconds};

pub fn draw(page: &Page) -> String {
    let analysis = page.analysis;
    let (nnz_a, nnz_l, limit) = (analysis.nnz_a(), analysis.nnz_l(), analysis.memory_limit());
    let growth = format!("{:.1} times those of A", nnz_l as f64 / nnz_a.max(1) as f64);
    let tasks = analysis.plan_summary().map_or("not planned".into(), |plan| {
        format!("{}, parallelism {:.1}", counted(plan.tasks(), "task"), plan.parallelism())
    });
    let comparison = if page.factor_bytes <= limit { "within" } else { "more than" };
    let mut tiles = vec![
        ("Order", count(analysis.order()), format!("{} entries in one triangle", count(nnz_a))),
        ("Entries of L", count(nnz_l), growth),
        ("Operations", operations(analysis.flops()), tasks),
        ("Memory", bytes(page.factor_bytes), format!("{comparison} the limit of {}", bytes(limit))),
        ("Analysis", seconds(page.analyze_s), format!("{} ordering", analysis.ordering())),
    ];
    let refusal = page.factored.as_ref().err();
    let mut warning =
        refusal.map(|why| missing("The matrix was not factored", why)).unwrap_or_default();
    if let Ok(run) = &page.factored {
        let rate = run.flops / run.factor_s.max(f64::MIN_POSITIVE) / 1e9;
        tiles.extend([
            (
                "Factorization",
                seconds(run.factor_s),
                format!("{rate:.1} GFLOP/s on {}", run.device),
            ),
            ("Solve", seconds(run.solve_s), "for a column of ones".into()),
            (
                "Backward error",
                format!("{:.1e}", run.backward_error),
                format!("log det {:.6e}", run.log_det),
            ),
        ]);
        if let Some(row) = run.weak_row {
            let why = format!("rounding alone could have made the pivot of row {row} positive");
            warning = missing("The matrix may be singular", &why);
        }
    }
    let tile = |(label, value, note)| {
        format!("<div><dt>{label}</dt><dd>{value}<small>{note}</small></dd></div>\n")
    };
    format!(
        "<dl id=\"figures\">\n{}</dl>{warning}",
        tiles.into_iter().map(tile).collect::<String>()
    )
}

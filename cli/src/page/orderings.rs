//! The orderings side by side, as a table with bars.

use super::operations;
use crate::units::{count, seconds};
use cholla::Analysis;

/// A bar is full at this many times the best, so that a hopeless ordering does not flatten the rest.
const LONGEST_BAR: f64 = 4.0;

/// What one method makes of the matrix.
pub struct Candidate {
    pub name: &'static str,
    pub nnz_l: u64,
    pub flops: f64,
    pub seconds: f64,
}

pub fn draw(candidates: &[Candidate], used: &Analysis) -> String {
    let is_used = |candidate: &Candidate| {
        (candidate.name, candidate.nnz_l) == (used.ordering(), used.nnz_l())
    };
    let mut rows: Vec<_> = candidates
        .iter()
        .map(|candidate| {
            (
                candidate.name,
                is_used(candidate),
                [candidate.nnz_l as f64, candidate.flops],
                seconds(candidate.seconds),
            )
        })
        .collect();
    // `auto` dissects only as far as that pays, so its order is often none of the others.
    if !candidates.iter().any(is_used) {
        let name = if used.ordering() == "given" { "given" } else { "auto" };
        rows.push((name, true, [used.nnz_l() as f64, used.flops()], String::new()));
    }
    let bar = |column: usize, value: f64| {
        let values = rows.iter().map(|row| row.2[column]);
        let least = values.clone().fold(f64::INFINITY, f64::min);
        let full = values.fold(1.0, f64::max).min(LONGEST_BAR * least.max(1.0));
        let class = if value > full { "bar cut" } else { "bar" };
        format!(
            "<div class=\"{class}\" style=\"width:{:.1}%\"></div>",
            100.0 * (value / full).min(1.0)
        )
    };
    let mut html = String::from(
        "<p>What each method of <code>--ordering</code> makes of this matrix. Shorter is better, and a \
         bar that fades is off the scale.</p>\n<table>\n\
         <tr><th>Method</th><th>Entries of L</th><th>Operations</th><th>Time to order</th></tr>\n",
    );
    for &(name, is_used, [nnz_l, flops], ref time) in &rows {
        let (class, mark) =
            if is_used { (" class=\"used\"", " <small>used</small>") } else { ("", "") };
        let entries = count(nnz_l as u64) + &bar(0, nnz_l);
        let work = operations(flops) + &bar(1, flops);
        html += &format!(
            "<tr{class}><th>{name}{mark}</th><td>{entries}</td><td>{work}</td><td>{time}</td></tr>\n"
        );
    }
    html + "</table>"
}

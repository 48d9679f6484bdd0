//! The page that `cholla report` writes: HTML and inline SVG, with no script and nothing to fetch.
//!
//! Each picture has a bounded number of shapes, whatever the matrix, and takes its colours from
//! `style.css`. Labels are HTML, so they keep their size when a picture shrinks. Whatever comes from
//! the user passes through [`escaped`].

mod figures;
mod orderings;
mod pattern;
mod timeline;
mod tree;

use crate::failure::Failure;
use crate::units::counted;
use cholla::{Analysis, Device, SparseMatrix};
pub use orderings::Candidate;
use std::path::Path;
pub use timeline::Timeline;

pub struct Page<'a> {
    pub name: &'a Path,
    /// What the file declares itself to be.
    pub kind: String,
    pub comments: String,
    /// The lower triangle.
    pub pattern: &'a SparseMatrix<f32>,
    pub analysis: &'a Analysis,
    pub permutation: Vec<usize>,
    pub analyze_s: f64,
    pub factor_bytes: u64,
    pub threads: usize,
    /// The factorization, or why there was none.
    pub factored: Result<Factored, String>,
    pub timeline: Option<Timeline>,
    pub candidates: Vec<Candidate>,
}

pub struct Factored {
    pub factor_s: f64,
    /// In real operations.
    pub flops: f64,
    pub solve_s: f64,
    pub backward_error: f64,
    pub log_det: f64,
    /// The row, from 1, of a pivot that is positive only by rounding.
    pub weak_row: Option<usize>,
    pub device: Device,
}

impl Page<'_> {
    pub fn html(&self) -> String {
        let supernodes = self.analysis.supernodes().map_err(|error| Failure::from(error).message);
        let supernodes = supernodes.as_deref().map_err(String::as_str);
        let tree = supernodes.map_or_else(|why| missing("There is no tree", why), tree::draw);
        let timeline = match &self.timeline {
            Some(timeline) => timeline::draw(timeline),
            None => missing("There is no timeline", "no factorization could be run in memory"),
        };
        let comments = match self.comments.trim() {
            "" => String::new(),
            _ => section("comments", "The file’s comments", &tag("pre", &escaped(&self.comments))),
        };
        let body = [
            figures::draw(self),
            section("pattern", "Pattern and fill", &pattern::draw(self, supernodes)),
            section("tree", "Supernode tree", &tree),
            section("timeline", "Timeline", &timeline),
            section("orderings", "Orderings", &orderings::draw(&self.candidates, self.analysis)),
            comments,
        ];
        // The folders say where the file was kept, which is nobody's business who gets the page.
        let name = escaped(&self.name.file_name().unwrap_or_default().to_string_lossy());
        format!(
            include_str!("page.html"),
            name = name,
            style = include_str!("style.css"),
            kind = escaped(&self.kind),
            body = body.join("\n"),
            version = env!("CARGO_PKG_VERSION"),
            threads = counted(self.threads, "thread"),
            simd = cholla::simd_level(),
        )
    }
}

/// Text as the content of an element or a quoted attribute.
fn escaped(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => html += &format!("&#{};", u32::from(character)),
            '\n' | '\t' => html.push(character),
            _ if character.is_control() => html.push(char::REPLACEMENT_CHARACTER),
            _ => html.push(character),
        }
    }
    html
}

fn tag(name: &str, html: &str) -> String {
    format!("<{name}>{html}</{name}>")
}

fn section(id: &str, heading: &str, html: &str) -> String {
    format!("<section id=\"{id}\">\n<h2>{heading}</h2>\n{html}\n</section>")
}

/// Stands in for a picture that cannot be had.
fn missing(what: &str, why: &str) -> String {
    format!("<p class=\"missing\"><b>{what}:</b> {}.</p>", escaped(why))
}

/// What each colour means, by its class.
fn legend<'a>(items: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let item = |(class, text)| format!("<li><i class=\"{class}\"></i>{text}</li>");
    format!("<ul class=\"legend\">{}</ul>", items.into_iter().map(item).collect::<String>())
}

/// `0.123` as `12%`, and `0.0123` as `1.2%`.
fn percent(fraction: f64) -> String {
    format!("{:.*}%", usize::from(fraction < 0.0995), 100.0 * fraction)
}

/// `1234567.0` as `1.23 × 10⁶`.
fn operations(count: f64) -> String {
    if count < 1e6 {
        return crate::units::count(count.round() as u64);
    }
    format!("{}</sup>", format!("{count:.2e}").replace('e', "&nbsp;×&nbsp;10<sup>"))
}

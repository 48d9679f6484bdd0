//! Links, anchors and paths in the manual name things that exist. Nothing outside the repository is visited.

use super::page::{Page, pages};
use crate::program::repository;
use std::path::PathBuf;

const CONTENTS: &str = "docs/SUMMARY.md";

/// The file or folder that a link leads to, if it exists.
fn destination(page: &Page, link: &str) -> Option<PathBuf> {
    let (here, path) = (repository(&page.path), link.split('#').next().unwrap());
    if path.is_empty() { here } else { here.parent().unwrap().join(path) }.canonicalize().ok()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (pages, mut broken) = (pages(), Vec::new());
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let file = destination(page, link);
            let has_heading = link.split_once('#').is_none_or(|(_, anchor)| {
                let target = pages.iter().find(|other| destination(other, "") == file);
                target.is_some_and(|target| target.anchors.iter().any(|name| name == anchor))
            });
            if file.is_none() || !has_heading {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_table_of_contents_has_every_page_of_the_manual() {
    let contents = Page::parse(CONTENTS.into());
    let listed = Vec::from_iter(contents.links.iter().map(|link| destination(&contents, link)));
    for page in
        pages().iter().filter(|page| page.path.starts_with("docs/") && page.path != CONTENTS)
    {
        assert!(listed.contains(&destination(page, "")), "{CONTENTS} lacks {}", page.path);
    }
}

/// This covers the scripts of the commands that the tests cannot run.
#[test]
fn a_path_into_the_repository_exists() {
    let mut missing = Vec::new();
    for page in pages() {
        let commands = page.blocks.iter().filter(|block| block.language == "sh");
        let code = commands.map(|block| &block.code).chain(&page.spans);
        for word in code.flat_map(|code| code.split_whitespace()) {
            let path = word.trim_start_matches("./");
            let Some((folder, _)) = path.split_once('/') else { continue };
            let is_ours =
                !["", "..", "target", "dist"].contains(&folder) && repository(folder).is_dir();
            // Capitals stand for a name of the reader's own, as in `tests/NAME`.
            let is_literal =
                path.chars().all(|c| c.is_ascii_lowercase() || "0123456789/._-".contains(c));
            if is_ours && is_literal && !repository(path).exists() {
                missing.push(format!("{}: {path}", page.path));
            }
        }
    }
    assert!(missing.is_empty(), "{missing:#?}");
}

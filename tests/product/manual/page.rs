//! The Markdown pages of the repository, in the parts that the tests look at.

use crate::program::repository;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    /// From the root of the repository.
    pub path: String,
    pub blocks: Vec<Block>,
    /// The targets of its links and pictures.
    pub links: Vec<String>,
    /// What a link may have after `#`.
    pub anchors: Vec<String>,
    /// What it has between single backquotes.
    pub spans: Vec<String>,
}

pub struct Block {
    /// All that follows the opening fence.
    pub language: String,
    pub code: String,
}

/// All of `docs` and of the root, and each README down to the folders of the bindings.
pub fn pages() -> Vec<Page> {
    let mut paths = [entries("docs/"), entries("")].concat();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        paths.push(format!("{folder}README.md"));
        if folder.matches('/').count() < 2 {
            let is_source = |path: &String| path != "target" && repository(path).is_dir();
            folders.extend(entries(&folder).into_iter().filter(is_source).map(|path| path + "/"));
        }
    }
    paths.retain(|path| path.ends_with(".md") && repository(path).is_file());
    paths.sort();
    paths.dedup();
    assert!(paths.len() > 15, "{paths:?}");
    paths.into_iter().map(Page::parse).collect()
}

/// The paths in a folder, but for hidden ones.
fn entries(folder: &str) -> Vec<String> {
    let names = std::fs::read_dir(repository(folder)).unwrap();
    let names = names.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned());
    names.filter(|name| !name.starts_with('.')).map(|name| format!("{folder}{name}")).collect()
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

impl Page {
    pub fn parse(path: String) -> Self {
        let source = read(&path);
        let mut page = Self { path, ..Self::default() };
        // Since the last heading or block began.
        let (mut text, mut language) = (String::new(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Text(words) => text += &words,
                Event::Code(span) => {
                    text += &span;
                    page.spans.push(span.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    if let CodeBlockKind::Fenced(words) = kind {
                        language = words.into_string();
                    }
                }
                Event::End(TagEnd::CodeBlock) => page
                    .blocks
                    .push(Block { language: std::mem::take(&mut language), code: text.clone() }),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string())
                }
                Event::Html(html) | Event::InlineHtml(html) => {
                    let sources = html.split("src=\"").skip(1);
                    page.links.extend(sources.map(|rest| rest.split('"').next().unwrap().into()));
                }
                _ => {}
            }
        }
        page
    }
}

/// The name that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || ['-', '_'].contains(c);
    heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()
}

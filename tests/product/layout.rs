//! Each top-level module of `solver` and of `engine` names only those declared before it in `lib.rs`.
//!
//! A name that `lib.rs` re-exports counts as part of the module that it comes from. Comments and unit
//! tests may name anything. A method that a later module adds to an earlier type needs no path, so
//! a call of one is not seen.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

/// More than this no longer fit in one table that a newcomer can remember.
const MOST_MODULES: usize = 12;

/// A source file: its path under `src`, with forward slashes, and its text.
type Source = (String, String);

/// The length of the comment, the string or the character that starts `text`, if one does.
fn skipped(text: &str) -> Option<usize> {
    let through = |from: usize, end: &str| {
        Some(text[from..].find(end).map_or(text.len(), |at| from + at + end.len()))
    };
    let raw = text.strip_prefix("br").or(text.strip_prefix('r'));
    if let Some(raw) = raw.filter(|raw| raw.trim_start_matches('#').starts_with('"')) {
        let hashes = &raw[..raw.find('"')?];
        return through(text.find('"')? + 1, &format!("\"{hashes}"));
    }
    match text.as_bytes() {
        [b'/', b'/', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b'\'', b'\\', ..] => through(3, "'"),
        [b'\'', _, b'\'', ..] => Some(3),
        [b'"', ..] => {
            let mut at = 1;
            while *text.as_bytes().get(at)? != b'"' {
                at += 1 + usize::from(text.as_bytes()[at] == b'\\');
            }
            Some(at + 1)
        }
        _ => None,
    }
}

/// The words, the `::` and the single signs of the code.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
        let len = if text.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
        let skip = skipped(text);
        if skip.is_none() && !first.is_whitespace() {
            tokens.push(&text[..len]);
        }
        text = &text[skip.unwrap_or(len)..];
    }
    tokens
}

/// The first segment of each path in the `use` tree or the path that starts `tokens`.
fn first_segments<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let (mut segments, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match depth {
            0 if pair[0] == "}" => break,
            0 => return vec![pair[0]],
            1 if ["{", ","].contains(&pair[0]) && pair[1] != "}" => segments.push(pair[1]),
            _ => {}
        }
    }
    segments
}

/// The names at the crate's root that a file mentions outside its unit tests. The file's module is
/// `depth` levels below the root.
fn root_names<'a>(tokens: &[&'a str], depth: usize) -> Vec<&'a str> {
    // For each open brace, the name of the module that it starts, if any.
    let (mut names, mut open) = (Vec::new(), Vec::new());
    for at in 0..tokens.len() {
        let (before, rest) = tokens.split_at(at);
        let supers = rest.chunks(2).take_while(|pair| *pair == ["super", "::"]).count();
        match (before, rest) {
            ([.., "mod", name], ["{", ..]) => open.push(Some(*name)),
            (_, ["{", ..]) => open.push(None),
            (_, ["}", ..]) => _ = open.pop(),
            _ if open.contains(&Some("tests")) => {}
            (_, ["crate", "::", path @ ..]) => names.extend(first_segments(path)),
            _ if supers == depth + open.iter().flatten().count() => {
                names.extend(first_segments(&rest[2 * supers..]));
            }
            _ => {}
        }
    }
    names
}

fn violations(sources: &[Source]) -> BTreeSet<String> {
    let root = tokens(&sources.iter().find(|source| source.0 == "lib.rs").unwrap().1);
    let declared = |item: &[_]| item[0] == "mod" && item[1] != "tests";
    let modules: Vec<&str> = root.windows(2).filter(|item| declared(item)).map(|m| m[1]).collect();
    let rank = |name: &str| modules.iter().position(|&module| module == name);
    let mut reexported = HashMap::new();
    for statement in root.split(|&token| token == ";") {
        let path = statement.iter().skip_while(|&&token| token != "use");
        if let Some(owner) = path.clone().find_map(|segment| rank(segment)) {
            let ends = statement.iter().skip(1).chain([&","]).zip(statement);
            let ends = ends.filter(|(next, _)| [",", "}"].contains(next));
            reexported.extend(ends.map(|(_, &name)| (name, owner)));
        }
    }
    // A glob brings in every module.
    reexported.insert("*", modules.len() - 1);

    let mut found = BTreeSet::new();
    if modules.len() > MOST_MODULES {
        found.insert(format!("lib.rs declares {} modules", modules.len()));
    }
    for (file, text) in sources {
        let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
        let path: Vec<&str> = path.split('/').collect();
        let Some(own) = rank(path[0]).filter(|_| !path.contains(&"tests")) else { continue };
        for name in root_names(&tokens(text), path.len()) {
            let owner = rank(name).or(reexported.get(name).copied());
            if let Some(later) = owner.filter(|&owner| owner > own) {
                found.insert(format!("{file} uses {name} of {}", modules[later]));
            }
        }
    }
    found
}

fn sources_in(folder: &Path, prefix: &str) -> Vec<Source> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        if path.is_dir() {
            sources.extend(sources_in(&path, &format!("{name}/")));
        } else if name.ends_with(".rs") {
            sources.push((name, fs::read_to_string(path).unwrap()));
        }
    }
    sources
}

fn check_crate(name: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
    let found = Vec::from_iter(violations(&sources_in(&folder, "")));
    assert!(found.is_empty(), "{name}/src breaks the order of its lib.rs:\n{}", found.join("\n"));
}

#[test]
fn the_modules_of_the_solver_import_only_earlier_ones() {
    check_crate("solver");
}

#[test]
fn the_modules_of_the_engine_import_only_earlier_ones() {
    check_crate("engine");
}

#[test]
fn the_check_finds_each_way_to_name_a_later_module() {
    let root = "mod low; // mod other;\nmod middle; pub mod high;\
                pub use high::{High, inner::Deep as Alias}; pub use low::Low; pub use high::part;";
    let check = |root: &str, file: &str, text: &str| {
        let sources = [("lib.rs", root), (file, text)].map(|(a, b)| (a.into(), b.into()));
        Vec::from_iter(violations(&sources))
    };
    for (file, text, name) in [
        ("middle.rs", "use crate::high::High;", "high"),
        ("middle.rs", "use crate::{low::{A, B}, High, Low,};", "High"),
        ("middle.rs", "fn f<'a>(_: &'a str) { '\"'; r\"\\\"; $crate::Alias::new() }", "Alias"),
        ("middle.rs", "use crate::*;", "*"),
        ("middle.rs", "mod tests { fn f() {} } use crate::part::Thing;", "part"),
        ("middle/mod.rs", "use super::high;", "high"),
        ("middle/a.rs", "mod b { use super::super::super::{Low, High}; }", "High"),
    ] {
        assert_eq!(check(root, file, text), [format!("{file} uses {name} of high")], "{text}");
    }
    for (file, text) in [
        ("middle.rs", "use crate::{Low, low::High, middle::Own};"),
        (
            "middle.rs",
            "/// [`crate::High`]\n/* crate::High */ const A: &str = \"\\\" crate::High\";",
        ),
        ("middle.rs", "mod tests { use crate::High; }"),
        ("middle/tests.rs", "use crate::High;"),
        ("middle/a.rs", "use super::High;"),
        ("high.rs", "use crate::*;"),
    ] {
        assert_eq!(check(root, file, text), [""; 0], "{text}");
    }
    let with = |count| (0..count).map(|index| format!("mod m{index};")).collect::<String>();
    assert_eq!(check(&with(12), "m0.rs", ""), [""; 0]);
    assert_eq!(check(&with(13), "m0.rs", ""), ["lib.rs declares 13 modules"]);
}

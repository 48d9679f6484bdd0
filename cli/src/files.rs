//! The files that a command line names, checked before any work is done.

use crate::failure::{Failure, Result};
use crate::input::is_dash;
use crate::output;
use crate::place::Place;
use cholla::Ordering;
use cholla::io::{DenseFormat, OutputKind};
use clap::ArgMatches;
use std::path::{Path, PathBuf};

/// The arguments that name a file to write, with their options. Every other path is read.
const OUTPUTS: [(&str, &str); 4] =
    [("output", "-o"), ("trace", "--trace"), ("null_space", "--null-space"), ("dot", "--dot")];

fn paths<'a>(matches: &'a ArgMatches, id: &str) -> impl Iterator<Item = &'a Path> + use<'a> {
    matches.try_get_many::<PathBuf>(id).into_iter().flatten().flatten().map(PathBuf::as_path)
}

/// What a command writes to the file of an option.
fn kind(command: &str, option: &str, path: &Path, matches: &ArgMatches) -> OutputKind {
    match (option, command) {
        ("--trace", _) => OutputKind::Json,
        ("--dot", _) => OutputKind::Dot,
        (_, "factor" | "analyze") => OutputKind::Saved,
        (_, "report") => OutputKind::Html,
        (_, "convert") if DenseFormat::of_path(path) == DenseFormat::Npy => OutputKind::Dense,
        (_, "convert" | "generate") => OutputKind::Sparse,
        (_, "inverse") if !matches.get_flag("diagonal") => OutputKind::Sparse,
        _ => OutputKind::Dense,
    }
}

/// The files that are read, each with the name of its argument.
fn inputs(matches: &ArgMatches) -> Vec<(&str, Place)> {
    let is_method =
        |path: &Path| path.to_str().is_some_and(|name| name.parse::<Ordering>().is_ok());
    let ids = matches.ids().map(|id| id.as_str());
    ids.filter(|id| OUTPUTS.iter().all(|output| output.0 != *id))
        .flat_map(|id| paths(matches, id).map(move |path| (id, path)))
        .filter(|&(id, path)| id != "ordering" || !is_method(path))
        .filter_map(|(id, path)| Some((id, Place::of_input(path)?)))
        .collect()
}

/// Checks that each output has a place of its own and a true name, and says whether one takes
/// standard output.
pub fn check_outputs(mut matches: &ArgMatches, json: bool) -> Result<bool> {
    let command = matches.subcommand_name().unwrap_or_default();
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let (inputs, standard_output) = (inputs(matches), Place::of_standard_output());
    let outputs =
        OUTPUTS.iter().flat_map(|&(id, option)| paths(matches, id).map(move |path| (option, path)));
    let outputs: Vec<_> = outputs.collect();

    let mut taken: Vec<(&str, Place)> = Vec::new();
    for &(option, path) in outputs.iter().chain(json.then_some(&("--json", Path::new("-")))) {
        let place = Place::of_output(path).map_err(|reason| Failure::cannot_write(path, reason))?;
        let (Some(place), name) = (place, output::name(path)) else { continue };
        // The result may replace a vector, as a step in time does. A stream would be added to it.
        let may_replace = |input: &str| {
            option == "-o"
                && place != standard_output
                && (command == "convert" || ["rhs", "initial"].contains(&input))
        };
        if let Some((other, _)) = taken.iter().find(|earlier| earlier.1 == place) {
            return Err(Failure::usage(format!(
                "{other} and {option} cannot both write to {name}"
            )));
        } else if inputs.iter().any(|(id, input)| *input == place && !may_replace(id)) {
            return Err(Failure::usage(format!(
                "{option} would write over {name}, which is an input"
            )));
        }
        taken.push((option, place));
    }
    for (option, path) in outputs.into_iter().filter(|output| !is_dash(output.1)) {
        kind(command, option, path, matches)
            .check(path)
            .map_err(|error| Failure::new(error.kind(), format!("{error} ({option})")))?;
    }
    Ok(taken.iter().any(|output| output.1 == standard_output))
}

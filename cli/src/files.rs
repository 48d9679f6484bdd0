//! The files that a command line names, checked before any work is done.

use crate::failure::{Failure, Result};
use crate::input::is_dash;
use crate::output;
use clap::ArgMatches;
use std::path::{Path, PathBuf};

/// The arguments that name a file to write, with their options. Every other path is read.
const OUTPUTS: [(&str, &str); 4] =
    [("output", "-o"), ("trace", "--trace"), ("null_space", "--null-space"), ("dot", "--dot")];

/// The inputs that a result may replace, as a step in time does.
const VECTORS: [&str; 2] = ["rhs", "initial"];

fn paths<'a>(matches: &'a ArgMatches, id: &str) -> impl Iterator<Item = &'a Path> + use<'a> {
    matches.try_get_many::<PathBuf>(id).into_iter().flatten().flatten().map(PathBuf::as_path)
}

/// One name for a file that may not exist yet. Its folder must.
fn resolved(path: &Path) -> Result<PathBuf> {
    if is_dash(path) {
        return Ok(path.into());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new(".")).canonicalize();
    let folder = folder.map_err(|reason| Failure::cannot_write(path, reason))?;
    Ok(path.canonicalize().unwrap_or_else(|_| folder.join(path.file_name().unwrap_or_default())))
}

/// Checks that each output has a place of its own, and says whether one takes standard output.
pub fn check_outputs(mut matches: &ArgMatches, json: bool) -> Result<bool> {
    let may_replace_input = matches.subcommand_name() == Some("convert");
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let is_kept = |id: &&str| !VECTORS.contains(id) && OUTPUTS.iter().all(|output| output.0 != *id);
    let inputs = matches.ids().map(|id| id.as_str()).filter(is_kept);
    let inputs = inputs.flat_map(|id| paths(matches, id)).filter(|path| path.is_file());
    let inputs: Vec<_> = inputs.flat_map(Path::canonicalize).collect();

    let outputs =
        OUTPUTS.iter().flat_map(|&(id, option)| paths(matches, id).map(move |path| (option, path)));
    let mut taken: Vec<(&str, PathBuf)> = Vec::new();
    for (option, path) in outputs.chain(json.then_some(("--json", Path::new("-")))) {
        let (place, name) = (resolved(path)?, output::name(path));
        if let Some((other, _)) = taken.iter().find(|earlier| earlier.1 == place) {
            return Err(Failure::usage(format!(
                "{other} and {option} cannot both write to {name}"
            )));
        } else if inputs.contains(&place) && !may_replace_input {
            return Err(Failure::usage(format!(
                "{option} would replace {name}, which is an input"
            )));
        }
        taken.push((option, place));
    }
    Ok(taken.iter().any(|output| is_dash(&output.1)))
}

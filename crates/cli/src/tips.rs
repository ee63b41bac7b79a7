//! Tips for slips on the command line that clap has none for, or a misleading one.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};

/// `error` with a tip in place of clap's, if there is one for it.
pub fn add_to(mut error: Error, program: &Command) -> Error {
    let slip = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if let Some(tip) = slip.and_then(|slip| tip_for(&slip.to_string(), program)) {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        error.remove(ContextKind::SuggestedArg);
    }
    error
}

fn tip_for(slip: &str, program: &Command) -> Option<String> {
    let command = std::env::args_os().skip(1).find_map(|word| program.find_subcommand(word))?;
    match (command.get_name(), slip) {
        ("sort", "-n" | "-g" | "--numeric-sort") => Some("to compare as numbers, write -k COL:num".into()),
        (_, "-t") => Some("to say what separates cells, give -d".into()),
        _ => {
            // clap misses two letters that have changed places in a short name.
            let mut names =
                command.get_arguments().chain(program.get_arguments()).filter_map(|arg| arg.get_long());
            let slip = slip.strip_prefix("--")?;
            let near = names.find(|name| strsim::osa_distance(name, slip) == 1)?;
            Some(format!("a similar argument exists: '--{near}'"))
        }
    }
}

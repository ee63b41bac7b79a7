//! The `spillfold` command: arguments, progress and signals around the library's jobs.

mod accounts;
mod arguments;
mod commands;
mod config;
mod manual;
mod progress;
mod report;
mod signals;
mod streaming;
mod summary;
mod tips;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use arguments::Arguments;
use signals::Signals;

fn main() -> ExitCode {
    let signals = Signals::watch();
    // Streaming has Hadoop's flags, which are not in the style of the others.
    let status = if std::env::args_os().nth(1).is_some_and(|command| command == "streaming") {
        streaming::run(std::env::args_os().skip(2).collect(), signals.cancel())
    } else {
        let refuse = |error| tips::add_to(error, &Arguments::command()).exit();
        let matches = Arguments::command().try_get_matches().unwrap_or_else(refuse);
        let parsed = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        match commands::run(parsed, &arguments::purpose(&matches), signals.cancel()) {
            Ok(()) => 0,
            Err(_) if signals.cancel().is_cancelled() => 1,
            Err(error) if error.is_closed_pipe() => signals::end_as_closed_pipe(),
            Err(error) => {
                // If even this cannot be written, the status still tells.
                let _ = writeln!(io::stderr(), "spillfold: {error}");
                error.exit_status()
            }
        }
    };
    if status != 0 {
        signals.pass_on();
    }
    status.into()
}

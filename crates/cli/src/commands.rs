//! From arguments to a job of the library.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use spillfold::hadoop::local_path;
use spillfold::table::commands::{
    Count, Distinct, Group, Join, JoinKind, Keep, Options, Sort, Split, Top, Words,
};
use spillfold::table::{Format, ReadOptions};
use spillfold::{Cancel, Destination, Error, Job, Result, Source, Summary};

use crate::accounts::Accounts;
use crate::arguments::{self, Arguments, Command, Inputs, Reading};
use crate::progress::Bar;
use crate::{config, manual, summary};

const MAY_BE_OUTPUT: &str =
    "it does not exist and matches no file; check the path, or put -o before it if it is the output";

pub fn run(
    Arguments { command, output, reading, resources }: Arguments,
    purpose: &str,
    cancel: &Cancel,
) -> Result<()> {
    let path = output.path.as_deref().filter(|path| *path != Path::new("-"));
    match command {
        Command::Completions { shell } => return print(&manual::completions(shell), path),
        Command::Man => return print(&manual::page().expect("memory takes every write"), path),
        _ => {}
    }
    let local = |path: &Option<PathBuf>| path.as_ref().map(local_path).transpose();
    let accounts = Accounts { stats: local(&output.stats)?, report: local(&output.report)? };
    let destination = match (&command, path) {
        (Command::Split { .. }, Some(dir)) => Destination::Directory(dir.into()),
        (Command::Split { .. }, None) => return Err(Error::Usage("split needs a directory: -o DIR".into())),
        (_, Some(file)) => Destination::file(file),
        (_, None) => Destination::stdout(),
    };
    path.map_or(Ok(()), Format::refuse_archive).map_err(Error::Usage)?;
    let named_format =
        path.filter(|_| output.to.is_none()).map(Format::of).transpose().map_err(Error::Usage)?.flatten();
    let options = Options {
        read: read_options(reading)?,
        to: output.to.or(named_format),
        on_terminal: path.is_none() && spillfold::stdout_is_terminal(),
        rejects: output.rejects.clone(),
    };

    if options.on_terminal && options.to == Some(Format::Parquet) {
        return Err(Error::Usage("Parquet is not for a terminal; name a file with -o".into()));
    }
    let is_check = matches!(command, Command::Sort { check: true, .. });
    // People who leave out -o give the output's name last.
    let last_input =
        command.inputs().into_iter().skip(1).next_back().filter(|_| output.path.is_none()).cloned();

    let bar = Bar::new(output.quiet, path.is_none());
    let job =
        Job::new(config::of(resources, &output)?).owning_process().cancel_with(cancel).output(destination);
    let job = job.described_as(purpose);
    let job_paths = command.inputs().into_iter().chain(&output.path);
    accounts.refuse_clashes(&job, job_paths, output.rejects.clone())?;
    let (job, save) = accounts.open(job, title(purpose, &command))?;
    let result = run_command(command, bar.follow(job), &options).map_err(|error| match error {
        Error::InputMissing(path) if last_input.as_ref() == Some(&path) => {
            Error::BadInput { path, cause: MAY_BE_OUTPUT.into() }
        }
        other => other,
    })?;
    let is_watched = bar.is_shown();
    drop(bar);
    if is_watched {
        summary::print(&result, is_check);
    }
    if let Some(path) = output.rejects.as_ref().filter(|_| !output.quiet) {
        summary::print_rejects(&result, path);
    }
    save(&result)
}

fn print(text: &[u8], path: Option<&Path>) -> Result<()> {
    match path {
        Some(path) => std::fs::write(path, text).map_err(Error::io("write", path)),
        None => io::stdout().write_all(text).map_err(Error::io("write", "standard output".as_ref())),
    }
}

/// The command and the names of its first inputs.
fn title(purpose: &str, command: &Command) -> String {
    let inputs = command.inputs();
    let names =
        inputs.iter().take(3).map(|path| format!(" {}", path.file_name().unwrap_or_default().display()));
    let more = if inputs.len() > 3 { " ..." } else { "" };
    format!("spillfold {}{}{more}", purpose.split(' ').next().unwrap_or_default(), names.collect::<String>())
}

fn read_options(reading: Reading) -> Result<ReadOptions> {
    let decimal_mark = if reading.decimal_comma { ',' } else { '.' };
    if reading.thousands.is_some_and(|mark| mark == decimal_mark || mark.is_alphanumeric()) {
        return Err(Error::Usage(
            "--thousands cannot be a digit, a letter or the decimal mark; see --decimal-comma".into(),
        ));
    }
    Ok(ReadOptions {
        format: reading.format,
        delimiter: reading.delimiter,
        header: (reading.header || reading.no_header).then_some(reading.header),
        skip_rows: reading.skip_rows,
        encoding: reading.encoding,
        decimal_comma: reading.decimal_comma,
        thousands: reading.thousands,
        missing: reading.missing,
        no_quotes: reading.no_quotes,
        ragged: reading.ragged,
    })
}

fn join_kind(flags: &arguments::JoinKind) -> JoinKind {
    let kinds = [
        (flags.left, JoinKind::Left),
        (flags.right, JoinKind::Right),
        (flags.full, JoinKind::Full),
        (flags.semi, JoinKind::Semi),
        (flags.anti, JoinKind::Anti),
    ];
    kinds.into_iter().find_map(|(is_given, kind)| is_given.then_some(kind)).unwrap_or_default()
}

fn reading_from(job: Job<'_>, Inputs { paths }: Inputs) -> Job<'_> {
    if paths.is_empty() {
        job.input(Source::stdin())
    } else {
        paths.into_iter().map(Source::argument).fold(job, Job::input)
    }
}

fn run_command(command: Command, job: Job<'_>, options: &Options) -> Result<Summary> {
    match command {
        Command::Words { inputs, top } => Words { top }.run(reading_from(job, inputs), options),
        Command::Sort { inputs, key, reverse, unique, check } => {
            Sort { key: key.columns, reverse, unique, check }.run(reading_from(job, inputs), options)
        }
        Command::Distinct { inputs, key, keep, keep_order } => {
            let keep = if matches!(keep, arguments::Keep::Last) { Keep::Last } else { Keep::First };
            Distinct { key: key.columns, keep, keep_order }.run(reading_from(job, inputs), options)
        }
        Command::Count { inputs, key, top } => {
            Count { key: key.columns, top }.run(reading_from(job, inputs), options)
        }
        Command::Group { inputs, key, aggregates } => {
            Group { key: key.columns, aggregates }.run(reading_from(job, inputs), options)
        }
        Command::Top { inputs, key, by, count } => {
            Top { key: key.columns, by, count }.run(reading_from(job, inputs), options)
        }
        Command::Split { key, .. } if key.columns.is_empty() => {
            Err(Error::Usage("name the columns to split by with -k".into()))
        }
        Command::Split { inputs, key, sort_by, hive } => {
            Split { key: key.columns, sort_by, hive }.run(reading_from(job, inputs), options)
        }
        Command::Join { left_input, right_input, .. }
            if [&left_input, &right_input] == [Path::new("-"); 2] =>
        {
            Err(Error::Usage("only one side of a join can be standard input".into()))
        }
        Command::Join { left_input, right_input, key, right_key, kind, nulls } => {
            let [left, right] = [left_input, right_input].map(Source::argument);
            Join { key: key.columns, right_key, kind: join_kind(&kind), nulls }.run(job, left, right, options)
        }
        Command::Completions { .. } | Command::Man => unreachable!("they are no jobs"),
        Command::Streaming => Err(Error::Usage("`streaming` must be the first argument".into())),
    }
}

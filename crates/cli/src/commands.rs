//! From arguments to a job of the library.

use std::path::{Path, PathBuf};

use spillfold::hadoop::local_path;
use spillfold::storage::{DEFAULT_FS, Storage};
use spillfold::table::commands::{
    Count, Distinct, Group, Join, JoinKind, Keep, Options, Sort, Split, Top, Words,
};
use spillfold::table::{Format, ReadOptions};
use spillfold::{Cancel, Config, Destination, Error, Job, Result, Source, Summary, key};

use crate::arguments::{self, Arguments, Command, Inputs, Output, Reading, Resources};
use crate::manual;
use crate::progress::Bar;
use crate::summary::{self, Accounts};

pub fn run(
    Arguments { command, output, reading, resources }: Arguments,
    purpose: &str,
    cancel: &Cancel,
) -> Result<()> {
    let printed = Error::io("write", "standard output".as_ref());
    match command {
        Command::Completions { shell } => return manual::completions(shell).map_err(printed),
        Command::Man => return manual::page().map_err(printed),
        _ => {}
    }
    let path = output.path.as_deref().filter(|path| *path != Path::new("-"));
    let local = |path: &Option<PathBuf>| path.as_ref().map(local_path).transpose();
    let accounts = Accounts { stats: local(&output.stats)?, report: local(&output.report)? };
    let destination = match (&command, path) {
        (Command::Split { .. }, Some(dir)) => Destination::Directory(dir.into()),
        (Command::Split { .. }, None) => return Err(Error::Usage("split needs a directory: -o DIR".into())),
        (_, Some(file)) => Destination::file(file),
        (_, None) => Destination::stdout(),
    };
    let named_format =
        path.filter(|_| output.to.is_none()).map(Format::of).transpose().map_err(Error::Usage)?.flatten();
    let options = Options {
        read: read_options(reading)?,
        to: output.to.or(named_format),
        on_terminal: path.is_none() && spillfold::stdout_is_terminal(),
        rejects: output.rejects.clone(),
    };

    let bar = Bar::new(output.quiet, path.is_none());
    let job = Job::new(config(resources, &output)?).owning_process().cancel_with(cancel).output(destination);
    let job = job.described_as(purpose);
    refuse_clashes(&**job.storage(), &command, &output)?;
    let (job, save) = accounts.open(job, title(purpose, &command))?;
    let result = run_command(command, bar.follow(job), &options)?;
    let is_watched = bar.is_shown();
    drop(bar);
    if is_watched {
        summary::print(&result);
    }
    output.rejects.iter().filter(|_| !output.quiet).for_each(|path| summary::print_rejects(&result, path));
    save(&result)
}

/// The command and the names of its first inputs.
fn title(purpose: &str, command: &Command) -> String {
    let inputs = command.inputs();
    let names =
        inputs.iter().take(3).map(|path| format!(" {}", path.file_name().unwrap_or_default().display()));
    let more = if inputs.len() > 3 { " ..." } else { "" };
    format!("spillfold {}{}{more}", purpose.split(' ').next().unwrap_or_default(), names.collect::<String>())
}

/// The counters, the report and the rejects must not take the place of an input, the result or each other.
fn refuse_clashes(storage: &dyn Storage, command: &Command, output: &Output) -> Result<()> {
    let resolve = |path: &PathBuf| {
        storage.resolve(path).ok().filter(|path| !path.exists() || path.is_file() || path.is_dir())
    };
    let mut taken: Vec<PathBuf> =
        command.inputs().into_iter().chain(&output.path).filter_map(resolve).collect();
    for (option, path) in
        [("--rejects", &output.rejects), ("--stats", &output.stats), ("--report", &output.report)]
    {
        let Some(path) = path.as_ref().and_then(resolve) else { continue };
        if let Some(other) =
            taken.iter().find(|other| path == **other || path.exists() && path.starts_with(other))
        {
            return Err(Error::Usage(format!(
                "{option} would write over {}; name another file",
                other.display()
            )));
        }
        taken.push(path);
    }
    Ok(())
}

fn config(resources: Resources, output: &Output) -> Result<Config> {
    let mut config = Config::new();
    resources.definitions.iter().try_for_each(|definition| config.define(definition).map(drop))?;
    // A command's paths are local unless they have a scheme.
    config.unset(DEFAULT_FS);
    let overwrite = output.overwrite.then(|| "true".to_owned());
    let flags = [
        (key::MEMORY, resources.memory),
        (key::THREADS, resources.threads),
        (key::TEMP_DIR, resources.temp_dir),
        (key::OVERWRITE, overwrite),
        (key::CHECKPOINT_DIR, resources.checkpoint),
        (key::ENGINE, resources.engine),
        (key::SPARK_MASTER, resources.master),
    ];
    for (key, value) in flags {
        value.into_iter().for_each(|value| _ = config.set(key, value));
    }
    let known = [
        key::MEMORY,
        key::THREADS,
        key::TEMP_DIR,
        key::SPLIT_SIZE,
        key::BUFFER_SIZE,
        key::FAN_IN,
        key::SPILL_COMPRESSION,
        key::OVERWRITE,
        key::CHECKPOINT_DIR,
        key::CHECKPOINT_PROGRAM,
        key::ENGINE,
        key::SPARK_MASTER,
        key::SPARK_TASK_SIZE,
        key::SPARK_WORK_DIR,
    ];
    if let Some(unknown) = config.keys().find(|key| key.starts_with("spillfold.") && !known.contains(key)) {
        return Err(
            config.refuse(unknown, format!("there is no such setting; there are {}", known.join(", ")))
        );
    }
    if config.get_or(key::REDUCES, 1)? != 1 {
        return Err(
            config.refuse(key::REDUCES, "commands write one ordered result on all threads, so leave it out")
        );
    }
    Ok(config)
}

fn read_options(reading: Reading) -> Result<ReadOptions> {
    let Reading {
        format,
        delimiter,
        header,
        no_header,
        skip_rows,
        encoding,
        decimal_comma,
        thousands,
        missing,
        no_quotes,
        ragged,
    } = reading;
    if thousands.is_some_and(|mark| mark == if decimal_comma { ',' } else { '.' } || mark.is_alphanumeric()) {
        return Err(Error::Usage(
            "--thousands cannot be a digit, a letter or the decimal mark; see --decimal-comma".into(),
        ));
    }
    let header = (header || no_header).then_some(header);
    Ok(ReadOptions {
        format,
        delimiter,
        header,
        skip_rows,
        encoding,
        decimal_comma,
        thousands,
        missing,
        no_quotes,
        ragged,
    })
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
            let flags = [
                (kind.left, JoinKind::Left),
                (kind.right, JoinKind::Right),
                (kind.full, JoinKind::Full),
                (kind.semi, JoinKind::Semi),
                (kind.anti, JoinKind::Anti),
            ];
            let kind =
                flags.into_iter().find_map(|(is_given, kind)| is_given.then_some(kind)).unwrap_or_default();
            Join { key: key.columns, right_key, kind, nulls }.run(
                job,
                Source::argument(left_input),
                Source::argument(right_input),
                options,
            )
        }
        Command::Completions { .. } | Command::Man => unreachable!("they are no jobs"),
        Command::Streaming => Err(Error::Usage("`streaming` must be the first argument".into())),
    }
}

//! A `main` for any job.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::hadoop::GenericOptions;
use crate::{Destination, Error, Job, Result, Source, Summary};

const USAGE: &str = "[OPTION]... IN... OUT

  IN              a file, directory or glob, or - for standard input
  OUT             a new directory, or - for standard output
  -D KEY=VALUE    sets job configuration, such as spillfold.memory=512M or mapreduce.job.reduces=3
  -conf FILE      reads configuration from Hadoop's XML, after the site files of HADOOP_CONF_DIR
  -fs URI         sets fs.defaultFS, the file system of plain paths
  -files A,B#C    names side files for the job";

/// Runs a job as a program that takes `[-D KEY=VALUE]... IN... OUT`, and Hadoop's other
/// [generic options](GenericOptions).
///
/// `run` gets a job with that configuration, input and output, whose memory budget bounds the whole
/// process. The status is 0 on success, 1 for a failed job and 2 for wrong usage. Errors and the
/// job's own counters go to standard error.
pub fn main<'a>(run: impl FnOnce(Job<'a>) -> Result<Summary>) -> ExitCode {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let program = Path::new(&program).file_name().unwrap_or_default().display().to_string();
    let arguments: Vec<OsString> = arguments.collect();
    // A message that cannot be printed changes nothing about how the job ended.
    if arguments.iter().any(|argument| argument == "-h" || argument == "--help") {
        let _ = writeln!(io::stdout(), "usage: {program} {USAGE}");
        return ExitCode::SUCCESS;
    }
    let job = match parse(arguments) {
        Ok(job) => job,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{program}: {error}\nusage: {program} {USAGE}");
            return error.exit_status().into();
        }
    };
    match run(job) {
        Ok(summary) => {
            for (group, name, count) in summary.counters.iter() {
                let _ = writeln!(io::stderr(), "{group}: {name} = {count}");
            }
            ExitCode::SUCCESS
        }
        Err(error) if error.is_closed_pipe() => ExitCode::FAILURE,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{program}: {error}");
            error.exit_status().into()
        }
    }
}

fn parse<'a>(arguments: Vec<OsString>) -> Result<Job<'a>> {
    let (mut options, mut paths) = (GenericOptions::from_environment(), Vec::new());
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy();
        if options.accept(&text, || arguments.next().map(|value| value.to_string_lossy().into()))? {
            continue;
        }
        match &*text {
            "--" => paths.extend(arguments.by_ref()),
            text if text.starts_with('-') && text != "-" => {
                return Err(Error::Usage(format!("there is no option {text}")));
            }
            _ => paths.push(argument),
        }
    }
    let output = paths.pop().filter(|_| !paths.is_empty());
    let output = output.ok_or_else(|| Error::Usage("name an input and an output".into()))?;
    let job = Job::new(options.into_config()?).owning_process().described_as("").output(if output == "-" {
        Destination::stdout()
    } else {
        output.into()
    });
    Ok(paths.into_iter().map(Source::argument).fold(job, Job::input))
}

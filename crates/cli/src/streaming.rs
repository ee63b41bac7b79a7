//! `spillfold streaming`: Hadoop's command line, with the other commands' flags for resources.

use std::ffi::OsString;
use std::io::{self, Write};

use spillfold::hadoop::streaming::{Event, Failure, Orphans, Streaming};
use spillfold::hadoop::{GenericOptions, counters_report, local_path};
use spillfold::{Cancel, Error, Job, key};

use crate::accounts::Accounts;
use crate::progress::Bar;

pub const HELP: &str = "Runs a Hadoop Streaming job on this machine

Usage: spillfold streaming [OPTION]... -input PATH -output DIR

The job:
  -input PATH...        Files, directories or globs; repeat it, or use commas
  -output DIR           A new directory
  -mapper COMMAND       Cut into words as Hadoop does, with no shell
                        [default: pass records on]
  -combiner COMMAND     Runs on each map task's sorted output
  -reducer COMMAND      Or NONE for no shuffle, or aggregate
                        [default: pass records on]
  -numReduceTasks N     The number of partitions [default: 1]
  -inputformat CLASS    TextInputFormat, KeyValueTextInputFormat,
                        NLineInputFormat, FixedLengthInputFormat,
                        SequenceFileInputFormat, SequenceFileAsTextInputFormat
  -outputformat CLASS   TextOutputFormat, SequenceFileOutputFormat,
                        NullOutputFormat
  -partitioner CLASS    HashPartitioner, KeyFieldBasedPartitioner,
                        TotalOrderPartitioner
  -io KIND              text or keyonlytext
  -lazyOutput           Leaves out empty part files

What the commands find:
  -files A,B#NAME       Files for each task's directory; also -file PATH
  -archives A,B#NAME    Zip, jar, tar or tgz files to unpack there
  -cmdenv NAME=VALUE    An environment variable

Configuration, over the site files of HADOOP_CONF_DIR:
  -D KEY=VALUE          Sets a property
  -conf FILE            Reads properties from XML
  -fs URI               Sets fs.defaultFS, the file system of plain paths

Resources and reports:
      --memory SIZE     Peak memory of spillfold itself, without the commands
  -j, --threads N       The most tasks at once [default: the cores]
  -T, --temp-dir DIR    Where to spill and run [default: TMPDIR, else /var/tmp]
      --checkpoint DIR  Keeps finished work, so that after a failure the same
                        command carries on
      --engine spark    Runs the tasks on the cluster of --master URL
      --overwrite       Replaces an earlier result
      --stats FILE      Writes the counters as JSON
      --report FILE     Writes a page that shows where the time and memory went
  -q, --quiet           Shows no progress, status or counters

Exit status: 0 success, 1 wrong usage or a failed job, 2 a file is missing,
3 invalid configuration, 5 the output exists or an input is missing.";

/// The arguments, without those that only this program knows.
#[derive(Default)]
struct Flags {
    for_job: Vec<String>,
    accounts: Accounts,
    is_quiet: bool,
    wants_help: bool,
}

impl Flags {
    fn parse(arguments: Vec<OsString>) -> Result<Self, Error> {
        let not_text =
            |argument| Error::Usage(format!("the argument {argument:?} is not UTF-8; rename what it names"));
        let arguments = arguments.into_iter().map(|argument| argument.into_string().map_err(not_text));
        let (mut flags, mut rest) = (Self::default(), arguments.collect::<Result<Vec<_>, _>>()?.into_iter());
        while let Some(argument) = rest.next() {
            let joined = argument.split_once('=').filter(|_| argument.starts_with("--"));
            let name = joined.map_or(&*argument, |(name, _)| name);
            let mut value = || {
                let value = joined.map(|(_, value)| value.into()).or_else(|| rest.next());
                value.ok_or_else(|| Error::Usage(format!("{name} needs a value")))
            };
            match name {
                "--memory" => flags.define(key::MEMORY, &value()?),
                "-j" | "--threads" => flags.define(key::THREADS, &value()?),
                "-T" | "--temp-dir" => flags.define(key::TEMP_DIR, &value()?),
                "--checkpoint" => flags.define(key::CHECKPOINT_DIR, &value()?),
                "--engine" => flags.define(key::ENGINE, &value()?),
                "--master" => flags.define(key::SPARK_MASTER, &value()?),
                "--overwrite" if joined.is_none() => flags.define(key::OVERWRITE, "true"),
                "--stats" => flags.accounts.stats = Some(local_path(value()?)?),
                "--report" => flags.accounts.report = Some(local_path(value()?)?),
                "-q" | "--quiet" => flags.is_quiet = true,
                "-h" | "-help" | "--help" | "-info" => flags.wants_help = true,
                _ => flags.for_job.push(argument),
            }
        }
        Ok(flags)
    }

    fn define(&mut self, key: &str, value: &str) {
        self.for_job.push(format!("-D{key}={value}"));
    }
}

/// Runs a Streaming job, and returns the exit status.
pub fn run(arguments: Vec<OsString>, cancel: &Cancel) -> u8 {
    let Err(failure) = try_run(arguments, cancel) else { return 0 };
    if !cancel.is_cancelled() {
        // A message that cannot be printed changes nothing about how the job ended.
        let _ = writeln!(io::stderr(), "spillfold: {failure}");
    }
    failure.status
}

fn try_run(arguments: Vec<OsString>, cancel: &Cancel) -> Result<(), Failure> {
    let failed = |error| Failure { error, status: 1 };
    let Flags { for_job, accounts, is_quiet, wants_help } = Flags::parse(arguments).map_err(failed)?;
    if wants_help {
        let _ = writeln!(io::stdout(), "{HELP}");
        return Ok(());
    }
    let (streaming, config) = Streaming::parse(GenericOptions::from_environment(), for_job)?;
    let (_orphans, bar) = (Orphans::adopt(), Bar::new(is_quiet, false));
    // The bar's line is wiped first, and the bar draws itself again below.
    let wipe: &[u8] = if bar.is_shown() { b"\r\x1b[K" } else { b"" };
    let show = |text: &[u8]| _ = io::stderr().write_all(&[wipe, text].concat());
    let job = bar.follow(Job::new(config).owning_process().cancel_with(cancel));
    accounts.refuse_clashes(&job, streaming.paths(), None).map_err(failed)?;
    let (job, save) =
        accounts.open(job, "spillfold streaming".into()).map_err(|error| Failure { error, status: 3 })?;
    let summary = streaming.run(job, &|event| match event {
        Event::Log(lines) => show(lines),
        Event::Status { attempt, text } if !is_quiet => show(format!("{attempt}: {text}\n").as_bytes()),
        Event::Status { .. } => {}
    })?;
    drop(bar);
    if !is_quiet {
        let _ = io::stderr().write_all(counters_report(&summary).as_bytes());
    }
    save(&summary).map_err(failed)
}

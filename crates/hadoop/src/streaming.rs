//! Hadoop Streaming: a job whose mapper, combiner and reducer are commands that read and write lines.
//!
//! ```no_run
//! use spillfold_engine::Job;
//! use spillfold_hadoop::{GenericOptions, streaming::Streaming};
//!
//! let arguments = ["-input", "in", "-output", "out", "-mapper", "cut -f2", "-reducer", "uniq -c"];
//! let (streaming, config) = Streaming::parse(GenericOptions::from_environment(), arguments.map(Into::into))?;
//! let summary = streaming.run(Job::new(config), &|_event| {})?;
//! # Ok::<(), spillfold_hadoop::streaming::Failure>(())
//! ```
//!
//! The arguments become a `Plan`, and the job gets a `Workspace` with the files that it ships. Each
//! mapper and reducer drives a `Task` from its own thread; a task makes attempts, and each attempt
//! is one `Process`.

mod aggregate;
mod archive;
mod arguments;
mod attempt_dirs;
mod combiner;
mod command;
mod environment;
mod guardian;
mod job;
mod key_fields;
mod log;
mod mapper;
mod orphans;
mod plan;
mod process;
mod records;
mod reducer;
mod run;
mod shuffle;
mod task;
mod workspace;

use std::fmt;
use std::io::ErrorKind;

use spillfold_engine::{Config, Job, Summary};
use spillfold_error::Error;

use crate::GenericOptions;
use arguments::Arguments;
pub use orphans::Orphans;

/// A Streaming job, as its command line describes it.
#[derive(Debug)]
pub struct Streaming(Arguments);

/// What a command has said on its standard error.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Whole lines for the log, or a warning about the command.
    Log(&'a [u8]),
    /// A `reporter:status:` line.
    Status {
        /// The attempt's ID.
        attempt: &'a str,
        /// What follows the prefix.
        text: &'a str,
    },
}

/// Takes events from any of the job's threads.
pub type Listener<'a> = &'a (dyn Fn(Event<'_>) + Sync);

/// Why a Streaming job did not succeed.
#[derive(Debug)]
pub struct Failure {
    /// The cause.
    pub error: Error,
    /// Hadoop's exit status: 1 for wrong usage or a failed job, 2 for a missing file, 3 for invalid
    /// configuration, 5 for a fault at launch (the output exists, an input is missing), and 6 if interrupted.
    pub status: u8,
}

impl Failure {
    fn new(error: Error, is_launched: bool) -> Self {
        let status = match &error {
            Error::Cancelled => 6,
            _ if is_launched => 1,
            Error::Io { source, .. } if source.kind() == ErrorKind::NotFound => 2,
            Error::Setting { .. } => 3,
            // Hadoop's source has 4 for an output that exists, but what it gives is 5.
            Error::OutputExists(_) | Error::OutputBusy(_) | Error::InputMissing(_) | Error::Io { .. } => 5,
            _ => 1,
        };
        Self { error, status }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl Streaming {
    /// Reads the arguments of `mapred streaming`, and the configuration that they and `options` name.
    pub fn parse(
        options: GenericOptions,
        arguments: impl IntoIterator<Item = String>,
    ) -> Result<(Self, Config), Failure> {
        let parsed = Arguments::parse(options, arguments.into_iter());
        parsed
            .map(|(arguments, config)| (Self(arguments), config))
            .map_err(|error| Failure::new(error, false))
    }

    /// The inputs and the output, as the command line names them.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.inputs.iter().flat_map(|list| arguments::paths(list)).chain([&*self.0.output])
    }

    /// Runs as `job`, which has the configuration from [`parse`](Self::parse), any hooks, and no
    /// input or output. The commands' own memory is outside its budget.
    pub fn run(&self, job: Job<'_>, listener: Listener<'_>) -> Result<Summary, Failure> {
        job::run(&self.0, job, listener)
    }
}

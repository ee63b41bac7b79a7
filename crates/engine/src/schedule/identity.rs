//! What decides a job's result, so that another process can tell whether it has the same job.

use spillfold_error::Result;
use spillfold_output::Append;
use spillfold_storage::{Local, Uri};

use super::digest::{Digest, digest_of};
use super::plan::{Feed, files};
use crate::{Job, key};

/// Settings that start like this say how or where a job runs, or hold credentials.
const NOT_OF_THE_RESULT: [&str; 14] = [
    key::MEMORY,
    key::THREADS,
    key::TEMP_DIR,
    key::BUFFER_SIZE,
    key::FAN_IN,
    key::SPILL_COMPRESSION,
    key::OVERWRITE,
    key::ENGINE,
    "spillfold.checkpoint.",
    "spillfold.spark.",
    "spark.",
    "fs.s3",
    "dfs.",
    "ipc.",
];

/// One thing that must stay as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fact {
    /// What it is, for a message.
    pub subject: String,
    pub state: [u64; 2],
}

impl Fact {
    pub fn new(subject: impl Into<String>, Digest { len, crc }: Digest) -> Self {
        Self { subject: subject.into(), state: [len, crc] }
    }
}

/// Everything but the inputs and the program.
pub(super) fn of_job(job: &Job<'_>, output: &dyn Append) -> Result<Vec<Fact>> {
    let arguments = || std::env::args_os().skip(1).map(|word| format!("{}\0", word.display())).collect();
    let purpose = job.lineage.purpose.clone().unwrap_or_else(arguments);
    let mut facts = vec![
        Fact::new("the command or its arguments", Digest::of(purpose.as_bytes())),
        Fact::new("the kind of output", Digest::of(&[output.is_directory().into()])),
        Fact::new("what is done with bad records", Digest::of(&[job.on_rejected.is_some().into()])),
    ];
    for key in job.config().keys().filter(|key| !NOT_OF_THE_RESULT.iter().any(|start| key.starts_with(start)))
    {
        let value = job.config().text_or_raw(key);
        facts.push(Fact::new(format!("the setting {key}"), Digest::of(value.as_bytes())));
    }
    // An interpreter need not be the same build on every machine.
    let is_shared = job.settings()?.on_spark;
    for path in job.lineage.side_files.iter().filter(|path| path.is_relative() || !is_shared) {
        let is_local = Uri::parse(path).is_none() && path.exists();
        let storage = if is_local { &Local } else { &**job.storage() };
        facts.push(Fact::new(format!("the file {}", path.display()), digest_of(storage, path)?));
    }
    Ok(facts)
}

/// The input files, which may be very many.
pub(super) fn of_inputs<'a>(feeds: &'a [Feed<'a>]) -> impl Iterator<Item = Fact> {
    files(feeds).filter(|(.., file)| !file.is_stream()).map(|(feed, _, file)| {
        let side = if feed == 0 { String::new() } else { format!(" of mapper {}", feed + 1) };
        Fact {
            subject: format!("the input {}{side}", file.path.display()),
            state: [file.len.unwrap_or(0), file.version],
        }
    })
}

/// The first difference between the facts of a job as it was and as it is, if there is one.
pub(super) fn difference(
    old: impl Iterator<Item = Fact>,
    mut new: impl Iterator<Item = Fact>,
) -> Option<String> {
    for old in old.map(Some).chain([None]) {
        return Some(match (old, new.next()) {
            (old, new) if old == new => continue,
            (Some(old), Some(new)) if old.subject == new.subject => format!("{} has changed", new.subject),
            (Some(old), _) if !new.any(|later| later.subject == old.subject) => {
                format!("{} is missing", old.subject)
            }
            (_, new) => format!("{} is new or has moved", new?.subject),
        });
    }
    None
}

/// The first input that no other process could read again.
pub(super) fn first_stream(feeds: &[Feed<'_>]) -> Option<String> {
    files(feeds).find(|(.., file)| file.is_stream()).map(|(.., file)| file.path.display().to_string())
}

//! The ways a job can fail. Every message names the place, the cause and the way out.

mod size;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

pub use size::Size;

/// The result of anything that the engine does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of the caller's. It comes back whole from [`Error::downcast`].
pub type TaskError = Box<dyn std::error::Error + Send + Sync>;

/// What mappers and reducers return. `?` works on any error, and `Err("text".into())` makes one.
pub type TaskResult<T = ()> = Result<T, TaskError>;

/// A record may take up this share of the memory budget.
pub const RECORD_SHARE: usize = 32;

/// Why a job failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The job was asked for something that makes no sense.
    #[error("{0}")]
    Usage(String),
    /// A configuration value cannot be used.
    #[error("{key} is {value:?}: {problem}")]
    Setting { key: String, value: String, problem: String },
    /// An input path or pattern names nothing.
    #[error("input {} does not exist and matches no file; check the path", .0.display())]
    InputMissing(PathBuf),
    /// An input was written to while the job read it.
    #[error("{} changed while it was read; run the job again when nothing writes to it", .0.display())]
    InputChanged(PathBuf),
    /// An input as a whole cannot be read in its format.
    #[error("{}: {cause}", .path.display())]
    BadInput { path: PathBuf, cause: String },
    /// A record cannot be used.
    #[error("{place}: {cause}")]
    BadRecord { place: Place, cause: String },
    /// A record is past the limit that the memory budget sets.
    #[error(
        "{}a record is larger than the limit of {}, which is 1/{RECORD_SHARE} of the memory; {hint}\
         raise --memory (spillfold.memory) to {} or more",
        Located(.place), Size(*.limit as u64), Size(.size.next_power_of_two() as u64 * RECORD_SHARE as u64)
    )]
    RecordTooLarge { place: Option<Place>, size: usize, limit: usize, hint: &'static str },
    /// The memory budget cannot hold something that the job cannot do without.
    #[error(
        "not enough memory for {purpose}, which takes {}; raise --memory (spillfold.memory) to {} or more",
        Size(*.needed as u64), Size((*.enough as u64).next_power_of_two())
    )]
    Memory { purpose: String, needed: usize, enough: usize },
    /// The output directory is there already.
    #[error(
        "output {} already exists; remove it, name another, or replace it with --overwrite \
         (spillfold.output.overwrite=true)", .0.display()
    )]
    OutputExists(PathBuf),
    /// Another job is writing the same output.
    #[error("another job is writing {}; wait for it to end or name another output", .0.display())]
    OutputBusy(PathBuf),
    /// The output cannot be written there without harm.
    #[error("will not write {}: {reason}", .path.display())]
    OutputRefused { path: PathBuf, reason: String },
    /// The storage failed.
    #[error("cannot {action} {}: {source}{}", .path.display(), remedy(.action, .source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// Spilled data did not come back as it was written.
    #[error(
        "a temporary file in {} is damaged at byte {offset}; check that disk, or choose another with \
         --temp-dir (spillfold.temp.dir)", .dir.display()
    )]
    DamagedRun { dir: PathBuf, offset: u64 },
    /// A checkpoint cannot be used for this job.
    #[error("cannot resume from {}: {problem}", .dir.display())]
    Checkpoint { dir: PathBuf, problem: String },
    /// A key or value type cannot be carried through the shuffle.
    #[error("cannot carry a {type_name} between tasks: {cause}")]
    Encoding { type_name: &'static str, cause: String },
    /// The caller's code returned an error.
    #[error("{during}: {source}")]
    Task { during: String, source: TaskError },
    /// The caller's code panicked.
    #[error("{during}: panicked: {message}")]
    Panic { during: String, message: String },
    /// The job was cancelled.
    #[error("the job was cancelled")]
    Cancelled,
}

impl Error {
    /// Makes the argument of `map_err` for a failed `action` ("read", "create") on `path`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        // Adapters for `Read` and `Write` wrap our own errors, which already say more.
        move |source| {
            source.downcast().unwrap_or_else(|source| Self::Io { action, path: path.into(), source })
        }
    }

    /// Two tasks have made files with one name.
    pub fn name_taken(name: &Path) -> Self {
        let reason = "another task or the job itself has that name; put $mapreduce_task_id in it".into();
        Self::OutputRefused { path: name.into(), reason }
    }

    /// Wraps what a task returned, unless it only passed on one of the engine's errors.
    pub fn from_task(source: TaskError, during: impl FnOnce() -> String) -> Self {
        source.downcast().map_or_else(|source| Self::Task { during: during(), source }, |own| *own)
    }

    /// The error that a task, a hook, a reader or a writer returned, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Task { source, .. } => source.downcast_ref(),
            Self::Io { source, .. } => source.get_ref()?.downcast_ref(),
            _ => None,
        }
    }

    /// As [`downcast_ref`](Self::downcast_ref), by value. Any other error comes back as it was.
    pub fn downcast<E: std::error::Error + Send + Sync + 'static>(self) -> Result<E> {
        match self {
            Self::Task { during, source } => {
                source.downcast().map(|own| *own).map_err(|source| Self::Task { during, source })
            }
            Self::Io { action, path, source } => {
                source.downcast().map_err(|source| Self::Io { action, path, source })
            }
            other => Err(other),
        }
    }

    /// Whether the reader of the output went away, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe)
    }

    /// The status with which a program ends: 2 for wrong usage, 1 for a failed job.
    pub fn exit_status(&self) -> u8 {
        if matches!(self, Self::Usage(_) | Self::Setting { .. }) { 2 } else { 1 }
    }
}

/// The action of errors on spill files, which have no name of their own.
pub const USE_TEMPORARY_FILE: &str = "use a temporary file in";

/// The action of errors on a checkpoint's files.
pub const KEEP_WORK: &str = "keep finished work in";

fn remedy(action: &str, error: &io::Error) -> &'static str {
    use io::ErrorKind::{FileTooLarge, PermissionDenied, QuotaExceeded, StorageFull, UnexpectedEof};
    match error.kind() {
        _ if action == USE_TEMPORARY_FILE => {
            "; make room there, or choose another directory with --temp-dir (spillfold.temp.dir)"
        }
        StorageFull | QuotaExceeded | FileTooLarge if action == KEEP_WORK => {
            "; make room there, and run the job again to carry on"
        }
        io::ErrorKind::InvalidData if action == KEEP_WORK => {
            "; run the job again, and that part is done anew"
        }
        StorageFull | QuotaExceeded | FileTooLarge => "; make room there or write elsewhere",
        PermissionDenied => "; check its permissions",
        UnexpectedEof => "; the file is cut short, so fetch or write it again",
        _ => "",
    }
}

/// Where a record starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The input.
    pub path: PathBuf,
    /// Bytes before the record, after decompression, unless it is `in_rows`.
    pub offset: u64,
    /// Whether the offset counts rows, as in a format that stores each column apart.
    pub in_rows: bool,
    /// The line, from 1, in formats that count lines.
    pub line: Option<u64>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}", self.path.display()),
            None if self.in_rows => write!(f, "{}, row {}", self.path.display(), self.offset + 1),
            None => write!(f, "{}, byte {}", self.path.display(), self.offset),
        }
    }
}

struct Located<'a>(&'a Option<Place>);

impl fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |place| write!(f, "{place}: "))
    }
}

/// A mapper's verdict that its record is unusable, given before it emits anything for that record.
///
/// The job stops with the record's place, or goes on if it has somewhere to put rejects.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRecord(pub String);

impl BadRecord {
    /// Rejects a record with a parser's error: `.map_err(BadRecord::from_cause)?`.
    pub fn from_cause(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// Quotes a user's bytes for a message: control characters escaped, and long text cut short.
pub fn quoted(bytes: &[u8]) -> String {
    const SHOWN: usize = 80;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    format!("{text:?}{}", if bytes.len() > SHOWN { "..." } else { "" })
}

/// Locks a mutex even if it is poisoned. A panic fails its job, so nothing goes on to rely on what that guards.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

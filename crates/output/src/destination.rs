//! Where a result goes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spillfold_error::{Error, Result};
use spillfold_storage::{Kind, Storage};

use crate::Staging;
use crate::tree::status_if_any;

/// Where a job's result goes. Any path converts into a directory.
pub enum Destination<'a> {
    /// A new directory with a file for each partition and named output, and `_SUCCESS`.
    Directory(PathBuf),
    /// One file with all partitions in turn. It replaces a file that is there, and a name such as
    /// `.gz` compresses it. A device or pipe is written to as it is.
    File(PathBuf),
    /// Any writer, and its name for messages. It gets bytes as they are ready, even if the job then fails.
    Writer(Box<dyn Write + Send + 'a>, &'static str),
}

impl<'a> Destination<'a> {
    /// One [file](Self::File).
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::File(path.into())
    }

    /// Any [writer](Self::Writer), such as `&mut Vec<u8>`.
    pub fn writer(writer: impl Write + Send + 'a) -> Self {
        Self::Writer(Box::new(writer), "the job's output")
    }

    /// Standard output.
    pub fn stdout() -> Self {
        Self::Writer(Box::new(io::stdout()), "standard output")
    }
}

impl<P: AsRef<Path>> From<P> for Destination<'_> {
    fn from(path: P) -> Self {
        Self::Directory(path.as_ref().into())
    }
}

/// A destination that no other job can take.
pub struct Claim<'a> {
    pub(crate) storage: Arc<dyn Storage>,
    /// The destination, for messages.
    pub(crate) shown: PathBuf,
    /// The only file, unless the destination is a directory.
    pub(crate) writer: Option<Box<dyn Write + Send + 'a>>,
    /// Where the result is built, unless it is written directly.
    pub staging: Option<Arc<Staging>>,
}

/// Whether `path` stands for something that is already open, which a rename would not reach.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|special| path.starts_with(special))
}

impl<'a> Claim<'a> {
    /// Claims a destination. Only with `overwrite` may it replace a directory.
    pub fn new(storage: Arc<dyn Storage>, destination: Destination<'a>, overwrite: bool) -> Result<Self> {
        let stage = |path, kind| Staging::claim(storage.clone(), path, kind, overwrite).map(Arc::new);
        let (shown, staging, writer) = match destination {
            Destination::Writer(writer, name) => (name.into(), None, Some(writer)),
            Destination::Directory(ref path) => (path.clone(), Some(stage(path, Kind::Directory)?), None),
            Destination::File(ref path) => {
                let found = status_if_any(&*storage, path).map_err(Error::io("create", path))?;
                let direct = is_descriptor(path) || found.is_some_and(|found| found.kind == Kind::Stream);
                let staging = if direct { None } else { Some(stage(path, Kind::File)?) };
                let target = staging.as_ref().map_or(path.clone(), |staging| staging.path());
                let writer: Box<dyn Write + Send> =
                    storage.append(&target).map_err(Error::io("create", path))?.0;
                (path.clone(), staging, Some(writer))
            }
        };
        Ok(Self { storage, shown, writer, staging })
    }
}

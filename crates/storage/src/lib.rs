//! Every file that a job touches goes through [`Storage`], so that tests can fail any step or cut
//! the power, and so that other file systems can stand in for the [`Local`] one.

mod local;
mod uri;

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use local::{Local, open_file_limit, standard_input};
pub use uri::{Uri, file_uri};

/// The empty file that marks a directory as a whole result.
pub const SUCCESS: &str = "_SUCCESS";

/// `None` for what is not there.
pub fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A file system. Nothing is durable until it is synced: a file's bytes by syncing the file, and
/// its name by syncing its directory.
pub trait Storage: Send + Sync {
    /// What is at `path`, through any symbolic links.
    fn status(&self, path: &Path) -> io::Result<Status>;

    /// The absolute path that `path` leads to. Its end need not exist.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// Calls `each` with every name in a directory, in no order.
    fn list(&self, dir: &Path, each: &mut dyn FnMut(&OsStr)) -> io::Result<()>;

    /// As [`list`](Self::list), with each status that a listing tells anyway and that would be slow to ask for.
    fn list_statuses(&self, dir: &Path, each: &mut dyn FnMut(&OsStr, Option<Status>)) -> io::Result<()> {
        self.list(dir, &mut |name| each(name, None))
    }

    /// Opens a regular file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>>;

    /// Whether a file is as quick to read in any order as from its start.
    fn is_near(&self, _path: &Path) -> bool {
        false
    }

    /// Opens anything readable, to be read once from the start. A long wait ends in `Interrupted`.
    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;

    /// Opens a file, device or pipe for writing at its end, creating a file if nothing is there.
    /// Also returns how long it is. What is written is with the storage once `flush` returns.
    fn append(&self, path: &Path) -> io::Result<(Box<dyn Write + Send>, u64)>;

    /// As [`append`](Self::append), for much that is written past the system's cache, through buffers that
    /// come to `memory`. Only a disk can do this.
    fn append_uncached(&self, _path: &Path, _memory: usize) -> io::Result<Box<dyn Write + Send>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Creates one directory. It is an error if something is there.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Creates a private directory if need be, and claims it until the claim is dropped or the
    /// process dies. Fails with `WouldBlock` if somebody else has it.
    fn claim_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;

    /// As [`claim_dir`](Self::claim_dir), for a directory in which a result is built. A file system
    /// that cannot rename needs to know beforehand where the result will go.
    fn claim_stage(&self, stage: Stage<'_>) -> io::Result<Box<dyn Send + Sync>> {
        self.claim_dir(stage.dir)
    }

    /// Where on this machine other programs can write `path`, which is part of a staged result.
    fn local_path(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.into())
    }

    /// Gives `to` the permissions of `from`, and its owner where that is allowed.
    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes a file's bytes, or a directory's names, durable.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Makes `dir` and everything below it durable.
    fn sync_tree(&self, dir: &Path) -> io::Result<()>;

    /// Renames in one atomic step. Fails with `Unsupported` if this file system has no such step.
    ///
    /// S3 has none at all. There a file can only be moved into a staged result, by a copy on the
    /// server, and that result to its destination, file by file and with [`SUCCESS`] last.
    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()>;

    /// Removes a file, or a directory with all that it holds. It is no error if nothing is there.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Creates a private file without a name on the disk that holds `dir`.
    fn temporary(&self, dir: &Path) -> io::Result<Box<dyn TemporaryFile>>;

    /// Opens a file to be read and written at any offset, creating it if need be, and cuts it to `len`.
    /// Unlike a temporary file it stays. Only a disk can do this.
    fn edit(&self, _path: &Path, _len: u64) -> io::Result<Box<dyn TemporaryFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The bytes free on the disk that holds `dir`.
    fn free_space(&self, dir: &Path) -> io::Result<u64>;

    /// The memory to set aside for the file systems that have been used so far.
    fn memory(&self) -> usize {
        0
    }
}

/// The places of a result that is built out of sight.
#[derive(Clone, Copy, Debug)]
pub struct Stage<'a> {
    /// The directory to claim.
    pub dir: &'a Path,
    /// The name in it of the file or directory that is built.
    pub name: &'a str,
    /// What that will be renamed to.
    pub destination: &'a Path,
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The kind of thing.
    pub kind: Kind,
    /// The length of a file.
    pub len: u64,
    /// Changes whenever a file is written or replaced. For a stream it only says which one it is.
    pub version: u64,
}

/// The kinds of thing that a path can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A pipe, device or socket.
    Stream,
}

/// What a rename does about something that is already at the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    /// Replaces a file or an empty directory.
    Replace,
    /// Fails with `AlreadyExists`.
    NoReplace,
    /// Moves it to the old name.
    Exchange,
}

/// A file that many threads can read at once.
pub trait ReadFile: Send + Sync {
    /// Fills `buffer` from `offset`, or fails with `UnexpectedEof`.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// The status of the open file as it is now.
    fn status(&self) -> io::Result<Status>;

    /// Says that `range` is about to be read in order, so that a distant file can be fetched ahead.
    fn will_read(&self, _range: Range<u64>) {}

    /// Says that the first `len` bytes need not stay in the system's cache.
    fn will_not_read(&self, _len: u64) {}
}

/// A file that is gone when dropped, or when the process dies.
pub trait TemporaryFile: ReadFile {
    /// Writes all of `bytes` at `offset`.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Gives back the space of bytes that will not be read again, where the disk can.
    fn release(&self, range: Range<u64>);
}

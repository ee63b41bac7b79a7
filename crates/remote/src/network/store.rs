//! What a remote file system must offer. Its paths are absolute, in their shortest form, and UTF-8.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use spillfold_storage::{Kind, Rename, Status};

use super::draft::Files;

pub const DIRECTORY: Status = Status { kind: Kind::Directory, len: 0, version: 0 };

/// One name of a listing.
pub struct Entry<'a> {
    pub name: &'a str,
    pub status: Status,
    /// When a file was written, in seconds by the server's clock.
    pub modified: i64,
}

/// The steps of one bucket or cluster. Those named as in `Storage` do as it says.
pub trait Store: Send + Sync {
    /// The scheme and authority, spelled one way.
    fn root(&self) -> &str;

    /// What tells it from another with the same root.
    fn server(&self) -> &str;

    /// Where relative paths start.
    fn home(&self) -> &Path;

    fn status(&self, path: &Path) -> io::Result<Status>;

    fn list(&self, dir: &Path, each: &mut dyn FnMut(Entry<'_>)) -> io::Result<()>;

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>>;

    /// Creates a directory and its parents, unless it is there.
    fn create_dirs(&self, path: &Path) -> io::Result<()>;

    /// Writes an empty file, and any missing parents.
    fn touch(&self, path: &Path) -> io::Result<()>;

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Sends the local file or empty directory `name` of a result, still out of sight.
    fn upload(&self, result: &Files, name: &Path) -> io::Result<()>;

    /// Moves the remote file `from` to `name` in a result, without reading it.
    fn adopt(&self, result: &Files, from: &Path, name: &Path) -> io::Result<()>;

    /// Moves an uploaded result to its destination.
    fn publish(&self, result: &Files, how: Rename) -> io::Result<()>;

    /// Undoes whatever uploads of `name` and below have left outside the staged directory.
    fn discard(&self, result: &Files, name: &Path) -> io::Result<()>;
}

/// An open file.
pub trait Object: Send + Sync {
    /// Fills `buffer`, which is not empty, from `offset`.
    fn read<'a>(&'a self, buffer: &'a mut [u8], offset: u64) -> BoxFuture<'a, io::Result<()>>;

    /// Its length, if that is known without asking the server.
    fn known_len(&self) -> Option<u64>;

    /// The status of what has been read, without asking the server if that is known. Once any read
    /// has met another version of the file, it is never the first version's again.
    fn status(&self) -> io::Result<Status>;
}

pub fn check_text(path: &Path) -> io::Result<()> {
    let problem = || format!("the name {path:?} is not UTF-8, as a remote one must be");
    path.to_str().map(drop).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidFilename, problem()))
}

pub fn text(path: &Path) -> &str {
    path.to_str().expect("it has been checked")
}

/// A hash that is the same in every process of one program.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

//! Where a result goes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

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

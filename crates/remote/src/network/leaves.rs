//! Working on the files of a local tree side by side.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use spillfold_storage::open_file_limit;

use super::lock;

/// How many files are worked on at once. Most of the time of a small one is spent waiting.
const FILES_AT_ONCE: usize = 32;
/// How many of the process's descriptors there must be for each, which has a file, a note and its connections.
const DESCRIPTORS: usize = 16;

/// Calls `each` from several threads with the name of every file and empty directory at or below
/// `name`, where `place` says what path a name has. It stops at the first failure.
pub fn for_each_leaf(
    place: impl Fn(&Path) -> PathBuf,
    name: &Path,
    each: impl Fn(&Path) -> io::Result<()> + Sync,
) -> io::Result<()> {
    type Found<'a> = &'a mut dyn FnMut(PathBuf) -> io::Result<()>;
    fn walk(path: &Path, name: PathBuf, found: Found<'_>) -> io::Result<()> {
        let mut is_leaf = true;
        for entry in path.is_dir().then(|| path.read_dir()).transpose()?.into_iter().flatten() {
            let entry = entry?;
            is_leaf = false;
            walk(&entry.path(), name.join(entry.file_name()), found)?;
        }
        if is_leaf { found(name) } else { Ok(()) }
    }

    if !place(name).try_exists()? {
        return Ok(());
    }
    let (sender, receiver) = mpsc::sync_channel::<PathBuf>(0);
    let (receiver, failure) = (Mutex::new(receiver), Mutex::new(None));
    let next = || lock(&receiver).recv().ok();
    let work = || {
        while let Some(name) = next() {
            each(&name).unwrap_or_else(|error| _ = lock(&failure).get_or_insert(error));
        }
    };
    std::thread::scope(|scope| {
        let (sender, mut threads) = (sender, 0);
        walk(&place(name), name.into(), &mut |name| {
            lock(&failure).take().map_or(Ok(()), Err)?;
            if threads < (open_file_limit() / DESCRIPTORS).clamp(1, FILES_AT_ONCE) {
                threads += 1;
                scope.spawn(work);
            }
            sender.send(name).map_err(io::Error::other)
        })
    })?;
    lock(&failure).take().map_or(Ok(()), Err)
}

//! Making directories, and going through the files below them.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use spillfold_error::{Error, Result};
use spillfold_storage::{Kind, Status, Storage, if_found};

pub(crate) fn status_if_any(storage: &dyn Storage, path: &Path) -> io::Result<Option<Status>> {
    if_found(storage.status(path))
}

/// Creates `dir` and any missing parents, durably if asked.
pub fn create_dirs(storage: &dyn Storage, dir: &Path, durably: bool) -> io::Result<()> {
    let (None, Some(parent)) = (status_if_any(storage, dir)?, dir.parent()) else { return Ok(()) };
    create_dirs(storage, parent, durably)?;
    match storage.create_dir(dir) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if durably => storage.sync(parent),
        _ => Ok(()),
    }
}

/// Calls `each` with the path from `dir` of every file below it, in no order. `each` may move or
/// remove its file. It is no error if there is no `dir`.
pub fn for_each_file(
    storage: &dyn Storage,
    dir: &Path,
    each: &mut dyn FnMut(&Path) -> Result<()>,
) -> Result<()> {
    let mut unread = vec![PathBuf::new()];
    while let Some(inner) = unread.pop() {
        let (path, mut names) = (dir.join(&inner), Vec::new());
        match storage.list(&path, &mut |name| names.push(Box::<std::ffi::OsStr>::from(name))) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listed => listed.map_err(Error::io("list", &path))?,
        }
        for name in names.into_iter().map(|name| inner.join(&*name)) {
            let path = dir.join(&name);
            match storage.status(&path).map_err(Error::io("read", &path))?.kind {
                Kind::Directory => unread.push(name),
                _ => each(&name)?,
            }
        }
    }
    Ok(())
}

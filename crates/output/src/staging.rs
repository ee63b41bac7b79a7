//! All or nothing: a result is built beside its destination and renamed into place.
//!
//! ```text
//! .NAME.spillfold/      locked by its job, so a second job is refused and a dead job's is known
//!     new               the file or directory being written
//!     scratch           the files of tasks that run in other processes
//!     old               the earlier result, between the two steps of a replacement without exchange
//!     waste             that result while it is removed, so that no part of it is ever put back
//! ```

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, Result, lock};
use spillfold_storage::{Kind, Rename, SUCCESS, Stage, Storage, Uri};

use crate::tree::{create_dirs, status_if_any};

const NEW: &str = "new";
const OLD: &str = "old";

/// The most of a destination's name that fits in the staging directory's.
const LONGEST_NAME: usize = 200;

/// A job's claim on a destination. Dropping it removes whatever was not published.
pub struct Staging {
    storage: Arc<dyn Storage>,
    /// The destination as the user named it, and with its links followed.
    shown: PathBuf,
    destination: PathBuf,
    kind: Kind,
    overwrite: bool,
    dir: PathBuf,
    /// Held while publishing or cleaning up, and empty afterwards.
    claim: Mutex<Option<Box<dyn Send + Sync>>>,
}

impl Staging {
    /// Claims `path` for a file or a directory, after clearing away what a dead job left.
    pub(crate) fn claim(storage: Arc<dyn Storage>, path: &Path, kind: Kind, overwrite: bool) -> Result<Self> {
        let failure = || Error::io("create", path);
        let destination = storage.resolve(path).map_err(failure())?;
        let name = Uri::parse(&destination).map_or(&*destination, |uri| uri.path).file_name();
        let (Some(parent), Some(name)) = (destination.parent(), name) else {
            return Err(Error::OutputRefused { path: path.into(), reason: "name a path below it".into() });
        };
        let mut name = name.as_bytes().to_vec();
        if name.len() > LONGEST_NAME {
            name = format!("{:08x}", crc32fast::hash(&name)).into();
        }
        let dir = parent.join(OsString::from_vec([b".", &name[..], b".spillfold"].concat()));
        if kind == Kind::Directory {
            create_dirs(&*storage, parent, true).map_err(failure())?;
        }
        let stage = Stage { dir: &dir, name: NEW, destination: &destination };
        let claim = storage.claim_stage(stage).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::OutputBusy(path.into()),
            _ => failure()(error),
        })?;
        let claim = Mutex::new(Some(claim));
        let staging = Self { storage, shown: path.into(), destination, kind, overwrite, dir, claim };
        staging.recover().map_err(failure())?;
        staging.replaces()?;
        if kind == Kind::Directory {
            staging.storage.create_dir(&staging.path()).map_err(failure())?;
        }
        Ok(staging)
    }

    /// Where the result is built.
    pub fn path(&self) -> PathBuf {
        self.dir.join(NEW)
    }

    /// A path beside that, which is never published and goes with the claim.
    pub fn scratch(&self) -> PathBuf {
        self.dir.join("scratch")
    }

    /// Whether the result has a file of this name.
    pub fn has(&self, name: &Path) -> Result<bool> {
        let found = status_if_any(&*self.storage, &self.path().join(name));
        found.map(|found| found.is_some()).map_err(Error::io("write", &self.shown.join(name)))
    }

    /// Moves a finished file on the same file system into the result, under a `name` that is new there.
    pub fn adopt(&self, file: &Path, name: &Path) -> Result<()> {
        if self.has(name)? {
            return Err(Error::name_taken(name));
        }
        let (storage, target) = (&*self.storage, self.path().join(name));
        let parent = create_dirs(storage, target.parent().expect("it is in the result"), false);
        parent
            .and_then(|()| storage.rename(file, &target, Rename::Replace))
            .map_err(Error::io("write", &self.shown.join(name)))
    }

    /// Puts a file or directory that was built elsewhere on the same file system in the place of the empty result.
    pub fn adopt_whole(&self, result: &Path) -> Result<()> {
        self.storage.rename(result, &self.path(), Rename::Replace).map_err(Error::io("write", &self.shown))
    }

    /// Where the result will be.
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Puts back an earlier result that a replacement had moved aside, and empties the directory.
    fn recover(&self) -> io::Result<()> {
        let (storage, old, waste) = (&*self.storage, self.dir.join(OLD), self.dir.join("waste"));
        let exists = |path: &Path| status_if_any(storage, path).map(|found| found.is_some());
        if exists(&old)? && !exists(&self.destination)? {
            storage.rename(&old, &self.destination, Rename::Replace)?;
        }
        let (has_old, has_new) = (exists(&old)?, exists(&self.path())?);
        // What is removed may be a result, which must not come back in part after a power cut.
        if has_old || has_new {
            self.sync_parent()?;
        }
        if has_old {
            storage.rename(&old, &waste, Rename::Replace)?;
            storage.sync(&self.dir)?;
        }
        storage.remove(&waste)?;
        storage.remove(&self.path())
    }

    fn sync_parent(&self) -> io::Result<()> {
        self.storage.sync(self.destination.parent().expect("checked by claim"))
    }

    /// Whether something is at the destination, or an error if it may not be replaced.
    fn replaces(&self) -> Result<bool> {
        let failure = || Error::io("replace", &self.shown);
        let refuse =
            |reason: &str| Err(Error::OutputRefused { path: self.shown.clone(), reason: reason.into() });
        let Some(found) = status_if_any(&*self.storage, &self.destination).map_err(failure())? else {
            return Ok(false);
        };
        match (self.kind, found.kind) {
            (Kind::File, Kind::File) => Ok(true),
            (Kind::File, _) => refuse("it is a directory; name a file"),
            _ if !self.overwrite => Err(Error::OutputExists(self.shown.clone())),
            (_, Kind::Directory) => {
                let (mut empty, mut finished) = (true, false);
                let mut note =
                    |name: &std::ffi::OsStr| (empty, finished) = (false, finished || name == SUCCESS);
                self.storage.list(&self.destination, &mut note).map_err(failure())?;
                if empty || finished {
                    return Ok(true);
                }
                refuse(
                    "it has no _SUCCESS, so it may not be a job's output; remove it yourself or name another",
                )
            }
            _ => refuse("it is not a directory; remove it yourself or name another"),
        }
    }

    /// Makes the result durable, then visible.
    pub(crate) fn publish(&self) -> Result<()> {
        let (storage, new, failure) = (&*self.storage, self.path(), || Error::io("write", &self.shown));
        if self.kind == Kind::Directory {
            storage.append(&new.join(SUCCESS)).and_then(|(mut file, _)| file.flush()).map_err(failure())?;
        }
        storage.sync_tree(&new).map_err(failure())?;
        let claim = lock(&self.claim);
        if claim.is_none() {
            return Err(Error::Cancelled);
        }
        let replaces = self.replaces()?;
        if replaces {
            storage.copy_permissions(&self.destination, &new).map_err(failure())?;
        }
        let how = match self.kind {
            Kind::File => Rename::Replace,
            _ if replaces => Rename::Exchange,
            _ => Rename::NoReplace,
        };
        match storage.rename(&new, &self.destination, how) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.publish_in_two_steps(replaces),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::OutputExists(self.shown.clone()));
            }
            renamed => renamed,
        }
        .and_then(|()| self.sync_parent())
        .map_err(failure())
    }

    /// A plain rename replaces no directory that holds anything, so nothing can be lost to a race.
    fn publish_in_two_steps(&self, replaces: bool) -> io::Result<()> {
        if replaces {
            // The place where the next job would look for the earlier result must outlast a power cut.
            self.sync_parent()?;
            self.storage.rename(&self.destination, &self.dir.join(OLD), Rename::Replace)?;
            self.storage.sync(&self.dir)?;
        }
        self.storage.rename(&self.path(), &self.destination, Rename::Replace)
    }

    /// Removes what has not been published, and gives up the claim. Any thread may call it at any time.
    pub fn abandon(&self) {
        let mut claim = lock(&self.claim);
        // A task that is still running may add a file. What stays, the next job removes.
        for _ in 0..3 {
            if claim.is_some() && self.recover().and_then(|()| self.storage.remove(&self.dir)).is_ok() {
                break;
            }
        }
        *claim = None;
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.abandon();
    }
}

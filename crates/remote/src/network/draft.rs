//! A remote result while it is built on the local disk.
//!
//! ```text
//! TEMP/spillfold-HASH/   locked by its job; the hash is of the user and the destination
//!     lease              the name of that job's lease, so that the next need not wait for it to expire
//!     files              the result: a file or a directory
//!     adopted            an empty file for each of those that is on the server, and only a hole here
//!     uploads            for each of its files, what the store must remember of the upload
//! ```
//!
//! Lists of files stay on disk, so a result may have any number of them.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spillfold_error::{Error, USE_TEMPORARY_FILE};
use spillfold_storage::{Local, Stage, Storage, if_found};

use super::lease::{self, Lease};
use super::store::{Store, fingerprint};

/// Where the files of a result are. A file's name is its path inside the result, which may be empty.
pub struct Files {
    /// The claimed directory, the result's place in it, and where it will go. All are remote.
    pub dir: PathBuf,
    pub staged: PathBuf,
    pub destination: PathBuf,
    home: PathBuf,
}

/// As `join`, which would add a slash for an empty name.
pub fn below(base: &Path, name: &Path) -> PathBuf {
    base.iter().chain(name).collect()
}

pub fn create_with_parents(path: &Path) -> io::Result<fs::File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create(path)
}

impl Files {
    /// The local file `name`.
    pub fn local(&self, name: &Path) -> PathBuf {
        below(&self.home.join("files"), name)
    }

    /// What is there if it was adopted.
    pub fn adopted(&self, name: &Path) -> PathBuf {
        below(&self.home.join("adopted"), name)
    }

    /// The local place for a note on its upload.
    pub fn note(&self, name: &Path) -> PathBuf {
        below(&self.home.join("uploads"), name)
    }
}

/// A claimed result. Dropping it clears away whatever was not published.
pub struct Draft {
    pub lease: Lease,
    pub site: Site,
}

/// A draft without its lease.
pub struct Site {
    pub files: Files,
    pub store: Arc<dyn Store>,
    _lock: Box<dyn Send + Sync>,
}

impl Draft {
    pub fn claim(store: Arc<dyn Store>, stage: Stage<'_>, temp_dir: &Path) -> io::Result<Self> {
        let locally = |error: io::Error| match error.kind() {
            ErrorKind::WouldBlock => error,
            _ => io::Error::other(Error::io(USE_TEMPORARY_FILE, temp_dir)(error)),
        };
        let identity = (rustix::process::geteuid().as_raw(), store.server(), store.root(), stage.dir);
        let home = std::path::absolute(temp_dir.join(format!("spillfold-{:016x}", fingerprint(identity))))?;
        let _lock = Local.claim_dir(&home).map_err(locally)?;
        let (dir, destination) = (stage.dir.to_owned(), stage.destination.to_owned());
        let files = Files { staged: dir.join(stage.name), dir, destination, home };
        let (site, name) = (Site { files, store, _lock }, lease::new_name());
        site.clear()?;
        fs::write(site.files.home.join("lease"), &name).map_err(locally)?;
        Ok(Self { lease: Lease::take(site.store.clone(), stage.dir, &name)?, site })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.lease.end();
    }
}

impl Site {
    /// Removes the local file or directory `name`, and what has been uploaded of it.
    pub fn remove(&self, name: &Path) -> io::Result<()> {
        Local.remove(&self.files.local(name))?;
        Local.remove(&self.files.adopted(name))?;
        self.store.discard(&self.files, name)?;
        Local.remove(&self.files.note(name))
    }

    /// Undoes what the last job here has done, whether it is this one or a dead one.
    fn clear(&self) -> io::Result<()> {
        self.remove(Path::new(""))?;
        let record = self.files.home.join("lease");
        match if_found(fs::read_to_string(&record))?.filter(|name| !name.is_empty()) {
            Some(name) => self.store.remove(&self.files.dir.join(name)).and_then(|()| Local.remove(&record)),
            None => Ok(()),
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // If the server is gone, the notes stay for the next job, which can then finish this.
        if self.clear().is_ok() {
            let _ = Local.remove(&self.files.home);
        }
    }
}

//! A claim on a remote directory, which has no locks that die with their process.
//!
//! Each job that wants the directory writes an empty file `lock-RANDOM` there, and then lists it.
//! Of two that do so at once, at least one sees the other and gives way. The holder writes its file
//! again every few seconds, so one that has grown old by the server's clock belongs to a dead job.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use spillfold_storage::if_found;

use super::lock;
use super::store::Store;

const PREFIX: &str = "lock-";
const RENEWAL: Duration = Duration::from_secs(10);
/// The holder trusts a renewal for half of this.
const EXPIRY: Duration = Duration::from_secs(120);

pub struct Lease {
    holder: Arc<Holder>,
    /// Dropping it ends the thread that renews.
    _stop: Sender<()>,
}

struct Holder {
    store: Arc<dyn Store>,
    file: PathBuf,
    /// When the last renewal began, while the lease is held. This clock runs on while the machine sleeps.
    renewed: Mutex<Option<SystemTime>>,
}

/// A name for [`Lease::take`].
pub fn new_name() -> String {
    format!("{PREFIX}{:016x}", fastrand::u64(..) ^ u64::from(std::process::id()))
}

impl Lease {
    /// Claims `dir` under `name`, or fails with `WouldBlock`.
    pub fn take(store: Arc<dyn Store>, dir: &Path, name: &str) -> io::Result<Self> {
        let (file, renewed) = (dir.join(name), Mutex::new(Some(SystemTime::now())));
        store.touch(&file)?;
        let mut locks = Vec::new();
        store.list(dir, &mut |entry| {
            locks.extend(entry.name.starts_with(PREFIX).then(|| (entry.name.to_owned(), entry.modified)));
        })?;
        // Its own is gone if the last holder has just removed the directory.
        let (_, now) = locks
            .swap_remove(locks.iter().position(|(other, _)| other == name).ok_or(ErrorKind::WouldBlock)?);
        if locks.iter().any(|(_, modified)| now - modified < EXPIRY.as_secs() as i64) {
            return Err(ErrorKind::WouldBlock.into());
        }
        locks.iter().try_for_each(|(dead, _)| store.remove(&dir.join(dead)))?;

        let (holder, (stop, stopped)) = (Arc::new(Holder { store, file, renewed }), mpsc::channel());
        let renewing = holder.clone();
        std::thread::Builder::new().name("spillfold-lease".into()).spawn(move || {
            while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                // A failure matters only if it lasts, and then the job's next step meets it.
                let _ = renewing.renew_after(Duration::ZERO);
            }
        })?;
        Ok(Self { holder, _stop: stop })
    }

    /// Fails unless no other job can have taken the directory.
    pub fn confirm(&self) -> io::Result<()> {
        self.holder.renew_after(EXPIRY / 2)
    }

    /// As [`confirm`](Self::confirm), by asking the server in any case.
    pub fn renew(&self) -> io::Result<()> {
        self.holder.renew_after(Duration::ZERO)
    }

    /// Writes the file no more, so that it can be removed for good.
    pub fn end(&self) {
        *lock(&self.holder.renewed) = None;
    }
}

impl Holder {
    fn renew_after(&self, age: Duration) -> io::Result<()> {
        let (mut renewed, now) = (lock(&self.renewed), SystemTime::now());
        if renewed.is_some_and(|then| then.elapsed().is_ok_and(|elapsed| elapsed < age)) {
            return Ok(());
        }
        if renewed.is_none() || if_found(self.store.status(&self.file))?.is_none() {
            *renewed = None;
            return Err(io::Error::other(
                "this job has lost its claim on it, perhaps to another; run it again",
            ));
        }
        self.store.touch(&self.file)?;
        *renewed = Some(now);
        Ok(())
    }
}

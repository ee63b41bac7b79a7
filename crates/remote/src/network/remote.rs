//! A store as a file system, with the drafts of its results laid over it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use spillfold_error::{Error, USE_TEMPORARY_FILE};
use spillfold_storage::{Kind, Local, ReadFile, Rename, Stage, Status, Storage, TemporaryFile, if_found};

use super::draft::{Draft, create_with_parents};
use super::leaves::for_each_leaf;
use super::link::Link;
use super::reader::{Reader, Stream};
use super::store::{Store, check_text};
use super::{Shared, lock};
use crate::Options;

/// One bucket or cluster. Every path but that given to `resolve` has been through `resolve`.
pub struct Remote {
    pub store: Arc<dyn Store>,
    pub link: Arc<Link>,
    pub shared: Arc<Shared>,
    pub options: Options,
}

/// A path in a result that is being built.
struct Drafted<'a> {
    draft: Arc<Draft>,
    name: &'a Path,
    local: PathBuf,
}

fn only_results() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "a remote file can be written only as part of a job's output")
}

impl Remote {
    /// The innermost draft whose claimed directory holds `path`.
    fn claim_on(&self, path: &Path) -> Option<Arc<Draft>> {
        let drafts: Vec<_> = lock(&self.shared.drafts).iter().filter_map(Weak::upgrade).collect();
        let holds = |draft: &Arc<Draft>| {
            draft.site.store.root() == self.store.root() && path.starts_with(&draft.site.files.dir)
        };
        drafts.into_iter().filter(holds).max_by_key(|draft| draft.site.files.dir.as_os_str().len())
    }

    fn drafted<'a>(&self, path: &'a Path) -> Option<Drafted<'a>> {
        let draft = self.claim_on(path)?;
        let name = path.strip_prefix(&draft.site.files.staged).ok()?;
        Some(Drafted { local: draft.site.files.local(name), name, draft })
    }

    /// The local file or directory that stands for `path`, if there is one.
    fn local_copy(&self, path: &Path) -> Option<PathBuf> {
        self.drafted(path).map(|found| found.local).filter(|local| local.exists())
    }

    /// Fails if `path` is in a directory that another job may have taken over.
    fn confirm(&self, path: &Path) -> io::Result<()> {
        self.claim_on(path).map_or(Ok(()), |draft| draft.lease.confirm())
    }

    /// The bytes of an adopted file are not here, and on S3 nowhere in reach until they are published.
    fn refuse_adopted(&self, path: &Path) -> io::Result<()> {
        if self.drafted(path).is_some_and(|found| found.draft.site.files.adopted(found.name).exists()) {
            let problem = "a file that was moved into a remote result can only be replaced or removed";
            return Err(io::Error::new(ErrorKind::Unsupported, problem));
        }
        Ok(())
    }

    fn adopt(&self, from: &Path, Drafted { draft, name, local }: Drafted<'_>, how: Rename) -> io::Result<()> {
        let (site, status) = (&draft.site, self.store.status(from)?);
        match how {
            _ if status.kind != Kind::File || how == Rename::Exchange => {
                return Err(ErrorKind::Unsupported.into());
            }
            Rename::NoReplace if local.exists() => return Err(ErrorKind::AlreadyExists.into()),
            _ if local.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            _ => site.remove(name)?,
        }
        site.store.adopt(&site.files, from, name)?;
        // A file with a hole of the right size keeps the name taken, and answers for its status.
        create_with_parents(&site.files.adopted(name))?;
        create_with_parents(&local)?.set_len(status.len)
    }
}

/// A file of a draft, whose failures are those of the temporary directory.
struct DraftFile {
    file: Box<dyn Write + Send>,
    temp_dir: PathBuf,
}

impl Write for DraftFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let locally = Error::io(USE_TEMPORARY_FILE, &self.temp_dir);
        self.file.write(bytes).map_err(|error| io::Error::new(error.kind(), locally(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Storage for Remote {
    fn status(&self, path: &Path) -> io::Result<Status> {
        self.local_copy(path).map_or_else(|| self.store.status(path), |local| Local.status(&local))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let mut resolved = PathBuf::new();
        for component in self.store.home().join(path).components() {
            match component {
                Component::ParentDir => _ = resolved.pop(),
                component => resolved.push(component),
            }
        }
        check_text(&resolved)?;
        Ok(resolved)
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        self.list_statuses(dir, &mut |name, _| each(name))
    }

    fn list_statuses(&self, dir: &Path, each: &mut dyn FnMut(&OsStr, Option<Status>)) -> io::Result<()> {
        let Some(local) = self.local_copy(dir) else {
            return self.store.list(dir, &mut |entry| each(entry.name.as_ref(), Some(entry.status)));
        };
        Local.list_statuses(&local, each)?;
        let remote = self.store.list(dir, &mut |entry| {
            if local.join(entry.name).symlink_metadata().is_err() {
                each(entry.name.as_ref(), Some(entry.status));
            }
        });
        if_found(remote).map(drop)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        self.refuse_adopted(path)?;
        match self.local_copy(path) {
            Some(local) => Local.open(&local),
            None => Ok(Box::new(Reader::new(self.store.open(path)?, self.link.clone()))),
        }
    }

    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(Stream::new(self.open(path)?)?))
    }

    fn append(&self, path: &Path) -> io::Result<(Box<dyn Write + Send>, u64)> {
        self.refuse_adopted(path)?;
        let (file, len) = Local.append(&self.local_path(path)?)?;
        Ok((Box::new(DraftFile { file, temp_dir: self.options.temp_dir.clone() }), len))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        match self.drafted(path) {
            Some(found) => Local.create_dir(&found.local),
            None if if_found(self.store.status(path))?.is_some() => Err(ErrorKind::AlreadyExists.into()),
            // Other processes may look for it, and S3 has no empty directories.
            None if self.claim_on(path).is_some() => self.store.touch(&path.join(".keep")),
            None => self.store.create_dirs(path),
        }
    }

    fn claim_dir(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Err(only_results())
    }

    fn claim_stage(&self, stage: Stage<'_>) -> io::Result<Box<dyn Send + Sync>> {
        let draft = Arc::new(Draft::claim(self.store.clone(), stage, &self.options.temp_dir)?);
        let mut drafts = lock(&self.shared.drafts);
        drafts.retain(|draft| draft.strong_count() > 0);
        drafts.push(Arc::downgrade(&draft));
        Ok(Box::new(draft))
    }

    fn local_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.drafted(path).map(|found| found.local).ok_or_else(only_results)
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.store.copy_permissions(from, to)
    }

    fn sync(&self, _: &Path) -> io::Result<()> {
        // A server has made a step durable when it answers.
        Ok(())
    }

    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        let Some(Drafted { draft, name, .. }) = self.drafted(dir) else { return Ok(()) };
        let (files, store) = (&draft.site.files, &draft.site.store);
        for_each_leaf(
            |name| files.local(name),
            name,
            |name| {
                check_text(name)?;
                self.link.check()?;
                draft.lease.confirm()?;
                if files.adopted(name).is_file() { Ok(()) } else { store.upload(files, name) }
            },
        )
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        self.confirm(from).and_then(|()| self.confirm(to))?;
        match (self.drafted(from).filter(|found| found.local.exists()), self.drafted(to)) {
            (Some(Drafted { draft, name, local }), _) if name.as_os_str().is_empty() => {
                if to != draft.site.files.destination {
                    return Err(ErrorKind::Unsupported.into());
                }
                draft.lease.renew()?;
                draft.site.store.publish(&draft.site.files, how)?;
                Local.remove(&local)
            }
            (Some(source), Some(target)) => {
                self.refuse_adopted(from).and_then(|()| self.refuse_adopted(to))?;
                Local.rename(&source.local, &target.local, how)
            }
            (Some(_), None) => Err(ErrorKind::Unsupported.into()),
            (None, Some(to)) => self.adopt(from, to, how),
            (None, None) => self.store.rename(from, to, how),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.confirm(path)?;
        if let Some(Drafted { draft, name, .. }) = self.drafted(path) {
            draft.site.remove(name)?;
        } else if let Some(draft) = self.claim_on(path).filter(|draft| draft.site.files.dir == path) {
            draft.lease.end();
        }
        self.store.remove(path)
    }

    fn temporary(&self, dir: &Path) -> io::Result<Box<dyn TemporaryFile>> {
        Local.temporary(dir)
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        Local.free_space(dir)
    }
}

//! The machine's own file systems.

mod uncached;

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Advice, CWD, FallocateFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::process::{Resource, geteuid, getrlimit};

use crate::{Kind, ReadFile, Rename, Status, Storage, TemporaryFile};
use uncached::Uncached;

/// Write-back starts after this many bytes, so that the last sync finds little left to do.
const WRITE_BACK_STEP: u64 = 8 << 20;

/// Past this many entries, one sync of the whole file system is quicker than one for each.
const MOST_SINGLE_SYNCS: usize = 64;

/// The machine's own file systems.
#[derive(Clone, Copy, Debug, Default)]
pub struct Local;

/// How many files this process may have open.
pub fn open_file_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Standard input, read as [`Storage::open_stream`] reads, and its [version](Status::version).
pub fn standard_input() -> (Box<dyn Read + Send>, u64) {
    // With the usual 64 KiB, the two ends of a pipe spend their time waking each other.
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdin(), 1 << 20);
    (Box::new(Impatient(io::stdin())), rustix::fs::fstat(io::stdin()).map_or(0, |status| status.st_ino))
}

/// Gives up each wait after a moment, so that a job on a silent pipe can still be stopped.
struct Impatient<F>(F);

impl<F: AsFd> Read for Impatient<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let patience = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        match rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&patience))? {
            0 => Err(ErrorKind::Interrupted.into()),
            _ => Ok(rustix::io::read(&self.0, buffer)?),
        }
    }
}

fn status_of(metadata: Metadata) -> Status {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Directory,
        _ => Kind::Stream,
    };
    let modified =
        (metadata.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec() as u64);
    Status {
        kind,
        len: metadata.len(),
        version: if kind == Kind::Stream {
            metadata.ino()
        } else {
            modified ^ metadata.ino().rotate_left(32)
        },
    }
}

impl Storage for Local {
    fn status(&self, path: &Path) -> io::Result<Status> {
        fs::metadata(path).map(status_of)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let path = std::path::absolute(path)?;
        match (fs::canonicalize(&path), path.parent(), path.file_name()) {
            (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
                match fs::read_link(&path) {
                    Ok(dangling) => self.resolve(&parent.join(dangling)),
                    Err(_) => Ok(self.resolve(parent)?.join(name)),
                }
            }
            (resolved, ..) => resolved,
        }
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        fs::read_dir(dir)?.try_for_each(|entry| entry.map(|entry| each(&entry.file_name())))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn is_near(&self, _: &Path) -> bool {
        true
    }

    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(Impatient(File::open(path)?)))
    }

    fn append(&self, path: &Path) -> io::Result<(Box<dyn Write + Send>, u64)> {
        let file = OpenOptions::new().append(true).create(true).open(path)?;
        let len = file.metadata()?.len();
        Ok((Box::new(Appender { file, len, written_back: len }), len))
    }

    fn append_uncached(&self, path: &Path, memory: usize) -> io::Result<Box<dyn Write + Send>> {
        let file = OpenOptions::new().append(true).open(path)?;
        let len = file.metadata()?.len();
        Ok(Box::new(Uncached::new(file, len, memory)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn claim_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        // The last holder removes the directory before it lets go, so any step may find it gone.
        loop {
            match DirBuilder::new().mode(0o700).create(path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let dir = match rustix::fs::open(path, flags, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                opened => File::from(opened?),
            };
            dir.try_lock()?;
            let locked = dir.metadata()?;
            if !fs::symlink_metadata(path).is_ok_and(|named| named.ino() == locked.ino()) {
                continue;
            }
            // In a shared directory, another user could have laid it out for us.
            if locked.uid() != geteuid().as_raw() && shared(path.parent().unwrap_or(path)) {
                return Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"));
            }
            return Ok(Box::new(dir));
        }
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        let old = fs::metadata(from)?;
        // Only root may give a file away, but anyone may keep a group that they are in.
        let _ = std::os::unix::fs::chown(to, Some(old.uid()), Some(old.gid()))
            .or_else(|_| std::os::unix::fs::chown(to, None, Some(old.gid())));
        fs::set_permissions(to, old.permissions())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        let (mut paths, mut next) = (vec![dir.to_owned()], 0);
        while let Some(path) = paths.get(next).cloned() {
            if path.is_dir() {
                for entry in fs::read_dir(path)?.take(MOST_SINGLE_SYNCS) {
                    paths.push(entry?.path());
                }
            }
            if paths.len() > MOST_SINGLE_SYNCS {
                return Ok(rustix::fs::syncfs(File::open(dir)?)?);
            }
            next += 1;
        }
        paths.iter().rev().try_for_each(|path| self.sync(path))
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let flags = match how {
            Rename::Replace => return fs::rename(from, to),
            Rename::NoReplace => RenameFlags::NOREPLACE,
            Rename::Exchange => RenameFlags::EXCHANGE,
        };
        rustix::fs::renameat_with(CWD, from, CWD, to, flags).map_err(|errno| match errno {
            Errno::INVAL | Errno::NOSYS | Errno::NOTSUP => ErrorKind::Unsupported.into(),
            _ => errno.into(),
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => fs::remove_dir_all(path),
            Ok(_) => fs::remove_file(path),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn temporary(&self, dir: &Path) -> io::Result<Box<dyn TemporaryFile>> {
        Ok(Box::new(tempfile::tempfile_in(dir)?))
    }

    fn edit(&self, path: &Path, len: u64) -> io::Result<Box<dyn TemporaryFile>> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        // On ext4, a file that has been cut to nothing is written out when it is closed.
        if file.metadata()?.len() != len {
            file.set_len(len)?;
        }
        Ok(Box::new(file))
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(dir)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

/// Whether `dir` is sticky, as `/tmp` is.
fn shared(dir: &Path) -> bool {
    fs::metadata(dir).is_ok_and(|dir| dir.mode() & Mode::SVTX.bits() != 0)
}

impl ReadFile for File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn status(&self) -> io::Result<Status> {
        self.metadata().map(status_of)
    }

    fn will_not_read(&self, len: u64) {
        NonZero::new(len)
            .into_iter()
            .for_each(|len| _ = rustix::fs::fadvise(self, 0, Some(len), Advice::DontNeed));
    }
}

impl TemporaryFile for File {
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn release(&self, range: Range<u64>) {
        // Where holes are not supported, the space comes back when the file is closed.
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(self, hole, range.start, range.end.saturating_sub(range.start));
    }
}

struct Appender {
    file: File,
    len: u64,
    written_back: u64,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.len += count as u64;
        if self.len - self.written_back >= WRITE_BACK_STEP {
            // On dirty pages this advice starts write-back and returns. The sync reports any failure.
            let len = NonZero::new(self.len - self.written_back);
            let _ = rustix::fs::fadvise(&self.file, self.written_back, len, Advice::DontNeed);
            self.written_back = self.len;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! The files of a result, of which only a few are open at once.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::Builder;

use spillfold_codec::{Codec, MEMBER_SIZE};
use spillfold_error::{Error, Result, lock};
use spillfold_storage::Storage;

use crate::tree::create_dirs;
use crate::{Claim, Staging};

/// How many files stay open between writes.
const MOST_IDLE_FILES: usize = 8;
/// A file that has had this much since it was opened goes on past the system's cache, if no other is doing so.
const LARGE_FILE: usize = 16 << 20;

/// A file of the result. A destination that is a single file or writer has only one, whatever its name.
#[derive(Clone, Copy, Debug)]
pub struct FileSpec<'a> {
    /// Its path inside the output directory.
    pub name: &'a str,
    /// What it starts with.
    pub header: &'a [u8],
    /// How it is compressed.
    pub codec: Option<Codec>,
}

/// The side of an [`Output`] that tasks see.
pub trait Append: Sync {
    /// Whether the result can have several files.
    fn is_directory(&self) -> bool;

    /// The claim on the destination, unless it is written to directly.
    fn staging(&self) -> Option<&Arc<Staging>>;

    /// Whether a file of this name has been begun.
    fn has(&self, name: &Path) -> Result<bool> {
        self.staging().map_or(Ok(false), |staging| staging.has(name))
    }

    /// Appends to a file, creating it if this is the first time.
    fn append(&self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()>;
}

/// A result that is being written. Different files may be written at once, but each by one task at a time.
pub struct Output<'a> {
    storage: Arc<dyn Storage>,
    /// The destination, for messages.
    shown: PathBuf,
    is_directory: bool,
    /// How many members are compressed at once.
    width: usize,
    /// Open files that nobody is writing to, the longest idle first. It is dropped before the staging.
    idle: Mutex<VecDeque<OpenFile<'a>>>,
    /// One writer compresses at a time, on all threads, which bounds the memory of compression.
    compressing: Mutex<()>,
    staging: Option<Arc<Staging>>,
    written: AtomicU64,
    /// The memory for writing past the system's cache, while no file has it.
    uncached_memory: AtomicUsize,
}

struct OpenFile<'a> {
    name: String,
    writer: Box<dyn Write + Send + 'a>,
    codec: Option<Codec>,
    /// Whether the header has been taken, and whether any byte has been stored.
    begun: bool,
    stored: bool,
    /// What it has had since it was opened, and the memory that it has taken to pass the cache.
    written: usize,
    uncached_memory: usize,
    /// Bytes that wait to be compressed.
    plain: Vec<u8>,
}

impl<'a> OpenFile<'a> {
    /// A file that has `len` bytes already.
    fn new(name: &str, writer: Box<dyn Write + Send + 'a>, codec: Option<Codec>, len: u64) -> Self {
        let (name, begun, plain) = (name.into(), len > 0, Vec::new());
        Self { name, writer, codec, begun, stored: begun, written: 0, uncached_memory: 0, plain }
    }
}

impl<'a> Output<'a> {
    /// Starts on a result.
    pub fn new(Claim { storage, shown, staging, writer }: Claim<'a>) -> Self {
        let only = writer.map(|writer| OpenFile::new("", writer, Codec::of(&shown), 0));
        let (is_directory, idle) = (only.is_none(), Mutex::new(only.into_iter().collect()));
        Self {
            storage,
            shown,
            is_directory,
            width: 1,
            idle,
            compressing: Mutex::new(()),
            staging,
            written: 0.into(),
            uncached_memory: 0.into(),
        }
    }

    /// Goes on with the files in `dir`, which a commit completes but does not publish.
    pub fn unstaged(storage: Arc<dyn Storage>, dir: PathBuf) -> Self {
        Self::new(Claim { storage, shown: dir, staging: None, writer: None })
    }

    /// How a destination that is a single file is compressed.
    pub fn own_codec(&self) -> Option<Codec> {
        Codec::of(&self.shown).filter(|_| !self.is_directory)
    }

    /// Compresses on up to `threads` threads, as far as `memory` allows. Returns the memory that this takes.
    pub fn allow_compression(&mut self, codec: Codec, threads: usize, memory: usize) -> usize {
        // A member waits, is compressed and is written; in a directory, idle files hold as much again.
        let each = codec.encoder_memory() + MEMBER_SIZE * if self.is_directory { 5 } else { 3 };
        self.width = (memory / each).clamp(1, threads);
        self.width * each
    }

    /// Lets one large file at a time be written past the system's cache, through `memory`. Returns what that takes.
    pub fn allow_uncached(&mut self, memory: usize) -> usize {
        let is_on_disk = self.staging.as_ref().is_some_and(|staging| self.storage.is_near(&staging.path()));
        *self.uncached_memory.get_mut() = if is_on_disk { memory } else { 0 };
        *self.uncached_memory.get_mut()
    }

    fn path_of(&self, name: &str) -> PathBuf {
        let root = self.staging.as_ref().map_or_else(|| self.shown.clone(), |staging| staging.path());
        if self.is_directory { root.join(name) } else { root }
    }

    fn open(&self, spec: FileSpec<'_>) -> io::Result<OpenFile<'a>> {
        if !self.is_directory {
            return Err(io::Error::other("an earlier write failed"));
        }
        let path = self.path_of(spec.name);
        if let Some(parent) = path.parent().filter(|_| spec.name.contains('/')) {
            create_dirs(&*self.storage, parent, false)?;
        }
        let (writer, len) = self.storage.append(&path)?;
        Ok(OpenFile::new(spec.name, writer, spec.codec, len))
    }

    fn write(&self, file: &mut OpenFile<'_>, mut bytes: &[u8]) -> io::Result<()> {
        let Some(codec) = file.codec else { return self.store(file, bytes) };
        let full = self.width * MEMBER_SIZE;
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(full - file.plain.len()));
            if file.plain.len() + now.len() > MEMBER_SIZE / 4 {
                file.plain.reserve_exact(full - file.plain.len());
            }
            file.plain.extend_from_slice(now);
            bytes = later;
            if file.plain.len() == full {
                self.compress(file, codec)?;
            }
        }
        Ok(())
    }

    /// Stores the waiting bytes as members of a fixed size, so that threads change nothing in the file.
    fn compress(&self, file: &mut OpenFile<'_>, codec: Codec) -> io::Result<()> {
        let member = |plain: &[u8]| {
            let mut packed = Vec::with_capacity(plain.len() + plain.len() / 64 + 1024);
            codec.compress(plain, &mut packed).map(|()| packed)
        };
        let (first, rest) = file.plain.split_at(file.plain.len().min(MEMBER_SIZE));
        let members: io::Result<Vec<Vec<u8>>> = std::thread::scope(|scope| {
            let start = |plain| (plain, Builder::new().spawn_scoped(scope, move || member(plain)));
            let others: Vec<_> = rest.chunks(MEMBER_SIZE).map(start).collect();
            let others = others.into_iter().map(|(plain, thread)| match thread {
                Ok(thread) => thread.join().expect("encoders do not panic"),
                Err(_refused) => member(plain),
            });
            [member(first)].into_iter().chain(others).collect()
        });
        file.plain.clear();
        members?.iter().try_for_each(|packed| self.store(file, packed))
    }

    fn store(&self, file: &mut OpenFile<'_>, bytes: &[u8]) -> io::Result<()> {
        file.stored |= !bytes.is_empty();
        self.written.fetch_add(bytes.len() as u64, Relaxed);
        file.written += bytes.len();
        if file.written > LARGE_FILE
            && let memory @ 1.. = self.uncached_memory.swap(0, Relaxed)
        {
            file.writer.flush()?;
            // It is only quicker, so where it cannot be had, nobody asks again.
            if let Ok(writer) = self.storage.append_uncached(&self.path_of(&file.name), memory) {
                (file.writer, file.uncached_memory) = (writer, memory);
            }
        }
        file.writer.write_all(bytes)
    }

    /// Makes `file` idle, and closes those that have been idle longest if there are too many.
    fn put_back(&self, file: OpenFile<'a>) -> Result<()> {
        // Files are closed under the lock, so that nobody opens one again before it is complete.
        let mut idle = lock(&self.idle);
        idle.push_back(file);
        let waiting =
            |idle: &VecDeque<OpenFile>| idle.iter().map(|file| file.plain.capacity()).sum::<usize>();
        while idle.len() > MOST_IDLE_FILES || idle.len() > 1 && waiting(&idle) > 2 * self.width * MEMBER_SIZE
        {
            self.close(idle.pop_front().expect("there are several"))?;
        }
        Ok(())
    }

    fn close(&self, mut file: OpenFile<'_>) -> Result<()> {
        // Even nothing needs a member: an empty file is not a valid compressed one.
        let last = file.codec.filter(|_| !file.plain.is_empty() || !file.stored);
        let compressed = last.map_or(Ok(()), |codec| self.compress(&mut file, codec));
        compressed.and_then(|()| file.writer.flush()).map_err(self.failure(&file.name))?;
        drop(file.writer);
        self.uncached_memory.fetch_add(file.uncached_memory, Relaxed);
        Ok(())
    }

    fn failure(&self, name: &str) -> impl FnOnce(io::Error) -> Error {
        move |error| {
            let path = if name.is_empty() { self.shown.clone() } else { self.shown.join(name) };
            Error::io("write", &path)(error)
        }
    }

    /// Completes every file. Returns the bytes stored.
    pub fn close_files(&self) -> Result<u64> {
        let files = std::mem::take(&mut *lock(&self.idle));
        files.into_iter().try_for_each(|file| self.close(file))?;
        Ok(self.written.load(Relaxed))
    }

    /// Completes every file and publishes the result. Returns the bytes stored.
    pub fn commit(self) -> Result<u64> {
        let written = self.close_files()?;
        self.staging.as_ref().map_or(Ok(()), |staging| staging.publish()).map(|()| written)
    }
}

impl Append for Output<'_> {
    fn is_directory(&self) -> bool {
        self.is_directory
    }

    fn staging(&self) -> Option<&Arc<Staging>> {
        self.staging.as_ref()
    }

    fn append(&self, spec: FileSpec<'_>, bytes: &[u8]) -> Result<()> {
        let name = if self.is_directory { spec.name } else { "" };
        let _turn = spec.codec.filter(|_| self.is_directory).map(|_| lock(&self.compressing));
        let mut idle = lock(&self.idle);
        let found = idle.iter().rposition(|file| file.name == name).and_then(|index| idle.remove(index));
        drop(idle);
        let mut file = found.map_or_else(|| self.open(spec), Ok).map_err(self.failure(name))?;
        let header = if std::mem::replace(&mut file.begun, true) { &[] } else { spec.header };
        self.write(&mut file, header)
            .and_then(|()| self.write(&mut file, bytes))
            .map_err(self.failure(name))?;
        self.put_back(file)
    }
}

//! A job's temporary space.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use spillfold_error::{Error, Result, USE_TEMPORARY_FILE, lock};
use spillfold_memory::system;
use spillfold_storage::{Storage, TemporaryFile};

/// When spilled blocks are compressed. One that does not shrink is always stored as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// When the spill will outgrow the page cache or the disk. Until then, copying is quicker.
    #[default]
    Auto,
    /// Always.
    Lz4,
    /// Never.
    None,
}

impl FromStr for Compression {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "lz4" => Ok(Self::Lz4),
            "none" => Ok(Self::None),
            _ => Err("choose auto, lz4 or none"),
        }
    }
}

/// What a job has spilled so far.
#[derive(Debug, Default)]
pub struct SpillCounts {
    /// Runs written, by map tasks and by merges.
    pub runs: AtomicU64,
    /// Bytes written, after compression.
    pub bytes: AtomicU64,
    /// Bytes on disk now.
    pub held: AtomicU64,
    /// The most bytes on disk at once.
    pub peak: AtomicU64,
}

/// The temporary files of one job. It opens none until something is spilled.
pub struct Spills {
    storage: Arc<dyn Storage>,
    dir: PathBuf,
    compression: Compression,
    /// How many bytes are written at once.
    pub(crate) write_size: usize,
    /// Files that no run is being written to, with their lengths. Runs share files, so that the
    /// number open follows the number of writers, not of runs.
    idle: Mutex<Vec<(Weak<dyn TemporaryFile>, u64)>>,
    /// How much may be spilled before space matters more than processor time.
    roomy_bytes: OnceLock<u64>,
    expected_bytes: AtomicU64,
    tight: AtomicBool,
    /// What has been spilled.
    pub counts: SpillCounts,
}

impl Spills {
    /// An area in `dir`, whose writers gather `write_size` bytes at a time.
    pub fn new(
        storage: Arc<dyn Storage>,
        dir: PathBuf,
        compression: Compression,
        write_size: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            storage,
            dir,
            compression,
            write_size,
            idle: Mutex::default(),
            roomy_bytes: OnceLock::new(),
            expected_bytes: AtomicU64::new(0),
            tight: AtomicBool::new(false),
            counts: SpillCounts::default(),
        })
    }

    /// Says how large the input is, so that a large job compresses from its first run.
    pub fn expect(&self, bytes: u64) {
        self.expected_bytes.store(bytes, Relaxed);
    }

    /// Whether the spill is too large for the page cache, or large for the disk.
    fn is_tight(&self) -> bool {
        let roomy = *self.roomy_bytes.get_or_init(|| {
            // The input and the output pass through the same cache, and often the same disk.
            let disk = self.storage.free_space(&self.dir).unwrap_or(u64::MAX);
            disk.min(system::available() as u64) / 4
        });
        if self.counts.held.load(Relaxed).max(self.expected_bytes.load(Relaxed)) > roomy {
            self.tight.store(true, Relaxed);
        }
        self.tight.load(Relaxed)
    }

    pub(crate) fn compresses(&self) -> bool {
        self.compression == Compression::Lz4 || self.compression == Compression::Auto && self.is_tight()
    }

    pub(crate) fn create(&self) -> Result<Arc<dyn TemporaryFile>> {
        self.storage.temporary(&self.dir).map(Arc::from).map_err(self.failure())
    }

    /// A file to append a run to, and its length.
    pub(crate) fn borrow_file(&self) -> Result<(Arc<dyn TemporaryFile>, u64)> {
        let mut idle = lock(&self.idle);
        let open = std::iter::from_fn(|| idle.pop()).find_map(|(file, len)| Some((file.upgrade()?, len)));
        open.map_or_else(|| Ok((self.create()?, 0)), Ok)
    }

    pub(crate) fn return_file(&self, file: &Arc<dyn TemporaryFile>, len: u64) {
        lock(&self.idle).push((Arc::downgrade(file), len));
    }

    pub(crate) fn write(&self, file: &dyn TemporaryFile, bytes: &[u8], offset: u64) -> Result<()> {
        file.write_all_at(bytes, offset).map_err(self.failure())?;
        let len = bytes.len() as u64;
        self.counts.bytes.fetch_add(len, Relaxed);
        self.counts.peak.fetch_max(self.counts.held.fetch_add(len, Relaxed) + len, Relaxed);
        Ok(())
    }

    pub(crate) fn read(&self, file: &dyn TemporaryFile, buffer: &mut [u8], offset: u64) -> Result<()> {
        file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damage(offset),
            _ => self.failure()(error),
        })
    }

    pub(crate) fn damage(&self, offset: u64) -> Error {
        Error::DamagedRun { dir: self.dir.clone(), offset }
    }

    fn failure(&self) -> impl FnOnce(io::Error) -> Error {
        Error::io(USE_TEMPORARY_FILE, &self.dir)
    }
}

/// The checksum of `parts` at `offset`. Bytes that turn up in the wrong place fail it too.
pub(crate) fn checksum(parts: &[&[u8]], offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

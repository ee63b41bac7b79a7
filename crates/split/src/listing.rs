//! Finding the files that inputs name.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spillfold_error::{Error, Result};
use spillfold_storage::{Kind, Status, Storage};

use crate::pattern;
use crate::source::{Origin, Source, Stream};

/// What to do about a directory inside an input directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subdirectories {
    /// Read its files too.
    Read,
    /// Leave it out.
    Skip,
}

/// The files of some inputs in the order in which they are read: as named, and by name within a
/// directory or a glob. It is packed, as there may be very many.
#[derive(Default)]
pub struct Listing {
    entries: Vec<Entry>,
    names: Vec<u8>,
    directories: Vec<PathBuf>,
    streams: Vec<Arc<Stream>>,
}

struct Entry {
    len: u64,
    /// For a stream, its index.
    version: u64,
    name_end: u32,
    directory: u32,
}

/// The directory of an entry that is a stream.
const STREAM: u32 = u32::MAX;

/// One file of a [`Listing`].
#[derive(Clone)]
pub struct InputFile {
    /// Its path, or the name of a stream.
    pub path: PathBuf,
    /// Its length when it was listed. A stream has none, unless all of it has been looked at.
    pub len: Option<u64>,
    /// What tells this state of the file from any other.
    pub version: u64,
    pub(crate) stream: Option<Arc<Stream>>,
}

impl InputFile {
    /// Whether this is a pipe or reader rather than a file.
    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }
}

impl Listing {
    /// Lists `sources`. In directories and globs, names that start with `_` or `.` are left out.
    pub fn new(storage: &dyn Storage, sources: &[Source], subdirectories: Subdirectories) -> Result<Self> {
        let mut lister = Lister { storage, subdirectories, listing: Self::default() };
        for Source(origin) in sources {
            match origin {
                Origin::Path(path) => lister.add_argument(path)?,
                Origin::Stream(stream) => lister.listing.push_stream(stream.clone())?,
            }
        }
        lister.listing.entries.shrink_to_fit();
        lister.listing.names.shrink_to_fit();
        Ok(lister.listing)
    }

    /// How many files there are.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// One of the files.
    pub fn file(&self, index: usize) -> InputFile {
        let Entry { len, version, name_end, directory } = self.entries[index];
        if directory == STREAM {
            let stream = &self.streams[version as usize];
            return InputFile {
                path: stream.name.clone(),
                len: stream.len(),
                version,
                stream: Some(stream.clone()),
            };
        }
        let name_start = index.checked_sub(1).map_or(0, |before| self.entries[before].name_end);
        let name = OsStr::from_bytes(&self.names[name_start as usize..name_end as usize]);
        InputFile {
            path: self.directories[directory as usize].join(name),
            len: Some(len),
            version,
            stream: None,
        }
    }

    /// All of the files.
    pub fn files(&self) -> impl Iterator<Item = InputFile> + Send {
        (0..self.count()).map(|index| self.file(index))
    }

    /// The size of all the files as they are stored, if that is known.
    pub fn total_len(&self) -> Option<u64> {
        let len = |entry: &Entry| match entry.directory {
            STREAM => self.streams[entry.version as usize].len(),
            _ => Some(entry.len),
        };
        self.entries.iter().map(len).sum()
    }

    /// The memory that the listing takes.
    pub fn memory(&self) -> usize {
        let directories: usize = self.directories.iter().map(|path| path.capacity() + 64).sum();
        self.entries.capacity() * size_of::<Entry>() + self.names.capacity() + directories
    }

    fn push_stream(&mut self, stream: Arc<Stream>) -> Result<()> {
        // Two readers of one pipe would each get parts of its records.
        if self.streams.iter().any(|other| other.is(&stream)) {
            return Err(Error::Usage(format!(
                "{} can be read only once; name it once",
                stream.name.display()
            )));
        }
        let (version, name_end) = (self.streams.len() as u64, self.names.len() as u32);
        self.entries.push(Entry { len: 0, version, name_end, directory: STREAM });
        self.streams.push(stream);
        Ok(())
    }

    fn push_file(&mut self, path: &Path, Status { len, version, .. }: Status) {
        let directory = path.parent().unwrap_or(path);
        if self.directories.last().is_none_or(|last| last != directory) {
            self.directories.push(directory.into());
        }
        self.names.extend(path.file_name().unwrap_or_default().as_bytes());
        let (name_end, directory) = (self.names.len() as u32, self.directories.len() as u32 - 1);
        self.entries.push(Entry { len, version, name_end, directory });
    }
}

struct Lister<'a> {
    storage: &'a dyn Storage,
    subdirectories: Subdirectories,
    listing: Listing,
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_bytes(), [b'_' | b'.', ..])
}

impl Lister<'_> {
    fn status(&self, path: &Path) -> Result<Option<Status>> {
        match self.storage.status(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            status => status.map(Some).map_err(Error::io("read", path)),
        }
    }

    /// A path that exists is never a glob.
    fn add_argument(&mut self, path: &Path) -> Result<()> {
        if let Some(status) = self.status(path)? {
            return self.add(path, status);
        }
        let mut found = false;
        if let Some(text) = path.to_str().filter(|text| pattern::is_pattern(text)) {
            let too_many =
                || Error::Usage(format!("the braces in {text} stand for too many paths; use * instead"));
            for alternative in pattern::alternatives(text).ok_or_else(too_many)? {
                let literal = alternative.find(['*', '?', '[', '\\']).unwrap_or(alternative.len());
                let (base, rest) =
                    alternative.split_at(alternative[..literal].rfind('/').map_or(0, |at| at + 1));
                let names: Vec<&str> = rest.split('/').filter(|name| !name.is_empty()).collect();
                found |= self.add_matches(Path::new(base), None, &names)?;
            }
        }
        if found { Ok(()) } else { Err(Error::InputMissing(path.into())) }
    }

    /// Adds what `patterns`, one for each level, match below `base`. Returns whether anything did.
    fn add_matches(&mut self, base: &Path, known: Option<Status>, patterns: &[&str]) -> Result<bool> {
        let dir = if base.as_os_str().is_empty() { Path::new(".") } else { base };
        let Some(status) = known.map_or_else(|| self.status(dir), |known| Ok(Some(known)))? else {
            return Ok(false);
        };
        let Some((first, rest)) = patterns.split_first() else {
            return self.add(base, status).map(|()| true);
        };
        if !pattern::is_pattern(first) {
            return self.add_matches(&base.join(first), None, rest);
        }
        let Some(glob) = pattern::compile(first).filter(|_| status.kind == Kind::Directory) else {
            return Ok(false);
        };
        // As in Hadoop, only the last name can hide a match; but `*` never leads into a job's staging.
        let hidden = |name: &OsStr| {
            if rest.is_empty() { is_hidden(name) } else { name.as_bytes().ends_with(b".spillfold") }
        };
        let mut found = false;
        self.for_each_name(dir, |lister, name, known| {
            if !hidden(name) && glob.matches(&name.to_string_lossy()) {
                found |= lister.add_matches(&base.join(name), known, rest)?;
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn add(&mut self, path: &Path, status: Status) -> Result<()> {
        match status.kind {
            Kind::File => self.listing.push_file(path, status),
            Kind::Stream => {
                let reader = self.storage.open_stream(path).map_err(Error::io("read", path))?;
                self.listing.push_stream(Stream::new(path.into(), Some(status.version), reader))?;
            }
            Kind::Directory => self.for_each_name(path, |lister, name, known| {
                if is_hidden(name) {
                    return Ok(());
                }
                let child = path.join(name);
                let status = known
                    .map_or_else(|| lister.storage.status(&child), Ok)
                    .map_err(Error::io("read", &child))?;
                let skipped = status.kind == Kind::Directory && lister.subdirectories == Subdirectories::Skip;
                if skipped { Ok(()) } else { lister.add(&child, status) }
            })?,
        }
        Ok(())
    }

    /// Visits the names in a directory in byte order, with their statuses where the listing has them.
    fn for_each_name(
        &mut self,
        dir: &Path,
        mut each: impl FnMut(&mut Self, &OsStr, Option<Status>) -> Result<()>,
    ) -> Result<()> {
        let (mut packed, mut names, mut statuses) = (Vec::new(), Vec::new(), Vec::new());
        let mut note = |name: &OsStr, status: Option<Status>| {
            statuses.extend(status.map(|status| (packed.len() as u32, status)));
            names.push((packed.len() as u32, name.len() as u32));
            packed.extend_from_slice(name.as_bytes());
        };
        self.storage.list_statuses(dir, &mut note).map_err(Error::io("list", dir))?;
        let name = |(start, len): (u32, u32)| OsStr::from_bytes(&packed[start as usize..][..len as usize]);
        names.sort_unstable_by_key(|place| name(*place));
        let known =
            |start| statuses.binary_search_by_key(&start, |(start, _)| *start).ok().map(|at| statuses[at].1);
        names.into_iter().try_for_each(|place| each(self, name(place), known(place.0)))
    }
}

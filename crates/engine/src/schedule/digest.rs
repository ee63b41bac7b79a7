//! Short stand-ins for bytes and files, which tell whether those have changed.

use std::io;
use std::ops::Range;
use std::path::Path;

use spillfold_error::{Error, Result};
use spillfold_storage::{Kind, ReadFile, Storage};

use super::journal::MEMORY;

/// The length and CRC-32 of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digest {
    pub len: u64,
    pub crc: u64,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, crc: crc32fast::hash(bytes).into() }
    }

    /// The digest of a stretch of a file.
    pub fn read(file: &dyn ReadFile, range: Range<u64>) -> io::Result<Self> {
        let mut hasher = crc32fast::Hasher::new();
        read_through(file, range.clone(), |bytes| {
            hasher.update(bytes);
            Ok(())
        })?;
        Ok(Self { len: range.end - range.start, crc: hasher.finalize().into() })
    }
}

/// Gives `each` a stretch of a file, in parts that fit in a journal's memory.
pub(super) fn read_through(
    file: &dyn ReadFile,
    range: Range<u64>,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; (range.end - range.start).min(MEMORY as u64) as usize];
    range.clone().step_by(MEMORY).try_for_each(|at| {
        let part = &mut buffer[..(range.end - at).min(MEMORY as u64) as usize];
        file.read_exact_at(part, at).and_then(|()| each(part))
    })
}

/// The digest of a file, or of all the files below a directory.
pub(super) fn digest_of(storage: &dyn Storage, path: &Path) -> Result<Digest> {
    let status = storage.status(path).map_err(Error::io("read", path))?;
    if status.kind != Kind::Directory {
        return storage
            .open(path)
            .and_then(|file| Digest::read(&*file, 0..status.len))
            .map_err(Error::io("read", path));
    }
    let mut names = Vec::new();
    storage.list(path, &mut |name| names.push(name.to_owned())).map_err(Error::io("list", path))?;
    names.sort();
    let each = names
        .iter()
        .map(|name| digest_of(storage, &path.join(name)).map(|digest| (name, digest.len, digest.crc)));
    let texts = each.map(|file| file.map(|(name, len, crc)| format!("{} {len} {crc}\n", name.display())));
    Ok(Digest::of(texts.collect::<Result<String>>()?.as_bytes()))
}

//! How lists of byte strings pass to and from the driver: each follows its length, in 8 little-endian bytes.

use std::io::{self, ErrorKind};
use std::path::Path;

pub fn write(path: &Path, blobs: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
    let mut bytes = Vec::new();
    for blob in blobs {
        bytes.extend((blob.as_ref().len() as u64).to_le_bytes());
        bytes.extend(blob.as_ref());
    }
    std::fs::write(path, bytes)
}

pub fn read(path: &Path) -> io::Result<Vec<Vec<u8>>> {
    let (bytes, mut blobs) = (std::fs::read(path)?, Vec::new());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let len = rest.split_off(..8).and_then(number).ok_or(ErrorKind::UnexpectedEof)?;
        blobs.push(rest.split_off(..len as usize).ok_or(ErrorKind::UnexpectedEof)?.into());
    }
    Ok(blobs)
}

pub fn number(blob: &[u8]) -> Option<u64> {
    blob.try_into().ok().map(u64::from_le_bytes)
}

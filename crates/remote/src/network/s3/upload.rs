//! Publishing without a rename.
//!
//! Each file becomes a multipart upload to its final key, which no reader can see. Only when all
//! have arrived are they completed. Until then, each has a note: a line with the upload's ID, and
//! once it is whole, a line for each part.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::PutPayload;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use spillfold_memory::Bytes;
use spillfold_storage::{Local, Rename, SUCCESS, Storage, if_found};

use super::bucket::element;
use super::{S3, key};
use crate::network::draft::{Files, below, create_with_parents};
use crate::network::leaves::for_each_leaf;
use crate::network::store::Store;

/// S3 takes no more parts than this, and none but the last under 5 MiB.
const MOST_PARTS: u64 = 10_000;
const USUAL_PART: u64 = 7 << 20;
/// A part that is copied takes no memory here, but must be done before its request times out.
const COPIED_PART: u64 = 256 << 20;
const PARTS_AT_ONCE: usize = 8;

/// The parts of a file of `len` bytes. An empty one has one.
fn parts(len: u64, usual: u64) -> impl Iterator<Item = Range<u64>> {
    let size = usual.max(len.div_ceil(MOST_PARTS));
    (0..len.div_ceil(size).max(1)).map(move |number| number * size..len.min((number + 1) * size))
}

/// An upload that has been begun.
struct Upload {
    key: Key,
    id: String,
    parts: Vec<PartId>,
}

impl Upload {
    fn begin(store: &S3, result: &Files, name: &Path) -> io::Result<(Self, File)> {
        abort(store, result, name)?;
        let (key, mut note) =
            (key(&below(&result.destination, name))?, create_with_parents(&result.note(name))?);
        let id = store.call(store.bucket.client.create_multipart(&key))?;
        note.write_all(format!("{id}\n").as_bytes())?;
        Ok((Self { key, id, parts: Vec::new() }, note))
    }

    fn noted(result: &Files, name: &Path) -> io::Result<Option<Self>> {
        let path = result.note(name);
        let note = if path.is_file() {
            if_found(fs::read_to_string(path))?.unwrap_or_default()
        } else {
            String::new()
        };
        let mut lines = note.lines().map(String::from);
        let Some(id) = lines.next() else { return Ok(None) };
        let parts = lines.map(|content_id| PartId { content_id }).collect();
        Ok(Some(Self { key: key(&below(&result.destination, name))?, id, parts }))
    }
}

/// Waits for the parts of an upload, and notes them.
fn finish(
    store: &S3,
    mut note: File,
    parts: impl Iterator<Item: Future<Output = io::Result<String>>>,
) -> io::Result<()> {
    let parts: Vec<String> =
        store.link.transfer(stream::iter(parts).buffered(PARTS_AT_ONCE).try_collect())?;
    note.write_all(parts.join("\n").as_bytes())
}

struct Part(Bytes);

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Uploads the local file `name`.
pub fn send(store: &S3, result: &Files, name: &Path) -> io::Result<()> {
    let file = File::open(result.local(name))?;
    let found = file.metadata()?;
    if found.is_dir() {
        return Ok(());
    }
    let (Upload { key, id, .. }, note) = Upload::begin(store, result, name)?;
    let send = async |(number, range): (usize, Range<u64>)| {
        let (len, bucket) = (range.end - range.start, &store.bucket);
        let _room = store.link.network.room_to_upload(len).await?;
        let mut bytes = Bytes::with_capacity(len as usize);
        file.read_exact_at(bytes.extend_uninit(len as usize), range.start)?;
        let payload = PutPayload::from_bytes(bytes::Bytes::from_owner(Part(bytes)));
        Ok(bucket.explained(bucket.client.put_part(&key, &id, number, payload)).await?.content_id)
    };
    finish(store, note, parts(found.len(), USUAL_PART).enumerate().map(send))
}

fn percent_encoded(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}

/// Has the server copy the object `from` as the file `name`.
pub fn copy(store: &S3, result: &Files, from: &Key, name: &Path) -> io::Result<()> {
    let (bucket, len) = (&store.bucket, store.head(from)?.ok_or(ErrorKind::NotFound)?.len);
    let (Upload { key, id, .. }, note) = Upload::begin(store, result, name)?;
    let source = percent_encoded(&format!("{}/{from}", bucket.name));
    let copy = async |(number, range): (usize, Range<u64>)| {
        // No range of an empty object can be named.
        if range.is_empty() {
            return Ok(bucket
                .explained(bucket.client.put_part(&key, &id, 0, PutPayload::new()))
                .await?
                .content_id);
        }
        let query =
            format!("partNumber={}&uploadId={}", number + 1, percent_encoded(&id).replace('/', "%2F"));
        let bytes = format!("bytes={}-{}", range.start, range.end - 1);
        let headers = [("x-amz-copy-source", &*source), ("x-amz-copy-source-range", &bytes)];
        // S3 refuses a range of a small object.
        let (headers, mut retries) = (&headers[..if range == (0..len) { 1 } else { 2 }], 0);
        let answer = loop {
            match bucket.put(&key, &query, headers).await {
                Err(_) if retries < bucket.retries.min(5) => retries += 1,
                outcome => break outcome?,
            }
            tokio::time::sleep(Duration::from_millis(100 << retries)).await;
        };
        let tag =
            element(&answer, "ETag").ok_or_else(|| io::Error::other("the server gave a copy no ETag"))?;
        Ok(tag.replace("&quot;", "\"").replace("&#34;", "\""))
    };
    finish(store, note, parts(len, COPIED_PART).enumerate().map(copy))
}

/// Aborts the uploads of `name` and below.
pub fn abort(store: &S3, result: &Files, name: &Path) -> io::Result<()> {
    for_each_leaf(
        |name| result.note(name),
        name,
        |name| {
            let Some(Upload { key, id, .. }) = Upload::noted(result, name)? else { return Ok(()) };
            if_found(store.call(store.bucket.client.abort_multipart(&key, &id))).map(drop)
        },
    )
}

/// Completes the uploads of a result, and last of all its mark.
pub fn publish(store: &S3, result: &Files, how: Rename) -> io::Result<()> {
    let complete = |name: &Path| {
        let upload = Upload::noted(result, name)?.filter(|upload| !upload.parts.is_empty());
        let Upload { key, id, parts } = match upload {
            Some(upload) => upload,
            None if result.local(name).is_dir() => return Ok(()),
            None => return Err(io::Error::other(format!("{} has not been uploaded", name.display()))),
        };
        store
            .link
            .persist(store.bucket.explained(store.bucket.client.complete_multipart(&key, &id, parts)))?;
        Local.remove(&result.note(name))
    };
    let (all, mark) = (Path::new(""), Path::new(SUCCESS));
    if result.local(all).is_file() {
        return complete(all);
    }
    match how {
        Rename::NoReplace if if_found(store.status(&result.destination))?.is_some() => {
            return Err(ErrorKind::AlreadyExists.into());
        }
        Rename::NoReplace => {}
        // All of the old result goes first, so that a reader never finds files of both.
        Rename::Replace | Rename::Exchange => store.remove_result(&result.destination)?,
    }
    for_each_leaf(|name| result.local(name), all, |name| if name == mark { Ok(()) } else { complete(name) })
        .and_then(|()| if result.local(mark).exists() { complete(mark) } else { Ok(()) })
        .inspect_err(|_| _ = store.remove_result(&result.destination))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_a_file_of_any_size_within_the_limit() {
        assert_eq!(parts(0, 7).map(|part| part.end).collect::<Vec<_>>(), [0]);
        assert_eq!(parts(15, 7).collect::<Vec<_>>(), [0..7, 7..14, 14..15]);
        let huge: Vec<_> = parts((5 << 40) + 1, USUAL_PART).collect();
        assert_eq!((huge.len() as u64, huge.last().unwrap().end), (MOST_PARTS, (5 << 40) + 1));
    }
}

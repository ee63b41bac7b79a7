//! Reading an object, of which each answer tells the version.

use std::io::{self, ErrorKind};
use std::sync::Mutex;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use spillfold_storage::Status;

use super::{S3, status_of};
use crate::network::link::UNREACHABLE;
use crate::network::lock;
use crate::network::store::Object;

pub struct S3Object {
    store: S3,
    key: Key,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    first: Option<Status>,
    is_changed: bool,
    /// Whether a read has failed since the server was last asked, as it does when an object shrinks.
    is_in_doubt: bool,
}

impl S3Object {
    pub fn new(store: S3, key: Key) -> Self {
        Self { store, key, seen: Mutex::default() }
    }

    fn note(&self, status: Status) {
        let mut seen = lock(&self.seen);
        seen.is_changed |= *seen.first.get_or_insert(status) != status;
    }

    async fn get(&self, mut buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let bucket = &self.store.bucket;
        let options = GetOptions::new().with_range(Some(offset..offset + buffer.len() as u64));
        let answer = bucket.explained(bucket.client.get_opts(&self.key, options)).await?;
        self.note(status_of(&answer.meta));
        let mut body = answer.into_stream();
        while let Some(bytes) = bucket.explained(body.try_next()).await? {
            io::Write::write_all(&mut buffer, &bytes)?;
        }
        if buffer.is_empty() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

impl Object for S3Object {
    fn read<'a>(&'a self, buffer: &'a mut [u8], offset: u64) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            let outcome = self.get(buffer, offset).await;
            lock(&self.seen).is_in_doubt |= outcome.as_ref().is_err_and(|error| error.kind() != UNREACHABLE);
            outcome
        })
    }

    fn known_len(&self) -> Option<u64> {
        lock(&self.seen).first.map(|status| status.len)
    }

    fn status(&self) -> io::Result<Status> {
        let mut seen = lock(&self.seen);
        let must_ask = std::mem::take(&mut seen.is_in_doubt) || seen.first.is_none();
        drop(seen);
        if must_ask {
            self.note(status_of(&self.store.call(self.store.bucket.client.head(&self.key))?));
        }
        let seen = lock(&self.seen);
        let first = seen.first.expect("it has been asked for");
        // What is made of two versions is neither.
        Ok(if seen.is_changed { Status { version: !first.version, ..first } } else { first })
    }
}

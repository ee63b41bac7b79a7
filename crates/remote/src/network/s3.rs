//! S3, on `object_store`. A directory is whatever keys share a prefix that ends in a slash.

mod bucket;
mod object;
mod settings;
mod upload;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use spillfold_storage::{Kind, Rename, SUCCESS, Status, if_found};

use super::draft::Files;
use super::link::Link;
use super::store::{DIRECTORY, Entry, Object, Store, fingerprint, text};
use crate::Options;
use bucket::Bucket;
use object::S3Object;

#[derive(Clone)]
pub struct S3 {
    bucket: Arc<Bucket>,
    link: Arc<Link>,
}

fn key(path: &Path) -> io::Result<Key> {
    Key::parse(text(path)).map_err(|error| io::Error::new(ErrorKind::InvalidFilename, error))
}

fn one_level() -> PaginatedListOptions {
    PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() }
}

fn status_of(object: &ObjectMeta) -> Status {
    // A listing and a header may quote the tag differently, and only a listing has fractions of seconds.
    let version = match &object.e_tag {
        Some(tag) => fingerprint(tag.trim_matches('"')),
        None => object.last_modified.timestamp() as u64,
    };
    Status { kind: Kind::File, len: object.size, version }
}

impl S3 {
    pub fn new(name: &str, options: &Options, link: Arc<Link>) -> io::Result<Self> {
        Ok(Self { bucket: Arc::new(Bucket::new(name, options)?), link })
    }

    fn call<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.link.call(self.bucket.explained(request))
    }

    /// The pages of the keys below `dir`, each asked for when it is wanted.
    fn pages(
        &self,
        dir: &Key,
        options: PaginatedListOptions,
    ) -> impl Iterator<Item = io::Result<ListResult>> {
        let (prefix, mut next) = ((!dir.is_root()).then(|| format!("{dir}/")), Some(options));
        std::iter::from_fn(move || {
            let options = next.take()?;
            let page = self.call(self.bucket.client.list_paginated(prefix.as_deref(), options.clone()));
            Some(page.map(|PaginatedListResult { result, page_token }| {
                next = page_token.is_some().then_some(PaginatedListOptions { page_token, ..options });
                result
            }))
        })
    }

    /// Some of the objects below `dir`, and marks of directories if they count. It goes level by level,
    /// since a server with real directories may stop a deep listing short at those that are empty.
    fn some_objects(&self, dir: &Key, marks_count: bool) -> io::Result<Vec<Key>> {
        for page in self.pages(dir, PaginatedListOptions { max_keys: Some(100), ..one_level() }) {
            let ListResult { objects, common_prefixes, .. } = page?;
            let mut found: Vec<Key> = objects.into_iter().map(|object| object.location).collect();
            found.retain(|key| marks_count || key != dir);
            let mut inner = common_prefixes.iter().filter(|inner| *inner != dir);
            while let (true, Some(inner)) = (found.is_empty(), inner.next()) {
                found = self.some_objects(inner, marks_count)?;
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// As `remove`, and makes sure that nothing is left to be taken for a part of the next result.
    fn remove_result(&self, dir: &Path) -> io::Result<()> {
        self.remove(dir)?;
        let mut deleted = Vec::new();
        loop {
            match self.some_objects(&key(dir)?, false)? {
                left if left.is_empty() => return Ok(()),
                left if left == deleted => {
                    return Err(io::Error::other(format!("{} stays when it is deleted", left[0])));
                }
                left => deleted = left,
            }
            self.delete(deleted.clone())?;
        }
    }

    fn head(&self, key: &Key) -> io::Result<Option<Status>> {
        if key.is_root() {
            return Ok(None);
        }
        Ok(if_found(self.call(self.bucket.client.head(key)))?.as_ref().map(status_of))
    }

    fn delete(&self, keys: impl IntoIterator<Item = Key, IntoIter: Send + 'static>) -> io::Result<()> {
        let deletions = self.bucket.client.delete_stream(stream::iter(keys).map(Ok).boxed());
        self.call(deletions.try_for_each(async |_| Ok(())))
    }
}

impl Store for S3 {
    fn root(&self) -> &str {
        &self.bucket.root
    }

    fn server(&self) -> &str {
        &self.bucket.server
    }

    fn home(&self) -> &Path {
        Path::new("/")
    }

    fn status(&self, path: &Path) -> io::Result<Status> {
        let key = key(path)?;
        if let Some(file) = self.head(&key)? {
            return Ok(file);
        }
        if !self.some_objects(&key, true)?.is_empty() || key.is_root() {
            return Ok(DIRECTORY);
        }
        Err(io::Error::new(ErrorKind::NotFound, "it does not exist"))
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(Entry<'_>)) -> io::Result<()> {
        let dir = key(dir)?;
        self.pages(&dir, one_level()).try_for_each(|page| {
            let page = page?;
            let files = page
                .objects
                .iter()
                .map(|file| (&file.location, status_of(file), file.last_modified.timestamp()));
            // Some tools mark a directory with an empty object of its name and a slash.
            let all = files.chain(page.common_prefixes.iter().map(|key| (key, DIRECTORY, 0)));
            for (key, status, modified) in all.filter(|(key, ..)| **key != dir) {
                each(Entry { name: key.filename().unwrap_or_default(), status, modified });
            }
            Ok(())
        })
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        Ok(Arc::new(S3Object::new(self.clone(), key(path)?)))
    }

    fn create_dirs(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn touch(&self, path: &Path) -> io::Result<()> {
        self.call(self.bucket.client.put(&key(path)?, PutPayload::new())).map(drop)
    }

    fn copy_permissions(&self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
        Err(io::Error::new(ErrorKind::Unsupported, "S3 cannot rename"))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let top = key(path)?;
        // A result loses its mark before any of its files.
        for file in [key(&path.join(SUCCESS))?, top.clone()] {
            if self.head(&file)?.is_some() {
                self.delete([file])?;
            }
        }
        self.pages(&top, PaginatedListOptions::default())
            .try_for_each(|page| self.delete(page?.objects.into_iter().map(|file| file.location)))
    }

    fn upload(&self, result: &Files, name: &Path) -> io::Result<()> {
        upload::send(self, result, name)
    }

    fn adopt(&self, result: &Files, from: &Path, name: &Path) -> io::Result<()> {
        upload::copy(self, result, &key(from)?, name)?;
        self.delete([key(from)?])
    }

    fn publish(&self, result: &Files, how: Rename) -> io::Result<()> {
        upload::publish(self, result, how)
    }

    fn discard(&self, result: &Files, name: &Path) -> io::Result<()> {
        upload::abort(self, result, name)
    }
}

//! Paths as Hadoop writes them: URIs, and lists with commas.

use std::path::{Path, PathBuf};

use spillfold_engine::{Config, Job};
use spillfold_error::{Error, Result};
use spillfold_remote::{DEFAULT_FS, check_default};
use spillfold_storage::{Uri, file_uri};

/// The files that `-files` names.
pub(crate) const CACHE_FILES: &str = "mapreduce.job.cache.files";
/// The archives that `-archives` names.
pub(crate) const CACHE_ARCHIVES: &str = "mapreduce.job.cache.archives";

/// The path that a plain path or a `file:` URI names. A URI of any other file system is an error.
pub fn local_path(path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    match Uri::parse(path) {
        None => Ok(path.into()),
        Some(uri) if uri.is_local() => Ok(uri.path.into()),
        Some(uri) => Err(Error::Usage(format!(
            "{} is not on this machine, as this file must be; name a local path",
            uri.shown(path)
        ))),
    }
}

/// Whether a job with this configuration takes plain paths for remote ones.
pub(crate) fn has_remote_default(config: &Config) -> Result<bool> {
    Ok(check_default(&config.text(DEFAULT_FS, "")?)?.is_some())
}

/// An entry of `-files` or `-archives`.
pub(crate) struct Cached {
    /// A URI if it is remote. As in Hadoop, a plain path is local whatever `fs.defaultFS` is.
    pub path: PathBuf,
    /// What tasks call it: the part after `#`, or else its own name.
    pub name: String,
}

/// The entries of [`CACHE_FILES`] or [`CACHE_ARCHIVES`].
pub(crate) fn cached(config: &Config, key: &str) -> Result<Vec<Cached>> {
    let entry = |uri: &String| {
        let (path, name) = uri.split_once('#').unwrap_or((uri, ""));
        let path = PathBuf::from(percent_decoded(path));
        let path = local_path(&path).unwrap_or(path);
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = if name.is_empty() { own_name.into() } else { percent_decoded(name) };
        if matches!(&*name, "" | "." | "..") || name.contains('/') {
            return Err(config.refuse(key, format!("{uri} needs a plain name: end it with #NAME")));
        }
        Ok(Cached { path, name })
    };
    config.get_or(key, Vec::new())?.iter().map(entry).collect()
}

/// The file that `-files` gives this `name`, if any.
pub(crate) fn shipped_as(config: &Config, name: &str) -> Result<Option<PathBuf>> {
    Ok(cached(config, CACHE_FILES)?.into_iter().find(|entry| entry.name == name).map(|entry| entry.path))
}

/// A path that is local unless it has a scheme, as the storage of a job with `config` must be told it.
pub(crate) fn for_storage(config: &Config, path: &Path) -> Result<PathBuf> {
    Ok(if Uri::parse(path).is_none() && has_remote_default(config)? { file_uri(path) } else { path.into() })
}

/// The reverse: a path of `job`, with a scheme unless it is local.
pub(crate) fn qualified(job: &Job<'_>, path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    if Uri::parse(path).is_some() || !has_remote_default(job.config())? {
        return Ok(path.into());
    }
    job.storage().resolve(path).map_err(Error::io("reach", path))
}

fn percent_decoded(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece.bytes().skip(2))),
            None => bytes.extend([b'%'].into_iter().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_file_uris_are_local() {
        for uri in ["/a/b", "file:/a/b", "file:///a/b", "FILE://localhost/a/b"] {
            assert_eq!(local_path(uri).unwrap(), Path::new("/a/b"));
        }
        assert_eq!(local_path("log-12:30").unwrap(), Path::new("log-12:30"));
        for uri in ["hdfs:///a", "hdfs:/a", "s3a://bucket/a", "file://elsewhere/a"] {
            assert!(local_path(uri).unwrap_err().to_string().contains(uri));
        }
    }

    #[test]
    fn a_link_name_cannot_lead_elsewhere() {
        let entries = |list| cached(Config::new().set(CACHE_FILES, list), CACHE_FILES);
        let names: Vec<_> = entries("d/a%20b,c#100%").unwrap().into_iter().map(|entry| entry.name).collect();
        assert_eq!(names, ["a b", "100%"]);
        assert!(["a#../b", "a#..", "a#..%2fb"].into_iter().all(|list| entries(list).is_err()));
    }
}

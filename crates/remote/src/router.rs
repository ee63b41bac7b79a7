//! Sending each path to its file system.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spillfold_error::{Error, Result, lock};
use spillfold_storage::{Local, ReadFile, Rename, Stage, Status, Storage, TemporaryFile, Uri, file_uri};

use crate::{DEFAULT_FS, Options, network};

/// What the routers of related jobs share: the threads and buffers of the network, and the results
/// that are being built. It holds nothing until a remote path is used.
#[derive(Clone, Default)]
pub struct Session(Arc<network::Shared>);

/// A [`Storage`] for `file:`, `s3:`, `s3a:` and `hdfs:` paths. A plain path is on the file system
/// that `fs.defaultFS` names, or else local; [`file_uri`] makes one that is local in any case.
/// Temporary files are always local.
///
/// On a remote file system, files are written only as part of a [staged](Storage::claim_stage) result.
pub struct Router {
    options: Options,
    session: Session,
    /// The remote file systems that have been used, by scheme and authority.
    mounts: Mutex<BTreeMap<(&'static str, String), Mount>>,
}

/// A remote file system, whose paths are absolute, and what they start with as URIs.
#[derive(Clone)]
pub(crate) struct Mount {
    pub storage: Arc<dyn Storage>,
    pub root: Arc<str>,
}

/// A path as its own file system knows it.
struct Route<'a> {
    /// `None` for this machine.
    mount: Option<Mount>,
    path: Cow<'a, Path>,
}

impl Route<'_> {
    fn storage(&self) -> &dyn Storage {
        self.mount.as_ref().map_or(&Local, |mount| &*mount.storage)
    }

    fn root(&self) -> Option<&str> {
        self.mount.as_ref().map(|mount| &*mount.root)
    }
}

/// The remote scheme that serves `uri`, or `None` if it is local, or what is wrong with it.
fn scheme_of(uri: &Uri<'_>) -> Result<Option<&'static str>, String> {
    let built = |scheme, is_built: bool| match is_built {
        true => Ok(Some(scheme)),
        false => Err(format!("this build has no {scheme}; turn on the `{scheme}` feature of spillfold")),
    };
    match &*uri.scheme {
        _ if uri.has_credentials() => {
            Err("credentials cannot stand in a URI; for S3, set AWS_ACCESS_KEY_ID \
             and AWS_SECRET_ACCESS_KEY, and for HDFS, HADOOP_USER_NAME"
                .into())
        }
        _ if uri.is_local() => Ok(None),
        "file" => Err("a file: URI cannot name another host; write file:///PATH".into()),
        "s3" | "s3a" => built("s3", cfg!(feature = "s3")),
        "hdfs" => built("hdfs", cfg!(feature = "hdfs")),
        other => Err(format!("there is no file system {other}:, only file:, s3:, s3a: and hdfs:")),
    }
}

/// The remote file system that `value`, as `fs.defaultFS`, names. One that cannot be reached is an
/// error, so that its paths are never taken for local ones.
pub fn check_default(value: &str) -> Result<Option<Uri<'_>>> {
    let refusal = |value, problem| Error::Setting { key: DEFAULT_FS.into(), value, problem };
    let path = Path::new(value.trim());
    match Uri::parse(path) {
        None if matches!(value.trim(), "" | "local") => Ok(None),
        None => Err(refusal(value.into(), "it must be a URI, such as hdfs://mycluster or file:///".into())),
        Some(uri) => match scheme_of(&uri) {
            Ok(scheme) => Ok(scheme.map(|_| uri)),
            Err(problem) => {
                Err(refusal(uri.shown(path), problem + "; pass -fs file:/// if the paths are local"))
            }
        },
    }
}

impl Router {
    /// A router for one job. It reaches the same files in any process with the same options and environment.
    pub fn new(options: Options, session: Session) -> Self {
        Self { options, session, mounts: Mutex::default() }
    }

    fn default_fs(&self) -> Result<Option<Uri<'_>>> {
        self.options.get(DEFAULT_FS).map_or(Ok(None), check_default)
    }

    fn route<'a>(&self, whole: &'a Path) -> io::Result<Route<'a>> {
        let find = || -> Result<Route<'a>> {
            let (uri, path) = match Uri::parse(whole) {
                Some(uri) => (Some(uri.clone()), uri.path),
                None => (self.default_fs()?, whole),
            };
            let mount = uri.map(|uri| self.mount(&uri, whole)).transpose()?.flatten();
            let path = match &mount {
                Some(mount) => mount.storage.resolve(path).map_err(Error::io("reach", whole))?.into(),
                None => path.into(),
            };
            Ok(Route { mount, path })
        };
        find().map_err(io::Error::other)
    }

    fn mount(&self, uri: &Uri<'_>, whole: &Path) -> Result<Option<Mount>> {
        let refusal = |problem: &str| Error::Usage(format!("cannot reach {}: {problem}", uri.shown(whole)));
        let Some(scheme) = scheme_of(uri).map_err(|problem| refusal(&problem))? else { return Ok(None) };
        let authority = match uri.authority {
            "" => self
                .default_fs()?
                .filter(|fs| scheme_of(fs) == Ok(Some(scheme)))
                .map_or("", |fs| fs.authority),
            named => named,
        };
        if authority.is_empty() {
            let example = if scheme == "s3" { "s3://BUCKET/PATH" } else { "hdfs://HOST:PORT/PATH" };
            return Err(refusal(&format!("it does not say where; write {example}")));
        }
        let mut mounts = lock(&self.mounts);
        let name = (scheme, authority.to_owned());
        if let Some(mount) = mounts.get(&name) {
            return Ok(Some(mount.clone()));
        }
        let mount = network::mount(scheme, authority, &self.options, &self.session.0)
            .map_err(Error::io("reach", whole))?;
        mounts.insert(name, mount.clone());
        Ok(Some(mount))
    }

    /// The routes of two paths that must be on one file system.
    fn route_both<'a>(&self, first: &'a Path, second: &'a Path) -> io::Result<(Route<'a>, Cow<'a, Path>)> {
        let (first, second) = (self.route(first)?, self.route(second)?);
        if first.root() != second.root() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        Ok((first, second.path))
    }

    fn on<T>(&self, path: &Path, act: impl FnOnce(&dyn Storage, &Path) -> io::Result<T>) -> io::Result<T> {
        let route = self.route(path)?;
        act(route.storage(), &route.path)
    }
}

impl Storage for Router {
    fn status(&self, path: &Path) -> io::Result<Status> {
        self.on(path, |storage, path| storage.status(path))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let route = self.route(path)?;
        let resolved = route.storage().resolve(&route.path)?;
        Ok(match route.root() {
            Some(root) => OsString::from_iter([root.as_ref(), resolved.as_os_str()]).into(),
            None if matches!(self.default_fs(), Ok(None)) => resolved,
            None => file_uri(&resolved),
        })
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        self.on(dir, |storage, dir| storage.list(dir, each))
    }

    fn list_statuses(&self, dir: &Path, each: &mut dyn FnMut(&OsStr, Option<Status>)) -> io::Result<()> {
        self.on(dir, |storage, dir| storage.list_statuses(dir, each))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        self.on(path, |storage, path| storage.open(path))
    }

    fn is_near(&self, path: &Path) -> bool {
        self.on(path, |storage, path| Ok(storage.is_near(path))).unwrap_or(false)
    }

    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.on(path, |storage, path| storage.open_stream(path))
    }

    fn append(&self, path: &Path) -> io::Result<(Box<dyn Write + Send>, u64)> {
        self.on(path, |storage, path| storage.append(path))
    }

    fn append_uncached(&self, path: &Path, memory: usize) -> io::Result<Box<dyn Write + Send>> {
        self.on(path, |storage, path| storage.append_uncached(path, memory))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.on(path, |storage, path| storage.create_dir(path))
    }

    fn claim_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.on(path, |storage, path| storage.claim_dir(path))
    }

    fn claim_stage(&self, stage: Stage<'_>) -> io::Result<Box<dyn Send + Sync>> {
        let (dir, destination) = self.route_both(stage.dir, stage.destination)?;
        dir.storage().claim_stage(Stage { dir: &dir.path, destination: &destination, ..stage })
    }

    fn local_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.on(path, |storage, path| storage.local_path(path))
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = self.route_both(from, to)?;
        from.storage().copy_permissions(&from.path, &to)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.on(path, |storage, path| storage.sync(path))
    }

    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        self.on(dir, |storage, dir| storage.sync_tree(dir))
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let (from, to) = self.route_both(from, to)?;
        from.storage().rename(&from.path, &to, how)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.on(path, |storage, path| storage.remove(path))
    }

    fn temporary(&self, dir: &Path) -> io::Result<Box<dyn TemporaryFile>> {
        Local.temporary(dir)
    }

    fn edit(&self, path: &Path, len: u64) -> io::Result<Box<dyn TemporaryFile>> {
        self.on(path, |storage, path| storage.edit(path, len))
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        Local.free_space(dir)
    }

    fn memory(&self) -> usize {
        self.session.0.memory()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn router(default: &str) -> Router {
        let (properties, is_cancelled) = ([(DEFAULT_FS.into(), default.into())].into(), Arc::new(|| false));
        let options = Options { properties, memory: 1 << 30, threads: 1, temp_dir: "/".into(), is_cancelled };
        Router::new(options, Session::default())
    }

    #[test]
    fn local_paths_start_nothing() {
        let router = router("file:///");
        for path in ["/dev/null", "file:/dev/null", "file://localhost/dev/../dev/null"] {
            assert_eq!(router.resolve(Path::new(path)).unwrap(), Path::new("/dev/null"));
        }
        assert_eq!(router.memory(), 0);
    }

    #[test]
    fn what_cannot_be_reached_is_never_taken_for_local() {
        let failure = |default, path| router(default).status(Path::new(path)).unwrap_err().to_string();
        assert!(failure("", "gs://bucket/a").contains("there is no file system gs:"));
        assert!(failure("", "file://elsewhere/dev/null").contains("another host"));
        assert!(failure("viewfs://cluster", "/dev/null").contains("fs.defaultFS"));
        assert!(!failure("s3://id:hunter2@bucket", "/dev/null").contains("hunter2"));
    }
}

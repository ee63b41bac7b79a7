//! HDFS, on `hdfs-native`.
//!
//! That client moves to another NameNode by itself, unless a step that changes something was cut off
//! and so may have been done. Every step here is one that can be taken twice, and then it is.

mod address;
mod failure;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hadoop_native::security::user::User;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileReader;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use spillfold_storage::{Kind, Rename, Status, if_found};

use super::draft::{Files, below};
use super::link::Link;
use super::lock;
use super::store::{DIRECTORY, Entry, Object, Store, text};
use crate::Options;
use address::Address;
use failure::{explain, may_pass};

/// How often a step is repeated, and the first pause, which doubles each time.
const RETRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The size of one write, and what the client may hold of them: 200 packets that are not yet acknowledged.
const WRITE: u64 = 256 << 10;
const WRITE_QUEUE: u64 = 14 << 20;

pub struct Hdfs {
    cluster: Arc<Cluster>,
    link: Arc<Link>,
    root: String,
    home: PathBuf,
}

struct Cluster {
    client: Client,
    /// The NameNodes' addresses.
    addresses: String,
    /// The blocks of the file that was opened last, since each of its splits opens it again.
    last: Mutex<Option<Arc<Located>>>,
}

/// The blocks of one version of a file.
struct Located {
    path: String,
    status: Status,
    blocks: FileReader,
}

impl Hdfs {
    pub fn new(authority: &str, options: &Options, link: Arc<Link>) -> io::Result<Self> {
        let Address { root, name_nodes: addresses, properties } = Address::new(authority, options)?;
        // The job's configuration is all there is: the client is not to add files of its own choosing.
        let builder =
            ClientBuilder::new().with_url(&root).with_config_dir("/dev/null").with_config(properties);
        let client =
            builder.with_io_runtime(link.network.handle.clone()).build().map_err(io::Error::other)?;

        let is_secure = options.get("hadoop.security.authentication").is_some_and(|kind| kind != "simple");
        let user = User::get_user_info(None, is_secure);
        let home = Path::new(options.get("dfs.user.home.dir.prefix").unwrap_or("/user"))
            .join(user.effective_user.or(user.real_user).unwrap_or_default());
        Ok(Self {
            cluster: Arc::new(Cluster { client, addresses, last: Mutex::new(None) }),
            link,
            root,
            home,
        })
    }

    fn call<T, F>(&self, step: impl FnMut() -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, HdfsError>>,
    {
        self.link.call(self.cluster.persist(step))
    }

    fn client(&self) -> &Client {
        &self.cluster.client
    }
}

fn status_of(found: &FileStatus) -> Status {
    let file = Status { kind: Kind::File, len: found.length as u64, version: found.modification_time };
    if found.isdir { DIRECTORY } else { file }
}

impl Cluster {
    async fn persist<T, F>(&self, mut step: impl FnMut() -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, HdfsError>>,
    {
        let mut retries = 0;
        loop {
            match step().await {
                Err(error) if retries < RETRIES && may_pass(&error) => {}
                outcome => return outcome.map_err(|error| explain(&error, &self.addresses)),
            }
            tokio::time::sleep(FIRST_PAUSE * (1 << retries)).await;
            retries += 1;
        }
    }

    async fn status(&self, path: &str) -> Result<Status, HdfsError> {
        self.client.get_file_info(path).await.map(|found| status_of(&found))
    }

    async fn locate(&self, path: &str) -> Result<Arc<Located>, HdfsError> {
        // In this order, a file that is replaced in between shows as changed.
        let blocks = self.client.read(path).await?;
        let status = Status { len: blocks.file_length() as u64, ..self.status(path).await? };
        Ok(lock(&self.last).insert(Arc::new(Located { path: path.into(), status, blocks })).clone())
    }

    /// Writes all of `from` as the file `to`. The inner error is a local one.
    async fn write(&self, from: &Path, to: &str) -> Result<io::Result<()>, HdfsError> {
        let mut source = match File::open(from) {
            Ok(source) => source,
            Err(error) => return Ok(Err(error)),
        };
        let mut writer = self.client.create(to, WriteOptions::default().overwrite(true)).await?;
        loop {
            let mut bytes = Vec::with_capacity(WRITE as usize);
            match (&mut source).take(WRITE).read_to_end(&mut bytes) {
                Ok(0) => break,
                Ok(_) => _ = writer.write_bytes(bytes.into()).await?,
                Err(error) => return Ok(Err(error)),
            }
        }
        match writer.hsync().await {
            // An erasure-coded file cannot be synced.
            Ok(()) | Err(HdfsError::UnsupportedFeature(_)) => writer.close().await.map(Ok),
            Err(error) => Err(error),
        }
    }
}

impl Store for Hdfs {
    fn root(&self) -> &str {
        &self.root
    }

    fn server(&self) -> &str {
        &self.cluster.addresses
    }

    fn home(&self) -> &Path {
        &self.home
    }

    fn status(&self, path: &Path) -> io::Result<Status> {
        self.call(|| self.cluster.status(text(path)))
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(Entry<'_>)) -> io::Result<()> {
        // A listing that was cut off cannot be taken up, so it starts again. Names come in order.
        let start = || Arc::new(self.client().list_status_iter(text(dir), false));
        let (entries, given) = (Mutex::new(start()), Mutex::new(String::new()));
        let next = || async {
            let current = lock(&entries).clone();
            loop {
                match current.next().await.transpose().inspect_err(|_| *lock(&entries) = start())? {
                    Some(found) if found.path <= *lock(&given) => {}
                    found => return Ok(found),
                }
            }
        };
        while let Some(found) = self.call(next)? {
            lock(&given).clone_from(&found.path);
            let (name, modified) =
                (found.path.rsplit('/').next().unwrap_or_default(), found.modification_time / 1000);
            each(Entry { name, status: status_of(&found), modified: modified as i64 });
        }
        Ok(())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        let (cluster, path) = (&self.cluster, text(path));
        let last = lock(&cluster.last).clone().filter(|last| last.path == path);
        let located = match last {
            Some(last) if self.call(|| cluster.status(path))? == last.status => last,
            _ => self.call(|| cluster.locate(path))?,
        };
        Ok(Arc::new(HdfsFile { cluster: cluster.clone(), located: Mutex::new(located) }))
    }

    fn create_dirs(&self, path: &Path) -> io::Result<()> {
        self.call(|| self.client().mkdirs(text(path), 0o777, true))
    }

    fn touch(&self, path: &Path) -> io::Result<()> {
        self.call(|| async {
            self.client().create(text(path), WriteOptions::default().overwrite(true)).await?.close().await
        })
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (client, to) = (self.client(), text(to));
        let FileStatus { owner, group, permission, .. } = &self.call(|| client.get_file_info(text(from)))?;
        // Only the superuser may give a file away, but anyone may keep a group that they are in.
        let _ = self
            .call(|| client.set_owner(to, Some(owner), Some(group)))
            .or_else(|_| self.call(|| client.set_owner(to, None, Some(group))));
        self.call(|| client.set_permission(to, u32::from(*permission) & 0o1777))
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        if how == Rename::Exchange {
            return Err(ErrorKind::Unsupported.into());
        }
        to.parent().map_or(Ok(()), |parent| self.create_dirs(parent))?;
        let (cluster, from, to, mut is_first) = (&*self.cluster, text(from), text(to), true);
        self.call(|| {
            let is_repeat = !std::mem::take(&mut is_first);
            async move {
                match cluster.client.rename(from, to, how == Rename::Replace).await {
                    // It was done, and the answer was lost.
                    Err(HdfsError::FileNotFound(_)) if is_repeat => cluster.status(to).await.map(drop),
                    outcome => outcome,
                }
            }
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if_found(self.call(|| self.client().delete(text(path), true))).map(drop)
    }

    fn upload(&self, result: &Files, name: &Path) -> io::Result<()> {
        let (from, to) = (result.local(name), below(&result.staged, name));
        let found = from.metadata()?;
        if found.is_dir() {
            return self.create_dirs(&to);
        }
        self.link.transfer(async {
            let _room = self.link.network.room_to_upload(found.len().min(WRITE_QUEUE) + WRITE).await?;
            // On the runtime's few threads, or the allocator would keep a queue's worth for each of ours.
            let cluster = self.cluster.clone();
            let write = async move { cluster.persist(|| cluster.write(&from, text(&to))).await? };
            self.link.network.spawn(write).await
        })
    }

    fn adopt(&self, result: &Files, from: &Path, name: &Path) -> io::Result<()> {
        self.rename(from, &below(&result.staged, name), Rename::Replace)
    }

    fn publish(&self, result: &Files, how: Rename) -> io::Result<()> {
        self.rename(&result.staged, &result.destination, how)
    }

    fn discard(&self, _: &Files, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

struct HdfsFile {
    cluster: Arc<Cluster>,
    located: Mutex<Arc<Located>>,
}

impl Object for HdfsFile {
    fn read<'a>(&'a self, buffer: &'a mut [u8], offset: u64) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            let (cluster, mut retries) = (&*self.cluster, 0);
            loop {
                let located = lock(&self.located).clone();
                if offset + buffer.len() as u64 > located.status.len {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                let Err(error) = located.blocks.read_range_buf(buffer, offset as usize).await else {
                    return Ok(());
                };
                // The blocks may have moved, or be gone with the file that they belonged to.
                let fresh = cluster.persist(|| cluster.locate(&located.path)).await?;
                let is_changed = fresh.status != located.status;
                *lock(&self.located) = fresh;
                if is_changed || retries == RETRIES {
                    let (kind, advice) = (ErrorKind::Other, "check the DataNodes with `hdfs fsck`");
                    return Err(io::Error::new(kind, format!("at byte {offset}, {error}; {advice}")));
                }
                tokio::time::sleep(FIRST_PAUSE * (1 << retries)).await;
                retries += 1;
            }
        })
    }

    fn known_len(&self) -> Option<u64> {
        Some(lock(&self.located).status.len)
    }

    fn status(&self) -> io::Result<Status> {
        Ok(lock(&self.located).status)
    }
}

//! File systems across a network.
//!
//! A `Store` has the few steps that S3 or HDFS offers, and `Remote` makes a `Storage` of one.
//! Reads are ranged and fetched ahead (`reader`). A result is built on the local disk as a `Draft`,
//! under a `Lease`, and uploaded when it is synced. So its files can be opened again and again, any
//! transfer can be repeated, and uploads use the memory that the job has finished with.

mod buffers;
mod draft;
#[cfg(feature = "hdfs")]
mod hdfs;
mod lease;
mod leaves;
mod link;
mod reader;
mod remote;
#[cfg(feature = "s3")]
mod s3;
mod store;

use std::io;
use std::sync::{Arc, Mutex, Weak};

use spillfold_error::lock;

use crate::Options;
use crate::router::Mount;
use draft::Draft;
use link::{Link, Network};
use remote::Remote;
use store::Store;

/// What the remote file systems of a session share.
#[derive(Default)]
pub struct Shared {
    network: Mutex<Option<Arc<Network>>>,
    drafts: Mutex<Vec<Weak<Draft>>>,
}

impl Shared {
    pub fn memory(&self) -> usize {
        lock(&self.network).as_ref().map_or(0, |network| network.memory())
    }

    fn link(&self, options: &Options) -> io::Result<Arc<Link>> {
        let mut started = lock(&self.network);
        let network = match &*started {
            Some(network) => network.clone(),
            None => started.insert(Arc::new(Network::start(options)?)).clone(),
        };
        Ok(Arc::new(Link::new(network, options.is_cancelled.clone())))
    }
}

/// Sets up the file system at `authority`, without connecting to it yet.
pub fn mount(scheme: &str, authority: &str, options: &Options, shared: &Arc<Shared>) -> io::Result<Mount> {
    let link = shared.link(options)?;
    let store: io::Result<Arc<dyn Store>> = match scheme {
        #[cfg(feature = "s3")]
        "s3" => Ok(Arc::new(s3::S3::new(authority, options, link.clone())?)),
        #[cfg(feature = "hdfs")]
        "hdfs" => Ok(Arc::new(hdfs::Hdfs::new(authority, options, link.clone())?)),
        _ => Err(io::Error::other(format!("this build cannot reach {scheme}://{authority}"))),
    };
    let remote = Remote { store: store?, link, shared: shared.clone(), options: options.clone() };
    Ok(Mount { root: remote.store.root().into(), storage: Arc::new(remote) })
}

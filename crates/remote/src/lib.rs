//! A job's usual storage: a [`Router`] that sends each path to the file system that its scheme names.
//!
//! Local files are always there. The features `s3` and `hdfs` add those, which start no thread and
//! make no connection until a path needs them. `docs/remote.md` is the manual.

#[cfg(feature = "network")]
mod network;
mod options;
mod router;

pub use options::{DEFAULT_FS, Options, is_credential};
pub use router::{Router, Session, check_default};

#[cfg(not(feature = "network"))]
mod network {
    use std::io;

    use crate::Options;
    use crate::router::Mount;

    /// What remote file systems would share.
    #[derive(Default)]
    pub struct Shared {}

    impl Shared {
        pub fn memory(&self) -> usize {
            0
        }
    }

    /// Never called: the router refuses a scheme that is not built.
    pub fn mount(_: &str, _: &str, _: &Options, _: &Shared) -> io::Result<Mount> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

//! What storage needs to know of its job.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// The property that names the file system of plain paths.
pub const DEFAULT_FS: &str = "fs.defaultFS";

/// How the names of Hadoop's properties end if they hold a file system's credentials.
const CREDENTIALS: [&str; 8] = [
    "access.key",
    "secret.key",
    "session.token",
    "encryption.key",
    "awsAccessKeyId",
    "awsSecretAccessKey",
    "password",
    "secret",
];

/// What storage needs to know of its job.
#[derive(Clone)]
pub struct Options {
    /// The job's configuration, with variables expanded.
    pub properties: BTreeMap<String, String>,
    /// The job's memory budget.
    pub memory: usize,
    /// The most threads that read at once.
    pub threads: usize,
    /// Where a result waits to be uploaded.
    pub temp_dir: PathBuf,
    /// Whether to stop waiting for a server.
    pub is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Options {
    /// A property without its outer spaces, unless that leaves nothing.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

/// Whether the property `key` holds a credential of a file system, which must never be shown or passed on.
pub fn is_credential(key: &str) -> bool {
    key.starts_with("fs.")
        && (CREDENTIALS.iter().any(|end| key.ends_with(end)) || key.contains(".account.key"))
}

//! The options that every Hadoop program takes, and the properties that cannot be honoured.

use std::path::{Path, PathBuf};

use spillfold_engine::Config;
use spillfold_error::{Error, Result};
use spillfold_remote::DEFAULT_FS;

use crate::local_path;
use crate::uri::{CACHE_ARCHIVES, CACHE_FILES, has_remote_default};
use crate::xml::Resources;

/// The files of `HADOOP_CONF_DIR`, in the order in which Hadoop loads them.
const SITE_FILES: [&str; 4] = ["core-site.xml", "hdfs-site.xml", "mapred-site.xml", "yarn-site.xml"];

/// Properties that name Java code which would decide the result.
const JAVA_CODE: [&str; 18] = [
    "mapred.combiner.class",
    "mapred.input.format.class",
    "mapred.map.runner.class",
    "mapred.mapper.class",
    "mapred.output.format.class",
    "mapred.partitioner.class",
    "mapred.reducer.class",
    "mapreduce.input.pathFilter.class",
    "mapreduce.job.combine.class",
    "mapreduce.job.combiner.group.comparator.class",
    "mapreduce.job.inputformat.class",
    "mapreduce.job.map.class",
    "mapreduce.job.output.group.comparator.class",
    COMPARATOR,
    "mapreduce.job.outputformat.class",
    "mapreduce.job.partitioner.class",
    "mapreduce.job.reduce.class",
    "stream.recordreader.class",
];
pub(crate) const COMPARATOR: &str = "mapreduce.job.output.key.comparator.class";

/// Properties that, above 0, let a job succeed without some of its input.
const TOLERANCES: [&str; 4] = [
    "mapreduce.map.failures.maxpercent",
    "mapreduce.map.skip.maxrecords",
    "mapreduce.reduce.failures.maxpercent",
    "mapreduce.reduce.skip.maxgroups",
];

/// Hadoop's generic options: `-D`, `-conf`, `-fs`, `-files`, `-archives`, and those that only a
/// cluster needs (`-jt`, `-libjars`, `-tokenCacheFile`).
///
/// From the weakest: the site files, each `-conf` file in turn, `-fs`, and `-D` wherever it stands.
#[derive(Debug, Default)]
pub struct GenericOptions {
    site: Option<PathBuf>,
    resources: Vec<PathBuf>,
    file_system: Option<String>,
    defined: Config,
    /// Each list of `-files` or `-archives`, after the property that it adds to.
    cached: Vec<(&'static str, String)>,
}

impl GenericOptions {
    /// No options yet, over the site files of `HADOOP_CONF_DIR` if that is set.
    pub fn from_environment() -> Self {
        let site = std::env::var_os("HADOOP_CONF_DIR").filter(|dir| !dir.is_empty());
        Self { site: site.map(Into::into), ..Self::default() }
    }

    /// No options yet, over the site files in `dir`.
    pub fn with_site(dir: impl Into<PathBuf>) -> Self {
        Self { site: Some(dir.into()), ..Self::default() }
    }

    /// Takes `option` if it is a generic one, and says whether it was. `next` gives the argument that follows it.
    pub fn accept(&mut self, option: &str, next: impl FnOnce() -> Option<String>) -> Result<bool> {
        let value = || next().ok_or_else(|| needs_value(option));
        match option.strip_prefix("--").or(option.strip_prefix('-')).unwrap_or_default() {
            "D" => _ = self.defined.define(&value()?)?,
            "conf" => self.resources.push(local_path(value()?)?),
            "fs" => self.file_system = Some(value()?),
            "files" => self.cached.push((CACHE_FILES, value()?)),
            "archives" => self.cached.push((CACHE_ARCHIVES, value()?)),
            "jt" | "libjars" | "tokenCacheFile" => _ = value()?,
            joined if joined.starts_with('D') => _ = self.defined.define(&joined[1..])?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Reads the files and makes the configuration of a job that is written in Rust.
    /// A file system that cannot be reached, or a property that cannot be honoured, is an error.
    pub fn into_config(self) -> Result<Config> {
        let config = self.load()?;
        refuse_unhonoured(&config, &[])?;
        Ok(config)
    }

    pub(crate) fn load(self) -> Result<Config> {
        let mut resources = Resources::default();
        for path in self.site.as_deref().map(site_files).transpose()?.iter().flatten().chain(&self.resources)
        {
            resources.load(path)?;
        }
        let mut config = resources.config;
        if let Some(uri) = self.file_system {
            config.set(DEFAULT_FS, uri);
        }
        for key in self.defined.keys() {
            config.set(key, self.defined.raw(key).unwrap_or_default());
        }
        for (key, list) in self.cached {
            let all = config.raw(key).map_or(list.clone(), |earlier| format!("{earlier},{list}"));
            config.set(key, all);
        }
        has_remote_default(&config)?;
        Ok(config)
    }
}

pub(crate) fn needs_value(option: &str) -> Error {
    Error::Usage(format!("{option} needs a value"))
}

fn site_files(dir: &Path) -> Result<Vec<PathBuf>> {
    dir.read_dir().map_err(Error::io("read HADOOP_CONF_DIR", dir))?;
    Ok(SITE_FILES.iter().map(|name| dir.join(name)).filter(|path| path.symlink_metadata().is_ok()).collect())
}

/// Refuses what would change Hadoop's result and not ours, but for the keys that the caller has `honoured`.
pub(crate) fn refuse_unhonoured(config: &Config, honoured: &[&str]) -> Result<()> {
    if let Some(key) = JAVA_CODE.iter().find(|key| config.raw(key).is_some() && !honoured.contains(key)) {
        return Err(config.refuse(key, "spillfold runs no Java; docs/hadoop.md says what takes its place"));
    }
    for key in TOLERANCES {
        if config.get_or(key, 0i64)? > 0 {
            return Err(config.refuse(key, "a job here reads all of its input or fails; set it to 0"));
        }
    }
    Ok(())
}

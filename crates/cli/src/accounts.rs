//! `--stats` and `--report`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use spillfold::storage::file_uri;
use spillfold::{Error, Job, Result, Summary};

use crate::report::Report;

/// The files in which a job's figures are to be saved.
#[derive(Default)]
pub struct Accounts {
    pub stats: Option<PathBuf>,
    pub report: Option<PathBuf>,
}

impl Accounts {
    /// They and `rejects` must not take the place of each other, or of what the job reads and writes.
    pub fn refuse_clashes(
        &self,
        job: &Job<'_>,
        job_paths: impl Iterator<Item = impl AsRef<Path>>,
        rejects: Option<PathBuf>,
    ) -> Result<()> {
        let resolve = |path: &Path| {
            job.storage().resolve(path).ok().filter(|path| !path.exists() || path.is_file() || path.is_dir())
        };
        let job_paths: Vec<_> = job_paths.collect();
        let mut taken: Vec<PathBuf> = job_paths.iter().filter_map(|path| resolve(path.as_ref())).collect();
        // A glob is listed only if there is a file to lose. The job reports what is wrong with it.
        let is_matched = |file: &Path| {
            let globs = job_paths.iter().filter(|path| !path.as_ref().exists());
            let mut listings = globs.filter_map(|glob| job.list(&[glob.as_ref().into()]).ok());
            listings.any(|listing| {
                listing.files().any(|input| resolve(&input.path).is_some_and(|input| input == file))
            })
        };
        // These two are local whatever the job's `fs.defaultFS` is.
        let [stats, report] = [&self.stats, &self.report].map(|path| path.as_deref().map(file_uri));
        for (option, path) in [("--rejects", rejects), ("--stats", stats), ("--report", report)] {
            let Some(path) = path.as_deref().and_then(resolve) else { continue };
            let clashes = |other: &&PathBuf| path == **other || path.exists() && path.starts_with(other);
            if let Some(other) =
                taken.iter().find(clashes).or((path.is_file() && is_matched(&path)).then_some(&path))
            {
                let problem = format!("{option} would write over {}; name another file", other.display());
                return Err(Error::Usage(problem));
            }
            taken.push(path);
        }
        Ok(())
    }

    /// Sets `job` up for them. Call the result when it has succeeded.
    pub fn open<'a>(
        self,
        job: Job<'a>,
        title: String,
    ) -> Result<(Job<'a>, impl FnOnce(&Summary) -> Result<()>)> {
        // Better now than after the job.
        for path in [&self.stats, &self.report].into_iter().flatten() {
            let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
            std::fs::metadata(dir).map_err(Error::io("write", path))?;
        }
        let (job, report) = match self.report {
            Some(path) => Report::follow(job).map(|(job, report)| (job, Some((report, path))))?,
            None => (job, None),
        };
        Ok((job, move |summary: &Summary| {
            self.stats.map_or(Ok(()), |path| write_stats(summary, &path))?;
            report.map_or(Ok(()), |(report, path)| report.write(&title, summary, &path))
        }))
    }
}

/// The counters as JSON.
fn write_stats(summary: &Summary, path: &Path) -> Result<()> {
    let mut stats: Map<String, Value> =
        summary.built_in().into_iter().map(|(name, count)| (name.into(), count.into())).collect();
    let mut counters = Value::Object(Map::new());
    for (group, name, count) in summary.counters.iter() {
        counters[group][name] = count.into();
    }
    stats.insert("seconds".into(), summary.elapsed.as_secs_f64().into());
    stats.insert("peak_memory_bytes".into(), spillfold_memory::system::peak_resident().into());
    stats.insert("counters".into(), counters);
    std::fs::write(path, format!("{:#}\n", Value::Object(stats))).map_err(Error::io("write", path))
}

//! What a finished job says about itself.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use indicatif::HumanCount;
use serde_json::{Map, Value};
use spillfold::{Error, Job, Result, Size, Summary};

use crate::report::Report;

/// The files in which a job's figures are to be saved.
#[derive(Default)]
pub struct Accounts {
    pub stats: Option<PathBuf>,
    pub report: Option<PathBuf>,
}

impl Accounts {
    /// Sets `job` up for them. Call the result when it has succeeded.
    pub fn open<'a>(
        self,
        job: Job<'a>,
        title: String,
    ) -> Result<(Job<'a>, impl FnOnce(&Summary) -> Result<()>)> {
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

/// One line for the person at the terminal.
pub fn print(summary: &Summary) {
    let seconds = summary.elapsed.as_secs_f64();
    let (read, written) = (HumanCount(summary.records_in), HumanCount(summary.records_out));
    let mut line = format!("{read} records in, {written} out");
    if summary.records_resumed > 0 {
        line += &format!(", {} mapped before", HumanCount(summary.records_resumed));
    }
    for (_, name, count) in summary.counters.iter() {
        line += &format!(", {} {name}", HumanCount(count.unsigned_abs()));
    }
    line += &format!("; {seconds:.2} s, {}/s", Size((summary.bytes_read as f64 / seconds) as u64));
    if summary.spill_bytes > 0 {
        line += &format!("; {} spilled", Size(summary.spill_bytes));
    }
    let _ = writeln!(io::stderr(), "{line}");
}

/// Records that were set aside are worth a word even in a log.
pub fn print_rejects(summary: &Summary, path: &Path) {
    if summary.records_rejected > 0 {
        let _ = writeln!(
            io::stderr(),
            "spillfold: bad records saved in {}: {}",
            path.display(),
            HumanCount(summary.records_rejected)
        );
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

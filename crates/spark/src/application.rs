//! Submitting a job, and waiting for it.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use spillfold_error::{Error, Result, USE_TEMPORARY_FILE};

use crate::blobs;

const DRIVER: &str = include_str!("driver.py");
const GLANCE: Duration = Duration::from_millis(50);
/// How long Spark gets to stop its executors.
const GRACE: Duration = Duration::from_secs(20);
/// How much of Spark's log is shown when it fails without a word from the driver.
const LOG_LINES: usize = 15;

/// A job as Spark sees it.
#[derive(Debug)]
pub struct Application<'a> {
    /// The cluster's URL, unless Spark's own configuration has it.
    pub master: Option<&'a str>,
    /// Spark's properties, with their values.
    pub properties: Vec<(String, String)>,
    /// Files below the current directory that tasks need, for executors that do not share it.
    pub side_files: Vec<&'a Path>,
    /// What every task is told.
    pub common: Vec<u8>,
    /// What each map task is told.
    pub maps: Vec<Vec<u8>>,
    /// What each reduce task is told. Without any there is no shuffle.
    pub reduces: Vec<Vec<u8>>,
}

impl Application<'_> {
    /// Runs all tasks, and returns the results of the attempts that Spark accepted in the last stage.
    /// `watch` is told all along how many tasks have succeeded, and stops the application by failing.
    pub fn run(&self, temp_dir: &Path, mut watch: impl FnMut(u64) -> Result<()>) -> Result<Vec<Vec<u8>>> {
        let failure = || Error::io(USE_TEMPORARY_FILE, temp_dir);
        let mut builder = tempfile::Builder::new();
        let home =
            builder.prefix("spillfold-").permissions(Permissions::from_mode(0o700)).tempdir_in(temp_dir);
        let home = home.map_err(failure())?;
        let leash = self.lay_out(home.path()).map_err(failure())?;
        let mut spark = Submitted { child: self.submit(home.path())?, leash };
        while spark.child.try_wait().map_err(failure())?.is_none() {
            let progress = blobs::read(&home.path().join("progress")).ok();
            watch(progress.and_then(|blobs| blobs::number(blobs.first()?)).unwrap_or(0))?;
            std::thread::sleep(GLANCE);
        }
        blobs::read(&home.path().join("results")).map_err(|_| {
            let cause = fs::read(home.path().join("failure")).unwrap_or_else(|_| end_of_log(home.path()));
            Error::Task { during: "on Spark".into(), source: String::from_utf8_lossy(&cause).into() }
        })
    }

    /// Writes what the driver reads. It stops when the lock on the returned file is let go.
    fn lay_out(&self, home: &Path) -> io::Result<File> {
        let arguments: Vec<OsString> = std::env::args_os().collect();
        blobs::write(&home.join("arguments"), arguments.iter().map(|word| word.as_bytes()))?;
        blobs::write(
            &home.join("side-files"),
            self.side_files.iter().map(|path| path.as_os_str().as_bytes()),
        )?;
        blobs::write(
            &home.join("common"),
            [[&self.common[..], &[io::stdout().is_terminal().into()]].concat()],
        )?;
        let secrets = self.properties.iter().filter(|(key, _)| is_secret(key));
        blobs::write(&home.join("secrets"), secrets.flat_map(|(key, value)| [key, value]))?;
        blobs::write(&home.join("maps"), &self.maps)?;
        blobs::write(&home.join("reduces"), &self.reduces)?;
        fs::copy("/proc/self/exe", home.join("spillfold-program"))?;
        fs::write(home.join("driver.py"), DRIVER)?;
        let leash = File::create(home.join("leash"))?;
        leash.lock().map(|()| leash)
    }

    fn submit(&self, home: &Path) -> Result<Child> {
        let spark_home = std::env::var_os("SPARK_HOME").filter(|home| !home.is_empty());
        let program =
            spark_home.map_or("spark-submit".into(), |home| PathBuf::from(home).join("bin/spark-submit"));
        let mut command = Command::new(&program);
        command.args(self.master.into_iter().flat_map(|master| ["--master", master]));
        command.args(
            self.properties
                .iter()
                .filter(|(key, _)| !is_secret(key))
                .flat_map(|(key, value)| ["--conf".into(), format!("{key}={value}")]),
        );
        // The driver and this process meet in a directory, so they must be on one machine.
        command.args(["--deploy-mode", "client"]).arg(home.join("driver.py")).arg(home);
        let log = home.join("log");
        let mut start = |log: File| {
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0).spawn()
        };
        File::create(&log).and_then(&mut start).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Usage(format!(
                "Spark is not installed: there is no {}. Install Java 17 or later and run `pip install pyspark`, \
                 or set SPARK_HOME to your cluster's Spark",
                program.display()
            )),
            _ => Error::io("run", &program)(error),
        })
    }
}

/// Such a property goes through a private file, since any user can read a command line.
fn is_secret(key: &str) -> bool {
    ["secret", "password", "token", "key"].iter().any(|word| key.to_lowercase().contains(word))
}

fn end_of_log(home: &Path) -> Vec<u8> {
    let log = fs::read(home.join("log")).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<&str> = log.lines().filter(|line| !line.starts_with("\tat ")).collect();
    let end = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n  ");
    format!("spark-submit failed; check --master and Spark's settings. Its log ends:\n  {end}").into()
}

/// Stops Spark when it is dropped, so that no task writes to an output that is being removed.
struct Submitted {
    child: Child,
    leash: File,
}

impl Drop for Submitted {
    fn drop(&mut self) {
        let (_, since) = (self.leash.unlock(), Instant::now());
        while matches!(self.child.try_wait(), Ok(None)) && since.elapsed() < GRACE {
            std::thread::sleep(GLANCE);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

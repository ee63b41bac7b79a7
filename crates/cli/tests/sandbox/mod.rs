//! Running the real command in a scratch directory.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A directory with a copy of the samples, and an empty `spill` directory for temporary files.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.output(&format!("mkdir spill && cp '{}'/datasets/* .", repository().display()));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// What is in `dir`, in order.
    pub fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }

    /// A shell command, with `spillfold` on its path.
    pub fn shell(&self, script: &str) -> Command {
        let bin = Path::new(env!("CARGO_BIN_EXE_spillfold")).parent().unwrap().display().to_string();
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", script]).current_dir(&self.0).stdin(Stdio::null());
        command
            .env("PATH", bin + ":" + &std::env::var("PATH").unwrap())
            .env("TMPDIR", self.path("spill"))
            .env("LC_ALL", "C");
        command
    }

    /// The status of a script, and what it printed to both streams.
    pub fn run(&self, script: &str) -> (Option<i32>, String) {
        let output = self.shell(&format!("exec 2>&1; {script}")).output().unwrap();
        (output.status.code(), String::from_utf8_lossy(&output.stdout).into())
    }

    /// What a script that must succeed printed. Its status is that of its last command.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let (status, printed) = self.run(script);
        assert_eq!(status, Some(0), "{script}: {printed}");
        printed
    }

    /// What a script printed that must end with `status`, and print `expected`.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, expected: &str) -> String {
        let (ended, printed) = self.run(script);
        assert!(ended == Some(status) && printed.contains(expected), "{script}: {ended:?}: {printed}");
        printed
    }

    /// A number from the `--stats` file `stats`.
    pub fn stat(&self, name: &str) -> u64 {
        let stats: serde_json::Value = serde_json::from_str(&self.read("stats")).unwrap();
        stats[name].as_u64().unwrap()
    }

    /// Staging directories and temporary files.
    pub fn litter(&self) -> String {
        self.output("find . -name '*.spillfold' -o -path './spill/*'")
    }
}

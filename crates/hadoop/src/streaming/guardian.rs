//! Cleaning up after a job that is killed and can do nothing itself.
//!
//! A guardian is a shell that waits on a pipe from this process. The kernel closes the pipe however
//! the process dies, and the shell then does its last duty. It leads a process group of its own, so
//! signals for the job's group pass it by.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

pub(super) const SHELL: &str = "/bin/sh";

/// Dropping a guardian kills it with its whole group, and its duty is not done.
pub(super) struct Guardian(Child);

impl Guardian {
    /// One that kills the processes of its [`group`](Self::group), and the one that it [watches](Self::watch).
    pub fn of_processes() -> io::Result<Self> {
        Self::start(
            "read child; read end; [ -z \"$child\" ] || kill -s KILL -- -$child; kill -s KILL 0",
            "".as_ref(),
        )
    }

    /// One that removes a directory. It tries twice, as commands may still be dying in there.
    pub fn of_directory(dir: &Path) -> io::Result<Self> {
        Self::start("read end; rm -rf -- \"$1\" || { sleep 1; rm -rf -- \"$1\"; }", dir.as_ref())
    }

    fn start(duty: &str, argument: &OsStr) -> io::Result<Self> {
        // A script that ends with `kill 0` must not take its guardian along.
        let script = format!("trap '' HUP INT TERM; {duty}");
        let mut shell = Command::new(SHELL);
        shell
            .args(["-c", &script, "spillfold-guardian"])
            .arg(argument)
            .env_clear()
            .env("PATH", "/usr/bin:/bin");
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }

    /// The group to start a command in. Its number is not reused while the guardian is held.
    pub fn group(&self) -> i32 {
        self.0.id() as i32
    }

    /// Covers the group that `child` may make for itself, as `timeout` and `setsid` do.
    pub fn watch(&mut self, child: &Child) -> io::Result<()> {
        self.0.stdin.as_mut().expect("it was piped").write_all(format!("{}\n", child.id()).as_bytes())
    }
}

/// Kills the group that `leader` leads, if there is one. `leader` must not have been waited for.
pub(super) fn kill_group_of(leader: &Child) {
    // It fails only if nobody is left in the group.
    let _ = kill_process_group(Pid::from_child(leader), Signal::KILL);
}

impl Drop for Guardian {
    fn drop(&mut self) {
        kill_group_of(&self.0);
        let _ = self.0.wait();
    }
}

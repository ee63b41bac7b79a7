//! Ending the processes that have left their command's process group, as a daemon does.

use std::fs;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// Has this process inherit every orphan among its descendants, and kills them when dropped.
///
/// It is for a program that starts no children but those of its Streaming job. It works on Linux,
/// and does nothing elsewhere.
#[derive(Debug)]
pub struct Orphans {
    /// Children from before, such as the `tee` of a shell's `2> >(tee log)`.
    spared: Vec<Pid>,
}

fn children() -> Vec<Pid> {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

impl Orphans {
    /// Starts to inherit orphans.
    pub fn adopt() -> Self {
        // Without it, process groups still cover every command that does not leave its own.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Self { spared: children() }
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        // The children of each one that dies are inherited in turn.
        while let Some(child) = children().into_iter().find(|child| !self.spared.contains(child)) {
            if kill_process(child, Signal::KILL)
                .and_then(|()| waitpid(Some(child), WaitOptions::empty()))
                .is_err()
            {
                self.spared.push(child);
            }
        }
    }
}

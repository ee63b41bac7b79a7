//! What the system says about this process's memory.

use std::fs;
use std::path::Path;

/// Assumed where `/proc` is not mounted.
const UNKNOWN_TOTAL: usize = 2 << 30;
const UNKNOWN_RESIDENT: usize = 6 << 20;

/// The memory that this process may use: the machine's, or the tightest limit of its cgroups.
pub fn usable() -> usize {
    let total = kibibytes("/proc/meminfo", "MemTotal:").unwrap_or(UNKNOWN_TOTAL);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(total, |limit| limit.min(total))
}

/// The memory that the page cache could use without pushing anything else out.
pub fn available() -> usize {
    kibibytes("/proc/meminfo", "MemAvailable:").unwrap_or(UNKNOWN_TOTAL).min(usable())
}

/// What this process has resident now, its code included.
pub fn resident() -> usize {
    kibibytes("/proc/self/status", "VmRSS:").unwrap_or(UNKNOWN_RESIDENT)
}

/// The part of that which is code, or other mapped files.
pub fn resident_code() -> usize {
    kibibytes("/proc/self/status", "RssFile:").unwrap_or(0)
}

/// The most that this process has had resident.
pub fn peak_resident() -> usize {
    kibibytes("/proc/self/status", "VmHWM:").unwrap_or(0)
}

fn kibibytes(file: &str, label: &str) -> Option<usize> {
    let text = fs::read_to_string(file).ok()?;
    let amount = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(amount.parse::<usize>().ok()? << 10)
}

/// The least limit on the way from each of `groups` (as `/proc/self/cgroup` lists them) to the root.
fn cgroup_limit(root: &Path, groups: &str) -> Option<usize> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_cgroup_limits_its_children() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("slice/job")).unwrap();
        fs::write(root.path().join("slice/job/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_limit(root.path(), "0::/slice/job\n"), None);
        fs::write(root.path().join("slice/memory.max"), "1000\n").unwrap();
        assert_eq!(cgroup_limit(root.path(), "3:cpu:/other\n0::/slice/job\n"), Some(1000));
    }
}

//! Keeping a large program's own code from filling a small budget.
//!
//! Code counts as resident, and the kernel maps it in steps of 64 KiB to 2 MiB. So a job would pay
//! for the relocation tables, the argument parser, and every client and format that lies near its own code.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::OnceLock;

const MADV_RANDOM: c_int = 1;
const MADV_DONTNEED: c_int = 4;
/// Where pages are larger than this, the advice is refused and the steps stay as they were.
const STEP: usize = 16 << 10;

unsafe extern "C" {
    fn madvise(address: *mut c_void, len: usize, advice: c_int) -> c_int;
}

/// The mappings of files that cannot be written and never have been, of those in a process's `smaps`.
fn unchanged_files(smaps: impl Iterator<Item = String>) -> Vec<Range<usize>> {
    let (mut found, mut current) = (Vec::new(), None);
    for line in smaps {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Anonymous:", kibibytes, _] => found.extend(current.take().filter(|_| kibibytes == "0")),
            [range, "r--p" | "r-xp", _, _, inode, ..] if inode != "0" => {
                let address = |text| usize::from_str_radix(text, 16).ok();
                current = range.split_once('-').and_then(|(start, end)| Some(address(start)?..address(end)?));
            }
            _ => {}
        }
    }
    found
}

/// Gives back the pages of the program and its libraries, and has them return in small steps as they
/// are used. That takes about a millisecond. Later calls give back only the program's own code.
pub fn release_code() {
    static OWN_CODE: OnceLock<Option<Range<usize>>> = OnceLock::new();
    let advise = |range: Range<usize>, advice| {
        // SAFETY: these pages are read-only and equal to their file, from which they are mapped again when touched.
        // So neither advice changes what any address holds. The mapping of this very code outlives its callers.
        unsafe { madvise(std::ptr::without_provenance_mut(range.start), range.len(), advice) };
    };
    let release_all = || {
        let smaps = BufReader::new(File::open("/proc/self/smaps").ok()?);
        let files = unchanged_files(smaps.lines().map_while(Result::ok));
        for range in files.iter().cloned() {
            // Neighbours with different advice are separate mappings, and a fault maps only within one.
            range.clone().step_by(2 * STEP).for_each(|at| advise(at..range.end.min(at + STEP), MADV_RANDOM));
            advise(range, MADV_DONTNEED);
        }
        files.into_iter().find(|range| range.contains(&(release_code as fn() as usize)))
    };
    if let Some(own) = OWN_CODE.get_or_init(release_all) {
        advise(own.clone(), MADV_DONTNEED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_read_again_from_its_file_is_released() {
        let smaps = "1000-2000 r-xp 0 fe:00 7 /code\nAnonymous: 0 kB\n\
                     2000-3000 r--p 0 fe:00 7 /relocated\nAnonymous: 4 kB\n\
                     3000-4000 rw-p 0 fe:00 7 /data\nAnonymous: 0 kB\n\
                     4000-5000 r-xp 0 00:00 0 [vdso]\nAnonymous: 0 kB";
        assert_eq!(unchanged_files(smaps.lines().map(Into::into)), vec![0x1000..0x2000]);
    }
}

//! What a finished job says about itself on standard error.

use std::io::{self, Write};
use std::path::Path;

use indicatif::HumanCount;
use spillfold::{Size, Summary};

/// One line for the person at the terminal.
pub fn print(summary: &Summary, is_check: bool) {
    let seconds = summary.elapsed.as_secs_f64();
    let (read, written) = (HumanCount(summary.records_in), HumanCount(summary.records_out));
    let mut line = if is_check {
        format!("{read} records are in order")
    } else {
        format!("{read} records in, {written} out")
    };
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

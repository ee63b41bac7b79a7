//! `spillfold streaming`.

use std::ffi::OsString;

use spillfold::Cancel;

/// Runs a Streaming job, and returns the exit status.
pub fn run(_args: Vec<OsString>, _cancel: &Cancel) -> u8 {
    eprintln!("spillfold: this build has no Streaming");
    2
}

//! Ending cleanly on Ctrl-C and other signals.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ};
use signal_hook::low_level::emulate_default_handler;
use spillfold::Cancel;

/// How long a cancelled job has to end by itself.
const GRACE: Duration = Duration::from_millis(500);

/// Turns the first signal into a cancellation.
pub struct Signals {
    cancel: Cancel,
    caught: Arc<OnceLock<i32>>,
}

/// Whether the process was started with `signal` ignored, as `nohup` and background jobs are.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

impl Signals {
    /// If the system refuses handlers, signals simply end the process, and the next job clears up.
    pub fn watch() -> Self {
        let (cancel, caught) = (Cancel::new(), Arc::new(OnceLock::new()));
        let this = Self { cancel: cancel.clone(), caught: caught.clone() };
        // Caught, a file past its size limit is an error like a full disk.
        let wanted = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|signal| !is_ignored(*signal));
        if let Ok(mut signals) = signal_hook::iterator::Signals::new(wanted) {
            std::thread::spawn(move || {
                let Some(signal) = signals.forever().find(|signal| *signal != SIGXFSZ) else { return };
                caught.get_or_init(|| signal);
                cancel.cancel();
                std::thread::sleep(GRACE);
                cancel.abandon();
                let _ = emulate_default_handler(signal);
            });
        }
        this
    }

    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// Dies of the signal that was caught, if any, so that a shell's loop stops too.
    pub fn pass_on(&self) {
        self.caught.get().into_iter().for_each(|signal| _ = emulate_default_handler(*signal));
    }
}

/// Ends as other tools do when their reader goes away: by the signal, about which shells say nothing.
pub fn end_as_closed_pipe() -> u8 {
    let _ = emulate_default_handler(SIGPIPE);
    128 + SIGPIPE as u8
}

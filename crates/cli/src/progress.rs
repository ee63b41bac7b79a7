//! The progress bar.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use spillfold::{Job, Phase, Progress, Size};

/// A job that ends sooner shows no bar.
const QUIET_START: Duration = Duration::from_millis(200);

/// Shows the phase, its progress and the time left on a terminal, and clears itself when dropped.
pub struct Bar(Option<Arc<Shown>>);

struct Shown {
    bar: ProgressBar,
    started: Instant,
    /// When the current phase began.
    phase_began: Mutex<Instant>,
    /// Whether results may reach the same screen, through a pipe too, which the bar must then leave to them.
    shares_screen: bool,
}

impl Bar {
    /// A bar, unless `quiet` or standard error is no terminal. Say if the job `writes_to_stdout`.
    pub fn new(quiet: bool, writes_to_stdout: bool) -> Self {
        let shares_screen =
            writes_to_stdout && !std::fs::metadata("/dev/stdout").is_ok_and(|found| found.is_file());
        let shown = || Shown {
            bar: ProgressBar::no_length(),
            started: Instant::now(),
            phase_began: Mutex::new(Instant::now()),
            shares_screen,
        };
        Self((!quiet && io::stderr().is_terminal()).then(|| Arc::new(shown())))
    }

    /// Whether anything is drawn.
    pub fn is_shown(&self) -> bool {
        self.0.is_some()
    }

    /// Has `job` report to the bar.
    pub fn follow<'a>(&self, job: Job<'a>) -> Job<'a> {
        match self.0.clone() {
            Some(shown) => job.on_progress(move |progress| shown.draw(progress)),
            None => job,
        }
    }
}

/// The name of a phase, and how far it has come in so much `time`. Both fit in 40 columns.
fn describe(Progress { phase, done, total }: Progress, time: Duration) -> (&'static str, String) {
    let rate = format!("{}/s", Size((done as f64 / time.as_secs_f64()) as u64));
    let share = total.filter(|_| done > 0).map(|total| done as f64 / total.max(done) as f64);
    let with_share = |rate: &str| {
        share.map_or(String::new(), |share| {
            let left = Duration::try_from_secs_f64(time.as_secs_f64() * (1.0 - share) / share);
            format!("{:.0}% {rate} {:#} left", 100.0 * share, HumanDuration(left.unwrap_or_default()))
        })
    };
    match phase {
        Phase::Resume => ("checking", format!("{done}/{} kept tasks", total.unwrap_or(0))),
        Phase::Map if total.is_none() => ("reading", format!("{}  {rate}", Size(done))),
        Phase::Map => ("reading", with_share(&format!(" {rate} "))),
        // Later phases count the bytes of runs, which are neither the input's nor the result's.
        Phase::Merge => ("merging", with_share("")),
        Phase::Reduce => ("writing", with_share("")),
        Phase::Commit => ("syncing", String::new()),
    }
}

impl Shown {
    fn draw(&self, progress: Progress) {
        let mut began = self.phase_began.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.done == 0 {
            *began = Instant::now();
        }
        if self.shares_screen && progress.phase >= Phase::Reduce {
            return self.bar.finish_and_clear();
        }
        if self.started.elapsed() < QUIET_START {
            return;
        }
        let (name, figures) = describe(progress, began.elapsed());
        let template =
            format!("{name:>8} {}{figures}", if progress.total.is_some() { "{wide_bar} " } else { "" });
        self.bar.set_style(ProgressStyle::with_template(&template).expect("figures have no braces"));
        if self.bar.is_finished() {
            self.bar.reset();
        }
        self.bar.update(|state| {
            state.set_len(progress.total.unwrap_or(0));
            state.set_pos(progress.done);
        });
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.iter().for_each(|shown| shown.bar.finish_and_clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_of_the_whole_phase() {
        let progress = Progress { phase: Phase::Map, done: 20 << 20, total: Some(80 << 20) };
        assert_eq!(describe(progress, Duration::from_secs(2)).1, "25%  10MiB/s  6s left");
    }
}

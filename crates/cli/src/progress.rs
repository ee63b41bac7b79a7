//! The progress bar.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use spillfold::{Job, Phase, Progress};

/// A job that ends sooner shows no bar.
const QUIET_START: Duration = Duration::from_millis(200);

/// Shows the phase, its progress and the time left on a terminal, and clears itself when dropped.
pub struct Bar(Option<Arc<Shown>>);

struct Shown {
    bar: ProgressBar,
    started: Instant,
    /// The progress last drawn.
    last: Mutex<Option<Progress>>,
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
            last: Mutex::new(None),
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

/// The name of a phase, and the template of its bar.
fn look(progress: Progress) -> (&'static str, &'static str) {
    let bytes = match progress.total {
        Some(_) => "{prefix:>8} {wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left",
        None => "{prefix:>8} {spinner} {bytes}  {bytes_per_sec}",
    };
    // Later phases count the bytes of runs, which are neither the input's nor the result's.
    let share = "{prefix:>8} {wide_bar} {percent}%  {eta} left";
    match progress.phase {
        Phase::Resume => ("checking", "{prefix:>8} {wide_bar} {pos}/{len} kept tasks"),
        Phase::Map => ("reading", bytes),
        Phase::Merge => ("merging", share),
        Phase::Reduce => ("writing", share),
        Phase::Commit => ("syncing", "{prefix:>8}"),
    }
}

impl Shown {
    fn draw(&self, progress: Progress) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if self.shares_screen && progress.phase >= Phase::Reduce {
            *last = None;
            return self.bar.finish_and_clear();
        }
        if self.started.elapsed() < QUIET_START {
            return;
        }
        if last.replace(progress).is_none_or(|last| last.phase != progress.phase || last.done > progress.done)
        {
            let (name, template) = look(progress);
            self.bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
            self.bar.update(|state| state.set_len(progress.total.unwrap_or(0)));
            self.bar.reset();
            self.bar.set_prefix(name);
        }
        self.bar.set_position(progress.done);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.iter().for_each(|shown| shown.bar.finish_and_clear());
    }
}

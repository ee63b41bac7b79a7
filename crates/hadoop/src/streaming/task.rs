//! A command's part in one task: its attempts, and what is said when they fail.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::Errno;
use spillfold_engine::{Context, Counters, SplitInfo};
use spillfold_error::{Error, Result, quoted};
use spillfold_memory::Bytes;
use spillfold_run::Spool;

use super::attempt_dirs::AttemptDirs;
use super::command::CommandLine;
use super::environment::Variables;
use super::guardian::SHELL;
use super::log::Log;
use super::plan::{Rules, Stage};
use super::process::{Process, Receiver, Stop, TRANSFER};
use super::run::Run;

/// Which task a command runs in.
pub(super) struct Identity<'a> {
    pub stage: &'a Stage,
    pub number: u32,
    pub split: Option<SplitInfo>,
    /// Where the job's output is being built.
    pub work_dir: PathBuf,
}

/// A command that is given lines and gives lines back.
pub(super) struct Task<'a> {
    run: &'a Run<'a>,
    identity: Identity<'a>,
    /// Lines that have not been sent yet.
    pub input: Bytes,
    mode: Mode<'a>,
}

enum Mode<'a> {
    /// The only attempt. If it fails, so does the job, so its records can go on at once.
    Direct(Box<Attempt<'a>>),
    /// Input is kept to be sent again, and output is held until its attempt has succeeded.
    Spooled { input: Spool, output: Spool },
}

/// The process is dropped, and so killed, before its directories are removed.
struct Attempt<'a> {
    process: Process<'a>,
    dirs: AttemptDirs,
    log: Log<'a>,
    /// The start of the last line that was sent.
    last_line: Option<String>,
}

impl<'a> Task<'a> {
    pub fn start(run: &'a Run<'a>, stage: &'a Stage, context: &Context<'_>) -> Result<Self> {
        let identity = Identity {
            stage,
            number: context.task().expect("a command's mapper sees splits"),
            split: context.split().cloned(),
            work_dir: context.work_dir().expect("the output is a directory"),
        };
        let mode = match stage.attempts {
            1 => Mode::Direct(Box::new(
                Attempt::start(run, &identity, 0).map_err(|stop| identity.explain(stop))?,
            )),
            _ => Mode::Spooled { input: context.spool(), output: context.spool() },
        };
        Ok(Self { run, identity, input: Bytes::new(), mode })
    }

    /// Whether enough input waits to be worth [sending](Self::send).
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.input.len() >= TRANSFER
    }

    /// Sends the input that waits. Output may reach `receive` now or later.
    pub fn send(&mut self, receive: Receiver<'_>) -> Result<()> {
        match &mut self.mode {
            Mode::Direct(attempt) => {
                attempt.send(&self.input, receive).map_err(|stop| self.identity.explain(stop))?
            }
            Mode::Spooled { input, .. } => input.push(&[&self.input])?,
        }
        self.input.clear_and_limit(4 * TRANSFER);
        Ok(())
    }

    /// Sees the command to its end, gives `receive` the rest of its output, and returns its counters.
    pub fn finish(mut self, receive: Receiver<'_>) -> Result<Counters> {
        self.send(receive)?;
        let Self { run, identity, mode, .. } = self;
        let (mut input, mut output) = match mode {
            Mode::Direct(attempt) => return attempt.finish(receive).map_err(|stop| identity.explain(stop)),
            Mode::Spooled { input, output } => (input, output),
        };
        let mut number = 0;
        loop {
            output.clear();
            let hold = &mut |lines: &[u8]| receive(&[]).and_then(|()| output.push(&[lines]));
            let outcome = Attempt::start(run, &identity, number).and_then(|mut attempt| {
                input.replay(|lines| attempt.send(lines, hold))?;
                attempt.finish(hold)
            });
            number += 1;
            match outcome {
                Ok(counters) => return output.replay(receive).map(|()| counters),
                Err(Stop::Command(cause)) if number < identity.stage.attempts => {
                    let (first_line, attempts) =
                        (cause.lines().next().unwrap_or_default(), identity.stage.attempts);
                    run.warn(&format!(
                        "{}: attempt {number} of {attempts} {first_line}",
                        identity.describe()
                    ));
                }
                Err(stop) => return Err(identity.explain(stop)),
            }
        }
    }
}

impl Identity<'_> {
    fn describe(&self) -> String {
        let Stage { role, command, .. } = self.stage;
        let input = match &self.split {
            Some(SplitInfo { path, range, .. }) => {
                format!("{}, bytes {} to {}", path.display(), range.start, range.end)
            }
            None => format!("partition {}", self.number),
        };
        format!("{} `{}` on {input}", role.name(), command.text)
    }

    fn explain(&self, stop: Stop) -> Error {
        let cause = match (stop, self.stage.attempts) {
            (Stop::Job(error), _) => return error,
            (Stop::Command(cause), 1) => format!("it {cause}"),
            (Stop::Command(cause), attempts) => format!("the last of {attempts} attempts {cause}"),
        };
        Error::Task { during: self.describe(), source: cause.into() }
    }
}

/// Finds the command's program, and starts it in `dir`.
fn spawn<'a>(
    line: &CommandLine,
    dir: &Path,
    variables: &Variables,
    rules: &'a Rules,
) -> Result<Process<'a>, Stop> {
    let search_path = variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
    let search_path = search_path.or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    let program = line.find(dir, &search_path).map_err(Stop::Command)?;
    let start = |program: &Path, script: Option<&Path>| -> io::Result<Process<'a>> {
        let mut command = Command::new(program);
        command.args(script).args(&line.arguments).current_dir(dir).env("PWD", dir);
        command.envs(variables.iter().map(|(name, value)| (name, value)));
        Process::start(command, rules)
    };
    let process = match start(&program, None) {
        // Java too leaves a script without a `#!` line to the shell.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
            start(SHELL.as_ref(), Some(&program))
        }
        started => started,
    };
    process.map_err(|error| {
        let hint = match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => "; check the interpreter on its #! line, and that line's end",
            Some(Errno::TOOBIG) => "; set stream.jobconf.truncate.limit",
            _ => "",
        };
        Stop::Command(format!("cannot start: {error}{hint}"))
    })
}

impl<'a> Attempt<'a> {
    fn start(run: &'a Run<'a>, task: &Identity<'_>, number: u32) -> Result<Self, Stop> {
        let (id, line, rules) =
            (run.environment.attempt_id(task, number), &task.stage.command, &run.plan.rules);
        let dirs = run.workspace.enter(&format!("{}_{id}", task.stage.role.name()), &task.work_dir)?;
        let variables = run.environment.of_attempt(task, &id, &dirs.output);
        let process = spawn(line, &dirs.current, &variables, rules)?;
        Ok(Self { process, dirs, log: Log::new(id, &rules.reporter_prefix, run.listener), last_line: None })
    }

    fn send(&mut self, lines: &[u8], receive: Receiver<'_>) -> Result<(), Stop> {
        if let Some(ended) = lines.strip_suffix(b"\n") {
            self.last_line = Some(quoted(&ended[memchr::memrchr(b'\n', ended).map_or(0, |end| end + 1)..]));
        }
        self.process.send(lines, &mut self.log, receive).map_err(|stop| self.with_evidence(stop))
    }

    fn finish(mut self, receive: Receiver<'_>) -> Result<Counters, Stop> {
        self.process.finish(&mut self.log, receive).map_err(|stop| self.with_evidence(stop))?;
        self.dirs.commit()?;
        Ok(self.log.counters)
    }

    fn with_evidence(&mut self, stop: Stop) -> Stop {
        let Stop::Command(cause) = stop else { return stop };
        // The first fault is the one to report.
        let _ = self.process.stop(&mut self.log);
        let input = self
            .last_line
            .as_ref()
            .map_or("it had no input".into(), |line| format!("it was at or before the line {line}"));
        Stop::Command(format!("{cause}\n  {input}\n  {}", self.log.ending()))
    }
}

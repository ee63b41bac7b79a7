//! One run of a command, driven from its task's thread.
//!
//! No pipe is ever waited on alone: whenever the input is full, one `poll` covers all three. So no
//! order of reading and writing on the command's side can bring on a deadlock.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use spillfold_error::{Error, Size};
use spillfold_memory::Bytes;
use spillfold_split::{InputFormat, Lines};

use super::guardian::{Guardian, kill_group_of};
use super::log::Log;
use super::plan::{LINE_LIMIT, Rules, TIMEOUT, UNREAD_IS_FAILURE};

/// How much is written or read at once.
pub(super) const TRANSFER: usize = 64 << 10;
/// Large enough that a command and its task seldom wake each other, and small enough to stay in cache.
#[cfg(target_os = "linux")]
const PIPE_SIZE: usize = 256 << 10;
/// The longest wait before the clock, the command and the job are looked at again.
const TICK: Duration = Duration::from_millis(50);
/// How long the output of a command that has exited may stay open and silent.
const GRACE: Duration = Duration::from_secs(1);
/// Hadoop misses this much unread input, as it fits in its buffer and the pipe. More fails the task.
const UNNOTICED_INPUT: u64 = (128 + 64) << 10;

/// Takes whole lines of output. While the command is quiet it is called with none, and can end the wait.
pub(super) type Receiver<'r> = &'r mut dyn FnMut(&[u8]) -> Result<(), Error>;

/// Why an attempt stopped.
pub(super) enum Stop {
    /// What the command did wrong. Another attempt may do better.
    Command(String),
    Job(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Job(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Command(format!("could not be run: {error}"))
    }
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        io::Error::from(error).into()
    }
}

/// A child that is killed, with all that it has started, when this is dropped.
struct Family {
    child: Child,
    guardian: Option<Guardian>,
}

impl Family {
    fn has_exited(&self) -> io::Result<bool> {
        // Until it is waited for, its number cannot pass to another process.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?.is_some())
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(_guardian) = self.guardian.take() {
            kill_group_of(&self.child);
            self.child.kill()?;
        }
        self.child.wait()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// A running command.
pub(super) struct Process<'a> {
    rules: &'a Rules,
    family: Family,
    stdin: Option<PipeWriter>,
    /// The command's end of its input. It shows how much is unread, and no write can raise SIGPIPE.
    stdin_reader: PipeReader,
    stdout: Option<PipeReader>,
    stderr: Option<PipeReader>,
    /// The start of a line of output whose end has not come.
    output: Bytes,
    has_exited: bool,
    /// Input that came after the command had gone.
    unsent: u64,
    /// When the command last did anything, and how much input was in the pipe at the last look.
    active: Instant,
    queued: u64,
    /// The next wait for a command that has closed its output, and so is probably about to exit.
    pause: Duration,
}

/// The bytes moved, or `None` if the pipe is not ready.
fn moved(outcome: Result<usize, Errno>) -> Result<Option<usize>, Errno> {
    if matches!(outcome, Err(Errno::AGAIN | Errno::INTR)) { Ok(None) } else { outcome.map(Some) }
}

impl<'a> Process<'a> {
    pub fn start(mut command: Command, rules: &'a Rules) -> io::Result<Self> {
        let ((stdin_reader, stdin), (stdout, output), (stderr, errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()]
            .iter()
            .try_for_each(|own| ioctl_fionbio(own, true))?;
        #[cfg(target_os = "linux")]
        for pipe in [stdin.as_fd(), stdout.as_fd()] {
            // A user who is past the system's allowance keeps pipes of the usual size.
            let _ = rustix::pipe::fcntl_setpipe_size(pipe, PIPE_SIZE);
        }
        let guardian = Guardian::of_processes()?;
        command
            .stdin(stdin_reader.try_clone()?)
            .stdout(output)
            .stderr(errors)
            .process_group(guardian.group());
        let mut family = Family { child: command.spawn()?, guardian: Some(guardian) };
        family.guardian.iter_mut().try_for_each(|guardian| guardian.watch(&family.child))?;
        Ok(Self {
            rules,
            family,
            stdin: Some(stdin),
            stdin_reader,
            stdout: Some(stdout),
            stderr: Some(stderr),
            output: Bytes::new(),
            has_exited: false,
            unsent: 0,
            active: Instant::now(),
            queued: 0,
            pause: Duration::from_micros(50),
        })
    }

    /// Gives the command `input`, and `receive` whatever it has written meanwhile.
    pub fn send(&mut self, mut input: &[u8], log: &mut Log<'_>, receive: Receiver<'_>) -> Result<(), Stop> {
        self.active = Instant::now();
        while !input.is_empty() {
            let Some(stdin) = self.stdin.as_ref().filter(|_| !self.has_exited) else {
                self.unsent += input.len() as u64;
                return self.finish(log, receive);
            };
            match moved(rustix::io::write(stdin, input))? {
                Some(count) => (input, self.active) = (&input[count..], Instant::now()),
                None => self.wait(log, receive)?,
            }
        }
        self.read_output(receive)
    }

    /// Ends the input, takes the rest of the output, and judges the command. It may be called again.
    pub fn finish(&mut self, log: &mut Log<'_>, receive: Receiver<'_>) -> Result<(), Stop> {
        (self.stdin, self.active) = (None, Instant::now());
        while !self.has_exited || self.stdout.is_some() {
            self.wait(log, receive)?;
            let is_overdue = self.has_exited && self.active.elapsed() > GRACE;
            if self.stdout.take_if(|stdout| is_overdue && ioctl_fionread(stdout) == Ok(0)).is_some() {
                log.warn(
                    "the command left a process behind that holds its output open; that process is ended",
                );
            }
        }
        let status = self.stop(log)?;
        if !status.success() && self.rules.status_is_failure {
            let signal = || format!("was killed by signal {}", status.signal().unwrap_or(0));
            return Err(Stop::Command(
                status.code().map_or_else(signal, |code| format!("ended with exit status {code}")),
            ));
        }
        if self.unsent + ioctl_fionread(&self.stdin_reader)? > UNNOTICED_INPUT && self.rules.unread_is_failure
        {
            return Err(Stop::Command(format!(
                "stopped reading before the end of its input ({status}); have it read on, or set {UNREAD_IS_FAILURE}=false"
            )));
        }
        Ok(receive(&std::mem::take(&mut self.output))?)
    }

    /// Kills what is left of the command, and logs its last words.
    pub fn stop(&mut self, log: &mut Log<'_>) -> Result<ExitStatus, Stop> {
        let status = self.family.end()?;
        // Only what is there now: a process that has left the group could write for ever.
        let mut left = self.stderr.as_ref().map_or(Ok(0), ioctl_fionread)?;
        while left > 0 {
            left = left.saturating_sub(self.read_errors(log)?.max(1) as u64);
        }
        self.stderr = None;
        log.take(&[])?;
        Ok(status)
    }

    /// Waits until a pipe is ready or a tick has passed, and reads what has come.
    fn wait(&mut self, log: &mut Log<'_>, receive: Receiver<'_>) -> Result<(), Stop> {
        let patience = if self.stdout.is_some() { TICK } else { self.pause };
        let ends: [(Option<BorrowedFd<'_>>, _); 3] = [
            (self.stdin.as_ref().map(AsFd::as_fd), PollFlags::OUT),
            (self.stdout.as_ref().map(AsFd::as_fd), PollFlags::IN),
            (self.stderr.as_ref().map(AsFd::as_fd), PollFlags::IN),
        ];
        let mut open: Vec<_> = ends
            .iter()
            .filter_map(|(end, flags)| end.map(|end| PollFd::from_borrowed_fd(end, *flags)))
            .collect();
        let timeout = Timespec::try_from(patience).expect("it is short");
        let is_quiet = moved(poll(&mut open, Some(&timeout)))?.unwrap_or(0) == 0;
        let has_errors = self.stderr.is_some() && open.last().is_some_and(|end| !end.revents().is_empty());
        if has_errors && self.read_errors(log)? > 0 && !self.has_exited {
            self.active = Instant::now();
        }
        self.read_output(receive)?;
        receive(&[])?;
        let is_flowing = !is_quiet && !has_errors && self.stdout.is_some();
        if !self.has_exited && !is_flowing && self.family.has_exited()? {
            (self.has_exited, self.active) = (true, Instant::now());
        }
        if is_quiet && self.stdout.is_none() {
            self.pause = TICK.min(2 * self.pause);
        }
        if is_quiet { self.check_clock() } else { Ok(()) }
    }

    fn check_clock(&mut self) -> Result<(), Stop> {
        let Some(timeout) = self.rules.timeout.filter(|_| !self.has_exited) else { return Ok(()) };
        let queued = ioctl_fionread(&self.stdin_reader)?;
        if std::mem::replace(&mut self.queued, queued) != queued {
            self.active = Instant::now();
        }
        if self.active.elapsed() <= timeout {
            return Ok(());
        }
        Err(Stop::Command(format!(
            "timed out: it neither read nor wrote for {} ms; have it report its status, or raise {TIMEOUT}",
            timeout.as_millis()
        )))
    }

    fn read_errors(&mut self, log: &mut Log<'_>) -> Result<usize, Stop> {
        let (Some(stderr), buffer) = (&self.stderr, &mut [0; 16 << 10]) else { return Ok(0) };
        let Some(count) = moved(rustix::io::read(stderr, &mut *buffer))? else { return Ok(0) };
        self.stderr.take_if(|_| count == 0);
        log.take(&buffer[..count])?;
        Ok(count)
    }

    /// Reads once, and passes on the lines that are now whole.
    fn read_output(&mut self, receive: Receiver<'_>) -> Result<(), Stop> {
        let (Some(stdout), from, limit) = (&self.stdout, self.output.len(), self.rules.line_limit) else {
            return Ok(());
        };
        if from > TRANSFER && self.output.capacity() < limit + TRANSFER {
            // One step to the full size: growing by copies would hold two buffers at once.
            let so_far = std::mem::replace(&mut self.output, Bytes::with_capacity(limit + 2 * TRANSFER));
            self.output.extend(&so_far);
        }
        let count = moved(rustix::io::read(stdout, self.output.extend_uninit(TRANSFER)))?;
        self.output.truncate(from + count.unwrap_or(0));
        self.stdout.take_if(|_| count == Some(0));
        if count.unwrap_or(0) == 0 {
            return Ok(());
        }
        // Of the old bytes only the last can end a line: a CR that waited to see whether an LF follows.
        let searched = from.saturating_sub(1);
        match Lines::default().whole_records(&0, &self.output[searched..]) {
            0 if self.output.len() > limit + 1 => Err(Stop::Command(format!(
                "wrote a line of more than {}; raise --memory (spillfold.memory), and past 32MiB {LINE_LIMIT} too",
                Size(limit as u64)
            ))),
            found => {
                let whole = if found == 0 { 0 } else { searched + found };
                receive(&self.output[..whole])?;
                self.output.remove_front(whole);
                self.active = Instant::now();
                Ok(())
            }
        }
    }
}

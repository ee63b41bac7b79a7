//! A command's standard error: its counters, its status, and the rest for the log.

use spillfold_engine::Counters;
use spillfold_error::{Result, quoted};

use super::{Event, Listener};

/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 16 << 10;
/// How much of the end is kept for an error message.
const TAIL_BYTES: usize = 2 << 10;
const TAIL_LINES: usize = 20;

pub(super) struct Log<'a> {
    pub attempt: String,
    /// They join the job's only if the attempt succeeds.
    pub counters: Counters,
    prefix: &'a str,
    listener: Listener<'a>,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    tail: Vec<u8>,
}

impl<'a> Log<'a> {
    pub fn new(attempt: String, prefix: &'a str, listener: Listener<'a>) -> Self {
        Self {
            attempt,
            counters: Counters::default(),
            prefix,
            listener,
            partial: Vec::new(),
            tail: Vec::new(),
        }
    }

    /// Takes the next bytes. No bytes mean the end.
    pub fn take(&mut self, bytes: &[u8]) -> Result<()> {
        let mut text = std::mem::take(&mut self.partial);
        text.extend(bytes);
        let mut whole = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
        if whole < text.len() && (bytes.is_empty() || text.len() - whole > LONGEST_LINE) {
            text.push(b'\n');
            whole = text.len();
        }
        self.partial = text.split_off(whole);
        let mut ordinary = Vec::new();
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            match line.strip_prefix(self.prefix.as_bytes()) {
                Some(report) if self.report(&String::from_utf8_lossy(report)).is_some() => {
                    self.counters.check()?
                }
                Some(_) => {
                    self.warn(&format!("cannot read {} as a counter or a status", quoted(line.trim_ascii())))
                }
                None => ordinary.extend(line),
            }
        }
        if !ordinary.is_empty() {
            (self.listener)(Event::Log(&ordinary));
            self.tail.extend(ordinary);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        }
        Ok(())
    }

    fn report(&mut self, report: &str) -> Option<()> {
        if let Some(text) = report.strip_prefix("status:") {
            (self.listener)(Event::Status { attempt: &self.attempt, text: text.trim() });
            return Some(());
        }
        let mut parts = report.strip_prefix("counter:")?.trim().splitn(3, ',');
        self.counters.add(parts.next()?, parts.next()?, parts.next()?.parse().ok()?);
        Some(())
    }

    pub fn warn(&self, warning: &str) {
        (self.listener)(Event::Log(format!("warning: {}: {warning}\n", self.attempt).as_bytes()));
    }

    /// The last lines, indented under a heading, for an error message.
    pub fn ending(&self) -> String {
        let tail = String::from_utf8_lossy(&self.tail);
        let lines: Vec<&str> = tail.lines().collect();
        match &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            [] => "it wrote nothing to standard error".into(),
            last => format!("its standard error ends:\n    {}", last.join("\n    ")),
        }
    }
}

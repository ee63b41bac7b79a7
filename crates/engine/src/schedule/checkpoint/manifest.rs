//! The file that says which job a checkpoint belongs to.
//!
//! ```text
//! frame 1:  version, size of reads | program        the version stays first in every later format
//! frame 2:  state (2 numbers) | subject             one for each fact
//! frame 3:                                          the end
//! ```

use std::io::{self, ErrorKind};

use spillfold_error::{Error, Result};
use spillfold_run::{Frame, FrameReader, FrameWriter};

use super::Checkpoint;
use crate::key;
use crate::schedule::identity::{self, Fact};

pub const NAME: &str = "manifest";

/// The version of everything in a checkpoint: frames, journals, runs, records, and how pieces are numbered.
const VERSION: u64 = 1;

const HEAD: u8 = 1;
const FACT: u8 = 2;
const END: u8 = 3;

pub fn write(
    checkpoint: &Checkpoint,
    program: &str,
    io_size: usize,
    mut facts: impl Iterator<Item = Fact>,
) -> Result<()> {
    let (disk, path) = (&checkpoint.disk, checkpoint.dir.join(NAME));
    let mut write = || {
        // Journals of another job must be gone for good before any could pass for this one's.
        disk.sync(&checkpoint.dir)?;
        let mut frames = FrameWriter::new(disk.append(&path)?.0, 0);
        frames.write(&Frame {
            kind: HEAD,
            numbers: vec![VERSION, io_size as u64],
            parts: vec![program.as_bytes()],
        })?;
        facts.try_for_each(|Fact { subject, state }| {
            frames.write(&Frame { kind: FACT, numbers: state.into(), parts: vec![subject.as_bytes()] })
        })?;
        frames.write(&Frame { kind: END, ..Frame::default() })?;
        frames.flush().map(drop)
    };
    write().map_err(checkpoint.failure())
}

/// Returns the size of reads with which the checkpoint's work was done, or `None` if there is none
/// that could be used. It is an error if that work is another job's.
pub fn check(
    checkpoint: &Checkpoint,
    program: &str,
    facts: impl Iterator<Item = Fact>,
    has_work: bool,
) -> Result<Option<usize>> {
    match compare(checkpoint, program, facts, has_work) {
        Ok(Verdict::Same { io_size }) => Ok(Some(io_size)),
        Ok(Verdict::Nothing) => Ok(None),
        Ok(Verdict::Differs(difference)) => Err(Error::Checkpoint {
            dir: checkpoint.dir.parent().expect("it is in the user's directory").into(),
            problem: format!("{difference}, or remove {} to start afresh", checkpoint.dir.display()),
        }),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => Ok(None),
        Err(error) => Err(checkpoint.failure()(error)),
    }
}

enum Verdict {
    Same {
        io_size: usize,
    },
    Nothing,
    /// How, and what would mend it.
    Differs(String),
}

fn compare(
    checkpoint: &Checkpoint,
    program: &str,
    facts: impl Iterator<Item = Fact>,
    has_work: bool,
) -> io::Result<Verdict> {
    let file = checkpoint.disk.open(&checkpoint.dir.join(NAME))?;
    let mut frames = FrameReader::new(&*file, 0..file.status()?.len);
    let head = frames.read()?.ok_or(ErrorKind::InvalidData)?;
    let (io_size, old_program) = match (head.kind, &*head.numbers, &*head.parts) {
        (HEAD, &[VERSION, io_size], &[program]) => {
            (io_size as usize, String::from_utf8_lossy(program).into_owned())
        }
        (HEAD, [version, ..], _) => {
            return Ok(Verdict::Differs(format!(
                "its format is version {version}, and this is {VERSION}; use a later release"
            )));
        }
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    if !has_work {
        return Ok(Verdict::Nothing);
    }
    let mut next_fact = || {
        let frame = frames.read()?.ok_or(ErrorKind::InvalidData)?;
        match (frame.kind, &*frame.numbers, &*frame.parts) {
            (FACT, &[a, b], &[subject]) => {
                Ok(Some(Fact { subject: String::from_utf8_lossy(subject).into(), state: [a, b] }))
            }
            (END, ..) => Ok(None),
            _ => Err(io::Error::from(ErrorKind::InvalidData)),
        }
    };
    let mut outcome = Ok(());
    let old_facts = std::iter::from_fn(|| next_fact().map_err(|error| outcome = Err(error)).ok()?);
    let difference = identity::difference(old_facts, facts);
    outcome?;
    if let Some(difference) = difference {
        return Ok(Verdict::Differs(format!("{difference}; run the job as it was")));
    }
    if old_program != program {
        return Ok(Verdict::Differs(format!(
            "the program has changed; if it still does just the same, set {}={old_program}",
            key::CHECKPOINT_PROGRAM
        )));
    }
    Ok(Verdict::Same { io_size })
}

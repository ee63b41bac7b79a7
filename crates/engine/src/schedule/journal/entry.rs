//! The stored form of a journal: a file of [frames](Frame), each an [`Entry`].
//!
//! Checkpoints store journals, so a kind's number and fields never change without a new version there.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use spillfold_codec::Codec;
use spillfold_error::Place;
use spillfold_output::FileSpec;
use spillfold_run::{Frame, FrameReader, KeyRange, RunPlace};

use crate::Rejected;
use crate::schedule::digest::Digest;

/// [`Entry::OwnFileBytes`] is stored as a count in this group.
const OWN_FILES: &[u8] = b"spillfold,own files";

pub(in crate::schedule) enum Entry<'a> {
    /// Bytes for the output.
    Output(FileSpec<'a>, &'a [u8]),
    /// Bytes that went to the end of a file, after a header if they were its first.
    Stored {
        name: &'a str,
        header: Digest,
        bytes: Digest,
    },
    Rejected(Rejected<'a>),
    Run(RunPlace),
    /// One of the job's [notes](crate::Notes), and the number of its owner.
    Note(usize, &'a [u8]),
    BuiltInCount(&'a str, u64),
    Count {
        group: &'a str,
        name: &'a str,
        amount: i64,
    },
    OwnFileBytes(u64),
    /// Only tasks on Spark write this.
    KeysDigest(u64),
    /// One word of a set of [pieces](crate::schedule::pieces::Pieces) that have been mapped.
    Pieces {
        index: u64,
        bits: u64,
    },
    /// Keys that have been reduced.
    Keys(KeyRange<'a>),
    /// Says that the entries from `start` up to here are finished work.
    Seal {
        start: u64,
    },
}

impl<'a> Entry<'a> {
    pub(super) fn encode(&self) -> Frame<'_> {
        let (kind, numbers, parts): (u8, &[u64], &[&[u8]]) = match *self {
            Self::Output(FileSpec { name, header, codec }, bytes) => {
                (1, &[], &[name.as_bytes(), header, codec.map_or("", Codec::extension).as_bytes(), bytes])
            }
            Self::Stored { name, header, bytes } => {
                (2, &[header.len, header.crc, bytes.len, bytes.crc], &[name.as_bytes()])
            }
            Self::Rejected(Rejected { ref place, file, cause, bytes }) => (
                3,
                &[file as u64, place.offset, place.line.unwrap_or(0), place.in_rows.into()],
                &[place.path.as_os_str().as_bytes(), cause.as_bytes(), bytes],
            ),
            Self::Run(RunPlace { start, len, largest_block, digest }) => {
                (4, &[start, len, largest_block as u64, digest.into()], &[])
            }
            Self::Note(owner, note) => (5, &[owner as u64], &[note]),
            Self::BuiltInCount(name, amount) => (6, &[amount], &[name.as_bytes()]),
            Self::Count { group, name, amount } => {
                (7, &[amount as u64], &[group.as_bytes(), name.as_bytes()])
            }
            Self::OwnFileBytes(amount) => (7, &[amount], &[OWN_FILES, b"bytes"]),
            Self::Pieces { index, bits } => (8, &[index, bits], &[]),
            // No range ends at the empty key.
            Self::Keys(KeyRange { start, end }) => (9, &[], &[start.key, end.unwrap_or_default().key]),
            Self::Seal { start } => (10, &[start], &[]),
            Self::KeysDigest(digest) => (11, &[digest], &[]),
        };
        Frame { kind, numbers: numbers.into(), parts: parts.into() }
    }

    fn decode(Frame { kind, numbers, parts }: Frame<'a>) -> Option<Self> {
        let text = |bytes| str::from_utf8(bytes).ok();
        Some(match (kind, &*numbers, &*parts) {
            (1, [], &[name, header, codec, bytes]) => {
                let codec = Codec::ALL.into_iter().find(|known| known.extension().as_bytes() == codec);
                Self::Output(FileSpec { name: text(name)?, header, codec }, bytes)
            }
            (2, &[header_len, header_crc, len, crc], &[name]) => Self::Stored {
                name: text(name)?,
                header: Digest { len: header_len, crc: header_crc },
                bytes: Digest { len, crc },
            },
            (3, &[file, offset, line, in_rows], &[path, cause, bytes]) => {
                let (path, line) = (OsStr::from_bytes(path).into(), (line > 0).then_some(line));
                let place = Place { path, offset, line, in_rows: in_rows != 0 };
                Self::Rejected(Rejected { place, file: file as usize, cause: text(cause)?, bytes })
            }
            (4, &[start, len, largest_block, digest], []) => Self::Run(RunPlace {
                start,
                len,
                largest_block: largest_block as usize,
                digest: digest as u32,
            }),
            (5, &[owner], &[note]) => Self::Note(owner as usize, note),
            (6, &[amount], &[name]) => Self::BuiltInCount(text(name)?, amount),
            (7, &[amount], &[OWN_FILES, _]) => Self::OwnFileBytes(amount),
            (7, &[amount], &[group, name]) => {
                Self::Count { group: text(group)?, name: text(name)?, amount: amount as i64 }
            }
            (8, &[index, bits], []) => Self::Pieces { index, bits },
            (9, [], &[start, end]) => Self::Keys(KeyRange::between(start, (!end.is_empty()).then_some(end))),
            (10, &[start], []) => Self::Seal { start },
            (11, &[digest], []) => Self::KeysDigest(digest),
            _ => return None,
        })
    }

    /// The next entry, as [`FrameReader::read`] gives it.
    pub fn read(frames: &'a mut FrameReader<'_>) -> io::Result<Option<Self>> {
        let unknown = || io::Error::new(io::ErrorKind::InvalidData, "it has an entry of an unknown kind");
        frames.read()?.map(|frame| Self::decode(frame).ok_or_else(unknown)).transpose()
    }
}

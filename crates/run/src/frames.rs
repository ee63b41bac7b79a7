//! Files of small checked messages, which outlive their process.
//!
//! ```text
//! frame:  "SFfr" | size of the body (4) | CRC-32 of the body (4) | CRC-32 of these 12 bytes (4) | body
//! body:   kind (1) | count of numbers (1) | count of parts (1) | numbers (8 each) | sizes (4 each) | parts
//! ```
//!
//! All is little-endian. Checksums start from the frame's offset, so a reader can find the next
//! frame after damage, and never takes bytes inside a part for one.

use std::io::{self, ErrorKind, Write};

use spillfold_memory::Bytes;
use spillfold_record::block::load;
use spillfold_storage::ReadFile;

use crate::spills::checksum;

const MARKER: [u8; 4] = *b"SFfr";
const HEADER_LEN: usize = 16;
/// How much is read or written at once.
const TRANSFER: usize = 32 << 10;

/// One message.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// What it is about. Its writer and reader agree on that.
    pub kind: u8,
    /// Up to 255 numbers.
    pub numbers: Vec<u64>,
    /// Up to 255 strings of bytes.
    pub parts: Vec<&'a [u8]>,
}

impl<'a> Frame<'a> {
    fn decode(mut body: &'a [u8]) -> Option<Self> {
        let &[kind, numbers, parts] = body.split_off(..3)? else { return None };
        let numbers = body.split_off(..8 * usize::from(numbers))?.as_chunks().0;
        let sizes = body.split_off(..4 * usize::from(parts))?.as_chunks().0;
        let parts = sizes.iter().map(|size| body.split_off(..u32::from_le_bytes(*size) as usize));
        Some(Self {
            kind,
            numbers: numbers.iter().copied().map(u64::from_le_bytes).collect(),
            parts: parts.collect::<Option<_>>()?,
        })
    }
}

/// Appends frames to a writer. What has not been flushed is lost when it is dropped.
pub struct FrameWriter<W> {
    out: W,
    pending: Vec<u8>,
    /// Where the next frame starts.
    offset: u64,
}

impl<W: Write> FrameWriter<W> {
    /// A writer to `out`, which holds `offset` bytes already.
    pub fn new(out: W, offset: u64) -> Self {
        Self { out, pending: Vec::new(), offset }
    }

    /// Where the next frame starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Appends a frame.
    pub fn write(&mut self, Frame { kind, numbers, parts }: &Frame<'_>) -> io::Result<()> {
        let count = |len| u8::try_from(len).expect("a frame has few fields");
        let mut fields = vec![*kind, count(numbers.len()), count(parts.len())];
        fields.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        fields.extend(parts.iter().flat_map(|part| (part.len() as u32).to_le_bytes()));
        let body: Vec<&[u8]> = [&fields[..]].into_iter().chain(parts.iter().copied()).collect();
        let len: usize = body.iter().map(|part| part.len()).sum();
        let size = u32::try_from(len).map_err(|_| ErrorKind::FileTooLarge)?;
        let header = [MARKER, size.to_le_bytes(), checksum(&body, self.offset)];
        let check = checksum(&[header.as_flattened()], self.offset);
        for part in [header.as_flattened(), &check].into_iter().chain(body) {
            if self.pending.len() + part.len() > TRANSFER {
                self.write_pending()?;
            }
            if part.len() > TRANSFER { self.out.write_all(part)? } else { self.pending.extend(part) }
        }
        self.offset += (HEADER_LEN + len) as u64;
        Ok(())
    }

    fn write_pending(&mut self) -> io::Result<()> {
        self.out.write_all(&self.pending).map(|()| self.pending.clear())
    }

    /// Passes on all that has been written, and returns the writer.
    pub fn flush(&mut self) -> io::Result<&mut W> {
        self.write_pending().and_then(|()| self.out.flush()).map(|()| &mut self.out)
    }
}

/// Reads the frames in a stretch of a file.
pub struct FrameReader<'a> {
    file: &'a dyn ReadFile,
    /// Where the next frame starts, and where the stretch ends.
    offset: u64,
    end: u64,
    /// The bytes of the file from `window_start` on.
    window: Bytes,
    window_start: u64,
    largest: usize,
}

impl<'a> FrameReader<'a> {
    /// A reader of `range`, which starts at a frame.
    pub fn new(file: &'a dyn ReadFile, range: std::ops::Range<u64>) -> Self {
        Self {
            file,
            offset: range.start,
            end: range.end,
            window: Bytes::new(),
            window_start: range.start,
            largest: usize::MAX,
        }
    }

    /// Fails with `OutOfMemory` at a frame of more than `largest` bytes.
    pub fn up_to(self, largest: usize) -> Self {
        Self { largest, ..self }
    }

    /// Where the next frame starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next frame, unless the stretch has ended. Damage is `InvalidData`, after which the
    /// reader stands at the next frame that is whole.
    pub fn read(&mut self) -> io::Result<Option<Frame<'_>>> {
        if self.offset == self.end {
            return Ok(None);
        }
        let start = self.offset;
        let damage = move || io::Error::new(ErrorKind::InvalidData, format!("it is damaged at byte {start}"));
        let Some(len) = self.whole_frame()? else {
            while self.offset < self.end && self.whole_frame()?.is_none() {
                self.offset += 1;
            }
            return Err(damage());
        };
        let at = (start - self.window_start) as usize;
        self.offset += len as u64;
        Frame::decode(&self.window[at + HEADER_LEN..at + len]).map(Some).ok_or_else(damage)
    }

    /// The length of the frame at the offset, if there is one that passes its checks.
    fn whole_frame(&mut self) -> io::Result<Option<usize>> {
        let offset = self.offset;
        let is_header = |header: &&[u8]| {
            header.starts_with(&MARKER) && checksum(&[&header[..12]], offset) == load(header, 12)
        };
        let Some(header) = self.look(HEADER_LEN)?.filter(is_header) else { return Ok(None) };
        let (len, check) = (HEADER_LEN + u32::from_le_bytes(load(header, 4)) as usize, load(header, 8));
        Ok(self.look(len)?.filter(|frame| checksum(&[&frame[HEADER_LEN..]], offset) == check).map(|_| len))
    }

    /// The next `len` bytes, if there are as many.
    fn look(&mut self, len: usize) -> io::Result<Option<&[u8]>> {
        let left = self.end - self.offset;
        if len as u64 > left {
            return Ok(None);
        }
        if len > self.largest {
            return Err(ErrorKind::OutOfMemory.into());
        }
        if self.offset + len as u64 > self.window_start + self.window.len() as u64 {
            self.window.clear();
            self.window_start = self.offset;
            let room = self.window.extend_uninit(left.min((len + TRANSFER) as u64) as usize);
            self.file.read_exact_at(room, self.offset).inspect_err(|_| self.window.clear())?;
        }
        Ok(Some(&self.window[(self.offset - self.window_start) as usize..][..len]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_anywhere_loses_only_its_frame() {
        let (long, mut inner) = (vec![7; 3 * TRANSFER], FrameWriter::new(Vec::new(), 0));
        inner.write(&Frame::default()).unwrap();
        let frames = [
            Frame { kind: 1, numbers: vec![u64::MAX, 0], parts: vec![b"", inner.flush().unwrap()] },
            Frame { kind: 2, numbers: Vec::new(), parts: vec![&long] },
            Frame::default(),
        ];
        let mut writer = FrameWriter::new(Vec::new(), 0);
        let ends = frames.each_ref().map(|frame| writer.write(frame).map(|()| writer.offset()).unwrap());
        let bytes = writer.flush().unwrap().clone();
        for place in (0..100).chain(bytes.len() - 40..bytes.len()) {
            let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), bytes.clone());
            bytes[place] ^= 4;
            file.write_all(&bytes).unwrap();
            let mut reader = FrameReader::new(&file, 0..bytes.len() as u64);
            let damaged = ends.partition_point(|end| *end <= place as u64);
            for (index, frame) in frames.iter().enumerate() {
                assert_eq!(reader.read().ok().flatten().as_ref(), (index != damaged).then_some(frame));
            }
            assert_eq!(reader.read().unwrap(), None);
        }
    }
}

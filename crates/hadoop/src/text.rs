//! Hadoop's ways to read text: by line, by a delimiter, so many lines to a task, and as key and value.

use std::num::NonZero;
use std::ops::Range;

use memchr::memmem::{Finder, FinderRev};
use spillfold_engine::{Config, key};
use spillfold_error::{Result, TaskResult};
use spillfold_split::{Chunk, Cutting, Head, InputFormat, Line, Lines, Sink};

const LINES_PER_TASK: &str = "mapreduce.input.lineinputformat.linespermap";
const KEY_VALUE_SEPARATOR: &str = "mapreduce.input.keyvaluelinerecordreader.key.value.separator";

/// The longest delimiter that [`InputFormat::next_record`] is sure to see whole.
const LONGEST_SEARCHED: usize = 64;

/// Hadoop's `TextInputFormat` and `NLineInputFormat`. The default is the same as [`Lines`].
#[derive(Clone, Debug, Default)]
pub struct TextInput {
    delimiter: Option<Delimiter>,
    lines_per_task: Option<NonZero<u64>>,
    /// The least length, with the terminator, that is refused.
    too_long: Option<usize>,
}

#[derive(Clone, Debug)]
struct Delimiter {
    forward: Finder<'static>,
    /// Absent if occurrences can overlap, as `aa` does in `aaa`: which of them count is then known
    /// only by reading from the start.
    backward: Option<FinderRev<'static>>,
}

impl TextInput {
    /// Records that end with `delimiter` and with nothing else. An empty one means lines.
    pub fn delimited(delimiter: impl AsRef<[u8]>) -> Self {
        let bytes = delimiter.as_ref();
        let overlaps = (1..bytes.len()).any(|len| bytes.ends_with(&bytes[..len]));
        let delimiter = (!bytes.is_empty()).then(|| Delimiter {
            forward: Finder::new(bytes).into_owned(),
            backward: (!overlaps).then(|| FinderRev::new(bytes).into_owned()),
        });
        Self { delimiter, ..Self::default() }
    }

    /// Gives each map task `count` records of one file. A compressed file is one task.
    pub fn lines_per_task(self, count: NonZero<u64>) -> Self {
        Self { lines_per_task: Some(count), ..self }
    }

    /// Reads as [`key::RECORD_DELIMITER`] and [`key::MAX_LINE_LENGTH`] say. A line that is too long
    /// is a bad record, where Hadoop would skip it.
    pub fn from_config(config: &Config) -> Result<Self> {
        let delimiter = config.text(key::RECORD_DELIMITER, "")?;
        Ok(Self { too_long: config.get(key::MAX_LINE_LENGTH)?, ..Self::delimited(delimiter) })
    }

    /// As [`from_config`](Self::from_config), with `mapreduce.input.lineinputformat.linespermap`
    /// lines for each task, or one.
    pub fn n_lines_from_config(config: &Config) -> Result<Self> {
        let count = NonZero::new(config.get_or(LINES_PER_TASK, 1)?);
        let count = count.ok_or_else(|| config.refuse(LINES_PER_TASK, "it must be at least 1"))?;
        Ok(Self::from_config(config)?.lines_per_task(count))
    }

    /// Gives `sink` what `convert` makes of each line.
    #[inline(always)]
    fn read_as<'c, F: InputFormat>(
        &self,
        first_offset: u64,
        chunk: Chunk<'c>,
        sink: &mut impl Sink<F>,
        convert: impl Fn(Line<'c>) -> F::Record<'c>,
    ) -> Result<()> {
        let mut each = |place: Range<usize>| match self.too_long {
            Some(limit) if place.len() + self.terminator_len(&chunk.bytes[place.end..]) >= limit => {
                let cause = format!(
                    "the line has {} bytes, which Hadoop would skip; raise or unset {}",
                    place.len(),
                    key::MAX_LINE_LENGTH
                );
                sink.reject(place, cause)
            }
            _ => sink.record(place.clone(), convert(Lines::line(chunk, place, first_offset))),
        };
        let Some(Delimiter { forward, .. }) = &self.delimiter else {
            return Lines::default().for_each(chunk.bytes, each);
        };
        let mut start = 0;
        while start < chunk.bytes.len() {
            let end = forward.find(&chunk.bytes[start..]).map_or(chunk.bytes.len(), |len| start + len);
            each(start..end)?;
            start = end + forward.needle().len();
        }
        Ok(())
    }

    fn terminator_len(&self, rest: &[u8]) -> usize {
        let usual = if rest.starts_with(b"\r\n") { 2 } else { 1 };
        self.delimiter.as_ref().map_or(usual, |delimiter| delimiter.forward.needle().len()).min(rest.len())
    }
}

impl InputFormat for TextInput {
    type Record<'a> = Line<'a>;
    /// The offset of the first record.
    type Layout = u64;

    fn cutting(&self) -> Cutting {
        match (self.lines_per_task, &self.delimiter) {
            (Some(count), _) => Cutting::Records(count.get()),
            (_, Some(Delimiter { forward, backward }))
                if backward.is_none() || forward.needle().len() > LONGEST_SEARCHED =>
            {
                Cutting::InOrder
            }
            _ => Cutting::Anywhere,
        }
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(u64, usize)>> {
        Lines::default().layout(head)
    }

    fn whole_records(&self, layout: &u64, bytes: &[u8]) -> usize {
        let Some(Delimiter { forward, backward }) = &self.delimiter else {
            return Lines::default().whole_records(layout, bytes);
        };
        let last =
            backward.as_ref().map_or_else(|| forward.find_iter(bytes).last(), |finder| finder.rfind(bytes));
        last.map_or(0, |at| at + forward.needle().len())
    }

    fn next_record(&self, layout: &u64, bytes: &[u8], offset: u64) -> Option<usize> {
        match &self.delimiter {
            Some(Delimiter { forward, .. }) => forward.find(bytes).map(|at| at + forward.needle().len()),
            None => Lines::default().next_record(layout, bytes, offset),
        }
    }

    #[inline(always)]
    fn read(&self, first_offset: &u64, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        self.read_as(*first_offset, chunk, sink, |line| line)
    }

    fn endless_record_hint(&self) -> &'static str {
        if self.delimiter.is_some() { "check the record delimiter, or " } else { "" }
    }
}

/// Hadoop's `KeyValueTextInputFormat`: lines cut at their first separator. A line without one is
/// all key, and its value is empty.
#[derive(Clone, Debug)]
pub struct KeyValueInput {
    lines: TextInput,
    separator: u8,
}

impl KeyValueInput {
    /// Lines with `separator` after the key.
    pub fn new(separator: u8) -> Self {
        Self { lines: TextInput::default(), separator }
    }

    /// Cuts at `mapreduce.input.keyvaluelinerecordreader.key.value.separator`, or at a tab. As in
    /// Hadoop, only the first character of the property counts, and a record delimiter does not.
    pub fn from_config(config: &Config) -> Result<Self> {
        let first = config.text(KEY_VALUE_SEPARATOR, "\t")?.chars().next();
        let separator = first.and_then(|first| u8::try_from(first).ok());
        let separator = separator.ok_or_else(|| config.refuse(KEY_VALUE_SEPARATOR, "it must be one byte"))?;
        Ok(Self { lines: TextInput { delimiter: None, ..TextInput::from_config(config)? }, separator })
    }
}

impl InputFormat for KeyValueInput {
    /// The key and the value.
    type Record<'a> = (&'a [u8], &'a [u8]);
    type Layout = u64;

    fn cutting(&self) -> Cutting {
        self.lines.cutting()
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(u64, usize)>> {
        self.lines.layout(head)
    }

    fn whole_records(&self, layout: &u64, bytes: &[u8]) -> usize {
        self.lines.whole_records(layout, bytes)
    }

    fn next_record(&self, layout: &u64, bytes: &[u8], offset: u64) -> Option<usize> {
        self.lines.next_record(layout, bytes, offset)
    }

    #[inline(always)]
    fn read(&self, first_offset: &u64, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        self.lines.read_as(*first_offset, chunk, sink, |Line { bytes, .. }| {
            memchr::memchr(self.separator, bytes)
                .map_or((bytes, &bytes[bytes.len()..]), |at| (&bytes[..at], &bytes[at + 1..]))
        })
    }
}

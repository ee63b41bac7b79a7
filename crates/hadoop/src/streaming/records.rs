//! How records become a command's lines, and lines become records and output.

use memchr::memmem::Finder;
use spillfold_codec::Codec;
use spillfold_engine::{Config, Context, FileKind, Named, OutputFormat};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_split::Lines;

use crate::ToWritable;
use crate::sequence_file::Writer;
use crate::writable::put_text;

/// What Java prints for a `NullWritable`, and so what a command reads in its place.
pub(super) const NULL: &[u8] = b"(null)";

/// What stands between fields. It is never empty.
#[derive(Clone, Debug)]
pub(super) struct Separator(Box<Finder<'static>>);

impl Separator {
    /// The value of property `key`, or a tab.
    pub fn from_config(config: &Config, key: &str) -> Result<Self> {
        match &*config.text(key, "\t")? {
            "" => Err(config.refuse(key, "a separator cannot be empty")),
            text => Ok(Self(Finder::new(text).into_owned().into())),
        }
    }

    pub fn len(&self) -> usize {
        self.0.needle().len()
    }

    /// Where the `nth` separator starts, counting from 1.
    #[inline(always)]
    pub fn find(&self, bytes: &[u8], nth: usize) -> Option<usize> {
        match (self.0.needle(), nth) {
            ([byte], 1) => memchr::memchr(*byte, bytes),
            _ => self.0.find_iter(bytes).nth(nth - 1),
        }
    }
}

/// Whether `stream.{end}` asks for lines that are keys alone.
fn is_key_only(config: &Config, end: &str) -> Result<bool> {
    let key = format!("stream.{end}");
    match &*config.text(&key, "text")?.to_lowercase() {
        "text" => Ok(false),
        "keyonlytext" => Ok(true),
        _ => Err(config.refuse(&key, "spillfold has only text and keyonlytext for -io")),
    }
}

/// What a command reads for each record.
#[derive(Clone, Debug)]
pub(super) enum Feed {
    Key,
    Value,
    /// Both, with this between them.
    Pair(Vec<u8>),
}

impl Feed {
    /// The feed of a `phase`, which is `map` or `reduce`.
    pub fn from_config(config: &Config, phase: &str, ignores_key: bool) -> Result<Self> {
        Ok(match is_key_only(config, &format!("{phase}.input"))? {
            true => Self::Key,
            false if ignores_key => Self::Value,
            false => Self::Pair(config.text(&format!("stream.{phase}.input.field.separator"), "\t")?.into()),
        })
    }

    /// Appends a line, in which `key` and `value` append their parts.
    #[inline(always)]
    pub fn write(&self, out: &mut Bytes, key: impl FnOnce(&mut Bytes), value: impl FnOnce(&mut Bytes)) {
        match self {
            Self::Key => key(out),
            Self::Value => value(out),
            Self::Pair(separator) => {
                key(out);
                out.extend(separator);
                value(out);
            }
        }
        out.push(b'\n');
    }
}

/// How a command's lines are cut into keys and values.
#[derive(Clone, Debug)]
pub(super) struct Cut {
    /// Absent if a line is all key, and has no value at all.
    separator: Option<Separator>,
    key_fields: usize,
}

impl Cut {
    /// The cut of a `phase`, which is `map` or `reduce`.
    pub fn from_config(config: &Config, phase: &str) -> Result<Self> {
        let separator = Separator::from_config(config, &format!("stream.{phase}.output.field.separator"))?;
        Ok(Self {
            separator: (!is_key_only(config, &format!("{phase}.output"))?).then_some(separator),
            key_fields: config.get_or(&format!("stream.num.{phase}.output.key.fields"), 1)?.max(1),
        })
    }

    pub fn has_values(&self) -> bool {
        self.separator.is_some()
    }

    /// Gives `each` the record of every line. A line with too few separators has an empty value.
    #[inline(always)]
    pub fn records(&self, lines: &[u8], mut each: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        Lines::default().for_each(lines, |place| {
            let line = &lines[place];
            let cut = self.separator.as_ref().and_then(|separator| {
                separator.find(line, self.key_fields).map(|at| (&line[..at], &line[at + separator.len()..]))
            });
            // Not `&[]`: a masked vector copy from its dangling address costs hundreds of cycles.
            let (key, value) = cut.unwrap_or((line, &line[line.len()..]));
            each(key, value)
        })
    }
}

/// Where the job's last records go.
pub(super) enum Output {
    Text { has_values: bool },
    SequenceFile(Named<TextSequenceFile>),
    Nowhere,
}

impl Output {
    #[inline(always)]
    pub fn write(&self, key: &[u8], value: &[u8], out: &mut Context<'_>) {
        match self {
            Self::Text { has_values } => out.write(key, has_values.then_some(value)),
            Self::SequenceFile(file) => out.write_to(file, key, value),
            Self::Nowhere => out.end_record(),
        }
    }
}

/// A SequenceFile of `Text` that need not be UTF-8.
pub(super) struct TextSequenceFile {
    writer: Writer,
    has_values: bool,
}

struct RawText<'a>(&'a [u8]);

impl ToWritable for RawText<'_> {
    const CLASS: &'static str = <&str>::CLASS;

    fn write(&self, out: &mut Bytes) -> TaskResult {
        put_text(self.0, out);
        Ok(())
    }
}

impl TextSequenceFile {
    pub fn new(config: &Config, has_values: bool) -> Result<Self> {
        let value_class = if has_values { RawText::CLASS } else { <()>::CLASS };
        Ok(Self { writer: Writer::new(config, [RawText::CLASS, value_class])?, has_values })
    }
}

impl OutputFormat for TextSequenceFile {
    type Key = Vec<u8>;
    type Value = Vec<u8>;

    fn write(&self, key: &[u8], value: &[u8], out: &mut Bytes) -> TaskResult {
        if self.has_values {
            self.writer.append(&RawText(key), &RawText(value), out)
        } else {
            self.writer.append(&RawText(key), &(), out)
        }
    }

    fn file_kind(&self, _: Option<Codec>) -> FileKind {
        self.writer.file_kind()
    }
}

//! Output formats, and the handles through which tasks write named outputs.

mod names;

use std::marker::PhantomData;
use std::sync::Arc;

use spillfold_codec::Codec;
use spillfold_error::TaskResult;
use spillfold_memory::Bytes;
use spillfold_record::{Key, Value};

pub(crate) use names::{Name, Names};

/// A way to write records of one type to files.
pub trait OutputFormat: Send + Sync + 'static {
    /// The type of the keys.
    type Key: Key;
    /// The type of the values.
    type Value: Value;

    /// Appends one record.
    fn write(
        &self,
        key: <Self::Key as Key>::View<'_>,
        value: <Self::Value as Value>::View<'_>,
        out: &mut Bytes,
    ) -> TaskResult;

    /// How many records a value counts as in a named output, for a format whose values can hold several.
    #[inline]
    fn count(&self, _value: &<Self::Value as Value>::View<'_>) -> u64 {
        1
    }

    /// What is true of each file, given the codec that the job's configuration asks for.
    fn file_kind(&self, codec: Option<Codec>) -> FileKind {
        FileKind { codec, ..FileKind::default() }
    }
}

/// Turns a stretch of whole records into what is stored, as a format with compressed blocks must.
pub type Seal = Box<dyn Fn(&mut Bytes) -> TaskResult + Send + Sync>;

/// What the files of a format have in common.
#[derive(Default)]
pub struct FileKind {
    /// What each file starts with.
    pub header: Vec<u8>,
    /// The codec of the whole file. Its extension is added to the file's name.
    pub codec: Option<Codec>,
    /// Applied to each stretch of records before it is written.
    pub seal: Option<Seal>,
}

/// Lines of key, separator and value.
pub struct TextOutput<K, V> {
    pub(crate) separator: String,
    types: PhantomData<fn(K, V)>,
}

impl<K, V> TextOutput<K, V> {
    /// Text with `separator` between key and value.
    pub fn new(separator: impl Into<String>) -> Self {
        Self { separator: separator.into(), types: PhantomData }
    }
}

impl<K: Key, V: Value> OutputFormat for TextOutput<K, V> {
    type Key = K;
    type Value = V;

    #[inline]
    fn write(&self, key: K::View<'_>, value: V::View<'_>, out: &mut Bytes) -> TaskResult {
        write_line(
            out,
            self.separator.as_bytes(),
            |out| K::write_text(&key, out),
            |out| V::write_text(&value, out),
        );
        Ok(())
    }
}

/// As in Hadoop, a side without text is left out with the separator, and two such sides write no line.
#[inline(always)]
pub(crate) fn write_line(
    out: &mut Bytes,
    separator: &[u8],
    key: impl FnOnce(&mut Bytes) -> bool,
    value: impl FnOnce(&mut Bytes) -> bool,
) {
    let has_key = key(out);
    let key_end = out.len();
    match separator {
        _ if !has_key => {}
        [byte] => out.push(*byte),
        _ => out.extend(separator),
    }
    let has_value = value(out);
    if !has_value {
        out.truncate(key_end);
    }
    if has_key || has_value {
        out.push(b'\n');
    }
}

/// An output that a [`Job`](crate::Job) has declared. Tasks write to it through their [`Context`](crate::Context).
pub struct Named<F> {
    pub(crate) name: Name,
    pub(crate) style: Arc<Style<F>>,
}

/// What any number of outputs can share.
pub(crate) struct Style<F> {
    pub format: F,
    pub kind: Arc<FileKind>,
}

impl<F> Clone for Named<F> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), style: self.style.clone() }
    }
}

/// Says why `path` is not a name for a file inside the output directory, if it is not.
pub(crate) fn check_path(path: &str) -> Result<(), &'static str> {
    if path.contains('\0') || path.split('/').any(|name| matches!(name, "" | "." | "..")) {
        Err("it must stay inside the output directory: no empty name, `.`, `..` or leading `/`")
    } else if path == "_SUCCESS" {
        Err("that name marks a finished output")
    } else {
        Ok(())
    }
}

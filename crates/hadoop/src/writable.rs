//! Hadoop's `Writable` types, as they are stored.

use spillfold_error::{BadRecord, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::Text;

/// A key or value as Hadoop types it. As [`Text`] it is what Hadoop's `toString` gives.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Writable<'a> {
    /// `NullWritable`
    Null,
    /// `Text`, which Hadoop does not check to be UTF-8
    Text(&'a [u8]),
    /// `BytesWritable`
    Bytes(&'a [u8]),
    /// `BooleanWritable`
    Boolean(bool),
    /// `ByteWritable`, `ShortWritable`, `IntWritable`, `LongWritable`, `VIntWritable` or `VLongWritable`
    Integer(i64),
    /// `FloatWritable`
    Float(f32),
    /// `DoubleWritable`
    Double(f64),
    /// Any other class.
    Other {
        /// Its full name.
        class: &'a str,
        /// What its `write` method wrote.
        bytes: &'a [u8],
    },
}

impl<'a> Writable<'a> {
    /// The bytes of a `Text` or `BytesWritable`, or the reason to reject the record.
    pub fn bytes(self) -> Result<&'a [u8], BadRecord> {
        let found = match self {
            Self::Text(bytes) | Self::Bytes(bytes) => return Ok(bytes),
            Self::Other { class, .. } => class.into(),
            short => format!("{short:?}"),
        };
        Err(BadRecord(format!("the job expects text or bytes and found {found}; check the file's classes")))
    }
}

impl Text for Writable<'_> {
    #[inline]
    fn write_text(&self, out: &mut Bytes) -> bool {
        match *self {
            Self::Null => false,
            Self::Text(text) => text.write_text(out),
            Self::Bytes(bytes) | Self::Other { bytes, .. } => {
                let digit = |half: u8| b"0123456789abcdef"[usize::from(half)];
                for (index, byte) in bytes.iter().enumerate() {
                    if index > 0 {
                        out.push(b' ');
                    }
                    out.put([digit(byte >> 4), digit(byte & 15)]);
                }
                true
            }
            Self::Boolean(flag) => flag.write_text(out),
            Self::Integer(number) => number.write_text(out),
            Self::Float(number) => number.write_text(out),
            Self::Double(number) => number.write_text(out),
        }
    }
}

/// A class that a file names, with the way to read it.
#[derive(Debug)]
pub(crate) struct Class {
    pub name: String,
    decode: Option<Decode>,
}

type Decode = fn(&[u8]) -> Option<Writable<'_>>;

impl Class {
    pub fn new(name: String) -> Self {
        macro_rules! number {
            ($variant:ident, $type:ty) => {
                Some(|bytes| Some(Writable::$variant(<$type>::from_be_bytes(bytes.try_into().ok()?).into())))
            };
        }
        let decode: Option<Decode> = match name.strip_prefix("org.apache.hadoop.io.").unwrap_or_default() {
            "NullWritable" => Some(|bytes| bytes.is_empty().then_some(Writable::Null)),
            "Text" => Some(|mut bytes| {
                (take_vlong(&mut bytes)? == bytes.len() as i64).then_some(Writable::Text(bytes))
            }),
            "BytesWritable" => Some(|mut bytes| {
                (i64::from(take_int(&mut bytes)?) == bytes.len() as i64).then_some(Writable::Bytes(bytes))
            }),
            "BooleanWritable" => Some(|bytes| (bytes.len() == 1).then(|| Writable::Boolean(bytes[0] != 0))),
            "VIntWritable" | "VLongWritable" => {
                Some(|mut bytes| take_vlong(&mut bytes).filter(|_| bytes.is_empty()).map(Writable::Integer))
            }
            "ByteWritable" => number!(Integer, i8),
            "ShortWritable" => number!(Integer, i16),
            "IntWritable" => number!(Integer, i32),
            "LongWritable" => number!(Integer, i64),
            "FloatWritable" => number!(Float, f32),
            "DoubleWritable" => number!(Double, f64),
            _ => None,
        };
        Self { name, decode }
    }

    /// Reads `bytes`, which must be exactly one instance.
    #[inline]
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Option<Writable<'a>> {
        self.decode.map_or(Some(Writable::Other { class: &self.name, bytes }), |decode| decode(bytes))
    }
}

/// What can be written to a SequenceFile: `&str` as `Text`, `&[u8]` as `BytesWritable`, `()` as
/// `NullWritable`, and `bool` and numbers as their `Writable`s. `u64` is a `LongWritable`.
pub trait ToWritable {
    /// The full name of the Java class.
    const CLASS: &'static str;

    /// Appends what the `write` method of that class would.
    fn write(&self, out: &mut Bytes) -> TaskResult;
}

macro_rules! to_writable {
    ($($type:ty, $class:literal, |$value:pat_param, $out:pat_param| $write:expr;)*) => {$(
        impl ToWritable for $type {
            const CLASS: &'static str = concat!("org.apache.hadoop.io.", $class);

            #[inline]
            fn write(&self, $out: &mut Bytes) -> TaskResult {
                let $value = *self;
                $write;
                Ok(())
            }
        }
    )*};
}
to_writable! {
    (), "NullWritable", |(), _| {};
    &str, "Text", |text, out| put_text(text.as_bytes(), out);
    &[u8], "BytesWritable", |bytes, out| {
        out.put(i32::try_from(bytes.len())?.to_be_bytes());
        out.extend(bytes);
    };
    bool, "BooleanWritable", |flag, out| out.push(flag.into());
    i32, "IntWritable", |number, out| out.put(number.to_be_bytes());
    i64, "LongWritable", |number, out| out.put(number.to_be_bytes());
    u64, "LongWritable", |number, out| {
        out.put(i64::try_from(number).map_err(|_| format!("{number} does not fit in a LongWritable"))?.to_be_bytes())
    };
    f32, "FloatWritable", |number, out| out.put(number.to_be_bytes());
    f64, "DoubleWritable", |number, out| out.put(number.to_be_bytes());
}

/// Takes a 32-bit integer from the front of `bytes`, if it is all there.
#[inline]
pub(crate) fn take_int(bytes: &mut &[u8]) -> Option<i32> {
    bytes.split_off(..4)?.first_chunk().copied().map(i32::from_be_bytes)
}

/// Takes Hadoop's integer of variable length: one byte from -112 up, or else a byte that gives the
/// sign and the size, and then the magnitude. A negative number is stored inverted.
#[inline]
pub(crate) fn take_vlong(bytes: &mut &[u8]) -> Option<i64> {
    let (len, inversion) = match *bytes.split_off_first()? as i8 {
        small @ -112.. => return Some(small.into()),
        marker @ -120.. => (-112 - marker, 0),
        marker => (-120 - marker, -1),
    };
    Some(
        bytes.split_off(..len as usize)?.iter().fold(0, |number, byte| number << 8 | i64::from(*byte))
            ^ inversion,
    )
}

/// Appends a length as [`take_vlong`] reads it.
#[inline]
pub(crate) fn put_length(len: usize, out: &mut Bytes) {
    if len < 128 {
        return out.push(len as u8);
    }
    let size = len.ilog2() as usize / 8 + 1;
    out.push((-112 - size as i8) as u8);
    out.extend(&(len as u64).to_be_bytes()[8 - size..]);
}

/// Appends a `Text`.
#[inline]
pub(crate) fn put_text(text: &[u8], out: &mut Bytes) {
    put_length(text.len(), out);
    out.extend(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_shown_in_hexadecimal() {
        let mut out = Bytes::new();
        Writable::Bytes(&[0, 0x1f, 0xa0]).write_text(&mut out);
        assert_eq!(&out[..], b"00 1f a0");
    }

    #[test]
    fn variable_integers_are_hadoops() {
        let cases: [(i64, &[u8]); 5] = [
            (127, &[0x7f]),
            (128, &[0x8f, 0x80]),
            (256, &[0x8e, 1, 0]),
            (-1, &[0xff]),
            (-113, &[0x87, 0x70]),
        ];
        for (number, stored) in cases {
            assert_eq!(take_vlong(&mut &*stored), Some(number));
            assert_eq!(take_vlong(&mut &stored[..stored.len() - 1]), None);
            if let Ok(len) = number.try_into() {
                let mut out = Bytes::new();
                put_length(len, &mut out);
                assert_eq!(&out[..], stored);
            }
        }
    }
}

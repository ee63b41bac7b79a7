//! Writing SequenceFiles. Each stretch of records that a task flushes starts with a sync, so
//! stretches from several threads can follow one another in a file.

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;

use spillfold_codec::Codec;
use spillfold_engine::{Config, FileKind, OutputFormat, Settings, key};
use spillfold_error::{Result, TaskResult};
use spillfold_memory::Bytes;
use spillfold_record::{Key, Value};

use super::{ESCAPE, MAGIC, Packing, SYNC_LEN};
use crate::ToWritable;
use crate::writable::{put_length, put_text, take_int};

const COMPRESSION_TYPE: &str = "mapreduce.output.fileoutputformat.compress.type";

/// Writes SequenceFiles whose classes follow from `K` and `V`: see [`ToWritable`].
pub struct SequenceFileOutput<K, V> {
    writer: Writer,
    types: PhantomData<fn(K, V)>,
}

impl<K: Key, V: Value> SequenceFileOutput<K, V>
where
    for<'a> K::View<'a>: ToWritable,
    for<'a> V::View<'a>: ToWritable,
{
    /// Compresses if [`key::COMPRESS`] is set, with [`key::CODEC`], and as
    /// `mapreduce.output.fileoutputformat.compress.type` says: `RECORD` (the default), `BLOCK` or `NONE`.
    pub fn from_config(config: &Config) -> Result<Self> {
        let writer = Writer::new(config, [<K::View<'static>>::CLASS, <V::View<'static>>::CLASS])?;
        Ok(Self { writer, types: PhantomData })
    }
}

impl<K: Key, V: Value> OutputFormat for SequenceFileOutput<K, V>
where
    for<'a> K::View<'a>: ToWritable,
    for<'a> V::View<'a>: ToWritable,
{
    type Key = K;
    type Value = V;

    #[inline]
    fn write(&self, key: K::View<'_>, value: V::View<'_>, out: &mut Bytes) -> TaskResult {
        self.writer.append(&key, &value, out)
    }

    fn file_kind(&self, _: Option<Codec>) -> FileKind {
        self.writer.file_kind()
    }
}

/// The part of the output that does not depend on types.
#[derive(Clone)]
pub(crate) struct Writer {
    header: Vec<u8>,
    packing: Packing,
    sync: [u8; SYNC_LEN],
}

impl Writer {
    pub fn new(config: &Config, classes: [&str; 2]) -> Result<Self> {
        // Hadoop cannot read LZ4's own frames.
        let codec = Settings::new(config)?
            .codec
            .map(|codec| if codec == Codec::Lz4 { Codec::HadoopLz4 } else { codec });
        let packing = match (codec, &*config.text(COMPRESSION_TYPE, "RECORD")?.trim().to_uppercase()) {
            (None, _) | (_, "NONE") => Packing::Plain,
            (Some(codec), "RECORD") => Packing::Values(codec),
            (Some(codec), "BLOCK") => Packing::Blocks(codec),
            _ => return Err(config.refuse(COMPRESSION_TYPE, "choose RECORD, BLOCK or NONE")),
        };
        // Random, as in Hadoop: a value may itself hold a SequenceFile, whose marks must not be taken for ours.
        let mut sync = [ESCAPE[0]; SYNC_LEN];
        for half in sync[ESCAPE.len()..].chunks_mut(8) {
            half.copy_from_slice(&RandomState::new().hash_one(()).to_be_bytes());
        }
        let mut header = Bytes::new();
        header.extend(MAGIC);
        classes.iter().for_each(|class| put_text(class.as_bytes(), &mut header));
        header.put([packing != Packing::Plain, matches!(packing, Packing::Blocks(_))].map(u8::from));
        if let Packing::Values(codec) | Packing::Blocks(codec) = packing {
            let class = codec.hadoop_class();
            let class =
                class.ok_or_else(|| config.refuse(key::CODEC, "Hadoop lacks this codec; choose another"))?;
            put_text(class.as_bytes(), &mut header);
        }
        header.put(0i32.to_be_bytes());
        header.extend(&sync[ESCAPE.len()..]);
        Ok(Self { header: header.to_vec(), packing, sync })
    }

    /// Appends a plain record. Sealing compresses it.
    #[inline]
    pub fn append(&self, key: &impl ToWritable, value: &impl ToWritable, out: &mut Bytes) -> TaskResult {
        put_record(out, |out| key.write(out), |out| value.write(out))
    }

    pub fn file_kind(&self) -> FileKind {
        let writer = self.clone();
        FileKind {
            header: self.header.clone(),
            codec: None,
            seal: Some(Box::new(move |records| writer.seal(records))),
        }
    }

    fn seal(&self, stretch: &mut Bytes) -> TaskResult {
        let mut out = Bytes::with_capacity(stretch.len() + SYNC_LEN);
        out.put(self.sync);
        match self.packing {
            Packing::Plain => out.extend(stretch),
            Packing::Values(codec) => {
                for (key, value) in records(stretch) {
                    let copy_key = |out: &mut Bytes| {
                        out.extend(key);
                        Ok(())
                    };
                    put_record(&mut out, copy_key, |out| Ok(codec.compress(value, out)?))?;
                }
            }
            Packing::Blocks(codec) => {
                put_length(records(stretch).count(), &mut out);
                let (mut plain, mut packed) = (Bytes::new(), Bytes::new());
                for (of_values, lengths) in [(false, true), (false, false), (true, true), (true, false)] {
                    plain.clear();
                    packed.clear();
                    for field in records(stretch).map(|(key, value)| if of_values { value } else { key }) {
                        if lengths { put_length(field.len(), &mut plain) } else { plain.extend(field) }
                    }
                    codec.compress(&plain, &mut packed)?;
                    put_text(&packed, &mut out);
                }
            }
        }
        *stretch = out;
        Ok(())
    }
}

#[inline]
fn put_record(
    out: &mut Bytes,
    key: impl FnOnce(&mut Bytes) -> TaskResult,
    value: impl FnOnce(&mut Bytes) -> TaskResult,
) -> TaskResult {
    out.put([0; 8]);
    let start = out.len();
    key(out)?;
    let key_len = i32::try_from(out.len() - start)?;
    value(out)?;
    let lengths = [i32::try_from(out.len() - start)?, key_len].map(i32::to_be_bytes);
    out[start - 8..start].copy_from_slice(lengths.as_flattened());
    Ok(())
}

/// The keys and values that [`put_record`] wrote.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (len, key_len) = (take_int(&mut bytes)?, take_int(&mut bytes)?);
        Some(bytes.split_off(..len as usize)?.split_at(key_len as usize))
    })
}

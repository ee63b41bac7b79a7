//! Reading SequenceFiles. No length in a file is trusted: nothing is allocated on its word.

use std::io::Read;
use std::ops::Range;

use memchr::memmem;
use spillfold_codec::Codec;
use spillfold_engine::Job;
use spillfold_error::{Result, Size, TaskResult};
use spillfold_split::{Chunk, Cutting, Head, InputFormat, Sink};

use super::{ESCAPE, MAGIC, Packing, SYNC_LEN};
use crate::Writable;
use crate::writable::{Class, take_int, take_vlong};

const BLOCK_LIMIT: &str = "spillfold.sequencefile.block.limit";
/// Hadoop ends a block with the record that takes it past a million bytes.
const USUAL_BLOCK_LIMITS: Range<usize> = 5 << 18..16 << 20;
/// Enough for the window of any zstd level up to 19.
const MOST_DECODER_MEMORY: usize = 9 << 20;

/// Reads SequenceFiles of any classes, compressed or not, on all cores.
#[derive(Clone, Copy, Debug)]
pub struct SequenceFileInput {
    block_limit: usize,
    decoder_memory: usize,
}

/// What the header of a SequenceFile says.
#[derive(Debug)]
pub struct Header {
    key: Class,
    value: Class,
    packing: Packing,
    sync: [u8; SYNC_LEN],
}

/// Why the next thing cannot be taken from some bytes.
enum Fault {
    /// They end inside it.
    Short,
    Bad(String),
}

type Taken<T> = Result<T, Fault>;

fn damaged<T>(what: &str) -> Taken<T> {
    Err(Fault::Bad(format!("the SequenceFile is damaged: {what}; fetch or write it again")))
}

fn take_bytes<'a>(rest: &mut &'a [u8], len: Option<i64>) -> Taken<&'a [u8]> {
    let len = usize::try_from(len.ok_or(Fault::Short)?).or_else(|_| damaged("a length is negative"))?;
    rest.split_off(..len).ok_or(Fault::Short)
}

/// Takes a `vint` and that many bytes.
fn take_sized<'a>(rest: &mut &'a [u8]) -> Taken<&'a [u8]> {
    let len = take_vlong(rest);
    take_bytes(rest, len)
}

/// What follows the header, as it is stored.
enum Unit<'a> {
    Sync,
    Record { key: &'a [u8], value: &'a [u8] },
    Block { codec: Codec, count: i64, parts: [&'a [u8]; 4] },
}

impl Header {
    fn take(rest: &mut &[u8]) -> Taken<Self> {
        let class =
            |rest: &mut &[u8]| take_sized(rest).map(|name| String::from_utf8_lossy(name).into_owned());
        let (key, value) = (Class::new(class(rest)?), Class::new(class(rest)?));
        let codec = |name: String| {
            let unknown =
                format!("it is compressed with {name}, which spillfold lacks; write it with another codec");
            Codec::named(&name).ok_or(Fault::Bad(unknown))
        };
        let packing = match take_bytes(rest, Some(2))? {
            [0, 0] => Packing::Plain,
            [1, 0] => Packing::Values(codec(class(rest)?)?),
            [1, 1] => Packing::Blocks(codec(class(rest)?)?),
            _ => return damaged("its header has unknown flags"),
        };
        for _ in 0..2 * i64::from(take_int(rest).ok_or(Fault::Short)?) {
            take_sized(rest)?;
        }
        let mut sync = [ESCAPE[0]; SYNC_LEN];
        sync[ESCAPE.len()..].copy_from_slice(take_bytes(rest, Some(16))?);
        Ok(Self { key, value, packing, sync })
    }

    #[inline]
    fn take_unit<'a>(&self, rest: &mut &'a [u8]) -> Taken<Unit<'a>> {
        let is_sync = rest.starts_with(&ESCAPE) || matches!(self.packing, Packing::Blocks(_));
        if is_sync && take_bytes(rest, Some(SYNC_LEN as i64))? != self.sync {
            return damaged("a sync mark is not the header's");
        }
        match self.packing {
            Packing::Blocks(codec) => {
                let count = take_vlong(rest).ok_or(Fault::Short)?;
                let parts = [take_sized(rest)?, take_sized(rest)?, take_sized(rest)?, take_sized(rest)?];
                Ok(Unit::Block { codec, count, parts })
            }
            _ if is_sync => Ok(Unit::Sync),
            _ => {
                let (len, key_len) = take_int(rest).zip(take_int(rest)).ok_or(Fault::Short)?;
                if !(0..=len).contains(&key_len) {
                    return damaged("a key does not fit in its record");
                }
                let (key, value) = take_bytes(rest, Some(len.into()))?.split_at(key_len as usize);
                Ok(Unit::Record { key, value })
            }
        }
    }

    #[inline]
    fn record<'a>(&'a self, key: &'a [u8], value: &'a [u8]) -> Taken<(Writable<'a>, Writable<'a>)> {
        let read = |class: &'a Class, bytes| {
            class.read(bytes).map_or_else(|| damaged(&format!("a record holds no {}", class.name)), Ok)
        };
        Ok((read(&self.key, key)?, read(&self.value, value)?))
    }
}

impl SequenceFileInput {
    /// A reader for `job`, which sets aside the memory to decompress a block in each task.
    ///
    /// A block may expand to `spillfold.sequencefile.block.limit`: by default 1/64 of the memory,
    /// but at least 1.25 MiB and at most 16 MiB.
    pub fn new(job: &mut Job<'_>) -> Result<Self> {
        let memory = job.settings()?.memory;
        let usual = (memory / 64).clamp(USUAL_BLOCK_LIMITS.start, USUAL_BLOCK_LIMITS.end);
        let block_limit = job.config().get_or(BLOCK_LIMIT, Size(usual as u64))?.0 as usize;
        let decoder_memory = (memory / 16).min(MOST_DECODER_MEMORY);
        crate::update(job, |job| job.holding_per_task(block_limit + decoder_memory));
        Ok(Self { block_limit, decoder_memory })
    }

    /// Appends the plain form of `packed` to `out`, which may not pass the limit.
    fn expand(&self, codec: Codec, packed: &[u8], out: &mut Vec<u8>) -> Taken<()> {
        let needed = codec.decoder_memory(packed);
        if needed > self.decoder_memory {
            return Err(Fault::Bad(format!(
                "decompressing it takes {}, and may take 1/16 of the memory up to {}; raise --memory (spillfold.memory)",
                Size(needed as u64),
                Size(MOST_DECODER_MEMORY as u64)
            )));
        }
        // Untouched memory costs nothing, and growing would hold two copies.
        out.reserve_exact(self.block_limit + 1 - out.len());
        let room = (self.block_limit + 1 - out.len()) as u64;
        let outcome = match packed {
            [] => Ok(0),
            _ => codec
                .buffered_decoder(packed, self.decoder_memory)
                .and_then(|plain| plain.take(room).read_to_end(out)),
        };
        outcome.map_err(|cause| Fault::Bad(format!("cannot decompress it: {cause}")))?;
        if out.len() > self.block_limit {
            let limit = Size(self.block_limit as u64);
            return Err(Fault::Bad(format!("it expands to more than {limit}; raise {BLOCK_LIMIT}")));
        }
        Ok(())
    }

    /// Gives `each` the records of a unit. The outer error is the file's, and the inner one is `each`'s.
    #[inline]
    fn read_unit(
        &self,
        header: &Header,
        unit: Unit<'_>,
        plain: &mut Vec<u8>,
        mut each: impl FnMut((Writable<'_>, Writable<'_>)) -> Result<()>,
    ) -> Taken<Result<()>> {
        plain.clear();
        match (unit, header.packing) {
            (Unit::Sync, _) => Ok(Ok(())),
            (Unit::Record { key, value }, Packing::Values(codec)) => {
                self.expand(codec, value, plain)?;
                header.record(key, plain).map(each)
            }
            (Unit::Record { key, value }, _) => header.record(key, value).map(each),
            (Unit::Block { codec, count, parts }, _) => {
                let mut places = [0..0, 0..0, 0..0, 0..0];
                for (packed, place) in parts.into_iter().zip(&mut places) {
                    let start = plain.len();
                    self.expand(codec, packed, plain)?;
                    *place = start..plain.len();
                }
                let [mut key_lens, mut keys, mut value_lens, mut values] = places.map(|place| &plain[place]);
                for _ in 0..count {
                    let key = take_bytes(&mut keys, take_vlong(&mut key_lens));
                    let (Ok(key), Ok(value)) = (key, take_bytes(&mut values, take_vlong(&mut value_lens)))
                    else {
                        return damaged("a block has fewer records than it says");
                    };
                    if let Err(error) = each(header.record(key, value)?) {
                        return Ok(Err(error));
                    }
                }
                if [key_lens, keys, value_lens, values].iter().any(|part| !part.is_empty()) {
                    return damaged("a block has more records than it says");
                }
                Ok(Ok(()))
            }
        }
    }
}

impl InputFormat for SequenceFileInput {
    /// The key and the value.
    type Record<'a> = (Writable<'a>, Writable<'a>);
    type Layout = Header;

    fn cutting(&self) -> Cutting {
        Cutting::Anywhere
    }

    fn layout(&self, head: Head<'_>) -> TaskResult<Option<(Header, usize)>> {
        let Some(mut rest) = head.bytes.strip_prefix(MAGIC) else {
            return Err("it is not a SequenceFile of version 6; check the path and the input format".into());
        };
        match Header::take(&mut rest) {
            Ok(header) => Ok(Some((header, head.bytes.len() - rest.len()))),
            Err(Fault::Short) => Ok(None),
            Err(Fault::Bad(cause)) => Err(cause.into()),
        }
    }

    fn whole_records(&self, header: &Header, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        loop {
            let whole = bytes.len() - rest.len();
            match header.take_unit(&mut rest) {
                Ok(_) => {}
                Err(Fault::Short) => return whole,
                // `read` will say what is wrong, and where.
                Err(Fault::Bad(_)) => return bytes.len(),
            }
        }
    }

    fn next_record(&self, header: &Header, bytes: &[u8], _: u64) -> Option<usize> {
        memmem::find(bytes, &header.sync)
    }

    fn read(&self, header: &Header, chunk: Chunk<'_>, sink: &mut impl Sink<Self>) -> Result<()> {
        let (mut rest, mut plain, end) = (chunk.bytes, Vec::new(), chunk.bytes.len());
        while !rest.is_empty() {
            let start = end - rest.len();
            let outcome = header.take_unit(&mut rest).and_then(|unit| {
                let place = start..end - rest.len();
                self.read_unit(header, unit, &mut plain, |record| sink.record(place.clone(), record))
            });
            let cause = match outcome {
                Ok(mapped) => {
                    mapped?;
                    continue;
                }
                Err(Fault::Bad(cause)) => cause,
                Err(Fault::Short) => {
                    "the SequenceFile is cut short or damaged; fetch or write it again".into()
                }
            };
            // Nothing says where the next record of this chunk starts.
            return sink.reject(start..end, cause);
        }
        Ok(())
    }

    fn endless_record_hint(&self) -> &'static str {
        "check that the SequenceFile is not damaged, or "
    }
}

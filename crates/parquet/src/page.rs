//! The headers of pages.

use spillfold_memory::Bytes;

use crate::fault::{Decoded, check};
use crate::thrift::{self, FALSE, I32, Input, STRUCT};

/// The kinds of page.
pub(crate) const DATA: usize = 0;
pub(crate) const DICTIONARY: usize = 2;
pub(crate) const DATA_V2: usize = 3;

/// The encodings of values and levels.
pub(crate) mod encoding {
    pub const PLAIN: usize = 0;
    pub const PLAIN_DICTIONARY: usize = 2;
    pub const RLE: usize = 3;
    pub const DELTA: usize = 5;
    pub const DELTA_LENGTHS: usize = 6;
    pub const DELTA_PREFIXES: usize = 7;
    pub const DICTIONARY: usize = 8;
    pub const BYTE_STREAMS: usize = 9;
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    pub kind: usize,
    /// The size of what follows, as it is stored and once it is decompressed.
    pub stored_len: usize,
    pub len: usize,
    pub checksum: Option<u32>,
    /// How many values it has, with its nulls.
    pub count: usize,
    pub encoding: usize,
    pub level_encoding: usize,
    /// In a page of version 2: the sizes of the levels, which are never compressed, and whether the values are not either.
    pub repetitions_len: usize,
    pub levels_len: usize,
    pub is_uncompressed: bool,
}

impl Header {
    /// The header at the start of `bytes`, and its size.
    pub fn read(bytes: &[u8]) -> Decoded<(Self, usize)> {
        let (mut input, mut header, mut required) = (Input(bytes), Self::default(), 0);
        input.fields(|input, number, kind| {
            match (number, kind) {
                (1, I32) => header.kind = input.size()?,
                (2, I32) => header.len = input.size()?,
                (3, I32) => header.stored_len = input.size()?,
                (4, I32) => header.checksum = Some(input.signed()? as u32),
                (5 | 7 | 8, STRUCT) => {
                    input.fields(|input, inner, kind| header.read_detail(input, (number, inner), kind))?
                }
                _ => return Ok(false),
            }
            required += usize::from(number <= 3);
            Ok(true)
        })?;
        check(required == 3, "a page has no header")?;
        Ok((header, bytes.len() - input.0.len()))
    }

    fn read_detail(&mut self, input: &mut Input<'_>, field: (i64, i64), kind: u8) -> Decoded<bool> {
        match (field, kind) {
            ((_, 1), I32) => self.count = input.size()?,
            ((5 | 7, 2) | (8, 4), I32) => self.encoding = input.size()?,
            ((5, 3), I32) => self.level_encoding = input.size()?,
            ((8, 5), I32) => self.levels_len = input.size()?,
            ((8, 6), I32) => self.repetitions_len = input.size()?,
            ((8, 7), FALSE) => self.is_uncompressed = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Appends the header of a dictionary or of a page of version 1, with its checksum.
    pub fn write(&self, out: &mut Bytes) {
        let checksum = self.checksum.expect("every page that is written has one") as i32;
        for value in [self.kind as i64, self.len as i64, self.stored_len as i64, checksum.into()] {
            thrift::put_integer(1, I32, value, out);
        }
        let details = [self.count, self.encoding, encoding::RLE, encoding::RLE];
        let (step, details) = if self.kind == DICTIONARY { (3, &details[..2]) } else { (1, &details[..]) };
        thrift::put_field(step, STRUCT, out);
        details.iter().for_each(|value| thrift::put_integer(1, I32, *value as i64, out));
        thrift::put_end(out);
        thrift::put_end(out);
    }
}

//! As much of Thrift's compact protocol as it takes to measure metadata before it is decoded, and to
//! take it apart and put it together a row group at a time.

use spillfold_memory::Bytes;

use crate::fault::{Decoded, Fault, check, damaged};

/// The kinds of value. A field that is a Boolean has its value for its kind.
pub(crate) const TRUE: u8 = 1;
pub(crate) const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
pub(crate) const I32: u8 = 5;
pub(crate) const I64: u8 = 6;
const DOUBLE: u8 = 7;
pub(crate) const BINARY: u8 = 8;
pub(crate) const LIST: u8 = 9;
const SET: u8 = 10;
pub(crate) const STRUCT: u8 = 12;

/// Parquet's own structures are less than half as deep.
const DEEPEST: usize = 24;

/// Bytes that are being read.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: usize) -> Decoded<&'a [u8]> {
        let Some(bytes) = self.0.split_off(..count) else { return Err(Fault::Short) };
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Decoded<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn unsigned(&mut self) -> Decoded<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged("a number has no end"))
    }

    pub fn signed(&mut self) -> Decoded<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An `i32` that must not be negative.
    pub fn size(&mut self) -> Decoded<usize> {
        let size = self.signed()?;
        check((0..=i32::MAX.into()).contains(&size), "a size is out of range").map(|()| size as usize)
    }

    pub fn binary(&mut self) -> Decoded<&'a [u8]> {
        let len = self.unsigned()?;
        self.take(len as usize)
    }

    /// Starts on a list, and returns the kind and number of its elements.
    pub fn list(&mut self) -> Decoded<(u8, u64)> {
        let head = self.byte()?;
        Ok((head & 15, if head >> 4 == 15 { self.unsigned()? } else { (head >> 4).into() }))
    }

    /// Goes through a structure. `read` gets each field's number and kind, and says whether it took the value.
    pub fn fields(&mut self, read: impl FnMut(&mut Self, i64, u8) -> Decoded<bool>) -> Decoded<()> {
        self.fields_within(DEEPEST, read)
    }

    fn fields_within(
        &mut self,
        depth: usize,
        mut read: impl FnMut(&mut Self, i64, u8) -> Decoded<bool>,
    ) -> Decoded<()> {
        let (mut number, mut seen) = (0i64, 0u64);
        while let head @ 1.. = self.byte()? {
            number = if head >> 4 == 0 { self.signed()? } else { number.wrapping_add((head >> 4).into()) };
            let bit = if (0..64).contains(&number) { 1 << number } else { 0 };
            check(seen & bit == 0, "a field stands twice")?;
            seen |= bit;
            if !read(self, number, head & 15)? {
                self.skip(head & 15, depth)?;
            }
        }
        Ok(())
    }

    /// The bytes of a structure.
    pub fn structure(&mut self) -> Decoded<&'a [u8]> {
        let from = self.0;
        self.skip(STRUCT, DEEPEST)?;
        Ok(&from[..from.len() - self.0.len()])
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Decoded<()> {
        check(depth > 0, "its structures are nested too deeply")?;
        match kind {
            TRUE | FALSE => Ok(()),
            BYTE => self.byte().map(drop),
            I16 | I32 | I64 => self.unsigned().map(drop),
            DOUBLE => self.take(8).map(drop),
            BINARY => self.binary().map(drop),
            LIST | SET => {
                let (kind, count) = self.list()?;
                // In a list, a Boolean takes a byte.
                let kind = if matches!(kind, TRUE | FALSE) { BYTE } else { kind };
                (0..count).try_for_each(|_| self.skip(kind, depth - 1))
            }
            STRUCT => self.fields_within(depth - 1, |_, _, _| Ok(false)),
            _ => Err(damaged("a field is of no known kind")),
        }
    }
}

pub(crate) fn put_unsigned(mut number: u64, out: &mut Bytes) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Starts a field whose number is `step` more than that of the one before.
pub(crate) fn put_field(step: u8, kind: u8, out: &mut Bytes) {
    out.push(step << 4 | kind);
}

pub(crate) fn put_integer(step: u8, kind: u8, value: i64, out: &mut Bytes) {
    put_field(step, kind, out);
    put_unsigned((value << 1 ^ value >> 63) as u64, out);
}

pub(crate) fn put_binary(step: u8, value: &[u8], out: &mut Bytes) {
    put_field(step, BINARY, out);
    put_unsigned(value.len() as u64, out);
    out.extend(value);
}

/// Starts a field that is a list of `count` structures.
pub(crate) fn put_list(step: u8, count: usize, out: &mut Bytes) {
    put_field(step, LIST, out);
    out.push((count.min(15) as u8) << 4 | STRUCT);
    if count >= 15 {
        put_unsigned(count as u64, out);
    }
}

/// Ends a structure.
pub(crate) fn put_end(out: &mut Bytes) {
    out.push(0);
}

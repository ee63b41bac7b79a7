//! Keys, in an encoding whose byte order is the order of the keys.
//!
//! Numbers are big-endian with the sign flipped. Text and bytes that are the whole key stand as they
//! are. As a part of a key they end with a 0, and inside them 0 and 1 become `1 1` and `1 2`. So no
//! part is a prefix of another, which is what lets parts be joined and reversed.

use std::cmp::Reverse;

use spillfold_error::Result;
use spillfold_memory::{Bytes, simd};

use crate::{Text, encoding_error, for_tuples};

/// A type of key: integers, floats, `bool`, `String`, `Vec<u8>`, tuples, `Option`, `Reverse`, and
/// [`Serde`](crate::Serde) for your own types.
///
/// The type only names the kind. Mappers emit any [`ToKey`], and reducers get a borrowed `View`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a type of key",
    label = "not a type of key",
    note = "key types are owned: `String` for text, `Vec<u8>` for bytes, numbers, and tuples of those",
    note = "for your own type `T`, derive `Serialize` and `Deserialize`, and name `Serde<T>`"
)]
pub trait Key: Sized + 'static {
    /// What a reducer gets: `&str` for `String`, `&[u8]` for `Vec<u8>`, `T` for `Serde<T>`.
    type View<'a>;

    /// Reads what [`ToKey::encode_part`] wrote.
    fn decode_part<'a>(reader: &mut KeyReader<'a>) -> Result<Self::View<'a>>;

    /// Reads what [`ToKey::encode`] wrote.
    #[inline]
    fn decode<'a>(encoded: &'a [u8], scratch: &'a mut Bytes) -> Result<Self::View<'a>> {
        Self::decode_part(&mut KeyReader::new(encoded, scratch))
    }

    /// Makes a key that outlives its encoding.
    fn own(view: Self::View<'_>) -> Self;

    /// The hash that picks a partition: Hadoop's for text and numbers. It never changes between versions.
    fn hash(_key: &Self::View<'_>, encoded: &[u8]) -> i32 {
        // Mixed, because the low bits of Hadoop's hash are poor on fixed-width parts.
        (u64::from(hash_bytes(encoded) as u32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as i32
    }

    /// Writes the key as text output shows it. Returns false if it has no text, as `()` has none.
    fn write_text(key: &Self::View<'_>, out: &mut Bytes) -> bool;
}

/// What a mapper can emit as a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be emitted as a key",
    label = "not a key",
    note = "keys are text, bytes, numbers, `bool`, and tuples, `Option` and `Reverse` of those",
    note = "for your own type, derive `Serialize` and `Deserialize`, and emit `Serde(&key)`"
)]
pub trait ToKey {
    /// The kind of key that this is.
    type Key: Key;

    /// Appends the key in a form that another part can follow.
    fn encode_part(&self, out: &mut Bytes) -> Result<()>;

    /// Appends the key as a whole.
    #[inline(always)]
    fn encode(&self, out: &mut Bytes) -> Result<()> {
        self.encode_part(out)
    }

    /// What [`encode`](Self::encode) would append, if that is at hand.
    #[inline(always)]
    fn as_encoded(&self) -> Option<&[u8]> {
        None
    }
}

/// Hadoop's `HashPartitioner`.
#[inline]
pub fn partition_of_hash(hash: i32, partitions: u32) -> u32 {
    (hash & i32::MAX) as u32 % partitions
}

/// Hadoop's hash of `Text` and `BytesWritable`.
#[inline]
pub fn hash_bytes(bytes: &[u8]) -> i32 {
    bytes.iter().fold(1, |hash: i32, byte| hash.wrapping_mul(31).wrapping_add(i32::from(*byte as i8)))
}

/// Appends bytes as one part of a key.
#[inline]
pub fn encode_bytes_part(bytes: &[u8], out: &mut Bytes) {
    let mut rest = bytes;
    if simd::contains_any(bytes, [0, 1]) {
        while let Some(at) = memchr::memchr2(0, 1, rest) {
            out.extend(&rest[..at]);
            out.put([1, rest[at] + 1]);
            rest = &rest[at + 1..];
        }
    }
    out.extend(rest);
    out.push(0);
}

/// Takes the parts of a key. Text is borrowed from it, unless it must be unescaped or inverted.
#[derive(Debug)]
pub struct KeyReader<'a> {
    rest: &'a [u8],
    /// Where such text is restored: a buffer until the first needs it, and then what is left of that.
    scratch: Option<&'a mut Bytes>,
    room: &'a mut [u8],
    /// All ones inside a `Reverse`.
    flip: u8,
}

impl<'a> KeyReader<'a> {
    /// Starts on `encoded`.
    #[inline]
    pub fn new(encoded: &'a [u8], scratch: &'a mut Bytes) -> Self {
        Self { rest: encoded, scratch: Some(scratch), room: &mut [], flip: 0 }
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| encoding_error::<[u8]>("the key ends early"))
    }

    /// Takes `N` bytes.
    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut part = *self.take(N)?.first_chunk().expect("N bytes were taken");
        if self.flip != 0 {
            invert(&mut part);
        }
        Ok(part)
    }

    /// Takes what [`encode_bytes_part`] wrote.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        match memchr::memchr2(self.flip, self.flip ^ 1, self.rest) {
            Some(end) if self.flip == 0 && self.rest[end] == 0 => Ok(&self.take(end + 1)?[..end]),
            _ => self.restored_bytes(),
        }
    }

    fn restored_bytes(&mut self) -> Result<&'a [u8]> {
        if let Some(scratch) = self.scratch.take() {
            scratch.clear();
            self.room = scratch.extend_uninit(self.rest.len());
        }
        let end = memchr::memchr(self.flip, self.rest).unwrap_or(self.rest.len());
        let stored = &self.take(end + 1)?[..end];
        let part = self.room.split_off_mut(..end).expect("there is room for the rest of the key");
        part.iter_mut().zip(stored).for_each(|(byte, stored)| *byte = stored ^ self.flip);
        let len = unescape_part(part);
        Ok(&part[..len])
    }
}

/// Undoes in place the escapes of what [`encode_bytes_part`] wrote, given without its end. Returns the new length.
#[inline]
pub fn unescape_part(part: &mut [u8]) -> usize {
    let Some(mut len) = memchr::memchr(1, part) else { return part.len() };
    let mut from = len;
    while from < part.len() {
        let escaped = part[from] == 1 && from + 1 < part.len();
        part[len] = if escaped { part[from + 1].wrapping_sub(1) } else { part[from] };
        (len, from) = (len + 1, from + 1 + usize::from(escaped));
    }
    len
}

/// Reverses the order in which an encoded part sorts.
#[inline]
pub fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// A key of fixed size. `$to` and `$from` map it to an unsigned number that sorts the same.
macro_rules! scalar_key {
    ($type:ty as $bits:ty, $to:expr, $from:expr, $hash:expr) => {
        impl Key for $type {
            type View<'a> = Self;

            #[inline(always)]
            fn decode_part(reader: &mut KeyReader<'_>) -> Result<Self> {
                reader.array().map(<$bits>::from_be_bytes).map($from)
            }

            #[inline]
            fn own(view: Self) -> Self {
                view
            }

            #[inline]
            fn hash(key: &Self, _: &[u8]) -> i32 {
                $hash(*key)
            }

            #[inline]
            fn write_text(key: &Self, out: &mut Bytes) -> bool {
                Text::write_text(key, out)
            }
        }

        impl ToKey for $type {
            type Key = Self;

            #[inline]
            fn encode_part(&self, out: &mut Bytes) -> Result<()> {
                out.put(<$bits>::to_be_bytes($to(*self)));
                Ok(())
            }
        }
    };
}

macro_rules! integer_keys {
    ($($type:ty as $bits:ty),*) => {$(
        scalar_key!($type as $bits, |n: $type| (n ^ <$type>::MIN) as $bits, |b| b as $type ^ <$type>::MIN, |n| n as i32);
    )*};
}
integer_keys!(u8 as u8, u16 as u16, u32 as u32, u64 as u64, u128 as u128, usize as u64);
integer_keys!(i8 as u8, i16 as u16, i32 as u32, i64 as u64, i128 as u128);
scalar_key!(bool as u8, u8::from, |byte| byte != 0, |flag: bool| i32::from(!flag));

/// As in Java, -0.0 sorts before 0.0, and every NaN is one key, after infinity.
macro_rules! float_key {
    ($type:ty as $bits:ty) => {
        scalar_key!(
            $type as $bits,
            |x: $type| {
                let x = if x.is_nan() { <$type>::NAN.abs() } else { x };
                if x.is_sign_negative() { !x.to_bits() } else { (-x).to_bits() }
            },
            |bits: $bits| {
                let x = <$type>::from_bits(bits);
                if x.is_sign_negative() { -x } else { <$type>::from_bits(!bits) }
            },
            |x: $type| x.to_bits() as i32
        );
    };
}
float_key!(f32 as u32);
float_key!(f64 as u64);

macro_rules! string_key {
    ($type:ty, $view:ty, $from_bytes:expr, $($emitted:ty),*) => {
        impl Key for $type {
            type View<'a> = &'a $view;

            #[inline]
            fn decode_part<'a>(reader: &mut KeyReader<'a>) -> Result<&'a $view> {
                reader.bytes().and_then($from_bytes)
            }

            #[inline(always)]
            fn decode<'a>(encoded: &'a [u8], _: &'a mut Bytes) -> Result<&'a $view> {
                $from_bytes(encoded)
            }

            #[inline]
            fn own(view: &$view) -> Self {
                view.to_owned()
            }

            #[inline]
            fn hash(key: &&$view, _: &[u8]) -> i32 {
                hash_bytes(key.as_ref())
            }

            #[inline(always)]
            fn write_text(key: &&$view, out: &mut Bytes) -> bool {
                key.write_text(out)
            }
        }
        $(impl ToKey for $emitted {
            type Key = $type;

            #[inline]
            fn encode_part(&self, out: &mut Bytes) -> Result<()> {
                encode_bytes_part(self.as_ref(), out);
                Ok(())
            }

            #[inline(always)]
            fn encode(&self, out: &mut Bytes) -> Result<()> {
                out.extend(self.as_ref());
                Ok(())
            }

            #[inline(always)]
            fn as_encoded(&self) -> Option<&[u8]> {
                Some(self.as_ref())
            }
        })*
    };
}
string_key!(Vec<u8>, [u8], Ok, [u8], Vec<u8>);
string_key!(String, str, |bytes| str::from_utf8(bytes).map_err(encoding_error::<String>), str, String);

impl<T: ToKey + ?Sized> ToKey for &T {
    type Key = T::Key;

    #[inline(always)]
    fn encode_part(&self, out: &mut Bytes) -> Result<()> {
        (**self).encode_part(out)
    }

    #[inline(always)]
    fn encode(&self, out: &mut Bytes) -> Result<()> {
        (**self).encode(out)
    }

    #[inline(always)]
    fn as_encoded(&self) -> Option<&[u8]> {
        (**self).as_encoded()
    }
}

impl Key for () {
    type View<'a> = ();

    fn decode_part(_: &mut KeyReader<'_>) -> Result<()> {
        Ok(())
    }

    fn own((): ()) {}

    fn hash((): &(), _: &[u8]) -> i32 {
        0
    }

    fn write_text((): &(), _: &mut Bytes) -> bool {
        false
    }
}

impl ToKey for () {
    type Key = ();

    fn encode_part(&self, _: &mut Bytes) -> Result<()> {
        Ok(())
    }
}

impl<K: Key> Key for Option<K> {
    type View<'a> = Option<K::View<'a>>;

    fn decode_part<'a>(reader: &mut KeyReader<'a>) -> Result<Self::View<'a>> {
        bool::decode_part(reader)?.then(|| K::decode_part(reader)).transpose()
    }

    fn own(view: Self::View<'_>) -> Self {
        view.map(K::own)
    }

    fn write_text(key: &Self::View<'_>, out: &mut Bytes) -> bool {
        key.as_ref().is_some_and(|key| K::write_text(key, out))
    }
}

impl<T: ToKey> ToKey for Option<T> {
    type Key = Option<T::Key>;

    fn encode_part(&self, out: &mut Bytes) -> Result<()> {
        out.push(self.is_some().into());
        self.as_ref().map_or(Ok(()), |key| key.encode_part(out))
    }
}

impl<K: Key> Key for Reverse<K> {
    type View<'a> = Reverse<K::View<'a>>;

    #[inline]
    fn decode_part<'a>(reader: &mut KeyReader<'a>) -> Result<Self::View<'a>> {
        reader.flip = !reader.flip;
        let key = K::decode_part(reader);
        reader.flip = !reader.flip;
        key.map(Reverse)
    }

    #[inline]
    fn own(view: Self::View<'_>) -> Self {
        Reverse(K::own(view.0))
    }

    #[inline]
    fn write_text(key: &Self::View<'_>, out: &mut Bytes) -> bool {
        K::write_text(&key.0, out)
    }
}

impl<T: ToKey> ToKey for Reverse<T> {
    type Key = Reverse<T::Key>;

    #[inline]
    fn encode_part(&self, out: &mut Bytes) -> Result<()> {
        let start = out.len();
        self.0.encode_part(out)?;
        invert(&mut out[start..]);
        Ok(())
    }
}

macro_rules! tuple_key {
    ($($name:ident $index:tt),*) => {
        impl<$($name: Key),*> Key for ($($name,)*) {
            type View<'a> = ($($name::View<'a>,)*);

            #[inline]
            fn decode_part<'a>(reader: &mut KeyReader<'a>) -> Result<Self::View<'a>> {
                Ok(($($name::decode_part(reader)?,)*))
            }

            #[inline]
            fn own(view: Self::View<'_>) -> Self {
                ($($name::own(view.$index),)*)
            }

            #[inline]
            fn write_text(key: &Self::View<'_>, out: &mut Bytes) -> bool {
                crate::text::tab_separated!(out, $($name::write_text(&key.$index, out)),*)
            }
        }

        impl<$($name: ToKey),*> ToKey for ($($name,)*) {
            type Key = ($($name::Key,)*);

            #[inline]
            fn encode_part(&self, out: &mut Bytes) -> Result<()> {
                $(self.$index.encode_part(out)?;)*
                Ok(())
            }
        }
    };
}
for_tuples!(tuple_key);

//! Values as parts of keys, whose byte order is their order.
//!
//! A value is 0, then its bytes from the most significant, or else its text with an end. A null is 1,
//! so it comes last. Floats are in the order -inf, numbers, inf, NaN, and -0 equals 0.

use spillfold_memory::Bytes;
use spillfold_record::block::load;
use spillfold_record::{encode_bytes_part, invert, unescape_part};

use crate::Type;

const VALUE: u8 = 0;
const NULL: u8 = 1;
const SIGN: u8 = 0x80;

impl Type {
    /// Whether a plain value starts with its least significant byte.
    fn is_little_endian(self) -> bool {
        !matches!(self, Self::Decimal { precision: 19.., .. } | Self::Uuid | Self::Fixed(_))
    }

    /// What makes the most significant byte sort as the value does.
    #[inline(always)]
    fn sign(self) -> u8 {
        if self.is_unsigned() || matches!(self, Self::Uuid | Self::Fixed(_)) { 0 } else { SIGN }
    }

    /// Whether its values have a [`key_word`](Self::key_word).
    #[inline(always)]
    pub fn has_key_word(self) -> bool {
        self.is_float()
            || matches!(
                self,
                Self::Int { .. }
                    | Self::Decimal { precision: ..=18, .. }
                    | Self::Date
                    | Self::Time { .. }
                    | Self::Timestamp { .. }
            )
    }

    /// A value of four or eight bytes as a word that sorts as it does. The value is in its high end.
    #[inline(always)]
    pub fn key_word(self, plain: &[u8]) -> u64 {
        // Adding 0 turns -0 into 0.
        let word = match (self, plain.first_chunk()) {
            (Self::Float, _) => {
                let value = f32::from_le_bytes(load(plain, 0));
                u64::from(if value.is_nan() { f32::NAN.abs() } else { value + 0.0 }.to_bits()) << 32
            }
            (Self::Double, _) => {
                let value = f64::from_le_bytes(load(plain, 0));
                if value.is_nan() { f64::NAN.abs() } else { value + 0.0 }.to_bits()
            }
            (_, Some(word)) => u64::from_le_bytes(*word),
            (_, None) => u64::from(u32::from_le_bytes(load(plain, 0))) << 32,
        };
        let negative = if self.is_float() { (word as i64 >> 63) as u64 } else { 0 };
        word ^ (negative | u64::from(self.sign()) << 56)
    }

    /// Appends a value as a part of a key.
    #[inline(always)]
    pub fn write_key(self, plain: Option<&[u8]>, out: &mut Bytes) {
        let Some(plain) = plain else { return out.push(NULL) };
        out.push(VALUE);
        match self {
            Self::Text | Self::Json | Self::Binary => encode_bytes_part(plain, out),
            _ if self.has_key_word() => out.put_first(self.key_word(plain).to_be_bytes(), plain.len()),
            _ => {
                let key = out.extend_uninit(plain.len());
                key.copy_from_slice(plain);
                if self.is_little_endian() {
                    key.reverse();
                }
                key[0] ^= self.sign();
            }
        }
    }

    /// The size of the part at the start of `key`, all of whose bits have been flipped by `flip`.
    #[inline]
    pub fn key_len(self, key: &[u8], flip: u8) -> usize {
        let of_text = || 1 + memchr::memchr(flip, &key[1..]).expect("every part has an end");
        if key[0] ^ flip == NULL { 1 } else { 1 + self.width().unwrap_or_else(of_text) }
    }

    /// Turns a part of a key back into its plain value, in place.
    #[inline]
    pub fn read_key(self, part: &mut [u8]) -> Option<&[u8]> {
        let [VALUE, key @ ..] = part else { return None };
        if self.width().is_none() {
            let end = key.len() - 1;
            let len = unescape_part(&mut key[..end]);
            return Some(&key[..len]);
        }
        if self.is_float() && key[0] & SIGN == 0 {
            invert(key)
        } else {
            key[0] ^= self.sign()
        }
        if self.is_little_endian() {
            key.reverse();
        }
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(kind: Type, plain: Option<&[u8]>) -> Vec<u8> {
        let mut out = Bytes::new();
        kind.write_key(plain, &mut out);
        out.to_vec()
    }

    fn assert_ascending(kind: Type, values: impl Iterator<Item = Vec<u8>>) {
        let values: Vec<Option<Vec<u8>>> = values.map(Some).chain([None]).collect();
        let mut keys: Vec<Vec<u8>> = values.iter().map(|value| key(kind, value.as_deref())).collect();
        assert!(keys.is_sorted_by(|a, b| a < b), "{kind}");
        for (key, value) in keys.iter_mut().zip(&values) {
            assert_eq!(kind.key_len(&[key, &[0, 7][..]].concat(), 0), key.len());
            assert_eq!(kind.read_key(key), value.as_deref(), "{kind}");
        }
    }

    #[test]
    fn keys_sort_by_value_with_nulls_last_and_come_back() {
        for (kind, numbers) in [
            (Type::Int { bits: 32, signed: true }, "-2147483648 -1 0 255 256 2147483647"),
            (Type::Int { bits: 64, signed: false }, "0 1 9223372036854775808 18446744073709551615"),
            (
                Type::Decimal { precision: 38, scale: 1 },
                "-99999999999999999999999 -0.1 0 25.6 99999999999999999999999",
            ),
            (Type::Float, "-inf -1e30 -1e-40 0 1e-40 2 inf NaN"),
            (Type::Double, "-inf -1e300 -0.5 0 5e-324 2 inf NaN"),
        ] {
            let plain =
                |text: &str| kind.parse_number(text.as_bytes()).unwrap()[..kind.width().unwrap()].to_vec();
            assert_ascending(kind, numbers.split(' ').map(plain));
        }
        assert_ascending(Type::Bool, [[0], [1]].map(Vec::from).into_iter());
        assert_ascending(Type::Fixed(2), [[0, 9], [1, 0], [255, 0]].map(Vec::from).into_iter());
        assert_ascending(
            Type::Binary,
            [&b""[..], b"\0", b"\0\x01", b"a", b"\xff"].map(Vec::from).into_iter(),
        );
    }

    #[test]
    fn zeros_are_one_key_and_so_are_nans() {
        for (a, b) in [(0.0, -0.0), (f64::NAN, -f64::NAN)] {
            assert_eq!(key(Type::Double, Some(&a.to_le_bytes())), key(Type::Double, Some(&b.to_le_bytes())));
        }
    }
}

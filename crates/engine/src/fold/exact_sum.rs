//! A sum of floats that is rounded only once.

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::{Text, Value};

use super::{Fold, Overflow};

/// Every float is a whole multiple of 2^-1074 below 2^2098. That leaves 77 bits for carries, and a sign.
const WORDS: usize = 34;
/// The words kept for a total near 1, so that ordinary totals keep their size and fold in place.
const USUAL_WORDS: std::ops::Range<usize> = 15..19;

/// The sum of floats, correctly rounded, and so the same whatever the memory, threads or order.
/// The reducer gets an `f64`.
#[derive(Clone, Copy, Debug)]
pub struct ExactSum;

/// The accumulator of [`ExactSum`].
#[derive(Clone, Debug)]
pub struct ExactTotal {
    /// The finite values in units of 2^-1074: two's complement, least word first.
    words: [u64; WORDS],
    /// The sum of the infinities and NaNs, or 0.
    special: f64,
}

impl ExactTotal {
    fn add_words(&mut self, from: usize, words: impl Iterator<Item = u64>) {
        let mut carry = false;
        for (word, other) in self.words[from..].iter_mut().zip(words) {
            (*word, carry) = word.carrying_add(other, carry);
        }
    }

    fn sign_word(&self) -> u64 {
        (self.words[WORDS - 1] as i64 >> 63) as u64
    }

    /// The nearest float, with ties to even.
    pub fn value(&self) -> f64 {
        if self.special != 0.0 {
            return self.special;
        }
        let (sign, mut magnitude) = (self.sign_word(), self.clone());
        magnitude.words.iter_mut().for_each(|word| *word ^= sign);
        magnitude.add_words(0, [sign & 1].into_iter().chain(std::iter::repeat(0)));
        let words = &magnitude.words;
        let top = words.iter().rposition(|word| *word != 0).unwrap_or(0).max(1);
        let sticky = words[..top - 1].iter().any(|word| *word != 0);
        // Converting rounds once. Scaling by powers of two is then exact: a total that needs
        // rounding has more than 53 bits, so it is not subnormal.
        let rounded = (u128::from(words[top]) << 64 | u128::from(words[top - 1]) | u128::from(sticky)) as f64;
        let exponent = 64 * (top as i32 - 1) - 1074;
        let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
        let total = rounded * power(exponent / 2) * power(exponent - exponent / 2);
        if sign == 0 { total } else { -total }
    }

    fn load(encoded: &[u8]) -> Result<Self> {
        let malformed = || Error::Encoding { type_name: "ExactTotal", cause: "it is malformed".into() };
        let (&low, rest) = encoded.split_first().ok_or_else(malformed)?;
        let (special, kept) = rest.as_chunks().0.split_first().ok_or_else(malformed)?;
        let sign = kept.last().map_or(0, |top| (i64::from_le_bytes(*top) >> 63) as u64);
        let word = |index: usize| match index.checked_sub(low.into()) {
            Some(index) => kept.get(index).map_or(sign, |word| u64::from_le_bytes(*word)),
            None => 0,
        };
        Ok(Self { words: std::array::from_fn(word), special: f64::from_le_bytes(*special) })
    }
}

impl Fold<f64> for ExactSum {
    type Acc = ExactTotal;
    const COMMUTATIVE: bool = true;

    fn start(&self, value: f64) -> ExactTotal {
        let mut total = ExactTotal { words: [0; WORDS], special: 0.0 };
        if !value.is_finite() {
            total.special = value;
        } else if value != 0.0 {
            let (exponent, fraction) =
                ((value.to_bits() >> 52 & 0x7ff) as usize, value.to_bits() & ((1 << 52) - 1));
            let (mantissa, shift) =
                if exponent == 0 { (fraction, 0) } else { (fraction | 1 << 52, exponent - 1) };
            let scaled = (i128::from(mantissa) << (shift % 64)) * value.signum() as i128;
            let words = [scaled as u64, (scaled >> 64) as u64].into_iter();
            total.add_words(shift / 64, words.chain(std::iter::repeat((scaled >> 127) as u64)));
        }
        total
    }

    fn merge(&self, total: &mut ExactTotal, later: ExactTotal) -> Result<(), Overflow> {
        total.add_words(0, later.words.into_iter());
        total.special += later.special;
        Ok(())
    }
}

/// The first word that is kept, the special value, then the words up to one that only holds the sign.
impl Value for ExactTotal {
    type View<'a> = f64;

    fn decode(encoded: &[u8]) -> Result<f64> {
        Ok(Self::load(encoded)?.value())
    }

    fn own(value: f64) -> Self {
        ExactSum.start(value)
    }

    fn restore(encoded: &[u8]) -> Result<Self> {
        Self::load(encoded)
    }

    fn store(&self, out: &mut Bytes) -> Result<()> {
        let low = self.words.iter().position(|word| *word != 0).unwrap_or(WORDS).min(USUAL_WORDS.start);
        let high = self.words.iter().rposition(|word| *word != self.sign_word()).map_or(0, |top| top + 2);
        out.push(low as u8);
        out.put(self.special.to_le_bytes());
        self.words[low..high.clamp(USUAL_WORDS.end, WORDS)]
            .iter()
            .for_each(|word| out.put(word.to_le_bytes()));
        Ok(())
    }

    fn write_text(value: &f64, out: &mut Bytes) -> bool {
        Text::write_text(value, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(values: &[f64]) -> f64 {
        let mut total = ExactSum.start(0.0);
        for value in values {
            ExactSum.add(&mut total, *value).unwrap();
            let mut stored = Bytes::new();
            total.store(&mut stored).unwrap();
            total = ExactTotal::restore(&stored).unwrap();
        }
        total.value()
    }

    #[test]
    fn rounds_once() {
        assert_eq!(sum(&[0.1; 10]), 1.0);
        assert_eq!(sum(&[1e300, 1.0, -1e300, -3.5]), -2.5);
        assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]), f64::MAX);
        assert_eq!(sum(&[f64::MAX, f64::MAX]), f64::INFINITY);
        assert_eq!(sum(&[5e-324, 5e-324, -0.0]), 1e-323);
        let half_step = f64::EPSILON / 2.0;
        assert_eq!((sum(&[1.0, half_step]), sum(&[1.0, half_step, 1e-200])), (1.0, 1.0 + f64::EPSILON));
        assert!(sum(&[f64::INFINITY, 1.0, f64::NEG_INFINITY]).is_nan());
    }
}

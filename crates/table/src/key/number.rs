//! Numbers as parts of keys. The usual ones are short, so that several fit the window of a sort entry.
//!
//! ```text
//! from 1 and below 10^18:  WHOLE + n | twice the whole part, plus 1 if decimals follow (n) | digits
//! other finite ones:       TINY or HUGE | the exponent E of 0.DIGITS × 10^E (2) | digits
//! digits:                  for each two, twice their value, plus 1 if more follow
//! ```
//!
//! Digits end with one that is not 0, so equal numbers have equal bytes. A negative number is inverted.

use std::fmt::Write;

use spillfold_memory::Bytes;

use crate::number::{Number, POWERS, Rare, SMALL_DIGITS};

const ZERO: u8 = 0x80;
const TINY: u8 = ZERO + 1;
const WHOLE: u8 = TINY;
const HUGE: u8 = WHOLE + 9;
const INFINITY: u8 = HUGE + 1;
const NOT_A_NUMBER: u8 = HUGE + 2;
const EMPTY: u8 = HUGE + 3;
const EXPONENT_BIAS: i32 = 0x4000;

#[inline(always)]
pub(crate) fn encode_number(number: &Number, out: &mut Bytes) {
    match number {
        Number::Empty => out.push(EMPTY),
        Number::Small(mantissa, scale) => encode_small(*mantissa, *scale, out),
        Number::Rare(rare) => encode_rare(rare, out),
    }
}

#[inline]
fn encode_small(mantissa: i64, scale: u8, out: &mut Bytes) {
    let (size, scale, sign) = (mantissa.unsigned_abs(), usize::from(scale), (mantissa >> 63) as u8);
    let (whole, mut decimals) =
        if scale == 0 { (size, 0) } else { (size / POWERS[scale], size % POWERS[scale]) };
    if whole > 0 {
        put_whole(whole, decimals > 0, sign, out);
        decimals *= POWERS[SMALL_DIGITS - scale];
    } else if let Some(last) = decimals.checked_ilog10() {
        put_exponent(last as i32 + 1 - scale as i32, sign, out);
        decimals *= POWERS[SMALL_DIGITS - 1 - last as usize];
    } else {
        out.push(ZERO);
    }
    while decimals > 0 {
        let pair = decimals / POWERS[SMALL_DIGITS - 2];
        decimals = decimals % POWERS[SMALL_DIGITS - 2] * 100;
        out.push((2 * pair as u8 + u8::from(decimals > 0)) ^ sign);
    }
}

fn encode_rare(rare: &Rare, out: &mut Bytes) {
    let sign = |negative: &bool| if *negative { u8::MAX } else { 0 };
    let (sign, digits, point) = match rare {
        Rare::NotANumber => return out.push(NOT_A_NUMBER),
        Rare::Infinite { negative } => return out.push(INFINITY ^ sign(negative)),
        Rare::Long { digits, .. } if digits.is_empty() => return out.push(ZERO),
        Rare::Long { negative, digits, exponent } => {
            (sign(negative), digits.trim_end_matches('0').as_bytes(), exponent + digits.len() as i32)
        }
    };
    let digit = |place: usize| digits.get(place).map_or(0, |digit| digit - b'0');
    let whole_len = if (1..=SMALL_DIGITS as i32).contains(&point) { point as usize } else { 0 };
    match (0..whole_len).fold(0, |whole, place| whole * 10 + u64::from(digit(place))) {
        0 => put_exponent(point, sign, out),
        whole => put_whole(whole, digits.len() > whole_len, sign, out),
    }
    for place in (whole_len..digits.len()).step_by(2) {
        out.push((20 * digit(place) + 2 * digit(place + 1) + u8::from(place + 2 < digits.len())) ^ sign);
    }
}

#[inline(always)]
fn put_whole(whole: u64, has_decimals: bool, sign: u8, out: &mut Bytes) {
    let word = 2 * whole + u64::from(has_decimals);
    let unused = word.leading_zeros() / 8;
    out.push((WHOLE + 8 - unused as u8) ^ sign);
    out.put_first((word << (8 * unused) ^ sign as i8 as u64).to_be_bytes(), 8 - unused as usize);
}

fn put_exponent(exponent: i32, sign: u8, out: &mut Bytes) {
    let [high, low] = ((exponent + EXPONENT_BIAS) as u16).to_be_bytes();
    out.put([if exponent > 0 { HUGE } else { TINY }, high, low].map(|byte| byte ^ sign));
}

/// The size of the number at the start of `encoded`. All its bits have been flipped by `flip`.
#[inline]
pub(super) fn number_len(encoded: &[u8], flip: u8) -> usize {
    let flip = if encoded[0] ^ flip < ZERO { !flip } else { flip };
    let searched = match encoded[0] ^ flip {
        TINY | HUGE => 3,
        class @ WHOLE..HUGE => usize::from(class - WHOLE),
        _ => return 1,
    };
    let is_last = |byte: &u8| (byte ^ flip) & 1 == 0;
    searched + 1 + encoded[searched..].iter().position(is_last).expect("every number has an end")
}

/// The number that [`encode_number`] wrote, with no more decimals than it needs.
pub(crate) fn decode_number(encoded: &[u8]) -> Number {
    let negative = encoded[0] < ZERO;
    let sign = if negative { u8::MAX } else { 0 };
    let word = |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | u64::from(byte ^ sign));
    let (whole, point, pairs) = match encoded[0] ^ sign {
        EMPTY => return Number::Empty,
        ZERO => return Number::Small(0, 0),
        NOT_A_NUMBER => return Number::Rare(Box::new(Rare::NotANumber)),
        INFINITY => return Number::Rare(Box::new(Rare::Infinite { negative })),
        TINY | HUGE => (0, word(&encoded[1..3]) as i32 - EXPONENT_BIAS, &encoded[3..]),
        class => {
            let (whole, pairs) = encoded[1..].split_at((class - WHOLE).into());
            (word(whole) / 2, 0, pairs)
        }
    };
    let pairs = pairs.iter().map(|pair| u64::from((pair ^ sign) / 2));
    let spare = pairs.clone().next_back().is_some_and(|last| last % 10 == 0);
    let scale = 2 * pairs.len() as i32 - i32::from(spare) - point;
    let mantissa = pairs.clone().try_fold(whole, |so_far, pair| so_far.checked_mul(100)?.checked_add(pair));
    if let Some(mantissa) = mantissa.map(|mantissa| if spare { mantissa / 10 } else { mantissa })
        && mantissa < POWERS[SMALL_DIGITS]
        && (0..=SMALL_DIGITS as i32).contains(&scale)
    {
        return Number::Small(if negative { -(mantissa as i64) } else { mantissa as i64 }, scale as u8);
    }
    let mut digits = if whole > 0 { whole.to_string() } else { String::new() };
    pairs.for_each(|pair| _ = write!(digits, "{pair:02}"));
    digits.truncate(digits.len() - usize::from(spare));
    Number::Rare(Box::new(Rare::Long { negative, digits, exponent: -scale }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ReadOptions;
    use crate::decimal::Decimal;

    fn number(text: &str) -> Number {
        ReadOptions::default().number(text.as_bytes()).unwrap()
    }

    fn key(text: &str) -> Vec<u8> {
        let mut out = Bytes::new();
        encode_number(&number(text), &mut out);
        out.to_vec()
    }

    #[test]
    fn special_numbers_have_their_places() {
        let ascending =
            "-inf -1e9999 -1e18 -999999999999999999 -1 -1e-30 0 1e-9999 0.99 1 127.5 128 1e400 inf nan ";
        assert!(ascending.split(' ').map(key).is_sorted_by(|a, b| a < b));
        assert_eq!((key("0"), decode_number(&key(""))), (key("-0e30"), Number::Empty));
        for text in ["-inf", "inf", "nan"] {
            assert_eq!((decode_number(&key(text)), number_len(&key(text), 0)), (number(text), 1));
        }
    }

    #[test]
    fn numbers_sort_by_value_and_come_back() {
        let mut rng = fastrand::Rng::with_seed(31);
        let mut spell = || {
            let mut digits =
                |most| (0..rng.u8(1..most)).map(|_| rng.choice(['0', '0', '1', '9']).unwrap()).collect();
            let (whole, decimals): (String, String) = (digits(22), digits(22));
            let (whole, decimals) =
                (&whole[..whole.len().min(rng.usize(1..30))], &decimals[..rng.usize(..=decimals.len())]);
            format!("{}{whole}.{decimals}e{}", ["", "-"][rng.usize(..2)], rng.i8(..) >> rng.u8(2..8))
        };
        let value = |number| Decimal::of(number).unwrap();
        for _ in 0..20_000 {
            let (a, b) = (spell(), spell());
            assert_eq!(key(&a).cmp(&key(&b)), value(number(&a)).compare(&value(number(&b))), "{a}, {b}");
            assert!(value(decode_number(&key(&a))).compare(&value(number(&a))).is_eq(), "{a}");
            // The zeros make it too long for a word, so that both encoders must agree.
            assert_eq!(key(&a), key(&a.replace('e', "0000000000000000000e")), "{a}");
            let inverted: Vec<u8> = key(&a).iter().chain(&key(&b)).map(|byte| !byte).collect();
            assert_eq!(number_len(&inverted, u8::MAX), key(&a).len(), "{a}");
        }
    }
}

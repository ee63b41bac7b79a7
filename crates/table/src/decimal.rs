//! Exact arithmetic on decimal numbers of any size.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_traits::{Euclid, Signed, ToPrimitive, Zero};
use spillfold_cell::write_with_point;
use spillfold_memory::Bytes;

use crate::number::{Number, POWERS, Rare};

/// A number as the reducer of `group` works with it.
#[derive(Clone, Debug)]
pub(crate) enum Decimal {
    /// A mantissa, and how many of its digits are decimals.
    Word(i128, u32),
    Long(Box<BigInt>, u32),
    /// An infinity or NaN.
    Special(f64),
}

use Decimal::{Long, Special, Word};

/// `mantissa` with `more` decimals.
#[inline]
pub(crate) fn rescaled(mantissa: i128, more: u32) -> Option<i128> {
    if more == 0 { Some(mantissa) } else { mantissa.checked_mul(10i128.checked_pow(more)?) }
}

fn power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl Decimal {
    /// The value of a cell, unless it is empty.
    pub fn of(number: Number) -> Option<Self> {
        Some(match number {
            Number::Empty => return None,
            Number::Small(mantissa, scale) => Word(mantissa.into(), scale.into()),
            Number::Rare(rare) => match *rare {
                Rare::NotANumber => Special(f64::NAN),
                Rare::Infinite { negative } => {
                    Special(if negative { f64::NEG_INFINITY } else { f64::INFINITY })
                }
                Rare::Long { negative, digits, exponent } => {
                    let mantissa =
                        digits.parse::<BigInt>().unwrap_or_default() * power_of_ten(exponent.max(0) as u32);
                    Self::long(if negative { -mantissa } else { mantissa }, (-exponent).max(0) as u32)
                }
            },
        })
    }

    /// A number is a word whenever it fits one, so that the way to it leaves no trace in later rounding.
    fn long(mantissa: BigInt, scale: u32) -> Self {
        mantissa.to_i128().map_or_else(|| Long(Box::new(mantissa), scale), |word| Word(word, scale))
    }

    pub fn scale(&self) -> u32 {
        match self {
            Word(_, scale) | Long(_, scale) => *scale,
            Special(_) => 0,
        }
    }

    /// The mantissa for `scale` decimals, which are no fewer than it has.
    fn mantissa(&self, scale: u32) -> BigInt {
        let own = match self {
            Word(mantissa, _) => BigInt::from(*mantissa),
            Long(mantissa, _) => (**mantissa).clone(),
            Special(_) => BigInt::ZERO,
        };
        own * power_of_ten(scale - self.scale())
    }

    #[inline]
    fn word(&self, scale: u32) -> Option<i128> {
        if let Word(mantissa, own) = self { rescaled(*mantissa, scale - own) } else { None }
    }

    /// Enough of the number to work with infinities: its sign, or its special value.
    fn rough(&self) -> f64 {
        match self {
            Word(mantissa, _) => mantissa.signum() as f64,
            Long(mantissa, _) => {
                if mantissa.is_negative() {
                    -1.0
                } else {
                    1.0
                }
            }
            Special(value) => *value,
        }
    }

    fn either_special(&self, other: &Self) -> bool {
        matches!(self, Special(_)) || matches!(other, Special(_))
    }

    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        let scale = self.scale().max(other.scale());
        match self.word(scale).zip(other.word(scale)).and_then(|(a, b)| a.checked_add(b)) {
            Some(sum) => Word(sum, scale),
            None if self.either_special(other) => Special(self.rough() + other.rough()),
            None => Self::long(self.mantissa(scale) + other.mantissa(scale), scale),
        }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Word(-1, 0)))
    }

    pub fn times(&self, other: &Self) -> Self {
        let (own, its) = (self.scale(), other.scale());
        match self.word(own).zip(other.word(its)).and_then(|(a, b)| a.checked_mul(b)) {
            Some(product) => Word(product, own + its),
            None if self.either_special(other) => Special(self.rough() * other.rough()),
            None => Self::long(self.mantissa(own) * other.mantissa(its), own + its),
        }
    }

    /// In the order of keys: -inf, numbers, inf, NaN.
    pub fn compare(&self, other: &Self) -> Ordering {
        let scale = self.scale().max(other.scale());
        match self.word(scale).zip(other.word(scale)) {
            Some((a, b)) => a.cmp(&b),
            None if self.either_special(other) => {
                let (a, b) = (self.rough(), other.rough());
                a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            }
            None => self.mantissa(scale).cmp(&other.mantissa(scale)),
        }
    }

    /// The whole part of a number that is neither negative nor large, and the rest.
    pub fn split(&self) -> (u64, Self) {
        let whole = match (self, 10i128.checked_pow(self.scale())) {
            (Word(mantissa, _), Some(unit)) => (mantissa / unit) as u64,
            _ => (self.mantissa(self.scale()) / power_of_ten(self.scale())).to_u64().unwrap_or(0),
        };
        (whole, self.minus(&Word(whole.into(), 0)))
    }

    /// How many units of the last of `scale` decimals it has, rounded down and within ±`most`, and whether that is exact.
    pub fn floor(&self, scale: u32, most: i128) -> (i128, bool) {
        let beyond = (if self.rough() < 0.0 { -most - 1 } else { most }, false);
        if matches!(self, Special(_)) {
            return beyond;
        }
        let finest = self.scale().max(scale);
        let (units, rest) = self.mantissa(finest).div_rem_euclid(&power_of_ten(finest - scale));
        units
            .to_i128()
            .filter(|units| (-most..most).contains(units))
            .map_or(beyond, |units| (units, rest.is_zero()))
    }

    /// The float nearest to this divided by `divisor`, or its square root if `root`.
    pub fn ratio(&self, divisor: u128, root: bool) -> f64 {
        const EXACT: u128 = 1 << f64::MANTISSA_DIGITS;
        let finish = |quotient: f64| if root { quotient.sqrt() } else { quotient };
        let denominator =
            POWERS.get(self.scale() as usize).and_then(|unit| divisor.checked_mul((*unit).into()));
        match (self, denominator) {
            (Special(value), _) => finish(*value),
            // Division of two exact floats rounds once.
            (Word(mantissa, _), Some(denominator @ ..EXACT)) if mantissa.unsigned_abs() < EXACT => {
                finish(*mantissa as f64 / denominator as f64)
            }
            _ => {
                // Enough digits to lie on the right side of any midpoint between floats, with a last one for a remainder.
                let scale = (self.scale() + 120).next_multiple_of(2);
                let (dividend, divisor) = (self.mantissa(scale), BigInt::from(divisor));
                let (quotient, inexact) = (&dividend / &divisor, u8::from(!(dividend % divisor).is_zero()));
                let (digits, scale) =
                    if root { (quotient.abs().sqrt(), scale / 2) } else { (quotient, scale) };
                format!("{digits}{inexact}e-{}", scale + 1).parse().expect("it is a number")
            }
        }
    }

    /// Appends the number with `scale` decimals, which are no fewer than it has.
    #[inline]
    pub fn write(&self, scale: u32, out: &mut Bytes) {
        let mut buffer = itoa::Buffer::new();
        match self.word(scale).map(i64::try_from) {
            Some(Ok(mantissa)) => write_with_point(buffer.format(mantissa), scale as usize, out),
            _ => match self {
                Special(value) => write_float(*value, out),
                _ => write_with_point(&self.mantissa(scale).to_string(), scale as usize, out),
            },
        }
    }

    /// Appends the number without zeros at the end of its decimals.
    pub fn write_shortest(&self, out: &mut Bytes) {
        self.write(self.scale(), out);
        if self.scale() > 0 {
            let zeros = out.iter().rev().take_while(|byte| **byte == b'0').count();
            out.truncate(out.len() - zeros - usize::from(out[out.len() - zeros - 1] == b'.'));
        }
    }
}

/// Appends the fewest digits that read back as `value`.
pub(crate) fn write_float(value: f64, out: &mut Bytes) {
    out.extend(zmij::Buffer::new().format(value).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ReadOptions;

    fn of(text: &str) -> Decimal {
        Decimal::of(ReadOptions::default().number(text.as_bytes()).unwrap()).unwrap()
    }

    fn text(number: Decimal) -> String {
        let mut out = Bytes::new();
        number.write(number.scale(), &mut out);
        String::from_utf8(out.to_vec()).unwrap()
    }

    #[test]
    fn sums_are_exact() {
        assert_eq!(text(of("0.1").plus(&of("0.2"))), "0.3");
        assert_eq!(text(of("-0.50").plus(&of("0.45"))), "-0.05");
        assert_eq!(text(of("1e40").plus(&of("1e-3"))), format!("1{}.001", "0".repeat(40)));
        assert_eq!(text(of("inf").plus(&of("-Infinity"))), "NaN");
    }

    #[test]
    fn ratios_round_once() {
        assert_eq!(of("1").ratio(3, false), 1.0 / 3.0);
        assert_eq!(of("-0.3000000000000000000000").ratio(3, false), -0.1);
        assert_eq!(of("8e400").ratio(2, true), 2e200);
    }
}

//! Byte counts as people read and type them.

use std::fmt;
use std::str::FromStr;

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// A number of bytes, such as `512M` or `1.5GiB`. Every unit is a power of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        let amount = format!("{:.1}", self.0 as f64 / (1u64 << (10 * power)) as f64);
        write!(f, "{}{}", amount.trim_end_matches(".0"), UNITS[power as usize])
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a size as a number of bytes or with a unit, such as 512M or 2GiB";
        let text = text.trim().to_ascii_uppercase();
        let (amount, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
        let unit =
            unit.strip_suffix("IB").filter(|u| !u.is_empty()).or(unit.strip_suffix('B')).unwrap_or(unit);
        let power = ["", "K", "M", "G", "T", "P", "E"].iter().position(|u| *u == unit).ok_or(FORM)?;
        let bytes = amount.trim().parse::<f64>().map_err(|_| FORM)? * (1u64 << (10 * power)) as f64;
        if (0.0..i64::MAX as f64).contains(&bytes) { Ok(Self(bytes as u64)) } else { Err(FORM) }
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, bytes) in [("1", 1), ("7b", 7), ("512M", 512 << 20), ("2 GiB", 2 << 30), ("1.5kb", 1536)] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "M", "-1", "12 parsecs", "1iB", "99E"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_what_it_reads() {
        assert_eq!([0, 1536, 16 << 20].map(|bytes| Size(bytes).to_string()), ["0B", "1.5KiB", "16MiB"]);
    }
}

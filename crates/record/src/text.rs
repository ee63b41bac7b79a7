//! Keys and values as text output shows them.

use std::cmp::Reverse;
use std::io::Write;

use serde::Serialize;
use spillfold_memory::Bytes;

use crate::{Serde, for_tuples};

/// What text output can write. Nothing is escaped, floats are printed as Java prints them, the
/// members of a tuple are separated by tabs, and [`Serde`] writes JSON.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be written as text",
    label = "has no text form",
    note = "write `value.to_string()`, or `Serde(&value)` for JSON"
)]
pub trait Text {
    /// Appends the text. Returns false if there is none, which is not the same as empty text:
    /// `()` and `None` are left out of a line together with their separator.
    fn write_text(&self, out: &mut Bytes) -> bool;
}

impl<T: Text + ?Sized> Text for &T {
    #[inline(always)]
    fn write_text(&self, out: &mut Bytes) -> bool {
        (**self).write_text(out)
    }
}

macro_rules! text {
    (|$value:ident, $out:ident| $write:expr, $($type:ty),*) => {$(
        impl Text for $type {
            #[inline(always)]
            fn write_text(&self, $out: &mut Bytes) -> bool {
                let $value = self;
                $write;
                true
            }
        }
    )*};
}
text!(|text, out| out.extend(text.as_ref()), str, String, [u8], Vec<u8>);
text!(|flag, out| out.extend(if *flag { "true" } else { "false" }.as_bytes()), bool);
text!(|n, out| out.extend(itoa::Buffer::new().format(*n).as_bytes()), u8, u16, u32, u64, u128, usize);
text!(|n, out| out.extend(itoa::Buffer::new().format(*n).as_bytes()), i8, i16, i32, i64, i128);
text!(|x, out| write_java_float(zmij::Buffer::new().format(*x), x.abs().into(), out), f32);
text!(|x, out| write_java_float(zmij::Buffer::new().format(*x), x.abs(), out), f64);

/// Rewrites the `shortest` digits of a float in the layout of Java's `Double.toString`.
#[inline]
fn write_java_float(shortest: &str, magnitude: f64, out: &mut Bytes) {
    if (1e-3..1e7).contains(&magnitude) || magnitude == 0.0 {
        out.extend(shortest.as_bytes());
    } else {
        write_java_exponent(shortest, out);
    }
}

fn write_java_exponent(shortest: &str, out: &mut Bytes) {
    let unsigned = shortest.trim_start_matches('-');
    out.extend(&shortest.as_bytes()[..shortest.len() - unsigned.len()]);
    match unsigned {
        "NaN" => return out.extend(b"NaN"),
        "inf" => return out.extend(b"Infinity"),
        _ => {}
    }
    let (mantissa, exponent) =
        unsigned.split_once('e').map_or((unsigned, 0), |(m, e)| (m, e.parse().unwrap_or(0)));
    let point = mantissa.find('.').unwrap_or(mantissa.len());
    let digits = mantissa.replace('.', "");
    let zeros = digits.len() - digits.trim_start_matches('0').len();
    let (first, rest) = digits.trim_matches('0').split_at(1);
    let exponent = exponent + point as i32 - zeros as i32 - 1;
    write!(out, "{first}.{rest:0<1}E{exponent}").expect("memory takes every write");
}

impl Text for () {
    #[inline(always)]
    fn write_text(&self, _: &mut Bytes) -> bool {
        false
    }
}

impl<T: Text> Text for Option<T> {
    fn write_text(&self, out: &mut Bytes) -> bool {
        self.as_ref().is_some_and(|text| text.write_text(out))
    }
}

impl<T: Text> Text for Reverse<T> {
    fn write_text(&self, out: &mut Bytes) -> bool {
        self.0.write_text(out)
    }
}

impl<T: Serialize> Text for Serde<T> {
    /// # Panics
    /// If the type has no JSON form, as a map with tuples for keys has none. That fails the job.
    fn write_text(&self, out: &mut Bytes) -> bool {
        if let Err(cause) = serde_json::to_writer(out, &self.0) {
            panic!("cannot write a {} as JSON: {cause}", std::any::type_name::<T>());
        }
        true
    }
}

/// Runs each write with a tab between them. A member without text keeps its place, so that columns line up.
macro_rules! tab_separated {
    ($out:ident, $($write:expr),*) => {{
        $($write; $out.push(b'\t');)*
        $out.truncate($out.len() - 1);
        true
    }};
}
pub(crate) use tab_separated;

macro_rules! tuple_text {
    ($($name:ident $index:tt),*) => {
        impl<$($name: Text),*> Text for ($($name,)*) {
            #[inline]
            fn write_text(&self, out: &mut Bytes) -> bool {
                tab_separated!(out, $(self.$index.write_text(out)),*)
            }
        }
    };
}
for_tuples!(tuple_text);

#[cfg(test)]
mod tests {
    use super::*;

    fn text(value: impl Text) -> String {
        let mut out = Bytes::new();
        value.write_text(&mut out);
        String::from_utf8(out.to_vec()).unwrap()
    }

    #[test]
    fn floats_print_as_in_java() {
        let cases = [
            (250.0, "250.0"),
            (9_999_999.0, "9999999.0"),
            (1e7, "1.0E7"),
            (-12_345_678.9, "-1.23456789E7"),
            (0.001, "0.001"),
            (0.000_25, "2.5E-4"),
            (1.5e300, "1.5E300"),
            (1e-20, "1.0E-20"),
            (-0.0, "-0.0"),
            (f64::NAN, "NaN"),
            (f64::NEG_INFINITY, "-Infinity"),
        ];
        for (number, expected) in cases {
            assert_eq!(text(number), expected);
        }
        assert_eq!(text((0.1f32, 3e10f32, 0.001f32)), "0.1\t3.0E10\t0.001");
    }
}

//! Values: numbers, text and bytes stand as they are, and the rest goes through serde.

use spillfold_error::Result;
use spillfold_memory::{Bytes, simd};

use crate::{Text, encoding_error, for_tuples};

/// A type of value: numbers, `String`, `Vec<u8>`, `()`, tuples, and [`Serde`](crate::Serde) for the rest.
///
/// Mappers emit any [`ToValue`], and reducers get a borrowed `View`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a type of value",
    label = "not a type of value",
    note = "value types are owned: `String` for text, `Vec<u8>` for bytes, numbers, `()`, and tuples of those",
    note = "for any other type `T`, derive `Serialize` and `Deserialize`, and name `Serde<T>`"
)]
pub trait Value: Sized + 'static {
    /// What a reducer gets: `&str` for `String`, `&[u8]` for `Vec<u8>`, `T` for `Serde<T>`.
    type View<'a>;

    /// The size of every encoding, where they all have one.
    const WIDTH: Option<usize> = None;

    /// Reads a whole encoding.
    fn decode(encoded: &[u8]) -> Result<Self::View<'_>>;

    /// Makes a value that outlives its encoding.
    fn own(view: Self::View<'_>) -> Self;

    /// Reads a whole encoding as an owned value.
    #[inline(always)]
    fn restore(encoded: &[u8]) -> Result<Self> {
        Self::decode(encoded).map(Self::own)
    }

    /// Appends the encoding of an owned value.
    fn store(&self, out: &mut Bytes) -> Result<()>;

    /// Replaces an encoding by this value's if the two are of one size, and says whether they were.
    #[inline]
    fn overwrite(&self, encoded: &mut [u8], scratch: &mut Bytes) -> Result<bool> {
        scratch.clear();
        self.store(scratch)?;
        Ok((scratch.len() == encoded.len()).then(|| encoded.copy_from_slice(scratch)).is_some())
    }

    /// Writes the value as text output shows it. Returns false if it has no text, as `()` has none.
    fn write_text(value: &Self::View<'_>, out: &mut Bytes) -> bool;
}

/// What a mapper can emit as a value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be emitted as a value",
    label = "not a value",
    note = "values are text, bytes, numbers, `()`, and tuples of those",
    note = "for any other type, derive `Serialize` and `Deserialize`, and emit `Serde(&value)`"
)]
pub trait ToValue {
    /// The kind of value that this is.
    type Value: Value;

    /// Appends the encoding.
    fn encode(&self, out: &mut Bytes) -> Result<()>;

    /// Writes the encoding at the start of `window` and returns its length, if that is quick and it fits.
    #[inline(always)]
    fn encode_short(&self, _window: &mut [u8; 64]) -> Option<usize> {
        None
    }
}

macro_rules! number_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            type View<'a> = Self;
            const WIDTH: Option<usize> = Some(size_of::<Self>());

            #[inline(always)]
            fn decode(encoded: &[u8]) -> Result<Self> {
                encoded.try_into().map(Self::from_le_bytes).map_err(encoding_error::<Self>)
            }

            #[inline(always)]
            fn own(view: Self) -> Self {
                view
            }

            #[inline(always)]
            fn store(&self, out: &mut Bytes) -> Result<()> {
                out.put(self.to_le_bytes());
                Ok(())
            }

            #[inline(always)]
            fn overwrite(&self, encoded: &mut [u8], _: &mut Bytes) -> Result<bool> {
                encoded.copy_from_slice(&self.to_le_bytes());
                Ok(true)
            }

            #[inline(always)]
            fn write_text(value: &Self, out: &mut Bytes) -> bool {
                Text::write_text(value, out)
            }
        }

        impl ToValue for $type {
            type Value = Self;

            #[inline(always)]
            fn encode(&self, out: &mut Bytes) -> Result<()> {
                self.store(out)
            }

            #[inline(always)]
            fn encode_short(&self, window: &mut [u8; 64]) -> Option<usize> {
                window[..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
                Some(size_of::<Self>())
            }
        }
    )*};
}
number_values!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, f32, f64);

macro_rules! string_value {
    ($type:ty, $view:ty, $from_bytes:expr, $($emitted:ty),*) => {
        impl Value for $type {
            type View<'a> = &'a $view;

            #[inline(always)]
            fn decode(encoded: &[u8]) -> Result<&$view> {
                $from_bytes(encoded)
            }

            #[inline]
            fn own(view: &$view) -> Self {
                view.to_owned()
            }

            #[inline]
            fn store(&self, out: &mut Bytes) -> Result<()> {
                self.encode(out)
            }

            #[inline(always)]
            fn write_text(value: &&$view, out: &mut Bytes) -> bool {
                value.write_text(out)
            }
        }
        $(impl ToValue for $emitted {
            type Value = $type;

            #[inline(always)]
            fn encode(&self, out: &mut Bytes) -> Result<()> {
                out.extend(self.as_ref());
                Ok(())
            }

            #[inline(always)]
            fn encode_short(&self, window: &mut [u8; 64]) -> Option<usize> {
                if self.len() > window.len() {
                    return None;
                }
                simd::copy_to_window(self.as_ref(), window);
                Some(self.len())
            }
        })*
    };
}
string_value!(Vec<u8>, [u8], Ok, [u8], Vec<u8>);
string_value!(String, str, |bytes| str::from_utf8(bytes).map_err(encoding_error::<String>), str, String);

impl<T: ToValue + ?Sized> ToValue for &T {
    type Value = T::Value;

    #[inline(always)]
    fn encode(&self, out: &mut Bytes) -> Result<()> {
        (**self).encode(out)
    }

    #[inline(always)]
    fn encode_short(&self, window: &mut [u8; 64]) -> Option<usize> {
        (**self).encode_short(window)
    }
}

impl Value for () {
    type View<'a> = ();
    const WIDTH: Option<usize> = Some(0);

    #[inline(always)]
    fn decode(_: &[u8]) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn own((): ()) {}

    #[inline(always)]
    fn store(&self, _: &mut Bytes) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn overwrite(&self, _: &mut [u8], _: &mut Bytes) -> Result<bool> {
        Ok(true)
    }

    #[inline(always)]
    fn write_text((): &(), _: &mut Bytes) -> bool {
        false
    }
}

impl ToValue for () {
    type Value = ();

    #[inline(always)]
    fn encode(&self, _: &mut Bytes) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn encode_short(&self, _: &mut [u8; 64]) -> Option<usize> {
        Some(0)
    }
}

/// Appends a member of a tuple, after its length unless its type fixes that.
#[inline(always)]
fn put_member<V: Value>(out: &mut Bytes, encode: impl FnOnce(&mut Bytes) -> Result<()>) -> Result<()> {
    if V::WIDTH.is_some() {
        return encode(out);
    }
    out.put([0; 4]);
    let start = out.len();
    encode(out)?;
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
    Ok(())
}

#[inline(always)]
fn take_member<'a, V: Value>(rest: &mut &'a [u8]) -> Result<V::View<'a>> {
    let mut take = |len| rest.split_off(..len).ok_or_else(|| encoding_error::<V>("the value ends early"));
    let len = match V::WIDTH {
        Some(width) => width,
        None => u32::decode(take(4)?)? as usize,
    };
    V::decode(take(len)?)
}

macro_rules! tuple_value {
    ($($name:ident $index:tt),*) => {
        impl<$($name: Value),*> Value for ($($name,)*) {
            type View<'a> = ($($name::View<'a>,)*);

            #[inline]
            fn decode(mut encoded: &[u8]) -> Result<Self::View<'_>> {
                Ok(($(take_member::<$name>(&mut encoded)?,)*))
            }

            #[inline]
            fn own(view: Self::View<'_>) -> Self {
                ($($name::own(view.$index),)*)
            }

            #[inline]
            fn store(&self, out: &mut Bytes) -> Result<()> {
                $(put_member::<$name>(out, |out| self.$index.store(out))?;)*
                Ok(())
            }

            #[inline]
            fn write_text(value: &Self::View<'_>, out: &mut Bytes) -> bool {
                crate::text::tab_separated!(out, $($name::write_text(&value.$index, out)),*)
            }
        }

        impl<$($name: ToValue),*> ToValue for ($($name,)*) {
            type Value = ($($name::Value,)*);

            #[inline]
            fn encode(&self, out: &mut Bytes) -> Result<()> {
                $(put_member::<$name::Value>(out, |out| self.$index.encode(out))?;)*
                Ok(())
            }
        }
    };
}
for_tuples!(tuple_value);

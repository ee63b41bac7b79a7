//! Serde types as keys: fields in order, variants by number, and sequences item by item.

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::ser::{self, Serialize};
use spillfold_error::Error;
use spillfold_memory::Bytes;

use crate::{Key, KeyReader, Serde, Text, ToKey, encoding_error};

pub(crate) const ADVICE: &str =
    "use a type without serde's flatten, untagged, tag, skip_serializing and skip_serializing_if";

impl<T: Serialize + DeserializeOwned + 'static> Key for Serde<T> {
    type View<'a> = T;

    #[inline]
    fn decode_part(reader: &mut KeyReader<'_>) -> Result<T, Error> {
        T::deserialize(&mut Decoder(reader)).map_err(encoding_error::<T>)
    }

    #[inline]
    fn own(view: T) -> Self {
        Self(view)
    }

    fn write_text(key: &T, out: &mut Bytes) -> bool {
        Text::write_text(&Serde(key), out)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> ToKey for Serde<&T> {
    type Key = Serde<T>;

    #[inline]
    fn encode_part(&self, out: &mut Bytes) -> Result<(), Error> {
        self.0.serialize(&mut Encoder(out)).map_err(encoding_error::<T>)
    }
}

/// Fails if `value` has a shape that only a self-describing format can carry.
#[inline]
pub(crate) fn check_shape<T: Serialize>(value: &T) -> Result<(), Error> {
    value.serialize(&mut Encoder(Discard)).map_err(encoding_error::<T>)
}

#[derive(Debug)]
struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {ADVICE}", self.0)
    }
}

impl std::error::Error for Refusal {}

impl ser::Error for Refusal {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(cause.to_string())
    }
}

impl de::Error for Refusal {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(cause.to_string())
    }
}

impl From<Error> for Refusal {
    #[cold]
    fn from(cause: Error) -> Self {
        Self(cause.to_string())
    }
}

type Step<T = ()> = Result<T, Refusal>;

trait Parts {
    fn put(&mut self, part: impl ToKey) -> Step;
}

impl Parts for &mut Bytes {
    #[inline]
    fn put(&mut self, part: impl ToKey) -> Step {
        Ok(part.encode_part(self)?)
    }
}

struct Discard;

impl Parts for Discard {
    #[inline]
    fn put(&mut self, _: impl ToKey) -> Step {
        Ok(())
    }
}

/// Each item of a sequence or map follows a `true`, and a `false` ends it, so a prefix sorts first.
struct Encoder<P>(P);

macro_rules! encode_parts {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, part: $type) -> Step {
            self.0.put(part)
        }
    )*};
}

impl<P: Parts> ser::Serializer for &mut Encoder<P> {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    encode_parts!(serialize_bool: bool, serialize_str: &str, serialize_bytes: &[u8]);
    encode_parts!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    encode_parts!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    encode_parts!(serialize_u128: u128, serialize_i128: i128, serialize_f32: f32, serialize_f64: f64);

    fn serialize_char(self, part: char) -> Step {
        self.0.put(u32::from(part))
    }

    fn serialize_none(self) -> Step {
        self.0.put(false)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Step {
        self.0.put(true)?;
        value.serialize(self)
    }

    fn serialize_unit(self) -> Step {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Step {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Step {
        self.0.put(index)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Step {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Step {
        self.0.put(index)?;
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> Step<Self> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Step<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Step<Self> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: &str, index: u32, _: &str, _: usize) -> Step<Self> {
        self.0.put(index).map(|()| self)
    }

    fn serialize_map(self, len: Option<usize>) -> Step<Self> {
        len.map(|_| self).ok_or_else(|| Refusal("it has flattened fields".into()))
    }

    fn serialize_struct(self, _: &str, _: usize) -> Step<Self> {
        Ok(self)
    }

    fn serialize_struct_variant(self, _: &str, index: u32, _: &str, _: usize) -> Step<Self> {
        self.0.put(index).map(|()| self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! encode_fields {
    ($($trait:ident::$method:ident($($name:ty)?)),*) => {$(
        impl<P: Parts> ser::$trait for &mut Encoder<P> {
            type Ok = ();
            type Error = Refusal;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Step {
                value.serialize(&mut **self)
            }

            $(fn skip_field(&mut self, name: $name) -> Step {
                Err(Refusal(format!("its field `{name}` is skipped in some values")))
            })?

            fn end(self) -> Step {
                Ok(())
            }
        }
    )*};
}
encode_fields!(
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(&'static str),
    SerializeStructVariant::serialize_field(&'static str)
);

impl<P: Parts> ser::SerializeSeq for &mut Encoder<P> {
    type Ok = ();
    type Error = Refusal;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Step {
        ser::Serializer::serialize_some(&mut **self, item)
    }

    fn end(self) -> Step {
        self.0.put(false)
    }
}

impl<P: Parts> ser::SerializeMap for &mut Encoder<P> {
    type Ok = ();
    type Error = Refusal;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Step {
        ser::SerializeSeq::serialize_element(self, key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        value.serialize(&mut **self)
    }

    fn end(self) -> Step {
        self.0.put(false)
    }
}

struct Decoder<'r, 'a>(&'r mut KeyReader<'a>);

macro_rules! decode_parts {
    ($($method:ident: $key:ty => $visit:ident),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
            visitor.$visit(<$key>::decode_part(self.0)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'_, '_> {
    type Error = Refusal;

    decode_parts!(
        deserialize_bool: bool => visit_bool, deserialize_f32: f32 => visit_f32, deserialize_f64: f64 => visit_f64,
        deserialize_u8: u8 => visit_u8, deserialize_u16: u16 => visit_u16, deserialize_u32: u32 => visit_u32,
        deserialize_i8: i8 => visit_i8, deserialize_i16: i16 => visit_i16, deserialize_i32: i32 => visit_i32,
        deserialize_u64: u64 => visit_u64, deserialize_u128: u128 => visit_u128,
        deserialize_i64: i64 => visit_i64, deserialize_i128: i128 => visit_i128,
        deserialize_str: String => visit_str, deserialize_string: String => visit_str,
        deserialize_bytes: Vec<u8> => visit_bytes, deserialize_byte_buf: Vec<u8> => visit_bytes
    );
    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Step<V::Value> {
        Err(Refusal("it asks the data for its own type".into()))
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        visitor.visit_char(char::try_from(u32::decode_part(self.0)?).map_err(<Refusal as de::Error>::custom)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        if bool::decode_part(self.0)? { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Step<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Step<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        visitor.visit_seq(Items { decoder: self, left: None })
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Step<V::Value> {
        visitor.visit_seq(Items { decoder: self, left: Some(len) })
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Step<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        visitor.visit_map(Items { decoder: self, left: None })
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Step<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Step<V::Value> {
        visitor.visit_enum(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The items of a tuple, which knows how many are `left`, or of a sequence, which marks its end.
struct Items<'d, 'r, 'a> {
    decoder: &'d mut Decoder<'r, 'a>,
    left: Option<usize>,
}

impl<'de> de::SeqAccess<'de> for Items<'_, '_, '_> {
    type Error = Refusal;

    /// serde's own is not inlined, and then every field passes through memory.
    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Step<Option<T>> {
        self.next_element_seed(std::marker::PhantomData)
    }

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Step<Option<S::Value>> {
        let more = match &mut self.left {
            Some(left) => std::mem::replace(left, left.saturating_sub(1)) > 0,
            None => bool::decode_part(self.decoder.0)?,
        };
        more.then(|| seed.deserialize(&mut *self.decoder)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, '_, '_> {
    type Error = Refusal;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Step<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Step<S::Value> {
        seed.deserialize(&mut *self.decoder)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'_, '_> {
    type Error = Refusal;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Step<(S::Value, Self)> {
        let index = IntoDeserializer::<Refusal>::into_deserializer(u32::decode_part(self.0)?);
        Ok((seed.deserialize(index)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'_, '_> {
    type Error = Refusal;

    fn unit_variant(self) -> Step {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Step<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Step<V::Value> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Step<V::Value> {
        self.tuple_variant(fields.len(), visitor)
    }
}

//! Serde types as values. The only module that knows bincode.

use bincode::config::{Configuration, Fixint, Limit, LittleEndian};
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spillfold_error::Result;
use spillfold_memory::Bytes;

use crate::serde_key::{ADVICE, check_shape};
use crate::{Serde, Text, ToValue, Value, encoding_error};

/// Integers have a fixed width, so that an accumulator keeps its size and can be updated in place.
const FORMAT: Configuration<LittleEndian, Fixint, Limit<{ 1 << 30 }>> =
    bincode::config::standard().with_fixed_int_encoding().with_limit();

impl<T: Serialize + DeserializeOwned + 'static> Value for Serde<T> {
    type View<'a> = T;

    #[inline]
    fn decode(encoded: &[u8]) -> Result<T> {
        match bincode::serde::decode_from_slice(encoded, FORMAT) {
            Ok((value, len)) if len == encoded.len() => Ok(value),
            Ok(_) => Err(encoding_error::<T>(format!("it reads less than it wrote; {ADVICE}"))),
            Err(cause) => Err(encoding_error::<T>(format!("{cause}; {ADVICE}"))),
        }
    }

    #[inline]
    fn own(view: T) -> Self {
        Self(view)
    }

    #[inline]
    fn store(&self, out: &mut Bytes) -> Result<()> {
        Serde(&self.0).encode(out)
    }

    fn write_text(value: &T, out: &mut Bytes) -> bool {
        Text::write_text(&Serde(value), out)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> ToValue for Serde<&T> {
    type Value = Serde<T>;

    #[inline]
    fn encode(&self, out: &mut Bytes) -> Result<()> {
        // bincode would drop a skipped field in silence, and read the next one in its place.
        check_shape(self.0)?;
        bincode::serde::encode_into_writer(self.0, Appending(out), FORMAT).map_err(encoding_error::<T>)
    }
}

/// Through `io::Write`, each field would be a call.
struct Appending<'a>(&'a mut Bytes);

impl Writer for Appending<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend(bytes);
        Ok(())
    }
}

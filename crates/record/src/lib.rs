//! What a record is between the mapper and the reducer.
//!
//! A [`Key`] becomes bytes that sort as the key does, so every stage compares only bytes. A
//! [`Value`] becomes bytes too. Records travel back to back in [`block`]s, and every stage hands
//! them to the next through one trait, [`Blocks`].

pub mod block;
mod key;
mod serde_key;
mod serde_value;
pub mod tag;
mod text;
mod value;

pub use block::Blocks;
pub use key::{
    Key, KeyReader, ToKey, encode_bytes_part, hash_bytes, invert, partition_of_hash, unescape_part,
};
pub use text::Text;
pub use value::{ToValue, Value};

/// Carries any serde type as a key or a value: emit `Serde(&order)`, and the reducer gets the `Order`.
///
/// As a key it sorts as `#[derive(Ord)]` would: field by field, and by variant first. As text it is JSON.
/// Types that need a self-describing format (`flatten`, `untagged`, `tag`, `skip_serializing_if`)
/// are refused with an error that names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serde<T>(pub T);

/// Calls a macro for each size of tuple that keys, values and text support.
macro_rules! for_tuples {
    ($implement:ident) => {
        $implement!(A 0, B 1);
        $implement!(A 0, B 1, C 2);
        $implement!(A 0, B 1, C 2, D 3);
        $implement!(A 0, B 1, C 2, D 3, E 4);
    };
}
use for_tuples;

#[cold]
fn encoding_error<T: ?Sized>(cause: impl ToString) -> spillfold_error::Error {
    spillfold_error::Error::Encoding { type_name: std::any::type_name::<T>(), cause: cause.to_string() }
}

//! Encodings keep order and come back, or are refused.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spillfold_memory::Bytes;
use spillfold_record::{Key, Serde, ToKey, ToValue, Value};

fn key_bytes(key: impl ToKey) -> Vec<u8> {
    let mut out = Bytes::new();
    key.encode(&mut out).unwrap();
    out.to_vec()
}

fn text(rng: &mut fastrand::Rng) -> String {
    (0..rng.u8(..4)).map(|_| rng.choice(['\0', '\x01', '\x02', 'a', 'é']).unwrap()).collect()
}

#[test]
fn composite_keys_sort_as_their_bytes_and_come_back() {
    type Composite = (String, Reverse<(String, i16)>, Option<i64>);
    let mut rng = fastrand::Rng::with_seed(3);
    let mut keys: Vec<Composite> = (0..3000)
        .map(|_| (text(&mut rng), Reverse((text(&mut rng), rng.i16(-2..2))), rng.bool().then(|| rng.i64(..))))
        .collect();
    keys.sort();
    assert!(keys.iter().map(key_bytes).is_sorted());
    for key in &keys {
        let (bytes, mut scratch) = (key_bytes(key), Bytes::new());
        let (a, Reverse((b, c)), d) = <Composite as Key>::decode(&bytes, &mut scratch).unwrap();
        assert_eq!(&(a.to_owned(), Reverse((b.to_owned(), c)), d), key);
    }
}

#[test]
fn floats_sort_as_in_java() {
    let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN];
    assert!(floats.map(key_bytes).is_sorted_by(|a, b| a < b));
    assert_eq!(key_bytes(-f64::NAN), key_bytes(f64::NAN));
    for x in floats {
        assert_eq!(<f64 as Key>::decode(&key_bytes(x), &mut Bytes::new()).unwrap().to_bits(), x.to_bits());
    }
}

#[test]
fn hashes_are_hadoops() {
    assert_eq!(["", "a", "hello", "é"].map(|key| String::hash(&key, &[])), [1, 128, 127_791_473, -1017]);
    assert_eq!((i64::hash(&(5 + (1 << 40)), &[]), f64::hash(&0.5, &[])), (5, 0));
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Dot,
    Named(String),
    Path { points: Vec<(i8, char)>, labels: BTreeMap<u8, Option<String>> },
}

#[test]
fn serde_keys_sort_as_derived_and_come_back() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut shapes: Vec<Shape> = (0..2000)
        .map(|_| match rng.u8(..4) {
            0 => Shape::Dot,
            1 => Shape::Named(text(&mut rng)),
            _ => Shape::Path {
                points: (0..rng.u8(..3)).map(|_| (rng.i8(-1..1), rng.char('a'..'c'))).collect(),
                labels: (0..rng.u8(..3)).map(|i| (i, rng.bool().then(|| text(&mut rng)))).collect(),
            },
        })
        .collect();
    shapes.sort();
    assert!(shapes.iter().map(|shape| key_bytes(Serde(shape))).is_sorted());
    for shape in &shapes {
        assert_eq!(
            &<Serde<Shape> as Key>::decode(&key_bytes(Serde(shape)), &mut Bytes::new()).unwrap(),
            shape
        );
        assert_eq!(&carry(shape).unwrap(), shape);
    }
}

fn carry<T: Serialize + DeserializeOwned + 'static>(value: &T) -> Result<T, String> {
    let mut out = Bytes::new();
    ToValue::encode(&Serde(value), &mut out)
        .and_then(|()| <Serde<T> as Value>::decode(&out))
        .map_err(|e| e.to_string())
}

#[test]
fn shapes_that_bincode_cannot_carry_are_refused_by_name() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
        rest: Option<u8>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        more: BTreeMap<String, u8>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Bare {
        Number(u8),
    }
    assert!(
        carry(&Sparse { note: None, rest: Some(0) })
            .unwrap_err()
            .contains("Sparse between tasks: its field `note`")
    );
    assert!(carry(&Flat { more: BTreeMap::new() }).unwrap_err().contains("Flat"));
    assert!(carry(&Bare::Number(1)).unwrap_err().contains("Bare"));
}

#[test]
fn tuple_values_come_back() {
    let mut out = Bytes::new();
    ToValue::encode(&(7u8, "text", &b"\0"[..], -1.5), &mut out).unwrap();
    assert_eq!(<(u8, String, Vec<u8>, f64) as Value>::decode(&out).unwrap(), (7, "text", &b"\0"[..], -1.5));
}

//! Fuzzes the reader of Parquet. `tools/trust fuzz` runs it.
#![no_main]

mod corpus;

use spillfold_tests::fuzz::parquet::{parse, seeds};

libfuzzer_sys::fuzz_target!(init: corpus::plant(&seeds()), |data: &[u8]| parse(data));

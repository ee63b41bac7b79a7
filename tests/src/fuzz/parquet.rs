//! Any bytes as a Parquet file.

use fastrand::Rng;
use spillfold::table::Format;
use spillfold::table::commands::{Group, Options, Sort};

use super::run;
use crate::parquet_files::{EVERY_TYPE, random_rows, save};

/// Reads the rows of `file`, and adds up some of its columns.
pub fn parse(file: &[u8]) {
    let options = Options { to: Some([Format::Csv, Format::Parquet][file.len() % 2]), ..Options::default() };
    let group = Group { key: vec!["2,10".into()], aggregates: vec!["sum(7), max(8), min(1)".into()] };
    run("in.parquet", file, 0, |job| Sort::default().run(job, &options));
    run("in.parquet", file, 0, |job| group.run(job, &options));
}

/// Small files without checksums, so that a change reaches the decoders.
pub fn seeds() -> Vec<Vec<u8>> {
    let rng = &mut Rng::with_seed(4);
    (0..40).map(|_| save(EVERY_TYPE, &random_rows(9, rng), rng)).filter(|file| file.len() < 6000).collect()
}
